package billingfile

import (
	"cmp"
	"strings"
	"time"

	"tokenmargin/ingest/format"
	"tokenmargin/ingest/schema"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

const (
	maxBillPeriodDays = 366
	// maxBillTokens limits each token count so that a file's totals fit in an int64.
	maxBillTokens = 1_000_000_000_000
)

// billRowScope identifies a bill row's scope and its day range [from, until).
type billRowScope struct {
	billing.BillScope
	from, until calendar.Day
	hasEndDate  bool
	// dimensionKey distinguishes a vendor export row from the other rows of the same day. It is empty for native and
	// FOCUS files.
	dimensionKey string
}

func (b *billReader) readRow(row *schema.Row) {
	exportFormat := billing.BillFormat(cmp.Or(row.GetText(exportFormatField), string(billing.FormatGeneric)))
	item := billing.BillItem{Model: getBillModel(row, exportFormat), Tier: getBillTier(row)}
	currency := parseBilledCurrency(row)
	amount, hasAmount := parseBilledAmount(row, exportFormat, currency)
	if category := getExclusionCategory(row, exportFormat); category != "" {
		b.excludeCharge(category, amount, currency)
		return
	}
	rowScope := billRowScope{
		Provider:   getBillProvider(row, exportFormat),
		Format:     exportFormat,
		Account:    b.account,
		hasEndDate: exportFormat == billing.FormatGeneric && row.HasValue("end"),
	}
	var hasPeriod bool
	rowScope.from, rowScope.until, hasPeriod = parseBillPeriod(row, exportFormat)
	if !hasPeriod {
		return
	}
	if exportFormat == billing.FormatFOCUS && row.HasValue("billing_period") {
		// A correction is assigned to the billing period that charges it, to match the invoice.
		rowScope.BillingPeriodStart, _ = row.ParseDay("billing_period")
		if rowScope.from < rowScope.BillingPeriodStart && strings.EqualFold(row.GetText("class"), "correction") {
			rowScope.from = rowScope.BillingPeriodStart
			rowScope.until = rowScope.BillingPeriodStart + 1
		}
	}
	rowScope.Organization = row.GetText("organization")
	rowScope.Project = row.GetText("project")
	if b.account == "" && exportFormat == billing.FormatGeneric {
		rowScope.Organization = cmp.Or(row.GetText("account"), rowScope.Organization)
	}
	tokens, hasTokens := b.parseTokenCounts(row, exportFormat)
	if !hasAmount && !hasTokens {
		if exportFormat == billing.FormatGeneric || exportFormat == billing.FormatFOCUS {
			row.RequireFields("amount")
		}
		b.addIdleRow(rowScope)
		return
	}
	if exportFormat != billing.FormatGeneric && exportFormat != billing.FormatFOCUS {
		rowScope.dimensionKey = b.buildDimensionKey(row)
	}
	if hasTokens {
		tokenItem := billing.BillItem{BillItemKey: item.BillItemKey, Tokens: tokens}
		tokenItem.Region = strings.ToLower(row.GetText("region"))
		tokenItem.MinPromptTokens = format.ParseBandMinTokens(row.GetText("context_window"))
		rowScope.Measure = billing.MeasureTokens
		if exportFormat == billing.FormatOpenAI && !row.HasValue("output_tokens") {
			rowScope.Measure = billing.MeasureEmbeddingTokens
		}
		b.addItem(rowScope, tokenItem, !hasAmount)
	}
	if hasAmount {
		rowScope.Measure = billing.MeasureMoney
		item.Amount = amount
		item.Currency = currency
		b.addItem(rowScope, item, true)
	}
}

// billDimensions are the fields that an export can be grouped by within a project. The API key name is excluded
// because it can change between exports.
var billDimensions = strings.Fields(
	"model description type token_type service_tier batch speed context_window region api_key_id user_id",
)

// buildDimensionKey joins the row's dimension values into a key and records the dimensions in grainDimensions.
func (b *billReader) buildDimensionKey(row *schema.Row) string {
	key := "row"
	for _, field := range billDimensions {
		dimensionValue := strings.ToLower(row.GetValue(field).String())
		if row.HasValue(field) &&
			dimensionValue != "--" {
			key = key + "\n" + field + "=" + dimensionValue
			b.grainDimensions[field] = true
		}
	}
	start := row.ParseDateOrTime("date").ToTime()
	bucketDuration := row.ParseDateOrTime("end").
		ToTime().
		Sub(start)
	if row.HasValue("end") && bucketDuration > 0 &&
		bucketDuration <= time.Hour {
		key = key + "\n" + start.UTC().Format(time.TimeOnly)
		b.grainDimensions[bucketDuration.String()] = true
		b.grainDimensions[billing.TimeOfDayGrouping] = true
	}
	return key
}

func parseBilledAmount(
	row *schema.Row,
	exportFormat billing.BillFormat,
	currency money.Currency,
) (money.Amount, bool) {
	amount, isPresent := row.ParseCurrencyAmount("amount", currency)
	switch {
	case exportFormat == billing.FormatAnthropicAPI:
		return amount.MulRatio(1, 100), isPresent // This API reports cents.
	case exportFormat == billing.FormatFOCUS && isPresent && amount.IsZero():
		// Prepaid usage has a billed cost of 0 and the prepayment is excluded, so use the effective cost.
		amount, _ = row.ParseSignedAmount("effective")
	}
	return amount, isPresent
}

// parseBilledCurrency returns the currency column, falling back to the currency symbol in the amount.
func parseBilledCurrency(row *schema.Row) money.Currency {
	return cmp.Or(row.ParseCurrency("currency"), row.DetectCurrencyFromSymbol("amount")).NormalizeCode()
}

// parseBillPeriod returns the row's day range [from, until). The end column is inclusive in a native table. In a
// vendor export it is exclusive, and days are in UTC.
func parseBillPeriod(row *schema.Row, exportFormat billing.BillFormat) (from, until calendar.Day, ok bool) {
	row.RequireFields("date")
	if !row.HasValue("date") {
		return 0, 0, false
	}
	if month, isMonth := schema.ParseMonthText(row.GetValue("date").String()); isMonth {
		return month.GetFirstDay(), (month + 1).GetFirstDay(), true
	}
	from, ok = row.ParseDay("date")
	until = from + 1
	if !ok {
		return 0, 0, false
	}
	if end, isPresent := row.ParseDay("end"); isPresent && exportFormat == billing.FormatGeneric {
		until = end + 1
	} else if isPresent && end >= from {
		until = max(until, end)
	}
	if until <= from || until-from > maxBillPeriodDays {
		row.AddErrorf(
			"end is %s and the period starts on %s; expected the period's last day, at most 1 year after its start",
			until-1,
			from,
		)
		return 0, 0, false
	}
	return from, until, true
}

func (b *billReader) parseTokenCounts(
	row *schema.Row,
	exportFormat billing.BillFormat,
) (tokens billing.TokenCounts, hasTokens bool) {
	parseCount := func(field string) int64 {
		hasTokens = hasTokens || row.HasValue(field)
		return row.ParseInteger(field, 0, maxBillTokens, 0)
	}
	tokens = billing.TokenCounts{
		UncachedInput:  parseCount("uncached_input_tokens"),
		CacheRead:      parseCount("cache_read_tokens"),
		CacheWrite:     parseCount("cache_write_tokens"),
		CacheWriteLong: parseCount("cache_write_long_tokens"),
		Output:         parseCount("output_tokens"),
		WebSearches:    parseCount("web_searches"),
	}
	cachedTokens := tokens.CacheRead + tokens.CacheWrite + tokens.CacheWriteLong
	switch inputIncludesCache := b.source.InputIncludesCache; {
	case row.HasValue("uncached_input_tokens"):
	case row.HasValue("prompt_tokens"):
		tokens.UncachedInput = parseCount("prompt_tokens") - cachedTokens
	case !row.HasValue("input_tokens"):
	case exportFormat == billing.FormatOpenAI || inputIncludesCache != nil && *inputIncludesCache:
		tokens.UncachedInput = parseCount("input_tokens") - cachedTokens
	case inputIncludesCache == nil && cachedTokens > 0 && !b.hasReportedCacheAmbiguity:
		b.hasReportedCacheAmbiguity = true
		row.AddErrorf(
			"input_tokens may or may not hold the cached tokens: give --input-includes-cache=true or false, or name the column uncached_input_tokens",
		)
	default:
		tokens.UncachedInput = parseCount("input_tokens")
	}
	if tokens.UncachedInput < 0 {
		row.AddErrorf(
			"the cached token count exceeds the input token count: if the input excludes cached tokens, rename its column to uncached_input_tokens",
		)
	}
	// In reports without input_text_tokens, the totals contain only text tokens, so add the audio tokens.
	if exportFormat == billing.FormatOpenAI && !row.HasValue("input_text_tokens") {
		tokens.UncachedInput += parseCount("input_audio_tokens")
		tokens.Output += parseCount("output_audio_tokens")
	}
	return tokens, hasTokens
}

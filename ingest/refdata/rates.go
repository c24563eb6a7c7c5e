package refdata

import (
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/currency"

	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

// schema.NormalizeColumnName strips a trailing "rate", so "exchange" matches exchange_rate.
var rateSchema = schema.Table{Kind: "rates", Fields: []string{
	"date day effective_date effective_from valid_from rate_date as_of time_period",
	"from from_currency currency_from base base_currency source_currency",
	"to to_currency currency_to quote quote_currency target target_currency counter_currency",
	"rate exchange fx conversion mid obs_value value",
	"pair currency_pair",
}, SuspiciousColumnPattern: regexp.MustCompile(`^(units?|per|multiplier|nominal|amount|quantity)$`)}

// HasRateColumns reports whether names are the columns of an exchange rate table.
func HasRateColumns(names schema.ColumnNames) bool {
	if names.HasModelColumn() || names.HasAny("total", "cost", "customer", "customer_id", "provider", "plan") {
		return false
	}
	isLongFormat := rateSchema.HasFields(names, "from", "to") || rateSchema.HasFields(names, "pair") ||
		names.HasAny("currency") && !names.HasAny("amount", "value")
	return rateSchema.HasFields(names, "date") &&
		(isLongFormat && rateSchema.HasFields(names, "rate") || len(listCurrencyColumns(names)) > 0)
}

// listCurrencyColumns returns the currency codes of a file with one column per currency, or nil for any other layout.
func listCurrencyColumns(names []string) (currencyCodes []string) {
	for _, name := range names {
		name = value.CleanText(name)
		if _, err := currency.ParseISO(name); err == nil {
			currencyCodes = append(currencyCodes, strings.ToUpper(name))
		} else if field, _ := rateSchema.FindField(name); field != "" && field != "date" && field != "from" {
			return nil
		}
	}
	// Require mostly currency columns, since words such as "all" and "top" are ISO codes too.
	if 2*len(currencyCodes) < len(names)-2 {
		return nil
	}
	return currencyCodes
}

// ExchangeRates contains the rates parsed from one file.
type ExchangeRates struct {
	Rates []fx.Rate
	// IsAssumedECB is true if the file specifies no base currency and its columns match the ECB format, so the base is
	// EUR.
	IsAssumedECB bool
}

// ReadRates parses exchange rates in either layout: one rate per row, or one day per row with a column per currency.
func ReadRates(source *schema.Source) (file ExchangeRates, err error) {
	if _, err := source.OpenTable(); err != nil {
		return file, err
	}
	source.Locale.Location = nil // Rate dates are independent of the time zone.
	names := source.ListAvailableNames()
	rateTable := rateSchema
	requiredFields := []string{"date", "from", "to", "rate"}
	currencyCodes := listCurrencyColumns(source.ListColumnNames())
	switch {
	case len(currencyCodes) > 0:
		rateTable.Fields = slices.Concat(rateSchema.Fields[:2], currencyCodes)
		requiredFields = requiredFields[:2]
		file.IsAssumedECB = !rateSchema.HasFields(names, "from") && len(currencyCodes) >= 3 &&
			slices.Contains(currencyCodes, "USD") &&
			!slices.Contains(currencyCodes, "EUR")
		if file.IsAssumedECB {
			requiredFields = requiredFields[:1]
		}
	case rateSchema.HasFields(names, "pair"):
		requiredFields = []string{"date", "rate"}
	}
	var collector rateCollector
	err = source.ReadRows(&rateTable, requiredFields, func() func(*schema.Row) {
		collector = rateCollector{ratesByPairDay: map[fx.RateKey][]rateWithLine{}}
		return func(row *schema.Row) {
			row.RequireFields(requiredFields...)
			rate := fx.Rate{From: row.ParseCurrency("from"), To: row.ParseCurrency("to")}
			rate.Day, _ = row.ParseDay("date")
			if file.IsAssumedECB {
				rate.From = "EUR"
			}
			for _, code := range currencyCodes {
				rate.To = money.Currency(code)
				collector.addRate(row, rate, code)
			}
			if len(currencyCodes) == 0 {
				parseCurrencyPair(row, &rate)
				collector.addRate(row, rate, "rate")
			}
		}
	})
	file.Rates = collector.rates
	return file, err
}

var currencyPairPattern = regexp.MustCompile(`^([A-Z]{3})[ /_-]*([A-Z]{3})$`)

// parseCurrencyPair sets rate.From and rate.To from the pair column. By market convention, EUR/USD is the price of 1
// EUR in USD.
func parseCurrencyPair(row *schema.Row, rate *fx.Rate) {
	if row.HasValue("from") && row.HasValue("to") {
		return
	}
	if match := currencyPairPattern.FindStringSubmatch(strings.ToUpper(row.GetText("pair"))); match != nil {
		rate.From = money.Currency(match[1])
		rate.To = money.Currency(match[2])
	} else if row.HasValue("pair") || !row.HasValue("from") && !row.HasValue("to") {
		row.AddErrorf("pair is %q; expected two currency codes, such as EUR/USD", row.GetText("pair"))
	} else {
		row.RequireFields("from", "to")
	}
}

// rateCollector collects and deduplicates a file's rates.
type rateCollector struct {
	rates          []fx.Rate
	ratesByPairDay map[fx.RateKey][]rateWithLine
}

type rateWithLine struct {
	fx.Rate
	line int64
}

// addRate parses rate.Rate from field and adds the rate. It does nothing if the field is empty.
func (c *rateCollector) addRate(row *schema.Row, rate fx.Rate, field string) {
	errorCountBefore := len(*row.UserErrors)
	isPresent := false
	rate.Rate, isPresent = row.ParseSignedAmount(field)
	if !isPresent || len(*row.UserErrors) > errorCountBefore || rate.From == "" || rate.To == "" || rate.Day == 0 {
		return
	}
	switch {
	case rate.From == rate.To && rate.Rate != money.One:
		row.AddErrorf("the rate %s is invalid; expected two different currencies", rate)
	case !fx.IsRateInRange(rate.Rate.ToFloat64()):
		row.AddErrorf("%s is %s; expected a rate from 0.0000001 to %d", field, rate.Rate, fx.MaxRate)
	case rate.From != rate.To:
		key := rate.GetKey()
		for _, existingRate := range c.ratesByPairDay[key] {
			if existingRate.ConflictsWith(rate) {
				row.AddErrorf(
					"%s on %s conflicts with line %d, which has %s: remove one of the rows",
					rate,
					rate.Day,
					existingRate.line,
					existingRate.Rate,
				)
				return
			} else if existingRate.Rate == rate {
				return
			}
		}
		c.ratesByPairDay[key] = append(c.ratesByPairDay[key], rateWithLine{Rate: rate, line: row.Line})
		c.rates = append(c.rates, rate)
	}
}

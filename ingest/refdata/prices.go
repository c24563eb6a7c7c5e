package refdata

import (
	"bytes"
	"regexp"
	"strings"
	"time"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/schema"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
)

// maxCatalogBytes limits the size of a public price catalog, which is read fully into memory.
const maxCatalogBytes = 16 << 20

// maxCatalogValues is checked before a catalog is decoded, since 3 bytes of input can allocate an entire model entry.
const maxCatalogValues = 150_000

var priceSchema = schema.Table{
	Kind:                    "prices",
	Fields:                  listPriceFields(),
	SuspiciousColumnPattern: regexp.MustCompile(`cache|(input|output).*(1k|thousand|pertoken)`),
}

func listPriceFields() []string {
	synonymsByComponent := map[catalog.Component]string{
		catalog.ComponentInput:          "prompt",
		catalog.ComponentOutput:         "completion",
		catalog.ComponentCacheRead:      "cached_input cached cache_hit",
		catalog.ComponentCacheWrite:     "cache_write_5m cache_creation",
		catalog.ComponentCacheWriteLong: "cache_write_1h",
	}
	fields := []string{
		"model model_name",
		"provider",
		"effective_from effective_date valid_from from date",
		"service_tier tier",
		"region",
		"above_prompt_tokens",
		"alias deployment",
		"discount discount_percent percent",
	}
	for _, component := range catalog.Components {
		fields = append(fields, string(component)+" "+synonymsByComponent[component])
	}
	return fields
}

// HasPriceColumns reports whether names are the columns of a table of prices, aliases or discounts.
func HasPriceColumns(names schema.ColumnNames) bool {
	hasRequestColumn := names.HasAny("id", "customer_id", "user_id", "requests") ||
		names.HasAny("timestamp", "ts", "time", "datetime", "date", "day", "created_at", "start_time")
	hasDiscountTarget := names.HasModelColumn() || names.HasAny("provider", "discounts")
	return priceSchema.HasFields(names, "model", "input", "output") && !hasRequestColumn ||
		priceSchema.HasFields(names, "model", "alias") ||
		priceSchema.HasFields(names, "model", "effective_from") && names.HasAny("effective_from") ||
		priceSchema.HasFields(names, "discount") && hasDiscountTarget ||
		names.HasAny("rates") && names.HasModelColumn()
}

// ReadPrices parses a table of prices, aliases and discounts, or a public price catalog.
func ReadPrices(source *schema.Source) (catalog.Overrides, error) {
	var overrides catalog.Overrides
	if catalog.IsPublicCatalog(source.GetDetectionPrefix()) {
		text, err := source.ReadText("prices", maxCatalogBytes)
		if err != nil {
			return overrides, err
		}
		if bytes.Count(text, []byte(",")) > maxCatalogValues {
			return overrides, usererror.Newf(
				"the catalog has more than the limit of %d values: remove the models that you do not use",
				maxCatalogValues,
			)
		}
		overrides.ImportedModels, err = catalog.ParsePublicCatalog(text, calendar.GetDay(time.Now().UTC()))
		return overrides, err
	}
	type priceKey struct {
		model, provider, tier, region string
		from                          calendar.Day
		abovePromptTokens             int64
	}
	source.Locale.Location = nil // Prices take effect at midnight UTC.
	err := source.ReadRows(&priceSchema, nil, func() func(*schema.Row) {
		overrides = catalog.Overrides{}
		lineByKey := map[priceKey]int64{}
		return func(row *schema.Row) {
			errorCountBefore := len(*row.UserErrors)
			price, ok := parsePriceRow(row, &overrides)
			if !ok || len(*row.UserErrors) > errorCountBefore {
				return
			}
			key := priceKey{
				model:             strings.ToLower(price.Model),
				provider:          price.Provider,
				tier:              price.Tier,
				region:            price.Region,
				from:              price.EffectiveFrom,
				abovePromptTokens: price.AbovePromptTokens,
			}
			if firstLine, isDuplicate := lineByKey[key]; isDuplicate {
				row.AddErrorf(
					"%s has a price for the same date, tier and prompt size on line %d: remove one of the rows",
					price.Model,
					firstLine,
				)
			}
			lineByKey[key] = row.Line
			overrides.Prices = append(overrides.Prices, price)
		}
	})
	if err == nil {
		err = overrides.Validate()
	}
	if err != nil {
		return catalog.Overrides{}, err
	}
	return overrides, nil
}

// parsePriceRow appends the row's alias and discount to overrides. It returns the row's price and whether the row has
// one.
func parsePriceRow(row *schema.Row, overrides *catalog.Overrides) (catalog.Price, bool) {
	price := catalog.Price{
		Model:             row.GetText("model"),
		Provider:          strings.ToLower(row.GetText("provider")),
		Tier:              normalize.NormalizeTier(row.GetText("service_tier")),
		Region:            strings.ToLower(row.GetText("region")),
		AbovePromptTokens: row.ParseInteger("above_prompt_tokens", 0, 1_000_000_000, 0),
		Rates:             map[catalog.Component]money.Amount{},
	}
	from, hasDate := row.ParseDay("effective_from")
	price.EffectiveFrom = from
	if !hasDate && row.HasValue("effective_from") {
		return price, false
	}
	for _, component := range catalog.Components {
		if rate, ok := row.ParseAmount(string(component), 1_000_000); ok {
			price.Rates[component] = rate
		}
	}
	if percent, ok := row.ParsePercent("discount"); ok {
		overrides.Discounts = append(overrides.Discounts, catalog.Discount{
			Provider:      price.Provider,
			Model:         price.Model,
			Percent:       percent,
			EffectiveFrom: from,
		})
	}
	if row.HasValue("alias") {
		row.RequireFields("model")
		overrides.Aliases = append(overrides.Aliases, catalog.Alias{
			Name:     row.GetText("alias"),
			Model:    price.Model,
			Provider: price.Provider,
		})
	}
	if len(price.Rates) == 0 && (row.HasValue("alias") || row.HasValue("discount")) {
		return price, false
	}
	row.RequireFields("model", "input", "output")
	return price, true
}

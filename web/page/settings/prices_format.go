package settings

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
)

// listPriceConditions returns a price's tier, region and prompt size conditions.
func listPriceConditions(price catalog.Price) (parts []string) {
	parts = slices.DeleteFunc([]string{price.Tier, price.Region}, func(part string) bool { return part == "" })
	if price.AbovePromptTokens > 0 {
		parts = append(parts, "prompts above "+report.FormatCount(price.AbovePromptTokens))
	}
	return parts
}

func describePrice(price catalog.Price) string {
	parts := append([]string{strings.TrimPrefix(price.Provider+"/"+price.Model, "/")}, listPriceConditions(price)...)
	if price.EffectiveFrom != 0 {
		parts = append(parts, "from "+price.EffectiveFrom.String())
	}
	return strings.Join(parts, ", ") + ": " + describeRates(price, catalog.Components)
}

func describeRates(price catalog.Price, components []catalog.Component) string {
	var rates []string
	for _, component := range components {
		if rate, hasRate := price.Rates[component]; hasRate {
			rates = append(
				rates,
				fmt.Sprintf("%s %s", money.USD.FormatExact(rate), strings.ReplaceAll(string(component), "_", " ")),
			)
		}
	}
	return strings.Join(rates, ", ")
}

type rateRow struct {
	Days           string         `json:"days"`
	Conditions     string         `json:"for"`
	Input          money.Optional `json:"input" kind:"rate"`
	Output         money.Optional `json:"output" kind:"rate"`
	CacheRead      money.Optional `json:"cache_read" kind:"rate"`
	CacheWrite     money.Optional `json:"cache_write" kind:"rate"`
	CacheWriteLong money.Optional `json:"cache_write_long" kind:"rate" label:"Long write"`
	OtherRates     string         `json:"other"`
	Source         string         `json:"source"`
}

func buildRateRows(history []catalog.PricePeriod) (rows []rateRow) {
	for _, pricePeriod := range history {
		getRate := func(component catalog.Component) money.Optional {
			amount, hasRate := pricePeriod.Rates[component]
			return money.NewOptionalIf(hasRate, amount)
		}
		periodText := "Always"
		parts := listPriceConditions(pricePeriod.Price)
		switch isOpenEnded := pricePeriod.Until == calendar.MaxDay; {
		case pricePeriod.EffectiveFrom != 0 && isOpenEnded:
			periodText = "From " + pricePeriod.EffectiveFrom.String()
		case pricePeriod.EffectiveFrom != 0:
			periodText = pricePeriod.EffectiveFrom.String() + " to " + (pricePeriod.Until - 1).String()
		case !isOpenEnded:
			periodText = "Until " + (pricePeriod.Until - 1).String()
		}
		if !pricePeriod.TimeWindow.IsZero() {
			parts = append(parts, pricePeriod.TimeWindow.String())
		}
		rows = append(rows, rateRow{
			Days:           periodText,
			Conditions:     cmp.Or(strings.Join(parts, ", "), "standard"),
			Input:          getRate(catalog.ComponentInput),
			Output:         getRate(catalog.ComponentOutput),
			CacheRead:      getRate(catalog.ComponentCacheRead),
			CacheWrite:     getRate(catalog.ComponentCacheWrite),
			CacheWriteLong: getRate(catalog.ComponentCacheWriteLong),
			OtherRates:     describeRates(pricePeriod.Price, catalog.Components[5:]),
			Source:         pricePeriod.Source.String(),
		})
	}
	return rows
}

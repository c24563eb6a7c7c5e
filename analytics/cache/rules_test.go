package cache

import (
	"fmt"
	"testing"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing/catalog"
)

func TestCacheRulesMatchCatalogModelNames(t *testing.T) {
	priceCatalog := catalog.New(catalog.Overrides{})
	day := calendar.NewDay(2026, 11, 15)
	for model, expected := range map[string]string{
		"claude-haiku-4-5-20251001":                  "5m0s 1h0m0s 4096 asked",
		"us.anthropic.claude-opus-4-5-20251101-v1:0": "5m0s 1h0m0s 4096 asked",
		"claude-opus-4-7":                            "5m0s 1h0m0s 2048 asked",
		"claude-sonnet-4-6":                          "5m0s 1h0m0s 1024 asked",
		"claude-opus-5":                              "5m0s 1h0m0s 512 asked",
		"gpt-4o-mini":                                "5m0s 0s 1024 automatic",
		"gpt-5-mini-2025-08-07":                      "5m0s 0s 1024 automatic",
		"gpt-5.2-2025-12-11":                         "5m0s 24h0m0s 1024 automatic assumed",
		"gpt-5.5":                                    "24h0m0s 0s 1024 automatic assumed",
		"gpt-5.6-sol":                                "30m0s 12h0m0s 1024 asked assumed",
		"gemini-2.5-pro":                             "5m0s 0s 2048 automatic assumed",
		"deepseek-chat":                              "5m0s 0s 1024 automatic assumed",
	} {
		rate := priceCatalog.GetRate(catalog.RateQuery{Model: model, ExchangeDay: day, Timestamp: day.ToTime()})
		if rate == nil {
			t.Fatalf("%s has no price", model)
		}
		cacheRules := GetCacheRules(rate)
		actual := fmt.Sprint(
			cacheRules.ShortTTL,
			cacheRules.LongTTL,
			cacheRules.MinTokens,
		) + map[bool]string{true: " automatic", false: " asked"}[cacheRules.IsAutomatic]
		if cacheRules.Assumption != "" {
			actual += " assumed"
		}
		if actual != expected {
			t.Errorf("%s (%s): %s; expected %s", model, rate.Model, actual, expected)
		}
	}
}

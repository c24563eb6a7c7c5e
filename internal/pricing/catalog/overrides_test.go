package catalog

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

func TestUserPriceOverridesCatalogFromEffectiveDate(t *testing.T) {
	catalog := New(Overrides{Prices: []Price{newPrice("claude-sonnet-4-5", "2", "10").setEffectiveFrom("2026-03-01")}})
	assertRates(t, catalog, RateQuery{Model: "claude-sonnet-4-5", Timestamp: mustParseTime("2026-02-28 23:59")}, "3/15")
	for _, model := range []string{
		"claude-sonnet-4-5-20250929",
		"anthropic/claude-sonnet-4.5",
		"eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
	} {
		assertRates(t, catalog, RateQuery{
			Model:        model,
			Timestamp:    mustParseTime("2026-03-01"),
			PromptTokens: 300_000,
		}, "2/10")
	}
	rate := assertRates(t, catalog, RateQuery{Model: "claude-sonnet-4-5", Tier: "batch"}, "1/5")
	searchCounts := &usage.Counts{usage.WebSearches: 1}
	if rate.ComputeCost(searchCounts).GetTotal() != mustParseUSD("0.01") ||
		!slices.Equal(rate.ListAssumptions(searchCounts), []string{"web search at the list price"}) {
		t.Errorf("a search: %+v", rate.ExplainCost(searchCounts))
	}
	if actual := rate.Source.String(); actual != "your price, halved for batch" {
		t.Errorf("source %q", actual)
	}
}

func TestUserPriceAppliesOnlyToSpecifiedProvider(t *testing.T) {
	azurePrice := newPrice("gpt-4o", "2", "8")
	azurePrice.Provider = "Azure OpenAI"
	catalog := New(Overrides{Prices: []Price{azurePrice, newPrice("openai/gpt-5", "1", "9")}})
	assertRates(t, catalog, RateQuery{Provider: "azure", Model: "gpt-4o"}, "2/8")
	assertRates(t, catalog, RateQuery{Provider: "openai", Model: "gpt-4o"}, "2.5/10")
	assertRates(t, catalog, RateQuery{Model: "gpt-5-2025-08-07"}, "1/9")
	assertRates(t, catalog, RateQuery{Provider: "azure", Model: "gpt-5"}, "1.25/10")
}

func TestBackdatedPriceAppliesToPastRequests(t *testing.T) {
	var overrides Overrides
	rateQuery := RateQuery{Model: "x", Timestamp: mustParseTime("2026-01-05")}
	assertRates(t, New(overrides), rateQuery, "unpriced")
	overrides.AddPrices([]Price{newPrice("x", "3.60", "10").setEffectiveFrom("2026-01-01")})
	actual := New(overrides).GetRate(rateQuery).
		ComputeCost(&usage.Counts{inputField: 1000}).
		GetTotal()
	if actual != mustParseUSD("0.0036") {
		t.Errorf("cost %s", actual)
	}
}

func TestAddPricesReplacesEntirePriceList(t *testing.T) {
	var overrides Overrides
	overrides.AddPrices([]Price{
		newPrice("x", "1", "2"),
		newPrice("x", "3", "4").setPromptThreshold(100),
		newPrice("x", "5", "6").setEffectiveFrom("2026-05-01"),
	})
	assertRates(t, New(overrides), RateQuery{
		Model:        "x",
		PromptTokens: 101,
		Timestamp:    mustParseTime("2026-04-30"),
	}, "3/4")
	assertRates(t, New(overrides), RateQuery{
		Model:        "x",
		PromptTokens: 101,
		Timestamp:    mustParseTime("2026-05-01"),
	}, "5/6")

	originalOverrides := overrides
	rowCount := overrides.AddPrices([]Price{
		newPrice("X", "7", "0.30000000000000004").setTier("Standard"),
	})
	if rowCount != 2 {
		t.Errorf("replaced %d rows; expected 2", rowCount)
	}
	assertRates(t, New(overrides), RateQuery{
		Model:        "x",
		PromptTokens: 101,
		Timestamp:    mustParseTime("2026-04-30"),
	}, "7/0.3")
	assertRates(t, New(originalOverrides), RateQuery{Model: "x", Timestamp: mustParseTime("2026-04-30")}, "1/2")
	if rowCount := overrides.RemovePrices(Price{Model: "x"}); rowCount != 1 {
		t.Errorf("removed %d rows; expected 1", rowCount)
	}
	assertRates(t, New(overrides), RateQuery{Model: "x", Timestamp: mustParseTime("2026-04-30")}, "unpriced")
}

func TestAliasAppliesToAllDates(t *testing.T) {
	const profileARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
	var overrides Overrides
	assertRates(t, New(overrides), RateQuery{Provider: "azure", Model: "prod-chat"}, "unpriced")
	overrides.AddAlias(Alias{Name: "prod-chat", Model: "o3"})
	overrides.AddAlias(Alias{Name: profileARN, Model: "us.anthropic.claude-sonnet-4-6"})
	overrides.AddAlias(Alias{Name: "gpt-4o", Model: "gpt-4o-mini", Provider: "azure"})
	catalog := New(overrides)
	assertRates(t, catalog, RateQuery{Model: "prod-chat", Timestamp: mustParseTime("2025-05-01")}, "10/40")
	assertRates(t, catalog, RateQuery{Model: "azure/Prod-Chat"}, "2/8")
	assertRates(t, catalog, RateQuery{Model: profileARN}, "3.3/16.5")
	assertRates(t, catalog, RateQuery{Model: "gpt-4o"}, "0.15/0.6")
	assertRates(t, catalog, RateQuery{Model: "gpt-4o-2024-08-06"}, "2.5/10")
	if !overrides.RemoveAlias("PROD-CHAT") {
		t.Error("nothing removed")
	}
	assertRates(t, New(overrides), RateQuery{Model: "prod-chat"}, "unpriced")
}

func TestMostSpecificDiscountApplies(t *testing.T) {
	var overrides Overrides
	overrides.AddDiscount(Discount{Percent: mustParseUSD("10")})
	overrides.AddDiscount(Discount{Provider: "OpenAI", Percent: mustParseUSD("20")})
	overrides.AddDiscount(Discount{
		Provider:      "openai",
		Percent:       mustParseUSD("40"),
		EffectiveFrom: mustParseDay("2026-07-01"),
	})
	overrides.AddDiscount(Discount{
		Model:         "gpt-4o",
		Percent:       mustParseUSD("50"),
		EffectiveFrom: mustParseDay("2026-02-01"),
	})
	catalog := New(overrides)
	assertRates(t, catalog, RateQuery{Model: "claude-sonnet-4-5"}, "2.7/13.5")
	assertRates(t, catalog, RateQuery{Model: "gpt-5"}, "1/8")
	assertRates(t, catalog, RateQuery{Model: "gpt-5", Timestamp: mustParseTime("2026-07-01")}, "0.75/6")
	assertRates(t, catalog, RateQuery{Model: "gpt-4o-2024-08-06", Timestamp: mustParseTime("2026-01-31")}, "2/8")
	assertRates(t, catalog, RateQuery{Model: "gpt-4o-2024-08-06", Timestamp: mustParseTime("2026-07-01")}, "1.25/5")
}

func TestValidateReportsAllErrors(t *testing.T) {
	overrides := Overrides{
		Prices: []Price{
			newPrice("placeholder", "-1", "2"),
			newPrice("precise", "0.1234567890123", "2"),
			newPrice("absurd", "3000000", "2"),
			newPrice("half", "1"),
			newPrice("banded", "1", "2").setPromptThreshold(100),
			newPrice("twice", "1", "2"),
			newPrice("Twice", "3", "4"),
			newPrice("odd", "1", "2").setRate("inputs", "1"),
			newPrice("noisy", "2.9999999999999996", "0.30000000000000004"),
		},
		Aliases:   []Alias{{Name: "a", Model: "b"}, {Name: "b", Model: "A"}, {Name: "empty"}},
		Discounts: []Discount{{Provider: "openai", Percent: mustParseUSD("120")}},
	}
	expected := []string{
		"placeholder: input is -1",
		"precise: input is 0.1234567890123",
		"absurd: input is 3000000",
		"half: output is missing",
		"shorter prompts have no rate",
		"Twice: given twice",
		`"inputs" is not a rate`,
		`alias "empty"`,
		"alias a: leads back",
		"alias b: leads back",
		"120 is not a percentage",
	}
	err := overrides.Validate()
	if !usererror.IsUserError(err) || !slices.EqualFunc(strings.Split(err.Error(), "\n"), expected, strings.Contains) {
		t.Errorf("got:\n%v", err)
	}
	assertRates(t, New(overrides), RateQuery{Model: "a"}, "unpriced")
	assertRates(t, New(overrides), RateQuery{Model: "placeholder"}, "unpriced")
}

func TestOverridesRoundTripThroughJSON(t *testing.T) {
	var overrides, decoded Overrides
	overrides.AddPrices([]Price{
		newPrice("x", "0.000000000001", "0"),
		newPrice("x", "1", "2").setEffectiveFrom("2026-01-01").setTier("batch").setPromptThreshold(9),
	})
	overrides.AddAlias(Alias{"a", "x", "azure"})
	overrides.AddDiscount(Discount{Percent: mustParseUSD("12.5")})
	overrides.AddImportedModels(mustParseCatalog(t, genaiFile, "2026-12-01"))
	overrides.AddImportedModels(mustParseCatalog(t, buildLiteLLMFile("gpt-5", "2e-06"), "2026-12-01"))
	data, err := json.Marshal(overrides)
	if err == nil {
		err = json.Unmarshal(data, &decoded)
	}
	if err != nil || !reflect.DeepEqual(overrides, decoded) {
		t.Errorf("%v: %s", err, data)
	}
}

func TestPriceHistoryCombinesBundledAndUserPrices(t *testing.T) {
	var actual []string
	for _, pricePeriod := range New(Overrides{
		Prices: []Price{newPrice("o3", "1", "4").setEffectiveFrom("2026-02-01")},
	}).GetPriceHistory("", "o3-2025-04-16") {
		if pricePeriod.Tier == "" {
			actual = append(
				actual,
				fmt.Sprint(
					pricePeriod.Rates[ComponentInput],
					" ",
					pricePeriod.EffectiveFrom,
					" ",
					pricePeriod.Until,
					" ",
					pricePeriod.Source.Origin,
				),
			)
		} else if pricePeriod.Until > mustParseDay("2026-02-01") {
			t.Errorf("the %s list outlives the user's price", pricePeriod.Tier)
		}
	}
	expected := []string{"10 1970-01-01 2025-06-10 bundled catalog", "2 2025-06-10 2026-02-01 bundled catalog",
		"1 2026-02-01 " + calendar.MaxDay.String() + " your price"}
	if !slices.Equal(actual, expected) {
		t.Errorf("actual %q", actual)
	}
}

func TestSearchAndSuggestReturnClosestModel(t *testing.T) {
	catalog := New(Overrides{Prices: []Price{newPrice("acme-large", "1", "2")}})
	actual := catalog.SearchModels("Sonnet 4.5")
	if actual[0] != (ModelEntry{
		"anthropic",
		"claude-sonnet-4-5",
		OriginBundled,
	}) {
		t.Errorf("found %v", actual)
	}
	for name, expected := range map[string]string{
		"acme-lage":        "acme-large",
		"gpt4o-mini-prod":  "gpt-4o-mini",
		"claude-sonet-4-6": "claude-sonnet-4-6",
	} {
		if actual := catalog.SuggestModels(name); len(actual) == 0 || actual[0].Model != expected {
			t.Errorf("for %s suggested %v", name, actual)
		}
	}
	if actual := catalog.SuggestModels("zzzz"); len(actual) > 0 {
		t.Errorf("suggested %v", actual)
	}
}

func TestConcurrentGetRateReturnsSamePointer(t *testing.T) {
	catalog := New(Overrides{})
	rates := make([]*Rate, 8)
	var waitGroup sync.WaitGroup
	for i := range rates {
		waitGroup.Go(func() { rates[i] = catalog.GetRate(RateQuery{Model: "mistral-large-latest"}) })
	}
	waitGroup.Wait()
	if len(slices.Compact(rates)) != 1 || rates[0] == nil {
		t.Error("the pointers differ")
	}
}

package catalog

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

const (
	inputField, outputField         = usage.UncachedInputTokens, usage.OutputTokens
	cacheReadField, cacheWriteField = usage.CacheReadTokens, usage.CacheWriteTokens
	cacheWriteLongField             = usage.CacheWriteLongTokens
)

var mustParseUSD = money.MustParse

// newPrice returns a Price with rates in the order of Components. "" omits a rate.
func newPrice(model string, rates ...string) Price {
	price := Price{Model: model, Rates: map[Component]money.Amount{}}
	for i, rate := range rates {
		if rate != "" {
			price.Rates[Components[i]] = mustParseUSD(rate)
		}
	}
	return price
}

func (p Price) setRate(component Component, rate string) Price {
	p.Rates[component] = mustParseUSD(rate)
	return p
}
func (p Price) setPromptThreshold(tokens int64) Price { p.AbovePromptTokens = tokens; return p }
func (p Price) setEffectiveFrom(date string) Price    { p.EffectiveFrom = mustParseDay(date); return p }
func (p Price) setTier(tier string) Price             { p.Tier = tier; return p }

func mustParseTime(text string) time.Time {
	timestamp, err := time.Parse("2006-01-02 15:04"[:len(text)], text)
	if err != nil {
		panic(err)
	}
	return timestamp
}

func mustParseDay(date string) calendar.Day { return calendar.GetDay(mustParseTime(date)) }

// assertRates asserts the input and output rates. expected has the form "3/15", or is "unpriced".
func assertRates(t *testing.T, catalog *Catalog, rateQuery RateQuery, expected string) *Rate {
	t.Helper()
	if rateQuery.Timestamp.IsZero() {
		rateQuery.Timestamp = mustParseTime("2026-06-01")
	}
	rate := catalog.GetRate(rateQuery)
	actual := "unpriced"
	if rate != nil {
		actual = rate.GetComponentRate(ComponentInput).String() + "/" + rate.GetComponentRate(ComponentOutput).String()
	}
	if actual != expected {
		t.Errorf("%+v: actual %s; expected %s", rateQuery, actual, expected)
	}
	return rate
}

func TestComputeCostPricesEachComponent(t *testing.T) {
	fullPrice := newPrice("x", "3", "15", "0.30", "3.75", "6")
	for _, testCase := range []struct {
		name                string
		prices              []Price
		tier                string
		counts              usage.Counts
		expected            string
		expectedAssumptions []string
	}{
		{
			name:     "plain tokens",
			prices:   []Price{fullPrice},
			counts:   usage.Counts{inputField: 1000, outputField: 500},
			expected: "0.0105",
		},
		{
			name:     "writes have their own rate",
			prices:   []Price{fullPrice},
			counts:   usage.Counts{inputField: 100, cacheWriteField: 900},
			expected: "0.003675",
		},
		{name: "a user's cache rate counts", prices: []Price{newPrice("x", "2.50", "15", "0.25")},
			counts:   usage.Counts{inputField: 6074 - 3456, cacheReadField: 3456, outputField: 285},
			expected: "0.011684"},
		{name: "long writes have their own rate", prices: []Price{newPrice("x", "5", "25", "", "6.25", "10")},
			counts: usage.Counts{cacheWriteField: 600_000, cacheWriteLongField: 400_000}, expected: "7.75"},
		{name: "a threshold reprices the whole request", prices: []Price{
			newPrice("x", "5", "30"),
			newPrice("x", "10", "45").setPromptThreshold(272_000),
		},
			counts: usage.Counts{inputField: 300_000}, expected: "3"},
		{name: "the threshold itself is in the low band", prices: []Price{
			newPrice("x", "5", "30"),
			newPrice("x", "10", "45").setPromptThreshold(272_000),
		},
			counts: usage.Counts{inputField: 272_000}, expected: "1.36"},
		{name: "reads move to the high band", prices: []Price{
			fullPrice,
			newPrice("x", "6", "22.5", "0.60").setPromptThreshold(200_000),
		},
			counts: usage.Counts{inputField: 10_000, cacheReadField: 240_000}, expected: "0.204"}, // 0.06 + 0.144
		{name: "thinking is output", prices: []Price{newPrice("x", "0.3", "2.50")},
			counts: usage.Counts{outputField: 1000, usage.ReasoningTokens: 900}, expected: "0.0025"},
		{name: "reasoning is priced once", prices: []Price{newPrice("x", "30", "180")},
			counts:   usage.Counts{inputField: 14_746, outputField: 1944, usage.ReasoningTokens: 1360},
			expected: "0.7923"},
		{name: "a tool fee is added", prices: []Price{newPrice("x", "1", "1").setRate(ComponentWebSearch, "35")},
			counts: usage.Counts{inputField: 2900, usage.WebSearches: 1}, expected: "0.0379"},
		{name: "a tool fee holds in every band", prices: []Price{
			newPrice("x", "1", "1").setRate(ComponentWebSearch, "35"),
			newPrice("x", "2", "2").setPromptThreshold(1000),
		},
			counts: usage.Counts{inputField: 2000, usage.WebSearches: 1}, expected: "0.039"},
		{name: "tiny costs add up", prices: []Price{newPrice("x", "0.50", "1")},
			counts: usage.Counts{usage.Requests: 1_000_000, inputField: 1_000_000}, expected: "0.5"},
		{name: "audio is taken out of its whole", prices: []Price{
			newPrice("x", "4", "16", "0.4").setRate(ComponentInputAudio, "32").setRate(ComponentCacheReadAudio, "0.5"),
		},
			counts: usage.Counts{
				inputField:                 1000,
				usage.InputAudioTokens:     600,
				cacheReadField:             300,
				usage.CacheReadAudioTokens: 100,
			},
			expected: "0.02093"}, // 400 × 4 + 600 × 32 + 200 × 0.4 + 100 × 0.5
		{name: "batch is half, but not its searches", prices: []Price{
			newPrice("x", "3", "15").setRate(ComponentWebSearch, "10"),
		}, tier: "batch",
			counts: usage.Counts{inputField: 1000, outputField: 500, usage.WebSearches: 1}, expected: "0.01525"},
		{name: "batch with a rate of its own", prices: []Price{
			fullPrice,
			newPrice("x", "2", "10").setTier("batch"),
		}, tier: "batch",
			counts: usage.Counts{inputField: 1000, outputField: 500}, expected: "0.007"},
		{name: "the standard tier is not the priority tier", prices: []Price{
			fullPrice,
			newPrice("x", "6", "30").setTier("priority"),
		}, tier: "default",
			counts: usage.Counts{inputField: 1000}, expected: "0.003"},
		{name: "another tier is assumed standard", prices: []Price{fullPrice}, tier: "flex",
			counts:              usage.Counts{inputField: 1000},
			expected:            "0.003",
			expectedAssumptions: []string{"flex tier at the standard rate"}},
		{name: "a long write is assumed a write", prices: []Price{newPrice("x", "3", "15", "", "3.75")},
			counts:              usage.Counts{cacheWriteLongField: 1000},
			expected:            "0.00375",
			expectedAssumptions: []string{"cache write long at the cache write rate"}},
		{name: "reads and writes are assumed input", prices: []Price{newPrice("x", "3", "15")},
			counts: usage.Counts{cacheReadField: 1000, cacheWriteLongField: 1000}, expected: "0.006",
			expectedAssumptions: []string{"cache read at the input rate", "cache write long at the input rate"}},
		{name: "an unknown tool fee is named", prices: []Price{fullPrice},
			counts:              usage.Counts{inputField: 1000, usage.FileSearches: 3},
			expected:            "0.003",
			expectedAssumptions: []string{"file search has no known rate"}},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			rate := New(Overrides{Prices: testCase.prices}).GetRate(RateQuery{
				Model:        "x",
				Tier:         testCase.tier,
				PromptTokens: testCase.counts.GetPromptTokens(),
			})
			if actual := rate.ComputeCost(&testCase.counts).GetTotal(); actual != mustParseUSD(testCase.expected) {
				t.Errorf("cost %s; expected %s", actual, testCase.expected)
			}
			if actual := rate.ListAssumptions(&testCase.counts); !slices.Equal(actual, testCase.expectedAssumptions) {
				t.Errorf("assumed %q; expected %q", actual, testCase.expectedAssumptions)
			}
		})
	}
}

func TestComputeCostReportsCacheSavings(t *testing.T) {
	rate := New(Overrides{
		Prices: []Price{newPrice("x", "3", "15", "0.30", "3.75", "6")},
	}).GetRate(RateQuery{Model: "x"})

	// 100 requests share a 10,000-token prefix. Each has 200 more input tokens and 500 output tokens.
	cost := rate.ComputeCost(&usage.Counts{
		inputField:      20_000,
		cacheWriteField: 10_000,
		cacheReadField:  990_000,
		outputField:     50_000,
	})
	expected := (CostBreakdown{
		mustParseUSD("3.81"),
		mustParseUSD("2.673"),
		mustParseUSD("0.0075"),
	})
	if cost != expected || cost.GetTotal() != mustParseUSD("1.1445") {
		t.Errorf("actual %v; expected %v", cost, expected)
	}
	cost = rate.ComputeCost(&usage.Counts{cacheReadField: 1000, cacheWriteField: 20_000})
	if netSavings := cost.ReadSavings.Sub(cost.WritePremium); netSavings != mustParseUSD("-0.0123") {
		t.Errorf("net savings %s; expected -0.0123", netSavings)
	}
}

func TestCostIsLinearAndEqualsSumOfLineItems(t *testing.T) {
	catalog := New(Overrides{Discounts: []Discount{{Provider: "google", Percent: mustParseUSD("33.333333")}}})
	models := catalog.SearchModels("")
	rapid.Check(t, func(t *rapid.T) {
		modelEntry := rapid.SampledFrom(models).Draw(t, "model")
		rate := catalog.GetRate(
			RateQuery{Provider: modelEntry.Provider, Model: modelEntry.Model, Timestamp: mustParseTime("2026-11-02"),
				Tier: rapid.SampledFrom([]string{"", "batch", "priority"}).Draw(t, "tier")},
		)
		var a, b usage.Counts
		for field := range a {
			a[field] = rapid.Int64Range(0, 1e12).Draw(t, "a")
			b[field] = rapid.Int64Range(0, 3).Draw(t, "b")
		}
		combinedCounts := a
		combinedCounts.AddCounts(&b)
		expected := rate.ComputeCost(&combinedCounts).GetTotal()
		if actual := rate.ComputeCost(&a).GetTotal().Add(rate.ComputeCost(&b).GetTotal()); actual != expected {
			t.Fatalf("parts cost %s, their sum %s", actual, expected)
		}
		var lineItemTotal money.Amount
		for _, line := range rate.ExplainCost(&combinedCounts) {
			lineItemTotal = lineItemTotal.Add(line.Rate.MulInt(line.Count).MulRatio(1, line.Per))
		}
		if lineItemTotal != expected {
			t.Fatalf("lines add up to %s, cost is %s", lineItemTotal, expected)
		}
	})
}

func TestPricingDoesNotAllocate(t *testing.T) {
	catalog := New(Overrides{})
	counts := usage.Counts{inputField: 10, cacheReadField: 20, outputField: 30}
	rateQuery := RateQuery{Model: "claude-sonnet-4-5-20250929", Timestamp: mustParseTime("2026-06-01")}
	allocationCount := testing.AllocsPerRun(10, func() {
		rate := catalog.GetRate(rateQuery)
		rate.ComputeCost(&counts)
		rate.ListAssumptions(&counts)
	})
	if allocationCount != 0 {
		t.Errorf("%v allocations", allocationCount)
	}
}

func BenchmarkRateAndCost(b *testing.B) {
	catalog := New(Overrides{})
	counts := usage.Counts{usage.Requests: 1, inputField: 10, cacheReadField: 20, outputField: 30}
	rateQuery := RateQuery{
		Provider:  "anthropic",
		Model:     "claude-sonnet-4-5-20250929",
		Timestamp: mustParseTime("2026-06-01"),
	}
	for b.Loop() {
		catalog.GetRate(rateQuery).ComputeCost(&counts)
	}
}

func BenchmarkLoadBundledIndex(b *testing.B) {
	for b.Loop() {
		loadBundledIndex()
	}
}

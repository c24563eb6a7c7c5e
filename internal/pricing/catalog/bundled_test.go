package catalog

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"tokenmargin/internal/usage"
)

// Expected rates are the providers' list prices and published multipliers.

func TestGetRateResolvesModelNameVariants(t *testing.T) {
	catalog := New(Overrides{})
	for _, testCase := range []struct{ provider, model, expected, expectedProvider string }{
		{provider: "", model: "claude-sonnet-4-5-20250929", expected: "3/15", expectedProvider: "anthropic"},
		{provider: "ANTHROPIC", model: " Claude-Sonnet-4-5 ", expected: "3/15", expectedProvider: "anthropic"},
		{provider: "", model: "anthropic/claude-sonnet-4.5", expected: "3/15", expectedProvider: "anthropic"},
		{
			provider:         "OpenRouter",
			model:            "anthropic/claude-4.5-sonnet-20250929",
			expected:         "3/15",
			expectedProvider: "openrouter",
		},
		{
			provider:         "",
			model:            "openrouter/anthropic/claude-sonnet-4.5",
			expected:         "3/15",
			expectedProvider: "openrouter",
		},
		{provider: "", model: "claude-sonnet-4-5@20250929", expected: "3/15", expectedProvider: "google"},
		{
			provider:         "gcp.vertex_ai",
			model:            "publishers/anthropic/models/claude-haiku-4-5@20251001",
			expected:         "1/5",
			expectedProvider: "google",
		},
		{provider: "azure_ai", model: "claude-sonnet-4-5", expected: "3/15", expectedProvider: "azure"},
		{
			provider:         "aws.bedrock",
			model:            "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
			expected:         "3/15",
			expectedProvider: "aws",
		},
		{
			provider:         "anthropic",
			model:            "eu.anthropic.claude-sonnet-4-5-20250929-v1:0",
			expected:         "3.3/16.5",
			expectedProvider: "aws",
		},
		{
			provider:         "",
			model:            "bedrock/converse/anthropic.claude-sonnet-4-5-20250929-v1:0",
			expected:         "3.3/16.5",
			expectedProvider: "aws",
		},
		{
			provider:         "",
			model:            "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-opus-4-6-v1",
			expected:         "5.5/27.5",
			expectedProvider: "aws",
		},
		{
			provider:         "",
			model:            "us.anthropic.claude-3-5-sonnet-20241022-v2:0",
			expected:         "3/15",
			expectedProvider: "aws",
		},
		{provider: "", model: "us.amazon.nova-pro-v1:0", expected: "0.8/3.2", expectedProvider: "aws"},
		{provider: "", model: "claude-3-5-haiku-latest", expected: "0.8/4", expectedProvider: "anthropic"},
		{provider: "", model: "claude-opus-4-20250514", expected: "15/75", expectedProvider: "anthropic"},
		{provider: "", model: "claude-opus-4-5-20251101", expected: "5/25", expectedProvider: "anthropic"},
		{provider: "azure.ai.openai", model: "gpt-4o-2024-08-06", expected: "2.5/10", expectedProvider: "azure"},
		{provider: "openai.chat", model: "gpt-4o-2024-05-13", expected: "5/15", expectedProvider: "openai"},
		{provider: "", model: "gpt-4o-mini-2024-07-18", expected: "0.15/0.6", expectedProvider: "openai"},
		{
			provider:         "",
			model:            "ft:gpt-4o-mini-2024-07-18:acme::a1B2c3",
			expected:         "0.3/1.2",
			expectedProvider: "openai",
		},
		{
			provider:         "vertex_ai",
			model:            "models/gemini-2.5-pro-preview-05-06",
			expected:         "1.25/10",
			expectedProvider: "google",
		},
		{provider: "", model: "gemini/gemini-2.0-flash-001", expected: "0.1/0.4", expectedProvider: "google"},
		{
			provider:         "",
			model:            "google/gemini-3.1-flash-lite-20260507",
			expected:         "0.25/1.5",
			expectedProvider: "google",
		},
		{provider: "xai", model: "grok-4-latest", expected: "3/15", expectedProvider: "x-ai"},
		{provider: "openai", model: "deepseek-v4-flash", expected: "0.14/0.28", expectedProvider: "deepseek"},
		{provider: "groq", model: "openai/gpt-oss-120b", expected: "0.15/0.6", expectedProvider: "groq"},
		{provider: "", model: "omni-moderation-latest", expected: "0/0", expectedProvider: "openai"},
	} {
		rate := assertRates(t, catalog, RateQuery{
			Provider: testCase.provider,
			Model:    testCase.model,
		}, testCase.expected)
		if rate != nil &&
			(rate.Provider != testCase.expectedProvider || len(rate.ListAssumptions(&usage.Counts{inputField: 1})) > 0) {
			t.Errorf(
				"%s: billed by %q assuming %q; expected %s",
				testCase.model,
				rate.Provider,
				rate.ListAssumptions(&usage.Counts{inputField: 1}),
				testCase.expectedProvider,
			)
		}
	}
	if catalog.GetRate(RateQuery{Model: "gpt-5"}) != catalog.GetRate(RateQuery{
		Provider:     "OPENAI",
		Model:        "openai/gpt-5-2025-08-07",
		PromptTokens: 9,
		Timestamp:    mustParseTime("2026-02-03"),
	}) {
		t.Error("two spellings of one rate gave two pointers")
	}
}

func TestSimilarModelNamesRemainUnpriced(t *testing.T) {
	catalog := New(Overrides{Prices: []Price{newPrice("x", "1", "2")}})
	for _, model := range []string{
		"", "/", "x-mini", "x-2", "x-preview", "my-x", "acme-large", "claude-sonnet-4-5-mini", "claude-opus-4-9", "claude-opus-4-10",
		"gemini-2.5-pro-ultra", "gpt-5-nano-pro", "deepseek-v4-pro-max", "prod-gpt-4o", "whisper-1", "gemma-3",
		"arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3",
	} {
		assertRates(t, catalog, RateQuery{Model: model}, "unpriced")
	}
}

func TestFallbackProviderPriceIsReportedAsAssumption(t *testing.T) {
	rate := assertRates(t, New(Overrides{}), RateQuery{Provider: "some-gateway", Model: "gpt-4o"}, "2.5/10")
	actual := rate.ListAssumptions(&usage.Counts{inputField: 1})
	if !slices.Equal(actual, []string{
		"the rates that openai lists",
	}) {
		t.Errorf("assumed %q", actual)
	}
}

func TestGetRateAppliesProviderPricingRules(t *testing.T) {
	catalog := New(Overrides{})
	for _, testCase := range []struct {
		name, expected, timestamp string
		RateQuery
	}{
		{
			name:      "before a price cut",
			expected:  "10/40",
			timestamp: "2025-06-09 23:59",
			Model:     "o3",
		},
		{name: "after a price cut", expected: "2/8", timestamp: "2025-06-10 00:00", Model: "o3"},
		{
			name:      "long prompts cost more",
			expected:  "6/22.5",
			timestamp: "2026-03-12",
			Model:     "claude-sonnet-4-6", PromptTokens: 200_001,
		},
		{
			name:      "until that ended",
			expected:  "3/15",
			timestamp: "2026-03-13",
			Model:     "claude-sonnet-4-6", PromptTokens: 200_001,
		},
		{
			name:      "long prompts on Bedrock",
			expected:  "6.6/24.75",
			timestamp: "2026-03-12",
			Model:     "us.anthropic.claude-sonnet-4-5-20250929-v1:0", PromptTokens: 200_001,
		},
		{
			name:      "xAI's threshold is in the high band",
			expected:  "2.5/5",
			timestamp: "2026-09-01",
			Model:     "grok-4.3", PromptTokens: 200_000,
		},
		{
			name:      "US inference",
			expected:  "3.3/16.5",
			timestamp: "2026-06-01",
			Model:     "claude-sonnet-4-6", Region: "us",
		},
		{
			name:      "no US surcharge before 4.6",
			expected:  "3/15",
			timestamp: "2026-06-01",
			Model:     "claude-sonnet-4-5", Region: "us",
		},
		{
			name:      "Vertex regions",
			expected:  "1.1/5.5",
			timestamp: "2026-06-01",
			Provider:  "vertex_ai", Model: "claude-haiku-4-5", Region: "europe-west1",
		},
		{
			name:      "a global profile called from a region",
			expected:  "3/15",
			timestamp: "2026-06-01",
			Model:     "global.anthropic.claude-sonnet-4-6", Region: "eu-west-1",
		},
		{
			name:      "OpenAI regions",
			expected:  "2.75/16.5",
			timestamp: "2026-06-01",
			Model:     "gpt-5.4", Region: "eu",
		},
		{
			name:      "none for older models",
			expected:  "1.25/10",
			timestamp: "2026-06-01",
			Model:     "gpt-5", Region: "eu",
		},
		{
			name:      "batch and region multiply",
			expected:  "1.65/8.25",
			timestamp: "2026-06-01",
			Model:     "claude-sonnet-4-6", Tier: "batch", Region: "us",
		},
		{
			name:      "fast mode was 6 times",
			expected:  "30/150",
			timestamp: "2026-06-01",
			Model:     "claude-opus-4-7", Tier: "fast",
		},
		{
			name:      "fast mode and region multiply",
			expected:  "11/55",
			timestamp: "2026-06-01",
			Model:     "claude-opus-4-8", Tier: "fast", Region: "us",
		},
		{
			name:      "priority before it was recorded",
			expected:  "2.5/20",
			timestamp: "2025-09-01",
			Model:     "gpt-5", Tier: "priority",
		},
		{
			name:      "batch follows an earlier price",
			expected:  "5/20",
			timestamp: "2025-05-01",
			Model:     "o3", Tier: "batch",
		},
		{
			name:      "batch follows an earlier band",
			expected:  "5/18.75",
			timestamp: "2026-03-01",
			Model:     "claude-opus-4-6", Tier: "batch", PromptTokens: 200_001,
		},
		{
			name:      "batch follows a later price",
			expected:  "0.75/3.75",
			timestamp: "2027-01-01",
			Model:     "gemini-3.6-flash", Tier: "batch",
		},
		{
			name:      "Gemini flex",
			expected:  "0.25/1.5",
			timestamp: "2026-06-01",
			Model:     "gemini-3-flash-preview", Tier: "flex",
		},
		{
			name:      "ultrafast",
			expected:  "60/300",
			timestamp: "2026-11-01",
			Model:     "gpt-6-astra", Tier: "ultrafast",
		},
		{
			name:      "no peak hours at first",
			expected:  "0.14/0.28",
			timestamp: "2026-08-14 02:00",
			Model:     "deepseek-v4-flash",
		},
		{
			name:      "peak doubles its own day's price",
			expected:  "0.44/1.32",
			timestamp: "2026-08-17 01:00",
			Model:     "deepseek-v4-flash",
		},
		{
			name:      "peak ends",
			expected:  "0.22/0.66",
			timestamp: "2026-08-17 04:00",
			Model:     "deepseek-v4-flash",
		},
		{
			name:      "peak on the first Saturday",
			expected:  "1.32/3.96",
			timestamp: "2026-08-22 09:59",
			Model:     "deepseek-v4-pro",
		},
		{
			name:      "no peak on later weekends",
			expected:  "0.66/1.98",
			timestamp: "2026-08-23 09:59",
			Model:     "deepseek-v4-pro",
		},
		{
			name:      "peak on a later Friday",
			expected:  "0.3/1.2",
			timestamp: "2026-09-11 06:00",
			Model:     "deepseek-v4-flash",
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			testCase.Timestamp = mustParseTime(testCase.timestamp)
			rate := assertRates(t, catalog, testCase.RateQuery, testCase.expected)
			if rate != nil &&
				len(rate.assumptions) > 0 {
				t.Errorf("assumed %q", rate.assumptions)
			}
		})
	}

	// 13 input tokens at $3/M and 12 output tokens at $15/M cost $0.000219, plus the 10% US surcharge.
	usRate := catalog.GetRate(RateQuery{
		Model:     "claude-sonnet-4-6",
		Region:    "us",
		Timestamp: mustParseTime("2026-06-01"),
	})
	actual := usRate.ComputeCost(&usage.Counts{
		inputField:  13,
		outputField: 12,
	}).GetTotal()
	if actual != mustParseUSD("0.0002409") {
		t.Errorf("US inference cost %s", actual)
	}
	if actual := catalog.GetRate(RateQuery{Model: "gpt-6-sol"}).
		GetComponentRate(ComponentCacheWriteLong); actual != mustParseUSD("5") {
		t.Errorf("a 12-hour write costs %s; expected 2.5 × $2", actual)
	}
	if actual := catalog.GetRate(RateQuery{Model: "gemini-2.5-pro", Tier: "batch"}).
		GetComponentRate(ComponentCacheRead); actual != mustParseUSD("0.125") {
		t.Errorf("Gemini's batch reads cost %s; expected the standard 0.125", actual)
	}
	vertexRate := catalog.GetRate(RateQuery{Model: "gemini-2.5-pro", Region: "us-central1"})
	if actual := vertexRate.ListAssumptions(&usage.Counts{inputField: 1}); !slices.Equal(actual, []string{
		"region us-central1 has no known rate",
	}) {
		t.Errorf("assumed %q", actual)
	}
}

func TestEveryBundledModelResolvesToOwnListing(t *testing.T) {
	catalog := New(Overrides{})
	for _, listing := range getBundledIndex().listings {
		rate := catalog.GetRate(RateQuery{Provider: listing.Provider, Model: listing.Name})
		if rate == nil || rate.Model != listing.Name ||
			rate.Provider != listing.Provider {
			t.Errorf("%s at %s resolves to %+v", listing.Name, listing.Provider, rate)
		}
	}
	for _, name := range newestBundledModels {
		if getBundledIndex().listingsByKey[normalizeName(name)] == nil {
			t.Errorf("%s is not bundled", name)
		}
	}
}

func TestRateIsConstantBetweenBoundaries(t *testing.T) {
	catalog := New(Overrides{
		Prices: []Price{
			newPrice("x", "1", "2").setEffectiveFrom("2026-08-20"),
			newPrice("x", "3", "4").setEffectiveFrom("2026-08-20").setPromptThreshold(5000),
		},
		Aliases: []Alias{{Name: "Cheap_Prod", Model: "backup"}, {Name: "backup", Model: "deepseek-v4-pro"}},
		Discounts: []Discount{
			{Provider: "deepseek", Percent: mustParseUSD("10"), EffectiveFrom: mustParseDay("2026-09-01")},
		},
	})
	boundaries := catalog.GetRateBoundaries()
	rapid.Check(t, func(t *rapid.T) {
		for range 50 {
			rateQuery := RateQuery{
				Model: rapid.SampledFrom([]string{"x", "azure/CHEAP.prod", "DeepSeek-Chat", "deepseek/deepseek-v4-flash-20260423",
					"deepseek-r1", "grok-4.3", "claude-haiku-5-5", "gpt-5.6-sol", "gemini-1.5-pro"}).
					Draw(t, "model"),
				Tier: rapid.SampledFrom([]string{"", "batch", "flex"}).Draw(t, "tier"),
				PromptTokens: rapid.SampledFrom(boundaries.PromptSizes).
					Draw(t, "size") +
					rapid.Int64Range(-2, 2).
						Draw(t, "offset"),
			}
			midnight := mustParseTime("2026-08-10").AddDate(0, 0, rapid.IntRange(0, 40).Draw(t, "day"))
			minute := (rapid.IntRange(0, 47).Draw(t, "half hour")*30 + rapid.IntRange(1439, 1441).Draw(t, "minute")) % 1440
			rateQuery.Timestamp = midnight.Add(time.Duration(minute)*time.Minute + 59*time.Second)

			bucketQuery := RateQuery{Model: rateQuery.Model, Tier: rateQuery.Tier, Timestamp: midnight}
			for _, size := range boundaries.PromptSizes {
				if size < rateQuery.PromptTokens {
					bucketQuery.PromptTokens = size + 1
				}
			}
			isTimeDependent := slices.ContainsFunc(
				boundaries.TimeDependentNames,
				func(substring string) bool { return strings.Contains(strings.ToLower(rateQuery.Model), substring) },
			)
			for _, boundaryMinute := range boundaries.Minutes {
				if isTimeDependent && boundaryMinute <= minute {
					bucketQuery.Timestamp = midnight.Add(time.Duration(boundaryMinute) * time.Minute)
				}
			}
			// Compute the expected rate without the cache, so that the cache is tested too.
			expected := catalog.internRate(
				catalog.resolveCandidates("", rateQuery.Model).
					computeRate(rateQuery.Tier, "", newRateConditions(rateQuery.Timestamp, rateQuery.PromptTokens)),
			)
			actual := catalog.GetRate(bucketQuery)
			if actual != expected &&
				(actual != nil || expected != unpricedSentinel) {
				t.Fatalf("%+v has the rate %+v, but its bucket has %+v", rateQuery, expected, actual)
			}
		}
	})
}

package ingest_test

import (
	"encoding/csv"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"tokenmargin/ingest"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// loadCorpusFiles returns the contents of the real exports that match pattern. They are third-party files stored
// outside the repository. The expected totals in this file were published with them.
func loadCorpusFiles(t *testing.T, pattern string) (contents []string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join("..", "..", "shared", "corpus", pattern))
	if len(paths) == 0 {
		t.Skip("the corpus of real exports is absent")
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		contents = append(contents, string(text))
	}
	return contents
}

func importCorpus(t *testing.T, pattern string, options ingest.Options) (records []usage.Record) {
	t.Helper()
	for _, text := range loadCorpusFiles(t, pattern) {
		records = append(records, importText(t, text, options).requireAccepted(t)...)
	}
	return deduplicateRecords(records)
}

type flagValues = map[string]string

func TestCorpusTotalsMatchPublishedValues(t *testing.T) {
	timestampDefault := flagValues{"timestamp": "2026-06-26"}
	for _, testCase := range []struct {
		pattern string
		options ingest.Options
		// Zero means that no value was published.
		requestCount, promptTokens, cacheReadTokens, cacheWriteTokens, outputTokens, totalTokens, searchCount int64
		billedCost, estimatedCost                                                                             string
	}{
		{pattern: "traces/azure-code-2023.csv", requestCount: 8819, promptTokens: 18_059_974, outputTokens: 245_896,
			options: ingest.Options{
				ColumnByField:  flagValues{"input_tokens": "ContextTokens", "output_tokens": "GeneratedTokens"},
				DefaultByField: flagValues{"model": "gpt-4"},
			}},
		{
			pattern:      "traces/agent-requests.csv",
			options:      ingest.Options{DefaultByField: timestampDefault},
			requestCount: 19_551,
			promptTokens: 1_823_179_776,
			outputTokens: 8_540_858,
		},
		{pattern: "openrouter/activity_2025-08-*", requestCount: 928, billedCost: "1.037159"},
		{
			pattern:         "openrouter/*cached.csv",
			requestCount:    16,
			billedCost:      "1.109280",
			promptTokens:    4_296_830,
			cacheReadTokens: 4_248_558,
		},
		{
			pattern:      "openrouter/*stripped.csv",
			options:      ingest.Options{DefaultByField: timestampDefault},
			requestCount: 825,
			billedCost:   "0.404981",
		},
		{
			pattern:      "anthropic-console/*tokens_2026_05*",
			options:      ingest.Options{Kind: ingest.KindUsage},
			promptTokens: 2_721_747,
			outputTokens: 657_683,
		},
		{
			pattern:      "anthropic-console/*tokens_2026_07*",
			options:      ingest.Options{Kind: ingest.KindUsage},
			promptTokens: 2_771_471,
			outputTokens: 722_561,
			searchCount:  36,
		},
		{pattern: "cursor/*", requestCount: 1480, totalTokens: 421_795_472,
			options: ingest.Options{
				ColumnByField: flagValues{
					"uncached_input_tokens": "Input (w/o Cache Write)",
					"cache_write_tokens":    "Input (w/ Cache Write)",
				},
			}},
		{pattern: "langfuse/openai-agents*", requestCount: 2, estimatedCost: "0.000632"},
		{pattern: "langfuse/langgraph*", requestCount: 2, estimatedCost: "0.000234"},
		{pattern: "langfuse/claude-agent*", requestCount: 4, estimatedCost: "0.003582"},
		{pattern: "langfuse/google-gemini*", requestCount: 1, estimatedCost: "0.0051393", totalTokens: 2061},
		{pattern: "langfuse/pydantic-ai*", requestCount: 4, estimatedCost: "0.00032265"},
		{pattern: "otel/*", requestCount: 2, promptTokens: 4648, outputTokens: 129},
		{
			pattern:          "claude-code/*",
			requestCount:     10,
			promptTokens:     3039 + 21_086 + 394_068,
			cacheWriteTokens: 21_086,
			cacheReadTokens:  394_068,
			outputTokens:     9423,
		},
		{pattern: "batch/*", requestCount: 3, promptTokens: 178, outputTokens: 2091},
		{pattern: "litellm/spend*", requestCount: 1, estimatedCost: "0.000225"},
		{pattern: "litellm/standard*", requestCount: 1, estimatedCost: "0.000225"},
	} {
		t.Run(testCase.pattern, func(t *testing.T) {
			records := importCorpus(t, testCase.pattern, testCase.options)
			totals := sumCounts(records)
			for name, actualAndExpected := range map[string][2]int64{
				"requests": {totals[usage.Requests], testCase.requestCount},
				"prompt":   {totals.GetPromptTokens(), testCase.promptTokens},
				"output":   {totals[usage.OutputTokens], testCase.outputTokens},
				"read":     {totals[usage.CacheReadTokens], testCase.cacheReadTokens},
				"written": {
					totals[usage.CacheWriteTokens] + totals[usage.CacheWriteLongTokens],
					testCase.cacheWriteTokens,
				},
				"tokens":   {totals.GetTotalTokens(), testCase.totalTokens},
				"searches": {totals[usage.WebSearches], testCase.searchCount},
			} {
				if actualAndExpected[1] != 0 && actualAndExpected[0] != actualAndExpected[1] {
					t.Errorf("%s: actual %d, expected %d", name, actualAndExpected[0], actualAndExpected[1])
				}
			}
			for field, expected := range map[usage.Field]string{
				usage.BilledCost:    testCase.billedCost,
				usage.EstimatedCost: testCase.estimatedCost,
			} {
				actual := sumDecimalField(records, field).Round(10)
				if expected != "" &&
					actual != money.MustParse(expected) {
					t.Errorf("%s: actual %s, expected %s", field, actual, expected)
				}
			}
		})
	}
}

func TestCorpusEstimatedCostsMatchCatalogPrices(t *testing.T) {
	prices := catalog.New(catalog.Overrides{})
	for pattern, expected := range map[string]string{
		"langfuse/openai-agents*": "0.000632",
		"langfuse/claude-agent*":  "0.003582",
		"langfuse/google-gemini*": "0.0051393",
		"langfuse/pydantic-ai*":   "0.00032265", "litellm/spend*": "0.000225",
		// Langfuse reports 0.000234, which is all 234 tokens at $1 per million, below any gpt-4o price. At list price:
		// 168 × $2.50 + 66 × $10 per million.
		"langfuse/langgraph*": "0.00108",
	} {
		actual := computeCost(t, prices, importCorpus(t, pattern, ingest.Options{})...)
		if actual != money.MustParse(expected) {
			t.Errorf("%s: actual %s, expected %s", pattern, actual, expected)
		}
	}
}

func TestCorpusResponsesMatchExpectedTokensAndCosts(t *testing.T) {
	records := importCorpus(t, "responses/responses.jsonl", ingest.Options{})
	expectedRows, err := csv.NewReader(strings.NewReader(loadCorpusFiles(t, "responses/expected.csv")[0])).ReadAll()
	if err != nil || len(records) != 532 || len(expectedRows) != 533 {
		t.Fatalf("%d records, %d expected, %v", len(records), len(expectedRows), err)
	}
	prices := catalog.New(catalog.Overrides{})
	for i, expectedRow := range expectedRows[1:] {
		record := &records[i]
		actual := []string{record.GetText(usage.CustomerID), expectedRow[1]}
		for _, tokenCount := range []int64{
			record.GetCounts().GetPromptTokens(),
			record.GetInt(usage.CacheReadTokens),
			record.GetInt(usage.OutputTokens),
		} {
			actual = append(actual, strconv.FormatInt(tokenCount, 10))
		}
		if strings.Join(actual, ",") != strings.Join(expectedRow[:5], ",") {
			t.Errorf("actual %v, expected %v", actual, expectedRow)
		}
		cost := money.MustParse(expectedRow[5])
		if record.GetText(usage.ServiceTier) == "flex" {
			cost = cost.MulRatio(1, 2) // genai-prices does not read Vertex's trafficType, and flex is half price.
		}
		if actual := computeCost(t, prices, *record); actual.Round(12) != cost.Round(12) {
			t.Errorf("cost %s, expected %s: %s", actual, cost, formatRecord(record))
		}
	}
}

func TestCorpusKindDetection(t *testing.T) {
	for pattern, kind := range map[string]ingest.Kind{
		"stripe/*":                 ingest.KindInvoices,
		"anthropic-console/*cost*": ingest.KindBill,
	} {
		for _, text := range loadCorpusFiles(t, pattern) {
			if _, err := readAsKind(t, kind, text, ingest.Options{}, (*ingest.Input).ReadText); err != nil {
				t.Error(err)
			}
		}
	}
	for _, text := range loadCorpusFiles(t, "prices/*") {
		overrides, err := readAsKind(t, ingest.KindPrices, text, ingest.Options{}, (*ingest.Input).ReadPrices)
		if err != nil ||
			len(overrides.ImportedModels) < 100 {
			t.Errorf("%d models, %v", len(overrides.ImportedModels), err)
		}
	}
}

func TestCorpusErrorsSuggestFlags(t *testing.T) {
	assertUserError(t, importText(t, loadCorpusFiles(t, "traces/azure*")[0], ingest.Options{}).err,
		"--map input_tokens=ContextTokens --map output_tokens=GeneratedTokens", "--set model=")
	assertUserError(
		t,
		importText(t, loadCorpusFiles(t, "cursor/*")[0], ingest.Options{}).err,
		"--map 'input_tokens=Input (w/o Cache Write)'",
	)
	assertUserError(
		t,
		importText(t, loadCorpusFiles(t, "openrouter/*stripped*")[0], ingest.Options{}).err,
		"--set timestamp=",
	)
	assertUserError(
		t,
		importText(t, loadCorpusFiles(t, "anthropic-console/*tokens*")[0], ingest.Options{}).err,
		"--kind usage",
	)
}

package main

import (
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tokenmargin/internal/money"
)

// findCorpusFiles returns the paths that match pattern in the corpus of third-party exports, which is outside the
// repository. The expected totals below were published with those exports.
func (s testShell) findCorpusFiles(pattern string) []string {
	root, err := filepath.Abs("../../../shared/corpus")
	s.requireNoError(err)
	paths, _ := filepath.Glob(filepath.Join(root, pattern))
	if len(paths) == 0 {
		s.Skip("the corpus of real exports is absent")
	}
	return paths
}

func TestCorpusTotals(t *testing.T) {
	timestampFlags := []string{"--set", "timestamp=2026-06-26"}
	usageKindFlags := []string{"--kind", "usage"}
	for _, testCase := range []struct {
		pattern string
		flags   []string
		// 0 means that the value was not published.
		requestCount, promptTokens, cacheReadTokens, outputTokens, totalTokens int64
		cost                                                                   string
	}{
		{pattern: "traces/azure-code-2023.csv", requestCount: 8819, promptTokens: 18_059_974, outputTokens: 245_896,
			flags: []string{
				"--map",
				"input_tokens=ContextTokens",
				"--map",
				"output_tokens=GeneratedTokens",
				"--set",
				"model=gpt-4",
				"--set",
				"customer_id=azure",
			}},
		{
			pattern:      "traces/agent-requests.csv",
			flags:        timestampFlags,
			requestCount: 19_551,
			promptTokens: 1_823_179_776,
			outputTokens: 8_540_858,
		},
		{pattern: "openrouter/activity_2025-08-*", requestCount: 928, cost: "1.037159"},
		{
			pattern:         "openrouter/*cached.csv",
			requestCount:    16,
			cost:            "1.109280",
			promptTokens:    4_296_830,
			cacheReadTokens: 4_248_558,
		},
		{pattern: "openrouter/*stripped.csv", flags: timestampFlags, requestCount: 825, cost: "0.404981"},
		{
			pattern:      "anthropic-console/*tokens*",
			flags:        usageKindFlags,
			promptTokens: 2_721_747 + 2_771_471,
			outputTokens: 657_683 + 722_561,
		},
		{pattern: "cursor/*", requestCount: 1480, totalTokens: 421_795_472,
			flags: []string{
				"--map",
				"uncached_input_tokens=Input (w/o Cache Write)",
				"--map",
				"cache_write_tokens=Input (w/ Cache Write)",
			}},
		{pattern: "langfuse/openai-agents*", cost: "0.000632"},
		{pattern: "langfuse/claude-agent*", cost: "0.003582"},
		{pattern: "langfuse/google-gemini*", cost: "0.0051393"},
		{pattern: "langfuse/pydantic-ai*", cost: "0.00032265"},
		// Langfuse's 0.000234 prices every token at $1 per million. At list price: 168 × $2.50 + 66 × $10.
		{pattern: "langfuse/langgraph*", cost: "0.00108"},
		{pattern: "otel", requestCount: 2, promptTokens: 4648, outputTokens: 129},
		{
			pattern:         "claude-code",
			requestCount:    10,
			promptTokens:    3039 + 21_086 + 394_068,
			cacheReadTokens: 394_068,
			outputTokens:    9423,
		},
		{pattern: "batch", requestCount: 3, promptTokens: 178, outputTokens: 2091},
		{pattern: "litellm/spend*", requestCount: 1, cost: "0.000225"},
		{pattern: "litellm/standard*", requestCount: 1, cost: "0.000225"},
	} {
		t.Run(testCase.pattern, func(t *testing.T) {
			shell := newShell(t)
			args := append(shell.findCorpusFiles(testCase.pattern), testCase.flags...)
			firstImport := shell.runImportJSON(0, args...)
			secondImport := shell.runImportJSON(0, args...)
			assertEqual(shell, secondImport.importCounts, importCounts{
				Duplicates: firstImport.Accepted + firstImport.Duplicates + firstImport.Replaced,
				Skipped:    firstImport.Skipped,
			})
			actual := shell.getUsageReport().Summary
			for name, pair := range map[string][2]int64{
				"requests": {actual.Requests, testCase.requestCount},
				"prompt":   {actual.getPromptTokens(), testCase.promptTokens},
				"read":     {actual.CacheReadTokens, testCase.cacheReadTokens},
				"output":   {actual.OutputTokens, testCase.outputTokens},
				"tokens":   {actual.getPromptTokens() + actual.OutputTokens, testCase.totalTokens},
			} {
				if pair[1] != 0 && pair[0] != pair[1] {
					t.Errorf("%s: actual %d, expected %d", name, pair[0], pair[1])
				}
			}
			if testCase.cost != "" {
				assertEqual(shell, actual.Cost.Round(10), mustParseAmount(testCase.cost))
			}
		})
	}
}

func TestCorpusAggregatesAndBills(t *testing.T) {
	shell := newShell(t)
	directory := shell.findCorpusFiles("anthropic-console")[0]
	shell.runCommand(exitFailed, "import", directory).assertContains("--kind usage", "--kind bill", "$19.97")
	shell.runCommand(0, "import", shell.findCorpusFiles("anthropic-console/*tokens*07*")[0], "--kind", "usage").
		assertContains("each row as 1 request")
	shell.runCommand(0, "report", "charges", "--format", "csv").assertContains(",web_search,")
}

func TestCorpusBills(t *testing.T) {
	shell := newShell(t)
	args := append(shell.findCorpusFiles("anthropic-console"), "--kind", "bill")
	firstImport := shell.runImportJSON(0, args...)
	assertEqual(shell, shell.runImportJSON(0, args...).importCounts, importCounts{Duplicates: firstImport.Accepted})
	reconciliation := shell.runCommand(0, "report", "reconciliation", "--format", "csv")
	reconciliation.assertContains(
		"2026-02,anthropic,0,19.97,19.97,",
		"2026-05,anthropic,,,,,,,,,0,2721747,0,657683,",
		"2026-07,anthropic,,,,,,,,,0,2771471,0,722561,",
	)

	// Imported as usage, the same aggregates match the bill's token counts.
	shell.runImportJSON(0, append(shell.findCorpusFiles("anthropic-console/*tokens*"), "--kind", "usage")...)
	shell.runCommand(0, "report", "reconciliation", "--format", "csv").
		assertContains(",2721747,2721747,657683,657683,", ",2771471,2771471,722561,722561,")
}

func TestCorpusResponses(t *testing.T) {
	shell := newShell(t)
	content, err := os.ReadFile(shell.findCorpusFiles("responses/expected.csv")[0])
	shell.requireNoError(err)
	expectedRows, err := csv.NewReader(strings.NewReader(string(content))).ReadAll()
	shell.requireNoError(err)
	shell.assertImportCounts(importCounts{Accepted: 532}, shell.findCorpusFiles("responses/responses.jsonl")...)
	rowByCustomer := map[string]usageTotals{}
	for _, row := range shell.getUsageReport("--by", "customer").Rows {
		rowByCustomer[row.Key] = row
	}
	shell.runCommand(0, "export", "all.parquet")
	var flexCustomerIDs string
	shell.requireNoError(
		shell.openDuckDB().
			QueryRow("select string_agg(customer_id || ';', '') from read_parquet(?) where service_tier = 'flex'", shell.joinPath("all.parquet")).
			Scan(&flexCustomerIDs),
	)
	assertEqual(shell, len(expectedRows), 1+532)
	for _, expectedRow := range expectedRows[1:] {
		actual := rowByCustomer[expectedRow[0]]
		cost := money.MustParse(expectedRow[5])
		if strings.Contains(flexCustomerIDs, expectedRow[0]+";") {
			cost = cost.MulRatio(1, 2) // genai-prices does not read Vertex's trafficType, and flex is half price.
		}
		assertEqual(
			shell,
			fmt.Sprintln(
				expectedRow[0],
				actual.getPromptTokens(),
				actual.CacheReadTokens,
				actual.OutputTokens,
				actual.Cost.Round(12),
			),
			fmt.Sprintln(expectedRow[0], expectedRow[2], expectedRow[3], expectedRow[4], cost.Round(12)),
		)
	}
}

func TestCorpusCatalogs(t *testing.T) {
	shell := newShell(t)
	for _, path := range shell.findCorpusFiles("prices/*") {
		actual := shell.runImportJSON(0, path)
		if actual.Files[0].Kind != "prices" || actual.Accepted < 100 {
			t.Errorf("%s: %+v", path, actual)
		}
		shell.assertImportCounts(importCounts{
			Duplicates: actual.Accepted + actual.Duplicates,
		}, path, "--kind", "prices")
	}
	// gpt-4o's list price is $2.50 for input and $10 for output per million tokens.
	shell.withStdin(strings.Replace(formatJSONRow(1), `"m"`, `"gpt-4o"`, 1)).runCommand(0, "import", "-")
	assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount("0.0035"))
}

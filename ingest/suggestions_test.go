package ingest_test

import (
	"regexp"
	"strings"
	"testing"

	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
)

var suggestedFlagPattern = regexp.MustCompile(`--map (?:'(\w+)=([^']+)'|(\w+)=([^\s,]+))`)

// getSuggestedMapping returns the --map flags suggested in the error from importing text.
func getSuggestedMapping(t *testing.T, text string) flagValues {
	t.Helper()
	err := importText(t, text, ingest.Options{}).err
	assertUserError(t, err, "--map")
	mapping := flagValues{}
	for _, match := range suggestedFlagPattern.FindAllStringSubmatch(err.Error(), -1) {
		mapping[match[1]+match[3]] = match[2] + match[4]
	}
	return mapping
}

func TestSuggestionsIgnoreDurationAndTextColumns(t *testing.T) {
	for _, testCase := range []struct{ columns, field, expected string }{
		{
			"time_to_first_token_ms,think_time,response_time,generation_time,time_zone,candidates,created_by",
			"timestamp",
			"COLUMN",
		},
		{"logged_at,think_time", "timestamp", "logged_at"},
		{"callTime,latency_seconds", "timestamp", "callTime"},
		{"unix_seconds,elapsed_time", "timestamp", "unix_seconds"},
		{
			"input_types,prompt_name,input_tokens_per_second,input_token_ids,cached_prompt_toks",
			"input_tokens",
			"COLUMN",
		},
		{"n_prompt_toks,prompt,input_types", "input_tokens", "n_prompt_toks"},
		{"in,out", "input_tokens", "in"},
		{"GeneratedTokens,output_format", "output_tokens", "GeneratedTokens"},
	} {
		text := "model," + testCase.columns + "\nm" + strings.Repeat(
			",7",
			1+strings.Count(testCase.columns, ","),
		) + "\n"
		if actual := getSuggestedMapping(t, text)[testCase.field]; actual != testCase.expected {
			t.Errorf(
				"among %s, %s is guessed to be %q, expected %s",
				testCase.columns,
				testCase.field,
				actual,
				testCase.expected,
			)
		}
	}
}

func TestSuggestedMappingImportsCacheWrites(t *testing.T) {
	text := "Date,Model,Input (w/ Cache Write),Input (w/o Cache Write),Cache Read,Output Tokens,Total Tokens\n" +
		"2026-02-01T10:00:00Z,m,300,5000,20,1,5321\n2026-02-01T11:00:00Z,m,400,0,60,2,462\n"
	var totals usage.Counts
	for _, record := range importText(t, text, ingest.Options{
		ColumnByField: getSuggestedMapping(t, text),
	}).requireAccepted(t) {
		totals.AddCounts(record.GetCounts())
	}
	expected := (usage.Counts{
		usage.Requests:            2,
		usage.UncachedInputTokens: 5000,
		usage.CacheWriteTokens:    700,
		usage.CacheReadTokens:     80,
		usage.OutputTokens:        3,
	})
	if totals != expected {
		t.Errorf("actual %v, expected %v", totals, expected)
	}
}

func TestSuggestedMappingImportsCursorExport(t *testing.T) {
	var tokenCount int64
	records := importCorpus(t, "cursor/*", ingest.Options{
		ColumnByField: getSuggestedMapping(t, loadCorpusFiles(t, "cursor/*")[0]),
	})
	for _, record := range records {
		tokenCount += record.GetCounts().GetTotalTokens()
	}
	if len(records) != 1480 || tokenCount != 421_795_472 {
		t.Errorf("actual %d requests and %d tokens", len(records), tokenCount)
	}
}

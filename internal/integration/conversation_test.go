package integration

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/conversation"
	"tokenmargin/internal/usage"
)

// formatTurnRequest returns a request of conversationID at 12:00 UTC on 10 April 2025 plus minute minutes.
func formatTurnRequest(
	minute int,
	conversationID string,
	inputTokens, outputTokens int64,
	extraFields ...string,
) string {
	timestamp := newDate(2025, 4, 10).Add(12*time.Hour + time.Duration(minute)*time.Minute).Format(time.RFC3339)
	return formatRequest(
		timestamp,
		"a",
		"acme-large",
		inputTokens,
		outputTokens,
		append(extraFields, fmt.Sprintf(`"conversation_id":%q`, conversationID))...)
}

// formatExampleChat returns turnCount turns, one per minute, with a 500-token system prompt, 100-token messages and
// 300-token responses.
func formatExampleChat(minute int, conversationID string, turnCount int, extraFields ...string) (lines string) {
	for turn := range turnCount {
		lines += formatTurnRequest(minute+turn, conversationID, 600+400*int64(turn), 300, extraFields...)
	}
	return lines
}

// formatCachedChat is like formatExampleChat, but each turn reads the previous prompt from the cache and writes the
// remaining tokens.
func formatCachedChat(conversationID string, turnCount int) (lines string) {
	lines = formatTurnRequest(0, conversationID, 0, 300, `"cache_write_tokens":600`)
	for turn := 1; turn < turnCount; turn++ {
		lines += formatTurnRequest(
			turn,
			conversationID,
			0,
			300,
			fmt.Sprintf(`"cache_read_tokens":%d,"cache_write_tokens":400`, 200+400*turn),
		)
	}
	return lines
}

var additiveConversationKeys = []string{
	"requests",
	"prompt_tokens",
	"output_tokens",
	"resent_tokens",
	"resent_cost",
	"cost",
}

func TestConversationsMatchWorkedExamples(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatExampleChat(0, "ten", 10))
	fixture.runReport("conversations").
		getSummary().
		assertFields("conversations=1 prompt_tokens=24000 output_tokens=3000 cost=0.117 resent_tokens=17100 resent_share=0.7125 resent_cost=0.0513")
	fixture.sendUsage(
		formatExampleChat(3, "twenty", 20, `"feature":"long"`) + formatRequest(
			"2025-04-10",
			"a",
			"acme-large",
			1000,
			500,
		),
	)
	result := fixture.runReport("conversations")
	result.findRow("key", "10").assertFields("conversations=1 cost=0.117")
	result.findRow("key", "20").assertFields("conversations=1 cost=0.354")
	result.getSummary().
		assertFields("conversations=2 cost=0.471 requests_outside_conversations=1 cost_outside_conversations=0.0105")
	fixture.runReport("conversations?by=turn").
		findRow("key", "10").
		assertFields("conversations=2 requests=2 resent_tokens=7000 cost_per_request=0.0171")
	fixture.runReport("conversations?by=feature").findRow("key", "long").assertFields("conversations=1 cost=0.354")
}

func TestConversationSpansMonthBoundary(t *testing.T) {
	t.Parallel()
	const lastFourMinutesOfApril = 20*24*60 + 12*60 - 4
	fixture := newFixture(t, "", "", formatExampleChat(lastFourMinutesOfApril, "x", 10))
	aprilReport := fixture.runReport("conversations?to=2025-04")
	mayReport := fixture.runReport("conversations?from=2025-05")
	aprilReport.findRow("key", "4").assertFields("conversations=1 resent_tokens=2100 cost=0.0324") // 300 + 700 + 1,100.
	aprilReport.assertNotice("continued_conversations", false)
	mayReport.findRow("key", "10").assertFields("conversations=1 requests=6 resent_tokens=15000 cost=0.0846")
	mayReport.getSummary().assertFields("continued_conversations=1")
	fixture.runReport("conversations?from=2025-05&by=turn").
		getPath("rows.0").
		assertFields("key=5 conversations=1 resent_tokens=1500")
}

func TestConversationTurnsExcludeEmptyAndAggregateRecords(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatTurnRequest(0, "x", 600, 300),
		formatTurnRequest(1, "x", 0, 0, `"status":"error"`),
		formatTurnRequest(2, "x", 1000, 300),
		formatTurnRequest(3, "x", 90_000, 100, `"requests":50`),
		strings.Replace(formatTurnRequest(4, "x", 5000, 10), `"a"`, `"b"`, 1),
	)
	result := fixture.runReport("conversations")
	result.findRow("key", "2").assertFields("conversations=1 requests=3 resent_tokens=300")
	result.getSummary().assertFields("conversations=2 resent_tokens=300 requests_outside_conversations=50")
	fixture.runReport("conversations?customer=b").
		getSummary().
		assertFields("conversations=1 requests=1 requests_outside_conversations=0")

	emptyReport := newFixture(t, "", "", formatRequestWithCost("2025-04-10", "a", 1)).runReport("conversations")
	emptyReport.getSummary().assertFields("conversations=0 resent_share=null cost_outside_conversations=1")
	emptyReport.assertNotice("no_conversation_id", true)
}

func TestResentTokensUseBilledRates(t *testing.T) {
	t.Parallel()
	// Turn 2 writes its 300 history tokens to the cache. Turn 3 reads 400 of its 700 history tokens and writes 300.
	newFixture(t, "", "", formatCachedChat("x", 3)).runReport("conversations").
		getSummary().
		assertFields("resent_tokens=1000 resent_cost=0.00237")
	// The second turn's calculated cost is $0.0075, and its billed cost is twice that.
	newFixture(
		t,
		"",
		"",
		formatTurnRequest(0, "x", 600, 300),
		formatTurnRequest(1, "x", 1000, 300, `"billed_cost":0.015`),
	).runReport("conversations").
		getSummary().
		assertFields("resent_cost=0.0018")
	result := newFixture(
		t,
		"",
		"",
		strings.ReplaceAll(formatExampleChat(0, "x", 2, `"billed_cost":1`), "acme-large", "unheard-of"),
	).runReport("conversations")
	result.getSummary().assertFields("cost=2 resent_tokens=300 resent_cost=null")
	result.assertNotice("resent_without_rate", true)
}

func TestCompactionComputesSaving(t *testing.T) {
	t.Parallel()
	// History reaches 2,300 tokens on turn 7, so turns 7 to 10 each send 2,100 fewer. The summary request has 2,900
	// input and 200 output tokens.
	fixture := newFixture(
		t,
		"",
		"",
		formatExampleChat(0, "x", 10, `"feature":"chat"`),
		formatRequest("2025-04-10", "a", "acme-large", 1000, 500, `"feature":"chat"`),
	)
	const expectedFields = "compactions=1 shorter_prompts=0.0252 summarising_cost=0.0117 broken_cache_cost=0 compaction_saving=0.0135"
	fixture.runReport("conversations?compact_at=2,000").
		getSummary().
		assertFields(expectedFields + " summary_tokens=200 compaction_saving_rate=135/1170")
	fixture.runReport("conversations?compact_at=2000&by=feature").findRow("key", "chat").assertFields(expectedFields)
	fixture.runReport("conversations?by=threshold").findRow("compact_at", "2000").assertFields(expectedFields)
	// With compact_at=1100, turns 4, 7 and 10 compact, with summary requests of 1,700, 1,900 and 1,900 input tokens.
	// The following prompts are 1,000, 2,200 and 3,400 tokens shorter.
	fixture.runReport("conversations?compact_at=1100&summary_tokens=100").
		getSummary().
		assertFields("compactions=3 shorter_prompts=0.039 summarising_cost=0.021")
	fixture.withScope("", func(scope *analytics.Scope) {
		actual, err := conversation.SimulateCompaction(t.Context(), scope, 2000, 200)
		expected := conversation.CompactedUsage{
			Plan: "(no plan)", Feature: "chat", Model: "acme-large", CompactionCount: 1,
			LoggedCounts: usage.Counts{
				usage.Requests:            11,
				usage.UncachedInputTokens: 25_000,
				usage.OutputTokens:        3500,
			},
			CompactedCounts: usage.Counts{
				usage.Requests:            12,
				usage.UncachedInputTokens: 25_000 - 4*2100 + 2900,
				usage.OutputTokens:        3700,
			},
		}
		if len(actual) != 1 || actual[0] != expected {
			t.Errorf("actual %+v, %v; expected %+v", actual, err, expected)
		}
	})
}

func TestCompactionCanIncreaseCachedConversationCost(t *testing.T) {
	t.Parallel()
	// Without compaction, turn 7 reads 2,600 cached tokens and writes 400. With it, the summary request reads those
	// 2,600, sends 300 uncached and outputs 200, and the turn reads 600 and writes 300, of which 200 would be reads
	// with an intact cache. Turns 8 to 10 each read 2,100 fewer.
	result := newFixture(t, "", "", formatCachedChat("x", 10)).runReport("conversations?compact_at=2000")
	result.getSummary().
		assertFields("compactions=1 summarising_cost=0.00468 shorter_prompts=0.003555 broken_cache_cost=0.00069 compaction_saving=-0.001815")
}

func TestCompactionMovesPromptBelowLongContextThreshold(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		strings.ReplaceAll(
			formatTurnRequest(0, "x", 1000, 2000)+formatTurnRequest(1, "x", 4000, 0),
			"acme-large",
			"banded",
		),
	)
	fixture.importFile(
		"bands.csv",
		"model,above_prompt_tokens,input,output\nbanded,,1000,1000\nbanded,3000,5000,5000\n",
	)
	// The second turn costs $20 and shrinks to 2,200 tokens. The summary request's 3,000 tokens are the upper bound of
	// the lower price band.
	fixture.runReport("conversations?compact_at=2000").
		getSummary().
		assertFields("shorter_prompts=17.8 summarising_cost=3.2")
}

func TestCompactionExcludesAlreadyTruncatedHistory(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatTurnRequest(0, "x", 1000, 2000),
		formatTurnRequest(1, "x", 3000, 0),
		formatTurnRequest(2, "x", 1100, 0),
		formatTurnRequest(3, "x", 1200, 0),
	)
	fixture.runReport("conversations?compact_at=2000").getSummary().assertFields("compactions=1 shorter_prompts=0.0054")
}

func TestCompactionRejectsInvalidOptions(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatExampleChat(0, "x", 2))
	for query, expected := range map[string]string{
		"compact_at=0":                      "whole number",
		"compact_at=-5":                     "whole number",
		"compact_at=1,5":                    "whole number",
		"compact_at=99999999999999999999":   "whole number",
		"compact_at=1":                      "cannot shorten",
		"compact_at=500&summary_tokens=500": "cannot shorten",
		"summary_tokens=10":                 "give compact_at",
	} {
		values, _ := url.ParseQuery(query)
		_, err := fixture.Reports.RunReport(t.Context(), "conversations", values)
		if err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %q", query, err, expected)
		}
	}
}

func TestConversationRowsSumToSummary(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(8, 1))
	var usageLog strings.Builder
	for i := range 1500 {
		extraFields := []string{
			fmt.Sprintf(
				`"feature":%q,"cache_read_tokens":%d,"cache_write_tokens":%d`,
				pickRandom(random, "", "chat", "agent"),
				random.IntN(3)*random.IntN(9000),
				random.IntN(2)*random.IntN(900),
			),
		}
		if random.IntN(5) == 0 {
			extraFields = append(extraFields, fmt.Sprintf(`"billed_cost":0.0%d`, random.IntN(99)))
		}
		line := formatTurnRequest(
			i*30,
			pickRandom(random, "", fmt.Sprint(i/40), fmt.Sprint(i/4)),
			random.Int64N(3000),
			random.Int64N(900),
			extraFields...)
		usageLog.WriteString(
			strings.Replace(line, "acme-large", pickRandom(random, "acme-large", "dime", "unheard-of"), 1),
		)
	}
	fixture := newFixture(t, "", "", usageLog.String())
	for _, periodQuery := range []string{"", "&from=2025-05", "&from=2025-04-15&to=2025-04-20"} {
		for _, groupBy := range []string{"length", "turn", "feature"} {
			actual := fixture.runReport("conversations?compact_at=3000&by=" + groupBy + periodQuery)
			actual.assertRowsSumToSummary(additiveConversationKeys...)
			if groupBy != "turn" {
				actual.assertRowsSumToSummary("conversations")
			}
			if groupBy == "feature" {
				actual.assertRowsSumToSummary("compactions", "compaction_saving")
			}
		}
	}
	fullReport := fixture.runReport("conversations?compact_at=3000")
	aprilReport := fixture.runReport("conversations?compact_at=3000&to=2025-04")
	mayReport := fixture.runReport("conversations?compact_at=3000&from=2025-05")
	for _, key := range append(additiveConversationKeys, "compaction_saving", "compactions") {
		fullReport.getSummary().
			getPath(key).
			assertEqual(addRat(aprilReport.getSummary().getPath(key).getNumber(), mayReport.getSummary().getPath(key).getNumber()))
	}
}

func TestUnpricedConversationCostIsUnknown(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatRequestWithCost("2025-04-10", "a", 3, `"conversation_id":"x"`),
		formatRequestWithCost("2025-04-10", "a", 5, `"conversation_id":"y"`),
		formatRequest("2025-04-11", "a", "mystery", 1000, 0, `"conversation_id":"y"`),
	)
	result := fixture.runReport("conversations")
	result.getSummary().assertFields("conversations=2 requests=3 cost=8 cost_per_request=4 cost_per_conversation=null")
	result.findRow("key", "1").assertFields("cost_per_request=3 cost_per_conversation=3")
	result.findRow("key", "2").assertFields("cost=5 cost_per_request=5 cost_per_conversation=null")
	fixture.runReport("conversations?by=turn").assertFields("rows.0.cost_per_request=4 rows.1.cost_per_request=null")
}

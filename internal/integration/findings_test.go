package integration

import (
	"fmt"
	"math/big"
	"net/url"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/calendar"
)

// assertFindingLinksMatchAmounts runs the report or scenario that each saving links to and checks that it yields the
// finding's amount.
func (f *workspaceFixture) assertFindingLinksMatchAmounts(findings jsonResult) {
	f.t.Helper()
	total := new(big.Rat)
	tolerance := big.NewRat(5, 1e9)
	for _, row := range findings.findElements("rows", "is_saving", "true") {
		link, err := url.Parse(row.getPath("link").getText())
		f.requireNoError(err)
		amount := row.getPath("amount").getNumber()
		total = addRat(total, amount)
		if link.Path == "/levers" {
			steps := f.runReport("levers?" + link.RawQuery).getList("rows")
			steps[len(steps)-1].assertFields("basis=measured")
			// The link covers the days since the drop, so scale the 30-day amount to that range.
			if from, err := calendar.ParseDay(link.Query().Get("from")); err == nil {
				to, _ := calendar.ParseDay(link.Query().Get("to"))
				amount = multiplyRat(amount, big.NewRat(int64(to-from+1), 30))
			}
			steps[len(steps)-1].getPath("change").assertWithin(new(big.Rat).Neg(amount), tolerance)
			continue
		}
		resultPath := "margin_change"
		scenario := link.Query().Get("scenario")
		if strings.Contains(scenario, `"levers"`) {
			resultPath = "levers.further_change"
		}
		f.runScenario(link.RawQuery, scenario).getSummary().getPath(resultPath).assertWithin(amount, tolerance)
	}
	findings.getPath("summary.monthly_saving").assertEqual(total)
}

// formatDailyChatUsage returns one record per day from firstDay to lastDay, where day 1 is 1 April 2025. Each has
// 1,000,000 tokens, which cost $0.84 at hitPercent 80 and $2.19 at 30.
func formatDailyChatUsage(firstDay, lastDay int, hitPercent int64) (lines string) {
	for day := firstDay; day <= lastDay; day++ {
		lines += formatRequest(
			calendar.NewDay(2025, time.April, day).String(),
			"a",
			"acme-large",
			1e6-hitPercent*1e4,
			0,
			fmt.Sprintf(`"requests":100,"feature":"chat","cache_read_tokens":%d`, hitPercent*1e4),
		)
	}
	return lines
}

func TestOngoingCacheDropIsExtrapolatedToFullMonth(t *testing.T) {
	t.Parallel()
	for name, testCase := range map[string]struct{ usageLog, expectedSuffix string }{
		"before the month": {
			formatDailyChatUsage(-30, -10, 80) + formatDailyChatUsage(-9, 30, 30),
			"on 22 March 2025.",
		},
		"in it": {
			formatDailyChatUsage(1, 20, 80) + formatDailyChatUsage(21, 30, 30),
			"$13.50 in the 10 days since, or $40.50 in 30.",
		},
		"at its very end": {
			formatDailyChatUsage(1, 28, 80) + formatDailyChatUsage(29, 36, 30),
			"$10.80 in the 8 days since, or $40.50 in 30.",
		},
		"after it": {
			formatDailyChatUsage(1, 34, 80) + formatDailyChatUsage(35, 54, 30),
			"$27.00 in the 20 days since, or $40.50 in 30.",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fixture := newFixture(t, "plans: [{name: pro, monthly_fee: 100}]", "a,pro,2025-03-01,,", testCase.usageLog)
			result := fixture.runReport("findings")
			result.assertFields(
				"summary.month=2025-04 summary.monthly_saving=40.5 rows.0.kind=cache_drop rows.0.amount=40.5",
			)
			if text := result.getPath("rows.0.text").getText(); !strings.HasSuffix(text, testCase.expectedSuffix) {
				t.Error(text)
			}
			fixture.runReport("cache-drops").getSummary().assertFields("monthly_drop_cost=40.5")
			fixture.assertFindingLinksMatchAmounts(result)
		})
	}
}

func TestRecoveredCacheDropProducesNoFinding(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 20}]",
		"a,pro,2025-04-01,,",
		formatDailyChatUsage(1, 14, 80),
		formatDailyChatUsage(15, 31, 30),
	)
	fixture.runReport("findings").assertFields("rows.0.kind=cache_drop rows.0.amount=40.5")
	fixture.sendUsage(formatDailyChatUsage(32, 54, 80))
	// The limit saves only the loss of a month with a working cache: 30 × 0.84 − 20.
	for _, reportURL := range []string{"findings", "findings?to=2025-04"} {
		result := fixture.runReport(reportURL)
		result.assertFields("summary.month=2025-04 summary.monthly_saving=5.2 rows.0.kind=losses")
		if matches := result.findElements("rows", "kind", "cache_drop"); len(matches) > 0 {
			t.Error(matches[0].getText())
		}
		fixture.assertFindingLinksMatchAmounts(result)
	}
}

func TestFindingsDoNotDoubleCountSavings(t *testing.T) {
	t.Parallel()
	// From 21 April, daily cache reads fall from 800,000 to 300,000 of 1,000,000 tokens.
	usageLog := formatRequestWithCost("2025-05-02", "a", 500) + formatRequestWithCost(
		"2025-04-02",
		"",
		1,
	) + formatDailyChatUsage(1, 20, 80) + formatDailyChatUsage(21, 32, 30)
	fixture := newFixture(t, "plans: [{name: pro, monthly_fee: 20}]", "a,pro,2025-04-01,,", usageLog)
	// April costs 20 × 0.84 + 10 × 2.19 = 38.70. Fixing the cache saves 1.35 a day, or 13.50 of the 18.70 loss. The
	// limit saves the remaining 5.20.
	result := fixture.runReport("findings")
	result.assertFields(
		"summary.month=2025-04 summary.monthly_saving=45.7 rows.0.kind=cache_drop rows.0.amount=40.5 rows.1.kind=losses rows.1.amount=5.2",
	)
	result.assertFields(
		"rows.1.scenario.plans.0.limit.at=20 rows.2.kind=unattributed rows.2.is_saving=false total_rows=3",
	)
	fixture.assertFindingLinksMatchAmounts(result)

	fixture.sendUsage(formatRequestWithCost("2025-04-03", "a", 10)) // A late request invalidates the cached findings.
	fixture.runReport("findings").assertFields("rows.0.amount=40.5 rows.1.kind=losses rows.1.amount=15.2")
	fixture.runReport("findings?from=2025-05").assertFields("summary.month=2025-05 summary.partial=true")
	fixture.runReport("findings?from=2026-01").assertFields("summary.month= total_rows=0")
}

func TestFindingLimitAccountsForPaymentFees(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"overhead_percent: 25\nplans: [{name: pro, monthly_fee: 20}]",
		"a,pro,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequestWithCost("2025-04-02", "a", 40),
	)
	fixture.importFile("costs.yaml", "payment_fees: {percent: 3, fixed: 0.40}")
	// (20 − 0.60 − 0.40) ÷ 1.25 = 15.20 is the plan's break-even cost. The limit removes the entire loss of 50 + 1 −
	// 20.
	fixture.runReport("plans").findRow("plan", "pro").assertFields("break_even_cost=15.2")
	result := fixture.runReport("findings")
	result.assertFields("rows.0.kind=losses rows.0.scenario.plans.0.limit.at=15.2 rows.0.amount=31")
	fixture.assertFindingLinksMatchAmounts(result)
}

func TestFindingsIncludeCompactionAndFreeTier(t *testing.T) {
	t.Parallel()
	usageLog := formatZeroCostRequests("2025-04-01", "2025-04-30") + formatLongConversation(
		"2025-04-02",
		"talker",
		8,
	) + formatRequestWithCost("2025-04-03", "heavy", 50)
	for i := range 9 {
		usageLog += formatRequestWithCost("2025-04-03", fmt.Sprint("light", i), 1)
	}
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}, {name: pro, monthly_fee: 100}]",
		"talker,pro,2025-04-01,,",
		usageLog,
	)
	result := fixture.runReport("findings")
	// Nine of ten free customers cost $1. Turn 5 summarises 4,000 tokens into 400 with a 5,400-token request, and four
	// prompts are 3,600 tokens shorter.
	result.assertFields(
		"rows.0.kind=free_tier rows.0.amount=49 rows.1.kind=compaction rows.1.scenario.levers.0.tokens=4000 rows.1.amount=9",
	)
	fixture.assertFindingLinksMatchAmounts(result)
}

func TestTopModelFindingExcludesInternalTraffic(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 100}]",
		"a,pro,2025-04-01,,",
		formatRequestWithCost("2025-04-01", "a", 1),
		formatRequest("2025-04-30", "a", "dime", 30_000, 0),
		formatRequestWithCost("2025-04-02", "staff", 96),
	)
	fixture.importFile("costs.yaml", "internal: {customers: [staff]}")
	topModelRow := fixture.runReport("findings").
		findRow("kind", "top_model")
	if !strings.HasPrefix(topModelRow.getPath("text").getText(), "dime cost $3.00, which is 75.0%") {
		t.Error(topModelRow.getText())
	}
}

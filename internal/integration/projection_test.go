package integration

import (
	"testing"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/variance"
	"tokenmargin/internal/money"
)

// formatWeekdayUsage returns a $10 request for customer on each Monday to Friday in [from, until).
func formatWeekdayUsage(customer string, from, until time.Time) (lines string) {
	for day := from; day.Before(until); day = day.AddDate(0, 0, 1) {
		if day.Weekday() != time.Saturday && day.Weekday() != time.Sunday {
			lines += formatRequestWithCost(formatDate(day), customer, 10)
		}
	}
	return lines
}

// June 2026 has 22 weekdays, and 10 June is a Wednesday.
func TestProjectionExtrapolatesCurrentMonth(t *testing.T) {
	t.Parallel()
	firstDay := newDate(2026, time.January, 1)
	today := newDate(2026, time.June, 10)
	fixture := newFixture(
		t,
		bridgePlans,
		"flat,pro,2026-01-01,, tokens,metered,2026-01-01,,",
		formatWeekdayUsage("flat", firstDay, today),
		formatWeekdayUsage("tokens", firstDay, today),
		formatRequestWithCost("2026-06-10", "flat", 1),
		formatRequestWithCost("2026-03-25", "flat", 44),
	)
	actual := fixture.runReport("projection")
	// 220,000 tokens minus 5,000 included give revenue of 645. The incomplete 10 June is projected as a full
	// Wednesday.
	actual.getSummary().
		assertFields("month=2026-06 as_of=2026-06-10 revenue.projected=745 cogs.projected=528 margin.projected=217 cogs.so_far=169.2")
	// Only the March backtest has an error: March also has 22 weekdays, and its extra cost of 44 is 10%.
	actual.findRow("month", "2026-03").assertFields("projected_cogs=528 cogs=580.8 cogs_error=0.1 revenue_error=0")
	actual.findRow("month", "2026-02").assertFields("projected_cogs=480 cogs_error=0 margin_error=0")
	actual.getSummary().assertFields("cogs.low=475.2 cogs.high=580.8 revenue.low=745 revenue.high=745")
	actual.assertNotice("no_range", false)
	fixture.runReport("projection?plan=pro").getSummary().assertFields("revenue.projected=100 cogs.projected=264")
	fixture.requireNoError(fixture.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
		revenue, cogs, isInProgress := variance.ProjectCustomerMonth(snapshot, snapshot.FindAccount("tokens"))
		if !isInProgress || revenue != money.NewFromInt(645) ||
			cogs != money.NewFromInt(264) {
			t.Errorf("the customer's month is %s less %s, expected 645 less 264", revenue, cogs)
		}
		return nil
	}))

	// If the current day's cost already exceeds the typical daily cost, the actual cost is used.
	fixture.sendUsage(formatRequestWithCost("2026-06-10", "tokens", 110))
	fixture.runReport("projection?customer=tokens").
		getSummary().
		assertFields("revenue.projected=945 cogs.projected=384")
}

func TestBacktestIgnoresLaterSubscriptionChanges(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans:\n  - {name: cal, cycle: calendar, monthly_fee: 310}\n",
		"leaves,cal,2026-01-01,2026-05-20, joins,cal,2026-05-31,2026-06-15,",
		formatWeekdayUsage("leaves", newDate(2026, time.May, 1), newDate(2026, time.June, 11)),
	)
	actual := fixture.runReport("projection")
	actual.findRow("month", "2026-05").assertFields("projected_revenue=310 revenue=210")
	actual.getSummary().assertFields("revenue.projected=155 revenue.low=null cogs.high=null")
	actual.assertNotice("no_range", true)
}

func TestProjectionWithSparseData(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequestWithCost("2026-06-01", "a", 10))
	fixture.runReport("projection").assertNotice("no_running_month", true)
	fixture.sendUsage(formatRequestWithCost("2026-06-02", "a", 20) + formatRequestWithCost("2026-06-03", "a", 1))
	fixture.runReport("projection").
		getSummary().
		assertFields("cogs.projected=450 revenue.projected=null margin.projected=null")
	fixture.sendUsage(formatRequestWithCost("2026-06-30", "a", 1))
	fixture.runReport("projection").getSummary().assertFields("cogs.projected=null")
}

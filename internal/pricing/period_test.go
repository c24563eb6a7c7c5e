package pricing_test

import (
	"fmt"
	"slices"
	"testing"

	"tokenmargin/internal/pricing"
)

// formatPeriod returns the period's plan and first day, its cycle's first day, and the covered and total days of the
// cycle.
func formatPeriod(period pricing.Period) string {
	text := fmt.Sprintf("%s %s cycle %s %d/%d",
		period.Plan.Name, period.From, period.CycleFrom, period.CoveredDays, period.CycleDays)
	if period.Interval.IsTrial {
		text += " trial"
	}
	return text
}

func TestForEachPeriodSplitsAtCyclesMonthsAndSubscriptions(t *testing.T) {
	plans := parsePlans(t, `{name: pro}, {name: team, cycle: calendar}, {name: trial, trial_days: 10}`)
	for _, test := range []struct {
		name          string
		subscriptions []pricing.Subscription
		from, until   string
		expected      []string
	}{
		{
			name:          "the start day is the anchor",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-16")},
			from:          "2026-04-16", until: "2026-06-01",
			expected: []string{
				"pro 2026-04-16 cycle 2026-04-16 30/30",
				"pro 2026-05-01 cycle 2026-04-16 30/30",
				"pro 2026-05-16 cycle 2026-05-16 31/31",
			},
		},
		{
			name:          "anchor 31 moves to the last day of a shorter month and back",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-01-31")},
			from:          "2026-02-01", until: "2026-04-01",
			expected: []string{
				"pro 2026-02-01 cycle 2026-01-31 28/28",
				"pro 2026-02-28 cycle 2026-02-28 31/31",
				"pro 2026-03-01 cycle 2026-02-28 31/31",
				"pro 2026-03-31 cycle 2026-03-31 30/30",
			},
		},
		{
			name:          "anchor 30 is 29 February in a leap year",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2024-01-30")},
			from:          "2024-02-01", until: "2024-03-01",
			expected: []string{"pro 2024-02-01 cycle 2024-01-30 30/30", "pro 2024-02-29 cycle 2024-02-29 30/30"},
		},
		{
			name:          "a calendar cycle is partly covered in its first month",
			subscriptions: []pricing.Subscription{newSubscription("team", "2026-04-21")},
			from:          "2026-04-21", until: "2026-06-01",
			expected: []string{"team 2026-04-21 cycle 2026-04-01 10/30", "team 2026-05-01 cycle 2026-05-01 31/31"},
		},
		{
			name:          "the subscription's anchor overrides a calendar cycle",
			subscriptions: []pricing.Subscription{newSubscription("team", "2026-04-21", withAnchor(11))},
			from:          "2026-04-21", until: "2026-05-01",
			expected: []string{"team 2026-04-21 cycle 2026-04-11 20/30"},
		},
		{
			name: "a change of seats keeps the anchor",
			subscriptions: []pricing.Subscription{
				newSubscription("pro", "2026-04-01"),
				newSubscription("pro", "2026-04-11", withSeats(3)),
			},
			from: "2026-04-01", until: "2026-05-01",
			expected: []string{"pro 2026-04-01 cycle 2026-04-01 30/30", "pro 2026-04-11 cycle 2026-04-01 30/30"},
		},
		{
			name: "a change of plan starts a new cycle",
			subscriptions: []pricing.Subscription{
				newSubscription("team", "2026-04-01"),
				newSubscription("pro", "2026-04-11"),
			},
			from: "2026-04-01", until: "2026-05-01",
			expected: []string{"team 2026-04-01 cycle 2026-04-01 10/30", "pro 2026-04-11 cycle 2026-04-11 30/30"},
		},
		{
			name:          "days without a subscription have calendar cycles",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-06", withUntil("2026-04-26"))},
			from:          "2026-04-01", until: "2026-05-01",
			expected: []string{
				"(no plan) 2026-04-01 cycle 2026-04-01 5/30",
				"pro 2026-04-06 cycle 2026-04-06 20/30",
				"(no plan) 2026-04-26 cycle 2026-04-01 5/30",
			},
		},
		{
			name:          "cycles begin on the day after the trial",
			subscriptions: []pricing.Subscription{newSubscription("trial", "2026-04-01")},
			from:          "2026-04-01", until: "2026-05-01",
			expected: []string{
				"trial 2026-04-01 cycle 2026-03-11 10/31 trial",
				"trial 2026-04-11 cycle 2026-04-11 30/30",
			},
		},
		{
			name: "a returning subscriber has no second trial",
			subscriptions: []pricing.Subscription{
				newSubscription("trial", "2026-01-01", withUntil("2026-02-01")),
				newSubscription("trial", "2026-04-01"),
			},
			from: "2026-04-01", until: "2026-05-01",
			expected: []string{"trial 2026-04-01 cycle 2026-04-01 30/30"},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			var actual []string
			planSet := pricing.NewPlanSet(plans, test.subscriptions)
			for _, period := range listPeriods(planSet, test.subscriptions, test.from, test.until) {
				actual = append(actual, formatPeriod(period))
			}
			if !slices.Equal(actual, test.expected) {
				t.Errorf("periods = %q, expected %q", actual, test.expected)
			}
		})
	}
}

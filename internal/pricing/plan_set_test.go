package pricing_test

import (
	"fmt"
	"slices"
	"testing"

	"tokenmargin/internal/pricing"
)

func TestMergePlansReplacesVersionsFromEffectiveDay(t *testing.T) {
	stored := parsePlans(t, `{name: pro, monthly_fee: 1}, {name: pro, effective_from: 2026-03-01, monthly_fee: 2},
		{name: pro, effective_from: 2026-06-01, monthly_fee: 3}, {name: team, monthly_fee: 4}`)
	for _, test := range []struct {
		name, incoming string
		expected       []string
	}{
		{"undated", "{name: PRO, monthly_fee: 9}", []string{"PRO 9", "team 4"}},
		{"same day", "{name: pro, effective_from: 2026-03-01, monthly_fee: 9}", []string{"pro 1", "pro 9", "team 4"}},
		{
			"next day",
			"{name: pro, effective_from: 2026-03-02, monthly_fee: 9}",
			[]string{"pro 1", "pro 2", "pro 9", "team 4"},
		},
		{"new name", "{name: max, monthly_fee: 9}", []string{"pro 1", "pro 2", "pro 3", "team 4", "max 9"}},
	} {
		var actual []string
		for _, plan := range stored.MergePlans(parsePlans(t, test.incoming)).Plans {
			actual = append(actual, fmt.Sprint(plan.Name, " ", plan.MonthlyFee))
		}
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s: plans = %q, expected %q", test.name, actual, test.expected)
		}
	}
}

func TestPlanWithoutTermsIsNeitherFreeNorKnown(t *testing.T) {
	plans := parsePlans(t, `{name: free, usage: [{meter: requests, included: 5}]}, {name: committed, minimum: 1},
		{name: tiered, usage: [{meter: requests, tiers: [{up_to: 5, price: 0}, {price: 1}]}]}`)
	planSet := pricing.NewPlanSet(plans, []pricing.Subscription{newSubscription("legacy", "2026-04-01")})
	for _, test := range []struct {
		name                   string
		isFree, isRevenueKnown bool
	}{
		{name: "free", isFree: true, isRevenueKnown: true},
		{name: "committed", isRevenueKnown: true},
		{name: "tiered", isRevenueKnown: true},
		{name: "legacy"},
	} {
		plan := planSet.FindPlan(test.name).GetLatest()
		if plan.IsFree() != test.isFree || plan.IsRevenueKnown() != test.isRevenueKnown {
			t.Errorf("%s: IsFree() = %t and IsRevenueKnown() = %t, expected %t and %t",
				test.name, plan.IsFree(), plan.IsRevenueKnown(), test.isFree, test.isRevenueKnown)
		}
	}
}

package config

import (
	"slices"
	"testing"
	"time"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

func getAprilDay(day int) calendar.Day { return calendar.NewDay(2026, time.April, day) }

// newProBilling returns billing data in which customer "a" pays $30 a month from 1 April.
func newProBilling() billing.Records {
	return billing.Records{
		Prices: []billing.Price{
			{ID: "p", Name: "Pro", Currency: money.USD, Amount: new(money.NewFromInt(30)), Interval: "month"},
		},
		Subscriptions: []billing.Subscription{
			{
				ID:          "s",
				Customer:    "a",
				StartedAt:   calendar.NewDateTimestamp(getAprilDay(1)),
				CycleAnchor: calendar.NewDateTimestamp(getAprilDay(1)),
				Items:       []billing.Item{{PriceID: "p"}},
			},
		},
	}
}

func TestUserConfigOverridesDerivedPlans(t *testing.T) {
	newPlans := func(name string, fee int64) pricing.PlansFile {
		return pricing.PlansFile{Plans: []pricing.Plan{{Name: name, MonthlyFee: money.NewFromInt(fee)}}}
	}
	newSubscription := func(customer string, start, until calendar.Day) pricing.Subscription {
		return pricing.Subscription{
			Customer:  customer,
			Plan:      "deal",
			Start:     start,
			Until:     until,
			Seats:     1,
			AnchorDay: 1,
		}
	}
	trialBilling := newProBilling()
	trialBilling.Subscriptions[0].TrialEnd = calendar.NewDateTimestamp(getAprilDay(11))
	for name, testCase := range map[string]struct {
		source   Source
		expected int64
	}{
		"no files":           {Source{Billing: newProBilling()}, 30},
		"ten days of trial":  {Source{Billing: trialBilling}, 20},
		"a plan of the name": {Source{Billing: newProBilling(), UserPlans: newPlans("pro", 60)}, 60},
		"another customer's row": {
			Source{
				Billing:           newProBilling(),
				UserPlans:         newPlans("deal", 300),
				UserSubscriptions: []pricing.Subscription{newSubscription("b", getAprilDay(1), calendar.MaxDay)},
			},
			30,
		},
		// 20 days at $1, and 10 days from 6 April at $10.
		"rows for some days": {Source{Billing: newProBilling(), UserPlans: newPlans("deal", 300),
			UserSubscriptions: []pricing.Subscription{
				newSubscription("a", getAprilDay(6), calendar.MaxDay),
				newSubscription("a", getAprilDay(11), getAprilDay(16)),
			}}, 120},
	} {
		config := New(testCase.source)
		subscriptions := slices.DeleteFunc(
			slices.Clone(config.Subscriptions),
			func(subscription pricing.Subscription) bool { return subscription.Customer != "a" },
		)
		var fees money.Amount
		pricing.ForEachPeriod(
			config.PlanSet.BuildTimeline(subscriptions),
			getAprilDay(1),
			getAprilDay(31),
			func(period pricing.Period) { fees = fees.Add(period.GetFees()) },
		)
		if fees != money.NewFromInt(testCase.expected) {
			t.Errorf("%s: April earns %s; expected %d", name, fees, testCase.expected)
		}
	}
}

func TestTrialDaysDoNotCountTowardAllowance(t *testing.T) {
	subscriptions := []pricing.Subscription{
		{
			Customer:   "a",
			Plan:       "pro",
			Start:      getAprilDay(1),
			Until:      getAprilDay(11),
			Seats:      1,
			AnchorDay:  1,
			TrialUntil: getAprilDay(11),
		},
		{Customer: "a", Plan: "pro", Start: getAprilDay(11), Until: calendar.MaxDay, Seats: 2, AnchorDay: 1},
	}
	var coveredDays []int32
	pricing.ForEachPeriod(
		pricing.NewPlanSet(pricing.PlansFile{}, subscriptions).BuildTimeline(subscriptions),
		getAprilDay(1),
		getAprilDay(31),
		func(period pricing.Period) { coveredDays = append(coveredDays, period.CoveredDays) },
	)
	if !slices.Equal(coveredDays, []int32{10, 20}) {
		t.Errorf("the trial and the paid days cover %v of the cycle's days; expected 10 and 20", coveredDays)
	}
}

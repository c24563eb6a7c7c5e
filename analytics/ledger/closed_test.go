package ledger

import (
	"testing"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

func TestClosedEntryPreservesFees(t *testing.T) {
	april, _ := calendar.ParseMonth("2026-04")
	subscriptions := []pricing.Subscription{
		{
			Customer:        "ann",
			Plan:            "pro",
			Start:           april.GetFirstDay() + 20,
			Until:           calendar.MaxDay,
			Seats:           1,
			DiscountPercent: money.NewFromInt(50),
		},
	}
	snapshot := &Snapshot{
		Config: config.New(config.Source{
			UserPlans: pricing.PlansFile{
				Plans: []pricing.Plan{{Name: "pro", MonthlyFee: money.NewFromInt(60)}},
			},
			UserSubscriptions: subscriptions,
		}),
	}
	account := &Account{ID: "ann"}
	pricing.ForEachPeriod(
		snapshot.Config.PlanSet.BuildTimeline(subscriptions),
		subscriptions[0].Start,
		(april + 1).GetFirstDay(),
		func(period pricing.Period) {
			account.RestatedEntries = append(account.RestatedEntries, Entry{Period: period})
		},
	)
	snapshot.Accounts = []*Account{account}
	closedMonth, err := snapshot.CloseMonth(april, time.Time{}, "")
	if err != nil || closedMonth.DecodeEntries() != nil {
		t.Fatal(err)
	}
	// 10 of the cycle's 30 days, at 50% of $60.
	entry := decodeClosedEntry(closedMonth, &closedMonth.EntriesByAccount["ann"][0])
	if entry.GetFees() != money.NewFromInt(10) {
		t.Errorf("the fees are %s; expected 10", entry.GetFees())
	}
}

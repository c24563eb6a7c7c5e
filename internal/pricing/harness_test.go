package pricing_test

import (
	"slices"
	"testing"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

func mustParseDay(text string) calendar.Day {
	day, err := calendar.ParseDay(text)
	if err != nil {
		panic(err)
	}
	return day
}

// parsePlans decodes and validates a YAML list of plans, given without its brackets.
func parsePlans(t *testing.T, plans string) pricing.PlansFile {
	t.Helper()
	var file pricing.PlansFile
	if err := configfile.DecodeAndValidate([]byte("plans: ["+plans+"]"), &file); err != nil {
		t.Fatal(err)
	}
	return file
}

// newSubscription returns a subscription with one seat and no end, modified by options.
func newSubscription(plan, start string, options ...func(*pricing.Subscription)) pricing.Subscription {
	subscription := pricing.Subscription{Plan: plan, Start: mustParseDay(start), Until: calendar.MaxDay, Seats: 1}
	for _, applyOption := range options {
		applyOption(&subscription)
	}
	return subscription
}

func withSeats(seatCount int64) func(*pricing.Subscription) {
	return func(subscription *pricing.Subscription) { subscription.Seats = seatCount }
}

func withAnchor(dayOfMonth int) func(*pricing.Subscription) {
	return func(subscription *pricing.Subscription) { subscription.AnchorDay = dayOfMonth }
}

// withUntil sets the exclusive end day.
func withUntil(day string) func(*pricing.Subscription) {
	return func(subscription *pricing.Subscription) { subscription.Until = mustParseDay(day) }
}

func withDiscount(percent int64) func(*pricing.Subscription) {
	return func(subscription *pricing.Subscription) { subscription.DiscountPercent = money.NewFromInt(percent) }
}

func withCustomFee(fee int64) func(*pricing.Subscription) {
	return func(subscription *pricing.Subscription) { subscription.CustomFee = new(money.NewFromInt(fee)) }
}

// listPeriods returns the periods of subscriptions in [from, until).
func listPeriods(planSet *pricing.PlanSet, subscriptions []pricing.Subscription, from, until string) []pricing.Period {
	var periods []pricing.Period
	timeline := planSet.BuildTimeline(subscriptions)
	pricing.ForEachPeriod(timeline, mustParseDay(from), mustParseDay(until), func(period pricing.Period) {
		periods = append(periods, period)
	})
	return periods
}

// meterReading is a quantity of one meter, used on one day with one model.
type meterReading struct {
	day      string
	meter    pricing.Meter
	model    string
	quantity int64
}

// billPeriods returns the revenue of each of periods. It and testAccount are the only users of pricing.Account.
func billPeriods(periods []pricing.Period, readings []meterReading) (revenues []money.Amount, isCapped bool) {
	account := &testAccount{periods: periods, readings: readings, revenues: make([]money.Amount, len(periods))}
	isCapped = pricing.ComputeRevenue(account)
	return account.revenues, isCapped
}

type testAccount struct {
	periods  []pricing.Period
	readings []meterReading
	revenues []money.Amount
}

func (a *testAccount) Len() int                               { return len(a.periods) }
func (a *testAccount) GetPeriod(i int) *pricing.Period        { return &a.periods[i] }
func (a *testAccount) SetRevenue(i int, revenue money.Amount) { a.revenues[i] = revenue }

func (a *testAccount) MeasureUsage(i int, meter pricing.Meter, models pricing.ModelSelector) (quantity money.Amount) {
	for _, reading := range a.readings {
		day := mustParseDay(reading.day)
		isInPeriod := a.periods[i].From <= day && day < a.periods[i].Until
		isSelected := models.MatchesAll() || slices.Contains(models.Names, reading.model) != models.IsExclusion
		if reading.meter == meter && isInPeriod && isSelected {
			quantity = quantity.Add(money.NewFromInt(reading.quantity))
		}
	}
	return quantity
}

func assertAmounts(t *testing.T, actual []money.Amount, expected ...string) {
	t.Helper()
	if !slices.EqualFunc(actual, expected, func(amount money.Amount, text string) bool {
		return amount == money.MustParse(text)
	}) {
		t.Errorf("amounts = %v, expected %v", actual, expected)
	}
}

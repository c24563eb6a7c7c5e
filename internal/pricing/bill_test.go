package pricing_test

import (
	"testing"

	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// billingCase bills one customer from the start of its first subscription. April 2026 has 30 days.
type billingCase struct {
	name      string
	plansYAML string
	// subscriptions defaults to plan pro from 1 April.
	subscriptions []pricing.Subscription
	// until defaults to 1 May.
	until    string
	readings []meterReading
	// expected holds the revenue of each period.
	expected []string
}

func runBillingCases(t *testing.T, cases []billingCase) {
	for _, test := range cases {
		t.Run(test.name, func(t *testing.T) {
			if test.subscriptions == nil {
				test.subscriptions = []pricing.Subscription{newSubscription("pro", "2026-04-01")}
			}
			if test.until == "" {
				test.until = "2026-05-01"
			}
			planSet := pricing.NewPlanSet(parsePlans(t, test.plansYAML), test.subscriptions)
			periods := listPeriods(planSet, test.subscriptions, test.subscriptions[0].Start.String(), test.until)
			revenues, isCapped := billPeriods(periods, test.readings)
			assertAmounts(t, revenues, test.expected...)
			if isCapped {
				t.Error("isCapped = true, expected false")
			}
		})
	}
}

func newRequestsReading(day string, requestCount int64) meterReading {
	return meterReading{day: day, meter: pricing.MeterRequests, quantity: requestCount}
}

func TestFeesAccrueDaily(t *testing.T) {
	runBillingCases(t, []billingCase{
		{
			name:          "monthly and seat fees add",
			plansYAML:     "{name: pro, monthly_fee: 20, seat_fee: 7}",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-01", withSeats(3))},
			expected:      []string{"41"}, // 20 + 3 × 7
		},
		{
			name:          "a cycle across two months is split by days",
			plansYAML:     "{name: pro, monthly_fee: 60}",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-21")},
			until:         "2026-05-21",
			expected:      []string{"20", "40"}, // 10 and 20 days at 2
		},
		{
			name:          "a cancellation stops the fee",
			plansYAML:     "{name: pro, monthly_fee: 60}",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-01", withUntil("2026-04-08"))},
			expected:      []string{"14", "0"}, // 7 days at 2
		},
		{
			name:          "a cycle earns a twelfth of the annual fees",
			plansYAML:     "{name: pro, annual_fee: 120, annual_seat_fee: 36}",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-01", withSeats(2))},
			expected:      []string{"16"}, // (120 + 2 × 36) ÷ 12
		},
		{
			name:          "a custom fee replaces every fee",
			plansYAML:     "{name: pro, monthly_fee: 20, seat_fee: 7, annual_fee: 120}",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-01", withCustomFee(5))},
			expected:      []string{"5"},
		},
		{
			name:          "a custom fee of 0 keeps usage charges",
			plansYAML:     "{name: pro, monthly_fee: 20, usage: [{meter: requests, price: 2}]}",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-01", withCustomFee(0))},
			readings:      []meterReading{newRequestsReading("2026-04-02", 4)},
			expected:      []string{"8"},
		},
		{
			name:          "a discount applies to fees and usage charges",
			plansYAML:     "{name: pro, monthly_fee: 20, usage: [{meter: requests, price: 2}]}",
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-01", withDiscount(25))},
			readings:      []meterReading{newRequestsReading("2026-04-02", 4)},
			expected:      []string{"21"}, // (20 + 8) × 0.75
		},
		{
			name:      "a version applies from its first day",
			plansYAML: "{name: pro, monthly_fee: 30}, {name: pro, effective_from: 2026-04-11, monthly_fee: 60}",
			expected:  []string{"10", "40"},
		},
		{
			name:      "trial days have no fee and use none of the allowance",
			plansYAML: "{name: pro, trial_days: 10, monthly_fee: 30, usage: [{meter: requests, included: 10, price: 1}]}",
			readings:  []meterReading{newRequestsReading("2026-04-10", 500), newRequestsReading("2026-04-11", 13)},
			expected:  []string{"0", "23"}, // 20 days at 1, and 3 requests
		},
	})
}

func TestNonTerminatingSharesSumToFee(t *testing.T) {
	for _, test := range []struct{ plan, expected string }{
		{plan: "{name: pro, monthly_fee: 10}", expected: "120"},
		{plan: "{name: pro, annual_fee: 100}", expected: "100"},
	} {
		subscriptions := []pricing.Subscription{newSubscription("pro", "2024-01-31")}
		planSet := pricing.NewPlanSet(parsePlans(t, test.plan), subscriptions)
		revenues, _ := billPeriods(listPeriods(planSet, subscriptions, "2024-01-31", "2025-01-31"), nil)
		var total money.Amount
		for _, revenue := range revenues {
			total = total.Add(revenue)
		}
		assertAmounts(t, []money.Amount{total}, test.expected)
	}
}

func TestChargePricesQuantity(t *testing.T) {
	const tiers = "tiers: [{up_to: 10, price: 5}, {up_to: 20, price: 3}, {price: 1}]"
	for _, test := range []struct {
		name, charge string
		quantity     int64
		expected     string
	}{
		{name: "last included unit is free", charge: "included: 100, price: 2", quantity: 100, expected: "0"},
		{
			name:     "first unit above the allowance is charged",
			charge:   "included: 100, price: 2",
			quantity: 101,
			expected: "2",
		},
		{name: "a fraction of per is not rounded", charge: "price: 8, per: 1M", quantity: 1, expected: "0.000008"},
		{name: "no usage buys no pack", charge: "price: 10, per: 1000, packs: true", quantity: 0, expected: "0"},
		{name: "one unit buys a pack", charge: "price: 10, per: 1000, packs: true", quantity: 1, expected: "10"},
		{
			name:     "a full pack buys no second one",
			charge:   "price: 10, per: 1000, packs: true",
			quantity: 1000,
			expected: "10",
		},
		{
			name:     "packs count from the end of the allowance",
			charge:   "included: 500, price: 10, per: 1000, packs: true",
			quantity: 1501,
			expected: "20",
		},
		{name: "graduated: up_to belongs to its tier", charge: tiers, quantity: 10, expected: "50"},
		{name: "graduated: first unit of the second tier", charge: tiers, quantity: 11, expected: "53"},
		{name: "graduated: all tiers", charge: tiers, quantity: 25, expected: "85"}, // 10 × 5 + 10 × 3 + 5 × 1
		{
			name:     "graduated: tiers count from the end of the allowance",
			charge:   "included: 4, " + tiers,
			quantity: 15,
			expected: "53",
		},
		{
			name:     "volume: up_to belongs to its tier",
			charge:   "tier_mode: volume, " + tiers,
			quantity: 10,
			expected: "50",
		},
		{
			name:     "volume: the second tier prices all units",
			charge:   "tier_mode: volume, " + tiers,
			quantity: 11,
			expected: "33",
		},
		{
			name:     "volume: the last tier is unbounded",
			charge:   "tier_mode: volume, " + tiers,
			quantity: 21,
			expected: "21",
		},
		// (10 × 5 + 2 × 3) ÷ 4
		{name: "packs are rounded before tiers", charge: "per: 4, packs: true, " + tiers, quantity: 9, expected: "14"},
	} {
		runBillingCases(t, []billingCase{{
			name:      test.name,
			plansYAML: "{name: pro, usage: [{meter: requests, " + test.charge + "}]}",
			readings:  []meterReading{newRequestsReading("2026-04-15", test.quantity)},
			expected:  []string{test.expected},
		}})
	}
}

func TestUsageAccumulatesWithinCycle(t *testing.T) {
	const plan = "{name: pro, usage: [{meter: requests, included: 30, price: 1}]}"
	fromMidApril := []pricing.Subscription{newSubscription("pro", "2026-04-16")}
	runBillingCases(t, []billingCase{
		{
			name:          "the allowance spans a month boundary and resets with the cycle",
			plansYAML:     plan,
			subscriptions: fromMidApril,
			until:         "2026-06-01",
			readings: []meterReading{
				newRequestsReading("2026-04-30", 20),
				newRequestsReading("2026-05-15", 25),
				newRequestsReading("2026-05-16", 31),
			},
			expected: []string{"0", "15", "1"},
		},
		{
			name:      "an unused allowance does not roll over",
			plansYAML: plan,
			until:     "2026-06-01",
			readings:  []meterReading{newRequestsReading("2026-05-01", 40)},
			expected:  []string{"0", "10"},
		},
		{
			name: "the allowance is prorated, but tier boundaries are not",
			plansYAML: `{name: pro, cycle: calendar,
				usage: [{meter: requests, included: 30, tiers: [{up_to: 10, price: 5}, {price: 1}]}]}`,
			subscriptions: fromMidApril,
			readings:      []meterReading{newRequestsReading("2026-04-20", 27)},
			expected:      []string{"52"}, // 15 included, 10 × 5 + 2 × 1
		},
		{
			name:      "seats count day by day in a shared allowance",
			plansYAML: "{name: pro, usage: [{meter: requests, included: 5, included_per_seat: 30, price: 1}]}",
			subscriptions: []pricing.Subscription{
				newSubscription("pro", "2026-04-01"), newSubscription("pro", "2026-04-11", withSeats(4)),
			},
			readings: []meterReading{newRequestsReading("2026-04-02", 60), newRequestsReading("2026-04-20", 40)},
			expected: []string{"0", "5"}, // 100 − (5 + 10 × 1 + 20 × 4)
		},
		{
			name:      "a change of plan starts a new allowance",
			plansYAML: plan + ", {name: max, usage: [{meter: requests, included: 50, price: 2}]}",
			subscriptions: []pricing.Subscription{
				newSubscription("pro", "2026-04-01"), newSubscription("max", "2026-04-11"),
			},
			readings: []meterReading{newRequestsReading("2026-04-10", 14), newRequestsReading("2026-04-11", 53)},
			expected: []string{"4", "6"}, // 14 − 30 × 10/30, and (53 − 50) × 2
		},
		{
			name:      "a new version inherits the cycle's usage and charges only for more",
			plansYAML: plan + ", {name: pro, effective_from: 2026-04-11, usage: [{meter: requests, included: 10, price: 3}]}",
			readings:  []meterReading{newRequestsReading("2026-04-10", 25), newRequestsReading("2026-04-11", 4)},
			expected:  []string{"0", "12"},
		},
		{
			name: "a volume tier can make a period's revenue negative",
			plansYAML: `{name: pro,
				usage: [{meter: requests, tier_mode: volume, tiers: [{up_to: 10, price: 5}, {price: 1}]}]}`,
			subscriptions: fromMidApril,
			until:         "2026-05-16",
			readings:      []meterReading{newRequestsReading("2026-04-20", 10), newRequestsReading("2026-05-02", 1)},
			expected:      []string{"50", "-39"}, // The cycle's charge falls to 11.
		},
	})
}

func TestMinimumIsDrawnDownByUsage(t *testing.T) {
	const plan = "{name: pro, monthly_fee: 30, minimum: 60, usage: [{meter: requests, price: 1}]}"
	runBillingCases(t, []billingCase{
		{
			name:      "usage at the minimum adds nothing",
			plansYAML: plan,
			readings:  []meterReading{newRequestsReading("2026-04-02", 60)},
			expected:  []string{"90"},
		},
		{
			name:      "usage above the minimum adds the difference",
			plansYAML: plan,
			readings:  []meterReading{newRequestsReading("2026-04-02", 61)},
			expected:  []string{"91"},
		},
		{
			name:          "the minimum accrues daily, whenever the usage occurs",
			plansYAML:     plan,
			subscriptions: []pricing.Subscription{newSubscription("pro", "2026-04-21")},
			until:         "2026-05-21",
			readings:      []meterReading{newRequestsReading("2026-04-22", 55)},
			expected:      []string{"30", "60"},
		},
		{
			name:      "the minimum is prorated and discounted",
			plansYAML: plan,
			subscriptions: []pricing.Subscription{
				newSubscription("pro", "2026-04-21", withAnchor(1), withDiscount(50)),
			},
			readings: []meterReading{newRequestsReading("2026-04-22", 26)},
			expected: []string{"18"}, // (10 + max(20, 26)) × 0.5
		},
	})
}

func TestChargesAndCreditsSelectModels(t *testing.T) {
	readings := []meterReading{
		{day: "2026-04-02", meter: pricing.MeterTokens, model: "large", quantity: 3000},
		{day: "2026-04-02", meter: pricing.MeterTokens, model: "small", quantity: 7000},
		{day: "2026-04-02", meter: pricing.MeterRequests, model: "large", quantity: 2},
	}
	runBillingCases(t, []billingCase{
		{
			name: "a charge without models excludes those of other charges on its meter",
			plansYAML: `{name: pro, usage: [{meter: tokens, price: 1, per: 1k},
				{meter: tokens, models: [large], price: 10, per: 1k}, {meter: requests, price: 0.25}]}`,
			readings: readings,
			expected: []string{"37.5"}, // 7 × 1 + 3 × 10 + 2 × 0.25
		},
		{
			name: "credits are a weighted sum of meters",
			plansYAML: `{name: pro, usage: [{meter: credits, included: 10, price: 0.5}],
				credits: [{meter: tokens, credits: 1, per: 1k}, {meter: tokens, models: [large], credits: 5, per: 1k},
				{meter: requests, credits: 2}]}`,
			readings: readings,
			expected: []string{"8"}, // (7 + 3 × 5 + 2 × 2 − 10) × 0.5
		},
	})
}

func TestUsageChargeIsCapped(t *testing.T) {
	subscriptions := []pricing.Subscription{newSubscription("pro", "2026-04-01")}
	planSet := pricing.NewPlanSet(parsePlans(t, "{name: pro, usage: [{meter: requests, price: 1M}]}"), subscriptions)
	periods := listPeriods(planSet, subscriptions, "2026-04-01", "2026-05-01")
	revenues, isCapped := billPeriods(periods, []meterReading{newRequestsReading("2026-04-02", 1e15)})
	assertAmounts(t, revenues, "1000000000000")
	if !isCapped {
		t.Error("isCapped = false, expected true")
	}
}

func TestCycleConvertsAtRateOfItsFirstDay(t *testing.T) {
	newRate := func(day, rate string) fx.Rate {
		return fx.Rate{Day: mustParseDay(day), From: "EUR", To: money.USD, Rate: money.MustParse(rate)}
	}
	table := fx.NewTable(money.USD, []fx.Rate{newRate("2026-04-16", "1.25"), newRate("2026-05-01", "2")})
	subscriptions := []pricing.Subscription{newSubscription("pro", "2026-03-16")}
	plansYAML := parsePlans(
		t,
		"{name: pro, currency: EUR, monthly_fee: 40, usage: [{meter: cost, included: 4, price: 1.5}]}",
	)
	planSet := pricing.NewPlanSet(plansYAML, subscriptions).SetExchangeTable(table)
	periods := listPeriods(planSet, subscriptions, "2026-04-01", "2026-05-16")
	revenues, _ := billPeriods(periods, []meterReading{{day: "2026-05-02", meter: pricing.MeterCost, quantity: 10}})
	// Half of the fee is €20. The cost of $10 is €8, which is charged (8 − 4) × 1.5 = €6.
	assertAmounts(t, revenues[1:], "25", "32.5")
	if periods[0].Plan.IsRevenueKnown() {
		t.Error("IsRevenueKnown() = true for the cycle before the first rate, expected false")
	}
}

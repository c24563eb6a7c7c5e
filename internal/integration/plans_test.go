package integration

import (
	"fmt"
	"strings"
	"testing"
)

// Each test case has a separate customer and plan, starting on 1 April. The data covers April and May.
func TestRevenueForEveryPlanType(t *testing.T) {
	t.Parallel()
	const tieredUsageYAML = "usage: [{meter: tokens, included: 1000, per: 100, tiers: [{up_to: 1000, price: 3}, {up_to: 2000, price: 2}, {price: 1}]"
	const packUsageYAML = "usage: [{meter: tokens, included: 500, price: 10, per: 1000, packs: true}]"
	const meteredUsageYAML = "usage: [{meter: cost, price: 2}]"
	formatUsage := func(day string, tokens int64, extraFields ...string) string {
		return formatRequest("2025-"+day, "@", "dollar", tokens, 0, extraFields...)
	}
	testCases := []struct {
		description, plan string
		// subscriptionRows holds whitespace-separated rows of start,end,seats,anchor,discount_percent,custom_fee.
		subscriptionRows, usageLog, aprilRevenue, mayRevenue string
	}{
		{
			description:      "an idle subscriber pays the fee",
			plan:             "monthly_fee: 20",
			subscriptionRows: "",
			usageLog:         "",
			aprilRevenue:     "20",
			mayRevenue:       "20",
		},
		{
			description:      "seats add to the fee",
			plan:             "monthly_fee: 5, seat_fee: 30",
			subscriptionRows: "2025-04-01,,4,,,",
			usageLog:         "",
			aprilRevenue:     "125",
			mayRevenue:       "125",
		},
		{
			description:      "a calendar cycle prorates fee and allowance",
			plan:             "monthly_fee: 30, cycle: calendar, usage: [{meter: tokens, included: 3000, price: 1}]",
			subscriptionRows: "2025-04-21,,,,,",
			usageLog:         formatUsage("04-25", 1007),
			aprilRevenue:     "17",
			mayRevenue:       "30",
		},
		// 10 × 30 + 20 × 31, then 10 × 31 + 21 × 30.
		{
			description:      "an anchor sets the cycle",
			plan:             "monthly_fee: 930",
			subscriptionRows: "2025-04-01,,,11,,",
			usageLog:         "",
			aprilRevenue:     "920",
			mayRevenue:       "940",
		},
		{
			description:      "the 31st falls back to the 30th",
			plan:             "usage: [{meter: tokens, included: 100, price: 1}]",
			subscriptionRows: "2025-03-31,,,,,",
			usageLog: formatUsage("04-29", 101) + formatUsage("04-30", 100) + formatUsage("05-30", 2) + formatUsage(
				"05-31",
				100,
			),
			aprilRevenue: "1",
			mayRevenue:   "2",
		},
		{
			description:      "more seats share the cycle",
			plan:             "seat_fee: 30, usage: [{meter: tokens, included_per_seat: 300, price: 1}]",
			subscriptionRows: "2025-04-01,,1,,, 2025-04-21,,4,,,",
			usageLog:         formatUsage("04-02", 500) + formatUsage("04-22", 107),
			aprilRevenue:     "67",
			mayRevenue:       "120",
		},
		{
			description:      "the last unit of a tier keeps its price",
			plan:             tieredUsageYAML + "}]",
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 2000) + formatUsage("05-02", 2001),
			aprilRevenue:     "30",
			mayRevenue:       "30.02",
		},
		{
			description:      "graduated tiers price each part",
			plan:             tieredUsageYAML + "}]",
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 3000) + formatUsage("05-02", 3500),
			aprilRevenue:     "50",
			mayRevenue:       "55",
		},
		{
			description:      "volume tiers price all at the tier reached",
			plan:             tieredUsageYAML + ", tier_mode: volume}]",
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 2000) + formatUsage("05-02", 2001),
			aprilRevenue:     "30",
			mayRevenue:       "20.02",
		},
		{
			description:      "packs are whole",
			plan:             packUsageYAML,
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 1500) + formatUsage("05-02", 1501),
			aprilRevenue:     "10",
			mayRevenue:       "20",
		},
		{
			description:      "no pack within the allowance",
			plan:             packUsageYAML,
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 500) + formatUsage("05-02", 501),
			aprilRevenue:     "0",
			mayRevenue:       "10",
		},
		{
			description:      "input and output have their own prices",
			plan:             "usage: [{meter: input_tokens, price: 1}, {meter: output_tokens, price: 10}]",
			subscriptionRows: "",
			usageLog:         formatRequest("2025-04-02", "@", "dollar", 1, 2, `"cache_read_tokens":3`),
			aprilRevenue:     "24",
			mayRevenue:       "0",
		},
		{
			description:      "a charge without models takes the rest",
			plan:             "usage: [{meter: tokens, models: [dime], price: 1}, {meter: tokens, price: 10}]",
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 3) + formatRequest("2025-04-02", "@", "dime", 5, 0),
			aprilRevenue:     "35",
			mayRevenue:       "0",
		},
		{
			description:      "cost is marked up",
			plan:             meteredUsageYAML,
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 1500),
			aprilRevenue:     "3",
			mayRevenue:       "0",
		},
		{
			description: "credits are weighted by model and meter",
			plan: "credits: [{meter: tokens, per: 100, credits: 5}, {meter: tokens, models: [dime], per: 100, credits: 1}, {meter: requests, credits: 2}], " +
				"usage: [{meter: credits, included: 50, price: 0.5}]",
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 1000) + formatRequest("2025-04-02", "@", "dime", 700, 0),
			aprilRevenue:     "5.5",
			mayRevenue:       "0",
		},
		{
			description:      "usage draws the minimum down",
			plan:             "minimum: 100, " + meteredUsageYAML,
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 30_000) + formatUsage("05-02", 70_000),
			aprilRevenue:     "100",
			mayRevenue:       "140",
		},
		{
			description:      "a minimum is prorated",
			plan:             "minimum: 90, cycle: calendar, " + meteredUsageYAML,
			subscriptionRows: "2025-04-21,,,,,",
			usageLog:         formatUsage("04-22", 16_000),
			aprilRevenue:     "32",
			mayRevenue:       "90",
		},
		{
			description:      "annual fees are spread over twelve cycles",
			plan:             "annual_fee: 120, annual_seat_fee: 240",
			subscriptionRows: "2025-04-01,,2,,,",
			usageLog:         "",
			aprilRevenue:     "50",
			mayRevenue:       "50",
		},
		{
			description:      "a trial is free and moves the anchor",
			plan:             "monthly_fee: 930, trial_days: 10, " + meteredUsageYAML,
			subscriptionRows: "",
			usageLog:         formatUsage("04-10", 5000) + formatUsage("04-11", 1000),
			aprilRevenue:     "622",
			mayRevenue:       "940",
		},
		{
			description:      "nobody gets a trial twice",
			plan:             "monthly_fee: 31, trial_days: 10",
			subscriptionRows: "2025-04-01,2025-04-10,,,, 2025-05-01,,,,,",
			usageLog:         "",
			aprilRevenue:     "0",
			mayRevenue:       "31",
		},
		{
			description:      "a discount comes off the whole bill",
			plan:             "monthly_fee: 20, minimum: 4, " + meteredUsageYAML,
			subscriptionRows: "2025-04-01,,,,25,",
			usageLog:         formatUsage("04-02", 10_000),
			aprilRevenue:     "30",
			mayRevenue:       "18",
		},
		{
			description:      "a custom fee replaces the fees only",
			plan:             "monthly_fee: 20, seat_fee: 9, " + meteredUsageYAML,
			subscriptionRows: "2025-04-01,,5,,,7",
			usageLog:         formatUsage("04-02", 1000),
			aprilRevenue:     "9",
			mayRevenue:       "7",
		},
		{
			description:      "a custom fee may be nothing",
			plan:             "monthly_fee: 20",
			subscriptionRows: "2025-04-01,,,,,0",
			usageLog:         "",
			aprilRevenue:     "0",
			mayRevenue:       "0",
		},
		{
			description:      "a conversation counts on its first day",
			plan:             "usage: [{meter: conversations, price: 3}]",
			subscriptionRows: "",
			usageLog: formatUsage("04-30", 1, `"conversation_id":"1"`) + formatUsage(
				"05-01",
				1,
				`"conversation_id":"1"`,
			) + formatUsage("04-02", 1, `"conversation_id":"2"`) + formatUsage("05-02", 1),
			aprilRevenue: "6",
			mayRevenue:   "0",
		},
		{
			description:      "a task counts once, on the day it passes",
			plan:             "usage: [{meter: tasks, price: 3}]",
			subscriptionRows: "",
			usageLog: formatUsage("04-30", 1, `"task_id":"1"`, `"task_passed":false`) + formatUsage(
				"05-01",
				1,
				`"task_id":"1"`,
				`"task_passed":true`,
			) +
				formatUsage("05-02", 1, `"task_id":"1"`, `"task_passed":true`) + formatUsage(
				"05-02",
				1,
				`"task_id":"2"`,
			),
			aprilRevenue: "0",
			mayRevenue:   "3",
		},
		{
			description: "a new version takes over the cycle's use",
			plan: "monthly_fee: 30, usage: [{meter: tokens, included: 100, price: 1}]}\n" +
				"  - {name: @, effective_from: 2025-04-11, monthly_fee: 60, usage: [{meter: tokens, included: 50, price: 2}]",
			subscriptionRows: "",
			usageLog:         formatUsage("04-02", 80) + formatUsage("04-20", 7),
			aprilRevenue:     "64",
			mayRevenue:       "60",
		},
	}
	plans := "plans:\n"
	subscriptionRows := "customer_id,plan,start,end,seats,anchor,discount_percent,custom_fee\n"
	usageLog := formatZeroCostRequests("2025-04-01", "2025-05-31")
	for i, testCase := range testCases {
		replacer := strings.NewReplacer("@", fmt.Sprint("c", i))
		plans += replacer.Replace("  - {name: @, " + testCase.plan + "}\n")
		usageLog += replacer.Replace(testCase.usageLog)
		if testCase.subscriptionRows == "" {
			testCase.subscriptionRows = "2025-04-01,,,,,"
		}
		for row := range strings.FieldsSeq(testCase.subscriptionRows) {
			subscriptionRows += replacer.Replace("@,@," + row + "\n")
		}
	}
	fixture := newFixture(t, plans, "", usageLog)
	fixture.importFile("subscriptions.csv", subscriptionRows)
	fixture.reopenWorkspace() // Reopen so that plans and subscriptions are read back from storage.
	for i, testCase := range testCases {
		t.Run(testCase.description, func(t *testing.T) {
			fixture.withSubtest(t).
				runReport(fmt.Sprint("customer?customer=c", i)).
				assertFields("rows.0.revenue=" + testCase.aprilRevenue + " rows.1.revenue=" + testCase.mayRevenue)
		})
	}
}

func TestPlanBreakEvenCost(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		`overhead_percent: 25
plans:
  - {name: flat, monthly_fee: 20}
  - {name: seats, seat_fee: 10}
  - {name: thin, monthly_fee: 20, usage: [{meter: tokens, included: 8000, price: 0.25, per: 1000}]}
  - {name: dip, monthly_fee: 20, usage: [{meter: cost, included: 16.4, price: 10}]}
  - {name: safe, monthly_fee: 20, usage: [{meter: cost, included: 10, price: 2}]}
  - {name: blind, monthly_fee: 20, usage: [{meter: tokens, price: 1}]}`,
		"a,flat,2025-04-01,, b,flat,2025-04-01,, c,flat,2025-04-01,, d,flat,2025-04-01,, e,seats,2025-04-01,,3 f,seats,2025-04-01,,1 "+
			"g,thin,2025-04-01,, h,dip,2025-04-01,, i,safe,2025-04-01,, j,blind,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequestWithCost("2025-04-02", "a", 1),
		formatRequestWithCost("2025-04-02", "b", 16),
		formatRequestWithCost("2025-04-02", "c", 17),
		formatRequestWithCost("2025-04-02", "e", 20),
		formatRequestWithCost("2025-04-02", "f", 20),
		formatRequestWithCost("2025-04-02", "g", 1),
		formatRequestWithCost("2025-04-02", "h", 1),
		formatRequestWithCost("2025-04-02", "i", 1),
		formatRequest("2025-04-02", "j", "mystery", 1e9, 0),
		formatRequest("2025-04-02", "j", "mystery", 1, 0, `"billed_cost":0.000001`),
	)
	result := fixture.runReport("plans")
	result.findRow("plan", "flat").
		assertFields("break_even_cost=16 break_even_tokens=16000 break_even_percentile=0.75 loss_share=0.25 loss=1.25 margin_rate_p50=0")
	result.findRow("plan", "seats").assertFields("break_even_cost=8 break_even_percentile=0.5")
	result.findRow("plan", "thin").assertFields("break_even_cost=18") // 20 + 0.25 (c − 8) = 1.25 c
	result.findRow("plan", "dip").assertFields("break_even_cost=16")
	result.findRow("plan", "safe").assertFields("break_even_cost=null")
	result.findRow("plan", "blind").assertFields("break_even_cost=null")
}

func TestBreakEvenWithNegativeMarginAtZeroUsage(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		`plans:
  - {name: markup, usage: [{meter: cost, price: 2}]}
  - {name: below, usage: [{meter: cost, price: 0.5}]}
  - {name: flat, monthly_fee: 20}
  - {name: capped, usage: [{meter: cost, tiers: [{up_to: 10, price: 2}, {price: 0.5}]}]}`,
		"a,markup,2025-04-01,, b,below,2025-04-01,, c,flat,2025-04-01,, d,capped,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequestWithCost("2025-04-02", "a", 5),
		formatRequestWithCost("2025-04-02", "b", 5),
		formatRequestWithCost("2025-04-02", "c", 5),
		formatRequestWithCost("2025-04-02", "d", 5),
	)
	fixture.importFile("costs.yaml", "payment_fees: {fixed: 0.30}")
	result := fixture.runReport("plans")
	// 2 c − c − 0.30 is positive for c > 0.30.
	result.findRow("plan", "markup").
		assertFields("break_even_cost=null break_even_tokens=null break_even_percentile=null")
	result.findRow("plan", "below").assertFields("break_even_cost=0 break_even_tokens=0 break_even_percentile=0")
	result.findRow("plan", "flat").assertFields("break_even_cost=19.7")
	result.findRow("plan", "capped").assertFields("break_even_cost=29.4") // 20 + 0.5 (c − 10) = c + 0.30
}

func TestExtremePlanValuesDoNotPanicOrOverflow(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "plans: [{name: pro, monthly_fee: 1}]", "a,pro,2025-04-01,,10000000",
		formatZeroCostRequests("2025-04-01", "2025-04-30"), formatRequest("2025-04-02", "a", "dollar", 1e12, 1e12))
	for _, planFields := range []string{
		"seat_fee: 1e6",
		"usage: [{meter: tokens, price: 1e9, per: 1000}]",
		"usage: [{meter: tokens, per: 1000, packs: true, tiers: [{up_to: 1e12, price: 1e9}, {price: 1e9}]}]",
		"credits: [{meter: tokens, credits: 1e6}], usage: [{meter: credits, price: 1e6}]",
		"credits: [{meter: tokens, credits: 1e6}], usage: [{meter: credits, price: 0.0001}]",
	} {
		plans := "plans: [{name: pro, " + planFields + "}]"
		_, err := fixture.Simulator.RunScenario(t.Context(), fixture.parseFilter(""), fixture.parseScenario(plans))
		if err == nil ||
			!strings.Contains(err.Error(), "$1,000,000,000,000") {
			t.Errorf("%s: actual %v, expected a refusal", planFields, err)
		}
		fixture.importFile("plans.yaml", plans)
		result := fixture.runReport("plans")
		result.getSummary().assertFields("revenue=1e12")
		result.assertNotice("charge_too_large", true)
	}
	fixture.importFile(
		"plans.yaml",
		"plans: [{name: pro, usage: [{meter: tokens, price: 1e9, per: 1e15}, {meter: output_tokens, included_per_seat: 1e11, price: 1}]}]",
	)
	result := fixture.runReport("plans")
	result.getSummary().assertFields("revenue=2000000")
	result.assertNotice("charge_too_large", false)

	overflowScenario := "usage_growth_percent: 10000\noverhead_percent: 1000\nprovider_prices: [" + strings.Repeat(
		"{change_percent: 10000},",
		100,
	) + "]"
	_, err := fixture.Simulator.RunScenario(
		t.Context(),
		fixture.parseFilter(""),
		fixture.parseScenario(overflowScenario),
	)
	if err == nil {
		t.Error("a COGS of hundreds of trillions was not refused")
	}
}

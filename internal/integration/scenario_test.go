package integration

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// assertScenarioMatchesPlans compares a scenario's revenue, COGS and margin with a plans report, in total and per
// plan.
func assertScenarioMatchesPlans(scenario, plans jsonResult, tolerance *big.Rat) {
	scenario.t.Helper()
	for _, key := range []string{"revenue", "cogs", "margin"} {
		scenario.getSummary().getPath(key).assertWithin(plans.getSummary().getPath(key).getNumber(), tolerance)
		for _, row := range plans.getList("rows") {
			scenario.getSummary().
				findElement("plans", "plan", row.getPath("plan").getText()).
				getPath(key).
				assertWithin(row.getPath(key).getNumber(), tolerance)
		}
	}
}

func TestScenarioProperties(t *testing.T) {
	forEachDataset(t, *datasetCount/2, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := dataset.importDataset(openFixture(t, t.TempDir()))
		zeroTolerance := new(big.Rat)
		periodQueries := []string{"", "from=2024-02&to=2024-04", "from=2024-04&plan=pro"}
		for _, periodQuery := range periodQueries {
			actual := fixture.runReport("plans?" + periodQuery)
			assertScenarioMatchesPlans(fixture.runScenario(periodQuery, "name: nothing"), actual, zeroTolerance)
			unchangedPlansResult := fixture.runScenario(periodQuery, formatPlansYAML(dataset.planVersions))
			assertScenarioMatchesPlans(unchangedPlansResult, actual, zeroTolerance)
			unchangedPlansResult.getSummary().assertFields("customers_affected=0")
		}

		for _, limit := range []string{
			"cost, at: %d",
			"tokens, per_seat: %d00000",
			"requests, at: %d",
			"cost, at: %d, action: downshift, to: acme-small",
		} {
			cogs := fixture.runReport("plans").getPath("summary.cogs").getNumber()
			isExact := random.IntN(3) == 0
			baselineCOGS := cogs
			for _, limitValue := range []int{9, 3, 1} {
				limitYAML := fmt.Sprintf("limit: {meter: "+limit+"}", limitValue)
				limitedCOGS := fixture.runScenario("", fmt.Sprintf("exact: %t\nplans: [{name: pro, %s}, {name: free, %[2]s}]", isExact, limitYAML)).
					getPath("summary.cogs").
					getNumber()
				if limitedCOGS.Cmp(cogs) > 0 {
					t.Errorf("%s raises COGS from %s to %s", limitYAML, cogs.FloatString(6), limitedCOGS.FloatString(6))
				}
				cogs = limitedCOGS
			}
			if cogs.Cmp(baselineCOGS) >= 0 {
				t.Errorf("the tightest %s saves nothing", limit)
			}
		}

		modifiedDataset := *dataset
		modifiedDataset.overheadPercent = 13
		modifiedDataset.planVersions = slices.Concat(dataset.planVersions[:2], generatePlans(random)[2:])
		modifiedDataset.planVersions[0].monthlyFee = 2
		if random.IntN(2) == 0 {
			modifiedDataset.planVersions = modifiedDataset.planVersions[:4] // Undated plans replace dated versions.
		}
		modifiedFixture := modifiedDataset.importDataset(openFixture(t, t.TempDir()))
		for _, periodQuery := range periodQueries {
			assertScenarioMatchesPlans(
				fixture.runScenario(
					periodQuery,
					"overhead_percent: 13\n"+formatPlansYAML(modifiedDataset.planVersions),
				),
				modifiedFixture.runReport("plans?"+periodQuery),
				big.NewRat(1, 1e15),
			)
		}
	})
}

func TestScenariosMatchHandCalculation(t *testing.T) {
	t.Parallel()
	// In April, plan pro has revenue 60 and cost 44 + 4 + 0; plan team has revenue 2 × 15 and cost 2.
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 20}, {name: team, seat_fee: 15}, {name: free, default: true}]",
		"heavy,pro,2025-01-01,, light,pro,2025-04-01,, idle,pro,2025-04-01,, duo,team,2025-04-01,,2",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequest("2025-04-02T10:00:00Z", "heavy", "dollar", 6000, 4000, `"feature":"chat"`),
		formatRequest("2025-04-02T10:00:30Z", "heavy", "dollar", 10_000, 0, `"feature":"chat"`),
		formatRequest("2025-04-02T10:01:00Z", "heavy", "dollar", 20_000, 0, `"feature":"agent"`),
		formatRequest("2025-04-03T10:00:00Z", "heavy", "dime", 40_000, 0, `"feature":"chat"`),
		formatRequestWithCost("2025-04-05", "light", 4),
		formatRequestWithCost("2025-04-05", "duo", 2),
	)
	formatProPlan := func(planFields string) string {
		return "plans: [{name: pro, monthly_fee: 20, " + planFields + "}]\n"
	}
	const feeIncreaseScenario = "plans: [{name: pro, monthly_fee: 25}]\n"
	for _, testCase := range []struct{ description, scenario, expected string }{
		{
			"a higher fee",
			feeIncreaseScenario,
			"revenue=105 cogs=50 customers_paying_more=3 customers_limited=0 bridge.0.amount=15 break_even_churn=15/27",
		},
		{
			"a lower fee affects nobody",
			"plans: [{name: pro, monthly_fee: 10}]",
			"revenue=60 customers_affected=0 break_even_churn=null",
		},
		{
			"overage",
			formatProPlan("usage: [{meter: cost, included: 10, price: 2}]"),
			"revenue=158 customers_affected=1 bridge.1.amount=68 break_even_churn=1",
		},
		{
			"a block",
			formatProPlan("limit: {meter: cost, at: 11}"),
			"revenue=90 cogs=17 customers_limited=1 bridge.2.amount=33 baseline_unprofitable=1 unprofitable=0",
		},
		{
			"use at the limit is not limited",
			formatProPlan("limit: {meter: cost, at: 44}"),
			"cogs=50 customers_limited=0",
		},
		{
			"a block removes a share of everything",
			formatProPlan("limit: {meter: requests, at: 1}, usage: [{meter: tokens, price: 1, per: 1000}]"),
			"cogs=17 revenue=114",
		},
		{
			"an exact block lets the crossing request through",
			formatProPlan("limit: {meter: cost, at: 11}") + "exact: true",
			"cogs=26 customers_limited=1",
		},
		// 11 + ¾ × 8 + 6
		{
			"a downshift",
			formatProPlan("limit: {meter: cost, at: 11, action: downshift, to: dime}"),
			"cogs=23 customers_limited=1",
		},
		{
			"an exact downshift",
			formatProPlan("limit: {meter: cost, at: 11, action: downshift, to: dime}") + "exact: true",
			"cogs=32",
		},
		{
			"a downshift never costs more",
			formatProPlan("limit: {meter: cost, at: 11, action: downshift, to: dollar}"),
			"cogs=50",
		},
		{
			"a dated limit counts the cycle's earlier use",
			formatProPlan("effective_from: 2025-04-03, limit: {meter: cost, at: 40}"),
			"cogs=46",
		},
		{
			"so does its exact replay",
			formatProPlan("effective_from: 2025-04-03, limit: {meter: cost, at: 40}") + "exact: true",
			"cogs=46",
		},
		{"requests a day", formatProPlan("guards: {requests_per_day: 1}"), "cogs=20 customers_limited=1"},
		{"tokens a day", formatProPlan("guards: {tokens_per_day: 10001}"), "cogs=30"},
		{"cost a day", formatProPlan("guards: {cost_per_day: 10}"), "cogs=20"},
		{"requests a minute", formatProPlan("guards: {requests_per_minute: 1}"), "cogs=40"},
		{"tokens a minute", formatProPlan("guards: {tokens_per_minute: 10000}"), "cogs=40"},
		{"an output cap", formatProPlan("guards: {max_output_tokens: 1000}"), "cogs=47 customers_limited=1"},
		{"a context cap", formatProPlan("guards: {max_context_tokens: 10000}"), "cogs=37"},
		{"a blocked model", formatProPlan("guards: {blocked_models: [dollar]}"), "cogs=6 customers_limited=2"},
		{
			"a fallback model",
			formatProPlan("guards: {blocked_models: [dollar], fallback_model: dime}"),
			"cogs=10.4 customers_limited=2",
		},
		{"a blocked feature", formatProPlan("guards: {blocked_features: [agent]}"), "cogs=30 customers_limited=1"},
		{
			"a move",
			"moves: [{from: pro, to: team}]\nretire: [pro]",
			"revenue=75 plans.0.customers=0 plans.1.customers=4",
		},
		{"a named move", "moves: [{from: pro, to: team, customers: [idle]}]", "revenue=85"},
		{
			"a move where cheaper",
			"plans: [{name: api, usage: [{meter: cost, price: 2}]}]\nmoves: [{from: pro, to: api, when: cheaper}]",
			"revenue=58 customers_affected=0",
		},
		{"the cheapest of two moves", "plans: [{name: api, usage: [{meter: cost, price: 2}]}]\n" +
			"moves: [{from: pro, to: api, when: cheaper}, {from: pro, to: team, when: cheaper}]", "revenue=53"},
		{
			"grandfathering",
			feeIncreaseScenario + "grandfather_before: 2025-04-01",
			"revenue=100 customers_paying_more=2",
		},
		{"a new trial", formatProPlan("trial_days: 15"), "revenue=70"},
		{"a swap", "swaps: [{from: dollar, to: dime}]", "cogs=8.6 bridge.3.amount=41.4 customers_affected=0"},
		{"a narrowed swap", "swaps: [{from: dollar, to: dime, plan: pro, feature: chat}]", "cogs=32"},
		{"a price change", "provider_prices: [{change_percent: 10}]", "cogs=55"},
		{
			"the most specific price change",
			"provider_prices: [{change_percent: 10}, {model: dime, change_percent: -50}]",
			"cogs=52.6",
		},
		{"new rates", "provider_prices: [{model: dollar, input: 500, output: 2000}]", "cogs=33"},
		{"overhead", "overhead_percent: 10", "cogs=55"},
		{
			"growth",
			"usage_growth_percent: 50\n" + formatProPlan("usage: [{meter: cost, included: 5, price: 1}]"),
			"cogs=75 revenue=152",
		},
		{
			"growth meets a limit",
			"usage_growth_percent: 100\n" + formatProPlan("limit: {meter: cost, at: 20}"),
			"cogs=32",
		},
		{
			"growth meets an exact limit",
			"exact: true\nusage_growth_percent: 100\n" + formatProPlan("limit: {meter: cost, at: 20}"),
			"cogs=32",
		},
		{
			"growth meets a quota",
			"usage_growth_percent: 100\n" + formatProPlan("guards: {requests_per_day: 2}"),
			"cogs=40",
		},
		{
			"no usage at all",
			"usage_growth_percent: -100\n" + formatProPlan("guards: {requests_per_day: 2}"),
			"cogs=0 revenue=90",
		},
		{
			"churn takes revenue and cost",
			feeIncreaseScenario + "assume: {churn_percent: 20}",
			"revenue=90 cogs=40.4 bridge.4.amount=-5.4",
		},
		{
			"a bill up 25% at 4% for each 10%",
			feeIncreaseScenario + "assume: {usage_drop_percent: 4}",
			"revenue=105 cogs=45.2",
		},
	} {
		t.Run(testCase.description, func(t *testing.T) {
			fixture.withSubtest(t).runScenario("", testCase.scenario).getSummary().assertFields(testCase.expected)
		})
	}

	affectedReport := fixture.runScenario("by=affected", formatProPlan("limit: {meter: cost, at: 11}"))
	affectedReport.assertFields(
		"total_rows=1 rows.0.customer_id=heavy rows.0.baseline_cogs=44 rows.0.cogs=11 rows.0.limited=true rows.0.pays_more=false",
	)
	affectedReport.assertNotice("no_reaction", true)
	affectedReport.assertNotice("unused_name", false)
	for _, misspelledScenario := range []string{
		formatProPlan("guards: {blocked_features: [agnet]}"),
		formatProPlan("guards: {blocked_models: [dolar]}"),
		"provider_prices: [{provider: nobody, change_percent: 5}]",
	} {
		fixture.runScenario("", misspelledScenario).assertNotice("unused_name", true)
	}
	fixture.runScenario("", formatProPlan("cycle: calendar")).assertNotice("cycles_kept", true)

	_, err := fixture.Simulator.RunScenario(
		t.Context(),
		fixture.parseFilter(""),
		fixture.parseScenario("moves: [{from: gold, to: pro, customers: [nobody]}]\nswaps: [{from: dolar, to: penny}]"),
	)
	for _, name := range []string{"gold", "nobody", "dolar", "penny"} {
		if err == nil || !strings.Contains(err.Error(), `"`+name+`"`) {
			t.Errorf("%s is not reported in: %v", name, err)
		}
	}
}

func TestScenarioLimitsApplyPerBillingCycle(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, seat_fee: 30}]",
		"across,pro,2025-04-16,, grows,pro,2025-04-01,2025-04-15,1 grows,pro,2025-04-16,,3",
		formatZeroCostRequests("2025-04-01", "2025-05-31"),
		formatRequestWithCost("2025-04-20", "across", 6),
		formatRequestWithCost("2025-05-10", "across", 6),
		formatRequestWithCost("2025-05-20", "across", 7),
		formatRequestWithCost("2025-04-02", "grows", 50),
		formatRequestWithCost("2025-04-20", "grows", 50),
	)
	const scenario = "plans: [{name: pro, seat_fee: 30, limit: {meter: cost, per_seat: 10}}]"
	// $4 of the limit remains from April, and the cycle resets on 16 May.
	fixture.runScenario("from=2025-05", scenario).findRow("customer_id", "across").assertFields("cogs=11")
	fixture.runScenario("to=2025-04", scenario).findRow("customer_id", "across").assertFields("cogs=6 limited=false")
	fixture.runScenario("", scenario).findRow("customer_id", "grows").assertFields("cogs=30")
}

func TestScenarioDoesNotReapplyExistingLimits(t *testing.T) {
	t.Parallel()
	formatPlan := func(limitValue, credits, guards string) string {
		return "plans: [{name: pro, monthly_fee: 20, credits: [{meter: cost, credits: " + credits + "}], limit: {meter: credits, at: " + limitValue +
			"}, guards: {requests_per_day: 1" + guards + "}}]\n"
	}
	fixture := newFixture(
		t,
		formatPlan("10", "1", ""),
		"a,pro,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequestWithCost("2025-04-02", "a", 9),
		formatRequestWithCost("2025-04-02", "a", 3),
	)
	sameLimitResult := fixture.runScenario("", formatPlan("10", "1", ", max_output_tokens: 100"))
	sameLimitResult.getSummary().assertFields("cogs=12 customers_limited=0")
	sameLimitResult.assertNotice("looser_limit", false)
	fixture.runScenario("", formatPlan("10", "2", "")).getSummary().assertFields("cogs=5")
	fixture.runScenario("", formatPlan("20", "1", "")).assertNotice("looser_limit", true)
	fixture.runScenario("", "usage_growth_percent: 10").assertNotice("limits_not_replayed", true)
}

func TestScenarioOverridesProviderPrices(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatRequest("2025-03-01", "a", "acme-large", 1e6, 0, `"cache_read_tokens":10000000`),
		formatRequest("2025-04-30", "b", "acme-large", 1e6, 0, `"billed_cost":2.4`),
	)
	fixture.importFile("prices.csv", "model,effective_from,input,output,cache_read\nacme-next,2025-04-01,1,5,0.1\n")
	priceCutResult := fixture.runScenario("", "provider_prices: [{model: acme-large, input: 2, output: 10}]")
	// The cache read rate remains 10% of the input rate.
	priceCutResult.findRow("customer_id", "a").assertFields("baseline_cogs=6 cogs=4")
	// The billed cost remains 20% below the list price.
	priceCutResult.findRow("customer_id", "b").assertFields("cogs=1.6")
	fixture.runScenario("", "swaps: [{from: acme-large, to: acme-next}]").
		findRow("customer_id", "a").
		assertFields("cogs=2")
}

func TestGrandfatheringUsesTrialStartDate(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30, trial_days: 10}]",
		"a,pro,2025-03-22,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
	)
	const feeIncreaseScenario = "plans: [{name: pro, monthly_fee: 60, trial_days: 10}]\n"
	fixture.runScenario("", feeIncreaseScenario+"grandfather_before: 2025-03-23").
		getSummary().
		assertFields("revenue=30")
	fixture.runScenario("", feeIncreaseScenario+"grandfather_before: 2025-03-22").
		getSummary().
		assertFields("revenue=60")
}

func TestFreeTierLimitReportsBreakEvenConversions(t *testing.T) {
	t.Parallel()
	// The limit removes 95 + 195 + 1 + 2 + 3 of free-plan cost, and the lifetime value of a conversion is 45.
	newFreeTierFixture(t).runScenario("", "plans: [{name: free, limit: {meter: cost, at: 5}}]").
		getSummary().
		assertFields(
			"margin_change=296 customers_limited=5 conversions=2 break_even_conversions=296/45 break_even_churn=null")
}

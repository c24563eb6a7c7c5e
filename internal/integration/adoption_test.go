package integration

import (
	"fmt"
	"strings"
	"testing"

	"tokenmargin/analytics/optimize"
	"tokenmargin/internal/calendar"
)

func (f *workspaceFixture) adoptScenario(effectiveFrom, scenario string) (jsonResult, error) {
	f.t.Helper()
	day, err := calendar.ParseDay(effectiveFrom)
	f.requireNoError(err)
	adoption, err := f.Scenarios.AdoptScenario(f.t.Context(), "", f.parseScenario(scenario), day)
	return f.decodeResult("adoption", adoption, nil), err
}

func TestAdoptedScenarioMatchesSimulatedRevenueFromEffectiveDate(t *testing.T) {
	for name, scenario := range map[string]string{
		"a new price":        "plans: [{name: basic, monthly_fee: 45}, {name: free, usage: [{meter: cost, included: 1, price: 1}]}]",
		"a move":             "{plans: [{name: solo, seat_fee: 7}], moves: [{from: basic, to: solo}, {from: free, to: solo}]}",
		"a move if cheaper":  "moves: [{from: plus, to: metered, when: cheaper}]",
		"grandfathered ones": "{plans: [{name: basic, monthly_fee: 45}], grandfather_before: 2026-03-01}",
	} {
		t.Run(name, func(t *testing.T) {
			fixture := newFixture(
				t,
				overagePlans,
				"old,basic,2026-01-01,,2 new,basic,2026-03-01,, light,plus,2026-03-01,, heavy,plus,2026-03-01,,",
				formatZeroCostRequests("2026-03-01", "2026-04-30"),
				formatRequestWithCost("2026-03-05", "heavy", 100),
				formatRequestWithCost("2026-04-05", "heavy", 100),
				formatRequestWithCost("2026-04-05", "light", 1),
				formatRequestWithCost("2026-04-06", "visitor", 3),
			)
			marchSummary := fixture.runReport("plans?to=2026-03").getSummary().getText()
			baselineRevenue := fixture.runReport("plans?from=2026-04").getSummary().getPath("revenue").getText()
			expected := fixture.runScenario("from=2026-04", scenario).getSummary().getPath("revenue").getText()
			_, err := fixture.adoptScenario("2026-04-01", scenario)
			fixture.requireNoError(err)
			fixture.runReport("plans?from=2026-04").getSummary().assertFields("revenue=" + expected)
			if expected == baselineRevenue {
				t.Errorf("the scenario changes nothing")
			}
			if actual := fixture.runReport("plans?to=2026-03").getSummary().getText(); actual != marchSummary {
				t.Errorf("March was %s, and is %s", marchSummary, actual)
			}
		})
	}
}

func TestAdoptionRejectsRetroactiveAndInvalidScenarios(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"acme,basic,2026-03-01,,",
		formatZeroCostRequests("2026-03-01", "2026-03-31"),
	)
	for scenario, expected := range map[string]string{
		"plans: [{name: starter, default: true, monthly_fee: 1}]": "all of history",
		"usage_growth_percent: 10":                                "nothing to adopt",
		"moves: [{from: basic, to: absent}]":                      `no plan "absent"`,
	} {
		_, err := fixture.adoptScenario("2026-04-01", scenario)
		if err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %q", scenario, err, expected)
		}
	}
}

func TestAdoptionPreservesTrialsAllowancesAndEarlierPlanVersions(t *testing.T) {
	const grandfatherScenario = "{plans: [{name: pro, monthly_fee: 300}], grandfather_before: 2026-04-01}"
	for name, testCase := range map[string]struct{ plans, startDate, scenario, marchRevenue, aprilRevenue string }{
		"a move starts no trial": {
			plans:        "{name: pro, monthly_fee: 31}, {name: plus, monthly_fee: 60, trial_days: 14}",
			startDate:    "2026-01-01",
			scenario:     "moves: [{from: pro, to: plus}]",
			marchRevenue: "31",
			aprilRevenue: "60"},
		// The trial ends on 10 April, and 20 of the next cycle's 30 days are in April.
		"a grandfathered trial runs on": {
			plans:        "{name: pro, monthly_fee: 30, trial_days: 15}",
			startDate:    "2026-03-27",
			scenario:     grandfatherScenario,
			marchRevenue: "0",
			aprilRevenue: "20",
		},
		// The cycle that starts on 16 March includes 11 and uses 10 in March and 2 in April, so the overage is 1.
		"a grandfathered allowance stays whole": {
			plans:        "{name: pro, usage: [{meter: cost, included: 11, price: 1}]}",
			startDate:    "2026-02-16",
			scenario:     grandfatherScenario,
			marchRevenue: "0",
			aprilRevenue: "1",
		},
		"a first version with a later date": {
			plans:        "{name: pro, effective_from: 2026-04-01, monthly_fee: 31}",
			startDate:    "2026-01-01",
			scenario:     "plans: [{name: pro, monthly_fee: 60}]",
			marchRevenue: "31",
			aprilRevenue: "60",
		},
		"an annual plan": {
			plans:        "{name: pro, annual_fee: 120}",
			startDate:    "2026-01-01",
			scenario:     "plans: [{name: pro, annual_fee: 240}]",
			marchRevenue: "10",
			aprilRevenue: "20",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newFixture(
				t,
				"plans: ["+testCase.plans+"]",
				"acme,pro,"+testCase.startDate+",,",
				formatZeroCostRequests("2026-03-01", "2026-04-30"),
				formatRequestWithCost("2026-03-28", "acme", 10),
				formatRequestWithCost("2026-04-02", "acme", 2),
			)
			fixture.runScenario("from=2026-04", testCase.scenario).
				getSummary().
				assertFields("revenue=" + testCase.aprilRevenue)
			_, err := fixture.adoptScenario("2026-04-01", testCase.scenario)
			fixture.requireNoError(err)
			fixture.runReport("plans?to=2026-03").getSummary().assertFields("revenue=" + testCase.marchRevenue)
			fixture.runReport("plans?from=2026-04").getSummary().assertFields("revenue=" + testCase.aprilRevenue)
		})
	}
}

func TestAdoptionReportsReplacedFuturePlanVersions(t *testing.T) {
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30}, {name: pro, effective_from: 2026-07-01, monthly_fee: 50}]",
		"acme,pro,2026-03-01,,",
		formatZeroCostRequests("2026-03-01", "2026-03-31"),
	)
	adoption, err := fixture.adoptScenario("2026-04-01", "plans: [{name: pro, monthly_fee: 40}]")
	fixture.requireNoError(err)
	if !strings.Contains(adoption.getPath("notes").getText(), "were to begin on 2026-07-01") {
		t.Error(adoption.getText())
	}
}

func TestAdoptingOptimizerResultSetsLimit(t *testing.T) {
	subscriptions := ""
	usageLog := formatZeroCostRequests("2026-03-01", "2026-03-31") + formatRequestWithCost(
		"2026-03-02",
		"j",
		50,
	) + formatRequestWithCost("2026-04-02", "j", 5)
	for id := range strings.SplitSeq("abcdefghij", "") {
		subscriptions = subscriptions + id + ",pro,2026-03-01,, "
		usageLog += formatRequestWithCost("2026-03-02", id, 5)
	}
	fixture := newFixture(t, "plans: [{name: pro, monthly_fee: 20}]", subscriptions, usageLog)
	report, err := optimize.FindPricing(t.Context(), fixture.Ledger,
		fixture.parseFilter("plan=pro"),
		optimize.Goal{TargetMarginRate: 0.75, MaxAffectedShare: 0.1},
	)
	_, err = fixture.adoptScenario(
		"2026-04-10",
		fixture.decodeResult("optimize", report, err).getPath("summary.scenario").getText(),
	)
	fixture.requireNoError(err)
	fixture.getAllowance("2026-04-09T12:00:00Z", "j").assertFields("action=allow")
	fixture.getAllowance("2026-04-10T00:00:00Z", "j").assertFields("action=block limit.at=5 limit.used=5")
}

func TestAdoptionDoesNotOverrideStripeSubscriptions(t *testing.T) {
	formatSubscription := func(customer string, startUnix int64) string {
		return fmt.Sprintf(
			`{"id":"sub_%s","object":"subscription","customer":%[1]q,"status":"active","currency":"usd","start_date":%d,"created":%[2]d,"billing_cycle_anchor":%[2]d,`+
				`"items":{"object":"list","data":[{"object":"subscription_item","quantity":1,"price":{"id":"price_1","object":"price","nickname":"pro",`+
				`"currency":"usd","unit_amount":3000,"recurring":{"interval":"month","interval_count":1,"usage_type":"licensed"}}}]}}`+"\n",
			customer,
			startUnix,
		)
	}
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}]",
		"",
		formatZeroCostRequests("2026-04-01", "2026-04-30"),
		formatRequestWithCost("2026-04-02", "cus_1", 1),
		formatRequestWithCost("2026-04-02", "cus_2", 1),
	)
	fixture.importFile("stripe.jsonl", formatSubscription("cus_1", aprilStartUnix))
	adoption, err := fixture.adoptScenario(
		"2026-04-16",
		"{plans: [{name: pro, monthly_fee: 60}, {name: capped, limit: {meter: cost, at: 1}}], moves: [{from: free, to: capped}]}",
	)
	fixture.requireNoError(err)
	if !strings.Contains(adoption.getPath("notes").getText(), "1 customer without a subscription") {
		t.Error(adoption.getText())
	}
	// 15 days at $30 a month and 15 days at $60 a month.
	fixture.runReport("plans").getSummary().assertFields("revenue=45")
	fixture.importFile("stripe.jsonl", formatSubscription("cus_2", april21Unix))
	fixture.getAllowance("2026-04-25T00:00:00Z", "cus_2").assertFields("plan=pro action=allow")
}

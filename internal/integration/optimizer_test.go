package integration

import (
	"strings"
	"testing"

	"tokenmargin/analytics/optimize"
)

func TestOptimizerFindsPlanForTargetMargin(t *testing.T) {
	t.Parallel()
	// Ten customers pay $20. Nine cost $5 a month; one costs $55 in March and $105 in April.
	subscriptions := ""
	usageLog := formatZeroCostRequests("2025-03-01", "2025-04-30") + formatRequestWithCost(
		"2025-03-02",
		"j",
		50,
	) + formatRequestWithCost("2025-04-02", "j", 100)
	for id := range strings.SplitSeq("abcdefghij", "") {
		subscriptions = subscriptions + id + ",pro,2025-03-01,, "
		usageLog = usageLog + formatRequestWithCost("2025-03-02", id, 5) + formatRequestWithCost("2025-04-02", id, 5)
	}
	fixture := newFixture(t, "plans: [{name: pro, monthly_fee: 20}]", subscriptions, usageLog)
	runOptimizer := func(query string, targetMargin, maxAffectedShare float64) jsonResult {
		report, err := optimize.FindPricing(t.Context(), fixture.Ledger,
			fixture.parseFilter(query),
			optimize.Goal{TargetMarginRate: targetMargin, MaxAffectedShare: maxAffectedShare},
		)
		return fixture.decodeResult("optimize", report, err)
	}
	runOptimizer("plan=pro", 0.5, 0.1).getSummary().
		assertFields("reached=true fee=20 overage=0 limit=0 margin_rate=0.5 affected_share=0 holdout_margin_rate=0.25")

	// A $5 limit leaves a cost of 50 on revenue of 200 in either month. Overage pricing would need a larger monetary
	// change to reach the target.
	runOptimizer("plan=pro", 0.75, 0.1).getSummary().
		assertFields(`reached=true fee=20 limit=5 margin_rate=0.75 affected_share=0.1 baseline_margin_rate=0.5
		fit_from=2025-03 fit_to=2025-03 holdout=2025-04 holdout_margin_rate=0.75 holdout_affected_share=0.1`)

	// A higher target requires a fee increase for all customers. With the limit, $27 gives a margin of 220 / 270, and
	// $25 only 200 / 250.
	runOptimizer("plan=pro", 0.81, 1).getSummary().
		assertFields("reached=true fee=27 limit=5 affected_share=1 margin_rate=22/27")

	unreachableResult := runOptimizer("plan=pro", 0.81, 0.1)
	unreachableResult.getSummary().assertFields("reached=false margin_rate=0.75 affected_share=0.1")
	verdict := unreachableResult.findElement("notices", "code", "verdict").
		getPath("text").
		getText()
	if !strings.Contains(verdict, "Reaching 81.0% would affect 100.0%") {
		t.Error(verdict)
	}
	singleMonthResult := runOptimizer("plan=pro&to=2025-03", 0.75, 0.1)
	singleMonthResult.getSummary().assertFields("reached=true holdout_margin_rate=null")
	singleMonthResult.assertNotice("no_holdout", true)
}

func TestStarterScenariosRunWithoutError(t *testing.T) {
	t.Parallel()
	fixture := newFreeTierFixture(t)
	for _, starter := range optimize.Presets {
		scenario, err := optimize.BuildPresetScenario(t.Context(), fixture.Ledger, fixture.parseFilter(""), starter.Key)
		fixture.requireNoError(err)
		_, err = fixture.Simulator.RunScenario(t.Context(), fixture.parseFilter(""), scenario)
		fixture.requireNoError(err)
		if actual, expected := scenario.Plans[0].Name, map[bool]string{true: "free", false: "pro"}[starter.Key == "free"]; actual != expected {
			t.Errorf("%s changes %s, expected %s", starter.Key, actual, expected)
		}
	}
}

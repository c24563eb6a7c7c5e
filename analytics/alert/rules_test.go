package alert_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics/alert"
)

func buildPlansYAML(fee int) string {
	return fmt.Sprintf("plans: [{name: pro, monthly_fee: %d}, {name: free, default: true}]\n", fee)
}

func buildSubscriptionsCSV(customers ...string) string {
	return "customer_id,plan,start\n" + strings.Join(customers, ",pro,2026-03-01\n") + ",pro,2026-03-01\n"
}

func TestCustomerLossAppliesHysteresis(t *testing.T) {
	fixture := newAlertFixture(t, buildPlansYAML(50), buildSubscriptionsCSV("heavy", "light"))
	fixture.addWebhookDestination()
	fixture.importFiles(
		fixture.buildUsageWithCost(-10, 10, "heavy", "", 2) + fixture.buildUsageWithCost(
			-10,
			10,
			"light",
			"",
			0.5,
		) + fixture.buildUsageWithCost(-10, 10, "unpaid", "", 3),
	)
	fixture.assertAlerts(getAprilNoon(10), 1, alert.CustomerLoss, "heavy=-10") // Revenue of $50 minus 30 days at $2.
	for i, fee := range []int{56, 54, 62, 50} {
		fixture.importFiles(buildPlansYAML(fee))
		fixture.assertAlerts(
			getAprilNoon(10).Add(time.Duration(i+2)*time.Hour),
			0,
			alert.CustomerLoss,
			fmt.Sprint("heavy=", fee-60),
		)
	}
	fixture.importFiles(buildPlansYAML(67)) // A margin of 10.4%.
	fixture.assertAlerts(getAprilNoon(11), 0, alert.CustomerLoss, "")
	fixture.importFiles(buildPlansYAML(56))
	fixture.assertAlerts(getAprilNoon(11), 0, alert.CustomerLoss, "")
	fixture.importFiles(buildPlansYAML(55))
	fixture.assertAlerts(getAprilNoon(11), 1, alert.CustomerLoss, "heavy=-5")
	resolvedIncidents := fixture.getState().ResolvedIncidents
	if len(resolvedIncidents) != 1 ||
		!resolvedIncidents[0].ResolvedAt.Equal(getAprilNoon(11)) {
		t.Errorf("resolved: %+v", resolvedIncidents)
	}
}

func TestCustomerLossProjectsNewAndZeroRevenueCustomers(t *testing.T) {
	fixture := newAlertFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30}, {name: tried, monthly_fee: 30, trial_days: 15, cycle: calendar}, "+
			"{name: metered, usage: [{meter: requests, included: 20, price: 1}]}, {name: free, default: true}]\n",
		"customer_id,plan,start,anchor\nnew,pro,2026-04-06,1\ntrial,tried,2026-04-01,\nmetered,metered,2026-03-01,\n",
	)
	fixture.addWebhookDestination()
	fixture.importFiles(
		fixture.buildUsageWithCost(-10, 10, "metered", "", 3) + fixture.buildUsageWithCost(
			6,
			10,
			"new",
			"",
			3,
		) + fixture.buildUsageWithCost(1, 10, "trial", "", 3) + fixture.buildUsageWithCost(-10, 10, "unpaid", "", 3),
	)
	// At $3 a day: metered has 30 days of cost and 10 billed requests; trial has 30 days of cost and 15 billed days at
	// $1; new has 25 days of cost and 25 billed days at $1.
	fixture.assertAlerts(getAprilNoon(10), 1, alert.CustomerLoss, "metered=-80; trial=-75; new=-50")
}

func TestPlanMarginOpensBelowTarget(t *testing.T) {
	fixture := newAlertFixture(t, buildPlansYAML(100), buildSubscriptionsCSV("a"))
	fixture.addWebhookDestination()
	fixture.importFiles(
		fixture.buildUsageWithCost(-10, 10, "a", "", 1) + fixture.buildUsageWithCost(-10, 10, "unpaid", "", 1),
	)
	fixture.now = getAprilNoon(10)
	fixture.requireNoError(fixture.addRule(alert.PlanMargin, "75%", alert.Target{}))
	fixture.assertAlerts(getAprilNoon(10), 1, alert.PlanMargin, "pro=0.7")
	fixture.importFiles(buildPlansYAML(125))
	fixture.assertAlerts(getAprilNoon(10), 0, alert.PlanMargin, "pro=0.76")
	fixture.importFiles(buildPlansYAML(150))
	fixture.assertAlerts(getAprilNoon(10), 0, alert.PlanMargin, "")
}

func TestBudgetOpensOneIncidentPerMonth(t *testing.T) {
	fixture := newAlertFixture(t, buildPlansYAML(900), buildSubscriptionsCSV("a"), "customer_id,name\nb,Bolt\n")
	fixture.addWebhookDestination()
	fixture.importFiles(
		fixture.buildUsageWithCost(-3, 10, "a", "chat", 1) + fixture.buildUsageWithCost(
			-3,
			10,
			"b",
			"chat",
			2,
		) + fixture.buildUsageWithCost(-3, 10, "b", "search", 4),
	)
	fixture.now = getAprilNoon(10)
	for threshold, target := range map[string]alert.Target{
		"70": {},
		"10": {Plan: "PRO"},
		"30": {Feature: "chat"},
		"60": {Customer: "bolt"},
	} {
		fixture.requireNoError(fixture.addRule(alert.Budget, threshold, target))
	}
	fixture.assertAlerts(getAprilNoon(10), 0, alert.Budget, "") // Each cost equals its budget but does not exceed it.
	fixture.importFiles(fixture.buildUsageWithCost(11, 11, "b", "search", 0.25))
	actual := fixture.evaluateAndSend(getAprilNoon(11))
	if len(actual) != 2 || !strings.Contains(fmt.Sprint(actual), "Customer Bolt b 60.25 USD") ||
		!strings.Contains(fmt.Sprint(actual), "Everything  70.25 USD") {
		t.Errorf("actual %+v", actual)
	}
	fixture.importFiles(fixture.buildUsageWithCost(31, 31, "a", "search", 11))
	fixture.assertAlerts(getAprilNoon(31), 1, alert.Budget, "Plan pro=11")

	for expected, err := range map[string]error{
		"no plan":       fixture.addRule(alert.Budget, "5", alert.Target{Plan: "por"}),
		"no request":    fixture.addRule(alert.Budget, "5", alert.Target{Feature: "caht"}),
		"no customer":   fixture.addRule(alert.Budget, "5", alert.Target{Customer: "c"}),
		"above 0":       fixture.addRule(alert.Budget, "5%", alert.Target{}),
		"such as 70%":   fixture.addRule(alert.PlanMargin, "70", alert.Target{}),
		"same already":  fixture.addRule(alert.Budget, "70.00", alert.Target{}),
		"change it":     fixture.addRule(alert.CostSpike, "3", alert.Target{}),
		"is for a plan": fixture.addRule(alert.PlanMargin, "0.7", alert.Target{Feature: "chat"}),
	} {
		if !strings.Contains(fmt.Sprint(err), expected) {
			t.Errorf("actual %v, expected %q", err, expected)
		}
	}
}

func TestCostSpikeIgnoresWeeklyJob(t *testing.T) {
	fixture := newAlertFixture(t)
	fixture.addWebhookDestination()
	usageLog := fixture.buildUsageWithCost(-20, 20, "a", "chat", 100) + fixture.buildUsageWithCost(
		-20,
		20,
		"a",
		"search",
		20,
	) + fixture.buildUsageWithCost(15, 15, "a", "search", 40)
	for day := -19; day < 20; day += 7 {
		usageLog += fixture.buildUsageWithCost(day, day, "a", "chat", 400)
	}
	fixture.importFiles(usageLog)
	fixture.assertAlerts(getAprilNoon(9), 0, alert.CostSpike, "")
	fixture.importFiles(fixture.buildUsageWithCost(10, 10, "a", "chat", 1040))
	// 1,160 / 520 and 1,140 / 500.
	fixture.assertAlerts(getAprilNoon(10), 1, alert.CostSpike, "All usage=2.2308; chat=2.28")
	fixture.assertAlerts(getAprilNoon(11), 0, alert.CostSpike, "All usage=2.2308; chat=2.28")
	fixture.assertAlerts(getAprilNoon(12), 0, alert.CostSpike, "")
	// The cost of search tripled, but the increase is below 10% of the total baseline.
	fixture.assertAlerts(getAprilNoon(15), 0, alert.CostSpike, "")
}

func TestCacheDropOpensAndResolves(t *testing.T) {
	fixture := newAlertFixture(t)
	fixture.addWebhookDestination()
	buildCachedUsage := func(firstDay, lastDay, cacheReadTokens int) string {
		return fixture.buildUsageLines(
			firstDay,
			lastDay,
			fmt.Sprintf(
				`"feature":"qa","model":"m","requests":100,"uncached_input_tokens":%d,"cache_read_tokens":%d`,
				1000-cacheReadTokens,
				cacheReadTokens,
			),
		)
	}
	fixture.importFiles(buildCachedUsage(-20, 4, 800) + buildCachedUsage(5, 12, 200) + buildCachedUsage(13, 25, 800))
	fixture.assertAlerts(getAprilNoon(5), 0, alert.CacheDrop, "")
	fixture.assertAlerts(getAprilNoon(9), 1, alert.CacheDrop, "qa on m=0.2")
	fixture.assertAlerts(getAprilNoon(15), 0, alert.CacheDrop, "qa on m=0.2")
	fixture.assertAlerts(getAprilNoon(19), 0, alert.CacheDrop, "")
}

func TestHistoricalIncidentsAreNotSent(t *testing.T) {
	fixture := newAlertFixture(t, buildPlansYAML(5), buildSubscriptionsCSV("a"))
	fixture.addWebhookDestination()
	const unpricedModelFields = `"model":"house-blend","input_tokens":5`
	fixture.importFiles(
		fixture.buildUsageWithCost(-30, 0, "a", "", 2) + fixture.buildUsageWithCost(
			0,
			0,
			"a",
			"",
			90,
		) + fixture.buildUsageLines(-2, 0, unpricedModelFields),
	)
	fixture.now = getAprilNoon(10)
	fixture.requireNoError(fixture.addRule(alert.Budget, "1", alert.Target{}))
	fixture.assertAlerts(getAprilNoon(10), 0, alert.CustomerLoss, "a=-147")
	fixture.assertAlerts(getAprilNoon(10), 0, alert.Budget, "Everything=152")
	fixture.assertAlerts(getAprilNoon(10), 0, alert.CostSpike, "All usage=46")
	fixture.assertAlerts(getAprilNoon(10), 0, alert.UnpricedModel, "house-blend=3")

	fixture.importFiles(buildPlansYAML(500), fixture.buildUsageLines(10, 10, unpricedModelFields))
	fixture.assertAlerts(getAprilNoon(10), 1, alert.UnpricedModel, "house-blend=4")
	fixture.importFiles("model,input,output\nhouse-blend,1,1\n")
	fixture.assertAlerts(getAprilNoon(10), 0, alert.UnpricedModel, "")
}

func TestIngestionQuietIgnoresWeekends(t *testing.T) {
	fixture := newAlertFixture(t)
	fixture.addWebhookDestination()
	fixture.importFiles(fixture.buildUsageWithCost(1, 1, "a", "", 1))
	fixture.evaluateAndSend(getAprilNoon(1))
	fixture.assertAlerts(getAprilNoon(7), 0, alert.IngestionQuiet, "") // A single import is not continuous ingestion.
	for day := 8; day <= 10; day++ {                                   // Wednesday to Friday.
		fixture.importFiles(
			fixture.buildUsageWithCost(day-14, day-14, "a", "", 1) + fixture.buildUsageWithCost(
				day-7,
				day-7,
				"a",
				"",
				1,
			) + fixture.buildUsageWithCost(day, day, "a", "", 1),
		)
		fixture.evaluateAndSend(getAprilNoon(day))
	}
	fixture.importFiles(
		fixture.buildUsageWithCost(-8, -8, "a", "", 1) + fixture.buildUsageWithCost(
			-1,
			0,
			"a",
			"",
			1,
		) + fixture.buildUsageWithCost(6, 7, "a", "", 1),
	)
	fixture.evaluateAndSend(getAprilNoon(10))
	// 12 hours of Friday and 17 of Monday.
	fixture.assertAlerts(getAprilNoon(13).Add(5*time.Hour), 0, alert.IngestionQuiet, "")
	fixture.assertAlerts(getAprilNoon(13).Add(6*time.Hour), 1, alert.IngestionQuiet, "All sources=78")
	fixture.assertAlerts(getAprilNoon(14), 0, alert.IngestionQuiet, "All sources=96")
	fixture.importFiles(fixture.buildUsageWithCost(14, 14, "a", "", 1))
	fixture.assertAlerts(getAprilNoon(14), 0, alert.IngestionQuiet, "")
}

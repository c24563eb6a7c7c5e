package integration

import (
	"flag"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
)

var shouldMeasure = flag.Bool("measure", false, "measure the error of pro-rata limits on the whole demo company")

func newDemoFixture(t *testing.T, customerCount int) *workspaceFixture {
	config := generator.NewDemoConfig(calendar.NewDay(2025, time.December, 1).GetMonth())
	config.CustomerCount = customerCount
	fixture := openFixture(t, t.TempDir())
	fixture.requireNoError(fixture.Importer.ImportCompany(t.Context(), generator.New(config)))
	return fixture
}

// The customer count is large enough to split the work across goroutines.
func TestDemoCompanyReportsAreConsistent(t *testing.T) {
	t.Parallel()
	fixture := newDemoFixture(t, 1100)
	cacheDropText := fixture.runReport("overview").
		getSummary().
		findElement("findings", "kind", "cache_drop").
		getPath("text").
		getText()
	if !strings.Contains(cacheDropText, "document-qa") || !strings.Contains(cacheDropText, "November 2025") {
		t.Errorf("the release of 9 November was not found: %s", cacheDropText)
	}
	matches := fixture.runReport("overview?to=2025-10").
		getSummary().
		findElements("findings", "kind", "cache_drop")
	if len(matches) > 0 {
		t.Errorf("before the release: %s", matches[0].getText())
	}
	plansReport := fixture.runReport("plans")
	plansReport.assertRowsSumToSummary("revenue", "cost", "cogs", "margin")
	fixture.runReport("usage?by=customer").assertRowsSumToSummary("cost", "requests")
	fixture.runReport("charges").getPath("summary.cost").assertEqual(plansReport.getPath("summary.cost").getNumber())
	assertScenarioMatchesPlans(fixture.runScenario("", "name: nothing"), plansReport, new(big.Rat))
	// A per-request replay with a guard that blocks nothing must match the ledger totals.
	nonBindingGuardResult := fixture.runScenario("", formatRestrictedPlan("free", "guards: {requests_per_day: 1e9}"))
	assertScenarioMatchesPlans(nonBindingGuardResult, plansReport, new(big.Rat))

	// Three customers are underbilled and one invoice is void. All other invoices match the plans.
	fixture.runReport("shortfall").getPath("summary.customers").assertEqual(big.NewRat(4, 1))
	revenue := fixture.runReport("revenue")
	revenue.getPath("summary.revenue").assertEqual(plansReport.getPath("summary.revenue").getNumber())
	for component, expectedSign := range map[string]int{
		"invoiced":    1,
		"credits":     -1,
		"written_off": -1,
		"accrued":     1,
		"deferred":    1,
	} {
		if actual := revenue.getPath("summary." + component).getNumber(); actual.Sign() != expectedSign {
			t.Errorf("%s is %s", component, actual.FloatString(2))
		}
	}
}

// formatRestrictedPlan returns a scenario that applies restriction to plan. It omits fees, which do not affect cost.
func formatRestrictedPlan(plan, restriction string) string {
	return fmt.Sprintf("plans: [{name: %s, %s}]\n", plan, restriction)
}

func TestProRataError(t *testing.T) {
	if !*shouldMeasure {
		t.Skip("run with -measure -v")
	}
	fixture := newDemoFixture(t, generator.NewDemoConfig(0).CustomerCount)
	for _, limit := range [][2]string{
		{"pro", "meter: cost, at: 10"}, {"pro", "meter: cost, at: 20"}, {"pro", "meter: cost, at: 50"},
		{"pro", "meter: tokens, at: 10M"}, {"pro", "meter: requests, at: 500"},
		{"pro", "meter: cost, at: 20, action: downshift, to: claude-haiku-4-5"},
		{"free", "meter: cost, at: 0.5"}, {"free", "meter: requests, at: 50"},
	} {
		scenario := formatRestrictedPlan(limit[0], "limit: {"+limit[1]+"}")
		proRataSummary := fixture.runScenario("plan="+limit[0], scenario).getSummary()
		exactSummary := fixture.runScenario("plan="+limit[0], scenario+"exact: true").getSummary()
		getFloat := func(result jsonResult, key string) float64 {
			value, _ := result.getPath(key).getNumber().Float64()
			return value
		}
		baselineCOGS := getFloat(exactSummary, "baseline_cogs")
		actual := getFloat(proRataSummary, "cogs")
		expected := getFloat(exactSummary, "cogs")
		t.Logf(
			"%s {%s}: COGS %.2f pro rata, %.2f exact (%+.2f%%); saving off by %+.2f%%; %v and %v customers limited",
			limit[0],
			limit[1],
			actual,
			expected,
			100*(actual/expected-1),
			100*((baselineCOGS-actual)/(baselineCOGS-expected)-1),
			getFloat(proRataSummary, "customers_limited"),
			getFloat(exactSummary, "customers_limited"),
		)
	}
}

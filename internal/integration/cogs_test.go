package integration

import (
	"fmt"
	"testing"

	"tokenmargin/internal/pricing"
)

func newThreeCustomerFixture(t *testing.T) *workspaceFixture {
	return newFixture(
		t,
		overagePlans,
		"a,basic,2026-04-01,, b,basic,2026-04-01,, b,plus,2026-04-12,, idle,basic,2026-04-01,,",
		formatRequestWithCost("2026-04-01", "a", 1, `"feature":"search"`),
		formatRequestWithCost("2026-04-02", "a", 1),
		formatRequestWithCost("2026-04-03", "a", 1),
		formatRequest("2026-04-30", "b", "dime", 10_000, 0),
	)
}

func TestMonthlyCostIsAllocatedExactly(t *testing.T) {
	for allocationRule, expected := range map[string][3]string{
		"by: requests":                   {"90", "30", "0"},
		"by: cost":                       {"90", "30", "0"},
		"by: tokens":                     {"360/13", "1200/13", "0"},
		"by: evenly":                     {"40", "40", "40"},
		"by: evenly, features: [search]": {"120", "0", "0"},
		"by: cost, models: [dime]":       {"0", "120", "0"},
		"by: cost, features: [unused]":   {"90", "30", "0"},
	} {
		t.Run(allocationRule, func(t *testing.T) {
			fixture := newThreeCustomerFixture(t)
			fixture.importFile(
				"costs.yaml",
				fmt.Sprintf("monthly_costs: [{name: Database, amount: 120, %s}]\n", allocationRule),
			)
			result := fixture.runReport("cogs?by=customer")
			for i, customer := range []string{"a", "b", "idle"} {
				result.findRow("key", customer).assertFields("monthly_costs=" + expected[i])
			}
			result.getSummary().assertFields("monthly_costs=120 cost=4 cogs=124")
			result.assertRowsSumToSummary("cost", "overhead", "payment_fees", "monthly_costs", "unreconciled", "cogs")
			fixture.runReport("plans").getSummary().assertFields("cogs=124")
		})
	}
}

func TestAllocationTracksLiveTrafficAndProratesPartialMonth(t *testing.T) {
	fixture := newThreeCustomerFixture(t)
	fixture.importFile(
		"costs.csv",
		"name,amount,from,by\nDatabase,120,2026-04,requests\nDatabase,310,2026-05,requests\n",
	)
	fixture.runReport("cogs").getSummary().assertFields("monthly_costs=120")
	fixture.sendUsage(formatRequestWithCost("2026-04-15", "late", 1) + formatRequestWithCost("2026-04-16", "late", 1))
	fixture.runReport("cogs?by=customer").findRow("key", "a").assertFields("monthly_costs=60")
	fixture.sendUsage(formatRequestWithCost("2026-05-10", "b", 1))
	fixture.sendUsage(formatRequestWithCost("2026-05-09", "a", 1))
	result := fixture.runReport("cogs")
	result.findRow("key", "2026-04").assertFields("monthly_costs=120")
	result.findRow("key", "2026-05").assertFields("monthly_costs=100")
	fixture.runReport("cogs?by=customer").findRow("key", "a").assertFields("monthly_costs=110")
}

func TestInternalTrafficIsReportedSeparately(t *testing.T) {
	fixture := newThreeCustomerFixture(t)
	fixture.importFile(
		"costs.yaml",
		"internal: {customers: [b], features: [Search]}\nmonthly_costs: [{name: Database, amount: 10}]\n",
	)
	fixture.runReport("cogs").getSummary().assertFields("cost=2 cogs=12 internal_cost=2")
	plansReport := fixture.runReport("plans")
	plansReport.findRow("plan", "(internal)").assertFields("cost=2 cogs=0 revenue=0")
	plansReport.getSummary().assertFields("customers=2 revenue=60 cost=4 cogs=12")
	plansReport.assertRowsSumToSummary("revenue", "cost", "cogs")
	fixture.runReport("usage?by=customer").assertRowsSumToSummary("cost", "requests")
	fixture.runScenario("", "usage_growth_percent: 100").getSummary().assertFields("cogs=14")
}

func TestModelledPaymentFeeIsChargedOncePerCycle(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"a,basic,2026-04-01,, y,yearly,2026-04-01,,",
		formatZeroCostRequests("2026-04-01", "2026-04-30"),
		formatRequestWithCost("2026-04-05", "free", 1),
	)
	fixture.importFile("costs.yaml", "payment_fees: {percent: 2.9, fixed: 0.30}\n")
	result := fixture.runReport("cogs?by=customer")
	result.findRow("key", "a").assertFields("payment_fees=1.17")
	result.findRow("key", "y").assertFields("payment_fees=2.925") // 2.9% of $100, plus $0.30 / 12.
	result.findRow("key", "free").assertFields("payment_fees=0")
}

func TestInternalTrafficIsNeitherAPlanNorUnattributed(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequestWithCost("2025-03-10", "tester", 3))
	fixture.importFile("costs.yaml", "internal: {customers: [tester]}")
	healthRows := fixture.runReport("health?customer=tester").
		findElements("rows", "check", "no_customer")
	if len(healthRows) > 0 {
		t.Error("an internal customer's requests are said to have no customer")
	}
	for _, name := range []string{"(Internal)", "(unreconciled)"} {
		if (pricing.PlansFile{Plans: []pricing.Plan{{Name: name}}}).Validate() == nil {
			t.Errorf("a plan may share the row %s", name)
		}
	}
}

func TestErasureReportsMonthlyCostContainingCustomerID(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequestWithCost("2025-03-10", "globex", 3))
	fixture.importFile("costs.yaml", "monthly_costs: [{name: GPU for Globex, amount: 10}, {name: Database, amount: 5}]")
	erasure, err := fixture.Eraser.EraseCustomer(t.Context(), "test", "globex")
	fixture.requireNoError(err)
	if len(erasure.RemainingNames) != 1 || erasure.RemainingNames[0] != `the monthly cost "GPU for Globex"` {
		t.Errorf("what remains is %q", erasure.RemainingNames)
	}
}

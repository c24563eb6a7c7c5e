package integration

import (
	"strings"
	"testing"
)

const invoiceHeader = "id,customer_id,amount,currency,period_start,period_end,kind,status\n"

func (f *workspaceFixture) importInvoices(rows ...string) {
	f.t.Helper()
	f.importFile("invoices.csv", invoiceHeader+strings.Join(rows, "\n")+"\n")
}

const overagePlans = `plans:
  - {name: free, default: true}
  - {name: yearly, annual_fee: 1200, usage: [{meter: cost, included: 10, price: 2}]}
  - {name: basic, monthly_fee: 30}
  - {name: plus, monthly_fee: 90}
  - {name: metered, usage: [{meter: cost, price: 2}]}
`

func TestAnnualInvoiceIsAmortizedAndOverageAccrues(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"acme,yearly,2026-01-01,,",
		formatZeroCostRequests("2026-01-01", "2026-02-28"),
		formatRequestWithCost("2026-01-10", "acme", 25),
		formatRequestWithCost("2026-02-10", "acme", 5),
	)
	fixture.importInvoices("a,acme,1095,USD,2026-01-01,2026-12-31,fee,paid") // $3 a day.
	result := fixture.runReport("revenue")
	result.findRow("key", "2026-01").assertFields("invoiced=93 accrued=30 revenue=123")
	result.findRow("key", "2026-02").assertFields("invoiced=84 accrued=0 revenue=84")
	result.getSummary().assertFields("revenue=207 deferred=918 invoiced_outside_data=0")
	fixture.runReport("plans").findRow("plan", "yearly").assertFields("revenue=207 cogs=30")
}

func TestMeteredInvoiceIsAllocatedByUsageAcrossMonths(t *testing.T) {
	usageLog := []string{
		formatZeroCostRequests("2026-04-01", "2026-05-31"),
		formatRequestWithCost("2026-04-20", "acme", 10),
		formatRequestWithCost("2026-05-02", "acme", 30),
		formatRequestWithCost("2026-05-20", "acme", 7),
	}
	for name, fixture := range map[string]*workspaceFixture{
		"by the plan's charges": newFixture(t, overagePlans, "acme,metered,2026-04-16,,", usageLog...),
		"by tokens":             newFixture(t, "", "", usageLog...),
	} {
		t.Run(name, func(t *testing.T) {
			fixture := fixture.withSubtest(t)
			fixture.importInvoices("m,acme,100,USD,2026-04-16,2026-05-15,usage,paid")
			result := fixture.runReport("revenue")
			result.findRow("key", "2026-04").assertFields("invoiced=25")
			result.findRow("key", "2026-05").assertFields("invoiced=75")
		})
	}
}

func TestProratedUpgradeSplitsRevenueByPlan(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"acme,basic,2026-04-01,, acme,plus,2026-04-21,,",
		formatZeroCostRequests("2026-04-01", "2026-04-30"),
	)
	fixture.importInvoices(
		"a,acme,30,USD,2026-04-01,2026-04-30,fee,paid",
		"b,acme,-10,USD,2026-04-21,2026-04-30,fee,paid",
		"b,acme,30,USD,2026-04-21,2026-04-30,fee,paid",
	)
	result := fixture.runReport("plans")
	result.findRow("plan", "basic").assertFields("revenue=20")
	result.findRow("plan", "plus").assertFields("revenue=30")
	fixture.runReport("shortfall").getSummary().assertFields("customers=0")
}

func TestRevenueExcludesDraftVoidAndUncollectibleInvoices(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"draft,basic,2026-04-01,, void,basic,2026-04-01,, lost,basic,2026-04-01,,",
		formatZeroCostRequests("2026-04-01", "2026-04-30"),
	)
	fixture.importInvoices(
		"a,draft,99,USD,2026-04-01,2026-04-30,,draft",
		"b,void,30,USD,2026-04-01,2026-04-30,,void",
		"c,lost,30,USD,2026-04-01,2026-04-30,,uncollectible",
	)
	result := fixture.runReport("revenue?by=customer")
	result.findRow("key", "draft").assertFields("invoiced=0 accrued=30 revenue=30")
	result.findRow("key", "void").assertFields("invoiced=0 accrued=0 revenue=0")
	result.findRow("key", "lost").assertFields("invoiced=30 written_off=-30 revenue=0")
	result.assertRowsSumToSummary("invoiced", "credits", "written_off", "accrued", "revenue")
}

func TestInvoicesWithoutPlansDefineRevenueOnlyForInvoicedMonths(t *testing.T) {
	fixture := newFixture(
		t,
		"",
		"",
		formatZeroCostRequests("2026-03-01", "2026-04-30"),
		formatRequestWithCost("2026-03-05", "acme", 1),
		formatRequestWithCost("2026-04-05", "acme", 2),
		formatRequestWithCost("2026-04-05", "visitor", 3),
	)
	fixture.importInvoices("a,acme,50,USD,2026-04-01,2026-04-30,,", "b,idle,20,USD,2026-04-01,2026-04-30,,")
	aprilReport := fixture.runReport("customers?from=2026-04")
	aprilReport.findRow("customer_id", "acme").assertFields("revenue=50 margin=48")
	aprilReport.findRow("customer_id", "idle").assertFields("revenue=20 margin=20")
	aprilReport.findRow("customer_id", "visitor").assertFields("revenue=0 margin=-3")
	aprilReport.assertNotice("undefined_plans", false)
	marchReport := fixture.runReport("plans?to=2026-03")
	marchReport.getSummary().assertFields("revenue=null")
	marchReport.assertNotice("undefined_plans", true)
}

func TestRevenueIsUnknownWithoutExchangeRate(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"acme,basic,2026-04-01,, tokyo,basic,2026-04-01,,",
		formatZeroCostRequests("2026-04-01", "2026-04-30"),
	)
	fixture.importInvoices("a,acme,30,USD,2026-04-01,2026-04-30,,", "b,tokyo,4500,JPY,2026-04-01,2026-04-30,,")
	result := fixture.runReport("customers")
	result.findRow("customer_id", "acme").assertFields("revenue=30")
	result.findRow("customer_id", "tokyo").assertFields("revenue=null")
	text := result.findElement("notices", "code", "missing_rate").
		getPath("text").
		getText()
	if !strings.Contains(text, "JPY to USD on or before 2026-04-01") {
		t.Errorf("the notice does not name the rate: %s", text)
	}
	fixture.runReport("plans").getSummary().assertFields("revenue=null margin=null margin_rate=null")
	fixture.importFile("rates.csv", "date,from,to,rate\n2026-04-01,USD,JPY,150\n2026-04-15,USD,JPY,100\n")
	fixture.runReport("plans").getSummary().assertFields("revenue=60")
}

func TestShortfallIsClassifiedByCause(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"fine,basic,2026-01-01,, cheap,plus,2026-01-01,2026-01-31, skipped,basic,2026-01-01,, heavy,yearly,2026-01-01,,",
		formatZeroCostRequests("2026-01-01", "2026-02-01", "2026-03-31"),
		formatRequestWithCost("2026-01-10", "heavy", 25),
		formatRequestWithCost("2026-03-10", "heavy", 50),
	)
	fixture.importInvoices(
		"f1,fine,30,USD,2026-01-01,2026-01-31,,",
		"f2,fine,30,USD,2026-02-01,2026-02-28,,",
		"f3,fine,30,USD,2026-03-01,2026-03-31,,",
		"c1,cheap,60,USD,2026-01-01,2026-01-31,,",
		"s1,skipped,30,USD,2026-01-01,2026-01-31,,",
		"h1,heavy,1200,USD,2026-01-01,2026-12-31,fee,",
	)
	result := fixture.runReport("shortfall")
	result.findRow("customer_id", "cheap").assertFields("underbilled=30 shortfall=30")
	result.findRow("customer_id", "skipped").assertFields("uninvoiced_fees=30 shortfall=30")
	// March's overage is not due yet.
	result.findRow("customer_id", "heavy").assertFields("uninvoiced_usage=30 shortfall=30")
	result.getSummary().assertFields("customers=3 shortfall=90")
}

func TestScenarioAppliesDeltaToInvoicedRevenue(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"acme,basic,2026-04-01,,",
		formatZeroCostRequests("2026-04-01", "2026-04-30"),
		formatRequestWithCost("2026-04-10", "acme", 5),
	)
	fixture.importInvoices("a,acme,24,USD,2026-04-01,2026-04-30,,")
	fixture.importFile("costs.yaml", "payment_fees: {percent: 10}\nmonthly_costs: [{name: Search, amount: 7}]\n")
	fixture.runScenario("", "{}").
		getSummary().
		assertFields("baseline_revenue=24 revenue=24 baseline_cogs=14.4 cogs=14.4")
	fixture.runScenario("", "plans: [{name: basic, monthly_fee: 40}]").getSummary().assertFields("revenue=34 cogs=15.4")
	fixture.runScenario("", "plans: [{name: basic, monthly_fee: 30, trial_days: 10}]").
		getSummary().
		assertFields("revenue=14 cogs=13.4")
	fixture.runScenario("", "{plans: [{name: basic, monthly_fee: 40}], assume: {churn_percent: 100}}").
		getSummary().
		assertFields("revenue=0 cogs=7")
}

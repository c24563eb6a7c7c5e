package integration

import (
	"strings"
	"testing"
	"time"
)

const periodInvoiceHeader = "id,customer_id,amount,currency,period_start,period_end,issued,kind\n"

// newProPlanFixture creates a fixture with customer ann on a $310 monthly plan from January 2026 and usage through
// lastDay.
func newProPlanFixture(t *testing.T, lastDay string) *workspaceFixture {
	return newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 310}]",
		"ann,pro,2026-01-01,,1",
		formatRequestWithCost("2026-01-01", "ann", 1),
		formatRequestWithCost("2026-02-10", "ann", 1),
		formatRequestWithCost("2026-03-01", "ann", 1),
		formatRequestWithCost(lastDay, "ann", 1),
	)
}

func TestInvoicePeriodFormatsResolveToSameMonth(t *testing.T) {
	t.Parallel()
	for _, period := range []string{
		"2026-02-01,2026-02-28", "2026-02,2026-02", "Feb-26,Feb-26", "2026-02-01 00:00:00,2026-02-28 00:00:00",
		"2026-02-01 00:00:00,2026-02-28 23:59:59", "2026-02-01 00:00,2026-02-28 23:59", "2026-02-01T00:00:00Z,2026-02-28T23:59:59.999Z",
		"2026-02-01 00:00:00,2026-03-01 00:00:00", "2026-02-01T00:00:00Z,2026-03-01T00:00:00Z",
	} {
		fixture := newProPlanFixture(t, "2026-03-31")
		fixture.importFile("invoices.csv", periodInvoiceHeader+"i1,ann,280,USD,"+period+",,\n")
		fixture.runReport("invoices").
			findRow("invoice", "i1").
			assertFields("period_start=2026-02-01 period_end=2026-02-28")
		fixture.runReport("revenue").getSummary().assertFields("invoiced=280 accrued=620")
	}
}

func TestStandaloneCreditDoesNotReplaceFee(t *testing.T) {
	t.Parallel()
	fixture := newProPlanFixture(t, "2026-03-31")
	fixture.importFile(
		"invoices.csv",
		periodInvoiceHeader+"i1,ann,310,USD,2026-01-01,2026-01-31,,\ni2,ann,310,USD,2026-02-01,2026-02-28,,\n"+
			"c1,ann,-14,USD,2026-02-01,2026-02-28,,\nc2,ann,-20,USD,,,2026-03-01,\ni3,ann, $ -   ,USD,,,2026-03-01,one_off\n",
	)
	result := fixture.runReport("revenue")
	result.findRow("key", "2026-02").assertFields("revenue=296")
	result.findRow("key", "2026-03").assertFields("revenue=290")
	fixture.runReport("shortfall").getSummary().assertFields("shortfall=0")
}

func TestProjectionCountsOneOffInvoiceOnce(t *testing.T) {
	t.Parallel()
	fixture := newProPlanFixture(t, "2026-04-05")
	fixture.importFile(
		"invoices.csv",
		periodInvoiceHeader+"i1,ann,250,USD,2026-04-01,2026-04-30,,fee\ni2,ann,1000,USD,,,2026-04-02,one_off\n"+
			"i3,ann,60,USD,2026-04-01,2026-05-30,,one_off\n",
	)
	fixture.runReport("projection").getSummary().getPath("revenue.projected").assertNear(newRat(250 + 1000 + 30))
}

func TestUnchangedAnnualInvoiceHasNoPriceEffect(t *testing.T) {
	t.Parallel()
	for _, subscription := range []string{"", "ann,yearly,2026-01-01,,1"} {
		fixture := newFixture(
			t,
			"plans: [{name: yearly, annual_fee: 3650}]",
			subscription,
			formatRequestWithCost("2026-02-01", "ann", 1),
			formatRequestWithCost("2026-03-31", "ann", 1),
		)
		fixture.importFile("invoices.csv", periodInvoiceHeader+"i1,ann,3650,USD,2026-01-01,2026-12-31,,\n")
		result := fixture.runReport("bridge")
		result.findRow("step", "calendar").getPath("revenue_effect").assertNear(newRat(3 * 10))
		result.findRow("step", "price").getPath("revenue_effect").assertNear(newRat(0))
	}
}

func TestValuesDerivedFromUnconvertedInvoiceAreUnknown(t *testing.T) {
	t.Parallel()
	fixture := newProPlanFixture(t, "2026-03-31")
	fixture.importFile("costs.yaml", "payment_fees: {percent: 3}\n")
	fixture.importFile("invoices.csv", periodInvoiceHeader+"i1,ann,100,EUR,2026-01-01,2026-01-31,,\n")
	fixture.runReport("plans").findRow("plan", "pro").assertFields("revenue=null margin_rate_p50=null")
	fixture.runReport("invoices").findRow("invoice", "i1").assertFields("payment_fees=null")
}

func TestCloseMonthRejectsUnconvertedCost(t *testing.T) {
	t.Parallel()
	fixture := newProPlanFixture(t, "2026-03-31")
	fixture.Now = func() time.Time { return newDate(2026, time.May, 3) }
	fixture.importFile("costs.csv", "month,name,amount,currency\n2026-03,GPUs,4200,EUR\n")
	_, err := fixture.MonthCloser.CloseMonth(t.Context(), "kim", march2026)
	if err == nil ||
		!strings.Contains(err.Error(), "EUR to USD") {
		t.Errorf("closing gave %v", err)
	}
	fixture.mustCloseMonth(march2026 - 1)
	fixture.importFile("rates.csv", "date,from,to,rate\n2026-03-01,EUR,USD,1.5\n")
	fixture.mustCloseMonth(march2026)
	fixture.runReport("cogs" + marchQuery).getSummary().assertFields("monthly_costs=6300")
}

func TestVoidCycleProjectionIsClampedAtZero(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 100}]",
		"ann,pro,2026-03-15,,1",
		formatRequestWithCost("2026-04-01", "ann", 1),
		formatRequestWithCost("2026-05-08", "ann", 1),
	)
	fixture.importFile(
		"invoices.csv",
		"id,customer_id,amount,period_start,period_end,status\ni1,ann,100,2026-04-15,2026-05-14,void\n",
	)
	fixture.runReport("projection").getSummary().getPath("revenue.projected").assertNear(newRat(0))
}

func TestScenarioRevenueIsClampedAtZero(t *testing.T) {
	t.Parallel()
	fixture := newProPlanFixture(t, "2026-03-31")
	fixture.importFile(
		"invoices.csv",
		"id,customer_id,amount,period_start,period_end,status\ni1,ann,310,2026-01-01,2026-01-31,uncollectible\ni2,ann,60,2026-02-01,2026-02-28,paid\n",
	)
	// January's revenue is 0 at any price because its invoice is uncollectible. February retains its discount of 250.
	fixture.runScenario("", "plans: [{name: pro, monthly_fee: 100}]").
		getSummary().
		assertFields("baseline_revenue=370 revenue=100")
	fixture.runScenario("", "plans: [{name: pro, monthly_fee: 400}]").getSummary().assertFields("revenue=550")
}

package integration

import (
	"fmt"
	"testing"
	"time"
)

func TestCompletedMonthIsAllocatedFullMonthlyCost(t *testing.T) {
	fixture := newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 31}\n",
		"ann,pro,2026-03-01,2026-03-20,1",
		formatRequestWithCost("2026-03-01", "ann", 1),
		formatRequestWithCost("2026-03-20", "ann", 1),
	)
	fixture.importFile("costs.yaml", "monthly_costs:\n  - {name: GPUs, amount: 310}\n")
	fixture.runReport("cogs" + marchQuery).getSummary().assertFields("monthly_costs=200")
	aprilImportID := fixture.importFile("april.jsonl", formatRequestWithCost("2026-04-02", "bob", 1))
	fixture.runReport("cogs" + marchQuery).getSummary().assertFields("monthly_costs=310")
	_, err := fixture.History.UndoImport(t.Context(), aprilImportID)
	fixture.requireNoError(err)
	fixture.runReport("cogs" + marchQuery).getSummary().assertFields("monthly_costs=200")
}

func TestMarkingCustomerInternalRestatesClosedMonth(t *testing.T) {
	fixture, _ := newClosedMonthFixture(t)
	fixture.importFile("costs.yaml", "internal: {customers: [bob]}\n")
	fixture.runReport("plans" + marchQuery).getSummary().assertFields("revenue=200 cogs=40")
	fixture.runReport("restatements").getSummary().assertFields("revenue_change=-100 cogs_change=-30")
	fixture.runReport("plans" + marchQuery + "&customer=bob").getSummary().assertFields("revenue=100 cogs=30")
	fixture.runReport("restatements?customer=bob").getSummary().assertFields("revenue_change=-100 cogs_change=-30")
}

func TestBreakEvenIncludesPaymentFees(t *testing.T) {
	fixture := newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 20}\n",
		"ann,pro,2026-03-01,,1",
		formatRequestWithCost("2026-03-01", "ann", 1),
	)
	fixture.importFile("costs.yaml", "payment_fees: {percent: 3, fixed: 0.4}\n")
	fixture.runReport("plans").findRow("plan", "pro").assertFields("break_even_cost=19")
}

func TestStaleExchangeRatesOfInvoicesAndCostsProduceNotices(t *testing.T) {
	fixture := newFixture(t, "", "", formatZeroCostRequests("2026-01-01", "2026-02-10", "2026-03-31"))
	fixture.importFile("rates.csv", "date,from,to,rate\n2026-01-01,EUR,USD,1.2\n2026-01-01,GBP,USD,1.3\n")
	const header = "id,customer_id,amount,currency,period_start,period_end\n"
	fixture.importFile("year.csv", header+"i1,ann,365,EUR,2026-01-01,2026-12-31\n")
	fixture.assertCurrencyNotices("") // The rate was current on the date on which the amount is converted.
	fixture.importFile("march.csv", header+"i2,bob,31,EUR,2026-03-01,2026-03-31\n")
	fixture.assertCurrencyNotices("", "EUR to USD of 2026-01-01 is still used on 2026-03-01")
	fixture.assertCurrencyNotices("to=2026-02")
	fixture.importFile("costs.csv", "month,name,amount,currency\n2026-02,GPUs,10,GBP\n")
	fixture.assertCurrencyNotices("to=2026-02", "GBP to USD of 2026-01-01")
}

func TestMonthlyBillForUnpricedModelIsNotMissingTraffic(t *testing.T) {
	fixture := newFixture(
		t,
		"",
		"",
		formatZeroCostRequests("2026-03-01", "2026-03-31"),
		formatRequest("2026-03-10", "a", "mystery", 3100, 0, formatProviderField("openai")),
	)
	fixture.mustImportBill(
		"date,provider,model,amount,uncached_input_tokens,output_tokens\n2026-03,openai,mystery,31,3100,0\n2026-03,openai,absent,62,3100,0\n",
		"",
	)
	result := fixture.runReport("reconciliation?by=model")
	result.findRow("key", "mystery").assertFields("missing_traffic=0 difference=31")
	result.findRow("key", "absent").assertFields("missing_traffic=62")
}

func TestMonthlyTotalOnSingleDateCountsOnce(t *testing.T) {
	for bill, expected := range map[string]string{
		"date,provider,amount\n2026-03-01,openai,44\n":                       "cogs=44",
		"date,provider,amount\n2026-03-31,openai,44\n":                       "cogs=44",
		"date,provider,amount\n2026-03-04,openai,44\n":                       "cogs=44",
		"date,provider,amount\n2026-03-01,openai,12\n":                       "cogs=42",
		"date,end,provider,amount\n2026-03-01,2026-03-01,openai,44\n":        "cogs=74",
		"date,provider,amount\n2026-03-01,openai,44\n2026-03-10,openai,10\n": "cogs=74",
	} {
		fixture := newFixture(
			t,
			"",
			"",
			formatRequestWithCost("2026-03-01", "a", 10, formatProviderField("openai")),
			formatRequestWithCost("2026-03-10", "a", 10, formatProviderField("openai")),
			formatRequestWithCost("2026-03-20", "a", 10, formatProviderField("openai")),
			formatRequestWithCost("2026-03-31", "a", 10, formatProviderField("openai")),
		)
		fixture.mustImportBill(bill, "")
		fixture.runReport("plans").getSummary().assertFields(expected)
		fixture.runReport("reconciliation").assertNotice("month_on_one_day", expected == "cogs=44")
	}
}

func TestMultiFileBillExportIsSummed(t *testing.T) {
	const dayColumns = "1772323200,1772409600," // 2026-03-01
	fixture := newFixture(t, "", "", formatZeroCostRequests("2026-03-01"))
	assertSummaryAfterImport := func(expected string, files ...string) {
		t.Helper()
		for _, file := range files {
			fixture.mustImportBill(file, "")
		}
		fixture.runReport("reconciliation").getSummary().assertFields(expected)
	}
	inputRow := dayColumns + "3,usd,\"gpt-5, input\",p\n"
	outputRow := dayColumns + "4,usd,\"gpt-5, output\",p\n"
	assertSummaryAfterImport("billed_cost=7", openAICostsHeader+inputRow, openAICostsHeader+outputRow)
	assertSummaryAfterImport("billed_cost=7", openAICostsHeader+outputRow, openAICostsHeader+inputRow)
	assertSummaryAfterImport("billed_cost=9", openAICostsHeader+dayColumns+"5,usd,\"gpt-5, input\",p\n")
	assertSummaryAfterImport("billed_cost=7", openAICostsHeader+inputRow+outputRow)
	// The same day, without line items.
	assertSummaryAfterImport("billed_cost=8", openAICostsHeader+dayColumns+"8,usd,,p\n")

	assertSummaryAfterImport(
		"billed_cost=11",
		consoleCostsHeader+"2026-03-01,Claude Haiku 4.5,Default,message,output,1,token\n",
		consoleCostsHeader+"2026-03-01,Claude Opus 4.5,Default,message,output,2,token\n",
	)
	formatUsagePage := func(from, until string, tokens int) string {
		return fmt.Sprintf(
			`{"data":[{"starting_at":"2026-03-%s:00:00Z","ending_at":"2026-03-%s:00:00Z","results":[{"model":%q,"uncached_input_tokens":%d,"output_tokens":0}]}]}`,
			from,
			until,
			haikuModelID,
			tokens,
		)
	}
	assertSummaryAfterImport(
		"billed_input_tokens=30",
		formatUsagePage("01T00", "01T01", 10),
		formatUsagePage("01T01", "01T02", 20),
		formatUsagePage("01T00", "01T01", 10),
	)
	assertSummaryAfterImport("billed_input_tokens=35", formatUsagePage("01T00", "02T00", 35))
}

func TestDashboardRenewalBillsFeeInAdvanceAndUsageInArrears(t *testing.T) {
	const invoices = `id,Customer,Subscription,Status,Currency,Total,Date (UTC),Period Start (UTC),Period End (UTC),Minimum Line Item Period Start (UTC),Maximum Line Item Period End (UTC)
in_1,ann,sub_1,paid,usd,30.00,2026-03-01 00:00,2026-03-01 00:00,2026-03-01 00:00,2026-03-01 00:00,2026-04-01 00:00
in_2,ann,sub_1,paid,usd,50.00,2026-04-01 00:00,2026-03-01 00:00,2026-04-01 00:00,2026-03-01 00:00,2026-05-01 00:00
`
	usageLog := formatZeroCostRequests("2026-03-01", "2026-04-30") + formatRequestWithCost(
		"2026-03-10",
		"ann",
		10,
	) + formatRequestWithCost("2026-04-10", "ann", 4)
	fixture := newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 30, usage: [{meter: cost, price: 2}]}\n",
		"ann,pro,2026-03-01,,1",
		usageLog,
	)
	fixture.importFile("invoices.csv", invoices)
	revenue := fixture.runReport("revenue")
	revenue.findRow("key", "2026-03").assertFields("invoiced=50 accrued=0")
	revenue.findRow("key", "2026-04").assertFields("invoiced=30 accrued=8")
	fixture.runReport("shortfall").getSummary().assertFields("shortfall=0")

	fixture = newFixture(t, "", "", usageLog)
	fixture.importFile("invoices.csv", invoices)
	revenue = fixture.runReport("revenue")
	revenue.findRow("key", "2026-03").assertFields("revenue=30")
	revenue.findRow("key", "2026-04").assertFields("revenue=50")
}

func TestPaymentForOtherStripeInvoiceIsNotMatched(t *testing.T) {
	fixture := newFixture(t, "", "", formatZeroCostRequests("2026-03-01", "2026-04-30"))
	fixture.importFile(
		"invoices.csv",
		"id,Customer,Status,Currency,Total,Date (UTC)\nin_1,ann,paid,usd,30.00,2026-03-01 00:00\n",
	)
	fixture.importFile(
		"payments.csv",
		"id,Created date (UTC),Amount,Currency,Status,Customer ID,Invoice ID\nch_2,2026-04-01 01:00,30.00,usd,Paid,ann,in_2\n",
	)
	fixture.runReport("revenue").getSummary().assertFields("invoiced=60")
}

func TestOneOffInvoiceItemDoesNotReplaceUsageRevenue(t *testing.T) {
	for description, expected := range map[string]string{
		"Onboarding workshop": "revenue=520",
		"March overage":       "revenue=500",
	} {
		fixture := newFixture(
			t,
			"plans:\n  - {name: api, usage: [{meter: cost, price: 2}]}\n",
			"ann,api,2026-03-01,,1",
			formatZeroCostRequests("2026-03-01", "2026-03-31"),
			formatRequestWithCost("2026-03-10", "ann", 10),
		)
		fixture.importFile(
			"invoice.json",
			fmt.Sprintf(
				`{"object":"invoice","id":"in_1","customer":"ann","status":"paid","currency":"usd","total":50000,"created":%[3]d,
			"lines":{"data":[{"type":"invoiceitem","amount":50000,"description":%[1]q,"period":{"start":%[2]d,"end":%[3]d}}]}}`,
				description,
				newDate(2026, time.March, 1).Unix(),
				newDate(2026, time.April, 1).Unix(),
			),
		)
		fixture.runReport("revenue").getSummary().assertFields(expected)
	}
}

func TestImportParsesSpreadsheetMonthAndAmountFormats(t *testing.T) {
	fixture := newFixture(t, "", "", formatZeroCostRequests("2026-03-01", "2026-04-30"))
	fixture.importFile("rates.csv", "date,from,to,rate\n2026-03-01,EUR,USD,1.25\n")
	fixture.importFile(
		"costs.csv",
		"month,name,amount\nMar-26,A,€100\nMarch 2026,B,$20\n03/2026,C,3\n2026-03-01,D,0.5\n",
	)
	fixture.mustImportBill("date,provider,amount\nMar-26,openai,62\n", "")
	cogs := fixture.runReport("cogs")
	cogs.findRow("key", "2026-03").assertFields("monthly_costs=148.5 unreconciled=62")
	cogs.findRow("key", "2026-04").assertFields("cogs=0")
	fixture.runReport("reconciliation?by=day").findRow("key", "2026-03-26").assertFields("billed_cost=2")
}

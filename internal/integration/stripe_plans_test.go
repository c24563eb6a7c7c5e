package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// parseUnixDay returns the Unix time of day, given as MM-DD in 2026.
func parseUnixDay(day string) int64 {
	timestamp, err := time.Parse(time.DateOnly, "2026-"+day)
	if err != nil {
		panic(err)
	}
	return timestamp.Unix()
}

// formatProPrice returns a Stripe monthly price object for the product Pro.
func formatProPrice(cents int64, extraFields string) string {
	return fmt.Sprintf(
		`{"id":"price_%d","object":"price","currency":"usd","unit_amount":%[1]d,"product":{"id":"prod_1","name":"Pro"},`+
			`"recurring":{"interval":"month","interval_count":1,"usage_type":"licensed"}%s}`,
		cents,
		extraFields,
	)
}

// formatStripeSubscription returns a Stripe subscription object whose current period is [from, until).
func formatStripeSubscription(customer, price, start, from, until, extraFields string) string {
	return fmt.Sprintf(
		`{"id":"sub_%s","object":"subscription","customer":%[1]q,"status":"active","start_date":%[3]d,"billing_cycle_anchor":%[3]d,`+
			`"items":{"data":[{"quantity":1,"price":%[2]s,"current_period_start":%[4]d,"current_period_end":%[5]d}]}%[6]s}`+"\n",
		customer,
		price,
		parseUnixDay(start),
		parseUnixDay(from),
		parseUnixDay(until),
		extraFields,
	)
}

// formatCycleInvoice returns a Stripe invoice for a formatProPrice price of cents, which includes taxCents of tax.
func formatCycleInvoice(customer, from, until string, cents, taxCents int64) string {
	return fmt.Sprintf(
		`{"id":"in_%[1]s%[2]d","object":"invoice","customer":%[1]q,"subscription":"sub_%[1]s","status":"paid","currency":"usd","created":%[2]d,`+
			`"total":%[4]d,"total_excluding_tax":%[6]d,"lines":{"data":[{"amount":%[4]d,"quantity":1,"price":"price_%[4]d","period":{"start":%[2]d,"end":%[3]d},`+
			`"taxes":[{"amount":%[5]d,"tax_behavior":"inclusive"}]}]}}`+"\n",
		customer,
		parseUnixDay(from),
		parseUnixDay(until),
		cents,
		taxCents,
		cents-taxCents,
	)
}

const (
	subscriptionColumns = "id,Customer ID,Plan,Product,Currency,Interval,Amount,Status,Start Date (UTC),Current Period Start (UTC)"
	invoiceColumns      = "id,Customer,Subscription,Status,Currency,Total,Date (UTC),Period Start (UTC),Period End (UTC)," +
		"Minimum Line Item Period Start (UTC),Maximum Line Item Period End (UTC)"
)

// formatSubscriptionRow returns a dashboard export row for customer ann, subscribed since 1 March, whose current
// period begins on cycleStart.
func formatSubscriptionRow(product string, dollars int, cycleStart string) string {
	return fmt.Sprintf(
		"\nsub_ann,ann,price_%s,%[1]s,usd,month,%d,active,2026-03-01 00:00,2026-%s 00:00",
		product,
		dollars,
		cycleStart,
	)
}

// formatInvoiceRow returns a dashboard export row for an invoice issued at the end of its period. days holds the
// invoice period's start and end, then the line items' start and end.
func formatInvoiceRow(subscription string, dollars int, days string) string {
	timestamps := strings.Fields(days)
	for i, day := range timestamps {
		timestamps[i] += " 00:00"
		if len(day) == len("01-01") {
			timestamps[i] = "2026-" + timestamps[i]
		}
	}
	return fmt.Sprintf(
		"\nin_%s%s,ann,%[1]s,paid,usd,%[3]d,%[4]s,%[5]s",
		subscription,
		timestamps[1][:10],
		dollars,
		timestamps[1],
		strings.Join(timestamps, ","),
	)
}

func newMarchToMayFixture(t *testing.T) *workspaceFixture {
	return newFixture(
		t,
		"",
		"",
		formatZeroCostRequests("2026-03-01", "2026-05-31"),
		formatRequestWithCost("2026-04-15", "ann", 1),
	)
}

// assertMonthlyRevenue compares the revenue of consecutive months from March 2026 with the whitespace-separated
// amounts.
func (f *workspaceFixture) assertMonthlyRevenue(amounts string) {
	f.t.Helper()
	result := f.runReport("revenue")
	for i, amount := range strings.Fields(amounts) {
		result.findRow("key", fmt.Sprintf("2026-%02d", 3+i)).assertFields("revenue=" + amount)
	}
}

func TestInclusiveTaxIsExcludedFromFee(t *testing.T) {
	taxInclusivePrice := formatProPrice(12500, `,"tax_behavior":"inclusive"`)
	formatSubscription := func(price, extraFields string) string {
		return formatStripeSubscription("ann", price, "03-01", "05-01", "06-01", extraFields)
	}
	invoices := formatCycleInvoice("ann", "03-01", "04-01", 12500, 2500) + formatCycleInvoice(
		"ann",
		"04-01",
		"05-01",
		12500,
		2500,
	)
	const taxRatesField = `,"default_tax_rates":[{"inclusive":true,"percentage":20},{"inclusive":true,"percentage":5},{"inclusive":false,"percentage":7}]`
	for name, files := range map[string][]string{
		"by invoices": {formatSubscription(taxInclusivePrice, "") + invoices},
		"by the account's default": {
			formatSubscription(formatProPrice(12500, ""), `,"automatic_tax":{"enabled":true}`) + invoices,
		},
		"by the subscription's own": {formatSubscription(formatProPrice(12500, ""), taxRatesField)},
		"by an item's own": {
			formatSubscription(formatProPrice(12500, "")+`,"tax_rates":[{"inclusive":true,"percentage":25}]`, `,"default_tax_rates":[{"inclusive":true,"percentage":10}]`),
		},
		"by the dashboard": {
			subscriptionColumns + formatSubscriptionRow("Pro", 125, "05-01"),
			invoiceColumns + ",Subtotal,Tax" + formatInvoiceRow("sub_ann", 125, "03-01 03-01 03-01 04-01") + ",125,25",
		},
		"by a total's tax": {
			formatSubscription(taxInclusivePrice, ""),
			invoiceColumns + ",Tax" + formatInvoiceRow("sub_ann", 125, "03-01 03-01 03-01 04-01") + ",25",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newMarchToMayFixture(t)
			for _, file := range files {
				fixture.importFile("export", file)
			}
			fixture.reopenWorkspace()
			fixture.assertMonthlyRevenue("100 100 100")
			fixture.runReport("shortfall").getSummary().assertFields("shortfall=0")
			fixture.runReport("plans").findRow("plan", "Pro").assertFields("break_even_cost=100")
			fixture.runScenario("to=2026-04", "plans: [{name: Pro, monthly_fee: 110}]").
				getSummary().
				assertFields("revenue=220")
		})
	}
}

func TestInclusiveTaxIsComputedPerCustomer(t *testing.T) {
	fixture := newMarchToMayFixture(t)
	price := formatProPrice(12500, `,"tax_behavior":"inclusive"`)
	var subscriptions string
	for _, id := range []string{"ann", "bob", "new", "untaxed", "german"} {
		subscriptions += formatStripeSubscription(
			id,
			price,
			"03-01",
			"05-01",
			"06-01",
			`,"automatic_tax":{"enabled":true}`,
		)
	}
	fixture.importFile("subscriptions.jsonl", subscriptions)
	fixture.runReport("revenue?by=customer").findRow("key", "ann").assertFields("revenue=null")

	fixture.importFile(
		"invoices.jsonl",
		formatCycleInvoice("ann", "03-01", "04-01", 12500, 2500)+formatCycleInvoice(
			"bob",
			"03-01",
			"04-01",
			12500,
			2500,
		)+
			formatCycleInvoice("untaxed", "03-01", "04-01", 12500, 0)+formatCycleInvoice(
			"german",
			"03-01",
			"04-01",
			12500,
			1996,
		),
	)
	mayReport := fixture.runReport("revenue?by=customer&from=2026-05")
	doubledFeeResult := fixture.runScenario("from=2026-05", "plans: [{name: Pro, monthly_fee: 200}]")
	for id, expected := range map[string]string{"ann": "100", "new": "100", "untaxed": "125", "german": "12500/119"} {
		mayReport.findRow("key", id).assertFields("revenue=" + expected)
		doubledFeeResult.findRow("customer_id", id).
			getPath("revenue").
			assertNear(multiplyRat(mustParseRat(expected), newRat(2)))
	}
	fixture.runReport("shortfall").getSummary().assertFields("underbilled=0")
}

func TestDashboardRenewalAllocatesProrationToAffectedDays(t *testing.T) {
	// The $100 plan changes on 16 April, so the renewal invoice includes half of the fee difference.
	for name, testCase := range map[string]struct {
		exportCycles []string
		fee, total   int
		expected     string
	}{
		"a negative total": {
			exportCycles: []string{"04-01", "05-01"},
			fee:          20,
			total:        -20,
			expected:     "100 60 20",
		},
		"a total below the fee": {
			exportCycles: []string{"04-01", "05-01"},
			fee:          80,
			total:        70,
			expected:     "100 90 80",
		},
		"an upgrade": {
			exportCycles: []string{"04-01", "05-01"},
			fee:          200,
			total:        250,
			expected:     "100 150 200",
		},
		"an export in that cycle": {
			exportCycles: []string{"03-01", "04-01"},
			fee:          80,
			total:        70,
			expected:     "100 90 80",
		},
		"no export of the old plan": {exportCycles: []string{"", "05-01"}, fee: 80, total: 70, expected: "100 90 80"},
		"a discount, with no change": {
			exportCycles: []string{"", "05-01"},
			fee:          100,
			total:        50,
			expected:     "100 100 50",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newMarchToMayFixture(t)
			if testCase.exportCycles[0] != "" {
				fixture.importFile(
					"before.csv",
					subscriptionColumns+formatSubscriptionRow("Old", 100, testCase.exportCycles[0]),
				)
			}
			fixture.importFile(
				"after.csv",
				subscriptionColumns+formatSubscriptionRow("New", testCase.fee, testCase.exportCycles[1]),
			)
			fixture.importFile(
				"invoices.csv",
				invoiceColumns+formatInvoiceRow("sub_ann", 100, "03-01 03-01 03-01 04-01")+
					formatInvoiceRow(
						"sub_ann",
						100,
						"03-01 04-01 04-01 05-01",
					)+formatInvoiceRow("sub_ann", testCase.total, "04-01 05-01 04-16 06-01"),
			)
			fixture.assertMonthlyRevenue(testCase.expected)
			fixture.runReport("shortfall?to=2026-04").getSummary().assertFields("shortfall=0")
		})
	}
}

func TestZeroTotalRenewalCanContainDowngrade(t *testing.T) {
	fixture := newMarchToMayFixture(t)
	fixture.importFile("subscriptions.csv", subscriptionColumns+formatSubscriptionRow("Basic", 30, "05-01"))
	fixture.importFile("invoices.csv", invoiceColumns+formatInvoiceRow("sub_ann", 90, "03-01 03-01 03-01 04-01")+
		formatInvoiceRow(
			"sub_ann",
			90,
			"03-01 04-01 04-01 05-01",
		)+formatInvoiceRow("sub_ann", 0, "04-01 05-01 04-16 06-01"))
	fixture.assertMonthlyRevenue("90 60 30")
}

func TestScheduledCancellationEndsProjectedFee(t *testing.T) {
	formatSubscription := func(extraFields string) string {
		return formatStripeSubscription("ann", formatProPrice(3100, ""), "03-01", "05-01", "05-15", extraFields)
	}
	formatExport := func(columns, values string) string {
		return subscriptionColumns + columns + formatSubscriptionRow("3100", 31, "05-01") + values
	}
	const cancellationColumns = ",Current Period End (UTC),Canceled At (UTC)"
	fixture := newFixture(
		t,
		"",
		"",
		formatZeroCostRequests("2026-03-01", "2026-05-08"),
		formatRequestWithCost("2026-05-02", "ann", 1),
	)
	// Revenue in May is $1 per day.
	for i, step := range []struct {
		export   string
		expected int
	}{
		{formatSubscription(`,"cancel_at_period_end":true`), 14},
		{formatSubscription(`,"cancel_at":null,"cancel_at_period_end":false`), 31},
		{formatSubscription(fmt.Sprintf(`,"cancel_at":%d`, parseUnixDay("05-21"))), 20},
		{formatExport("", ""), 20},
		{formatExport(cancellationColumns, ",2026-05-15 00:00,"), 31},
		{formatExport(cancellationColumns, ",2026-05-15 00:00,2026-05-03 09:00"), 14},
		{formatExport(",Current Period End (UTC),Cancel At Period End", ",2026-05-15 00:00,false"), 31},
		{formatExport(",Cancel At (UTC)", ",2026-05-11 00:00"), 10},
		{formatCycleInvoice("ann", "06-01", "07-01", 3100, 0), 31},
	} {
		t.Log("step", i)
		fixture.importFile("export", step.export)
		fixture.runReport("projection").getSummary().getPath("revenue.projected").assertNear(newRat(step.expected))
	}
}

func TestDashboardInvoiceKindIsInferredFromSubscription(t *testing.T) {
	annualPrice := strings.Replace(formatProPrice(36500, ""), "month", "year", 1)
	const meteredPrice = `{"id":"price_calls","object":"price","currency":"usd","unit_amount":3100,"metadata":{"tokenmargin_meter":"requests"},` +
		`"recurring":{"interval":"month","interval_count":1,"usage_type":"metered"}}`
	subscriptions := formatStripeSubscription("ann", annualPrice, "03-01", "03-01", "12-31", "") +
		strings.Replace(
			formatStripeSubscription("ann", meteredPrice, "03-01", "05-01", "06-01", ""),
			"sub_ann",
			"sub_calls",
			1,
		)
	invoices := invoiceColumns + formatInvoiceRow("sub_ann", 365, "03-01 03-01 03-01 2027-03-01") + formatInvoiceRow(
		"sub_calls",
		31,
		"03-01 04-01 03-01 04-01",
	)
	for _, files := range [][]string{{subscriptions, invoices}, {invoices, subscriptions}} {
		fixture := newMarchToMayFixture(t)
		fixture.importFile(
			"usage.jsonl",
			formatRequestWithCost("2026-03-15", "ann", 1)+formatRequestWithCost("2026-05-15", "ann", 1),
		)
		fixture.importFile("first", files[0])
		fixture.importFile("second", files[1])
		fixture.assertMonthlyRevenue("62 61 62") // $1 per day, plus one $31 request in each month.
		fixture.runReport("shortfall").getSummary().assertFields("shortfall=0")
	}
}

func TestScenarioPreservesLegacyPriceInEveryMonth(t *testing.T) {
	fixture := newMarchToMayFixture(t)
	fixture.importFile(
		"stripe.jsonl",
		formatStripeSubscription("ann", formatProPrice(10000, ""), "03-01", "05-01", "06-01", "")+
			formatStripeSubscription(
				"bob",
				formatProPrice(12000, ""),
				"04-01",
				"05-01",
				"06-01",
				"",
			)+formatStripeSubscription("cy", formatProPrice(12000, ""), "04-01", "05-01", "06-01", ""),
	)
	fixture.assertMonthlyRevenue("100 340 340")
	// 3 × 100 + 2 × 2 × 150
	fixture.runScenario("", "plans: [{name: Pro, monthly_fee: 150}]").getSummary().assertFields("revenue=900")
}

func TestUsageBeforeSubscriptionDeterminesCohort(t *testing.T) {
	fixture := newFixture(
		t,
		overagePlans,
		"early,basic,2026-04-01,, prompt,basic,2026-03-05,,",
		formatZeroCostRequests("2026-03-01", "2026-04-30"),
		formatRequestWithCost("2026-03-01", "early", 1),
		formatRequestWithCost("2026-03-05", "prompt", 1),
	)
	result := fixture.runReport("cohorts")
	result.findRow("cohort", "(before the data)").assertFields("customers=1")
	result.findRow("cohort", "2026-03").assertFields("customers=1")
}

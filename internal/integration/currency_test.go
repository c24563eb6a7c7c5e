package integration

import (
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/optimize"
	"tokenmargin/internal/app"
)

// A dollar is €0.80 or ¥128 until 15 April, and €0.50 or ¥100 from the 16th.
const testExchangeRates = `date,from,to,rate
2025-04-01,EUR,USD,1.25
2025-04-01,EUR,JPY,160
2025-04-16,EUR,USD,2
2025-04-16,EUR,JPY,200
`

func (f *workspaceFixture) setReportingCurrency(currencyCode string) *workspaceFixture {
	f.t.Helper()
	f.importFile("rates.csv", testExchangeRates)
	f.requireNoError(f.ConfigEditor.SetCurrency(f.t.Context(), "", currencyCode))
	return f
}

// assertCurrencyNotices checks that there is exactly one currency notice per element of substrings, in order.
func (f *workspaceFixture) assertCurrencyNotices(query string, substrings ...string) {
	f.t.Helper()
	f.requireNoError(f.Ledger.ReadSnapshot(f.t.Context(), func(snapshot *ledger.Snapshot) error {
		scope, err := analytics.NewScope(snapshot, f.parseFilter(query))
		f.requireNoError(err)
		notices := scope.BuildCurrencyNotices()
		if len(notices) != len(substrings) {
			f.t.Fatalf("the notices are %v, expected %q", notices, substrings)
		}
		for i, substring := range substrings {
			if !strings.Contains(notices[i].Text, substring) {
				f.t.Errorf("%q does not say %q", notices[i].Text, substring)
			}
		}
		return nil
	}))
}

func (f *workspaceFixture) assertErrorContains(err error, substring string) {
	f.t.Helper()
	if err == nil || !strings.Contains(err.Error(), substring) {
		f.t.Errorf("actual %v, expected a refusal that says %q", err, substring)
	}
}

func TestCostsConvertDailyAndFeesConvertPerCycle(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30, usage: [{meter: requests, included: 1, price: 5}]}, {name: tokyo, currency: jpy, monthly_fee: 3200}]",
		"a,pro,2025-04-01,, b,tokyo,2025-04-16,,",
		formatRequestWithCost("2025-04-01", "a", 10),
		formatRequestWithCost("2025-04-30", "a", 10),
	)
	fixture.assertCurrencyNotices(
		"",
		"Revenue on tokyo is unknown until there is an exchange rate from JPY to USD on or before 2025-04-16",
	)
	fixture.runReport("customers").findRow("customer_id", "b").assertFields("revenue=null")
	fixture.runReport("customers").findRow("customer_id", "a").assertFields("revenue=35 cost=20")

	// Customer a pays $35 at the rate of 1 April. Customer b pays half of ¥3,200 at the rate of 16 April.
	for currencyCode, expected := range map[string][3]string{
		"EUR": {"revenue=28 cost=13", "revenue=8", "revenue=36 margin=23"},
		"JPY": {"revenue=4480 cost=2280", "revenue=1600", "revenue=6080 margin=3800"},
		"USD": {"revenue=35 cost=20", "revenue=16", "revenue=51 margin=31"},
	} {
		fixture.setReportingCurrency(currencyCode).reopenWorkspace()
		result := fixture.runReport("customers")
		result.findRow("customer_id", "a").assertFields(expected[0])
		result.findRow("customer_id", "b").assertFields(expected[1])
		fixture.runReport("overview").assertFields("currency=" + currencyCode)
		fixture.runReport("overview").getSummary().assertFields(expected[2])
		fixture.runScenario("", "{}").getSummary().assertFields(expected[2])
		fixture.assertCurrencyNotices("")
	}
}

func TestConvertedAmountsSumExactlyAtNonTerminatingRates(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 10}]",
		"a,pro,2025-03-20,2025-04-19,",
		formatRequest("2025-03-20", "a", "acme-large", 1234, 567),
		formatRequest("2025-04-02", "a", "acme-large", 7, 11),
		formatRequest("2025-04-30", "b", "acme-large", 13, 17),
	)
	fixture.importFile("rates.csv", "date,from,to,rate\n2025-03-20,EUR,USD,3\n2025-04-02,EUR,USD,1.0837\n")
	fixture.requireNoError(fixture.ConfigEditor.SetCurrency(t.Context(), "", "eur"))
	fixture.runReport("overview").getSummary().assertFields("revenue=3.333333333333333333")
	fixture.runReport("overview").assertRowsSumToSummary("revenue", "cost", "margin")
	fixture.runReport("usage?by=customer").assertRowsSumToSummary("cost")
	totalCost := fixture.runReport("overview").getSummary().getPath("cost")
	totalCost.assertNear(
		addRat(
			divideRat(mustParseRat("0.012207"), newRat(3)),
			divideRat(mustParseRat("0.00048"), mustParseRat("1.0837")),
		),
	)
	for _, name := range []string{"usage?by=day", "usage?by=model", "charges"} {
		fixture.runReport(name).getSummary().getPath("cost").assertEqual(totalCost.getNumber())
	}
}

func TestExchangeRateUsesWorkspaceTimeZone(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatRequestWithCost("2025-04-15T20:00:00Z", "a", 10, `"id":"late"`),
	).setReportingCurrency("EUR")
	fixture.runReport("usage").getSummary().assertFields("cost=8")
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "", "Asia/Tokyo"))
	fixture.runReport("usage").getSummary().assertFields("cost=5")
	fixture.runReport("request?id=late").assertFields("summary.cost=5 requests.0.cost=5 rows.0.rate=500")
}

func TestMissingAndStaleExchangeRatesProduceNotices(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequestWithCost("2025-04-01", "a", 10))
	fixture.assertErrorContains(
		fixture.ConfigEditor.SetCurrency(t.Context(), "", "EUR"),
		"USD to EUR on or before 2025-04-01",
	)
	fixture.setReportingCurrency("EUR")
	extraUsage := formatRequestWithCost("2025-03-30", "a", 10) + formatRequestWithCost("2025-05-21", "a", 10)
	results, err := fixture.Importer.ImportFiles(
		t.Context(),
		"more.jsonl",
		strings.NewReader(extraUsage),
		app.ImportOptions{},
	)
	fixture.requireNoError(err)
	actual := results[0].FormatSummaryLines()
	if len(actual) != 3 || !strings.Contains(actual[0], "€5.00") ||
		!strings.Contains(actual[2], "USD to EUR on or before 2025-03-30 (1 request)") {
		t.Errorf("the import says %q", actual)
	}
	fixture.runReport("usage").getSummary().assertFields("cost=13 unpriced_requests=1")
	fixture.assertCurrencyNotices(
		"",
		"Costs leave out 1 request, since providers charge in USD and there is no exchange rate from USD to EUR on or before 2025-03-30",
	)
	fixture.assertCurrencyNotices("from=2025-04")
	fixture.sendUsage(formatRequestWithCost("2025-05-22", "a", 10))
	fixture.assertCurrencyNotices("from=2025-04", "USD to EUR of 2025-04-16 is still used on 2025-05-22")

	fixture.importFile(
		"rates.csv",
		"date,from,to,rate\n2025-03-01,USD,EUR,0.9\n2025-04-01,USD,EUR,0.7\n2025-05-01,USD,EUR,0.6\n",
	)
	fixture.runReport("usage").getSummary().assertFields("cost=28 unpriced_requests=0")
	fixture.assertCurrencyNotices("")
}

func TestPlansRetainImportCurrency(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: old, monthly_fee: 20}]",
		"a,old,2025-04-01,, b,new,2025-04-01,, c,yen,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
	).setReportingCurrency("EUR")
	fixture.importFile("plans.yaml", "plans: [{name: new, monthly_fee: 20}]")
	fixture.importFile("plans.yaml", "currency: JPY\nplans: [{name: yen, monthly_fee: 1600}]")
	assertRevenues := func(revenueA, revenueB, revenueC string) {
		result := fixture.runReport("customers")
		for id, expected := range map[string]string{"a": revenueA, "b": revenueB, "c": revenueC} {
			result.findRow("customer_id", id).assertFields("revenue=" + expected)
		}
	}
	assertRevenues("16", "20", "10")
	for file, substring := range map[string]string{
		"plans: [{name: new, monthly_fee: $20}]": "add `currency: USD`",
		"plans: [{name: new, currency: euro}]":   "give a code",
	} {
		results, err := fixture.Importer.ImportFiles(
			t.Context(),
			"plans.yaml",
			strings.NewReader(file),
			app.ImportOptions{},
		)
		fixture.requireNoError(err)
		fixture.assertErrorContains(results[0].Problems.ToError(), substring)
	}
	fixture.requireNoError(fixture.ConfigEditor.SetCurrency(t.Context(), "", "USD"))
	assertRevenues("20", "25", "12.5")
}

func TestScenariosInOtherCurrencies(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30}]",
		"a,pro,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequestWithCost("2025-04-02T10:00:00Z", "a", 10),
		formatRequestWithCost("2025-04-02T11:00:00Z", "a", 10),
		formatRequestWithCost("2025-04-02T12:00:00Z", "a", 10),
	).setReportingCurrency("JPY")
	for scenario, expected := range map[string]string{
		"plans: [{name: pro, monthly_fee: 40}]":                                    "revenue=5120 cogs=3840",
		"plans: [{name: pro, currency: EUR, monthly_fee: 40}]":                     "revenue=6400",
		"{plans: [{name: max, monthly_fee: 4000}], moves: [{from: pro, to: max}]}": "revenue=4000",
		"plans: [{name: pro, usage: [{meter: cost, included: 10, price: 2}]}]":     "revenue=5120",
		"plans: [{name: pro, monthly_fee: 30, limit: {meter: cost, at: 15}}]":      "cogs=1920",
		"{exact: true, plans: [{name: pro, limit: {meter: cost, at: 15}}]}":        "cogs=2560",
		"plans: [{name: pro, monthly_fee: 30, guards: {cost_per_day: 15}}]":        "cogs=2560",
		"provider_prices: [{model: dollar, input: 500, output: 500}]":              "cogs=1920",
		"swaps: [{from: dollar, to: dime}]":                                        "cogs=384",
	} {
		result := fixture.runScenario("", scenario)
		result.location += " " + scenario
		result.assertFields("currency=JPY summary.baseline_revenue=3840 summary.baseline_cogs=3840")
		result.getSummary().assertFields(expected)
	}
	_, err := fixture.Simulator.RunScenario(
		t.Context(),
		fixture.parseFilter(""),
		fixture.parseScenario("plans: [{name: pro, currency: CHF, monthly_fee: 40}]"),
	)
	fixture.assertErrorContains(err, "CHF to JPY on or before 2025-04-01")

	// A 50% margin on $30 of cost requires $60 of revenue. The result must be in the plan's currency.
	optimum, err := optimize.FindPricing(t.Context(), fixture.Ledger,
		fixture.parseFilter("plan=pro"),
		optimize.Goal{TargetMarginRate: 0.5, MaxAffectedShare: 1},
	)
	fixture.decodeResult("optimum", optimum, err).
		assertFields("currency=USD summary.reached=true summary.margin_rate=1/2")
}

func TestLoggedCostsConvertToReportingCurrency(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30}]",
		"a,pro,2025-04-01,,",
		formatRequestWithCost("2025-04-01", "a", 1, `"id":"billed"`, `"billed_cost":10`),
		formatRequest("2025-04-30", "a", "unlisted", 1, 1, `"estimated_cost":4`),
	).setReportingCurrency("EUR")
	for _, name := range []string{"overview", "usage?by=day", "usage?by=tag:env", "charges"} {
		fixture.runReport(name).getSummary().assertFields("cost=10")
	}
	fixture.runReport("request?id=billed").getSummary().assertFields("cost=8")
	fixture.runScenario("", "plans: [{name: pro, guards: {requests_per_day: 5}}]").
		getSummary().
		assertFields("baseline_cogs=10 cogs=10")

	fixture.sendUsage(formatRequestWithCost("2025-03-31", "a", 1, `"billed_cost":10`))
	result := fixture.runReport("usage")
	result.getSummary().assertFields("cost=10 unpriced_requests=1")
	result.assertNotice("missing_cost_rate", true)
	result.assertNotice("unpriced", false)
}

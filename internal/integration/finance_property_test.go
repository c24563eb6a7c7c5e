package integration

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/calendar"
)

const financeCostsYAML = `payment_fees: {percent: 2.9, fixed: 0.30}
monthly_costs:
  - {name: Vectors, amount: 100, by: requests, features: [search]}
  - {name: GPUs, amount: 77.77, currency: EUR, from: 2024-01, by: tokens, models: [acme-small]}
  - {name: Gateway, amount: 10, by: cost}
  - {name: Support, amount: 31, by: evenly}
internal: {customers: [c03, c04]}
`

// importFinanceData imports exchange rates, costs, random invoices and a provider bill. It returns the net invoiced
// amount in USD.
func (d *datasetFixture) importFinanceData(fixture *workspaceFixture, random *rand.Rand) (netInvoiced *big.Rat) {
	fixture.importFile(
		"rates.csv",
		"date,from,to,rate\n2023-01-01,EUR,USD,1.25\n2024-03-01,EUR,USD,1.1\n2023-01-01,JPY,USD,0.007\n",
	)
	fixture.importFile("costs.yaml", financeCostsYAML)
	invoices := "id,customer_id,amount,currency,period_start,period_end,issued,kind,status\n"
	bill := "date,provider,amount,currency\n"
	netInvoiced = new(big.Rat)
	for i := range 120 {
		customer := fmt.Sprintf("c%02d", random.IntN(33))
		amount := random.Int64N(300) - 20
		currency := pickRandom(random, "USD", "USD", "EUR", "JPY")
		issueDate := pickRandomDay(random).AddDate(0, random.IntN(3)-1, 0)
		status := pickRandom(random, "paid", "paid", "paid", "open", "void", "draft", "uncollectible")
		period := pickRandom(
			random,
			",",
			formatDate(issueDate)+","+formatDate(issueDate.AddDate(0, pickRandom(random, 1, 1, 1, 12), -1)),
		)
		invoices += fmt.Sprintf(
			"i%d,%s,%d,%s,%s,%s,%s,%s\n",
			i,
			customer,
			amount,
			currency,
			period,
			formatDate(issueDate),
			pickRandom(random, "", "fee", "usage", "one_off"),
			status,
		)
		rate := map[string]string{"USD": "1", "EUR": "1.25", "JPY": "0.007"}[currency]
		if currency == "EUR" && !issueDate.Before(newDate(2024, time.March, 1)) {
			rate = "1.1"
		}
		if (status == "paid" || status == "open") && customer != "c03" && customer != "c04" {
			netInvoiced.Add(netInvoiced, multiplyRat(newRat(amount), mustParseRat(rate)))
		}
	}
	for day := -10; day < datasetDayCount+10; day += 1 + random.IntN(2) {
		bill += fmt.Sprintf(
			"%s,acme,%d.%02d,%s\n",
			formatDate(datasetStart.AddDate(0, 0, day)),
			random.IntN(5),
			random.IntN(100),
			pickRandom(random, "USD", "EUR"),
		)
	}
	fixture.importFile("invoices.csv", invoices)
	fixture.importFile("bill.csv", bill)
	return netInvoiced
}

func sumFields(result jsonResult, keys string) *big.Rat {
	total := new(big.Rat)
	for key := range strings.FieldsSeq(keys) {
		total.Add(total, result.getPath(key).getNumber())
	}
	return total
}

// assertFinanceReportsConsistent checks that, for query, each report's rows sum to its summary and match the plans
// report.
func (f *workspaceFixture) assertFinanceReportsConsistent(query string) {
	plansReport := f.runReport("plans?" + query)
	plansReport.assertRowsSumToSummary("revenue", "cost", "cogs")
	assertMatchesPlans := func(result jsonResult, keys string) {
		for key := range strings.FieldsSeq(keys) {
			result.getSummary().getPath(key).assertEqual(plansReport.getSummary().getPath(key).getNumber())
		}
	}
	for _, name := range []string{"overview?", "plans?by=month&", "cohorts?", "cohorts?by=age&"} {
		actual := f.runReport(name + query)
		actual.assertRowsSumToSummary("revenue", "cost", "cogs")
		assertMatchesPlans(actual, "revenue cost cogs margin")
	}
	for _, groupBy := range []string{"month", "plan", "customer"} {
		revenue := f.runReport("revenue?by=" + groupBy + "&" + query)
		cogs := f.runReport("cogs?by=" + groupBy + "&" + query)
		revenue.assertRowsSumToSummary("invoiced", "credits", "written_off", "accrued", "revenue")
		cogs.assertRowsSumToSummary(
			"cost",
			"overhead",
			"payment_fees",
			"monthly_costs",
			"unreconciled",
			"cogs",
			"internal_cost",
		)
		assertMatchesPlans(revenue, "revenue")
		assertMatchesPlans(cogs, "cogs")
		cogs.getPath("summary.cogs").
			assertEqual(sumFields(cogs.getSummary(), "cost overhead payment_fees monthly_costs unreconciled"))
		plansReport.getPath("summary.cost").assertEqual(sumFields(cogs.getSummary(), "cost internal_cost"))
	}
	cogs := new(big.Rat)
	for _, row := range f.runReport("customers?" + query).getList("rows") {
		cogs.Add(cogs, row.getPath("cogs").getNumber())
	}
	for _, row := range slices.Concat(plansReport.findElements("rows", "plan", "(unattributed)"), plansReport.findElements("rows", "plan", "(unreconciled)")) {
		cogs.Add(cogs, row.getPath("cogs").getNumber())
	}
	plansReport.getPath("summary.cogs").assertEqual(cogs)
}

func (f *workspaceFixture) assertBridgeMatchesPlans(query string) {
	bridge := f.runReport("bridge?from=2024-04&to=2024-04&against_from=2024-01&against_to=2024-01&" + query)
	bridge.assertRowsSumToSummary("revenue_effect", "cogs_effect", "margin_effect")
	januaryReport := f.runReport("plans?from=2024-01&to=2024-01&" + query)
	aprilReport := f.runReport("plans?from=2024-04&to=2024-04&" + query)
	for _, key := range []string{"revenue", "cogs"} {
		bridge.getPath("summary." + key + "_effect").
			assertEqual(subtractRat(aprilReport.getSummary().getPath(key).getNumber(), januaryReport.getSummary().getPath(key).getNumber()))
	}
}

func TestFinanceReportsAreConsistent(t *testing.T) {
	forEachDataset(t, *datasetCount/2, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := dataset.importDataset(openFixture(t, t.TempDir()))
		netInvoiced := dataset.importFinanceData(fixture, random)
		revenue := fixture.runReport("revenue").getSummary()
		cogs := fixture.runReport("cogs?by=month")
		revenue.getPath("accrued").
			assertEqual(subtractRat(sumFields(revenue, "revenue deferred invoiced_outside_data"), netInvoiced))
		cogs.findRow("key", "2024-01").assertFields("monthly_costs=238.2125") // 100 + 77.77 × 1.25 + 10 + 31
		cogs.getPath("summary.unreconciled").
			assertEqual(fixture.runReport("reconciliation").getPath("summary.difference_in_cogs").getNumber())
		fixture.assertFinanceReportsConsistent("")
		fixture.assertBridgeMatchesPlans("")

		const januaryQuery = "from=2024-01&to=2024-01"
		formatJanuaryReports := func() (text string) {
			for _, name := range []string{
				"plans?by=month&",
				"revenue?by=customer&",
				"cogs?by=customer&",
				"customers?",
			} {
				text += fixture.runReport(name+januaryQuery).getPath("rows").getText() + "\n"
			}
			return text
		}
		january, _ := calendar.ParseMonth("2024-01")
		fixture.mustCloseMonth(january)
		reportsBefore := formatJanuaryReports()
		fixture.importFile("late.jsonl", formatRequest("2024-01-09", "latecomer", "acme-large", 90_000, 900))
		fixture.importFile(
			"late.csv",
			"id,customer_id,amount,currency,period_start,period_end\nlate,c01,500,EUR,2024-01-10,2024-02-09\n",
		)
		fixture.importFile("costs.yaml", "internal: {customers: [c05, c06, c07], features: [search]}\n")
		fixture.importFile("customers.csv", "customer_id,user_id\nc08,c09\n")
		if reportsAfter := formatJanuaryReports(); reportsAfter != reportsBefore {
			t.Errorf("January was closed as\n%s and is now\n%s", reportsBefore, reportsAfter)
		}
		for _, query := range []string{"", januaryQuery, "restated=true"} {
			fixture.assertFinanceReportsConsistent(query)
		}
		fixture.assertBridgeMatchesPlans("")
		fixture.assertBridgeMatchesPlans("restated=true")
		restatedSummary := fixture.runReport("plans?restated=true").getSummary()
		restatementSummary := fixture.runReport("restatements").getSummary()
		scenario := fixture.runScenario("from=2023-12&to=2024-06", "name: nothing").getSummary()
		for _, key := range []string{"revenue", "cogs", "margin"} {
			restatedSummary.getPath(key).
				assertEqual(addRat(fixture.runReport("plans").getSummary().getPath(key).getNumber(), restatementSummary.getPath(key+"_change").getNumber()))
			scenario.getPath(key).assertEqual(restatedSummary.getPath(key).getNumber())
			scenario.getPath("baseline_" + key).assertEqual(restatedSummary.getPath(key).getNumber())
		}
	})
}

func TestIncrementalFinanceReportsMatchAfterRestart(t *testing.T) {
	forEachDataset(t, *datasetCount/2, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := openFixture(t, t.TempDir())
		dataset.importConfig(fixture)
		dataset.importFinanceData(fixture, random)
		formatReports := func() (text string) {
			for _, name := range []string{
				"plans?by=month",
				"revenue?by=customer",
				"cogs?by=customer",
				"cogs?by=month",
				"reconciliation",
				"shortfall",
			} {
				text += fixture.runReport(name).getText() + "\n"
			}
			return text
		}
		requests := slices.SortedFunc(slices.Values(dataset.requests), func(a, b fixtureRequest) int {
			return a.timestamp.Compare(b.timestamp)
		})
		for batch := range slices.Chunk(slices.Concat(requests[20:], requests[:20]), len(requests)/7) {
			fixture.sendUsage(formatJSONLines(batch))
			formatReports()
		}
		liveReports := formatReports()
		fixture.reopenWorkspace()
		if formatReports() != liveReports {
			t.Errorf("live traffic gave\n%s and a restart gives\n%s", liveReports, formatReports())
		}
	})
}

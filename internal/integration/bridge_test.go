package integration

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/calendar"
)

const bridgePlans = `overhead_percent: 20
plans:
  - {name: free, default: true}
  - {name: pro, monthly_fee: 100}
  - {name: team, seat_fee: 150}
  - {name: api, usage: [{meter: cost, price: 2}]}
  - {name: metered, usage: [{meter: tokens, included: 5000, price: 3, per: 1000}]}
`

// bridgeSetup describes a fixture with identical usage in July and August. Each test case sets fields to introduce one
// change.
type bridgeSetup struct {
	subscriptions, plans, prices string
	// augustUsageByCustomer replaces a customer's August usage. extraJulyUsage is appended to July's usage.
	augustUsageByCustomer map[string]string
	extraJulyUsage        string
	filesByName           map[string]string
}

func (s bridgeSetup) createFixture(t *testing.T) *workspaceFixture {
	formatBaselineUsage := func(day, customer string) string {
		return formatRequest(day, customer, "dollar", 8000, 2000) + formatRequest(day, customer, "dime", 10_000, 0)
	}
	lines := formatZeroCostRequests("2026-07-01", "2026-08-31") + s.extraJulyUsage
	for _, customer := range []string{"pro", "api", "metered", "free"} {
		lines += formatBaselineUsage("2026-07-10", customer)
		if _, isOverridden := s.augustUsageByCustomer[customer]; !isOverridden {
			lines += formatBaselineUsage("2026-08-10", customer)
		}
	}
	for _, augustUsage := range s.augustUsageByCustomer {
		lines += augustUsage
	}
	fixture := newFixture(
		t,
		bridgePlans+s.plans,
		"pro,pro,2026-01-01,, api,api,2026-01-01,, metered,metered,2026-01-01,, "+s.subscriptions,
		lines,
	)
	if s.prices != "" {
		fixture.importFile(
			"later.csv",
			"model,effective_from,input,output,cache_read,cache_write,cache_write_long\n"+s.prices+"\n",
		)
	}
	for name, text := range s.filesByName {
		fixture.importFile(name, text)
	}
	return fixture
}

// assertSingleBridgeStep checks that step accounts for all of expectedEffects and that every other step is 0.
func assertSingleBridgeStep(actual jsonResult, step, expectedEffects string) {
	actual.t.Helper()
	actual.getSummary().assertFields(expectedEffects)
	for _, row := range actual.getList("rows") {
		if row.getPath("step").getText() != step {
			row.location += "(" + row.getPath("step").getText() + ")"
			row.assertFields("revenue_effect=0 cogs_effect=0 margin_points=0")
		}
	}
	actual.findRow("step", step).assertFields(expectedEffects)
}

// Each customer uses 20,000 tokens a month, which cost $10 + $1, or $13.20 of COGS.
func TestBridgeAttributesSingleChangeToSingleStep(t *testing.T) {
	t.Parallel()
	const day = "2026-08-10"
	buildDoubledUsage := func(customer string) map[string]string {
		return map[string]string{
			customer: formatRequest(day, customer, "dollar", 16_000, 4000) + formatRequest(
				day,
				customer,
				"dime",
				20_000,
				0,
			),
		}
	}
	buildDimeOnlyUsage := func(customer string) map[string]string {
		return map[string]string{customer: formatRequest(day, customer, "dime", 18_000, 2000)}
	}
	formatCachedRequest := func(day string, uncachedTokens, cacheReadTokens int64) string {
		return formatRequest(
			day,
			"c",
			"acme-large",
			uncachedTokens,
			0,
			fmt.Sprintf(`"cache_read_tokens":%d`, cacheReadTokens),
		)
	}
	formatBilledRequest := func(day string, tokens, cost int64) string {
		return formatRequest(day, "c", "mystery", tokens, 0, fmt.Sprintf(`"billed_cost":%d`, cost))
	}
	const paidSubscription = "c,pro,2026-01-01,,"
	for name, testCase := range map[string]struct {
		bridgeSetup
		step          string
		revenue, cogs string
	}{
		"nothing": {bridgeSetup: bridgeSetup{}, step: "price", revenue: "0", cogs: "0"},
		"a new customer": {
			bridgeSetup: bridgeSetup{
				subscriptions:         "c,pro,2026-08-01,,",
				augustUsageByCustomer: map[string]string{"c": formatRequestWithCost(day, "c", 5)},
			},
			step:    "new_customers",
			revenue: "100",
			cogs:    "6",
		},
		"a conversion": {
			bridgeSetup: bridgeSetup{subscriptions: "free,pro,2026-08-01,,"},
			step:        "new_customers",
			revenue:     "100",
			cogs:        "0",
		},
		"a first whole month": {
			bridgeSetup: bridgeSetup{
				plans:         "  - {name: cal, cycle: calendar, monthly_fee: 31}\n",
				subscriptions: "c,cal,2026-07-22,,",
			},
			step:    "new_customers",
			revenue: "21",
			cogs:    "0",
		},
		"a lost customer": {
			bridgeSetup: bridgeSetup{
				subscriptions:  "c,pro,2026-01-01,2026-07-31,",
				extraJulyUsage: formatRequestWithCost("2026-07-10", "c", 5),
			},
			step:    "lost_customers",
			revenue: "-100",
			cogs:    "-6",
		},
		"leaving in the month": {
			bridgeSetup: bridgeSetup{
				plans:         "  - {name: cal, monthly_fee: 31}\n",
				subscriptions: "c,cal,2026-01-01,2026-08-10,",
			},
			step:    "lost_customers",
			revenue: "-21",
			cogs:    "0",
		},
		"an upgrade": {
			bridgeSetup: bridgeSetup{subscriptions: "pro,team,2026-08-01,,1"},
			step:        "plan_mix",
			revenue:     "50",
			cogs:        "0",
		},
		"more seats": {
			bridgeSetup: bridgeSetup{subscriptions: "c,team,2026-01-01,,1 c,team,2026-08-01,,3"},
			step:        "plan_mix",
			revenue:     "300",
			cogs:        "0",
		},
		"a higher fee": {
			bridgeSetup: bridgeSetup{plans: "  - {name: pro, effective_from: 2026-08-01, monthly_fee: 125}\n"},
			step:        "price",
			revenue:     "25",
			cogs:        "0",
		},
		"a smaller allowance": {
			bridgeSetup: bridgeSetup{
				plans: "  - {name: metered, effective_from: 2026-08-01, usage: [{meter: tokens, price: 3, per: 1000}]}\n",
			},
			step:    "price",
			revenue: "15",
			cogs:    "0",
		},
		"a smaller invoice": {bridgeSetup: bridgeSetup{filesByName: map[string]string{"invoices.csv": "id,customer_id,amount,currency,period_start,period_end\n" +
			"i1,pro,100,USD,2026-07-01,2026-07-31\ni2,pro,80,USD,2026-08-01,2026-08-31\n"}},
			step:    "price",
			revenue: "-20",
			cogs:    "0"},
		"a free user uses more": {
			bridgeSetup: bridgeSetup{augustUsageByCustomer: buildDoubledUsage("free")},
			step:        "free_tier",
			revenue:     "0",
			cogs:        "13.2",
		},
		"a new free user": {
			bridgeSetup: bridgeSetup{augustUsageByCustomer: map[string]string{"c": formatRequestWithCost(day, "c", 5)}},
			step:        "free_tier",
			revenue:     "0",
			cogs:        "6",
		},
		"more metered usage": {
			bridgeSetup: bridgeSetup{augustUsageByCustomer: buildDoubledUsage("metered")},
			step:        "usage_per_customer",
			revenue:     "60",
			cogs:        "13.2",
		},
		"more usage at cost": {
			bridgeSetup: bridgeSetup{augustUsageByCustomer: buildDoubledUsage("api")},
			step:        "usage_per_customer",
			revenue:     "22",
			cogs:        "13.2",
		},
		"longer answers": {bridgeSetup: bridgeSetup{
			augustUsageByCustomer: map[string]string{
				"pro": formatRequest(day, "pro", "dollar", 8000, 7000) + formatRequest(day, "pro", "dime", 10_000, 0),
			},
		},
			step: "usage_per_customer", revenue: "0", cogs: "6"},
		"more billed usage": {
			bridgeSetup: bridgeSetup{
				subscriptions:         paidSubscription,
				extraJulyUsage:        formatBilledRequest("2026-07-10", 100, 5),
				augustUsageByCustomer: map[string]string{"c": formatBilledRequest(day, 300, 15)},
			},
			step:    "usage_per_customer",
			revenue: "0",
			cogs:    "12",
		},
		"a cheaper model": {
			bridgeSetup: bridgeSetup{augustUsageByCustomer: buildDimeOnlyUsage("pro")},
			step:        "model_mix",
			revenue:     "0",
			cogs:        "-10.8",
		},
		"a cheaper model, resold": {
			bridgeSetup: bridgeSetup{augustUsageByCustomer: buildDimeOnlyUsage("api")},
			step:        "model_mix",
			revenue:     "-18",
			cogs:        "-10.8",
		},
		"a price cut": {
			bridgeSetup: bridgeSetup{prices: "dollar,2026-08-01,500,500,500,500,500"},
			step:        "provider_rates",
			revenue:     "-10",
			cogs:        "-24",
		},
		"a price cut in July": {
			bridgeSetup: bridgeSetup{prices: "dollar,2026-07-20,500,500,500,500,500"},
			step:        "provider_rates",
			revenue:     "-10",
			cogs:        "-24",
		},
		"a higher bill": {
			bridgeSetup: bridgeSetup{
				subscriptions:         paidSubscription,
				extraJulyUsage:        formatBilledRequest("2026-07-10", 100, 5),
				augustUsageByCustomer: map[string]string{"c": formatBilledRequest(day, 100, 15)},
			},
			step:    "provider_rates",
			revenue: "0",
			cogs:    "12",
		},
		// The rate of 500,000 tokens falls from $3 to $0.30 per million.
		"more cache reads": {bridgeSetup: bridgeSetup{
			subscriptions:         paidSubscription,
			extraJulyUsage:        formatCachedRequest("2026-07-10", 900_000, 100_000),
			augustUsageByCustomer: map[string]string{"c": formatCachedRequest(day, 400_000, 600_000)},
		},
			step: "cache", revenue: "0", cogs: "-1.62"},
		"a move to a twin that is not cached": {bridgeSetup: bridgeSetup{
			subscriptions: paidSubscription, prices: "twin,2026-01-01,3,15,0.30,3.75,6",
			extraJulyUsage:        formatCachedRequest("2026-07-10", 0, 500_000) + formatRequest("2026-07-20", "c", "twin", 500_000, 0),
			augustUsageByCustomer: map[string]string{"c": formatRequest(day, "c", "twin", 1_000_000, 0)},
		}, step: "cache", revenue: "0", cogs: "1.62"},
		"a new monthly cost": {
			bridgeSetup: bridgeSetup{
				filesByName: map[string]string{
					"costs.yaml": "monthly_costs:\n  - {name: db, amount: 40, from: 2026-08, by: evenly}\n",
				},
			},
			step:    "other_cogs",
			revenue: "0",
			cogs:    "40",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			assertSingleBridgeStep(
				testCase.createFixture(t).runReport("bridge"),
				testCase.step,
				"revenue_effect="+testCase.revenue+" cogs_effect="+testCase.cogs,
			)
		})
	}
}

func TestBridgeSeparatesMultipleChanges(t *testing.T) {
	t.Parallel()
	fixture := bridgeSetup{
		plans:                 "  - {name: pro, effective_from: 2026-08-01, monthly_fee: 125}\n",
		prices:                "dime,2026-08-01,50,50,50,50,50",
		augustUsageByCustomer: map[string]string{"pro": formatRequest("2026-08-10", "pro", "dime", 36_000, 4000)},
	}.createFixture(t)
	actual := fixture.runReport("bridge?plan=pro")
	// Doubling the tokens costs $22. On dime they cost $4, and $2 at its new rate.
	actual.findRow("step", "usage_per_customer").assertFields("cogs_effect=13.2 margin_points=-13.2")
	actual.findRow("step", "model_mix").assertFields("cogs_effect=-21.6 margin_points=21.6")
	actual.findRow("step", "provider_rates").assertFields("cogs_effect=-2.4 margin_points=2.4")
	// The margin rate changes from 97.6 / 100 to 122.6 / 125.
	actual.findRow("step", "price").assertFields("revenue_effect=25 margin_points=0.48")
	actual.getSummary().
		assertFields("previous.from=2026-07 current.to=2026-08 previous.margin=86.8 current.margin=122.6 margin_points=11.28")
	fixture.runReport("bridge?by=customer").
		getPath("rows.0").
		assertFields("customer_id=pro margin_effect=35.8 main_step=price")
}

func TestBridgeReportsRestatementAsSeparateStep(t *testing.T) {
	t.Parallel()
	fixture := bridgeSetup{}.createFixture(t)
	_, err := fixture.MonthCloser.CloseMonth(t.Context(), "test", calendar.NewDay(2026, time.July, 1).GetMonth())
	fixture.requireNoError(err)
	fixture.importFile(
		"late.jsonl",
		formatRequestWithCost("2026-07-11", "pro", 5)+formatRequestWithCost("2026-08-11", "pro", 5),
	)
	// Closed July stays at 4 × 13.20, although the late usage adds $6 of COGS to both months.
	actual := fixture.runReport("bridge")
	actual.getSummary().assertFields("previous.cogs=52.8 current.cogs=58.8")
	assertSingleBridgeStep(actual, "restatement", "revenue_effect=0 cogs_effect=6")
	assertSingleBridgeStep(fixture.runReport("bridge?restated=true"), "price", "cogs_effect=0")
	fixture.runReport("cohorts").getSummary().assertFields("cogs=111.6")
}

func TestBridgeExcludesInternalTrafficFromCOGS(t *testing.T) {
	t.Parallel()
	fixture := bridgeSetup{
		filesByName:    map[string]string{"costs.yaml": "internal: {features: [evals]}\n"},
		extraJulyUsage: formatRequestWithCost("2026-07-10", "pro", 1, `"feature":"evals"`),
		augustUsageByCustomer: map[string]string{
			"evals": formatRequestWithCost("2026-08-10", "pro", 50, `"feature":"evals"`, `"tags":{"env":"ci"}`),
		},
	}.createFixture(t)
	assertSingleBridgeStep(fixture.runReport("bridge"), "price", "cogs_effect=0")
	fixture.runReport("usage?by=tag:env&customer=pro").getSummary().assertFields("cost=22")
	fixture.runReport("usage?by=tag:env&plan=(internal)").findRow("key", "ci").assertFields("cost=50")
}

func TestBridgeComparesPeriodsOfUnequalLength(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		bridgePlans,
		"a,pro,2026-01-01,,",
		formatZeroCostRequests("2026-04-01", "2026-09-15"),
		formatRequestWithCost("2026-04-10", "a", 10),
		formatRequestWithCost("2026-05-10", "a", 10),
		formatRequestWithCost("2026-06-10", "a", 10),
		formatRequestWithCost("2026-07-10", "a", 10),
		formatRequestWithCost("2026-08-10", "a", 10),
		formatRequestWithCost("2026-09-10", "a", 5),
	)
	defaultReport := fixture.runReport("bridge")
	defaultReport.getSummary().assertFields("previous.from=2026-07 current.from=2026-08 margin_effect=0")
	defaultReport.assertNotice("unequal_periods", false)
	fixture.runReport("bridge?from=2026-07&to=2026-08").
		getSummary().
		assertFields("previous.from=2026-05 previous.to=2026-06")
	longerPeriodReport := fixture.runReport("bridge?from=2026-06&to=2026-08&against_from=2026-04&against_to=2026-04")
	assertSingleBridgeStep(longerPeriodReport, "calendar", "revenue_effect=200 cogs_effect=24")
	longerPeriodReport.assertNotice("unequal_periods", true)
	partialMonthReport := fixture.runReport("bridge?to=2026-09")
	assertSingleBridgeStep(partialMonthReport, "calendar", "revenue_effect=-50 cogs_effect=-6")
	partialMonthReport.assertNotice("partial_month", true)
	for query, expected := range map[string]string{
		"from=2026-04":                            "nothing earlier",
		"against_from=2025-01":                    "no usage in 2025-01",
		"against_to=soon":                         "give a month",
		"against_from=2026-06&against_to=2026-05": "swap them",
		"from=2026-05-02":                         "by calendar month",
		"from=2027-01":                            "no usage in 2027-01",
	} {
		values, _ := url.ParseQuery(query)
		_, err := fixture.Reports.RunReport(t.Context(), "bridge", values)
		if err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected an error with %q", query, err, expected)
		}
	}
}

func TestBridgeStepsAndCohortsSumToTotals(t *testing.T) {
	forEachDataset(t, *datasetCount, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := dataset.importDataset(openFixture(t, t.TempDir()))
		pickMonthRange := func() (from, to string) { // Only February and March can have no usage.
			firstMonth := pickRandom(
				random,
				datasetStart,
				newDate(2024, time.January, 1),
				newDate(2024, time.April, 1),
				newDate(2024, time.May, 1),
			)
			return firstMonth.Format("2006-01"), firstMonth.AddDate(0, random.IntN(3), 0).Format("2006-01")
		}
		for _, filterQuery := range []string{
			"",
			"",
			"",
			"&plan=pro",
			"&plan=free",
			"&customer=" + pickRandom(random, dataset.subscriptions...).customer,
		} {
			from, to := pickMonthRange()
			againstFrom, againstTo := pickMonthRange()
			currentQuery := "?from=" + from + "&to=" + to + filterQuery
			previousQuery := "?from=" + againstFrom + "&to=" + againstTo + filterQuery
			query := currentQuery + "&against_from=" + againstFrom + "&against_to=" + againstTo
			bridgeReport := fixture.runReport("bridge" + query)
			currentSummary := fixture.runReport("plans" + currentQuery).getSummary()
			previousSummary := fixture.runReport("plans" + previousQuery).getSummary()
			bridgeReport.assertRowsSumToSummary("revenue_effect", "cogs_effect", "margin_effect", "margin_points")
			customerReport := fixture.runReport("bridge" + query + "&by=customer")
			for _, key := range []string{"revenue_effect", "cogs_effect", "margin_effect"} {
				// The summary includes the known part of a customer whose change is unknown.
				isUnknown := func(row jsonResult) bool { return row.getPath(key).value == nil }
				if !slices.ContainsFunc(customerReport.getList("rows"), isUnknown) {
					customerReport.assertRowsSumToSummary(key)
				}
			}
			// All requests of one period are unpriced.
			if currentSummary.getPath("margin").value == nil || previousSummary.getPath("margin").value == nil {
				bridgeReport.getSummary().assertFields("cogs_effect=null margin_effect=null margin_points=null")
				continue
			}
			for _, key := range []string{"revenue", "cogs", "margin"} {
				bridgeReport.getPath("summary." + key + "_effect").
					assertEqual(subtractRat(currentSummary.getPath(key).getNumber(), previousSummary.getPath(key).getNumber()))
			}
			if previousValue, currentValue := previousSummary.getPath("margin_rate"), currentSummary.getPath(
				"margin_rate",
			); previousValue.value != nil &&
				currentValue.value != nil {
				bridgeReport.getPath("summary.margin_points").
					assertWithin(multiplyRat(subtractRat(currentValue.getNumber(), previousValue.getNumber()), newRat(100)), big.NewRat(1, 1e8))
			}
			// The generated datasets use a single currency.
			bridgeReport.findRow("step", "exchange_rates").assertFields("margin_effect=0")
			for _, groupBy := range []string{"cohort", "age", "cohort-age"} {
				cohorts := fixture.runReport("cohorts" + currentQuery + "&by=" + groupBy)
				cohorts.assertRowsSumToSummary("revenue", "cost", "cogs")
				if unknownMarginRows := cohorts.findElements("rows", "margin", "null"); len(unknownMarginRows) > 0 {
					unknownMarginRows[0].assertFields("cost=0")
				} else {
					cohorts.assertRowsSumToSummary("margin")
				}
				for _, key := range []string{"customers", "revenue", "cogs"} {
					cohorts.getSummary().getPath(key).assertEqual(currentSummary.getPath(key).getNumber())
				}
			}
		}
	})
}

func TestCohortsGroupBySignupMonthAndAge(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		bridgePlans,
		"old,pro,2025-01-01,, june,pro,2026-06-01,, convert,pro,2026-08-01,,",
		formatZeroCostRequests("2026-06-01", "2026-08-31"),
		formatRequestWithCost("2026-06-20", "settled", 5),
		formatRequestWithCost("2026-07-10", "convert", 10),
		formatRequestWithCost("2026-08-10", "", 20),
	)
	actual := fixture.runReport("cohorts")
	actual.getPath("rows.0").assertFields("customers=2 revenue=300 cogs=6 months_since_signup=null")
	actual.findRow("cohort", "2026-06").assertFields("customers=1 margin=300")
	actual.findRow("cohort", "2026-07").assertFields("revenue=100 cogs=12 margin_per_customer=88")
	actual.findRow("cohort", "(unattributed)").assertFields("customers=0 cogs=24 margin_per_customer=null")
	ageReport := fixture.runReport("cohorts?by=age")
	ageReport.findRow("months_since_signup", "0").assertFields("customers=2 margin=88")
	ageReport.findRow("months_since_signup", "1").assertFields("customers=2 margin=200")
	ageReport.findRow("months_since_signup", "2").assertFields("customers=1 margin=100")
}

package integration

import (
	"flag"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var datasetCount = flag.Uint64("datasets", 6, "the number of random datasets in each reference test")

func forEachDataset(t *testing.T, seedCount uint64, runTest func(*testing.T, *datasetFixture, *rand.Rand)) {
	t.Parallel()
	for seed := range seedCount {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			runTest(t, generateDataset(seed), rand.New(rand.NewPCG(seed, 2)))
		})
	}
}

// reportFilter selects usage by day, plan and customer. Both from and to are inclusive.
type reportFilter struct {
	from, to       time.Time
	plan, customer string
}

var allDataFilter = reportFilter{from: newDate(2000, 1, 1), to: newDate(2099, 12, 31)}

func (f reportFilter) matchesUsage(customer, plan string, day time.Time) bool {
	return !day.Before(f.from) && !day.After(f.to) && (f.plan == "" || f.plan == plan) &&
		(f.customer == "" || f.customer == customer)
}

func (f reportFilter) formatQuery(formatTime func(time.Time) string) string {
	return fmt.Sprintf("?from=%s&to=%s&plan=%s&customer=%s", formatTime(f.from), formatTime(f.to), f.plan, f.customer)
}

func TestReportsMatchReferenceImplementation(t *testing.T) {
	forEachDataset(t, *datasetCount, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := dataset.importDataset(openFixture(t, t.TempDir()))
		reference := dataset.buildReferenceLedger()
		from := datasetStart.AddDate(0, random.IntN(5), 0)
		period := reportFilter{from: from, to: from.AddDate(0, 1+random.IntN(3), -1)}
		for _, filter := range []reportFilter{
			allDataFilter, period,
			{from: allDataFilter.from, to: allDataFilter.to, plan: "free", customer: ""},
			{from: period.from, to: period.to, plan: pickRandom(random, "pro", "team", "api"), customer: ""},
			{
				from:     allDataFilter.from,
				to:       period.to,
				plan:     "",
				customer: pickRandom(random, dataset.subscriptions...).customer,
			},
		} {
			reference.assertPlansReport(fixture, filter)
			reference.assertCustomersReport(fixture, filter)
			reference.assertFreeTierReport(fixture, filter)
			filter.from = filter.from.AddDate(0, 0, pickRandom(random, 0, 9))
			filter.to = filter.to.AddDate(0, 0, -pickRandom(random, 0, 13))
			reference.assertUsageReports(fixture, filter)
		}
	})
}

// isUnknown reports whether metric depends on a cost that is 0 only because a price is missing.
func (m metricTotals) isUnknown(metric string) bool {
	isUnpriced := m.getValue("unpriced_requests").Sign() != 0 && m.getValue("cost").Sign() == 0
	switch metric {
	case "uncached_cost", "read_savings", "write_premium", "net_savings":
		// These metrics cannot be derived from a logged cost.
		return m.getValue("uncached_cost").Sign() == 0 && (isUnpriced || m.getValue("cost").Sign() != 0)
	}
	if !isUnpriced {
		return false
	}
	switch metric {
	case "billed_difference":
		return m.getValue("uncached_cost").Sign() == 0
	case "revenue":
		return m.getValue("revenue").Sign() == 0 && m.getValue("unpriced_markup").Sign() > 0
	}
	return metric == "margin" || metric == "cogs" || metric == "free_cogs"
}

// assertRowsMatch compares a report's rows with the expected groups on metricKeys and returns the expected totals.
func assertRowsMatch(actual jsonResult, key string, expected groupedTotals, metricKeys string) (total metricTotals) {
	actual.t.Helper()
	total = metricTotals{}
	if rows := actual.getList("rows"); len(rows) != len(expected) {
		actual.t.Errorf("%s has %d rows, expected %d", actual.location, len(rows), len(expected))
	}
	for name, rowTotals := range expected {
		row := actual.findRow(key, name)
		total.addTotals(rowTotals)
		for metric := range strings.FieldsSeq(metricKeys) {
			switch value := row.getPath(metric); {
			case rowTotals.isUnknown(metric):
				value.assertEqual(nil)
			case metric != "revenue" && metric != "margin":
				value.assertEqual(rowTotals.getValue(metric))
			case value.value != nil || rowTotals["revenue"] != nil:
				// Revenue may be null for a customer without a plan.
				value.assertNear(rowTotals.getValue(metric))
			}
		}
	}
	return total
}

func (l *referenceLedger) assertUsageReports(fixture *workspaceFixture, filter reportFilter) {
	groupsByDimension := map[string]groupedTotals{}
	for _, request := range l.requests {
		day := l.getLocalDay(request)
		plan := "(unattributed)"
		customer := "(unattributed)"
		tier := "standard"
		if request.customer != "" {
			plan = l.getPlanStatus(l.findSubscriptions(request.customer), day).plan
			customer = request.customer
		}
		if request.isBatch {
			tier = "batch"
		}
		if !filter.matchesUsage(request.customer, plan, day) {
			continue
		}
		requestTotals := l.computeRequestTotals(request)
		for dimension, key := range map[string]string{
			"model":    request.model,
			"customer": customer,
			"feature":  request.feature,
			"tier":     tier,
			"day":      formatDate(day),
			"month":    formatMonth(day),
		} {
			if groupsByDimension[dimension] == nil {
				groupsByDimension[dimension] = groupedTotals{}
			}
			groupsByDimension[dimension].addToGroup(key, requestTotals)
		}
	}
	for dimension, expected := range groupsByDimension {
		for reportName, keys := range map[string]string{
			"usage": "requests cost unpriced_requests " + strings.Join(tokenKeys[:], " "),
			"cache": "uncached_cost read_savings write_premium billed_difference cost net_savings",
		} {
			actual := fixture.runReport(reportName + filter.formatQuery(formatDate) + "&by=" + dimension)
			total := assertRowsMatch(actual, "key", expected, keys)
			actual.assertRowsSumToSummary(strings.Fields(keys)...)
			if reportName == "cache" {
				actual.getSummary().
					getPath("hit_rate").
					assertNear(divideRat(total["cache_read_tokens"], total["input_tokens"]))
			}
		}
	}
}

func (l *referenceLedger) assertPlansReport(fixture *workspaceFixture, filter reportFilter) {
	expected := groupedTotals{}
	seenPlanCustomers := map[[2]string]bool{}
	for _, dailyTotals := range l.customerDays {
		if filter.matchesUsage(dailyTotals.customer, dailyTotals.plan, dailyTotals.day) {
			expected.addToGroup(dailyTotals.plan, dailyTotals.metricTotals)
			pair := [2]string{
				dailyTotals.plan,
				dailyTotals.customer,
			}
			if dailyTotals.customer != "" && !seenPlanCustomers[pair] {
				seenPlanCustomers[pair] = true
				expected[dailyTotals.plan].addValue("customers", newRat(1))
			}
		}
	}
	actual := fixture.runReport("plans" + filter.formatQuery(formatMonth))
	total := assertRowsMatch(actual, "plan", expected, "customers revenue cost cogs margin")
	actual.assertRowsSumToSummary("revenue", "cost", "cogs")
	if total.getValue("revenue").Sign() > 0 {
		actual.getSummary().getPath("margin").assertNear(total["margin"])
		actual.getSummary().
			getPath("margin_rate").
			assertWithin(divideRat(total["margin"], total["revenue"]), big.NewRat(1, 1e9))
	}
	monthlyReport := fixture.runReport("plans" + filter.formatQuery(formatMonth) + "&by=month")
	monthlyReport.assertRowsSumToSummary("revenue", "cost", "cogs")
}

func (l *referenceLedger) assertCustomersReport(fixture *workspaceFixture, filter reportFilter) {
	expected := groupedTotals{}
	totalsByCustomerMonth := groupedTotals{}
	latestPlanByCustomer := map[string]string{}
	unattributedCost := new(big.Rat)
	hasCompleteMonth := false
	for _, dailyTotals := range l.customerDays {
		switch {
		case !filter.matchesUsage(dailyTotals.customer, dailyTotals.plan, dailyTotals.day):
		case dailyTotals.customer == "":
			unattributedCost = addRat(unattributedCost, dailyTotals.getValue("cost"))
		default:
			expected.addToGroup(dailyTotals.customer, dailyTotals.metricTotals)
			totalsByCustomerMonth.addToGroup(
				formatMonth(dailyTotals.day)+dailyTotals.customer,
				dailyTotals.metricTotals,
			)
			latestPlanByCustomer[dailyTotals.customer] = dailyTotals.plan
			hasCompleteMonth = hasCompleteMonth || !l.isPartialMonth(formatMonth(dailyTotals.day))
		}
	}
	actual := fixture.runReport("customers" + filter.formatQuery(formatMonth))
	total := assertRowsMatch(actual, "customer_id", expected, "requests revenue cost cogs margin")
	summary := actual.getSummary()
	var costs []*big.Rat
	unprofitableTotals := metricTotals{}
	for customer, totals := range expected {
		plan := actual.findRow("customer_id", customer).
			getPath("plan").
			getText()
		if plan != latestPlanByCustomer[customer] {
			fixture.t.Errorf(
				"%s: %s is on %s, expected %s",
				actual.location,
				customer,
				plan,
				latestPlanByCustomer[customer],
			)
		}
		costs = append(costs, totals.getValue("cost"))
		if totals.getValue("revenue").Sign() > 0 && totals["margin"].Sign() < 0 {
			unprofitableTotals.addTotals(metricTotals{"unprofitable": newRat(1), "margin": totals["margin"]})
		}
	}
	summary.getPath("customers").assertEqual(newRat(len(expected)))
	summary.getPath("unattributed_cost").assertEqual(unattributedCost)
	if len(expected) == 0 {
		return
	}
	summary.getPath("unprofitable").assertEqual(unprofitableTotals.getValue("unprofitable"))
	summary.getPath("loss").assertNear(new(big.Rat).Neg(unprofitableTotals.getValue("margin")))
	// With fewer than 100 customers, the top 1% is one customer.
	summary.getPath("top_1pct_share").
		assertNear(divideRat(slices.MaxFunc(costs, (*big.Rat).Cmp), total.getValue("cost")))
	costsByGroup := map[string][]*big.Rat{}
	for key, totals := range totalsByCustomerMonth {
		if hasCompleteMonth && l.isPartialMonth(key[:len("2006-01")]) {
			continue
		}
		costsByGroup[""] = append(costsByGroup[""], totals.getValue("cost"))
		if totals.getValue("revenue").Sign() > 0 {
			costsByGroup["paying."] = append(costsByGroup["paying."], totals.getValue("cost"))
		} else if totals.getValue("unpriced_markup").Sign() == 0 {
			costsByGroup["free."] = append(costsByGroup["free."], totals.getValue("cost"))
		}
	}
	for group, groupCosts := range costsByGroup {
		slices.SortFunc(groupCosts, (*big.Rat).Cmp)
		sum := new(big.Rat)
		for _, cost := range groupCosts {
			sum.Add(sum, cost)
		}
		summary.getPath(group + "mean").assertNear(divideRat(sum, newRat(len(groupCosts))))
		for _, percentile := range []int{50, 90, 99} {
			summary.getPath(fmt.Sprint(group, "p", percentile)).
				assertEqual(groupCosts[(percentile*len(groupCosts)+99)/100-1])
		}
	}
}

func (l *referenceLedger) assertFreeTierReport(fixture *workspaceFixture, filter reportFilter) {
	actual := fixture.runReport("free-tier" + filter.formatQuery(formatMonth))
	total := assertRowsMatch(actual, "cohort", l.computeCohorts(filter), "signups converted free_cogs")
	actual.assertRowsSumToSummary("signups", "converted", "free_cogs")
	actual.getSummary().
		getPath("conversion_rate").
		assertNear(divideRat(total.getValue("converted"), total.getValue("signups")))
	actual.getSummary().
		getPath("cost_per_conversion").
		assertNear(divideRat(total.getValue("free_cogs"), total.getValue("converted")))
}

func TestIncrementalLedgerMatchesFullRebuild(t *testing.T) {
	forEachDataset(t, *datasetCount/2, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := openFixture(t, t.TempDir())
		dataset.importConfig(fixture)
		formatReports := func() (texts []string) {
			for _, name := range []string{
				"overview",
				"usage?by=day",
				"usage?by=model",
				"cache?by=feature",
				"customers",
				"plans?by=month",
				"free-tier",
			} {
				texts = append(texts, fixture.runReport(name).getText())
			}
			return texts
		}
		assertReportsEqual := func(stage string, actual, expected []string) {
			for i := range actual {
				if actual[i] != expected[i] {
					t.Errorf("%s:\n got %s\nexpected %s", stage, actual[i], expected[i])
				}
			}
		}
		// Send requests mostly in time order, so that the last day of the data advances. The earliest 20 requests are
		// sent last.
		requests := slices.SortedFunc(
			slices.Values(dataset.requests),
			func(request, reference fixtureRequest) int { return request.timestamp.Compare(reference.timestamp) },
		)
		requests = slices.Concat(requests[20:], requests[:20])
		for batch := range slices.Chunk(requests, len(requests)/5) {
			partialRequests := slices.Clone(batch[:(len(batch)+3)/4])
			// Simulate a stream's first record: fewer output tokens and possibly a different customer.
			for i := range partialRequests {
				partialRequests[i].tokens[4]--
				if partialRequests[i].customer != "" { // A correction without a customer preserves the stored customer.
					partialRequests[i].customer = pickRandom(random, partialRequests[i].customer, "", "passer-by")
				}
			}
			fixture.sendUsage(formatJSONLines(partialRequests))
			formatReports()
			pickRandom(random, fixture.sendCorrection, fixture.importCorrection)(formatJSONLines(batch))
			formatReports()
		}
		expectedReports := formatReports()
		undoneImportID := fixture.importFile(
			"mistake.jsonl",
			formatRequest("2023-10-05", "stranger", "acme-small", 9, 9)+formatRequest(
				"2024-08-05",
				"c01",
				"other",
				9,
				9,
			),
		)
		formatReports()
		_, err := fixture.History.UndoImport(t.Context(), undoneImportID)
		fixture.requireNoError(err)
		assertReportsEqual("after undo", formatReports(), expectedReports)
		reference := dataset.buildReferenceLedger()
		reference.assertPlansReport(fixture, allDataFilter)
		reference.assertCustomersReport(fixture, allDataFilter)
		fixture.reopenWorkspace()
		assertReportsEqual("after reopening", formatReports(), expectedReports)
	})
}

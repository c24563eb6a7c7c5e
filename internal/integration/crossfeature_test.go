package integration

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"

	"tokenmargin/analytics/registry"
)

// companyReports runs reports on a company's workspace and caches the results, which several assertions share.
type companyReports struct {
	*workspaceFixture
	company *randomCompany
	cache   map[string]any
}

// getReport returns the named report for the concatenation of queries.
func (r *companyReports) getReport(name string, queries ...string) jsonResult {
	r.t.Helper()
	queries = slices.DeleteFunc(slices.Clone(queries), func(query string) bool { return query == "" })
	reportURL := name + "?" + strings.Join(queries, "&")
	if r.cache[reportURL] == nil {
		r.cache[reportURL] = r.runReport(reportURL).value
	}
	return jsonResult{t: r.t, location: reportURL, value: r.cache[reportURL]}
}

// forEachView calls visit for each view of each registered report.
func forEachView(visit func(name string, spec reportSpec, view reportView)) {
	for _, name := range registry.ListNames() {
		for _, view := range reportSpecs[name].views {
			visit(name, reportSpecs[name], view)
		}
	}
}

const restatedQuery = "restated=true"

// listBasisQueries returns the queries that select the closed and the current figures, if the report has both.
func (r *companyReports) listBasisQueries(spec reportSpec) []string {
	if spec.showsClosedFigures && len(r.company.closedMonths) > 0 {
		return []string{"", restatedQuery}
	}
	return []string{""}
}

// getCurrentQuery returns the query that selects the report's current figures.
func (r *companyReports) getCurrentQuery(spec reportSpec) string {
	queries := r.listBasisQueries(spec)
	return queries[len(queries)-1]
}

func TestReportIdentitiesHoldAcrossFeatures(t *testing.T) {
	forEachCompany(t, func(t *testing.T, company *randomCompany) {
		fixture := company.openLiveWorkspace(t)
		cache := map[string]any{}
		for _, identity := range []struct {
			name           string
			assertIdentity func(*companyReports)
		}{
			{"rows sum to totals", (*companyReports).assertRowsSumToTotals},
			{"reports agree", (*companyReports).assertReportsAgree},
			{"empty scenario changes nothing", (*companyReports).assertEmptyScenarioChangesNothing},
			{"filtered figures equal rows", (*companyReports).assertFilteredFiguresEqualRows},
			{"filtered totals sum to totals", (*companyReports).assertFilteredTotalsSumToTotals},
			// This closes the workspace that the others use, so it is last.
			{"live equals restarted", (*companyReports).assertLiveEqualsRestarted},
		} {
			t.Run(identity.name, func(t *testing.T) {
				reports := &companyReports{workspaceFixture: fixture.withSubtest(t), company: company, cache: cache}
				defer func() { fixture.Workspace = reports.Workspace }()
				identity.assertIdentity(reports)
			})
		}
	})
}

func (j jsonResult) hasKey(key string) bool {
	_, isPresent := j.value.(map[string]any)[key]
	return isPresent
}

func (j jsonResult) listKeys() []string { return slices.Sorted(maps.Keys(j.value.(map[string]any))) }

func containsKey(keys, key string) bool { return slices.Contains(strings.Fields(keys), key) }

// assertSameValue checks that two JSON values are equal, so that null equals only null.
func (j jsonResult) assertSameValue(expected jsonResult) {
	j.t.Helper()
	if j.getText() != expected.getText() {
		j.t.Errorf("%s = %s, expected %s as in %s", j.location, j.getText(), expected.getText(), expected.location)
	}
}

// assertSumOfParts checks that total is the sum of key over the parts in which it is known. A total may be unknown
// only if a part is.
func assertSumOfParts(total jsonResult, parts []jsonResult, key string) {
	total.t.Helper()
	sum := new(big.Rat)
	unknownCount := 0
	for _, part := range parts {
		if value := part.getPath(key); value.value == nil {
			unknownCount++
		} else {
			sum.Add(sum, value.getNumber())
		}
	}
	switch {
	case total.value == nil && (unknownCount > 0 || len(parts) == 0):
	case unknownCount > 0 && strings.Contains(key, "margin"):
		// The total includes the known side of a part whose margin is unknown. assertMarginIsDifference covers it.
	default:
		total.assertEqual(sum)
	}
}

func assertMarginIsDifference(figures jsonResult) {
	figures.t.Helper()
	if !figures.hasKey("revenue") || !figures.hasKey("cogs") || !figures.hasKey("margin") {
		return
	}
	revenue := figures.getPath("revenue")
	cogs := figures.getPath("cogs")
	margin := figures.getPath("margin")
	if _, isRange := cogs.value.(map[string]any); isRange { // The projection has a range for each figure.
		return
	}
	if revenue.value == nil || cogs.value == nil {
		margin.assertEqual(nil)
	} else if margin.value != nil {
		margin.assertEqual(subtractRat(revenue.getNumber(), cogs.getNumber()))
	}
}

func (r *companyReports) assertRowsSumToTotals() {
	forEachView(func(name string, spec reportSpec, view reportView) {
		for _, basisQuery := range r.listBasisQueries(spec) {
			result := r.getReport(name, view.query, basisQuery)
			summary := result.getSummary()
			rows := result.getList("rows")
			for _, figures := range append(rows, summary) {
				assertMarginIsDifference(figures)
			}
			for _, key := range summary.listKeys() {
				isAdditive := !isRatioKey(key) && !containsKey(spec.nonAdditiveKeys+" "+view.nonAdditiveKeys, key)
				if !isAdditive || len(rows) == 0 || !rows[0].hasKey(key) {
					continue
				}
				// A customer's row is null if any part of its revenue is unknown, but totals include the known part.
				hasNullRow := slices.ContainsFunc(
					rows,
					func(row jsonResult) bool { return row.getPath(key).value == nil },
				)
				// A change between two periods is also null if the customer's cost is unknown in either.
				includesKnownPart := strings.Contains(key, "revenue") || strings.HasSuffix(key, "_effect")
				if view.rowsAreCustomers() && hasNullRow && includesKnownPart {
					continue
				}
				assertSumOfParts(summary.getPath(key), rows, key)
			}
		}
	})
}

// figureIndex holds the first reported value of each figure, by filter query and JSON key. For example, the row of plan
// "pro" is indexed under "plan=pro", and an unfiltered summary under "".
type figureIndex map[string]map[string]jsonResult

// assertAndAdd checks each of keys that figures has against the value that the index holds for filter.
func (index figureIndex) assertAndAdd(filter string, figures jsonResult, keys string) {
	figures.t.Helper()
	if index[filter] == nil {
		index[filter] = map[string]jsonResult{}
	}
	for key := range strings.FieldsSeq(keys) {
		if !figures.hasKey(key) {
			continue
		}
		if expected, isPresent := index[filter][key]; isPresent {
			figures.getPath(key).assertSameValue(expected)
		} else {
			index[filter][key] = figures.getPath(key)
		}
	}
}

// listKeyedRows returns the rows of result, with the value of rowKey in their locations.
func listKeyedRows(result jsonResult, listKey, rowKey string) []jsonResult {
	rows := result.getList(listKey)
	for i, row := range rows {
		rows[i].location = fmt.Sprintf("%s.%s[%s]", result.location, listKey, row.getPath(rowKey).getText())
	}
	return rows
}

// assertReportsAgree checks that a figure has the same value, or is null, in every row and every summary that has it.
func (r *companyReports) assertReportsAgree() {
	closedFigures := figureIndex{}
	currentFigures := figureIndex{}
	selectIndex := func(spec reportSpec, basisQuery string) figureIndex {
		if basisQuery == r.getCurrentQuery(spec) {
			return currentFigures
		}
		return closedFigures
	}
	forEachView(func(name string, spec reportSpec, view reportView) {
		if spec.sharedKeys == "" {
			return
		}
		for _, basisQuery := range r.listBasisQueries(spec) {
			index := selectIndex(spec, basisQuery)
			result := r.getReport(name, view.query, basisQuery)
			if name != "customer" {
				index.assertAndAdd("", result.getSummary(), spec.sharedKeys)
			}
			if view.dimension == "" {
				continue
			}
			for _, row := range listKeyedRows(result, "rows", view.rowKey) {
				index.assertAndAdd(
					formatFilter(view.dimension, row.getPath(view.rowKey).getText()),
					row,
					spec.sharedKeys,
				)
			}
		}
	})
	for _, name := range registry.ListNames() {
		spec := reportSpecs[name]
		for _, basisQuery := range r.listBasisQueries(spec) {
			index := selectIndex(spec, basisQuery)
			for _, filter := range slices.Sorted(maps.Keys(index)) {
				isApplicable := name != "customer" || strings.HasPrefix(filter, "customer=")
				if spec.sharedKeys != "" && isApplicable && !isSystemCustomerFilter(filter) {
					index.assertAndAdd(filter, r.getReport(name, basisQuery, filter).getSummary(), spec.sharedKeys)
				}
			}
		}
	}
}

// isSystemCustomerFilter reports whether filter names a row such as (unattributed), which is not a customer.
func isSystemCustomerFilter(filter string) bool { return strings.HasPrefix(filter, "customer=(") }

func (r *companyReports) assertEmptyScenarioChangesNothing() {
	currentQuery := r.getCurrentQuery(reportSpecs["plans"])
	for _, test := range []struct{ query, scenario string }{
		{query: "from=2024-01&to=2024-04", scenario: "name: empty"},
		{query: formatFilter("month", pickRandom(r.company.random, companyMonths...)), scenario: "exact: true"},
	} {
		simulation, err := r.Simulator.RunScenario(
			r.t.Context(),
			r.parseFilter(test.query),
			r.parseScenario(test.scenario),
		)
		result := r.decodeResult("scenario?"+test.query, simulation, err)
		summary := result.getSummary()
		summary.assertFields("customers_affected=0 customers_paying_more=0 customers_limited=0")
		for _, step := range summary.getList("bridge") {
			assertZeroOrUnknown(step.getPath("amount"))
		}
		plans := r.getReport("plans", test.query, currentQuery)
		assertScenarioEqualsActuals(summary, plans.getSummary(), "revenue cogs margin margin_rate unprofitable")
		for _, row := range listKeyedRows(summary, "plans", "plan") {
			actuals := plans.findRow("plan", row.getPath("plan").getText())
			assertScenarioEqualsActuals(row, actuals, "customers revenue cogs margin margin_rate")
		}
		customers := r.getReport("customers", test.query, currentQuery)
		for _, actuals := range customers.getList("rows") {
			row := result.findRow("customer_id", actuals.getPath("customer_id").getText())
			assertScenarioEqualsActuals(row, actuals, "revenue cogs")
		}
	}
}

func assertZeroOrUnknown(change jsonResult) {
	change.t.Helper()
	if change.value != nil {
		change.assertEqual(new(big.Rat))
	}
}

func assertScenarioEqualsActuals(simulated, actuals jsonResult, keys string) {
	simulated.t.Helper()
	for key := range strings.FieldsSeq(keys) {
		simulated.getPath("baseline_" + key).assertSameValue(actuals.getPath(key))
		simulated.getPath(key).assertSameValue(simulated.getPath("baseline_" + key))
	}
	if actuals.getPath("margin").value != nil {
		simulated.getPath("margin_change").assertEqual(new(big.Rat))
	}
	assertZeroOrUnknown(simulated.getPath("margin_change"))
}

func formatFilter(dimension, value string) string {
	if dimension == "month" {
		return "from=" + value + "&to=" + value
	}
	return dimension + "=" + value
}

// assertFilteredFiguresEqualRows filters each report by the key of a row. The filtered report must have the same row,
// and a summary with the row's figures.
func (r *companyReports) assertFilteredFiguresEqualRows() {
	forEachView(func(name string, spec reportSpec, view reportView) {
		if view.dimension == "" {
			return
		}
		for _, basisQuery := range r.listBasisQueries(spec) {
			unfiltered := r.getReport(name, view.query, basisQuery)
			for _, row := range unfiltered.getList("rows") {
				value := row.getPath(view.rowKey).getText()
				filter := formatFilter(view.dimension, value)
				if isSystemCustomerFilter(filter) {
					continue
				}
				filtered := r.getReport(name, view.query, basisQuery, filter)
				assertFilteredReportHasRows(filtered, view.rowKey, unfiltered.findElements("rows", view.rowKey, value))
			}
		}
	})
}

// assertFilteredReportHasRows checks filtered against expectedRows, which have the same value of rowKey. There are
// several if the report also splits its rows by another dimension.
func assertFilteredReportHasRows(filtered jsonResult, rowKey string, expectedRows []jsonResult) {
	filtered.t.Helper()
	rows := filtered.findElements("rows", rowKey, expectedRows[0].getPath(rowKey).getText())
	if len(rows) != len(expectedRows) {
		filtered.t.Errorf("%s has %d matching rows, expected %d", filtered.location, len(rows), len(expectedRows))
		return
	}
	for i, expected := range expectedRows {
		assertSameTree(rows[i], expected)
		for _, key := range expected.listKeys() {
			if len(rows) == 1 && filtered.getSummary().hasKey(key) {
				filtered.getSummary().getPath(key).assertSameValue(expected.getPath(key))
			}
		}
	}
}

// assertFilteredTotalsSumToTotals covers the reports that have no row for a month or a plan.
func (r *companyReports) assertFilteredTotalsSumToTotals() {
	for _, name := range registry.ListNames() {
		spec := reportSpecs[name]
		if spec.partitionKeys == "" {
			continue
		}
		query := spec.views[0].query
		for _, basisQuery := range r.listBasisQueries(spec) {
			plansQuery := basisQuery
			if !spec.showsClosedFigures {
				plansQuery = r.getCurrentQuery(reportSpecs["plans"])
			}
			var monthSummaries, planSummaries []jsonResult
			for _, month := range companyMonths {
				monthSummaries = append(
					monthSummaries,
					r.getReport(name, query, basisQuery, formatFilter("month", month)).getSummary(),
				)
			}
			for _, row := range r.getReport("plans", plansQuery).getList("rows") {
				filter := formatFilter("plan", row.getPath("plan").getText())
				planSummaries = append(planSummaries, r.getReport(name, query, basisQuery, filter).getSummary())
			}
			for key := range strings.FieldsSeq(spec.partitionKeys) {
				total := r.getReport(name, query, basisQuery).getSummary().getPath(key)
				location := total.location
				total.location = location + " (against the months)"
				assertSumOfParts(total, monthSummaries, key)
				total.location = location + " (against the plans)"
				assertSumOfParts(total, planSummaries, key)
			}
		}
	}
}

func (r *companyReports) assertLiveEqualsRestarted() {
	runReports := func() (results []jsonResult) {
		forEachView(func(name string, spec reportSpec, view reportView) {
			for _, basisQuery := range r.listBasisQueries(spec) {
				results = append(results, r.getReport(name, view.query, basisQuery))
			}
		})
		return results
	}
	liveResults := runReports()
	now := r.Now
	r.reopenWorkspace()
	r.Now = now
	clear(r.cache)
	for i, restarted := range runReports() {
		restarted.location = "after a restart, " + restarted.location
		assertSameTree(restarted, liveResults[i])
		if r.t.Failed() {
			return // Most reports would repeat a difference in the ledger.
		}
	}
}

// assertSameTree is like assertSameValue, but reports the innermost values that differ.
func assertSameTree(actual, expected jsonResult) {
	actual.t.Helper()
	switch container := actual.value.(type) {
	case map[string]any:
		_, isObject := expected.value.(map[string]any)
		if isObject &&
			slices.Equal(actual.listKeys(), expected.listKeys()) {
			for _, key := range actual.listKeys() {
				assertSameTree(actual.getPath(key), expected.getPath(key))
			}
			return
		}
	case []any:
		if elements, isArray := expected.value.([]any); isArray && len(elements) == len(container) {
			for i := range container {
				assertSameTree(actual.getPath(fmt.Sprint(i)), expected.getPath(fmt.Sprint(i)))
			}
			return
		}
	}
	actual.assertSameValue(expected)
}

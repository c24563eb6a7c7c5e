// Package drivers breaks cost down by component, and decomposes the cost of a customer, feature or plan relative to
// its peer average. docs/drivers.md defines the factors.
package drivers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Groupings lists the values of Filter.GroupBy.
var Groupings = []string{"feature", "plan", "customer"}

// ResolveGrouping returns Filter.GroupBy. The default is "customer" if Filter.Customer is set, and "feature"
// otherwise.
func ResolveGrouping(filter analytics.Filter) string {
	if filter.Customer != "" {
		return cmp.Or(filter.GroupBy, "customer")
	}
	return cmp.Or(filter.GroupBy, Groupings[0])
}

// Row describes a feature, a plan, or a customer on one plan. The product of the factor multiples equals CostMultiple.
type Row struct {
	Key              string         `json:"key"`
	Plan             string         `json:"plan,omitempty"`
	RequestCount     int64          `json:"requests"`
	Cost             money.Optional `json:"cost"`
	CostMultiple     report.Number  `json:"cost_multiple"`
	RequestsMultiple report.Number  `json:"requests_multiple"`
	StepsMultiple    report.Number  `json:"steps_multiple"`
	RetriesMultiple  report.Number  `json:"retries_multiple"`
	ContextMultiple  report.Number  `json:"context_multiple"`
	OutputMultiple   report.Number  `json:"output_multiple"`
	CacheMultiple    report.Number  `json:"cache_multiple"`
	ModelMultiple    report.Number  `json:"model_multiple"`
	MainDriver       string         `json:"main_driver"`
}

// Explanation holds the measured values of one row's factors.
type Explanation struct {
	Key          string        `json:"key"`
	Plan         string        `json:"plan,omitempty"`
	CostMultiple report.Number `json:"cost_multiple"`
	MainDriver   string        `json:"main_driver"`
	Drivers      []CostDriver  `json:"drivers"`
}

// Summary holds the cost breakdown of the scope.
type Summary struct {
	CostShares
	// MedianMultiple is the median CostMultiple. A value far below 1 means that a few high-cost rows raise the
	// average.
	MedianMultiple report.Number `json:"median_multiple"`
	// Explanation describes the requested row, or by default the costliest. It is nil if that row has no peer group.
	Explanation *Explanation `json:"explained"`
}

// Report lists cost drivers by feature, plan or customer.
type Report = report.Report[Summary, Row]

// BuildDriversReport builds the report. If explainKey is not empty, the summary explains the row with that key.
func BuildDriversReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	explainKey string,
) (*Report, error) {
	groupBy := ResolveGrouping(filter)
	if !slices.Contains(Groupings, groupBy) {
		return nil, usererror.Newf("by is %q; use one of %s", groupBy, strings.Join(Groupings, ", "))
	}
	filter.IsRestated = true // Closed months do not store individual requests.
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	loggedFields, err := scope.GetLoggedFields(ctx)
	if err != nil {
		return nil, err
	}
	comparisons, err := buildComparisons(ctx, scope, groupBy, loggedFields)
	if err != nil {
		return nil, err
	}
	result := &Report{
		Summary: Summary{
			CostShares: computeCostShares(
				cost.ComputeBreakdown(scope),
				scope.IsPriced(),
				loggedFields.HasField(usage.ReasoningTokens),
			),
		},
		Rows: make([]Row, 0, len(comparisons)),
	}
	for i := range comparisons {
		if comparison := &comparisons[i]; comparison.Totals != (ledger.Totals{}) {
			result.Rows = append(result.Rows, comparison.buildRow())
		}
	}
	result.Summary.MedianMultiple = computeMedianMultiple(result.Rows)
	selectedRow := selectRowToExplain(comparisons, explainKey, groupBy == "customer" && scope.Customer != "")
	if selectedRow == nil &&
		explainKey != "" {
		return nil, usererror.Newf(
			"explain is %q, but there is no such %s in this period; give a row's key",
			explainKey,
			groupBy,
		)
	} else if selectedRow != nil &&
		selectedRow.peerGroup != nil {
		multiple, factors := selectedRow.peerGroup.DecomposeCost(&selectedRow.UsageProfile)
		result.Summary.Explanation = &Explanation{
			Key:          selectedRow.key,
			Plan:         selectedRow.Plan,
			CostMultiple: multiple,
			MainDriver:   factors.FindMainDriver(multiple),
			Drivers:      factors[:],
		}
	}
	result.Notices = append(
		scope.BuildCostNotices(),
		buildNotices(scope.Config.Currency, result.Summary.UndividedCost, loggedFields)...)
	return result, result.ApplyPaging(filter.Paging, "-cost")
}

func (c *peerComparison) buildRow() Row {
	profile := &c.UsageProfile
	if c.peerGroup == nil {
		profile = &UsageProfile{} // An empty profile yields undefined factors.
	}
	multiple, factors := c.peerGroup.DecomposeCost(profile)
	return Row{
		Key:              c.key,
		Plan:             c.Plan,
		RequestCount:     c.GetRequestCount() + c.ExcludedRequestCount,
		Cost:             c.Cost.ToOptional(),
		CostMultiple:     multiple,
		RequestsMultiple: factors[RequestsFactor].Multiple,
		StepsMultiple:    factors[StepsFactor].Multiple,
		RetriesMultiple:  factors[RetriesFactor].Multiple,
		ContextMultiple:  factors[ContextFactor].Multiple,
		OutputMultiple:   factors[OutputFactor].Multiple,
		CacheMultiple:    factors[CacheFactor].Multiple,
		ModelMultiple:    factors[ModelFactor].Multiple, MainDriver: factors.FindMainDriver(multiple),
	}
}

// selectRowToExplain returns the costliest row that has a peer group. If key is set or isSingleCustomer is true, it
// returns the most recent matching row.
func selectRowToExplain(rows []peerComparison, key string, isSingleCustomer bool) (selectedRow *peerComparison) {
	for i := range rows {
		comparison := &rows[i]
		switch {
		case key != "" && comparison.key != key || key == "" && comparison.peerGroup == nil:
		case selectedRow == nil:
			selectedRow = comparison
		case key != "" || isSingleCustomer:
			if comparison.Until > selectedRow.Until {
				selectedRow = comparison
			}
		case cmp.Or(comparison.Cost.Priced.Cmp(selectedRow.Cost.Priced), cmp.Compare(selectedRow.key, comparison.key)) > 0:
			selectedRow = comparison
		}
	}
	return selectedRow
}

// computeMedianMultiple returns the nearest-rank median of the defined CostMultiple values.
func computeMedianMultiple(rows []Row) report.Number {
	var multiples []report.Number
	for i := range rows {
		if multiple := rows[i].CostMultiple; multiple >= 0 {
			multiples = append(multiples, multiple)
		}
	}
	if len(multiples) == 0 {
		return report.Number(report.UndefinedShare)
	}
	slices.Sort(multiples)
	return multiples[(len(multiples)-1)/2]
}

func buildNotices(
	currency money.Currency,
	undividedCost money.Amount,
	loggedFields usage.FieldSet,
) (notices []report.Notice) {
	for _, check := range []struct {
		field usage.Field
		text  string
	}{
		{
			field: usage.TaskID,
			text:  "Agent steps are unknown, and count as requests. Send task_id, with the same value on every call of a task.",
		},
		{
			field: usage.Attempt,
			text:  "No call is marked as a repeat, so any retries count as agent steps or requests. Send attempt as retry or escalation on repeated calls.",
		},
		{field: usage.ReasoningTokens, text: "Reasoning is unknown, and counts as output. Send reasoning_tokens."},
	} {
		if !loggedFields.HasField(check.field) {
			notices = append(notices, report.Notice{Code: "no_" + check.field.String(), Text: check.text})
		}
	}
	if !undividedCost.IsZero() {
		notices = append(notices, report.Notice{Code: "undivided_cost", Text: fmt.Sprintf(
			"The shares of cost leave out %s for models with no known rate, whose logs give only a total.",
			currency.FormatRounded(undividedCost),
		)})
	}
	return notices
}

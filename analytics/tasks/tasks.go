package tasks

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Groupings lists the values of Filter.By.
var Groupings = []string{"feature", "model", "variant"}

// Metrics holds the cost and outcomes of a set of tasks.
type Metrics struct {
	TaskCount         int64          `json:"tasks"`
	PassedCount       int64          `json:"passed"`
	FailedCount       int64          `json:"failed"`
	NoOutcomeCount    int64          `json:"no_outcome"`
	PassRate          report.Share   `json:"pass_rate"`
	CostPerPassedTask money.Optional `json:"cost_per_passed_task"`
	// MaxCostPerPassedTask counts tasks without an outcome as failed.
	MaxCostPerPassedTask money.Optional `json:"cost_per_passed_task_at_most"`
	RetryRate            report.Share   `json:"retry_rate"`
	EscalationRate       report.Share   `json:"escalation_rate"`
	RequestCount         int64          `json:"requests"`
	Cost                 money.Cost     `json:"cost"`
	CostPerCall          money.Optional `json:"cost_per_call"`
	ReviewMinutes        money.Amount   `json:"review_minutes" kind:"quantity"`
	ReviewCost           money.Optional `json:"review_cost"`
	UnpricedRequests     int64          `json:"unpriced_requests"`
}

// Row holds the metrics of one group.
type Row struct {
	Key string `json:"key"`
	Metrics
}

// Report is the tasks report, grouped by one dimension.
type Report = report.Report[Metrics, Row]

// BuildTasksReport reports the cost per passed task, grouped by Filter.By.
func BuildTasksReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	options Options,
) (*Report, error) {
	groupingIndex := slices.Index(Groupings, cmp.Or(filter.GroupBy, Groupings[0]))
	if groupingIndex < 0 {
		return nil, usererror.Newf("by is %q; use one of %s", filter.GroupBy, strings.Join(Groupings, ", "))
	}
	scope, groups, err := loadTaskGroups(ctx, snapshot, filter, calendar.MaxDay)
	if err != nil {
		return nil, err
	}
	loggedFields, err := scope.GetLoggedFields(ctx)
	if err != nil {
		return nil, err
	}
	total := groups.sumTotals()
	// The scan includes calls outside the period, which loggedFields may not cover.
	hasAttemptField := loggedFields.HasField(usage.Attempt) || total.retriedCount+total.escalatedCount > 0
	report := &Report{
		Summary: total.computeMetrics(options.ReviewRate, hasAttemptField),
		Notices: append(scope.BuildCostNotices(), total.buildNotices(snapshot.Config.Currency, options.ReviewRate)...),
	}
	if total.taskCount > 0 && !report.Summary.RetryRate.IsDefined() {
		report.Notices = append(report.Notices, noAttemptsNotice)
	}
	totalsByKey := sumByKey(groups, func(group *taskGroup) string {
		return [...]string{group.feature, group.model, group.variant}[groupingIndex]
	})
	var cumulativeCosts taskCosts
	for _, key := range slices.Sorted(maps.Keys(totalsByKey)) {
		row := Row{Key: key, Metrics: totalsByKey[key].computeMetrics(options.ReviewRate, hasAttemptField)}
		previousReviewCost := cumulativeCosts.computeReviewCost(options.ReviewRate)
		cumulativeCosts.addCosts(totalsByKey[key].allCosts)
		// Use differences of cumulative costs so that the rows sum exactly to the total.
		row.ReviewCost.Amount = cumulativeCosts.computeReviewCost(options.ReviewRate).Sub(previousReviewCost)
		report.Rows = append(report.Rows, row)
	}
	return report, report.ApplyPaging(filter.Paging, "-cost")
}

func loadTaskGroups(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	splitDay calendar.Day,
) (*analytics.Scope, groupList, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, nil, err
	}
	groups, err := scanTasks(ctx, scope, splitDay)
	return scope, groups, err
}

func (t *taskTotals) computeMetrics(hourlyReviewRate money.Optional, hasAttemptField bool) Metrics {
	computeRepeatRate := func(taskCount int64) report.Share {
		// Without the attempt field, an additional call may be a step or a retry.
		if !hasAttemptField && t.requestCount > t.taskCount {
			return report.UndefinedShare
		}
		return report.ComputeCountShare(taskCount, t.taskCount)
	}
	return Metrics{
		TaskCount:            t.taskCount,
		PassedCount:          t.passedCount,
		FailedCount:          t.outcomeCount - t.passedCount,
		NoOutcomeCount:       t.taskCount - t.outcomeCount,
		PassRate:             report.ComputeCountShare(t.passedCount, t.outcomeCount),
		CostPerPassedTask:    t.costsWithOutcome.computeCostPerTask(hourlyReviewRate, t.passedCount),
		MaxCostPerPassedTask: t.allCosts.computeCostPerTask(hourlyReviewRate, t.passedCount),
		RetryRate:            computeRepeatRate(t.retriedCount),
		EscalationRate:       computeRepeatRate(t.escalatedCount),
		RequestCount:         t.requestCount,
		Cost:                 t.allCosts.cost,
		CostPerCall: money.DivideOptional(
			t.allCosts.cost.Priced,
			max(0, t.requestCount-t.allCosts.cost.UnpricedCount),
		),
		ReviewMinutes: t.allCosts.reviewMinutes,
		ReviewCost: money.NewOptionalIf(
			hourlyReviewRate.Known,
			t.allCosts.computeReviewCost(hourlyReviewRate),
		),
		UnpricedRequests: t.allCosts.cost.UnpricedCount,
	}
}

var noTasksNotice = report.Notice{
	Code: "no_tasks",
	Text: "No task began in this period. Send the same task_id with every call of a task, and task_passed with its last.",
}

var noAttemptsNotice = report.Notice{
	Code: "no_attempts",
	Text: "Some tasks have several calls and no call is marked as a repeat, so retry and escalation rates are unknown. Send attempt as retry or escalation on repeated calls.",
}

func (t *taskTotals) buildNotices(currency money.Currency, hourlyReviewRate money.Optional) (notices []report.Notice) {
	addNotice := func(code, text string) { notices = append(notices, report.Notice{Code: code, Text: text}) }
	switch {
	case t.taskCount == 0:
		return []report.Notice{noTasksNotice}
	case t.outcomeCount == 0:
		addNotice(
			"no_outcomes",
			"No task has an outcome. Send task_passed, true or false, with a task's last call to see the cost per passed task.",
		)
	case t.outcomeCount < t.taskCount:
		text := fmt.Sprintf(
			"The pass rate and the cost per passed task leave out %s with no outcome.",
			report.FormatPlural(t.taskCount-t.outcomeCount, "task"),
		)
		if maxCost := t.allCosts.computeCostPerTask(hourlyReviewRate, t.passedCount); maxCost.Known {
			text += fmt.Sprintf(
				" If that means failure, a passed task costs %s.",
				currency.FormatAmount(maxCost.Amount),
			)
		}
		addNotice("missing_outcomes", text+" Send task_passed for failures too.")
	}
	if t.costsWithOutcome.cost.UnpricedCount > 0 {
		addNotice(
			"unpriced_tasks",
			fmt.Sprintf(
				"The cost per passed task is unknown wherever it would leave out a call. Add a price or an alias for the %s without one.",
				report.FormatPlural(t.costsWithOutcome.cost.UnpricedCount, "call"),
			),
		)
	}
	switch minutes := t.allCosts.reviewMinutes; {
	case !hourlyReviewRate.Known && minutes.IsPositive():
		addNotice(
			"review_left_out",
			fmt.Sprintf(
				"Costs leave out %s minutes of review. Give the cost of an hour of review to count them.",
				report.FormatQuantity(minutes.Round(2)),
			),
		)
	case hourlyReviewRate.Known && minutes.IsZero():
		addNotice("no_review_minutes", "No task has any review time. Send review_minutes to count it.")
	}
	return notices
}

package cost

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/tasks"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// tasksPageData is the view model of the tasks page.
type tasksPageData struct {
	table      *tasks.Report
	cascades   *tasks.CascadesReport
	comparison *tasks.CompareReport
	// comparisonError is the user error that prevented the comparison. It is shown next to the comparison form.
	comparisonError    error
	features, variants []string
}

func buildTasksPage(context *page.Context) (templ.Component, error) {
	var data tasksPageData
	query := context.Layout.CurrentURL.Query()
	options, comparisonError := tasks.ParseOptions(query)
	if comparisonError != nil {
		query = nil
		options, _ = tasks.ParseOptions(query)
	} else {
		data.comparison, comparisonError = context.RunReportWithOptions[*tasks.CompareReport](
			registry.Compare,
			context.WithGrouping(""),
			query,
		)
	}
	if comparisonError != nil && !usererror.IsUserError(comparisonError) {
		return nil, comparisonError
	}
	data.comparisonError = comparisonError
	var err error
	data.table, err = context.RunReportWithOptions[*tasks.Report](registry.Tasks, context.Filter, query)
	if err != nil {
		return nil, err
	}
	data.cascades, err = context.RunReport[*tasks.CascadesReport](registry.Cascades, context.WithGrouping(""))
	if err != nil {
		return nil, err
	}
	data.features, data.variants, err = tasks.ListFeaturesAndVariants(context.Ctx, context.Scope, options)
	return tasksView(context.SetTitle("Tasks", ""), data), err
}

func buildTaskFigures(currency money.Currency, summary tasks.Metrics) []ui.Figure {
	reviewNote := "calls only"
	if summary.ReviewCost.Amount.IsPositive() {
		reviewNote = "with " + currency.FormatRounded(summary.ReviewCost.Amount) + " of review in all"
	} else if summary.ReviewMinutes.IsPositive() && !summary.ReviewCost.Known {
		reviewNote = "review time is left out"
	}
	return []ui.Figure{
		{
			Key:   "cost_per_passed_task",
			Value: page.FormatRoundedMoney(currency, summary.CostPerPassedTask),
			Note:  reviewNote,
		},
		{
			Key:   "pass_rate",
			Value: report.FormatPercent(summary.PassRate),
			Note:  "of " + report.FormatPlural(summary.PassedCount+summary.FailedCount, "task") + " with an outcome",
		},
		{Key: "retry_rate", Value: report.FormatPercent(summary.RetryRate), Note: "of tasks"},
		{Key: "escalation_rate", Value: report.FormatPercent(summary.EscalationRate), Note: "of tasks"},
	}
}

func buildTaskTable(context *page.Context, result *tasks.Report) ui.Table {
	groupBy := cmp.Or(context.GroupBy, tasks.Groupings[0])
	columnKeys := []string{
		"key=" + report.GetLabel(groupBy),
		"tasks",
		"pass_rate",
		"cost_per_call",
		"cost_per_passed_task",
		"retry_rate",
		"escalation_rate",
		"cost",
	}
	if result.Summary.NoOutcomeCount > 0 {
		columnKeys = slices.Insert(columnKeys, 2, "no_outcome")
	}
	if result.Summary.ReviewCost.Amount.IsPositive() {
		columnKeys = append(columnKeys, "review_cost")
	}
	return ui.Table{
		Caption:     "Tasks by " + groupBy,
		Report:      result,
		ColumnKeys:  columnKeys,
		HasTotals:   context.Search == "",
		PagingURL:   context.Layout.CurrentURL,
		DefaultSort: "-cost",
	}
}

// variantRow is one row of the variant comparison, with a confidence interval for each measure.
type variantRow struct {
	label     string
	countText string
	measures  [3]variantMeasure
}

type variantMeasure struct {
	value, interval string
	color           ui.Color
}

// buildVariantRows returns the rows for cacheState, or nil if that state did not occur.
func buildVariantRows(currency money.Currency, result *tasks.CompareReport, cacheState string) (rows []variantRow) {
	for _, side := range result.Rows {
		if side.CacheState != cacheState {
			continue
		}
		formatAmount := func(money money.Optional) string { return page.FormatRoundedMoney(currency, money) }
		row := variantRow{
			label:     map[string]string{"a": "A: ", "b": "B: "}[side.Side] + side.Name,
			countText: report.FormatCount(side.SampleSize),
		}
		formatShare := report.FormatPercent
		if side.Side == tasks.Difference {
			if side.SampleSize == 0 {
				return nil
			}
			row.countText = ""
			formatShare = formatPercentagePoints
		}
		row.measures = [3]variantMeasure{
			newVariantMeasure(formatAmount, side.Cost, side.CostLow, side.CostHigh),
			newVariantMeasure(formatShare, side.PassRate, side.PassRateLow, side.PassRateHigh),
			newVariantMeasure(tasks.FormatDuration, side.P95, side.P95Low, side.P95High),
		}
		if side.Side == tasks.Difference {
			row.measures[0].markSignificance(side.CostHigh.Amount.IsNegative(), side.CostLow.Amount.IsPositive())
			row.measures[1].markSignificance(side.PassRateLow > 0, side.PassRateHigh < 0)
			row.measures[2].markSignificance(side.P95High < 0, side.P95Low > 0)
		}
		rows = append(rows, row)
	}
	return rows
}

func newVariantMeasure[T any](formatValue func(T) string, value, low, high T) variantMeasure {
	measure := variantMeasure{value: formatValue(value)}
	if formatValue(low) != report.UnknownPlaceholder {
		measure.interval = formatValue(low) + " to " + formatValue(high)
	}
	return measure
}

func (m *variantMeasure) markSignificance(isBetter, isWorse bool) {
	switch {
	case isBetter:
		m.color = ui.ColorPositive
	case isWorse:
		m.color = ui.ColorNegative
	case m.interval != "":
		m.interval += ", within noise"
	}
}

func formatPercentagePoints(share report.Share) string {
	switch {
	case !share.IsDefined():
		return report.UnknownPlaceholder
	case share < 0:
		return fmt.Sprintf("−%.1f pts", 100*math.Abs(float64(share)))
	}
	return fmt.Sprintf("%.1f pts", 100*share)
}

// findNoticeText returns the text of the notice with code, or "" if there is none.
func findNoticeText(notices []report.Notice, code string) string {
	if i := slices.IndexFunc(notices, func(notice report.Notice) bool { return notice.Code == code }); i >= 0 {
		return notices[i].Text
	}
	return ""
}

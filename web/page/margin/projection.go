package margin

import (
	"slices"

	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/variance"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// buildProjection returns nil unless the page's period includes the month in progress.
func buildProjection(context *page.Context) (*variance.ProjectionReport, error) {
	month, isInProgress := variance.GetRunningMonth(context.Snapshot)
	if !isInProgress || month.GetFirstDay() >= context.Until || context.LastDay < context.From {
		return nil, nil
	}
	return context.RunReport[*variance.ProjectionReport](registry.Projection, context.WithGrouping(""))
}

func buildProjectionTable(context *page.Context, projectionSummary variance.ProjectionSummary) ui.Table {
	type row struct {
		Figure string `json:"figure"`
		variance.ProjectedValue
	}
	rows := []row{
		{Figure: "Revenue", ProjectedValue: projectionSummary.Revenue},
		{Figure: "COGS", ProjectedValue: projectionSummary.COGS},
		{Figure: "Margin", ProjectedValue: projectionSummary.Margin},
	}
	table := ui.Table{
		Caption:    "The month's projection",
		ColumnKeys: []string{"figure=" + ui.FormatMonth(context.LastDay.GetMonth()), "so_far", "projected"},
		Report:     report.NewRowsReport(slices.DeleteFunc(rows, func(row row) bool { return !row.MonthToDate.Known })),
	}
	if projectionSummary.COGS.LowerBound.Known || projectionSummary.Revenue.LowerBound.Known {
		table.ColumnKeys = append(table.ColumnKeys, "low", "high")
	}
	return table
}

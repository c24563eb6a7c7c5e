package margin

import (
	"github.com/a-h/templ"

	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/findings"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/overview"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/page/alerts"
	"tokenmargin/web/ui"
)

func (h *Handler) buildOverviewPage(context *page.Context) (templ.Component, error) {
	alertState, err := h.Workspace.Alerts.GetAlertState(context.Ctx)
	if err != nil {
		return nil, err
	}
	result, err := context.RunReport[*overview.Report](registry.Overview, context.WithGrouping(""))
	if err != nil {
		return nil, err
	}
	findingsComponent, err := findingsSection.BuildComponent(context)
	if err != nil {
		return nil, err
	}
	modelChart, featureChart, err := buildCostBreakdownCharts(context)
	return overviewView(
		context.SetTitle("Overview", ""),
		result,
		alerts.OpenAlertsBanner(alertState),
		findingsComponent,
		modelChart,
		featureChart,
	), err
}

// maxExpandedFindings is the number of findings shown beside the chart; the rest are collapsed.
const maxExpandedFindings = 3

const findingsTitle = "Worth the most a month"

var findingsSection = page.LazySection{
	Name:        "findings",
	Title:       findingsTitle,
	LoadingText: "Replaying a month of requests…",
	BuildContent: func(context *page.Context) (templ.Component, error) {
		result, err := context.RunReport[*findings.Report](registry.Findings, context.WithGrouping(""))
		return findingsCard(context, result), err
	},
}

func describeFindings(currency money.Currency, summary findings.Summary) string {
	month, err := calendar.ParseMonth(summary.Month)
	if err != nil {
		return ""
	}
	description := "Measured on " + ui.FormatMonth(month)
	if summary.IsPartial {
		description += ", which is partial"
	}
	if summary.MonthlySaving.Amount.IsPositive() {
		return description + ": " + page.FormatRoundedMoney(currency, summary.MonthlySaving) + " in all."
	}
	return description + "."
}

func buildMarginTrendChart(context *page.Context, rows []margin.MonthRow) ui.Chart {
	chart := ui.Chart{
		Description: "Revenue, COGS and margin by month",
		X:           ui.Axis{Title: "Month"},
		Y:           ui.Axis{Title: string(context.Config.Currency) + " a month", Unit: ui.UnitMoney},
	}
	revenue := ui.Series{Name: "Revenue", Type: ui.SeriesBar, Color: ui.ColorRevenue}
	cogs := ui.Series{Name: "COGS", Type: ui.SeriesBar, Color: ui.ColorCost}
	margin := ui.Series{Name: "Margin", Type: ui.SeriesLine, Color: ui.ColorPositive}
	isRevenueKnown := false
	for _, row := range rows {
		chart.Categories = append(chart.Categories, context.FormatMonthLabel(row.Month))
		isRevenueKnown = isRevenueKnown || row.Revenue.Known
		revenue.AddMoney(context.Config.Currency, row.Revenue)
		cogs.AddMoney(context.Config.Currency, row.COGS)
		if point := margin.AddMoney(context.Config.Currency, row.Margin); row.MarginRate.IsDefined() {
			point.Text += " (" + report.FormatPercent(row.MarginRate) + ")"
		}
	}
	chart.Series = []ui.Series{revenue, cogs, margin}
	if !isRevenueKnown {
		chart.Series = []ui.Series{cogs}
	}
	return chart
}

func buildCostBreakdownCharts(context *page.Context) (modelChart, featureChart ui.Chart, err error) {
	modelChart, err = buildCostByGroupChart(context, "model")
	if err == nil {
		featureChart, err = buildCostByGroupChart(context, "feature")
	}
	return modelChart, featureChart, err
}

// buildCostByGroupChart charts the most expensive groups and combines the rest into one bar.
func buildCostByGroupChart(context *page.Context, groupBy string) (ui.Chart, error) {
	const maxGroupCount = 7
	result, err := context.RunReport[*cost.UsageReport](registry.Usage, context.WithGrouping(groupBy))
	if err != nil {
		return ui.Chart{}, err
	}
	chart := ui.Chart{
		Description:  "Request cost by " + groupBy,
		IsHorizontal: true,
		Y:            ui.Axis{Title: "Request cost", Unit: ui.UnitMoney},
	}
	bars := ui.Series{Name: "Request cost", Type: ui.SeriesBar, Color: ui.ColorCost, HasLabels: true}
	remainingCost := result.Summary.Cost
	for i, row := range result.Rows {
		if i == maxGroupCount && len(result.Rows) > maxGroupCount+1 {
			row = cost.UsageRow{
				Key:  report.FormatCount(len(result.Rows)-maxGroupCount) + " others",
				Cost: remainingCost,
			}
		} else if i > maxGroupCount {
			break
		}
		chart.Categories = append(chart.Categories, row.Key)
		remainingCost = remainingCost.Sub(row.Cost)
		if point := bars.AddMoney(context.Config.Currency, money.NewOptional(row.Cost.Priced)); !row.Cost.IsKnown() {
			point.Text = "unpriced"
		}
	}
	chart.Series = []ui.Series{bars}
	return chart, nil
}

package pricing

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func (h *Handler) handleOptimizerPage(c echo.Context) error {
	state, err := h.newLabState(c, "Optimizer", "Search fee, allowance, overage and limit for the margin you want.")
	if err != nil {
		return err
	}
	var paidPlanNames []string
	for _, versions := range state.planSet.Plans {
		if plan := versions.GetLatest(); plan.IsDefined() && !plan.IsFree() {
			paidPlanNames = append(paidPlanNames, plan.Name)
		}
	}
	if len(paidPlanNames) > 0 && !slices.ContainsFunc(paidPlanNames, func(name string) bool {
		return pricing.IsSameName(name, state.filter.Plan)
	}) {
		state.filter.Plan = paidPlanNames[0]
	}
	var optimum *optimize.Report
	goal, err := action.ParseGoal(c.QueryParams(), 100)
	if err == nil && !state.isEmpty {
		optimum, err = optimize.FindPricing(c.Request().Context(), h.Workspace.Ledger, state.filter, goal)
	}
	state.userError = err
	if err != nil && !usererror.IsUserError(err) {
		return err
	}
	return page.RenderHTML(c, http.StatusOK, optimizerView(state, paidPlanNames, goal, optimum))
}

func (l *labState) buildFrontierPointURL(candidate *optimize.Candidate) string {
	return l.filter.BuildLink("/lab", "scenario", encodeScenario(candidate.Scenario))
}

func buildOptimumFigures(optimizationSummary optimize.Summary) []ui.Figure {
	parseMonth := func(text string) calendar.Month {
		month, _ := calendar.ParseMonth(text)
		return month
	}
	fitPeriod := ui.FormatMonthRange(parseMonth(optimizationSummary.FitFrom), parseMonth(optimizationSummary.FitTo))
	holdoutMonth := ui.FormatMonth(parseMonth(optimizationSummary.HoldoutMonth))
	figures := []ui.Figure{
		{
			Key:   "margin_rate",
			Value: report.FormatPercent(optimizationSummary.MarginRate),
			Note:  "from " + report.FormatPercent(optimizationSummary.BaselineMarginRate) + " as priced",
		},
		{
			Key:   "customers_affected",
			Value: report.FormatPercent(optimizationSummary.AffectedShare),
			Note:  "of customers, " + fitPeriod,
		},
	}
	figures[0].Change, figures[0].Color = page.FormatPointChange(
		optimizationSummary.BaselineMarginRate,
		optimizationSummary.MarginRate,
	)
	if optimizationSummary.HoldoutMonth != "" {
		figures = append(figures,
			ui.Figure{
				Key:   "margin_rate",
				Label: "Margin rate, held out",
				Value: report.FormatPercent(optimizationSummary.HoldoutMarginRate),
				Note:  "in " + holdoutMonth + ", unseen by the search",
			},
			ui.Figure{
				Key:   "customers_affected",
				Label: "Affected, held out",
				Value: report.FormatPercent(optimizationSummary.HoldoutAffectedShare),
				Note:  "in " + holdoutMonth,
			})
	}
	return figures
}

func (l *labState) buildFrontierChart(o *optimize.Report, goal optimize.Goal) ui.Chart {
	frontierSeries := ui.Series{Name: "Best margin for so many affected", Type: ui.SeriesStep, Color: ui.ColorRevenue}
	selectedSeries := ui.Series{Name: "Chosen", Type: ui.SeriesScatter, Color: ui.ColorPositive}
	for i := range o.Rows {
		candidate := &o.Rows[i]
		point := frontierSeries.AddShare(candidate.MarginRate)
		point.X = float64(candidate.AffectedShare)
		point.Title = candidate.Description
		point.Link = l.buildFrontierPointURL(candidate)
		point.Text += ", " + report.FormatPercent(candidate.AffectedShare) + " affected"
		if candidate.PricingParams == o.Summary.PricingParams {
			selectedSeries.Points = append(selectedSeries.Points, *point)
		}
	}
	maxMarginRate := float64(o.Rows[len(o.Rows)-1].MarginRate)
	chart := ui.Chart{
		Description: "The frontier of margin rate against customers affected",
		Series:      []ui.Series{frontierSeries, selectedSeries},
		X:           ui.Axis{Title: "Customers who pay more or hit a limit", Unit: ui.UnitShare},
		Y:           ui.Axis{Title: "Margin rate", Unit: ui.UnitShare, IsFitToData: true},
		Markers: []ui.Marker{
			{X: &goal.MaxAffectedShare, Label: "most affected"},
			{Y: &goal.TargetMarginRate, Label: "target"},
		},
	}
	if goal.TargetMarginRate > maxMarginRate {
		chart.Y.Max = new(min(1, goal.TargetMarginRate+0.05))
	}
	return chart
}

package margin

import (
	"math"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildPlansPage(context *page.Context) (templ.Component, error) {
	filter := context.WithGrouping("")
	filter.Sort = context.Sort
	result, err := context.RunReport[*margin.PlansReport](registry.Plans, filter)
	if err != nil {
		return nil, err
	}
	months, err := context.RunReport[*margin.PlanMonthsReport](registry.Plans, context.WithGrouping("month"))
	return plansView(context.SetTitle("Plans", ""), result, months), err
}

// filterPaidPlans returns the rows with positive revenue and a known margin.
func filterPaidPlans(result *margin.PlansReport) []margin.PlanRow {
	return slices.DeleteFunc(slices.Clone(result.Rows), func(row margin.PlanRow) bool {
		return !row.Revenue.Amount.IsPositive() || !row.Margin.Known
	})
}

func buildMarginByMonthChart(
	context *page.Context,
	paidPlans []margin.PlanRow,
	result *margin.PlanMonthsReport,
) ui.Chart {
	chart := ui.Chart{
		Description: "Margin rate of each paid plan by month",
		X:           ui.Axis{Title: "Month"},
		Y:           ui.Axis{Title: "Margin rate", Unit: ui.UnitShare, IsFitToData: true},
	}
	months := context.ListCoveredMonths()
	for _, month := range months {
		chart.Categories = append(chart.Categories, context.FormatMonthLabel(month))
	}
	for i, plan := range paidPlans {
		series := ui.Series{Name: plan.Plan, Type: ui.SeriesLine, Color: ui.GetPaletteColor(i)}
		for range months {
			series.AddShare(report.UndefinedShare)
		}
		for _, row := range result.Rows {
			if row.Plan == plan.Plan {
				point := &series.Points[slices.Index(months, row.Month)]
				point.Y = report.Number(row.MarginRate)
				point.Text = report.FormatPercent(row.MarginRate) + " of " + page.FormatRoundedMoney(
					context.Config.Currency,
					row.Revenue,
				)
			}
		}
		chart.Series = append(chart.Series, series)
	}
	return chart
}

func buildMarginSpreadChart(paidPlans []margin.PlanRow) ui.Chart {
	chart := ui.Chart{
		Description: "Spread of customers' margin rates within each plan", IsHorizontal: true,
		Y:       ui.Axis{Title: "A customer's margin rate", Unit: ui.UnitShare, Max: new(1.0)},
		Markers: []ui.Marker{{Y: new(0.0), Label: "break-even"}},
	}
	spacer := ui.Series{Type: ui.SeriesSpacer, IsStacked: true}
	spreadSeries := ui.Series{
		Name:      "Middle 80% of customers",
		Type:      ui.SeriesBar,
		IsStacked: true,
		Color:     ui.ColorNeutral,
	}
	medianSeries := ui.Series{Name: "Median", Type: ui.SeriesScatter, Color: ui.ColorRevenue}
	minMarginRate := 0.0
	for _, plan := range paidPlans {
		if !plan.MarginRateP10.IsDefined() {
			continue
		}
		chart.Categories = append(chart.Categories, plan.Plan)
		minMarginRate = min(minMarginRate, float64(plan.MarginRateP10))
		spacer.AddShare(plan.MarginRateP10)
		spreadSeries.AddPoint(
			float64(plan.MarginRateP90-plan.MarginRateP10),
			report.FormatPercent(plan.MarginRateP10)+" to "+report.FormatPercent(plan.MarginRateP90),
		)
		medianSeries.AddShare(plan.MarginRateP50)
	}
	chart.Y.Min = new(math.Floor(minMarginRate*5-0.5) / 5)
	chart.Series = []ui.Series{spacer, spreadSeries, medianSeries}
	return chart
}

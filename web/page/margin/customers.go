package margin

import (
	"fmt"
	"math"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/distribution"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildCustomersPage(context *page.Context) (templ.Component, error) {
	result, err := context.RunReport[*margin.CustomersReport](registry.Customers, context.Filter)
	if err != nil {
		return nil, err
	}
	histogram, err := margin.BuildCostHistogram(context.Ctx, context.Scope)
	return customersView(context.SetTitle("Heavy users", ""), result, histogram), err
}

// buildTailFigures reports on paying customers if there are any, because free users would dominate the percentiles.
func buildTailFigures(context *page.Context, summary margin.CustomersSummary) []ui.Figure {
	currency := context.Config.Currency
	tail := summary.Paying
	customerLabel := "paying customer"
	if tail.CustomerCount == 0 {
		tail = summary.CostDistribution
		customerLabel = "customer"
	}
	figures := []ui.Figure{
		{
			Key:   "p50",
			Label: "Median cost",
			Value: page.FormatRoundedMoney(currency, tail.P50),
			Note:  "a " + customerLabel + " a month",
		},
		{Key: "p99", Value: page.FormatRoundedMoney(currency, tail.P99)},
		{
			Key:   "top_1pct_share",
			Value: report.FormatPercent(tail.Top1PctShare),
			Note:  "of " + customerLabel + "s' cost",
		},
		{
			Key:   "unprofitable",
			Value: summary.UnprofitableCount.FormatText(),
			Note:  "of " + report.FormatPlural(summary.Paying.CustomerCount, "paying customer"),
		},
	}
	if tail.P50.Amount.IsPositive() {
		figures[1].Note = report.FormatRounded(
			report.Number(report.ComputeShare(tail.P99.Amount, tail.P50.Amount)),
		) + " times the median"
	}
	switch {
	case summary.UnprofitableCount > 0:
		figures[3].Change = currency.FormatRounded(summary.Loss.Amount.Neg())
		figures[3].Color = ui.ColorNegative
		figures[3].Link, figures[3].LinkText = context.BuildLink("/customers", "sort", "margin")+"#rows", "See who"
		figures[3].Note = "among " + report.FormatPlural(summary.Paying.CustomerCount, "paying customer")
	case summary.Paying.CustomerCount == 0:
		figures[3].Value = report.UnknownPlaceholder
		figures[3].Note = "nobody is known to pay"
	case !summary.Paying.Loss.Known:
		figures[3].Value = report.UnknownPlaceholder
	}
	return figures
}

type tailRow struct {
	Group string `json:"group"`
	margin.CostDistribution
}

func buildTailRows(summary margin.CustomersSummary) report.AnyReport {
	rows := []tailRow{
		{Group: "Paying", CostDistribution: summary.Paying},
		{Group: "Free", CostDistribution: summary.Free},
		{Group: "Everyone", CostDistribution: summary.CostDistribution},
	}
	return report.NewRowsReport(slices.DeleteFunc(rows, func(row tailRow) bool { return row.CustomerCount == 0 }))
}

// buildDistributionChart normalizes each group by its own total, so that a large free tier does not compress the bars
// of paying customers.
func buildDistributionChart(context *page.Context, costHistogram distribution.Histogram) ui.Chart {
	chart := ui.Chart{
		Description: "Distribution of request cost per customer per month, on a log scale",
		X:           ui.Axis{Title: "Request cost a customer a month (log scale)", Unit: ui.UnitLogMoney},
		Y:           ui.Axis{Title: "Share of the group's months", Unit: ui.UnitShare},
	}
	formatAmount := func(value float64) string {
		return context.Config.Currency.FormatRounded(money.MustParse(fmt.Sprintf("%.1e", value)))
	}
	addSeries := func(name string, color ui.Color, getCount func(distribution.Bin) int, idleCount int) {
		series := ui.Series{Name: name, Type: ui.SeriesBar, Color: color}
		total := idleCount
		for _, bin := range costHistogram.Bins {
			total += getCount(bin)
		}
		for _, bin := range costHistogram.Bins {
			share := report.ComputeCountShare(getCount(bin), total)
			point := series.AddPoint(
				float64(share),
				report.FormatPercent(share)+" ("+report.FormatCount(getCount(bin))+")",
			)
			point.X, point.Title = math.Log10(bin.LowerBound*bin.UpperBound)/2, formatAmount(
				bin.LowerBound,
			)+" to "+formatAmount(bin.UpperBound)
		}
		if total > idleCount {
			chart.Series = append(chart.Series, series)
		}
	}
	addSeries(
		"Paying",
		ui.ColorRevenue,
		func(histogramBin distribution.Bin) int { return histogramBin.PayingCount },
		costHistogram.ZeroCostCount,
	)
	freeSeriesName := "Free"
	if !context.Config.PlanSet.DefaultPlan[0].IsRevenueKnown() {
		freeSeriesName = "No known revenue"
	}
	addSeries(freeSeriesName, ui.ColorNeutral, func(histogramBin distribution.Bin) int {
		return histogramBin.FreeCount
	}, 0)
	minLog10 := math.Log10(costHistogram.Bins[0].LowerBound)
	maxLog10 := math.Log10(costHistogram.Bins[len(costHistogram.Bins)-1].UpperBound)
	for _, versions := range context.Config.PlanSet.Plans {
		plan, _ := versions.FindVersion(min(context.Until-1, context.LastDay))
		fee := plan.GetMonthlyFee(1)
		if fee.IsPositive() && (context.Plan == plan.Name || context.Plan == "" && len(chart.Markers) < 3) {
			feeLog10 := math.Log10(fee.ToFloat64())
			chart.Markers = append(chart.Markers, ui.Marker{X: &feeLog10, Label: formatFeeLabel(plan, fee)})
			minLog10 = min(minLog10, feeLog10)
			maxLog10 = max(maxLog10, feeLog10)
		}
	}
	chart.X.Min = new(math.Floor(minLog10 + 1e-9))
	chart.X.Max = new(math.Ceil(maxLog10 - 1e-9))
	return chart
}

func formatFeeLabel(plan *pricing.Plan, fee money.Amount) string {
	label := plan.Name + " fee " + plan.Currency.FormatRounded(fee)
	if plan.IsPerSeat() {
		label += " a seat"
	}
	return label
}

func describeWhaleCurve(currency money.Currency, whaleCurve margin.WhaleCurve) string {
	if !whaleCurve.GetLossAfterPeak().IsPositive() {
		return "No paying customer is at a loss."
	}
	return fmt.Sprintf(
		"The best %s earn %s. The other %s eat %s of it.",
		report.FormatCount(whaleCurve.Peak.CustomerCount),
		currency.FormatRounded(whaleCurve.Peak.Margin),
		report.FormatCount(whaleCurve.End.CustomerCount-whaleCurve.Peak.CustomerCount),
		currency.FormatRounded(whaleCurve.GetLossAfterPeak()),
	)
}

func describeDistribution(costHistogram distribution.Histogram) string {
	description := "To the right of its fee, a customer's requests alone cost more than the fee."
	if costHistogram.ZeroCostCount > 0 {
		description += fmt.Sprintf(
			" Not drawn: %s with no usage.",
			report.FormatPlural(costHistogram.ZeroCostCount, "paid month"),
		)
	}
	return description
}

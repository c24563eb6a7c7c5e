package cost

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/hosting"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// buildSelfHostPage renders an invalid assumption as an error below the form, instead of failing the page.
func buildSelfHostPage(context *page.Context) (templ.Component, error) {
	var comparison *hosting.Comparison
	setup, err := hosting.ParseSetup(context.Layout.CurrentURL.Query())
	if err == nil {
		comparison, err = hosting.CompareWithAPI(context.Ctx, context.Scope, setup)
	}
	if err != nil && !usererror.IsUserError(err) {
		return nil, err
	}
	return selfHostView(context.SetTitle("Self-host or API", ""), comparison, err), nil
}

func listSelfHostParameters() (names []string) {
	for _, field := range hosting.SetupFields {
		names = append(names, field.Name)
	}
	return names
}

func describeSelfHostRecommendation(currency money.Currency, summary hosting.Summary) (title, text string) {
	gpuCountText := report.FormatPlural(summary.SelectedSizing.GPUCount, "GPU")
	monthlySavingText := currency.FormatRounded(summary.MonthlySaving.Amount.Abs())
	switch {
	case summary.SelectedSizing.GPUCount == 0:
		return "Stay on the API", "On these assumptions, no number of GPUs takes over enough API cost to pay for itself."
	case summary.SelectedSizing.Saving.Amount.IsNegative():
		title = fmt.Sprintf("%s would cost %s a month more than the API", gpuCountText, monthlySavingText)
	default:
		title = fmt.Sprintf("%s would save %s a month", gpuCountText, monthlySavingText)
	}
	text = fmt.Sprintf(
		"On these assumptions you would serve %s of the tokens yourself, at %s utilisation.",
		report.FormatPercent(summary.SelectedSizing.SelfHostedShare),
		report.FormatPercent(summary.SelectedSizing.Utilisation),
	)
	if summary.SelectedSizing.GPUCount < summary.PeakSizing.GPUCount {
		text += " Spikes go to the API."
	}
	if summary.OptimalGPUCount != summary.SelectedSizing.GPUCount {
		text += " The cheapest is " + report.FormatPlural(summary.OptimalGPUCount, "GPU") + "."
	}
	return title, text
}

func buildMeasuredLoadFigures(currency money.Currency, summary hosting.Summary) []ui.Figure {
	averageHourlyTokens := float64(summary.TokenCount) / float64(summary.PeriodHours)
	return []ui.Figure{
		{Key: "monthly_tokens", Value: report.FormatCompact(float64(summary.MonthlyTokens)), Note: "prompt and output"},
		{
			Key:   "peak_hour_tokens",
			Label: "Busiest hour",
			Value: report.FormatCompact(float64(summary.PeakHourTokens)),
			Note: "tokens, " + report.FormatRounded(
				report.Number(float64(summary.PeakHourTokens)/averageHourlyTokens),
			) + "× the average",
		},
		{
			Key:   "idle_hours",
			Value: report.FormatCount(summary.IdleHours),
			Note:  "of " + report.FormatCount(summary.PeriodHours),
		},
		{
			Key:   "api_rate",
			Value: currency.FormatAmount(summary.APIRate.Amount),
			Note:  page.FormatRoundedMoney(currency, summary.APICost) + " in the period",
		},
	}
}

func buildPeakFigures(currency money.Currency, summary hosting.Summary) []ui.Figure {
	breakEven := ui.Figure{
		Key:   "break_even_volume",
		Value: report.FormatCompact(float64(summary.BreakEvenVolume)),
		Note:  "tokens a month",
	}
	if math.IsNaN(float64(summary.BreakEvenVolume)) {
		breakEven.Value = "None"
		breakEven.Note = "the own rate is not lower"
	} else if summary.BreakEvenVolume == 0 {
		breakEven.Note = "as no fixed cost is assumed"
	}
	return []ui.Figure{
		{
			Key:   "gpus",
			Label: "GPUs for the peak",
			Value: report.FormatCount(summary.PeakSizing.GPUCount),
			Note:  currency.FormatRounded(summary.PeakSizing.SelfHostedCost) + " in all, with fixed cost",
		},
		{Key: "utilisation", Value: report.FormatPercent(summary.PeakSizing.Utilisation), Note: "idle hours count"},
		{
			Key: "own_rate",
			Value: report.Cell{
				Kind:    report.KindMoney,
				IsKnown: summary.SelfHostedRate.Known,
				Amount:  summary.SelfHostedRate.Amount,
			}.FormatForDisplay(currency),
			Note: "GPUs only; " + currency.FormatAmount(summary.FullUtilisationRate.Amount) + " if never idle",
		},
		breakEven,
	}
}

// buildHostingCurveTable formats the GPU count as text, because a table's first column is left-aligned.
func buildHostingCurveTable(result *hosting.CurveReport) ui.Table {
	type row struct {
		Setup string `json:"setup"`
		hosting.Sizing
	}
	rows := []row{{Setup: "API alone", Sizing: result.Rows[0]}}
	for _, sizing := range result.Rows[1:] {
		rows = append(rows, row{Setup: report.FormatPlural(sizing.GPUCount, "GPU"), Sizing: sizing})
	}
	return ui.Table{
		Caption: "Cost by number of GPUs", Report: report.NewRowsReport(rows),
		ColumnKeys: []string{
			"setup",
			"utilisation",
			"own_share",
			"own_cost",
			"remaining_api_cost",
			"hosting_total",
			"hosting_saving",
		},
	}
}

func buildHostingCurveChart(context *page.Context, result *hosting.CurveReport) ui.Chart {
	selfHostedSeries := ui.Series{Name: "Own GPUs and fixed cost", Type: ui.SeriesLine, Color: ui.GetPaletteColor(0)}
	apiSeries := ui.Series{Name: "API", Type: ui.SeriesLine, Color: ui.ColorNeutral}
	totalSeries := ui.Series{Name: "Total", Type: ui.SeriesLine, Color: ui.ColorCost}
	for _, row := range result.Rows {
		for series, cost := range map[*ui.Series]money.Amount{
			&selfHostedSeries: row.SelfHostedCost,
			&apiSeries:        row.APICost.Amount,
			&totalSeries:      row.TotalCost.Amount,
		} {
			point := series.AddMoney(context.Config.Currency, money.NewOptional(cost))
			point.X = float64(row.GPUCount)
			point.Title = report.FormatPlural(row.GPUCount, "GPU")
		}
	}
	return ui.Chart{
		Description: "The period's cost by number of GPUs",
		Series:      []ui.Series{totalSeries, selfHostedSeries, apiSeries},
		X: ui.Axis{
			Title: "GPUs",
			Unit:  ui.UnitCount,
			Max:   new(float64(result.Rows[len(result.Rows)-1].GPUCount)),
		},
		Y:       ui.Axis{Title: "Cost in the period", Unit: ui.UnitMoney},
		Markers: []ui.Marker{{X: new(float64(result.Summary.OptimalGPUCount)), Label: "cheapest"}},
	}
}

// buildHourlyLoadChart charts two weeks around the peak, the longest range in which individual hours are legible.
func buildHourlyLoadChart(result *hosting.HoursReport) ui.Chart {
	const maxHourCount = 14 * 24
	peakIndex := 0
	for i, row := range result.Rows {
		if row.GPULoad > result.Rows[peakIndex].GPULoad {
			peakIndex = i
		}
	}
	startIndex := max(0, min(peakIndex-maxHourCount/2, len(result.Rows)-maxHourCount))
	loadSeries := ui.Series{Name: "Load", Type: ui.SeriesArea, Color: ui.ColorCost}
	chart := ui.Chart{
		Description: "The load in GPUs, hour by hour, around the peak",
		X:           ui.Axis{Title: "Hour"},
		Y:           ui.Axis{Title: "Load in GPUs"},
	}
	for _, row := range result.Rows[startIndex:min(startIndex+maxHourCount, len(result.Rows))] {
		chart.Categories = append(chart.Categories, row.Start.Format("2 Jan 15:04"))
		loadSeries.AddPoint(float64(row.GPULoad), formatHourlyLoad(row)).Title = row.Start.Format(
			"Mon 2 Jan 2006, 15:04",
		)
	}
	chart.Series = []ui.Series{loadSeries}
	return addGPUCountMarker(chart, result.Summary)
}

// buildLoadDurationChart charts all hours sorted by descending load.
func buildLoadDurationChart(result *hosting.HoursReport) ui.Chart {
	const stepCount = 200
	hours := slices.Clone(result.Rows)
	slices.SortFunc(hours, func(a, b hosting.HourRow) int { return cmp.Compare(b.GPULoad, a.GPULoad) })
	loadSeries := ui.Series{Name: "Load", Type: ui.SeriesArea, Color: ui.ColorCost}
	for step := range stepCount + 1 {
		row := hours[min(step*len(hours)/stepCount, len(hours)-1)]
		point := loadSeries.AddPoint(float64(row.GPULoad), formatHourlyLoad(row))
		point.X = float64(step) / stepCount
		point.Title = "Reached in " + report.FormatPercent(report.Share(point.X)) + " of hours"
	}
	return addGPUCountMarker(ui.Chart{
		Description: "The load in GPUs, with the hours sorted from busiest to idlest", Series: []ui.Series{loadSeries},
		X: ui.Axis{Title: "Share of hours, busiest first", Unit: ui.UnitShare, Max: new(1.0)},
		Y: ui.Axis{Title: "Load in GPUs"},
	}, result.Summary)
}

func formatHourlyLoad(row hosting.HourRow) string {
	return report.FormatRounded(row.GPULoad) + " GPUs, " + report.FormatCompact(float64(row.TokenCount)) + " tokens"
}

func addGPUCountMarker(chart ui.Chart, summary hosting.Summary) ui.Chart {
	if gpuCount := summary.SelectedSizing.GPUCount; gpuCount > 0 {
		chart.Markers = []ui.Marker{{Y: new(float64(gpuCount)), Label: report.FormatPlural(gpuCount, "GPU")}}
		if gpuCount >= summary.PeakSizing.GPUCount {
			chart.Y.Max = new(float64(gpuCount))
		}
	}
	return chart
}

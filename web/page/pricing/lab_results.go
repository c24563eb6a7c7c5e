package pricing

import (
	"fmt"
	"math"
	"net/url"

	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildOutcomeFigures(currency money.Currency, summary simulate.Summary) []ui.Figure {
	buildChangeFigure := func(key string, baseline, scenario money.Optional, gain money.Amount) ui.Figure {
		figure := ui.Figure{Key: key, Value: page.FormatRoundedMoney(currency, scenario), Note: "as today"}
		if !baseline.Known || !scenario.Known {
			figure.Note = ""
		} else if baseline != scenario {
			figure.Change = currency.FormatSigned(scenario.Amount.Sub(baseline.Amount))
			figure.Color = ui.GetGainColor(gain)
			figure.Note = "from " + currency.FormatRounded(baseline.Amount)
		}
		return figure
	}
	rateFigure := ui.Figure{Key: "margin_rate", Value: report.FormatPercent(summary.MarginRate), Note: "as today"}
	if !summary.MarginChange.Known {
		rateFigure.Note = ""
	} else if summary.MarginRate != summary.BaselineMarginRate {
		rateFigure.Change, rateFigure.Color = page.FormatPointChange(summary.BaselineMarginRate, summary.MarginRate)
		rateFigure.Note = "from " + report.FormatPercent(summary.BaselineMarginRate)
	}
	return []ui.Figure{
		buildChangeFigure(
			"revenue",
			summary.BaselineRevenue,
			summary.Revenue,
			summary.Revenue.Sub(summary.BaselineRevenue).Amount,
		),
		buildChangeFigure(
			"cogs",
			summary.BaselineCOGS,
			summary.COGS,
			summary.BaselineCOGS.Amount.Sub(summary.COGS.Amount),
		),
		buildChangeFigure("margin", summary.BaselineMargin, summary.Margin, summary.MarginChange.Amount),
		rateFigure,
	}
}

func buildImpactFigures(summary simulate.Summary) []ui.Figure {
	churnFigure := ui.Figure{
		Key:   "break_even_churn",
		Value: report.FormatPercent(summary.BreakEvenChurn),
		Note:  "of affected paying customers could leave",
	}
	switch {
	case !summary.MarginChange.Known:
		churnFigure.Note = ""
	case !summary.BreakEvenChurn.IsDefined():
		churnFigure.Note = "no paying customer is affected"
	case summary.BreakEvenChurn == 0:
		churnFigure.Note = "it loses even if all stay"
	case summary.BreakEvenChurn == 1:
		churnFigure.Note = "it gains even if all of them leave"
	}
	figures := []ui.Figure{
		{
			Key:   "customers_affected",
			Value: report.FormatCount(summary.AffectedCount),
			Note: fmt.Sprintf(
				"%s pay more, %s hit a limit",
				report.FormatCount(summary.PayingMoreCount),
				report.FormatCount(summary.LimitedCount),
			),
		},
	}
	isFreePlanAffected := !math.IsNaN(float64(summary.BreakEvenConversions))
	if summary.BreakEvenChurn.IsDefined() || !isFreePlanAffected {
		figures = append(figures, churnFigure)
	}
	if isFreePlanAffected {
		figures = append(
			figures,
			ui.Figure{Key: "break_even_conversions", Value: report.FormatRounded(summary.BreakEvenConversions),
				Note: "of " + report.FormatPlural(summary.ConversionCount, "conversion") + " could be lost"},
		)
	}
	if summary.MarginChange.Known {
		figures = append(figures, ui.Figure{
			Key:   "unprofitable",
			Value: summary.UnprofitableCount.FormatText(),
			Note:  summary.BaselineUnprofitableCount.FormatText() + " today",
		})
	}
	return append(figures,
		ui.Figure{
			Key:   "bill_variation",
			Value: report.FormatPercent(summary.BillVariation),
			Note:  report.FormatPercent(summary.BaselineBillVariation) + " today",
		})
}

func buildScenarioBridgeChart(currency money.Currency, summary simulate.Summary) ui.Chart {
	steps := []ui.WaterfallStep{
		{Name: "Today", Amount: summary.BaselineMargin.Amount, Color: ui.ColorNeutral, IsTotal: true},
	}
	for _, step := range summary.Bridge {
		if !step.Amount.Amount.Round(6).IsZero() {
			steps = append(steps, ui.WaterfallStep{
				Name:   step.Name,
				Amount: step.Amount.Amount,
				Color:  ui.GetGainColor(step.Amount.Amount),
			})
		}
	}
	return ui.BuildWaterfallChart(
		currency,
		"From today's margin to the scenario's",
		"Margin",
		append(
			steps,
			ui.WaterfallStep{Name: "Scenario", Amount: summary.Margin.Amount, Color: ui.ColorRevenue, IsTotal: true},
		)...)
}

func buildMarginTailChart(result *simulate.Result) ui.Chart {
	baseline, scenario := result.BuildWhaleCurves()
	return page.BuildWhaleCurveChart(
		page.BuildWhaleCurveSeries(result.Currency, "Today", ui.SeriesLine, ui.ColorNeutral, baseline),
		page.BuildWhaleCurveSeries(result.Currency, "Scenario", ui.SeriesLine, ui.ColorRevenue, scenario),
	)
}

func buildBillChangeChart(result *simulate.Result) ui.Chart {
	chart := ui.Chart{
		Description: "How customers' bills change",
		X:           ui.Axis{Title: "Bill over the period"},
		Y:           ui.Axis{Title: "Customers", Unit: ui.UnitCount},
	}
	bars := ui.Series{Name: "Customers", Type: ui.SeriesBar, HasLabels: true}
	for _, bin := range result.BuildBillChangeHistogram() {
		chart.Categories = append(chart.Categories, bin.Label)
		bars.AddPoint(float64(bin.CustomerCount), report.FormatCount(bin.CustomerCount)).Color = [...]ui.Color{ui.ColorRevenue, ui.ColorNeutral, ui.ColorCost}[bin.Direction+1]
	}
	chart.Series = []ui.Series{bars}
	return chart
}

func (l *labState) buildAffectedAPIURL() *url.URL {
	apiURL, _ := url.Parse(l.buildURL("/api/v1/simulations", "by", simulate.OnlyAffected))
	return apiURL
}

// describeLeverEffect describes the margin change caused by the levers, separately from the rest of the scenario.
func describeLeverEffect(currency money.Currency, leverOutcome *simulate.LeverOutcome) string {
	text := "With overhead, and the usage charges that fall with them, the levers change margin by " + currency.FormatSigned(
		leverOutcome.MarginChange.Amount,
	) + "."
	if !leverOutcome.NonLeverChange.Amount.Round(6).IsZero() {
		text += " The rest of the scenario adds " + currency.FormatSigned(
			leverOutcome.NonLeverChange.Amount,
		) + " on top."
	}
	return page.GetTextIfPriced(leverOutcome.MarginChange, text)
}

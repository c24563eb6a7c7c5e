package page

import (
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/web/ui"
)

func BuildWhaleCurveSeries(
	currency money.Currency,
	name string,
	shape ui.SeriesType,
	color ui.Color,
	whaleCurve margin.WhaleCurve,
) ui.Series {
	series := ui.Series{Name: name, Type: shape, Color: color}
	for _, curvePoint := range whaleCurve.Points {
		point := series.AddMoney(currency, money.NewOptional(curvePoint.Margin))
		point.X = float64(curvePoint.CustomerCount) / float64(max(1, whaleCurve.End.CustomerCount))
		point.Title = "The best " + report.FormatPlural(curvePoint.CustomerCount, "customer")
	}
	return series
}

func BuildWhaleCurveChart(series ...ui.Series) ui.Chart {
	return ui.Chart{
		Description: "Cumulative margin, with paying customers sorted from best to worst", Series: series,
		X: ui.Axis{Title: "Paying customers, best to worst", Unit: ui.UnitShare, Max: new(1.0)},
		Y: ui.Axis{Title: "Cumulative margin", Unit: ui.UnitMoney},
	}
}

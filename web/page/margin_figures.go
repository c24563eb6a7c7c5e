package page

import (
	"fmt"
	"math"

	"tokenmargin/analytics"
	"tokenmargin/analytics/overview"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/web/ui"
)

func BuildOverviewFigures(currency money.Currency, summary overview.Summary) []ui.Figure {
	figures := BuildMarginFigures(currency, summary.MarginFigures)
	if !summary.Revenue.Known {
		return []ui.Figure{
			{
				Key:   "cost",
				Value: FormatRoundedMoney(currency, summary.Cost.ToOptional()),
				Note:  FormatUnpricedNote(summary.UnpricedRequestCount),
			}, {Key: "requests", Value: report.FormatCount(summary.RequestCount)},
			{Key: "customers", Value: report.FormatCount(summary.CustomerCount)}, {
				Key:   "margin",
				Value: report.UnknownPlaceholder,
				Note:  "needs plans and subscriptions",
			},
		}
	}
	figures[1].Note = FormatUnpricedNote(summary.UnpricedRequestCount)
	if summary.Comparison == nil {
		return figures
	}
	current := summary.Comparison.Current
	previous := summary.Comparison.Previous
	figures[0].Change, figures[0].Color = formatGrowth(
		currency,
		previous.Revenue,
		current.Revenue,
		ui.ColorPositive,
		ui.ColorNegative,
	)
	figures[1].Change, figures[1].Color = formatGrowth(
		currency,
		previous.COGS,
		current.COGS,
		ui.ColorNegative,
		ui.ColorPositive,
	)
	figures[2].Change, figures[2].Color = formatGrowth(
		currency,
		previous.Margin,
		current.Margin,
		ui.ColorPositive,
		ui.ColorNegative,
	)
	figures[3].Change, figures[3].Color = FormatPointChange(previous.MarginRate, current.MarginRate)
	for i := range figures {
		if figures[i].Change != "" {
			figures[i].Note = ui.FormatMonthRange(current.From, current.To) + " vs " + ui.FormatMonthRange(
				previous.From,
				previous.To,
			)
		}
	}
	return figures
}

func BuildMarginFigures(currency money.Currency, marginFigures analytics.MarginFigures) []ui.Figure {
	return []ui.Figure{
		{
			Key:   "revenue",
			Value: FormatRoundedMoney(currency, marginFigures.Revenue),
		}, {Key: "cogs", Value: FormatRoundedMoney(currency, marginFigures.COGS)},
		{Key: "margin", Value: FormatRoundedMoney(currency, marginFigures.Margin)}, {
			Key:   "margin_rate",
			Value: report.FormatPercent(marginFigures.MarginRate),
		},
	}
}

// formatGrowth formats the change as a percentage, or as an amount if previous <= 0 or current < 0.
func formatGrowth(
	currency money.Currency,
	previous, current money.Optional,
	increaseColor, decreaseColor ui.Color,
) (string, ui.Color) {
	if !previous.Known || !current.Known {
		return "", ui.ColorNeutral
	}
	change := current.Amount.Sub(previous.Amount)
	color := increaseColor
	sign := "+"
	if change.IsZero() {
		return "no change", ui.ColorNeutral
	} else if change.IsNegative() {
		color = decreaseColor
		sign = "−"
	}
	if !previous.Amount.IsPositive() || current.Amount.IsNegative() {
		return currency.FormatSigned(change), color
	}
	return sign + report.FormatPercent(report.ComputeShare(change.Abs(), previous.Amount)), color
}

func FormatPointChange(previous, current report.Share) (string, ui.Color) {
	switch change := float64(current-previous) * 100; {
	case math.IsNaN(change):
		return "", ui.ColorNeutral
	case math.Abs(change) < 0.05:
		return "no change", ui.ColorNeutral
	case change < 0:
		return fmt.Sprintf("−%.1f pts", -change), ui.ColorNegative
	default:
		return fmt.Sprintf("+%.1f pts", change), ui.ColorPositive
	}
}

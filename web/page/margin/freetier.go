package margin

import (
	"fmt"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildFreeTierPage(context *page.Context) (templ.Component, error) {
	result, err := context.RunReport[*margin.FreeTierReport](registry.FreeTier, context.WithGrouping(""))
	return freeTierView(context.SetTitle("Free tier", ""), result), err
}

func buildFreeTierFigures(currency money.Currency, freeTierSummary margin.FreeTierSummary) []ui.Figure {
	figures := []ui.Figure{
		{
			Key:   "conversion_rate",
			Value: report.FormatPercent(freeTierSummary.ConversionRate),
			Note: report.FormatCount(freeTierSummary.ConvertedCount) + " of " + report.FormatPlural(
				freeTierSummary.SignupCount,
				"signup",
			),
		},
		{Key: "break_even_rate", Value: report.FormatPercent(freeTierSummary.BreakEvenRate)},
		{
			Key:   "cost_per_conversion",
			Value: page.FormatRoundedMoney(currency, freeTierSummary.CostPerConversion),
			Note:  page.FormatAmountNote(currency, "from %s of free COGS", freeTierSummary.FreeCOGS),
		},
		{
			Key:   "ltv",
			Value: page.FormatRoundedMoney(currency, freeTierSummary.LTV),
			Note:  "rests on " + report.FormatPlural(freeTierSummary.LTVCustomerCount, "customer"),
		},
	}
	if freeTierSummary.NetPerSignup.Known {
		figures[1].Change = currency.FormatSigned(freeTierSummary.NetPerSignup.Amount)
		figures[1].Color = ui.GetGainColor(freeTierSummary.NetPerSignup.Amount)
		figures[1].Note = "net per signup"
	}
	return figures
}

// maskIncompleteConversionRates sets a cohort's 30, 60 or 90 day rate to undefined until that window has elapsed for
// the whole cohort month. Otherwise the 60-day rate could be lower than the 30-day rate.
func maskIncompleteConversionRates(context *page.Context, result *margin.FreeTierReport) *margin.FreeTierReport {
	maskedReport := *result
	maskedReport.Rows = slices.Clone(result.Rows)
	for i := range maskedReport.Rows {
		row := &maskedReport.Rows[i]
		for windowDays, rate := range map[calendar.Day]*report.Share{
			30: &row.ConversionRate30Days,
			60: &row.ConversionRate60Days,
			90: &row.ConversionRate90Days,
		} {
			if row.Cohort.GetLastDay()+windowDays > min(context.Until, context.LastDay+1) {
				*rate = report.UndefinedShare
			}
		}
	}
	return &maskedReport
}

func describeFreeTierPayback(currency money.Currency, freeTierSummary margin.FreeTierSummary) string {
	toDateText := fmt.Sprintf(
		"So far, converts have earned %s against %s of free COGS.",
		page.FormatRoundedMoney(currency, freeTierSummary.ConvertedMargin),
		page.FormatRoundedMoney(currency, freeTierSummary.FreeCOGS),
	)
	switch {
	case !freeTierSummary.Payback.Known:
		return page.UnpricedMessage
	case !freeTierSummary.NetPerSignup.Known:
		return "It is too early to say: that takes a complete month, and a signup who has begun to pay. " + toDateText
	case freeTierSummary.NetPerSignup.Amount.IsNegative():
		return fmt.Sprintf(
			"No. Over 36 months a signup is expected to lose %s. %s",
			currency.FormatAmount(freeTierSummary.NetPerSignup.Amount.Neg()),
			toDateText,
		)
	}
	return fmt.Sprintf(
		"Yes. Over 36 months a signup is expected to net %s. %s",
		currency.FormatAmount(freeTierSummary.NetPerSignup.Amount),
		toDateText,
	)
}

func buildSignupValueChart(currency money.Currency, freeTierSummary margin.FreeTierSummary) ui.Chart {
	return ui.BuildWaterfallChart(
		currency,
		"Lifetime value against free cost, per signup",
		string(currency)+" a signup",
		ui.WaterfallStep{
			Name:    "Conversion × lifetime value",
			Amount:  freeTierSummary.NetPerSignup.Amount.Add(freeTierSummary.LifetimeFreeCOGS.Amount),
			Color:   ui.ColorRevenue,
			IsTotal: true,
		},
		ui.WaterfallStep{
			Name:   "Lifetime free COGS",
			Amount: freeTierSummary.LifetimeFreeCOGS.Amount.Neg(),
			Color:  ui.ColorCost,
		},
		ui.WaterfallStep{
			Name:    "Net per signup",
			Amount:  freeTierSummary.NetPerSignup.Amount,
			Color:   ui.GetGainColor(freeTierSummary.NetPerSignup.Amount),
			IsTotal: true,
		},
	)
}

func buildConversionChart(currency money.Currency, deciles []margin.SignupDecile, breakEvenRate report.Share) ui.Chart {
	chart := ui.Chart{
		Description: "Conversion by tenth of early free cost",
		X:           ui.Axis{Title: "Tenth of signups, from the cheapest to the costliest"},
		Y:           ui.Axis{Title: "Conversion", Unit: ui.UnitShare},
	}
	bars := ui.Series{Name: "Conversion", Type: ui.SeriesBar, Color: ui.ColorRevenue}
	for _, signupDecile := range deciles {
		chart.Categories = append(chart.Categories, report.FormatCount(signupDecile.Rank))
		point := bars.AddShare(signupDecile.ConversionRate)
		point.Title = currency.FormatAmount(signupDecile.MinDailyCOGS) + " to " + currency.FormatAmount(
			signupDecile.MaxDailyCOGS,
		) + " a day"
		point.Text += fmt.Sprintf(
			" (%s of %s)",
			report.FormatCount(signupDecile.ConvertedCount),
			report.FormatCount(signupDecile.SignupCount),
		)
	}
	chart.Series = []ui.Series{bars}
	if breakEvenRate.IsDefined() {
		chart.Markers = []ui.Marker{{Y: new(float64(breakEvenRate)), Label: "break-even"}}
	}
	return chart
}

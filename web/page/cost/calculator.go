package cost

import (
	"math"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/calculator"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// handleCalculatorPage needs only the price catalog and no usage, so it does not use newDashboardHandler.
func (h *Handler) handleCalculatorPage(c echo.Context) error {
	prices := h.Workspace.Ledger.GetConfig().Catalog
	var estimate *calculator.Estimate
	inputs, err := calculator.ParseInputs(c.QueryParams())
	if err == nil {
		estimate, err = calculator.CalculateEstimate(prices, h.Workspace.Now(), inputs)
	}
	if err != nil && !usererror.IsUserError(err) {
		return err
	}
	layout := h.Pages.NewLayout(
		c,
		"Calculator",
		"Cost and margin from the shape of a conversation. Everything here is assumed; nothing comes from logs.",
	)
	return page.RenderHTML(c, http.StatusOK, calculatorView(layout, listCatalogModels(prices), estimate, err))
}

func listCatalogModels(prices *catalog.Catalog) (names []string) {
	for _, modelEntry := range prices.SearchModels("") {
		names = append(names, modelEntry.Model)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

var cacheOptions = []ui.Option{
	{
		Value: calculator.CacheModeNone,
		Label: "Nothing",
	},
	{Value: calculator.CacheModeSystem, Label: "System prompt"},
	{Value: calculator.CacheModeHistory, Label: "Whole history"},
}

// buildCalculatorPlaceholders returns, by field name, the default that applies when the field is empty.
func buildCalculatorPlaceholders(estimate *calculator.Estimate) map[string]string {
	placeholders := map[string]string{
		"heavy_conversations": "10× the average",
		"retries":             "1",
		"retry_rate":          "0%",
		"provider":            "Its maker",
	}
	if estimate != nil {
		summary := estimate.UsersReport.Summary
		placeholders["input_rate"] = summary.InputRate.String()
		placeholders["output_rate"] = summary.OutputRate.String()
		placeholders["cache_read_rate"] = summary.CacheReadRate.String()
		placeholders["cache_write_rate"] = summary.CacheWriteRate.String()
		placeholders["cache_minimum"] = report.FormatCount(estimate.MinCacheTokens)
	}
	return placeholders
}

// formatSmallAmount formats magnitudes in [0.001, 1) with four decimals, because rounding to cents would hide
// differences between configurations.
func formatSmallAmount(currency money.Currency, amount money.Amount) string {
	if magnitude := amount.Abs().ToFloat64(); magnitude >= 1 || magnitude < 0.001 {
		return currency.FormatAmount(amount)
	}
	return currency.FormatExact(amount.Round(4))
}

func buildCalculatorFigures(currency money.Currency, result *calculator.UsersReport) (costs, margins []ui.Figure) {
	summary := result.Summary
	conversation := ui.Figure{
		Key:   "cost_per_conversation",
		Label: "A conversation",
		Value: formatSmallAmount(currency, summary.CostPerConversation),
		Note: report.FormatCompact(float64(summary.PromptTokens)) + " in, " + report.FormatCompact(
			float64(summary.OutputTokens),
		) + " out",
	}
	if summary.CacheSavings.IsPositive() {
		conversation.Note = "the cache saves " + formatSmallAmount(currency, summary.CacheSavings)
	} else if summary.CacheSavings.IsNegative() {
		conversation.Note = "the cache adds " + formatSmallAmount(currency, summary.CacheSavings.Neg())
	}
	costs = []ui.Figure{
		{
			Key:   "cost_per_request",
			Label: "A request",
			Value: formatSmallAmount(currency, summary.CostPerRequest),
			Note:  "the average turn",
		},
		conversation,
		{
			Key:   "cost_per_user",
			Label: "A user",
			Value: formatSmallAmount(currency, summary.CostPerUser),
			Note:  "COGS a month",
		},
		{Key: "resent_share", Value: report.FormatPercent(summary.ResentShare), Note: "of prompt tokens"},
	}
	for i, userEstimate := range result.Rows {
		figure := ui.Figure{
			Key:   "margin",
			Label: []string{"Average user", "Heavy user"}[i],
			Value: currency.FormatAmount(userEstimate.Margin),
			Note:  "margin a month",
		}
		if userEstimate.MarginRate.IsDefined() {
			figure.Change = report.FormatPercent(userEstimate.MarginRate)
			figure.Color = ui.GetGainColor(userEstimate.Margin)
			figure.Note = "margin"
		}
		margins = append(margins, figure)
	}
	return costs, append(margins,
		ui.Figure{
			Key:   "break_even_conversations",
			Label: "Breaks even at",
			Value: report.FormatRounded(summary.BreakEvenConversations),
			Note:  "conversations",
		},
		ui.Figure{
			Key:   "margin",
			Label: "All users",
			Value: currency.FormatRounded(summary.Margin),
			Note:  "margin a month",
		})
}

func buildMarginByUsageChart(currency money.Currency, result *calculator.UsersReport) ui.Chart {
	marginSeries := ui.Series{Name: "Margin", Type: ui.SeriesLine, Color: ui.ColorRevenue}
	userSeries := ui.Series{Name: "Average and heavy user", Type: ui.SeriesScatter, Color: ui.ColorNeutral}
	chart := ui.Chart{
		Description: "A user's margin by conversations a month",
		X:           ui.Axis{Title: "Conversations a month", Unit: ui.UnitCount},
		Y:           ui.Axis{Title: "Margin", Unit: ui.UnitMoney},
	}
	marginSeries.AddMoney(currency, money.NewOptional(result.Rows[0].Revenue)).Title = "No use"
	maxConversations := 0.0
	for _, userEstimate := range result.Rows {
		point := userSeries.AddMoney(currency, money.NewOptional(userEstimate.Margin))
		point.X = userEstimate.ConversationCount.ToFloat64()
		point.Title = "The " + userEstimate.UserType + " user"
		marginSeries.Points = append(marginSeries.Points, *point)
		maxConversations = math.Max(maxConversations, point.X)
		point.Color = ui.GetGainColor(userEstimate.Margin)
	}
	breakEvenConversations := float64(result.Summary.BreakEvenConversations)
	if breakEvenConversations <= maxConversations {
		chart.Markers = []ui.Marker{{X: &breakEvenConversations, Label: "break-even"}}
	}
	chart.Series = []ui.Series{marginSeries, userSeries}
	return chart
}

func buildTurnCostChart(currency money.Currency, result *calculator.TurnsReport) ui.Chart {
	costSeries := ui.Series{Name: "Cost", Type: ui.SeriesBar, Color: ui.ColorCost}
	uncachedSeries := ui.Series{Name: "Without cache", Type: ui.SeriesLine, Color: ui.ColorNeutral}
	chart := ui.Chart{
		Description: "The cost of each turn of a conversation",
		X:           ui.Axis{Title: "Turn"},
		Y:           ui.Axis{Title: "Cost", Unit: ui.UnitMoney},
	}
	for _, turn := range result.Rows {
		chart.Categories = append(chart.Categories, report.FormatCount(turn.TurnNumber))
		costSeries.AddPoint(turn.Cost.ToFloat64(), formatSmallAmount(currency, turn.Cost)).Title = "Turn " + report.FormatCount(
			turn.TurnNumber,
		)
		uncachedSeries.AddPoint(turn.UncachedCost.ToFloat64(), formatSmallAmount(currency, turn.UncachedCost))
	}
	chart.Series = []ui.Series{costSeries}
	if !result.Summary.CacheSavings.IsZero() {
		chart.Series = append(chart.Series, uncachedSeries)
	}
	return chart
}

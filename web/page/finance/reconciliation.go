package finance

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// reconciliationPageData is the view model of the reconciliation page.
type reconciliationPageData struct {
	*accounting.Reconciliation
	// rows is grouped by groupBy; models is always grouped by model.
	rows, models *accounting.ReconciliationReport
	groupBy      string
}

func buildReconciliationPage(context *page.Context) (templ.Component, error) {
	if len(context.Config.Bills.Days) == 0 {
		return noBillView(
			context.SetTitle("Reconciliation", "Check the logs against what your providers charged."),
		), nil
	}
	// Ignore the plan and customer filters carried over from other pages: provider bills have neither dimension.
	filter := context.Filter
	filter.Plan = ""
	filter.Customer = ""
	filter.GroupBy = cmp.Or(filter.GroupBy, accounting.BillGroupings[0])
	reconciliation, err := accounting.ReconcileBills(
		context.Snapshot,
		filter,
		context.Layout.CurrentURL.Query().Get("provider"),
	)
	if err != nil {
		return nil, err
	}
	data := reconciliationPageData{Reconciliation: reconciliation, groupBy: filter.GroupBy}
	data.rows, err = data.BuildReport(filter)
	if err != nil {
		return nil, err
	}
	data.models, err = data.BuildReport(filter.WithGrouping("model"))
	if err != nil {
		return nil, err
	}
	return reconciliationView(context.SetTitle("Reconciliation", formatBilledPeriod(data.Days)), data), nil
}

func formatBilledPeriod(days []*accounting.ReconciledDay) string {
	if len(days) == 0 {
		return "No bill in this period"
	}
	firstDay := calendar.MaxDay
	lastDay := calendar.Day(0)
	for _, reconciledDay := range days {
		firstDay = min(firstDay, reconciledDay.Day)
		lastDay = max(lastDay, reconciledDay.Day)
	}
	const layout = "2 Jan 2006"
	return fmt.Sprintf("Billed days, %s – %s", firstDay.ToTime().Format(layout), lastDay.ToTime().Format(layout))
}

// buildReconciliationAPIURL returns the report's API URL. A non-empty groupBy overrides the grouping and clears sort
// and search.
func buildReconciliationAPIURL(context *page.Context, groupBy string) *url.URL {
	if groupBy == "" {
		return context.BuildAPIURL(registry.Reconciliation, "plan", "", "customer", "")
	}
	return context.BuildAPIURL(
		registry.Reconciliation,
		"plan",
		"",
		"customer",
		"",
		"by",
		groupBy,
		"sort",
		"",
		"search",
		"",
	)
}

func formatSignedDifference(context *page.Context, money money.Optional) string {
	if !money.Known {
		return report.UnknownPlaceholder
	}
	return context.Config.Currency.FormatSigned(money.Amount)
}

func buildReconciliationFigures(context *page.Context, summary accounting.ReconciliationFigures) []ui.Figure {
	difference := ui.Figure{
		Key:   "difference",
		Label: "Difference",
		Value: formatSignedDifference(context, summary.Difference),
		Note:  "billed less logged",
	}
	if summary.DifferenceRate.IsDefined() {
		difference.Change = report.FormatPercent(summary.DifferenceRate)
		difference.Color = ui.GetGainColor(summary.Difference.Amount.Neg())
		difference.Note = "of the bill"
	}
	return []ui.Figure{
		{
			Key:   "billed_cost",
			Value: page.FormatRoundedMoney(context.Config.Currency, summary.BilledCost),
			Note:  "without tax or top-ups",
		},
		{
			Key:   "logged_cost",
			Value: page.FormatRoundedMoney(context.Config.Currency, summary.LoggedCost),
			Note:  "on the same days",
		},
		difference,
		{
			Key:   "difference_in_cogs",
			Value: formatSignedDifference(context, summary.DifferenceInCOGS),
			Note:  "as (unreconciled)",
		},
	}
}

// listDifferenceComponents returns the three components of the difference between billed and logged cost, with their
// column keys.
func listDifferenceComponents(reconciliationFigures *accounting.ReconciliationFigures) []differenceComponent {
	return []differenceComponent{
		{key: "missing_traffic", amount: reconciliationFigures.MissingTrafficCost},
		{key: "rate_difference", amount: reconciliationFigures.RateDifference},
		{key: "unexplained", amount: reconciliationFigures.UnexplainedDifference},
	}
}

type differenceComponent struct {
	key    string
	amount money.Optional
}

// buildDailyReconciliationCharts charts daily cost and the daily difference. Days without a bill have no value.
func buildDailyReconciliationCharts(
	context *page.Context,
	data reconciliationPageData,
) (dailyCostChart, differenceChart ui.Chart) {
	figuresByDay := data.GetFiguresByDay()
	days := slices.Sorted(maps.Keys(figuresByDay))
	dailyCostChart = ui.Chart{
		Description: "Billed and logged cost by day",
		X:           ui.Axis{Title: "Day"},
		Y:           ui.Axis{Title: "Cost", Unit: ui.UnitMoney},
		Series: []ui.Series{
			{
				Name:  "Logged cost",
				Type:  ui.SeriesBar,
				Color: ui.ColorNeutral,
			}, {Name: "Billed cost", Type: ui.SeriesLine, Color: ui.ColorCost},
		},
	}
	differenceChart = ui.Chart{
		Description: "The difference and its parts by day",
		X:           dailyCostChart.X,
		Y:           ui.Axis{Title: "Billed less logged", Unit: ui.UnitMoney},
	}
	for i, component := range listDifferenceComponents(&accounting.ReconciliationFigures{}) {
		differenceChart.Series = append(differenceChart.Series, ui.Series{
			Name:      report.GetLabel(component.key),
			Type:      ui.SeriesBar,
			IsStacked: true,
			Color:     ui.GetPaletteColor(i),
		})
	}
	const maxDayCount = 3 * 366
	for day := max(days[0], days[len(days)-1]-maxDayCount); day <= days[len(days)-1]; day++ {
		reconciliationFigures := figuresByDay[day]
		title := day.ToTime().Format("Mon 2 Jan 2006")
		dailyCostChart.Categories = append(dailyCostChart.Categories, page.FormatDayLabel(day))
		dailyCostChart.Series[0].AddMoney(context.Config.Currency, reconciliationFigures.LoggedCost).Title = title
		dailyCostChart.Series[1].AddMoney(context.Config.Currency, reconciliationFigures.BilledCost).Title = title
		for i, component := range listDifferenceComponents(&reconciliationFigures) {
			differenceChart.Series[i].AddMoney(context.Config.Currency, component.amount).Title = title
		}
	}
	differenceChart.Categories = dailyCostChart.Categories
	return dailyCostChart, differenceChart
}

// differenceFinding is one component of the difference for one model.
type differenceFinding struct {
	amount      money.Amount
	title, text string
}

// listDifferenceFindings returns the five largest components whose magnitude is at least 0.1% of the billed cost and
// at least 0.01.
func listDifferenceFindings(context *page.Context, data reconciliationPageData) (findings []differenceFinding) {
	const maxFindingCount = 5
	minAmount := money.Max(data.models.Summary.BilledCost.Amount.Abs().MulRatio(1, 1000), money.One.MulRatio(1, 100))
	for _, row := range data.models.Rows {
		for i, component := range listDifferenceComponents(&row.ReconciliationFigures) {
			if amount := component.amount.Amount; !amount.Abs().Less(minAmount) {
				firstDay, lastDay, periodFigures := data.FindMatchingDayRange(
					row.Provider,
					row.Key,
					func(reconciliationFigures *accounting.ReconciliationFigures) bool {
						return !listDifferenceComponents(reconciliationFigures)[i].amount.Amount.IsZero()
					},
				)
				title := fmt.Sprintf(
					"%s for %s at %s, %s",
					context.Config.Currency.FormatSigned(amount),
					row.Key,
					row.Provider,
					page.FormatDayLabel(firstDay),
				)
				if lastDay > firstDay {
					title += " – " + page.FormatDayLabel(lastDay)
				}
				findings = append(findings, differenceFinding{
					amount: amount,
					title:  title,
					text:   explainDifference(component, &periodFigures),
				})
			}
		}
	}
	slices.SortStableFunc(findings, func(a, b differenceFinding) int { return b.amount.Abs().Cmp(a.amount.Abs()) })
	return findings[:min(maxFindingCount, len(findings))]
}

func explainDifference(component differenceComponent, row *accounting.ReconciliationFigures) string {
	isBilledHigher := component.amount.Amount.IsPositive()
	share := report.FormatPercent(
		report.ComputeShare(component.amount.Amount.Abs(), row.LoggedCost.Amount.Add(row.MissingTrafficCost.Amount)),
	)
	switch {
	case component.key == "missing_traffic" && isBilledHigher:
		return "The bill has tokens that the logs lack. Look for a job, a key or retries that log nothing."
	case component.key == "missing_traffic":
		return "The logs have tokens that the bill lacks. Look for requests logged twice, or a project that the export leaves out."
	case component.key == "unexplained":
		return "The bill has no token counts for it, so it may be traffic or rates."
	case row.UnpricedRequestCount > 0:
		return "Its requests have no price, so the logs give them no cost."
	case isBilledHigher:
		return "Its tokens cost " + share + " more than at your prices. Look for a surcharge, another tier or an old price."
	}
	return "Its tokens cost " + share + " less than at your prices. If you have a discount, enter it under Prices."
}

func buildReconciliationTable(context *page.Context, data reconciliationPageData) ui.Table {
	table := ui.Table{
		Caption:     "By " + data.groupBy,
		Report:      data.rows,
		HasTotals:   context.Search == "",
		PagingURL:   context.Layout.CurrentURL,
		DefaultSort: "-billed_cost",
		ColumnKeys: []string{
			"key=" + report.GetLabel(data.groupBy),
			"provider",
			"logged_cost",
			"billed_cost",
			"difference",
			"missing_traffic",
			"rate_difference",
			"unexplained",
			"difference_in_cogs",
		},
	}
	switch data.groupBy {
	case "provider":
		table.ColumnKeys = slices.Delete(table.ColumnKeys, 1, 2)
	case "day", "month":
		table.DefaultSort = "key"
	}
	return table
}

// buildTokensTable returns token counts by model. The table is empty if the bills have no token counts.
func buildTokensTable(data reconciliationPageData) ui.Table {
	filteredReport := *data.models
	filteredReport.Rows = slices.DeleteFunc(
		slices.Clone(filteredReport.Rows),
		func(row accounting.ReconciliationRow) bool {
			tokenCount := float64(
				row.BilledInputTokens + row.BilledOutputTokens + row.LoggedInputTokens + row.LoggedOutputTokens,
			)
			return math.IsNaN(tokenCount) || tokenCount == 0
		},
	)
	return ui.Table{
		Caption:   "Tokens by model",
		Report:    &filteredReport,
		HasTotals: true,
		ColumnKeys: []string{
			"key=Model",
			"provider",
			"logged_input_tokens",
			"billed_input_tokens",
			"logged_output_tokens",
			"billed_output_tokens",
		},
		EmptyMessage: "These bills count no tokens. Import the provider's usage export as a bill, and the difference splits into traffic and rates.",
	}
}

package finance

import (
	"math"
	"net/url"
	"slices"
	"strconv"

	"github.com/a-h/templ"

	"tokenmargin/analytics"
	"tokenmargin/analytics/overview"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/variance"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

const maxMoverRows = 10

func buildBridgePage(context *page.Context) (templ.Component, error) {
	// Cohorts cover the full history, independent of the compared periods.
	cohortFilter := context.WithGrouping(context.GroupBy)
	cohortFilter.From = analytics.UnrestrictedFilter.From
	cohortFilter.Until = analytics.UnrestrictedFilter.Until
	if !registry.Cohorts.SupportsGrouping(cohortFilter.GroupBy) {
		cohortFilter.GroupBy = variance.CohortGroupings[0]
	}
	cohorts, err := context.RunReport[*variance.CohortsReport](registry.Cohorts, cohortFilter)
	if err != nil {
		return nil, err
	}
	var bridge *variance.Bridge
	comparisonPeriod, err := variance.ParseComparisonRange(context.Layout.CurrentURL.Query())
	if err == nil {
		bridge, err = variance.BuildBridge(context.Snapshot, context.Filter, comparisonPeriod)
	}
	if err != nil && !usererror.IsUserError(err) {
		return nil, err
	}
	subtitle := "The change in margin between two periods, cause by cause."
	if bridge != nil {
		subtitle = formatPeriodName(bridge.Steps.Summary.Current) + " against " + formatPeriodName(
			bridge.Steps.Summary.Previous,
		)
	}
	return bridgeView(context.SetTitle("Why margin moved", subtitle), bridge, err, cohorts, cohortFilter.GroupBy), nil
}

// isPeriodMismatchNotice reports whether a notice warns that the periods are not comparable. Such notices are shown
// above the figures.
func isPeriodMismatchNotice(notice report.Notice) bool {
	return notice.Code == "unequal_periods" || notice.Code == "overlapping_periods" || notice.Code == "partial_month"
}

func formatPeriodName(periodMargins overview.PeriodMargins) string {
	return ui.FormatMonthRange(periodMargins.From, periodMargins.To)
}

func buildBridgeFigures(context *page.Context, bridgeSummary variance.BridgeSummary) []ui.Figure {
	figures := page.BuildMarginFigures(context.Config.Currency, bridgeSummary.Current.MarginFigures)
	for i, effect := range []money.Optional{bridgeSummary.Revenue, bridgeSummary.COGS, bridgeSummary.Margin} {
		switch marginGain := effect.Amount; {
		case !effect.Known:
		case marginGain.IsZero():
			figures[i].Change = "no change"
			figures[i].Color = ui.ColorNeutral
		default:
			if figures[i].Key == "cogs" {
				marginGain = marginGain.Neg()
			}
			figures[i].Change = context.Config.Currency.FormatSigned(effect.Amount)
			figures[i].Color = ui.GetGainColor(marginGain)
		}
	}
	figures[3].Change, figures[3].Color = page.FormatPointChange(
		bridgeSummary.Previous.MarginRate,
		bridgeSummary.Current.MarginRate,
	)
	for i, previous := range page.BuildMarginFigures(context.Config.Currency, bridgeSummary.Previous.MarginFigures) {
		if previous.Value != report.UnknownPlaceholder {
			figures[i].Note = "from " + previous.Value
		}
	}
	return figures
}

// buildBridgeWaterfall charts the non-zero steps. If margin is unknown, it charts COGS instead.
func buildBridgeWaterfall(context *page.Context, result *variance.StepsReport) ui.Chart {
	previous := result.Summary.Previous
	current := result.Summary.Current
	isMarginKnown := result.Summary.Margin.Known
	unit := "Margin"
	startAmount := previous.Margin.Amount
	endAmount := current.Margin.Amount
	color := ui.ColorRevenue
	if !isMarginKnown {
		unit = "COGS"
		startAmount = previous.COGS.Amount
		endAmount = current.COGS.Amount
		color = ui.ColorCost
	}
	steps := []ui.WaterfallStep{
		{Name: formatPeriodName(previous), Amount: startAmount, Color: ui.ColorNeutral, IsTotal: true},
	}
	for _, row := range result.Rows {
		step := ui.WaterfallStep{
			Name:   report.GetLabel(row.StepKey),
			Amount: row.Margin.Amount,
			Color:  ui.GetGainColor(row.Margin.Amount),
		}
		if !isMarginKnown {
			step.Amount = row.COGS.Amount
			step.Color = ui.GetGainColor(row.COGS.Amount.Neg())
		}
		if !step.Amount.IsZero() {
			steps = append(steps, step)
		}
	}
	steps = append(steps, ui.WaterfallStep{
		Name:    formatPeriodName(current),
		Amount:  endAmount,
		Color:   color,
		IsTotal: true,
	})
	chart := ui.BuildWaterfallChart(
		context.Config.Currency,
		unit+" from one period to the other, cause by cause",
		unit,
		steps...)
	chart.IsHorizontal = true
	return chart
}

func buildStepsTable(result *variance.StepsReport) ui.Table {
	return ui.Table{
		Caption: "The steps", Report: result, HasTotals: true,
		ColumnKeys: []string{
			"step",
			"margin_effect=Margin",
			"margin_points=Points",
			"revenue_effect=Revenue",
			"cogs_effect=COGS",
		},
		GetRowHeader: func(i int) (string, string) { return report.GetLabel(result.Rows[i].StepKey), "" },
	}
}

func buildMoversTable(context *page.Context, result *variance.CustomerDeltasReport) ui.Table {
	rows := slices.Clone(result.Rows[:min(len(result.Rows), maxMoverRows)])
	for i := range rows {
		rows[i].MainStep = report.GetLabel(rows[i].MainStep)
	}
	return ui.Table{
		Caption:      "Who moved it most",
		Report:       report.NewRowsReport(rows),
		EmptyMessage: "No customer's revenue or COGS changed.",
		ColumnKeys: []string{
			"customer_id",
			"margin_effect",
			"revenue_effect",
			"cogs_effect",
			"margin_before=Margin, " + formatPeriodName(result.Summary.Previous),
			"margin_after=Margin, " + formatPeriodName(result.Summary.Current),
			"main_step",
		},
		GetRowHeader: func(i int) (string, string) {
			name, link := context.GetCustomerRowHeader(rows[i].CustomerID)
			if link != "" { // Link without a period filter, so that the customer page covers both periods.
				link = analytics.UnrestrictedFilter.BuildLink("/customer", "customer", rows[i].CustomerID)
			}
			return name, link
		},
	}
}

var cohortTabs = []ui.Option{
	{Value: "cohort", Label: "Cohort"},
	{Value: "age", Label: "Age"},
	{Value: "cohort-age", Label: "Both"},
}

func buildCohortsTable(result *variance.CohortsReport, groupBy string) ui.Table {
	firstColumnKey := map[string]string{
		"cohort":     "cohort",
		"age":        "cohort=Months since signup",
		"cohort-age": "cohort=Cohort and month",
	}[groupBy]
	return ui.Table{
		Caption: "Margin by signup cohort", Report: result, HasTotals: true,
		ColumnKeys: []string{
			firstColumnKey,
			"customers",
			"revenue",
			"cogs",
			"margin",
			"margin_rate",
			"margin_per_customer",
		},
		GetRowHeader: func(i int) (string, string) {
			row := result.Rows[i]
			switch month := "month " + strconv.Itoa(int(row.AgeMonths)); {
			case math.IsNaN(float64(row.AgeMonths)):
				return row.Cohort, ""
			case groupBy == "age":
				return month, ""
			default:
				return row.Cohort + ", " + month, ""
			}
		},
	}
}

func buildCohortsAPIURL(context *page.Context, groupBy string) *url.URL {
	return context.BuildAPIURL(
		registry.Cohorts,
		"by",
		groupBy,
		"from",
		"",
		"to",
		"",
		"against_from",
		"",
		"against_to",
		"",
	)
}

// buildMonthSelect returns a select of the months with usage, preceded by an empty option labelled emptyLabel.
func buildMonthSelect(context *page.Context, label, name, emptyLabel string) templ.Component {
	return ui.Select(
		label,
		name,
		context.Layout.CurrentURL.Query().Get(name),
		append([]ui.Option{{Label: emptyLabel}}, context.GetFilterChoices().Months...),
	)
}

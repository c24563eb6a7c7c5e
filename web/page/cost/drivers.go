package cost

import (
	"net/url"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/drivers"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildDriversPage(context *page.Context) (templ.Component, error) {
	if !registry.Drivers.SupportsGrouping(context.GroupBy) {
		context.GroupBy = ""
	}
	context.GroupBy = drivers.ResolveGrouping(context.Filter)
	explainedKey := context.Layout.CurrentURL.Query().Get(getExplainParameter(context.GroupBy))
	result, err := context.RunReportWithOptions[*drivers.Report](
		registry.Drivers,
		context.Filter,
		url.Values{"explain": {explainedKey}},
	)
	// explainedKey may have been selected under a different filter; retry without it.
	if err != nil && explainedKey != "" {
		result, err = context.RunReport[*drivers.Report](registry.Drivers, context.Filter)
	}
	return driversView(context.SetTitle("Cost drivers", ""), result), err
}

// getExplainParameter returns a query parameter name specific to groupBy, so that a selected row does not carry over
// to another grouping.
func getExplainParameter(groupBy string) string { return "explain_" + groupBy }

func buildCostShareFigures(currency money.Currency, summary drivers.Summary) []ui.Figure {
	buildShareFigure := func(key string, costShare, tokenShare report.Share) ui.Figure {
		return ui.Figure{
			Key:   key,
			Value: report.FormatPercent(costShare),
			Note:  "from " + report.FormatPercent(tokenShare) + " of tokens",
		}
	}
	figures := []ui.Figure{
		{
			Key:   "cost",
			Value: page.FormatRoundedMoney(currency, summary.Cost),
			Note:  report.FormatPlural(summary.RequestCount, "request"),
		},
		buildShareFigure("input_cost_share", summary.InputCostShare, summary.InputTokenShare),
		buildShareFigure("output_cost_share", summary.OutputCostShare, summary.OutputTokenShare),
		buildShareFigure("reasoning_cost_share", summary.ReasoningCostShare, summary.ReasoningTokenShare),
	}
	if summary.FeeCost.Amount.IsPositive() {
		figures[0].Note = page.FormatRoundedMoney(currency, summary.FeeCost) + " of it in tool fees"
	}
	figures[3].Note += ", within output"
	if !summary.ReasoningTokenShare.IsDefined() {
		figures[3].Note = "send reasoning_tokens"
	}
	return figures
}

func getDriverSubjectName(context *page.Context, explanation *drivers.Explanation) string {
	if context.GroupBy == "customer" {
		name, _ := context.GetCustomerRowHeader(explanation.Key)
		return name
	}
	return explanation.Key
}

func buildDriversTable(context *page.Context, result *drivers.Report) ui.Table {
	columnKeys := []string{
		"key=" + report.GetLabel(context.GroupBy),
		"cost",
		"cost_multiple",
		"requests_multiple",
		"steps_multiple=× Steps",
		"retries_multiple",
		"context_multiple",
		"output_multiple",
		"cache_multiple",
		"model_multiple=× Model",
	}
	if context.GroupBy == "customer" {
		columnKeys = slices.Insert(columnKeys, 1, "plan")
	}
	return ui.Table{
		Caption:     "By " + context.GroupBy,
		Report:      result,
		ColumnKeys:  columnKeys,
		PagingURL:   context.Layout.CurrentURL,
		DefaultSort: "-cost",
		GetRowHeader: func(i int) (string, string) {
			if key := result.Rows[i].Key; context.GroupBy != "customer" {
				return key, ui.SetQueryParameters(
					context.Layout.CurrentURL,
					getExplainParameter(context.GroupBy),
					key,
				) + "#why"
			}
			return context.GetCustomerRowHeader(result.Rows[i].Key)
		},
	}
}

func describeDriverBaseline(groupBy string, summary drivers.Summary) string {
	description := map[string]string{
		"feature":  "Typical is the average feature.",
		"plan":     "Each plan's average customer, against the average of all customers.",
		"customer": "Typical is the average customer on the same plan, for the same number of days.",
	}[groupBy] + " A row's factors multiply to its multiple; a dash is unknown."
	if groupBy == "customer" && summary.MedianMultiple >= 0 {
		description += " The median row is at " + report.FormatRounded(summary.MedianMultiple) + "."
	}
	return description
}

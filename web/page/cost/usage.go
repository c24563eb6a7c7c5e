package cost

import (
	"cmp"
	"slices"
	"strings"

	"github.com/a-h/templ"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildUsagePage(context *page.Context) (templ.Component, error) {
	result, err := context.RunReport[*cost.UsageReport](registry.Usage, context.Filter)
	if err != nil {
		return nil, err
	}
	dailyCostChart, err := context.BuildDailyCostChart()
	return usageView(context.SetTitle("Usage", ""), result, dailyCostChart), err
}

func buildUsageFigures(currency money.Currency, usageFigures cost.UsageFigures) []ui.Figure {
	inputTokens := usageFigures.UncachedInputTokens + usageFigures.CacheReadTokens + usageFigures.CacheWriteTokens + usageFigures.CacheWriteLongTokens
	return []ui.Figure{
		{
			Key:   "cost",
			Value: page.FormatRoundedMoney(currency, usageFigures.Cost.ToOptional()),
			Note:  page.FormatUnpricedNote(usageFigures.UnpricedRequestCount),
		},
		{Key: "requests", Value: report.FormatCount(usageFigures.RequestCount)},
		{
			Key:   "input_tokens",
			Value: report.FormatCompact(float64(inputTokens)),
			Note: report.FormatPercent(
				report.ComputeCountShare(usageFigures.CacheReadTokens, inputTokens),
			) + " read from the cache",
		},
		{Key: "output_tokens", Label: "Output tokens", Value: report.FormatCompact(float64(usageFigures.OutputTokens))},
	}
}

// getUsageColumns omits the long cache write and unpriced columns if they are zero, so that the table fits a narrow
// screen.
func getUsageColumns(usageFigures cost.UsageFigures) []string {
	columnKeys := []string{"cost", "requests", "uncached_input_tokens", "cache_read_tokens", "cache_write_tokens"}
	if usageFigures.CacheWriteLongTokens > 0 {
		columnKeys = append(columnKeys, "cache_write_long_tokens")
	}
	columnKeys = append(columnKeys, "output_tokens")
	if usageFigures.UnpricedRequestCount > 0 {
		columnKeys = append(columnKeys, "unpriced_requests")
	}
	return columnKeys
}

func getGrouping(context *page.Context) string {
	return cmp.Or(context.GroupBy, analytics.UsageGroupings[0])
}

// listTagOptions returns the tags in use as options for the "by" parameter, or nil if there are none.
func listTagOptions(context *page.Context) ([]ui.Option, error) {
	const maxTagOptions = 200 // Some tracers emit a separate tag for every label.
	names, err := context.Store.Reader.ListTagNames(context.Ctx)
	if len(names) == 0 {
		return nil, err
	}
	options := []ui.Option{{Label: "By a tag…"}}
	for _, name := range names[:min(len(names), maxTagOptions)] {
		options = append(options, ui.Option{Value: analytics.TagPrefix + name, Label: "Tag: " + name})
	}
	return options, nil
}

// buildGroupedTable returns the table for a usage or cache report. Its first column is the grouping key.
func buildGroupedTable(context *page.Context,
	result report.AnyReport,
	defaultSort string,
	getRowKey func(row int) string,
	columnKeys ...string,
) ui.Table {
	groupBy := getGrouping(context)
	table := ui.Table{
		Caption:     "By " + groupBy,
		Report:      result,
		ColumnKeys:  slices.Insert(columnKeys, 0, "key="+report.GetLabel(groupBy)),
		HasTotals:   context.Search == "",
		PagingURL:   context.Layout.CurrentURL,
		DefaultSort: defaultSort,
	}
	if tag, isGroupedByTag := strings.CutPrefix(groupBy, analytics.TagPrefix); isGroupedByTag {
		table.ColumnKeys[0] = "key=" + tag
	}
	switch groupBy {
	case "customer":
		table.GetRowHeader = func(row int) (string, string) { return context.GetCustomerRowHeader(getRowKey(row)) }
	case "day", "month":
		table.DefaultSort = "key"
	}
	return table
}

func buildRequestPage(context *page.Context) (templ.Component, error) {
	context.SetTitle("Explain a request", "Any stored request's cost, as counts times rates.")
	id := context.Layout.CurrentURL.Query().Get("id")
	if id == "" {
		return requestView(context, id, nil, nil), nil
	}
	explanation, err := cost.ExplainRequest(context.Ctx, context.Snapshot, id)
	if err != nil && !usererror.IsUserError(err) {
		return nil, err
	}
	return requestView(context, id, explanation, err), nil
}

package cost

import (
	"cmp"

	"github.com/a-h/templ"

	"tokenmargin/analytics/latency"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/tasks"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildLatencyPage(context *page.Context) (templ.Component, error) {
	timings, err := context.RunReport[*latency.Report](registry.Latency, context.Filter)
	if err != nil {
		return nil, err
	}
	tiers, err := context.RunReport[*latency.TiersReport](registry.Tiers, context.WithGrouping(""))
	if err != nil {
		return nil, err
	}
	return latencyView(context.SetTitle("Latency and tiers", ""), timings, tiers), nil
}

func buildLatencyFigures(currency money.Currency, summary latency.Metrics) []ui.Figure {
	return []ui.Figure{
		{
			Key:   "ttft_p50_ms",
			Label: "First token, median",
			Value: tasks.FormatDuration(summary.TTFTP50),
			Note:  tasks.FormatDuration(summary.TTFTP95) + " at p95",
		},
		{
			Key:   "tokens_per_second_p50",
			Label: "Tokens a second, median",
			Value: report.FormatRounded(summary.SpeedP50),
			Note:  report.FormatRounded(summary.SpeedP5) + " for the slowest 5%",
		},
		{
			Key:   "latency_p50_ms",
			Label: "Total time, median",
			Value: tasks.FormatDuration(summary.LatencyP50),
			Note:  tasks.FormatDuration(summary.LatencyP95) + " at p95",
		},
		{
			Key:   "cost",
			Value: page.FormatRoundedMoney(currency, summary.Cost.ToOptional()),
			Note:  page.FormatAmountNote(currency, "%s a request", summary.CostPerRequest),
		},
	}
}

func buildServiceTierFigures(currency money.Currency, summary latency.TiersSummary) []ui.Figure {
	formatRequestCount := func(requestCount int64, cost money.Optional) string {
		if requestCount == 0 && !cost.Known {
			return "needs status"
		}
		return report.FormatPlural(requestCount, "request")
	}
	fastTierNote := "needs requested_tier and service_tier"
	if summary.DowngradedShare.IsDefined() {
		fastTierNote = "of " + report.FormatPlural(summary.FastRequestCount, "fast request")
	}
	return []ui.Figure{
		{
			Key:   "tier_saving",
			Label: "Saved by tiers",
			Value: page.FormatRoundedMoney(currency, summary.Saving),
			Note:  "against the standard rate",
		},
		{Key: "served_lower_share", Value: report.FormatPercent(summary.DowngradedShare), Note: fastTierNote},
		{
			Key:   "error_cost",
			Value: page.FormatRoundedMoney(currency, summary.ErrorCost),
			Note:  formatRequestCount(summary.ErrorCount, summary.ErrorCost),
		},
		{
			Key:   "cancelled_cost",
			Value: page.FormatRoundedMoney(currency, summary.CancelledCost),
			Note:  formatRequestCount(summary.CancelledCount, summary.CancelledCost),
		},
	}
}

func buildLatencyTable(context *page.Context, result *latency.Report) ui.Table {
	groupBy := cmp.Or(context.GroupBy, latency.Groupings[0])
	table := ui.Table{
		Caption:     "Latency by " + groupBy,
		Report:      result,
		HasTotals:   context.Search == "",
		PagingURL:   context.Layout.CurrentURL,
		DefaultSort: "-cost",
		ColumnKeys: []string{
			"key=" + report.GetLabel(groupBy),
			"requests",
			"ttft_p50_ms=First token, ms",
			"ttft_p95_ms=p95",
			"tokens_per_second_p50=Tokens a second",
			"tokens_per_second_p95=p95",
			"latency_p50_ms=Total time, ms",
			"latency_p95_ms=p95",
			"cost_per_request",
			"cost",
		},
	}
	if context.Search == "" {
		table.EmptyMessage = "No request of this period has timings."
	}
	return table
}

// buildLatencyChart charts the median and p95 latency of each group.
func buildLatencyChart(rows []latency.Row) ui.Chart {
	const maxCategoryCount = 8
	chart := ui.Chart{
		Description: "Total time of a request at the median and at p95",
		Y:           ui.Axis{Title: "Seconds", Unit: ui.UnitCount},
	}
	medianSeries := ui.Series{Name: "Median", Type: ui.SeriesBar, Color: ui.GetPaletteColor(0), HasLabels: true}
	p95Series := ui.Series{Name: "p95", Type: ui.SeriesBar, Color: ui.GetPaletteColor(1), HasLabels: true}
	for _, row := range rows {
		if row.TimedRequestCount > 0 && len(chart.Categories) < maxCategoryCount {
			chart.Categories = append(chart.Categories, row.Key)
			medianSeries.AddPoint(float64(row.LatencyP50)/1000, tasks.FormatDuration(row.LatencyP50))
			p95Series.AddPoint(float64(row.LatencyP95)/1000, tasks.FormatDuration(row.LatencyP95))
		}
	}
	chart.Series = []ui.Series{medianSeries, p95Series}
	chart.IsHorizontal = true
	return chart
}

package cost

import (
	"context"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// UsageFigures holds request counts, token counts and cost.
type UsageFigures struct {
	RequestCount         int64      `json:"requests"`
	UncachedInputTokens  int64      `json:"uncached_input_tokens"`
	CacheReadTokens      int64      `json:"cache_read_tokens"`
	CacheWriteTokens     int64      `json:"cache_write_tokens"`
	CacheWriteLongTokens int64      `json:"cache_write_long_tokens"`
	OutputTokens         int64      `json:"output_tokens"`
	Cost                 money.Cost `json:"cost"`
	UnpricedRequestCount int64      `json:"unpriced_requests"`
}

// UsageRow holds the UsageFigures of one group.
type UsageRow struct {
	Key string `json:"key"`
	UsageFigures
}

// UsageReport lists usage grouped by one dimension.
type UsageReport = report.Report[UsageFigures, UsageRow]

func newUsageFigures(totals *ledger.Totals) UsageFigures {
	return UsageFigures{
		RequestCount:         totals.GetRequestCount(),
		UncachedInputTokens:  totals.CoreCounts[usage.UncachedInputTokens],
		CacheReadTokens:      totals.CoreCounts[usage.CacheReadTokens],
		CacheWriteTokens:     totals.CoreCounts[usage.CacheWriteTokens],
		CacheWriteLongTokens: totals.CoreCounts[usage.CacheWriteLongTokens],
		OutputTokens:         totals.CoreCounts[usage.OutputTokens],
		Cost:                 totals.Cost,
		UnpricedRequestCount: totals.Cost.UnpricedCount,
	}
}

// BuildUsageReport reports requests, tokens and cost by Filter.GroupBy, which must be one of UsageGroupings.
func BuildUsageReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*UsageReport, error) {
	return BuildUsageReportWithTags(context.Background(), snapshot, filter)
}

// BuildUsageReportWithTags is BuildUsageReport with support for grouping by a tag, which queries the stored requests.
func BuildUsageReportWithTags(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
) (*UsageReport, error) {
	return analytics.BuildGroupedReport(
		ctx,
		snapshot,
		filter,
		"-cost",
		newUsageFigures,
		func(key string, totals *ledger.Totals) UsageRow {
			return UsageRow{Key: key, UsageFigures: newUsageFigures(totals)}
		},
	)
}

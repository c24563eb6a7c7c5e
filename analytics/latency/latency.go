package latency

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Groupings lists the values of Filter.By.
var Groupings = []string{"feature", "model", "tier", "variant"}

// Metrics holds the latency, output speed and cost of a set of requests.
type Metrics struct {
	RequestCount      int64          `json:"requests"`
	TimedRequestCount int64          `json:"timed_requests"`
	TTFTP50           report.Number  `json:"ttft_p50_ms"`
	TTFTP95           report.Number  `json:"ttft_p95_ms"`
	SpeedP5           report.Number  `json:"tokens_per_second_p5"`
	SpeedP50          report.Number  `json:"tokens_per_second_p50"`
	SpeedP95          report.Number  `json:"tokens_per_second_p95"`
	LatencyP50        report.Number  `json:"latency_p50_ms"`
	LatencyP95        report.Number  `json:"latency_p95_ms"`
	Cost              money.Cost     `json:"cost"`
	CostPerRequest    money.Optional `json:"cost_per_request" label:"Cost a request"`
	UnpricedRequests  int64          `json:"unpriced_requests"`
}

// Row holds the metrics of one group.
type Row struct {
	Key string `json:"key"`
	Metrics
}

// Report is the latency report, grouped by one dimension.
type Report = report.Report[Metrics, Row]

// BuildLatencyReport reports timings and cost, grouped by Filter.By. It has no rows if the logs have no timings.
func BuildLatencyReport(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter) (*Report, error) {
	groupingIndex := slices.Index(Groupings, cmp.Or(filter.GroupBy, Groupings[0]))
	if groupingIndex < 0 {
		return nil, usererror.Newf("by is %q; use one of %s", filter.GroupBy, strings.Join(Groupings, ", "))
	}
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	loggedFields, err := scope.GetLoggedFields(ctx)
	if err != nil {
		return nil, err
	}
	var groups []Group
	var total Group
	if !loggedFields.HasField(usage.LatencyMillis) && !loggedFields.HasField(usage.TTFTMillis) {
		total.Totals = scope.ComputeTotals()
	} else if groups, err = MeasureTimings(ctx, scope, calendar.MaxDay); err != nil {
		return nil, err
	}
	groupsByKey := map[string]*Group{}
	for i := range groups {
		group := &groups[i]
		key := [...]string{group.Feature, group.Model, group.Tier, group.Variant}[groupingIndex]
		groupsByKey[key] = cmp.Or(groupsByKey[key], &Group{})
		groupsByKey[key].mergeGroup(group)
		total.mergeGroup(group)
	}
	report := &Report{
		Summary: total.computeMetrics(),
		Notices: append(scope.BuildCostNotices(), total.buildNotices()...),
	}
	for key, group := range groupsByKey {
		report.Rows = append(report.Rows, Row{Key: key, Metrics: group.computeMetrics()})
	}
	return report, report.ApplyPaging(filter.Paging, "-cost")
}

func (g *Group) computeMetrics() Metrics {
	return Metrics{
		RequestCount: g.GetRequestCount(), TimedRequestCount: g.TotalTime.CountValues(),
		TTFTP50: g.TimeToFirstToken.GetPercentile(50), TTFTP95: g.TimeToFirstToken.GetPercentile(95),
		SpeedP5:    g.Speed.GetPercentile(5) / speedScale,
		SpeedP50:   g.Speed.GetPercentile(50) / speedScale,
		SpeedP95:   g.Speed.GetPercentile(95) / speedScale,
		LatencyP50: g.TotalTime.GetPercentile(50), LatencyP95: g.TotalTime.GetPercentile(95),
		Cost:             g.Cost,
		CostPerRequest:   money.DivideOptional(g.Cost.Priced, max(0, g.GetRequestCount()-g.Cost.UnpricedCount)),
		UnpricedRequests: g.Cost.UnpricedCount,
	}
}

func (g *Group) buildNotices() (notices []report.Notice) {
	timedCount := g.TotalTime.CountValues()
	if timedCount == 0 {
		notices = append(notices, report.Notice{
			Code: "no_latency",
			Text: "Send latency_ms with each request to see total time and output speed.",
		})
	} else if untimedCount := g.GetRequestCount() - timedCount; untimedCount > 0 {
		notices = append(notices, report.Notice{Code: "untimed_requests", Text: fmt.Sprintf(
			"Total time leaves out %s: %s failed or were cancelled, and %s have no latency_ms of their own. Their cost is counted.",
			report.FormatPlural(untimedCount, "request"),
			report.FormatCount(g.IncompleteCount),
			report.FormatCount(untimedCount-g.IncompleteCount),
		)})
	}
	if g.TimeToFirstToken.CountValues() == 0 {
		notices = append(notices, report.Notice{
			Code: "no_ttft",
			Text: "Send ttft_ms with each streamed request to see time to first token and output speed.",
		})
	}
	return notices
}

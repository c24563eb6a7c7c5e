// Package latency reports request latency with cost, and the cost impact of service tiers, errors and cancelled
// streams.
package latency

import (
	"cmp"
	"context"
	"math"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

const (
	tierStandard    = "standard"
	statusError     = "error"
	statusCancelled = "cancelled"
	// speedScale is the fixed-point scale of speeds: they are stored in 1/100 token per second.
	speedScale = 100
)

// Group holds the timings of the requests with the same labels.
type Group struct {
	Feature, Model, Tier, Variant string
	// IsCacheHit is true for requests with cache read tokens. IsAfterSplit is true for requests on or after the split
	// day.
	IsCacheHit, IsAfterSplit bool
	ledger.Totals
	// IncompleteCount is the number of errors and cancelled streams. They are not timed, because early failures would
	// understate latency.
	IncompleteCount                    int64
	TimeToFirstToken, Speed, TotalTime Distribution
}

// timingAccumulator collects the cost and histograms of one Group.
type timingAccumulator struct {
	costAccumulator
	timeToFirstToken, speed, totalTime Histogram
}

// kindTimings holds one request kind's accumulators, indexed by IsCacheHit + 2*IsAfterSplit.
type kindTimings struct {
	kind         *query.RequestKind
	accumulators [4]timingAccumulator
}

// MeasureTimings groups the timings of the scope's requests, separating those on or after splitDay. Callers must not
// modify the result.
func MeasureTimings(ctx context.Context, scope *analytics.Scope, splitDay calendar.Day) ([]Group, error) {
	return analytics.ComputeIncremental(
		ctx,
		scope,
		"latency "+splitDay.String(),
		func(scope *analytics.Scope, previousGroups []Group) ([]Group, error) {
			var timingsByKind ledger.ByKind[kindTimings]
			newKindTimings := func(request *ledger.Request) *kindTimings { return &kindTimings{kind: request.Kind} }
			err := scope.ForEachRequest(
				ctx,
				1<<usage.Variant|1<<usage.Status|1<<usage.LatencyMillis|1<<usage.TTFTMillis,
				func(request *ledger.Request) {
					slotIndex := 0
					if request.CoreCounts[usage.CacheReadTokens] > 0 {
						slotIndex = 1
					}
					if request.Day >= splitDay {
						slotIndex += 2
					}
					timingsByKind.GetOrCreate(request, newKindTimings).accumulators[slotIndex].recordTimings(request)
				},
			)
			groups := slices.Clip(previousGroups)
			for _, timings := range timingsByKind {
				for slotIndex := 0; timings != nil && slotIndex < len(timings.accumulators); slotIndex++ {
					if group := timings.buildGroup(slotIndex); group.Totals != (ledger.Totals{}) {
						groups = append(groups, group)
					}
				}
			}
			return groups, err
		},
	)
}

func (a *timingAccumulator) recordTimings(request *ledger.Request) {
	a.addRequest(request)
	if request.IsAggregate || request.IsPart() || request.Kind.Status != "" {
		return
	}
	if request.TTFTMillis >= 0 {
		a.timeToFirstToken.AddValue(request.TTFTMillis)
	}
	if request.LatencyMillis >= 0 {
		a.totalTime.AddValue(request.LatencyMillis)
	}
	outputTokens := request.CoreCounts[usage.OutputTokens]
	if outputTokens > 0 && request.TTFTMillis >= 0 &&
		request.LatencyMillis > request.TTFTMillis {
		speed := float64(outputTokens) * 1000 * speedScale / float64(request.LatencyMillis-request.TTFTMillis)
		a.speed.AddValue(int32(min(speed+0.5, math.MaxInt32)))
	}
}

func (k *kindTimings) buildGroup(slotIndex int) Group {
	accumulator := &k.accumulators[slotIndex]
	group := Group{
		Feature:    cmp.Or(k.kind.Feature, analytics.NoneKey),
		Model:      k.kind.Model,
		Tier:       cmp.Or(k.kind.Tier, tierStandard),
		Variant:    cmp.Or(k.kind.Variant, analytics.NoneKey),
		IsCacheHit: slotIndex%2 == 1, IsAfterSplit: slotIndex >= 2, Totals: *accumulator.flushTotals(),
		TimeToFirstToken: accumulator.timeToFirstToken.BuildDistribution(),
		Speed:            accumulator.speed.BuildDistribution(),
		TotalTime:        accumulator.totalTime.BuildDistribution(),
	}
	if k.kind.Status != "" {
		group.IncompleteCount = group.GetRequestCount()
	}
	return group
}

func (g *Group) mergeGroup(other *Group) {
	g.AddTotals(&other.Totals)
	g.IncompleteCount += other.IncompleteCount
	g.TimeToFirstToken = append(g.TimeToFirstToken, other.TimeToFirstToken...)
	g.Speed = append(g.Speed, other.Speed...)
	g.TotalTime = append(g.TotalTime, other.TotalTime...)
}

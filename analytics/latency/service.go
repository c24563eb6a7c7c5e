package latency

import (
	"context"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

// speedRankByTier orders service tiers by speed. An unlisted tier, such as reserved capacity, never counts as a
// downgrade.
var speedRankByTier = map[string]int{"batch": -2, "flex": -1, "": 0, "priority": 1, "fast": 1, "ultrafast": 2}

// ServiceStats counts tier downgrades, errors and cancellations.
type ServiceStats struct {
	FastRequestCount int64          `json:"fast_requests"`
	DowngradedCount  int64          `json:"served_lower"`
	DowngradedShare  report.Share   `json:"served_lower_share"`
	ErrorCount       int64          `json:"error_requests"`
	ErrorCost        money.Optional `json:"error_cost"`
	CancelledCount   int64          `json:"cancelled_requests"`
	CancelledCost    money.Optional `json:"cancelled_cost"`
}

type serviceTotals struct {
	fastCount, downgradedCount   int64
	errorTotals, cancelledTotals ledger.Totals
}

func computeServiceStats(
	ctx context.Context,
	scope *analytics.Scope,
) (stats ServiceStats, notices []report.Notice, err error) {
	loggedFields, err := scope.GetLoggedFields(ctx)
	var totals serviceTotals
	if err == nil && (loggedFields.HasField(usage.Status) || loggedFields.HasField(usage.RequestedTier)) {
		totals, err = analytics.ComputeIncremental(
			ctx,
			scope,
			"service",
			func(scope *analytics.Scope, previousTotals serviceTotals) (serviceTotals, error) {
				return accumulateServiceTotals(ctx, scope, previousTotals)
			},
		)
	}
	getKnownCost := func(totals *ledger.Totals) money.Optional {
		return money.NewOptionalIf(
			loggedFields.HasField(usage.Status) &&
				(totals.Cost.UnpricedCount == 0 || totals.Cost.UnpricedCount < totals.GetRequestCount()),
			totals.Cost.Priced,
		)
	}
	stats = ServiceStats{
		FastRequestCount: totals.fastCount,
		DowngradedCount:  totals.downgradedCount,
		DowngradedShare:  report.ComputeCountShare(totals.downgradedCount, totals.fastCount),
		ErrorCount:       totals.errorTotals.GetRequestCount(),
		ErrorCost:        getKnownCost(&totals.errorTotals),
		CancelledCount:   totals.cancelledTotals.GetRequestCount(),
		CancelledCost:    getKnownCost(&totals.cancelledTotals),
	}
	switch {
	case !loggedFields.HasField(usage.RequestedTier):
		notices = append(notices, report.Notice{
			Code: "no_requested_tier",
			Text: "Send requested_tier to see how many fast requests were served at a lower tier.",
		})
	case totals.fastCount > 0 && !loggedFields.HasField(usage.ServiceTier):
		stats.DowngradedCount = 0
		stats.DowngradedShare = report.UndefinedShare
		notices = append(notices, report.Notice{
			Code: "no_served_tier",
			Text: "Requests ask for a fast tier, but none names a tier other than standard as served. " +
				"Either all were served lower, or service_tier is missing: send it from the response.",
		})
	}
	if !loggedFields.HasField(usage.Status) {
		notices = append(notices, report.Notice{
			Code: "no_status",
			Text: "No request is marked as failed or cancelled. Send status to see what those cost.",
		})
	}
	return stats, notices, err
}

func accumulateServiceTotals(
	ctx context.Context,
	scope *analytics.Scope,
	totals serviceTotals,
) (_ serviceTotals, err error) {
	type kindCost struct {
		kind *query.RequestKind
		costAccumulator
	}
	var costsByKind ledger.ByKind[kindCost]
	newKindCost := func(request *ledger.Request) *kindCost { return &kindCost{kind: request.Kind} }
	err = scope.ForEachRequest(ctx, 1<<usage.Status|1<<usage.RequestedTier, func(request *ledger.Request) {
		if request.Kind.Status != "" || request.Kind.RequestedTier != "" {
			costsByKind.GetOrCreate(request, newKindCost).addRequest(request)
		}
	})
	for _, cost := range costsByKind {
		if cost != nil {
			totals.addKindTotals(cost.kind, cost.flushTotals())
		}
	}
	return totals, err
}

func (s *serviceTotals) addKindTotals(kind *query.RequestKind, totals *ledger.Totals) {
	switch kind.Status {
	case statusError:
		s.errorTotals.AddTotals(totals)
		return // A failed request has no served tier.
	case statusCancelled:
		s.cancelledTotals.AddTotals(totals)
	}
	if requestedRank := speedRankByTier[strings.TrimPrefix(strings.TrimSpace(kind.RequestedTier), "on_demand_")]; requestedRank > 0 {
		s.fastCount += totals.GetRequestCount()
		if servedRank, isRanked := speedRankByTier[kind.Tier]; isRanked && servedRank < requestedRank {
			s.downgradedCount += totals.GetRequestCount()
		}
	}
}

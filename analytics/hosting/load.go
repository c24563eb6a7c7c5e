package hosting

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

const hourMicros = int64(time.Hour / time.Microsecond)

// hourlyLoad is one hour of traffic that is eligible for self-hosting.
type hourlyLoad struct {
	startMicros                              int64
	promptTokens, cachedTokens, outputTokens int64
	// cost excludes tool fees, which apply regardless of where the model runs.
	cost money.Amount
}

func (h *hourlyLoad) getTotalTokens() int64 { return h.promptTokens + h.cachedTokens + h.outputTokens }

// trafficLoad is the result of a scan. It does not depend on GPU price or throughput assumptions.
type trafficLoad struct {
	// hours holds the hours with traffic, in chronological order.
	hours []hourlyLoad
	// Aggregate records have no hour and unpriced requests have no cost to compare, so both stay on the API.
	aggregateTotals, unpricedTotals ledger.Totals
	toolFees                        money.Amount
}

// kindUsage accumulates one request kind's counts in the current hour, so that they are priced once.
type kindUsage struct {
	isInitialized, isSelected, isPending bool
	rate                                 *catalog.Rate
	counts                               usage.Counts
}

type loadAccumulator struct {
	trafficLoad
	matchesUsage       func(*ledger.UsageDimensions) bool
	skipInternal       bool
	originMicros       int64
	currentHour        hourlyLoad
	usageByKind        []kindUsage
	pendingKindIndexes []int
}

func measureLoad(ctx context.Context, scope *analytics.Scope, setup Setup) (*trafficLoad, error) {
	cacheKey := fmt.Sprintf("hourly load %q %q %t", setup.Feature, setup.Model, setup.SkipInternal)
	return analytics.ComputeIncremental(
		ctx,
		scope,
		cacheKey,
		func(scope *analytics.Scope, previousLoad *trafficLoad) (*trafficLoad, error) {
			accumulator := loadAccumulator{
				trafficLoad:  *cmp.Or(previousLoad, &trafficLoad{}),
				matchesUsage: setup.matchesUsage,
				skipInternal: setup.SkipInternal,
				originMicros: scope.Config.GetTimeWindow(max(scope.From, scope.FirstDay), scope.LastDay+1).From,
			}
			accumulator.hours = slices.Clip(accumulator.hours)
			accumulator.currentHour.startMicros = accumulator.originMicros
			err := scope.ForEachRequest(ctx, 0, accumulator.addRequest)
			accumulator.flushHour()
			return new(accumulator.trafficLoad), err
		},
	)
}

func (s Setup) matchesUsage(dimensions *ledger.UsageDimensions) bool {
	return (s.Feature == "" || s.Feature == cmp.Or(dimensions.Feature, analytics.NoneKey)) &&
		(s.Model == "" || dimensions.MatchesModels(pricing.ModelSelector{Names: []string{s.Model}}))
}

// ValidateNames rejects a Feature or Model that matches no request, so that a misspelling does not produce an empty
// report.
func (s Setup) ValidateNames(snapshot *ledger.Snapshot) error {
	var validationErrors usererror.List
	if features := ListFeatures(snapshot); s.Feature != "" && !slices.Contains(features, s.Feature) {
		validationErrors.AddErrorf(
			"no request has the feature %q; the features include: %s",
			s.Feature,
			strings.Join(features[:min(len(features), 20)], ", "),
		)
	}
	if s.Model != "" && !snapshot.UsesModel(s.Model) {
		validationErrors.AddErrorf("no request used the model %q; the usage report lists the models", s.Model)
	}
	return validationErrors.ToError()
}

// ListFeatures returns the sorted, distinct feature names in the snapshot.
func ListFeatures(snapshot *ledger.Snapshot) (names []string) {
	for _, dimensions := range snapshot.Dimensions {
		names = append(names, cmp.Or(dimensions.Feature, analytics.NoneKey))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (a *loadAccumulator) addRequest(request *ledger.Request) {
	if missingCount := request.Kind.Index + 1 - len(a.usageByKind); missingCount > 0 {
		a.usageByKind = append(a.usageByKind, make([]kindUsage, missingCount)...)
	}
	kind := &a.usageByKind[request.Kind.Index]
	if !kind.isInitialized || kind.rate != request.Rate {
		a.flushKind(kind)
		kind.isInitialized = true
		kind.isSelected = a.matchesUsage(request.Dimensions)
		kind.rate = request.Rate
	}
	switch {
	case !kind.isSelected, a.skipInternal && request.Account.IsSystemAccount():
	case request.IsUnpriced():
		request.AddToTotals(&a.unpricedTotals)
	case request.IsAggregate:
		request.AddToTotals(&a.aggregateTotals)
	default:
		a.addToHour(request, kind)
	}
}

func (a *loadAccumulator) addToHour(request *ledger.Request, kind *kindUsage) {
	if request.Micros >= a.currentHour.startMicros+hourMicros {
		a.flushHour()
		a.currentHour = hourlyLoad{startMicros: request.Micros - (request.Micros-a.originMicros)%hourMicros}
	}
	a.currentHour.promptTokens += request.GetPromptTokens() - request.CoreCounts[usage.CacheReadTokens]
	a.currentHour.cachedTokens += request.CoreCounts[usage.CacheReadTokens]
	a.currentHour.outputTokens += request.CoreCounts[usage.OutputTokens]
	counts := request.GetCounts()
	if request.GetCostSource() != ledger.CostFromRate {
		cost := request.GetCost()
		a.addCost(cost, money.Min(cost, computeToolFees(request.Rate, &counts)))
		return
	}
	for field := range counts {
		kind.counts[field] += counts[field]
	}
	if !kind.isPending {
		kind.isPending = true
		a.pendingKindIndexes = append(a.pendingKindIndexes, request.Kind.Index)
	}
}

func computeToolFees(rate *catalog.Rate, counts *usage.Counts) money.Amount {
	if rate == nil || counts[usage.WebSearches]|counts[usage.FileSearches] == 0 {
		return money.Zero
	}
	return rate.ComputeCost(&usage.Counts{
		usage.WebSearches:  counts[usage.WebSearches],
		usage.FileSearches: counts[usage.FileSearches],
	}).GetTotal()
}

func (a *loadAccumulator) addCost(cost, fees money.Amount) {
	a.currentHour.cost = a.currentHour.cost.Add(cost.Sub(fees))
	a.toolFees = a.toolFees.Add(fees)
}

func (a *loadAccumulator) flushKind(kind *kindUsage) {
	if kind.isPending {
		a.addCost(kind.rate.ComputeCost(&kind.counts).GetTotal(), computeToolFees(kind.rate, &kind.counts))
		kind.isPending = false
		kind.counts = usage.Counts{}
	}
}

func (a *loadAccumulator) flushHour() {
	for _, kindIndex := range a.pendingKindIndexes {
		a.flushKind(&a.usageByKind[kindIndex])
	}
	a.pendingKindIndexes = a.pendingKindIndexes[:0]
	if a.currentHour.getTotalTokens() > 0 {
		a.hours = append(a.hours, a.currentHour)
	} else { // A cost without tokens is a tool fee, not GPU load.
		a.toolFees = a.toolFees.Add(a.currentHour.cost)
	}
}

package cache

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// CacheDrop is a sustained decrease in the cache hit rate of a feature on a model.
type CacheDrop struct {
	Feature  string       `json:"feature"`
	Model    string       `json:"model"`
	StartDay calendar.Day `json:"fell_on"`
	// RecoveryDate is the first day after the drop, or empty if the hit rate has not recovered.
	RecoveryDate string `json:"recovered_on"`
	// HitRateBefore is the baseline hit rate, weighted by the mix of plans and tiers during the drop.
	HitRateBefore report.Share `json:"hit_rate_before"`
	HitRateAfter  report.Share `json:"hit_rate_after"`
	// Cost is the savings lost during the drop, relative to the baseline saving rate.
	Cost money.Amount `json:"drop_cost"`
	// MonthlyCost is Cost scaled to 30 days. It is 0 if the hit rate has recovered or the traffic has ended.
	MonthlyCost money.Amount `json:"monthly_drop_cost"`

	Currency    money.Currency `json:"-"`
	recoveryDay calendar.Day
}

// CacheDropTotals holds the count and total cost of the drops.
type CacheDropTotals struct {
	DropCount   report.OptionalCount `json:"drops"`
	Cost        money.Optional       `json:"drop_cost"`
	MonthlyCost money.Optional       `json:"monthly_drop_cost"`
}

// CacheDropsReport is the cache-drops report.
type CacheDropsReport = report.Report[CacheDropTotals, CacheDrop]

// BuildCacheDropsReport lists the cache hit rate drops with their start day and cost.
func BuildCacheDropsReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*CacheDropsReport, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	drops, hasEnoughHistory := detectCacheDrops(scope)
	result := &CacheDropsReport{Rows: drops, Notices: scope.BuildCostNotices()}
	if !hasEnoughHistory {
		result.Notices = append(result.Notices, report.Notice{Code: "no_cache_history", Text: fmt.Sprintf(
			"Drops cannot be judged without cache_read_tokens, and one feature and model in use on %d days of the period.",
			2*minDropDays,
		)})
	} else if scope.From > scope.FirstDay {
		result.Notices = append(result.Notices, report.Notice{Code: "drops_within_period", Text: fmt.Sprintf(
			"A drop before the period or in its first %d days is not found. Begin the period earlier to see one.",
			minDropDays,
		)})
	}
	var cost, monthlyCost money.Amount
	for _, cacheDrop := range result.Rows {
		cost = cost.Add(cacheDrop.Cost)
		monthlyCost = monthlyCost.Add(cacheDrop.MonthlyCost)
	}
	result.Notices = append(
		result.Notices,
		scope.SumUnratedCost().BuildNotices(snapshot.Config.Currency, "Their drops are left out.")...)
	isKnown := hasEnoughHistory && analytics.HasKnownRates(new(scope.ComputeTotals()))
	result.Summary = CacheDropTotals{
		DropCount:   report.NewOptionalCount(hasEnoughHistory, len(result.Rows)),
		Cost:        money.NewOptionalIf(isKnown, cost),
		MonthlyCost: money.NewOptionalIf(isKnown, monthlyCost),
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

const (
	// A drop requires a hit rate decrease of minHitRateDrop, and minDropDays days and minDropRequests requests both
	// before and after its start.
	minHitRateDrop  = 0.2
	minDropDays     = 5
	minDropRequests = 200
	// The baseline covers baselineWindowDays days with traffic. A drop must reach minDropSigmas standard errors.
	baselineWindowDays = 28
	minDropSigmas      = 4
)

// FindOngoingCacheDrops returns the results of FindAllCacheDrops that have not recovered.
func FindOngoingCacheDrops(scope *analytics.Scope) []CacheDrop {
	return slices.DeleteFunc(FindAllCacheDrops(scope), func(cacheDrop CacheDrop) bool {
		return cacheDrop.RecoveryDate != ""
	})
}

// FindAllCacheDrops returns the drops of each feature and model, sorted by descending Cost.
func FindAllCacheDrops(scope *analytics.Scope) []CacheDrop {
	drops, _ := detectCacheDrops(scope)
	return drops
}

// detectCacheDrops returns the drops, and whether any series has enough history to detect one.
func detectCacheDrops(scope *analytics.Scope) (drops []CacheDrop, hasEnoughHistory bool) {
	seriesList, stratumCount := buildCacheSeries(scope)
	for _, days := range seriesList {
		hasEnoughHistory = hasEnoughHistory ||
			len(days) >= 2*minDropDays && slices.ContainsFunc(days, dailyCacheSamples.hasCacheReads)
		baseline := hitRateBaseline{countsByStratum: make([]dailyCacheTokens, stratumCount)}
		for i := 0; i < len(days); {
			if durationDays := baseline.measureDropDuration(days[i:]); durationDays == 0 {
				baseline.appendDay(days[i])
				i++
			} else {
				drop := buildCacheDrop(scope, &baseline, days[i:i+durationDays], days[i+durationDays:])
				if drop.Cost.IsPositive() {
					drops = append(drops, drop)
				}
				i += durationDays
			}
		}
	}
	slices.SortFunc(drops, func(a, b CacheDrop) int {
		return cmp.Or(
			b.Cost.Cmp(a.Cost),
			cmp.Compare(a.Feature, b.Feature),
			cmp.Compare(a.Model, b.Model),
			cmp.Compare(a.StartDay, b.StartDay),
		)
	})
	return drops, hasEnoughHistory
}

// measureDropDuration returns the duration in days of a drop that starts at days[0], or 0 if none starts there.
func (b *hitRateBaseline) measureDropDuration(days []dailyCacheSamples) int {
	if len(b.days) < minDropDays || b.requestCount < minDropRequests ||
		b.compareDays(days[:1]).getHitRateDrop() < minHitRateDrop/2 {
		return 0
	}
	// The initial days determine the depth of the drop. The drop starts and ends where the hit rate crosses half of
	// that depth.
	var initialComparison cacheReadComparison
	for i := 0; i < len(days) && (i < minDropDays || initialComparison.requestCount < minDropRequests); i++ {
		initialComparison.addComparison(b.compareDays(days[i : i+1]))
	}
	if initialComparison.getHitRateDrop() < minHitRateDrop {
		return 0
	}
	var cumulativeExcess, maxExcess float64
	durationDays := 0
	lowDayCount := 0
	lowDayCountAtMax := 0
	for i := 0; i < len(days) && i < durationDays+minDropDays; i++ {
		dayComparison := b.compareDays(days[i : i+1])
		excessDeficit := dayComparison.expectedReadTokens - dayComparison.readTokens - dayComparison.promptTokens*initialComparison.getHitRateDrop()/2
		cumulativeExcess += excessDeficit
		if cumulativeExcess <= 0 && i < minDropDays {
			return 0 // No drop starts at days[0].
		}
		if excessDeficit > 0 {
			lowDayCount++
		}
		if cumulativeExcess > maxExcess {
			maxExcess = cumulativeExcess
			durationDays = i + 1
			lowDayCountAtMax = lowDayCount
		}
	}
	if durationDays < minDropDays || lowDayCountAtMax*3 < durationDays*2 {
		return 0
	}
	dropComparison := b.compareDays(days[:durationDays])
	standardError := b.estimateStandardDeviation() * math.Sqrt(1/float64(durationDays)+1/float64(len(b.days)))
	if dropComparison.requestCount < minDropRequests ||
		dropComparison.getHitRateDrop() < max(minHitRateDrop, minDropSigmas*standardError) {
		return 0
	}
	// Fewer than minDropDays remaining days count as a recovery only if there are at least 2 and their decrease is
	// below minHitRateDrop/2.
	remainingDays := days[durationDays:]
	if len(remainingDays) < minDropDays &&
		(len(remainingDays) < 2 || b.compareDays(remainingDays).getHitRateDrop() >= minHitRateDrop/2) {
		return len(days)
	}
	return durationDays
}

func buildCacheDrop(
	scope *analytics.Scope,
	baseline *hitRateBaseline,
	days, remainingDays []dailyCacheSamples,
) CacheDrop {
	sumUsageByStratum := func(days []dailyCacheSamples) []ledger.CacheUsage {
		usageByStratum := make([]ledger.CacheUsage, len(baseline.countsByStratum))
		for _, day := range days {
			for _, sample := range day {
				usageByStratum[sample.stratumIndex].AddUsage(
					new(ledger.ComputeCacheUsage(sample.DailyUsage, scope.Dimensions[sample.DimensionsIndex])),
				)
			}
		}
		return usageByStratum
	}
	comparison := baseline.compareDays(days)
	lastDay := days[len(days)-1]
	dimensions := scope.Dimensions[slices.MaxFunc(lastDay, func(a, b cacheSample) int {
		return cmp.Compare(a.getTokenCounts().promptTokens, b.getTokenCounts().promptTokens)
	}).DimensionsIndex]
	drop := CacheDrop{
		Feature:       cmp.Or(dimensions.Feature, analytics.NoneKey),
		Model:         dimensions.Model,
		StartDay:      days[0][0].Day,
		Currency:      scope.Config.Currency,
		HitRateBefore: report.Share(comparison.expectedReadTokens / comparison.promptTokens),
		HitRateAfter:  report.Share(comparison.readTokens / comparison.promptTokens),
	}
	baselineUsage := sumUsageByStratum(baseline.days)
	for i, dropUsage := range sumUsageByStratum(days) {
		if baselineUsage[i].UncachedInputCost.IsPositive() {
			drop.Cost = drop.Cost.Add(
				dropUsage.UncachedInputCost.MulDiv(baselineUsage[i].NetSavings, baselineUsage[i].UncachedInputCost).
					Sub(dropUsage.NetSavings),
			)
		}
	}
	if len(remainingDays) > 0 {
		drop.recoveryDay = remainingDays[0][0].Day
		drop.RecoveryDate = drop.recoveryDay.String()
	} else if scope.GetObservedEnd()-lastDay[0].Day <= minDropDays {
		dropScope := *scope
		dropScope.From = drop.StartDay
		drop.MonthlyCost = drop.Cost.MulRatio(30, dropScope.CountObservedDays())
	}
	return drop
}

// FormatDescription returns a user-facing sentence that describes the drop.
func (d CacheDrop) FormatDescription() string {
	const dateLayout = "2 January 2006"
	costText := fmt.Sprintf("has cost %s since", d.Currency.FormatRounded(d.Cost))
	if d.RecoveryDate != "" {
		costText = fmt.Sprintf(
			"cost %s until it recovered on %s",
			d.Currency.FormatRounded(d.Cost),
			d.recoveryDay.ToTime().Format(dateLayout),
		)
	}
	return fmt.Sprintf(
		"On %s, the cache hit rate of %s fell from %s to %s on %s, which %s.",
		d.Model,
		analytics.FormatFeatureName(d.Feature),
		report.FormatPercent(d.HitRateBefore),
		report.FormatPercent(d.HitRateAfter),
		d.StartDay.ToTime().Format(dateLayout),
		costText,
	)
}

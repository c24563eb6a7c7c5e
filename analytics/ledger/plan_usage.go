package ledger

import (
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
)

// PlanUsage is the aggregated usage of all customers on one plan, at the granularities that reports need.
type PlanUsage struct {
	Daily DailyUsageList
	// Monthly has one row per dimensions, month and rate. Its Day is a representative day of that month.
	Monthly DailyUsageList
	Cache   CacheUsageByDay

	// version is the snapshot version that allocated the struct.
	version uint64
}

func (p *PlanUsage) addUsageRows(snapshot *Snapshot, usageRows DailyUsageList, scratch *mergeScratch) {
	p.Daily, _ = append(p.Daily, usageRows...).mergeTail(len(p.Daily), scratch)
	mergedCount := len(p.Monthly)
	for _, dailyUsage := range usageRows {
		dimensions := snapshot.Dimensions[dailyUsage.DimensionsIndex]
		p.Cache.AddDailyUsage(&dailyUsage, dimensions)
		dailyUsage.Day = dimensions.dailyRates[dailyUsage.Day-dimensions.firstDay].representativeDay
		p.Monthly = append(p.Monthly, dailyUsage)
	}
	p.Monthly, _ = p.Monthly.mergeTail(mergedCount, scratch)
}

// CacheUsage holds the totals needed to evaluate prompt caching.
type CacheUsage struct {
	RequestCount, PromptTokens, CacheReadTokens int64
	// UncachedInputCost is the cost of the prompts without caching.
	UncachedInputCost, NetSavings money.Amount
}

// AddUsage adds other to the receiver.
func (u *CacheUsage) AddUsage(other *CacheUsage) {
	u.RequestCount += other.RequestCount
	u.PromptTokens += other.PromptTokens
	u.CacheReadTokens += other.CacheReadTokens
	u.UncachedInputCost = u.UncachedInputCost.Add(other.UncachedInputCost)
	u.NetSavings = u.NetSavings.Add(other.NetSavings)
}

// ComputeCacheUsage prices the prompt tokens of one DailyUsage row.
func ComputeCacheUsage(dailyUsage *DailyUsage, dimensions *UsageDimensions) CacheUsage {
	counts := dailyUsage.GetCounts()
	cacheUsage := CacheUsage{
		RequestCount:    counts[usage.Requests],
		PromptTokens:    counts.GetPromptTokens(),
		CacheReadTokens: counts[usage.CacheReadTokens],
	}
	if rate := dimensions.GetRate(dailyUsage.Day); rate != nil {
		for _, field := range [...]usage.Field{
			usage.Requests, usage.OutputTokens, usage.ReasoningTokens, usage.OutputAudioTokens, usage.OutputImageTokens, usage.WebSearches, usage.FileSearches,
		} {
			counts[field] = 0
		}
		cost := rate.ComputeCost(&counts)
		cacheUsage.UncachedInputCost = cost.Uncached
		cacheUsage.NetSavings = cost.ReadSavings.Sub(cost.WritePremium)
	}
	return cacheUsage
}

// FeatureDay is the key of one feature on one day.
type FeatureDay struct {
	Feature string
	Day     calendar.Day
}

// CacheUsageByDay holds cache usage per feature and day.
type CacheUsageByDay map[FeatureDay]*CacheUsage

// AddDailyUsage adds the cache usage of one DailyUsage row.
func (d CacheUsageByDay) AddDailyUsage(dailyUsage *DailyUsage, dimensions *UsageDimensions) {
	d.AddCacheUsage(FeatureDay{
		Feature: dimensions.Feature,
		Day:     dailyUsage.Day,
	}, new(ComputeCacheUsage(dailyUsage, dimensions)))
}

// AddCacheUsage adds cacheUsage to the totals for key.
func (d CacheUsageByDay) AddCacheUsage(key FeatureDay, cacheUsage *CacheUsage) {
	if d[key] == nil {
		d[key] = &CacheUsage{}
	}
	d[key].AddUsage(cacheUsage)
}

// planUsageAccumulator sums one worker's new usage rows across customers, keyed by the first version of their plan.
type planUsageAccumulator map[*pricing.Plan]*indexedUsage

type indexedUsage struct {
	usageRows      DailyUsageList
	indexBySortKey map[int64]int32
}

func (accumulator *planUsageAccumulator) addAccountUsage(
	intervals []pricing.SubscriptionInterval,
	usageRows DailyUsageList,
) {
	if *accumulator == nil {
		*accumulator = planUsageAccumulator{}
	}
	var interval *pricing.SubscriptionInterval
	var planRows *indexedUsage
	for i := range usageRows {
		dailyUsage := &usageRows[i]
		if interval == nil || dailyUsage.Day < interval.From || dailyUsage.Day >= interval.Until {
			interval = &intervals[pricing.FindIntervalIndex(intervals, dailyUsage.Day)]
			planRows = (*accumulator)[interval.Plan[0]]
			if planRows == nil {
				planRows = &indexedUsage{indexBySortKey: map[int64]int32{}}
				(*accumulator)[interval.Plan[0]] = planRows
			}
		}
		if rowIndex, exists := planRows.indexBySortKey[dailyUsage.getSortKey()]; exists {
			planRows.usageRows[rowIndex].AddUsage(dailyUsage)
		} else {
			planRows.indexBySortKey[dailyUsage.getSortKey()], planRows.usageRows = int32(
				len(planRows.usageRows),
			), append(planRows.usageRows, *dailyUsage)
		}
	}
}

package cache

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// cacheSample is daily usage with the index of its stratum (plan and service tier). Each stratum is compared with its
// own baseline, so that a traffic shift between strata is not detected as a drop.
type cacheSample struct {
	*ledger.DailyUsage
	stratumIndex int
}

// dailyCacheSamples holds the samples of one day. It is never empty.
type dailyCacheSamples []cacheSample

func (d dailyCacheSamples) hasCacheReads() bool {
	return slices.ContainsFunc(d, func(sample cacheSample) bool { return sample.getTokenCounts().readTokens > 0 })
}

type dailyCacheTokens struct{ promptTokens, readTokens int64 }

func (c cacheSample) getTokenCounts() dailyCacheTokens {
	readTokens := c.CoreCounts[usage.CacheReadTokens]
	return dailyCacheTokens{
		promptTokens: c.CoreCounts[usage.UncachedInputTokens] + c.CoreCounts[usage.CacheWriteTokens] + c.CoreCounts[usage.CacheWriteLongTokens] + readTokens,
		readTokens:   readTokens,
	}
}

// buildCacheSeries returns the daily series of each feature and model, and the number of strata. A model that replaced
// another model continues that model's series.
func buildCacheSeries(scope *analytics.Scope) (seriesList [][]dailyCacheSamples, stratumCount int) {
	seriesByFeature := map[string]map[string]*modelSeries{}
	stratumIndexByKey := map[[2]string]int{}
	for _, plan := range slices.Sorted(maps.Keys(scope.UsageByPlan)) {
		if !scope.CoversPlan(plan) {
			continue
		}
		planScope := *scope
		planScope.Plan = plan
		seriesByDimensions := make([]*modelSeries, len(scope.Dimensions))
		stratumByDimensions := make([]int, len(scope.Dimensions))
		planScope.ForEachUsageAtGranularity(
			false,
			func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
				if seriesByDimensions[dailyUsage.DimensionsIndex] == nil {
					if seriesByFeature[dimensions.Feature] == nil {
						seriesByFeature[dimensions.Feature] = map[string]*modelSeries{}
					}
					seriesByDimensions[dailyUsage.DimensionsIndex] = cmp.Or(
						seriesByFeature[dimensions.Feature][dimensions.Model],
						&modelSeries{},
					)
					seriesByFeature[dimensions.Feature][dimensions.Model] = seriesByDimensions[dailyUsage.DimensionsIndex]
					if _, exists := stratumIndexByKey[[2]string{plan, dimensions.Tier}]; !exists {
						stratumIndexByKey[[2]string{plan, dimensions.Tier}] = len(stratumIndexByKey)
					}
					stratumByDimensions[dailyUsage.DimensionsIndex] = stratumIndexByKey[[2]string{plan, dimensions.Tier}]
				}
				sample := (cacheSample{
					DailyUsage:   dailyUsage,
					stratumIndex: stratumByDimensions[dailyUsage.DimensionsIndex],
				})
				if sample.getTokenCounts().promptTokens > 0 {
					seriesByDimensions[dailyUsage.DimensionsIndex].samples = append(
						seriesByDimensions[dailyUsage.DimensionsIndex].samples,
						sample,
					)
				}
			},
		)
	}
	for _, seriesByModel := range seriesByFeature {
		for _, series := range mergeSuccessorSeries(seriesByModel) {
			seriesList = append(seriesList, series.days)
		}
	}
	return seriesList, len(stratumIndexByKey)
}

// modelSeries is the traffic of one feature on one model.
type modelSeries struct {
	samples []cacheSample
	days    []dailyCacheSamples
	// activeDays lists the days with at least 20% of the mean daily request count, in ascending order.
	activeDays []calendar.Day
}

func (m *modelSeries) indexByDay() {
	slices.SortFunc(m.samples, func(a, b cacheSample) int { return cmp.Compare(a.Day, b.Day) })
	m.days = nil
	m.activeDays = nil
	var dailyRequestCounts []int64
	var totalRequestCount int64
	for i, sample := range m.samples {
		if i == 0 || sample.Day != m.samples[i-1].Day {
			m.days = append(m.days, m.samples[i:i])
			dailyRequestCounts = append(dailyRequestCounts, 0)
		}
		lastIndex := len(m.days) - 1
		m.days[lastIndex] = m.days[lastIndex][:len(m.days[lastIndex])+1]
		dailyRequestCounts[lastIndex] += sample.CoreCounts[usage.Requests]
		totalRequestCount += sample.CoreCounts[usage.Requests]
	}
	for i, requestCount := range dailyRequestCounts {
		if requestCount*5*int64(len(dailyRequestCounts)) >= totalRequestCount {
			m.activeDays = append(m.activeDays, m.days[i][0].Day)
		}
	}
}

// isSuccessorOf reports whether predecessor was active until at most 7 days before m started, and on at most a third
// of m's active days.
func (m *modelSeries) isSuccessorOf(predecessor *modelSeries) bool {
	overlapStartIndex, _ := slices.BinarySearch(predecessor.activeDays, m.activeDays[0])
	if overlapStartIndex < minDropDays || m.activeDays[0]-predecessor.activeDays[overlapStartIndex-1] > 7 {
		return false
	}
	overlapDayCount := 0
	for _, day := range predecessor.activeDays[overlapStartIndex:] {
		if _, isActiveInBoth := slices.BinarySearch(m.activeDays, day); isActiveInBoth {
			overlapDayCount++
		}
	}
	return overlapDayCount*3 <= len(m.activeDays)
}

func mergeSuccessorSeries(seriesByModel map[string]*modelSeries) (mergedSeries []*modelSeries) {
	var sortedSeries []*modelSeries
	for _, modelName := range slices.Sorted(maps.Keys(seriesByModel)) {
		seriesByModel[modelName].indexByDay()
		if len(seriesByModel[modelName].activeDays) > 0 {
			sortedSeries = append(sortedSeries, seriesByModel[modelName])
		}
	}
	slices.SortStableFunc(sortedSeries, func(a, b *modelSeries) int {
		return cmp.Compare(a.activeDays[0], b.activeDays[0])
	})
	for _, series := range sortedSeries {
		if i := slices.IndexFunc(mergedSeries, series.isSuccessorOf); i >= 0 {
			mergedSeries[i].samples = append(mergedSeries[i].samples, series.samples...)
			mergedSeries[i].indexByDay()
		} else {
			mergedSeries = append(mergedSeries, series)
		}
	}
	return mergedSeries
}

// hitRateBaseline is a sliding window of the most recent days of a series that are not part of a drop.
type hitRateBaseline struct {
	days            []dailyCacheSamples
	countsByStratum []dailyCacheTokens
	requestCount    int64
}

func (b *hitRateBaseline) appendDay(day dailyCacheSamples) {
	accumulateDay := func(day dailyCacheSamples, sign int64) {
		for _, sample := range day {
			tokenCounts := sample.getTokenCounts()
			stratumCounts := &b.countsByStratum[sample.stratumIndex]
			stratumCounts.promptTokens += sign * tokenCounts.promptTokens
			stratumCounts.readTokens += sign * tokenCounts.readTokens
			b.requestCount += sign * sample.CoreCounts[usage.Requests]
		}
	}
	accumulateDay(day, 1)
	// For low-volume traffic the window exceeds baselineWindowDays, so that it still holds enough requests.
	for b.days = append(b.days, day); len(b.days) > baselineWindowDays && b.requestCount > 2*minDropRequests; b.days = b.days[1:] {
		accumulateDay(b.days[0], -1)
	}
}

// cacheReadComparison compares the actual cache read tokens with those expected at the baseline hit rates.
type cacheReadComparison struct {
	promptTokens, readTokens, expectedReadTokens float64
	requestCount                                 int64
}

func (c *cacheReadComparison) addComparison(other cacheReadComparison) {
	*c = cacheReadComparison{
		promptTokens:       c.promptTokens + other.promptTokens,
		readTokens:         c.readTokens + other.readTokens,
		expectedReadTokens: c.expectedReadTokens + other.expectedReadTokens,
		requestCount:       c.requestCount + other.requestCount,
	}
}

func (c cacheReadComparison) getHitRateDrop() float64 {
	return (c.expectedReadTokens - c.readTokens) / max(c.promptTokens, 1)
}

// compareDays compares days with the baseline. It skips strata that have no baseline tokens.
func (b *hitRateBaseline) compareDays(days []dailyCacheSamples) (comparison cacheReadComparison) {
	for _, day := range days {
		for _, sample := range day {
			if tokenCounts, baselineCounts := sample.getTokenCounts(), b.countsByStratum[sample.stratumIndex]; baselineCounts.promptTokens > 0 {
				comparison.addComparison(cacheReadComparison{
					promptTokens: float64(tokenCounts.promptTokens),
					readTokens:   float64(tokenCounts.readTokens),
					expectedReadTokens: float64(tokenCounts.promptTokens) * float64(
						baselineCounts.readTokens,
					) / float64(baselineCounts.promptTokens),
					requestCount: sample.CoreCounts[usage.Requests],
				})
			}
		}
	}
	return comparison
}

// estimateStandardDeviation estimates the standard deviation of the daily hit rate from successive differences. Unlike
// the deviation from the mean, this is barely affected by an earlier level shift.
func (b *hitRateBaseline) estimateStandardDeviation() float64 {
	var sumOfSquares float64
	for i := 1; i < len(b.days); i++ {
		difference := b.compareDays(b.days[i:i+1]).getHitRateDrop() - b.compareDays(b.days[i-1:i]).getHitRateDrop()
		sumOfSquares += difference * difference
	}
	return math.Sqrt(sumOfSquares / float64(2*(len(b.days)-1)))
}

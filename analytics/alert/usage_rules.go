package alert

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// spikeBaselineDays is the number of preceding days used to compute a day's baseline.
const spikeBaselineDays = 28

// dailyCosts holds the baseline days followed by the two evaluated days, ending on lastUsageDay.
type dailyCosts [spikeBaselineDays + 2]money.Amount

// computeBaseline returns statistics of the spikeBaselineDays days before dayIndex. baselineCost is the third highest
// daily cost (the highest or second highest with under 25 days of cost): it exceeds weekend costs, ignores two earlier
// spikes and covers a weekly job. quartileSpread is the upper quartile minus the median, and measures burstiness. Both
// are 0 if fewer than 14 days have a cost.
func (d *dailyCosts) computeBaseline(dayIndex int) (baselineCost, quartileSpread money.Amount) {
	positiveCosts := slices.DeleteFunc(
		slices.Clone(d[dayIndex-spikeBaselineDays:dayIndex]),
		func(cost money.Amount) bool { return !cost.IsPositive() },
	)
	if len(positiveCosts) < 14 {
		return baselineCost, quartileSpread
	}
	slices.SortFunc(positiveCosts, money.Amount.Cmp)
	return positiveCosts[len(positiveCosts)-min(3, (len(positiveCosts)-7)/6)], positiveCosts[len(positiveCosts)*3/4].Sub(
		positiveCosts[len(positiveCosts)/2],
	)
}

// evaluateCostSpikes finds daily cost spikes. An incident resolves when the increase on both evaluated days is below
// 75% of requiredIncrease.
func (e *evaluator) evaluateCostSpikes(rule *Rule) (findings []finding, _ error) {
	var totalCosts dailyCosts
	firstDay := e.lastUsageDay + 1 - calendar.Day(len(totalCosts))
	costsByFeature := map[string]*dailyCosts{}
	for _, planUsage := range e.UsageByPlan {
		usageRows := planUsage.Daily.SelectRange(firstDay, e.lastUsageDay+1)
		for i := range usageRows {
			feature := e.Dimensions[usageRows[i].DimensionsIndex].Feature
			day := usageRows[i].Day - firstDay
			cost := e.SumUsage(usageRows[i : i+1]).Cost.Priced
			totalCosts[day] = totalCosts[day].Add(cost)
			if feature != "" {
				if costsByFeature[feature] == nil {
					costsByFeature[feature] = &dailyCosts{}
				}
				costsByFeature[feature][day] = costsByFeature[feature][day].Add(cost)
			}
		}
	}
	if len(costsByFeature) == 1 && *slices.Collect(maps.Values(costsByFeature))[0] == totalCosts {
		clear(costsByFeature)
	}
	costsByFeature[""] = &totalCosts
	// Ignore increases below $10 or 10% of the total baseline, whatever the ratio. In bursty traffic the floor rises
	// to $50, which one long agent task can cost.
	// Without an exchange rate, this is 1 unit of the reporting currency.
	oneDollar, _ := e.convertThreshold(money.One, money.USD)
	totalBaseline, _ := totalCosts.computeBaseline(spikeBaselineDays)
	minIncrease := money.Max(oneDollar.MulInt(10), totalBaseline.MulRatio(1, 10))
	for feature, costs := range costsByFeature {
		var spikeFinding *finding
		for i := spikeBaselineDays; i < len(costs); i++ {
			day := firstDay + calendar.Day(i)
			baselineCost, quartileSpread := costs.computeBaseline(i)
			increaseFloor := money.Max(minIncrease, money.Min(quartileSpread.MulInt(40), oneDollar.MulInt(50)))
			increase := costs[i].Sub(baselineCost)
			requiredIncrease := money.Max(
				increaseFloor,
				money.Max(baselineCost, quartileSpread.MulInt(8)).Mul(rule.Threshold.Sub(money.One)),
			)
			shouldOpen := !increase.Less(requiredIncrease)
			if baselineCost.IsPositive() &&
				(shouldOpen || spikeFinding == nil && !increase.Less(requiredIncrease.MulRatio(3, 4))) {
				costRatio := costs[i].ToFloat64() / baselineCost.ToFloat64()
				spikeFinding = &finding{
					shouldOpen:   shouldOpen,
					isHistorical: e.isHistoricalDay(day),
					severity:     increase.ToFloat64(),
					Key:          feature,
					Subject:      cmp.Or(feature, "All usage"),
					Value:        convertRatioToAmount(costRatio),
					Unit:         string(unitTimes),
					Link:         analytics.Filter{From: day, Until: day + 1}.BuildLink("/usage", "by", "feature"),
					Detail: fmt.Sprintf(
						"Cost of %s on %s, %.1f times the %s of a busy day.",
						e.Config.Currency.FormatAmount(costs[i]),
						formatDay(day),
						costRatio,
						e.Config.Currency.FormatAmount(baselineCost),
					),
				}
			}
		}
		if spikeFinding != nil {
			findings = append(findings, *spikeFinding)
		}
	}
	return findings, nil
}

// evaluateUnpricedModels finds models without a price. An incident resolves when a price is added or after 30 days
// without usage.
func (e *evaluator) evaluateUnpricedModels(*Rule) (findings []finding, _ error) {
	type unpricedUsage struct {
		requestCount int64
		lastUsageDay calendar.Day
	}
	usageByModel := map[string]unpricedUsage{}
	for _, planUsage := range e.UsageByPlan {
		usageRows := planUsage.Daily.SelectRange(e.lastUsageDay-29, e.lastUsageDay+1)
		for i, usageRow := range usageRows {
			dimensions := e.Dimensions[usageRow.DimensionsIndex]
			if dimensions.GetRate(usageRow.Day) == nil &&
				e.Config.CanConvertCosts(usageRow.Day) {
				if unpricedCount := e.SumUsage(usageRows[i : i+1]).Cost.UnpricedCount; unpricedCount > 0 {
					usageByModel[dimensions.Model] = unpricedUsage{
						requestCount: usageByModel[dimensions.Model].requestCount + unpricedCount,
						lastUsageDay: max(usageByModel[dimensions.Model].lastUsageDay, usageRow.Day),
					}
				}
			}
		}
	}
	for model, modelUsage := range usageByModel {
		findings = append(findings, finding{
			shouldOpen:   true,
			isHistorical: e.isHistoricalDay(modelUsage.lastUsageDay),
			severity:     float64(modelUsage.requestCount),
			Key:          model,
			Subject:      model,
			Value:        money.NewFromInt(modelUsage.requestCount),
			Unit:         string(unitRequests),
			Link:         "/settings/prices?" + url.Values{"model": {model}}.Encode(),
			Detail: fmt.Sprintf(
				"%s without a cost in 30 days, the latest on %s.",
				report.FormatPlural(modelUsage.requestCount, "request"),
				formatDay(modelUsage.lastUsageDay),
			),
		})
	}
	return findings, nil
}

// evaluateCacheDrops finds drops in cache hit rate. An incident resolves when the last 7 days' hit rate is within half
// the threshold of BaselineHitRate, or after basisDays days.
func (e *evaluator) evaluateCacheDrops(rule *Rule) ([]finding, error) {
	const basisDays, maxNotificationAgeDays = 90, 21
	formatKey := func(feature, model string) string { return fmt.Sprintf("%q %q", feature, model) }
	usageByDimensions := make([]ledger.CacheUsage, len(e.Dimensions))
	recentUsageByKey := map[string]ledger.CacheUsage{}
	for _, planUsage := range e.UsageByPlan {
		for _, usageRow := range planUsage.Daily.SelectRange(e.lastUsageDay-6, e.lastUsageDay+1) {
			usageByDimensions[usageRow.DimensionsIndex].AddUsage(
				new(ledger.ComputeCacheUsage(&usageRow, e.Dimensions[usageRow.DimensionsIndex])),
			)
		}
	}
	for i, dimensions := range e.Dimensions {
		key := formatKey(cmp.Or(dimensions.Feature, analytics.NoneKey), dimensions.Model)
		usageByDimensions[i].AddUsage(new(recentUsageByKey[key]))
		recentUsageByKey[key] = usageByDimensions[i]
	}
	// getHitRate returns NaN for a key without recent usage, which makes every comparison below false.
	getHitRate := func(key string) float64 {
		return float64(
			report.ComputeCountShare(recentUsageByKey[key].CacheReadTokens, recentUsageByKey[key].PromptTokens),
		)
	}
	scope := e.newTrailingScope(basisDays)
	dropThreshold := rule.Threshold.ToFloat64()
	findingByKey := map[string]finding{}
	for _, incident := range e.state.listOpenIncidents(rule.ID) {
		if incident.BaselineHitRate-getHitRate(incident.Key) > dropThreshold/2 &&
			e.now.Sub(incident.OpenedAt) < basisDays*24*time.Hour {
			findingByKey[incident.Key] = finding{Observation: incident.Observation}
		}
	}
	for _, drop := range cache.FindOngoingCacheDrops(scope) {
		key := formatKey(drop.Feature, drop.Model)
		previousHitRate := float64(drop.HitRateBefore)
		if previousHitRate-float64(drop.HitRateAfter) >= dropThreshold &&
			previousHitRate-getHitRate(key) >= dropThreshold*3/4 {
			findingByKey[key] = finding{
				shouldOpen:      true,
				isHistorical:    e.isHistoricalDay(e.lastUsageDay) || drop.StartDay < e.today-maxNotificationAgeDays,
				severity:        drop.Cost.ToFloat64(),
				Key:             key,
				Subject:         drop.Feature + " on " + drop.Model,
				Value:           convertRatioToAmount(float64(drop.HitRateAfter)),
				Unit:            string(unitShare),
				BaselineHitRate: previousHitRate,
				Link:            "/cache",
				Detail: fmt.Sprintf(
					"The hit rate fell from %s to %s on %s, which has cost %s since.",
					report.FormatPercent(drop.HitRateBefore),
					report.FormatPercent(drop.HitRateAfter),
					formatDay(drop.StartDay),
					e.Config.Currency.FormatRounded(drop.Cost),
				),
			}
		}
	}
	return slices.Collect(maps.Values(findingByKey)), nil
}

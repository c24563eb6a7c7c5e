package findings

import (
	"context"
	"fmt"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/levers"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

const cacheDropKind = "cache_drop"

func detectCacheDrops(scope *analytics.Scope) (findings []Finding) {
	for _, cacheDrop := range cache.FindOngoingCacheDrops(scope) {
		findings = append(findings, newCacheDropFinding(scope, cacheDrop))
	}
	return findings
}

// newCacheDropFinding returns a finding for the cost of a cache drop to date.
func newCacheDropFinding(scope *analytics.Scope, cacheDrop cache.CacheDrop) Finding {
	return Finding{
		Kind:   cacheDropKind,
		Amount: cacheDrop.Cost,
		Text: fmt.Sprintf(
			"The cache hit rate of %s %s, which has cost %s since.",
			analytics.FormatFeatureName(cacheDrop.Feature),
			describeHitRateChange(cacheDrop),
			cacheDrop.Currency.FormatRounded(cacheDrop.Cost),
		),
		Link:      scope.BuildLink("/cache", "by", "feature"),
		LinkLabel: "See the cache",
		category:  categoryLoss,
	}
}

func describeHitRateChange(cacheDrop cache.CacheDrop) string {
	return fmt.Sprintf(
		"fell from %s to %s on %s",
		report.FormatPercent(cacheDrop.HitRateBefore),
		report.FormatPercent(cacheDrop.HitRateAfter),
		cacheDrop.StartDay.ToTime().Format("2 January 2006"),
	)
}

// findRelevantDrops returns the cache drops that start before the end of periodScope and had not recovered by the
// start of monthScope, ongoing drops first. Detection uses all data, because a recovery may occur after the period.
func findRelevantDrops(periodScope, monthScope *analytics.Scope) []cache.CacheDrop {
	unboundedScope := *monthScope
	unboundedScope.From = 0
	unboundedScope.Until = calendar.MaxDay
	drops := slices.DeleteFunc(cache.FindAllCacheDrops(&unboundedScope), func(cacheDrop cache.CacheDrop) bool {
		return cacheDrop.StartDay >= periodScope.Until ||
			cacheDrop.RecoveryDate != "" && cacheDrop.RecoveryDate <= monthScope.From.String()
	})
	slices.SortStableFunc(drops, func(a, b cache.CacheDrop) int { return b.MonthlyCost.Cmp(a.MonthlyCost) })
	return drops
}

func newRepairLever(cacheDrop cache.CacheDrop) levers.Lever {
	return levers.Lever{
		Kind:             levers.PromptCache,
		Feature:          cacheDrop.Feature,
		Model:            cacheDrop.Model,
		RestoreBeforeDay: cacheDrop.StartDay,
	}
}

// listRepairLevers returns the levers that remove the drops from monthScope. Recovered drops are included, so that no
// other finding claims a saving on a cost that has ended.
func listRepairLevers(monthScope *analytics.Scope, drops []cache.CacheDrop) (repairLevers []levers.Lever) {
	for _, cacheDrop := range drops[:min(len(drops), maxLeversPerKind)] {
		if cacheDrop.StartDay < monthScope.Until {
			repairLevers = append(repairLevers, newRepairLever(cacheDrop))
		}
	}
	return repairLevers
}

// measureCacheRepairs scales the saving of each ongoing drop to the month's day count. A drop that started after the
// first day of the month is measured from its start day, because the month's total would understate it.
func measureCacheRepairs(ctx context.Context, analysis *monthAnalysis) (findings []Finding, err error) {
	periodScope := analysis.periodScope
	monthScope := analysis.monthScope
	var repairLevers []levers.Lever
	monthDayCount := monthScope.CountObservedDays()
	for i, cacheDrop := range analysis.cacheDrops {
		if !cacheDrop.MonthlyCost.IsPositive() {
			break
		}
		dropScope := *monthScope
		saving := money.Zero
		if cacheDrop.StartDay > monthScope.From {
			dropScope.From = cacheDrop.StartDay
			dropScope.Until = min(periodScope.Until, periodScope.LastDay+1)
		}
		if i < maxLeversPerKind {
			repairLevers = append(repairLevers, newRepairLever(cacheDrop))
			preparedLevers, err := levers.PrepareStack(ctx, &dropScope, filterByLastFeature(repairLevers))
			if err != nil {
				return nil, err
			}
			steps := preparedLevers.BuildSteps()
			saving = steps[len(steps)-1].Change.Amount.Neg()
		}
		dayCount := dropScope.CountObservedDays()
		finding := Finding{
			Kind:   cacheDropKind,
			Amount: saving.MulRatio(monthDayCount, dayCount),
			Text: fmt.Sprintf(
				"Repair the cache of %s on %s. Its hit rate %s.",
				formatFeatureLabel(cacheDrop.Feature),
				cacheDrop.Model,
				describeHitRateChange(cacheDrop),
			),
		}
		if dayCount != monthDayCount {
			finding.Text += fmt.Sprintf(
				" That is %s in the %s since, or %s in %d.",
				dropScope.Config.Currency.FormatRounded(saving),
				report.FormatPlural(dayCount, "day"),
				dropScope.Config.Currency.FormatRounded(finding.Amount),
				monthDayCount,
			)
		}
		if analysis.minSaving.Less(finding.Amount) {
			findings = append(findings, newLeverSaving(&dropScope, finding, repairLevers))
		} else if analysis.minSaving.Less(cacheDrop.MonthlyCost) {
			findings = append(findings, newCacheDropFinding(periodScope, cacheDrop))
		}
	}
	return findings, nil
}

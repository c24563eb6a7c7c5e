package levers

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// lookbackDays is the number of days before as_before that are measured.
const lookbackDays = 28

func (s *Stack) measureCache(ctx context.Context, lever *preparedLever) error {
	countsByGroup := sumLoggedCounts(s.scope, &lever.Lever, false)
	switch {
	case lever.Percent != nil:
		lever.assumeHitRate(countsByGroup)
	case lever.RestoreBeforeDay != 0:
		s.restoreCacheMix(lever, countsByGroup)
	default:
		return s.replayCache(ctx, lever)
	}
	return nil
}

// setTargetMix changes a group's mix of cache reads and writes to target, unless its hit rate is already at least as
// high.
func (p *preparedLever) setTargetMix(group trafficGroup, counts *usage.Counts, target tokenProfile) {
	target.promptRatio = money.One
	target.outputRatio = money.One
	p.changesByGroup[group] = profileChange{source: newTokenProfile(counts, counts), target: &target}
	p.keepsHigherHitRate = true
}

// assumeHitRate applies the assumed hit rate and prices every miss as a cache write, as when the whole prompt is
// cached.
func (p *preparedLever) assumeHitRate(countsByGroup map[trafficGroup]*usage.Counts) {
	var target tokenProfile
	target.promptShares[1] = p.share
	target.promptShares[2] = money.One.Sub(p.share)
	if p.CacheTTL == LongTTL {
		target.promptShares[2], target.promptShares[3] = target.promptShares[3], target.promptShares[2]
	}
	for group, counts := range countsByGroup {
		p.setTargetMix(group, counts, target)
	}
	p.note = formatPercent(
		p.share,
	) + " of prompt tokens are read from the cache and the rest are written, wherever fewer are read now."
}

func (s *Stack) restoreCacheMix(lever *preparedLever, countsByGroup map[trafficGroup]*usage.Counts) {
	lookbackScope := *s.scope
	lookbackScope.From = lever.RestoreBeforeDay - lookbackDays
	lookbackScope.Until = lever.RestoreBeforeDay
	countsByModel := sumLoggedCounts(&lookbackScope, &lever.Lever, false)
	countsByFeature := map[string]*usage.Counts{}
	var totalCounts usage.Counts
	for group, counts := range countsByModel {
		if countsByFeature[group.feature] == nil {
			countsByFeature[group.feature] = &usage.Counts{}
		}
		countsByFeature[group.feature].AddCounts(counts)
		totalCounts.AddCounts(counts)
	}
	for group, counts := range countsByGroup {
		// A model without prompts in the lookback period uses its feature's mix.
		for _, earlierCounts := range []*usage.Counts{countsByModel[group], countsByFeature[group.feature]} {
			if earlierCounts != nil && earlierCounts.GetPromptTokens() > 0 {
				lever.setTargetMix(group, counts, *newTokenProfile(earlierCounts, earlierCounts))
				break
			}
		}
	}
	periodText := fmt.Sprintf(
		"the %d days before %s",
		lookbackDays,
		lever.RestoreBeforeDay.ToTime().Format("2 January 2006"),
	)
	lever.basis = Measured
	lever.note = fmt.Sprintf(
		"The cache is used as in %s, when its hit rate was %s.",
		periodText,
		formatHitRate(&totalCounts),
	)
	if totalCounts.GetPromptTokens() == 0 {
		lever.markUnmeasured("There are no prompts in " + periodText + ". Choose a later day")
	}
}

func formatHitRate(counts *usage.Counts) string {
	return report.FormatPercent(report.ComputeCountShare(counts[usage.CacheReadTokens], counts.GetPromptTokens()))
}

func formatWriteShare(counts *usage.Counts) string {
	return report.FormatPercent(
		report.ComputeCountShare(
			counts[usage.CacheWriteTokens]+counts[usage.CacheWriteLongTokens],
			counts.GetPromptTokens(),
		),
	)
}

func (s *Stack) replayCache(ctx context.Context, lever *preparedLever) error {
	replayResult, err := cache.ReplayRequests(ctx, s.narrowToLeverPlan(&lever.Lever))
	if err != nil {
		return err
	}
	var loggedCounts, simulatedCounts usage.Counts
	var replayedCount int64
	advice := ""
	isUpperBound := false
	for i := range replayResult.Groups {
		group := &replayResult.Groups[i]
		if !lever.matchesFeature(group.Feature) {
			continue
		}
		outcome := group.GetRecommendedOutcome()
		if policy := slices.Index([]string{NoCache, ShortTTL, LongTTL}, lever.CacheTTL); policy >= 0 {
			outcome = group.OutcomeByPolicy[policy]
		}
		if outcome.Counts != group.LoggedOutcome.Counts || lever.CacheTTL != "" {
			lever.recordChange(trafficGroup{
				plan:    "",
				feature: group.Feature,
				model:   group.Model,
			}, &group.LoggedOutcome.Counts, &outcome.Counts)
		}
		if s.shouldCountModel(lever, group.Model) {
			loggedCounts.AddCounts(&group.LoggedOutcome.Counts)
			simulatedCounts.AddCounts(&outcome.Counts)
			replayedCount += group.ReplayedCount
			isUpperBound = isUpperBound || group.IsUpperBound
			if advice == "" {
				advice = group.Advice
			}
		}
	}
	lever.basis = Measured
	lever.note = fmt.Sprintf(
		"Replaying %s at their real times takes reads from %s to %s of prompt tokens, and writes from %s to %s.",
		report.FormatPlural(replayedCount, "request"),
		formatHitRate(&loggedCounts),
		formatHitRate(&simulatedCounts),
		formatWriteShare(&loggedCounts),
		formatWriteShare(&simulatedCounts),
	)
	switch {
	case advice == "":
		lever.note = "There are no such requests in this period."
	case replayedCount == 0:
		lever.markUnmeasured(strings.TrimSuffix(advice, "."))
	case loggedCounts == simulatedCounts:
		lever.note = fmt.Sprintf(
			"Replaying %s at their real times changes nothing.",
			report.FormatPlural(replayedCount, "request"),
		)
	case isUpperBound:
		lever.note += " That is an upper bound, since the logs do not show how long the shared prefix is."
	}
	return nil
}

// shouldCountModel reports whether the lever's note should count the requests logged on model.
func (s *Stack) shouldCountModel(lever *preparedLever, model string) bool {
	return lever.Model == "" || !s.scope.UsesModel(lever.Model) ||
		slices.ContainsFunc(s.scope.Dimensions, func(usageDimensions *ledger.UsageDimensions) bool {
			return usageDimensions.Model == model && lever.matchesModel(usageDimensions)
		})
}

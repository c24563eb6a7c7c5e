package cache

import (
	"cmp"
	"slices"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// replayStats holds the inputs of a recommendation other than the group's outcomes.
type replayStats struct {
	readEvidence
	layoutByPolicy [policyCount]int
	// errorBoundByPolicy is the additional cost of each policy if readErrorRate of the predicted reads do not occur.
	errorBoundByPolicy                 [policyCount]money.Amount
	loggedCounts                       usage.Counts // Replayed requests only.
	skippedByReason                    [skipReasonCount]int64
	prefixedCount, estimatedReadTokens int64
	isCacheable                        bool
	// hasSavingDeclined is true for a policy whose saving rate in the last recentDayCount days is below half of its
	// rate over the period.
	hasSavingDeclined [policyCount]bool
}

const recentDayCount = 7

func (t *groupTraffic) findLastReplayedDay() calendar.Day {
	for _, accumulator := range slices.Backward(t.accumulators) {
		if accumulator.replayedOutcome.Counts[usage.Requests] > 0 {
			return accumulator.day
		}
	}
	return 0
}

// summarizeGroup prices the accumulators and selects the cheaper layout for each policy.
func (t *groupTraffic) summarizeGroup(key groupKey) Group {
	group := Group{Feature: key.feature, Model: key.model}
	var stats replayStats
	for _, evidence := range t.evidenceByDay {
		stats.expectedTokens += evidence.expectedTokens
		stats.confirmedTokens += evidence.confirmedTokens
	}
	var skippedOutcome Outcome
	var recentLoggedCost money.Amount
	var recentCosts [policyCount][layoutCount]money.Amount
	recentFrom := t.findLastReplayedDay() - recentDayCount + 1
	var outcomes, pessimisticOutcomes [policyCount][layoutCount]Outcome
	for _, accumulator := range t.accumulators {
		skippedOutcome.addOutcome(
			new(accumulator.priceCounts(&accumulator.skippedOutcome, accumulator.skippedOutcome.Counts)),
		)
		for reason, skippedCount := range accumulator.skippedByReason {
			stats.skippedByReason[reason] += skippedCount
		}
		if accumulator.rate == nil && accumulator.skippedOutcome.Cost.IsZero() {
			group.UnpricedCount += accumulator.skippedOutcome.Counts[usage.Requests]
		}
		if accumulator.replayedOutcome.Counts[usage.Requests] == 0 {
			continue
		}
		group.Rules = accumulator.rules
		loggedOutcome := accumulator.priceCounts(&accumulator.replayedOutcome, accumulator.replayedOutcome.Counts)
		group.LoggedOutcome.addOutcome(&loggedOutcome)
		if accumulator.day >= recentFrom {
			recentLoggedCost = recentLoggedCost.Add(loggedOutcome.Cost)
		}
		stats.prefixedCount += accumulator.prefixedCount
		stats.estimatedReadTokens += accumulator.estimatedReadTokens
		stats.isCacheable = stats.isCacheable || accumulator.cacheUsage[LongTTL][layoutWithHistory].markedTokens > 0
		// Predicted reads are assumed to occur at the rate of verified reads: that day's rate if available, otherwise
		// the group's.
		verifiedReads := cmp.Or(*accumulator.dayEvidence, stats.readEvidence, readEvidence{
			expectedTokens:  1,
			confirmedTokens: 1,
		})
		confirmedShare := float64(verifiedReads.confirmedTokens) / float64(verifiedReads.expectedTokens)
		for policy := range policyCount {
			for layout := range layoutCount {
				outcome := accumulator.computeOutcome(policy, layout, confirmedShare)
				outcomes[policy][layout].addOutcome(&outcome)
				if accumulator.day >= recentFrom {
					recentCosts[policy][layout] = recentCosts[policy][layout].Add(outcome.Cost)
				}
				pessimisticOutcomes[policy][layout].addOutcome(
					new(accumulator.computeOutcome(policy, layout, confirmedShare*(1-readErrorRate))),
				)
			}
		}
	}
	stats.loggedCounts = group.LoggedOutcome.Counts
	group.ReplayedCount = group.LoggedOutcome.Counts[usage.Requests]
	group.UnlabelledCount = stats.skippedByReason[skipUnlabelled]
	for policy, outcomeByLayout := range outcomes {
		layout := layoutWithHistory
		if stats.prefixedCount > 0 &&
			!outcomeByLayout[layoutWithHistory].Cost.Less(outcomeByLayout[layoutPrefixOnly].Cost) {
			layout = layoutPrefixOnly
		}
		stats.layoutByPolicy[policy] = layout
		stats.errorBoundByPolicy[policy] = pessimisticOutcomes[policy][layout].Cost.Sub(outcomeByLayout[layout].Cost)
		stats.hasSavingDeclined[policy] = 1-report.ComputeShare(
			recentCosts[policy][layout],
			recentLoggedCost,
		) < (1-report.ComputeShare(outcomeByLayout[layout].Cost, group.LoggedOutcome.Cost))/2
		group.OutcomeByPolicy[policy] = outcomeByLayout[layout]
		group.OutcomeByPolicy[policy].addOutcome(&skippedOutcome)
	}
	group.LoggedOutcome.addOutcome(&skippedOutcome)
	group.CurrentPolicy = group.inferPolicy(&stats.loggedCounts)
	group.Recommendation = group.buildRecommendation(&stats)
	return group
}

package cache

import (
	"cmp"
	"fmt"
	"slices"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// Recommendation is the recommended cache policy for one Group.
type Recommendation struct {
	// Policy equals Group.CurrentPolicy unless ShouldChange is set. It also equals it if only the cached part of the
	// prompts should change.
	Policy       Policy
	ShouldChange bool
	// Saving is relative to the logged cost over the period, and 0 unless ShouldChange is set. ErrorBound is the part
	// of Saving that simulation error could remove.
	Saving, ErrorBound money.Amount
	// IsUpperBound is true if more than 10% of the read tokens depend on a prefix whose length is only an upper bound.
	IsUpperBound bool
	// IsUnstable is true if less than half of the expected cache reads occurred.
	IsUnstable bool
	// Advice is the user-facing explanation.
	Advice string
}

const (
	// readErrorRate is the share of predicted, unlogged reads that may not occur. It exceeds the replay's error on
	// real agent traces; see docs/cache.md.
	readErrorRate = 0.15
	// A saving below 1/minSavingDivisor of the cost does not justify a change.
	minSavingDivisor = 100
)

func (g *Group) inferPolicy(loggedCounts *usage.Counts) Policy {
	switch {
	case loggedCounts[usage.CacheWriteLongTokens] > loggedCounts[usage.CacheWriteTokens]:
		return LongTTL
	case g.Rules.IsAutomatic || loggedCounts.GetPromptTokens() > loggedCounts[usage.UncachedInputTokens]:
		return ShortTTL
	}
	return NoCache
}

func (g *Group) buildRecommendation(stats *replayStats) Recommendation {
	recommendation := Recommendation{
		Policy:     g.CurrentPolicy,
		IsUnstable: stats.confirmedTokens*2 < stats.expectedTokens,
	}
	if g.ReplayedCount == 0 {
		recommendation.IsUnstable = false
		recommendation.Advice = adviceBySkipReason[slices.Index(stats.skippedByReason[:], slices.Max(stats.skippedByReason[:]))]
		return recommendation
	}
	// Compare each policy at its worst-case cost. Another TTL must also cost less than the simulated current policy,
	// or an error common to both simulations would appear as a saving.
	minSaving := g.LoggedOutcome.Cost.MulRatio(1, minSavingDivisor)
	bestCost := g.LoggedOutcome.Cost.Sub(minSaving)
	noChangeReason := ""
	for policy := range policyCount {
		cost := g.OutcomeByPolicy[policy].Cost
		worstCaseCost := cost.Add(stats.errorBoundByPolicy[policy])
		switch {
		case policy == LongTTL && g.Rules.LongTTL == 0, policy != NoCache && recommendation.IsUnstable:
		case policy == g.CurrentPolicy && g.Rules.IsAutomatic: // An automatic cache has no setting to change.
		case worstCaseCost.Less(bestCost) && stats.hasSavingDeclined[policy]:
			noChangeReason = "No change: the last week no longer shows the saving that earlier days do."
		case worstCaseCost.Less(bestCost) && (policy == g.CurrentPolicy || policy == NoCache || worstCaseCost.Less(g.OutcomeByPolicy[g.CurrentPolicy].Cost)):
			bestCost = worstCaseCost
			recommendation.Policy = policy
			recommendation.ShouldChange = true
			recommendation.Saving = g.LoggedOutcome.Cost.Sub(cost)
			recommendation.ErrorBound = stats.errorBoundByPolicy[policy]
		case policy != g.CurrentPolicy && cost.Less(g.LoggedOutcome.Cost):
			noChangeReason = cmp.Or(
				noChangeReason,
				"No change: another policy's saving is too small to tell from the replay's error.",
			)
		}
	}
	recommendation.IsUpperBound = recommendation.ShouldChange && recommendation.Policy != NoCache &&
		stats.estimatedReadTokens*10 > g.OutcomeByPolicy[recommendation.Policy].Counts[usage.CacheReadTokens]
	recommendation.Advice = g.formatAdvice(&recommendation, stats, noChangeReason)
	return recommendation
}

var adviceBySkipReason = [skipReasonCount]string{
	skipUnlabelled:  "Send prefix_id (the same for prompts that open with the same text) or conversation_id to get a figure.",
	skipAggregate:   "These logs are sums. Send single requests with prefix_id or conversation_id to get a figure.",
	skipBatch:       "Batch work runs when the provider chooses, so its times cannot be replayed.",
	skipUnpriced:    "Give the model a price to get a figure.",
	skipEmptyPrompt: "These requests have no prompt to cache.",
}

func (g *Group) formatAdvice(recommendation *Recommendation, stats *replayStats, noChangeReason string) string {
	policyName := g.Rules.DescribePolicy(recommendation.Policy)
	layoutText := [...]string{
		"the shared prefix",
		"each conversation's whole prompt",
	}[stats.layoutByPolicy[recommendation.Policy]]
	unstableMessage := fmt.Sprintf(
		"Its start keeps changing: %s of what should have been warm was read.",
		report.FormatPercent(report.ComputeCountShare(stats.confirmedTokens, stats.expectedTokens)),
	)
	switch {
	case recommendation.IsUnstable && recommendation.ShouldChange:
		return "Stop caching, or better, fix the prompt. " + unstableMessage
	case recommendation.IsUnstable && g.Rules.IsAutomatic && stats.loggedCounts[usage.CacheReadTokens] == 0:
		return "This cache is automatic, yet nothing was read. Either the start of the prompt keeps changing or the logs lack cache_read_tokens."
	case recommendation.IsUnstable:
		return "Fix the prompt. " + unstableMessage
	case recommendation.ShouldChange && recommendation.Policy == NoCache:
		return "Stop caching: too few writes are read before they expire."
	case recommendation.ShouldChange && recommendation.Policy == g.CurrentPolicy:
		return fmt.Sprintf("Keep the %s, and cache %s.", policyName, layoutText)
	case recommendation.ShouldChange && g.Rules.IsAutomatic:
		return fmt.Sprintf("Ask for the %s.", policyName)
	case recommendation.ShouldChange:
		return fmt.Sprintf("Use the %s for %s.", policyName, layoutText)
	case !stats.isCacheable:
		return fmt.Sprintf(
			"No change: what repeats is below the model's minimum of %s tokens.",
			report.FormatCount(g.Rules.MinTokens),
		)
	case noChangeReason != "":
		return noChangeReason
	case recommendation.Policy == NoCache:
		return "Stay without a cache."
	}
	return fmt.Sprintf("Keep the %s.", policyName)
}

package findings

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/conversation"
	"tokenmargin/analytics/levers"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/money"
)

// maxLeversPerKind divides a scenario's lever limit among the three lever kinds.
const maxLeversPerKind = levers.MaxLevers / 3

// leverCandidate is a lever with an estimate of its saving in isolation.
type leverCandidate struct {
	lever levers.Lever
	Finding
}

// leverStack holds the levers that are worth applying, in order, and the savings of those that are not cache repairs.
type leverStack struct {
	levers  []levers.Lever
	savings []Finding
}

// detectCacheLosses returns the caches that cost more than they save. measureLevers reports these as cache advice.
func detectCacheLosses(scope *analytics.Scope) (findings []Finding) {
	losses := cache.FindCacheLosses(scope)
	if len(losses) == 0 {
		return nil
	}
	drops := cache.FindOngoingCacheDrops(scope)
	for _, loss := range losses {
		if slices.ContainsFunc(drops, func(drop cache.CacheDrop) bool { return drop.Feature == loss.Feature }) {
			continue // detectCacheDrops reports the same loss.
		}
		findings = append(findings, Finding{
			Kind:   "cache_loss",
			Amount: loss.NetSavings.Neg(),
			Text: fmt.Sprintf(
				"Caching %s on %s lost %s: its prompts are written to the cache and seldom read.",
				analytics.FormatFeatureName(loss.Feature),
				loss.Model,
				scope.Config.Currency.FormatRounded(loss.NetSavings.Neg()),
			),
			Link:      scope.BuildLink("/cache"),
			LinkLabel: "See the cache",
			category:  categoryLoss,
		})
	}
	return findings
}

func measureLevers(ctx context.Context, analysis *monthAnalysis) ([]Finding, error) {
	stack, err := analysis.getLeverStack(ctx)
	return stack.savings, err
}

// getLeverStack returns the cached result of buildLeverStack, which the caller must not modify.
func (a *monthAnalysis) getLeverStack(ctx context.Context) (leverStack, error) {
	return a.computeCached(ctx, "levers", func() (leverStack, error) { return a.buildLeverStack(ctx) })
}

// buildLeverStack stacks the candidates, least intrusive kind first, and retains those that save more than minSaving
// at their position. repairLevers are applied first; measureCacheRepairs reports their savings.
func (a *monthAnalysis) buildLeverStack(ctx context.Context) (stack leverStack, err error) {
	scope := a.monthScope
	isIneffective := func(candidate leverCandidate) bool { return !a.minSaving.Less(candidate.Amount) }
	var candidates []leverCandidate
	for _, lever := range a.repairLevers {
		candidates = append(candidates, leverCandidate{lever: lever, Kind: cacheDropKind})
	}
	for _, findCandidates := range []func(context.Context, *analytics.Scope) ([]leverCandidate, error){
		findCacheCandidates,
		findCompactionCandidates,
	} {
		newCandidates, err := findCandidates(ctx, scope)
		if err != nil {
			return leverStack{}, err
		}
		newCandidates = slices.DeleteFunc(newCandidates, isIneffective)
		slices.SortStableFunc(newCandidates, func(x, y leverCandidate) int { return y.Amount.Cmp(x.Amount) })
		candidates = append(candidates, newCandidates[:min(len(newCandidates), maxLeversPerKind)]...)
	}
	for {
		stack.levers = nil
		for _, candidate := range candidates {
			stack.levers = append(stack.levers, candidate.lever)
		}
		preparedLevers, err := levers.PrepareStack(ctx, scope, stack.levers)
		if err != nil {
			return leverStack{}, err
		}
		for i, step := range preparedLevers.BuildSteps() {
			candidates[i].Amount = step.Change.Amount.Neg()
		}
		ineffectiveIndex := slices.IndexFunc(candidates, isIneffective)
		if ineffectiveIndex < 0 {
			break
		}
		// Removing a lever changes the input of the later levers, so evaluate again.
		candidates = slices.Delete(candidates, ineffectiveIndex, ineffectiveIndex+1)
	}
	for i, candidate := range candidates {
		if candidate.Kind != cacheDropKind {
			stack.savings = append(stack.savings, newLeverSaving(scope, candidate.Finding, stack.levers[:i+1]))
		}
	}
	return stack, nil
}

// filterByLastFeature returns the levers with the same feature as the last lever. The others do not affect it.
func filterByLastFeature(stackedLevers []levers.Lever) []levers.Lever {
	return slices.DeleteFunc(slices.Clone(stackedLevers), func(lever levers.Lever) bool {
		return lever.Feature != stackedLevers[len(stackedLevers)-1].Feature
	})
}

// newLeverSaving returns finding as the saving of the last lever of stackedLevers.
func newLeverSaving(scope *analytics.Scope, finding Finding, stackedLevers []levers.Lever) Finding {
	finding.LinkLabel = "See the saving"
	return newSaving(scope, finding, "/levers", &simulate.Scenario{
		Name:   stackedLevers[len(stackedLevers)-1].FormatName(),
		Levers: filterByLastFeature(stackedLevers),
	})
}

func findCacheCandidates(ctx context.Context, scope *analytics.Scope) (candidates []leverCandidate, err error) {
	replay, err := cache.ReplayRequests(ctx, scope)
	if err != nil {
		return nil, err
	}
	for _, group := range replay.Groups {
		// Skip savings that are only an upper bound.
		if feature := cmp.Or(group.Feature, analytics.NoneKey); group.ShouldChange && !group.IsUpperBound {
			candidates = append(candidates, leverCandidate{
				lever: levers.Lever{
					Kind:    levers.PromptCache,
					Feature: feature,
					Model:   group.Model,
				},
				Kind:   "cache_advice",
				Amount: group.Saving,
				Text:   fmt.Sprintf("For %s on %s: %s", formatFeatureLabel(feature), group.Model, group.Advice),
			})
		}
	}
	return candidates, nil
}

// findCompactionCandidates selects the largest threshold that achieves at least half of the maximum saving, because a
// smaller threshold discards more context.
func findCompactionCandidates(ctx context.Context, scope *analytics.Scope) (candidates []leverCandidate, err error) {
	analysis, err := conversation.AnalyseConversations(ctx, scope, conversation.Options{}, true)
	if err != nil {
		return nil, err
	}
	savings := make([]money.Amount, len(analysis.Compactions))
	maxSaving := money.Zero
	for thresholdIndex := range savings {
		for _, row := range analysis.BuildFeatureRows(thresholdIndex) {
			savings[thresholdIndex] = savings[thresholdIndex].Add(money.Max(money.Zero, row.NetSaving.Amount))
		}
		maxSaving = money.Max(maxSaving, savings[thresholdIndex])
	}
	for thresholdIndex, saving := range slices.Backward(savings) {
		if saving.MulInt(2).Less(maxSaving) {
			continue
		}
		thresholdTokens := analysis.Compactions[thresholdIndex].ThresholdTokens
		for _, row := range analysis.BuildFeatureRows(thresholdIndex) {
			candidates = append(candidates, leverCandidate{
				lever: levers.Lever{
					Kind:            levers.Compaction,
					Feature:         row.Key,
					ThresholdTokens: thresholdTokens,
				},
				Kind: "compaction", Amount: row.NetSaving.Amount, Text: fmt.Sprintf(
					"Compact the history of %s at %s tokens. This is net of the summaries and of the cache that they break.",
					formatFeatureLabel(row.Key),
					report.FormatCount(thresholdTokens),
				),
			})
		}
		break
	}
	return candidates, nil
}

// formatFeatureLabel returns the display name of feature for use in a sentence.
func formatFeatureLabel(feature string) string {
	if feature == analytics.NoneKey {
		return "requests without a feature"
	}
	return feature
}

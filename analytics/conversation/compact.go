package conversation

import (
	"cmp"
	"context"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Policy replaces a conversation's history with a summary of SummaryTokens whenever it reaches ThresholdTokens.
type Policy struct{ ThresholdTokens, SummaryTokens int64 }

// NewPolicy returns a validated policy. If summaryTokens is 0, it defaults to thresholdTokens/10.
func NewPolicy(thresholdTokens, summaryTokens int64) (Policy, error) {
	policy := Policy{ThresholdTokens: thresholdTokens, SummaryTokens: cmp.Or(summaryTokens, max(1, thresholdTokens/10))}
	if policy.SummaryTokens < 0 || policy.SummaryTokens >= thresholdTokens {
		return policy, usererror.Newf(
			"a summary of %s cannot shorten a history of %s; compact later, or make the summary smaller",
			report.FormatPlural(policy.SummaryTokens, "token"),
			report.FormatPlural(thresholdTokens, "token"),
		)
	}
	return policy, nil
}

// compactionStep is the effect of a policy on one turn.
type compactionStep struct {
	// droppedTokens is the number of prompt tokens removed by earlier compactions.
	droppedTokens int64
	// historyTokens are replaced by summaryTokens before this turn. Both are 0 if the turn does not compact.
	historyTokens, summaryTokens int64
}

// computeNextStep advances a conversation by one turn and updates droppedTokens. promptDecrease is history that the
// application removed itself, which must not count as a saving again.
func (p Policy) computeNextStep(droppedTokens *int64, resentTokens, promptDecrease int64) compactionStep {
	*droppedTokens = min(resentTokens, max(0, *droppedTokens-promptDecrease))
	step := compactionStep{droppedTokens: *droppedTokens}
	if historyTokens := resentTokens - *droppedTokens; historyTokens >= p.ThresholdTokens {
		step.historyTokens = historyTokens
		step.summaryTokens = p.SummaryTokens
		*droppedTokens += historyTokens - p.SummaryTokens
	}
	return step
}

// compactionEffect is the accumulated change in usage and cost under a policy.
type compactionEffect struct {
	countDeltas     usage.Counts
	compactionCount int64
	// promptSaving is the saving from shorter prompts with an intact cache. summaryCost and cacheRewriteCost are the
	// added costs.
	promptSaving, summaryCost, cacheRewriteCost money.Amount
}

func (e *compactionEffect) getNetSaving() money.Amount {
	return e.promptSaving.Sub(e.summaryCost).Sub(e.cacheRewriteCost)
}

// applyStep applies step to a turn whose history starts at offset firstPromptTokens.
func (e *compactionEffect) applyStep(
	request *pricedRequest,
	firstPromptTokens int64,
	step compactionStep,
	priceCatalog *catalog.Catalog,
) {
	if !request.hasTokenPrices() {
		return
	}
	priceCounts := func(counts *usage.Counts) money.Amount {
		return request.scaleToBilledCost(
			request.prices.getForPromptSize(counts.GetPromptTokens(), priceCatalog, request.Request).
				computeCost(counts[:]),
		)
	}
	turnCounts := request.CoreCounts
	removePromptRange(&turnCounts, firstPromptTokens, step.droppedTokens)
	cacheIntactCounts := turnCounts
	if step.historyTokens > 0 {
		summaryCallCounts := buildSummaryCallCounts(
			&turnCounts,
			firstPromptTokens+step.historyTokens,
			step.summaryTokens,
		)
		e.compactionCount, e.summaryCost = e.compactionCount+1, e.summaryCost.Add(priceCounts(&summaryCallCounts))
		e.countDeltas.AddCounts(&summaryCallCounts)
		removePromptRange(
			&cacheIntactCounts,
			firstPromptTokens+step.summaryTokens,
			step.historyTokens-step.summaryTokens,
		)
		replaceHistory(&turnCounts, firstPromptTokens, step)
	}
	compactedCounts := replaceCoreCounts(request.counts, &turnCounts)
	cost := priceCounts(&compactedCounts)
	if step.historyTokens > 0 {
		cacheIntactCost := priceCounts(new(replaceCoreCounts(request.counts, &cacheIntactCounts)))
		cost, e.cacheRewriteCost = cacheIntactCost, e.cacheRewriteCost.Add(cost.Sub(cacheIntactCost))
	}
	e.promptSaving = e.promptSaving.Add(request.cost.Sub(cost))
	for field := range compactedCounts {
		e.countDeltas[field] += compactedCounts[field] - request.counts[field]
	}
}

// buildSummaryCallCounts returns the usage of a call that summarises the first promptTokens of a turn. It gets the
// turn's cache reads and writes nothing, because that history is never sent again.
func buildSummaryCallCounts(
	turnCounts *coreCounts,
	promptTokens, summaryTokens int64,
) (summaryCallCounts usage.Counts) {
	readTokens := min(promptTokens, turnCounts[usage.CacheReadTokens])
	summaryCallCounts[usage.Requests] = 1
	summaryCallCounts[usage.OutputTokens] = summaryTokens
	summaryCallCounts[usage.CacheReadTokens] = readTokens
	summaryCallCounts[usage.UncachedInputTokens] = promptTokens - readTokens
	return summaryCallCounts
}

// replaceHistory replaces the history in turnCounts with the summary. This invalidates the cache after
// firstPromptTokens, so those tokens become cache writes if the turn cached its history and paid for writes, and
// uncached input otherwise.
func replaceHistory(turnCounts *coreCounts, firstPromptTokens int64, step compactionStep) {
	targetField := usage.UncachedInputTokens
	switch writeTokens, longWriteTokens := turnCounts[usage.CacheWriteTokens], turnCounts[usage.CacheWriteLongTokens]; {
	case turnCounts[usage.CacheReadTokens]+writeTokens+longWriteTokens <= firstPromptTokens:
	case writeTokens > 0:
		targetField = usage.CacheWriteTokens
	case longWriteTokens > 0:
		targetField = usage.CacheWriteLongTokens
	}
	removePromptRange(turnCounts, firstPromptTokens, step.historyTokens)
	invalidatedTokens := max(0, turnCounts[usage.CacheReadTokens]-firstPromptTokens)
	turnCounts[usage.CacheReadTokens] -= invalidatedTokens
	turnCounts[targetField] += invalidatedTokens + step.summaryTokens
}

// CompactedUsage is the usage of one plan, feature and model, as logged and under a policy.
type CompactedUsage struct {
	UsageKey
	// CompactedCounts includes the CompactionCount summarising calls.
	LoggedCounts, CompactedCounts usage.Counts
	CompactionCount               int64
}

// SimulateCompaction replays the scope's conversations under NewPolicy(thresholdTokens, summaryTokens). It returns
// every plan, feature and model in the scope, sorted. Requests outside conversations or without a rate are unchanged.
func SimulateCompaction(
	ctx context.Context,
	scope *analytics.Scope,
	thresholdTokens, summaryTokens int64,
) ([]CompactedUsage, error) {
	policy, err := NewPolicy(thresholdTokens, summaryTokens)
	if err != nil {
		return nil, err
	}
	stats, err := scanConversations(ctx, scope, []Policy{policy})
	if err != nil {
		return nil, err
	}
	var results []CompactedUsage
	indexByKey := map[UsageKey]int{}
	for _, plan := range analytics.ListPlanNames(scope.Snapshot) {
		planScope := *scope
		planScope.Plan = plan
		if scope.Plan != "" && scope.Plan != plan {
			continue
		}
		planScope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
			key := UsageKey{Plan: plan, Feature: dimensions.Feature, Model: dimensions.Model}
			if _, exists := indexByKey[key]; !exists {
				indexByKey[key] = len(results)
				results = append(results, CompactedUsage{UsageKey: key})
			}
			results[indexByKey[key]].LoggedCounts.AddCounts(new(dailyUsage.GetCounts()))
		})
	}
	for i := range results {
		result := &results[i]
		effect := cmp.Or(stats.effectsByPolicy[0][result.UsageKey], &compactionEffect{})
		result.CompactedCounts = result.LoggedCounts
		result.CompactionCount = effect.compactionCount
		result.CompactedCounts.AddCounts(&effect.countDeltas)
	}
	slices.SortFunc(results, func(a, b CompactedUsage) int {
		return cmp.Or(cmp.Compare(a.Plan, b.Plan), cmp.Compare(a.Feature, b.Feature), cmp.Compare(a.Model, b.Model))
	})
	return results, nil
}

package conversation

import (
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// Metrics holds the usage and cost of a set of conversation requests.
type Metrics struct {
	ConversationCount   int64          `json:"conversations"`
	RequestCount        int64          `json:"requests"`
	PromptTokens        int64          `json:"prompt_tokens"`
	OutputTokens        int64          `json:"output_tokens"`
	ResentTokens        int64          `json:"resent_tokens"`
	ResentShare         report.Share   `json:"resent_share"`
	ResentCost          money.Optional `json:"resent_cost"`
	Cost                money.Optional `json:"cost"`
	CostPerConversation money.Optional `json:"cost_per_conversation"`
	CostPerRequest      money.Optional `json:"cost_per_request" label:"Cost a request"`

	pricedRequestCount int64
}

// ComputePerRequestCost divides cost by the number of priced requests.
func (m Metrics) ComputePerRequestCost(cost money.Optional) money.Optional {
	if !cost.Known {
		return cost
	}
	return money.DivideOptional(cost.Amount, m.pricedRequestCount)
}

func (g *conversationGroup) computeMetrics() Metrics {
	isResentCostRated := g.unratedTokens == 0 || g.unratedTokens < g.resentTokens
	metrics := Metrics{
		ConversationCount:  g.conversationCount,
		RequestCount:       g.requestCount,
		PromptTokens:       g.promptTokens,
		OutputTokens:       g.outputTokens,
		ResentTokens:       g.resentTokens,
		ResentShare:        report.ComputeCountShare(g.resentTokens, g.promptTokens),
		ResentCost:         money.NewOptionalIf(g.cost.IsKnown() && isResentCostRated, g.resentCost),
		Cost:               g.cost.ToOptional(),
		pricedRequestCount: max(0, g.requestCount-g.cost.UnpricedCount),
	}
	// CostPerConversation stays unknown if any request is unpriced: the fully priced conversations are a sample biased
	// towards short ones.
	metrics.CostPerRequest = metrics.ComputePerRequestCost(metrics.Cost)
	if g.cost.UnpricedCount == 0 {
		metrics.CostPerConversation = money.DivideOptional(g.cost.Priced, g.conversationCount)
	}
	return metrics
}

// Row holds the metrics of one conversation length, turn number or feature.
type Row struct {
	Key string `json:"key"`
	Metrics
}

// Summary holds the metrics of all conversations and the totals of requests outside conversations.
type Summary struct {
	Metrics
	ContinuedCount    int64          `json:"continued_conversations"`
	OtherRequestCount int64          `json:"requests_outside_conversations"`
	OtherCost         money.Optional `json:"cost_outside_conversations"`
}

// Saving is the effect of a policy: NetSaving = PromptSaving - SummarisingCost - CacheRewriteCost.
type Saving struct {
	CompactionCount  report.OptionalCount `json:"compactions"`
	PromptSaving     money.Optional       `json:"shorter_prompts"`
	SummarisingCost  money.Optional       `json:"summarising_cost"`
	CacheRewriteCost money.Optional       `json:"broken_cache_cost"`
	NetSaving        money.Optional       `json:"compaction_saving"`
	SavingRate       report.Share         `json:"compaction_saving_rate"`
}

// computeSaving sums the effects on the features selected by includesFeature. metrics must cover the same features.
func computeSaving(
	effectsByKey map[UsageKey]*compactionEffect,
	metrics Metrics,
	includesFeature func(feature string) bool,
) Saving {
	var total compactionEffect
	for key, effect := range effectsByKey {
		if includesFeature(key.Feature) {
			total.compactionCount += effect.compactionCount
			total.promptSaving = total.promptSaving.Add(effect.promptSaving)
			total.summaryCost = total.summaryCost.Add(effect.summaryCost)
			total.cacheRewriteCost = total.cacheRewriteCost.Add(effect.cacheRewriteCost)
		}
	}
	if !metrics.ResentCost.Known { // Only history with a known rate is replayed.
		return Saving{CompactionCount: report.NewOptionalCount(false, 0), SavingRate: report.UndefinedShare}
	}
	return Saving{
		CompactionCount:  report.OptionalCount(total.compactionCount),
		PromptSaving:     money.NewOptional(total.promptSaving),
		SummarisingCost:  money.NewOptional(total.summaryCost),
		CacheRewriteCost: money.NewOptional(total.cacheRewriteCost),
		NetSaving:        money.NewOptional(total.getNetSaving()),
		SavingRate:       report.ComputeShare(total.getNetSaving(), metrics.Cost.Amount),
	}
}

// Compaction is a policy and its saving.
type Compaction struct {
	ThresholdTokens int64 `json:"compact_at"`
	SummaryTokens   int64 `json:"summary_tokens"`
	Saving
}

// CompactedSummary is the summary when compact_at is set.
type CompactedSummary struct {
	Summary
	Compaction
}

// CompactedRow is a feature's row when compact_at is set.
type CompactedRow struct {
	Row
	Saving
}

// Report types, selected by the by and compact_at parameters.
type (
	// Report is grouped by length, turn or feature.
	Report = report.Report[Summary, Row]
	// CompactedReport is grouped by length or turn, with compact_at set.
	CompactedReport = report.Report[CompactedSummary, Row]
	// CompactedFeaturesReport is grouped by feature, with compact_at set.
	CompactedFeaturesReport = report.Report[CompactedSummary, CompactedRow]
	// ThresholdsReport has one row per compaction threshold.
	ThresholdsReport = report.Report[Summary, Compaction]
)

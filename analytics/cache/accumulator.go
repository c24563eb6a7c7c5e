package cache

import (
	"math"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// Cache layouts: the part of each prompt that is marked for caching.
const (
	layoutPrefixOnly = iota
	layoutWithHistory
	layoutCount
)

// skipReason is the reason that a request is not replayed.
type skipReason int

const (
	skipUnlabelled skipReason = iota
	skipAggregate
	skipBatch
	skipUnpriced
	skipEmptyPrompt
	skipReasonCount
)

// groupTraffic holds the scan results for one feature and model.
type groupTraffic struct {
	accumulators  []*dailyAccumulator
	evidenceByDay map[calendar.Day]*readEvidence
}

// readEvidence compares the expected cache read tokens of logged requests with those confirmed by the logs.
type readEvidence struct{ expectedTokens, confirmedTokens int64 }

// dailyAccumulator sums the requests of one kind and day, which share one rate.
type dailyAccumulator struct {
	day         calendar.Day
	rate        *catalog.Rate
	rules       CacheRules
	dayEvidence *readEvidence
	// Until priceCounts is applied, Cost in these outcomes holds only logged costs.
	replayedOutcome, skippedOutcome Outcome
	hasLoggedCost                   bool
	cacheUsage                      [policyCount][layoutCount]cacheTokenCounts
	skippedByReason                 [skipReasonCount]int64
	// prefixedCount is the number of requests with a prefix_id. estimatedReadTokens counts reads of prefixes whose
	// length no logged read has measured.
	prefixedCount, estimatedReadTokens int64
}

// cacheTokenCounts holds the tokens marked for caching, and the reads among them that are logged (observed) or only
// simulated (predicted).
type cacheTokenCounts struct{ markedTokens, observedReadTokens, predictedReadTokens int64 }

func (t *groupTraffic) addAccumulator(request *ledger.Request) *dailyAccumulator {
	if t.evidenceByDay[request.Day] == nil {
		t.evidenceByDay[request.Day] = &readEvidence{}
	}
	accumulator := &dailyAccumulator{
		day:           request.Day,
		rate:          request.Rate,
		dayEvidence:   t.evidenceByDay[request.Day],
		hasLoggedCost: request.GetCostSource() != ledger.CostFromRate,
	}
	t.accumulators = append(t.accumulators, accumulator)
	return accumulator
}

func (a *dailyAccumulator) addLoggedUsage(request *ledger.Request, outcome *Outcome) {
	counts := request.GetCounts()
	outcome.Counts.AddCounts(&counts)
	if a.hasLoggedCost {
		outcome.Cost = outcome.Cost.Add(request.GetCost())
	}
}

// priceCounts returns the cost of counts in place of loggedOutcome.Counts. A billed cost is scaled in proportion to
// the calculated cost.
func (a *dailyAccumulator) priceCounts(loggedOutcome *Outcome, counts usage.Counts) Outcome {
	if a.rate == nil {
		return *loggedOutcome
	}
	cost := a.rate.ComputeCost(&counts).GetTotal()
	if !a.hasLoggedCost {
		return Outcome{Counts: counts, Cost: cost}
	}
	if calculatedCost := a.rate.ComputeCost(&loggedOutcome.Counts).GetTotal(); calculatedCost.IsPositive() {
		return Outcome{Counts: counts, Cost: loggedOutcome.Cost.MulDiv(cost, calculatedCost)}
	}
	return Outcome{Counts: counts, Cost: loggedOutcome.Cost}
}

// computeOutcome prices the replayed requests under policy and layout, assuming that confirmedShare of the predicted
// reads occur.
func (a *dailyAccumulator) computeOutcome(policy Policy, layout int, confirmedShare float64) Outcome {
	if policy == LongTTL && a.rules.LongTTL == 0 {
		policy = ShortTTL
	}
	counts := a.replayedOutcome.Counts
	cacheTokens := a.cacheUsage[policy][layout]
	promptTokens := counts.GetPromptTokens()
	readTokens := cacheTokens.observedReadTokens + int64(
		math.Round(confirmedShare*float64(cacheTokens.predictedReadTokens)),
	)
	counts[usage.CacheReadTokens] = readTokens
	counts[usage.CacheWriteTokens] = 0
	counts[usage.CacheWriteLongTokens] = 0
	switch {
	case policy == NoCache:
		counts[usage.InputAudioTokens] += counts[usage.CacheReadAudioTokens]
		counts[usage.InputImageTokens] += counts[usage.CacheReadImageTokens]
		counts[usage.CacheReadAudioTokens] = 0
		counts[usage.CacheReadImageTokens] = 0
	case a.rules.IsAutomatic:
	case policy == ShortTTL:
		counts[usage.CacheWriteTokens] = cacheTokens.markedTokens - readTokens
	default:
		counts[usage.CacheWriteLongTokens] = cacheTokens.markedTokens - readTokens
	}
	counts[usage.UncachedInputTokens] += promptTokens - counts.GetPromptTokens()
	return a.priceCounts(&a.replayedOutcome, counts)
}

package generator

import (
	"time"

	"tokenmargin/internal/usage"
)

// taskAttempt holds the model, turn count and outcome of a session. Experiments run only without Config.OmitDetails
// and draw from requestGenerator.detailRandom, so they do not change benchmark data.
type taskAttempt struct {
	variant   string
	model     modelProfile
	turnCount int
	isPassed  bool
	// fallbackModel, if its name is set, serves every turn after the first.
	fallbackModel modelProfile
	// usesPriorityTier requests the priority service tier.
	usesPriorityTier bool
}

// assignVariant assigns paid sessions to the variants of two experiments. The cheaper research model needs more turns
// and fails more often, so it costs more per passed task. The extraction cascade escalates a third of its tasks and
// lowers cost.
func (g *requestGenerator) assignVariant(attempt taskAttempt, feature *productFeature, plan planID) taskAttempt {
	if g.config.OmitDetails || len(g.models) > 0 || plan == freePlan {
		return attempt
	}
	isTreatment := g.detailRandom.Float64() < 0.2
	switch {
	case feature.name == "research-agent" && isTreatment:
		attempt.variant = "sonnet"
		attempt.model = sonnetModel
		attempt.turnCount += g.detailRandom.IntN(4)
		attempt.isPassed = g.detailRandom.Float64() < 0.56
	case feature.name == "research-agent":
		attempt.variant = "opus"
	case feature.name == "extraction" && isTreatment:
		attempt.variant = "cascade"
		attempt.model = gptMiniModel
		attempt.fallbackModel = gptModel
		attempt.turnCount = 1 + g.detailRandom.IntN(3)/2
	case feature.name == "extraction":
		attempt.variant = "direct"
		attempt.usesPriorityTier = plan == teamPlan
	}
	return attempt
}

// sampleFailure randomly truncates a response with status "error" or "cancelled". Otherwise it returns an empty status
// and outputTokens.
func (g *requestGenerator) sampleFailure(
	feature *productFeature,
	outputTokens int64,
	isPassingTurn bool,
) (status string, generatedTokens int64) {
	if g.config.OmitDetails || feature.isBatch || isPassingTurn {
		return "", outputTokens
	}
	switch sample := g.detailRandom.Float64(); {
	case sample < 0.006:
		status = "error"
	case sample < 0.04 && feature.passRate == 0:
		status = "cancelled"
	default:
		return "", outputTokens
	}
	return status, 1 + int64(g.detailRandom.Float64()*float64(outputTokens))
}

// applyPriorityTier requests the priority tier, which falls back to the standard tier for 14% of requests, and returns
// the timings of the tier used.
func (g *requestGenerator) applyPriorityTier(timeToFirstToken, latency time.Duration) (time.Duration, time.Duration) {
	g.record.SetText(usage.RequestedTier, "priority")
	if g.detailRandom.Float64() < 0.14 {
		g.record.SetText(usage.ServiceTier, "")
		return timeToFirstToken, latency
	}
	g.record.SetText(usage.ServiceTier, "priority")
	return timeToFirstToken * 2 / 3, latency * 2 / 3
}

// sampleReviewMinutes returns the human review time of a task. 1% of passed tasks and 8% of failed tasks are reviewed.
func (g *requestGenerator) sampleReviewMinutes(isPassed bool) (minutes int64) {
	if sample := g.detailRandom.Float64(); sample < 0.01 || !isPassed && sample < 0.08 {
		return 1 + g.detailRandom.Int64N(4)
	}
	return 0
}

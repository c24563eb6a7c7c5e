package generator

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"strconv"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

const (
	cacheLifetime    = 5 * time.Minute
	cacheBlockTokens = 128
	// maxContextTokens is the prompt size at which the simulated product truncates old turns.
	maxContextTokens = 180_000
	// unattributedShare is the fraction of sessions logged without a customer ID.
	unattributedShare = 0.012
	// cacheMissShare is the fraction of experiment tasks whose prefix is not cached.
	cacheMissShare = 0.06
	microsPerDay   = int64(24 * time.Hour / time.Microsecond)
)

// requestGenerator expands sessions into requests. A session's requests are deterministic given its seed.
type requestGenerator struct {
	*Company
	yield  func(*usage.Record) bool
	source *rand.PCG
	random *rand.Rand
	// detailSource and detailRandom generate the values that Config.OmitDetails omits.
	detailSource *rand.PCG
	detailRandom *rand.Rand
	record       usage.Record
}

func newRequestGenerator(company *Company, yield func(*usage.Record) bool) *requestGenerator {
	source := rand.NewPCG(0, 0)
	detailSource := rand.NewPCG(0, 0)
	return &requestGenerator{
		Company:      company,
		yield:        yield,
		source:       source,
		random:       rand.New(source),
		detailSource: detailSource,
		detailRandom: rand.New(detailSource),
	}
}

func (g *requestGenerator) generateSessions(sessions []session) bool {
	for _, session := range sessions {
		if !g.generateRequests(session) {
			return false
		}
	}
	return true
}

func (g *requestGenerator) generateRequests(session session) bool {
	g.source.Seed(session.seed, g.config.Seed)
	g.detailSource.Seed(^session.seed, g.config.Seed)
	record := &g.record
	feature := cmp.Or(session.feature, session.phase.plan.pickFeature(g.random))
	day := calendar.Day(session.startMicros / microsPerDay)
	model, isCacheBroken := g.pickModel(feature, session.phase.plan, day)
	g.setSessionFields(session, feature, model, isCacheBroken)

	turnCount := sampleGeometric(g.random, feature.meanTurnCount)
	attempt := g.assignVariant(taskAttempt{
		model:     model,
		turnCount: turnCount,
		isPassed:  g.random.Float64() < feature.passRate,
	}, feature, session.phase.plan)
	record.SetText(usage.Variant, attempt.variant)
	initialPromptTokens := feature.systemTokens + session.extraPromptTokens + g.sampleTokenCount(
		feature.documentTokens,
		0.8,
	)
	promptTokens := initialPromptTokens
	cachedTokens := feature.systemTokens // Other customers' traffic keeps the system prompt cached.
	if attempt.variant != "" && g.detailRandom.Float64() < cacheMissShare {
		cachedTokens = 0
	}
	// A session stops at midnight, so it never extends past a subscription or the data period.
	for timestampMicros, turn := session.startMicros, 1; turn <= attempt.turnCount && timestampMicros/microsPerDay == int64(day); turn++ {
		promptTokens = min(promptTokens+g.sampleTokenCount(feature.messageTokens, 0.7), maxContextTokens)
		status, outputTokens := g.sampleFailure(
			feature,
			g.sampleTokenCount(feature.outputTokens, 0.55),
			attempt.isPassed && turn == attempt.turnCount,
		)
		model = attempt.model
		if turn > 1 && attempt.fallbackModel.name != "" {
			model = attempt.fallbackModel
			cachedTokens = feature.systemTokens
		}
		if isCacheBroken {
			cachedTokens = 0
		}
		g.setTokens(model, promptTokens, cachedTokens, outputTokens)
		if feature.usesWebSearch {
			record.SetInt(usage.WebSearches, int64(g.random.IntN(4)/3))
		}

		timeToFirstToken := time.Duration(
			(0.35 + float64(promptTokens-cachedTokens)/25_000) * sampleLognormal(g.random, 0.3) * float64(time.Second),
		)
		latency := timeToFirstToken + time.Duration(float64(outputTokens)/model.tokensPerSecond*float64(time.Second))
		if attempt.usesPriorityTier {
			timeToFirstToken, latency = g.applyPriorityTier(timeToFirstToken, latency)
		}
		turnInterval := time.Duration(g.random.ExpFloat64() * float64(feature.meanTurnInterval))
		record.SetText(usage.ID, g.generateRequestID())
		record.SetInt(usage.Timestamp, timestampMicros)
		timestampMicros += (latency + turnInterval).Truncate(time.Millisecond).Microseconds()
		if !g.config.OmitDetails {
			record.SetText(usage.Model, model.name)
			record.SetText(usage.Status, status)
			g.setOutcome(feature, model, &attempt, turn)
			if !feature.isBatch {
				record.SetInt(usage.TTFTMillis, timeToFirstToken.Milliseconds())
				record.SetInt(usage.LatencyMillis, latency.Milliseconds())
			}
		}
		if !g.yield(record) {
			return false
		}

		cachedTokens = promptTokens
		if latency+turnInterval > cacheLifetime || promptTokens == maxContextTokens {
			cachedTokens = feature.systemTokens
		}
		if feature.isConversation() {
			promptTokens += outputTokens
		} else {
			promptTokens = initialPromptTokens
			cachedTokens = min(cachedTokens, initialPromptTokens)
		}
	}
	return true
}

// isConversation reports whether additional requests in a session are turns rather than retries.
func (f *productFeature) isConversation() bool { return f.meanTurnCount >= 2 }

// pickModel returns the session's model and whether its cache is broken. From releaseDay, an affected feature uses a
// newer model and starts its prompt with a timestamp, so every request writes a prefix that is never read.
func (g *requestGenerator) pickModel(
	feature *productFeature,
	plan planID,
	day calendar.Day,
) (model modelProfile, isCacheBroken bool) {
	switch {
	case len(g.models) > 0:
		sample := g.random.Float64() // Squared to skew traffic towards a few models.
		return g.models[int(sample*sample*float64(len(g.models)))], false
	case plan == freePlan:
		return feature.freeModel, false
	case feature.hasCacheRegression && day >= g.releaseDay:
		return upgradedSonnetModel, true
	}
	return feature.paidModel, false
}

// setSessionFields resets the record and sets the fields shared by all requests of the session.
func (g *requestGenerator) setSessionFields(
	session session,
	feature *productFeature,
	model modelProfile,
	isCacheBroken bool,
) {
	record := &g.record
	record.Reset()
	record.SetText(usage.Provider, model.provider)
	record.SetText(usage.Model, model.name)
	record.SetText(usage.Feature, feature.name)
	if feature.isBatch {
		record.SetText(usage.ServiceTier, "batch")
	}
	isAttributed := g.random.Float64() >= unattributedShare
	seatIndex := g.random.IntN(session.phase.seatCount)
	if isAttributed {
		record.SetText(usage.CustomerID, session.customer.id)
		record.SetText(usage.UserID, "usr"+session.customer.id[len("cus"):]+"_"+strconv.Itoa(seatIndex+1))
	}
	if g.config.OmitDetails {
		return
	}
	if isAttributed && session.phase.plan == freePlan {
		record.SetText(usage.ClientID, cmp.Or(session.customer.clientID, "dev"+session.customer.id[len("cus"):]))
	}
	id := strconv.FormatUint(session.seed, 36)
	if feature.isConversation() {
		record.SetText(usage.ConversationID, "conv_"+id)
	}
	if feature.passRate > 0 {
		record.SetText(usage.TaskID, "task_"+id)
	}
	switch {
	case isCacheBroken:
		record.SetText(usage.PrefixID, feature.name+"-v2")
	case model.cacheMode != cacheModeNone:
		record.SetText(usage.PrefixID, feature.name+"-v1")
	}
}

func (g *requestGenerator) setTokens(model modelProfile, promptTokens, cachedTokens, outputTokens int64) {
	const trailingUncachedTokens = 4 // The tokens after the last cache breakpoint.
	var cacheReadTokens, cacheWriteTokens int64
	switch model.cacheMode {
	case cacheModeAutomatic:
		cacheReadTokens = cachedTokens / cacheBlockTokens * cacheBlockTokens
	case cacheModeExplicit:
		cacheReadTokens = min(cachedTokens, promptTokens-trailingUncachedTokens)
		cacheWriteTokens = promptTokens - trailingUncachedTokens - cacheReadTokens
	case cacheModeNone:
	}
	record := &g.record
	record.SetInt(usage.UncachedInputTokens, promptTokens-cacheReadTokens-cacheWriteTokens)
	record.SetInt(usage.CacheReadTokens, cacheReadTokens)
	record.SetInt(usage.CacheWriteTokens, cacheWriteTokens)
	record.SetInt(usage.OutputTokens, outputTokens)
}

func (g *requestGenerator) setOutcome(feature *productFeature, model modelProfile, attempt *taskAttempt, turn int) {
	record := &g.record
	if model.hasReasoning {
		record.SetInt(usage.ReasoningTokens, record.GetInt(usage.OutputTokens)*2/5)
	}
	if feature.passRate == 0 {
		return
	}
	record.SetInt(usage.TaskPassed, 0)
	if turn == attempt.turnCount {
		if attempt.isPassed {
			record.SetInt(usage.TaskPassed, 1)
		}
		if reviewMinutes := g.sampleReviewMinutes(attempt.isPassed); reviewMinutes > 0 {
			record.SetDecimal(usage.ReviewMinutes, money.NewFromInt(reviewMinutes))
		}
	}
	if turn > 1 && attempt.fallbackModel.name != "" {
		record.SetText(usage.Attempt, "escalation")
	} else if turn > 1 && !feature.isConversation() {
		record.SetText(usage.Attempt, "retry")
	}
}

func (g *requestGenerator) sampleTokenCount(mean, sigma float64) int64 {
	return 1 + min(int64(mean*sampleLognormal(g.random, sigma)), maxContextTokens*3/4)
}

func (g *requestGenerator) generateRequestID() string {
	var randomBytes [16]byte
	binary.LittleEndian.PutUint64(randomBytes[:], g.source.Uint64())
	binary.LittleEndian.PutUint64(randomBytes[8:], g.source.Uint64())
	return string(hex.AppendEncode(append(make([]byte, 0, 32), "req_"...), randomBytes[:12]))
}

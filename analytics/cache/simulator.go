package cache

import (
	"hash/maphash"
	"maps"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// cacheSimulator models the providers' prompt caches. Requests must be processed in timestamp order.
type cacheSimulator struct {
	trafficByGroup map[groupKey]*groupTraffic
	kindStates     []kindState
	prefixesByKey  map[uint64]*prefixState
	lastTurnsByKey map[uint64]conversationTurn
	rulesByRate    map[*catalog.Rate]CacheRules
	seed           maphash.Seed
	currentDay     calendar.Day
}

type groupKey struct{ feature, model string }

// kindState is the simulation state of one store.RequestKind on one day.
type kindState struct {
	*dailyAccumulator
	// cacheHash identifies a model's cache. conversationSalt also separates the conversations of different features.
	cacheHash, conversationSalt uint64
	ttlMicros                   [policyCount]int64
	isBatch                     bool
	// usesLongTTL is true if the latest logged cache write used the long TTL.
	usesLongTTL bool
	// Most kinds have one prefix, so caching the last one avoids a map lookup.
	lastPrefixID uint64
	lastPrefix   *prefixState
}

// prefixState describes the prompt prefix shared by requests with the same prefix_id.
type prefixState struct {
	// tokenCount is the lowest upper bound on the prefix length observed so far.
	tokenCount int64
	// isMeasured is set once a logged cache read has given the length.
	isMeasured bool
	// lastUsedMicros is the start time of the latest request; previousUsedMicros is the preceding distinct start time.
	lastUsedMicros, previousUsedMicros int64
}

// conversationTurn is the latest request of a conversation.
type conversationTurn struct{ timestampMicros, promptTokens int64 }

const (
	unsetMicros = -1 << 62
	// prefixRetention is how long a prefix length is retained. It exceeds every cache TTL.
	prefixRetention = 7 * oneDay
	// blockTokens is the tolerance on read tokens, because providers cache whole blocks.
	blockTokens = 128
)

func newCacheSimulator() *cacheSimulator {
	return &cacheSimulator{
		trafficByGroup: map[groupKey]*groupTraffic{},
		prefixesByKey:  map[uint64]*prefixState{},
		lastTurnsByKey: map[uint64]conversationTurn{},
		rulesByRate:    map[*catalog.Rate]CacheRules{}, seed: maphash.MakeSeed(),
	}
}

func (s *cacheSimulator) processRequest(request *ledger.Request, isInScope bool) {
	state := s.getKindState(request)
	var reason skipReason
	switch {
	case request.IsAggregate:
		reason = skipAggregate
	case state.rate == nil:
		reason = skipUnpriced
	case state.isBatch:
		reason = skipBatch
	case request.IsPart() || request.GetPromptTokens() == 0:
		reason = skipEmptyPrompt
	case request.PrefixHash == 0 && request.ConversationHash == 0:
		reason = skipUnlabelled
	default:
		s.simulateRequest(request, state, isInScope)
		return
	}
	if isInScope {
		state.addLoggedUsage(request, &state.skippedOutcome)
		state.skippedByReason[reason] += request.CoreCounts[usage.Requests]
	}
}

func (s *cacheSimulator) simulateRequest(request *ledger.Request, state *kindState, isInScope bool) {
	promptTokens := request.GetPromptTokens()
	readTokens := request.CoreCounts[usage.CacheReadTokens]
	writtenTokens := request.CoreCounts[usage.CacheWriteTokens] + request.CoreCounts[usage.CacheWriteLongTokens]
	if writtenTokens > 0 {
		state.usesLongTTL = request.CoreCounts[usage.CacheWriteLongTokens] > request.CoreCounts[usage.CacheWriteTokens]
	}
	previousTurn := conversationTurn{timestampMicros: unsetMicros}
	if request.ConversationHash != 0 {
		// The same history under another prefix is a different prompt, so the key includes the prefix.
		key := state.conversationSalt ^ request.ConversationHash ^ request.PrefixHash*3
		// A shorter prompt means that the history was rewritten.
		if cached, ok := s.lastTurnsByKey[key]; ok && cached.promptTokens <= promptTokens {
			previousTurn = cached
		}
		s.lastTurnsByKey[key] = conversationTurn{timestampMicros: request.Micros, promptTokens: promptTokens}
	}
	var prefixTokens, prefixUsedMicros int64 = 0, unsetMicros
	isMeasured := false
	if request.PrefixHash != 0 {
		cached := s.getPrefixState(request, state)
		cached.recordRequest(
			request.Micros,
			promptTokens,
			readTokens,
			writtenTokens,
			previousTurn.timestampMicros == unsetMicros,
		)
		prefixTokens = cached.tokenCount
		prefixUsedMicros = cached.previousUsedMicros
		isMeasured = cached.isMeasured
	}
	getCacheableTokens := func(tokenCount int64) int64 {
		if tokenCount < state.rules.MinTokens {
			return 0
		}
		return tokenCount
	}
	prefixTokens = getCacheableTokens(prefixTokens)
	markedTokens := [layoutCount]int64{prefixTokens, prefixTokens}
	if request.ConversationHash != 0 {
		markedTokens[layoutWithHistory] = getCacheableTokens(promptTokens)
	}
	var cachedTokens [policyCount][layoutCount]int64
	for policy := ShortTTL; policy <= LongTTL; policy++ {
		if request.Micros-prefixUsedMicros <= state.ttlMicros[policy] {
			cachedTokens[policy] = [layoutCount]int64{prefixTokens, prefixTokens}
		}
		if request.Micros-previousTurn.timestampMicros <= state.ttlMicros[policy] {
			cachedTokens[policy][layoutWithHistory] = max(
				cachedTokens[policy][layoutWithHistory],
				getCacheableTokens(previousTurn.promptTokens),
			)
		}
	}

	// If the logged request should have hit the cache, its read tokens show whether the prompt text was unchanged.
	loggedPolicy := ShortTTL
	if state.usesLongTTL {
		loggedPolicy = LongTTL
	}
	expectedReadTokens := cachedTokens[loggedPolicy][layoutWithHistory]
	if !state.rules.IsAutomatic {
		expectedReadTokens = min(expectedReadTokens, readTokens+writtenTokens)
	}
	state.dayEvidence.expectedTokens += expectedReadTokens
	state.dayEvidence.confirmedTokens += min(expectedReadTokens, readTokens)
	if !isInScope {
		return
	}
	state.addLoggedUsage(request, &state.replayedOutcome)
	if request.PrefixHash != 0 {
		state.prefixedCount++
	}
	if !isMeasured && previousTurn.timestampMicros == unsetMicros {
		state.estimatedReadTokens += cachedTokens[LongTTL][layoutPrefixOnly]
	}
	hasPromptChanged := readTokens+blockTokens < expectedReadTokens
	for policy := ShortTTL; policy <= LongTTL; policy++ {
		for layout, simulatedReadTokens := range cachedTokens[policy] {
			observedReadTokens := min(simulatedReadTokens, readTokens)
			if policy >= loggedPolicy && layout == layoutWithHistory {
				observedReadTokens = readTokens // A logged read is accepted even if the simulation did not predict it.
			}
			if hasPromptChanged || simulatedReadTokens < observedReadTokens {
				simulatedReadTokens = observedReadTokens
			}
			cacheTokens := &state.cacheUsage[policy][layout]
			cacheTokens.markedTokens += max(markedTokens[layout], simulatedReadTokens)
			cacheTokens.observedReadTokens += observedReadTokens
			cacheTokens.predictedReadTokens += simulatedReadTokens - observedReadTokens
		}
	}
}

// recordRequest updates the prefix from one request. tokenCount is bounded by promptTokens and, on a first turn, by
// readTokens or, if that is 0, by writtenTokens.
func (s *prefixState) recordRequest(timestampMicros, promptTokens, readTokens, writtenTokens int64, isFirstTurn bool) {
	s.tokenCount = min(s.tokenCount, promptTokens)
	if isFirstTurn && readTokens > 0 {
		s.tokenCount = min(s.tokenCount, readTokens)
		s.isMeasured = true
	} else if isFirstTurn && writtenTokens > 0 {
		s.tokenCount = min(s.tokenCount, writtenTokens)
	}
	if timestampMicros > s.lastUsedMicros { // Requests with the same timestamp cannot read each other's write.
		s.previousUsedMicros = s.lastUsedMicros
		s.lastUsedMicros = timestampMicros
	}
}

func (s *cacheSimulator) getPrefixState(request *ledger.Request, state *kindState) *prefixState {
	if state.lastPrefixID != request.PrefixHash {
		state.lastPrefixID = request.PrefixHash
		state.lastPrefix = s.prefixesByKey[state.cacheHash^request.PrefixHash]
		if state.lastPrefix == nil {
			state.lastPrefix = &prefixState{tokenCount: request.GetPromptTokens(), lastUsedMicros: unsetMicros}
			s.prefixesByKey[state.cacheHash^request.PrefixHash] = state.lastPrefix
		}
	}
	return state.lastPrefix
}

func (s *cacheSimulator) getKindState(request *ledger.Request) *kindState {
	if missingCount := request.Kind.Index + 1 - len(s.kindStates); missingCount > 0 {
		s.kindStates = append(s.kindStates, make([]kindState, missingCount)...)
	}
	state := &s.kindStates[request.Kind.Index]
	if state.dailyAccumulator == nil || state.day != request.Day {
		s.startDay(request, state)
	}
	return state
}

func (s *cacheSimulator) startDay(request *ledger.Request, state *kindState) {
	if s.currentDay != request.Day {
		s.currentDay = request.Day
		maps.DeleteFunc(s.lastTurnsByKey, func(_ uint64, lastTurn conversationTurn) bool {
			return request.Micros-lastTurn.timestampMicros > oneDay.Microseconds()
		})
		maps.DeleteFunc(s.prefixesByKey, func(_ uint64, state *prefixState) bool {
			return request.Micros-state.lastUsedMicros > prefixRetention.Microseconds()
		})
	}
	key := groupKey{feature: request.Kind.Feature, model: request.Kind.Model}
	if s.trafficByGroup[key] == nil {
		s.trafficByGroup[key] = &groupTraffic{evidenceByDay: map[calendar.Day]*readEvidence{}}
	}
	*state = kindState{
		dailyAccumulator: s.trafficByGroup[key].addAccumulator(request),
		isBatch:          request.Kind.Tier == "batch",
		usesLongTTL:      state.usesLongTTL,
	}
	if request.Rate == nil {
		return
	}
	if _, isCached := s.rulesByRate[request.Rate]; !isCached {
		s.rulesByRate[request.Rate] = GetCacheRules(request.Rate)
	}
	state.rules = s.rulesByRate[request.Rate]
	state.cacheHash = maphash.Comparable(s.seed, [...]string{
		request.Rate.Provider,
		request.Rate.Model,
		request.Kind.Region,
	})
	state.conversationSalt = state.cacheHash ^ maphash.String(s.seed, request.Kind.Feature)
	for policy := range policyCount {
		state.ttlMicros[policy] = state.rules.getTTL(policy).Microseconds()
	}
}

// Package conversation computes the cost of conversations, the share due to resent history, and the saving from
// compacting that history. docs/conversations.md describes the rules.
package conversation

import (
	"cmp"
	"context"
	"fmt"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// requestTotals accumulates request counts, tokens and cost.
type requestTotals struct {
	requestCount, promptTokens, outputTokens, resentTokens int64
	// unratedTokens is the number of resent tokens excluded from resentCost.
	unratedTokens int64
	cost          money.Cost
	resentCost    money.Amount
}

func (t *requestTotals) addTotals(other *requestTotals) {
	t.requestCount += other.requestCount
	t.promptTokens += other.promptTokens
	t.outputTokens += other.outputTokens
	t.resentTokens += other.resentTokens
	t.unratedTokens += other.unratedTokens
	t.cost = t.cost.Add(other.cost)
	t.resentCost = t.resentCost.Add(other.resentCost)
}

// conversationGroup holds the totals of one report row.
type conversationGroup struct {
	conversationCount int64
	requestTotals
}

func (g *conversationGroup) mergeGroup(other *conversationGroup) {
	g.conversationCount += other.conversationCount
	g.addTotals(&other.requestTotals)
}

// UsageKey identifies a plan, feature and model by their logged names. Feature is empty if none is logged.
type UsageKey struct{ Plan, Feature, Model string }

// conversationStats is the result of one scan.
type conversationStats struct {
	byLength, byTurn [len(bucketUpperBounds)]conversationGroup
	byFeature        map[string]*conversationGroup
	// continuedCount is the number of conversations that began before the period.
	continuedCount int64
	// effectsByPolicy is indexed like conversationScanner.policies.
	effectsByPolicy []map[UsageKey]*compactionEffect
}

// conversationState is the running state of one conversation. It has no pointers because there can be millions.
type conversationState struct {
	requestTotals
	// Token counts of the first prompt, the latest prompt and the latest output.
	firstPromptTokens, lastPromptTokens, lastOutputTokens int64
	lastMicros                                            int64
	// turnCount counts from the start of the conversation. inScopeTurnCount is its value at the last request in the
	// scope.
	turnCount, inScopeTurnCount int32
	// lastBucketTurn is a turn number in the highest byTurn bucket that already counts this conversation.
	lastBucketTurn int32
}

// recordTurn updates the state from request. It returns the turn number, the prompt tokens that are resent history,
// and the decrease from the previous prompt's size.
func (s *conversationState) recordTurn(request *ledger.Request) (turnNumber int32, resentTokens, promptDecrease int64) {
	if !isTurn(request) {
		if s.turnCount == 0 || request.Micros > s.lastMicros { // This record precedes the turn that it belongs to.
			return s.turnCount + 1, 0, 0
		}
		return s.turnCount, 0, 0
	}
	promptTokens := request.GetPromptTokens()
	if s.turnCount == 0 {
		s.firstPromptTokens = promptTokens
	}
	resentTokens = max(0, min(promptTokens, s.lastPromptTokens+s.lastOutputTokens)-s.firstPromptTokens)
	promptDecrease = max(0, s.lastPromptTokens-promptTokens)
	s.lastPromptTokens = promptTokens
	s.lastOutputTokens = request.CoreCounts[usage.OutputTokens]
	s.lastMicros = request.Micros
	s.turnCount++
	return s.turnCount, resentTokens, promptDecrease
}

// isTurn is false for an additional part of a response and for a call that failed with 0 prompt tokens.
func isTurn(request *ledger.Request) bool { return !request.IsPart() && request.GetPromptTokens() > 0 }

// kindState is the state shared by the requests of one store.RequestKind.
type kindState struct {
	prices        *unitPrices
	featureGroup  *conversationGroup
	effectsByPlan []planEffects
}

// planEffects holds each policy's effect on one request kind under one plan.
type planEffects struct {
	plan    string
	effects []*compactionEffect
}

// statesPerPage is the number of states per allocation. Paging avoids copying them on growth.
const statesPerPage = 1024

type statePage struct {
	states [statesPerPage]conversationState
	// droppedTokens holds the tokens removed by compaction, indexed by conversation and then by policy.
	droppedTokens []int64
}

type conversationScanner struct {
	conversationStats
	scope          *analytics.Scope
	policies       []Policy
	indexByID      map[uint64]int32
	ids            []uint64 // Inverse of indexByID.
	pages          []*statePage
	kindStates     []kindState
	currentRequest pricedRequest
}

// scanConversations evaluates all policies in one scan. It starts at the first day of the ledger, because a
// conversation can resume after any gap.
func scanConversations(ctx context.Context, scope *analytics.Scope, policies []Policy) (*conversationStats, error) {
	if loggedFields, err := scope.GetLoggedFields(ctx); err != nil || !loggedFields.HasField(usage.ConversationID) {
		return new(newConversationScanner(scope, policies).conversationStats), err
	}
	const requiredFields = 1 << usage.ConversationID
	return ledger.ComputeIncremental(
		ctx,
		scope.Snapshot,
		scope.BuildCacheKey(fmt.Sprint("conversations", policies)),
		scope.FirstDay,
		scope.Until,
		func(end calendar.Day) (*scanCheckpoint, error) {
			scanner := newConversationScanner(scope, policies)
			err := scope.ScanRequests(ctx, scope.FirstDay, end, requiredFields, scanner.processRequest)
			return scanner.createCheckpoint(scope.Config.GetTimeWindow(end, end).From), err
		},
		func(checkpoint *scanCheckpoint, start calendar.Day) (*conversationStats, error) {
			scanner := checkpoint.restoreScanner(scope, policies)
			isReopened := false
			err := scope.ScanRequests(ctx, start, scope.Until, requiredFields, func(request *ledger.Request) {
				previousCount := len(scanner.indexByID)
				scanner.processRequest(request)
				isReopened = isReopened ||
					len(scanner.indexByID) > previousCount && checkpoint.hasEnded(request.ConversationHash)
			})
			// A conversation resumed after idleTimeout. The checkpoint lacks its state, so rescan from the start.
			if isReopened && err == nil {
				scanner = newConversationScanner(scope, policies)
				err = scope.ScanRequests(ctx, scope.FirstDay, scope.Until, requiredFields, scanner.processRequest)
			}
			for index := range int32(len(scanner.indexByID)) {
				state, _ := scanner.getStateAt(index)
				scanner.addToLengthBucket(state)
			}
			// Copy the stats so that the conversation states can be garbage collected.
			return new(scanner.conversationStats), err
		},
	)
}

func newConversationScanner(scope *analytics.Scope, policies []Policy) *conversationScanner {
	scanner := &conversationScanner{scope: scope, policies: policies, indexByID: map[uint64]int32{}}
	scanner.byFeature = map[string]*conversationGroup{}
	for range policies {
		scanner.effectsByPolicy = append(scanner.effectsByPolicy, map[UsageKey]*compactionEffect{})
	}
	return scanner
}

func (s *conversationScanner) processRequest(request *ledger.Request) {
	if request.ConversationHash == 0 || request.IsAggregate ||
		s.scope.Customer != "" && request.Account != s.scope.Accounts[0] {
		return
	}
	state, droppedTokens := s.getOrCreateState(request.ConversationHash)
	previousTurnCount := state.turnCount
	turnNumber, resentTokens, promptDecrease := state.recordTurn(request)
	var kind *kindState
	if s.scope.ContainsRequest(request) {
		kind = s.getKindState(request)
		s.currentRequest.setRequest(request, kind.prices)
		if state.inScopeTurnCount == 0 {
			kind.featureGroup.conversationCount++
			s.continuedCount += int64(min(previousTurnCount, 1))
		}
		bucketIndex := getBucketIndex(turnNumber)
		if state.lastBucketTurn == 0 ||
			bucketIndex > getBucketIndex(state.lastBucketTurn) {
			s.byTurn[bucketIndex].conversationCount++
			state.lastBucketTurn = turnNumber
		}
		state.inScopeTurnCount = max(state.turnCount, 1)
		s.accumulateRequest(state, kind, turnNumber, resentTokens)
	}
	if !isTurn(request) {
		return
	}
	var effects []*compactionEffect
	for i, policy := range s.policies {
		step := policy.computeNextStep(&droppedTokens[i], resentTokens, promptDecrease)
		if kind != nil &&
			step != (compactionStep{}) {
			if effects == nil {
				effects = s.getEffects(kind, request)
			}
			effects[i].applyStep(&s.currentRequest, state.firstPromptTokens, step, s.scope.Config.Catalog)
		}
	}
}

func (s *conversationScanner) accumulateRequest(
	state *conversationState,
	kind *kindState,
	turnNumber int32,
	resentTokens int64,
) {
	request := &s.currentRequest
	totals := requestTotals{
		requestCount: request.CoreCounts[usage.Requests],
		promptTokens: request.GetPromptTokens(),
		outputTokens: request.CoreCounts[usage.OutputTokens],
		resentTokens: resentTokens,
		cost:         money.Cost{Priced: request.cost},
	}
	if !request.hasTokenPrices() {
		totals.unratedTokens = resentTokens
		if request.IsUnpriced() {
			totals.cost.UnpricedCount = max(totals.requestCount, 1)
		}
	} else if resentTokens > 0 {
		historyCounts := slicePrompt(&request.CoreCounts, state.firstPromptTokens, resentTokens)
		totals.resentCost = request.scaleToBilledCost(request.prices.computeCost(historyCounts[:]))
	}
	state.addTotals(&totals)
	kind.featureGroup.addTotals(&totals)
	s.byTurn[getBucketIndex(turnNumber)].addTotals(&totals)
}

func (s *conversationScanner) getOrCreateState(conversationID uint64) (*conversationState, []int64) {
	index, exists := s.indexByID[conversationID]
	if !exists {
		index = int32(len(s.ids))
		s.ids = append(s.ids, conversationID)
		s.indexByID[conversationID] = index
		if index%statesPerPage == 0 {
			s.pages = append(s.pages, &statePage{droppedTokens: make([]int64, statesPerPage*len(s.policies))})
		}
	}
	return s.getStateAt(index)
}

func (s *conversationScanner) getStateAt(index int32) (*conversationState, []int64) {
	page := s.pages[index/statesPerPage]
	i := int(index % statesPerPage)
	return &page.states[i], page.droppedTokens[i*len(s.policies):]
}

func (s *conversationScanner) getKindState(request *ledger.Request) *kindState {
	for len(s.kindStates) <= request.Kind.Index {
		s.kindStates = append(s.kindStates, kindState{})
	}
	kind := &s.kindStates[request.Kind.Index]
	if kind.featureGroup == nil {
		featureName := cmp.Or(request.Dimensions.Feature, analytics.NoneKey)
		kind.featureGroup = cmp.Or(s.byFeature[featureName], &conversationGroup{})
		s.byFeature[featureName] = kind.featureGroup
	}
	if kind.prices == nil || kind.prices.rate != request.Rate {
		kind.prices = newUnitPrices(request.Rate)
	}
	return kind
}

func (s *conversationScanner) getEffects(kind *kindState, request *ledger.Request) (effects []*compactionEffect) {
	plan := request.GetPlanName()
	for i := range kind.effectsByPlan {
		if kind.effectsByPlan[i].plan == plan {
			return kind.effectsByPlan[i].effects
		}
	}
	key := UsageKey{Plan: plan, Feature: request.Dimensions.Feature, Model: request.Dimensions.Model}
	for _, effectsByKey := range s.effectsByPolicy {
		effectsByKey[key] = cmp.Or(effectsByKey[key], &compactionEffect{})
		effects = append(effects, effectsByKey[key])
	}
	kind.effectsByPlan = append(kind.effectsByPlan, planEffects{plan: plan, effects: effects})
	return effects
}

func (s *conversationScanner) addToLengthBucket(state *conversationState) {
	if state.inScopeTurnCount > 0 {
		s.byLength[getBucketIndex(state.inScopeTurnCount)].mergeGroup(&conversationGroup{
			conversationCount: 1,
			requestTotals:     state.requestTotals,
		})
	}
}

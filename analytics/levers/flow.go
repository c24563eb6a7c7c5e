package levers

import (
	"slices"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

const batchTier = "batch"

// servingConfig describes how a set of requests is served.
type servingConfig struct {
	// model is empty for the logged model.
	model   string
	isBatch bool
	// isDiscarded marks cascade attempts that were escalated. They add cost but do not count as customer requests.
	isDiscarded bool
	// isFixedCost marks traffic served at costPerToken without a provider: by a response cache or self-hosted GPUs.
	isFixedCost  bool
	costPerToken money.Amount
	// The profiles set by earlier PromptCache, Compaction and OutputCap levers. The next lever of the same kind starts
	// from them, so no token is saved twice.
	cacheProfile, historyProfile, outputProfile *tokenProfile
}

// trafficFlow is usage that shares one servingConfig.
type trafficFlow struct {
	servingConfig
	counts amountVector
}

// applyToFlow applies the lever to one flow of a group and returns the flows that replace it. isDiscounted is true if
// the logged tier is already batch or flex.
func (p *preparedLever) applyToFlow(flow trafficFlow, group trafficGroup, isDiscounted bool) []trafficFlow {
	selectedFlow := trafficFlow{servingConfig: flow.servingConfig, counts: flow.counts.multiplyBy(p.share)}
	unchangedFlow := trafficFlow{
		servingConfig: flow.servingConfig,
		counts:        flow.counts.multiplyBy(money.One.Sub(p.share)),
	}
	switch p.Kind {
	case ResponseCache:
		selectedFlow.isFixedCost = true
		selectedFlow.counts = amountVector{usage.Requests: selectedFlow.counts[usage.Requests]}
	case Routing:
		selectedFlow.model = p.TargetModel
	case Cascade:
		escalatedShare := p.EscalatePercent.MulRatio(1, 100)
		escalatedFlow := trafficFlow{
			servingConfig: flow.servingConfig,
			counts:        selectedFlow.counts.multiplyBy(escalatedShare),
		}
		discardedFlow := escalatedFlow
		discardedFlow.model = p.TargetModel
		discardedFlow.isDiscarded = true
		selectedFlow.model = p.TargetModel
		selectedFlow.counts = selectedFlow.counts.multiplyBy(money.One.Sub(escalatedShare))
		return []trafficFlow{unchangedFlow, selectedFlow, discardedFlow, escalatedFlow}
	case Batch:
		selectedFlow.isBatch = !isDiscounted
	case SelfHosting:
		selectedFlow.isFixedCost = true
		selectedFlow.costPerToken = p.costPerToken
	default:
		p.transformTokens(&flow, group)
		return []trafficFlow{flow}
	}
	return []trafficFlow{unchangedFlow, selectedFlow}
}

// changesTokenMix reports whether the lever changes only some token types, so that its saving requires a rate.
func (l *Lever) changesTokenMix() bool {
	return l.Kind == PromptCache || l.Kind == Compression || l.Kind == Compaction || l.Kind == OutputCap
}

// transformTokens applies a lever that changes the token counts of every request.
func (p *preparedLever) transformTokens(flow *trafficFlow, group trafficGroup) {
	if p.Percent != nil && p.Kind != PromptCache {
		fields := promptFields
		if p.Kind == OutputCap {
			fields = outputFields
		}
		flow.counts.scaleFields(fields, money.One.Sub(p.share), money.One)
		return
	}
	currentProfile := &flow.outputProfile
	switch p.Kind {
	case PromptCache:
		currentProfile = &flow.cacheProfile
		group.plan = ""
	case Compaction:
		currentProfile = &flow.historyProfile
	}
	change, exists := p.changesByGroup[group]
	if !exists {
		return
	}
	sourceProfile := change.source
	if *currentProfile != nil {
		sourceProfile = *currentProfile
		if p.Kind == OutputCap && sourceProfile.outputRatio.Less(change.target.outputRatio) ||
			p.Kind == Compaction && sourceProfile.promptRatio.Less(change.target.promptRatio) {
			return // An earlier lever is stricter.
		}
	}
	if p.keepsHigherHitRate && !sourceProfile.getHitRate().Less(change.target.getHitRate()) {
		return
	}
	flow.counts.applyProfileChange(sourceProfile, change.target)
	*currentProfile = change.target
}

// mergeFlows adds additionalFlows to flows and merges those with equal servingConfig, which keeps the slice short.
func mergeFlows(flows []trafficFlow, additionalFlows ...trafficFlow) []trafficFlow {
	for i := range additionalFlows {
		if additionalFlows[i].counts == (amountVector{}) {
			continue
		}
		matchIndex := slices.IndexFunc(flows, func(flow trafficFlow) bool {
			return flow.servingConfig == additionalFlows[i].servingConfig
		})
		if matchIndex >= 0 {
			flows[matchIndex].counts.addVector(&additionalFlows[i].counts)
		} else {
			flows = append(flows, additionalFlows[i])
		}
	}
	return flows
}

package levers

import (
	"context"
	"fmt"

	"tokenmargin/analytics"
	"tokenmargin/analytics/conversation"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
)

// measureLever sets the lever's inputs, basis and note. The stack must contain only the preceding levers.
func (s *Stack) measureLever(ctx context.Context, lever *preparedLever) error {
	switch {
	case lever.Kind == PromptCache:
		return s.measureCache(ctx, lever)
	case lever.Kind == SelfHosting:
		return s.sizeGPUs(ctx, lever)
	case lever.Kind == Compaction && lever.Percent == nil:
		return s.measureCompaction(ctx, lever)
	case lever.Kind == OutputCap && lever.Percent == nil:
		return s.measureOutputCap(ctx, lever)
	}
	percentText := formatPercent(lever.share)
	lever.note = map[Kind]string{
		ResponseCache: percentText + " of requests are answered from a cache, at no cost.",
		Routing:       percentText + " of requests go to " + lever.TargetModel + ", token for token.",
		Cascade:       percentText + " of requests try " + lever.TargetModel + " first",
		Compression:   "Prompts are " + percentText + " shorter.",
		Compaction:    "Prompts are " + percentText + " shorter, net of summaries.",
		OutputCap:     "Output is " + percentText + " shorter.",
		Batch:         percentText + " of what is not yet batch or flex can wait.",
	}[lever.Kind]
	if lever.Kind == Cascade {
		lever.note += ", and " + lever.EscalatePercent.String() + "% of those are escalated and paid twice."
	}
	return nil
}

func formatPercent(share money.Amount) string { return share.MulInt(100).Round(4).String() + "%" }

// narrowToPlan returns a copy of the stack's scope filtered to plan.
func (s *Stack) narrowToPlan(plan string) *analytics.Scope {
	planScope := *s.scope
	planScope.Plan = plan
	return &planScope
}

// narrowToLeverPlan returns the stack's scope, filtered to the lever's Plan if that is set.
func (s *Stack) narrowToLeverPlan(lever *Lever) *analytics.Scope {
	for _, plan := range analytics.ListPlanNames(s.scope.Snapshot) {
		if lever.Plan != "" && s.scope.Plan == "" && lever.matchesPlan(plan) {
			return s.narrowToPlan(plan)
		}
	}
	return s.scope
}

// sumLoggedCounts sums the logged usage that matches the lever's Feature and Plan, by trafficGroup.
func sumLoggedCounts(scope *analytics.Scope, lever *Lever, groupByPlan bool) map[trafficGroup]*usage.Counts {
	countsByGroup := map[trafficGroup]*usage.Counts{}
	forEachPlan(scope, func(plan string, dailyUsage ledger.DailyUsageList) {
		if !lever.matchesPlan(plan) {
			return
		} else if !groupByPlan {
			plan = ""
		}
		countsByDimensions := map[int32]*usage.Counts{}
		for i := range dailyUsage {
			counts, exists := countsByDimensions[dailyUsage[i].DimensionsIndex]
			dimensions := scope.Dimensions[dailyUsage[i].DimensionsIndex]
			if !exists &&
				lever.matchesFeature(dimensions.Feature) {
				group := trafficGroup{plan: plan, feature: dimensions.Feature, model: dimensions.Model}
				if countsByGroup[group] == nil {
					countsByGroup[group] = &usage.Counts{}
				}
				counts = countsByGroup[group]
			}
			if !exists {
				countsByDimensions[dailyUsage[i].DimensionsIndex] = counts
			}
			if counts != nil {
				counts.AddCounts(new(dailyUsage[i].GetCounts()))
			}
		}
	})
	return countsByGroup
}

func (p *preparedLever) recordChange(group trafficGroup, loggedCounts, simulatedCounts *usage.Counts) {
	p.changesByGroup[group] = profileChange{
		source: newTokenProfile(loggedCounts, loggedCounts),
		target: newTokenProfile(simulatedCounts, loggedCounts),
	}
}

func (p *preparedLever) markUnmeasured(reason string) {
	p.basis = Unmeasured
	p.note = reason + ", or give `percent` to assume a saving."
}

// measureCompaction measures each plan separately, because conversation lengths can differ widely between plans.
func (s *Stack) measureCompaction(ctx context.Context, lever *preparedLever) error {
	loggedFields, err := s.scope.GetLoggedFields(ctx)
	if err != nil || !loggedFields.HasField(usage.ConversationID) {
		lever.markUnmeasured("Send `conversation_id` with each request")
		return err
	}
	results, err := conversation.SimulateCompaction(ctx, s.scope, lever.ThresholdTokens, lever.SummaryTokens)
	if err != nil {
		return err
	}
	var compactionCount int64
	for i := range results {
		result := &results[i]
		if !lever.matchesPlan(result.Plan) || !lever.matchesFeature(result.Feature) {
			continue
		}
		if result.LoggedCounts != result.CompactedCounts {
			lever.recordChange(trafficGroup{
				plan:    result.Plan,
				feature: result.Feature,
				model:   result.Model,
			}, &result.LoggedCounts, &result.CompactedCounts)
		}
		// Levers do not apply to internal traffic.
		if s.shouldCountModel(lever, result.Model) && result.Plan != pricing.InternalPlan {
			compactionCount += result.CompactionCount
		}
	}
	policy, err := conversation.NewPolicy(lever.ThresholdTokens, lever.SummaryTokens)
	lever.basis = Measured
	lever.note = fmt.Sprintf(
		"Your conversations, replayed with history cut from %s tokens to %s, need %s.",
		report.FormatCount(policy.ThresholdTokens),
		report.FormatCount(policy.SummaryTokens),
		report.FormatPlural(compactionCount, "compaction"),
	)
	return err
}

// capExcess counts the requests that exceed an output cap and their excess tokens.
type capExcess struct{ requestCount, tokenCount int64 }

type outputAnalysis struct {
	excessByGroup map[trafficGroup]*capExcess
	// featuresWithRequestSizes is the set of features with individual requests, whose output lengths are known.
	featuresWithRequestSizes map[string]bool
}

func analyzeOutputLengths(ctx context.Context, scope *analytics.Scope, maxOutputTokens int64) (outputAnalysis, error) {
	return analytics.ComputeCached(
		ctx,
		scope,
		fmt.Sprint("output above ", maxOutputTokens),
		0,
		func() (outputAnalysis, error) {
			analysis := outputAnalysis{
				excessByGroup:            map[trafficGroup]*capExcess{},
				featuresWithRequestSizes: map[string]bool{},
			}
			var seenKinds []bool
			err := scope.ForEachRequest(ctx, 0, func(request *ledger.Request) {
				if request.IsAggregate || request.CoreCounts[usage.Requests] > 1 {
					return
				}
				if kindIndex := request.Kind.Index; kindIndex >= len(seenKinds) || !seenKinds[kindIndex] {
					seenKinds = append(seenKinds, make([]bool, max(0, kindIndex+1-len(seenKinds)))...)
					seenKinds[kindIndex] = true
					analysis.featuresWithRequestSizes[request.Dimensions.Feature] = true
				}
				if excessTokens := request.CoreCounts[usage.OutputTokens] - maxOutputTokens; excessTokens > 0 {
					group := trafficGroup{
						plan:    request.GetPlanName(),
						feature: request.Dimensions.Feature,
						model:   request.Dimensions.Model,
					}
					groupExcess := analysis.excessByGroup[group]
					if groupExcess == nil {
						groupExcess = &capExcess{}
						analysis.excessByGroup[group] = groupExcess
					}
					groupExcess.requestCount++
					groupExcess.tokenCount += excessTokens
				}
			})
			return analysis, err
		},
	)
}

func (s *Stack) measureOutputCap(ctx context.Context, lever *preparedLever) error {
	analysis, err := analyzeOutputLengths(ctx, s.scope, lever.ThresholdTokens)
	if err != nil {
		return err
	}
	countsByGroup := sumLoggedCounts(s.scope, &lever.Lever, true)
	truncatedCount := int64(0)
	hasRequestSizes := len(countsByGroup) == 0
	for group, loggedCounts := range countsByGroup {
		hasRequestSizes = hasRequestSizes || analysis.featuresWithRequestSizes[group.feature]
		if groupExcess, simulatedCounts := analysis.excessByGroup[group], *loggedCounts; groupExcess != nil {
			// Clamp at 0: the scan can include requests that arrived after the snapshot and are not in loggedCounts.
			simulatedCounts[usage.OutputTokens] = max(0, simulatedCounts[usage.OutputTokens]-groupExcess.tokenCount)
			lever.recordChange(group, loggedCounts, &simulatedCounts)
			if s.shouldCountModel(lever, group.model) {
				truncatedCount += groupExcess.requestCount
			}
		}
	}
	lever.basis = Measured
	lever.note = fmt.Sprintf(
		"It cuts off %s longer than %s tokens.",
		report.FormatPlural(truncatedCount, "answer"),
		report.FormatCount(lever.ThresholdTokens),
	)
	if !hasRequestSizes {
		lever.markUnmeasured("The logs hold only sums. Send single requests")
	}
	return nil
}

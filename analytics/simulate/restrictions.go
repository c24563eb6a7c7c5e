package simulate

import (
	"reflect"
	"slices"

	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// planRestrictions holds the limit and guards that a scenario plan adds to its baseline plan.
type planRestrictions struct {
	limit  *pricing.Limit
	guards *pricing.Guards
}

func (r *scenarioReplay) findAddedRestrictions() {
	r.addedRestrictions = map[[2]*pricing.Plan]planRestrictions{}
	comparePlans := func(baselineVersions, scenarioVersions pricing.PlanVersions) {
		for _, baselinePlan := range baselineVersions {
			for _, plan := range scenarioVersions {
				var added planRestrictions
				if plan.Limit != nil && !hasSameLimit(baselinePlan, plan) {
					added.limit = plan.Limit
				}
				baselineGuards := baselinePlan.Guards
				// The same amount in another currency is a different quota.
				if baselinePlan.Currency.NormalizeCode() != plan.Currency.NormalizeCode() {
					baselineGuards.CostPerDay = money.Zero
				}
				if guards := r.computeAddedGuards(baselineGuards, plan.Guards); !guards.IsZero() {
					added.guards = &guards
				}
				if added != (planRestrictions{}) {
					r.addedRestrictions[[2]*pricing.Plan{baselinePlan, plan}] = added
				}
			}
		}
		r.relaxesRestrictions = r.relaxesRestrictions ||
			scenarioVersions != nil && isLessRestrictive(baselineVersions.GetLatest(), scenarioVersions.GetLatest())
	}
	baselinePlans := r.scope.Config.PlanSet
	comparePlans(baselinePlans.DefaultPlan, r.getNewDefaultPlan())
	for _, versions := range append(slices.Clone(baselinePlans.Plans), baselinePlans.DefaultPlan) {
		comparePlans(versions, r.replacedPlans[versions[0]])
		for _, move := range r.moves {
			if move.sourcePlan == versions[0] {
				comparePlans(versions, move.targetPlan)
			}
		}
	}
}

// hasSameLimit reports whether plan has the same limit as baselinePlan. A cost limit also requires the same currency,
// and a credit limit the same weights.
func hasSameLimit(baselinePlan, plan *pricing.Plan) bool {
	return baselinePlan.Limit != nil && *baselinePlan.Limit == *plan.Limit &&
		(plan.Limit.Meter != pricing.MeterCost || baselinePlan.Currency.NormalizeCode() == plan.Currency.NormalizeCode()) &&
		(plan.Limit.Meter != pricing.MeterCredits || reflect.DeepEqual(baselinePlan.Credits, plan.Credits))
}

// listNumericGuards returns pointers to the integer guards. The first four are quotas.
func listNumericGuards(guards *pricing.Guards) []*int64 {
	return []*int64{
		&guards.RequestsPerDay,
		&guards.TokensPerDay,
		&guards.RequestsPerMinute,
		&guards.TokensPerMinute,
		&guards.MaxOutputTokens,
		&guards.MaxContextTokens,
	}
}

// computeAddedGuards clears each guard that equals its value in baselineGuards. Requests are replayed before growth is
// applied, so quotas are divided by growthFactor.
func (r *scenarioReplay) computeAddedGuards(baselineGuards, guards pricing.Guards) pricing.Guards {
	scaleQuota := func(quota money.Amount) money.Amount {
		if quota.IsZero() || r.growthFactor.IsZero() {
			return money.Zero
		}
		return money.Min(quota, r.growthFactor.MulInt(1e18)).Div(r.growthFactor)
	}
	for i, guardValue := range listNumericGuards(&guards) {
		if *guardValue == *listNumericGuards(&baselineGuards)[i] {
			*guardValue = 0
		} else if i < 4 {
			*guardValue = scaleQuota(money.NewFromInt(*guardValue)).Ceil().ToInt64()
		}
	}
	if guards.CostPerDay == baselineGuards.CostPerDay {
		guards.CostPerDay = money.Zero
	}
	guards.CostPerDay = scaleQuota(guards.CostPerDay)
	guards.BlockedFeatures = subtractNames(guards.BlockedFeatures, baselineGuards.BlockedFeatures)
	if pricing.IsSameName(guards.FallbackModel, baselineGuards.FallbackModel) &&
		len(subtractNames(guards.BlockedModels, baselineGuards.BlockedModels)) == 0 {
		guards.BlockedModels = nil
		guards.FallbackModel = ""
	}
	return guards
}

func subtractNames(names, excludedNames []string) []string {
	return slices.DeleteFunc(
		slices.Clone(names),
		func(name string) bool { return pricing.ContainsName(excludedNames, name) },
	)
}

// isLessRestrictive reports whether plan may allow requests that baselinePlan rejects.
func isLessRestrictive(baselinePlan, plan *pricing.Plan) bool {
	return isLimitRelaxed(baselinePlan.Limit, plan.Limit) || areGuardsRelaxed(baselinePlan.Guards, plan.Guards)
}

func isLimitRelaxed(baseline, proposed *pricing.Limit) bool {
	if baseline == nil || proposed == nil {
		return baseline != nil
	}
	isRaised := baseline.At.Less(proposed.At) || baseline.PerSeat.Less(proposed.PerSeat)
	stopsBlocking := baseline.Action == pricing.ActionBlock && proposed.Action != pricing.ActionBlock
	return proposed.Meter != baseline.Meter || isRaised || stopsBlocking
}

func areGuardsRelaxed(baseline, proposed pricing.Guards) bool {
	for i, guardValue := range listNumericGuards(&proposed) {
		baselineValue := *listNumericGuards(&baseline)[i]
		if baselineValue > 0 && (*guardValue == 0 || *guardValue > baselineValue) {
			return true
		}
	}
	isCostQuotaRelaxed := baseline.CostPerDay.IsPositive() &&
		(proposed.CostPerDay.IsZero() || baseline.CostPerDay.Less(proposed.CostPerDay))
	unblockedModels := subtractNames(baseline.BlockedModels, proposed.BlockedModels)
	unblockedFeatures := subtractNames(baseline.BlockedFeatures, proposed.BlockedFeatures)
	return isCostQuotaRelaxed || len(unblockedModels)+len(unblockedFeatures) > 0
}

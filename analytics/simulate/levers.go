package simulate

import (
	"reflect"
	"slices"

	"tokenmargin/analytics/levers"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// forEachUsagePart calls visit for each part of the usage after levers on the baseline plan. It overwrites logged with
// each part.
func (p *usagePricer) forEachUsagePart(plan string, logged *loggedUsage, visit func(*loggedUsage)) {
	if p.leverStack == nil {
		visit(logged)
		return
	}
	if p.applier == nil {
		p.applier = p.leverStack.NewApplier()
	}
	parts := p.applier.ApplyLevers(plan, logged.dailyUsage, logged.dimensions, logged.rate)
	if parts == nil {
		visit(logged)
	}
	for i := range parts {
		usagePart := &parts[i]
		logged.part = usagePart
		logged.dimensions = usagePart.Line
		logged.rate = usagePart.Rate
		logged.query.Provider = usagePart.Line.Provider
		logged.query.Model = usagePart.Line.Model
		logged.query.Tier = usagePart.Line.Tier
		visit(logged)
	}
}

// priceUsagePart prices a usage part on its own model, under the scenario's provider prices.
func (r *scenarioReplay) priceUsagePart(simulated *simulatedUsage, logged *loggedUsage) {
	simulated.Cost.Priced = logged.part.Cost
	if !logged.part.IsDiscarded {
		simulated.CoreCounts = [usage.CoreFieldCount]int64(logged.part.Counts[:])
	}
	if logged.part.IsFixedCost {
		return
	}
	if r.priceCatalog != r.scope.Config.Catalog && logged.rate != nil {
		simulated.CatalogCost = logged.rate.ComputeCost(&logged.part.Counts)
		r.applyNewRates(simulated, logged)
	}
	simulated.Cost.Priced = r.applyPriceChange(simulated.Cost.Priced, logged.dimensions, logged.rate)
}

// validateLeverConflicts rejects a lever and a guard that would both remove the same prompt or output tokens, and a
// self-hosting lever in a scenario that would scale its fixed GPU cost.
func (r *scenarioReplay) validateLeverConflicts() error {
	for i, lever := range r.scenario.Levers {
		if lever.Kind == levers.SelfHosting && r.canChangeUsage(lever.Plan) {
			return usererror.Newf(
				"lever %d rents GPUs for today's load, and their cost would not follow this scenario's growth, limits, guards or assumed reactions; try it in a scenario without them",
				i+1,
			)
		}
		for planPair, added := range r.addedRestrictions {
			if added.guards == nil || lever.ThresholdTokens == 0 ||
				lever.Plan != "" && !pricing.IsSameName(lever.Plan, planPair[0].Name) {
				continue
			}
			guardName := "max_context_tokens"
			maxTokens := added.guards.MaxContextTokens
			if lever.Kind == levers.OutputCap {
				guardName = "max_output_tokens"
				maxTokens = added.guards.MaxOutputTokens
			}
			if maxTokens > 0 {
				return usererror.Newf(
					"lever %d and the %s of plan %q would save the same tokens twice; keep one, or give the lever another plan",
					i+1,
					guardName,
					planPair[1].Name,
				)
			}
		}
	}
	return nil
}

// canChangeUsage reports whether the scenario can change the usage volume on plan, or on any plan if plan is empty.
func (r *scenarioReplay) canChangeUsage(plan string) bool {
	for planPair := range r.addedRestrictions {
		if plan == "" || pricing.IsSameName(plan, planPair[0].Name) {
			return true
		}
	}
	return !r.scenario.UsageGrowthPercent.IsZero() || r.scenario.Assumptions != Assumptions{}
}

// addLeverOutcome separates the levers' contribution in summary.Levers and summary.Bridge.
func (r *scenarioReplay) addLeverOutcome(summary *Summary) error {
	outcome := &LeverOutcome{Steps: r.leverStack.BuildSteps(), MarginChange: summary.MarginChange}
	leversOnlyScenario := &Scenario{Name: r.scenario.Name, Levers: r.scenario.Levers}
	if !reflect.DeepEqual(leversOnlyScenario, r.scenario) {
		trial, err := NewTrial(r.scope, leversOnlyScenario, r.leverStack)
		if err != nil {
			return err
		}
		outcome.MarginChange, _ = trial.ComputeMarginChange()
	}
	summary.Levers = outcome
	outcome.NonLeverChange = summary.MarginChange.Sub(outcome.MarginChange)

	cogsSaving := r.scope.Config.PlanSet.ApplyOverhead(levers.SumSavings(outcome.Steps))
	i := slices.IndexFunc(summary.Bridge, func(bridgeStep BridgeStep) bool {
		return bridgeStep.Name == providerCostStep
	})
	providerCostSaving := summary.Bridge[i].Amount
	leverSaving := money.NewOptionalIf(providerCostSaving.Known, cogsSaving)
	summary.Bridge[i].Amount = providerCostSaving.Sub(leverSaving)
	summary.Bridge = slices.Insert(summary.Bridge, 0, BridgeStep{Name: "Levers", Amount: leverSaving})
	return nil
}

package simulate

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/levers"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
)

// scenarioReplay is a scenario resolved against one snapshot.
type scenarioReplay struct {
	scenario     *Scenario
	scope        *analytics.Scope
	planSet      *pricing.PlanSet
	priceCatalog *catalog.Catalog
	growthFactor money.Amount
	// replacedPlans maps the first version of a baseline plan to the scenario's versions.
	replacedPlans map[*pricing.Plan]pricing.PlanVersions
	moves         []resolvedMove
	// conditionalMoves holds the indexes of the WhenCheaper moves. Variant 0 applies none of them; variant n applies
	// only the nth.
	conditionalMoves []int
	// changesCosts is true if the scenario has swaps, provider prices or levers.
	changesCosts bool
	// leverStack is nil if the scenario has no levers.
	leverStack *levers.Stack
	// addedRestrictions maps a (baseline plan, scenario plan) pair to the restrictions that the logs do not already
	// reflect.
	addedRestrictions map[[2]*pricing.Plan]planRestrictions
	// relaxesRestrictions is true if a scenario plan allows requests that its baseline plan rejects.
	relaxesRestrictions bool
	// guardedByVariant holds, for each variant, the accounts whose requests were replayed individually.
	guardedByVariant []map[*ledger.Account]*guardedAccount
}

type resolvedMove struct {
	sourcePlan  *pricing.Plan
	targetPlan  pricing.PlanVersions
	customerIDs map[string]bool
	variant     int
}

func convertPercentToFraction(percentage money.Amount) money.Amount {
	return percentage.MulRatio(1, 100)
}

func newScenarioReplay(scope *analytics.Scope, scenario *Scenario) (*scenarioReplay, error) {
	if err := scenario.Validate(); err != nil {
		return nil, err
	}
	replay := prepareReplay(scope, scenario)
	if err := replay.validateAgainstWorkspace(); err != nil {
		return nil, err
	}
	replay.resolvePlanChanges()
	return replay, replay.validateLeverConflicts()
}

// prepareReplay builds the scenario's plan set and price catalog.
func prepareReplay(scope *analytics.Scope, scenario *Scenario) *scenarioReplay {
	replay := &scenarioReplay{
		scenario:      scenario,
		scope:         scope,
		priceCatalog:  scope.Config.Catalog,
		growthFactor:  money.One.Add(convertPercentToFraction(scenario.UsageGrowthPercent)),
		replacedPlans: map[*pricing.Plan]pricing.PlanVersions{},
		changesCosts:  len(scenario.Swaps)+len(scenario.ProviderPrices)+len(scenario.Levers) > 0,
		planSet: scope.Config.PlanSet.MergePlans(pricing.PlansFile{
			Plans:           scenario.Plans,
			OverheadPercent: scenario.OverheadPercent,
		}),
	}
	replay.applyPriceOverrides()
	return replay
}

// resolvePlanChanges resolves the scenario's plans and moves, whose names must be valid.
func (r *scenarioReplay) resolvePlanChanges() {
	baselinePlans := r.scope.Config.PlanSet
	for _, plan := range r.scenario.Plans {
		if versions := baselinePlans.FindPlan(plan.Name); versions != nil {
			r.replacedPlans[versions[0]] = r.planSet.FindPlan(plan.Name)
		}
	}
	for i, scenarioMove := range r.scenario.Moves {
		move := resolvedMove{
			sourcePlan: baselinePlans.DefaultPlan[0],
			targetPlan: r.planSet.FindPlan(scenarioMove.To),
		}
		if versions := baselinePlans.FindPlan(scenarioMove.From); versions != nil {
			move.sourcePlan = versions[0]
		}
		if len(scenarioMove.CustomerIDs) > 0 {
			move.customerIDs = map[string]bool{}
		}
		for _, id := range scenarioMove.CustomerIDs {
			move.customerIDs[id] = true
		}
		if scenarioMove.Condition == WhenCheaper {
			r.conditionalMoves = append(r.conditionalMoves, i)
			move.variant = len(r.conditionalMoves)
		}
		r.moves = append(r.moves, move)
	}
	r.findAddedRestrictions()
}

// applyPriceOverrides overrides the catalog with the scenario's rates for all dates.
func (r *scenarioReplay) applyPriceOverrides() {
	overrides := r.scope.Config.Prices
	hasChanges := false
	for _, change := range r.scenario.ProviderPrices {
		if change.InputRate != nil {
			price := r.fillCacheRates(change).buildCatalogPrice()
			overrides.Prices = slices.DeleteFunc(slices.Clone(overrides.Prices), func(p catalog.Price) bool {
				return pricing.IsSameName(p.Model, price.Model)
			})
			overrides.AddPrices([]catalog.Price{price})
			hasChanges = true
		}
	}
	if hasChanges {
		r.priceCatalog = r.scope.Config.NewCatalog(overrides)
	}
}

// fillCacheRates derives each unset cache rate from InputRate, using the baseline ratio of cache rate to input rate.
// Otherwise a price change would remove the cache discount.
func (r *scenarioReplay) fillCacheRates(priceChange PriceChange) *PriceChange {
	baselineRate := r.scope.Config.Catalog.GetUSDRate(catalog.RateQuery{
		Provider:  priceChange.Provider,
		Model:     priceChange.Model,
		Timestamp: r.scope.LastDay.ToTime(),
	})
	if baselineRate == nil || !baselineRate.GetComponentRate(catalog.ComponentInput).IsPositive() {
		return &priceChange
	}
	for component, rate := range map[catalog.Component]**money.Amount{
		catalog.ComponentCacheRead:      &priceChange.CacheReadRate,
		catalog.ComponentCacheWrite:     &priceChange.CacheWriteRate,
		catalog.ComponentCacheWriteLong: &priceChange.CacheWriteLongRate,
	} {
		if *rate == nil {
			*rate = new(
				baselineRate.GetComponentRate(component).
					MulDiv(*priceChange.InputRate, baselineRate.GetComponentRate(catalog.ComponentInput)).
					Round(12),
			)
		}
	}
	return &priceChange
}

// getNewDefaultPlan returns the scenario's plan for days without a subscription, or nil if it has the same name as the
// baseline default.
func (r *scenarioReplay) getNewDefaultPlan() pricing.PlanVersions {
	if r.planSet.DefaultPlan.GetName() == r.scope.Config.PlanSet.DefaultPlan.GetName() {
		return nil
	}
	return r.planSet.DefaultPlan
}

// resolvePlan returns the plan of interval under the given variant of the scenario.
func (r *scenarioReplay) resolvePlan(
	account *ledger.Account,
	interval *pricing.SubscriptionInterval,
	variant int,
) pricing.PlanVersions {
	if !account.IsCustomer() {
		return interval.Plan
	}
	if cutoffDay := r.scenario.GrandfatherBefore; cutoffDay != 0 && getPlanStartDay(account, interval) < cutoffDay {
		return interval.Plan
	}
	var targetPlan pricing.PlanVersions
	for i := range r.moves {
		move := &r.moves[i]
		if move.sourcePlan == interval.Plan[0] && (move.customerIDs == nil || move.customerIDs[account.ID]) &&
			(move.variant == 0 && targetPlan == nil || move.variant != 0 && move.variant == variant) {
			targetPlan = move.targetPlan
		}
	}
	switch {
	case targetPlan != nil:
		return targetPlan
	case interval.Subscription == nil && r.getNewDefaultPlan() != nil:
		return r.planSet.DefaultPlan
	case r.replacedPlans[interval.Plan[0]] != nil:
		return r.replacedPlans[interval.Plan[0]]
	}
	return interval.Plan
}

// getPlanStartDay returns the day on which the customer joined interval's plan, including any trial.
func getPlanStartDay(account *ledger.Account, interval *pricing.SubscriptionInterval) calendar.Day {
	// Without a subscription, the interval starts at the customer's first request.
	if interval.Subscription == nil && len(account.DailyUsage) > 0 {
		return max(interval.PlanStart, account.DailyUsage[0].Day)
	}
	for i := range account.Intervals {
		trial := &account.Intervals[i]
		if trial.IsTrial && trial.Until == interval.PlanStart &&
			trial.Plan[0] == interval.Plan[0] {
			return trial.PlanStart
		}
	}
	return interval.PlanStart
}

// changesPlans reports whether the variant changes the plan of any interval that has a subscription or usage.
func (r *scenarioReplay) changesPlans(account *ledger.Account, variant int) bool {
	for i := range account.Intervals {
		interval := &account.Intervals[i]
		if r.resolvePlan(account, interval, variant)[0] != interval.Plan[0] &&
			(interval.Subscription != nil || len(account.DailyUsage.SelectRange(interval.From, interval.Until)) > 0) {
			return true
		}
	}
	return false
}

// affectsAccount reports whether the scenario, without its conditional moves, can change the account's revenue or
// cost.
func (r *scenarioReplay) affectsAccount(account *ledger.Account) bool {
	return r.changesCosts || r.growthFactor != money.One || r.scenario.OverheadPercent != nil ||
		r.changesPlans(account, 0)
}

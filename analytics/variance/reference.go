package variance

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
)

// referenceRates holds the rates of the previous period's last day. Both periods are valued at these rates, so that a
// rate change within either period is attributed to rates.
type referenceRates struct {
	*ledger.Snapshot
	previousPeriod, currentPeriod bridgePeriod
	referenceDay                  calendar.Day
	rateGroups                    []rateGroup
	// groupIndexByDimensions maps each usage dimensions index of the snapshot to an index in rateGroups.
	groupIndexByDimensions []int
	// revaluationFactors converts a cost at each day's exchange rate to the reference rate. Index 0 is the snapshot's
	// first day. It is nil if the reporting currency is USD.
	revaluationFactors []money.Amount
	// unconvertedPlans holds the plans in their own billing currencies.
	unconvertedPlans *pricing.PlanSet
}

// rateGroup identifies usage with the same rate, across all features.
type rateGroup struct {
	// rate is nil if there is no rate on referenceDay. modelKey then distinguishes the groups.
	rate     *catalog.Rate
	modelKey [3]string
	// isBilled is true if the cost comes from the logs.
	isBilled bool
}

func newReferenceRates(previousPeriod, currentPeriod bridgePeriod) *referenceRates {
	snapshot := previousPeriod.Snapshot
	reference := &referenceRates{
		Snapshot:       snapshot,
		previousPeriod: previousPeriod,
		currentPeriod:  currentPeriod,
		referenceDay:   min(snapshot.LastDay, (previousPeriod.lastMonth+1).GetFirstDay()-1),
	}
	reference.unconvertedPlans = pricing.NewPlanSet(snapshot.Config.PlanSet.Source, nil)
	indexByGroup := map[rateGroup]int{}
	for _, dimensions := range snapshot.Dimensions {
		group := rateGroup{
			rate:     snapshot.Config.Catalog.GetRate(dimensions.BuildRateQuery(reference.referenceDay)),
			isBilled: dimensions.HasBilledCost,
		}
		if group.rate == nil {
			group.modelKey = [3]string{dimensions.Provider, dimensions.Model, dimensions.Tier}
		}
		if _, ok := indexByGroup[group]; !ok {
			indexByGroup[group] = len(reference.rateGroups)
			reference.rateGroups = append(reference.rateGroups, group)
		}
		reference.groupIndexByDimensions = append(reference.groupIndexByDimensions, indexByGroup[group])
	}
	referenceUSDRate, ok := snapshot.Config.ExchangeTable.ConvertAmount(money.One, money.USD, reference.referenceDay)
	if ok &&
		snapshot.Config.Currency != money.USD {
		for day := snapshot.FirstDay; day <= snapshot.LastDay; day++ {
			factor := money.One
			dailyUSDRate, ok := snapshot.Config.ExchangeTable.ConvertAmount(money.One, money.USD, day)
			if ok &&
				dailyUSDRate.IsPositive() {
				factor = referenceUSDRate.Div(dailyUSDRate)
			}
			reference.revaluationFactors = append(reference.revaluationFactors, factor)
		}
	}
	return reference
}

// computeRevaluedCost prices a daily usage row at its own provider rate and the reference exchange rate.
func (r *referenceRates) computeRevaluedCost(dailyUsage *ledger.DailyUsage) money.Amount {
	var totals ledger.Totals
	r.AddDailyUsage(&totals, dailyUsage)
	if r.revaluationFactors == nil {
		return totals.Cost.Priced
	}
	return totals.Cost.Priced.Mul(r.revaluationFactors[dailyUsage.Day-r.FirstDay])
}

// isForeignPlan reports whether a plan bills in a foreign currency. It also accepts the results of getUnconvertedPlan.
func (r *referenceRates) isForeignPlan(plan *pricing.Plan) bool {
	return plan.HasForeignCurrency() || plan.IsDefined() && plan.Currency.NormalizeCode() != r.Config.Currency
}

// getUnconvertedPlan returns the version of a plan that bills without currency conversion.
func (r *referenceRates) getUnconvertedPlan(plan *pricing.Plan) *pricing.Plan {
	if r.isForeignPlan(plan) {
		plan, _ = r.unconvertedPlans.FindPlan(plan.Name).FindVersion(plan.EffectiveFrom)
	}
	return plan
}

// convertAtReferenceRate converts amount from the plan's currency at the reference exchange rate. Like the ledger, it
// returns 0 if the rate is missing.
func (r *referenceRates) convertAtReferenceRate(amount money.Amount, plan *pricing.Plan) money.Amount {
	if r.isForeignPlan(plan) {
		amount, _ = r.Config.ExchangeTable.ConvertAmount(amount, plan.Currency, r.referenceDay)
	}
	return amount
}

package optimize

import (
	"context"

	"tokenmargin/analytics"
	"tokenmargin/analytics/levers"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// CostLimitProposal is a cost limit that would reduce a plan's losses or free usage.
type CostLimitProposal struct {
	// Plan is the current plan with the limit added.
	Plan pricing.Plan
	// MarginGain is in addition to the levers' saving, and assumes no churn.
	MarginGain   money.Amount
	LimitedCount int
}

// FindCostLimits returns, for each of planNames, the limit with the highest margin gain after leverList. Plans with no
// positive gain are omitted.
func FindCostLimits(
	ctx context.Context,
	scope *analytics.Scope,
	leverList []levers.Lever,
	planNames []string,
) (proposals []CostLimitProposal, err error) {
	err = simulate.CatchOverflow(scope.Config.Currency, func() (err error) {
		var leverStack *levers.Stack
		if len(leverList) > 0 && len(planNames) > 0 {
			leverStack, err = levers.PrepareStack(ctx, scope, leverList)
			if err != nil {
				return err
			}
		}
		for _, planName := range planNames {
			planScope := *scope
			planScope.Plan = planName
			proposal, err := findCostLimit(&planScope, leverList, leverStack)
			if err != nil {
				return err
			}
			if proposal.MarginGain.IsPositive() {
				proposals = append(proposals, proposal)
			}
		}
		return nil
	})
	return proposals, err
}

// findCostLimit returns the best candidate limit for the scope's plan, or the zero value if none has a gain.
func findCostLimit(
	scope *analytics.Scope,
	leverList []levers.Lever,
	leverStack *levers.Stack,
) (best CostLimitProposal, err error) {
	candidates := buildLimitCandidates(scope)
	if len(candidates) == 0 {
		return best, nil
	}
	leverTrial, err := simulate.NewTrial(scope, &simulate.Scenario{Levers: leverList}, leverStack)
	if err != nil {
		return best, err
	}
	leverChange, _ := leverTrial.ComputeMarginChange()
	for _, plan := range candidates {
		trial, err := simulate.NewTrial(
			scope,
			&simulate.Scenario{Levers: leverList, Plans: []pricing.Plan{plan}},
			leverStack,
		)
		if err != nil {
			continue // The candidate cannot be replayed, for example because an exchange rate is missing.
		}
		marginChange, limitedCount := trial.ComputeMarginChange()
		marginGain := marginChange.Sub(leverChange)
		if marginGain.Known && limitedCount > 0 && best.MarginGain.Less(marginGain.Amount) {
			best = CostLimitProposal{Plan: plan, MarginGain: marginGain.Amount, LimitedCount: limitedCount}
		}
	}
	return best, nil
}

// buildLimitCandidates returns the scope's plan under each candidate limit. A free plan gets the preset's limit. A
// paid plan gets the cost that its fees cover and, if it has usage charges, also 2 and 4 times that cost.
func buildLimitCandidates(scope *analytics.Scope) (candidates []pricing.Plan) {
	versions := scope.Config.PlanSet.FindPlan(scope.Plan)
	if versions == nil {
		return nil
	}
	currentPlan := versions.GetLatest()
	periodStartPlan, _ := versions.FindVersion(max(scope.From, scope.FirstDay))
	hasOtherLimit := currentPlan.Limit != nil && currentPlan.Limit.Meter != pricing.MeterCost
	if periodStartPlan != currentPlan || !currentPlan.IsDefined() || hasOtherLimit {
		// The period has no data for newer terms, and the logs omit the requests that a limit on another meter rejected.
		return nil
	}
	if currentPlan.IsFree() {
		grid := newGrid(currentPlan, "")
		grid.fitToUsage(scope)
		return []pricing.Plan{buildLimitedFreePlan(grid)}
	}
	baseFee := currentPlan.GetMonthlyFee(0)
	seatFee := currentPlan.GetMonthlyFee(1).Sub(baseFee)
	computeBreakEvenCost := func(fee money.Amount, multiple int64) money.Amount {
		netFee := subtractPaymentFees(scope, currentPlan, fee)
		cost := netFee.MulInt(multiple).Div(scope.Config.PlanSet.ApplyOverhead(money.One))
		return cost.MulInt(100).Neg().Ceil().Neg().MulRatio(1, 100) // Round down to 2 decimals.
	}
	for _, multiple := range []int64{1, 2, 4} {
		plan := *currentPlan
		plan.EffectiveFrom = 0
		plan.Limit = &pricing.Limit{
			Meter:   pricing.MeterCost,
			Action:  pricing.ActionBlock,
			At:      computeBreakEvenCost(baseFee, multiple),
			PerSeat: computeBreakEvenCost(seatFee, multiple),
		}
		if plan.Limit.GetThreshold(1).IsPositive() && (multiple == 1 || len(plan.Usage) > 0) {
			candidates = append(candidates, plan)
		}
	}
	return candidates
}

// subtractPaymentFees returns the monthly fee net of payment fees, in the plan's currency.
func subtractPaymentFees(scope *analytics.Scope, plan *pricing.Plan, fee money.Amount) money.Amount {
	day := min(scope.Until-1, scope.LastDay)
	revenue, _ := scope.Config.ExchangeTable.ConvertAmount(fee, plan.Currency, day)
	if !revenue.IsPositive() {
		return fee
	}
	paymentFee := scope.ComputePaymentFee(new(pricing.NewNominalPeriod(plan, day)), revenue)
	return fee.MulDiv(money.Max(money.Zero, revenue.Sub(paymentFee)), revenue)
}

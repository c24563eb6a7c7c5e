package levers

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tokenmargin/analytics/hosting"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

func (l *Lever) buildHostingSetup() hosting.Setup {
	return hosting.Setup{
		GPUPrice:      l.GPUPrice,
		TokensPerHour: l.TokensPerHour,
		PromptSpeedup: l.PromptSpeedup,
		CacheSpeedup:  l.CacheSpeedup,
		Headroom:      l.Headroom, FixedMonthlyCost: l.FixedMonthlyCost, GPUCount: l.GPUCount, SkipInternal: true,
	}
}

// computeRemainingTraffic returns the tokens and cost that match lever after the stack is applied, and the part of
// that cost without a rate.
func (s *Stack) computeRemainingTraffic(lever *Lever) (tokens, cost, unratedCost money.Amount) {
	// Append the lever with a share of 0: it changes nothing but sets isAffected on its traffic.
	probeStack := &Stack{scope: s.scope, levers: append(slices.Clip(s.levers), preparedLever{Lever: *lever})}
	sums := sumAffectedUsage(probeStack, 3, func(plan string, applied *appliedUsage, sums []money.Amount) {
		for i := range applied.outputs {
			output := &applied.outputs[i]
			if output.isFixedCost || !lever.matchesPlan(plan) || !lever.matchesFeature(output.dimensions.Feature) ||
				!lever.matchesModel(output.dimensions) {
				continue
			}
			for _, field := range tokenFields {
				sums[0] = sums[0].Add(output.coefficients[field].computeDotProduct(&applied.counts))
			}
			if cost := output.cost.computeDotProduct(&applied.counts); output.usesLoggedModel() {
				sums[1] = sums[1].Add(applied.scaleToLoggedCost(cost))
				if output.rate == nil {
					sums[2] = sums[2].Add(applied.scaleToLoggedCost(cost))
				}
			} else {
				sums[1] = sums[1].Add(divideBySampleSize(cost))
			}
		}
	})
	return sums[0], sums[1], sums[2]
}

// sizeGPUs sizes GPUs on the measured hourly load, scaled to the traffic that remains after earlier levers.
func (s *Stack) sizeGPUs(ctx context.Context, lever *preparedLever) error {
	setup := lever.buildHostingSetup()
	loggedLever := s.restrictToLoggedModel(lever.Lever)
	if features := hosting.ListFeatures(s.scope.Snapshot); lever.Feature != "" {
		setup.Feature = features[slices.IndexFunc(features, lever.matchesFeature)]
	}
	setup.Model = loggedLever.Model
	tokens, cost, _ := s.computeRemainingTraffic(&lever.Lever)
	loggedTokens, loggedCost, _ := (&Stack{scope: s.scope}).computeRemainingTraffic(loggedLever)
	lever.share = money.Zero
	lever.note = "No traffic is left for GPUs."
	if !tokens.IsPositive() || !cost.IsPositive() || !loggedCost.IsPositive() {
		return nil
	}
	// A lower load is equivalent to faster GPUs, and a lower API cost to more expensive GPUs.
	scaleAndClamp := func(value, numerator, denominator money.Amount, minValue, maxValue string) money.Amount {
		if value.ToFloat64()*numerator.ToFloat64()/denominator.ToFloat64() > money.MustParse(maxValue).ToFloat64() {
			return money.MustParse(maxValue)
		}
		return money.Max(value.MulDiv(numerator, denominator), money.MustParse(minValue))
	}
	setup.TokensPerHour = scaleAndClamp(lever.TokensPerHour, loggedTokens, tokens, "1000", "1000000000000")
	costAdjustedSetup := setup
	costAdjustedSetup.GPUPrice = scaleAndClamp(lever.GPUPrice, loggedCost, cost, "0.001", "1000000")
	costAdjustedSetup.FixedMonthlyCost = scaleAndClamp(lever.FixedMonthlyCost, loggedCost, cost, "0", "1000000000000")
	scope := s.narrowToLeverPlan(&lever.Lever)
	optimalSizing, err := hosting.ComputeSizing(ctx, scope, costAdjustedSetup)
	if err != nil {
		return err
	}
	setup.GPUCount = cmp.Or(optimalSizing.GPUCount, 1)
	sizing, err := hosting.ComputeSizing(ctx, scope, setup)
	assumptionsText := fmt.Sprintf(
		"%s an hour and %s tokens an hour",
		scope.Config.Currency.FormatAmount(lever.GPUPrice),
		money.GroupThousands(lever.TokensPerHour.String()),
	)
	switch {
	case err != nil:
		return err
	case !sizing.CostShare.IsPositive():
		lever.basis = Unmeasured
		lever.note = "The logs hold only sums, which have no hourly load. Send single requests."
	case optimalSizing.GPUCount == 0:
		lever.note = "At " + assumptionsText + ", no GPU pays for itself on your hourly load."
	default:
		lever.share = sizing.CostShare
		lever.costPerToken = sizing.SelfHostedCost.Div(money.Max(money.One, tokens.Mul(sizing.CostShare)))
		lever.note = fmt.Sprintf(
			"At %s, %s for %s would serve %s of the tokens in your hourly load.",
			assumptionsText,
			report.FormatPlural(sizing.GPUCount, "GPU"),
			scope.Config.Currency.FormatRounded(sizing.SelfHostedCost),
			report.FormatPercent(sizing.SelfHostedShare),
		)
	}
	return nil
}

package levers

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// Applier applies a Stack to daily usage. It is not safe for concurrent use.
type Applier struct {
	stack        *Stack
	effectsByKey map[effectKey]*effectCache
	usageParts   []UsagePart
}

type effectKey struct {
	plan       string
	dimensions *ledger.UsageDimensions
}

// effectCache holds one effect for each set of rates encountered for an effectKey.
type effectCache struct {
	effects     []*stackEffect
	effectByDay map[calendar.Day]*stackEffect
}

// NewApplier returns an applier for the stack.
func (s *Stack) NewApplier() *Applier {
	return &Applier{stack: s, effectsByKey: map[effectKey]*effectCache{}}
}

func (a *Applier) getEffect(
	plan string,
	dimensions *ledger.UsageDimensions,
	day calendar.Day,
	rate *catalog.Rate,
) *stackEffect {
	cache := a.effectsByKey[effectKey{plan: plan, dimensions: dimensions}]
	if cache == nil {
		cache = &effectCache{effectByDay: map[calendar.Day]*stackEffect{}}
		a.effectsByKey[effectKey{plan: plan, dimensions: dimensions}] = cache
	}
search:
	for _, effect := range cache.effects {
		if effect.rate != rate {
			continue
		} else if len(effect.alternativeOffers) == 0 || cache.effectByDay[day] == effect {
			return effect
		}
		for _, offer := range effect.alternativeOffers {
			if a.stack.getOfferRate(offer, dimensions, day) != offer.rate {
				continue search
			}
		}
		cache.effectByDay[day] = effect
		return effect
	}
	cache.effects = append(cache.effects, a.stack.newEffect(plan, dimensions, day, rate))
	return cache.effects[len(cache.effects)-1]
}

// appliedUsage is one daily usage record with the effect that applies to it.
type appliedUsage struct {
	*stackEffect
	counts usage.Counts
	// reportedCost is the logged cost, if it applies. It is scaled in proportion to calculatedCost.
	reportedCost, calculatedCost money.Amount
}

// prepareUsage fills result and reports whether any lever changes the usage. It returns false if the cost is unknown,
// or is 0 because the request failed or hit a gateway cache.
func (a *Applier) prepareUsage(
	plan string,
	dailyUsage *ledger.DailyUsage,
	dimensions *ledger.UsageDimensions,
	rate *catalog.Rate,
	result *appliedUsage,
) bool {
	costSource := dimensions.GetCostSource(rate)
	if costSource == ledger.CostUnknown {
		return false
	}
	result.stackEffect = a.getEffect(plan, dimensions, dailyUsage.Day, rate)
	if !result.isAffected {
		return false
	}
	result.counts = dailyUsage.GetCounts()
	result.reportedCost = money.Zero
	if costSource == ledger.CostFromRate {
		return true
	}
	result.reportedCost = dailyUsage.GetLoggedCost(costSource)
	result.calculatedCost = result.costsByStep[0].loggedModel.computeDotProduct(&result.counts)
	return result.reportedCost.IsPositive() && result.calculatedCost.IsPositive()
}

// scaleToLoggedCost converts sampleCost, a calculated cost on the logged model multiplied by sampleSize, to the cost
// that would be billed.
func (u *appliedUsage) scaleToLoggedCost(sampleCost money.Amount) money.Amount {
	if u.reportedCost.IsZero() {
		return divideBySampleSize(sampleCost)
	}
	return u.reportedCost.MulDiv(sampleCost, u.calculatedCost)
}

// computeCostAfter returns the cost after the first leverCount levers.
func (u *appliedUsage) computeCostAfter(leverCount int) money.Amount {
	step := &u.costsByStep[leverCount]
	return u.scaleToLoggedCost(step.loggedModel.computeDotProduct(&u.counts)).
		Add(divideBySampleSize(step.otherModels.computeDotProduct(&u.counts)))
}

// UsagePart is one part of a daily usage record after all levers.
type UsagePart struct {
	// Line identifies the model and tier that serve the part. Rate may be nil.
	Line *ledger.UsageDimensions
	Rate *catalog.Rate
	// Counts is rounded to integers. Cost is computed from the unrounded counts.
	Counts usage.Counts
	Cost   money.Amount
	// IsFixedCost is true if no provider serves the part, so price changes and model swaps do not affect Cost.
	IsFixedCost bool
	// IsDiscarded is true if the part adds cost but does not count as the customer's requests or tokens.
	IsDiscarded bool
}

// ApplyLevers returns the parts of dailyUsage on the baseline plan after all levers, or nil if it is unchanged. The
// slice is valid until the next call. The costs sum to those of Stack.BuildSteps.
func (a *Applier) ApplyLevers(
	plan string,
	dailyUsage *ledger.DailyUsage,
	dimensions *ledger.UsageDimensions,
	rate *catalog.Rate,
) []UsagePart {
	var applied appliedUsage
	if !a.prepareUsage(plan, dailyUsage, dimensions, rate, &applied) {
		return nil
	}
	// A hash-based rounding offset distributes fractional requests without bias and preserves the total count.
	hash := (uint64(applied.counts.GetTotalTokens()) + uint64(dailyUsage.Day)) * 0x9e3779b97f4a7c15
	cumulativeRequests := money.One.MulRatio(int64(hash>>54)*2+1, 2048)
	var loggedModelCost, scaledCost money.Amount
	a.usageParts = a.usageParts[:0]
	for i := range applied.outputs {
		output := &applied.outputs[i]
		part := UsagePart{
			Line:        output.dimensions,
			Rate:        output.rate,
			Cost:        output.cost.computeDotProduct(&applied.counts),
			IsFixedCost: output.isFixedCost,
			IsDiscarded: output.isDiscarded,
		}
		if output.usesLoggedModel() {
			previousCost := scaledCost
			loggedModelCost = loggedModelCost.Add(part.Cost)
			scaledCost = applied.scaleToLoggedCost(loggedModelCost)
			part.Cost = scaledCost.Sub(previousCost)
		} else {
			part.Cost = divideBySampleSize(part.Cost)
		}
		for _, field := range output.fields {
			switch count := output.coefficients[field].computeDotProduct(&applied.counts); {
			case count.IsZero():
			case field == usage.Requests && !output.isDiscarded:
				part.Counts[field] = cumulativeRequests.Add(count).ToInt64() - cumulativeRequests.ToInt64()
				cumulativeRequests = cumulativeRequests.Add(count)
			default:
				part.Counts[field] = count.Add(roundingOffset).ToInt64()
			}
		}
		a.usageParts = append(a.usageParts, part)
	}
	return a.usageParts
}

var roundingOffset = money.One.MulRatio(1, 2)

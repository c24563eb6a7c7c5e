package variance

import "tokenmargin/internal/money"

// bridgeStep identifies one cause of a margin change.
type bridgeStep int

// Bridge steps, in substitution order.
const (
	calendarStep bridgeStep = iota
	newCustomersStep
	lostCustomersStep
	freeTierStep
	usageStep
	modelMixStep
	providerRatesStep
	cacheStep
	planMixStep
	priceChangeStep
	exchangeRatesStep
	otherCOGSStep
	restatementStep
	stepCount
)

// stepKeys holds the key of each step in reports and in the glossary.
var stepKeys = [stepCount]string{
	"calendar", "new_customers", "lost_customers", "free_tier", "usage_per_customer", "model_mix", "provider_rates",
	"cache", "plan_mix", "price", "exchange_rates", "other_cogs", "restatement",
}

// revenueAndCOGS holds revenue and COGS amounts, or a change in them.
type revenueAndCOGS struct{ revenue, cogs money.Amount }

func (s revenueAndCOGS) addAmounts(other revenueAndCOGS) revenueAndCOGS {
	return revenueAndCOGS{revenue: s.revenue.Add(other.revenue), cogs: s.cogs.Add(other.cogs)}
}
func (s revenueAndCOGS) subtractAmounts(other revenueAndCOGS) revenueAndCOGS {
	return revenueAndCOGS{revenue: s.revenue.Sub(other.revenue), cogs: s.cogs.Sub(other.cogs)}
}
func (s revenueAndCOGS) getMargin() money.Amount { return s.revenue.Sub(s.cogs) }

func (s revenueAndCOGS) scaleAmounts(numerator, denominator int64) revenueAndCOGS {
	return revenueAndCOGS{
		revenue: s.revenue.MulRatio(numerator, denominator),
		cogs:    s.cogs.MulRatio(numerator, denominator),
	}
}

// stepDeltas holds the change attributed to each step.
type stepDeltas [stepCount]revenueAndCOGS

func (d *stepDeltas) addDelta(step bridgeStep, delta revenueAndCOGS) {
	d[step] = d[step].addAmounts(delta)
}

// findLargestStep returns the step with the largest absolute value of getMetric.
func (d *stepDeltas) findLargestStep(getMetric func(revenueAndCOGS) money.Amount) (largestStep bridgeStep) {
	for step := range stepCount {
		if getMetric(d[largestStep]).Abs().Less(getMetric(d[step]).Abs()) {
			largestStep = step
		}
	}
	return largestStep
}

// reallocateRoundingErrors moves division remainders to the largest step, so that an unchanged step is exactly 0 and the
// sum is preserved.
func (d *stepDeltas) reallocateRoundingErrors(previousFigures, currentFigures revenueAndCOGS) {
	absorbForMetric := func(getMetric func(*revenueAndCOGS) *money.Amount) {
		epsilon := getMetric(&previousFigures).Abs().Add(getMetric(&currentFigures).Abs()).MulRatio(1, 1e10)
		largestAmount := getMetric(
			&d[d.findLargestStep(func(delta revenueAndCOGS) money.Amount { return *getMetric(&delta) })],
		)
		for step := range d {
			if amount := getMetric(&d[step]); amount != largestAmount && amount.Abs().Less(epsilon) {
				*largestAmount = largestAmount.Add(*amount)
				*amount = money.Zero
			}
		}
	}
	absorbForMetric(func(delta *revenueAndCOGS) *money.Amount { return &delta.revenue })
	absorbForMetric(func(delta *revenueAndCOGS) *money.Amount { return &delta.cogs })
}

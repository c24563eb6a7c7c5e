package optimize

import (
	"math"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// PricingParams holds the four values that the optimizer varies. On a plan with a seat fee, Fee, Allowance and Limit
// are per seat. Amounts are in the plan's currency.
type PricingParams struct {
	Fee money.Amount `json:"fee"`
	// Allowance and Overage apply to the search grid's meter. An Overage of 0 means no charge.
	Allowance money.Amount `json:"allowance" kind:"quantity"`
	Overage   money.Amount `json:"overage" kind:"rate" zero:"none"`
	// Limit applies to request cost. 0 keeps the plan's existing limit, if any.
	Limit money.Amount `json:"limit" label:"New limit" zero:"none"`
}

// searchGrid holds the candidate pricing values for one plan.
type searchGrid struct {
	plan *pricing.Plan
	// chargeIndex is the index in plan.Usage of the varied charge, or len(plan.Usage) if a charge is added.
	chargeIndex    int
	meter          pricing.Meter
	unitSize       int64
	downshiftModel string
	baselineParams PricingParams

	// getUsagePercentile and getCostPercentile return percentiles over billing cycles. unitCOGS is the COGS of
	// unitSize units.
	getUsagePercentile, getCostPercentile func(percentile float64) float64
	unitCOGS                              float64

	fees, allowances, overages, limits []money.Amount
}

// Candidate values: per-cycle percentiles for allowances and limits, multiples of unitCOGS for overage prices, and
// multiples of the baseline fee.
var (
	allowancePercentiles = []float64{50, 75, 85, 90, 95, 96, 97, 98, 98.5, 99, 99.4, 99.7}
	limitPercentiles     = []float64{90, 95, 97, 98, 99, 99.7}
	overageMarkups       = []float64{1, 1.5, 2, 3, 4}
	feeMultiples         = []float64{0.7, 0.8, 0.9, 0.95, 1.05, 1.1, 1.2, 1.25, 1.35, 1.5, 1.75, 2}
)

func newGrid(plan *pricing.Plan, downshiftModel string) *searchGrid {
	grid := &searchGrid{plan: plan, downshiftModel: downshiftModel, meter: pricing.MeterTokens, unitSize: 1_000_000}
	grid.baselineParams.Fee = *grid.getFeeField(plan)
	grid.chargeIndex = slices.IndexFunc(plan.Usage, func(charge pricing.Charge) bool {
		return len(charge.Tiers)+len(charge.Models) == 0
	})
	if grid.chargeIndex < 0 {
		grid.chargeIndex = len(plan.Usage)
		return grid
	}
	charge := &plan.Usage[grid.chargeIndex]
	grid.meter = charge.Meter
	grid.unitSize = charge.GetUnitSize()
	grid.baselineParams.Allowance = *grid.getAllowanceField(charge)
	grid.baselineParams.Overage = charge.Price
	return grid
}

// getFeeField returns a pointer to the varied fee: the first non-zero one, or MonthlyFee.
func (g *searchGrid) getFeeField(plan *pricing.Plan) *money.Amount {
	for _, fee := range []*money.Amount{&plan.SeatFee, &plan.AnnualSeatFee, &plan.MonthlyFee, &plan.AnnualFee} {
		if !fee.IsZero() {
			return fee
		}
	}
	return &plan.MonthlyFee
}

func (g *searchGrid) getAllowanceField(charge *pricing.Charge) *money.Amount {
	if g.plan.IsPerSeat() {
		return &charge.IncludedPerSeat
	}
	return &charge.Included
}

// buildPlan returns a copy of the plan with the given PricingParams applied.
func (g *searchGrid) buildPlan(pricingParams PricingParams) pricing.Plan {
	plan := *g.plan
	plan.EffectiveFrom = 0
	plan.Usage = slices.Clone(plan.Usage)
	*g.getFeeField(&plan) = pricingParams.Fee
	if g.chargeIndex == len(plan.Usage) && pricingParams.Overage.IsPositive() {
		plan.Usage = append(plan.Usage, pricing.Charge{Meter: g.meter, Per: g.unitSize})
	}
	if g.chargeIndex < len(plan.Usage) {
		charge := &plan.Usage[g.chargeIndex]
		*g.getAllowanceField(charge) = pricingParams.Allowance
		charge.Price = pricingParams.Overage
	}
	if pricingParams.Limit.IsPositive() {
		plan.Limit = &pricing.Limit{Meter: pricing.MeterCost, At: pricingParams.Limit, Action: pricing.ActionBlock}
		if g.plan.IsPerSeat() {
			plan.Limit.At = money.Zero
			plan.Limit.PerSeat = pricingParams.Limit
		}
		if g.downshiftModel != "" {
			plan.Limit.Action = pricing.ActionDownshift
			plan.Limit.To = g.downshiftModel
		}
	}
	return plan
}

// fitToUsage derives the candidate values from the actual usage of the plan's customers.
func (g *searchGrid) fitToUsage(scope *analytics.Scope) {
	var usageByCycle, costByCycle []float64
	var totalUsage, totalCOGS money.Amount
	for _, account := range scope.Accounts {
		statement := &ledger.Statement{
			Snapshot:   scope.Snapshot,
			PlanSet:    scope.Config.PlanSet,
			Entries:    account.RestatedEntries,
			DailyUsage: account.DailyUsage,
		}
		var previousEntry *ledger.Entry
		for i := range account.RestatedEntries {
			entry := &account.RestatedEntries[i]
			if !scope.CoversEntry(entry) {
				continue
			}
			if previousEntry == nil || !entry.IsSameCycle(&previousEntry.Period) {
				usageByCycle = append(usageByCycle, 0)
				costByCycle = append(costByCycle, 0)
			}
			seatCount := 1.0
			entryUsage := g.plan.MeasureUsage(statement, i, g.meter, pricing.ModelSelector{})
			if g.plan.IsPerSeat() {
				seatCount = float64(max(1, entry.Interval.GetSeatCount()))
			}
			usageByCycle[len(usageByCycle)-1] += entryUsage.ToFloat64() / seatCount
			entryCost := g.plan.ConvertToPlanCurrency(entry.Cost.Priced, &entry.Period)
			costByCycle[len(costByCycle)-1] += entryCost.ToFloat64() / seatCount
			totalUsage = totalUsage.Add(entryUsage)
			totalCOGS = totalCOGS.Add(g.plan.ConvertToPlanCurrency(entry.COGS, &entry.Period))
			previousEntry = entry
		}
	}
	g.fees = buildCandidateValues(g.baselineParams.Fee, feeMultiples, func(multiple float64) float64 {
		return multiple * g.baselineParams.Fee.ToFloat64()
	})
	g.getUsagePercentile = newPercentileFunc(usageByCycle)
	g.getCostPercentile = newPercentileFunc(costByCycle)
	g.unitCOGS = totalCOGS.ToFloat64() / totalUsage.ToFloat64() * float64(g.unitSize)
	g.allowances = buildCandidateValues(g.baselineParams.Allowance, allowancePercentiles, g.getUsagePercentile)
	g.limits = buildCandidateValues(money.Zero, limitPercentiles, g.getCostPercentile)
	g.overages = buildCandidateValues(
		g.baselineParams.Overage,
		overageMarkups,
		func(markup float64) float64 { return markup * g.unitCOGS },
	)
}

func newPercentileFunc(values []float64) func(float64) float64 {
	slices.Sort(values)
	return func(percentile float64) float64 {
		return values[max(0, int(math.Ceil(percentile/100*float64(len(values))))-1)]
	}
}

// buildCandidateValues returns baselineValue followed by the distinct, positive, rounded results of computeValue for
// inputs.
func buildCandidateValues(
	baselineValue money.Amount,
	inputs []float64,
	computeValue func(float64) float64,
) []money.Amount {
	values := []money.Amount{baselineValue}
	for _, input := range inputs {
		roundedValue := roundUpToTwoDigits(computeValue(input))
		if roundedValue.IsPositive() && !slices.Contains(values, roundedValue) {
			values = append(values, roundedValue)
		}
	}
	return values
}

// roundUpToTwoDigits rounds value up to two significant digits. It returns 0 for NaN or a value outside [1e-9, 1e12].
func roundUpToTwoDigits(value float64) money.Amount {
	if math.IsNaN(value) || value < 1e-9 || value > 1e12 {
		return money.Zero
	}
	exponent := int(math.Floor(math.Log10(value))) - 1
	digits := money.NewFromInt(int64(math.Ceil(value/math.Pow10(exponent) - 1e-9)))
	if exponent < 0 {
		return digits.MulRatio(1, int64(math.Pow10(-exponent)))
	}
	return digits.MulInt(int64(math.Pow10(exponent)))
}

// listChargeCandidates returns every combination of allowance and overage at the baseline fee and limit, starting with
// the baseline.
func (g *searchGrid) listChargeCandidates() (candidates []PricingParams) {
	for _, overage := range g.overages {
		for i, allowance := range g.allowances {
			if i == 0 || overage.IsPositive() {
				candidates = append(candidates, PricingParams{
					Fee:       g.baselineParams.Fee,
					Allowance: allowance,
					Overage:   overage,
				})
			}
		}
	}
	return candidates
}

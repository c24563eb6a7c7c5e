package pricing

import "tokenmargin/internal/money"

// UsageSource provides the usage in each of a sequence of periods.
type UsageSource interface {
	GetPeriod(i int) *Period
	// MeasureUsage is never called with MeterCredits. It returns MeterCost in the reporting currency.
	MeasureUsage(i int, meter Meter, models ModelSelector) money.Amount
}

// Account is one customer's periods in chronological order, with their usage.
type Account interface {
	Len() int
	UsageSource
	// SetRevenue receives the computed revenue of period i.
	SetRevenue(i int, revenue money.Amount)
}

// MaxCharge caps a period's fees and a cycle's usage charge. It is far above any real bill, and low enough that sums
// over all customers do not overflow.
var MaxCharge = money.NewFromInt(1_000_000_000_000)

// ComputeRevenue computes each period's revenue: its prorated fees plus the increase in the cycle's usage charge. It
// applies allowance, rate, minimum and discount in that order. Revenue is in the reporting currency; a period without
// an exchange rate is marked unconverted. It reports whether any charge was capped at MaxCharge.
func ComputeRevenue(account Account) (isCapped bool) {
	var buffer [8]money.Amount
	var cycleUsage []money.Amount
	var cycleCharge money.Amount
	var previousPeriod *Period
	cycleStartIndex := 0
	for i := range account.Len() {
		period := account.GetPeriod(i)
		if period.Plan.conversion != nil {
			period.markUnconverted()
		}
		plan := period.Plan
		isNewCycle := previousPeriod == nil || !period.IsSameCycle(previousPeriod)
		if isNewCycle {
			cycleStartIndex = i
		}
		revenue := period.GetFees()
		if MaxCharge.Less(revenue) {
			revenue = MaxCharge
			isCapped = true
		}
		if len(plan.Usage) > 0 && !period.Interval.IsTrial {
			if isNewCycle || plan != previousPeriod.Plan {
				// A new plan version inherits the cycle's usage so far, and charges only for additional usage.
				cycleUsage = append(buffer[:0], make([]money.Amount, len(plan.Usage))...)
				cycleCharge = money.Zero
				for earlierIndex := cycleStartIndex; earlierIndex < i; earlierIndex++ {
					cycleCharge = period.accumulateUsageCharge(account, earlierIndex, cycleUsage)
				}
			}
			previousCharge := cycleCharge
			cycleCharge = period.accumulateUsageCharge(account, i, cycleUsage)
			convertedCharge := money.Min(period.convertToReportingCurrency(cycleCharge), MaxCharge)
			convertedPreviousCharge := money.Min(period.convertToReportingCurrency(previousCharge), MaxCharge)
			revenue = revenue.Add(period.applyDiscount(convertedCharge.Sub(convertedPreviousCharge)))
			isCapped = isCapped || cycleCharge == MaxCharge || convertedCharge == MaxCharge
		}
		account.SetRevenue(i, revenue)
		previousPeriod = period
	}
	return isCapped
}

// GetFees returns the period's prorated fixed fees in the reporting currency.
func (p *Period) GetFees() money.Amount {
	if p.Interval.IsTrial {
		return money.Zero
	}
	fee, annualFee := p.Plan.computeFees(p.Interval.GetSeatCount())
	if !annualFee.IsZero() {
		// The twelfths are differences of cumulative totals, so they sum exactly to annualFee.
		month := int64(p.CycleFrom.GetMonth() % 12)
		fee = fee.Add(annualFee.MulRatio(month+1, 12).Sub(annualFee.MulRatio(month, 12)))
	}
	if subscription := p.Interval.Subscription; subscription != nil && subscription.CustomFee != nil {
		fee = *subscription.CustomFee
	}
	fee = fee.Add(p.Plan.Minimum)
	if fee.IsZero() {
		return fee
	}
	return p.ProrateAmount(p.convertToReportingCurrency(p.applyDiscount(fee)))
}

// GetMonthlyFee returns the list price per month of a subscription with seatCount seats, in the plan's currency. It
// includes a twelfth of the annual fees, and excludes Minimum.
func (p *Plan) GetMonthlyFee(seatCount int64) money.Amount {
	monthlyFee, annualFee := p.computeFees(seatCount)
	return monthlyFee.Add(annualFee.MulRatio(1, 12))
}

func (p *Plan) computeFees(seatCount int64) (monthlyFee, annualFee money.Amount) {
	monthlyFee = p.MonthlyFee.Add(p.SeatFee.MulInt(seatCount))
	annualFee = p.AnnualFee.Add(p.AnnualSeatFee.MulInt(seatCount))
	return monthlyFee, annualFee
}

// ProrateAmount returns the period's share of an amount per cycle. Shares are differences of cumulative totals, so they
// sum exactly to amount.
func (p *Period) ProrateAmount(amount money.Amount) money.Amount {
	cycleDays := int64(p.CycleDays)
	accruedBefore := amount.MulRatio(int64(p.From-p.CycleFrom), cycleDays)
	return amount.MulRatio(int64(p.Until-p.CycleFrom), cycleDays).Sub(accruedBefore)
}

func (p *Period) applyDiscount(amount money.Amount) money.Amount {
	if subscription := p.Interval.Subscription; subscription != nil && !subscription.DiscountPercent.IsZero() {
		return amount.Sub(amount.Mul(subscription.DiscountPercent.MulRatio(1, 100)))
	}
	return amount
}

// accumulateUsageCharge adds the usage of period i to cycleUsage, and returns the cycle's usage charge above the
// minimum, which GetFees already includes.
func (p *Period) accumulateUsageCharge(account Account, i int, cycleUsage []money.Amount) (total money.Amount) {
	for chargeIndex := range p.Plan.Usage {
		charge := &p.Plan.Usage[chargeIndex]
		quantity := p.Plan.MeasureUsage(account, i, charge.Meter, charge.modelSelector)
		cycleUsage[chargeIndex] = cycleUsage[chargeIndex].Add(quantity)
		// The quantity has saturated, so its true value is unknown.
		if !cycleUsage[chargeIndex].Less(saturatedAmount) && charge.HasPrice() {
			total = total.Add(saturatedAmount)
		} else if overage := cycleUsage[chargeIndex].Sub(p.GetAllowance(charge)); overage.IsPositive() {
			total = total.Add(charge.priceOverage(overage))
		}
	}
	if !p.Plan.Minimum.IsZero() {
		total = money.Max(money.Zero, total.Sub(p.Plan.Minimum.MulRatio(int64(p.CoveredDays), int64(p.CycleDays))))
	}
	return money.Min(total, MaxCharge)
}

// GetAllowance returns the charge's included quantity for the period's cycle, prorated by covered days.
func (p *Period) GetAllowance(charge *Charge) money.Amount {
	if charge.IncludedPerSeat.IsZero() {
		return charge.Included.MulRatio(int64(p.CoveredDays), int64(p.CycleDays))
	}
	return charge.Included.MulInt(int64(p.CoveredDays)).
		Add(charge.IncludedPerSeat.MulInt(p.SeatDays)).
		MulRatio(1, int64(p.CycleDays))
}

// MeasureUsage returns the value of meter in period i. Credits use this plan's weights, and cost is in the plan's
// currency.
func (p *Plan) MeasureUsage(source UsageSource, i int, meter Meter, models ModelSelector) money.Amount {
	return p.measureUsage(source.GetPeriod(i), meter, models, func(meter Meter, models ModelSelector) money.Amount {
		return source.MeasureUsage(i, meter, models)
	})
}

func (p *Plan) measureUsage(
	period *Period,
	meter Meter,
	models ModelSelector,
	readMeter func(Meter, ModelSelector) money.Amount,
) money.Amount {
	if meter == MeterCost {
		return p.ConvertToPlanCurrency(readMeter(meter, models), period)
	}
	if meter != MeterCredits {
		return readMeter(meter, models)
	}
	var credits money.Amount
	for i := range p.Credits {
		weight := &p.Credits[i]
		quantity := p.measureUsage(period, weight.Meter, weight.modelSelector, readMeter)
		credits = credits.Add(computePrice(quantity, weight.Credits, weight.Per))
	}
	return money.Min(credits, saturatedAmount)
}

// priceOverage returns the charge for overage, the usage above the allowance.
func (c *Charge) priceOverage(overage money.Amount) (total money.Amount) {
	if unitSize := c.GetUnitSize(); c.Packs {
		packCount := overage.MulRatio(1, unitSize).Ceil()
		if packCount.MulInt(unitSize).Less(overage) { // MulRatio truncated the remainder.
			packCount = packCount.Add(money.One)
		}
		overage = packCount.MulInt(unitSize)
	}
	if len(c.Tiers) == 0 {
		return computePrice(overage, c.Price, c.Per)
	}
	var tierStart money.Amount
	for _, tier := range c.Tiers {
		if tier.UpTo.IsZero() || !tier.UpTo.Less(overage) {
			if c.TierMode == VolumeTiers {
				return computePrice(overage, tier.Price, c.Per)
			}
			return total.Add(computePrice(overage.Sub(tierStart), tier.Price, c.Per))
		}
		total = total.Add(computePrice(tier.UpTo.Sub(tierStart), tier.Price, c.Per))
		tierStart = tier.UpTo
	}
	return total
}

// saturatedAmount replaces any product at or above saturationLimit. Summing it over every tier of every charge does
// not overflow money.Amount.
var saturatedAmount = money.NewFromInt(saturationLimit)

const saturationLimit = 4e15

func computePrice(quantity, price money.Amount, unitSize int64) money.Amount {
	unitSize = max(unitSize, 1)
	switch product := quantity.ToFloat64() * price.ToFloat64(); {
	case product < saturationLimit:
		return quantity.Mul(price).MulRatio(1, unitSize)
	case product < saturationLimit*float64(unitSize):
		return quantity.MulDiv(price, money.NewFromInt(unitSize))
	}
	return saturatedAmount
}

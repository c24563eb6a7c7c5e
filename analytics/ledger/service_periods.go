package ledger

import (
	"cmp"
	"slices"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// assignServicePeriods assigns a service period to each invoice line without one, and records invoiceBoundaries so
// that each entry is either fully covered by a line or not at all.
func (a *Account) assignServicePeriods() {
	for i := 0; i < len(a.RevenueLines); i++ {
		if a.RevenueLines[i].RenewalDay != 0 {
			a.splitRenewal(i)
		}
		revenueLine := &a.RevenueLines[i]
		if revenueLine.IsUndated && revenueLine.Type != billing.LineTypeOneOff {
			a.assignBillingCycle(revenueLine)
		}
		if revenueLine.Type != billing.LineTypeOneOff {
			a.invoiceBoundaries = append(a.invoiceBoundaries, revenueLine.From, revenueLine.Until)
		}
	}
	slices.SortStableFunc(a.RevenueLines, func(a, b billing.RevenueLine) int { return cmp.Compare(a.From, b.From) })
	slices.Sort(a.invoiceBoundaries)
	a.invoiceBoundaries = slices.Compact(a.invoiceBoundaries)
}

// splitRenewal splits a renewal total into the new cycle's fee, as defined by the plan, and an arrears line for the
// preceding days. Spreading the total evenly would give the newest cycle only half its fee. If the fee is unknown, the
// whole total is assigned to the new cycle.
func (a *Account) splitRenewal(lineIndex int) {
	revenueLine := &a.RevenueLines[lineIndex]
	from := revenueLine.From
	renewalDay := revenueLine.RenewalDay
	isFeeKnown := !revenueLine.IsUnconverted
	revenueLine.From = renewalDay
	revenueLine.RenewalDay = 0
	var fee money.Amount
	pricing.ForEachPeriod(
		a.Intervals,
		renewalDay,
		min(revenueLine.Until, renewalDay+5*366),
		func(period pricing.Period) {
			fee = fee.Add(period.GetFees())
			isFeeKnown = isFeeKnown && period.Interval.Subscription != nil && period.Plan.IsDefined()
		},
	)
	if !isFeeKnown {
		return
	}
	// A total below the fee includes a discount or a downgrade credit. Only a credit can make it negative.
	if revenueLine.Status == billing.StatusVoid {
		fee = money.Zero
	} else if revenueLine.Billed.Less(fee) && !revenueLine.Billed.IsNegative() {
		fee = money.Min(fee, revenueLine.Billed.Add(a.computeMaxCredit(from, renewalDay)))
	}
	advanceLine, arrearsLine := revenueLine.SplitByAmount(fee)
	advanceLine.Type = billing.LineTypeFee
	arrearsLine.Type = billing.LineTypeUsage
	arrearsLine.From = from
	arrearsLine.Until = renewalDay
	period := a.findPeriod(from)
	if period.CycleFrom < from &&
		(len(period.Plan.Usage) == 0 || arrearsLine.Billed.IsNegative()) {
		arrearsLine.Type = billing.LineTypeFee
	}
	*revenueLine = advanceLine
	a.RevenueLines = append(a.RevenueLines, arrearsLine)
}

// computeMaxCredit returns the maximum credit that a renewal can include for the days [from, renewalDay): the prorated
// decrease from the previous fee, modelled or invoiced, to the new cycle's fee.
func (a *Account) computeMaxCredit(from, renewalDay calendar.Day) money.Amount {
	previousPeriod := a.findPeriod(from)
	renewedPeriod := a.findPeriod(renewalDay)
	getCycleFee := func(period pricing.Period) money.Amount { return period.GetFees().MulInt(int64(period.CycleDays)) }
	cycleDays := int64(previousPeriod.CycleDays)
	var modelledFee, invoicedFee money.Amount
	if previousPeriod.CycleFrom < from { // A period that starts mid-cycle is a proration.
		previousPeriod = a.findPeriod(from - 1)
		for i := range a.RevenueLines {
			revenueLine := &a.RevenueLines[i]
			hasFee := revenueLine.Type == billing.LineTypeFee || revenueLine.Type == billing.LineTypeCombined
			if hasFee && revenueLine.From < from && revenueLine.Until == renewalDay {
				serviceDays := int64(revenueLine.Until - revenueLine.From)
				invoicedFee = invoicedFee.Add(revenueLine.Billed.MulRatio(cycleDays, serviceDays))
			}
		}
	}
	// Otherwise only an exchange rate can differ.
	if previousPeriod.Plan != renewedPeriod.Plan || previousPeriod.Interval != renewedPeriod.Interval {
		modelledFee = getCycleFee(previousPeriod)
	}
	feeDecrease := money.Max(modelledFee, invoicedFee).Sub(getCycleFee(renewedPeriod)).Round(9)
	// Add one day, because prorations are computed per second.
	return money.Max(money.Zero, feeDecrease).MulRatio(int64(renewalDay-from)+1, cycleDays)
}

func (a *Account) findPeriod(day calendar.Day) (period pricing.Period) {
	pricing.ForEachPeriod(a.Intervals, day, day+1, func(p pricing.Period) { period = p })
	return period
}

// assignBillingCycle sets a line's service period to the billing cycle in which it was issued, or to the previous
// cycle for a usage line. Without a paid plan, the line is recognized on its issue day.
func (a *Account) assignBillingCycle(revenueLine *billing.RevenueLine) {
	day := revenueLine.From
	part := revenueLine.Type
	revenueLine.Type = billing.LineTypeOneOff
	if part == billing.LineTypeUsage {
		day--
	}
	pricing.ForEachPeriod(a.Intervals, day, day+1, func(period pricing.Period) {
		if period.Interval.Subscription == nil || period.IsFree() {
			return
		}
		revenueLine.Type = part
		revenueLine.From = max(period.CycleFrom, period.Interval.PlanStart)
		revenueLine.Until = period.CycleFrom + calendar.Day(period.CycleDays)
		// An amount above 6 monthly fees is an annual invoice; a smaller one is monthly overage.
		isAnnualInvoice := period.Plan.IsAnnual() &&
			period.GetFees().MulInt(6*int64(period.CycleDays)).Less(revenueLine.Billed)
		if isAnnualInvoice &&
			part != billing.LineTypeUsage {
			revenueLine.Type = billing.LineTypeFee
			revenueLine.Until = (period.CycleFrom.GetMonth() + 12).GetNthDay(period.Interval.AnchorDay)
		} else if period.Plan.IsAnnual() {
			revenueLine.Type = billing.LineTypeUsage
		}
	})
}

func (a *Account) hasRevenueLineInRange(from, until calendar.Day) bool {
	return slices.ContainsFunc(a.RevenueLines, func(revenueLine billing.RevenueLine) bool {
		return revenueLine.From < until && revenueLine.Until > from
	})
}

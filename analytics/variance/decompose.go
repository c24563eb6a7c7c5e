package variance

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// accountDecomposer decomposes an account's change between two periods into bridge steps. Each worker has its own.
type accountDecomposer struct {
	*referenceRates
	deltas            stepDeltas
	previous, current accountPeriodTotals
	costCalculator    costDecomposer
	revenueCalculator revenueRecalculator
}

// accountPeriodTotals holds the totals of one account in one period.
type accountPeriodTotals struct {
	// reportedTotals uses the closed figures that other reports show. The other fields use current data.
	reportedTotals       analytics.MarginTotals
	paidPart, unpaidPart entryGroup
	// nonRequestCOGS holds payment fees and shared costs.
	nonRequestCOGS revenueAndCOGS
}

// entryGroup is a set of ledger entries with their revenue and request COGS.
type entryGroup struct {
	revenueAndCOGS
	entries       []*ledger.Entry
	durationUnits int64
}

func (t *accountPeriodTotals) loadAccount(period bridgePeriod, account *ledger.Account) {
	*t = accountPeriodTotals{
		reportedTotals: period.SumAccountEntries(account),
		paidPart:       entryGroup{entries: t.paidPart.entries[:0]},
		unpaidPart:     entryGroup{entries: t.unpaidPart.entries[:0]},
	}
	for i := range account.RestatedEntries {
		entry := &account.RestatedEntries[i]
		if !period.CoversEntry(entry) {
			continue
		}
		nonRequestCOGS := revenueAndCOGS{cogs: entry.PaymentFees.Add(entry.SharedCost)}
		t.nonRequestCOGS = t.nonRequestCOGS.addAmounts(nonRequestCOGS)
		targetGroup := &t.unpaidPart
		if !account.IsCustomer() || isPaidEntry(entry) {
			targetGroup = &t.paidPart
		}
		targetGroup.revenueAndCOGS = targetGroup.addAmounts(revenueAndCOGS{
			revenue: entry.Revenue,
			cogs:    entry.COGS,
		}.subtractAmounts(nonRequestCOGS))
		if entry.Plan.Name != pricing.InternalPlan { // Internal requests have a cost, but are excluded from COGS.
			targetGroup.entries = append(targetGroup.entries, entry)
			targetGroup.durationUnits += convertDaysToUnits(entry.Month, entry.CountDays())
		}
	}
}

// isPaidEntry returns false for an entry with zero revenue that is on a free plan, in a trial or without a plan.
func isPaidEntry(entry *ledger.Entry) bool {
	return !entry.Revenue.IsZero() || !entry.IsFree() && (entry.Plan.IsDefined() || !entry.Plan.IsRevenueKnown())
}

func (t *accountPeriodTotals) getRecomputedFigures() revenueAndCOGS {
	return t.paidPart.addAmounts(t.unpaidPart.revenueAndCOGS).addAmounts(t.nonRequestCOGS)
}
func (t *accountPeriodTotals) getReportedFigures() revenueAndCOGS {
	return revenueAndCOGS{revenue: t.reportedTotals.Revenue.Amount, cogs: t.reportedTotals.COGS}
}

// scaleToCurrentPeriod scales figures from the length of the previous period to that of the current period.
func (d *accountDecomposer) scaleToCurrentPeriod(figures revenueAndCOGS) revenueAndCOGS {
	return figures.scaleAmounts(d.currentPeriod.durationUnits, d.previousPeriod.durationUnits)
}

// decomposeAccount sets deltas to the account's change per step. The deltas sum exactly to the total change.
func (d *accountDecomposer) decomposeAccount(account *ledger.Account) {
	previous := &d.previous
	current := &d.current
	previous.loadAccount(d.previousPeriod, account)
	current.loadAccount(d.currentPeriod, account)
	d.deltas = stepDeltas{
		restatementStep: current.getReportedFigures().
			subtractAmounts(current.getRecomputedFigures()).
			subtractAmounts(previous.getReportedFigures().subtractAmounts(previous.getRecomputedFigures())),
	}

	paidPart := d.scaleToCurrentPeriod(previous.paidPart.revenueAndCOGS)
	unpaidPart := d.scaleToCurrentPeriod(previous.unpaidPart.revenueAndCOGS)
	nonRequestCOGS := d.scaleToCurrentPeriod(previous.nonRequestCOGS)
	d.deltas[calendarStep] = paidPart.addAmounts(unpaidPart).
		addAmounts(nonRequestCOGS).
		subtractAmounts(previous.getRecomputedFigures())
	d.deltas[otherCOGSStep] = current.nonRequestCOGS.subtractAmounts(nonRequestCOGS)

	paidDelta := current.paidPart.subtractAmounts(paidPart)
	unpaidDelta := current.unpaidPart.subtractAmounts(unpaidPart)
	hasPreviousPaidEntries := len(previous.paidPart.entries) > 0
	hasCurrentPaidEntries := len(current.paidPart.entries) > 0
	returnUnscaled := func(figures revenueAndCOGS) revenueAndCOGS { return figures }
	switch {
	case !account.IsCustomer() && hasPreviousPaidEntries && hasCurrentPaidEntries:
		d.applySubstitutions(
			account,
			&previous.paidPart,
			&current.paidPart,
			usageStep,
			d.scaleToCurrentPeriod,
			returnUnscaled,
		)
	case !account.IsCustomer():
		d.deltas[usageStep] = paidDelta
	case hasPreviousPaidEntries && hasCurrentPaidEntries:
		d.decomposePayingAccount(account, unpaidDelta)
	case hasCurrentPaidEntries:
		d.deltas[newCustomersStep] = paidDelta.addAmounts(unpaidDelta)
	case hasPreviousPaidEntries:
		d.deltas[lostCustomersStep] = paidDelta.addAmounts(unpaidDelta)
	case len(previous.unpaidPart.entries) > 0 && len(current.unpaidPart.entries) > 0:
		d.applySubstitutions(
			account,
			&previous.unpaidPart,
			&current.unpaidPart,
			freeTierStep,
			d.scaleToCurrentPeriod,
			returnUnscaled,
		)
	default:
		d.deltas[freeTierStep] = unpaidDelta
	}
}

// decomposePayingAccount compares the share of each period in which the customer paid in both periods. The remainder
// is attributed to newCustomersStep or lostCustomersStep.
func (d *accountDecomposer) decomposePayingAccount(account *ledger.Account, unpaidDelta revenueAndCOGS) {
	previous := &d.previous.paidPart
	current := &d.current.paidPart
	previousShare := previous.durationUnits * d.currentPeriod.durationUnits
	currentShare := current.durationUnits * d.previousPeriod.durationUnits
	commonShare := min(previousShare, currentShare)
	scalePrevious := func(figures revenueAndCOGS) revenueAndCOGS {
		return d.scaleToCurrentPeriod(figures).scaleAmounts(commonShare, previousShare)
	}
	scaleCurrent := func(figures revenueAndCOGS) revenueAndCOGS {
		return figures.scaleAmounts(commonShare, currentShare)
	}
	switch {
	case previousShare < currentShare:
		d.deltas[newCustomersStep] = current.subtractAmounts(scaleCurrent(current.revenueAndCOGS)).
			addAmounts(unpaidDelta)
	case previousShare > currentShare:
		d.deltas[lostCustomersStep] = scalePrevious(
			previous.revenueAndCOGS,
		).subtractAmounts(d.scaleToCurrentPeriod(previous.revenueAndCOGS)).
			addAmounts(unpaidDelta)
	default:
		d.deltas[freeTierStep] = unpaidDelta
	}
	d.applySubstitutions(account, previous, current, usageStep, scalePrevious, scaleCurrent)
}

// applySubstitutions revalues previous at the reference terms, replaces its usage with that of current, and then
// applies the current terms one at a time.
func (d *accountDecomposer) applySubstitutions(
	account *ledger.Account,
	previous, current *entryGroup,
	volumeStep bridgeStep,
	scalePrevious, scaleCurrent func(revenueAndCOGS) revenueAndCOGS,
) {
	stages := d.costCalculator.computeCostStages(d.referenceRates, account, previous.entries, current.entries)
	terms := d.getReferenceTerms(previous.entries[len(previous.entries)-1])
	runningFigures := scalePrevious(previous.revenueAndCOGS)
	scaleFigures := scalePrevious
	recordStep := func(step bridgeStep, revenue, cogs money.Amount) {
		nextFigures := scaleFigures(revenueAndCOGS{revenue: revenue, cogs: cogs})
		d.deltas.addDelta(step, nextFigures.subtractAmounts(runningFigures))
		runningFigures = nextFigures
	}
	// If either plan is undefined, attribute the invoice difference to the plan change.
	priceStep := priceChangeStep
	lastEntry := current.entries[len(current.entries)-1]
	if !terms.matchesEntry(lastEntry) &&
		(!terms.plan.IsDefined() || !lastEntry.Plan.IsDefined()) {
		priceStep = planMixStep
	}

	recalculator := d.revenueCalculator.loadPeriod(
		d.referenceRates,
		account,
		previous.entries,
		terms,
		stages.previousCost,
	)
	recordCostStep := func(step bridgeStep, requestCost money.Amount) {
		recordStep(step, recalculator.computeRevenueAtCost(requestCost), d.Config.PlanSet.ApplyOverhead(requestCost))
	}
	recordStep(exchangeRatesStep, recalculator.computeRevenueAtReferenceExchange(), previous.cogs)
	recordStep(priceStep, recalculator.computeRevenueAtReferencePrices(), previous.cogs)
	recordStep(planMixStep, recalculator.referencePlanRevenue.getTotal(), previous.cogs)
	recordCostStep(exchangeRatesStep, stages.previousCost)
	previousFees := scaleFigures(revenueAndCOGS{revenue: recalculator.referencePlanRevenue.fees})

	recalculator = d.revenueCalculator.loadPeriod(d.referenceRates, account, current.entries, terms, stages.currentCost)
	scaleFigures = scaleCurrent
	// The same fee accrues differently if cycles and months differ in length.
	accrualDelta := scaleFigures(revenueAndCOGS{
		revenue: recalculator.referencePlanRevenue.fees,
	}).subtractAmounts(previousFees)
	d.deltas.addDelta(calendarStep, accrualDelta)
	runningFigures = runningFigures.addAmounts(accrualDelta)
	recordCostStep(volumeStep, stages.costAfterVolume)
	recordCostStep(modelMixStep, stages.costAfterMix)
	recordCostStep(providerRatesStep, stages.costAfterRates)
	recordCostStep(cacheStep, stages.currentCost)
	recordStep(exchangeRatesStep, recalculator.referencePlanRevenue.getTotal(), current.cogs)
	recordStep(planMixStep, recalculator.computeRevenueAtReferencePrices(), current.cogs)
	recordStep(priceStep, recalculator.computeRevenueAtReferenceExchange(), current.cogs)
	recordStep(exchangeRatesStep, current.revenue, current.cogs)
	// An invoice line that spans both periods replaces the fee and accrues daily.
	previousRevenue, currentRevenue, hasSpanningLine := sumSpanningFeeRevenue(
		account,
		previous.entries,
		current.entries,
	)
	if hasSpanningLine {
		accrualAdjustment := scaleCurrent(
			revenueAndCOGS{revenue: currentRevenue},
		).subtractAmounts(scalePrevious(revenueAndCOGS{revenue: previousRevenue})).
			subtractAmounts(accrualDelta)
		d.deltas.addDelta(calendarStep, accrualAdjustment)
		d.deltas.addDelta(priceStep, revenueAndCOGS{}.subtractAmounts(accrualAdjustment))
	}
}

// sumSpanningFeeRevenue returns the revenue, in previousEntries and in currentEntries, of the fee lines that cover
// both entirely.
func sumSpanningFeeRevenue(
	account *ledger.Account,
	previousEntries, currentEntries []*ledger.Entry,
) (previousRevenue, currentRevenue money.Amount, hasSpanningLine bool) {
	from := min(previousEntries[0].From, currentEntries[0].From)
	until := max(previousEntries[len(previousEntries)-1].Until, currentEntries[len(currentEntries)-1].Until)
	for i := range account.RevenueLines {
		invoiceLine := &account.RevenueLines[i]
		if invoiceLine.From <= from && invoiceLine.Until >= until &&
			(invoiceLine.Type == billing.LineTypeFee || invoiceLine.Type == billing.LineTypeCombined) {
			for _, entry := range previousEntries {
				previousRevenue = previousRevenue.Add(invoiceLine.GetRevenueInRange(entry.From, entry.Until))
			}
			for _, entry := range currentEntries {
				currentRevenue = currentRevenue.Add(invoiceLine.GetRevenueInRange(entry.From, entry.Until))
			}
			hasSpanningLine = true
		}
	}
	return previousRevenue, currentRevenue, hasSpanningLine
}

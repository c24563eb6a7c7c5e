package simulate

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// planTotals holds one plan's entries in either the baseline or the scenario.
type planTotals struct {
	analytics.MarginTotals
	customerCount int
	lastAccount   *ledger.Account // Prevents counting a customer twice.
}

func (t *planTotals) addAccountTotals(account *ledger.Account, totals *analytics.MarginTotals) {
	t.MergeTotals(totals)
	if t.lastAccount != account && account.IsCustomer() {
		t.lastAccount = account
		t.customerCount++
	}
}

func (t *planTotals) mergePlanTotals(other *planTotals) {
	t.MergeTotals(&other.MarginTotals)
	t.customerCount += other.customerCount
}

// billVariation accumulates the absolute change in bills between consecutive complete cycles.
type billVariation struct {
	totalChange, totalBilled money.Amount
	// State of the current cycle, and the bill of the previous complete cycle.
	period                    pricing.Period
	dayCount                  int64
	currentBill, previousBill money.Amount
	hasPreviousCycle          bool
}

func (v *billVariation) addPeriod(isFirst bool, period *pricing.Period, revenue money.Amount) {
	if isFirst || !period.IsSameCycle(&v.period) {
		v.hasPreviousCycle = !isFirst && v.dayCount == int64(v.period.CycleDays) &&
			period.Interval.PlanStart == v.period.Interval.PlanStart &&
			period.From == v.period.Until
		v.previousBill = v.currentBill
		v.currentBill = money.Zero
		v.dayCount = 0
	}
	v.period = *period
	v.currentBill = v.currentBill.Add(revenue)
	v.dayCount += period.CountDays()
	if v.hasPreviousCycle && v.dayCount == int64(period.CycleDays) {
		v.totalChange = v.totalChange.Add(v.currentBill.Sub(v.previousBill).Abs())
		v.totalBilled = v.totalBilled.Add(v.currentBill)
	}
}

func (v *billVariation) mergeVariation(other *billVariation) {
	v.totalChange = v.totalChange.Add(other.totalChange)
	v.totalBilled = v.totalBilled.Add(other.totalBilled)
}

const baselineIndex, scenarioIndex = 0, 1

// resultAccumulator holds one worker's partial result.
type resultAccumulator struct {
	accountStatement
	totalsByPlan map[string]*[2]planTotals
	lastPlan     string
	lastTotals   *[2]planTotals
	variations   [2]billVariation
	// The bridge steps other than churn.
	feeChange, usageChargeChange, providerCostSaving, restrictionSaving, paymentFeeSaving money.Amount
	// Margin gain before churn, on days that are paid and free in the baseline.
	paidGain, freeGain money.Amount
	// marginAtRisk is the scenario margin of the customers that are affected on paid days.
	marginAtRisk     money.Amount
	affectsFreeUsage bool

	// The ledger entries of the current account.
	actualRuns      []planRun
	actualVariation billVariation
}

func (a *resultAccumulator) getPlanTotals(planName string) *[2]planTotals {
	if a.lastTotals == nil || planName != a.lastPlan {
		if a.totalsByPlan[planName] == nil {
			a.totalsByPlan[planName] = &[2]planTotals{}
		}
		a.lastPlan = planName
		a.lastTotals = a.totalsByPlan[planName]
	}
	return a.lastTotals
}

// accountTotals holds one account's entries in the scope, in either the baseline or the scenario.
type accountTotals struct {
	analytics.MarginTotals
	fees, paymentFees money.Amount
	// freeMargin is the margin of the days that are free in the baseline.
	freeMargin money.Amount
}

// addComponents adds the amounts that explain the margin change.
func (t *accountTotals) addComponents(entry *ledger.Entry, isBaselineFree bool) {
	t.fees = t.fees.Add(entry.GetFees())
	t.paymentFees = t.paymentFees.Add(entry.PaymentFees)
	if isBaselineFree {
		t.freeMargin = t.freeMargin.Add(entry.GetMargin())
	}
}

// addAccount replays account and fills row. It reports whether the account has any entry in the scope.
func (a *resultAccumulator) addAccount(account *ledger.Account, row *Row) bool {
	if !a.sumActualEntries(account) {
		return false
	}
	var baseline accountTotals
	for i := range a.actualRuns {
		baseline.MergeTotals(&a.actualRuns[i].totals)
	}
	a.addActualEntries(account, baselineIndex)
	row.Plan = a.actualRuns[len(a.actualRuns)-1].planName
	row.CustomerID = account.ID
	row.Name = account.Name
	row.NewPlan = row.Plan
	if !a.billCheapestVariant(account, baseline.Revenue.Amount) {
		a.addActualEntries(account, scenarioIndex)
		row.setAmounts(&baseline.MarginTotals, &baseline.MarginTotals)
		return true
	}
	for i := range account.RestatedEntries {
		if entry := &account.RestatedEntries[i]; a.scope.CoversEntry(entry) {
			baseline.addComponents(entry, entry.IsFree())
		}
	}
	a.addSimulatedEntries(account, row, &baseline)
	return true
}

// planRun holds consecutive ledger entries on one plan.
type planRun struct {
	planName string
	totals   analytics.MarginTotals
}

// sumActualEntries sets actualRuns and actualVariation. It reports whether the account has any entry in the scope.
func (a *resultAccumulator) sumActualEntries(account *ledger.Account) bool {
	a.actualRuns = a.actualRuns[:0]
	var run *planRun
	for i := range account.RestatedEntries {
		entry := &account.RestatedEntries[i]
		if !a.scope.CoversEntry(entry) {
			continue
		}
		if run == nil {
			a.actualVariation = billVariation{}
		}
		a.actualVariation.addPeriod(run == nil, &entry.Period, entry.Revenue)
		if run == nil || run.planName != entry.Plan.Name {
			a.actualRuns = append(a.actualRuns, planRun{planName: entry.Plan.Name})
			run = &a.actualRuns[len(a.actualRuns)-1]
		}
		run.totals.AddEntry(entry)
	}
	return run != nil
}

// addActualEntries adds the result of sumActualEntries at outcomeIndex, which is baselineIndex or scenarioIndex.
func (a *resultAccumulator) addActualEntries(account *ledger.Account, outcomeIndex int) {
	for i := range a.actualRuns {
		run := &a.actualRuns[i]
		a.getPlanTotals(run.planName)[outcomeIndex].addAccountTotals(account, &run.totals)
	}
	a.variations[outcomeIndex].mergeVariation(&a.actualVariation)
}

// addSimulatedEntries adds the statement's entries to the scenario totals, and completes row.
func (a *resultAccumulator) addSimulatedEntries(account *ledger.Account, row *Row, baseline *accountTotals) {
	row.BillChange = a.sumRevenue().Sub(baseline.Revenue.Amount)
	row.PaysMore = IsBillIncrease(row.BillChange)
	row.IsLimited = a.hasLimitedEntry()
	retentionRate := money.One
	if row.IsAffected() {
		retentionRate = money.One.Sub(convertPercentToFraction(a.scenario.Assumptions.ChurnPercent))
	}
	var simulated accountTotals // Before churn.
	var retained analytics.MarginTotals
	var restrictionSaving, paidRevenue, sharedCost money.Amount
	isPaidUsageLimited := false
	for i := range a.entries {
		entry := &a.entries[i]
		if !a.isInScope(entry) {
			continue
		}
		row.NewPlan = entry.Plan.Name
		a.variations[scenarioIndex].addPeriod(simulated.IsEmpty(), &entry.Period, entry.Revenue)
		var entryTotals analytics.MarginTotals
		entryTotals.AddEntry(entry.Entry)
		simulated.MergeTotals(&entryTotals)
		simulated.addComponents(entry.Entry, entry.isBaselineFree)

		// Shared monthly costs are not reduced by churn.
		entryTotals.Revenue.Amount = entry.Revenue.Mul(retentionRate)
		entryTotals.COGS = entry.COGS.Sub(entry.SharedCost).Mul(retentionRate).Add(entry.SharedCost)
		retained.MergeTotals(&entryTotals)
		a.getPlanTotals(entry.Plan.Name)[scenarioIndex].addAccountTotals(account, &entryTotals)

		sharedCost = sharedCost.Add(entry.SharedCost)
		if entry.isLimited {
			unrestrictedCOGS := a.planSet.ComputeCOGS(entry.unrestrictedCost, entry.PaymentFees, entry.SharedCost)
			restrictionSaving = restrictionSaving.Add(unrestrictedCOGS.Sub(entry.COGS))
		}
		if entry.isBaselineFree {
			a.affectsFreeUsage = a.affectsFreeUsage || entry.isLimited || entry.Revenue.IsPositive()
		} else {
			paidRevenue = paidRevenue.Add(entry.Revenue)
			isPaidUsageLimited = isPaidUsageLimited || entry.isLimited
		}
	}
	a.addBridgeSteps(baseline, &simulated, restrictionSaving)
	// A converted customer that is affected only on free days counts in BreakEvenConversions instead.
	paysMoreOnPaidDays := row.PaysMore && IsBillIncrease(paidRevenue.Sub(baseline.Revenue.Amount))
	if baseline.Revenue.Amount.IsPositive() && (isPaidUsageLimited || paysMoreOnPaidDays) {
		a.marginAtRisk = a.marginAtRisk.Add(simulated.GetMargin().Add(sharedCost))
	}
	row.setAmounts(&baseline.MarginTotals, &retained)
}

// addBridgeSteps splits one account's margin change before churn by cause.
func (a *resultAccumulator) addBridgeSteps(baseline, simulated *accountTotals, restrictionSaving money.Amount) {
	revenueChange := simulated.Revenue.Amount.Sub(baseline.Revenue.Amount)
	feeChange := simulated.fees.Sub(baseline.fees)
	cogsSaving := baseline.COGS.Sub(simulated.COGS)
	paymentFeeSaving := baseline.paymentFees.Sub(simulated.paymentFees)
	freeGain := simulated.freeMargin.Sub(baseline.freeMargin)
	a.feeChange = a.feeChange.Add(feeChange)
	a.usageChargeChange = a.usageChargeChange.Add(revenueChange.Sub(feeChange))
	a.paymentFeeSaving = a.paymentFeeSaving.Add(paymentFeeSaving)
	a.restrictionSaving = a.restrictionSaving.Add(restrictionSaving)
	a.providerCostSaving = a.providerCostSaving.Add(cogsSaving.Sub(paymentFeeSaving).Sub(restrictionSaving))
	a.paidGain = a.paidGain.Add(revenueChange.Add(cogsSaving).Sub(freeGain))
	a.freeGain = a.freeGain.Add(freeGain)
}

// IsBillIncrease reports whether billChange exceeds the rounding error from splitting a fee into different entries.
func IsBillIncrease(billChange money.Amount) bool { return roundingTolerance.Less(billChange) }

var roundingTolerance = money.MustParse("0.000000000000001")

func (a *resultAccumulator) mergeAccumulator(other *resultAccumulator) {
	for planName, totals := range other.totalsByPlan {
		a.getPlanTotals(planName)[baselineIndex].mergePlanTotals(&totals[baselineIndex])
		a.getPlanTotals(planName)[scenarioIndex].mergePlanTotals(&totals[scenarioIndex])
	}
	for i := range other.variations {
		a.variations[i].mergeVariation(&other.variations[i])
	}
	a.feeChange = a.feeChange.Add(other.feeChange)
	a.usageChargeChange = a.usageChargeChange.Add(other.usageChargeChange)
	a.providerCostSaving = a.providerCostSaving.Add(other.providerCostSaving)
	a.restrictionSaving = a.restrictionSaving.Add(other.restrictionSaving)
	a.paidGain = a.paidGain.Add(other.paidGain)
	a.freeGain = a.freeGain.Add(other.freeGain)
	a.marginAtRisk = a.marginAtRisk.Add(other.marginAtRisk)
	a.affectsFreeUsage = a.affectsFreeUsage || other.affectsFreeUsage
	a.paymentFeeSaving = a.paymentFeeSaving.Add(other.paymentFeeSaving)
}

package variance

import (
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// referenceTerms is the plan and subscription of a customer's last paid entry in the previous period, at the prices of
// referenceDay.
type referenceTerms struct {
	plan         *pricing.Plan
	subscription pricing.Subscription
}

func (r *referenceRates) getReferenceTerms(entry *ledger.Entry) referenceTerms {
	terms := referenceTerms{subscription: pricing.Subscription{Seats: 1}}
	terms.plan, _ = entry.Interval.Plan.FindVersion(r.referenceDay)
	if entry.Interval.Subscription != nil {
		terms.subscription = *entry.Interval.Subscription
	}
	return terms
}

// matchesEntry reports whether an entry has the same plan and seat count.
func (t *referenceTerms) matchesEntry(entry *ledger.Entry) bool {
	return entry.Plan.Name == t.plan.Name && entry.Interval.GetSeatCount() == t.subscription.Seats
}

// Replacement modes: which of an entry's terms recomputeRevenue replaces with the reference terms.
const (
	replaceNothing = iota
	replacePrices
	replacePlan
)

// revenueParts is the modelled revenue of a set of entries, at the reference exchange rates.
type revenueParts struct{ fees, usageCharges money.Amount }

func (p revenueParts) getTotal() money.Amount { return p.fees.Add(p.usageCharges) }

// revenueRecalculator recomputes the revenue of an account's entries in one period under different terms.
type revenueRecalculator struct {
	statement ledger.Statement
	reference *referenceRates
	// periodEntries holds the period's entries. cycleEntries also includes earlier entries of the same cycle, which
	// may share an allowance.
	periodEntries []*ledger.Entry
	cycleEntries  []ledger.Entry
	terms         referenceTerms
	// actualCost is the request cost of periodEntries.
	actualCost money.Amount
	// baselineCost is the cost meter's total when no substitution changes the cost.
	baselineCost         money.Amount
	referencePlanRevenue revenueParts

	// Buffers reused across recomputeRevenue calls.
	intervals     []pricing.SubscriptionInterval
	subscriptions []pricing.Subscription
	entryRevenues []money.Amount
	entryUsages   []revaluedUsage
}

// revaluedUsage holds the stages that turn an entry's logged cost into the assumed cost in its plan's currency.
type revaluedUsage struct {
	logged            ledger.LoggedUsage
	scaled, converted pricing.ScaledUsage
}

// loadPeriod initializes the recalculator for periodEntries. referenceCost is their request cost at the reference
// exchange rate.
func (r *revenueRecalculator) loadPeriod(
	reference *referenceRates,
	account *ledger.Account,
	periodEntries []*ledger.Entry,
	terms referenceTerms,
	referenceCost money.Amount,
) *revenueRecalculator {
	r.statement.Snapshot = reference.Snapshot
	r.statement.PlanSet = reference.Config.PlanSet
	r.statement.DailyUsage = account.DailyUsage
	r.reference = reference
	r.periodEntries = periodEntries
	r.terms = terms
	r.actualCost = money.Zero
	startIndex := slices.IndexFunc(account.RestatedEntries, func(entry ledger.Entry) bool {
		return entry.From >= min(periodEntries[0].CycleFrom, periodEntries[0].From)
	})
	endIndex := slices.IndexFunc(account.RestatedEntries, func(entry ledger.Entry) bool {
		return entry.From == periodEntries[len(periodEntries)-1].From
	}) + 1
	r.cycleEntries = account.RestatedEntries[startIndex:endIndex]
	for _, entry := range periodEntries {
		r.actualCost = r.actualCost.Add(entry.Cost.Priced)
	}
	r.baselineCost = r.actualCost
	if reference.isForeignPlan(terms.plan) && terms.plan.Currency.NormalizeCode() == money.USD {
		r.baselineCost = referenceCost // The plan's cost meter is in USD, so it is independent of exchange rates.
	}
	r.referencePlanRevenue = r.recomputeRevenue(replacePlan, r.baselineCost)
	return r
}

// buildAssumedUsage returns the usage of statement entry i, with its cost scaled by assumedCost / actualCost and
// converted to the plan's currency.
func (r *revenueRecalculator) buildAssumedUsage(i int, assumedCost money.Amount) pricing.Usage {
	entry := &r.statement.Entries[i]
	stages := &r.entryUsages[i]
	stages.logged = ledger.LoggedUsage{Statement: &r.statement, EntryIndex: i}
	var usage pricing.Usage = &stages.logged
	if r.actualCost.IsPositive() && entry.From >= r.periodEntries[0].From {
		stages.scaled = scaleCost(usage, assumedCost, r.actualCost)
		usage = &stages.scaled
	}
	if r.reference.isForeignPlan(entry.Plan) {
		stages.converted = scaleCost(usage, money.Zero, money.One)
		if exchangeRate := r.reference.convertAtReferenceRate(money.One, entry.Plan); exchangeRate.IsPositive() {
			stages.converted = scaleCost(usage, money.One, exchangeRate)
		}
		usage = &stages.converted
	}
	return usage
}

func scaleCost(usage pricing.Usage, numerator, denominator money.Amount) pricing.ScaledUsage {
	return pricing.ScaledUsage{Base: usage, Numerator: numerator, Denominator: denominator, IsCostOnly: true}
}

// recomputeRevenue stores the revenue of each of periodEntries in entryRevenues, and returns the total.
func (r *revenueRecalculator) recomputeRevenue(replacementMode int, assumedCost money.Amount) (total revenueParts) {
	entryCount := len(r.cycleEntries)
	statement := &r.statement
	statement.Entries = append(statement.Entries[:0], r.cycleEntries...)
	statement.AssumedUsage = statement.AssumedUsage[:0]
	r.entryUsages = slices.Grow(r.entryUsages[:0], entryCount)[:entryCount]
	r.intervals = slices.Grow(r.intervals[:0], entryCount)[:entryCount]
	r.subscriptions = slices.Grow(r.subscriptions[:0], entryCount)[:entryCount]
	for i := range statement.Entries {
		entry := &statement.Entries[i]
		if replacementMode != replaceNothing && isPaidEntry(entry) {
			r.replaceTerms(entry, &r.intervals[i], &r.subscriptions[i], replacementMode)
		}
		entry.Plan = r.reference.getUnconvertedPlan(entry.Plan)
		statement.AssumedUsage = append(statement.AssumedUsage, r.buildAssumedUsage(i, assumedCost))
	}
	r.entryRevenues = r.entryRevenues[:0]
	statement.ComputeModelledRevenue()
	for i := range statement.Entries {
		nextPeriodEntry := r.periodEntries[min(len(r.entryRevenues), len(r.periodEntries)-1)]
		if entry := &statement.Entries[i]; entry.From == nextPeriodEntry.From {
			revenue := r.reference.convertAtReferenceRate(entry.Revenue, entry.Plan)
			fees := r.reference.convertAtReferenceRate(money.Min(entry.GetFees(), pricing.MaxCharge), entry.Plan)
			r.entryRevenues = append(r.entryRevenues, revenue)
			total = revenueParts{fees: total.fees.Add(fees), usageCharges: total.usageCharges.Add(revenue.Sub(fees))}
		}
	}
	return total
}

func (r *revenueRecalculator) replaceTerms(
	entry *ledger.Entry,
	interval *pricing.SubscriptionInterval,
	subscription *pricing.Subscription,
	replacementMode int,
) {
	if replacementMode == replacePrices && entry.Plan.Name != r.terms.plan.Name {
		entry.Plan, _ = entry.Interval.Plan.FindVersion(r.reference.referenceDay)
		return
	}
	*interval = *entry.Interval
	*subscription = r.terms.subscription
	if replacementMode == replacePrices {
		subscription.Seats = entry.Interval.GetSeatCount()
	} else {
		entry.SeatDays = int64(entry.CoveredDays) * subscription.Seats
	}
	entry.Plan = r.terms.plan
	entry.Interval = interval
	interval.Subscription = subscription
}

// computeRevenueAtCost returns the revenue on the reference plan, which depends on assumedCost only if the plan has a
// cost meter.
func (r *revenueRecalculator) computeRevenueAtCost(assumedCost money.Amount) money.Amount {
	plan := r.terms.plan
	hasCostMeter := slices.ContainsFunc(plan.Usage, func(charge pricing.Charge) bool {
		return charge.Meter == pricing.MeterCost
	}) ||
		slices.ContainsFunc(plan.Credits, func(weight pricing.CreditWeight) bool {
			return weight.Meter == pricing.MeterCost
		})
	if assumedCost == r.baselineCost || !hasCostMeter {
		return r.referencePlanRevenue.getTotal()
	}
	return r.recomputeRevenue(replacePlan, assumedCost).getTotal()
}

// computeRevenueAtReferencePrices returns the revenue for the actual plans and seats, at the prices of referenceDay.
func (r *revenueRecalculator) computeRevenueAtReferencePrices() money.Amount {
	for i := range r.cycleEntries {
		if !r.terms.matchesEntry(&r.cycleEntries[i]) {
			return r.recomputeRevenue(replacePrices, r.baselineCost).getTotal()
		}
	}
	return r.referencePlanRevenue.getTotal()
}

// computeRevenueAtReferenceExchange returns the actual revenue, including invoices, at the reference exchange rates.
func (r *revenueRecalculator) computeRevenueAtReferenceExchange() (sum money.Amount) {
	if slices.ContainsFunc(r.periodEntries, func(entry *ledger.Entry) bool {
		return r.reference.isForeignPlan(entry.Plan)
	}) {
		r.recomputeRevenue(replaceNothing, r.baselineCost)
	}
	for i, entry := range r.periodEntries {
		isForeign := r.reference.isForeignPlan(entry.Plan)
		if isForeign && entry.Invoiced == nil {
			sum = sum.Add(r.entryRevenues[i])
			continue
		}
		sum = sum.Add(entry.Revenue)
		if entry.Invoiced == nil {
			continue
		}
		if invoiced := entry.Invoiced; isForeign && invoiced.Modelled.IsPositive() {
			sum = sum.Add(invoiced.Accrued.MulDiv(r.entryRevenues[i], invoiced.Modelled)).Sub(invoiced.Accrued)
		}
		for _, foreignAmount := range entry.Invoiced.Foreign {
			convertedAmount, ok := r.reference.Config.ExchangeTable.ConvertAmount(
				foreignAmount.Amount,
				foreignAmount.Currency,
				r.reference.referenceDay,
			)
			if ok {
				sum = sum.Add(convertedAmount).Sub(foreignAmount.Converted)
			}
		}
	}
	return sum
}

package ledger

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// Statement is the billing pipeline for one account. The ledger, scenarios, the bridge, the projection and break-even
// differ only in the fields that they set.
type Statement struct {
	Snapshot *Snapshot
	PlanSet  *pricing.PlanSet
	// Entries are in chronological order, and receive the results.
	Entries    []Entry
	DailyUsage DailyUsageList
	// AssumedUsage is empty, or has an element per entry. A non-nil element replaces the entry's logged usage.
	AssumedUsage []pricing.Usage
	// InvoicedAccount, if set, has invoices that replace the modelled revenue.
	InvoicedAccount *Account
	// ActualEntries, if set, are the ledger's entries for the same days. Their invoice adjustments and shared costs are
	// carried over, so that Entries differ from them only by the modelled change.
	ActualEntries []Entry
}

// BillEntries sets each entry's revenue and COGS from usage, plan, payment fees, invoices, overhead and shared costs.
// It reports whether any charge was capped at pricing.MaxCharge.
func (s *Statement) BillEntries() (isCapped bool) {
	isCapped = s.ComputeModelledRevenue()
	for i := range s.Entries {
		entry := &s.Entries[i]
		entry.PaymentFees = s.Snapshot.ComputePaymentFee(&entry.Period, entry.Revenue)
		entry.SharedCost = money.Zero
	}
	if s.InvoicedAccount != nil {
		s.applyInvoices()
	}
	s.carryOverActuals()
	for i := range s.Entries {
		entry := &s.Entries[i]
		requestCost := s.MeasureUsage(i, pricing.MeterCost, pricing.ModelSelector{})
		entry.COGS = s.PlanSet.ComputeCOGS(requestCost, entry.PaymentFees, entry.SharedCost)
	}
	return isCapped
}

// ComputeModelledRevenue runs only the first stage of BillEntries, which sets Revenue from usage and plan.
func (s *Statement) ComputeModelledRevenue() (isCapped bool) {
	return pricing.ComputeRevenue(statementAccount{Statement: s})
}

// GetPeriod implements pricing.UsageSource.
func (s *Statement) GetPeriod(i int) *pricing.Period { return &s.Entries[i].Period }

// MeasureUsage implements pricing.UsageSource.
func (s *Statement) MeasureUsage(i int, meter pricing.Meter, models pricing.ModelSelector) money.Amount {
	if len(s.AssumedUsage) > 0 && s.AssumedUsage[i] != nil {
		return s.AssumedUsage[i].MeasureUsage(meter, models)
	}
	loggedUsage := LoggedUsage{Statement: s, EntryIndex: i}
	return loggedUsage.MeasureUsage(meter, models)
}

// statementAccount implements pricing.Account.
type statementAccount struct{ *Statement }

func (a statementAccount) Len() int { return len(a.Entries) }

func (a statementAccount) SetRevenue(i int, revenue money.Amount) { a.Entries[i].Revenue = revenue }

// carryOverActuals adds to Entries what distinguishes ActualEntries from their modelled values.
func (s *Statement) carryOverActuals() {
	entries := s.Entries
	for i := range s.ActualEntries {
		actual := &s.ActualEntries[i]
		if actual.Invoiced == nil && actual.SharedCost.IsZero() {
			continue
		}
		for len(entries) > 0 && entries[0].Until <= actual.From {
			entries = entries[1:]
		}
		if len(entries) > 0 && entries[0].From <= actual.From {
			s.carryOverActual(&entries[0], actual)
		}
	}
}

func (s *Statement) carryOverActual(entry, actual *Entry) {
	entry.SharedCost = entry.SharedCost.Add(actual.SharedCost)
	if actual.Invoiced == nil {
		return
	}
	modelledRevenue := actual.Invoiced.Modelled
	modelledFees := s.Snapshot.ComputePaymentFee(&actual.Period, modelledRevenue)
	entry.Invoiced = actual.Invoiced // It determines whether the revenue is known.
	entry.Revenue = entry.Revenue.Add(actual.Revenue.Sub(modelledRevenue))
	entry.PaymentFees = entry.PaymentFees.Add(actual.PaymentFees.Sub(modelledFees))

	// Days that were not paid for stay unpaid at any price, and a price cut does not make a bill negative.
	isUnpaid := !actual.Revenue.IsPositive() && modelledRevenue.IsPositive()
	becameNegative := entry.Revenue.IsNegative() && actual.Revenue.IsPositive()
	if entry.From == actual.From && entry.Until == actual.Until && (isUnpaid || becameNegative) {
		entry.Revenue = money.Min(actual.Revenue, money.Zero)
		entry.PaymentFees = actual.PaymentFees
	}
}

// ComputePaymentFee returns the payment processing fee on a period's modelled revenue, assuming one payment per cycle.
func (s *Snapshot) ComputePaymentFee(period *pricing.Period, revenue money.Amount) money.Amount {
	fees := s.Config.Costs.PaymentFees
	if fees == nil || !revenue.IsPositive() {
		return money.Zero
	}
	// ListMissingRates reports a missing rate.
	fixedFee, _ := s.Config.ExchangeTable.ConvertAmount(fees.FixedFee, fees.Currency, period.From)
	if period.Plan.IsAnnual() {
		fixedFee = fixedFee.MulRatio(1, 12)
	}
	return fees.ComputePercentageFee(revenue).Add(period.ProrateAmount(fixedFee))
}

package ledger

import (
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// InvoicedRevenue is the breakdown of an entry's revenue by invoices:
// Billed - Credited - WrittenOff + Accrued.
type InvoicedRevenue struct {
	// Modelled is the revenue computed from the plan alone.
	Modelled                     money.Amount
	Billed, Credited, WrittenOff money.Amount
	// Accrued is the part of Modelled that no invoice replaces.
	Accrued money.Amount
	// FeeCovered and UsageCovered indicate which parts of Modelled an invoice replaces.
	FeeCovered, UsageCovered bool
	// Unconverted is true if revenue is unknown because an exchange rate is missing.
	Unconverted bool
	// Foreign is the part of the entry's revenue that was invoiced in other currencies.
	Foreign []ForeignRevenue
}

// ForeignRevenue is revenue in its invoice currency (Amount) and in the reporting currency (Converted).
type ForeignRevenue struct {
	Currency          money.Currency
	Amount, Converted money.Amount
}

// zeroInvoicedRevenue marks entries without a plan in months covered by imported invoices.
var zeroInvoicedRevenue = &InvoicedRevenue{}

// GetModelledRevenue returns the entry's revenue computed from its plan alone.
func (e *Entry) GetModelledRevenue() money.Amount {
	if e.Invoiced == nil {
		return e.Revenue
	}
	return e.Invoiced.Modelled
}

// GetRevenue returns the entry's revenue, with the flags that say what is unknown about it.
func (e *Entry) GetRevenue() money.Revenue {
	revenue := money.Revenue{Amount: e.Revenue}
	isInvoiced := e.Invoiced != nil
	if !e.IsRevenueKnown() {
		revenue.Parts = money.RevenueUnknown
	} else if isInvoiced || e.Plan.IsDefined() {
		revenue.Parts = money.RevenueKnown
	}
	if isInvoiced && e.Invoiced.Unconverted {
		revenue.Parts |= money.RevenueUnconverted
	}
	if e.Cost.UnpricedCount > 0 && (!isInvoiced || !e.Invoiced.UsageCovered) && e.Plan.HasCostMarkup() {
		revenue.Parts |= money.RevenueUnpriced
	}
	return revenue
}

// IsRevenueKnown reports whether a plan or invoices determine the entry's revenue.
func (e *Entry) IsRevenueKnown() bool {
	if e.Invoiced == nil {
		return e.Plan.IsRevenueKnown()
	}
	isCovered := e.Invoiced.FeeCovered || e.Invoiced.UsageCovered
	return !e.Invoiced.Unconverted && (isCovered || e.Interval.Subscription == nil || e.Plan.IsRevenueKnown())
}

// FindEntryRange returns the index range [start, end) of the entries that overlap the days [from, until).
func FindEntryRange(entries []Entry, from, until calendar.Day) (start, end int) {
	for start < len(entries) && entries[start].Until <= from {
		start++
	}
	for end = start; end < len(entries) && entries[end].From < until; {
		end++
	}
	return start, end
}

// applyInvoices replaces the modelled revenue and payment fees with those of InvoicedAccount's invoices.
func (s *Statement) applyInvoices() {
	snapshot := s.Snapshot
	if len(snapshot.Config.RevenueSchedule.Lines) == 0 {
		return
	}
	account := s.InvoicedAccount
	entries := s.Entries
	firstInvoicedMonth := snapshot.Config.RevenueSchedule.FirstIssueDay.GetMonth()
	lastInvoicedMonth := snapshot.Config.RevenueSchedule.LastIssueDay.GetMonth()
	var invoicedRevenues []InvoicedRevenue
	var weights []int64
	for lineIndex := range account.RevenueLines {
		revenueLine := &account.RevenueLines[lineIndex]
		start, end := FindEntryRange(entries, revenueLine.From, revenueLine.Until)
		if start < end && invoicedRevenues == nil {
			invoicedRevenues = make([]InvoicedRevenue, len(entries))
		}
		for i := start; i < end; i++ {
			if entry := &entries[i]; entry.Invoiced == nil {
				entry.Invoiced = &invoicedRevenues[i]
				invoicedRevenues[i].Modelled = entry.Revenue
				entry.PaymentFees = money.Zero
			}
		}
		weights = snapshot.allocateRevenueLine(revenueLine, entries[start:end], weights[:0])
	}
	for i := range entries {
		entry := &entries[i]
		if invoicedRevenue := entry.Invoiced; invoicedRevenue != nil {
			invoicedRevenue.Accrued = invoicedRevenue.computeAccrued(entry)
			entry.Revenue = invoicedRevenue.Billed.Sub(invoicedRevenue.Credited).
				Sub(invoicedRevenue.WrittenOff).
				Add(invoicedRevenue.Accrued)
			accruedFees := snapshot.ComputePaymentFee(&entry.Period, invoicedRevenue.Accrued)
			entry.PaymentFees = entry.PaymentFees.Add(accruedFees)
			continue
		}
		hasNoPlan := entry.Interval.Subscription == nil && !entry.Plan.IsDefined()
		if hasNoPlan && entry.Month >= firstInvoicedMonth && entry.Month <= lastInvoicedMonth {
			entry.Invoiced = zeroInvoicedRevenue
		}
	}
}

func (r *InvoicedRevenue) computeAccrued(entry *Entry) money.Amount {
	switch {
	case r.FeeCovered && r.UsageCovered:
		return money.Zero
	case r.FeeCovered:
		return r.Modelled.Sub(entry.GetFees())
	case r.UsageCovered:
		return entry.GetFees()
	}
	return r.Modelled
}

// allocateRevenueLine allocates an invoice line across coveredEntries. Shares are differences of cumulative totals, so
// the shares of a complete service period sum exactly to the line's amount.
func (s *Snapshot) allocateRevenueLine(
	revenueLine *billing.RevenueLine,
	coveredEntries []Entry,
	weights []int64,
) []int64 {
	serviceDays := int64(revenueLine.Until - revenueLine.From)
	var coveredDays, totalWeight, cumulativeWeight int64
	if revenueLine.Type == billing.LineTypeUsage {
		weights, totalWeight = computeUsageWeights(coveredEntries, weights)
	}
	for i := range coveredEntries {
		coveredDays += coveredEntries[i].CountDays()
	}
	for i := range coveredEntries {
		entry := &coveredEntries[i]
		from := int64(max(entry.From, revenueLine.From) - revenueLine.From)
		until := int64(min(entry.Until, revenueLine.Until) - revenueLine.From)
		computeShare := func(amount money.Amount) money.Amount {
			if totalWeight == 0 {
				return amount.MulRatio(until, serviceDays).Sub(amount.MulRatio(from, serviceDays))
			}
			// Usage outside the data is unknown, so allocate only the share of coveredDays by weight.
			amount = amount.MulRatio(coveredDays, serviceDays)
			return amount.MulRatio(cumulativeWeight+weights[i], totalWeight).
				Sub(amount.MulRatio(cumulativeWeight, totalWeight))
		}
		invoicedRevenue := entry.Invoiced
		allocated := billing.RevenueAmounts{
			Billed:   computeShare(revenueLine.Billed),
			Credited: computeShare(revenueLine.Credited),
		}
		if revenueLine.Status == billing.StatusUncollectible {
			allocated.WrittenOff = allocated.GetNetRevenue()
		}
		invoicedRevenue.Billed = invoicedRevenue.Billed.Add(allocated.Billed)
		invoicedRevenue.Credited = invoicedRevenue.Credited.Add(allocated.Credited)
		invoicedRevenue.WrittenOff = invoicedRevenue.WrittenOff.Add(allocated.WrittenOff)
		invoicedRevenue.FeeCovered = invoicedRevenue.FeeCovered || revenueLine.Type == billing.LineTypeFee ||
			revenueLine.Type == billing.LineTypeCombined
		invoicedRevenue.UsageCovered = invoicedRevenue.UsageCovered || revenueLine.Type == billing.LineTypeUsage ||
			revenueLine.Type == billing.LineTypeCombined
		invoicedRevenue.Unconverted = invoicedRevenue.Unconverted || revenueLine.IsUnconverted
		entry.PaymentFees = entry.PaymentFees.Add(computeShare(revenueLine.PaymentFee))
		if revenueLine.Currency.NormalizeCode() != s.Config.Currency {
			invoicedRevenue.Foreign = append(invoicedRevenue.Foreign, ForeignRevenue{
				Currency:  revenueLine.Currency,
				Amount:    computeShare(revenueLine.OriginalAmount),
				Converted: allocated.GetNetRevenue(),
			})
		}
		if totalWeight != 0 {
			cumulativeWeight += weights[i]
		}
	}
	return weights
}

// computeUsageWeights returns a weight per entry for allocating a usage line: the modelled usage charge, falling back
// to token count and then to request count if all weights are 0.
func computeUsageWeights(coveredEntries []Entry, weights []int64) (_ []int64, totalWeight int64) {
	var totalCharge money.Amount
	getUsageCharge := func(entry *Entry) money.Amount {
		return money.Max(money.Zero, entry.Invoiced.Modelled.Sub(entry.GetFees()))
	}
	for i := range coveredEntries {
		totalCharge = totalCharge.Add(getUsageCharge(&coveredEntries[i]))
	}
	scaleFactor := computeScaleFactor(totalCharge)
	if totalCharge.Round(9).IsZero() { // Treat truncation residue as zero.
		scaleFactor = 0
	}
	for _, getWeight := range []func(*Entry) int64{
		func(entry *Entry) int64 { return getUsageCharge(entry).MulInt(scaleFactor).ToInt64() },
		func(entry *Entry) int64 { return entry.GetTotalTokens() },
		func(entry *Entry) int64 { return entry.GetRequestCount() },
	} {
		weights = weights[:0]
		for i := range coveredEntries {
			weights = append(weights, max(0, getWeight(&coveredEntries[i])))
			totalWeight += weights[i]
		}
		if totalWeight > 0 {
			break
		}
	}
	return weights, totalWeight
}

// computeScaleFactor returns a power of ten that scales the parts of total to integer weights whose sum fits in an
// int64.
func computeScaleFactor(total money.Amount) (scaleFactor int64) {
	magnitude := max(total.ToFloat64(), 1)
	for scaleFactor = 1; magnitude*float64(scaleFactor) < 1e17; {
		scaleFactor *= 10
	}
	return scaleFactor
}

package accounting

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// RevenueFigures breaks revenue down by source. The first four fields sum to Revenue.
type RevenueFigures struct {
	InvoicedAmount money.Optional `json:"invoiced"`
	// Credits and WrittenOffAmount are 0 or negative.
	Credits          money.Optional `json:"credits"`
	WrittenOffAmount money.Optional `json:"written_off"`
	AccruedAmount    money.Optional `json:"accrued"`
	Revenue          money.Optional `json:"revenue"`
}

// RevenueSummary adds the amounts invoiced for days outside the data range, so that the total matches the billing
// system.
type RevenueSummary struct {
	RevenueFigures
	DeferredAmount      money.Optional `json:"deferred"`
	InvoicedOutsideData money.Optional `json:"invoiced_outside_data"`
}

// RevenueRow holds the RevenueFigures of one month, plan or customer.
type RevenueRow struct {
	Key string `json:"key"`
	RevenueFigures
}

// RevenueReport lists revenue by source.
type RevenueReport = report.Report[RevenueSummary, RevenueRow]

type revenueAccumulator struct {
	analytics.MarginTotals
	billedAmount, creditedAmount, writtenOffAmount money.Amount
}

func (r *revenueAccumulator) addEntry(_ *ledger.Account, entry *ledger.Entry) {
	r.AddEntry(entry)
	if entry.Invoiced != nil {
		invoiced := entry.Invoiced
		r.billedAmount = r.billedAmount.Add(invoiced.Billed)
		r.creditedAmount = r.creditedAmount.Add(invoiced.Credited)
		r.writtenOffAmount = r.writtenOffAmount.Add(invoiced.WrittenOff)
	}
}

func (r *revenueAccumulator) mergeTotals(other *revenueAccumulator) {
	r.MergeTotals(&other.MarginTotals)
	r.billedAmount = r.billedAmount.Add(other.billedAmount)
	r.creditedAmount = r.creditedAmount.Add(other.creditedAmount)
	r.writtenOffAmount = r.writtenOffAmount.Add(other.writtenOffAmount)
}

func (r *revenueAccumulator) getFigures() RevenueFigures {
	revenue := r.GetMarginFigures().Revenue
	isConverted := !r.Revenue.Has(money.RevenueUnconverted)
	return RevenueFigures{
		InvoicedAmount:   money.NewOptionalIf(isConverted, r.billedAmount),
		Credits:          money.NewOptionalIf(isConverted, r.creditedAmount.Neg()),
		WrittenOffAmount: money.NewOptionalIf(isConverted, r.writtenOffAmount.Neg()),
		AccruedAmount: money.NewOptionalIf(
			r.Revenue.Has(money.RevenueKnown) || !r.Revenue.Has(money.RevenueUnknown) ||
				r.Revenue.Has(money.RevenueUnconverted),
			r.Revenue.Amount.Sub(r.billedAmount).Add(r.creditedAmount).Add(r.writtenOffAmount),
		),
		Revenue: revenue,
	}
}

// BuildRevenueReport reports invoiced, credited, written-off and accrued revenue.
func BuildRevenueReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*RevenueReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	keys, groups, total, err := aggregateByGroup[revenueAccumulator](scope)
	if err != nil {
		return nil, err
	}
	result := &RevenueReport{
		Summary: RevenueSummary{RevenueFigures: total.getFigures()},
		Notices: scope.BuildMarginNotices(),
	}
	for i := range groups {
		result.Rows = append(result.Rows, RevenueRow{Key: keys[i], RevenueFigures: groups[i].getFigures()})
	}
	if filter.Plan == "" {
		result.Summary.DeferredAmount, result.Summary.InvoicedOutsideData = sumInvoicedOutsideData(scope)
	}
	return result, applyStatementPaging(result, filter, "-revenue")
}

// sumInvoicedOutsideData returns the net invoiced amount for days after the data range (afterData), and for days
// before it or in months without usage (beforeData).
func sumInvoicedOutsideData(scope *analytics.Scope) (afterData, beforeData money.Optional) {
	var deferredAmount, outsideAmount money.Amount
	isConverted := true
	for _, account := range scope.Accounts {
		for i := range account.RevenueLines {
			invoiceLine := &account.RevenueLines[i]
			serviceDayCount := int64(invoiceLine.Until - invoiceLine.From)
			elapsedDayCount := min(serviceDayCount, max(0, int64(scope.LastDay+1-invoiceLine.From)))
			lineDeferredAmount := invoiceLine.GetNetRevenue().
				Sub(invoiceLine.GetNetRevenue().MulRatio(elapsedDayCount, serviceDayCount))
			deferredAmount = deferredAmount.Add(lineDeferredAmount)
			outsideAmount = outsideAmount.Add(invoiceLine.GetNetRevenue().Sub(lineDeferredAmount))
			isConverted = isConverted && !invoiceLine.IsUnconverted
		}
		for i := 0; i < len(account.RestatedEntries) && len(account.RevenueLines) > 0; i++ {
			if invoiced := account.RestatedEntries[i].Invoiced; invoiced != nil {
				outsideAmount = outsideAmount.Sub(account.RestatedEntries[i].Revenue.Sub(invoiced.Accrued))
			}
		}
	}
	return money.NewOptionalIf(isConverted, deferredAmount), money.NewOptionalIf(isConverted, outsideAmount)
}

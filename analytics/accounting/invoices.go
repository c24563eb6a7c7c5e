package accounting

import (
	"cmp"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// InvoiceRow is one line of an invoice.
type InvoiceRow struct {
	Invoice          string         `json:"invoice"`
	CustomerID       string         `json:"customer_id"`
	Status           string         `json:"status"`
	LineKind         string         `json:"part"`
	From             calendar.Day   `json:"period_start" label:"From"`
	To               calendar.Day   `json:"period_end" label:"To"`
	InvoicedAmount   money.Optional `json:"invoiced"`
	Credits          money.Optional `json:"credits"`
	WrittenOffAmount money.Optional `json:"written_off"`
	NetAmount        money.Optional `json:"net"`
	PaymentFee       money.Optional `json:"payment_fees"`
	OriginalAmount   money.Amount   `json:"net_in_own_currency" kind:"quantity"`
	Currency         string         `json:"own_currency"`
}

// InvoicesSummary holds the total of the lines, each over its entire service period.
type InvoicesSummary struct {
	LineCount int            `json:"lines"`
	NetAmount money.Optional `json:"net"`
}

// InvoicesReport lists the invoice lines used for revenue recognition.
type InvoicesReport = report.Report[InvoicesSummary, InvoiceRow]

// BuildInvoicesReport lists the invoice lines whose service period overlaps the filter's period.
func BuildInvoicesReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*InvoicesReport, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &InvoicesReport{Notices: scope.BuildMissingRateNotices()}
	netAmount := money.Zero
	isConverted := true
	for _, account := range scope.Accounts {
		for i := range account.RevenueLines {
			invoiceLine := &account.RevenueLines[i]
			if overlapsAccountDays(scope, account, invoiceLine.From, invoiceLine.Until) {
				getAmountIfConverted := func(amount money.Amount) money.Optional {
					return money.NewOptionalIf(!invoiceLine.IsUnconverted, amount)
				}
				result.Rows = append(result.Rows, InvoiceRow{
					Invoice:          invoiceLine.Invoice,
					CustomerID:       account.GetKey(),
					Status:           string(invoiceLine.Status),
					LineKind:         string(cmp.Or(invoiceLine.Type, billing.LineType("undivided"))),
					From:             invoiceLine.From,
					To:               invoiceLine.Until - 1,
					InvoicedAmount:   getAmountIfConverted(invoiceLine.Billed),
					Credits:          getAmountIfConverted(invoiceLine.Credited.Neg()),
					WrittenOffAmount: getAmountIfConverted(invoiceLine.WrittenOff.Neg()),
					NetAmount:        getAmountIfConverted(invoiceLine.GetNetRevenue()),
					PaymentFee:       getAmountIfConverted(invoiceLine.PaymentFee),
					OriginalAmount:   invoiceLine.OriginalAmount,
					Currency:         string(invoiceLine.Currency.NormalizeCode()),
				})
				netAmount = netAmount.Add(invoiceLine.GetNetRevenue())
				isConverted = isConverted && !invoiceLine.IsUnconverted
			}
		}
	}
	result.Summary = InvoicesSummary{
		LineCount: len(result.Rows),
		NetAmount: money.NewOptionalIf(isConverted, netAmount),
	}
	return result, result.ApplyPaging(filter.Paging, "-period_start")
}

// overlapsAccountDays reports whether any day in [from, until) matches the scope's period and plan for the account.
func overlapsAccountDays(scope *analytics.Scope, account *ledger.Account, from, until calendar.Day) bool {
	from = max(from, scope.From)
	until = min(until, scope.Until)
	for i := range account.Intervals {
		interval := &account.Intervals[i]
		if max(from, interval.From) < min(until, interval.Until) &&
			scope.CoversPlan(interval.Plan.GetName()) {
			return true
		}
	}
	return false
}

package accounting

import (
	"cmp"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// BillingRow aggregates the stored records of one kind and currency. Amounts are in that currency, and unknown if the
// record kind has no such amount.
type BillingRow struct {
	RecordKind    string         `json:"records" label:"Records"`
	Currency      money.Currency `json:"currency" label:"Currency"`
	RecordCount   int            `json:"count" label:"Count"`
	CustomerCount int            `json:"billed_customers" label:"Customers"`
	// Amount excludes tax for invoices and credit notes, and includes tax for payments.
	Amount         money.Optional `json:"amount" label:"Amount" kind:"quantity"`
	Tax            money.Optional `json:"tax" label:"Tax" kind:"quantity"`
	RefundedAmount money.Optional `json:"refunded" label:"Refunded" kind:"quantity"`
	SettledAmount  money.Optional `json:"settled" label:"Settled" kind:"quantity"`
	Fees           money.Optional `json:"fees" label:"Fees" kind:"quantity"`
}

// BillingSummary holds the counts of the stored billing records.
type BillingSummary struct {
	CustomerCount     int `json:"billed_customers" label:"Customers"`
	SubscriptionCount int `json:"subscriptions" label:"Subscriptions"`
	InvoiceCount      int `json:"invoices" label:"Invoices"`
	CreditNoteCount   int `json:"credit_notes" label:"Credit notes"`
	PaymentCount      int `json:"payments" label:"Payments"`
}

// BillingReport lists totals of the stored billing records, for comparison with the source exports.
type BillingReport = report.Report[BillingSummary, BillingRow]

// billingRecordKinds lists the values of BillingRow.RecordKind in row order. "settlements" are the payments grouped by
// payout currency.
var billingRecordKinds = []string{
	"invoices",
	"uncollectible invoices",
	"void invoices",
	"draft invoices",
	"credit notes",
	"void credit notes",
	"payments",
	"settlements",
	"subscriptions",
}

// BuildBillingReport aggregates billing records by kind and currency. It filters by issue date and does not convert
// currencies.
func BuildBillingReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*BillingReport, error) {
	if filter.Plan != "" {
		return nil, usererror.Newf("the billing report has no plans; leave out plan, or use the plans report")
	}
	accumulator, err := newBillingAccumulator(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &BillingReport{}
	result.Summary.InvoiceCount = accumulator.addInvoices()
	result.Summary.CreditNoteCount = accumulator.addCreditNotes()
	result.Summary.PaymentCount = accumulator.addPayments()
	for i := range snapshot.Config.Billing.Subscriptions {
		subscription := &snapshot.Config.Billing.Subscriptions[i]
		if subscription.StartedAt.GetDay(snapshot.Config.Zone) < filter.Until &&
			(subscription.EndedAt.IsZero() || subscription.EndedAt.GetDay(snapshot.Config.Zone) >= filter.From) &&
			accumulator.matchesCustomer(subscription.Customer) {
			accumulator.countRecord("subscriptions", "", subscription.Customer)
			result.Summary.SubscriptionCount++
		}
	}
	for _, row := range accumulator.rowsByKey {
		result.Rows = append(result.Rows, *row)
	}
	slices.SortFunc(result.Rows, func(a, b BillingRow) int {
		return cmp.Or(
			slices.Index(billingRecordKinds, a.RecordKind)-slices.Index(billingRecordKinds, b.RecordKind),
			cmp.Compare(a.Currency, b.Currency),
		)
	})
	result.Summary.CustomerCount = len(accumulator.rowsByCustomer)
	if accumulator.unknownFeeCount > 0 {
		result.Notices = append(result.Notices, report.Notice{
			Code: "payment_fees_unknown",
			Text: "The exports give no fee for " + report.FormatPlural(accumulator.unknownFeeCount, "payment") + ".",
		})
	}
	if accumulator.unknownTaxCount > 0 {
		result.Notices = append(result.Notices, report.Notice{
			Code: "credit_tax_unknown",
			Text: "The exports give no tax for " + report.FormatPlural(
				accumulator.unknownTaxCount,
				"credit note",
			) + ", so their amounts include any.",
		})
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

type billingRowKey struct {
	kind     string
	currency money.Currency
}

type billingAccumulator struct {
	*ledger.Snapshot
	filter analytics.Filter
	// customerIDs holds the IDs linked to filter.Customer. Nil matches all customers.
	customerIDs map[string]bool
	rowsByKey   map[billingRowKey]*BillingRow
	// rowsByCustomer holds the rows in which each customer has already been counted.
	rowsByCustomer                   map[string][]*BillingRow
	unknownFeeCount, unknownTaxCount int
}

func newBillingAccumulator(snapshot *ledger.Snapshot, filter analytics.Filter) (*billingAccumulator, error) {
	accumulator := &billingAccumulator{
		Snapshot:       snapshot,
		filter:         filter,
		rowsByKey:      map[billingRowKey]*BillingRow{},
		rowsByCustomer: map[string][]*BillingRow{},
	}
	if filter.Customer == "" {
		return accumulator, nil
	}
	if !snapshot.Config.Billing.HasCustomer(filter.Customer) {
		scope, err := analytics.NewScope(snapshot, filter)
		if err != nil {
			return nil, err
		}
		filter.Customer = scope.Customer
	}
	accumulator.customerIDs = map[string]bool{filter.Customer: true}
	for _, customerLink := range snapshot.Config.Links {
		if customerLink.Customer == filter.Customer && customerLink.Field == usage.CustomerID &&
			customerLink.Value != "" {
			accumulator.customerIDs[customerLink.Value] = true
		}
	}
	return accumulator, nil
}

func (a *billingAccumulator) matchesCustomer(customer string) bool {
	return a.customerIDs == nil || a.customerIDs[customer]
}

func (a *billingAccumulator) matchesFilter(timestamp calendar.Timestamp, customer string) bool {
	day := timestamp.GetDay(a.Config.Zone)
	return a.filter.From <= day && day < a.filter.Until && a.matchesCustomer(customer)
}

// countRecord increments the counts of the row for kind and currency, and returns that row.
func (a *billingAccumulator) countRecord(kind string, currency money.Currency, customer string) *BillingRow {
	row := a.rowsByKey[billingRowKey{kind: kind, currency: currency}]
	if row == nil {
		row = &BillingRow{RecordKind: kind, Currency: currency}
		a.rowsByKey[billingRowKey{kind: kind, currency: currency}] = row
	}
	row.RecordCount++
	if customer != "" && !slices.Contains(a.rowsByCustomer[customer], row) {
		a.rowsByCustomer[customer] = append(a.rowsByCustomer[customer], row)
		row.CustomerCount++
	}
	return row
}

func addKnownAmount(sum *money.Optional, amount money.Amount) {
	*sum = money.NewOptional(sum.Amount.Add(amount))
}

func (a *billingAccumulator) addInvoices() (invoiceCount int) {
	for i := range a.Config.Billing.Invoices {
		invoice := &a.Config.Billing.Invoices[i]
		if !a.matchesFilter(invoice.GetEffectiveDate(), invoice.Customer) {
			continue
		}
		kind := "invoices"
		if invoice.Status == billing.StatusDraft || invoice.Status == billing.StatusVoid ||
			invoice.Status == billing.StatusUncollectible {
			kind = string(invoice.Status) + " invoices"
		}
		row := a.countRecord(kind, invoice.Currency.NormalizeCode(), invoice.Customer)
		addKnownAmount(&row.Amount, invoice.GetNetAmount())
		addKnownAmount(&row.Tax, invoice.Tax)
		invoiceCount++
	}
	return invoiceCount
}

func (a *billingAccumulator) addCreditNotes() (creditNoteCount int) {
	for i := range a.Config.Billing.CreditNotes {
		creditNote := &a.Config.Billing.CreditNotes[i]
		if !a.matchesFilter(creditNote.IssuedAt, creditNote.Customer) {
			continue
		}
		kind := "credit notes"
		if creditNote.IsVoid {
			kind = "void credit notes"
		}
		row := a.countRecord(kind, creditNote.Currency.NormalizeCode(), creditNote.Customer)
		addKnownAmount(&row.Amount, creditNote.Amount)
		if creditNote.IsTaxUnknown {
			a.unknownTaxCount++
		} else {
			addKnownAmount(&row.Tax, creditNote.Tax)
		}
		creditNoteCount++
	}
	return creditNoteCount
}

func (a *billingAccumulator) addPayments() (paymentCount int) {
	for i := range a.Config.Billing.Payments {
		payment := &a.Config.Billing.Payments[i]
		if !a.matchesFilter(payment.PaidAt, payment.Customer) {
			continue
		}
		row := a.countRecord("payments", payment.Currency.NormalizeCode(), payment.Customer)
		addKnownAmount(&row.Amount, payment.Amount)
		addKnownAmount(&row.RefundedAmount, payment.RefundedAmount)
		paymentCount++
		if payment.Fee == nil {
			a.unknownFeeCount++
		}
		if payment.SettlementCurrency == "" && payment.Fee == nil {
			continue
		}
		row = a.countRecord(
			"settlements",
			cmp.Or(payment.SettlementCurrency, payment.Currency).NormalizeCode(),
			payment.Customer,
		)
		addKnownAmount(&row.SettledAmount, cmp.Or(payment.SettledAmount, payment.Amount))
		if payment.Fee != nil {
			addKnownAmount(&row.Fees, *payment.Fee)
		}
	}
	return paymentCount
}

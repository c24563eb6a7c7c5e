// Package billing defines billing system records and provider bills, and the pure functions that derive revenue and
// costs from them.
package billing

import (
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Records holds all data imported from a billing system. Each list is sorted by ID. Amounts are in major units of
// their currency: 12.50, not 1250 cents.
type Records struct {
	Customers     []Customer     `json:"customers,omitempty"`
	Prices        []Price        `json:"prices,omitempty"`
	Subscriptions []Subscription `json:"subscriptions,omitempty"`
	Invoices      []Invoice      `json:"invoices,omitempty"`
	CreditNotes   []CreditNote   `json:"credit_notes,omitempty"`
	Payments      []Payment      `json:"payments,omitempty"`
	// Labels and PaymentUpdates are retained for records that a later file may add. MergeExport has already applied
	// them to Prices and Payments.
	Labels         []Label         `json:"labels,omitempty"`
	PaymentUpdates []PaymentUpdate `json:"outcomes,omitempty"`
	// PseudonymByErasedID maps the hash of an erased customer's Stripe ID to its pseudonym.
	PseudonymByErasedID map[string]string `json:"erased_ids,omitempty"`
}

// CountRecords returns the total length of all lists.
func (r *Records) CountRecords() int {
	return len(r.Customers) + len(r.Prices) + len(r.Subscriptions) + len(
		r.Invoices,
	) + len(r.CreditNotes) + len(r.Payments) + len(r.Labels) + len(
		r.PaymentUpdates,
	)
}

// Label is the name of a product or of a price's meter.
type Label struct {
	// ID is a product or meter ID. If it is a price ID, Name is the ID of the price's meter.
	ID   string `json:"id"`
	Name string `json:"name"`
}

// PaymentUpdate holds information about a payment that comes from other records.
type PaymentUpdate struct {
	// PaymentID is a payment's ID or IntentID.
	PaymentID string `json:"payment"`
	InvoiceID string `json:"invoice,omitempty"`
	// LostDisputeAmount is the amount reversed by a lost dispute.
	LostDisputeAmount money.Amount `json:"lost,omitzero"`
}

// Customer is a customer record in a billing system.
type Customer struct {
	ID    string `json:"id"`
	Name  string `json:"name,omitempty"`
	Email string `json:"email,omitempty"`
	// Aliases are the customer's IDs in the usage logs, taken from its metadata.
	Aliases []string `json:"aliases,omitempty"`
}

// InvoiceStatus is an invoice's status, using Stripe's values.
type InvoiceStatus string

// Invoice statuses. An invoice with an empty status counts as revenue.
const (
	StatusDraft         InvoiceStatus = "draft"
	StatusOpen          InvoiceStatus = "open"
	StatusPaid          InvoiceStatus = "paid"
	StatusUncollectible InvoiceStatus = "uncollectible"
	StatusVoid          InvoiceStatus = "void"
)

// Invoice is an invoice issued to a customer.
type Invoice struct {
	ID           string             `json:"id"`
	Number       string             `json:"number,omitempty"`
	Customer     string             `json:"customer"`
	Subscription string             `json:"subscription,omitempty"`
	Status       InvoiceStatus      `json:"status,omitempty"`
	Currency     money.Currency     `json:"currency"`
	IssuedAt     calendar.Timestamp `json:"issued,omitzero"`
	// Lines sum to the invoice total after discounts and excluding tax.
	Lines []InvoiceLine `json:"lines"`
	Tax   money.Amount  `json:"tax,omitzero"`
	// The invoice's credit note totals, including tax.
	PrePaymentCredits  money.Amount `json:"credited_unpaid,omitzero"`
	PostPaymentCredits money.Amount `json:"credited_paid,omitzero"`
	LineDetail         LineDetail   `json:"detail,omitempty"`
}

// LineDetail is the level of line detail that an export provided for an invoice.
type LineDetail string

// Line detail levels.
const (
	DetailAllLines LineDetail = ""
	// DetailPartial means that the last line aggregates the omitted lines.
	DetailPartial LineDetail = "some_lines"
	// DetailTotalOnly means that a single line holds the invoice total.
	DetailTotalOnly LineDetail = "total_only"
)

// GetEffectiveDate returns IssuedAt, or the first line's service start if IssuedAt is unset.
func (invoice *Invoice) GetEffectiveDate() calendar.Timestamp {
	if invoice.IssuedAt.IsZero() && len(invoice.Lines) > 0 {
		return invoice.Lines[0].From
	}
	return invoice.IssuedAt
}

// GetNetAmount returns the invoice total after discounts and excluding tax.
func (invoice *Invoice) GetNetAmount() (netAmount money.Amount) {
	for i := range invoice.Lines {
		netAmount = netAmount.Add(invoice.Lines[i].Amount)
	}
	return netAmount
}

// LineType is the component of a plan's charges that an invoice line bills.
type LineType string

// Line types. A line replaces the corresponding component of modelled revenue on the days that it covers.
const (
	LineTypeCombined LineType = ""
	LineTypeFee      LineType = "fee"
	LineTypeUsage    LineType = "usage"
	// LineTypeOneOff, such as a setup fee, replaces no modelled revenue.
	LineTypeOneOff LineType = "one_off"
)

// InvoiceLine is one line of an invoice. Amount is after discounts, excludes tax and may be negative.
type InvoiceLine struct {
	ID     string       `json:"id,omitempty"`
	Amount money.Amount `json:"amount"`
	Type   LineType     `json:"part,omitempty"`
	// InclusiveTax is the tax included in the price. It is not part of Amount.
	InclusiveTax money.Amount `json:"tax_inside,omitzero"`
	// The service period is [From, Until). Both are zero if it is unknown.
	From  calendar.Timestamp `json:"from,omitzero"`
	Until calendar.Timestamp `json:"until,omitzero"`
	// RenewsAt is set on a total that bills one cycle in arrears and the next in advance. It is the boundary between
	// them.
	RenewsAt calendar.Timestamp `json:"renews,omitzero"`
	// PriceID, Quantity and IsProration describe the subscription item at the time.
	PriceID     string `json:"price,omitempty"`
	Quantity    int64  `json:"quantity,omitempty"`
	IsProration bool   `json:"proration,omitempty"`
}

// CreditNote reduces the amount of an invoice.
type CreditNote struct {
	ID string `json:"id"`
	// Invoice is an invoice ID or number.
	Invoice  string             `json:"invoice"`
	Customer string             `json:"customer,omitempty"`
	IsVoid   bool               `json:"void,omitempty"`
	Currency money.Currency     `json:"currency"`
	IssuedAt calendar.Timestamp `json:"issued,omitzero"`
	// Amount is positive. It excludes tax unless IsTaxUnknown is true.
	Amount       money.Amount `json:"amount"`
	Tax          money.Amount `json:"tax,omitzero"`
	IsTaxUnknown bool         `json:"tax_unknown,omitempty"`
	// IsPrePayment is true if the note was issued before the invoice was paid, so it cannot be a refund.
	IsPrePayment bool `json:"unpaid,omitempty"`
	// BalanceCredit is the amount, including tax, credited to the customer's balance instead of refunded.
	BalanceCredit money.Amount `json:"to_balance,omitzero"`
	// LineCredits breaks Amount down by invoice line ID, if the note provides that.
	LineCredits []LineCredit `json:"credits,omitempty"`
}

// LineCredit is a credit note's amount for one invoice line.
type LineCredit struct {
	LineID string       `json:"line"`
	Amount money.Amount `json:"amount"`
}

// Payment is a payment collected from a customer.
type Payment struct {
	// ID starts with GeneratedIDPrefix if the export had no ID.
	ID string `json:"id"`
	// IntentID is the payment intent ID, by which Stripe invoices may reference the payment.
	IntentID string `json:"intent,omitempty"`
	Customer string `json:"customer,omitempty"`
	// Invoice is an invoice ID or number, or empty.
	Invoice  string             `json:"invoice,omitempty"`
	Currency money.Currency     `json:"currency"`
	PaidAt   calendar.Timestamp `json:"at"`
	// Amount and RefundedAmount include tax. RefundedAmount includes lost disputes.
	Amount         money.Amount `json:"amount"`
	RefundedAmount money.Amount `json:"refunded,omitzero"`
	// NonDisputeRefunds is the part of RefundedAmount that is known not to come from a dispute.
	NonDisputeRefunds money.Amount `json:"refunds,omitzero"`
	// SettledAmount is Amount in SettlementCurrency. Fee, if not nil, is in the same currency. An empty
	// SettlementCurrency means Currency.
	SettlementCurrency money.Currency `json:"settled_in,omitempty"`
	SettledAmount      money.Amount   `json:"settled,omitzero"`
	Fee                *money.Amount  `json:"fee,omitempty"`
}

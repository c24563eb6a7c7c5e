package billingfile

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"tokenmargin/ingest/connector/stripe"
	"tokenmargin/ingest/schema"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// recordCustomerReference records the customer name and email in the row, if any, and returns the customer ID.
func recordCustomerReference(stripeReader *stripe.Reader, row *schema.Row) string {
	customer := billing.Customer{
		ID:    row.GetText("customer_id"),
		Name:  row.GetText("customer_name"),
		Email: row.GetText("customer_email"),
	}
	if customer.ID != "" && customer.Name+customer.Email != "" {
		stripeReader.Referenced.Customers = append(stripeReader.Referenced.Customers, customer)
	}
	return customer.ID
}

var invoiceExport = dashboardExportFormat{
	Kind: "invoices", Fields: []string{
		"id invoice_id",
		"number invoice_number",
		"customer_id customer",
		"customer_name",
		"customer_email",
		"subscription subscription_id",
		"status",
		"currency",
		"total",
		"total_excluding_tax",
		"tax total_tax_amount",
		"subtotal",
		"total_discount_amount",
		"exclusive_tax_amount",
		"inclusive_tax_amount",
		"charge charge_id",
		"issued effective_at finalized_at date created created_date",
		"minimum_line_item_period_start",
		"maximum_line_item_period_end",
		"pre_payment_credit_notes_amount",
		"post_payment_credit_notes_amount",
		"period_start",
		"period_end",
	},
	signatures: [][]string{
		{
			"Minimum Line Item Period Start (UTC)",
		},
		{"Total", "Customer", "Date (UTC)"},
		{"Total", "Period Start (UTC)"},
		{"Total", "Finalized At (UTC)"},
		{"Amount Due", "Date (UTC)"},
		{"Amount Due", "Customer", "Created (UTC)"},
	},
	requiredFields: []string{"id", "customer_id", "currency", "total", "status", "issued"},
	newRowHandler: func(stripeReader *stripe.Reader) func(*schema.Row) {
		return func(row *schema.Row) {
			row.RequireFields("id", "customer_id", "currency", "total")
			currencyCode := row.ParseCurrency("currency")
			invoice := billing.Invoice{
				ID:                 row.GetText("id"),
				Number:             row.GetText("number"),
				Customer:           recordCustomerReference(stripeReader, row),
				Subscription:       row.GetText("subscription"),
				Status:             parseInvoiceStatus(row),
				Currency:           currencyCode,
				IssuedAt:           row.ParseInstant("issued"),
				LineDetail:         billing.DetailTotalOnly,
				Tax:                parseInvoiceTax(row, currencyCode),
				PrePaymentCredits:  row.ParseAmountOrZero(currencyCode, "pre_payment_credit_notes_amount"),
				PostPaymentCredits: row.ParseAmountOrZero(currencyCode, "post_payment_credit_notes_amount"),
			}
			line := billing.InvoiceLine{
				Amount:       row.ParseAmountOrZero(currencyCode, "total").Sub(invoice.Tax),
				InclusiveTax: parseInclusiveTax(row, currencyCode, invoice.Tax),
			}
			switch from, until := row.ParseInstant("minimum_line_item_period_start"), row.ParseInstant("maximum_line_item_period_end"); {
			case from.IsZero() || until.IsZero():
			case from.IsBefore(until):
				line.From = from
				line.Until = until
				line.RenewsAt = findRenewalTime(row, &invoice, from, until)
			default:
				line.Type = billing.LineTypeOneOff
			}
			invoice.Lines = []billing.InvoiceLine{line}
			stripeReader.Invoices = append(stripeReader.Invoices, invoice)
			if chargeID := row.GetText("charge"); chargeID != "" {
				stripeReader.Referenced.PaymentUpdates = append(
					stripeReader.Referenced.PaymentUpdates,
					billing.PaymentUpdate{PaymentID: chargeID, InvoiceID: invoice.ID},
				)
			}
		}
	},
}

// findRenewalTime returns the start of the new billing cycle if it lies strictly between from and until, and otherwise
// zero. A renewal invoice's period is the cycle that has just ended, and its issue date is the end of that cycle.
func findRenewalTime(row *schema.Row, invoice *billing.Invoice, from, until calendar.Timestamp) calendar.Timestamp {
	renewalTime := row.ParseInstant("period_end")
	if renewalTime.IsZero() && invoice.Subscription != "" &&
		invoice.IssuedAt.ToTime().Sub(from.ToTime()) > maxFinalizationDelay {
		renewalTime = invoice.IssuedAt
	}
	if renewalTime.IsZero() || renewalTime == row.ParseInstant("period_start") || !from.IsBefore(renewalTime) ||
		!renewalTime.IsBefore(until) {
		return calendar.Timestamp{}
	}
	return renewalTime
}

// maxFinalizationDelay is how long Stripe delays finalizing a renewal invoice when webhooks fail.
const maxFinalizationDelay = 73 * time.Hour

// parseInvoiceTax derives the tax from whichever tax and total columns the export has.
func parseInvoiceTax(row *schema.Row, currencyCode money.Currency) money.Amount {
	switch {
	case row.HasValue("total_excluding_tax"):
		return row.ParseAmountOrZero(currencyCode, "total").
			Sub(row.ParseAmountOrZero(currencyCode, "total_excluding_tax"))
	case row.HasValue("tax"), row.HasValue("exclusive_tax_amount"), row.HasValue("inclusive_tax_amount"):
		return cmp.Or(
			row.ParseAmountOrZero(currencyCode, "exclusive_tax_amount").
				Add(row.ParseAmountOrZero(currencyCode, "inclusive_tax_amount")),
			row.ParseAmountOrZero(currencyCode, "tax"),
		)
	case row.HasValue("subtotal"):
		return money.Max(
			money.Zero,
			row.ParseAmountOrZero(currencyCode, "total").
				Sub(row.ParseAmountOrZero(currencyCode, "subtotal")).
				Add(row.ParseAmountOrZero(currencyCode, "total_discount_amount").Abs()),
		)
	}
	return money.Zero
}

// parseInclusiveTax returns the part of tax that is included in the invoice's prices, or 0 if the columns do not
// determine it.
func parseInclusiveTax(row *schema.Row, currencyCode money.Currency, tax money.Amount) money.Amount {
	if row.HasValue("subtotal") &&
		row.ParseAmountOrZero(currencyCode, "subtotal").
			Sub(row.ParseAmountOrZero(currencyCode, "total_discount_amount").Abs()) ==
			row.ParseAmountOrZero(currencyCode, "total") {
		return tax
	}
	return row.ParseAmountOrZero(currencyCode, "inclusive_tax_amount")
}

var creditNoteExport = dashboardExportFormat{
	Kind: "credit notes", Fields: []string{
		"id credit_note_id credit_note_number number",
		"invoice invoice_id invoice_number",
		"customer_id customer",
		"customer_name",
		"customer_email",
		"status",
		"type",
		"currency",
		"total amount",
		"total_excluding_tax",
		"tax total_tax_amount tax_amount",
		"issued effective_at created created_date date",
		"voided_at",
	},
	signatures: [][]string{
		{"Credit Note ID"}, {"Credit Note Number"}, {"Invoice", "Voided At (UTC)"}, {"Invoice ID", "Memo", "Reason"},
		{
			"id",
			"Invoice",
			"Number",
			"Created (UTC)",
		}, {"id", "Invoice", "Type", "Created (UTC)"}, {"id", "Invoice", "Reason", "Currency"},
	},
	requiredFields: []string{"id", "invoice", "currency", "total"},
	newRowHandler: func(stripeReader *stripe.Reader) func(*schema.Row) {
		return func(row *schema.Row) {
			row.RequireFields("id", "invoice", "currency", "total")
			currencyCode := row.ParseCurrency("currency")
			tax := parseInvoiceTax(row, currencyCode).Abs()
			stripeReader.CreditNotes = append(stripeReader.CreditNotes, billing.CreditNote{
				ID:           row.GetText("id"),
				Invoice:      row.GetText("invoice"),
				Customer:     recordCustomerReference(stripeReader, row),
				IsVoid:       row.GetValue("status").MatchesAny("void", "voided") || row.HasValue("voided_at"),
				Currency:     currencyCode,
				IssuedAt:     row.ParseInstant("issued"),
				Amount:       row.ParseAmountOrZero(currencyCode, "total").Abs().Sub(tax),
				Tax:          tax,
				IsTaxUnknown: !row.HasValue("tax") && !row.HasValue("total_excluding_tax"),
				IsPrePayment: row.GetKeyword("type") == "pre_payment",
			})
		}
	},
}

var paymentExport = dashboardExportFormat{
	Kind: "payments", Fields: []string{
		"id charge_id",
		"paymentintent_id",
		"created created_date",
		"amount",
		"amount_refunded",
		"currency",
		"captured",
		"status",
		"converted_amount",
		"converted_currency",
		"fee",
		"customer_id",
		"customer_name",
		"customer_email",
		"invoice invoice_id invoice_number",
		"disputed_amount",
		"dispute_status",
	},
	signatures: [][]string{
		{
			"Amount",
			"Captured",
		},
		{"Amount", "Amount Refunded"},
		{"Amount", "Converted Amount", "Converted Currency"},
		{"Amount", "Created date (UTC)", "Status", "Fee"},
		{"Amount", "Created date (UTC)", "Status", "Customer ID"},
	},
	requiredFields: []string{"created", "amount", "currency", "status"},
	newRowHandler: func(stripeReader *stripe.Reader) func(*schema.Row) {
		countByFingerprint := map[billing.PaymentFingerprint]int{}
		return func(row *schema.Row) {
			if !isPaymentCollected(row) {
				stripeReader.SkipRecord(stripe.SkipReasonUncollected)
				return
			}
			payment := parsePayment(row)
			payment.Customer = recordCustomerReference(stripeReader, row)
			if payment.ID == "" {
				// Payments with the same fingerprint are numbered in file order, so the generated ID is the same in
				// every export that covers that minute.
				fingerprint := payment.GetFingerprint()
				countByFingerprint[fingerprint]++
				digest := sha256.Sum256(
					fmt.Appendf(
						nil,
						"%q %s %s %d %d",
						fingerprint.Customer,
						fingerprint.Currency,
						fingerprint.Amount,
						fingerprint.Minute,
						countByFingerprint[fingerprint],
					),
				)
				payment.ID = fmt.Sprintf("%s%x", billing.GeneratedIDPrefix, digest[:12])
			}
			stripeReader.Payments = append(stripeReader.Payments, payment)
		}
	},
}

var (
	collectedStatuses = []string{
		"paid",
		"succeeded",
		"refunded",
		"partially_refunded",
		"partial_refund",
		"disputed",
		"dispute_lost",
		"dispute_won",
	}
	uncollectedStatuses = []string{
		"failed",
		"pending",
		"uncaptured",
		"canceled",
		"cancelled",
		"incomplete",
		"blocked",
		"expired",
		"processing",
		"reversed",
		"requires_payment_method",
		"requires_confirmation",
		"requires_action",
		"requires_capture",
	}
)

func isPaymentCollected(row *schema.Row) bool {
	status := row.GetKeyword("status")
	if !slices.Contains(collectedStatuses, status) && !slices.Contains(uncollectedStatuses, status) {
		row.AddErrorf(
			"status is %.40q; expected Paid, Refunded, Failed, Pending, Uncaptured or Canceled",
			row.GetText("status"),
		)
	}
	isCaptured, hasCapturedFlag := row.GetValue("captured").ParseBool()
	return slices.Contains(collectedStatuses, status) && (isCaptured || !hasCapturedFlag)
}

func parsePayment(row *schema.Row) billing.Payment {
	row.RequireFields("created", "amount", "currency")
	currencyCode := row.ParseCurrency("currency")
	payment := billing.Payment{
		ID:                row.GetText("id"),
		IntentID:          row.GetText("paymentintent_id"),
		Invoice:           row.GetText("invoice"),
		Currency:          currencyCode,
		PaidAt:            row.ParseInstant("created"),
		Amount:            row.ParseAmountOrZero(currencyCode, "amount"),
		NonDisputeRefunds: row.ParseAmountOrZero(currencyCode, "amount_refunded"),
	}
	status := row.GetKeyword("status")
	if status == "refunded" && !row.HasValue("amount_refunded") {
		payment.NonDisputeRefunds = payment.Amount
	}
	payment.RefundedAmount = payment.NonDisputeRefunds
	if status == "dispute_lost" || row.GetKeyword("dispute_status") == "lost" {
		payment.RefundedAmount = money.Min(
			payment.Amount,
			payment.RefundedAmount.Add(
				cmp.Or(row.ParseAmountOrZero(currencyCode, "disputed_amount").Abs(), payment.Amount),
			),
		)
	}
	if row.HasValue("converted_currency") && row.HasValue("converted_amount") {
		payment.SettlementCurrency = row.ParseCurrency("converted_currency")
		payment.SettledAmount = row.ParseAmountOrZero(payment.SettlementCurrency, "converted_amount")
	}
	if fee, hasFee := row.ParseCurrencyAmount("fee", cmp.Or(payment.SettlementCurrency, currencyCode)); hasFee {
		payment.Fee = &fee
	}
	return payment
}

package billing

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/money"
)

// GeneratedIDPrefix is the prefix of the ID generated for a payment exported without one.
const GeneratedIDPrefix = "row_"

func (p *Payment) hasGeneratedID() bool { return strings.HasPrefix(p.ID, GeneratedIDPrefix) }

// PaymentFingerprint identifies a payment without its ID. It omits seconds, which some exports and spreadsheets
// truncate.
type PaymentFingerprint struct {
	Customer string
	Currency money.Currency
	Amount   money.Amount
	Minute   int64
}

// GetFingerprint returns the payment's fingerprint.
func (p *Payment) GetFingerprint() PaymentFingerprint {
	return PaymentFingerprint{
		Customer: p.Customer,
		Currency: p.Currency,
		Amount:   p.Amount,
		Minute:   GetUnixMinute(p.PaidAt),
	}
}

// matchGeneratedIDs replaces a payment's generated ID with the real ID of its duplicate in the other list, so that it
// is counted once.
func matchGeneratedIDs(stored, incoming []Payment) (_, _ []Payment) {
	incoming, _ = assignIDsFromDuplicates(incoming, stored)
	stored, hasChanged := assignIDsFromDuplicates(stored, incoming)
	if hasChanged {
		sortByID(stored, getPaymentID)
	}
	return stored, incoming
}

func assignIDsFromDuplicates(payments, otherPayments []Payment) (_ []Payment, hasChanged bool) {
	if !slices.ContainsFunc(payments, func(payment Payment) bool { return payment.hasGeneratedID() }) {
		return payments, false
	}
	usedIDs := map[string]bool{}
	for i := range payments {
		usedIDs[payments[i].ID] = true
	}
	idsByFingerprint := map[PaymentFingerprint][]string{}
	matchedIDs := map[string]bool{}
	for i := range otherPayments {
		if payment := &otherPayments[i]; payment.hasGeneratedID() {
			matchedIDs[payment.ID] = true
		} else if !usedIDs[payment.ID] {
			idsByFingerprint[payment.GetFingerprint()] = append(idsByFingerprint[payment.GetFingerprint()], payment.ID)
			usedIDs[payment.ID] = true
		}
	}
	payments = slices.Clone(payments)
	for i := range payments {
		payment := &payments[i]
		ids := idsByFingerprint[payment.GetFingerprint()]
		if payment.hasGeneratedID() && !matchedIDs[payment.ID] &&
			len(ids) > 0 {
			payment.ID = ids[0]
			idsByFingerprint[payment.GetFingerprint()] = ids[1:]
			hasChanged = true
		}
	}
	return payments, hasChanged
}

func updatePayment(stored, incoming Payment) Payment {
	incoming.Customer = cmp.Or(incoming.Customer, stored.Customer)
	incoming.IntentID = cmp.Or(incoming.IntentID, stored.IntentID)
	incoming.PaidAt = selectPreciseTimestamp(stored.PaidAt, incoming.PaidAt)
	// Prefer an invoice ID to an invoice number.
	if incoming.Invoice == "" || strings.HasPrefix(stored.Invoice, "in_") {
		incoming.Invoice = stored.Invoice
	}
	incoming.RefundedAmount = money.Max(incoming.RefundedAmount, stored.RefundedAmount)
	incoming.NonDisputeRefunds = money.Max(incoming.NonDisputeRefunds, stored.NonDisputeRefunds)
	if incoming.Fee == nil && (stored.Fee != nil || incoming.SettlementCurrency == "") {
		incoming.SettlementCurrency = stored.SettlementCurrency
		incoming.SettledAmount = stored.SettledAmount
		incoming.Fee = stored.Fee
	}
	return incoming
}

func mergePaymentUpdate(stored, incoming PaymentUpdate) PaymentUpdate {
	return PaymentUpdate{
		PaymentID:         incoming.PaymentID,
		InvoiceID:         cmp.Or(incoming.InvoiceID, stored.InvoiceID),
		LostDisputeAmount: money.Max(incoming.LostDisputeAmount, stored.LostDisputeAmount),
	}
}

// applyPaymentUpdates returns a copy of payments with invoice references and lost disputes from PaymentUpdates.
func (r *Records) applyPaymentUpdates(payments []Payment) []Payment {
	payments = slices.Clone(payments)
	for i := range payments {
		payment := &payments[i]
		for _, id := range []string{payment.IntentID, payment.ID} {
			if paymentUpdate := findByID(r.PaymentUpdates, getUpdatePaymentID, id); paymentUpdate != nil {
				payment.Invoice = cmp.Or(paymentUpdate.InvoiceID, payment.Invoice)
				payment.RefundedAmount = money.Max(
					payment.RefundedAmount,
					money.Min(payment.NonDisputeRefunds.Add(paymentUpdate.LostDisputeAmount), payment.Amount),
				)
			}
		}
	}
	return payments
}

package stripe

import (
	"cmp"

	"tokenmargin/internal/billing"
)

// SkipReasonUncollected is the skip reason for a failed or uncaptured payment.
const SkipReasonUncollected = "failed or uncaptured payment"

func (r *Reader) readCharge(object apiObject) {
	isCaptured, hasCapturedFlag := object.GetValue("captured").ParseBool()
	if hasCapturedFlag && !isCaptured ||
		object.HasValue("status") && !object.GetValue("status").MatchesAny("succeeded", "paid") {
		r.SkipRecord(SkipReasonUncollected)
		return
	}
	object = object.withCurrency()
	object.requireField("amount")
	object.requireField("created")
	payment := billing.Payment{
		ID:       object.getRequiredText("id"),
		IntentID: object.getText("payment_intent"),
		Customer: r.readCustomerReference(object, false),
		Invoice:  object.getText("invoice"),
		Currency: object.currency,
		PaidAt:   object.parseTimestamp("created"),
		Amount:   cmp.Or(object.parseAmount("amount_captured"), object.parseAmount("amount")),
	}
	refundedAmount := object.parseInteger("amount_refunded")
	// Older API versions, whose charges have an invoice field, include the uncaptured amount in amount_refunded.
	uncapturedAmount := object.parseInteger("amount") - object.parseInteger("amount_captured")
	if object.HasKey("invoice") && object.parseInteger("amount_captured") > 0 &&
		refundedAmount >= uncapturedAmount {
		refundedAmount -= uncapturedAmount
	}
	payment.RefundedAmount = object.convertToAmount(refundedAmount)
	payment.NonDisputeRefunds = object.convertToAmount(refundedAmount)
	if balanceTransaction := object.getChild("balance_transaction"); balanceTransaction.HasValue("currency") {
		balanceTransaction = balanceTransaction.withCurrency()
		payment.SettlementCurrency = balanceTransaction.currency
		payment.SettledAmount = balanceTransaction.parseAmount("amount")
		payment.Fee = new(balanceTransaction.parseAmount("fee"))
	}
	if disputeObject := object.getChild("dispute"); disputeObject.GetValue("status").MatchesAny("lost") {
		r.Referenced.PaymentUpdates = append(r.Referenced.PaymentUpdates, billing.PaymentUpdate{
			PaymentID:         payment.ID,
			LostDisputeAmount: disputeObject.parseAmount("amount"),
		})
	}
	r.Payments = append(r.Payments, payment)
}

// readPaymentIntent reads the payment intent's expanded charge, which has the refunds and the fee.
func (r *Reader) readPaymentIntent(object apiObject) {
	if charge := object.getChild("latest_charge", "charges.data.0"); charge.HasValue("amount") {
		r.readCharge(charge)
	} else {
		r.SkipRecord("payment intent without its charge")
	}
}

func parseInvoicePayment(object apiObject) billing.PaymentUpdate {
	if object.HasValue("status") && !object.GetValue("status").MatchesAny("paid") {
		return billing.PaymentUpdate{}
	}
	return billing.PaymentUpdate{
		PaymentID: object.getText("payment.charge", "payment.payment_intent"),
		InvoiceID: object.getText("invoice"),
	}
}

func parseDispute(object apiObject) billing.PaymentUpdate {
	if !object.GetValue("status").MatchesAny("lost") {
		return billing.PaymentUpdate{}
	}
	return billing.PaymentUpdate{
		PaymentID:         object.getRequiredText("charge", "payment_intent"),
		LostDisputeAmount: object.withCurrency().parseAmount("amount"),
	}
}

func (r *Reader) addPaymentUpdate(update billing.PaymentUpdate, skipReason string) {
	if update.PaymentID == "" {
		r.SkipRecord(skipReason)
	} else {
		r.PaymentUpdates = append(r.PaymentUpdates, update)
	}
}

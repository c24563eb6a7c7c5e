package stripe

import (
	"cmp"
	"regexp"
	"slices"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// invoiceStatuses are the valid values of an invoice's status.
var invoiceStatuses = []billing.InvoiceStatus{
	billing.StatusDraft,
	billing.StatusOpen,
	billing.StatusPaid,
	billing.StatusUncollectible,
	billing.StatusVoid,
}

func (r *Reader) readInvoice(object apiObject) {
	if !object.HasValue("id") || object.GetValue("billing_reason").MatchesAny("upcoming") {
		r.SkipRecord("preview of an invoice")
		return
	}
	object = object.withCurrency()
	netAmount, tax := splitTotal(object)
	invoice := billing.Invoice{
		ID:                 object.getRequiredText("id"),
		Number:             object.getText("number"),
		Customer:           r.readCustomerReference(object, true),
		Subscription:       object.getText("subscription", "parent.subscription_details.subscription"),
		Status:             billing.InvoiceStatus(object.getText("status")),
		Currency:           object.currency,
		Tax:                object.convertToAmount(tax),
		IssuedAt:           object.parseTimestamp("effective_at", "status_transitions.finalized_at", "created", "date"),
		PrePaymentCredits:  object.parseAmount("pre_payment_credit_notes_amount"),
		PostPaymentCredits: object.parseAmount("post_payment_credit_notes_amount"),
	}
	if invoice.Status != "" && !slices.Contains(invoiceStatuses, invoice.Status) {
		object.addErrorf("status is %.40q; expected draft, open, paid, uncollectible or void", invoice.Status)
	}
	r.setInvoiceLines(&invoice, object, netAmount)
	r.Invoices = append(r.Invoices, invoice)

	if id := object.getText("charge", "payment_intent"); id != "" {
		r.Referenced.PaymentUpdates = append(r.Referenced.PaymentUpdates, billing.PaymentUpdate{
			PaymentID: id,
			InvoiceID: invoice.ID,
		})
	}
	for paymentObject := range object.iterateChildren("payments.data") {
		if update := parseInvoicePayment(paymentObject); update.PaymentID != "" {
			r.Referenced.PaymentUpdates = append(r.Referenced.PaymentUpdates, billing.PaymentUpdate{
				PaymentID: update.PaymentID,
				InvoiceID: invoice.ID,
			})
		}
	}
}

// splitTotal splits the total of an invoice or credit note into net amount and tax, in minor units.
func splitTotal(object apiObject) (netAmount, tax int64) {
	object.requireField("total", "total_excluding_tax")
	total := object.parseInteger("total")
	netAmount = object.parseInteger("total_excluding_tax")
	tax = cmp.Or(object.sumAmounts("total_taxes", "total_tax_amounts", "tax_amounts"), object.parseInteger("tax"))
	switch {
	case netAmount == 0: // The field is missing, or a client library serialized null as 0.
		return total - tax, tax
	case object.HasValue("total"):
		return netAmount, total - netAmount
	}
	return netAmount, tax
}

// computeLineNet returns the line's amount minus discounts, credit grants and inclusive tax, in minor units.
func computeLineNet(line apiObject) int64 {
	deductions := cmp.Or(line.sumAmounts("pretax_credit_amounts"), line.sumAmounts("discount_amounts"))
	return line.parseInteger("amount") - deductions - sumInclusiveTax(line)
}

func sumInclusiveTax(line apiObject) (inclusiveTax int64) {
	for tax := range line.iterateChildren("taxes", "tax_amounts") {
		if tax.GetValue("inclusive").IsTrue() || tax.GetValue("tax_behavior").MatchesAny("inclusive") {
			inclusiveTax = line.addMinorUnits(inclusiveTax, tax.parseInteger("amount"))
		}
	}
	return inclusiveTax
}

func (r *Reader) setInvoiceLines(invoice *billing.Invoice, object apiObject, netAmount int64) {
	var amounts, discountWeights []int64
	var absoluteTotal int64
	lineList := object.getChild("lines")
	createdAt := object.parseTimestamp("created", "date")
	for line := range lineList.iterateChildren("data") {
		amount := computeLineNet(line)
		absoluteTotal = object.addMinorUnits(absoluteTotal, max(amount, -amount))
		invoice.Lines = append(invoice.Lines, r.parseInvoiceLine(line, createdAt))
		amounts = append(amounts, amount)
		netAmount -= amount
		if isDiscountable, hasFlag := line.GetValue("discountable").ParseBool(); hasFlag && !isDiscountable {
			amount = 0
		}
		discountWeights = append(discountWeights, max(amount, 0))
	}
	switch {
	case len(amounts) == 0:
		invoice.LineDetail = billing.DetailTotalOnly
		invoice.Lines = []billing.InvoiceLine{{}}
		amounts = []int64{netAmount}
	case lineList.GetValue("has_more").IsTrue():
		invoice.LineDetail = billing.DetailPartial
		invoice.Lines = append(invoice.Lines, newRemainderLine(invoice.Lines))
		amounts = append(amounts, netAmount)
	case netAmount > 0 && object.parseInteger("amount_shipping") > 0:
		invoice.Lines = append(invoice.Lines, billing.InvoiceLine{Type: billing.LineTypeOneOff})
		amounts = append(amounts, netAmount)
	case len(r.Errors) > 0: // The file is rejected, and the sum of discountWeights may overflow.
	default: // The remainder is an invoice-level discount or tax, or a rounding difference.
		distributeRemainder(netAmount, amounts, discountWeights)
	}
	for i, amount := range amounts {
		invoice.Lines[i].Amount = object.convertToAmount(amount)
	}
}

// newRemainderLine returns a line that represents the lines omitted from a truncated list. It uses the period of the
// line that ends last.
func newRemainderLine(lines []billing.InvoiceLine) billing.InvoiceLine {
	latestLine := slices.MaxFunc(lines, func(a, b billing.InvoiceLine) int {
		return a.Until.ToTime().Compare(b.Until.ToTime())
	})
	if latestLine.Type == billing.LineTypeOneOff {
		latestLine.Type = billing.LineTypeCombined
	}
	return billing.InvoiceLine{Type: latestLine.Type, From: latestLine.From, Until: latestLine.Until}
}

// distributeRemainder distributes remainder over amounts in proportion to weights, in integer minor units. If no
// weight is positive, it weights by absolute amount.
func distributeRemainder(remainder int64, amounts, weights []int64) {
	if remainder == 0 {
		return
	}
	if slices.Max(weights) <= 0 {
		weights = make([]int64, len(amounts))
		for i, amount := range amounts {
			weights[i] = max(amount, -amount)
		}
		weights[0] = max(weights[0], 1-slices.Max(weights))
	}
	var totalWeight, cumulativeWeight, allocatedAmount int64
	for _, weight := range weights {
		totalWeight += weight
	}
	for i, weight := range weights {
		cumulativeWeight += weight
		cumulativeAmount := money.NewFromInt(remainder).MulRatio(cumulativeWeight, totalWeight).Round(0).ToInt64()
		amounts[i] = amounts[i] + cumulativeAmount - allocatedAmount
		allocatedAmount = cumulativeAmount
	}
}

// usageDescriptionPattern distinguishes externally metered usage billed as an invoice item from other items billed in
// arrears.
var usageDescriptionPattern = regexp.MustCompile(`(?i)\b(usage|overages?|metered|tokens?|requests|api calls)\b`)

func (r *Reader) parseInvoiceLine(object apiObject, createdAt calendar.Timestamp) billing.InvoiceLine {
	parent := object.getChild("parent")
	isInvoiceItem := parent.GetValue("type").MatchesAny("invoice_item_details") ||
		object.GetValue("type").MatchesAny("invoiceitem")
	details := parent.getChild("subscription_item_details")
	if isInvoiceItem {
		details = parent.getChild("invoice_item_details")
	}
	line := billing.InvoiceLine{
		ID:          object.getText("id"),
		Quantity:    object.parseInteger("quantity"),
		IsProration: object.GetValue("proration").IsTrue() || details.GetValue("proration").IsTrue(),
	}
	line.PriceID = r.readPriceReference(object, "price", "pricing.price_details.price", "plan")
	line.InclusiveTax = object.convertToAmount(sumInclusiveTax(object))
	period := object.getChild("period")
	from := period.parseTimestamp("start")
	until := period.parseTimestamp("end")
	if !from.IsZero() &&
		from.IsBefore(until) {
		line.From = from
		line.Until = until
	}
	switch {
	case line.IsProration:
		line.Type = billing.LineTypeFee
	case r.isMeteredByPriceID[line.PriceID],
		line.HasEndedBy(createdAt) && (!isInvoiceItem || usageDescriptionPattern.MatchString(object.GetValue("description").String())):
		line.Type = billing.LineTypeUsage
	case isInvoiceItem, line.Until.IsZero():
		line.Type = billing.LineTypeOneOff
	default:
		line.Type = billing.LineTypeFee
	}
	return line
}

func (r *Reader) readCreditNote(object apiObject) {
	object = object.withCurrency()
	netAmount, tax := splitTotal(object)
	creditNote := billing.CreditNote{
		ID:            object.getRequiredText("id"),
		Invoice:       object.getRequiredText("invoice"),
		Customer:      r.readCustomerReference(object, false),
		IsVoid:        object.GetValue("status").MatchesAny("void"),
		Currency:      object.currency,
		IssuedAt:      object.parseTimestamp("effective_at", "created"),
		Amount:        object.convertToAmount(netAmount),
		Tax:           object.convertToAmount(tax),
		IsPrePayment:  object.GetValue("type").MatchesAny("pre_payment"),
		BalanceCredit: object.convertToAmount(computeBalanceCredit(object, netAmount+tax)),
	}
	var amounts []int64
	lineList := object.getChild("lines")
	for line := range lineList.iterateChildren("data") {
		amount := computeLineNet(line)
		creditNote.LineCredits = append(creditNote.LineCredits, billing.LineCredit{
			LineID: line.getText("invoice_line_item"),
		})
		amounts = append(amounts, amount)
		netAmount -= amount
	}
	if len(amounts) == 0 || lineList.GetValue("has_more").IsTrue() ||
		slices.ContainsFunc(
			creditNote.LineCredits,
			func(lineCredit billing.LineCredit) bool { return lineCredit.LineID == "" },
		) {
		creditNote.LineCredits = nil
	} else {
		distributeRemainder(netAmount, amounts, []int64{0})
	}
	for i := range creditNote.LineCredits {
		creditNote.LineCredits[i].Amount = object.convertToAmount(amounts[i])
	}
	r.CreditNotes = append(r.CreditNotes, creditNote)
}

// computeBalanceCredit returns the part of total that a credit note added to the customer's balance. Without an
// expanded transaction, it is total minus refunds, out-of-band and pre-payment amounts.
func computeBalanceCredit(creditNote apiObject, total int64) int64 {
	if !creditNote.HasValue("customer_balance_transaction") {
		return 0
	}
	if amount := creditNote.parseInteger("customer_balance_transaction.amount"); amount != 0 {
		return min(max(amount, -amount), total)
	}
	var refundedAmount int64
	for refund := range creditNote.iterateChildren("refunds") {
		refundedAmount += refund.parseInteger("amount_refunded")
	}
	// Older API versions reference a single refund, possibly without its amount.
	if refundedAmount == 0 && creditNote.HasValue("refund") {
		refundedAmount = cmp.Or(creditNote.parseInteger("refund.amount"), total)
	}
	return max(
		0,
		total-refundedAmount-creditNote.parseInteger("out_of_band_amount")-creditNote.parseInteger(
			"pre_payment_amount",
		),
	)
}

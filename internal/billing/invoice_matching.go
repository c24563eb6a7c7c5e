package billing

import (
	"cmp"
	"strings"
	"time"

	"tokenmargin/internal/money"
)

// invoiceWithPayments is an invoice with its matched payments and credit notes.
type invoiceWithPayments struct {
	*Invoice
	netAmount   money.Amount
	payments    []*Payment
	creditNotes []*CreditNote
	// isSynthetic marks an invoice synthesized from payments, whose tax is unknown.
	isSynthetic bool
}

func (p *invoiceWithPayments) getGrossAmount() money.Amount { return p.netAmount.Add(p.Tax) }

// invoiceIndex matches each payment and credit note to its invoice, so that each amount is counted once.
type invoiceIndex struct {
	invoices           []*invoiceWithPayments
	invoiceByReference map[string]*invoiceWithPayments
	invoicesByCustomer map[string][]*invoiceWithPayments
	// orphanCreditNotes are the credit notes whose invoice is unknown.
	orphanCreditNotes []*CreditNote
}

func (r *Records) buildInvoiceIndex() *invoiceIndex {
	index := &invoiceIndex{
		invoiceByReference: make(map[string]*invoiceWithPayments, len(r.Invoices)),
		invoicesByCustomer: map[string][]*invoiceWithPayments{},
	}
	for i := range r.Invoices {
		if invoice := &r.Invoices[i]; invoice.Status != StatusDraft {
			matchedInvoice := index.addInvoice(invoice)
			index.invoicesByCustomer[invoice.Customer] = append(
				index.invoicesByCustomer[invoice.Customer],
				matchedInvoice,
			)
		}
	}
	var unmatchedPayments []*Payment
	for i := range r.Payments {
		if payment := &r.Payments[i]; index.invoiceByReference[payment.Invoice] != nil {
			index.invoiceByReference[payment.Invoice].payments = append(
				index.invoiceByReference[payment.Invoice].payments,
				payment,
			)
		} else {
			unmatchedPayments = append(unmatchedPayments, payment)
		}
	}
	for _, payment := range index.matchPayments(index.matchPayments(unmatchedPayments, isExactPayment), isPlausiblePayment) {
		index.addSyntheticInvoice(payment)
	}
	for i := range r.CreditNotes {
		if creditNote := &r.CreditNotes[i]; index.invoiceByReference[creditNote.Invoice] != nil {
			index.invoiceByReference[creditNote.Invoice].creditNotes = append(
				index.invoiceByReference[creditNote.Invoice].creditNotes,
				creditNote,
			)
		} else if !creditNote.IsVoid {
			index.orphanCreditNotes = append(index.orphanCreditNotes, creditNote)
		}
	}
	return index
}

func (i *invoiceIndex) addInvoice(invoice *Invoice) *invoiceWithPayments {
	matchedInvoice := &invoiceWithPayments{Invoice: invoice, netAmount: invoice.GetNetAmount()}
	i.invoices = append(i.invoices, matchedInvoice)
	i.addReference(matchedInvoice, invoice.ID)
	i.addReference(matchedInvoice, invoice.Number)
	return matchedInvoice
}

func (i *invoiceIndex) addReference(matchedInvoice *invoiceWithPayments, reference string) {
	if reference != "" && i.invoiceByReference[reference] == nil {
		i.invoiceByReference[reference] = matchedInvoice
	}
}

// referencesOtherInvoice reports whether the payment and the invoice have different Stripe invoice IDs, which rules
// out a match.
func referencesOtherInvoice(payment *Payment, matchedInvoice *invoiceWithPayments) bool {
	return strings.HasPrefix(payment.Invoice, "in_") && strings.HasPrefix(matchedInvoice.ID, "in_") &&
		payment.Invoice != matchedInvoice.ID
}

func isExactPayment(payment *Payment, matchedInvoice *invoiceWithPayments) bool {
	return payment.Amount == matchedInvoice.getGrossAmount()
}

// isPlausiblePayment accepts any amount up to the gross total or 130% of the net total, to allow for customer balance
// and tax missing from the invoice. It rejects a payment that references another invoice number when this invoice has
// a number.
func isPlausiblePayment(payment *Payment, matchedInvoice *invoiceWithPayments) bool {
	return (payment.Invoice == "" || matchedInvoice.Number == "") &&
		!money.Max(matchedInvoice.getGrossAmount(), matchedInvoice.netAmount.MulRatio(13, 10)).Less(payment.Amount)
}

// A payment without a known invoice can match an invoice issued up to maxPaymentDelay before it or maxPaymentAdvance
// after it.
const maxPaymentDelay, maxPaymentAdvance = 90 * 24 * time.Hour, 3 * 24 * time.Hour

// matchPayments assigns each payment to the customer's latest invoice that has no payment and satisfies isMatch. It
// returns the unmatched payments.
func (i *invoiceIndex) matchPayments(
	payments []*Payment,
	isMatch func(*Payment, *invoiceWithPayments) bool,
) (unmatchedPayments []*Payment) {
	for _, payment := range payments {
		var bestMatch *invoiceWithPayments
		for _, matchedInvoice := range i.invoicesByCustomer[payment.Customer] {
			paymentDelay := payment.PaidAt.ToTime().Sub(matchedInvoice.GetEffectiveDate().ToTime())
			if len(matchedInvoice.payments) == 0 && matchedInvoice.Status != StatusVoid &&
				!referencesOtherInvoice(payment, matchedInvoice) &&
				matchedInvoice.Currency == payment.Currency &&
				paymentDelay >= -maxPaymentAdvance &&
				paymentDelay <= maxPaymentDelay &&
				isMatch(payment, matchedInvoice) &&
				(bestMatch == nil || bestMatch.GetEffectiveDate().IsBefore(matchedInvoice.GetEffectiveDate())) {
				bestMatch = matchedInvoice
			}
		}
		if bestMatch == nil {
			unmatchedPayments = append(unmatchedPayments, payment)
			continue
		}
		bestMatch.payments = append(bestMatch.payments, payment)
		i.addReference(bestMatch, payment.Invoice)
	}
	return unmatchedPayments
}

// addSyntheticInvoice creates an invoice from an unmatched payment. If the customer has real invoices and the payment
// references none, it is a one-off such as a top-up. Otherwise it pays for a cycle.
func (i *invoiceIndex) addSyntheticInvoice(payment *Payment) {
	matchedInvoice := i.invoiceByReference[payment.Invoice]
	if matchedInvoice == nil || !matchedInvoice.isSynthetic || matchedInvoice.Currency != payment.Currency {
		line := InvoiceLine{}
		if payment.Invoice == "" && len(i.invoicesByCustomer[payment.Customer]) > 0 {
			line.Type = LineTypeOneOff
		}
		matchedInvoice = i.addInvoice(&Invoice{
			ID:       cmp.Or(payment.Invoice, payment.ID),
			Customer: payment.Customer,
			Currency: payment.Currency,
			IssuedAt: payment.PaidAt,
			Lines:    []InvoiceLine{line},
		})
	}
	matchedInvoice.netAmount = matchedInvoice.netAmount.Add(payment.Amount)
	matchedInvoice.Lines[0].Amount, matchedInvoice.payments, matchedInvoice.isSynthetic = matchedInvoice.netAmount, append(
		matchedInvoice.payments,
		payment,
	), true
}

// removeTax converts a gross amount to net using the invoice's net-to-gross ratio.
func (p *invoiceWithPayments) removeTax(amount money.Amount) money.Amount {
	grossAmount := p.getGrossAmount()
	// The payment may include tax that the invoice omits.
	if len(p.payments) == 1 && p.payments[0].Currency == p.Currency {
		grossAmount = money.Max(grossAmount, p.payments[0].Amount)
	}
	if amount.IsZero() || !grossAmount.IsPositive() {
		return amount
	}
	return amount.MulDiv(p.netAmount, grossAmount)
}

// computeNetCredits returns the total credited or refunded, excluding tax. Credit notes, the invoice's credit totals
// and payment refunds may report the same amount, which is counted once.
func (p *invoiceWithPayments) computeNetCredits() money.Amount {
	var netCredits, creditNoteTotal, postPaymentCredits, balanceCredits, paidTotal, refundedTotal money.Amount
	for _, creditNote := range p.creditNotes {
		grossAmount := creditNote.Amount.Add(creditNote.Tax)
		creditNoteTotal = creditNoteTotal.Add(grossAmount)
		if creditNote.IsVoid {
			continue
		}
		if !creditNote.IsPrePayment {
			postPaymentCredits = postPaymentCredits.Add(grossAmount)
			balanceCredits = balanceCredits.Add(creditNote.BalanceCredit)
		}
		if creditNote.IsTaxUnknown {
			netCredits = netCredits.Add(p.removeTax(creditNote.Amount))
		} else {
			netCredits = netCredits.Add(creditNote.Amount)
		}
	}
	for _, payment := range p.payments {
		paidTotal = paidTotal.Add(payment.Amount)
		refundedTotal = refundedTotal.Add(payment.RefundedAmount)
	}
	computeExcess := func(amount, threshold money.Amount) money.Amount {
		return money.Max(money.Zero, amount.Sub(threshold))
	}
	if len(p.payments) > 1 { // Refunding a duplicate payment does not reduce revenue.
		refundedTotal = computeExcess(refundedTotal, computeExcess(paidTotal, p.getGrossAmount()))
	}
	creditsWithoutNote := computeExcess(
		p.PrePaymentCredits.Add(p.PostPaymentCredits),
		creditNoteTotal,
	).Add(computeExcess(refundedTotal, money.Max(postPaymentCredits, p.PostPaymentCredits).Sub(balanceCredits)))
	return money.Min(netCredits.Add(p.removeTax(creditsWithoutNote)), money.Max(p.netAmount, money.Zero))
}

// allocateCreditsToLines assigns each line the credits that reference it, and allocates the remainder in proportion to
// line amounts.
func (p *invoiceWithPayments) allocateCreditsToLines() []money.Amount {
	unallocatedCredits := p.computeNetCredits()
	lineCredits := make([]money.Amount, len(p.Lines))
	for _, creditNote := range p.creditNotes {
		for _, credit := range creditNote.LineCredits {
			for i := range p.Lines {
				if !creditNote.IsVoid && credit.LineID != "" && p.Lines[i].ID == credit.LineID {
					lineCredits[i] = lineCredits[i].Add(credit.Amount)
					unallocatedCredits = unallocatedCredits.Sub(credit.Amount)
				}
			}
		}
	}
	for i, share := range p.allocateToLines(unallocatedCredits) {
		lineCredits[i] = lineCredits[i].Add(share)
	}
	return lineCredits
}

// allocateToLines splits an amount in proportion to the positive line amounts. The shares sum exactly to the amount.
func (p *invoiceWithPayments) allocateToLines(amount money.Amount) []money.Amount {
	shares := make([]money.Amount, len(p.Lines))
	var positiveTotal, cumulativeAmount, allocatedAmount money.Amount
	for i := range p.Lines {
		positiveTotal = positiveTotal.Add(money.Max(p.Lines[i].Amount, money.Zero))
	}
	if positiveTotal.IsZero() {
		shares[0] = amount
		return shares
	}
	for i := 0; i < len(shares) && !amount.IsZero(); i++ {
		cumulativeAmount = cumulativeAmount.Add(money.Max(p.Lines[i].Amount, money.Zero))
		cumulativeShare := amount.MulDiv(cumulativeAmount, positiveTotal)
		shares[i] = cumulativeShare.Sub(allocatedAmount)
		allocatedAmount = cumulativeShare
	}
	return shares
}

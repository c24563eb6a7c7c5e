package generator

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// Frequencies of invoice variations.
const (
	annualCustomerInterval = 12 // Every 12th customer whose last plan is Pro is billed annually.
	taxedCustomerInterval  = 5  // Every 5th customer pays tax.
	// These refer to the 1-based sequence of invoices issued to individuals within the data period.
	refundInvoiceInterval                         = 401
	voidInvoiceNumber, uncollectibleInvoiceNumber = 40, 90
	// underbilledCustomerCount customers are invoiced for only meteredPercent of their usage charges from the third
	// month on.
	underbilledCustomerCount, meteredPercent = 3, 40
)

// These types mirror Stripe's objects, limited to the fields that affect revenue. Amounts are in cents.
type (
	stripeInvoice struct {
		Object        string `json:"object"`
		ID            string `json:"id"`
		Customer      string `json:"customer"`
		Status        string `json:"status"`
		Currency      string `json:"currency"`
		Created       int64  `json:"created"`
		NetCents      int64  `json:"total_excluding_tax"`
		TotalCents    int64  `json:"total"`
		CreditedCents int64  `json:"post_payment_credit_notes_amount,omitempty"`
		Lines         struct {
			Data []invoiceLine `json:"data"`
		} `json:"lines"`
	}
	invoiceLine struct {
		Amount int64 `json:"amount"`
		Period struct {
			Start int64 `json:"start"`
			End   int64 `json:"end"`
		} `json:"period"`
	}
)

const (
	chargeJSONFormat = `{"object":"charge","id":"ch_%[1]s","invoice":"in_%[1]s","customer":%[2]q,"status":"succeeded","currency":"usd","created":%[3]d,` +
		`"amount":%[4]d,"amount_refunded":%[5]d,"balance_transaction":{"currency":"usd","amount":%[4]d,"fee":%[6]d}}` + "\n"
	creditNoteJSONFormat = `{"object":"credit_note","id":"cn_%[1]s","invoice":"in_%[1]s","customer":%[2]q,"status":"issued","type":"post_payment",` +
		`"currency":"usd","created":%[3]d,"total_excluding_tax":%[4]d,"total":%[5]d}` + "\n"
)

// WriteInvoices writes invoices, payments and refunds as Stripe objects in JSON Lines. Fees are billed in advance and
// usage in arrears, so the last cycle's usage is not invoiced.
func (c *Company) WriteInvoices(w io.Writer) error {
	cyclesByCustomer, err := c.computeBillingCycles()
	if err != nil {
		return err
	}
	c.reduceUsageCharges(cyclesByCustomer)
	writer := bufio.NewWriter(w)
	individualInvoiceCount := 0
	for i := range c.customers {
		account := &c.customers[i]
		lastPhase := account.phases[len(account.phases)-1]
		if lastPhase.plan == proPlan &&
			i%annualCustomerInterval == 0 {
			cyclesByCustomer[i] = c.buildAnnualCycles(lastPhase.start, cyclesByCustomer[i][0].plan)
		}
		for invoiceIndex, invoice := range c.buildInvoices(cyclesByCustomer[i]) {
			invoiceNumber := fmt.Sprintf("%05d_%d", i+1, invoiceIndex+1)
			invoice.ID = "in_" + invoiceNumber
			invoice.Customer = account.id
			invoice.TotalCents = invoice.NetCents
			if i%taxedCustomerInterval == 0 {
				invoice.TotalCents += invoice.NetCents / 5
			}
			if account.name == "" && invoice.Created >= c.firstDay.ToTime().Unix() {
				individualInvoiceCount++
				invoice.applyOutcome(individualInvoiceCount)
			}
			if err := invoice.writeObjects(writer, invoiceNumber); err != nil {
				return err
			}
		}
	}
	return writer.Flush()
}

// applyOutcome marks the invoice as void, uncollectible or refunded if sequenceNumber selects it.
func (inv *stripeInvoice) applyOutcome(sequenceNumber int) {
	switch {
	case sequenceNumber == voidInvoiceNumber:
		inv.Status = "void"
	case sequenceNumber == uncollectibleInvoiceNumber:
		inv.Status = "uncollectible"
	case sequenceNumber%refundInvoiceInterval == 0:
		inv.CreditedCents = inv.TotalCents
	}
}

// writeObjects writes the invoice's credit note and charge, if any, followed by the invoice.
func (inv *stripeInvoice) writeObjects(writer *bufio.Writer, invoiceNumber string) error {
	if inv.CreditedCents > 0 {
		fmt.Fprintf(
			writer,
			creditNoteJSONFormat,
			invoiceNumber,
			inv.Customer,
			inv.Created+3600,
			inv.NetCents,
			inv.TotalCents,
		)
	}
	if inv.Status == "paid" && inv.TotalCents > 0 {
		feeCents := (inv.TotalCents*29+500)/1000 + 30 // 2.9% and 30 cents.
		fmt.Fprintf(
			writer,
			chargeJSONFormat,
			invoiceNumber,
			inv.Customer,
			inv.Created,
			inv.TotalCents,
			inv.CreditedCents,
			feeCents,
		)
	}
	return json.NewEncoder(writer).Encode(inv)
}

// buildInvoices bills each cycle's fees on its first day and its usage on the day after its last.
func (c *Company) buildInvoices(cycles []billingCycle) (invoices []stripeInvoice) {
	addLine := func(day calendar.Day, charge periodCharge) {
		if createdUnix := day.ToTime().Unix(); len(invoices) == 0 || invoices[len(invoices)-1].Created != createdUnix {
			invoices = append(invoices, stripeInvoice{
				Object:   "invoice",
				Status:   "paid",
				Currency: "usd",
				Created:  createdUnix,
			})
		}
		invoice := &invoices[len(invoices)-1]
		line := invoiceLine{Amount: charge.amount.MulInt(100).Round(0).ToInt64()}
		line.Period.Start = charge.from.ToTime().Unix()
		line.Period.End = charge.until.ToTime().Unix()
		invoice.NetCents += line.Amount
		invoice.Lines.Data = append(invoice.Lines.Data, line)
	}
	for _, cycle := range cycles {
		for _, fee := range cycle.fees {
			if !fee.amount.IsZero() {
				addLine(cycle.from, fee)
			}
		}
		if len(cycle.plan.Usage) > 0 && cycle.until < c.untilDay {
			addLine(cycle.until, periodCharge{from: cycle.from, until: cycle.until, amount: cycle.usageCharge})
		}
	}
	return invoices
}

// buildAnnualCycles returns 12-month cycles from start, each billed as 12 monthly fees.
func (c *Company) buildAnnualCycles(start calendar.Day, plan *pricing.Plan) (annualCycles []billingCycle) {
	for month := start.GetMonth(); month.GetNthDay(start.GetDayOfMonth()) < c.untilDay; month += 12 {
		from := month.GetNthDay(start.GetDayOfMonth())
		until := (month + 12).GetNthDay(start.GetDayOfMonth())
		if until > c.firstDay {
			annualCycles = append(annualCycles, billingCycle{
				plan:  plan,
				from:  from,
				until: until,
				fees:  []periodCharge{{from: from, until: until, amount: plan.MonthlyFee.MulInt(12)}},
			})
		}
	}
	return annualCycles
}

// reduceUsageCharges scales the usage charges of the customers ranked 3rd, 5th and 7th by usage to meteredPercent.
func (c *Company) reduceUsageCharges(cycles [][]billingCycle) {
	type customerCharges struct {
		cycles      []billingCycle
		usageCharge money.Amount
	}
	var candidates []customerCharges
	for _, customerCycles := range cycles {
		var candidate customerCharges
		i := slices.IndexFunc(customerCycles, func(cycle billingCycle) bool {
			return cycle.from.GetMonth() >= c.firstDay.GetMonth()+2
		})
		if i >= 0 {
			candidate.cycles = customerCycles[i:]
		}
		for _, cycle := range candidate.cycles {
			if cycle.until < c.untilDay {
				candidate.usageCharge = candidate.usageCharge.Add(cycle.usageCharge)
			}
		}
		candidates = append(candidates, candidate)
	}
	slices.SortStableFunc(candidates, func(a, b customerCharges) int { return b.usageCharge.Cmp(a.usageCharge) })
	for rank := 2; rank <= 2*underbilledCustomerCount && rank < len(candidates); rank += 2 {
		for i := range candidates[rank].cycles {
			cycle := &candidates[rank].cycles[i]
			cycle.usageCharge = cycle.usageCharge.MulRatio(meteredPercent, 100)
		}
	}
}

package integration

import (
	"fmt"
	"strings"
	"testing"
)

// The Unix times of 1 April, 21 April and 1 May 2026 at 00:00 UTC.
const aprilStartUnix, april21Unix, aprilEndUnix = 1775001600, 1776729600, 1777593600

func formatStripeLineItem(cents, from int64, extraFields string) string {
	return fmt.Sprintf(
		`{"object":"line_item","amount":%d,"period":{"start":%d,"end":%d}%s}`,
		cents,
		from,
		aprilEndUnix,
		extraFields,
	)
}

func formatStripeInvoice(id, currency string, netCents, totalCents int64, extraFields string, lines ...string) string {
	return fmt.Sprintf(
		`{"id":%q,"object":"invoice","customer":"cus_1","status":"paid","currency":%q,"created":%d,"total_excluding_tax":%d,"total":%d%s,`+
			`"lines":{"object":"list","has_more":false,"data":[%s]}}`+"\n",
		id,
		currency,
		aprilStartUnix,
		netCents,
		totalCents,
		extraFields,
		strings.Join(lines, ","),
	)
}

func formatStripeCharge(id string, cents, refundedCents int64, extraFields string) string {
	return fmt.Sprintf(
		`{"id":%q,"object":"charge","customer":"cus_1","status":"succeeded","paid":true,"captured":true,"currency":"usd","created":%d,"amount":%d,"amount_refunded":%d%s}`+"\n",
		id,
		aprilStartUnix+3600,
		cents,
		refundedCents,
		extraFields,
	)
}

func TestRevenueIsComputedFromStripeObjects(t *testing.T) {
	const subscriptionFields = `,"type":"subscription","subscription":"sub_1"`
	taxedInvoice := formatStripeInvoice(
		"in_1",
		"usd",
		10000,
		12000,
		"",
		formatStripeLineItem(10000, aprilStartUnix, subscriptionFields),
	)
	creditNote := `{"id":"cn_1","object":"credit_note","invoice":"in_1","customer":"cus_1","status":"issued","type":"post_payment","currency":"usd","amount":3000,"total":3000,"total_excluding_tax":2500,"created":1777000000}` + "\n"
	for name, testCase := range map[string]struct{ records, revenue, cogs string }{
		"tax on top stays out": {records: taxedInvoice, revenue: "invoiced=100 revenue=100"},
		"tax inside the price stays out": {
			records: formatStripeInvoice("in_1", "usd", 10000, 12000, "", formatStripeLineItem(12000, aprilStartUnix, subscriptionFields+`,"taxes":[{"amount":2000,"tax_behavior":"inclusive"}]`)),
			revenue: "invoiced=100 revenue=100",
		},
		"a discount comes off": {
			records: formatStripeInvoice("in_1", "usd", 8000, 8000, "", formatStripeLineItem(10000, aprilStartUnix, subscriptionFields+`,"discount_amounts":[{"amount":2000}]`)),
			revenue: "revenue=80",
		},
		"an upgrade is prorated": {
			records: formatStripeInvoice("in_1", "usd", 3000, 3000, "", formatStripeLineItem(3000, aprilStartUnix, subscriptionFields)) +
				formatStripeInvoice("in_2", "usd", 2000, 2000, "", formatStripeLineItem(-1000, april21Unix, `,"proration":true`), formatStripeLineItem(3000, april21Unix, `,"proration":true`)),
			revenue: "invoiced=50 accrued=0 revenue=50",
		},
		"yen have no hundredths": {
			records: formatStripeInvoice("in_1", "jpy", 15000, 15000, "", formatStripeLineItem(15000, aprilStartUnix, subscriptionFields)),
			revenue: "revenue=100",
		},
		"a payment and its invoice count once": {
			records: taxedInvoice + formatStripeCharge("ch_1", 12000, 0, `,"invoice":"in_1","balance_transaction":{"object":"balance_transaction","amount":12000,"fee":378,"currency":"usd"}`),
			revenue: "revenue=100", cogs: "payment_fees=3.78",
		},
		"so does one that does not name it": {
			records: taxedInvoice + formatStripeCharge("ch_1", 12000, 0, ""),
			revenue: "revenue=100",
		},
		"a top-up beside it is revenue too": {
			records: taxedInvoice + formatStripeCharge("ch_1", 12000, 0, "") + formatStripeCharge("ch_2", 500, 0, ""),
			revenue: "revenue=105",
		},
		"a payment alone stands for its cycle": {
			records: formatStripeCharge("ch_1", 2700, 0, ""),
			revenue: "invoiced=27 accrued=0",
		},
		"a refund comes off without its tax": {
			records: taxedInvoice + formatStripeCharge("ch_1", 12000, 3000, `,"invoice":"in_1"`),
			revenue: "credits=-25 revenue=75",
		},
		"a credit note comes off": {records: taxedInvoice + creditNote, revenue: "credits=-25 revenue=75"},
		"a refund and its credit note are one": {
			records: taxedInvoice + creditNote + formatStripeCharge("ch_1", 12000, 3000, `,"invoice":"in_1"`),
			revenue: "credits=-25 revenue=75",
		},
		"a second payment, given back, is nothing": {
			records: taxedInvoice + formatStripeCharge("ch_1", 12000, 0, `,"invoice":"in_1"`) + formatStripeCharge("ch_2", 12000, 12000, `,"invoice":"in_1"`),
			revenue: "credits=0 revenue=100",
		},
		"the invoice's own sum of credit notes serves": {
			records: formatStripeInvoice("in_1", "usd", 10000, 12000, `,"post_payment_credit_notes_amount":6000`, formatStripeLineItem(10000, aprilStartUnix, subscriptionFields)),
			revenue: "credits=-50 revenue=50",
		},
	} {
		t.Run(name, func(t *testing.T) {
			fixture := newFixture(
				t,
				overagePlans,
				"acme,basic,2026-04-01,,",
				formatRequestWithCost("2026-04-01", "acme", 1),
				formatRequestWithCost("2026-04-30", "acme", 1),
			)
			fixture.importFile("customers.csv", "customer_id,alias\nacme,cus_1\n")
			fixture.importFile("rates.csv", "date,from,to,rate\n2026-01-01,USD,JPY,150\n")
			fixture.importFile("stripe.jsonl", testCase.records)
			fixture.runReport("revenue?by=customer").findRow("key", "acme").assertFields(testCase.revenue)
			fixture.runReport("cogs").getSummary().assertFields(testCase.cogs)
			fixture.runReport("plans").getSummary().assertFields("customers=1")
		})
	}
}

func TestRefundsDisputesAndCreditNotesAreSummed(t *testing.T) {
	refund := formatStripeCharge("ch_1", 10000, 3000, `,"invoice":"in_1"`)
	const dispute = `{"id":"dp_1","object":"dispute","charge":"ch_1","amount":5000,"currency":"usd","status":"lost"}`
	const payments = "id,Created date (UTC),Amount,Amount Refunded,Currency,Status,Customer ID,Invoice ID,Disputed Amount,Dispute Status\n" +
		"ch_1,2026-04-01 01:00,100,30,usd,Paid,cus_1,in_1,50,lost\n"
	formatCreditNote := func(cents int, extraFields string) string {
		return fmt.Sprintf(
			`{"id":"cn_1","object":"credit_note","invoice":"in_1","type":"post_payment","currency":"usd","total":%d,"created":1777000000%s}`,
			cents,
			extraFields,
		)
	}
	const balanceTransactionField = `,"customer_balance_transaction":"cbtxn_1"`
	for name, testCase := range map[string]struct {
		files    []string
		expected string
	}{
		"a refund and a dispute": {[]string{refund, dispute, refund, dispute}, "20"},
		"the dispute first":      {[]string{dispute, refund}, "20"},
		"the dashboard's too":    {[]string{payments, dispute, refund, payments}, "20"},
		"a note to the balance": {
			[]string{refund, formatCreditNote(2000, balanceTransactionField+`,"refunds":[]`)},
			"50",
		},
		"one note for both": {
			[]string{refund, formatCreditNote(5000, balanceTransactionField+`,"refunds":[{"amount_refunded":3000}]`)},
			"50",
		},
		"an older note for both": {
			[]string{refund, formatCreditNote(5000, balanceTransactionField+`,"refund":"re_1"`)},
			"50",
		},
		"a note for the refund only": {[]string{refund, formatCreditNote(3000, `,"out_of_band_amount":3000`)}, "70"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := newFixture(t, "", "", formatZeroCostRequests("2026-04-01", "2026-04-30"))
			fixture.importFile(
				"invoice.json",
				formatStripeInvoice("in_1", "usd", 10000, 10000, "", formatStripeLineItem(10000, aprilStartUnix, "")),
			)
			for _, file := range testCase.files {
				fixture.importFile("export", file)
			}
			fixture.runReport("revenue").getSummary().assertFields("revenue=" + testCase.expected)
		})
	}
}

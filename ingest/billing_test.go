package ingest_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tokenmargin/ingest"
	"tokenmargin/ingest/billingfile"
	"tokenmargin/internal/billing"
)

func readBilling(t *testing.T, text string, options ingest.Options) (*billingfile.InvoiceFile, error) {
	t.Helper()
	return readAsKind(
		t,
		ingest.KindInvoices,
		text,
		options,
		func(input *ingest.Input) (*billingfile.InvoiceFile, error) { return input.ReadBilling("CHF") },
	)
}

func mustReadBilling(t *testing.T, text string, options ingest.Options) billing.Records {
	t.Helper()
	file, err := readBilling(t, text, options)
	if err != nil {
		t.Fatal(err)
	}
	billingData, _ := new(billing.Records).MergeExport(&file.Export)
	return billingData
}

func formatInvoices(billingData billing.Records) string {
	var parts []string
	for _, invoice := range billingData.Invoices {
		parts = append(
			parts,
			strings.Join(
				strings.Fields(
					fmt.Sprintf("%s %s %s tax %s", invoice.ID, invoice.Status, invoice.Currency, invoice.Tax),
				),
				" ",
			),
		)
		for _, invoiceLine := range invoice.Lines {
			text := strings.TrimSpace(fmt.Sprintf("%s %s", invoiceLine.Amount, invoiceLine.Type))
			if !invoiceLine.From.IsZero() {
				text += fmt.Sprintf(" %s to %s", invoiceLine.From, invoiceLine.Until)
			}
			parts = append(parts, strings.NewReplacer("2026-", "", "T00:00:00Z", "Z").Replace(text))
		}
	}
	return strings.Join(parts, "; ")
}

func assertFormatted(t *testing.T, actual any, expected string) {
	t.Helper()
	if text := fmt.Sprint(actual); text != expected {
		t.Errorf("actual  %s\nexpected %s", text, expected)
	}
}

// periodReplacer expands placeholders to periods in 2026, in Unix seconds.
var periodReplacer = strings.NewReplacer(
	"OCTOBER",
	`"period":{"start":1790812800,"end":1793491200}`,
	"NOVEMBER",
	`"period":{"start":1793491200,"end":1796083200}`,
	"LATE",
	`"period":{"start":1792108800,"end":1793491200}`,
	"ONCE",
	`"period":{"start":1793491200,"end":1793491200}`,
)

// formatAPIInvoice returns the JSON of a Stripe invoice created on 2026-11-01, with the given fields and lines.
func formatAPIInvoice(fields, lines string) string {
	return periodReplacer.Replace(
		`{"object":"invoice","id":"in_1","customer":"cus_1","status":"paid","created":1793491207,"period_start":1790812800,"period_end":1793491200,` +
			fields + `,"lines":{"object":"list","data":[` + lines + `]}}`,
	)
}

func TestStripeInvoiceLineAmountsAndPeriods(t *testing.T) {
	const usdField = `"currency":"usd",`
	for name, testCase := range map[string]struct{ text, expected string }{
		"a discount and tax on top": {
			formatAPIInvoice(usdField+`"total":21600,"total_excluding_tax":18000`, `{"amount":20000,NOVEMBER,"discount_amounts":[{"amount":2000}],"pretax_credit_amounts":[{"amount":2000}],"taxes":[{"amount":3600,"tax_behavior":"exclusive"}]}`),
			"USD tax 36; 180 fee 11-01Z to 12-01Z"},
		"tax within one price of two": {
			formatAPIInvoice(usdField+`"total":2200,"total_excluding_tax":2000`, `{"amount":1200,NOVEMBER,"taxes":[{"amount":200,"tax_behavior":"inclusive"}]},{"amount":1000,OCTOBER}`),
			"USD tax 2; 10 fee 11-01Z to 12-01Z; 10 usage 10-01Z to 11-01Z"},
		"the older generation": {
			formatAPIInvoice(usdField+`"total":1700,"tax":200`, `{"amount":1200,NOVEMBER,"type":"subscription","tax_amounts":[{"amount":200,"inclusive":true}]},{"amount":500,ONCE,"type":"invoiceitem"}`),
			"USD tax 2; 10 fee 11-01Z to 12-01Z; 5 one_off"},
		"a discount on the whole": { // A discount of 100 cents is split over three equal lines: 33, 34 and 33.
			formatAPIInvoice(usdField+`"total":3400,"total_excluding_tax":3400`, `{"amount":1000,ONCE},{"amount":1000,ONCE},{"amount":500,ONCE,"discountable":false},{"amount":1000,ONCE}`),
			"USD tax 0; 9.67 one_off; 9.66 one_off; 5 one_off; 9.67 one_off"},
		"all of it discounted": {
			formatAPIInvoice(usdField+`"total":0,"total_excluding_tax":0`, `{"amount":1000,NOVEMBER}`),
			"USD tax 0; 0 fee 11-01Z to 12-01Z",
		},
		"an upgrade": {
			formatAPIInvoice(usdField+`"total":1600`, `{"amount":-1000,LATE,"proration":true,"type":"invoiceitem"},{"amount":2600,LATE,"parent":{"type":"subscription_item_details","subscription_item_details":{"proration":true}}}`),
			"USD tax 0; -10 fee 10-16Z to 11-01Z; 26 fee 10-16Z to 11-01Z"},
		"prices that say what they are": {
			formatAPIInvoice(usdField+`"total":300`, `{"amount":100,OCTOBER,"pricing":{"price_details":{"price":"seat"}}},{"amount":200,NOVEMBER,"pricing":{"price_details":{"price":"calls"}}}`) + "\n" +
				`{"object":"price","id":"seat","currency":"usd","recurring":{"interval":"month","usage_type":"licensed"}}` + "\n" +
				`{"object":"price","id":"calls","currency":"usd","recurring":{"interval":"month","usage_type":"metered"}}`,
			"USD tax 0; 1 fee 10-01Z to 11-01Z; 2 usage 11-01Z to 12-01Z"},
		"lines cut short": {
			strings.Replace(formatAPIInvoice(usdField+`"total":5000`, `{"amount":1000,NOVEMBER}`), `]}}`, `],"has_more":true}}`, 1),
			"USD tax 0; 10 fee 11-01Z to 12-01Z; 40 fee 11-01Z to 12-01Z"},
		"shipping": {
			formatAPIInvoice(usdField+`"total":1500,"amount_shipping":500`, `{"amount":1000,NOVEMBER}`),
			"USD tax 0; 10 fee 11-01Z to 12-01Z; 5 one_off",
		},
		"yen": {
			formatAPIInvoice(`"currency":"jpy","total":3300,"total_excluding_tax":3000`, ``),
			"JPY tax 300; 3000",
		},
		"krónur": {formatAPIInvoice(`"currency":"isk","total":50000`, ``), "ISK tax 0; 500"},
		"dinars": {formatAPIInvoice(`"currency":"kwd","total":5120`, ``), "KWD tax 0; 5.12"},
	} {
		t.Run(name, func(t *testing.T) {
			assertFormatted(
				t,
				formatInvoices(mustReadBilling(t, testCase.text, ingest.Options{})),
				"in_1 paid "+testCase.expected,
			)
		})
	}
}

func TestStripeObjectsAreFoundInListsAndEvents(t *testing.T) {
	paidInvoice := formatAPIInvoice(`"currency":"usd","total":900`, ``)
	draftInvoice := strings.NewReplacer("paid", "draft", "900", "100").Replace(paidInvoice)
	formatPage := func(object string) string {
		return "{\n \"object\": \"list\",\n \"data\": [" + object + "],\n \"has_more\": true\n}\n"
	}
	formatEvent := func(createdAt int, object string) string {
		return fmt.Sprintf(
			`{"object":"event","livemode":true,"created":%d,"type":"invoice.updated","data":{"object":%s}}`,
			createdAt,
			object,
		)
	}
	for _, text := range []string{
		paidInvoice, "[" + draftInvoice + "," + paidInvoice + "]", paidInvoice + "\n" + draftInvoice, formatPage(draftInvoice) + formatPage(paidInvoice), "[" + formatPage(paidInvoice) + "]",
		formatPage(formatEvent(20, paidInvoice) + "," + formatEvent(10, strings.Replace(paidInvoice, "paid", "void", 1))),
		`{"resources":{"invoice":` + paidInvoice + `}}`, strings.Replace(paidInvoice, `"cus_1"`, `{"object":"customer","id":"cus_1"}`, 1),
	} {
		billingData := mustReadBilling(t, text, ingest.Options{})
		assertFormatted(
			t,
			formatInvoices(billingData)+" "+billingData.Invoices[0].Customer,
			"in_1 paid USD tax 0; 9 cus_1",
		)
	}
}

func TestReadBillingParsesStripePricesAndSubscriptions(t *testing.T) {
	billingData := mustReadBilling(t, `{"object":"billing.meter","id":"mtr_1","event_name":"tokens"}
{"object":"subscription","id":"sub_1","customer":"cus_1","start_date":1790812800,"canceled_at":1791000000,"ended_at":1793491200,"current_period_start":1790812800,`+
		`"discounts":[{"source":{"coupon":{"duration":"forever","percent_off":50}}},{"coupon":{"duration":"forever","percent_off":10}},{"coupon":{"duration":"once","percent_off":5}}],`+
		`"items":{"data":[{"price":{"id":"p","currency":"usd","product":{"id":"prod_1","name":"API"},"unit_amount":null,"unit_amount_decimal":"0.0008","recurring":{"interval":"month","interval_count":1,"usage_type":"metered","meter":"mtr_1"}}}]}}
{"object":"plan","id":"q","currency":"usd","billing_scheme":"tiered","tiers_mode":"volume","interval":"year","tiers":[{"up_to":5,"flat_amount":900},{"up_to":null,"unit_amount":150}]}`, ingest.Options{})
	subscription := billingData.Subscriptions[0]
	meteredPrice := billingData.Prices[0]
	tieredPrice := billingData.Prices[1]
	assertFormatted(t, []any{
		subscription.EndedAt,
		subscription.PeriodStart,
		subscription.DiscountPercent,
		subscription.Items,
	}, "[2026-11-01T00:00:00Z 2026-10-01T00:00:00Z 55 [{p 0}]]")
	assertFormatted(t, []any{
		meteredPrice.Name,
		meteredPrice.Amount,
		meteredPrice.Meter,
		meteredPrice.IsMetered,
		tieredPrice.Amount == nil,
		tieredPrice.TierMode,
		tieredPrice.Tiers,
	}, "[API 0.000008 tokens true true volume [{5 0 9} {0 1.5 0}]]")
}

func TestReadBillingParsesStripeCreditNotesAndDisputes(t *testing.T) {
	billingData := mustReadBilling(
		t,
		`{"object":"credit_note","id":"cn_1","invoice":{"id":"in_1"},"type":"pre_payment","currency":"eur","total":1200,"tax_amounts":[{"amount":200}],"lines":{"data":[{"invoice_line_item":"il_1","amount":900},{"invoice_line_item":"il_2","amount":300}]}}
{"object":"dispute","id":"du_1","charge":"ch_1","status":"lost","currency":"usd","amount":700}
{"object":"charge","id":"ch_1","status":"succeeded","captured":true,"currency":"usd","amount":1000,"amount_captured":700,"created":1793491200}
{"object":"charge","id":"ch_2","status":"succeeded","captured":false,"currency":"usd","amount":1000,"created":1793491200}`,
		ingest.Options{},
	)
	creditNote := billingData.CreditNotes[0]
	payment := billingData.Payments[0]
	assertFormatted(t, []any{
		creditNote.Invoice,
		creditNote.Amount,
		creditNote.Tax,
		creditNote.IsPrePayment,
		creditNote.LineCredits,
	}, "[in_1 10 2 true [{il_1 7.5} {il_2 2.5}]]")
	assertFormatted(t, []any{
		len(billingData.Payments),
		payment.Amount,
		payment.RefundedAmount,
		payment.Fee == nil,
	}, "[1 7 7 true]")

	// Of $10, $7 is captured and $4 of that is refunded. Older API versions add the uncaptured $3 to amount_refunded.
	for _, refundFields := range []string{`400`, `700,"invoice":null`} {
		billingData = mustReadBilling(
			t,
			`{"object":"charge","id":"ch_1","currency":"usd","created":1793491200,"amount":1000,"amount_captured":700,"amount_refunded":`+refundFields+`}`,
			ingest.Options{},
		)
		assertFormatted(t, billingData.Payments[0].RefundedAmount, "4")
	}
}

func TestReadBillingParsesNativeInvoices(t *testing.T) {
	const text = "id,customer_id,amount,period_start,period_end,kind,tax,status\n" +
		"a,acme,\"1,200.00\",2026-01-01,2026-12-31,Fee,240,Paid\nb,acme,€5.50,2026-03-01,2026-03-31,,,\na,acme,(30),2026-02-01,2026-02-28,usage,-6,\n"
	assertFormatted(t, formatInvoices(mustReadBilling(t, text, ingest.Options{})),
		"a paid CHF tax 234; 1200 fee 01-01 to 2027-01-01; -30 usage 02-01 to 03-01; b EUR tax 0; 5.5 03-01 to 04-01")
	assertFormatted(
		t,
		formatInvoices(
			mustReadBilling(
				t,
				"Invoice Number;Customer;Total;VAT;Currency;Invoice Date\n7;acme;119,00;19,00;eur;31.03.2026\n",
				ingest.Options{},
			),
		),
		"7 EUR tax 19; 100",
	)
	assertFormatted(
		t,
		formatInvoices(
			mustReadBilling(
				t,
				`{"id":"a","customer_id":"acme","amount":12.5,"period_start":"2026-01-01","period_end":"2026-01-31"}`,
				ingest.Options{},
			),
		),
		"a CHF tax 0; 12.5 01-01 to 02-01",
	)
}

func TestReadBillingParsesDashboardExports(t *testing.T) {
	tokyoOptions := ingest.Options{Location: time.FixedZone("JST", 9*3600)}
	billingData := mustReadBilling(
		t,
		"id,Customer,Customer Email,Status,Currency,Date (UTC),Period Start (UTC),Period End (UTC),Tax,Total,Minimum Line Item Period Start (UTC),Maximum Line Item Period End (UTC)\n"+
			"in_1,cus_1,a@b.example,paid,usd,2026-11-03 00:00,2026-10-03 00:00,2026-11-03 00:00,\"36,00\",\"216,00\",2026-11-03 00:00,2026-12-03 00:00\n",
		tokyoOptions,
	)
	assertFormatted(
		t,
		formatInvoices(billingData)+" "+billingData.Customers[0].Email,
		"in_1 paid USD tax 36; 180 11-03Z to 12-03Z a@b.example",
	)

	billingData = mustReadBilling(
		t,
		"id,Customer ID,Plan,Product,Quantity,Currency,Interval,Amount,Status,Created (UTC),Start Date (UTC),Current Period Start (UTC),Ended At (UTC)\n"+
			"sub_1,cus_1,price_1,Team,3,usd,month,30.00,past_due,2026-01-05 10:00,2026-01-01 10:00,2026-03-01 10:00,\n",
		ingest.Options{Kind: ingest.KindSubscriptions},
	)
	subscription := billingData.Subscriptions[0]
	assertFormatted(t, []any{
		subscription.Status,
		subscription.StartedAt,
		subscription.Items,
		billingData.Prices[0].Name,
		billingData.Prices[0].Amount,
	}, "[past_due 2026-01-01T10:00:00Z [{price_1 3}] Team 30]")

	billingData = mustReadBilling(
		t,
		"id,Email,Name,Created (UTC),Plan,Total Spend,org_id （metadata）,colour (metadata)\ncus_1,a@b.example,Acme,2026-01-05 10:00,price_1,9.00,acme,red\n",
		ingest.Options{Kind: ingest.KindCustomers},
	)
	assertFormatted(t, billingData.Customers, "[{cus_1 Acme a@b.example [acme]}]")

	creditNote := mustReadBilling(t, "id,Number,Invoice,Amount,Currency,Status,Created (UTC)\ncn_1,A-1-CN-01,in_1,12.00,eur,void,2026-01-05 10:00\n", ingest.Options{}).CreditNotes[0]
	assertFormatted(t, []any{
		creditNote.ID,
		creditNote.Invoice,
		creditNote.Amount,
		creditNote.IsTaxUnknown,
		creditNote.IsVoid,
	}, "[cn_1 in_1 12 true true]")

	billingData = mustReadBilling(
		t,
		"Price ID,Product ID,Product Name,Amount,Currency,Interval,Interval Count,Usage Type\nprice_1,prod_1,Team,90.00,usd,month,3,licensed\n",
		ingest.Options{},
	)
	assertFormatted(t, []any{
		billingData.Prices[0].Name,
		billingData.Prices[0].Amount,
		billingData.Prices[0].IntervalCount,
	}, "[Team 90 3]")
}

func TestReadBillingRejectsInvalidFiles(t *testing.T) {
	const header = "id,customer_id,amount,currency,period_start,period_end,kind,status\n"
	for text, expectedMessage := range map[string]string{
		header + "a,acme,5,USD,2026-02-01,2026-01-31,,":                                        "line 2: period_end is before period_start",
		header + "a,acme,5,USD,2026-02-01,,,":                                                  "set both or neither",
		header + "a,acme,5,USD,,,,":                                                            "has no date",
		header + "a,acme,,USD,2026-02-01,2026-02-01,,":                                         "amount is empty",
		header + "a,acme,€5,USD,2026-02-01,2026-02-01,,":                                       "does not match the currency column",
		header + "a,acme,5,USD,2026-02-01,2026-02-01,seats,":                                   "expected fee, usage, one_off",
		header + "a,acme,5,USD,2026-02-01,2026-02-01,,refunded":                                "expected draft, open",
		header + "a,acme,5,USD,2026-02-01,2026-02-01,,\na,other,5,USD,2026-02-01,2026-02-01,,": "line 3: invoice a has another customer_id on line 2",
		"id,Customer,Currency,Date (UTC),Total\nin_1,cus_1,usd,2026-11-03 00:00,5.00":          "no column gives status",
		formatAPIInvoice(`"currency":"usd","total":12.5`, ``):                                  "invoice in_1: total is not a whole number",
		formatAPIInvoice(`"total":1200`, ``):                                                   "currency is missing",
		formatAPIInvoice(`"currency":"usd"`, ``):                                               "total is missing",
		formatAPIInvoice(`"currency":"usd","total":1`, ``) + "\n{\"id\":1}":                    "line 2: this is not one of Stripe's objects",
	} {
		_, err := readBilling(t, text, ingest.Options{})
		assertUserError(t, err, expectedMessage)
	}
}

func TestCorpusStripeObjects(t *testing.T) {
	// $40.00 including $5.22 of VAT.
	billingData := mustReadBilling(t, loadCorpusFiles(t, "stripe/djstripe_invoice.json")[0], ingest.Options{})
	assertFormatted(
		t,
		formatInvoices(billingData),
		"in_fakefakefakefakefake0004 paid USD tax 5.22; 34.78 fee 2020-06-27T02:46:24Z to 2020-07-27T02:46:24Z",
	)
	billingData = mustReadBilling(t, loadCorpusFiles(t, "stripe/djstripe_subscription.json")[0], ingest.Options{})
	assertFormatted(t, []any{
		billingData.Subscriptions[0].Items,
		billingData.Prices[0].Amount,
		billingData.Prices[1].Amount,
	}, "[[{gold21323 1} {silver41294 1}] 20 40]")
	billingData = mustReadBilling(t, loadCorpusFiles(t, "stripe/api-fixtures.json")[0], ingest.Options{})
	assertFormatted(t, []any{
		billingData.Invoices[0].GetNetAmount(),
		billingData.CreditNotes[0].Amount,
		len(billingData.Subscriptions),
		len(billingData.Customers),
	}, "[10 16.9 1 1]")
}

func BenchmarkStripeInvoices(b *testing.B) {
	var text strings.Builder
	for i := range 100_000 {
		text.WriteString(
			strings.Replace(
				formatAPIInvoice(`"currency":"usd","total":3000`, `{"amount":1000,NOVEMBER},{"amount":2000,OCTOBER}`),
				"in_1",
				fmt.Sprint("in_", i*7919%100_003),
				1,
			) + "\n",
		)
	}
	for b.Loop() {
		err := ingest.VisitInputs(
			b.Context(),
			"input",
			strings.NewReader(text.String()),
			ingest.Options{},
			func(input *ingest.Input) error {
				file, err := input.ReadBilling("USD")
				if err == nil {
					new(billing.Records).MergeExport(&file.Export)
				}
				return err
			},
		)
		if err != nil {
			b.Fatal(err)
		}
	}
}

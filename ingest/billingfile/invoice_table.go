package billingfile

import (
	"cmp"
	"slices"

	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/money"
)

var invoiceSchema = schema.Table{Kind: "invoices", CheckRecordCount: checkRecordCount, Fields: []string{
	"id invoice_id invoice_number invoice_no invoice number",
	"customer_id customer account_id tenant_id user_id",
	"amount net_amount net amount_excluding_tax total_excluding_tax",
	"total gross_amount gross amount_including_tax",
	"currency currency_code",
	"period_start service_start service_period_start start_date start from",
	"period_end service_end service_period_end end_date end to",
	"kind",
	"status",
	"tax tax_amount vat",
	"issued issue_date issued_at issued_on invoice_date date",
}}

func hasInvoiceColumns(names schema.ColumnNames) bool {
	return (invoiceSchema.HasFields(names, "amount") || invoiceSchema.HasFields(names, "total")) &&
		!names.HasModelColumn() &&
		(names.HasAny("period_start", "service_start", "service_period_start", "invoice_id", "invoice_number", "invoice_no", "invoice", "invoice_date", "issued", "issue_date") ||
			names.HasAny("currency") && invoiceSchema.HasFields(names, "id", "customer_id"))
}

var (
	invoicePartByName = map[string]billing.LineType{
		"":       billing.LineTypeCombined,
		"fee":    billing.LineTypeFee,
		"usage":  billing.LineTypeUsage,
		"oneoff": billing.LineTypeOneOff,
	}
	// invoiceStatusByName maps Stripe's status names, and other billing systems' synonyms, to a status.
	invoiceStatusByName = map[string]billing.InvoiceStatus{
		"":              "",
		"draft":         billing.StatusDraft,
		"open":          billing.StatusOpen,
		"paid":          billing.StatusPaid,
		"uncollectible": billing.StatusUncollectible,
		"void":          billing.StatusVoid,
		"pastdue":       billing.StatusOpen,
		"overdue":       billing.StatusOpen,
		"unpaid":        billing.StatusOpen,
		"sent":          billing.StatusOpen,
		"voided":        billing.StatusVoid,
		"canceled":      billing.StatusVoid, "cancelled": billing.StatusVoid, "writtenoff": billing.StatusUncollectible,
	}
)

func parseInvoiceStatus(row *schema.Row) billing.InvoiceStatus {
	status, isKnown := invoiceStatusByName[value.NormalizeName(value.NormalizeKeyword(row.GetText("status")))]
	if !isKnown {
		row.AddErrorf(
			"status is %.40q; expected draft, open, paid, uncollectible, void or an empty value",
			row.GetText("status"),
		)
	}
	return status
}

// readNativeInvoices parses the native invoice format, in which rows with the same id are lines of one invoice.
func readNativeInvoices(source *schema.Source, defaultCurrency money.Currency) (invoices []billing.Invoice, err error) {
	requiredFields := []string{"id", "customer_id", "amount"}
	if invoiceSchema.HasFields(source.ListColumnNames(), "total") || source.ColumnByField["total"] != "" {
		requiredFields = requiredFields[:2]
	}
	err = source.ReadRows(&invoiceSchema, requiredFields, func() func(*schema.Row) {
		invoices = invoices[:0]
		type firstOccurrence struct {
			line  int64
			index int
		}
		occurrenceByID := map[string]firstOccurrence{}
		return func(row *schema.Row) {
			invoice := parseNativeInvoice(row)
			if occurrence, isDuplicate := occurrenceByID[invoice.ID]; isDuplicate && invoice.ID != "" {
				if conflictingField := mergeInvoiceRow(&invoices[occurrence.index], &invoice); conflictingField != "" {
					row.AddErrorf(
						"invoice %s has another %s on line %d: use the same value in both rows, or a different id",
						invoice.ID,
						conflictingField,
						occurrence.line,
					)
				}
				return
			}
			invoice.Currency = cmp.Or(invoice.Currency, defaultCurrency)
			occurrenceByID[invoice.ID] = firstOccurrence{line: row.Line, index: len(invoices)}
			invoices = append(invoices, invoice)
		}
	})
	for i := range invoices {
		markCreditLinesOneOff(invoices[i].Lines)
	}
	return invoices, err
}

// markCreditLinesOneOff marks lines as OneOff if all their amounts are negative, so that a credit-only invoice does
// not replace its period's charges.
func markCreditLinesOneOff(lines []billing.InvoiceLine) {
	if !slices.ContainsFunc(lines, func(line billing.InvoiceLine) bool { return !line.Amount.IsNegative() }) {
		for i := range lines {
			lines[i].Type = billing.LineTypeOneOff
		}
	}
}

func parseNativeInvoice(row *schema.Row) billing.Invoice {
	row.RequireFields("id", "customer_id")
	invoice := billing.Invoice{
		ID:       row.GetText("id"),
		Customer: row.GetText("customer_id"),
		Status:   parseInvoiceStatus(row),
		Currency: row.ParseCurrency("currency"),
		IssuedAt: row.ParseDateOrTime("issued"),
	}
	invoice.Currency = cmp.Or(
		invoice.Currency,
		row.DetectCurrencyFromSymbol("amount"),
		row.DetectCurrencyFromSymbol("total"),
	)
	invoice.Tax, _ = row.ParseCurrencyAmount("tax", invoice.Currency)
	var line billing.InvoiceLine
	line.From, line.Until = row.ParsePeriod("period_start", "period_end")
	if total, isPresent := row.ParseCurrencyAmount("total", invoice.Currency); isPresent && !row.HasValue("amount") {
		line.Amount = total.Sub(invoice.Tax)
	} else {
		row.RequireFields("amount")
		line.Amount, _ = row.ParseCurrencyAmount("amount", invoice.Currency)
	}
	var isKnown bool
	line.Type, isKnown = invoicePartByName[value.NormalizeName(value.NormalizeKeyword(row.GetText("kind")))]
	if !isKnown {
		row.AddErrorf("kind is %.40q; expected fee, usage, one_off or an empty value", row.GetText("kind"))
	}
	switch {
	case row.HasValue("period_start") != row.HasValue("period_end"):
		row.AddErrorf("only one of period_start and period_end is set; set both or neither")
	case !row.HasValue("period_start") && !row.HasValue("issued"):
		row.AddErrorf("the row has no date: set period_start and period_end, or issued")
	case !line.From.IsZero() && !line.Until.IsZero() && !line.From.IsBefore(line.Until):
		row.AddErrorf("period_end is before period_start; expected the period's last day, inclusive")
	}
	invoice.Lines = []billing.InvoiceLine{line}
	return invoice
}

// mergeInvoiceRow appends the lines of rowInvoice to invoice. If they conflict, it returns the name of the conflicting
// field instead.
func mergeInvoiceRow(invoice, rowInvoice *billing.Invoice) (conflictingField string) {
	switch {
	case rowInvoice.Customer != invoice.Customer:
		return "customer_id"
	case rowInvoice.Currency != "" && rowInvoice.Currency != invoice.Currency:
		return "currency"
	case rowInvoice.Status != "" && invoice.Status != "" && rowInvoice.Status != invoice.Status:
		return "status"
	}
	invoice.Status = cmp.Or(invoice.Status, rowInvoice.Status)
	invoice.IssuedAt = cmp.Or(invoice.IssuedAt, rowInvoice.IssuedAt)
	invoice.Lines = append(invoice.Lines, rowInvoice.Lines...)
	invoice.Tax = invoice.Tax.Add(rowInvoice.Tax)
	return ""
}

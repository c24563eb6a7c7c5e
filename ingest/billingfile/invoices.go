package billingfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/ingest/connector/stripe"
	"tokenmargin/ingest/schema"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// MaxRecords limits the billing records in one file, and the total number stored.
const MaxRecords = 1_000_000

// InvoiceFile contains the records parsed from a billing system's export.
type InvoiceFile struct {
	billing.Export
	Format string
	// SkippedCount is the number of records that affect no report. Notes lists them by reason.
	SkippedCount int64
	Notes        []string
}

var stripeObjectMarkers = []string{
	"object invoice",
	"object subscription",
	"object customer",
	"object charge",
	"object credit_note",
	"object invoice_payment",
	"object price",
	"object plan",
	"object product",
	"object billing.meter",
	"object dispute",
	"object payment_intent",
}

func hasStripeAPIKeys(names schema.ColumnNames) bool {
	return names.HasAny(stripeObjectMarkers...) ||
		names.HasAny("object event") && names.HasAny("livemode", "api_version")
}

// HasStripeColumns reports whether names are the columns or keys of a Stripe export.
func HasStripeColumns(names schema.ColumnNames) bool {
	return hasStripeAPIKeys(names) || detectDashboardExport(names) != nil
}

// HasBillingColumns reports whether names are the columns of an invoice table, or the key of Stripe's fixture file.
func HasBillingColumns(names schema.ColumnNames) bool {
	return names.HasAny("resources") && len(names) == 1 || hasInvoiceColumns(names)
}

// IsStripeExport reports whether source is a Stripe API or dashboard export.
func IsStripeExport(source *schema.Source) bool {
	_, err := source.OpenTable()
	return err == nil && HasStripeColumns(source.ListColumnNames())
}

// ReadInvoices parses native invoices or any Stripe export. Native rows without a currency use defaultCurrency.
func ReadInvoices(source *schema.Source, defaultCurrency money.Currency) (*InvoiceFile, error) {
	table, err := source.OpenTable()
	if err != nil {
		return nil, err
	}
	var stripeReader stripe.Reader
	file := &InvoiceFile{Format: "stripe"}
	names := source.ListColumnNames()
	isUnrecognized := !invoiceSchema.HasFields(names, "amount") && len(source.ColumnByField) == 0
	switch exportFormat := detectDashboardExport(names); {
	case exportFormat != nil && !hasStripeAPIKeys(names):
		err = readDashboardExport(source, exportFormat, &stripeReader)
	case table.Header == nil && (hasStripeAPIKeys(names) || names.HasAny("object") || isUnrecognized):
		err = readStripeObjects(table, &stripeReader, source.TempDir)
	default:
		file.Format = schema.NativeFormat
		stripeReader.Invoices, err = readNativeInvoices(source, defaultCurrency)
	}
	if err == nil {
		err = checkRecordCount(stripeReader.CountRecords())
	}
	if err != nil {
		return nil, err
	}
	file.Export = stripeReader.Export
	file.addNotes(stripeReader.SkippedCountByReason)
	return file, nil
}

func checkRecordCount(recordCount int) error {
	if recordCount <= MaxRecords {
		return nil
	}
	return usererror.Newf("the file has more than the limit of %d records: export a shorter period", MaxRecords)
}

func (f *InvoiceFile) addNotes(skippedCountByReason map[string]int) {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(skippedCountByReason)) {
		f.SkippedCount += int64(skippedCountByReason[reason])
		parts = append(parts, fmt.Sprintf("%s (%d)", reason, skippedCountByReason[reason]))
	}
	if len(parts) > 0 {
		f.Notes = append(f.Notes, "Skipped: "+strings.Join(parts[:min(len(parts), 20)], ", ")+".")
	}
	truncatedCount := 0
	undatedCount := 0
	for i := range f.Invoices {
		switch invoice := &f.Invoices[i]; {
		case invoice.LineDetail == billing.DetailPartial:
			truncatedCount++
		case invoice.Lines[0].Type == billing.LineTypeCombined && invoice.Lines[0].From.IsZero() && !invoice.GetNetAmount().IsZero():
			undatedCount++
		}
	}
	if truncatedCount > 0 {
		f.Notes = append(
			f.Notes,
			fmt.Sprintf(
				"Invoices that list only their first lines: %d. Their totals are right, and tokenmargin sync stripe fetches every line.",
				truncatedCount,
			),
		)
	}
	if undatedCount > 0 && f.Format != schema.NativeFormat {
		f.Notes = append(
			f.Notes,
			fmt.Sprintf(
				"Invoices without a service period: %d. Export the columns Minimum Line Item Period Start and Maximum Line Item Period End to give them one.",
				undatedCount,
			),
		)
	}
}

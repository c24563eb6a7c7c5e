package billingfile

import (
	"slices"
	"strings"
	"time"

	"tokenmargin/ingest/connector/stripe"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
)

// dashboardExportFormat describes one Stripe dashboard export. Its columns are user-selectable, its amounts are in
// major currency units, and its timestamps are in UTC.
type dashboardExportFormat struct {
	schema.Table
	// signatures are sets of column names. A file that has all columns of any one set is in this format.
	signatures     [][]string
	requiredFields []string
	// newRowHandler returns the row callback for one pass over the file.
	newRowHandler func(*stripe.Reader) func(*schema.Row)
	// finalizeRecords, if non-nil, sets fields that depend on whether a column is empty or absent from the export.
	finalizeRecords func(stripeReader *stripe.Reader, hasColumn func(field string) bool)
}

// dashboardExportFormats lists the formats in detection order.
var dashboardExportFormats = []*dashboardExportFormat{
	&creditNoteExport,
	&paymentExport,
	&subscriptionExport,
	&invoiceExport,
	&customerExport,
	&priceExport,
}

// Schemas lists every table that this package reads.
var Schemas = []*schema.Table{
	&billSchema,
	&invoiceSchema,
	&creditNoteExport.Table,
	&paymentExport.Table,
	&subscriptionExport.Table,
	&invoiceExport.Table,
	&customerExport.Table,
	&priceExport.Table,
}

func detectDashboardExport(names schema.ColumnNames) *dashboardExportFormat {
	for _, exportFormat := range dashboardExportFormats {
		for _, signature := range exportFormat.signatures {
			if !slices.ContainsFunc(signature, func(column string) bool {
				return !names.HasAny(column)
			}) && !names.HasModelColumn() {
				return exportFormat
			}
		}
	}
	return nil
}

func readDashboardExport(
	source *schema.Source,
	exportFormat *dashboardExportFormat,
	stripeReader *stripe.Reader,
) error {
	names := source.ListColumnNames()
	if slices.ContainsFunc(names, func(name string) bool {
		return strings.HasSuffix(value.NormalizeName(name), "utc")
	}) {
		source.Locale.Location = time.UTC
	}
	exportTable := exportFormat.Table
	exportTable.CheckRecordCount = checkRecordCount
	err := source.ReadRows(&exportTable, exportFormat.requiredFields, func() func(*schema.Row) {
		*stripeReader = stripe.Reader{}
		return exportFormat.newRowHandler(stripeReader)
	})
	if err == nil && exportFormat.finalizeRecords != nil {
		exportFormat.finalizeRecords(stripeReader, func(field string) bool {
			return exportFormat.HasFields(names, field) || source.ColumnByField[field] != ""
		})
	}
	return err
}

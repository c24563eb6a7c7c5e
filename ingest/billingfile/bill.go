package billingfile

import (
	"cmp"
	"maps"
	"slices"

	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/usererror"
)

// billSchema lists the columns of all supported bill formats. Names omit the unit suffixes that schema.NormalizeColumnName
// strips, so billed matches FOCUS's BilledCost and usage_date matches usage_date_utc.
var billSchema = schema.Table{Kind: "bills", Fields: []string{
	"date day usage_date start_time start_time_iso starting_at ChargePeriodStart period_start start month period",
	"end end_time end_time_iso ending_at ChargePeriodEnd period_end end_date",
	"provider ProviderName ServiceProviderName vendor",
	"amount amount_value billed cost cost_usd total spend",
	"currency amount_currency BillingCurrency",
	"model model_version model_name x_model",
	"type ChargeCategory cost_type kind category",
	"description line_item",
	"organization organization_id BillingAccountId",
	"project project_id workspace_id workspace SubAccountId project_name",
	"account",
	"token_type",
	"api_key_id",
	"user_id",
	"service_tier tier usage_type",
	"batch",
	"speed",
	"context_window",
	"region inference_geo",
	"input_tokens",
	"prompt_tokens",
	"uncached_input_tokens usage_input_tokens_no_cache",
	"cache_read_tokens input_cached_tokens cache_read_input_tokens usage_input_tokens_cache_read",
	"cache_write_tokens input_cache_write_tokens ephemeral_5m_input_tokens usage_input_tokens_cache_write_5m",
	"cache_write_long_tokens ephemeral_1h_input_tokens usage_input_tokens_cache_write_1h",
	"output_tokens usage_output_tokens completion_tokens",
	"web_searches web_search_count web_search_requests",
	"input_text_tokens",
	"input_audio_tokens",
	"output_audio_tokens",
	"effective",
	"service ServiceName",
	"issuer InvoiceIssuerName",
	"billing_period BillingPeriodStart",
	"class ChargeClass",
	exportFormatField,
}}

// exportFormatField is a synthetic field, added to each row of a vendor export, that identifies the export format.
const exportFormatField = "bill_export"

// HasBillColumns reports whether names are the columns of a provider's bill.
func HasBillColumns(names schema.ColumnNames) bool {
	hasColumn := names.HasAny
	isPlainBill := hasColumn("amount", "amount_usd") && hasColumn("provider", "vendor") &&
		billSchema.HasFields(names, "date") &&
		!hasColumn("id", "customer_id", "customer", "user_id")
	return isPlainBill || detectBillFormat(hasColumn) != billing.FormatGeneric
}

// detectBillFormat identifies the bill format from the column names that hasColumn reports.
func detectBillFormat(hasColumn func(...string) bool) billing.BillFormat {
	switch {
	case hasColumn("ChargePeriodStart"):
		return billing.FormatFOCUS
	case hasColumn("usage_date_utc") && hasColumn("cost_usd", "usage_input_tokens_no_cache"):
		return billing.FormatAnthropicConsole
	case hasColumn("starting_at") && hasColumn("results"):
		return billing.FormatAnthropicAPI
	case hasColumn("amount_value", "num_model_requests"), hasColumn("start_time") && hasColumn("results", "result"):
		return billing.FormatOpenAI
	}
	return billing.FormatGeneric
}

// Bill contains the provider charges parsed from one file.
type Bill struct {
	Days []billing.BillDay
	// RowCounts[i] is the number of input rows that contributed to Days[i].
	RowCounts []int64
	// SkippedCount is the number of rows that are idle or are not charges for model usage.
	SkippedCount int64
	Format       string
	Notes        []string
}

// ReadBill parses a provider's cost or usage export, a FOCUS file or a native bill table.
func ReadBill(source *schema.Source) (*Bill, error) {
	table, err := source.OpenTable()
	if err != nil {
		return nil, err
	}
	flattener := &billFlattener{rowCountByService: map[string]int64{}}
	readBatch := table.ReadBatch
	table.ReadBatch = func(scratch *tabular.Scratch) (tabular.Batch, error) {
		batch, err := readBatch(scratch)
		return func(visitor tabular.Visitor) error { flattener.Visitor = visitor; return batch(flattener) }, err
	}
	requiredFields := []string{"date"}
	if detectBillFormat(source.ListColumnNames().HasAny) != billing.FormatGeneric {
		source.Locale.Location = nil // Vendor exports use UTC days.
	} else {
		flattener.isPlainTable = table.Header != nil
		requiredFields = append(requiredFields, "provider")
		if !billSchema.HasFields(source.ListColumnNames(), "output_tokens") {
			requiredFields = append(requiredFields, "amount")
		}
	}
	var reader *billReader
	dryRunDayHashes := map[uint64]struct{}{}
	billTable := billSchema
	billTable.HasRowFilter = detectBillFormat(source.ListColumnNames().HasAny) == billing.FormatFOCUS
	err = source.ReadRows(&billTable, requiredFields, func() func(*schema.Row) {
		reader = newBillReader(source, dryRunDayHashes)
		return func(row *schema.Row) {
			reader.isDryRun = row.IsDryRun
			reader.readRow(row)
		}
	})
	serviceNames := slices.SortedFunc(maps.Keys(flattener.rowCountByService), func(a, b string) int {
		return cmp.Compare(flattener.rowCountByService[b], flattener.rowCountByService[a])
	})
	switch {
	case len(serviceNames) > 0 && flattener.retainedRowCount == 0:
		return nil, schema.SkippableError{
			Err: usererror.Newf(
				"no service in the bill is model usage (ServiceName: %s): import other costs with --kind costs",
				formatNameList(serviceNames),
			),
			Reason: "it bills no use of a model",
		}
	case err != nil:
		return nil, err
	}
	bill, err := reader.buildBill()
	if err != nil {
		return nil, err
	}
	for _, rowCount := range flattener.rowCountByService {
		bill.SkippedCount += rowCount
	}
	if len(serviceNames) > 0 {
		bill.Notes = append(
			bill.Notes,
			"Services that are not the use of a model stay out: "+formatNameList(serviceNames)+
				". Import those that belong in COGS with --kind costs.",
		)
	}
	if flattener.hasMorePages {
		bill.Notes = append(bill.Notes, "The provider has further pages of this report (has_more): import them too.")
	}
	return bill, nil
}

// maxBillServices limits the size of billFlattener.rowCountByService. A cloud provider has a few hundred services.
const maxBillServices = 10_000

// billFlattener flattens API pages and buckets into rows. It drops rows of non-model cloud services before they are
// spooled, since there can be millions of them.
type billFlattener struct {
	tabular.Visitor
	retainedRowCount  int64
	rowCountByService map[string]int64
	hasMorePages      bool
	// isPlainTable is true if the header rules out vendor formats, which avoids per-row format detection.
	isPlainTable bool
}

func (f *billFlattener) VisitRow(line int64, object value.Object) (err error) {
	if f.isPlainTable &&
		!slices.ContainsFunc(object.Members, func(member value.Member) bool { return member.IsArray() }) {
		f.retainedRowCount++
		return f.Visitor.VisitRow(line, object)
	}
	if object.GetValue("data").IsArray() {
		f.hasMorePages = object.GetValue("has_more").IsTrue()
		for bucket := range object.IterateObjects("data") {
			if err = f.VisitRow(max(line, f.retainedRowCount+1), bucket); err != nil {
				break
			}
		}
		return err
	}
	exportFormat := detectBillFormat(func(names ...string) bool { return slices.ContainsFunc(names, object.HasKey) })
	switch {
	case exportFormat == billing.FormatFOCUS && !isModelUsage(object):
		f.rowCountByService[getServiceName(object)]++
		if len(f.rowCountByService) > maxBillServices {
			return usererror.Newf(
				"line %d: the bill names more than the limit of %d services: check its ServiceName column",
				line,
				maxBillServices,
			)
		}
		return nil
	case exportFormat == billing.FormatGeneric:
		f.retainedRowCount++
		return f.Visitor.VisitRow(line, object)
	}
	bucketMembers := slices.DeleteFunc(
		slices.Clone(object.Members),
		func(member value.Member) bool { return member.IsArray() },
	)
	bucketMembers = append(bucketMembers, value.Member{
		Name:  exportFormatField,
		Value: value.FromString(string(exportFormat)),
	})
	f.retainedRowCount++
	hasNoResults := true
	for result := range object.IterateObjects("results", "result") {
		members := slices.Clone(bucketMembers)
		for _, member := range result.Members {
			if member.Type != value.TypeJSON {
				members = append(members, member)
				continue
			}
			for _, nestedMember := range result.OpenObject(member.Value).Members {
				if member.Name == "amount" {
					nestedMember.Name = "amount_" + nestedMember.Name
				}
				members = append(members, nestedMember)
			}
		}
		hasNoResults = false
		err = f.Visitor.VisitRow(line, object.WithMembers(members))
		if err != nil {
			return err
		}
	}
	if hasNoResults {
		return f.Visitor.VisitRow(line, object.WithMembers(bucketMembers))
	}
	return nil
}

package ingest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/tabular"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// NativeFormat is the Format of records whose fields are matched by column name.
const NativeFormat = schema.NativeFormat

// Result summarizes the outcome of every record in an input.
type Result struct {
	// Format is NativeFormat or a vendor format name. Multiple formats are comma-separated.
	Format    string `json:"format"`
	Container string `json:"container"`
	// RecordCount is the number of records sent to the sinks. A multi-part response counts once.
	RecordCount   int64 `json:"records"`
	RejectedCount int64 `json:"rejected"`
	// SkippedCount is the number of records that contain no usage, or only repeat another record's usage.
	SkippedCount int64 `json:"skipped"`
	// Rejections contains the first 1,000 rejections, ordered by line.
	Rejections []Rejection `json:"rejections,omitempty"`
	// Columns are the column names and dotted paths that Options.ColumnByField can reference.
	Columns []string `json:"columns,omitempty"`
	// Mapping maps each field that was matched by name or by Options.ColumnByField to its column. Fields extracted by
	// a vendor format are not listed.
	Mapping map[string]string `json:"mapping,omitempty"`
	Notes   []string          `json:"notes,omitempty"`
	// InputHash is a hash of the file's content. It is empty for a live request body.
	InputHash string `json:"-"`
	usage.ColumnReport
}

// Rejection describes a rejected record. It never contains prompt or completion text.
type Rejection struct {
	// Line is the line number. For a worksheet or Parquet it is the row number, and for a single-line JSON array it is
	// the element's position.
	Line int64 `json:"line"`
	// Field is empty if the row could not be split into fields.
	Field  string `json:"field,omitempty"`
	Reason string `json:"reason"`
}

func (r Rejection) String() string {
	return fmt.Sprintf("line %d: %s %s", r.Line, cmp.Or(r.Field, "the row"), r.Reason)
}

func truncateRejections(rejections []Rejection) []Rejection {
	slices.SortStableFunc(rejections, func(a, b Rejection) int { return cmp.Compare(a.Line, b.Line) })
	return rejections[:min(len(rejections), maxRejections)]
}

func (i *usageImport) buildResult(table *tabular.Table) Result {
	result := Result{Container: table.Container, Columns: schema.AppendUnique(nil, table.Header...), Notes: table.Notes}
	binder := i.workers[0].reader.Binder
	var formats []string
	for _, worker := range i.workers {
		result.RecordCount += worker.recordCount
		result.RejectedCount += worker.rejectedCount
		result.SkippedCount += worker.skippedCount
		result.Rejections = append(result.Rejections, worker.rejections...)
		if result.Columns == nil {
			result.Columns = worker.columns
		} else {
			result.Columns = schema.AppendUnique(result.Columns, worker.columns...)
		}
		result.Notes = schema.AppendUnique(result.Notes, worker.validator.Notes...)
		for _, name := range worker.formats {
			formats = schema.AppendUnique(formats, cmp.Or(name, NativeFormat))
		}
		binder.MergeState(worker.reader.Binder)
	}
	slices.Sort(formats)
	result.Format = strings.Join(formats, ", ")
	if i.input.options.ArrivalTime.IsZero() { // Live requests never display the mapping or the column report.
		result.Mapping = binder.GetUsedColumns()
		i.addColumnReport(&result)
	}
	result.Rejections = truncateRejections(result.Rejections)
	return result
}

func (i *usageImport) addColumnReport(result *Result) {
	var binders []*normalize.Binder
	for _, worker := range i.workers {
		binders = append(binders, worker.reader.Binder)
		result.MergeColumnReport(usage.ColumnReport{CustomerSources: worker.customerCounter.GetSources()})
	}
	result.MergeColumnReport(usage.ColumnReport{
		UnreadColumns: normalize.GetUnreadColumns(binders, result.CustomerSources),
	})
	customerField := usage.CustomerID.String()
	// The binder does not record whether an organization column supplied the customer.
	for _, source := range result.CustomerSources {
		if source.Field == customerField && source.Column != "" && result.Mapping[customerField] == "" &&
			slices.Contains(result.Columns, source.Column) {
			result.Mapping[customerField] = source.Column
		}
	}
}

// validateResult rejects a file if storing only its valid rows would give misleading totals.
func (i *usageImport) validateResult(result Result, hasHitRejectionLimit bool) error {
	firstWorker := i.workers[0]
	isLive := !i.input.options.ArrivalTime.IsZero()
	binder := firstWorker.reader.Binder
	if result.RecordCount+result.RejectedCount == 0 {
		switch {
		case isLive: // A gateway's batch can be empty or contain only failed requests.
			return nil
		case firstWorker.reader.TraceRowCount > 0:
			return usererror.Newf(
				"these are Langfuse traces, which hold no usage: export observations, or import both in one zip",
			)
		case result.SkippedCount > 0:
			return usererror.Newf(
				"none of its %d records holds usage%s",
				result.SkippedCount,
				schema.FormatColumnList(result.Columns, "; "),
			)
		}
		return usererror.Newf("the input contains 0 records; expected at least 1")
	}
	userErrors := binder.CheckUnmatchedRules()
	if isLive && result.RecordCount > 0 {
		userErrors = nil // The column may appear in later requests.
	}
	isMostlyRejected := hasHitRejectionLimit || result.RejectedCount > result.RecordCount
	if len(userErrors) == 0 && (isMostlyRejected || !isLive && !binder.HasSeenUsage()) && len(result.Columns) > 0 {
		userErrors = binder.CheckRequiredFields(result.Columns, !isLive)
	}
	if len(userErrors) > 0 {
		return append(userErrors, schema.FormatColumnList(result.Columns, ""))
	}
	if !isMostlyRejected {
		return nil
	}
	userErrors.AddErrorf(
		"%d of %d records are invalid, so the import stored nothing",
		result.RejectedCount,
		result.RejectedCount+result.RecordCount,
	)
	for _, rejection := range result.Rejections[:min(len(result.Rejections), 5)] {
		userErrors.AddErrorf("%s", rejection)
	}
	return userErrors
}

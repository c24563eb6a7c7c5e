// Package schema matches the columns of an input to a declared list of fields and parses each row's typed values.
// It is the table reader that packages refdata and billingfile share.
package schema

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

const (
	maxTableRows     = 5_000_000
	maxCellTextBytes = 1024
	maxCellAmount    = 1_000_000_000_000
	// inferenceBatchRows is the maximum number of rows whose results are retained during locale inference.
	inferenceBatchRows = 10_000
)

// Table describes a reference table: a small table that is imported atomically.
type Table struct {
	// Kind names the rows in error messages.
	Kind string
	// Fields has one string per field: its name followed by its synonyms, in priority order.
	Fields []string
	// SuspiciousColumnPattern matches unknown column names that cause an error instead of being ignored.
	SuspiciousColumnPattern *regexp.Regexp
	// MaxRows, if non-zero, overrides maxTableRows. rowLimitHint is the suggestion in the row limit error.
	MaxRows      int
	RowLimitHint string
	// HasRowFilter is true if rows are filtered before loading. Filtered rows do not count toward the row limit.
	HasRowFilter bool
	// CheckRecordCount, if non-nil, is called with the number of distinct id values and may reject the table.
	CheckRecordCount func(recordCount int) error
}

func (t *Table) getMaxRows() int { return cmp.Or(t.MaxRows, maxTableRows) }

func (t *Table) newRowLimitError() error {
	return usererror.Newf(
		"the file has more than the limit of %d rows: %s",
		t.getMaxRows(),
		cmp.Or(t.RowLimitHint, "split it"),
	)
}

// envelopeKeys are the JSON keys that can contain a reference table's rows.
var envelopeKeys = []string{"prices", "aliases", "discounts", "subscriptions", "customers"}

var unitSuffixPattern = regexp.MustCompile(`(price|cost|rate)?(usd)?((per)?(1m|mtok|million)(tokens)?)?(usd)?(utc)?$`)

// NormalizeColumnName normalizes name and strips a suffix that states the default unit, as in "Input price (USD per 1M
// tokens)".
func NormalizeColumnName(name string) string {
	key := value.NormalizeName(name)
	if suffixIndex := unitSuffixPattern.FindStringIndex(key)[0]; suffixIndex > 0 {
		return key[:suffixIndex]
	}
	return key
}

// FindField returns the field that column maps to, or "", and the rank of the matching synonym. Rank 0 has the highest
// priority.
func (t *Table) FindField(column string) (field string, rank int) {
	key := NormalizeColumnName(column)
	for _, names := range t.Fields {
		synonyms := strings.Fields(names)
		rank := slices.IndexFunc(synonyms, func(name string) bool {
			return value.NormalizeName(name) == key
		})
		if rank >= 0 {
			return synonyms[0], rank
		}
	}
	return "", 0
}

// HasFields reports whether columns supply all of fields.
func (t *Table) HasFields(columns []string, fields ...string) bool {
	for _, column := range columns {
		field, _ := t.FindField(column)
		fields = slices.DeleteFunc(slices.Clone(fields), func(missingField string) bool {
			return missingField == field
		})
	}
	return len(fields) == 0
}

func (t *Table) formatFieldNames() string {
	var names []string
	for _, field := range t.Fields {
		names = append(names, strings.Fields(field)[0])
	}
	return strings.Join(names, ", ")
}

// resolveFlagFields returns the values of --map or --set keyed by canonical field name.
func (t *Table) resolveFlagFields(
	flag string,
	valueByName map[string]string,
	userErrors *usererror.List,
) map[string]string {
	valueByField := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(valueByName)) {
		field, _ := t.FindField(name)
		valueByField[field] = valueByName[name]
		if field == "" {
			userErrors.AddErrorf(
				"%s %s: %s have no such field; expected one of %s",
				flag,
				name,
				t.Kind,
				t.formatFieldNames(),
			)
		}
	}
	return valueByField
}

// ReadRows passes each row to the handler that newRowHandler returns. It makes two passes, since any row can
// determine the date and number format of the others. Only the results since the last newRowHandler call are valid.
func (s *Source) ReadRows(
	table *Table,
	requiredFields []string,
	newRowHandler func() func(*Row),
) error {
	loader := newTableLoader(table, s)
	defer loader.spool.Close()
	if len(loader.userErrors) > 0 {
		return loader.userErrors
	}
	rows, err := s.OpenTable()
	if err != nil {
		return err
	}
	if !table.HasRowFilter {
		isLimitExceeded, err := rows.HasMoreLines(maxTableRows, s.TempDir)
		if err != nil {
			return err
		}
		if isLimitExceeded {
			return table.newRowLimitError()
		}
	}
	rows.AllowShortRows()
	if err := rows.VisitRows(loader); err != nil {
		return err
	}
	if loader.spool.rowCount == 0 && len(loader.userErrors) == 0 {
		return usererror.Newf("the input contains 0 %s; expected at least 1", table.Kind)
	}
	missingColumnErrors := loader.checkRequiredColumns(requiredFields)
	if len(missingColumnErrors) > 0 && loader.spool.rowCount > 0 {
		return append(missingColumnErrors, FormatColumnList(loader.columns, ""))
	}
	if err := s.inferLocale(loader, newRowHandler); err != nil {
		return err
	}
	handleRow := newRowHandler()
	row := Row{locale: s.Locale, UserErrors: &loader.userErrors}
	err = loader.spool.ReadRows(func(line int64, values []value.Member) bool {
		row.Line = line
		row.values = values
		handleRow(&row)
		return !loader.userErrors.IsFull()
	})
	if err != nil {
		return err
	}
	if err := s.Locale.CheckConsistency(); err != nil {
		loader.userErrors.AddErrorf("%v", err)
	}
	return loader.userErrors.ToError()
}

// inferLocale does a dry run over the rows to infer their date and number format, and discards the results.
func (s *Source) inferLocale(loader *tableLoader, newRowHandler func() func(*Row)) error {
	defer s.Locale.FinishInference()
	var handleRow func(*Row)
	row := Row{locale: s.Locale, UserErrors: new(usererror.List), IsDryRun: true}
	rowCount := 0
	return loader.spool.ReadRows(func(line int64, values []value.Member) bool {
		row.Line = line
		row.values = values
		if rowCount%inferenceBatchRows == 0 {
			handleRow = newRowHandler()
		}
		rowCount++
		handleRow(&row)
		// Stop at the error limit, unless a later row could resolve an ambiguity.
		return !row.UserErrors.IsFull() || row.hasAmbiguity
	})
}

package usage

import (
	"cmp"
	"slices"
)

// ColumnReport lists the input columns that supplied the customer, and the columns that were not read.
type ColumnReport struct {
	// CustomerSources is sorted by RecordCount, descending.
	CustomerSources []CustomerSource `json:"customer_sources,omitempty"`
	// UnreadColumns lists non-empty columns that were not mapped to a field. It excludes the columns of vendor
	// exports.
	UnreadColumns []string `json:"unread_columns,omitempty"`
}

// CustomerSource counts the records whose customer came from one column.
type CustomerSource struct {
	// Field is customer_id or its fallback field. It is empty for records without a customer.
	Field string `json:"field,omitempty"`
	// Column is empty if IsConstant is true, or if a vendor format supplied the field.
	Column string `json:"column,omitempty"`
	// IsConstant is true for a value from --set.
	IsConstant  bool  `json:"constant,omitempty"`
	RecordCount int64 `json:"records"`
}

// MaxUnreadColumns is the maximum length of ColumnReport.UnreadColumns, for inputs with unbounded key sets.
const MaxUnreadColumns = 100

// MergeColumnReport adds the counts and the columns of other to r.
func (r *ColumnReport) MergeColumnReport(other ColumnReport) {
	for _, source := range other.CustomerSources {
		sourceIndex := slices.IndexFunc(r.CustomerSources, func(existing CustomerSource) bool {
			return existing.Field == source.Field && existing.Column == source.Column &&
				existing.IsConstant == source.IsConstant
		})
		if sourceIndex < 0 {
			r.CustomerSources = append(r.CustomerSources, source)
		} else {
			r.CustomerSources[sourceIndex].RecordCount += source.RecordCount
		}
	}
	slices.SortFunc(r.CustomerSources, func(a, b CustomerSource) int {
		return cmp.Or(
			cmp.Compare(b.RecordCount, a.RecordCount),
			cmp.Compare(a.Field, b.Field),
			cmp.Compare(a.Column, b.Column),
		)
	})
	for _, name := range other.UnreadColumns {
		if len(r.UnreadColumns) < MaxUnreadColumns && !slices.Contains(r.UnreadColumns, name) {
			r.UnreadColumns = append(r.UnreadColumns, name)
		}
	}
}

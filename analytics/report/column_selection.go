package report

import (
	"slices"
	"strings"
)

type columnSubset struct {
	AnyReport
	columns []Column
}

func (s columnSubset) GetColumns() []Column { return s.columns }

// SelectColumns returns a report with only the columns in keys, for table output. "key=Label" overrides a label, and
// empty keys selects all columns. It panics on an unknown key.
func SelectColumns(source AnyReport, keys ...string) AnyReport {
	if len(keys) == 0 {
		return source
	}
	allColumns := source.GetColumns()
	subset := columnSubset{AnyReport: source}
	for _, key := range keys {
		key, label, hasCustomLabel := strings.Cut(key, "=")
		column := allColumns[slices.IndexFunc(allColumns, func(candidate Column) bool { return candidate.Key == key })]
		if hasCustomLabel {
			column.Label = label
		}
		subset.columns = append(subset.columns, column)
	}
	return subset
}

// GetSummaryCells returns the summary's cells by key, for a table's totals row.
func GetSummaryCells(source AnyReport) map[string]Cell {
	cellsByKey := map[string]Cell{}
	for _, figure := range source.GetFigures() {
		cellsByKey[figure.Key] = figure.Cell
	}
	return cellsByKey
}

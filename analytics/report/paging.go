package report

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Paging filters, sorts and paginates rows.
type Paging struct {
	// Search selects the rows that contain this text in a text column, case-insensitively.
	Search string
	// Sort is a column key, prefixed with "-" for descending order.
	Sort string
	// A Limit of 0 returns all rows.
	Limit, Offset int
}

// ApplyPaging filters, sorts and paginates Rows. The row order is preserved if Paging.Sort and defaultSort are both
// empty.
func (r *Report[S, R]) ApplyPaging(paging Paging, defaultSort string) error {
	columns := r.GetColumns()
	if searchText := strings.ToLower(strings.TrimSpace(paging.Search)); searchText != "" {
		var matchingRows []R
		for i := range r.Rows {
			if slices.ContainsFunc(columns, func(column Column) bool {
				return column.Kind == KindText &&
					strings.Contains(strings.ToLower(column.GetCell(r.GetRow(i)).Text), searchText)
			}) {
				matchingRows = append(matchingRows, r.Rows[i])
			}
		}
		r.Rows = matchingRows
	}
	r.TotalRowCount = len(r.Rows)
	startIndex := min(paging.Offset, len(r.Rows))
	endIndex := len(r.Rows)
	if paging.Limit > 0 {
		endIndex = startIndex + min(paging.Limit, endIndex-startIndex)
	}
	pageRows := make([]R, 0, endIndex-startIndex)
	key, isDescending := strings.CutPrefix(cmp.Or(paging.Sort, defaultSort), "-")
	if key == "" {
		r.Rows = append(pageRows, r.Rows[startIndex:endIndex]...)
		return nil
	}
	sortColumnIndex := slices.IndexFunc(columns, func(column Column) bool { return column.Key == key })
	if sortColumnIndex < 0 {
		var columnKeys []string
		for _, column := range columns {
			columnKeys = append(columnKeys, column.Key)
		}
		return usererror.Newf("cannot sort by %q; the columns are %s", key, strings.Join(columnKeys, ", "))
	}
	for _, rowKey := range r.selectTopRows(endIndex, &columns[sortColumnIndex], &columns[0], isDescending)[startIndex:] {
		pageRows = append(pageRows, r.Rows[rowKey.rowIndex])
	}
	r.Rows = pageRows
	return nil
}

type sortKey struct {
	value    money.Amount
	isKnown  bool
	rowIndex int32
}

// convertFloatToSortKey maps a float64 to an int64, preserving order.
func convertFloatToSortKey(value float64) int64 {
	if value < 0 {
		return -convertFloatToSortKey(-value)
	}
	return int64(math.Float64bits(math.Abs(value)))
}

// selectTopRows returns the keys of the first rowCount rows in sort order. Unknown values sort last, and ties are
// ordered by tieBreakColumn, so that pages never overlap.
func (r *Report[S, R]) selectTopRows(rowCount int, sortColumn, tieBreakColumn *Column, isDescending bool) []sortKey {
	keys := make([]sortKey, len(r.Rows))
	for i := range keys {
		cell := sortColumn.GetCell(r.GetRow(i))
		keys[i] = sortKey{value: cell.Amount, isKnown: cell.IsKnown, rowIndex: int32(i)}
		if sortColumn.Kind == KindCount || sortColumn.Kind == KindBool {
			keys[i].value = money.NewFromInt(cell.Count)
		} else if !sortColumn.Kind.isExactDecimal() && cell.IsKnown {
			keys[i].value = money.NewFromInt(convertFloatToSortKey(cell.Float))
		}
	}
	getCellText := func(column *Column, key sortKey) string { return column.GetCell(r.GetRow(int(key.rowIndex))).Text }
	compareKeys := func(a, b sortKey) int {
		order := a.value.Cmp(b.value)
		if sortColumn.Kind == KindText {
			order = strings.Compare(getCellText(sortColumn, a), getCellText(sortColumn, b))
		}
		switch {
		case a.isKnown && !b.isKnown:
			return -1
		case b.isKnown && !a.isKnown:
			return 1
		case order == 0:
			return cmp.Or(
				strings.Compare(getCellText(tieBreakColumn, a), getCellText(tieBreakColumn, b)),
				int(a.rowIndex-b.rowIndex),
			)
		case isDescending:
			return -order
		}
		return order
	}
	if rowCount > len(keys)/8 || rowCount == 0 {
		slices.SortFunc(keys, compareKeys)
		return keys[:rowCount]
	}
	// For a small rowCount, most rows sort after the last retained key and are skipped without sorting.
	retainedKeys := keys[:0]
	hasCutoff := false
	for _, key := range keys {
		if hasCutoff && compareKeys(key, retainedKeys[rowCount-1]) > 0 {
			continue
		}
		retainedKeys = append(retainedKeys, key)
		if len(retainedKeys) == 2*rowCount {
			slices.SortFunc(retainedKeys, compareKeys)
			retainedKeys = retainedKeys[:rowCount]
			hasCutoff = true
		}
	}
	slices.SortFunc(retainedKeys, compareKeys)
	return retainedKeys[:rowCount]
}

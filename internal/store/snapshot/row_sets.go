package snapshot

import (
	"cmp"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/segment"
)

// RowLocation identifies a row by segment id and row number.
type RowLocation struct{ SegmentID, Row uint32 }

// RowSets maps segment ids to row sets. The zero value is empty.
type RowSets map[uint32]segment.RowSet

// AddRow adds the row at location.
func (s *RowSets) AddRow(location RowLocation) { AddRowToSet(s, location.SegmentID, location.Row) }

// HasRow reports whether s contains the row at location.
func (s RowSets) HasRow(location RowLocation) bool { return s[location.SegmentID].HasRow(location.Row) }

// AddRows adds rows of the segment with segmentID.
func (s *RowSets) AddRows(segmentID uint32, rows segment.RowSet) {
	if rows.IsEmpty() {
		return
	}
	if *s == nil {
		*s = RowSets{}
	}
	(*s)[segmentID] = (*s)[segmentID].Union(rows)
}

// CountRows returns the number of rows in all segments.
func (s RowSets) CountRows() (rowCount int64) {
	for _, rows := range s {
		rowCount += int64(rows.Len())
	}
	return rowCount
}

// AddRowToSet adds row to the set under key, allocating the map if it is nil.
func AddRowToSet[M ~map[K]segment.RowSet, K comparable](sets *M, key K, row uint32) {
	if *sets == nil {
		*sets = M{}
	}
	rows := (*sets)[key]
	size := len(rows)
	rows.AddRow(row)
	if len(rows) != size {
		(*sets)[key] = rows
	}
}

// GetEntryLocation returns the row that entry indexes.
func GetEntryLocation(entry index.Entry) RowLocation {
	return RowLocation{SegmentID: entry.Segment, Row: entry.Row}
}

// CompareTo orders locations by segment id and then by row.
func (l RowLocation) CompareTo(other RowLocation) int {
	return cmp.Or(cmp.Compare(l.SegmentID, other.SegmentID), cmp.Compare(l.Row, other.Row))
}

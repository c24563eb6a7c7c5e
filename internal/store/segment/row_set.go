package segment

import (
	"bytes"
	"iter"
	"math/bits"
)

// RowSet is a bit set of row numbers. Its bytes are also a DuckDB BIT string, with row 0 first.
type RowSet []byte

// HasRow reports whether row is in the set.
func (s RowSet) HasRow(row uint32) bool { return int(row/8) < len(s) && s[row/8]&(0x80>>(row%8)) != 0 }

// AddRow adds row to the set.
func (s *RowSet) AddRow(row uint32) {
	s.growToRowCount(row + 1)
	(*s)[row/8] |= 0x80 >> (row % 8)
}

func (s *RowSet) growToRowCount(rowCount uint32) {
	if missingBytes := int(rowCount+7)/8 - len(*s); missingBytes > 0 {
		*s = append(*s, make([]byte, missingBytes)...)
	}
}

// Union returns a new set with the rows of both.
func (s RowSet) Union(other RowSet) RowSet {
	union := RowSet(bytes.Clone(s))
	union.growToRowCount(uint32(len(other)) * 8)
	for i, rowBits := range other {
		union[i] |= rowBits
	}
	return union
}

// Complement returns the rows below rowCount that are not in the set.
func (s RowSet) Complement(rowCount uint32) RowSet {
	complement := make(RowSet, (rowCount+7)/8)
	copy(complement, s)
	for i := range complement {
		complement[i] = ^complement[i]
	}
	if rowCount%8 != 0 {
		complement[rowCount/8] &= 0xff << (8 - rowCount%8)
	}
	return complement
}

// Len counts the rows in the set.
func (s RowSet) Len() (n int) {
	for _, rowBits := range s {
		n += bits.OnesCount8(rowBits)
	}
	return n
}

// FindNextRow returns the first row in the set that is at least fromRow.
func (s RowSet) FindNextRow(fromRow uint32) (uint32, bool) {
	for i, mask := int(fromRow/8), byte(0xff>>(fromRow%8)); i < len(s); i, mask = i+1, 0xff {
		if rowBits := s[i] & mask; rowBits != 0 {
			return uint32(i*8 + bits.LeadingZeros8(rowBits)), true
		}
	}
	return 0, false
}

// IterateRows yields the set's rows in ascending order.
func (s RowSet) IterateRows() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for row, found := s.FindNextRow(0); found && yield(row); {
			row, found = s.FindNextRow(row + 1)
		}
	}
}

// IsEmpty reports whether the set has no row.
func (s RowSet) IsEmpty() bool {
	_, found := s.FindNextRow(0)
	return !found
}

// RemoveRow removes row from the set.
func (s RowSet) RemoveRow(row uint32) {
	if s.HasRow(row) {
		s[row/8] &^= 0x80 >> (row % 8)
	}
}

// Subtract returns a new set with the rows that are not in other.
func (s RowSet) Subtract(other RowSet) RowSet {
	difference := RowSet(bytes.Clone(s))
	for i := range min(len(s), len(other)) {
		difference[i] &^= other[i]
	}
	return difference
}

// Intersect returns a new set with the rows that are in both.
func (s RowSet) Intersect(other RowSet) RowSet { return s.Subtract(s.Subtract(other)) }

package snapshot

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"tokenmargin/internal/store/segment"
)

// DeadRowCause is the reason why a row is excluded from totals. Removing all causes restores the row.
type DeadRowCause string

// LiveCause marks a row superseded by another record of the same call under the rules for live records.
const LiveCause DeadRowCause = "0"

const (
	deletionPrefix  = "delete:"
	duplicatePrefix = "source:"
)

// GetImportCause returns the cause for rows that an import replaced, or that are duplicates within it.
func GetImportCause(importID int64) DeadRowCause {
	return DeadRowCause(strconv.FormatInt(importID, 10))
}

// GetDeletionCause returns the cause for rows that the deletion with importID removed.
func GetDeletionCause(importID int64) DeadRowCause { return deletionPrefix + GetImportCause(importID) }

// GetSourceCause returns the cause for a row of source that duplicates a row of retainedSource.
func GetSourceCause(source, retainedSource string) DeadRowCause {
	return DeadRowCause(duplicatePrefix + strconv.Quote(source) + strconv.Quote(retainedSource))
}

func (c DeadRowCause) isDeletion() bool { return strings.HasPrefix(string(c), deletionPrefix) }

// IsSourceDuplicate reports whether c comes from GetSourceCause.
func (c DeadRowCause) IsSourceDuplicate() bool { return strings.HasPrefix(string(c), duplicatePrefix) }

// GetImportID returns the import or deletion whose undo removes c, or APIImportID.
func (c DeadRowCause) GetImportID() int64 {
	id, _ := strconv.ParseInt(strings.TrimPrefix(string(c), deletionPrefix), 10, 64) // Other causes parse as 0.
	return id
}

// RowMarks holds the per-row state that the manifest stores for a segment.
type RowMarks struct {
	// DeadRowsByCause holds the rows that are excluded from totals.
	DeadRowsByCause map[DeadRowCause]segment.RowSet `json:"dead_by,omitempty"`
	// AbsorbingRowsBySource holds, by source, the rows that are counted instead of a duplicate from that source.
	AbsorbingRowsBySource map[string]segment.RowSet `json:"absorbed,omitempty"`

	// DeadRows is the union of DeadRowsByCause.
	DeadRows segment.RowSet `json:"-"`
	// AbsentRows are the dead rows that no longer represent a call. A cross-source duplicate is dead but not absent: a
	// lookup by its id still finds it.
	AbsentRows  segment.RowSet `json:"-"`
	DeletedRows segment.RowSet `json:"-"`
}

// UpdateUnions recomputes the derived row sets and removes empty ones. It must be called after any change to
// DeadRowsByCause.
func (m *RowMarks) UpdateUnions() {
	maps.DeleteFunc(m.DeadRowsByCause, func(_ DeadRowCause, rows segment.RowSet) bool { return rows.IsEmpty() })
	maps.DeleteFunc(m.AbsorbingRowsBySource, func(_ string, rows segment.RowSet) bool { return rows.IsEmpty() })
	m.DeadRows = nil
	m.AbsentRows = nil
	m.DeletedRows = nil
	for cause, rows := range m.DeadRowsByCause {
		m.DeadRows = m.DeadRows.Union(rows)
		if !cause.IsSourceDuplicate() {
			m.AbsentRows = m.AbsentRows.Union(rows)
		}
		if cause.isDeletion() {
			m.DeletedRows = m.DeletedRows.Union(rows)
		}
	}
}

// CloneMarks returns a copy that can be modified while readers use m.
func (m *RowMarks) CloneMarks() RowMarks {
	clone := *m
	clone.DeadRowsByCause = cloneRowSets(m.DeadRowsByCause)
	clone.AbsorbingRowsBySource = cloneRowSets(m.AbsorbingRowsBySource)
	return clone
}

// CopyMarks copies the marks of sourceRow in source to row.
func (m *RowMarks) CopyMarks(row uint32, source *RowMarks, sourceRow uint32) {
	for cause, rows := range source.DeadRowsByCause {
		if rows.HasRow(sourceRow) {
			AddRowToSet(&m.DeadRowsByCause, cause, row)
		}
	}
	for sourceName, rows := range source.AbsorbingRowsBySource {
		if rows.HasRow(sourceRow) {
			AddRowToSet(&m.AbsorbingRowsBySource, sourceName, row)
		}
	}
}

// IsDeadOnlyBy reports whether row has no cause other than causes, ignoring cross-source duplicate causes.
func (m *RowMarks) IsDeadOnlyBy(row uint32, causes ...DeadRowCause) bool {
	for cause, rows := range m.DeadRowsByCause {
		if rows.HasRow(row) && !cause.IsSourceDuplicate() && !slices.Contains(causes, cause) {
			return false
		}
	}
	return true
}

// GetPairedRows returns the rows on either side of a cross-source duplicate pair.
func (m *RowMarks) GetPairedRows() segment.RowSet {
	var pairedRows segment.RowSet
	for cause, rows := range m.DeadRowsByCause {
		if cause.IsSourceDuplicate() {
			pairedRows = pairedRows.Union(rows)
		}
	}
	for _, rows := range m.AbsorbingRowsBySource {
		pairedRows = pairedRows.Union(rows)
	}
	return pairedRows
}

func cloneRowSets[K comparable](sets map[K]segment.RowSet) map[K]segment.RowSet {
	clone := make(map[K]segment.RowSet, len(sets))
	for key, rows := range sets {
		clone[key] = slices.Clone(rows)
	}
	return clone
}

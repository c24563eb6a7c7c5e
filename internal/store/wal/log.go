// Package wal is the write-ahead log of live records: a file with one frame per commit, which costs a quarter of a
// DuckDB transaction, and an in-memory index of its rows. A flush commits the number of the next file.
package wal

import (
	"iter"
	"math"
	"slices"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// Pseudo segment ids for the rows of the WAL and of a Batch during resolution.
const (
	SegmentID        = 0
	PendingSegmentID = math.MaxUint32
)

// Log holds the API rows that are not yet flushed to Parquet, and indexes them by key. It is not safe for concurrent
// use, but the rows and row sets that it returns are never modified.
type Log struct {
	dir    *disk.Dir
	file   *disk.Log
	number int64
	// isLayoutRecorded is true once the manifest records the current field layout for this file.
	isLayoutRecorded bool

	rows     [][]byte
	deadRows segment.RowSet
	traffic  snapshot.TrafficSummary
	columns  usage.FieldSet
	// lastLinkByKey and links form a linked list of entries per key. References are 1-based indexes into links.
	lastLinkByKey map[uint64]uint32
	links         []indexLink
}

type indexLink struct {
	previousLink, row uint32
	check             uint64
}

// GetRows returns the encoded records by row number, including the dead ones.
func (l *Log) GetRows() [][]byte { return l.rows }

// GetDeadRows returns the rows that are excluded from totals.
func (l *Log) GetDeadRows() segment.RowSet { return l.deadRows }

// GetColumns returns the fields that any row has.
func (l *Log) GetColumns() usage.FieldSet { return l.columns }

// AppendRows appends and indexes a batch's rows, except omittedRows. It returns the WAL row number for each row of the
// batch.
func (l *Log) AppendRows(batch *Batch, omittedRows segment.RowSet) []uint32 {
	if l.lastLinkByKey == nil {
		l.lastLinkByKey = map[uint64]uint32{}
	}
	rowNumbers := make([]uint32, len(batch.Rows))
	for row, encoded := range batch.Rows {
		rowNumbers[row] = uint32(len(l.rows))
		if !omittedRows.HasRow(uint32(row)) {
			l.rows = append(l.rows, encoded)
		}
	}
	for _, entry := range batch.Entries {
		if !omittedRows.HasRow(entry.Row) {
			l.links = append(l.links, indexLink{
				previousLink: l.lastLinkByKey[entry.Key],
				row:          rowNumbers[entry.Row],
				check:        entry.CheckBits,
			})
			l.lastLinkByKey[entry.Key] = uint32(len(l.links))
		}
	}
	l.traffic.MergeSummary(batch.traffic)
	l.columns |= batch.columns
	return rowNumbers
}

// MarkDead excludes rows from totals.
func (l *Log) MarkDead(rows []uint32) {
	if len(rows) == 0 {
		return
	}
	l.deadRows = slices.Clone(l.deadRows) // Copy on write: readers still reference the previous set.
	for _, row := range rows {
		l.deadRows.AddRow(row)
	}
}

// FindEntries yields the entries with key, newest first, including those of dead rows.
func (l *Log) FindEntries(key uint64) iter.Seq[index.Entry] {
	return func(yield func(index.Entry) bool) {
		for linkNumber := l.lastLinkByKey[key]; linkNumber != 0; linkNumber = l.links[linkNumber-1].previousLink {
			link := l.links[linkNumber-1]
			if !yield(index.Entry{Key: key, CheckBits: link.check, Segment: SegmentID, Row: link.row}) {
				return
			}
		}
	}
}

// PublishRows copies the current rows to a state that no reader has yet.
func (l *Log) PublishRows(state *snapshot.State) {
	state.WALRecords = slices.Clip(l.rows)
	state.WALDeadRows = l.deadRows
	state.WALTraffic = l.traffic
}

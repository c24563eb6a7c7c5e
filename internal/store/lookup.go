package store

import (
	"errors"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
)

// indexLookup finds the stored rows with a key, taking an uncommitted edit into account.
type indexLookup struct {
	edit        *segmentEdit
	readers     []*index.Reader
	searchHints []int
	entries     []index.Entry
	matches     resolve.StoredMatches
	// isRecorded reports whether an exact duplicate of a row need not be stored.
	isRecorded func(seg *snapshot.Segment, row uint32) bool
	// excludedRows are omitted from all results.
	excludedRows snapshot.RowSets
	// maskingImportIDs, if not nil, collects the imports and deletions whose undo would restore a row with a queried
	// key.
	maskingImportIDs map[int64]bool
}

// findIndexedKeys reports, for each of entries, whether any index run contains its key.
func (l *indexLookup) findIndexedKeys(entries []index.Entry) []bool {
	isIndexed := make([]bool, len(entries))
	for _, reader := range l.readers {
		reader.MarkPresentKeys(entries, isIndexed)
	}
	return isIndexed
}

// resetMatches returns an empty result that the caller may append to. It is valid until the next call.
func (l *indexLookup) resetMatches() *resolve.StoredMatches {
	l.matches = resolve.StoredMatches{
		PresentEntries:  l.matches.PresentEntries[:0],
		RecordedEntries: l.matches.RecordedEntries[:0],
	}
	return &l.matches
}

// findRows returns the stored rows with key. The result is valid until the next call.
func (l *indexLookup) findRows(key uint64) *resolve.StoredMatches {
	matches := l.resetMatches()
	l.entries = l.entries[:0]
	for i, reader := range l.readers {
		l.entries = reader.FindEntries(key, &l.searchHints[i], l.entries)
	}
	for _, entry := range l.entries {
		seg := l.edit.getSegment(entry.Segment)
		if seg == nil || l.excludedRows.HasRow(snapshot.GetEntryLocation(entry)) {
			continue
		}
		// A row marked dead under format 1 rules may be a distinct call, so its duplicate is resolved again.
		isFormat1DeadRow := seg.IDKinds == 0 && seg.DeadRows.HasRow(entry.Row)
		if !isFormat1DeadRow && l.isRecorded(seg, entry.Row) {
			matches.RecordedEntries = append(matches.RecordedEntries, entry)
		}
		if !seg.AbsentRows.HasRow(entry.Row) {
			matches.PresentEntries = append(matches.PresentEntries, entry)
			matches.HasErasedRows = matches.HasErasedRows || seg.HasErasedRows()
		} else if l.maskingImportIDs != nil {
			l.addMaskingImports(seg, entry.Row)
		}
	}
	return matches
}

func (l *indexLookup) addMaskingImports(seg *snapshot.Segment, row uint32) {
	for cause, rows := range seg.DeadRowsByCause {
		if rows.HasRow(row) && cause.GetImportID() != seg.ImportID {
			l.maskingImportIDs[cause.GetImportID()] = true
		}
	}
}

func (l *indexLookup) remapReaders() (err error) {
	for _, reader := range l.readers {
		err = errors.Join(err, reader.RemapFile())
	}
	return err
}

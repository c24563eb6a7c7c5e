package store

import (
	"context"
	"sync/atomic"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// segmentWriter creates temporary segments and allocates their ids. It is safe for concurrent use, and needs no lock of
// the Store.
type segmentWriter struct {
	dir           *disk.Dir
	files         *snapshot.FileSet
	lastSegmentID atomic.Uint32
}

func (w *segmentWriter) newSpool(columns usage.FieldSet) *segmentSpool {
	return &segmentSpool{
		owner:       w,
		columns:     columns | segment.RequiredFields,
		openByMonth: map[calendar.Month]*openSegment{},
		entryBuffer: index.NewSpillBuffer(w.dir),
	}
}

// reserveSegmentIDs makes new segment ids exceed maxSegmentID.
func (w *segmentWriter) reserveSegmentIDs(maxSegmentID uint32) {
	for {
		currentID := w.lastSegmentID.Load()
		if currentID >= maxSegmentID || w.lastSegmentID.CompareAndSwap(currentID, maxSegmentID) {
			return
		}
	}
}

// rewriteSegments copies the rows of sourceSegments that satisfy shouldRetain, including dead rows, to new segments in
// a change. sourceSegments must belong to one import.
func (w *segmentWriter) rewriteSegments(
	ctx context.Context,
	sourceSegments []*snapshot.Segment,
	change *pendingChange,
	shouldRetain func(*snapshot.Segment, uint32, *usage.Record) bool,
) error {
	var columns usage.FieldSet
	for _, seg := range sourceSegments {
		columns |= seg.GetFields()
	}
	spool := w.newSpool(columns)
	defer spool.discardFiles()
	for _, seg := range sourceSegments {
		if err := ctx.Err(); err != nil {
			return err
		}
		err := w.files.ReadRecords(seg, seg.GetAllRows(), func(row uint32, record *usage.Record) error {
			if !shouldRetain(seg, row, record) {
				return nil
			}
			return spool.addWithMarks(record, seg, row)
		})
		if err != nil {
			return err
		}
	}
	firstAddedIndex := len(change.addedSegments)
	err := spool.addToChange(ctx, change)
	for _, seg := range change.addedSegments[firstAddedIndex:] {
		seg.SegmentOrigin = sourceSegments[0].SegmentOrigin
		seg.SyncMetadata = sourceSegments[0].SyncMetadata
	}
	return err
}

// writeErasedCopy copies seg, erasing the rows for which getPseudonym is not empty. It returns nil if nothing changes.
// Row numbers are preserved, including dead rows, so the index and undo remain valid.
func (w *segmentWriter) writeErasedCopy(
	seg *snapshot.Segment,
	pseudonymizer *pseudonymizer,
	getPseudonym func(uint32, *usage.Record) string,
) (*snapshot.Segment, error) {
	file, err := w.dir.CreateTempFile()
	if err != nil {
		return nil, err
	}
	columns := seg.GetFields() | 1<<usage.CustomerID | 1<<usage.Erased
	writer := segment.NewWriter(file, columns)
	isChanged := false
	err = w.files.ReadRecords(seg, seg.GetAllRows(), func(row uint32, record *usage.Record) error {
		if pseudonym := getPseudonym(row, record); pseudonym != "" {
			record.EraseIdentifiers(pseudonym, pseudonymizer.makePseudonym)
			isChanged = true
		}
		return writer.AddRecord(record)
	})
	if err == nil {
		err = writer.Close()
	}
	if err != nil || !isChanged {
		file.Discard()
		return nil, err
	}
	erasedSegment := *seg
	erasedSegment.FileInfo, err = file.FinishWriting(true)
	if err != nil {
		return nil, err
	}
	if erasedSegment.Checksum == seg.Checksum { // An identical copy would have the same name as the file to be deleted.
		w.dir.RemoveBestEffort(erasedSegment.Name)
		return nil, nil
	}
	erasedSegment.Columns = snapshot.ColumnSet(columns)
	return &erasedSegment, nil
}

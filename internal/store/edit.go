package store

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// segmentEdit holds the segments as they will be after one commit. Its owner must hold s.writeMutex. It implements
// RowStore for resolvers that operate on Parquet files.
type segmentEdit struct {
	store *Store
	// baselineSegments holds the segments as already reflected in the subscribers' change logs.
	baselineSegments map[uint32]*snapshot.Segment
	// changedSegments holds modified copies, and the segments that are not yet in the change logs.
	changedSegments map[uint32]*snapshot.Segment
	droppedIDs      map[uint32]bool

	// mergedSpool receives merged rows. Its segments get mergedOrigin as their origin.
	mergedSpool  *segmentSpool
	mergedOrigin snapshot.SegmentOrigin
}

func (s *Store) newEdit() *segmentEdit {
	return &segmentEdit{store: s, baselineSegments: s.getState().Segments}
}

// getSegment returns nil if segmentID is dropped or unknown.
func (e *segmentEdit) getSegment(segmentID uint32) *snapshot.Segment {
	if e.droppedIDs[segmentID] {
		return nil
	}
	return cmp.Or(e.changedSegments[segmentID], e.baselineSegments[segmentID])
}

// listSegments returns the segments in order of id.
func (e *segmentEdit) listSegments() []*snapshot.Segment {
	segmentByID := maps.Clone(e.baselineSegments)
	maps.Copy(segmentByID, e.changedSegments)
	maps.DeleteFunc(segmentByID, func(segmentID uint32, _ *snapshot.Segment) bool { return e.droppedIDs[segmentID] })
	return (&snapshot.State{Segments: segmentByID}).ListSegments()
}

// addSegment adds a segment that is not visible to readers and can be modified in place.
func (e *segmentEdit) addSegment(seg *snapshot.Segment) {
	if e.changedSegments == nil {
		e.changedSegments = map[uint32]*snapshot.Segment{}
	}
	e.changedSegments[seg.ID] = seg
}

// addFlushedSegment is like addSegment, for rows that the change logs already received as WAL records.
func (e *segmentEdit) addFlushedSegment(seg *snapshot.Segment) {
	baselineSegment := *seg
	baselineSegment.RowMarks = seg.CloneMarks()
	e.baselineSegments = maps.Clone(e.baselineSegments)
	e.baselineSegments[seg.ID] = &baselineSegment
	e.addSegment(seg)
}

// getMutableSegment returns a segment whose marks may be modified. The caller must then call updateUnions.
func (e *segmentEdit) getMutableSegment(segmentID uint32) *snapshot.Segment {
	if e.changedSegments[segmentID] == nil {
		segmentCopy := *e.baselineSegments[segmentID]
		segmentCopy.RowMarks = segmentCopy.CloneMarks()
		e.addSegment(&segmentCopy)
	}
	return e.changedSegments[segmentID]
}

func (e *segmentEdit) markDead(sets snapshot.RowSets, cause snapshot.DeadRowCause) {
	for segmentID, rows := range sets {
		seg := e.getMutableSegment(segmentID)
		if seg.DeadRowsByCause == nil {
			seg.DeadRowsByCause = map[snapshot.DeadRowCause]segment.RowSet{}
		}
		seg.DeadRowsByCause[cause] = seg.DeadRowsByCause[cause].Union(rows)
		seg.UpdateUnions()
	}
}

func (e *segmentEdit) clearCause(sets snapshot.RowSets, cause snapshot.DeadRowCause) {
	for segmentID, rows := range sets {
		if !e.getSegment(segmentID).DeadRowsByCause[cause].Intersect(rows).IsEmpty() {
			seg := e.getMutableSegment(segmentID)
			seg.DeadRowsByCause[cause] = seg.DeadRowsByCause[cause].Subtract(rows)
			seg.UpdateUnions()
		}
	}
}

// dropSegment removes a segment when the edit is staged.
func (e *segmentEdit) dropSegment(segmentID uint32) {
	if e.droppedIDs == nil {
		e.droppedIDs = map[uint32]bool{}
	}
	e.droppedIDs[segmentID] = true
}

func (e *segmentEdit) ReadRows(segmentID uint32, rows segment.RowSet, visit func(uint32, *usage.Record) error) error {
	return e.store.files.ReadRecords(e.getSegment(segmentID), rows, visit)
}

func (e *segmentEdit) GetOrigin(segmentID uint32) snapshot.SegmentOrigin {
	return e.getSegment(segmentID).SegmentOrigin
}

func (e *segmentEdit) AppendMerged(record *usage.Record) (snapshot.RowLocation, error) {
	if e.mergedSpool == nil {
		e.mergedSpool = e.store.segmentWriter.newSpool(record.GetFields())
	}
	err := e.mergedSpool.AddRecord(record)
	if err != nil {
		return snapshot.RowLocation{}, err
	}
	return e.mergedSpool.getLastLocation(), nil
}

func (e *segmentEdit) FlushMerged() error {
	if e.mergedSpool == nil {
		return nil
	}
	err := e.mergedSpool.finishSegments()
	for _, seg := range e.mergedSpool.segments {
		seg.SegmentOrigin = e.mergedOrigin
		e.addSegment(seg)
	}
	return err
}

// addMergedSegments adds the merged rows' segments and their index run to a change.
func (e *segmentEdit) addMergedSegments(ctx context.Context, change *pendingChange) error {
	if e.mergedSpool == nil {
		return nil
	}
	return e.mergedSpool.addToChange(ctx, change)
}

// discardMergedRows removes the merged segments that were not added to a change.
func (e *segmentEdit) discardMergedRows() {
	if e.mergedSpool != nil {
		e.mergedSpool.discardFiles()
	}
}

// stageChanges adds the modified and dropped segments to a change, and the retracted and restored rows to its change
// log.
func (e *segmentEdit) stageChanges(change *pendingChange) error {
	committedSegments := e.store.getState().Segments
	for segmentID := range e.droppedIDs {
		change.droppedSegments = append(change.droppedSegments, committedSegments[segmentID])
		change.changeLog.needsReset = true
	}
	for _, segmentID := range slices.Sorted(maps.Keys(e.changedSegments)) {
		baselineSegment := e.baselineSegments[segmentID]
		updatedSegment := e.changedSegments[segmentID]
		if baselineSegment == nil || e.droppedIDs[segmentID] {
			continue
		}
		if committedSegments[segmentID] != nil {
			change.updatedSegments = append(change.updatedSegments, updatedSegment)
		}
		err := e.appendToChangeLog(
			&change.changeLog,
			&change.changeLog.retractedRecords,
			updatedSegment,
			updatedSegment.DeadRows.Subtract(baselineSegment.DeadRows),
		)
		if err != nil {
			return err
		}
		err = e.appendToChangeLog(
			&change.changeLog,
			&change.changeLog.records,
			updatedSegment,
			baselineSegment.DeadRows.Subtract(updatedSegment.DeadRows),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

// appendToChangeLog appends rows of seg to records, which points to the change log's records or retractedRecords.
func (e *segmentEdit) appendToChangeLog(
	log *changeLog,
	records *[][]byte,
	seg *snapshot.Segment,
	rows segment.RowSet,
) error {
	log.needsReset = log.needsReset || len(*records)+rows.Len() > maxChangeLogRows/16
	if log.needsReset {
		return nil
	}
	return e.store.files.ReadRecords(seg, rows, func(_ uint32, record *usage.Record) error {
		*records = append(*records, record.AppendEncoded(nil))
		return nil
	})
}

package store

import (
	"context"
	"slices"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// liveRowReplay re-resolves the live rows that share a key with rows that an undo or deletion removed or restored. A
// live record superseded by a removed row is counted again, and one that duplicates a restored row becomes dead.
type liveRowReplay struct {
	store                     *Store
	edit                      *segmentEdit
	removedRows, restoredRows snapshot.RowSets
	// affectedRows are the live rows to re-resolve. supersededFileRows are the file rows that live rows had
	// superseded.
	affectedRows, supersededFileRows snapshot.RowSets
}

// replayLiveRows completes an edit in which removedRows have been marked dead and restoredRows unmarked. It adds any
// merged rows to the change.
func (e *segmentEdit) replayLiveRows(
	ctx context.Context,
	removedRows, restoredRows snapshot.RowSets,
	change *pendingChange,
) error {
	defer e.discardMergedRows()
	segments := e.listSegments()
	hasLiveRows := slices.ContainsFunc(segments, func(seg *snapshot.Segment) bool { return seg.IsLive() })
	if !hasLiveRows || len(removedRows)+len(restoredRows) == 0 {
		return e.matchSources(ctx, nil, change)
	}
	replay := &liveRowReplay{store: e.store, edit: e, removedRows: removedRows, restoredRows: restoredRows}
	// newLookup also rebuilds a corrupt index.
	lookup, err := e.store.identityIndex.newLookup(ctx, e, func(*snapshot.Segment, uint32) bool { return false })
	if err != nil {
		return err
	}
	if err := replay.findAffectedRows(ctx); err != nil {
		return err
	}
	// A span has two keys, so a second pass finds the rows that share its other key.
	if len(replay.affectedRows) > 0 && slices.ContainsFunc(segments, func(seg *snapshot.Segment) bool {
		return seg.GetFields().HasField(usage.Span)
	}) {
		if err := replay.findAffectedRows(ctx); err != nil {
			return err
		}
	}
	if err := replay.resolveAffectedRows(ctx, lookup); err != nil {
		return err
	}
	var activatedRows snapshot.RowSets
	for _, seg := range e.listSegments() {
		if baselineSegment := e.baselineSegments[seg.ID]; baselineSegment == nil {
			activatedRows.AddRows(seg.ID, seg.GetActiveRows())
		} else {
			activatedRows.AddRows(seg.ID, baselineSegment.DeadRows.Subtract(seg.DeadRows))
		}
	}
	if err := e.matchSources(ctx, activatedRows, change); err != nil {
		return err
	}
	return e.addMergedSegments(ctx, change)
}

// findAffectedRows scans the index, which is much cheaper than reading the changed rows.
func (r *liveRowReplay) findAffectedRows(ctx context.Context) error {
	var sources []index.EntrySource
	for _, run := range r.store.getState().Runs {
		source, err := index.NewRunSource(r.store.dir, run)
		if err != nil {
			return err
		}
		sources = append(sources, source)
	}
	isChanged := func(entry index.Entry) bool {
		location := snapshot.GetEntryLocation(entry)
		return r.removedRows.HasRow(location) || r.restoredRows.HasRow(location) || r.affectedRows.HasRow(location)
	}
	return index.VisitSorted(ctx, sources, func(sortedEntries []index.Entry) error {
		return resolve.VisitKeyGroups(sortedEntries, func(entries []index.Entry) error {
			if len(entries) > 1 && slices.ContainsFunc(entries, isChanged) {
				for _, entry := range entries {
					r.addIfAffected(snapshot.GetEntryLocation(entry))
				}
			}
			return nil
		})
	})
}

func (r *liveRowReplay) addIfAffected(location snapshot.RowLocation) {
	seg := r.edit.getSegment(location.SegmentID)
	switch {
	case seg == nil || r.restoredRows.HasRow(location) || !seg.IsDeadOnlyBy(location.Row, snapshot.LiveCause):
	case seg.IsLive():
		r.affectedRows.AddRow(location)
	case seg.AbsentRows.HasRow(location.Row):
		r.supersededFileRows.AddRow(location)
	}
}

func (r *liveRowReplay) resolveAffectedRows(ctx context.Context, lookup *indexLookup) error {
	entryBuffer := index.NewSpillBuffer(r.store.dir)
	defer entryBuffer.Discard()
	resolver := &resolve.Resolver{
		IsLive:        true,
		CostEvaluator: r.store.options.CostEvaluator,
		Dir:           r.store.dir,
		Rows:          r.edit,
	}
	var mergedRows snapshot.RowSets
	for segmentID, rows := range r.affectedRows {
		err := r.edit.ReadRows(segmentID, rows, func(row uint32, record *usage.Record) error {
			location := snapshot.RowLocation{SegmentID: segmentID, Row: row}
			if record.HasField(usage.Merged) { // A merged row may contain values from a removed row.
				mergedRows.AddRow(location)
				return nil
			}
			if record.HasField(usage.ResponsePart) {
				resolver.PartRows.AddRow(location)
			}
			return addIndexEntries(entryBuffer, record, record.ComputeFingerprint(), location)
		})
		if err != nil {
			return err
		}
	}
	r.edit.clearCause(r.affectedRows, snapshot.LiveCause)
	r.edit.clearCause(r.supersededFileRows, snapshot.LiveCause)
	lookup.excludedRows = r.affectedRows
	err := index.VisitSorted(ctx, []index.EntrySource{entryBuffer}, func(sortedEntries []index.Entry) error {
		return resolve.VisitKeyGroups(sortedEntries, func(incoming []index.Entry) error {
			return resolver.AddKey(ctx, incoming, lookup.findRows(incoming[0].Key))
		})
	})
	if err != nil {
		return err
	}
	if err := resolver.ResolvePendingGroups(ctx); err != nil {
		return err
	}
	for _, deadRows := range []snapshot.RowSets{
		mergedRows,
		resolver.DiscardedRows,
		resolver.ShadowedRows,
		resolver.SupersededRows,
	} {
		r.edit.markDead(deadRows, snapshot.LiveCause)
	}
	return nil
}

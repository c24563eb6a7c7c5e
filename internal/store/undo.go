package store

import (
	"context"
	"slices"

	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
)

// undoUsage adds the reversal of a usage import or a deletion to a change.
func (s *Store) undoUsage(ctx context.Context, record *Import, change *pendingChange) error {
	if err := s.flushWAL(ctx); err != nil { // Flush so that live duplicates of the import's rows are in the index.
		return err
	}
	if err := s.releaseDependencies(ctx, record, change); err != nil {
		return err
	}
	edit := s.newEdit()
	var removedRows, restoredRows snapshot.RowSets
	for _, seg := range edit.listSegments() {
		if seg.ImportID == record.ID {
			removedRows.AddRows(seg.ID, seg.GetAllRows())
			continue
		}
		for _, undoneCause := range []snapshot.DeadRowCause{
			snapshot.GetImportCause(record.ID),
			snapshot.GetDeletionCause(record.ID),
		} {
			if rows := seg.DeadRowsByCause[undoneCause]; rows != nil {
				edit.clearCause(snapshot.RowSets{seg.ID: rows}, undoneCause)
				restoredRows.AddRows(seg.ID, rows.Subtract(edit.getSegment(seg.ID).AbsentRows))
			}
		}
	}
	edit.markDead(removedRows, snapshot.GetDeletionCause(record.ID))
	if err := edit.replayLiveRows(ctx, removedRows, restoredRows, change); err != nil {
		return err
	}
	for segmentID := range removedRows {
		edit.dropSegment(segmentID)
	}
	change.changeLog.needsReset = true
	return edit.stageChanges(change)
}

// releaseDependencies rejects the undo if a later import depends on record, and otherwise removes record from other
// imports' DependentImportIDs.
func (s *Store) releaseDependencies(ctx context.Context, record *Import, change *pendingChange) error {
	if len(record.DependentImportIDs) > 0 && slices.Max(record.DependentImportIDs) != snapshot.APIImportID {
		return s.rejectUndo(ctx, record, slices.Max(record.DependentImportIDs))
	}
	if len(record.DependentImportIDs) > 0 {
		record.Notes = append(
			record.Notes,
			"Some of its requests were also sent live to a version that kept no copy of a repeat. Those are gone with it.",
		)
	}
	imports, err := s.ListImports(ctx)
	for _, otherImport := range imports {
		if i := slices.Index(otherImport.DependentImportIDs, record.ID); i >= 0 {
			otherImport.DependentImportIDs = slices.Delete(otherImport.DependentImportIDs, i, i+1)
			change.entries = append(change.entries, manifest.Entry{
				Kind:  kindImport,
				Key:   manifest.FormatNumericKey(otherImport.ID),
				Value: otherImport,
			})
		}
	}
	return err
}

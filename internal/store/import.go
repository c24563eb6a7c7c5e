package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// maxImportRows ensures that one import fits in one index run.
const maxImportRows = 250_000_000

// ImportOptions configures Batch.ImportRecords.
type ImportOptions struct {
	// OverlapPolicy resolves the import's overlap conflicts.
	OverlapPolicy resolve.OverlapPolicy
	// InputHash, if set, is a hash of the input's bytes.
	InputHash string
	// FileDigests maps each file's content hash to its FormatRecordDigest value, if the import has several files.
	FileDigests map[string]string
	// Zone is the workspace time zone. Nil means UTC.
	Zone *time.Location
	// DryRun computes the counts without storing anything.
	DryRun bool
	// Observer, if set, receives the rollup of the rows that the import adds.
	Observer *RollupObserver
	// Resync, if set, makes the batch replace previously synced aggregates.
	Resync *ResyncOptions
}

// ImportRecords stores the batch as one undoable import, and sets the id, the period and the accepted, duplicate and
// replaced counts of record.
func (b *Batch) ImportRecords(ctx context.Context, record *Import, options ImportOptions) error {
	store := b.store
	if err := b.finishSegments(ctx); err != nil {
		return err
	}
	defer store.files.PinFiles()()
	var change pendingChange
	defer func() {
		for _, seg := range change.addedSegments {
			store.files.RemoveTemporaryFile(seg.FileInfo)
		}
		for _, run := range change.addedRuns {
			store.files.RemoveTemporaryFile(run.FileInfo)
		}
	}()
	if err := b.commitImport(ctx, record, options, &change); err != nil || options.Observer == nil {
		return err
	}
	importSegments := slices.DeleteFunc(slices.Clone(change.addedSegments), func(seg *snapshot.Segment) bool {
		return seg.ImportID != record.ID
	})
	options.Observer.Err = store.Reader.RollUpSegments(
		ctx,
		importSegments,
		options.Observer.Boundaries,
		options.Observer.Consumer,
	)
	return nil
}

// RollupObserver receives an import's rollup. A rollup error is stored in Err and does not fail the import.
type RollupObserver struct {
	Boundaries snapshot.RollupBoundaries
	Consumer   query.BucketConsumer
	Err        error
}

// batchImporter holds the state of one import while s.writeMutex is held.
type batchImporter struct {
	*resolve.Resolver
	store  *Store
	edit   *segmentEdit
	record *Import
	change *pendingChange
	// segments hold the input's rows, excluding merged rows.
	segments []*snapshot.Segment
	traffic  snapshot.TrafficSummary
	// requiredImportIDs are the imports whose undo would invalidate this import's resolution.
	requiredImportIDs map[int64]bool
	// isSimilarityCheckDisabled is true if a file is imported again to count the rows that were classified as
	// duplicates.
	isSimilarityCheckDisabled bool
	// replacedCount is the number of records superseded in earlier imports of the same bytes.
	replacedCount int64
}

func (b *Batch) commitImport(ctx context.Context, record *Import, options ImportOptions, change *pendingChange) error {
	store := b.store
	unlock, err := store.lockAndFlushWAL(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	record.ID, err = store.getNextImportID(ctx)
	if err != nil {
		return err
	}
	importer, err := b.newImporter(record, options, change)
	if err != nil {
		return err
	}
	defer importer.edit.discardMergedRows()
	if err := importer.resolveRows(ctx, b, options); err != nil {
		return err
	}
	if err := importer.applyResolution(ctx); err != nil {
		return err
	}
	if options.Resync != nil {
		err = options.Resync.validateSegments(
			change.addedSegments,
			store.getState().ListSegments(),
			options.OverlapPolicy,
		)
	} else if options.OverlapPolicy != resolve.KeepBoth {
		err = store.rejectSyncedDays(change.addedSegments, record)
	}
	if err != nil || options.DryRun {
		return err
	}
	if err := errors.Join(importer.edit.stageChanges(change), importer.recordDependencies(ctx)); err != nil {
		return err
	}
	if options.Resync == nil {
		change.changeLog.segments = slices.Clone(change.addedSegments)
	} else if err := store.replaceAggregates(ctx, options.Resync, record, change); err != nil {
		return err
	}
	change.entries = append(change.entries, manifest.Entry{
		Kind:  kindImport,
		Key:   manifest.FormatNumericKey(record.ID),
		Value: record,
	})
	if err := ctx.Err(); err != nil {
		return err
	}
	return store.commitChange(change)
}

// newImporter adds the batch's segments to the change and to a new edit.
func (b *Batch) newImporter(record *Import, options ImportOptions, change *pendingChange) (*batchImporter, error) {
	edit := b.store.newEdit()
	importer := &batchImporter{
		store:             b.store,
		edit:              edit,
		record:            record,
		change:            change,
		requiredImportIDs: map[int64]bool{},
	}
	importer.Resolver = &resolve.Resolver{
		Rules: b.getRules(options.OverlapPolicy),
		Dir:   b.store.dir,
		Rows:  edit,
	}
	importer.Zone = options.Zone
	var periodDetector periodDetector
	for _, shard := range b.shards {
		importer.segments = append(importer.segments, shard.spool.segments...)
		periodDetector.mergeDetector(&shard.spool.periodDetector)
	}
	edit.mergedOrigin = snapshot.SegmentOrigin{
		ImportID:          record.ID,
		IsLargeBatch:      importer.IsLive,
		IsDistinct:        options.OverlapPolicy == resolve.KeepBoth,
		AggregationPeriod: periodDetector.getPeriod(importer.Zone),
	}
	isPeriodKnown := periodDetector.isPeriodKnown(importer.Zone)
	importer.HasSamePeriod = func(segmentID uint32) bool {
		seg := edit.getSegment(segmentID)
		return !isPeriodKnown || seg.IDKinds == 0 || seg.AggregationPeriod == noAggregationPeriod ||
			arePeriodsCompatible(seg.AggregationPeriod, edit.mergedOrigin.AggregationPeriod)
	}
	var rowCount int64
	for _, seg := range importer.segments {
		seg.SegmentOrigin = edit.mergedOrigin
		edit.addSegment(seg)
		importer.traffic.MergeSummary(seg.TrafficSummary)
		importer.PartRows.AddRows(seg.ID, seg.PartRows)
		rowCount += int64(seg.RowCount)
	}
	change.addedSegments = slices.Clone(importer.segments)
	if rowCount > maxImportRows {
		return nil, usererror.Newf(
			"%s holds %d requests and one import takes up to %d; split it",
			record.Name,
			rowCount,
			maxImportRows,
		)
	}
	if rowCount > 0 {
		record.FirstTimestamp, record.LastTimestamp = importer.traffic.GetPeriod()
	}
	return importer, nil
}

// resolveRows computes the resolution, or returns an OverlapConflictError.
func (i *batchImporter) resolveRows(ctx context.Context, batch *Batch, options ImportOptions) error {
	i.record.Digest = batch.getDigest(options)
	if err := i.resolveSameInput(ctx); err != nil {
		return err
	}
	if err := i.resolveKeys(ctx, batch); err != nil {
		return usererror.AddLocation(i.record.Name, err)
	}
	hasUnresolvedRows := slices.ContainsFunc(i.listImportSegments(), func(seg *snapshot.Segment) bool {
		return !i.getUnresolvedRows(seg).IsEmpty()
	})
	if hasUnresolvedRows && !i.IsLive && !i.isSimilarityCheckDisabled && options.Resync == nil {
		if err := i.resolveSimilarRows(ctx); err != nil {
			return err
		}
		if err := i.resolveOverlappingAggregates(ctx); err != nil {
			return err
		}
	}
	getLabel := func(importID int64) (string, error) { return i.store.getImportLabel(ctx, importID, i.record.ID) }
	if err := i.BuildConflictError(i.record.Name, getLabel); err != nil {
		return err
	}
	i.record.Notes = append(i.record.Notes, i.FormatNotes()...)
	return nil
}

// resolveKeys indexes the new segments and, in the same pass, resolves rows that share a key with other incoming or
// stored rows.
func (i *batchImporter) resolveKeys(ctx context.Context, batch *Batch) error {
	lookup, err := i.store.identityIndex.newLookup(ctx, i.edit, i.isRecorded)
	if err != nil {
		return err
	}
	if !i.IsLive {
		lookup.maskingImportIDs = i.requiredImportIDs
	}
	var entryBuffers []index.EntrySource
	for _, shard := range batch.shards {
		entryBuffers = append(entryBuffers, shard.spool.entryBuffer)
	}
	entriesSinceRemap := 0
	run, err := index.BuildRun(
		ctx,
		i.Dir,
		getIndexSpans(i.segments),
		entryBuffers,
		func(sortedEntries []index.Entry) error {
			err := resolve.VisitKeyGroups(sortedEntries, func(incoming []index.Entry) error {
				// resolveSimilarRows compares these rows at file level instead.
				if !i.IsLive && incoming[0].GetKind() == index.ContentKey {
					return i.AddKey(ctx, incoming, lookup.resetMatches())
				}
				return i.AddKey(ctx, incoming, lookup.findRows(incoming[0].Key))
			})
			entriesSinceRemap += len(sortedEntries)
			if err != nil || entriesSinceRemap < 100_000 {
				return err
			}
			entriesSinceRemap = 0
			return lookup.remapReaders()
		},
	)
	if err != nil {
		return err
	}
	i.change.addedRuns = append(i.change.addedRuns, run)
	return i.ResolvePendingGroups(ctx)
}

// isRecorded reports whether an exact duplicate of row need not be stored. For a live batch, this holds for live rows.
// For a file, it holds for rows superseded within their own import or by a live row, as the duplicate would also be.
func (i *batchImporter) isRecorded(seg *snapshot.Segment, row uint32) bool {
	if i.IsLive {
		return seg.IsLive() && !seg.DeletedRows.HasRow(row) &&
			!seg.DeadRowsByCause[snapshot.GetImportCause(i.record.ID)].HasRow(row)
	}
	return seg.AbsentRows.HasRow(row) &&
		seg.IsDeadOnlyBy(row, snapshot.LiveCause, snapshot.GetImportCause(seg.ImportID))
}

// listImportSegments returns the segments of the input and of its merged rows.
func (i *batchImporter) listImportSegments() []*snapshot.Segment {
	return slices.DeleteFunc(
		i.edit.listSegments(),
		func(seg *snapshot.Segment) bool { return seg.ImportID != i.record.ID },
	)
}

// applyResolution marks the dead rows, counts the records, and finalises the change's new files.
func (i *batchImporter) applyResolution(ctx context.Context) error {
	importCause := snapshot.GetImportCause(i.record.ID)
	i.edit.markDead(i.DiscardedRows, importCause)
	i.edit.markDead(i.SupersededRows, importCause)
	if err := i.markShadowedRows(ctx); err != nil {
		return err
	}
	var recordCount, countedRowCount, replacingRowCount int64
	for _, seg := range i.segments {
		recordCount += int64(int(seg.RowCount) - seg.PartRows.Len())
	}
	for _, seg := range i.listImportSegments() {
		activeRows := seg.GetActiveRows().Subtract(seg.PartRows)
		countedRowCount += int64(activeRows.Len())
		replacingRowCount += int64(activeRows.Intersect(i.ReplacementRows[seg.ID]).Len())
	}
	i.record.countRecords(recordCount, countedRowCount, min(countedRowCount, replacingRowCount+i.replacedCount))
	if err := i.dropDiscardedRows(ctx); err != nil {
		return err
	}
	return i.edit.addMergedSegments(ctx, i.change)
}

// markShadowedRows marks the shadowed incoming rows as dead, and then the cross-source duplicates.
func (i *batchImporter) markShadowedRows(ctx context.Context) error {
	if !i.IsLive {
		importCause := snapshot.GetImportCause(i.record.ID)
		i.edit.markDead(i.ShadowedRows, importCause)
		return i.edit.supersedePartners(ctx, importCause, i.change)
	}
	i.edit.markDead(i.ShadowedRows, snapshot.LiveCause)
	var activeRows snapshot.RowSets
	for _, seg := range i.listImportSegments() {
		activeRows.AddRows(seg.ID, seg.GetActiveRows())
	}
	return i.edit.matchSources(ctx, activeRows, i.change)
}

// dropDiscardedRows rewrites new segments in which over a quarter of the rows are exact duplicates, so that
// overlapping exports do not fill the disk. It also rewrites those whose duplicates could contain erased identifiers.
func (i *batchImporter) dropDiscardedRows(ctx context.Context) error {
	change := i.change
	hasErasedRows := false
	for id := range i.RequiredSegmentIDs {
		hasErasedRows = hasErasedRows || i.edit.getSegment(id).HasErasedRows()
	}
	var segmentsToRewrite []*snapshot.Segment
	change.addedSegments = nil
	for _, seg := range i.segments {
		switch discardedCount := i.DiscardedRows[seg.ID].Len(); {
		case discardedCount == int(seg.RowCount):
		case discardedCount > int(seg.RowCount)/4 || discardedCount > 0 && hasErasedRows:
			segmentsToRewrite = append(segmentsToRewrite, seg)
		default:
			change.addedSegments = append(change.addedSegments, seg)
		}
	}
	if len(change.addedSegments) == 0 {
		i.store.files.RemoveTemporaryFile(change.addedRuns[0].FileInfo)
		change.addedRuns = nil
	}
	return i.store.segmentWriter.rewriteSegments(
		ctx,
		segmentsToRewrite,
		change,
		func(seg *snapshot.Segment, row uint32, _ *usage.Record) bool {
			return !i.DiscardedRows[seg.ID].HasRow(row)
		},
	)
}

// recordDependencies prevents the imports that this one depends on from being undone first. A live batch stores its
// own copies of a file's rows, so it never depends on a file import.
func (i *batchImporter) recordDependencies(ctx context.Context) error {
	for id := range i.RequiredSegmentIDs {
		if seg := i.edit.getSegment(id); seg.IsLive() || !i.IsLive {
			i.requiredImportIDs[seg.ImportID] = true
		}
	}
	delete(i.requiredImportIDs, snapshot.APIImportID)
	delete(i.requiredImportIDs, i.record.ID)
	for id := range i.requiredImportIDs {
		requiredImport, err := i.store.GetImport(ctx, id)
		if err != nil {
			return err
		}
		requiredImport.DependentImportIDs = append(requiredImport.DependentImportIDs, i.record.ID)
		i.change.entries = append(i.change.entries, manifest.Entry{
			Kind:  kindImport,
			Key:   manifest.FormatNumericKey(id),
			Value: requiredImport,
		})
	}
	return nil
}

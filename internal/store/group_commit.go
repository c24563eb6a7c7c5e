package store

import (
	"context"
	"slices"
	"sync"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/store/wal"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// maxWALBytes is the WAL size that triggers a flush before Options.FlushRowCount is reached.
const maxWALBytes = 64 << 20

// pendingWrite is a small batch queued for a group commit.
type pendingWrite struct {
	wal.Batch
	rules  resolve.Rules
	result BatchResult
	err    error
	// leaderSignal receives true if this write's goroutine must commit the whole queue, and false once the write has
	// been processed.
	leaderSignal chan bool
}

// BatchResult is the outcome of CommitBatch.
type BatchResult struct {
	ImportCounts
	Notes []string
}

// CommitBatch durably stores a live batch for which IsSmall is true. Concurrent batches share one group commit.
func (b *Batch) CommitBatch(overlapPolicy resolve.OverlapPolicy) (BatchResult, error) {
	write := &pendingWrite{
		Batch:        b.parseLiveRecords(),
		rules:        b.getRules(overlapPolicy),
		leaderSignal: make(chan bool, 1),
	}
	if len(write.Rows) == 0 {
		return BatchResult{}, nil
	}
	b.store.groupCommitter.submitWrite(write)
	return write.result, write.err
}

// groupCommitter commits the small batches of concurrent callers with one sync of the WAL.
type groupCommitter struct {
	store      *Store
	queueMutex sync.Mutex
	writeQueue []*pendingWrite
}

// submitWrite returns once write has its result. The caller at the head of the queue commits the whole queue.
func (g *groupCommitter) submitWrite(write *pendingWrite) {
	g.queueMutex.Lock()
	g.writeQueue = append(g.writeQueue, write)
	if len(g.writeQueue) == 1 {
		write.leaderSignal <- true
	}
	g.queueMutex.Unlock()
	if <-write.leaderSignal {
		g.commitWriteQueue()
	}
}

func (g *groupCommitter) commitWriteQueue() {
	g.store.writeMutex.Lock()
	g.queueMutex.Lock()
	writes := g.writeQueue
	g.queueMutex.Unlock()

	// Use no caller's context: one cancellation must not abort the other writes.
	err := g.commitWrites(context.Background(), writes)
	if err == nil {
		g.store.startFlushStep()
	}
	g.store.writeMutex.Unlock()

	for _, write := range writes {
		if err != nil {
			write.err = err
			write.result = BatchResult{}
		}
		write.leaderSignal <- false
	}
	// Wake the next leader last, so that it is scheduled first and its sync overlaps with sending the responses.
	g.queueMutex.Lock()
	g.writeQueue = slices.Clone(g.writeQueue[len(writes):])
	if len(g.writeQueue) > 0 {
		g.writeQueue[0].leaderSignal <- true
	}
	g.queueMutex.Unlock()
}

func (g *groupCommitter) commitWrites(ctx context.Context, writes []*pendingWrite) error {
	if err := g.store.ensureWritable(); err != nil {
		return err
	}
	change := &pendingChange{}
	// Rows recovered after a crash may have another version's layout, so flush them first.
	if !g.store.wal.IsLayoutRecorded() || len(g.store.wal.GetRows()) >= g.store.options.FlushRowCount ||
		g.store.wal.GetFileSize() >= maxWALBytes {
		if err := g.store.flushWAL(ctx); err != nil {
			// On a full disk, recovery makes later batches fail without another flush attempt.
			return g.store.recoverFromFailure(err)
		}
	}
	edit := g.store.newEdit()
	lookup, err := g.store.identityIndex.newLookup(ctx, edit, func(seg *snapshot.Segment, row uint32) bool {
		return seg.ImportID == snapshot.APIImportID && !seg.DeletedRows.HasRow(row)
	})
	if err != nil {
		return err
	}
	logFrame := &wal.Frame{}
	firstRow := len(g.store.wal.GetRows())
	for _, write := range writes {
		err := g.resolveWrite(ctx, write, lookup, logFrame)
		if usererror.IsUserError(err) { // The rejected write has modified nothing, so continue with the others.
			write.err = err
		} else if err != nil {
			return g.store.recoverFromFailure(err)
		}
	}
	addedRecords := g.store.wal.GetRows()[firstRow:]
	if len(addedRecords) == 0 { // All records were retries.
		return nil
	}
	if err := edit.stageChanges(change); err != nil {
		return g.store.recoverFromFailure(err)
	}
	logFrame.Records = addedRecords
	change.frame = logFrame
	change.changeLog.records = addedRecords
	for _, deadRow := range logFrame.DeadRows {
		change.changeLog.retractedRecords = append(change.changeLog.retractedRecords, g.store.wal.GetRows()[deadRow])
	}
	if !g.store.wal.IsLayoutRecorded() {
		change.entries = append(change.entries, manifest.Entry{Kind: kindWAL, Value: g.store.wal.RecordLayout()})
	}
	return g.store.commitChange(change)
}

// pendingWriteRows implements RowStore for one pendingWrite.
type pendingWriteRows struct {
	*segmentEdit
	write *pendingWrite
}

func (r pendingWriteRows) ReadRows(
	segmentID uint32,
	rows segment.RowSet,
	visit func(uint32, *usage.Record) error,
) error {
	switch segmentID {
	case wal.PendingSegmentID:
		return wal.ReadEncodedRows(r.write.Rows, rows, visit)
	case wal.SegmentID:
		return wal.ReadEncodedRows(r.store.wal.GetRows(), rows, visit)
	}
	return r.segmentEdit.ReadRows(segmentID, rows, visit)
}

func (r pendingWriteRows) GetOrigin(segmentID uint32) snapshot.SegmentOrigin {
	if segmentID == wal.PendingSegmentID || segmentID == wal.SegmentID {
		return snapshot.SegmentOrigin{ImportID: snapshot.APIImportID}
	}
	return r.segmentEdit.GetOrigin(segmentID)
}

func (r pendingWriteRows) AppendMerged(record *usage.Record) (snapshot.RowLocation, error) {
	r.write.AddRecord(record, record.AppendEncoded(nil))
	return snapshot.RowLocation{SegmentID: wal.PendingSegmentID, Row: uint32(len(r.write.Rows) - 1)}, nil
}

// resolveWrite adds a pending write's rows to the in-memory WAL and its dead rows to logFrame, and marks the Parquet
// rows that it supersedes in the lookup's edit.
func (g *groupCommitter) resolveWrite(
	ctx context.Context,
	write *pendingWrite,
	lookup *indexLookup,
	logFrame *wal.Frame,
) error {
	resolver := &resolve.Resolver{
		Rules: write.rules,
		Dir:   g.store.dir,
		Rows:  pendingWriteRows{segmentEdit: lookup.edit, write: write},
	}
	resolver.PartRows.AddRows(wal.PendingSegmentID, write.PartRows)
	recordCount := int64(len(write.Rows) - write.PartRows.Len())
	isIndexed := lookup.findIndexedKeys(write.Entries)
	err := resolve.VisitKeyGroups(write.Entries, func(incoming []index.Entry) error {
		matches := lookup.resetMatches()
		if isIndexed[0] {
			matches = lookup.findRows(incoming[0].Key)
		}
		isIndexed = isIndexed[len(incoming):]
		for entry := range g.store.wal.FindEntries(incoming[0].Key) {
			matches.RecordedEntries = append(matches.RecordedEntries, entry)
			if !g.store.wal.GetDeadRows().HasRow(entry.Row) {
				matches.PresentEntries = append(matches.PresentEntries, entry)
			}
		}
		return resolver.AddKey(ctx, incoming, matches)
	})
	if err != nil {
		return err
	}
	if err := resolver.ResolvePendingGroups(ctx); err != nil {
		return err
	}
	discardedRows := resolver.DiscardedRows[wal.PendingSegmentID]
	shadowedRows := resolver.ShadowedRows[wal.PendingSegmentID].Subtract(discardedRows)
	countedRows := discardedRows.Union(shadowedRows).Union(write.PartRows).Complement(uint32(len(write.Rows)))
	write.result.countRecords(
		recordCount,
		int64(countedRows.Len()),
		int64(countedRows.Intersect(resolver.ReplacementRows[wal.PendingSegmentID]).Len()),
	)
	write.result.Notes = resolver.FormatNotes()
	if discardedRows.Len() == len(write.Rows) && len(resolver.SupersededRows) == 0 { // A retry.
		return nil
	}
	walRowNumbers := g.store.wal.AppendRows(&write.Batch, discardedRows)
	deadRows := slices.Collect(resolver.SupersededRows[wal.SegmentID].IterateRows())
	for row := range shadowedRows.IterateRows() {
		deadRows = append(deadRows, walRowNumbers[row])
	}
	g.store.wal.MarkDead(deadRows)
	logFrame.DeadRows = append(logFrame.DeadRows, deadRows...)
	delete(resolver.SupersededRows, wal.SegmentID)
	lookup.edit.markDead(resolver.SupersededRows, snapshot.LiveCause)
	return nil
}

package store

import (
	"context"

	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// incrementalFlushSteps is the number of steps in which a full WAL is written to temporary segments.
const incrementalFlushSteps = 32

// incrementalFlush writes WAL rows to temporary segments in the background, so that the final flush blocks writers
// only while it finishes the files.
type incrementalFlush struct {
	spool *segmentSpool
	// locations holds the segment location of each WAL row written so far.
	locations []snapshot.RowLocation
	// stepDone is closed when no step is running.
	stepDone chan struct{}
	err      error
}

func (f *incrementalFlush) writeRows(rows [][]byte) {
	var record usage.Record
	for len(f.locations) < len(rows) && f.err == nil {
		usage.CurrentLayout.DecodeRecord(rows[len(f.locations)], &record)
		f.err = f.spool.AddRecord(&record)
		if f.err == nil {
			f.locations = append(f.locations, f.spool.getLastLocation())
		}
	}
}

func (f *incrementalFlush) waitForStep() {
	if f.stepDone != nil {
		<-f.stepDone
	}
}

func (f *incrementalFlush) discardSegments() {
	if f != nil {
		f.waitForStep()
		f.spool.discardFiles()
	}
}

// discardFlush removes the temporary segments of an incremental flush, if there is one.
func (s *Store) discardFlush() {
	s.flush.discardSegments()
	s.flush = nil
}

// startFlushStep starts an incremental flush step if enough rows are pending. The caller must hold s.writeMutex.
func (s *Store) startFlushStep() {
	stepRowCount := max(1, s.options.FlushRowCount/incrementalFlushSteps)
	if len(s.wal.GetRows()) < stepRowCount {
		return
	}
	if s.flush == nil {
		s.flush = &incrementalFlush{spool: s.segmentWriter.newSpool(s.wal.GetColumns())}
	} else {
		select {
		case <-s.flush.stepDone:
		default:
			return
		}
	}
	flush := s.flush
	rows := s.wal.GetRows()
	if len(rows)-len(flush.locations) >= stepRowCount && flush.err == nil {
		flush.stepDone = make(chan struct{})
		go func() {
			defer close(flush.stepDone)
			flush.writeRows(rows)
		}()
	}
}

// FlushWAL writes the WAL records to Parquet segments and starts a new log file.
func (s *Store) FlushWAL(ctx context.Context) error {
	unlock, err := s.lockAndFlushWAL(ctx)
	if err != nil {
		return err
	}
	unlock()
	return nil
}

// lockAndFlushWAL is like acquireWriteLock, and also flushes the WAL, so that all stored rows are in segments and in
// the index.
func (s *Store) lockAndFlushWAL(ctx context.Context) (unlock func(), err error) {
	unlock, err = s.acquireWriteLock()
	if err != nil {
		return nil, err
	}
	if err := s.flushWAL(ctx); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (s *Store) flushWAL(ctx context.Context) error {
	if len(s.wal.GetRows()) == 0 {
		return nil
	}
	flush := s.flush
	s.flush = nil
	if flush != nil {
		flush.waitForStep()
	}
	if flush == nil || flush.err != nil {
		flush.discardSegments()
		flush = &incrementalFlush{spool: s.segmentWriter.newSpool(s.wal.GetColumns())}
	}
	defer flush.discardSegments()
	flush.writeRows(s.wal.GetRows())
	if flush.err != nil {
		return flush.err
	}
	change := &pendingChange{shouldRotateWAL: true}
	err := flush.spool.addToChange(ctx, change)
	if err == nil {
		err = s.markFlushedRows(ctx, flush.locations, change)
	}
	if err != nil {
		change.discardFiles(s.dir)
		return err
	}
	return s.commitChange(change)
}

// markFlushedRows copies the WAL's dead row marks to the change's added segments, and marks cross-source duplicates.
func (s *Store) markFlushedRows(ctx context.Context, locations []snapshot.RowLocation, change *pendingChange) error {
	var deadRows, activeRows snapshot.RowSets
	for row := range s.wal.GetDeadRows().IterateRows() {
		deadRows.AddRow(locations[row])
	}
	edit := s.newEdit()
	for _, seg := range change.addedSegments {
		seg.DeadRowsByCause = map[snapshot.DeadRowCause]segment.RowSet{snapshot.LiveCause: deadRows[seg.ID]}
		seg.UpdateUnions()
		edit.addFlushedSegment(seg)
		activeRows.AddRows(seg.ID, seg.GetActiveRows())
	}
	if err := edit.matchSources(ctx, activeRows, change); err != nil {
		return err
	}
	return edit.stageChanges(change)
}

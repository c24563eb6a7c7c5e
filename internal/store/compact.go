package store

import (
	"context"
	"errors"
	"slices"
	"sync"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

const (
	// A month's API segments with fewer than smallSegmentRows rows are merged once there are minSegmentsToMerge of
	// them.
	smallSegmentRows   = 128 << 10
	minSegmentsToMerge = 8
	// Index runs are merged until each is runGrowthFactor times the total size of the smaller ones. Every lookup reads
	// all runs, and every merge rewrites their entries.
	runGrowthFactor = 2
)

// CompactSegments merges small segments and index runs. It changes no totals, and blocks writers only while it
// commits.
func (s *Store) CompactSegments(ctx context.Context) error { return s.compactor.compactFiles(ctx) }

// compactor prepares merged files without the write lock.
type compactor struct {
	store *Store
	// mutex is held during a compaction, and by an erasure to prevent one.
	mutex sync.Mutex
	// signal receives a value after a commit that adds or drops segments.
	signal chan struct{}
}

func (c *compactor) compactFiles(ctx context.Context) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	defer c.store.files.PinFiles()()
	smallSegmentsByMonth := map[calendar.Month][]*snapshot.Segment{}
	for _, seg := range c.store.getState().ListSegments() {
		if seg.ImportID == snapshot.APIImportID && seg.RowCount < smallSegmentRows {
			smallSegmentsByMonth[seg.Month] = append(smallSegmentsByMonth[seg.Month], seg)
		}
	}
	for _, segments := range smallSegmentsByMonth {
		if len(segments) < minSegmentsToMerge {
			continue
		}
		change := &pendingChange{droppedSegments: segments}
		if err := c.store.segmentWriter.rewriteSegments(ctx, segments, change, shouldRetainRow); err != nil {
			return err
		}
		if err := c.commitIfUnchanged(change); err != nil {
			return err
		}
	}
	return c.mergeRuns(ctx)
}

// commitIfUnchanged commits a change, or discards it if another writer has modified the segments or runs that it
// replaces.
func (c *compactor) commitIfUnchanged(change *pendingChange) error {
	unlock, err := c.store.acquireWriteLock()
	if err != nil {
		change.discardFiles(c.store.dir)
		return err
	}
	defer unlock()
	state := c.store.getState()
	isChanged := slices.ContainsFunc(change.droppedSegments, func(seg *snapshot.Segment) bool {
		return state.Segments[seg.ID] != seg
	})
	for _, run := range change.droppedRuns {
		isChanged = isChanged || !slices.ContainsFunc(state.Runs, func(r index.Run) bool { return r.Name == run.Name })
	}
	if isChanged {
		change.discardFiles(c.store.dir)
		return nil
	}
	return c.store.commitChange(change)
}

// shouldRetainRow is false for a superseded merged row. Its source rows are retained.
func shouldRetainRow(seg *snapshot.Segment, row uint32, record *usage.Record) bool {
	return !record.HasField(usage.Merged) || !seg.DeadRowsByCause[snapshot.LiveCause].HasRow(row)
}

func (c *compactor) mergeRuns(ctx context.Context) error {
	state := c.store.getState()
	var runsToMerge, emptyRuns []index.Run
	var smallerRuns []index.Run
	var entryCount, rowCount int
	for _, run := range state.Runs { // Smallest first.
		coveredSegments := state.ListCoveredSegments(run)
		if len(coveredSegments) == 0 {
			emptyRuns = append(emptyRuns, run)
			continue
		}
		for _, seg := range coveredSegments {
			rowCount += int(seg.RowCount)
		}
		smallerRuns = append(smallerRuns, run)
		if len(smallerRuns) > 2 && run.Len() < runGrowthFactor*entryCount && rowCount < index.MaxRows {
			runsToMerge = smallerRuns
		}
		entryCount += run.Len()
	}
	change := &pendingChange{droppedRuns: slices.Concat(emptyRuns, runsToMerge)}
	if len(change.droppedRuns) == 0 {
		return nil
	}
	if len(runsToMerge) > 0 {
		run, err := c.buildMergedRun(ctx, state, runsToMerge)
		if _, isDamaged := errors.AsType[*disk.CorruptionError](err); isDamaged {
			return nil // The next lookup rebuilds the corrupt run.
		} else if err != nil {
			return err
		}
		change.addedRuns = []index.Run{run}
	}
	return c.commitIfUnchanged(change)
}

func (c *compactor) buildMergedRun(ctx context.Context, state *snapshot.State, runs []index.Run) (index.Run, error) {
	var sources []index.EntrySource
	for _, run := range runs {
		if err := c.store.files.VerifyChecksum(run.FileInfo); err != nil {
			return index.Run{}, err
		}
		source, err := index.NewRunSource(c.store.dir, run)
		if err != nil {
			return index.Run{}, err
		}
		sources = append(sources, source)
	}
	return index.BuildRun(ctx, c.store.dir, getIndexSpans(state.ListCoveredSegments(runs...)), sources, nil)
}

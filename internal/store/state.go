package store

import (
	"context"
	"fmt"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/store/wal"
)

func (s *Store) getState() *snapshot.State {
	return s.publisher.getState()
}

// loadState replaces the in-memory state with the committed state in the database.
func (s *Store) loadState() error {
	ctx := context.Background()
	segments, err := s.ListValues[*snapshot.Segment](ctx, kindSegment)
	if err != nil {
		return fmt.Errorf("read %s: %w", s.dir.GetPath(manifest.FileName), err)
	}
	state := &snapshot.State{Segments: map[uint32]*snapshot.Segment{}}
	state.Runs, err = s.ListValues[index.Run](ctx, kindRun)
	if err != nil {
		return err
	}
	var maxSegmentID uint32
	s.commitCount = 0
	for _, seg := range segments {
		seg.UpdateUnions()
		state.Segments[seg.ID] = seg
	}
	for _, run := range state.Runs { // Runs cover every segment, including some dropped ones.
		for _, span := range run.Spans {
			maxSegmentID = max(maxSegmentID, span.Segment)
		}
	}
	s.segmentWriter.reserveSegmentIDs(maxSegmentID)
	if _, err := s.GetValue(ctx, kindCommit, "", &s.commitCount); err != nil {
		return err
	}
	var walMetadata wal.Metadata
	if _, err := s.GetValue(ctx, kindWAL, "", &walMetadata); err != nil {
		return err
	}
	s.discardFlush()
	if err := s.wal.LoadFile(s.dir, walMetadata, s.commitCount); err != nil {
		return err
	}
	// Check first, or the files of lost commits would be deleted as uncommitted.
	if err := s.head.validatePosition(s.dir, s.getHeadPosition()); err != nil {
		return err
	}
	if s.overlay == nil {
		if err := s.wal.ResumeFile(); err != nil {
			return err
		}
	}
	s.wal.PublishRows(state)
	s.publisher.publishState(state, changeLog{needsReset: true})
	return nil
}

// pinFlushedState returns the current state and pins its files until release is called. If needsFlush returns true for
// that state, it flushes the WAL first.
func (s *Store) pinFlushedState(
	ctx context.Context,
	needsFlush func(*snapshot.State) bool,
) (state *snapshot.State, release func(), err error) {
	release = s.files.PinFiles()
	state = s.getState()
	if !needsFlush(state) {
		return state, release, nil
	}
	release()
	// Read the state under the lock, because a writer that leaves the overlay moves the flushed rows back to the WAL.
	s.writeMutex.Lock()
	defer s.writeMutex.Unlock()
	err = s.flushWALWithOverlay(ctx)
	if err != nil {
		return nil, nil, err
	}
	return s.getState(), s.files.PinFiles(), nil
}

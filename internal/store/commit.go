package store

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/store/wal"
)

// pendingChange describes all modifications of one commit.
type pendingChange struct {
	// addedSegments are in the temporary directory. updatedSegments have changed row marks.
	addedSegments, updatedSegments, droppedSegments []*snapshot.Segment
	addedRuns, droppedRuns                          []index.Run
	entries                                         []manifest.Entry
	frame                                           *wal.Frame
	shouldRotateWAL                                 bool
	// events are the change's audit log entries.
	events []AuditEvent
	// changeLog holds the segments and records that the commit adds or retracts.
	changeLog changeLog
}

// commitChange makes a change durable and then visible to readers. The caller must hold s.writeMutex.
func (s *Store) commitChange(change *pendingChange) error {
	if s.overlay != nil && !s.dir.IsRedirected() { // Only flushWALWithOverlay may commit without durability.
		change.discardFiles(s.dir)
		return s.recoverFromFailure(ErrDiskFull)
	}
	if err := s.upgradeFormat(); err != nil {
		change.discardFiles(s.dir)
		return s.recoverFromFailure(err)
	}
	if err := s.publishFiles(change); err != nil {
		change.discardFiles(s.dir)
		return err
	}
	if err := s.persistChange(change); err != nil {
		// The commit may have succeeded, so keep its files and reload the state from disk.
		err = s.recoverFromFailure(err)
		if s.isStale || !manifest.IsCheckpointFailure(err) {
			return err
		}
		slog.Warn("a commit is durable, but its checkpoint failed", "error", err)
		s.logEvents(change.events)
		return nil // Recovery has loaded the change.
	}
	s.applyChange(change)
	if s.overlay == nil { // Overlay commits are not durable, and HEAD must not be ahead of the durable state.
		s.head.writePosition(s.getHeadPosition())
	}
	s.logEvents(change.events)
	return nil
}

// persistChange writes a change to the WAL, the database, or both.
func (s *Store) persistChange(change *pendingChange) error {
	entries := change.buildManifestEntries()
	if change.shouldRotateWAL {
		entries = append(entries, manifest.Entry{Kind: kindWAL, Value: wal.NewMetadata(s.wal.GetFileNumber() + 1)})
	}
	if len(entries) == 0 { // The common case for an API call: only the WAL is written.
		return s.wal.WriteFrame(change.frame, 0)
	}
	if change.frame != nil {
		if err := s.wal.WriteFrame(change.frame, s.commitCount+1); err != nil {
			return err
		}
	}
	err := s.dir.RunOperation("commit", manifest.FileName, func() error {
		return s.manifest.CommitEntries(append(entries, manifest.Entry{Kind: kindCommit, Value: s.commitCount + 1}))
	})
	if err != nil {
		return err
	}
	s.commitCount++
	// A hook for tests to inject an error after a successful commit.
	return s.dir.RunOperation("committed", manifest.FileName, func() error { return nil })
}

// recoverFromFailure reloads the in-memory state after a failed write, and returns cause.
func (s *Store) recoverFromFailure(cause error) error {
	s.isStale = true
	// If recovery fails, the next writer retries it.
	if s.overlay != nil || IsDiskFull(cause) {
		_ = s.enterOverlay(cause)
	} else {
		_ = s.ensureWritable()
	}
	return cause
}

// ensureWritable reloads the database if a write has failed, and returns ErrDiskFull while the disk is full. The
// caller must hold s.writeMutex.
func (s *Store) ensureWritable() error {
	if s.isClosed {
		return errors.New("the store is closed")
	}
	if s.overlay != nil {
		if err := s.leaveOverlay(); err != nil {
			return err
		}
	}
	if !s.isStale {
		return nil
	}
	err := s.reloadState(s.manifest.ReattachFile)
	if IsDiskFull(err) {
		_ = s.enterOverlay(err) // Readers need a manifest. If this fails, the next writer retries it.
	}
	if err != nil {
		return fmt.Errorf("nothing can be stored until this is put right: %w", err)
	}
	return nil
}

// reloadState calls attachManifest and replaces the in-memory state with the manifest's. The caller must hold
// s.writeMutex.
func (s *Store) reloadState(attachManifest func() error) error {
	s.isStale = true
	previousState := s.getState()
	if err := attachManifest(); err != nil {
		return err
	}
	if err := s.loadState(); err != nil {
		return err
	}
	s.isStale = false
	if previousState != nil {
		s.identityIndex.closeReaders(s.getState().Runs)
		s.retireOverflowFiles(previousState)
	}
	return nil
}

// acquireWriteLock locks s.writeMutex and checks that the store is writable. The caller must call unlock.
func (s *Store) acquireWriteLock() (unlock func(), err error) {
	s.writeMutex.Lock()
	if err := s.ensureWritable(); err != nil {
		s.writeMutex.Unlock()
		return nil, err
	}
	return s.writeMutex.Unlock, nil
}

// publishFiles moves new files to their final paths and syncs their parent directories.
func (s *Store) publishFiles(change *pendingChange) error {
	var modifiedDirectories []string
	var prefix string
	if s.overlay != nil {
		prefix = disk.OverflowPrefix
	}
	for _, seg := range change.addedSegments {
		directory := usageDirectory + "/month=" + seg.Month.String()
		err := s.dir.MoveFile(
			&seg.FileInfo,
			prefix+directory+"/"+fmt.Sprintf("%06d-%016x.parquet", seg.ID, seg.Checksum),
		)
		if err != nil {
			return err
		}
		s.files.MarkVerified(seg.Name)
		modifiedDirectories = append(modifiedDirectories, directory, usageDirectory, ".")
	}
	for i := range change.addedRuns {
		run := &change.addedRuns[i]
		if err := s.dir.MoveFile(&run.FileInfo, prefix+indexDirectory+"/"+path.Base(run.Name)+".run"); err != nil {
			return err
		}
		s.files.MarkVerified(run.Name)
	}
	if s.overlay != nil {
		return nil
	}
	slices.Sort(modifiedDirectories)
	for _, directory := range slices.Compact(modifiedDirectories) {
		if err := s.dir.SyncDirectory(directory); err != nil {
			return err
		}
	}
	return nil
}

// discardFiles removes the new files of an uncommitted change.
func (c *pendingChange) discardFiles(dir *disk.Dir) {
	for _, seg := range c.addedSegments {
		dir.RemoveBestEffort(seg.Name)
	}
	for _, run := range c.addedRuns {
		dir.RemoveBestEffort(run.Name)
	}
}

func (c *pendingChange) buildManifestEntries() []manifest.Entry {
	entries := slices.Clone(c.entries)
	for _, event := range c.events {
		entries = append(entries, newEventEntry(event))
	}
	for _, seg := range slices.Concat(c.addedSegments, c.updatedSegments) {
		entries = append(entries, manifest.Entry{Kind: kindSegment, Key: manifest.FormatNumericKey(seg.ID), Value: seg})
	}
	for _, seg := range c.droppedSegments {
		entries = append(entries, manifest.Entry{Kind: kindSegment, Key: manifest.FormatNumericKey(seg.ID), Value: nil})
	}
	for _, run := range c.addedRuns {
		entries = append(entries, manifest.Entry{Kind: kindRun, Key: run.Name, Value: run})
	}
	for _, run := range c.droppedRuns {
		entries = append(entries, manifest.Entry{Kind: kindRun, Key: run.Name, Value: nil})
	}
	return entries
}

func (s *Store) applyChange(change *pendingChange) {
	nextState := *s.getState()
	var retiredFiles []string
	if len(change.addedSegments)+len(change.updatedSegments)+len(change.droppedSegments) > 0 {
		nextState.Segments = maps.Clone(nextState.Segments)
	}
	for _, seg := range change.droppedSegments {
		delete(nextState.Segments, seg.ID)
		retiredFiles = append(retiredFiles, seg.Name, seg.GetRollupDirectory())
	}
	for _, seg := range slices.Concat(change.addedSegments, change.updatedSegments) {
		nextState.Segments[seg.ID] = seg
	}
	nextState.Runs = slices.Concat(nextState.Runs, change.addedRuns)
	for _, run := range change.droppedRuns {
		nextState.Runs = slices.DeleteFunc(nextState.Runs, func(r index.Run) bool { return r.Name == run.Name })
		retiredFiles = append(retiredFiles, run.Name)
	}
	slices.SortFunc(nextState.Runs, func(a, b index.Run) int { return cmp.Compare(a.Size, b.Size) })
	s.identityIndex.closeReaders(nextState.Runs)
	if change.shouldRotateWAL {
		retiredFiles = append(retiredFiles, s.wal.GetFileName())
		s.wal.RotateFile()
	}
	s.wal.PublishRows(&nextState)
	if s.overlay != nil { // The durable manifest still references the files outside the overflow directory.
		retiredFiles = filterOverflowNames(retiredFiles)
	}

	s.publisher.publishState(&nextState, change.changeLog)
	sendSignal(s.commitSignal)
	if len(change.addedSegments)+len(change.droppedSegments) > 0 && s.overlay == nil {
		sendSignal(s.compactor.signal)
	}
	s.files.RetireFiles(retiredFiles)
}

func sendSignal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// GetCommitSignal returns a channel that receives a value after a commit. It supports one listener.
func (s *Store) GetCommitSignal() <-chan struct{} { return s.commitSignal }

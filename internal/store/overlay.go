package store

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/snapshot"
)

// On a full disk the store uses an overlay: the manifest is an in-memory copy, new files go to the overflow directory,
// and no committed file changes. Writes are rejected, but reads and backups can flush the WAL through the normal code
// path. When space is available the overlay is discarded, and the WAL file still has every row.

const (
	// minFreeBytes is the free space, in addition to the WAL size, that is required to resume writes.
	minFreeBytes = 1 << 20
	// A failed probe that wrote more than largeProbeBytes is not retried for probeInterval.
	largeProbeBytes = 8 << 20
	probeInterval   = time.Second
)

// diskFullOverlay is guarded by s.writeMutex.
type diskFullOverlay struct {
	// requiredBytes includes the WAL size; otherwise each report would enter the overlay and each write would leave
	// it.
	requiredBytes int64
	nextProbeAt   time.Time
}

// flushWALWithOverlay flushes the WAL for a read, into the overlay if the disk is full. The caller must hold
// s.writeMutex.
func (s *Store) flushWALWithOverlay(ctx context.Context) error {
	cause := s.ensureWritable()
	if cause == nil {
		cause = s.flushWAL(ctx)
	}
	if !IsDiskFull(cause) {
		return cause
	}
	err := s.enterOverlay(cause)
	if err != nil || len(s.wal.GetRows()) == 0 {
		return err
	}
	err = s.dir.CreateOverflow()
	if err != nil {
		return fmt.Errorf("%w; %w", cause, err)
	}
	s.dir.RedirectTempFiles(true)
	defer s.dir.RedirectTempFiles(false)
	return s.flushWAL(ctx)
}

// enterOverlay loads the durable state into an overlay, unless an up-to-date one exists. The caller must hold
// s.writeMutex.
func (s *Store) enterOverlay(cause error) error {
	if s.overlay != nil && !s.isStale {
		return nil
	}
	if s.overlay == nil {
		slog.Warn("the disk is full; writes are refused until space is freed", "error", cause)
	}
	s.overlay = &diskFullOverlay{requiredBytes: minFreeBytes}
	err := s.reloadState(s.manifest.AttachMemoryCopy)
	if err != nil {
		return err
	}
	s.overlay.requiredBytes += s.wal.GetFileSize()
	return nil
}

// leaveOverlay returns ErrDiskFull if the disk is still full. Otherwise it discards the overlay and marks the state
// for reload. The caller must hold s.writeMutex.
func (s *Store) leaveOverlay() error {
	if time.Now().Before(s.overlay.nextProbeAt) {
		return ErrDiskFull
	}
	writtenBytes, err := s.dir.ProbeSpace(s.overlay.requiredBytes)
	if IsDiskFull(err) {
		if writtenBytes > largeProbeBytes {
			s.overlay.nextProbeAt = time.Now().Add(probeInterval)
		}
		return ErrDiskFull
	} else if err != nil {
		return err
	}
	slog.Info("the disk has space again; writes resume")
	s.overlay = nil
	s.isStale = true
	return nil
}

// retireOverflowFiles deletes the overflow files of previousState once they are unpinned.
func (s *Store) retireOverflowFiles(previousState *snapshot.State) {
	var names []string
	for _, seg := range previousState.Segments {
		names = append(names, seg.Name)
	}
	for _, run := range previousState.Runs {
		names = append(names, run.Name)
	}
	s.files.RetireFiles(filterOverflowNames(names))
}

func filterOverflowNames(names []string) (overflowNames []string) {
	for _, name := range names {
		if disk.IsOverflow(name) {
			overflowNames = append(overflowNames, name)
		}
	}
	return overflowNames
}

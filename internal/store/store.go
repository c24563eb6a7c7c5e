// Package store runs the transactions over a data directory: imports, live batches, flushes, compactions, deletions,
// erasures and backups. docs/storage.md describes the layout and the write order.
package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/store/wal"
)

// ErrLocked means that another process has the directory open.
var ErrLocked = errors.New("the data directory is in use by another tokenmargin process")

// Options configures a Store. The zero value selects the production defaults.
type Options struct {
	// FlushRowCount and FlushInterval limit how many API rows stay in the WAL, and for how long.
	FlushRowCount int
	FlushInterval time.Duration
	// ShouldLogEvents also writes each committed audit event to the process log.
	ShouldLogEvents bool
	// CostEvaluator prices individual records. If it is nil, live records can lower a stored cost.
	CostEvaluator resolve.CostEvaluator
	// BeforeWrite is called before each file operation and commit. An error from it fails the operation.
	BeforeWrite func(op, name string) error
}

// Store is an open data directory. It is safe for concurrent use.
type Store struct {
	Reader *query.Reader

	options  Options
	dir      *disk.Dir
	lock     *flock.Flock
	engine   *manifest.Engine
	manifest *manifest.Manifest
	files    *snapshot.FileSet

	segmentWriter  segmentWriter
	groupCommitter groupCommitter
	compactor      compactor
	publisher      statePublisher
	commitSignal   chan struct{}

	stopBackground  context.CancelFunc
	backgroundTasks sync.WaitGroup

	// writeMutex is held from reading the stored state until the commit that depends on it. It guards the fields below.
	writeMutex sync.Mutex
	wal        wal.Log
	// flush is nil until the WAL has enough rows for an incremental flush step.
	flush         *incrementalFlush
	identityIndex identityIndex
	head          headFile
	// isStale is true after a failed write, when the in-memory state may differ from the database.
	isStale      bool
	isClosed     bool
	commitCount  int64
	storedFormat int
	// overlay is nil unless the disk is full.
	overlay *diskFullOverlay
}

// Open opens the data directory at root, creating it if necessary, and removes uncommitted files left by an
// interrupted process.
func Open(root string, options Options) (*Store, error) {
	root, err := filepath.Abs(root)
	if err != nil {
		return nil, err
	}
	if options.FlushRowCount == 0 {
		options.FlushRowCount = 256 << 10
	}
	if options.FlushInterval == 0 {
		options.FlushInterval = 10 * time.Minute
	}
	if options.CostEvaluator != nil {
		options.CostEvaluator = resolve.CheckedEvaluator{CostEvaluator: options.CostEvaluator}
	}
	dir := &disk.Dir{Root: root, BeforeOperation: options.BeforeWrite}
	store := &Store{options: options, dir: dir, files: snapshot.NewFileSet(dir), commitSignal: make(chan struct{}, 1)}
	store.segmentWriter = segmentWriter{dir: dir, files: store.files}
	store.groupCommitter = groupCommitter{store: store}
	store.compactor = compactor{store: store, signal: make(chan struct{}, 1)}
	store.identityIndex = identityIndex{store: store, readerByName: map[string]*index.Reader{}}
	if err := store.openDirectory(); err != nil {
		return nil, errors.Join(err, store.releaseResources())
	}
	ctx, cancel := context.WithCancel(context.Background())
	store.stopBackground = cancel
	store.backgroundTasks.Go(func() { store.runBackgroundMaintenance(ctx) })
	return store, nil
}

func (s *Store) openDirectory() error {
	// Check before creating the lock file, so that a rejected directory is not modified.
	if _, err := checkFormat(s.dir); err != nil {
		return err
	}
	if err := os.MkdirAll(s.dir.Root, 0o700); err != nil {
		return err
	}
	s.lock = flock.New(s.dir.GetPath(lockFile), flock.SetPermissions(0o600))
	if isLocked, err := s.lock.TryLock(); err != nil {
		return err
	} else if !isLocked {
		return fmt.Errorf("%s: %w", s.dir.Root, ErrLocked)
	}
	storedFormat, err := checkFormat(s.dir)
	if err != nil {
		return err
	}
	s.storedFormat = storedFormat
	isInitialized := storedFormat > 0
	s.engine, err = manifest.StartEngine(s.dir)
	if err != nil {
		return err
	}
	s.manifest = manifest.New(s.engine)
	s.Reader = query.NewReader(s.dir, s.files, s.engine, s.pinFlushedState)
	if err := s.dir.RemoveStaleOverflow(); err != nil { // Not fatal: any user can create a directory with its prefix.
		slog.Warn("remove a stale overflow directory", "error", err)
	}
	err = s.openDatabase(isInitialized)
	if isInitialized && IsDiskFull(err) {
		return s.enterOverlay(err)
	}
	return err
}

func (s *Store) openDatabase(isInitialized bool) error {
	if err := s.manifest.AttachFile(); err != nil {
		return err
	}
	if !isInitialized {
		if err := s.manifest.CreateTable(); err != nil {
			return err
		}
		// Write the format file last, so that its presence implies that the database exists.
		if err := s.upgradeFormat(); err != nil {
			return err
		}
	}
	if err := s.loadState(); err != nil {
		return err
	}
	if err := s.removeUncommittedFiles(managedDirectories...); err != nil {
		return err
	}
	return s.scrubDatabase(context.Background())
}

// GetRoot returns the absolute path of the data directory.
func (s *Store) GetRoot() string { return s.dir.Root }

// GetTempDirectory returns a private directory that is emptied on each Open.
func (s *Store) GetTempDirectory() string { return s.dir.GetPath(disk.TempDirectory) }

// Close flushes the WAL, compacts segments and unlocks the data directory.
func (s *Store) Close() error {
	s.stopBackground()
	s.backgroundTasks.Wait()
	err := s.FlushWAL(context.Background())
	if err == nil {
		err = s.CompactSegments(context.Background())
	}
	if IsDiskFull(err) { // The rows remain in the WAL file for the next process.
		err = nil
	}
	s.writeMutex.Lock()
	defer s.writeMutex.Unlock()
	s.isClosed = true
	return errors.Join(err, s.releaseResources())
}

func (s *Store) releaseResources() (err error) {
	s.identityIndex.closeReaders(nil)
	s.discardFlush()
	s.wal.Close()
	if s.engine != nil {
		err = s.engine.Close()
	}
	err = errors.Join(err, s.dir.RemoveOverflow())
	err = errors.Join(err, s.head.closeFile())
	if s.lock != nil {
		err = errors.Join(err, s.lock.Close())
	}
	return err
}

func (s *Store) runBackgroundMaintenance(ctx context.Context) {
	ticker := time.NewTicker(s.options.FlushInterval)
	defer ticker.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			err = s.FlushWAL(ctx)
		case <-s.compactor.signal:
			err = s.CompactSegments(ctx)
		}
		if err != nil && ctx.Err() == nil {
			slog.Error("flush or compact the data directory", "error", err)
		}
	}
}

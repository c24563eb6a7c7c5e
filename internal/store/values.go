package store

import (
	"context"

	"tokenmargin/internal/store/manifest"
)

// Kinds of manifest rows that the store uses internally.
const (
	kindSegment          = "segment"
	kindRun              = "run"
	kindImport           = "import"
	kindDocument         = "document"
	kindHistory          = "document_history"
	kindPreviousDocument = "document_before"
	kindWAL              = "inbox"
	kindScrub            = "scrub"
)

// GetValue decodes the manifest value for kind and key into value, and reports whether it exists.
func (s *Store) GetValue(ctx context.Context, kind, key string, value any) (bool, error) {
	return s.manifest.GetValue(ctx, kind, key, value)
}

// ListValues returns all manifest values of kind, ordered by key.
func (s *Store) ListValues[T any](ctx context.Context, kind string) ([]T, error) {
	return s.manifest.ListValues[T](ctx, kind)
}

// PutValue durably stores value, or deletes the key if value is nil, in one transaction with events.
func (s *Store) PutValue(kind, key string, value any, events ...AuditEvent) error {
	return s.PutValues([]manifest.Entry{{Kind: kind, Key: key, Value: value}}, events...)
}

// PutValues commits entries and events atomically.
func (s *Store) PutValues(entries []manifest.Entry, events ...AuditEvent) error {
	if len(entries)+len(events) == 0 {
		return nil
	}
	unlock, err := s.acquireWriteLock()
	if err != nil {
		return err
	}
	defer unlock()
	return s.commitChange(&pendingChange{entries: entries, events: events})
}

// scrubDatabase removes deleted values from the database file if a commit has requested it. The caller must hold
// s.writeMutex.
func (s *Store) scrubDatabase(ctx context.Context) error {
	if isRequested, err := s.GetValue(ctx, kindScrub, "", new(bool)); err != nil || !isRequested {
		return err
	}
	if s.overlay != nil { // The request stays in the manifest and is retried on the next Open.
		return ErrDiskFull
	}
	return s.manifest.RewriteFile(kindScrub)
}

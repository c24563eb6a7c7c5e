package store

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"time"

	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// maxUndoDepth is the number of changes per document that can be undone.
const maxUndoDepth = 10

// ImportCounts counts the input records by outcome.
type ImportCounts struct {
	Accepted   int64 `json:"accepted"`
	Duplicates int64 `json:"duplicates"`
	Replaced   int64 `json:"replaced"`
	Rejected   int64 `json:"rejected"`
	Skipped    int64 `json:"skipped"`
}

// AddCounts adds other to t.
func (c *ImportCounts) AddCounts(other ImportCounts) {
	c.Accepted += other.Accepted
	c.Duplicates += other.Duplicates
	c.Replaced += other.Replaced
	c.Rejected += other.Rejected
	c.Skipped += other.Skipped
}

// countRecords classifies recordCount input records that produced countedRowCount active rows, of which
// replacingRowCount replaced stored rows.
func (c *ImportCounts) countRecords(recordCount, countedRowCount, replacingRowCount int64) {
	acceptedCount := countedRowCount - replacingRowCount
	replacedCount := min(replacingRowCount, recordCount-acceptedCount) // One span can complete several stored calls.
	c.Accepted += acceptedCount
	c.Replaced += replacedCount
	c.Duplicates += recordCount - acceptedCount - replacedCount
}

// Rejection describes a row that could not be parsed.
type Rejection struct {
	Line   int64  `json:"line"`
	Field  string `json:"field"`
	Reason string `json:"reason"`
}

func (r Rejection) String() string {
	if r.Field == "" {
		return fmt.Sprintf("line %d: %s", r.Line, r.Reason)
	}
	return fmt.Sprintf("line %d, %s: %s", r.Line, r.Field, r.Reason)
}

// Import is the history entry for one stored file or one document edit.
type Import struct {
	ID         int64     `json:"id"`
	Name       string    `json:"name"`
	Kind       string    `json:"kind"`
	Format     string    `json:"format,omitempty"`
	ImportedAt time.Time `json:"at"`
	Actor      string    `json:"by,omitempty"`
	ImportCounts
	Rejections []Rejection `json:"rejections,omitempty"`
	Notes      []string    `json:"notes,omitempty"`
	usage.ColumnReport
	FirstTimestamp time.Time `json:"first,omitzero"`
	LastTimestamp  time.Time `json:"last,omitzero"`
	// Document is the name of the changed document. It is empty for a usage import.
	Document string `json:"document,omitempty"`
	// DependentImportIDs lists later imports that deduplicated against or replaced this import's rows.
	DependentImportIDs []int64 `json:"needed_by,omitempty"`
	IsUndone           bool    `json:"undone,omitempty"`
	// Digest, if set, is used to detect a repeated import of the same input.
	Digest *ImportDigest `json:"digest,omitempty"`
	// IsPermanent is true if the import cannot be undone.
	IsPermanent bool `json:"final,omitempty"`
}

// ListImports returns every import, oldest first.
func (s *Store) ListImports(ctx context.Context) ([]Import, error) {
	return s.ListValues[Import](ctx, kindImport)
}

// GetImport returns the import with id, or a user error if there is none.
func (s *Store) GetImport(ctx context.Context, id int64) (record Import, err error) {
	found, err := s.GetValue(ctx, kindImport, manifest.FormatNumericKey(id), &record)
	if err == nil && !found {
		err = usererror.Newf("there is no import %d; `tokenmargin imports` lists them", id)
	}
	return record, err
}

func (s *Store) getNextImportID(ctx context.Context) (int64, error) {
	lastID, err := s.manifest.GetMaxNumericKey(ctx, kindImport)
	return lastID + 1, err
}

// GetDocument decodes the named document into value. It leaves value unchanged if the document does not exist.
func (s *Store) GetDocument(ctx context.Context, name string, value any) error {
	_, err := s.GetValue(ctx, kindDocument, name, value)
	return err
}

// GetPreviousDocument decodes the document that the import importID replaced into value. It leaves value unchanged if
// there is none.
func (s *Store) GetPreviousDocument(ctx context.Context, importID int64, value any) error {
	_, err := s.GetValue(ctx, kindPreviousDocument, manifest.FormatNumericKey(importID), value)
	return err
}

// ImportDocument replaces record.Document with value, as an import that can be undone.
func (s *Store) ImportDocument(ctx context.Context, record *Import, value any) error {
	unlock, err := s.acquireWriteLock()
	if err != nil {
		return err
	}
	defer unlock()
	var history []int64
	previousValue := jsontext.Value("null")
	record.ID, err = s.getNextImportID(ctx)
	if err != nil {
		return err
	}
	if _, err := s.GetValue(ctx, kindHistory, record.Document, &history); err != nil {
		return err
	}
	if err := s.GetDocument(ctx, record.Document, &previousValue); err != nil {
		return err
	}
	change := &pendingChange{}
	history = append(history, record.ID)
	if len(history) > maxUndoDepth {
		change.entries = []manifest.Entry{
			{Kind: kindPreviousDocument, Key: manifest.FormatNumericKey(history[0]), Value: nil},
		}
		history = history[1:]
	}
	change.entries = append(change.entries,
		manifest.Entry{Kind: kindDocument, Key: record.Document, Value: value}, manifest.Entry{
			Kind:  kindPreviousDocument,
			Key:   manifest.FormatNumericKey(record.ID),
			Value: previousValue,
		},
		manifest.Entry{Kind: kindHistory, Key: record.Document, Value: history}, manifest.Entry{
			Kind:  kindImport,
			Key:   manifest.FormatNumericKey(record.ID),
			Value: record,
		})
	return s.commitChange(change)
}

// UndoImport reverts the import with id. If a later import depends on it, it returns a user error that names that
// import.
func (s *Store) UndoImport(ctx context.Context, id int64, events ...AuditEvent) (Import, error) {
	unlock, err := s.acquireWriteLock()
	if err != nil {
		return Import{}, err
	}
	defer unlock()
	record, err := s.GetImport(ctx, id)
	if err != nil {
		return record, err
	}
	if record.IsUndone {
		return record, usererror.Newf("import %d (%s) is undone already", id, record.Name)
	}
	if record.IsPermanent {
		return record, usererror.Newf("import %d (%s) cannot be undone: what it replaced is gone", id, record.Name)
	}
	change := &pendingChange{events: events}
	if record.Document != "" {
		err = s.undoDocument(ctx, record, change)
	} else {
		err = s.undoUsage(ctx, &record, change)
	}
	if err != nil {
		change.discardFiles(s.dir)
		return record, err
	}
	record.IsUndone = true
	change.entries = append(
		change.entries,
		manifest.Entry{Kind: kindImport, Key: manifest.FormatNumericKey(id), Value: record},
	)
	return record, s.commitChange(change)
}

func (s *Store) undoDocument(ctx context.Context, record Import, change *pendingChange) error {
	var history []int64
	var previousValue jsontext.Value
	if _, err := s.GetValue(ctx, kindHistory, record.Document, &history); err != nil {
		return err
	}
	if !slices.Contains(history, record.ID) {
		return usererror.Newf(
			"import %d (%s) is too old to undo: only the last %d changes of %s are kept, and none from before an erasure; import the right values instead",
			record.ID,
			record.Name,
			maxUndoDepth,
			record.Document,
		)
	}
	if latestID := history[len(history)-1]; latestID != record.ID {
		return s.rejectUndo(ctx, &record, latestID)
	}
	_, err := s.GetValue(ctx, kindPreviousDocument, manifest.FormatNumericKey(record.ID), &previousValue)
	if err != nil {
		return err
	}
	change.entries = append(
		change.entries,
		manifest.Entry{
			Kind:  kindDocument,
			Key:   record.Document,
			Value: previousValue,
		},
		manifest.Entry{
			Kind:  kindPreviousDocument,
			Key:   manifest.FormatNumericKey(record.ID),
			Value: nil,
		},
		manifest.Entry{Kind: kindHistory, Key: record.Document, Value: history[:len(history)-1]},
	)
	return nil
}

func (s *Store) rejectUndo(ctx context.Context, record *Import, laterID int64) error {
	laterImport, err := s.GetImport(ctx, laterID)
	if err != nil {
		return err
	}
	return usererror.Newf("import %d (%s) cannot be undone: the later import %d (%s) overlaps it; undo that one first",
		record.ID, record.Name, laterImport.ID, laterImport.Name)
}

// getImportLabel names an import in a conflict message.
func (s *Store) getImportLabel(ctx context.Context, id, currentImportID int64) (string, error) {
	switch id {
	case snapshot.APIImportID:
		return "the live traffic", nil
	case currentImportID:
		return "this file", nil
	}
	record, err := s.GetImport(ctx, id)
	return fmt.Sprintf("import %d (%s)", record.ID, record.Name), err
}

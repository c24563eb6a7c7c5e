package store

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
	"time"
	"unicode"

	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/store/wal"
	"tokenmargin/internal/usage"
)

// Erasure describes the removal of one customer's identifiers.
type Erasure struct {
	// Identifiers are the ids that select the customer's requests, and the customer's names.
	Identifiers []string
	// IsOwner reports whether a request with one of Identifiers belongs to the customer.
	IsOwner func(query.Payer) bool
	// Pseudonym replaces the customer id.
	Pseudonym string
	// Documents holds new versions of the documents that named the customer. Their earlier versions are deleted, so
	// their imports can no longer be undone.
	Documents map[string]any
	// Values holds other manifest values to write, by kind and key. A nil value is deleted.
	Values map[[2]string]any
	// Record is the import history entry. It must not name the customer.
	Record Import
	// Tables is an output: the synced tables whose aggregate records named the customer.
	Tables []string
}

// EraseCustomer rewrites every file that contains the customer's identifiers in one commit, and returns after the old
// files are deleted. Totals are unchanged.
func (s *Store) EraseCustomer(ctx context.Context, erasure *Erasure) error {
	s.compactor.mutex.Lock()
	defer s.compactor.mutex.Unlock()
	if err := s.commitErasure(ctx, erasure); err != nil {
		return err
	}
	// Files are unpinned in order, so waiting for the last one is sufficient.
	pinnedFiles := s.files.ListPinnedFiles()
	for len(pinnedFiles) > 0 && slices.Contains(s.files.ListPinnedFiles(), pinnedFiles[len(pinnedFiles)-1]) {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(20 * time.Millisecond):
		}
	}
	unlock, err := s.acquireWriteLock()
	if err != nil {
		return err
	}
	defer unlock()
	// Retry any deletion that failed.
	return s.removeUncommittedFiles(usageDirectory, wal.Directory, snapshot.RollupDirectory)
}

func (s *Store) commitErasure(ctx context.Context, erasure *Erasure) error {
	unlock, err := s.lockAndFlushWAL(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	change := &pendingChange{
		changeLog: changeLog{needsReset: true},
		entries:   []manifest.Entry{{Kind: kindScrub, Value: true}},
	}
	eraser := &customerEraser{pseudonymizer: newPseudonymizer(erasure), store: s, change: change}
	ownedRows, err := eraser.findOwnedRows(ctx)
	for _, seg := range s.getState().ListSegments() {
		if err == nil && ownedRows[seg.ID] != nil {
			err = eraser.eraseSegment(seg, ownedRows[seg.ID])
		}
	}
	if err == nil {
		err = eraser.eraseManifest(ctx)
	}
	if err != nil {
		change.discardFiles(s.dir)
		return err
	}
	if err := s.commitChange(change); err != nil {
		return err
	}
	return s.scrubDatabase(context.WithoutCancel(ctx))
}

// customerEraser builds the change of one erasure while Store.writeMutex is held.
type customerEraser struct {
	*pseudonymizer
	store  *Store
	change *pendingChange
}

// pseudonymizer derives pseudonyms with a random HMAC key that is never stored.
type pseudonymizer struct {
	*Erasure
	key []byte
	// erasedIDs holds the customer's user, team and API key ids.
	erasedIDs map[string]bool
}

func newPseudonymizer(erasure *Erasure) *pseudonymizer {
	return &pseudonymizer{Erasure: erasure, key: []byte(rand.Text()), erasedIDs: map[string]bool{}}
}

func (p *pseudonymizer) makePseudonym(field usage.Field, text string) string {
	if usage.FallbackIDFields.HasField(field) && !p.erasedIDs[text] {
		p.erasedIDs[strings.Clone(text)] = true
	}
	mac := hmac.New(sha256.New, p.key)
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil)[:12])
}

func (e *customerEraser) eraseSegment(
	seg *snapshot.Segment,
	ownedRows segment.RowSet,
) error {
	erasedSegment, err := e.store.segmentWriter.writeErasedCopy(
		seg,
		e.pseudonymizer,
		func(row uint32, record *usage.Record) string {
			if !ownedRows.HasRow(row) {
				return ""
			}
			if !seg.DeadRows.HasRow(row) && !record.HasField(usage.ResponsePart) {
				e.Record.Replaced++
			}
			return e.Pseudonym
		},
	)
	if erasedSegment == nil {
		return err
	}
	if seg.SyncMetadata != nil && !slices.Contains(e.Tables, seg.SyncMetadata.Table) {
		e.Tables = append(e.Tables, seg.SyncMetadata.Table)
	}
	e.change.droppedSegments = append(e.change.droppedSegments, seg)
	e.change.addedSegments = append(e.change.addedSegments, erasedSegment)
	return nil
}

func (e *customerEraser) eraseManifest(ctx context.Context) error {
	imports, err := e.store.ListImports(ctx)
	if err != nil {
		return err
	}
	for _, id := range e.Identifiers {
		e.erasedIDs[id] = true
	}
	for _, record := range imports {
		if record.redactIdentifiers(e.erasedIDs) {
			e.change.entries = append(e.change.entries, manifest.Entry{
				Kind:  kindImport,
				Key:   manifest.FormatNumericKey(record.ID),
				Value: record,
			})
		}
		if _, isChanged := e.Documents[record.Document]; isChanged {
			e.change.entries = append(e.change.entries, manifest.Entry{
				Kind:  kindPreviousDocument,
				Key:   manifest.FormatNumericKey(record.ID),
				Value: nil,
			})
		}
	}
	for name, value := range e.Documents {
		e.change.entries = append(
			e.change.entries,
			manifest.Entry{Kind: kindDocument, Key: name, Value: value},
			manifest.Entry{Kind: kindHistory, Key: name, Value: nil},
		)
	}
	for name, value := range e.Values {
		e.change.entries = append(e.change.entries, manifest.Entry{Kind: name[0], Key: name[1], Value: value})
	}
	e.Record.ID = int64(len(imports)) + 1
	e.Record.IsPermanent = true
	e.change.entries = append(e.change.entries, manifest.Entry{
		Kind:  kindImport,
		Key:   manifest.FormatNumericKey(e.Record.ID),
		Value: e.Record,
	})
	return nil
}

// redactIdentifiers replaces each file name, note or rejection reason that contains one of identifiers, as defined by
// containsWord.
func (record *Import) redactIdentifiers(identifiers map[string]bool) (isChanged bool) {
	redactText := func(text *string) {
		for id := range identifiers {
			if containsWord(strings.ToLower(*text), strings.ToLower(id)) {
				*text = "(erased)"
				isChanged = true
			}
		}
	}
	redactText(&record.Name)
	for i := range record.Notes {
		redactText(&record.Notes[i])
	}
	for i := range record.Rejections {
		redactText(&record.Rejections[i].Reason)
	}
	return isChanged
}

func containsWord(text, word string) bool {
	const minSubstringLength = 4 // An id of this length is unlikely to be a substring of an unrelated word.
	if len(word) >= minSubstringLength || !strings.Contains(text, word) {
		return strings.Contains(text, word)
	}
	return slices.Contains(strings.FieldsFunc(text, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r)
	}), word)
}

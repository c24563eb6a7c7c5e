package store

import (
	"context"
	"slices"

	"github.com/zeebo/xxh3"

	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

const (
	payerIDFields usage.FieldSet = 1<<usage.CustomerID | usage.FallbackIDFields
	// linkingFields link a record without a customer to a record of the same call that has one.
	linkingFields usage.FieldSet = 1<<usage.ID | 1<<usage.UserID | 1<<usage.ConversationID | 1<<usage.Span
)

// HasDeadRows reports whether any dead row has one of ids and satisfies isOwner.
func (s *Store) HasDeadRows(ctx context.Context, ids []string, isOwner func(query.Payer) bool) (bool, error) {
	segments, release, err := s.Reader.PinFlushedSegments(ctx)
	if err != nil {
		return false, err
	}
	defer release()
	for _, seg := range slices.DeleteFunc(segments, func(seg *snapshot.Segment) bool { return seg.DeadRows == nil }) {
		rows, err := s.selectPayerRows(ctx, seg, ids)
		if err != nil {
			return false, err
		}
		rows, err = s.files.FilterRows(
			seg,
			payerIDFields,
			rows.Intersect(seg.DeadRows),
			func(record *usage.Record) bool { return isOwner(query.GetPayer(record)) },
		)
		if err != nil || !rows.IsEmpty() {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *Store) selectPayerRows(ctx context.Context, seg *snapshot.Segment, ids []string) (segment.RowSet, error) {
	unfilteredSegment := *seg
	unfilteredSegment.DeadRows = nil
	return s.Reader.SelectRows(ctx, &unfilteredSegment, query.RequestFilter{PayerIDs: ids})
}

// findOwnedRows returns the rows of the customer to be erased. This includes dead rows of the same calls that have no
// customer id but contain the same identifiers.
func (e *customerEraser) findOwnedRows(ctx context.Context) (ownedRows snapshot.RowSets, err error) {
	segments := e.store.getState().ListSegments()
	hasDeadRows := slices.ContainsFunc(segments, func(seg *snapshot.Segment) bool { return seg.DeadRows != nil })
	linkHashes := map[uint64]bool{}
	for _, seg := range segments {
		rows, err := e.store.selectPayerRows(ctx, seg, e.Identifiers)
		if err != nil {
			return nil, err
		}
		rows, err = e.store.files.FilterRows(seg, payerIDFields|linkingFields, rows, func(record *usage.Record) bool {
			isOwned := e.IsOwner(query.GetPayer(record))
			if isOwned && hasDeadRows {
				for _, linkHash := range getLinkHashes(record) {
					linkHashes[linkHash] = true
				}
			}
			return isOwned
		})
		if err != nil {
			return nil, err
		}
		ownedRows.AddRows(seg.ID, rows)
	}
	for _, seg := range segments {
		rows, err := e.store.files.FilterRows(
			seg,
			payerIDFields|linkingFields,
			seg.DeadRows,
			func(record *usage.Record) bool {
				return !record.HasField(usage.CustomerID) &&
					slices.ContainsFunc(
						getLinkHashes(record),
						func(linkHash uint64) bool { return linkHashes[linkHash] },
					)
			},
		)
		if err != nil {
			return nil, err
		}
		ownedRows.AddRows(seg.ID, rows)
	}
	return ownedRows, nil
}

// getLinkHashes hashes a record's linkingFields. It skips short request and conversation ids, which other customers
// may also use.
func getLinkHashes(record *usage.Record) (hashes []uint64) {
	for _, field := range []usage.Field{usage.ID, usage.ConversationID, usage.UserID} {
		if text := record.GetText(field); len(text) >= usage.UniqueIDLength || field == usage.UserID && text != "" {
			hashes = append(hashes, xxh3.HashStringSeed(text, uint64(field)))
		}
	}
	if record.HasField(usage.Span) {
		hashes = append(hashes, record.GetTraceKey())
	}
	return hashes
}

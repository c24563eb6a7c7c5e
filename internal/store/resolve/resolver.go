// Package resolve decides which of the rows that share an identity are counted, so that each call is counted once. It
// reads and appends rows only through a RowStore.
package resolve

import (
	"context"
	"slices"
	"time"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usererror"
)

const (
	// MaxPendingRows is the maximum number of rows whose records are compared in one pass over their segments.
	MaxPendingRows = 8 << 20
	// MaxRowsPerID is the maximum number of rows that may share an id, in one input or in the store.
	MaxRowsPerID = 100_000
	// maxLiveCandidates is the number of most recent rows with the same id that a live record is compared with.
	maxLiveCandidates = 256
)

// OverlapPolicy resolves overlap conflicts: it selects which of two rows that may be the same call is counted.
type OverlapPolicy string

// Overlap policies.
const (
	RejectOverlap OverlapPolicy = ""       // Reject the import and return the conflicts.
	KeepStored    OverlapPolicy = "stored" // Count the stored row.
	KeepNew       OverlapPolicy = "new"    // Count the incoming row.
	KeepBoth      OverlapPolicy = "both"   // Count both as different calls.
)

// Rules configures how incoming rows are compared with each other and with stored rows.
type Rules struct {
	OverlapPolicy OverlapPolicy
	// IsLive applies the rules for live records instead of reporting overlap conflicts.
	IsLive bool
	// CostEvaluator, if set, protects each stored call's customer and cost.
	CostEvaluator     CostEvaluator
	HasIdempotencyKey bool
	// IsRepeatedImport is true if the same rows were stored before and none has been deleted.
	IsRepeatedImport bool
	// HasSamePeriod reports whether a stored segment's aggregation period is compatible with the file's.
	HasSamePeriod func(segmentID uint32) bool
	// Zone is the workspace time zone. Nil means UTC.
	Zone *time.Location
}

// Outcome holds the outcome for each row, such that each call is counted once.
type Outcome struct {
	// DiscardedRows are incoming rows that exactly duplicate a stored row.
	DiscardedRows snapshot.RowSets
	// ShadowedRows are incoming rows that are stored but not counted.
	ShadowedRows snapshot.RowSets
	// ReplacementRows are the incoming and merged rows that are counted instead of the stored SupersededRows.
	ReplacementRows, SupersededRows snapshot.RowSets
	// RepeatedRows are the stored aggregates that an incoming aggregate duplicates.
	RepeatedRows snapshot.RowSets
	// RequiredSegmentIDs are the stored segments that the resolution depends on.
	RequiredSegmentIDs map[uint32]bool
	overlapConflicts   conflictSet
	notes              resolutionNotes
}

func (o *Outcome) isDead(location snapshot.RowLocation) bool {
	return o.DiscardedRows.HasRow(location) || o.ShadowedRows.HasRow(location) || o.SupersededRows.HasRow(location)
}

// AddDependency records that the outcome depends on the stored segment with segmentID.
func (o *Outcome) AddDependency(segmentID uint32) {
	if o.RequiredSegmentIDs == nil {
		o.RequiredSegmentIDs = map[uint32]bool{}
	}
	o.RequiredSegmentIDs[segmentID] = true
}

// Resolver applies the rules of docs/identity.md to rows that share an index key. It decides from index entries
// where possible, and reads the remaining rows in ResolvePendingGroups.
type Resolver struct {
	Rules
	Outcome
	Dir  *disk.Dir
	Rows RowStore
	// PartRows are the incoming rows that are additional parts of a response.
	PartRows  snapshot.RowSets
	partsByID map[string]*responseParts

	CallGroups, traceGroups RowGroups
	isResolvingTraces       bool
	// hasSharedIDs is true if any id in the input belongs to several calls.
	hasSharedIDs bool
	// idOnlyPairs are pairs of an incoming and a stored row with the same id but different times and counts.
	idOnlyPairs [][2]snapshot.RowLocation

	// Scratch space for AddKey.
	remainingEntries             []index.Entry
	incomingHashes, storedHashes []uint64
}

// StoredMatches holds the stored index entries for one key.
type StoredMatches struct {
	// PresentEntries are the rows that represent calls.
	PresentEntries []index.Entry
	// RecordedEntries are the rows, present or not, whose exact duplicates need not be stored.
	RecordedEntries []index.Entry
	// HasErasedRows is true if any of the rows may have erased identifiers.
	HasErasedRows bool
}

func (s *StoredMatches) isEmpty() bool { return len(s.PresentEntries)+len(s.RecordedEntries) == 0 }

// AddKey resolves or queues the incoming and stored rows of one key.
func (r *Resolver) AddKey(ctx context.Context, incoming []index.Entry, stored *StoredMatches) error {
	kind := incoming[0].GetKind()
	hasNoID := kind == index.ContentKey || kind == index.BatchKey
	switch {
	case hasNoID && r.IsRepeatedImport:
		r.discardEntries(incoming)
		return nil
	case len(incoming) == 1 && stored.isEmpty():
		return nil
	case kind == index.TraceKey:
		r.addTrace(incoming, stored.PresentEntries)
		return nil
	case kind == index.ContentKey && !r.IsLive: // resolveSimilarRows compares these rows later.
		return nil
	}
	for _, entries := range [][]index.Entry{stored.PresentEntries, stored.RecordedEntries} {
		for _, entry := range entries {
			r.AddDependency(entry.Segment)
		}
	}
	switch {
	case kind == index.AggregateKey && !r.IsLive:
		r.replaceAggregates(incoming, stored.PresentEntries)
		return nil
	case hasNoID || kind == index.AggregateKey:
		return r.resolveDuplicates(incoming, stored)
	}
	return r.addID(ctx, incoming, stored)
}

func (r *Resolver) discardEntries(entries []index.Entry) {
	for _, entry := range entries {
		r.DiscardedRows.AddRow(snapshot.GetEntryLocation(entry))
	}
}

// getSortedHashes returns the entries' content hashes, reusing buffer.
func getSortedHashes(buffer []uint64, entries []index.Entry) []uint64 {
	buffer = buffer[:0]
	for _, entry := range entries {
		buffer = append(buffer, entry.GetContentHash())
	}
	slices.Sort(buffer)
	return buffer
}

// replaceAggregates replaces the stored aggregates of one period and set of dimensions with the incoming ones, as a
// group.
func (r *Resolver) replaceAggregates(incoming, stored []index.Entry) {
	r.incomingHashes = getSortedHashes(r.incomingHashes, incoming)
	r.storedHashes = getSortedHashes(r.storedHashes, stored)
	if slices.Equal(r.incomingHashes, r.storedHashes) {
		r.discardEntries(incoming)
		for _, entry := range stored {
			r.RepeatedRows.AddRow(snapshot.GetEntryLocation(entry))
		}
		return
	}
	// A daily aggregate has the same timestamp as the aggregate of its first hour. Such rows are compared by period
	// later.
	stored = slices.DeleteFunc(stored, func(entry index.Entry) bool { return !r.HasSamePeriod(entry.Segment) })
	for i, entry := range stored {
		r.SupersededRows.AddRow(snapshot.GetEntryLocation(entry))
		if i < len(incoming) {
			r.ReplacementRows.AddRow(snapshot.GetEntryLocation(incoming[i]))
		}
	}
}

// errIdempotencyKeyReused rejects a batch whose idempotency key was already used with different records.
var errIdempotencyKeyReused = usererror.Newf(
	"this Idempotency-Key came with another body before, so nothing was stored; " +
		"send the same body when you retry, and a new key, such as a UUID, with each new batch",
)

// resolveDuplicates counts identical live rows as many times as their maximum number in any one batch.
func (r *Resolver) resolveDuplicates(incoming []index.Entry, stored *StoredMatches) error {
	if stored.isEmpty() {
		return nil
	}
	recordedCounts := countHashes(stored.RecordedEntries)
	presentCounts := countHashes(stored.PresentEntries)
	for _, entry := range incoming {
		hash := entry.GetContentHash()
		switch {
		case recordedCounts[hash] > 0, presentCounts[hash] > 0 && stored.HasErasedRows:
			r.DiscardedRows.AddRow(snapshot.GetEntryLocation(entry))
		case presentCounts[hash] > 0:
			r.ShadowedRows.AddRow(snapshot.GetEntryLocation(entry))
		case r.HasIdempotencyKey && entry.GetKind() == index.BatchKey:
			return errIdempotencyKeyReused
		}
		recordedCounts[hash]--
		presentCounts[hash]--
	}
	return nil
}

func countHashes(entries []index.Entry) map[uint64]int {
	countByHash := make(map[uint64]int, len(entries))
	for _, entry := range entries {
		countByHash[entry.GetContentHash()]++
	}
	return countByHash
}

// addID resolves the exact duplicates among an id's rows, and queues the others for record comparison.
func (r *Resolver) addID(ctx context.Context, incoming []index.Entry, stored *StoredMatches) error {
	// The content hash excludes the arrival time, which distinguishes the calls of a short id.
	if incoming[0].GetKind() != index.UntimedIDKey {
		incoming = r.discardRecorded(incoming, stored)
		if len(incoming) == 0 || r.resolveExactDuplicates(incoming, stored) {
			return nil
		}
	}
	presentEntries := stored.PresentEntries
	if r.IsLive && len(presentEntries) > maxLiveCandidates {
		slices.SortFunc(presentEntries, compareByArrival)
		presentEntries = presentEntries[len(presentEntries)-maxLiveCandidates:]
	}
	if max(len(incoming), len(presentEntries)) > MaxRowsPerID {
		return r.rejectSharedID(incoming[0], max(len(incoming), len(presentEntries)))
	}
	addEntries(&r.CallGroups, incoming, presentEntries)
	if r.CallGroups.RowCount < MaxPendingRows {
		return nil
	}
	return r.CallGroups.DrainGroups(ctx, r.Dir, r.Rows, r.resolveID)
}

func addEntries(groups *RowGroups, incoming, stored []index.Entry) {
	for _, entry := range incoming {
		groups.addRow(entry.Key, snapshot.GetEntryLocation(entry), false)
	}
	for _, entry := range stored {
		groups.addRow(entry.Key, snapshot.GetEntryLocation(entry), true)
	}
}

// discardRecorded discards the incoming entries that duplicate a recorded row, and returns the others.
func (r *Resolver) discardRecorded(incoming []index.Entry, stored *StoredMatches) []index.Entry {
	// An explicit policy must also apply to rows that an earlier policy excluded.
	hasOverridePolicy := r.OverlapPolicy == KeepNew || r.OverlapPolicy == KeepBoth
	if len(stored.RecordedEntries) == 0 || r.canCorrect() && (hasOverridePolicy || len(stored.PresentEntries) == 0) {
		return incoming
	}
	r.storedHashes = getSortedHashes(r.storedHashes, stored.RecordedEntries)
	r.remainingEntries = r.remainingEntries[:0]
	for _, entry := range incoming {
		if _, isRecorded := slices.BinarySearch(r.storedHashes, entry.GetContentHash()); isRecorded {
			r.DiscardedRows.AddRow(snapshot.GetEntryLocation(entry))
		} else {
			r.remainingEntries = append(r.remainingEntries, entry)
		}
	}
	return r.remainingEntries
}

// resolveExactDuplicates resolves the incoming rows and returns true if they are exact duplicates of each other or of
// the stored rows.
func (r *Resolver) resolveExactDuplicates(incoming []index.Entry, stored *StoredMatches) bool {
	r.incomingHashes = slices.Compact(getSortedHashes(r.incomingHashes, incoming))
	r.storedHashes = slices.Compact(getSortedHashes(r.storedHashes, stored.PresentEntries))
	switch isSingleRecord := len(r.incomingHashes) == 1; {
	case isSingleRecord && len(stored.PresentEntries) == 0:
		r.discardEntries(incoming[1:])
	case !slices.Equal(r.incomingHashes, r.storedHashes):
		return false
	case !r.IsLive || stored.HasErasedRows:
		r.discardEntries(incoming)
	case isSingleRecord: // Store the live copy, so that it survives an undo of the import that has the call.
		r.ShadowedRows.AddRow(snapshot.GetEntryLocation(incoming[0]))
		r.discardEntries(incoming[1:])
	default:
		return false
	}
	return true
}

// ResolvePendingGroups reads and resolves the rows that AddKey queued.
func (r *Resolver) ResolvePendingGroups(ctx context.Context) error {
	if err := r.CallGroups.DrainGroups(ctx, r.Dir, r.Rows, r.resolveID); err != nil {
		return err
	}
	if !r.hasSharedIDs { // With shared ids, these are additional calls of a request that spans two files.
		for _, pair := range r.idOnlyPairs {
			r.ApplyOverlapPolicy(ConflictKey{Kind: CorrectedCalls}, idOnlyConflicts, pair[0], pair[1])
		}
	}
	if err := r.Rows.FlushMerged(); err != nil {
		return err
	}
	r.isResolvingTraces = true
	if err := r.traceGroups.DrainGroups(ctx, r.Dir, r.Rows, r.resolveTrace); err != nil {
		return err
	}
	return r.Rows.FlushMerged()
}

// VisitKeyGroups calls visit for each group of entries with equal keys in sortedEntries.
func VisitKeyGroups(sortedEntries []index.Entry, visit func([]index.Entry) error) error {
	for len(sortedEntries) > 0 {
		n := 1
		for n < len(sortedEntries) && sortedEntries[n].Key == sortedEntries[0].Key {
			n++
		}
		if err := visit(sortedEntries[:n]); err != nil {
			return err
		}
		sortedEntries = sortedEntries[n:]
	}
	return nil
}

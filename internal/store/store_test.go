package store

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

var baseTime = time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)

func newRecord(id string, outputTokens int64, modifiers ...func(*usage.Record)) usage.Record {
	var record usage.Record
	record.Reset()
	record.SetText(usage.ID, id)
	record.SetText(usage.Model, "m")
	record.SetInt(usage.Timestamp, baseTime.UnixMicro())
	record.SetInt(usage.OutputTokens, outputTokens)
	for _, modify := range modifiers {
		modify(&record)
	}
	return record
}

func formatLongID(n int) string { return fmt.Sprintf("request-%012d", n) }

func withText(field usage.Field, value string) func(*usage.Record) {
	return func(record *usage.Record) { record.SetText(field, value) }
}

func withInt(field usage.Field, value int64) func(*usage.Record) {
	return func(record *usage.Record) { record.SetInt(field, value) }
}

func withTimestamp(timestamp time.Time) func(*usage.Record) {
	return withInt(usage.Timestamp, timestamp.UnixMicro())
}

func openTestStore(t testing.TB, dir string, options Options) *Store {
	t.Helper()
	store, err := Open(dir, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { simulateCrash(store) })
	return store
}

// simulateCrash releases the data directory without flushing or compacting.
func simulateCrash(store *Store) {
	store.stopBackground()
	store.backgroundTasks.Wait()
	_ = store.releaseResources()
}

func newTestBatch(store *Store, records []usage.Record) (*Batch, error) {
	batch := store.NewBatch()
	return batch, fillBatch(batch, records)
}

func fillBatch(batch *Batch, records []usage.Record) error {
	sinks := []usage.Sink{batch.NewSink(), batch.NewSink()}
	for i := range records {
		if err := sinks[i%2].AddRecord(&records[i]); err != nil {
			return err
		}
	}
	return nil
}

func importRecords(store *Store, overlapPolicy resolve.OverlapPolicy, records ...usage.Record) (Import, error) {
	record := Import{Name: "file"}
	batch, err := newTestBatch(store, records)
	defer batch.Discard()
	if err == nil {
		err = batch.ImportRecords(context.Background(), &record, ImportOptions{OverlapPolicy: overlapPolicy})
	}
	return record, err
}

func commitLiveRecords(store *Store, records ...usage.Record) (ImportCounts, error) {
	batch := store.NewLiveBatch(LiveOptions{})
	defer batch.Discard()
	if err := fillBatch(batch, records); err != nil {
		return ImportCounts{}, err
	}
	result, err := batch.CommitBatch(resolve.RejectOverlap)
	return result.ImportCounts, err
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// totalsSubscriber accumulates the totals of a store's changes.
type totalsSubscriber struct {
	symbols                    query.SymbolTable
	requestCount, outputTokens int64
	billedCost                 money.Amount
}

func (s *totalsSubscriber) GetSymbols() *query.SymbolTable { return &s.symbols }

func (s *totalsSubscriber) AddBucket(bucket *query.Bucket) {
	s.requestCount += bucket.Counts[usage.Requests]
	s.outputTokens += bucket.Counts[usage.OutputTokens]
	s.billedCost = s.billedCost.Add(bucket.BilledCost)
}

var testBoundaries = snapshot.RollupBoundaries{
	PromptSizes:     []int64{100, 200},
	Minutes:         []int{60, 240},
	TimedModelNames: []string{"m"},
}

func (s *totalsSubscriber) readChanges(store *Store, isFullRead bool) error {
	return store.ReadChanges(context.Background(), ReadChangesOptions{
		Boundaries: testBoundaries,
		IsFullRead: isFullRead,
		OnReset:    func() { *s = totalsSubscriber{} },
	}, s)
}

func (s *totalsSubscriber) assertTotals(t testing.TB, store *Store, expectedRequestCount, expectedOutputTokens int64) {
	t.Helper()
	if err := s.readChanges(store, false); err != nil {
		t.Fatal(err)
	}
	if s.requestCount != expectedRequestCount || s.outputTokens != expectedOutputTokens {
		t.Fatalf(
			"%d requests with %d tokens; expected %d with %d",
			s.requestCount,
			s.outputTokens,
			expectedRequestCount,
			expectedOutputTokens,
		)
	}
}

func TestDeduplicationByIdentity(t *testing.T) {
	withLaterTime := withTimestamp(baseTime.Add(time.Second))
	withBilledCost := func(record *usage.Record) { record.SetDecimal(usage.BilledCost, money.Zero) }
	withPreciseTime := withTimestamp(baseTime.Add(time.Millisecond))
	withAssumedTime := withInt(usage.TimeAssumed, 1)
	for name, testCase := range map[string]struct {
		firstRecords, secondRecords []usage.Record
		counts                      ImportCounts
		requestCount, outputTokens  int64
	}{
		"a long id counts once whatever its time": {
			firstRecords:  []usage.Record{newRecord(formatLongID(1), 9)},
			secondRecords: []usage.Record{newRecord(formatLongID(1), 5, withLaterTime)},
			counts:        ImportCounts{Duplicates: 1},
			requestCount:  1,
			outputTokens:  9},
		"a short id is another request at another time": {
			firstRecords:  []usage.Record{newRecord("7", 9)},
			secondRecords: []usage.Record{newRecord("7", 9, withLaterTime), newRecord("7", 9)},
			counts:        ImportCounts{Accepted: 1, Duplicates: 1},
			requestCount:  2,
			outputTokens:  18},
		"a retry without a time is the same request": {
			firstRecords:  []usage.Record{newRecord("7", 9, withAssumedTime)},
			secondRecords: []usage.Record{newRecord("7", 9, withAssumedTime, withLaterTime)},
			counts:        ImportCounts{Duplicates: 1},
			requestCount:  1,
			outputTokens:  9},
		"the final count of a stream replaces a partial one": {
			firstRecords:  []usage.Record{newRecord(formatLongID(1), 9)},
			secondRecords: []usage.Record{newRecord(formatLongID(1), 159), newRecord(formatLongID(1), 9)},
			counts:        ImportCounts{Replaced: 1, Duplicates: 1},
			requestCount:  1,
			outputTokens:  159},
		"a billed cost of zero wins at equal tokens": {
			firstRecords:  []usage.Record{newRecord(formatLongID(1), 9)},
			secondRecords: []usage.Record{newRecord(formatLongID(1), 9, withBilledCost)},
			counts:        ImportCounts{Replaced: 1},
			requestCount:  1,
			outputTokens:  9},
		"identical rows with a precise time and no id all count, once": {
			firstRecords: []usage.Record{newRecord("", 1, withPreciseTime), newRecord("", 1, withPreciseTime)},
			secondRecords: []usage.Record{
				newRecord("", 1, withPreciseTime),
				newRecord("", 1, withPreciseTime),
				newRecord("", 1, withPreciseTime),
			},
			counts:       ImportCounts{Accepted: 1, Duplicates: 2},
			requestCount: 3,
			outputTokens: 3},
		"a response in parts replaces its partial record": {
			firstRecords: []usage.Record{newRecord(formatLongID(1), 50)},
			secondRecords: []usage.Record{
				newRecord(formatLongID(1), 10, withInt(usage.OtherPartsTokens, 70)),
				newRecord(formatLongID(1), 70, withInt(usage.ResponsePart, 1), withInt(usage.Requests, 0)),
			},
			counts: ImportCounts{Replaced: 1}, requestCount: 1, outputTokens: 80},
		"a response in parts replaces its total, which would count the parts twice": {
			firstRecords: []usage.Record{newRecord(formatLongID(1), 80, withBilledCost)},
			secondRecords: []usage.Record{
				newRecord(formatLongID(1), 10, withInt(usage.OtherPartsTokens, 70)),
				newRecord(formatLongID(1), 70, withInt(usage.ResponsePart, 1), withInt(usage.Requests, 0)),
			},
			counts: ImportCounts{Replaced: 1}, requestCount: 1, outputTokens: 80},
	} {
		for _, ingestPaths := range []string{"file file", "file api", "api api", "api file"} {
			t.Run(name+"/"+ingestPaths, func(t *testing.T) {
				t.Parallel()
				store := openTestStore(t, t.TempDir(), Options{})
				var subscriber totalsSubscriber
				var counts ImportCounts
				for i, ingestPath := range strings.Fields(ingestPaths) {
					records := [][]usage.Record{testCase.firstRecords, testCase.secondRecords}[i]
					if ingestPath == "api" {
						counts = must(commitLiveRecords(store, records...))(t)
					} else {
						counts = must(importRecords(store, resolve.RejectOverlap, records...))(t).ImportCounts
					}
					if err := subscriber.readChanges(store, false); err != nil {
						t.Fatal(err)
					}
				}
				if counts != testCase.counts {
					t.Errorf("tally %+v; expected %+v", counts, testCase.counts)
				}
				subscriber.assertTotals(t, store, testCase.requestCount, testCase.outputTokens)
			})
		}
	}
}

// The reference model is a map from id to its maximum token count.
func TestRandomOperationsMatchReferenceModel(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			dir := t.TempDir()
			store := openTestStore(t, dir, Options{FlushRowCount: 8})
			maxTokensByID := map[int]int64{}
			var subscriber totalsSubscriber
			for range 60 {
				var records []usage.Record
				for range 1 + random.IntN(12) {
					id := random.IntN(250)
					outputTokens := 1 + random.Int64N(3)
					maxTokensByID[id] = max(maxTokensByID[id], outputTokens)
					records = append(
						records,
						newRecord(
							formatLongID(id),
							outputTokens,
							withTimestamp(baseTime.AddDate(0, id%2, 0).Add(time.Duration(random.IntN(60))*time.Second)),
							withText(usage.CustomerID, []string{"", "a"}[random.IntN(2)]),
						),
					)
				}
				var counts ImportCounts
				if random.IntN(5) == 0 {
					counts = must(importRecords(store, resolve.RejectOverlap, records...))(t).ImportCounts
				} else {
					counts = must(commitLiveRecords(store, records...))(t)
				}
				if n := counts.Accepted + counts.Duplicates + counts.Replaced; n != int64(len(records)) {
					t.Fatalf("%+v accounts for %d of %d records", counts, n, len(records))
				}
				if random.IntN(12) == 0 {
					simulateCrash(store)
					store = openTestStore(t, dir, Options{FlushRowCount: 8})
				}
				if random.IntN(3) == 0 {
					var outputTokens int64
					for _, n := range maxTokensByID {
						outputTokens += n
					}
					subscriber.assertTotals(t, store, int64(len(maxTokensByID)), outputTokens)
				}
			}
		})
	}
}

func TestLargeImportSpillsAndDeduplicates(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	importRange := func(from, to int) Import {
		batch := store.NewBatch()
		defer batch.Discard()
		sink := batch.NewSink()
		for i := from; i < to; i++ {
			record := newRecord(formatLongID(i), 1)
			if err := sink.AddRecord(&record); err != nil {
				t.Fatal(err)
			}
		}
		record := Import{Name: "large"}
		return *must(&record, batch.ImportRecords(t.Context(), &record, ImportOptions{}))(t)
	}
	importRange(0, 1_100_000)
	actual := importRange(
		1_000_000,
		1_150_000,
	).ImportCounts
	expected := (ImportCounts{Accepted: 50_000, Duplicates: 100_000})
	if actual != expected {
		t.Errorf("tally %+v; expected %+v", actual, expected)
	}
	if actual := must(
		commitLiveRecords(store, newRecord(formatLongID(1_000_001), 4), newRecord(formatLongID(1_149_999), 1)),
	)(t); actual != (ImportCounts{Replaced: 1, Duplicates: 1}) {
		t.Errorf("tally %+v", actual)
	}
	new(totalsSubscriber).assertTotals(t, store, 1_150_000, 1_150_003)
}

func TestConcurrentBatchesUseGroupCommit(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{FlushRowCount: 16})
	var senders sync.WaitGroup
	var subscriber totalsSubscriber
	for range 8 {
		senders.Go(func() {
			for i := range 200 {
				if _, err := commitLiveRecords(store, newRecord(formatLongID(i), 2)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	for range 5 {
		if err := subscriber.readChanges(store, false); err != nil {
			t.Fatal(err)
		}
	}
	senders.Wait()
	subscriber.assertTotals(t, store, 200, 400)
	if err := store.CompactSegments(t.Context()); err != nil {
		t.Fatal(err)
	}
	if state := store.getState(); len(state.Segments) >= minSegmentsToMerge || len(state.Runs) > 4 {
		t.Errorf("%d segments and %d runs are left after compaction", len(state.Segments), len(state.Runs))
	}
}

func TestIncrementallyFlushedRowCanBeReplaced(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{FlushRowCount: incrementalFlushSteps})
	must(commitLiveRecords(store, newRecord(formatLongID(1), 1), newRecord(formatLongID(2), 10)))(t)
	store.flush.waitForStep()
	if len(store.flush.locations) != 2 {
		t.Fatalf("%d rows were written ahead", len(store.flush.locations))
	}
	must(commitLiveRecords(store, newRecord(formatLongID(1), 5)))(t)
	if err := store.FlushWAL(t.Context()); err != nil {
		t.Fatal(err)
	}
	new(totalsSubscriber).assertTotals(t, store, 2, 15)
	if remainingFiles := must(os.ReadDir(store.GetTempDirectory()))(t); len(remainingFiles) > 0 {
		t.Errorf("%d temporary files are left", len(remainingFiles))
	}
}

func TestUndoRestoresTotalsAndChecksDependencies(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	var subscriber totalsSubscriber
	firstImport := must(
		importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 1), newRecord(formatLongID(2), 10)),
	)(t)
	secondImport := must(
		importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 5), newRecord(formatLongID(3), 100)),
	)(t)
	subscriber.assertTotals(t, store, 3, 115)
	_, err := store.UndoImport(t.Context(), firstImport.ID)
	if !usererror.IsUserError(err) ||
		!strings.Contains(err.Error(), "later import 2") {
		t.Fatalf("undoing an overlapped import: %v", err)
	}
	must(store.UndoImport(t.Context(), secondImport.ID))(t)
	subscriber.assertTotals(t, store, 2, 11)
	must(store.UndoImport(t.Context(), firstImport.ID))(t)
	subscriber.assertTotals(t, store, 0, 0)
	thirdImport := must(importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 1)))(t)
	subscriber.assertTotals(t, store, 1, 1)
	must(commitLiveRecords(store, newRecord(formatLongID(1), 1)))(t)
	must(store.UndoImport(t.Context(), thirdImport.ID))(t)
	subscriber.assertTotals(t, store, 1, 1) // The live copy remains.
}

var corruptionByName = map[string]func(path string) error{
	"missing": os.Remove,
	"cut":     func(path string) error { return os.Truncate(path, 8) },
	"flipped": func(path string) error {
		content, _ := os.ReadFile(path)
		content[len(content)/2] ^= 1
		return os.WriteFile(path, content, 0o600)
	},
}

func TestCorruptFilesAreRebuiltOrReported(t *testing.T) {
	for name, corruptFile := range corruptionByName {
		for _, pattern := range []string{"usage/*/*", "index/*", "rollups/*/*"} {
			t.Run(name+" "+pattern, func(t *testing.T) {
				dir := t.TempDir()
				store := openTestStore(t, dir, Options{})
				must(importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 7)))(t)
				if pattern != "usage/*/*" {
					new(totalsSubscriber).assertTotals(t, store, 1, 7)
				}
				simulateCrash(store)
				path := must(filepath.Glob(filepath.Join(dir, pattern)))(t)[0]
				if err := corruptFile(path); err != nil {
					t.Fatal(err)
				}
				store = openTestStore(t, dir, Options{})
				if pattern != "usage/*/*" { // Derived files are rebuilt.
					must(importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 7)))(t)
					new(totalsSubscriber).assertTotals(t, store, 1, 7)
				} else if corruptionError, ok := errors.AsType[*disk.CorruptionError](new(totalsSubscriber).readChanges(store, true)); !ok || corruptionError.Path != path {
					t.Errorf("reading a damaged segment gave %v", corruptionError)
				}
			})
		}
	}
}

func TestOpenRejectsLockedOrInvalidDirectory(t *testing.T) {
	dir := t.TempDir()
	store := openTestStore(t, dir, Options{})
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) {
		t.Errorf("a second writer: %v", err)
	}
	simulateCrash(store)
	if err := os.WriteFile(filepath.Join(dir, formatFile), []byte("99\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir, Options{}); !usererror.IsUserError(err) {
		t.Errorf("a newer format: %v", err)
	}
	for _, name := range []string{"why?", `a\b`} {
		if _, err := Open(filepath.Join(dir, name), Options{}); !usererror.IsUserError(err) {
			t.Errorf("the name %s, which DuckDB misreads: %v", name, err)
		}
	}
	unrelatedDirectory := t.TempDir()
	if err := os.Mkdir(filepath.Join(unrelatedDirectory, "usage"), 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(unrelatedDirectory, Options{}); !usererror.IsUserError(err) {
		t.Errorf("unrelated directory: %v", err)
	}
}

package store

import (
	"errors"
	"testing"
	"time"

	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// newSourceRecords returns the records that source logs for calls [from, until). Call i has i+1 tokens.
func newSourceRecords(source string, from, until int, modifiers ...func(*usage.Record)) (records []usage.Record) {
	for i := from; i < until; i++ {
		records = append(records, newRecord(source+formatLongID(i), int64(i+1),
			append([]func(*usage.Record){
				withText(usage.Source, source),
				withTimestamp(baseTime.Add(time.Duration(i) * time.Second)),
			}, modifiers...)...))
	}
	return records
}

func commitAndFlush(t *testing.T, store *Store, batches ...[]usage.Record) {
	t.Helper()
	for _, records := range batches {
		must(commitLiveRecords(store, records...))(t)
		if err := store.FlushWAL(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
}

func countBySource(t *testing.T, store *Store) map[string]int {
	countBySourceName := map[string]int{}
	err := store.Reader.Scan(t.Context(), query.RequestFilter{}, func(record *usage.Record) error {
		countBySourceName[record.GetText(usage.Source)]++
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return countBySourceName
}

func TestRetainedSourceIsIndependentOfArrivalOrder(t *testing.T) {
	for _, order := range [][2]string{{"a", "b"}, {"b", "a"}} {
		store := openTestStore(t, t.TempDir(), Options{})
		commitAndFlush(t, store, newSourceRecords(order[0], 0, 3), newSourceRecords(order[1], 0, 3))
		if countBySourceName := countBySource(t, store); countBySourceName["a"] != 3 || countBySourceName["b"] != 0 {
			t.Errorf("in the order %v: %v", order, countBySourceName)
		}
	}
}

func TestSourceOverlapAppliesRetroactivelyAndSurvivesCompaction(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	var subscriber totalsSubscriber
	const callCount = 3 * minSegmentsToMerge
	for i := range callCount {
		commitAndFlush(t, store, newSourceRecords("a", i, i+1), newSourceRecords("b", i, i+1))
		if i >= 2 {
			subscriber.assertTotals(t, store, int64(i+1), int64((i+1)*(i+2)/2))
		}
	}
	if err := store.CompactSegments(t.Context()); err != nil {
		t.Fatal(err)
	}
	commitAndFlush(t, store, newSourceRecords("b", 3, 4)) // A retry of a row that is marked as a duplicate.
	subscriber.assertTotals(t, store, callCount, callCount*(callCount+1)/2)
	for _, step := range []struct {
		rule           SourceRule
		countA, countB int
	}{{CountBoth, callCount, callCount}, {CountFirst, 0, callCount}, {CountByEvidence, callCount, 0}} {
		if err := store.SetSourceRule(t.Context(), [2]string{"b", "a"}, step.rule); err != nil {
			t.Fatal(err)
		}
		countBySourceName := countBySource(t, store)
		if countBySourceName["a"] != step.countA ||
			countBySourceName["b"] != step.countB {
			t.Errorf("with the rule %s: %v", step.rule, countBySourceName)
		}
		copyCount := int64((step.countA + step.countB) / callCount)
		subscriber.assertTotals(t, store, copyCount*callCount, copyCount*callCount*(callCount+1)/2)
	}
}

func TestMergedRecordRemainsPaired(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	commitAndFlush(t, store, newSourceRecords("a", 0, 10), newSourceRecords("b", 0, 10))
	commitAndFlush(
		t,
		store,
		newSourceRecords("b", 0, 4, withText(usage.CustomerID, "acme")),
		newSourceRecords("a", 8, 10, withText(usage.Feature, "chat")),
	)
	if countBySourceName := countBySource(t, store); countBySourceName["a"] != 6 || countBySourceName["b"] != 4 {
		t.Errorf("%v; expected the 4 rows with a customer from b, and the other 6 from a", countBySourceName)
	}
}

func TestDeletingSourceRestoresItsDuplicates(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	var subscriber totalsSubscriber
	commitAndFlush(t, store, newSourceRecords("a", 0, 10), newSourceRecords("b", 0, 6))
	var record Import
	deletion := must(store.DeleteRows(t.Context(), &record, DeleteOptions{
		Source: "a",
		Window: snapshot.TimeWindow{Until: maxMicros},
	}))(t)
	if deletion.RequestCount != 4 || deletion.RemainingRequestCount != 6 {
		t.Errorf("%+v; expected 4 requests deleted and 6 remaining", deletion)
	}
	subscriber.assertTotals(t, store, 6, 6*7/2)
	must(store.UndoImport(t.Context(), record.ID))(t)
	subscriber.assertTotals(t, store, 10, 10*11/2)
}

func TestSimilarRecordInUnrelatedTrafficIsCounted(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	commitAndFlush(t, store, newSourceRecords("a", 0, 10), newSourceRecords("b", 10, 20), newSourceRecords("b", 0, 1))
	new(totalsSubscriber).assertTotals(t, store, 21, 20*21/2+1)
}

func TestImportFromSecondSourceReportsOverlapConflict(t *testing.T) {
	tracerRecords := newSourceRecords(
		"langfuse",
		0,
		6,
		withText(usage.Model, "openai/m-2025-04-14"),
		withText(usage.CustomerID, "acme"),
	)
	for i := range tracerRecords {
		tracerRecords[i].SetInt(usage.Timestamp, tracerRecords[i].GetInt(usage.Timestamp)+9*usage.MicrosPerSecond)
	}
	for overlapPolicy, copyCount := range map[resolve.OverlapPolicy]int64{
		resolve.KeepStored: 1,
		resolve.KeepNew:    1,
		resolve.KeepBoth:   2,
	} {
		store := openTestStore(t, t.TempDir(), Options{})
		must(importRecords(store, resolve.RejectOverlap, newSourceRecords("litellm", 0, 6)...))(t)
		_, err := importRecords(store, resolve.RejectOverlap, tracerRecords...)
		conflictError, _ := errors.AsType[*resolve.OverlapConflictError](err)
		if conflictError == nil || conflictError.Conflicts[0].Kind != resolve.SimilarCalls ||
			conflictError.Conflicts[0].RowCount != 6 {
			t.Fatalf("without an answer: %v", err)
		}
		record := must(importRecords(store, overlapPolicy, tracerRecords...))(t)
		var subscriber totalsSubscriber
		subscriber.assertTotals(t, store, 6*copyCount, 21*copyCount)
		must(store.UndoImport(t.Context(), record.ID))(t)
		subscriber.assertTotals(t, store, 6, 21)
	}
}

func TestUndoRejectsRestoringReimportedRows(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	must(importRecords(store, resolve.RejectOverlap, newSourceRecords("a", 0, 3)...))(t)
	secondImport := must(importRecords(store, resolve.KeepNew, newSourceRecords("b", 0, 3)...))(t)
	thirdImport := must(importRecords(store, resolve.KeepBoth, newSourceRecords("a", 0, 3)...))(t)
	if _, err := store.UndoImport(t.Context(), secondImport.ID); !usererror.IsUserError(err) {
		t.Fatalf("an undo that would leave each id twice: %v", err)
	}
	must(store.UndoImport(t.Context(), thirdImport.ID))(t)
	must(store.UndoImport(t.Context(), secondImport.ID))(t)
	new(totalsSubscriber).assertTotals(t, store, 3, 1+2+3)
}

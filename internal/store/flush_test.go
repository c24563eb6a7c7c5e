package store

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

// Each batch adds a column or a month, so that files are closed during the incremental flush.
func TestIncrementalFlushFailureLosesNoRows(t *testing.T) {
	batches := [][]usage.Record{
		{newRecord(formatLongID(1), 1)},
		{newRecord(formatLongID(2), 2, withText(usage.CustomerID, "acme"))},
		{newRecord(formatLongID(3), 4, withTimestamp(baseTime.AddDate(0, 1, 0))), newRecord(formatLongID(1), 1)},
		{newRecord(formatLongID(4), 8, withText(usage.Feature, "chat"))},
	}
	for _, isPersistent := range []bool{false, true} {
		for faultIndex, isTriggered := 1, true; isTriggered; faultIndex++ {
			injector := &faultInjector{isPersistent: isPersistent, failAtOperation: faultIndex}
			store := must(openWithoutBackgroundTasks(t, t.TempDir(), injector.beforeWrite))(t)
			store.options.FlushRowCount = incrementalFlushSteps
			injector.setEnabled(true)
			var rejectedBatches [][]usage.Record
			for _, batch := range batches {
				if _, err := commitLiveRecords(store, batch...); err != nil {
					rejectedBatches = append(rejectedBatches, batch)
				} else if store.flush != nil {
					store.flush.waitForStep()
				}
			}
			isTriggered = injector.setEnabled(false)
			for _, batch := range rejectedBatches {
				must(commitLiveRecords(store, batch...))(t)
			}
			if err := store.FlushWAL(t.Context()); err != nil {
				t.Fatalf("fault %d: %v", faultIndex, err)
			}
			if actual := scanTotals(t, store); actual != [2]int64{4, 15} {
				t.Fatalf("fault %d leaves %v", faultIndex, actual)
			}
			// A persistent fault also fails deletions.
			remainingFiles := must(os.ReadDir(store.GetTempDirectory()))(t)
			if len(remainingFiles) > 0 &&
				!isPersistent {
				t.Fatalf("fault %d leaves %d temporary files", faultIndex, len(remainingFiles))
			}
			simulateCrash(store)
		}
	}
}

func TestIncrementallyFlushedRowsAreErasedAndBackedUp(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{FlushRowCount: incrementalFlushSteps})
	must(commitLiveRecords(store, newRecord(formatLongID(1), 1, withText(usage.CustomerID, "acme"))))(t)
	if err := store.EraseCustomer(t.Context(), newErasure("acme")); err != nil {
		t.Fatal(err)
	}
	must(
		commitLiveRecords(
			store,
			newRecord(formatLongID(2), 2),
			newRecord(formatLongID(1), 1, withText(usage.CustomerID, "acme")),
		),
	)(t)
	var backup bytes.Buffer
	dir := t.TempDir()
	err := errors.Join(store.WriteBackup(t.Context(), &backup), RestoreBackup(t.Context(), dir, &backup))
	if err != nil {
		t.Fatal(err)
	}
	store = openTestStore(t, dir, Options{})
	if actual := scanTotals(t, store); actual != [2]int64{2, 3} {
		t.Errorf("the copy holds %v", actual)
	}
	if err := store.Reader.Scan(
		t.Context(),
		query.RequestFilter{PayerIDs: []string{"acme"}},
		func(*usage.Record) error { return errors.New("acme is back") },
	); err != nil {
		t.Error(err)
	}
}

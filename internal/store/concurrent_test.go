package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

func TestConcurrentStoreOperationsPreserveTotals(t *testing.T) {
	const roundCount = 6
	store := openTestStore(t, t.TempDir(), Options{FlushRowCount: 4})
	ctx := t.Context()
	var subscriber totalsSubscriber
	var workers sync.WaitGroup
	startWorker := func(iterationCount int, operation func(i int) error) {
		workers.Go(func() {
			for i := range iterationCount {
				if err := operation(i); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	withCustomer := withText(usage.CustomerID, "acme")
	for outputTokens := range int64(2) { // Both workers send the same ids; the record with 2 tokens is retained.
		startWorker(10*roundCount, func(i int) error {
			_, err := commitLiveRecords(store, newRecord(formatLongID(i), 1+outputTokens, withCustomer))
			return err
		})
	}
	startWorker(roundCount, func(i int) error {
		_, err := importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(i), 100, withCustomer))
		return err
	})
	startWorker(roundCount, func(i int) error {
		record, err := importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1000+i), 5000, withCustomer))
		if err == nil {
			_, err = store.UndoImport(ctx, record.ID)
		}
		return err
	})
	startWorker(2, func(int) error { return store.EraseCustomer(ctx, newErasure("acme")) })
	startWorker(2, func(int) error { return store.WriteBackup(ctx, io.Discard) })
	startWorker(2, func(int) error {
		verificationResult, err := store.VerifyFiles(ctx, testBoundaries)
		if len(verificationResult.DamageMessages)+len(verificationResult.RebuiltFiles) > 0 {
			err = errors.Join(err, fmt.Errorf("verify found %+v", verificationResult))
		}
		return err
	})
	startWorker(10*roundCount, func(int) error {
		time.Sleep(5 * time.Millisecond)
		return subscriber.readChanges(store, false)
	})
	workers.Wait()
	subscriber.assertTotals(t, store, 10*roundCount, roundCount*100+9*roundCount*2)
	subscriber = totalsSubscriber{}
	if err := subscriber.readChanges(store, true); err != nil {
		t.Fatal(err)
	}
	subscriber.assertTotals(t, store, 10*roundCount, roundCount*100+9*roundCount*2)
}

func TestOverlappingReadersDoNotBlockErasure(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	must(
		importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 1, withText(usage.CustomerID, "acme"))),
	)(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	release := store.files.PinFiles()
	eraseResult := make(chan error)
	go func() { eraseResult <- store.EraseCustomer(ctx, newErasure("acme")) }()
	for {
		select {
		case err := <-eraseResult:
			release()
			if err != nil {
				t.Fatal(err)
			}
			return
		case <-time.After(time.Millisecond):
			nextRelease := store.files.PinFiles()
			release()
			release = nextRelease
		}
	}
}

func TestErasingPseudonymPreservesSegmentFile(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	must(importRecords(store, resolve.RejectOverlap, newRecord("", 7, withText(usage.CustomerID, "acme"))))(t)
	// The second erasure produces identical bytes, and therefore the same file name.
	err := errors.Join(
		store.EraseCustomer(t.Context(), newErasure("acme")),
		store.EraseCustomer(t.Context(), newErasure("erased")),
	)
	if err != nil {
		t.Fatal(err)
	}
	new(totalsSubscriber).assertTotals(t, store, 1, 7)
}

func TestConcurrentReadersComputeRollupOnce(t *testing.T) {
	var writeCount atomic.Int32
	store := openTestStore(t, t.TempDir(), Options{BeforeWrite: func(operation, name string) error {
		if operation == "rename" && strings.Contains(name, snapshot.RollupDirectory) {
			writeCount.Add(1)
		}
		return nil
	}})
	must(importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 7)))(t)
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			var subscriber totalsSubscriber
			if err := subscriber.readChanges(store, true); err != nil || subscriber.outputTokens != 7 {
				t.Errorf("%d tokens, %v", subscriber.outputTokens, err)
			}
		})
	}
	readers.Wait()
	if writeCount.Load() != 1 {
		t.Errorf("the rollup was computed %d times", writeCount.Load())
	}
}

package store

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/usage"
)

// mountTmpfs mounts an empty file system, and returns its root and functions that fill and free it.
func mountTmpfs(t *testing.T, mebibytes int) (root string, fillDisk, freeDisk func()) {
	root = t.TempDir()
	err := exec.Command("mount", "-t", "tmpfs", "-o", fmt.Sprintf("size=%dm", mebibytes), "tmpfs", root).Run()
	if err != nil {
		t.Skip("skipping: mounting a small file system needs root on Linux:", err)
	}
	t.Cleanup(func() { _ = exec.Command("umount", "-l", root).Run() })
	fillerPath := filepath.Join(root, "filler")
	fillDisk = func() {
		err := os.WriteFile(fillerPath, make([]byte, (mebibytes+1)<<20), 0o600)
		if !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("writing the filler returned %v; expected ENOSPC", err)
		}
	}
	freeDisk = func() {
		if err := os.Remove(fillerPath); err != nil {
			t.Error(err)
		}
	}
	return root, fillDisk, freeDisk
}

func TestQuotaErrorActivatesOverlay(t *testing.T) {
	root, _, _ := mountTmpfs(t, 16) // The overflow directory must be on another file system.
	var isOverQuota atomic.Bool
	store := must(openWithoutBackgroundTasks(t, root, func(_, name string) error {
		if isOverQuota.Load() && !strings.HasPrefix(name, "overflow/") && name != manifest.FileName {
			return syscall.EDQUOT
		}
		return nil
	}))(t)
	must(commitLiveRecords(store, newRecord(formatLongID(1), 10)))(t)
	isOverQuota.Store(true)
	_, err := commitLiveRecords(store, newRecord(formatLongID(2), 5))
	if !IsDiskFull(err) {
		t.Fatalf("a delivery over the quota returned %v", err)
	}
	if actualTotals := scanTotals(t, store); actualTotals != [2]int64{1, 10} {
		t.Errorf("the overlay has %v; expected 1 request with 10 tokens", actualTotals)
	}
	if err := store.PutValue("kind", "key", 1); !errors.Is(err, ErrDiskFull) {
		t.Errorf("a write in the overlay returned %v; expected ErrDiskFull", err)
	}
	isOverQuota.Store(false)
	must(commitLiveRecords(store, newRecord(formatLongID(2), 5)))(t)
	new(totalsSubscriber).assertTotals(t, store, 2, 15)
	if files := must(filepath.Glob(store.dir.GetPath("overflow/usage/*/*")))(t); len(files) > 0 {
		t.Errorf("the overlay left %v", files)
	}
}

// DuckDB checkpoints when its WAL reaches 16 MiB, so the disk is filled just before that.
func TestFailedCheckpointLosesNoData(t *testing.T) {
	root, fillDisk, freeDisk := mountTmpfs(t, 64)
	store := openTestStore(t, filepath.Join(root, "data"), Options{})
	must(commitLiveRecords(store, newRecord(formatLongID(1), 10)))(t)
	reservePath := filepath.Join(root, "spare")
	if err := os.WriteFile(reservePath, make([]byte, 4<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	acknowledgedCount := 0
	var err error
	for ; err == nil && acknowledgedCount < 40; acknowledgedCount++ {
		if acknowledgedCount == 14 {
			fillDisk()
			// Free enough space for DuckDB's WAL to exceed its limit, but not for the checkpoint.
			must(0, os.Remove(reservePath))(t)
		}
		var value strings.Builder
		for value.Len() < 1<<20 {
			value.WriteString(rand.Text())
		}
		err = store.PutValue("large", fmt.Sprint(acknowledgedCount), value.String())
	}
	acknowledgedCount--
	if !IsDiskFull(err) {
		t.Fatalf("write %d returned %v; expected a full disk", acknowledgedCount, err)
	}
	assertStored := func() {
		t.Helper()
		new(totalsSubscriber).assertTotals(t, store, 1, 10)
		storedCount := len(must(store.ListValues[string](t.Context(), "large"))(t))
		if storedCount != acknowledgedCount {
			t.Errorf("%d values are stored; %d were acknowledged", storedCount, acknowledgedCount)
		}
		must(0, store.WriteBackup(t.Context(), &bytes.Buffer{}))(t)
	}
	assertStored()
	must(0, store.Close())(t)
	store = openTestStore(t, filepath.Join(root, "data"), Options{})
	assertStored()
	freeDisk()
	must(0, store.PutValue("small", "", 1))(t)
	assertStored()
}

func TestReadsIncludeAcknowledgedRowsDuringDiskFull(t *testing.T) {
	const batchRowCount = 1000 // Larger than the log's padding, so that each batch allocates new blocks.
	root, fillDisk, freeDisk := mountTmpfs(t, 32)
	store := openTestStore(t, filepath.Join(root, "data"), Options{})
	var acknowledgedRows, rejectionCount atomic.Int64
	var isDone atomic.Bool
	var workers sync.WaitGroup
	workers.Go(func() {
		for !isDone.Load() || acknowledgedRows.Load() == 0 {
			var records []usage.Record
			for i := range batchRowCount {
				records = append(records, newRecord(formatLongID(int(acknowledgedRows.Load())+i), 1))
			}
			_, err := commitLiveRecords(store, records...)
			switch {
			case err == nil:
				acknowledgedRows.Add(batchRowCount)
			case IsDiskFull(err):
				rejectionCount.Add(1)
			default:
				t.Error(err)
				return
			}
			time.Sleep(5 * time.Millisecond)
		}
	})
	assertAcknowledgedRows := func() {
		t.Helper()
		minRowCount := acknowledgedRows.Load()
		rowCount := scanTotals(t, store)[0]
		if rowCount < minRowCount ||
			rowCount > acknowledgedRows.Load()+batchRowCount {
			t.Errorf("a scan has %d requests; %d were acknowledged before it", rowCount, minRowCount)
		}
	}
	func() {
		defer workers.Wait()
		defer isDone.Store(true)
		for range 15 {
			time.Sleep(20 * time.Millisecond)
			fillDisk()
			time.Sleep(20 * time.Millisecond)
			assertAcknowledgedRows()
			freeDisk()
			assertAcknowledgedRows()
		}
	}()
	simulateCrash(store)
	store = openTestStore(t, filepath.Join(root, "data"), Options{})
	new(totalsSubscriber).assertTotals(t, store, acknowledgedRows.Load(), acknowledgedRows.Load())
	t.Logf("%d requests acknowledged, %d batches refused", acknowledgedRows.Load(), rejectionCount.Load())
}

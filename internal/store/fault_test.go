package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/wal"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// faultInjector fails operation number failAtOperation after it is enabled and, if isPersistent is true, all later
// operations.
type faultInjector struct {
	sync.Mutex
	isEnabled, isPersistent         bool
	failAtOperation, operationCount int
}

func (f *faultInjector) beforeWrite(string, string) error {
	f.Lock()
	defer f.Unlock()
	if !f.isEnabled {
		return nil
	}
	f.operationCount++
	if f.operationCount == f.failAtOperation || f.isPersistent && f.operationCount > f.failAtOperation {
		return syscall.ENOSPC
	}
	return nil
}

func (f *faultInjector) setEnabled(isEnabled bool) (isTriggered bool) {
	f.Lock()
	defer f.Unlock()
	f.isEnabled = isEnabled
	return f.operationCount >= f.failAtOperation
}

// openWithoutBackgroundTasks opens a store and stops its background goroutine, so that the order of operations is
// deterministic.
func openWithoutBackgroundTasks(
	t testing.TB,
	dir string,
	beforeWrite func(operation, name string) error,
) (*Store, error) {
	store, err := Open(dir, Options{BeforeWrite: beforeWrite})
	if err == nil {
		store.stopBackground()
		store.backgroundTasks.Wait()
		t.Cleanup(func() { simulateCrash(store) })
	}
	return store, err
}

// createSeedDirectory creates a data directory with two imports, enough small API segments to merge, WAL rows and an
// unfinished file: 13 requests with 1,000 + 200 + 8 + 30 tokens.
func createSeedDirectory(t *testing.T) string {
	dir := t.TempDir()
	store := must(openWithoutBackgroundTasks(t, dir, nil))(t)
	withCustomer := withText(usage.CustomerID, "acme-corporation")
	must(
		importRecords(
			store,
			resolve.RejectOverlap,
			newRecord(formatLongID(1), 500, withCustomer),
			newRecord(formatLongID(2), 500),
		),
	)(t)
	must(
		importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(3), 100), newRecord(formatLongID(4), 100)),
	)(t)
	for i := range minSegmentsToMerge {
		must(commitLiveRecords(store, newRecord(formatLongID(10+i), 1)))(t)
		if err := store.FlushWAL(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	must(commitLiveRecords(store, newRecord(formatLongID(20), 30, withCustomer)))(t)
	must(store.dir.CreateTempFile())(t)
	simulateCrash(store)
	return dir
}

const seedRequestCount, seedTokenCount = 13, 1238

func newErasure(customer string) *Erasure {
	return &Erasure{
		Identifiers: []string{customer},
		Pseudonym:   "erased",
		IsOwner:     func(payer query.Payer) bool { return payer.CustomerID == customer },
	}
}

// scanTotals returns the store's total requests and output tokens.
func scanTotals(t *testing.T, store *Store) (totals [2]int64) {
	t.Helper()
	err := store.Reader.Scan(t.Context(), query.RequestFilter{}, func(record *usage.Record) error {
		totals[0], totals[1] = totals[0]+record.GetInt(usage.Requests), totals[1]+record.GetInt(usage.OutputTokens)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return totals
}

func TestEveryFileOperationFailureIsRecoverable(t *testing.T) {
	seedPath := createSeedDirectory(t)
	ctx := context.Background()
	// One row is a duplicate, one replaces 500 tokens with 700, and one is new.
	batch := []usage.Record{
		newRecord(formatLongID(1), 1),
		newRecord(formatLongID(2), 700),
		newRecord(formatLongID(30), 5000, withTimestamp(baseTime.AddDate(0, 1, 0))),
	}
	initialTotals := [2]int64{seedRequestCount, seedTokenCount}
	for name, testCase := range map[string]struct {
		operation func(*Store) error
		expected  [2]int64
	}{
		"import": {
			func(store *Store) error { _, err := importRecords(store, resolve.RejectOverlap, batch...); return err },
			[2]int64{14, seedTokenCount + 5200},
		},
		"delivery": {
			func(store *Store) error { _, err := commitLiveRecords(store, batch...); return err },
			[2]int64{14, seedTokenCount + 5200},
		},
		"two deliveries": {func(store *Store) error {
			// A duplicate, which initialises the WAL.
			if _, err := commitLiveRecords(store, newRecord(formatLongID(20), 1)); err != nil {
				return err
			}
			_, err := commitLiveRecords(store, newRecord(formatLongID(30), 5000))
			return err
		}, [2]int64{14, seedTokenCount + 5000}},
		"flushing":   {func(store *Store) error { return store.FlushWAL(ctx) }, initialTotals},
		"compaction": {func(store *Store) error { return store.CompactSegments(ctx) }, initialTotals},
		"erasure": {
			func(store *Store) error { return store.EraseCustomer(ctx, newErasure("acme-corporation")) },
			initialTotals,
		},
		"undo": {
			func(store *Store) error { _, err := store.UndoImport(ctx, 2); return err },
			[2]int64{11, seedTokenCount - 200},
		},
		"undo of a request that was also sent live": {func(store *Store) error {
			if _, err := commitLiveRecords(store, newRecord(formatLongID(3), 100)); err != nil {
				return err
			}
			_, err := store.UndoImport(ctx, 2)
			return err
		}, [2]int64{12, seedTokenCount - 100}},
		"deletion": {func(store *Store) error {
			_, err := store.DeleteRows(ctx, &Import{}, DeleteOptions{ID: formatLongID(20)})
			return err
		}, [2]int64{12, seedTokenCount - 30}},
		"recovery": {func(*Store) error { return nil }, initialTotals},
	} {
		for _, isPersistent := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " persists=", isPersistent), func(t *testing.T) {
				t.Parallel()
				for faultIndex := 1; ; faultIndex++ {
					dir := filepath.Join(t.TempDir(), "data")
					if err := os.CopyFS(dir, os.DirFS(seedPath)); err != nil {
						t.Fatal(err)
					}
					injector := &faultInjector{
						isEnabled:       name == "recovery",
						isPersistent:    isPersistent,
						failAtOperation: faultIndex,
					}
					store, err := openWithoutBackgroundTasks(t, dir, injector.beforeWrite)
					injector.setEnabled(true)
					if err == nil {
						err = testCase.operation(store)
					}
					if !injector.setEnabled(false) {
						if err != nil || faultIndex == 1 {
							t.Fatalf("with no fault after %d operations: %v", faultIndex-1, err)
						}
						t.Logf("%d faults", faultIndex-1)
						return
					}
					// After a transient fault the process continues; after persistent faults it crashes.
					if isPersistent && store != nil {
						simulateCrash(store)
					}
					if isPersistent || store == nil {
						store = must(openWithoutBackgroundTasks(t, dir, nil))(t)
					}
					actual := scanTotals(t, store)
					if actual != testCase.expected &&
						(err == nil || actual != initialTotals) {
						t.Fatalf(
							"fault %d (%v) leaves %v; expected %v, or %v if it was not acknowledged",
							faultIndex,
							err,
							actual,
							testCase.expected,
							initialTotals,
						)
					}
					if err := testCase.operation(store); err != nil &&
						!strings.Contains(err.Error(), "undone already") {
						t.Fatalf("retry after fault %d: %v", faultIndex, err)
					}
					simulateCrash(store)
					store = must(openWithoutBackgroundTasks(t, dir, nil))(t)
					if actual := scanTotals(t, store); actual != testCase.expected {
						t.Fatalf("fault %d and a retry leave %v; expected %v", faultIndex, actual, testCase.expected)
					}
					simulateCrash(store)
				}
			})
		}
	}
}

// DuckDB's writes bypass the BeforeWrite hook, so this test fills a real file system.
func TestWritesResumeAfterDiskFull(t *testing.T) {
	dir := t.TempDir()
	if err := exec.Command("mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", dir).Run(); err != nil {
		t.Skip("skipping: mounting a small file system needs root on Linux:", err)
	}
	t.Cleanup(func() { _ = exec.Command("umount", "-l", dir).Run() })
	fillerPath := filepath.Join(dir, "filler")
	if err := os.WriteFile(fillerPath, make([]byte, 4<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	store := openTestStore(t, filepath.Join(dir, "data"), Options{})
	makeBatch := func(n int) (records []usage.Record) {
		for i := range 1000 {
			records = append(records, newRecord(formatLongID(n*1000+i), 1))
		}
		return records
	}
	acknowledgedCount := 0
	for ; acknowledgedCount < 1000; acknowledgedCount++ {
		if _, err := commitLiveRecords(store, makeBatch(acknowledgedCount)...); err != nil {
			break
		}
	}
	if err := store.PutValue("large", "", strings.Repeat("x", 1<<20)); err == nil || acknowledgedCount == 0 {
		t.Fatalf("the disk never filled after %d batches", acknowledgedCount)
	}
	if err := os.Remove(fillerPath); err != nil {
		t.Fatal(err)
	}
	must(commitLiveRecords(store, makeBatch(acknowledgedCount)...))(t) // No restart is needed.
	expected := int64(acknowledgedCount+1) * 1000
	new(totalsSubscriber).assertTotals(t, store, expected, expected)
}

// Killing a process does not reveal a missing sync, so this test checks the order of operations.
func TestFilesAreSyncedBeforeCommit(t *testing.T) {
	type fileOperation struct{ kind, name string }
	var mu sync.Mutex
	var operations []fileOperation
	store := must(openWithoutBackgroundTasks(t, createSeedDirectory(t), func(operation, name string) error {
		mu.Lock()
		defer mu.Unlock()
		operations = append(operations, fileOperation{operation, name})
		return nil
	}))(t)
	operations = nil
	must(
		importRecords(
			store,
			resolve.RejectOverlap,
			newRecord(formatLongID(30), 1),
			newRecord(formatLongID(31), 1, withTimestamp(baseTime.AddDate(0, 1, 0))),
		),
	)(t)
	must(commitLiveRecords(store, newRecord(formatLongID(32), 1)))(t)
	must(commitLiveRecords(store, newRecord(formatLongID(33), 1)))(t)
	lastOperation := operations[len(operations)-1]
	if lastOperation.kind != "sync" ||
		!strings.HasPrefix(lastOperation.name, wal.Directory) {
		t.Errorf("a delivery was acknowledged after %v", lastOperation)
	}
	err := errors.Join(
		store.CompactSegments(t.Context()),
		store.EraseCustomer(t.Context(), newErasure("acme-corporation")),
	)
	if err != nil {
		t.Fatal(err)
	}
	isSynced := map[string]bool{}
	unsyncedDirectories := map[string]bool{}
	publishedCount := 0
	isCommitted := true
	for _, operation := range operations {
		sourcePath, targetPath, _ := strings.Cut(operation.name, " to ")
		switch {
		case operation.kind == "write" || operation.kind == "sync":
			isSynced[operation.name] = operation.kind == "sync"
		case operation.kind == "rename" && strings.HasPrefix(targetPath, usageDirectory):
			publishedCount++
			isCommitted = false
			if !isSynced[sourcePath] {
				t.Errorf("%s was renamed before it was synced", targetPath)
			}
			unsyncedDirectories[path.Dir(targetPath)] = true
			unsyncedDirectories[usageDirectory] = true
		case operation.kind == "sync-directory":
			delete(unsyncedDirectories, operation.name)
		case operation.kind == "commit" && len(unsyncedDirectories) > 0:
			t.Errorf("a commit came before the sync of %v", unsyncedDirectories)
		case operation.kind == "committed":
			isCommitted = true
		case operation.kind == "remove" && strings.HasPrefix(operation.name, usageDirectory) && !isCommitted:
			t.Errorf("%s was removed before its replacement was committed", operation.name)
		}
	}
	if publishedCount < 5 {
		t.Errorf("only %d files were published", publishedCount)
	}
}

func TestOpenDetectsLostCommits(t *testing.T) {
	dir := t.TempDir()
	store := must(openWithoutBackgroundTasks(t, dir, nil))(t)
	must(importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 1)))(t)
	must(commitLiveRecords(store, newRecord(formatLongID(2), 1)))(t)
	must(commitLiveRecords(store, newRecord(formatLongID(3), 1)))(t)
	for _, logFile := range []string{manifest.FileName + ".wal", wal.FormatFileName(0)} {
		for name, corruptFile := range corruptionByName {
			// Copying an open directory simulates a killed process.
			crashedDirectory := filepath.Join(t.TempDir(), "data")
			// Truncate the log's padding, so that the corruption affects its frames.
			err := errors.Join(
				os.CopyFS(crashedDirectory, os.DirFS(dir)),
				os.Truncate(filepath.Join(crashedDirectory, wal.FormatFileName(0)), store.wal.GetFileSize()),
				corruptFile(filepath.Join(crashedDirectory, logFile)),
			)
			if err != nil {
				t.Fatal(err)
			}
			if _, err := openWithoutBackgroundTasks(t, crashedDirectory, nil); err == nil ||
				!strings.Contains(err.Error(), strings.TrimSuffix(logFile, ".wal")) {
				t.Errorf("%s %s: %v", name, logFile, err)
			}
			if files := must(filepath.Glob(filepath.Join(crashedDirectory, "usage/*/*")))(t); len(files) != 1 {
				t.Errorf("%s %s cost the Parquet files: %v", name, logFile, files)
			}
		}
	}

	// A frame torn by a power failure was never acknowledged.
	simulateCrash(store)
	tornLog := append(must(os.ReadFile(filepath.Join(dir, wal.FormatFileName(0))))(t), "half of a frame"...)
	if err := os.WriteFile(filepath.Join(dir, wal.FormatFileName(0)), tornLog, 0o600); err != nil {
		t.Fatal(err)
	}
	store = openTestStore(t, dir, Options{})
	must(commitLiveRecords(store, newRecord(formatLongID(4), 1)))(t)
	new(totalsSubscriber).assertTotals(t, store, 4, 4)
}

func TestVerifyRebuildsDerivedFilesAndReportsCorruption(t *testing.T) {
	dir := createSeedDirectory(t)
	store := must(openWithoutBackgroundTasks(t, dir, nil))(t)
	verificationResult := must(store.VerifyFiles(t.Context(), testBoundaries))(t)
	if verificationResult.Requests != seedRequestCount ||
		len(verificationResult.DamageMessages)+len(verificationResult.RebuiltFiles) > 0 {
		t.Fatalf("a sound directory: %+v", verificationResult)
	}
	findFile := func(pattern string, n int) string { return must(filepath.Glob(filepath.Join(dir, pattern)))(t)[n] }
	// A rollup with a valid checksum but another segment's content is detected only by recomputing it.
	targetRollup := findFile("rollups/*/*", 0)
	otherRollup := findFile("rollups/*/*", 5)
	namePrefix, _, _ := strings.Cut(targetRollup, ".")
	content := must(os.ReadFile(otherRollup))(t)
	err := errors.Join(
		os.Remove(targetRollup),
		os.WriteFile(namePrefix+query.FormatRollupSuffix(content), content, 0o600),
		os.Truncate(findFile("index/*", 0), 3),
	)
	if err != nil {
		t.Fatal(err)
	}
	if verificationResult := must(
		store.VerifyFiles(t.Context(), testBoundaries),
	)(t); len(verificationResult.RebuiltFiles) != 2 ||
		len(verificationResult.DamageMessages) > 0 {
		t.Errorf("a wrong rollup and a cut index: %+v", verificationResult)
	}
	new(totalsSubscriber).assertTotals(t, store, seedRequestCount, seedTokenCount)

	damagedPath := findFile("usage/*/*", 1)
	content = must(os.ReadFile(damagedPath))(t)
	content[10] ^= 1
	if err := os.WriteFile(damagedPath, content, 0o600); err != nil {
		t.Fatal(err)
	}
	if verificationResult := must(
		store.VerifyFiles(t.Context(), testBoundaries),
	)(t); len(verificationResult.DamageMessages) != 1 ||
		!strings.Contains(verificationResult.DamageMessages[0], damagedPath) {
		t.Errorf("a flipped bit: %+v", verificationResult)
	}
	if _, ok := errors.AsType[*disk.CorruptionError](store.WriteBackup(t.Context(), &bytes.Buffer{})); !ok {
		t.Error("a backup took the damaged file")
	}
}

func TestBackupAndRestore(t *testing.T) {
	store := must(openWithoutBackgroundTasks(t, createSeedDirectory(t), nil))(t)
	var backup bytes.Buffer
	if err := store.WriteBackup(t.Context(), &backup); err != nil {
		t.Fatal(err)
	}
	validBackup := backup.Bytes()
	dir := t.TempDir()
	corruptedBackup := bytes.Clone(validBackup)
	corruptedBackup[bytes.Index(corruptedBackup, []byte("PAR1"))+20] ^= 1
	for _, invalidBackup := range [][]byte{
		nil,
		validBackup[:2000],
		validBackup[:len(validBackup)-3000],
		corruptedBackup,
	} {
		err := RestoreBackup(t.Context(), dir, bytes.NewReader(invalidBackup))
		if !usererror.IsUserError(err) ||
			IsDataDirectory(dir) {
			t.Fatalf("a bad backup of %d bytes: %v", len(invalidBackup), err)
		}
	}
	if err := RestoreBackup(t.Context(), dir, bytes.NewReader(validBackup)); err != nil {
		t.Fatal(err)
	}
	if err := RestoreBackup(t.Context(), dir, bytes.NewReader(validBackup)); !usererror.IsUserError(err) {
		t.Errorf("restoring over data: %v", err)
	}
	restoredStore := openTestStore(t, dir, Options{})
	counts := must(commitLiveRecords(restoredStore, newRecord(formatLongID(3), 100), newRecord(formatLongID(20), 1)))(t)
	if counts != (ImportCounts{Duplicates: 2}) {
		t.Errorf("the restored index: %+v", counts)
	}
	must(restoredStore.UndoImport(t.Context(), 1))(t)
	new(totalsSubscriber).assertTotals(t, restoredStore, seedRequestCount-2, seedTokenCount-1000)
}

func TestEraseRemovesIdentifiersFromAllFiles(t *testing.T) {
	dir := t.TempDir()
	store := openTestStore(t, dir, Options{})
	secrets := []string{"acme-corporation", "jane-at-acme", "acme-request-000001", "acme-tag"}
	newCustomerRecord := func(id string, outputTokens int64) usage.Record {
		return newRecord(
			id,
			outputTokens,
			withText(usage.CustomerID, secrets[0]),
			withText(usage.UserID, secrets[1]),
			withText(usage.Tags, `{"org":"acme-tag"}`),
		)
	}
	fileRecords := []usage.Record{
		newCustomerRecord(secrets[2], 1),
		newCustomerRecord("", 10),
		newRecord(formatLongID(1), 100, withText(usage.CustomerID, "someone-else")),
	}
	must(importRecords(store, resolve.RejectOverlap, fileRecords...))(t)
	must(importRecords(store, resolve.RejectOverlap, newCustomerRecord(secrets[2], 2)))(t) // Leaves a dead row.
	must(commitLiveRecords(store, newCustomerRecord(formatLongID(2), 1000)))(t)
	if err := store.ImportDocument(t.Context(), &Import{
		Name:     "acme-corporation.csv",
		Document: "list",
	}, secrets); err != nil {
		t.Fatal(err)
	}
	var subscriber totalsSubscriber
	subscriber.assertTotals(t, store, 4, 1112)
	erasure := newErasure(secrets[0])
	erasure.Documents = map[string]any{"list": []string{}}
	if err := store.EraseCustomer(t.Context(), erasure); err != nil {
		t.Fatal(err)
	}
	subscriber.assertTotals(t, store, 4, 1112)
	counts := must(importRecords(store, resolve.RejectOverlap, fileRecords...))(t).ImportCounts
	if counts != (ImportCounts{Duplicates: 3}) {
		t.Errorf("importing the erased rows again: %+v", counts)
	}

	overlappingRecords := []usage.Record{fileRecords[0]} // One duplicate among many new rows.
	for i := range 20 {
		overlappingRecords = append(overlappingRecords, newRecord(formatLongID(100+i), 1))
	}
	must(importRecords(store, resolve.RejectOverlap, overlappingRecords...))(t)

	// Compression could hide a value from a byte search, so Parquet files are also decoded.
	var allContent strings.Builder
	err := filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		allContent.Write(must(os.ReadFile(name))(t))
		if info := must(entry.Info())(t); info.Mode().Perm()&0o077 != 0 && !strings.HasSuffix(name, ".wal") {
			t.Errorf("%s has the mode %v", name, info.Mode())
		}
		if strings.HasSuffix(name, ".parquet") {
			var text string
			err = store.engine.GetMainDB().
				QueryRow("select string_agg(t::varchar) from read_parquet(?) as t", name).
				Scan(&text)
			allContent.WriteString(text)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range must(store.manifest.ListRows(t.Context()))(t) {
		allContent.Write(row.Value)
	}
	i := slices.IndexFunc(secrets, func(secret string) bool {
		return strings.Contains(allContent.String(), secret)
	})
	if i >= 0 {
		t.Errorf("%q is still in the directory", secrets[i])
	}
	if !strings.Contains(allContent.String(), "someone-else") {
		t.Error("the search finds nothing, or another customer was erased")
	}
}

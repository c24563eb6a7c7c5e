package ledger_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usage"
)

// Each row exceeds the import limit, and represents 10 million rows of the maximum size.
func TestReadRejectsOverflowingCountsUntilImportIsUndone(t *testing.T) {
	workspace, err := app.Open(t.Context(), t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer workspace.Close()
	batch := workspace.Store.NewBatch()
	defer batch.Discard()
	sink := batch.NewSink()
	for day := range 10 {
		var record usage.Record
		record.SetInt(usage.Requests, 1)
		record.SetInt(usage.OutputTokens, 1e18)
		record.SetInt(usage.Timestamp, time.Date(2026, 3, 1+day, 12, 0, 0, 0, time.UTC).UnixMicro())
		record.SetText(usage.Model, "m")
		err = errors.Join(err, sink.AddRecord(&record))
	}
	var importRecord store.Import
	if err := errors.Join(err, batch.ImportRecords(t.Context(), &importRecord, store.ImportOptions{})); err != nil {
		t.Fatal(err)
	}
	readLedger := func() error {
		return workspace.Ledger.ReadSnapshot(t.Context(), func(*ledger.Snapshot) error { return nil })
	}
	if err := readLedger(); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Errorf("10¹⁹ tokens: %v", err)
	}
	_, err = workspace.Store.UndoImport(t.Context(), importRecord.ID)
	if err := errors.Join(err, readLedger()); err != nil {
		t.Errorf("after the undo: %v", err)
	}
}

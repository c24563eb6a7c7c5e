package store

import (
	"testing"

	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

func TestResyncIsAtomicAcrossCrash(t *testing.T) {
	newAggregate := func(id, day int, outputTokens int64) usage.Record {
		return newRecord(
			formatLongID(id),
			outputTokens,
			withInt(usage.SumPromptTokens, 0),
			withTimestamp(baseTime.AddDate(0, 0, day)),
		)
	}
	syncFromDay := func(store *Store, day int, aggregates ...usage.Record) error {
		batch := must(newTestBatch(store, aggregates))(t)
		defer batch.Discard()
		window := snapshot.TimeWindow{
			From:  baseTime.AddDate(0, 0, day).UnixMicro(),
			Until: baseTime.AddDate(1, 0, 0).UnixMicro(),
		}
		return batch.ImportRecords(t.Context(), &Import{}, ImportOptions{
			Resync: &ResyncOptions{snapshot.SyncMetadata{Table: "a.b.c"}, window},
		})
	}
	initialTotals := [2]int64{3, 7}
	replacedTotals := [2]int64{3, 21}
	for faultIndex := 1; ; faultIndex++ {
		dir := t.TempDir()
		injector := &faultInjector{isPersistent: true, failAtOperation: faultIndex}
		store := must(openWithoutBackgroundTasks(t, dir, injector.beforeWrite))(t)
		if err := syncFromDay(
			store,
			0,
			newAggregate(1, 0, 1),
			newAggregate(2, 1, 4),
			newAggregate(3, 2, 2),
		); err != nil {
			t.Fatal(err)
		}
		injector.setEnabled(true)
		err := syncFromDay(store, 2, newAggregate(4, 2, 16))
		isTriggered := injector.setEnabled(false)
		simulateCrash(store)
		store = must(openWithoutBackgroundTasks(t, dir, nil))(t)
		if actual := scanTotals(t, store); actual != replacedTotals && (err == nil || actual != initialTotals) {
			t.Fatalf("fault %d (%v) leaves %v", faultIndex, err, actual)
		}
		simulateCrash(store)
		if !isTriggered {
			return
		}
	}
}

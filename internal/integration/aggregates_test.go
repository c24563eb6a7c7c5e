package integration

import (
	"bytes"
	"strings"
	"testing"

	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/resolve"
)

// formatDailyAggregate returns an aggregate record of ten requests at 00:05 UTC on day, in the form that a Trino sync
// produces.
func formatDailyAggregate(day, customer string, dollars int64) string {
	return formatRequestWithCost(day+"T00:05:00Z", customer, dollars, `"requests":10,"sum_prompt_tokens":0`)
}

func (f *workspaceFixture) syncAggregates(
	table, periodQuery string,
	resolution resolve.OverlapPolicy,
	aggregateRecords ...string,
) (app.ImportResult, error) {
	periodFilter := f.parseFilter(periodQuery)
	config := f.Ledger.GetConfig()
	resync := &store.ResyncOptions{
		Table:      table,
		Boundaries: config.GetRollupBoundaries(),
		Window:     config.GetTimeWindow(periodFilter.From, periodFilter.Until),
	}
	return f.Importer.ReplaceAggregates(
		f.t.Context(),
		strings.NewReader(strings.Join(aggregateRecords, "")),
		resync,
		app.ImportOptions{Keep: resolution},
	)
}

func (f *workspaceFixture) mustSyncAggregates(periodQuery string, aggregateRecords ...string) int64 {
	f.t.Helper()
	importResult, err := f.syncAggregates("a.b.c", periodQuery, "", aggregateRecords...)
	f.requireNoError(err)
	return importResult.ID
}

func (f *workspaceFixture) assertTotalCost(expected string) {
	f.t.Helper()
	f.runReport("usage").getSummary().assertFields("cost=" + expected)
}

func TestAggregateSyncIsIdempotent(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "")
	recordWithID := formatRequestWithCost("2026-03-03", "b", 4, `"id":"sum-0000000000000001"`)
	responsePartRecord := formatRequestWithCost(
		"2026-03-03",
		"b",
		8,
		`"requests":0,"response_part":1,"sum_prompt_tokens":0`,
	)
	for range 2 {
		fixture.mustSyncAggregates(
			"",
			formatDailyAggregate("2026-03-01", "a", 1),
			formatDailyAggregate("2026-03-02", "a", 2),
			recordWithID,
			responsePartRecord,
		)
		fixture.runReport("usage").getSummary().assertFields("cost=15 requests=21")
	}
	// An aggregate with a lower cost also replaces the stored one.
	fixture.mustSyncAggregates("from=2026-03-02&to=2026-03-02", formatDailyAggregate("2026-03-02", "a", 1))
	fixture.assertTotalCost("14")

	for _, invalidInput := range []string{
		"",
		"\n",
		`{"model":"dollar"}` + "\n",
		formatDailyAggregate("2026-03-01", "a", 1) + formatRequestWithCost("2026-03-02", "a", -1),
	} {
		if _, err := fixture.syncAggregates("a.b.c", "", "", invalidInput); err == nil {
			t.Errorf("%q replaced the period", invalidInput)
		}
	}
	fixture.assertTotalCost("14")
}

func TestAggregatesAndRequestsOfSameDayAreNotDoubleCounted(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequestWithCost("2026-03-05", "a", 100))
	fixture.mustSyncAggregates(
		"to=2026-03-02",
		formatDailyAggregate("2026-03-01", "a", 1),
		formatDailyAggregate("2026-03-02", "a", 2),
	)
	importWithOptions := func(importOptions app.ImportOptions) error {
		results, err := fixture.Importer.ImportFiles(
			t.Context(),
			"log.jsonl",
			strings.NewReader(formatRequestWithCost("2026-03-02T23:00:00Z", "a", 8)),
			importOptions,
		)
		fixture.requireNoError(err)
		return results[0].Problems.ToError()
	}
	for _, importOptions := range []app.ImportOptions{{}, {DryRun: true}, {Keep: resolve.KeepNew}} {
		fixture.assertErrorContains(
			importWithOptions(importOptions),
			"2026-03-02 to 2026-03-02 are stored already as daily sums of a.b.c",
		)
	}
	// The aggregate's timestamp precedes the stored request's.
	_, err := fixture.syncAggregates("a.b.c", "from=2026-03-05", "", formatDailyAggregate("2026-03-05", "a", 100))
	fixture.assertErrorContains(err, "requests from 2026-03-05 to 2026-03-05 are stored already")
	_, err = fixture.syncAggregates("a.b.renamed", "", "", formatDailyAggregate("2026-03-01", "a", 1))
	fixture.assertErrorContains(err, "sums of a.b.c from 2026-03-01")
	fixture.assertTotalCost("103")

	fixture.requireNoError(importWithOptions(app.ImportOptions{Keep: resolve.KeepBoth}))
	_, err = fixture.syncAggregates("a.b.other", "", resolve.KeepBoth, formatDailyAggregate("2026-03-01", "a", 1))
	fixture.requireNoError(err)
	fixture.importFile("next.jsonl", formatRequestWithCost("2026-03-03T00:00:00Z", "a", 16))
	fixture.sendUsage(formatRequestWithCost("2026-03-04", "a", 32))
	fixture.assertTotalCost("160")
	fixture.runReport("plans").assertNotice("sums_and_requests", false)

	// Live requests are accepted despite the overlap, because rejecting them would lose data.
	fixture.sendUsage(formatRequestWithCost("2026-03-01", "a", 1))
	fixture.runReport("plans").assertNotice("sums_and_requests", true)
	fixture.reopenWorkspace()
	fixture.runReport("plans").assertNotice("sums_and_requests", true)
	_, err = fixture.syncAggregates(
		"a.b.c",
		"to=2026-03-02",
		resolve.KeepBoth,
		formatDailyAggregate("2026-03-02", "a", 2),
	)
	fixture.requireNoError(err)
	fixture.runReport("plans").assertNotice("sums_and_requests", false)
}

func TestTimeZoneChangeRequiresFullAggregateResync(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "")
	fixture.mustSyncAggregates(
		"",
		formatDailyAggregate("2026-03-01", "a", 1),
		formatDailyAggregate("2026-03-02", "a", 2),
	)
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "", "Asia/Tokyo"))
	const expectedFlags = "--from 2026-03-01 --to 2026-03-03" // In Asia/Tokyo, the end of 2 March UTC falls on 3 March.
	text := fixture.runReport("plans").
		findElement("notices", "code", "sync_again").
		getPath("text").
		getText()
	if !strings.Contains(text, expectedFlags) {
		t.Error(text)
	}
	_, err := fixture.syncAggregates("a.b.c", "from=2026-03-03", "", formatDailyAggregate("2026-03-03", "a", 1))
	fixture.assertErrorContains(err, expectedFlags)
	fixture.mustSyncAggregates(
		"from=2026-03-01&to=2026-03-03",
		formatDailyAggregate("2026-03-01", "a", 1),
		formatDailyAggregate("2026-03-02", "a", 1),
		formatDailyAggregate("2026-03-03", "a", 1),
	)
	fixture.assertTotalCost("3")
	fixture.runReport("plans").assertNotice("sync_again", false)
}

func TestReplacedAggregatesPersistAcrossErasureBackupAndUndo(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "")
	firstImportID := fixture.mustSyncAggregates(
		"",
		formatDailyAggregate("2026-03-01", "acme", 1),
		formatDailyAggregate("2026-03-02", "acme", 2),
		formatDailyAggregate("2026-03-03", "acme", 4),
	)
	secondImportID := fixture.mustSyncAggregates(
		"from=2026-03-02&to=2026-03-02",
		formatDailyAggregate("2026-03-02", "acme", 8),
	)
	_, err := fixture.History.UndoImport(t.Context(), secondImportID)
	fixture.assertErrorContains(err, "what it replaced is gone")
	_, err = fixture.Eraser.EraseCustomer(t.Context(), "", "acme")
	fixture.requireNoError(err)

	var backup bytes.Buffer
	fixture.requireNoError(fixture.Store.WriteBackup(t.Context(), &backup))
	directory := t.TempDir()
	fixture.requireNoError(store.RestoreBackup(t.Context(), directory, &backup))
	fixture = openFixture(t, directory)
	fixture.assertTotalCost("13")
	fixture.mustSyncAggregates("from=2026-03-03", formatDailyAggregate("2026-03-03", "b", 16))
	fixture.assertTotalCost("25")
	verification, err := fixture.Store.VerifyFiles(t.Context(), fixture.Ledger.GetConfig().GetRollupBoundaries())
	fixture.requireNoError(err)
	if len(verification.DamageMessages)+len(verification.RebuiltFiles) > 0 || verification.Requests != 30 {
		t.Errorf("%+v", verification)
	}
	_, err = fixture.History.UndoImport(t.Context(), firstImportID)
	fixture.requireNoError(err)
	fixture.assertTotalCost("24")
}

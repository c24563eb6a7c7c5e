package store

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/sql"
)

func TestDirectoryNamesWithSpecialCharacters(t *testing.T) {
	// Each name, interpreted as a glob, also matches its sibling directory.
	for name, siblingName := range map[string]string{
		"d*":               "d1",
		"d[1]":             "d1",
		".d[":              "d",
		"**":               "d",
		`it's "50%" {a,b}`: "d",
		"month=1":          "d",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			parent := t.TempDir()
			store := openTestStore(t, filepath.Join(parent, name), Options{})
			must(
				importRecords(
					store,
					resolve.RejectOverlap,
					newRecord(formatLongID(1), 7, withText(usage.CustomerID, "acme")),
				),
			)(t)
			err := os.CopyFS(
				filepath.Join(parent, siblingName, usageDirectory),
				os.DirFS(store.dir.GetPath(usageDirectory)),
			)
			if err != nil {
				t.Fatal(err)
			}
			new(totalsSubscriber).assertTotals(t, store, 1, 7)
			if err := store.EraseCustomer(t.Context(), newErasure("acme")); err != nil {
				t.Fatal(err)
			}
			rowCount := must(store.Reader.ExportRequests(t.Context(), query.RequestFilter{}, io.Discard))(t)
			if rowCount != 1 {
				t.Errorf("exported %d rows", rowCount)
			}
		})
	}
}

func TestQueriesSupportThousandsOfFiles(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	must(
		importRecords(
			store,
			resolve.RejectOverlap,
			newRecord(formatLongID(1), 1),
			newRecord(formatLongID(2), 1),
			newRecord(formatLongID(3), 10),
		),
	)(t)
	// One shard's file has two rows, with 1 and 10 tokens. The first row is dead in every second copy.
	var segments []*snapshot.Segment
	for _, seg := range store.getState().Segments {
		for i := 0; i < 3000 && seg.RowCount == 2; i++ {
			segmentCopy := *seg
			segmentCopy.ID = uint32(i)
			if i%2 == 1 {
				segmentCopy.DeadRows.AddRow(0)
			}
			segments = append(segments, &segmentCopy)
		}
	}
	requests := must(store.Reader.BuildRelation(segments, usage.PublicFields))(t)
	requests.HasRowLocations = true
	var tokenCount, segmentIDSum int64
	err := store.engine.GetMainDB().
		QueryRow("with "+sql.RenderQuery("requests", requests)+" select sum(output_tokens)::bigint, sum(segment) filter (\"row\" = 1)::bigint from requests").
		Scan(&tokenCount, &segmentIDSum)
	if err != nil || tokenCount != 3000*10+1500 || segmentIDSum != 2999*3000/2 {
		t.Errorf("%d tokens and ids that add up to %d: %.300v", tokenCount, segmentIDSum, err)
	}
}

func TestDryRunLeavesNoFiles(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	batch := must(newTestBatch(store, []usage.Record{newRecord(formatLongID(1), 7)}))(t)
	var subscriber totalsSubscriber
	err := batch.ImportRecords(
		t.Context(),
		&Import{},
		ImportOptions{DryRun: true, Observer: &RollupObserver{Consumer: &subscriber}},
	)
	if err != nil ||
		subscriber.outputTokens != 7 {
		t.Fatal(subscriber.outputTokens, err)
	}
	batch.Discard()
	if remainingFiles := must(filepath.Glob(store.dir.GetPath("*/*")))(t); len(remainingFiles) > 0 {
		t.Errorf("left behind: %v", remainingFiles)
	}
}

func TestScanSupportsFilesWithDifferentColumns(t *testing.T) {
	store := openTestStore(t, t.TempDir(), Options{})
	must(importRecords(store, resolve.RejectOverlap, newRecord(formatLongID(1), 1)))(t)
	must(
		importRecords(
			store,
			resolve.RejectOverlap,
			newRecord(formatLongID(2), 1, withText(usage.ConversationID, "c"), withText(usage.CustomerID, "acme")),
		),
	)(t)
	var countQuery query.ConversationTaskQuery
	countQuery.AddPayer(query.Payer{}, 0)
	countQuery.AddPayer(query.Payer{CustomerID: "acme"}, 1)
	counts := must(store.Reader.CountConversationsAndTasks(t.Context(), &countQuery))(t)
	if len(counts) != 1 || counts[0].OwnerIndex != 1 ||
		counts[0].ConversationCount != 1 {
		t.Errorf("milestones %+v; expected acme's one conversation", counts)
	}
}

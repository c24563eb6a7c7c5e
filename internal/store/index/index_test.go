package index

import (
	"math/bits"
	"os"
	"testing"

	"tokenmargin/internal/store/disk"
)

func TestMergedRunFindsRowsOfRetainedSegments(t *testing.T) {
	dir := &disk.Dir{Root: t.TempDir()}
	assertNoError := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	assertNoError(os.Mkdir(dir.GetPath(disk.TempDirectory), 0o700))
	// Row n has the same key in every segment. The first run is loaded into memory and the second is memory-mapped.
	getKey := func(row uint32) uint64 { return bits.Reverse64(uint64(row)) }
	spans := []SegmentSpan{
		{Segment: 1, RowCount: 100},
		{Segment: 2, RowCount: maxInMemoryRunEntries + 1},
		{Segment: 3, RowCount: 10},
	}
	var sources []EntrySource
	for _, span := range spans {
		buffer := NewSpillBuffer(dir)
		for row := range span.RowCount {
			assertNoError(buffer.AddEntry(Entry{Key: getKey(row), Segment: span.Segment, Row: row}))
		}
		run, err := BuildRun(t.Context(), dir, []SegmentSpan{span}, []EntrySource{buffer}, nil)
		assertNoError(err)
		source, err := NewRunSource(dir, run)
		assertNoError(err)
		sources = append(sources, source)
	}
	run, err := BuildRun(t.Context(), dir, spans[:2], sources, nil)
	assertNoError(err)
	reader, err := Open(dir, run)
	assertNoError(err)
	defer reader.Close()
	for row, expected := range map[uint32]int{
		0:                         2,
		99:                        2,
		100:                       1,
		maxInMemoryRunEntries:     1,
		maxInMemoryRunEntries + 1: 0,
	} {
		matches := reader.FindEntries(getKey(row), new(int), nil)
		if len(matches) != expected || expected > 0 && (matches[0].Row != row || matches[expected-1].Segment != 2) {
			t.Errorf("row %d: %+v; expected it in %d segments", row, matches, expected)
		}
	}
	var queryEntries []Entry
	for row := range uint32(2 * maxInMemoryRunEntries) {
		queryEntries = append(queryEntries, Entry{Key: getKey(row), Row: row})
	}
	SortEntries(queryEntries)
	isPresent := make([]bool, len(queryEntries))
	reader.MarkPresentKeys(queryEntries, isPresent)
	for i, entry := range queryEntries {
		if isPresent[i] != (entry.Row <= maxInMemoryRunEntries) {
			t.Fatalf("row %d is marked %t", entry.Row, isPresent[i])
		}
	}
}

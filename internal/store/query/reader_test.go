package query

import (
	"context"
	"errors"
	"os"
	"testing"

	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

func TestRetiredSegmentLeavesChunkTimeCache(t *testing.T) {
	dir := &disk.Dir{Root: t.TempDir()}
	seg := writeTestSegment(t, dir)
	files := snapshot.NewFileSet(dir)
	state := &snapshot.State{Segments: map[uint32]*snapshot.Segment{seg.ID: seg}}
	pinState := func(context.Context, func(*snapshot.State) bool) (*snapshot.State, func(), error) {
		return state, files.PinFiles(), nil
	}
	reader := NewReader(dir, files, nil, pinState)
	isCached := func() bool {
		_, found := reader.chunkTimesByFile.Load(seg.Name)
		return found
	}
	// Retire the file during the scan, as a concurrent compaction would.
	err := reader.ScanRequests(
		t.Context(),
		snapshot.RollupBoundaries{},
		snapshot.TimeWindow{Until: 2},
		0,
		func(*Request) {
			files.RetireFiles([]string{seg.Name})
			if !isCached() {
				t.Error("the pinned file has no cache entry")
			}
		},
	)
	if err != nil {
		t.Fatal(err)
	}
	if isCached() {
		t.Error("the deleted file still has a cache entry")
	}
}

// writeTestSegment returns a segment with one request at timestamp 1.
func writeTestSegment(t *testing.T, dir *disk.Dir) *snapshot.Segment {
	t.Helper()
	if err := os.MkdirAll(dir.GetPath(disk.TempDirectory), 0o700); err != nil {
		t.Fatal(err)
	}
	file, err := dir.CreateTempFile()
	if err != nil {
		t.Fatal(err)
	}
	var record usage.Record
	record.Reset()
	record.SetText(usage.Model, "m")
	record.SetInt(usage.Timestamp, 1)
	writer := segment.NewWriter(file, segment.RequiredFields)
	if err := errors.Join(writer.AddRecord(&record), writer.Close()); err != nil {
		t.Fatal(err)
	}
	seg := &snapshot.Segment{ID: 1, RowCount: 1, Columns: snapshot.ColumnSet(segment.RequiredFields)}
	seg.AddRecord(&record)
	seg.FileInfo, err = file.FinishWriting(false)
	if err != nil {
		t.Fatal(err)
	}
	return seg
}

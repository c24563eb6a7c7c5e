package store

import (
	"context"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

const (
	// maxSegmentRows keeps a file fast to roll up or rewrite. A file usually has one row group, which DuckDB
	// aggregates on one core without a merge step.
	maxSegmentRows = 1 << 20
	// maxBufferedRows is the maximum number of rows that a spool buffers across all months.
	maxBufferedRows = maxSegmentRows * 5 / 4
)

// segmentSpool writes one goroutine's records to temporary segments, partitioned by month.
type segmentSpool struct {
	owner       *segmentWriter
	columns     usage.FieldSet
	openByMonth map[calendar.Month]*openSegment
	current     *openSegment
	recordCount int
	entryBuffer *index.SpillBuffer
	segments    []*snapshot.Segment
	// recordDigest is the sum of the records' content hashes, which is order-independent.
	recordDigest   uint64
	periodDetector periodDetector
}

// openSegment is a segment that is being written.
type openSegment struct {
	*snapshot.Segment
	file                    *disk.TempFile
	writer                  *segment.Writer
	columns                 usage.FieldSet
	fromMicros, untilMicros int64 // The bounds of the segment's month.
}

// AddRecord implements usage.Sink.
func (s *segmentSpool) AddRecord(record *usage.Record) (err error) {
	timestampMicros := record.GetInt(usage.Timestamp)
	target := s.current
	if target == nil || timestampMicros < target.fromMicros || timestampMicros >= target.untilMicros ||
		!target.canAccept(record) {
		target, err = s.getOpenSegment(record)
		if err != nil {
			return err
		}
		s.current = target
	}
	if record.HasField(usage.ResponsePart) {
		target.PartRows.AddRow(target.RowCount)
	}
	fingerprint := record.ComputeFingerprint()
	err = addIndexEntries(s.entryBuffer, record, fingerprint, snapshot.RowLocation{
		SegmentID: target.ID,
		Row:       target.RowCount,
	})
	if err != nil {
		return err
	}
	s.recordDigest += fingerprint.ContentHash
	s.periodDetector.addRecord(record)
	target.RowCount++
	target.HasFallbackIDs = target.HasFallbackIDs ||
		!record.HasField(usage.CustomerID) && record.GetFields()&usage.FallbackIDFields != 0
	target.AddRecord(record)
	s.recordCount++
	if s.recordCount%(16<<10) == 0 {
		if err := s.limitMemory(); err != nil {
			return err
		}
	}
	return target.writer.AddRecord(record)
}

// getLastLocation returns the location of the most recently added record.
func (s *segmentSpool) getLastLocation() snapshot.RowLocation {
	return snapshot.RowLocation{SegmentID: s.current.ID, Row: s.current.RowCount - 1}
}

// addWithMarks is like AddRecord, and also copies the marks of sourceRow in source.
func (s *segmentSpool) addWithMarks(record *usage.Record, source *snapshot.Segment, sourceRow uint32) error {
	if err := s.AddRecord(record); err != nil {
		return err
	}
	s.current.CopyMarks(s.current.RowCount-1, &source.RowMarks, sourceRow)
	return nil
}

func addIndexEntries(
	entryBuffer *index.SpillBuffer,
	record *usage.Record,
	fingerprint usage.Fingerprint,
	location snapshot.RowLocation,
) error {
	err := entryBuffer.AddEntry(index.NewEntry(record, fingerprint, location.SegmentID, location.Row))
	if err != nil || !record.HasField(usage.Span) {
		return err
	}
	return entryBuffer.AddEntry(index.NewTraceEntry(record, location.SegmentID, location.Row))
}

func (s *openSegment) canAccept(record *usage.Record) bool {
	return record.GetFields()&^s.columns == 0 && s.RowCount < maxSegmentRows
}

func (s *segmentSpool) getOpenSegment(record *usage.Record) (*openSegment, error) {
	month := calendar.GetDay(time.UnixMicro(record.GetInt(usage.Timestamp)).UTC()).GetMonth()
	if target := s.openByMonth[month]; target != nil {
		if target.canAccept(record) {
			return target, nil
		}
		if err := s.closeSegment(target); err != nil {
			return nil, err
		}
	}
	file, err := s.owner.dir.CreateTempFile()
	if err != nil {
		return nil, err
	}
	s.columns |= record.GetFields()
	target := &openSegment{
		Segment: &snapshot.Segment{ID: s.owner.lastSegmentID.Add(1), Month: month},
		file:    file, writer: segment.NewWriter(file, s.columns), columns: s.columns,
		fromMicros:  month.GetFirstDay().ToTime().UnixMicro(),
		untilMicros: (month + 1).GetFirstDay().ToTime().UnixMicro(),
	}
	target.Columns = snapshot.ColumnSet(target.columns)
	s.openByMonth[month] = target
	return target, nil
}

// limitMemory flushes the largest row group once maxBufferedRows are buffered, which happens with unordered input.
func (s *segmentSpool) limitMemory() error {
	largestSegment := s.current
	bufferedRowCount := 0
	for _, target := range s.openByMonth {
		bufferedRowCount += target.writer.GetBufferedRowCount()
		if target.writer.GetBufferedRowCount() > largestSegment.writer.GetBufferedRowCount() {
			largestSegment = target
		}
	}
	if bufferedRowCount < maxBufferedRows {
		return nil
	}
	return largestSegment.writer.Flush()
}

func (s *segmentSpool) closeSegment(target *openSegment) (err error) {
	if err := target.writer.Close(); err != nil {
		return err
	}
	delete(s.openByMonth, target.Month)
	target.FileInfo, err = target.file.FinishWriting(true)
	if err != nil {
		return err
	}
	target.UpdateUnions()
	s.owner.files.MarkVerified(target.Name)
	s.segments = append(s.segments, target.Segment)
	return nil
}

// finishSegments closes and syncs the open segments. Later records are written to new segments.
func (s *segmentSpool) finishSegments() error {
	s.current = nil
	for _, target := range s.openByMonth {
		if err := s.closeSegment(target); err != nil {
			return err
		}
	}
	return nil
}

// discardFiles removes the spool's unpublished files.
func (s *segmentSpool) discardFiles() {
	for _, target := range s.openByMonth {
		target.file.Discard()
	}
	for _, seg := range s.segments {
		s.owner.files.RemoveTemporaryFile(seg.FileInfo)
	}
	s.entryBuffer.Discard()
	s.openByMonth = nil
	s.segments = nil
}

func getIndexSpans(segments []*snapshot.Segment) (spans []index.SegmentSpan) {
	for _, seg := range segments {
		spans = append(spans, index.SegmentSpan{Segment: seg.ID, RowCount: seg.RowCount})
	}
	return spans
}

// addToChange adds the spool's segments and their index run to a change. The records must already be resolved.
func (s *segmentSpool) addToChange(ctx context.Context, change *pendingChange) error {
	if err := s.finishSegments(); err != nil || len(s.segments) == 0 {
		return err
	}
	run, err := index.BuildRun(ctx, s.owner.dir, getIndexSpans(s.segments), []index.EntrySource{s.entryBuffer}, nil)
	if err != nil {
		return err
	}
	change.addedSegments = append(change.addedSegments, s.segments...)
	change.addedRuns = append(change.addedRuns, run)
	s.segments = nil
	return nil
}

package snapshot

import (
	"encoding/json/v2"
	"fmt"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/usage"
)

// APIImportID is the import id shared by all small API batches, which cannot be undone individually.
const APIImportID = 0

// Segment is one Parquet file with the rows of one month and one import. The file is immutable, as is any Segment
// visible to readers.
type Segment struct {
	disk.FileInfo
	ID uint32 `json:"id"`
	SegmentOrigin
	Month    calendar.Month `json:"month"`
	RowCount uint32         `json:"rows"`
	Columns  ColumnSet      `json:"columns"`
	// HasFallbackIDs is true if any row has a user, team or API key id but no customer id.
	HasFallbackIDs bool `json:"askers,omitempty"`
	TrafficSummary
	// SyncMetadata is set on segments of aggregates computed by a remote engine.
	SyncMetadata *SyncMetadata `json:"synced,omitempty"`
	RowMarks

	// PartRows are the additional parts of responses. They are known only while the segment is being imported.
	PartRows segment.RowSet `json:"-"`
}

// SegmentOrigin describes how a segment's rows were ingested.
type SegmentOrigin struct {
	ImportID int64 `json:"import"`
	// IsLargeBatch marks an import that was received through the API as live traffic.
	IsLargeBatch bool `json:"large_batch,omitempty"`
	// IsDistinct is true if the user specified that the rows duplicate no other source.
	IsDistinct bool `json:"distinct,omitempty"`
	// AggregationPeriod is the duration that each aggregate record covers, in microseconds. 0 means a day, and
	// a negative value means none.
	AggregationPeriod int64 `json:"sum_period,omitempty"`
}

// IsLive reports whether the rows were received through the API.
func (o SegmentOrigin) IsLive() bool { return o.ImportID == APIImportID || o.IsLargeBatch }

// ColumnSet is stored by name rather than by number, so that fields can be added.
type ColumnSet usage.FieldSet

// MarshalJSON implements json.Marshaler.
func (s ColumnSet) MarshalJSON() ([]byte, error) {
	return json.Marshal(usage.FieldSet(s).ListNames(), json.FormatNilSliceAsNull(true))
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *ColumnSet) UnmarshalJSON(text []byte) error {
	var fields []usage.Field
	err := json.Unmarshal(text, &fields)
	for _, field := range fields {
		*s |= 1 << field
	}
	return err
}

// GetFields returns the file's columns.
func (seg *Segment) GetFields() usage.FieldSet { return usage.FieldSet(seg.Columns) }

// GetRollupFields returns the columns that the segment's rollup must read.
func (seg *Segment) GetRollupFields() usage.FieldSet {
	if seg.HasFallbackIDs {
		return seg.GetFields()
	}
	return seg.GetFields() &^ usage.FallbackIDFields
}

// GetActiveRows returns the rows that count towards totals.
func (seg *Segment) GetActiveRows() segment.RowSet { return seg.DeadRows.Complement(seg.RowCount) }

// GetAllRows returns every row, including the dead ones.
func (seg *Segment) GetAllRows() segment.RowSet { return segment.RowSet(nil).Complement(seg.RowCount) }

// GetPresentRows returns the rows that represent a call, including cross-source duplicates.
func (seg *Segment) GetPresentRows() segment.RowSet { return seg.AbsentRows.Complement(seg.RowCount) }

// HasErasedRows reports whether any row may have pseudonymised identifiers.
func (seg *Segment) HasErasedRows() bool { return seg.GetFields().HasField(usage.Erased) }

// RollupDirectory holds the cached rollups, in one subdirectory per segment.
const RollupDirectory = "rollups"

// GetRollupDirectory returns the directory of the segment's cached rollups.
func (seg *Segment) GetRollupDirectory() string {
	return fmt.Sprintf("%s/%06d-%016x", RollupDirectory, seg.ID, seg.Checksum)
}

// GetSharedDays returns the days that a synced segment has in common with a traffic summary. It compares days, not
// timestamps, because an aggregate covers a whole day.
func (seg *Segment) GetSharedDays(summary *TrafficSummary) (firstDay, lastDay calendar.Day) {
	firstDay, lastDay = seg.GetDayRange(seg.SyncMetadata.Boundaries.TimeZone)
	trafficFirstDay, trafficLastDay := summary.GetDayRange(seg.SyncMetadata.Boundaries.TimeZone)
	return max(firstDay, trafficFirstDay), min(lastDay, trafficLastDay)
}

// HasSharedDay reports whether GetSharedDays returns a non-empty range.
func (seg *Segment) HasSharedDay(summary *TrafficSummary) bool {
	firstDay, lastDay := seg.GetSharedDays(summary)
	return firstDay <= lastDay && len(summary.Sources) > 0
}

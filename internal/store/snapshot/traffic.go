package snapshot

import (
	"cmp"
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// TrafficSummary holds the time range, sources and id kinds of a set of records, for testing whether two sets can
// overlap.
type TrafficSummary struct {
	FirstMicros int64 `json:"first"`
	LastMicros  int64 `json:"last"`
	// Sources holds at most two names, which is enough to detect multiple sources.
	Sources []string `json:"sources"`
	// IDKinds is 0 in a segment of storage format 1.
	IDKinds usage.IDKind `json:"id_kinds,omitempty"`
}

// AddRecord extends the summary to include record.
func (t *TrafficSummary) AddRecord(record *usage.Record) {
	t.IncludeRange(record.GetInt(usage.Timestamp), record.GetInt(usage.Timestamp), record.GetText(usage.Source))
	t.IDKinds |= record.GetIDKind()
}

// IncludeRange extends the summary to include an inclusive time range and a source.
func (t *TrafficSummary) IncludeRange(firstMicros, lastMicros int64, source string) {
	if len(t.Sources) == 0 {
		t.FirstMicros = firstMicros
		t.LastMicros = lastMicros
	}
	t.FirstMicros = min(t.FirstMicros, firstMicros)
	t.LastMicros = max(t.LastMicros, lastMicros)
	if len(t.Sources) < 2 && !slices.Contains(t.Sources, source) {
		t.Sources = append(slices.Clip(t.Sources), string([]byte(source)))
	}
}

// MergeSummary extends the summary to include other.
func (t *TrafficSummary) MergeSummary(other TrafficSummary) {
	for _, source := range other.Sources {
		t.IncludeRange(other.FirstMicros, other.LastMicros, source)
		t.IDKinds |= other.GetIDKinds()
	}
}

// GetIDKinds returns IDKinds, or all kinds if they were not recorded.
func (t *TrafficSummary) GetIDKinds() usage.IDKind { return cmp.Or(t.IDKinds, usage.AllIDKinds) }

// CanHoldCrossSourceDuplicates is true if there are several sources, unless every row has a response id: different
// response ids never match.
func (t *TrafficSummary) CanHoldCrossSourceDuplicates() bool {
	return len(t.Sources) > 1 && t.GetIDKinds() != usage.ResponseID
}

// GetPeriod returns the earliest and latest timestamps.
func (t *TrafficSummary) GetPeriod() (firstTimestamp, lastTimestamp time.Time) {
	return time.UnixMicro(t.FirstMicros).UTC(), time.UnixMicro(t.LastMicros).UTC()
}

// GetDayRange returns the days of the earliest and latest timestamps in the named zone.
func (t *TrafficSummary) GetDayRange(timeZone string) (firstDay, lastDay calendar.Day) {
	zone, err := RollupBoundaries{TimeZone: timeZone}.GetLocation()
	if err != nil { // The zone was validated when it was configured.
		zone = time.UTC
	}
	firstTimestamp, lastTimestamp := t.GetPeriod()
	return calendar.GetDay(firstTimestamp.In(zone)), calendar.GetDay(lastTimestamp.In(zone))
}

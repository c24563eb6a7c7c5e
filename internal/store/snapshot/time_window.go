package snapshot

import (
	"cmp"
	"slices"
)

// TimeWindow is the interval [From, Until), in Unix microseconds.
type TimeWindow struct {
	From  int64 `json:"from"`
	Until int64 `json:"until"`
}

// HasOverlap reports whether w intersects the summary's time range.
func (w TimeWindow) HasOverlap(summary *TrafficSummary) bool {
	return summary.LastMicros >= w.From && summary.FirstMicros < w.Until
}

// TimeRanges is a sorted list of disjoint windows.
type TimeRanges []TimeWindow

// NewTimeRanges merges overlapping windows. It sorts windows in place.
func NewTimeRanges(windows []TimeWindow) TimeRanges {
	slices.SortFunc(windows, func(a, b TimeWindow) int { return cmp.Compare(a.From, b.From) })
	var ranges TimeRanges
	for _, timeWindow := range windows {
		if lastIndex := len(ranges) - 1; lastIndex >= 0 && timeWindow.From <= ranges[lastIndex].Until {
			ranges[lastIndex].Until = max(ranges[lastIndex].Until, timeWindow.Until)
		} else {
			ranges = append(ranges, timeWindow)
		}
	}
	return ranges
}

// GetWindow returns the inclusive range [firstMicros, lastMicros], extended by marginMicros on each side.
func GetWindow(firstMicros, lastMicros, marginMicros int64) TimeWindow {
	return TimeWindow{From: firstMicros - marginMicros, Until: lastMicros + marginMicros + 1}
}

// HasOverlap reports whether any range intersects [firstMicros, lastMicros].
func (r TimeRanges) HasOverlap(firstMicros, lastMicros int64) bool {
	rangeIndex, _ := slices.BinarySearchFunc(r, firstMicros, func(timeWindow TimeWindow, timestampMicros int64) int {
		return cmp.Compare(timeWindow.Until-1, timestampMicros)
	})
	return rangeIndex < len(r) && r[rangeIndex].From <= lastMicros
}

// ContainsTime reports whether any range contains timestampMicros.
func (r TimeRanges) ContainsTime(timestampMicros int64) bool {
	return r.HasOverlap(timestampMicros, timestampMicros)
}

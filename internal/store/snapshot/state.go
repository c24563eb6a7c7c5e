// Package snapshot describes the committed contents of a data directory at one instant: its segments, their row marks
// and the unflushed WAL rows. FileSet keeps the files of a State readable while later commits retire them.
package snapshot

import (
	"cmp"
	"maps"
	"slices"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/segment"
)

// State is an immutable view of the committed data.
type State struct {
	Segments map[uint32]*Segment
	Runs     []index.Run
	// WALRecords holds the WAL's encoded rows, and WALDeadRows those that are not counted.
	WALRecords  [][]byte
	WALDeadRows segment.RowSet
	WALTraffic  TrafficSummary
}

// ListSegments returns the segments in order of id.
func (s *State) ListSegments() []*Segment {
	return slices.SortedFunc(maps.Values(s.Segments), func(a, b *Segment) int { return cmp.Compare(a.ID, b.ID) })
}

// ListCoveredSegments returns the existing segments that runs cover.
func (s *State) ListCoveredSegments(runs ...index.Run) (segments []*Segment) {
	for _, run := range runs {
		for _, span := range run.Spans {
			if seg := s.Segments[span.Segment]; seg != nil {
				segments = append(segments, seg)
			}
		}
	}
	return segments
}

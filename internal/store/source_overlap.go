package store

import (
	"context"
	"slices"
	"strconv"

	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

const (
	kindSourceOverlap = "source_overlap"
	// kindFormat1CrossSourceDuplicates holds the counts of the duplicates that storage format 1 discarded permanently.
	kindFormat1CrossSourceDuplicates = "twins"
)

// SourceRule is an administrator's setting for how the matching calls of two sources are counted.
type SourceRule string

// Source rules.
const (
	CountByEvidence SourceRule = "auto"   // Count the more complete record while IsSameTraffic is true.
	CountBoth       SourceRule = "both"   // Count both as different calls.
	CountFirst      SourceRule = "first"  // Count only the record of Sources[0].
	CountSecond     SourceRule = "second" // Count only the record of Sources[1].
)

// SourceOverlap is the evidence that two sources log the same calls under different ids.
type SourceOverlap struct {
	// Sources are sorted by name.
	Sources [2]string  `json:"sources"`
	Rule    SourceRule `json:"rule"`
	// IsSameTraffic is the classification of the latest sample, in which the smaller source had CallCount calls.
	IsSameTraffic bool  `json:"same_traffic"`
	CallCount     int64 `json:"calls"`
	MatchCount    int64 `json:"matches"`
	// ChanceCount is the expected number of matches for unrelated traffic.
	ChanceCount int64 `json:"chance_matches"`
	// Window covers all samples that were classified as the same traffic.
	Window snapshot.TimeWindow `json:"window"`
	// DuplicateCount is the number of rows marked as duplicates. Only ListSourceOverlaps sets it.
	DuplicateCount int64 `json:"-"`
	// IsPermanent marks duplicates from storage format 1, which did not retain their rows.
	IsPermanent bool `json:"-"`
}

// FormatSourceName returns the display name of source.
func FormatSourceName(source string) string {
	if source == "" {
		return "plain usage records"
	}
	return source
}

func sortSources(a, b string) [2]string { return [2]string{min(a, b), max(a, b)} }

func (o *SourceOverlap) getEntry() manifest.Entry {
	return manifest.Entry{
		Kind:  kindSourceOverlap,
		Key:   strconv.Quote(o.Sources[0]) + strconv.Quote(o.Sources[1]),
		Value: o,
	}
}

// IsDeduplicated reports whether matching calls of the two sources are counted once.
func (o *SourceOverlap) IsDeduplicated() bool {
	return o.Rule != CountBoth && (o.Rule != CountByEvidence || o.IsSameTraffic)
}

// getCause returns the cause for rows of Sources[side] that duplicate the other source's rows.
func (o *SourceOverlap) getCause(side int) snapshot.DeadRowCause {
	return snapshot.GetSourceCause(o.Sources[side], o.Sources[1-side])
}

// ListSourceOverlaps returns the pairs of sources that have been found to log the same calls.
func (s *Store) ListSourceOverlaps(ctx context.Context) ([]SourceOverlap, error) {
	overlaps, err := s.ListValues[SourceOverlap](ctx, kindSourceOverlap)
	if err != nil {
		return nil, err
	}
	for i := range overlaps {
		overlap := &overlaps[i]
		for _, seg := range s.getState().Segments {
			overlap.DuplicateCount += int64(
				seg.DeadRowsByCause[overlap.getCause(0)].Union(seg.DeadRowsByCause[overlap.getCause(1)]).Len(),
			)
		}
	}
	type format1CrossSourceDuplicates struct {
		Source         string `json:"source"`
		RetainedSource string `json:"kept_source"`
		Requests       int64  `json:"requests"`
	}
	legacyEntries, err := s.ListValues[format1CrossSourceDuplicates](ctx, kindFormat1CrossSourceDuplicates)
	for _, duplicates := range legacyEntries {
		overlaps = append(overlaps, SourceOverlap{
			Sources:        sortSources(duplicates.Source, duplicates.RetainedSource),
			DuplicateCount: duplicates.Requests,
			IsPermanent:    true,
		})
	}
	return overlaps, err
}

// SetSourceRule sets how the matching calls of two sources are counted, including all stored history. CountFirst
// refers to sources[0] as passed.
func (s *Store) SetSourceRule(ctx context.Context, sources [2]string, rule SourceRule, events ...AuditEvent) error {
	if !slices.Contains([]SourceRule{CountByEvidence, CountBoth, CountFirst, CountSecond}, rule) {
		return usererror.Newf("count is %q; use auto, both, first or second", rule)
	}
	if sources[0] > sources[1] {
		rule = map[SourceRule]SourceRule{
			CountByEvidence: CountByEvidence,
			CountBoth:       CountBoth,
			CountFirst:      CountSecond,
			CountSecond:     CountFirst,
		}[rule]
	}
	unlock, err := s.lockAndFlushWAL(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	matcher, err := s.newEdit().newSourceMatcher(ctx, nil)
	if err != nil {
		return err
	}
	overlap := matcher.overlapBySources[sortSources(sources[0], sources[1])]
	if overlap == nil {
		return usererror.Newf(
			"the sources %q and %q have not been found to log the same calls; the health report lists those that have",
			sources[0],
			sources[1],
		)
	}
	overlap.Rule = rule
	if err := matcher.unpairAll(overlap, snapshot.TimeWindow{Until: maxMicros}); err != nil {
		return err
	}
	if overlap.IsDeduplicated() {
		if err := matcher.pairInWindow(ctx, overlap, overlap.Window); err != nil {
			return err
		}
	}
	change := &pendingChange{entries: []manifest.Entry{overlap.getEntry()}, events: events}
	if err := matcher.edit.stageChanges(change); err != nil {
		return err
	}
	return s.commitChange(change)
}

// unpairAll removes all duplicate marks between the sources of overlap within window.
func (m *sourceMatcher) unpairAll(overlap *SourceOverlap, window snapshot.TimeWindow) error {
	for _, seg := range m.edit.listSegments() {
		for side, source := range overlap.Sources {
			otherSource := overlap.Sources[1-side]
			pairedRows := seg.DeadRowsByCause[overlap.getCause(side)].Union(seg.AbsorbingRowsBySource[otherSource])
			rows, err := m.store.files.FilterRows(
				seg,
				1<<usage.Source|1<<usage.Timestamp,
				pairedRows,
				func(record *usage.Record) bool {
					return record.GetText(usage.Source) == source &&
						snapshot.TimeRanges{window}.ContainsTime(record.GetInt(usage.Timestamp))
				},
			)
			if err != nil {
				return err
			}
			if rows.IsEmpty() {
				continue
			}
			mutableSegment := m.edit.getMutableSegment(seg.ID)
			for row := range rows.IterateRows() {
				mutableSegment.DeadRowsByCause[overlap.getCause(side)].RemoveRow(row)
				mutableSegment.AbsorbingRowsBySource[otherSource].RemoveRow(row)
			}
			mutableSegment.UpdateUnions()
		}
	}
	return nil
}

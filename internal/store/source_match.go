package store

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"math"
	"slices"

	"tokenmargin/internal/store/manifest"
	"tokenmargin/internal/store/match"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

const (
	maxMicros = math.MaxInt64
	// The sample window grows until it has minSampleRows or extends maxSampleMargin beyond the new matches. Above
	// maxSampleRows, only a fraction of the shapes is sampled.
	minSampleRows   = 20_000
	maxSampleRows   = 100_000
	maxSampleMargin = 30 * usage.MicrosPerDay
)

// sourceMatcher finds live calls that two sources logged under different ids, and marks one row of each pair as dead.
type sourceMatcher struct {
	store            *Store
	edit             *segmentEdit
	overlapBySources map[[2]string]*SourceOverlap
	// newRows are the rows that became active in this commit.
	newRows snapshot.RowSets
	// releasedRowsBySource holds the former partners of orphan rows, by the orphan's source.
	releasedRowsBySource map[string]*snapshot.RowSets
	pairer               match.Pairer
}

// canHaveCrossSourceDuplicates reports whether a traffic summary and the segments that overlap it in time have several
// sources.
func canHaveCrossSourceDuplicates(summary snapshot.TrafficSummary, segments iter.Seq[*snapshot.Segment]) bool {
	if len(summary.Sources) == 0 {
		return false
	}
	window := snapshot.GetWindow(summary.FirstMicros, summary.LastMicros, match.NearTolerance)
	for seg := range segments {
		if window.HasOverlap(&seg.TrafficSummary) && seg.SyncMetadata == nil && !seg.IsDistinct {
			summary.MergeSummary(seg.TrafficSummary)
		}
	}
	return summary.CanHoldCrossSourceDuplicates()
}

func (e *segmentEdit) newSourceMatcher(
	ctx context.Context,
	newRows snapshot.RowSets,
) (*sourceMatcher, error) {
	storedOverlaps, err := e.store.ListValues[*SourceOverlap](ctx, kindSourceOverlap)
	matcher := &sourceMatcher{
		store:                e.store,
		edit:                 e,
		overlapBySources:     map[[2]string]*SourceOverlap{},
		newRows:              newRows,
		releasedRowsBySource: map[string]*snapshot.RowSets{},
	}
	for _, overlap := range storedOverlaps {
		matcher.overlapBySources[overlap.Sources] = overlap
	}
	return matcher, err
}

// matchSources pairs the rows near newRows, and unpairs the pairs from which the edit removed a row. It adds updated
// evidence to the change.
func (e *segmentEdit) matchSources(
	ctx context.Context,
	newRows snapshot.RowSets,
	change *pendingChange,
) error {
	_, err := e.rematchSources(ctx, newRows, change)
	return err
}

// supersedePartners is the variant of matchSources for a file import. When a file row replaces a call, another
// source's record of that call must remain dead.
func (e *segmentEdit) supersedePartners(
	ctx context.Context,
	importCause snapshot.DeadRowCause,
	change *pendingChange,
) error {
	for {
		unpairedRows, err := e.rematchSources(ctx, nil, change)
		if err != nil || len(unpairedRows) == 0 {
			return err
		}
		e.markDead(unpairedRows, importCause) // These rows may be paired with a third source, so repeat.
	}
}

// rematchSources implements matchSources, and returns the former partners of removed rows that remain unpaired.
func (e *segmentEdit) rematchSources(
	ctx context.Context,
	newRows snapshot.RowSets,
	change *pendingChange,
) (snapshot.RowSets, error) {
	segments := e.listSegments()
	var orphanRows snapshot.RowSets
	var newTraffic snapshot.TrafficSummary
	for _, seg := range segments {
		orphanRows.AddRows(seg.ID, seg.GetPairedRows().Intersect(seg.AbsentRows))
		if newRows[seg.ID] != nil {
			newTraffic.MergeSummary(seg.TrafficSummary)
		}
	}
	if len(orphanRows) == 0 && !canHaveCrossSourceDuplicates(newTraffic, slices.Values(segments)) {
		return nil, nil
	}
	matcher, err := e.newSourceMatcher(ctx, newRows)
	if err != nil {
		return nil, err
	}
	nearbyCorpus, err := matcher.readNearbyRows(ctx, orphanRows)
	if err != nil {
		return nil, err
	}
	defer nearbyCorpus.Discard()
	if err := matcher.releaseOrphans(ctx, nearbyCorpus, orphanRows); err != nil {
		return nil, err
	}
	matchTimesBySources, err := matcher.findMatchedSources(ctx, nearbyCorpus)
	if err != nil {
		return nil, err
	}
	if err := matcher.updateEvidence(ctx, matchTimesBySources, change); err != nil {
		return nil, err
	}
	for _, sources := range slices.SortedFunc(maps.Keys(matchTimesBySources), compareSources) {
		if overlap := matcher.overlapBySources[sources]; overlap != nil && overlap.IsDeduplicated() {
			if err := matcher.pairSources(ctx, nearbyCorpus, overlap); err != nil {
				return nil, err
			}
		}
	}
	var unpairedRows snapshot.RowSets
	for source, releasedRows := range matcher.releasedRowsBySource {
		for segmentID, rows := range *releasedRows {
			seg := e.getSegment(segmentID)
			unpairedRows.AddRows(segmentID, rows.Subtract(seg.DeadRows).Subtract(seg.AbsorbingRowsBySource[source]))
		}
	}
	return unpairedRows, nil
}

func compareSources(a, b [2]string) int { return slices.Compare(a[:], b[:]) }

// readNearbyRows returns a corpus of the rows that could match m.newRows or orphanRows.
func (m *sourceMatcher) readNearbyRows(ctx context.Context, orphanRows snapshot.RowSets) (*match.Corpus, error) {
	outputTokenCounts := map[int64]bool{}
	occupiedSeconds := map[int64]bool{}
	for _, sets := range []snapshot.RowSets{m.newRows, orphanRows} {
		for segmentID, rows := range sets {
			err := m.store.files.ReadFields(
				m.edit.getSegment(segmentID),
				1<<usage.Timestamp|1<<usage.OutputTokens,
				rows,
				func(_ uint32, record *usage.Record) error {
					outputTokenCounts[record.GetInt(usage.OutputTokens)] = true
					occupiedSeconds[record.GetInt(usage.Timestamp)/usage.MicrosPerSecond] = true
					return nil
				},
			)
			if err != nil {
				return nil, err
			}
		}
	}
	var windows []snapshot.TimeWindow
	for second := range occupiedSeconds {
		windows = append(
			windows,
			snapshot.GetWindow(second*usage.MicrosPerSecond, (second+1)*usage.MicrosPerSecond, match.NearTolerance),
		)
	}
	return m.readCorpus(ctx, snapshot.NewTimeRanges(windows), func(outputTokens int64) bool {
		return outputTokenCounts[outputTokens]
	}, orphanRows)
}

// readCorpus returns, grouped by source, the present rows and additionalRows that are within ranges and whose output
// tokens satisfy predicate.
func (m *sourceMatcher) readCorpus(
	ctx context.Context,
	ranges snapshot.TimeRanges,
	predicate func(outputTokens int64) bool,
	additionalRows snapshot.RowSets,
) (*match.Corpus, error) {
	corpus := match.NewCorpus(m.store.dir, nil)
	for _, seg := range m.edit.listSegments() {
		if seg.SyncMetadata != nil || seg.IsDistinct || !ranges.HasOverlap(seg.FirstMicros, seg.LastMicros) {
			continue
		}
		rows, err := m.store.files.FilterRows(
			seg,
			1<<usage.Timestamp|1<<usage.OutputTokens,
			seg.GetPresentRows().Union(additionalRows[seg.ID]),
			func(record *usage.Record) bool {
				return ranges.ContainsTime(record.GetInt(usage.Timestamp)) &&
					predicate(record.GetInt(usage.OutputTokens))
			},
		)
		if err == nil {
			err = m.store.files.ReadRecords(seg, rows, func(row uint32, record *usage.Record) error {
				if !isComparable(record) || record.GetCounts().GetTotalTokens() == 0 {
					return nil
				}
				return corpus.AddRecord(match.GroupKey{Source: record.GetText(usage.Source)}, seg.ID, row, record)
			})
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			corpus.Discard()
			return nil, err
		}
	}
	return corpus, nil
}

// selectSourcePairs calls visit for each pair of series, ordered by source name within the pair.
func selectSourcePairs(series []match.Series, visit func(a, b match.Series)) {
	if len(series) > match.MaxGroupsPerMatchKey {
		return
	}
	for i, a := range series {
		for _, b := range series[:i] {
			if a.Group.Source < b.Group.Source {
				visit(a, b)
			} else {
				visit(b, a)
			}
		}
	}
}

// getUnpairedRows returns the active rows of series that are not paired with a row of otherSource.
func (m *sourceMatcher) getUnpairedRows(series match.Series, otherSource string) match.Series {
	return series.FilterRows(func(row *match.Signature) bool {
		seg := m.edit.getSegment(row.Segment)
		return !seg.DeadRows.HasRow(row.Row) && !seg.AbsorbingRowsBySource[otherSource].HasRow(row.Row)
	})
}

// findMatchedSources returns the time range of the unpaired matches for each pair of sources.
func (m *sourceMatcher) findMatchedSources(
	ctx context.Context,
	corpus *match.Corpus,
) (map[[2]string]*snapshot.TrafficSummary, error) {
	matchTimesBySources := map[[2]string]*snapshot.TrafficSummary{}
	err := corpus.VisitMatchKeys(ctx, func(series []match.Series) error {
		selectSourcePairs(series, func(a, b match.Series) {
			sources := [2]string{a.Group.Source, b.Group.Source}
			m.pairer.PairRows(
				m.getUnpairedRows(a, sources[1]),
				m.getUnpairedRows(b, sources[0]),
				match.NearRule,
				func(row, _ *match.Signature) {
					matchTimesBySources[sources] = cmp.Or(matchTimesBySources[sources], new(snapshot.TrafficSummary))
					matchTimesBySources[sources].IncludeRange(row.Micros, row.Micros, "")
				},
			)
		})
		return nil
	})
	return matchTimesBySources, err
}

// updateEvidence compares the matched sources on a sample around their new matches. A changed classification also
// applies to the sample's earlier rows.
func (m *sourceMatcher) updateEvidence(
	ctx context.Context,
	matchTimesBySources map[[2]string]*snapshot.TrafficSummary,
	change *pendingChange,
) error {
	var sampleTimes snapshot.TrafficSummary
	for sources, matchTimes := range matchTimesBySources {
		overlap := m.overlapBySources[sources]
		isConfirmed := overlap != nil && overlap.IsSameTraffic && overlap.MatchCount >= match.LargeMatchCount &&
			overlap.Window.From <= matchTimes.FirstMicros && matchTimes.LastMicros < overlap.Window.Until-match.NearTolerance
		if !isConfirmed {
			sampleTimes.MergeSummary(*matchTimes)
		}
	}
	if len(sampleTimes.Sources) == 0 {
		return nil
	}
	window, rowCount := m.chooseSample(sampleTimes)
	divisor := uint64(rowCount/maxSampleRows + 1)
	sample, err := m.readCorpus(ctx, snapshot.TimeRanges{window}, func(outputTokens int64) bool {
		return uint64(outputTokens)%divisor == 1%divisor
	}, nil)
	if err != nil {
		return err
	}
	defer sample.Discard()
	comparisons, err := sample.CompareGroups(ctx, selectSourcePairs)
	if err != nil {
		return err
	}
	for _, evidence := range comparisons.GetSortedEvidence() {
		if matchTimesBySources[[2]string{evidence.Groups[0].Source, evidence.Groups[1].Source}] == nil {
			continue
		}
		// The sample window can extend past the latest row, so clamp it to the observed range.
		evaluatedWindow := snapshot.TimeWindow{
			From: window.From,
			Until: min(
				window.Until,
				max(evidence.Groups[0].LastMicros, evidence.Groups[1].LastMicros)+match.SampleMarginMicros,
			),
		}
		if err := m.applyEvidence(ctx, evidence, evaluatedWindow, change); err != nil {
			return err
		}
	}
	return nil
}

// chooseSample returns a window around sampleTimes and its estimated row count.
func (m *sourceMatcher) chooseSample(sampleTimes snapshot.TrafficSummary) (window snapshot.TimeWindow, rowCount int64) {
	segments := m.edit.listSegments()
	for marginMicros := match.SampleMarginMicros; ; marginMicros = min(4*marginMicros, maxSampleMargin) {
		window = snapshot.GetWindow(sampleTimes.FirstMicros, sampleTimes.LastMicros, marginMicros)
		rowCount = 0
		for _, seg := range segments {
			overlapMicros := min(window.Until, seg.LastMicros+1) - max(window.From, seg.FirstMicros)
			rowCount += int64(
				float64(seg.RowCount) * float64(max(0, overlapMicros)) / float64(seg.LastMicros+1-seg.FirstMicros),
			)
		}
		if rowCount >= minSampleRows || marginMicros == maxSampleMargin {
			return window, rowCount
		}
	}
}

func (m *sourceMatcher) applyEvidence(
	ctx context.Context,
	evidence *match.Evidence,
	window snapshot.TimeWindow,
	change *pendingChange,
) error {
	sources := [2]string{evidence.Groups[0].Source, evidence.Groups[1].Source}
	isSameTraffic := evidence.IsSameTraffic()
	overlap := m.overlapBySources[sources]
	if overlap == nil {
		if !isSameTraffic {
			return nil
		}
		overlap = &SourceOverlap{Sources: sources, Rule: CountByEvidence, Window: window}
		m.overlapBySources[sources] = overlap
	}
	previousOverlap := *overlap
	overlap.IsSameTraffic = isSameTraffic
	overlap.CallCount = evidence.Near.GetCallCount()
	overlap.MatchCount = evidence.Near.MatchCount
	overlap.ChanceCount = int64(math.Round(evidence.GetChanceCount()))
	if isSameTraffic || overlap.IsDeduplicated() {
		overlap.Window = snapshot.TimeWindow{
			From:  min(overlap.Window.From, window.From),
			Until: max(overlap.Window.Until, window.Until),
		}
	}
	updatedEntry := overlap.getEntry()
	change.entries = slices.DeleteFunc(change.entries, func(entry manifest.Entry) bool {
		return entry.Kind == updatedEntry.Kind && entry.Key == updatedEntry.Key
	})
	change.entries = append(change.entries, updatedEntry)
	switch {
	case overlap.IsDeduplicated() && !previousOverlap.IsDeduplicated():
		return m.pairInWindow(ctx, overlap, window)
	case !overlap.IsDeduplicated() && previousOverlap.IsDeduplicated() && previousOverlap.MatchCount < match.LargeMatchCount:
		return m.unpairAll(overlap, window) // The larger sample shows that the earlier matches were coincidental.
	}
	return nil
}

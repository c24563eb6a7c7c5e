package store

import (
	"cmp"
	"context"
	"slices"

	"tokenmargin/internal/money"
	"tokenmargin/internal/store/match"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// isPreferred reports whether a is the better record of a call. The criteria, in order, are having a customer, a user,
// a billed cost, and the smaller source name.
func isPreferred(a, b *match.Signature, sourceA, sourceB string) bool {
	for _, isPresent := range [][2]bool{
		{a.Customer != 0, b.Customer != 0},
		{a.User != 0, b.User != 0},
		{a.HasBilledCost, b.HasBilledCost},
	} {
		if isPresent[0] != isPresent[1] {
			return isPresent[0]
		}
	}
	return sourceA < sourceB
}

// pairInWindow pairs all unpaired matches of two sources in window.
func (m *sourceMatcher) pairInWindow(ctx context.Context, overlap *SourceOverlap, window snapshot.TimeWindow) error {
	corpus, err := m.readCorpus(ctx, snapshot.TimeRanges{window}, func(int64) bool { return true }, nil)
	if err != nil {
		return err
	}
	defer corpus.Discard()
	return m.pairSources(ctx, corpus, overlap)
}

// pairSources pairs the unpaired matches of two sources in a corpus.
func (m *sourceMatcher) pairSources(ctx context.Context, corpus *match.Corpus, overlap *SourceOverlap) error {
	costEvaluator := m.store.options.CostEvaluator
	var pendingPairs resolve.RowGroups
	resolvePair := func(firstRow, secondRow *match.Signature) {
		rows := [2]snapshot.RowLocation{getSignatureLocation(firstRow), getSignatureLocation(secondRow)}
		retainedSide := 1
		if overlap.Rule == CountFirst ||
			overlap.Rule == CountByEvidence &&
				isPreferred(firstRow, secondRow, overlap.Sources[0], overlap.Sources[1]) {
			retainedSide = 0
		}
		if overlap.Rule == CountByEvidence && costEvaluator != nil &&
			m.isLater(rows[retainedSide], rows[1-retainedSide]) {
			pendingPairs.AddPair(rows[retainedSide], rows[1-retainedSide])
		} else {
			m.markPair(overlap, retainedSide, rows[retainedSide], rows[1-retainedSide])
		}
	}
	err := corpus.VisitMatchKeys(ctx, func(series []match.Series) error {
		a, hasFirst := findSeries(series, overlap.Sources[0])
		b, hasSecond := findSeries(series, overlap.Sources[1])
		if hasFirst && hasSecond {
			m.pairer.PairRows(
				m.getUnpairedRows(a, overlap.Sources[1]),
				m.getUnpairedRows(b, overlap.Sources[0]),
				match.NearRule,
				resolvePair,
			)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// Any ingest key can send the later row, so it must not lower the cost or change the customer.
	err = pendingPairs.DrainGroups(
		ctx,
		m.store.dir,
		m.edit,
		func(laterRows, earlierRows []*resolve.CandidateRow) error {
			retained := laterRows[0]
			duplicate := earlierRows[0]
			if resolve.IsCostLowered(costEvaluator, &duplicate.Record, &retained.Record, money.Zero) ||
				resolve.IsCustomerChanged(costEvaluator, &duplicate.Record, &retained.Record) {
				retained, duplicate = duplicate, retained
			}
			m.markPair(
				overlap,
				slices.Index(overlap.Sources[:], retained.Record.GetText(usage.Source)),
				retained.RowLocation,
				duplicate.RowLocation,
			)
			return nil
		},
	)
	m.updateUnions()
	return err
}

func findSeries(series []match.Series, source string) (match.Series, bool) {
	seriesIndex := slices.IndexFunc(series, func(series match.Series) bool { return series.Group.Source == source })
	if seriesIndex < 0 {
		return match.Series{}, false
	}
	return series[seriesIndex], true
}

// isLater reports whether a is a live row that arrived after b.
func (m *sourceMatcher) isLater(a, b snapshot.RowLocation) bool {
	isLive := m.edit.GetOrigin(a.SegmentID).IsLive()
	if isLive != m.edit.GetOrigin(b.SegmentID).IsLive() {
		return isLive
	}
	if m.newRows.HasRow(a) != m.newRows.HasRow(b) {
		return m.newRows.HasRow(a)
	}
	return a.CompareTo(b) > 0
}

// markPair marks duplicate as dead in favour of retained, a row of overlap.Sources[retainedSide]. The caller must then
// call updateUnions.
func (m *sourceMatcher) markPair(overlap *SourceOverlap, retainedSide int, retained, duplicate snapshot.RowLocation) {
	retainedSegment := m.edit.getMutableSegment(retained.SegmentID)
	duplicateSegment := m.edit.getMutableSegment(duplicate.SegmentID)
	snapshot.AddRowToSet(&duplicateSegment.DeadRowsByCause, overlap.getCause(1-retainedSide), duplicate.Row)
	var absorbedSources []string
	for source, rows := range duplicateSegment.AbsorbingRowsBySource {
		if rows.HasRow(duplicate.Row) {
			absorbedSources = append(absorbedSources, source)
		}
	}
	for _, source := range append(absorbedSources, overlap.Sources[1-retainedSide]) {
		snapshot.AddRowToSet(&retainedSegment.AbsorbingRowsBySource, source, retained.Row)
	}
}

func (m *sourceMatcher) updateUnions() {
	for _, seg := range m.edit.changedSegments {
		seg.UpdateUnions()
	}
}

// releaseOrphans unmarks the partner of each paired row that has become absent. Pairs are not stored, so the partner
// is the nearest row with the matching mark.
func (m *sourceMatcher) releaseOrphans(ctx context.Context, corpus *match.Corpus, orphanRows snapshot.RowSets) error {
	if len(orphanRows) == 0 {
		return nil
	}
	err := corpus.VisitMatchKeys(ctx, func(series []match.Series) error {
		for _, sourceSeries := range series {
			for _, row := range sourceSeries.Rows {
				if orphanRows.HasRow(getSignatureLocation(row)) {
					m.releasePartners(row, sourceSeries.Group.Source, series)
				}
			}
		}
		return nil
	})
	for segmentID, rows := range orphanRows {
		seg := m.edit.getMutableSegment(segmentID)
		for cause := range seg.DeadRowsByCause {
			if cause.IsSourceDuplicate() {
				seg.DeadRowsByCause[cause] = seg.DeadRowsByCause[cause].Subtract(rows)
			}
		}
		for source := range seg.AbsorbingRowsBySource {
			seg.AbsorbingRowsBySource[source] = seg.AbsorbingRowsBySource[source].Subtract(rows)
		}
	}
	m.updateUnions()
	return err
}

func (m *sourceMatcher) releasePartners(orphan *match.Signature, source string, series []match.Series) {
	seg := m.edit.getSegment(orphan.Segment)
	for _, otherSeries := range series {
		otherSource := otherSeries.Group.Source
		var getMarkedRows func(*snapshot.Segment) segment.RowSet
		switch {
		case seg.AbsorbingRowsBySource[otherSource].HasRow(orphan.Row):
			partnerCause := snapshot.GetSourceCause(otherSource, source)
			getMarkedRows = func(segment *snapshot.Segment) segment.RowSet {
				return segment.DeadRowsByCause[partnerCause]
			}
		case seg.DeadRowsByCause[snapshot.GetSourceCause(source, otherSource)].HasRow(orphan.Row):
			getMarkedRows = func(segment *snapshot.Segment) segment.RowSet {
				return segment.AbsorbingRowsBySource[source]
			}
		default:
			continue
		}
		partner := findNearest(otherSeries.Rows, orphan, func(row *match.Signature) bool {
			return getMarkedRows(m.edit.getSegment(row.Segment)).HasRow(row.Row)
		})
		if partner != nil {
			getMarkedRows(m.edit.getMutableSegment(partner.Segment)).RemoveRow(partner.Row)
			m.releasedRowsBySource[source] = cmp.Or(m.releasedRowsBySource[source], new(snapshot.RowSets))
			m.releasedRowsBySource[source].AddRow(getSignatureLocation(partner))
		}
	}
}

// findNearest returns the row that satisfies predicate and is nearest in time to target, within match.NearTolerance.
func findNearest(
	rows []*match.Signature,
	target *match.Signature,
	predicate func(*match.Signature) bool,
) *match.Signature {
	nextIndex, _ := slices.BinarySearchFunc(
		rows,
		target.Micros,
		func(row *match.Signature, timestampMicros int64) int { return cmp.Compare(row.Micros, timestampMicros) },
	)
	previousIndex := nextIndex - 1
	for previousIndex >= 0 || nextIndex < len(rows) {
		var row *match.Signature
		if previousIndex < 0 ||
			nextIndex < len(rows) && rows[nextIndex].Micros-target.Micros <= target.Micros-rows[previousIndex].Micros {
			row = rows[nextIndex]
			nextIndex++
		} else {
			row = rows[previousIndex]
			previousIndex--
		}
		if max(row.Micros-target.Micros, target.Micros-row.Micros) > match.NearTolerance {
			return nil
		}
		if match.HaveCompatiblePayers(row, target) && predicate(row) {
			return row
		}
	}
	return nil
}

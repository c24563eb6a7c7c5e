package store

import (
	"context"
	"fmt"
	"math"
	"slices"

	"tokenmargin/internal/store/match"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// similarRowMatcher compares a file's rows that no key resolved with the stored rows, by time, model and counts.
type similarRowMatcher struct {
	*batchImporter
	importSegments, nearbySegments []*snapshot.Segment
	// pairedRows are the incoming and stored rows that have been matched.
	pairedRows snapshot.RowSets
	// sameLogImportIDs are the imports classified as exports of the same log as the file.
	sameLogImportIDs map[int64]bool
	duplicateCount   int64
	pairer           match.Pairer
}

func (i *batchImporter) resolveSimilarRows(ctx context.Context) error {
	matcher := &similarRowMatcher{
		batchImporter:    i,
		importSegments:   i.listImportSegments(),
		sameLogImportIDs: map[int64]bool{},
	}
	window := snapshot.TimeRanges{snapshot.GetWindow(i.traffic.FirstMicros, i.traffic.LastMicros, usage.MicrosPerDay)}
	hasRowsWithoutID := false
	for _, seg := range i.edit.listSegments() {
		if seg.ImportID == i.record.ID || seg.SyncMetadata != nil ||
			!window.HasOverlap(seg.FirstMicros, seg.LastMicros) {
			continue
		}
		combinedTraffic := i.traffic
		combinedTraffic.MergeSummary(seg.TrafficSummary)
		lacksIDs := combinedTraffic.GetIDKinds()&usage.NoID != 0
		if lacksIDs || combinedTraffic.CanHoldCrossSourceDuplicates() ||
			i.traffic.GetIDKinds()&seg.GetIDKinds()&usage.ShortID != 0 {
			matcher.nearbySegments = append(matcher.nearbySegments, seg)
			matcher.addMaskingImports(seg)
			hasRowsWithoutID = hasRowsWithoutID || lacksIDs
		}
	}
	if len(matcher.nearbySegments) == 0 && !i.traffic.CanHoldCrossSourceDuplicates() {
		return nil
	}
	if err := matcher.resolveEqualCounts(ctx); err != nil {
		return err
	}
	if matcher.duplicateCount > 0 && matcher.OverlapPolicy != resolve.KeepBoth {
		i.record.Notes = append(
			i.record.Notes,
			resolve.FormatRowCount(
				matcher.duplicateCount,
				"has",
				"have",
			)+" the time, model and token counts of stored requests, "+
				"as in a second export of one log. If they are different requests, import the file again with --overlap both.",
		)
	}
	if !hasRowsWithoutID {
		return nil
	}
	return matcher.resolveCorrectedCounts(ctx)
}

// addMaskingImports adds a dependency on the imports and deletions that marked rows in the file's period as dead.
// Undoing them would restore rows that were not compared.
func (s *similarRowMatcher) addMaskingImports(seg *snapshot.Segment) {
	if seg.LastMicros < s.traffic.FirstMicros || seg.FirstMicros > s.traffic.LastMicros {
		return
	}
	for cause := range seg.DeadRowsByCause {
		if cause.GetImportID() != seg.ImportID {
			s.requiredImportIDs[cause.GetImportID()] = true
		}
	}
}

// isComparable is false for aggregate records, and for the parts of a response that has an id.
func isComparable(record *usage.Record) bool {
	return !record.HasField(usage.SumPromptTokens) &&
		(!record.HasField(usage.ID) || !record.HasField(usage.ResponsePart) && !record.HasField(usage.OtherPartsTokens))
}

// fillCorpus adds the unresolved stored rows near the file's time range, and the file's rows near those. It returns
// the number of unresolved rows in the file.
func (s *similarRowMatcher) fillCorpus(
	ctx context.Context,
	corpus *match.Corpus,
	shouldIncludeAll bool,
) (int64, error) {
	firstMicros := min(s.traffic.FirstMicros, match.NormalizeDate(s.traffic.FirstMicros, s.Zone))
	lastMicros := max(s.traffic.LastMicros, match.NormalizeDate(s.traffic.LastMicros, s.Zone))
	for _, seg := range s.nearbySegments {
		rows := s.edit.getSegment(seg.ID).GetPresentRows().Subtract(s.SupersededRows[seg.ID])
		err := s.addRows(ctx, corpus, seg, rows, snapshot.TimeRanges{
			snapshot.GetWindow(firstMicros, lastMicros, match.SampleMarginMicros),
		})
		if err != nil {
			return 0, err
		}
	}
	var windows []snapshot.TimeWindow
	for _, group := range corpus.Groups {
		windows = append(windows, snapshot.GetWindow(group.FirstMicros, group.LastMicros, match.SampleMarginMicros))
	}
	if shouldIncludeAll {
		windows = []snapshot.TimeWindow{{From: 0, Until: math.MaxInt64}}
	}
	ranges := snapshot.NewTimeRanges(windows)
	var rowCount int64
	for _, seg := range s.importSegments {
		rows := s.getUnresolvedRows(seg)
		rowCount += int64(rows.Len())
		if err := s.addRows(ctx, corpus, seg, rows, ranges); err != nil {
			return 0, err
		}
	}
	return rowCount, nil
}

// getUnresolvedRows returns the rows of an import segment that are not discarded, shadowed or replacements.
func (i *batchImporter) getUnresolvedRows(seg *snapshot.Segment) segment.RowSet {
	return i.DiscardedRows[seg.ID].Union(i.ShadowedRows[seg.ID]).
		Union(i.ReplacementRows[seg.ID]).
		Complement(seg.RowCount)
}

func (s *similarRowMatcher) addRows(
	ctx context.Context,
	corpus *match.Corpus,
	seg *snapshot.Segment,
	rows segment.RowSet,
	ranges snapshot.TimeRanges,
) error {
	if !ranges.HasOverlap(seg.FirstMicros-usage.MicrosPerDay, seg.LastMicros+usage.MicrosPerDay) {
		return ctx.Err()
	}
	rows, err := s.store.files.FilterRows(
		seg,
		1<<usage.Timestamp,
		rows.Subtract(s.pairedRows[seg.ID]),
		func(record *usage.Record) bool {
			return ranges.ContainsTime(match.NormalizeDate(record.GetInt(usage.Timestamp), s.Zone))
		},
	)
	if err != nil {
		return err
	}
	return s.store.files.ReadRecords(seg, rows, func(row uint32, record *usage.Record) error {
		if !isComparable(record) {
			return nil
		}
		key := match.GroupKey{
			ImportID:   seg.ImportID,
			Source:     record.GetText(usage.Source),
			HasIDs:     record.HasField(usage.ID),
			IsIncoming: seg.ImportID == s.record.ID,
		}
		return corpus.AddRecord(key, seg.ID, row, record)
	})
}

// selectFilePairs pairs each of the file's series with each stored series, and with the series of the file's other
// sources.
func selectFilePairs(series []match.Series, visit func(a, b match.Series)) {
	if len(series) < 2 {
		return
	}
	// Stored groups precede incoming groups in the corpus.
	firstIncomingIndex := slices.IndexFunc(series, func(series match.Series) bool { return series.Group.IsIncoming })
	if firstIncomingIndex < 0 {
		return
	}
	hasFewSources := len(series)-firstIncomingIndex <= match.MaxGroupsPerMatchKey
	for i := firstIncomingIndex; i < len(series); i++ {
		for _, otherSeries := range series[:i] {
			isSameSource := otherSeries.Group.Source == series[i].Group.Source
			if isSameSource && !otherSeries.Group.IsIncoming || !isSameSource && hasFewSources {
				visit(series[i], otherSeries)
			}
		}
	}
}

func getSignatureLocation(signature *match.Signature) snapshot.RowLocation {
	return snapshot.RowLocation{SegmentID: signature.Segment, Row: signature.Row}
}

// resolveEqualCounts resolves the rows that match in time, model and counts.
func (s *similarRowMatcher) resolveEqualCounts(ctx context.Context) error {
	corpus := match.NewCorpus(s.Dir, s.Zone)
	defer corpus.Discard()
	rowCount, err := s.fillCorpus(ctx, corpus, s.traffic.CanHoldCrossSourceDuplicates())
	if err != nil {
		return err
	}
	comparisons, err := corpus.CompareGroups(ctx, selectFilePairs)
	if err != nil {
		return err
	}
	classifications := map[[2]*match.Group]pairClassification{}
	for groups, evidence := range comparisons {
		classification := evidence.ClassifyFile(rowCount)
		if classification.Outcome != match.Distinct {
			classifications[groups] = pairClassification{
				Classification: classification,
				conflictKey:    newSimilarConflictKey(groups, classification),
			}
		}
		if classification.Outcome == match.SameLog {
			s.sameLogImportIDs[groups[1].ImportID] = true
		}
	}
	return s.applyClassifications(ctx, corpus, classifications)
}

// resolveCorrectedCounts applies the overlap policy to rows without ids that match a stored log in time, model and
// customer but differ in counts.
func (s *similarRowMatcher) resolveCorrectedCounts(ctx context.Context) error {
	corpus := match.NewCorpusWithoutCounts(s.Dir, s.Zone)
	defer corpus.Discard()
	if _, err := s.fillCorpus(ctx, corpus, false); err != nil {
		return err
	}
	comparisons, err := corpus.CompareGroups(ctx, selectFilePairs)
	if err != nil {
		return err
	}
	classifications := map[[2]*match.Group]pairClassification{}
	for groups, evidence := range comparisons {
		storedGroup := groups[1]
		if !storedGroup.IsIncoming && (!groups[0].HasIDs || !storedGroup.HasIDs) &&
			evidence.IsCorrection(s.sameLogImportIDs[storedGroup.ImportID]) {
			classifications[groups] = pairClassification{
				Outcome: match.Uncertain, Rule: match.GetExactRule(groups[0], storedGroup),
				conflictKey: resolve.ConflictKey{
					Kind:     resolve.SimilarCalls,
					ImportID: storedGroup.ImportID,
					Evidence: "in time, model and customer, but with other token counts",
				},
			}
		}
	}
	return s.applyClassifications(ctx, corpus, classifications)
}

type pairClassification struct {
	match.Classification
	conflictKey resolve.ConflictKey
}

func newSimilarConflictKey(groups [2]*match.Group, classification match.Classification) resolve.ConflictKey {
	evidence := "in time, model and token counts"
	if classification.Rule == match.NearRule {
		evidence = "in model and token counts, within 2 minutes"
	} else if classification.Rule.IgnoresCustomer {
		evidence += ", but with other customers"
	}
	evidence += fmt.Sprintf(
		" (%d%% of the smaller side in the period that they share)",
		100*classification.MatchCount/classification.CallCount,
	)
	if groups[0].Source != groups[1].Source {
		evidence += fmt.Sprintf(
			", so %s and %s may log the same traffic",
			FormatSourceName(groups[0].Source),
			FormatSourceName(groups[1].Source),
		)
	} else {
		evidence += ", and no id says whether they are the same requests"
	}
	return resolve.ConflictKey{Kind: resolve.SimilarCalls, ImportID: groups[1].ImportID, Evidence: evidence}
}

// applyClassifications pairs each row at most once, handling match.SameLog before match.Uncertain.
func (s *similarRowMatcher) applyClassifications(
	ctx context.Context,
	corpus *match.Corpus,
	classifications map[[2]*match.Group]pairClassification,
) error {
	if len(classifications) == 0 {
		return nil
	}
	err := corpus.VisitMatchKeys(ctx, func(series []match.Series) error {
		for _, outcome := range []match.Outcome{match.SameLog, match.Uncertain} {
			selectFilePairs(series, func(a, b match.Series) {
				if classification := classifications[[2]*match.Group{a.Group, b.Group}]; classification.Outcome == outcome {
					s.pairSeries(a, b, classification)
				}
			})
		}
		if s.CallGroups.RowCount < resolve.MaxPendingRows {
			return nil
		}
		return s.CallGroups.DrainGroups(ctx, s.Dir, s.edit, s.ResolvePair)
	})
	if err != nil {
		return err
	}
	if err := s.CallGroups.DrainGroups(ctx, s.Dir, s.edit, s.ResolvePair); err != nil {
		return err
	}
	return s.edit.FlushMerged()
}

func (s *similarRowMatcher) pairSeries(incoming, otherSeries match.Series, classification pairClassification) {
	markPaired := func(a, b *match.Signature) (snapshot.RowLocation, snapshot.RowLocation) {
		a.IsPaired = true
		b.IsPaired = true
		s.pairedRows.AddRow(getSignatureLocation(a))
		s.pairedRows.AddRow(getSignatureLocation(b))
		s.AddDependency(b.Segment)
		return getSignatureLocation(a), getSignatureLocation(b)
	}
	if classification.Outcome == match.SameLog {
		s.pairer.PairIdenticalRows(incoming, otherSeries, func(a, b *match.Signature) {
			duplicateLocation, _ := markPaired(a, b)
			s.DiscardedRows.AddRow(duplicateLocation)
			s.duplicateCount++
		})
		queueComparison := func(a, b *match.Signature) { s.CallGroups.AddPair(markPaired(a, b)) }
		s.duplicateCount += s.pairer.PairRows(incoming, otherSeries, classification.Rule, queueComparison)
		classification.Rule.IgnoresCustomer = true
		s.pairer.PairRows(incoming, otherSeries, classification.Rule, queueComparison)
		return
	}
	if s.OverlapPolicy == resolve.KeepBoth {
		return
	}
	s.pairer.PairRows(incoming, otherSeries, classification.Rule, func(a, b *match.Signature) {
		incomingLocation, otherLocation := markPaired(a, b)
		switch {
		case !otherSeries.Group.IsIncoming || s.OverlapPolicy == resolve.RejectOverlap:
			s.ApplyOverlapPolicy(classification.conflictKey, 0, incomingLocation, otherLocation)
		case isPreferred(a, b, incoming.Group.Source, otherSeries.Group.Source): // Both rows are from this file.
			s.ShadowedRows.AddRow(otherLocation)
		default:
			s.ShadowedRows.AddRow(incomingLocation)
		}
	})
}

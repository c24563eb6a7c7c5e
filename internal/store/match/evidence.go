package match

import (
	"cmp"
	"context"
	"slices"

	"tokenmargin/internal/usage"
)

// SampleMarginMicros is how far beyond the compared rows a sample must extend to estimate chance matches.
const SampleMarginMicros = 7*60*usage.MicrosPerSecond + NearTolerance

// The shifts exceed the tolerance of their rule, but are small enough to preserve the traffic rate at that time of
// day.
var (
	exactShiftSeconds = []int64{2, 3, 5, 7}
	nearShiftSeconds  = []int64{5 * 60, 7 * 60}
)

// MaxGroupsPerMatchKey limits the group pairs compared per match key. A match key shared by more sources is no evidence for any
// pair.
const MaxGroupsPerMatchKey = 32

// MatchCounts holds the match statistics of two groups under one rule.
type MatchCounts struct {
	// RowCounts are each group's rows in the time range that the two share.
	RowCounts  [2]int64
	MatchCount int64
	// shiftedCounts are the mean matches with the first group shifted back and forward in time.
	shiftedCounts [2]float64
	// ambiguousCount counts the matches in which either row has a similar row in its own group.
	ambiguousCount int64

	// The remaining fields apply only to exact rules.

	// matchTimestamps holds up to maxMatchTimestamps distinct timestamps of matches.
	matchTimestamps []int64
	// hasIsolatedMatch is true if any match has no similar row at another time.
	hasIsolatedMatch bool
	// boundaryMatchCounts are each group's matches at the other group's first or last timestamp.
	boundaryMatchCounts [2]int64
	// isInteriorMatched is true if nearly all rows match apart from those at the other group's first or last time.
	isInteriorMatched bool
}

const maxMatchTimestamps = 3

// GetCallCount returns the smaller group's rows in the shared time range.
func (c *MatchCounts) GetCallCount() int64 {
	return max(c.MatchCount, min(c.RowCounts[0], c.RowCounts[1]))
}

// getShiftedCount returns the larger of shiftedCounts, because one shift direction may fall outside a short log's
// range.
func (c *MatchCounts) getShiftedCount() float64 { return max(c.shiftedCounts[0], c.shiftedCounts[1]) }

// Evidence holds the match statistics of two groups.
type Evidence struct {
	Groups [2]*Group
	// exactAnyCustomer is like Exact, but ignores customers.
	Exact, exactAnyCustomer, Near MatchCounts

	// nextRowCount is Exact.MatchCount with one group shifted by its own interval between rows.
	nextRowCount int64
	// nearMatchKeyCount is the number of match keys with a near match.
	nearMatchKeyCount int64
	// boundaryCounts are each group's rows at the other group's first or last timestamp.
	boundaryCounts [2]int64
}

// Comparisons holds the evidence for each pair of groups that has a match.
type Comparisons map[[2]*Group]*Evidence

// GetSortedEvidence returns the evidence in group order.
func (c Comparisons) GetSortedEvidence() []*Evidence {
	var sortedEvidence []*Evidence
	for _, evidence := range c {
		sortedEvidence = append(sortedEvidence, evidence)
	}
	slices.SortFunc(sortedEvidence, func(a, b *Evidence) int {
		return cmp.Or(
			cmp.Compare(a.Groups[0].index, b.Groups[0].index),
			cmp.Compare(a.Groups[1].index, b.Groups[1].index),
		)
	})
	return sortedEvidence
}

// PairSelector calls visit for each pair of one match key's series that is to be compared.
type PairSelector func(series []Series, visit func(a, b Series))

// CompareGroups computes the evidence for the pairs of groups that selectPairs selects.
func (c *Corpus) CompareGroups(ctx context.Context, selectPairs PairSelector) (Comparisons, error) {
	comparisons := Comparisons{}
	var pairer Pairer
	for _, group := range c.Groups {
		group.similarRowCount = 0
	}
	compareSeries := func(a, b Series) {
		key := [2]*Group{a.Group, b.Group}
		evidence := comparisons[key]
		if evidence == nil {
			evidence = &Evidence{Groups: key}
			comparisons[key] = evidence
		}
		evidence.addExactMatches(&pairer, a, b)
		evidence.addNearMatches(&pairer, a, b)
	}
	err := c.VisitMatchKeys(ctx, func(series []Series) error {
		for _, series := range series {
			series.Group.similarRowCount += series.markSimilarRows()
		}
		selectPairs(series, compareSeries)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for key, evidence := range comparisons {
		if evidence.exactAnyCustomer.MatchCount+evidence.Near.MatchCount == 0 {
			delete(comparisons, key)
		}
	}
	if err := c.countSharedRows(ctx, comparisons); err != nil {
		return nil, err
	}
	for _, evidence := range comparisons {
		evidence.exactAnyCustomer.RowCounts = evidence.Exact.RowCounts
		evidence.finalizeExactCounts(&evidence.exactAnyCustomer)
		evidence.finalizeExactCounts(&evidence.Exact)
	}
	return comparisons, nil
}

// markSimilarRows marks the rows that have another row with the same payer within NearTolerance, and returns their
// count.
func (s Series) markSimilarRows() int64 {
	var similarRowCount int64
	for i, row := range s.rowsByPayer {
		isNear := func(index int) bool {
			if index < 0 || index >= len(s.rowsByPayer) {
				return false
			}
			otherRow := s.rowsByPayer[index]
			return otherRow.getPayer() == row.getPayer() &&
				max(otherRow.Micros-row.Micros, row.Micros-otherRow.Micros) <= NearTolerance
		}
		row.hasSimilarRow = isNear(i-1) || isNear(i+1)
		if row.hasSimilarRow {
			similarRowCount++
		}
	}
	return similarRowCount
}

func (s Series) getDuration() int64 { return s.Rows[len(s.Rows)-1].Micros - s.Rows[0].Micros }

func (e *Evidence) addExactMatches(pairer *Pairer, a, b Series) {
	rule := GetExactRule(a.Group, b.Group)
	e.Exact.addExactMatches(pairer, a, b, rule)
	nextIndex := slices.IndexFunc(a.Rows, func(row *Signature) bool {
		return row.Micros > a.Rows[0].Micros
	})
	if nextIndex > 0 {
		shiftedRule := rule
		shiftedRule.shiftMicros = a.Rows[nextIndex].Micros - a.Rows[0].Micros
		e.nextRowCount += pairer.PairRows(a, b, shiftedRule, nil)
	}
	rule.IgnoresCustomer = true
	e.exactAnyCustomer.addExactMatches(pairer, a, b, rule)
}

func (c *MatchCounts) addExactMatches(pairer *Pairer, a, b Series, rule Rule) {
	matchCount := pairer.PairRows(a, b, rule, func(firstRow, secondRow *Signature) {
		c.countIfAmbiguous(firstRow, secondRow)
		if len(c.matchTimestamps) < maxMatchTimestamps && !slices.Contains(c.matchTimestamps, firstRow.Micros) {
			c.matchTimestamps = append(c.matchTimestamps, firstRow.Micros)
		}
		if b.Group.isBoundary(firstRow.Micros, rule.ToleranceMicros) {
			c.boundaryMatchCounts[0]++
		}
		if a.Group.isBoundary(secondRow.Micros, rule.ToleranceMicros) {
			c.boundaryMatchCounts[1]++
		}
	})
	c.MatchCount += matchCount
	if a.getDuration()+b.getDuration() == 0 && matchCount > 0 {
		c.hasIsolatedMatch = true
		return // With a single timestamp, no shifted pairing can match.
	}
	c.addShiftedMatches(pairer, a, b, rule, exactShiftSeconds)
}

func (c *MatchCounts) countIfAmbiguous(firstRow, secondRow *Signature) {
	if firstRow.hasSimilarRow || secondRow.hasSimilarRow {
		c.ambiguousCount++
	}
}

// finalizeExactCounts adjusts the counts of an exact rule for the boundaries of the shared time range.
func (e *Evidence) finalizeExactCounts(matchCounts *MatchCounts) {
	const minShiftableMicros = 30 * usage.MicrosPerSecond
	interior := *matchCounts
	interior.excludeBoundaryRows(e.boundaryCounts)
	matchCounts.isInteriorMatched = isNearCompleteMatch(matchCounts.MatchCount, interior.GetCallCount())
	if min(e.Groups[0].LastMicros, e.Groups[1].LastMicros)-max(
		e.Groups[0].FirstMicros,
		e.Groups[1].FirstMicros,
	) >= minShiftableMicros {
		matchCounts.excludeBoundaryRows(e.boundaryCounts)
		return
	}
	// A shift falls outside such a short range, so it underestimates chance matches.
	matchCounts.shiftedCounts[0] = max(matchCounts.shiftedCounts[0], float64(matchCounts.ambiguousCount))
}

func (g *Group) isBoundary(timestampMicros, tolerance int64) bool {
	return max(timestampMicros-g.FirstMicros, g.FirstMicros-timestampMicros) <= tolerance ||
		max(timestampMicros-g.LastMicros, g.LastMicros-timestampMicros) <= tolerance
}

// excludeBoundaryRows subtracts the unmatched rows in the first or last second of the other export from RowCounts,
// unless they outnumber the matches between the boundaries.
func (c *MatchCounts) excludeBoundaryRows(boundaryCounts [2]int64) {
	for side, boundaryCount := range boundaryCounts {
		unmatchedCount := boundaryCount - c.boundaryMatchCounts[side]
		if unmatchedCount <= c.MatchCount-c.boundaryMatchCounts[side] {
			c.RowCounts[side] -= unmatchedCount
		}
	}
}

func (e *Evidence) addNearMatches(pairer *Pairer, a, b Series) {
	matchCount := pairer.PairRows(a, b, NearRule, e.Near.countIfAmbiguous)
	e.Near.MatchCount += matchCount
	e.nearMatchKeyCount += min(matchCount, 1)
	e.Near.addShiftedMatches(pairer, a, b, NearRule, nearShiftSeconds)
}

func (c *MatchCounts) addShiftedMatches(pairer *Pairer, a, b Series, rule Rule, shiftSeconds []int64) {
	for direction, sign := range [2]int64{-1, 1} {
		var matchCount int64
		for _, seconds := range shiftSeconds {
			rule.shiftMicros = sign * seconds * usage.MicrosPerSecond
			matchCount += pairer.PairRows(a, b, rule, nil)
		}
		c.shiftedCounts[direction] += float64(matchCount) / float64(len(shiftSeconds))
	}
}

// countSharedRows sets MatchCounts.RowCounts for each of comparisons.
func (c *Corpus) countSharedRows(ctx context.Context, comparisons Comparisons) error {
	if len(comparisons) == 0 {
		return nil
	}
	type counter struct {
		evidence       *Evidence
		side           int
		exactTolerance int64
	}
	countersByGroup := make([][]counter, len(c.Groups))
	for groups, evidence := range comparisons {
		for side, group := range groups {
			countersByGroup[group.index] = append(countersByGroup[group.index],
				counter{
					evidence:       evidence,
					side:           side,
					exactTolerance: GetExactRule(groups[0], groups[1]).ToleranceMicros,
				})
		}
	}
	return c.visitPartitions(ctx, func(signatures []Signature) error {
		for i := range signatures {
			for _, counter := range countersByGroup[signatures[i].groupIndex] {
				counter.evidence.countRow(counter.side, signatures[i].Micros, counter.exactTolerance)
			}
		}
		return nil
	})
}

func (e *Evidence) countRow(side int, timestampMicros, exactTolerance int64) {
	otherGroup := e.Groups[1-side]
	distance := max(otherGroup.FirstMicros-timestampMicros, timestampMicros-otherGroup.LastMicros)
	if distance <= NearTolerance {
		e.Near.RowCounts[side]++
	}
	if distance <= exactTolerance {
		e.Exact.RowCounts[side]++
	}
	if otherGroup.isBoundary(timestampMicros, exactTolerance) {
		e.boundaryCounts[side]++
	}
}

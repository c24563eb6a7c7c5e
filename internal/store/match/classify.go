package match

import "math"

// These thresholds are documented in docs/identity.md.
const (
	// minSameLogRatio is the fraction of the smaller group that must match for SameLog.
	minSameLogRatio = 0.95
	// minMatches is the minimum number of matches above chance for IsSameTraffic.
	minMatches = 3
	// minMatchKeys is the minimum number of match keys with matches, because two scheduled jobs with equal counts match on
	// every run.
	minMatchKeys = 5
	// LargeMatchCount is the count from which matches need not be a large fraction of the calls, if they exceed
	// chance.
	LargeMatchCount = 20
	// chanceFactor is the required ratio of observed matches to chance matches.
	chanceFactor = 3
	// significanceDeviations is the number of standard deviations above chance at which a match count is significant.
	significanceDeviations = 4
)

// Outcome classifies the matches between two groups.
type Outcome uint8

// Classification outcomes.
const (
	// Distinct means that the groups match only by chance.
	Distinct Outcome = iota
	// SameLog means that matching rows are the same calls.
	SameLog
	// Uncertain means that the user must specify an overlap policy.
	Uncertain
)

// Classification is an Outcome with the rule and counts that it is based on.
type Classification struct {
	Outcome               Outcome
	Rule                  Rule
	MatchCount, CallCount int64
}

// ClassifyFile classifies the matches between a file's rows (Groups[0]) and another group. fileRowCount is the number
// of unresolved rows in the whole file.
func (e *Evidence) ClassifyFile(fileRowCount int64) Classification {
	incomingGroup := e.Groups[0]
	otherGroup := e.Groups[1]
	isSameSource := incomingGroup.Source == otherGroup.Source
	canBeSameLog := otherGroup.ImportID != incomingGroup.ImportID &&
		(isSameSource || !incomingGroup.HasIDs || !otherGroup.HasIDs)
	exactResult := Classification{
		Rule:       GetExactRule(incomingGroup, otherGroup),
		MatchCount: e.Exact.MatchCount,
		CallCount:  e.Exact.GetCallCount(),
	}
	switch {
	case canBeSameLog && e.Exact.isSameLog(fileRowCount):
		exactResult.Outcome = SameLog
		return exactResult
	case e.isPossibleExactDuplicate():
		exactResult.Outcome = Uncertain
		if !e.isPossibleNearDuplicate(isSameSource) || e.Near.MatchCount < 2*e.Exact.MatchCount {
			return exactResult
		}
	}
	if e.isPossibleNearDuplicate(isSameSource) {
		return Classification{
			Outcome:    Uncertain,
			Rule:       NearRule,
			MatchCount: e.Near.MatchCount,
			CallCount:  e.Near.GetCallCount(),
		}
	}
	anyCustomerResult := Classification{
		Outcome:    Uncertain,
		Rule:       exactResult.Rule,
		MatchCount: e.exactAnyCustomer.MatchCount,
		CallCount:  e.exactAnyCustomer.GetCallCount(),
	}
	anyCustomerResult.Rule.IgnoresCustomer = true
	// In dense traffic, chance matches would mask a copy with different customer ids.
	isUndecidable := anyCustomerResult.MatchCount >= LargeMatchCount &&
		isNearCompleteMatch(anyCustomerResult.MatchCount, anyCustomerResult.CallCount)
	if canBeSameLog && (e.exactAnyCustomer.isSameLog(fileRowCount) || isUndecidable) {
		return anyCustomerResult
	}
	return exactResult
}

func isNearCompleteMatch(matchCount, callCount int64) bool {
	return float64(matchCount) >= minSameLogRatio*float64(callCount)
}

// isSameLog reports whether nearly all rows match, beyond what chance explains.
func (c *MatchCounts) isSameLog(fileRowCount int64) bool {
	matchCount := c.MatchCount
	callCount := c.GetCallCount()
	if matchCount == 0 || !isNearCompleteMatch(matchCount, callCount) {
		return false
	}
	isCompleteMatch := c.RowCounts == [2]int64{matchCount, matchCount}
	if len(c.matchTimestamps) == 1 { // Rotated logs share their boundary second.
		return c.hasIsolatedMatch || isCompleteMatch && matchCount == fileRowCount
	}
	chanceCount := c.getShiftedCount()
	chanceMissCount := float64(callCount) - chanceCount
	missCount := float64(callCount - matchCount)
	return isCompleteMatch ||
		4*missCount <= chanceMissCount && (chanceCount <= chanceMissCount || chanceMissCount >= 10)
}

// isPossibleExactDuplicate is true if the exact matches exceed chance, or if chance matches could mask a duplicate.
func (e *Evidence) isPossibleExactDuplicate() bool {
	matchCount := e.Exact.MatchCount
	callCount := e.Exact.GetCallCount()
	chanceCount := e.Exact.getShiftedCount()
	// A few shifts can miss a low rate of chance matches, which are more likely at one-second precision.
	unobservedChanceCount := 1.0
	if e.Groups[0].hasSubSeconds && e.Groups[1].hasSubSeconds {
		unobservedChanceCount = 0.1
	}
	return matchCount > 0 &&
		(e.Exact.isInteriorMatched || isSignificant(matchCount, chanceCount+unobservedChanceCount) || isLargeFraction(matchCount, callCount, chanceCount))
}

func isSignificant(matchCount int64, chanceCount float64) bool {
	return float64(matchCount) > chanceCount+significanceDeviations*math.Sqrt(chanceCount)
}

// isLargeFraction handles small groups, whose few matches are never statistically significant.
func isLargeFraction(matchCount, callCount int64, chanceCount float64) bool {
	return 4*matchCount >= callCount && float64(matchCount) > chanceFactor*chanceCount
}

// isPossibleNearDuplicate uses a lower threshold for different sources, because it only causes an overlap conflict.
func (e *Evidence) isPossibleNearDuplicate(isSameSource bool) bool {
	return e.IsSameTraffic() ||
		!isSameSource && isLargeFraction(e.Near.MatchCount, e.Near.GetCallCount(), e.Near.getShiftedCount())
}

// GetChanceCount estimates the near matches that unrelated traffic would have. A burst is too short for shifting, so
// similar rows within each group are also considered.
func (e *Evidence) GetChanceCount() float64 {
	similarRowRatio := 1.0
	for _, group := range e.Groups {
		similarRowRatio = min(similarRowRatio, float64(group.similarRowCount)/float64(group.RowCount))
	}
	return max(e.Near.getShiftedCount(), float64(e.Near.ambiguousCount), similarRowRatio*float64(e.Near.GetCallCount()))
}

// IsSameTraffic reports whether the matches within NearTolerance significantly exceed chance.
func (e *Evidence) IsSameTraffic() bool {
	matchCount := e.Near.MatchCount
	chanceCount := e.GetChanceCount()
	excessCount := float64(matchCount) - chanceCount
	if excessCount < minMatches || e.nearMatchKeyCount < min(minMatchKeys, matchCount) ||
		!isSignificant(matchCount, chanceCount) {
		return false
	}
	isExcessMajority := 2*excessCount >= float64(e.Near.GetCallCount())-chanceCount
	return isExcessMajority || matchCount >= LargeMatchCount && float64(matchCount) >= chanceFactor*chanceCount
}

// IsCorrection reports, for a corpus without counts, whether the timestamps and customers indicate the same log.
// isKnownLog is true if the groups' other rows also matched in counts.
func (e *Evidence) IsCorrection(isKnownLog bool) bool {
	matchCount := e.Exact.MatchCount
	callCount := e.Exact.GetCallCount()
	if matchCount == 0 || !isNearCompleteMatch(matchCount, callCount) {
		return false
	}
	chanceCount := max(e.Exact.getShiftedCount(), float64(e.nextRowCount))
	return isKnownLog || len(e.Exact.matchTimestamps) == maxMatchTimestamps && 2*chanceCount <= float64(callCount)
}

package trino

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/internal/usererror"
)

const (
	// conflictPrefix prefixes the model column of a row in which sql/trino_calls.sql reports "OUTCOME;DIFFERENCES;ID".
	// Model names are trimmed, so none starts with a space.
	conflictPrefix = " conflict "
	// maxSharedRows is the maximum number of rows with one id that are compared pairwise.
	maxSharedRows = 1000
)

// Conflict outcomes.
const (
	outcomeResolved   = "resolved"   // Resolved by SyncRequest.Overlap.
	outcomeUnresolved = "unresolved" // SyncRequest.Overlap is empty.
	outcomeTied       = "tied"       // The records that SyncRequest.Overlap selects also conflict.
	outcomeOversized  = "oversized"  // More than maxSharedRows rows share the id.
)

// conflictSummary aggregates the conflicting calls that have one outcome.
type conflictSummary struct {
	rowCount int64
	// rowCountByDifference counts the conflicting rows by the property that differs.
	rowCountByDifference map[string]int64
	// exampleID is the smallest conflicting id.
	exampleID string
}

// conflictsByOutcome holds a conflictSummary for each outcome that occurred.
type conflictsByOutcome map[string]*conflictSummary

func (conflicts conflictsByOutcome) addConflict(report string, rowCount int64) {
	outcome, remainder, _ := strings.Cut(report, ";")
	differences, id, _ := strings.Cut(remainder, ";")
	summary := conflicts[outcome]
	if summary == nil {
		summary = &conflictSummary{rowCountByDifference: map[string]int64{}, exampleID: id}
		conflicts[outcome] = summary
	}
	summary.rowCount += rowCount
	summary.exampleID = min(summary.exampleID, id)
	for difference := range strings.SplitSeq(differences, ",") {
		summary.rowCountByDifference[difference] += rowCount
	}
}

func (c *conflictSummary) formatDescription() string {
	var parts []string
	for _, difference := range slices.Sorted(maps.Keys(c.rowCountByDifference)) {
		parts = append(parts, fmt.Sprintf("%s in %d", difference, c.rowCountByDifference[difference]))
	}
	return fmt.Sprintf("%d rows share an id with rows that contradict them (%s)", c.rowCount, strings.Join(parts, ", "))
}

// validateOutcomes returns a user error for each outcome that aborts the sync.
func (conflicts conflictsByOutcome) validateOutcomes() error {
	var userErrors usererror.List
	if summary := conflicts[outcomeUnresolved]; summary != nil {
		userErrors.AddErrorf(
			"%s, such as id %.80q: correct the table, or give --overlap stored to keep the earliest record of each id, "+
				"--overlap new to keep the latest, or --overlap both to count all",
			summary.formatDescription(),
			summary.exampleID,
		)
	}
	if summary := conflicts[outcomeTied]; summary != nil {
		userErrors.AddErrorf("%s and have the same time, such as id %.80q, so none is earliest or latest: "+
			"leave the wrong ones out with --where, or give --overlap both to count all", summary.formatDescription(), summary.exampleID)
	}
	if summary := conflicts[outcomeOversized]; summary != nil {
		userErrors.AddErrorf(
			"%d rows have an id that more than %d rows share, such as %.80q: give --map id= if every row is a request, "+
				"or sync a view in which such ids are null",
			summary.rowCount,
			maxSharedRows,
			summary.exampleID,
		)
	}
	return userErrors.ToError()
}

// describeResolved describes how policy resolved the conflicting rows, or returns "" if there were none.
func (conflicts conflictsByOutcome) describeResolved(policy OverlapPolicy) string {
	summary := conflicts[outcomeResolved]
	if summary == nil {
		return ""
	}
	effectByPolicy := map[OverlapPolicy]string{
		OverlapStored: "the earliest record of each id counts",
		OverlapNew:    "the latest record of each id counts",
		OverlapBoth:   "all of them count",
	}
	return summary.formatDescription() + "; " + effectByPolicy[policy] + "."
}

// OverlapPolicy selects which of a call's conflicting records are counted. If it is empty, a conflict aborts the sync.
type OverlapPolicy string

// The values of --overlap.
const (
	OverlapStored OverlapPolicy = "stored"
	OverlapNew    OverlapPolicy = "new"
	OverlapBoth   OverlapPolicy = "both"
)

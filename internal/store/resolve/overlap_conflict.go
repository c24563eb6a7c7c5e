package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// maxExamples is the maximum number of example row pairs per overlap conflict.
const maxExamples = 5

// OverlapConflictKind is the reason why an import cannot decide which rows to count.
type OverlapConflictKind string

// Kinds of overlap conflict.
const (
	// CorrectedCalls are rows whose values differ from the stored rows of the same calls.
	CorrectedCalls OverlapConflictKind = "corrected_calls"
	// ContradictoryRows are input rows of one call whose values conflict.
	ContradictoryRows OverlapConflictKind = "contradictory_rows"
	// SimilarCalls are rows that match other rows in time, model and counts, with no id to confirm the match.
	SimilarCalls OverlapConflictKind = "similar_calls"
	// OverlappingAggregates are aggregate records and other rows that may describe the same traffic.
	OverlappingAggregates OverlapConflictKind = "overlapping_sums"
)

// OverlapConflict is one reason why an import was rejected. Any OverlapPolicy except RejectOverlap resolves all of an
// import's conflicts.
type OverlapConflict struct {
	Kind     OverlapConflictKind
	RowCount int64
	// Fields are the properties that differ, if any.
	Fields  []string
	Message string
	// Examples are the first conflicting rows, each as a pair of the stored or earlier record and the incoming record.
	Examples [][2]usage.Record
}

// OverlapConflictError rejects an import until the user specifies an OverlapPolicy. It unwraps to a list of user
// errors.
type OverlapConflictError struct {
	Name      string
	Conflicts []OverlapConflict
}

func (e *OverlapConflictError) Error() string { return e.Unwrap().Error() }

func (e *OverlapConflictError) Unwrap() error {
	var userErrors usererror.List
	for _, overlapConflict := range e.Conflicts {
		userErrors.AddErrorf("%s: %s", e.Name, overlapConflict.Message)
	}
	userErrors.AddErrorf(
		"%s: say which counts: --overlap new (this file), --overlap stored, or --overlap both if they are different requests",
		e.Name,
	)
	return userErrors
}

// ConflictKey groups an import's overlap conflicts.
type ConflictKey struct {
	Kind OverlapConflictKind
	// ImportID is the import that holds the other rows, for the kinds whose message includes it.
	ImportID int64
	// Evidence is a message fragment that describes how many rows match and on which fields.
	Evidence string
}

type conflictAccumulator struct {
	rowCount       int64
	conflictCounts map[usage.ConflictSet]int64
	examples       [][2]snapshot.RowLocation
}

// conflictSet collects an import's overlap conflicts. The zero value is empty.
type conflictSet map[ConflictKey]*conflictAccumulator

func (s *conflictSet) addConflict(key ConflictKey, conflicts usage.ConflictSet, incoming, other snapshot.RowLocation) {
	if *s == nil {
		*s = conflictSet{}
	}
	accumulator := (*s)[key]
	if accumulator == nil {
		accumulator = &conflictAccumulator{conflictCounts: map[usage.ConflictSet]int64{}}
		(*s)[key] = accumulator
	}
	accumulator.rowCount++
	for bit := usage.CustomerConflict; bit <= usage.PromptConflict; bit <<= 1 {
		if conflicts&bit != 0 {
			accumulator.conflictCounts[bit]++
		}
	}
	example := [2]snapshot.RowLocation{other, incoming}
	insertIndex, _ := slices.BinarySearchFunc(accumulator.examples, example, func(a, b [2]snapshot.RowLocation) int {
		return a[1].CompareTo(b[1])
	})
	if insertIndex < maxExamples {
		accumulator.examples = slices.Insert(accumulator.examples, insertIndex, example)
		accumulator.examples = accumulator.examples[:min(len(accumulator.examples), maxExamples)]
	}
}

// BuildConflictError returns an OverlapConflictError for the input with inputName, or nil if there are no conflicts.
func (r *Resolver) BuildConflictError(inputName string, getImportLabel func(importID int64) (string, error)) error {
	if len(r.overlapConflicts) == 0 {
		return nil
	}
	conflictError := &OverlapConflictError{Name: inputName}
	for key, accumulator := range r.overlapConflicts {
		overlapConflict := OverlapConflict{Kind: key.Kind, RowCount: accumulator.rowCount}
		var differences []string
		for _, property := range slices.Sorted(maps.Keys(accumulator.conflictCounts)) {
			name := property.GetNames()[0]
			overlapConflict.Fields = append(overlapConflict.Fields, name)
			differences = append(differences, fmt.Sprintf("%s in %d", name, accumulator.conflictCounts[property]))
		}
		otherImportLabel, err := getImportLabel(key.ImportID)
		if err != nil {
			return err
		}
		overlapConflict.Message = formatConflictMessage(
			key,
			accumulator.rowCount,
			strings.Join(differences, ", "),
			otherImportLabel,
		)
		for _, locations := range accumulator.examples {
			var example [2]usage.Record
			for i, location := range locations {
				example[i], err = readRecord(r.Rows, location)
				if err != nil {
					return err
				}
			}
			overlapConflict.Examples = append(overlapConflict.Examples, example)
		}
		conflictError.Conflicts = append(conflictError.Conflicts, overlapConflict)
	}
	slices.SortFunc(conflictError.Conflicts, func(a, b OverlapConflict) int {
		return cmp.Or(cmp.Compare(b.RowCount, a.RowCount), cmp.Compare(a.Message, b.Message))
	})
	return conflictError
}

func readRecord(rows RowStore, location snapshot.RowLocation) (record usage.Record, err error) {
	var selectedRows segment.RowSet
	selectedRows.AddRow(location.Row)
	err = rows.ReadRows(location.SegmentID, selectedRows, func(_ uint32, r *usage.Record) error {
		record = r.Clone()
		return nil
	})
	return record, err
}

// FormatRowCount returns a count with its verb, such as "1 row has" or "2 rows have".
func FormatRowCount(rowCount int64, singularVerb, pluralVerb string) string {
	if rowCount == 1 {
		return "1 row " + singularVerb
	}
	return fmt.Sprintf("%d rows %s", rowCount, pluralVerb)
}

func formatConflictMessage(key ConflictKey, rowCount int64, differences, otherImportLabel string) string {
	switch key.Kind {
	case CorrectedCalls:
		return fmt.Sprintf(
			"%s other values for requests that are stored (%s)",
			FormatRowCount(rowCount, "gives", "give"),
			differences,
		)
	case ContradictoryRows:
		return fmt.Sprintf(
			"%s an earlier row with the same id (%s); here the earlier row is the stored one and the later row the new one",
			FormatRowCount(rowCount, "contradicts", "contradict"),
			differences,
		)
	case OverlappingAggregates:
		return fmt.Sprintf(
			"%s the same models, customers and periods as %s, and %s, so the same traffic may count twice",
			FormatRowCount(rowCount, "has", "have"),
			otherImportLabel,
			key.Evidence,
		)
	}
	return fmt.Sprintf("%s %s %s", FormatRowCount(rowCount, "matches", "match"), otherImportLabel, key.Evidence)
}

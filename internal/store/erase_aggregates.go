package store

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// A sync replaces stored aggregates instead of deduplicating against them, so fingerprints cannot keep them erased.
// They are matched by timestamp, model and counts, which contain no identifiers.

// aggregateKey identifies an aggregate record without using its identifiers.
type aggregateKey struct {
	timestampMicros int64
	model           string
	counts          usage.Counts
}

func getAggregateKey(record *usage.Record) aggregateKey {
	return aggregateKey{
		timestampMicros: record.GetInt(usage.Timestamp),
		model:           record.GetText(usage.Model),
		counts:          *record.GetCounts(),
	}
}

// getOwner returns a record's customer id or, if it has none, its user, team and API key ids.
func getOwner(record *usage.Record) query.Payer {
	if record.HasField(usage.CustomerID) {
		return query.Payer{CustomerID: record.GetText(usage.CustomerID)}
	}
	return query.GetPayer(record)
}

func cloneStrings(payer query.Payer) query.Payer {
	return query.Payer{
		CustomerID: strings.Clone(payer.CustomerID),
		UserID:     strings.Clone(payer.UserID),
		TeamID:     strings.Clone(payer.TeamID),
		APIKeyID:   strings.Clone(payer.APIKeyID),
	}
}

// erasedAggregateGroup describes the stored aggregates that share an aggregateKey with an erased one.
type erasedAggregateGroup struct {
	pseudonyms []string
	// otherOwners are the owners of the group's unerased aggregates.
	otherOwners []query.Payer
}

// erasedAggregateMatcher finds the new aggregates that correspond to erased ones.
type erasedAggregateMatcher struct {
	groupByKey map[aggregateKey]*erasedAggregateGroup
	// unerasedOwners is the set of owners of unerased aggregates.
	unerasedOwners map[query.Payer]bool
	// pseudonymByOwner holds the pseudonyms inferred for the owners of new aggregates.
	pseudonymByOwner map[query.Payer]string
}

func (e *erasedAggregateMatcher) addErasedRecord(record *usage.Record) {
	if !record.HasField(usage.Erased) {
		return
	}
	key := getAggregateKey(record)
	key.model = strings.Clone(key.model)
	group := cmp.Or(e.groupByKey[key], new(erasedAggregateGroup))
	e.groupByKey[key] = group
	group.pseudonyms = append(group.pseudonyms, strings.Clone(record.GetText(usage.CustomerID)))
}

func (e *erasedAggregateMatcher) addUnerasedRecord(record *usage.Record) {
	if record.HasField(usage.Erased) {
		return
	}
	owner := getOwner(record)
	if !e.unerasedOwners[owner] {
		e.unerasedOwners[cloneStrings(owner)] = true
	}
	if group := e.groupByKey[getAggregateKey(record)]; group != nil {
		group.otherOwners = append(group.otherOwners, cloneStrings(owner))
	}
}

// findGroup returns the erased aggregates that a new record may correspond to, or nil.
func (e *erasedAggregateMatcher) findGroup(record *usage.Record) *erasedAggregateGroup {
	group := e.groupByKey[getAggregateKey(record)]
	if group != nil && len(group.pseudonyms) > 0 &&
		!slices.Contains(group.otherOwners, getOwner(record)) {
		return group
	}
	return nil
}

// inferPseudonym derives an owner's pseudonym from one unchanged aggregate, so that the owner's changed and later
// aggregates are also erased.
func (e *erasedAggregateMatcher) inferPseudonym(record *usage.Record) {
	group := e.findGroup(record)
	owner := getOwner(record)
	if group != nil && !e.unerasedOwners[owner] && slices.Min(group.pseudonyms) == slices.Max(group.pseudonyms) {
		e.pseudonymByOwner[cloneStrings(owner)] = group.pseudonyms[0]
	}
}

// claimPseudonym returns the pseudonym for a record, or "" if it is not to be erased. Each stored aggregate is matched
// at most once.
func (e *erasedAggregateMatcher) claimPseudonym(record *usage.Record) string {
	pseudonym := e.pseudonymByOwner[getOwner(record)]
	if group := e.findGroup(record); group != nil {
		i := max(0, slices.Index(group.pseudonyms, pseudonym))
		pseudonym = group.pseudonyms[i]
		group.pseudonyms = slices.Delete(group.pseudonyms, i, i+1)
	}
	return pseudonym
}

// reapplyErasures applies the erasures in replacedSegments to addedSegments, the new segments of a sync.
func (w *segmentWriter) reapplyErasures(replacedSegments, addedSegments []*snapshot.Segment) error {
	if !slices.ContainsFunc(replacedSegments, func(seg *snapshot.Segment) bool {
		return seg.GetFields().HasField(usage.Erased)
	}) {
		return nil
	}
	// The table may have had the id cleared, so never attribute the empty Payer to the erased customer.
	matcher := &erasedAggregateMatcher{
		groupByKey:       map[aggregateKey]*erasedAggregateGroup{},
		unerasedOwners:   map[query.Payer]bool{{}: true},
		pseudonymByOwner: map[query.Payer]string{},
	}
	for _, pass := range []struct {
		segments []*snapshot.Segment
		visit    func(*usage.Record)
	}{
		{segments: replacedSegments, visit: matcher.addErasedRecord},
		{segments: replacedSegments, visit: matcher.addUnerasedRecord},
		{segments: addedSegments, visit: matcher.inferPseudonym},
	} {
		for _, seg := range pass.segments {
			err := w.files.ReadRecords(
				seg,
				seg.GetActiveRows(),
				func(_ uint32, record *usage.Record) error { pass.visit(record); return nil },
			)
			if err != nil {
				return err
			}
		}
	}
	pseudonymizer := newPseudonymizer(nil)
	for i, seg := range addedSegments {
		erasedSegment, err := w.writeErasedCopy(
			seg,
			pseudonymizer,
			func(_ uint32, record *usage.Record) string { return matcher.claimPseudonym(record) },
		)
		if err != nil {
			return err
		} else if erasedSegment != nil {
			w.files.RemoveTemporaryFile(seg.FileInfo)
			addedSegments[i] = erasedSegment
		}
	}
	return nil
}

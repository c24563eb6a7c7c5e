package resolve

import (
	"cmp"
	"slices"
	"time"

	"tokenmargin/internal/store/index"
	"tokenmargin/internal/store/match"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// modelCall holds the incoming rows of one model call and their merged record.
type modelCall struct {
	record  usage.Record
	members []*CandidateRow
}

func newCall(row *CandidateRow) *modelCall {
	return &modelCall{record: row.Record, members: []*CandidateRow{row}}
}

// resolveID groups the rows of one id into calls, and resolves each against the stored rows.
func (r *Resolver) resolveID(incoming, stored []*CandidateRow) error {
	for len(incoming) > 0 {
		// The index key is half of the identity hash, so rows of different ids can collide.
		identity := incoming[0].Record.ComputeFingerprint().IdentityHash
		isOtherID := func(row *CandidateRow) bool { return row.Record.ComputeFingerprint().IdentityHash != identity }
		matchingIncoming := incoming
		matchingStored := stored
		incoming = nil
		if slices.ContainsFunc(matchingIncoming[1:], isOtherID) || slices.ContainsFunc(stored, isOtherID) {
			incoming = slices.DeleteFunc(
				slices.Clone(matchingIncoming),
				func(row *CandidateRow) bool { return !isOtherID(row) },
			)
			matchingIncoming = slices.DeleteFunc(slices.Clone(matchingIncoming), isOtherID)
			matchingStored = slices.DeleteFunc(slices.Clone(stored), isOtherID)
		}
		if err := r.resolveCalls(matchingIncoming, matchingStored); err != nil {
			return err
		}
	}
	return nil
}

func (r *Resolver) resolveCalls(incoming, stored []*CandidateRow) error {
	hasResponseID := func(row *CandidateRow) bool { return row.Record.GetIDKind() == usage.ResponseID }
	isResponseID := slices.ContainsFunc(incoming, hasResponseID) || slices.ContainsFunc(stored, hasResponseID)
	calls := r.groupCalls(incoming, isResponseID)
	r.hasSharedIDs = r.hasSharedIDs || len(calls) > 1 && !isResponseID
	tolerance := usage.SameCallWindow
	if isResponseID {
		tolerance = usage.MaxClockSkew
	}
	unclaimedRows := newCallIndex[*CandidateRow](len(stored))
	for _, row := range stored {
		unclaimedRows.addCall(&row.Record, row)
	}
	matches := make([]*CandidateRow, len(calls))
	for i, call := range calls {
		matches[i], _ = unclaimedRows.claimCall(&call.record, func(other *usage.Record) bool {
			return r.isSameCall(&call.record, other)
		})
	}
	for i, call := range calls {
		if matches[i] == nil && isResponseID {
			matches[i], _ = unclaimedRows.claimCall(&call.record, func(*usage.Record) bool { return true })
		}
		var idOnlyMatch *CandidateRow
		if r.canCorrect() && !isResponseID {
			matches[i], idOnlyMatch = r.findCorrectedRow(call, matches[i], unclaimedRows)
		}
		retainedLocation, err := r.resolveCall(call, matches[i], tolerance)
		if err != nil {
			return err
		}
		if idOnlyMatch != nil {
			r.idOnlyPairs = append(r.idOnlyPairs, [2]snapshot.RowLocation{retainedLocation, idOnlyMatch.RowLocation})
		}
	}
	return nil
}

// canCorrect reports whether the input may replace stored values: a file, or a live batch with overlap=new.
func (r *Resolver) canCorrect() bool { return !r.IsLive || r.OverlapPolicy == KeepNew }

// isSameCall reports whether a and b are records of one call, given an id that several calls may share.
func (r *Resolver) isSameCall(a, b *usage.Record) bool {
	if usage.HasPromptSizeConflict(a, b) || usage.HasDistinctLabels(a, b) {
		return false
	}
	conflicts := r.findConflicts(a, b, usage.SameCallWindow)
	if conflicts&(usage.CustomerConflict|usage.ModelConflict|usage.TimeConflict) != 0 {
		return false
	}
	if a.GetIDKind() != usage.ShortID || !a.HasField(usage.TimeAssumed) {
		return true
	}
	isRetry := a.HasField(usage.BatchKey) && a.GetText(usage.BatchKey) == b.GetText(usage.BatchKey)
	return isRetry || usage.GetTimeDistance(a, b) <= usage.SameCallWindow
}

// findConflicts is like usage.FindConflicts, but treats local and UTC midnight of one date as equal.
func (r *Resolver) findConflicts(a, b *usage.Record, tolerance time.Duration) usage.ConflictSet {
	conflicts := usage.FindConflicts(a, b, tolerance)
	if conflicts&usage.TimeConflict != 0 && r.isSameDate(a, b) {
		conflicts &^= usage.TimeConflict
	}
	return conflicts
}

func (r *Resolver) isSameDate(a, b *usage.Record) bool {
	return match.NormalizeDate(a.GetInt(usage.Timestamp), r.Zone) == match.NormalizeDate(
		b.GetInt(usage.Timestamp),
		r.Zone,
	)
}

// groupCalls merges the incoming rows of each call.
func (r *Resolver) groupCalls(rows []*CandidateRow, isResponseID bool) []*modelCall {
	if len(rows) == 1 {
		return []*modelCall{newCall(rows[0])}
	}
	// Explicit policies and live batches use input order for a response id; otherwise sort by timestamp.
	if !isResponseID || !r.IsLive && r.OverlapPolicy == RejectOverlap {
		slices.SortStableFunc(rows, func(a, b *CandidateRow) int {
			return cmp.Compare(a.Record.GetInt(usage.Timestamp), b.Record.GetInt(usage.Timestamp))
		})
	}
	var calls []*modelCall
	openCalls := newCallIndex[*modelCall](len(rows))
	for _, row := range rows {
		call, found := openCalls.findCall(&row.Record, func(other *usage.Record) bool {
			return r.isSameCall(&row.Record, other)
		})
		if !found && isResponseID && len(calls) > 0 {
			call = calls[0]
		}
		if call == nil || !r.addMember(call, row) {
			call = newCall(row)
			calls = append(calls, call)
			openCalls.addCall(&call.record, call)
		}
	}
	return calls
}

// addMember merges row into its call. It returns false if the overlap policy makes row a separate call.
func (r *Resolver) addMember(call *modelCall, row *CandidateRow) bool {
	conflicts := usage.FindConflicts(&call.record, &row.Record, 0) &^ usage.TimeConflict
	if row.Record.IsLaterStage(&call.record) || call.record.IsLaterStage(&row.Record) {
		conflicts &^= usage.PromptConflict | usage.CostConflict
	}
	switch {
	case conflicts == 0 && r.OverlapPolicy == KeepNew && usage.GetTimeDistance(&call.record, &row.Record) <= usage.MaxClockSkew:
		call.record = usage.UpdateRecord(&call.record, &row.Record)
	case conflicts == 0 && r.OverlapPolicy != KeepNew:
		call.record = mergeEarliest(&call.record, &row.Record)
	case r.OverlapPolicy == KeepBoth:
		return false
	case r.OverlapPolicy == KeepNew:
		call.record = usage.ApplyCorrection(&call.record, &row.Record)
	case r.IsLive:
		r.notes.addConflict(conflicts)
		call.record = mergeEarliest(&call.record, &row.Record)
	case r.OverlapPolicy == RejectOverlap:
		r.overlapConflicts.addConflict(
			ConflictKey{Kind: ContradictoryRows},
			conflicts,
			row.RowLocation,
			call.members[0].RowLocation,
		)
	}
	call.members = append(call.members, row)
	return true
}

// mergeEarliest is like usage.Merge, for records of one input: it uses the earliest timestamp regardless of the
// difference.
func mergeEarliest(primary, secondary *usage.Record) usage.Record {
	mergedRecord := usage.MergeRecords(primary, secondary)
	if !secondary.HasField(usage.TimeAssumed) &&
		secondary.GetInt(usage.Timestamp) < mergedRecord.GetInt(usage.Timestamp) {
		mergedRecord.SetInt(usage.Timestamp, secondary.GetInt(usage.Timestamp))
	}
	return mergedRecord
}

// idOnlyConflicts are the conflicts of two rows that share only their id.
const idOnlyConflicts = usage.TimeConflict | usage.PromptConflict

// findCorrectedRow searches unclaimedRows for a stored row that the incoming call corrects. A row with the same
// timestamp or counts is returned as correctedRow, and any other row as idOnlyMatch.
func (r *Resolver) findCorrectedRow(
	call *modelCall,
	matchedRow *CandidateRow,
	unclaimedRows *callIndex[*CandidateRow],
) (correctedRow, idOnlyMatch *CandidateRow) {
	hasSameTime := func(other *usage.Record) bool { return usage.GetTimeDistance(&call.record, other) == 0 }
	if matchedRow != nil {
		// A live record that conflicted with a file's row was stored as a separate call, because live batches cannot
		// report overlap conflicts.
		if !r.IsLive && r.Rows.GetOrigin(matchedRow.SegmentID).IsLive() {
			conflictingRow, found := unclaimedRows.claimCall(&call.record, hasSameTime)
			if found && !r.Rows.GetOrigin(conflictingRow.SegmentID).IsLive() {
				r.supersedeByPolicy(call, conflictingRow)
			}
		}
		return matchedRow, nil
	}
	correctedRow, found := unclaimedRows.claimCall(&call.record, func(other *usage.Record) bool {
		return hasSameTime(other) || other.GetCounts().GetPromptTokens() == call.record.GetCounts().GetPromptTokens() &&
			other.GetInt(usage.OutputTokens) == call.record.GetInt(usage.OutputTokens)
	})
	if !found {
		idOnlyMatch, _ = unclaimedRows.claimCall(&call.record, func(*usage.Record) bool { return true })
	}
	return correctedRow, idOnlyMatch
}

func (r *Resolver) supersedeByPolicy(call *modelCall, stored *CandidateRow) {
	switch r.OverlapPolicy {
	case KeepNew:
		r.SupersededRows.AddRow(stored.RowLocation)
	case RejectOverlap:
		conflicts := usage.FindConflicts(&stored.Record, &call.record, 0)
		r.overlapConflicts.addConflict(
			ConflictKey{Kind: CorrectedCalls},
			conflicts,
			call.members[0].RowLocation,
			stored.RowLocation,
		)
	}
}

// compareByArrival orders stored entries from oldest to newest. WAL entries sort last.
func compareByArrival(a, b index.Entry) int {
	// wal.SegmentID - 1 wraps to the maximum.
	return cmp.Or(cmp.Compare(a.Segment-1, b.Segment-1), cmp.Compare(a.Row, b.Row))
}

func (r *Resolver) rejectSharedID(entry index.Entry, rowCount int) error {
	record, err := readRecord(r.Rows, snapshot.GetEntryLocation(entry))
	if err != nil {
		return err
	}
	return usererror.Newf(
		"%d rows have the id %.60q and at most %d may share one, so that column does not identify requests: "+
			"name another with --map id=COLUMN, or none with --map id=",
		rowCount,
		record.GetText(usage.ID),
		MaxRowsPerID,
	)
}

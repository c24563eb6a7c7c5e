package resolve

import (
	"slices"
	"time"

	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// resolveCall resolves an incoming call against stored, the stored row of that call or nil. It returns the location of
// the row that is counted.
func (r *Resolver) resolveCall(
	call *modelCall,
	stored *CandidateRow,
	tolerance time.Duration,
) (snapshot.RowLocation, error) {
	if stored == nil {
		return r.commitCall(call, nil, &call.record)
	}
	conflicts := r.findConflicts(&stored.Record, &call.record, tolerance)
	isAggregate := !r.IsLive && stored.Record.HasField(usage.SumPromptTokens) &&
		call.record.HasField(usage.SumPromptTokens)
	result := stored.Record
	switch {
	case stored.Record.HasField(usage.Erased): // Merge only the counts, so that no identifier is restored.
		result = stored.Record.MergeCounts(&call.record)
	case isAggregate && conflicts&(usage.CustomerConflict|usage.ModelConflict|usage.TimeConflict) == 0:
		result = usage.ApplyCorrection(&stored.Record, &call.record)
	case conflicts == 0:
		result = r.mergeCompatibleRecords(&stored.Record, &call.record)
	case r.OverlapPolicy == KeepBoth:
		return r.commitCall(call, nil, &call.record)
	case r.OverlapPolicy == KeepNew:
		result = usage.ApplyCorrection(&stored.Record, &call.record)
	case r.IsLive:
		if !call.record.IsLaterStage(&stored.Record) && !stored.Record.IsLaterStage(&call.record) {
			r.notes.addConflict(conflicts)
		}
		result = usage.MergeRecords(&stored.Record, &call.record)
	case r.OverlapPolicy == RejectOverlap:
		r.overlapConflicts.addConflict(
			ConflictKey{Kind: CorrectedCalls},
			conflicts,
			call.members[0].RowLocation,
			stored.RowLocation,
		)
	}
	if err := r.protectStoredRecord(&stored.Record, &call.record, &result); err != nil {
		return snapshot.RowLocation{}, err
	}
	return r.commitCall(call, stored, &result)
}

// mergeCompatibleRecords merges two records that do not conflict. A later file of the same source also updates labels,
// such as the feature.
func (r *Resolver) mergeCompatibleRecords(stored, incoming *usage.Record) usage.Record {
	if !r.canCorrect() {
		return usage.MergeRecords(stored, incoming)
	}
	if stored.GetInt(usage.OutputTokens) > incoming.GetInt(usage.OutputTokens) {
		r.notes.partialCount++
	}
	if r.OverlapPolicy == KeepStored || stored.GetText(usage.Source) != incoming.GetText(usage.Source) {
		return usage.MergeRecords(stored, incoming)
	}
	mergedRecord := usage.UpdateRecord(stored, incoming)
	if r.isSameDate(stored, incoming) {
		mergedRecord.SetInt(usage.Timestamp, incoming.GetInt(usage.Timestamp))
	}
	return mergedRecord
}

// commitCall makes result the only counted record of a call. It retains the stored row or an incoming row if one has
// the same content, and otherwise appends a merged row.
func (r *Resolver) commitCall(
	call *modelCall,
	stored *CandidateRow,
	result *usage.Record,
) (retainedLocation snapshot.RowLocation, err error) {
	memberIndex := slices.IndexFunc(call.members, func(row *CandidateRow) bool {
		return row.Record.HasSameContent(result)
	})
	isStoredRetained := stored != nil && stored.Record.HasSameContent(result)
	switch {
	case isStoredRetained:
		retainedLocation = stored.RowLocation
	case memberIndex >= 0:
		retainedLocation = call.members[memberIndex].RowLocation
	default:
		retainedLocation, err = r.appendMerged(result)
		if err != nil {
			return retainedLocation, err
		}
	}
	if stored != nil && !isStoredRetained {
		r.SupersededRows.AddRow(stored.RowLocation)
		r.ReplacementRows.AddRow(retainedLocation)
	}
	for i, member := range call.members {
		switch {
		case member.RowLocation == retainedLocation:
		case r.isRedundant(member, stored), i > 0 && member.Record.HasSameContent(&call.members[i-1].Record):
			r.DiscardedRows.AddRow(member.RowLocation)
		default:
			r.ShadowedRows.AddRow(member.RowLocation)
		}
	}
	if call.record.GetInt(usage.OtherPartsTokens) > 0 && result.GetInt(usage.OtherPartsTokens) == 0 {
		err = r.shadowParts(call.record.GetText(usage.ID))
	}
	return retainedLocation, err
}

// isRedundant reports whether member can be discarded because stored exists.
func (r *Resolver) isRedundant(member, stored *CandidateRow) bool {
	switch {
	case stored == nil:
		return false
	case stored.Record.HasField(usage.Erased):
		return true
	case r.IsLive && r.Rows.GetOrigin(stored.SegmentID).ImportID != snapshot.APIImportID:
		// An undo could remove the stored row.
		return false
	}
	return member.Record.HasSameContent(&stored.Record)
}

func (r *Resolver) appendMerged(record *usage.Record) (snapshot.RowLocation, error) {
	mergedRecord := *record
	mergedRecord.SetInt(usage.Merged, 1)
	if !mergedRecord.HasField(usage.ID) { // A batch key identifies only the batch's original rows.
		mergedRecord.ClearField(usage.BatchKey)
	}
	location, err := r.Rows.AppendMerged(&mergedRecord)
	if err == nil && mergedRecord.HasField(usage.Span) && !r.isResolvingTraces {
		r.traceGroups.addRow(mergedRecord.GetTraceKey(), location, false)
	}
	return location, err
}

// ApplyOverlapPolicy resolves an ambiguous pair of rows by the overlap policy, or records an overlap conflict.
func (r *Resolver) ApplyOverlapPolicy(
	key ConflictKey,
	conflicts usage.ConflictSet,
	incoming, stored snapshot.RowLocation,
) {
	if r.OverlapPolicy == KeepBoth {
		return
	}
	r.AddDependency(stored.SegmentID)
	switch r.OverlapPolicy {
	case RejectOverlap:
		r.overlapConflicts.addConflict(key, conflicts, incoming, stored)
		r.ShadowedRows.AddRow(incoming) // Prevents later steps from reporting the row again.
	case KeepStored:
		r.ShadowedRows.AddRow(incoming)
	case KeepNew:
		r.SupersededRows.AddRow(stored)
		r.ReplacementRows.AddRow(incoming)
	}
}

// ResolvePair resolves an incoming and a stored row that are known to be the same call. It is a GroupVisitor for the
// groups of RowGroups.AddPair.
func (r *Resolver) ResolvePair(incoming, stored []*CandidateRow) error {
	_, err := r.resolveCall(newCall(incoming[0]), stored[0], usage.SameCallWindow)
	return err
}

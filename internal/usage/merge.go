package usage

import (
	"cmp"
	"math/bits"
)

// Interdependent counts are copied from one record as a group.
const (
	promptFields FieldSet = 1<<UncachedInputTokens | 1<<CacheReadTokens | 1<<CacheWriteTokens | 1<<CacheWriteLongTokens |
		1<<InputAudioTokens | 1<<InputImageTokens | 1<<InputVideoTokens | 1<<CacheReadAudioTokens | 1<<CacheReadImageTokens
	outputFields FieldSet = 1<<OutputTokens | 1<<ReasoningTokens | 1<<OutputAudioTokens | 1<<OutputImageTokens
	// resultFields describe the completed call, so a partial record's values are invalid.
	resultFields FieldSet = 1<<BilledCost | 1<<EstimatedCost | 1<<LatencyMillis | 1<<Status
	// maximumFields are merged by taking the maximum, because they never decrease between records of a call.
	maximumFields FieldSet = 1<<Requests | 1<<WebSearches | 1<<FileSearches | 1<<TaskPassed | 1<<OtherPartsTokens
	timeFields    FieldSet = 1<<Timestamp | 1<<TimeAssumed

	// CountFields are the token counts and tool calls.
	CountFields = promptFields | outputFields | 1<<WebSearches | 1<<FileSearches

	// LabelFields identify the caller and purpose of a call. None of them selects a rate.
	LabelFields FieldSet = 1<<CustomerID | 1<<UserID | 1<<TeamID | 1<<APIKeyID | 1<<Feature | 1<<ConversationID |
		1<<TaskID | 1<<PrefixID | 1<<Variant | 1<<ClientID | 1<<Tags

	// descriptiveFields keep the primary record's value if it has one. Source is excluded, because an absent Source is
	// meaningful.
	descriptiveFields = AllFields &^ (promptFields | outputFields | resultFields | maximumFields | timeFields |
		1<<Source | 1<<Erased | 1<<Merged | 1<<BatchKey)
)

// MergeRecords combines two records of one call. It takes the more complete counts, the earlier timestamp, and every
// other value from primary if present. The result shares its strings with both.
func MergeRecords(primary, secondary *Record) Record {
	mergedRecord := *primary
	mergedRecord.FillFields(secondary, descriptiveFields)
	mergedRecord.mergeCounts(secondary)
	mergedRecord.mergeResult(primary, secondary)
	if isEarlier(secondary, primary) {
		mergedRecord.CopyFields(secondary, timeFields)
	}
	return mergedRecord
}

// UpdateRecord is like MergeRecords for records of one source: the labels and task outcome of laterRecord take
// precedence.
func UpdateRecord(earlierRecord, laterRecord *Record) Record {
	updatedRecord := MergeRecords(laterRecord, earlierRecord)
	updatedRecord.CopyFields(laterRecord, laterRecord.presentFields&(1<<TaskPassed))
	return updatedRecord
}

// ApplyCorrection returns stored with its values replaced by those of correction. Values that correction lacks are
// retained, unless they depend on counts that changed.
func ApplyCorrection(stored, correction *Record) Record {
	correctedRecord := *correction
	correctedRecord.FillFields(stored, descriptiveFields|1<<TaskPassed)
	if stored.isMultipartHead() && !correction.isMultipartHead() { // The additional parts are still counted.
		correctedRecord.CopyFields(stored, CountFields|1<<OtherPartsTokens)
	}
	correctedRecord.mergeResult(correction, stored)
	if correction.HasField(TimeAssumed) {
		correctedRecord.CopyFields(stored, timeFields)
	}
	return correctedRecord
}

// MergeCounts returns a copy of r with the more complete counts of r and other.
func (r *Record) MergeCounts(other *Record) Record {
	mergedRecord := *r
	mergedRecord.mergeCounts(other)
	return mergedRecord
}

// FillFields copies source's values of those fields that r lacks.
func (r *Record) FillFields(source *Record, fields FieldSet) {
	r.CopyFields(source, fields&source.presentFields&^r.presentFields)
}

func (r *Record) mergeCounts(other *Record) {
	if r.isMultipartHead() != other.isMultipartHead() {
		// The additional parts are always counted, so using the response's total would count them twice.
		if other.isMultipartHead() {
			r.CopyFields(other, CountFields|1<<OtherPartsTokens)
		}
		return
	}
	promptOrder := cmp.Compare(other.GetCounts().GetPromptTokens(), r.GetCounts().GetPromptTokens())
	if cmp.Or(
		promptOrder,
		compareDetail(other, r, promptFields&^(1<<UncachedInputTokens|1<<CacheWriteTokens)),
		compareDetail(other, r, 1<<CacheWriteTokens),
	) > 0 {
		r.CopyFields(other, promptFields)
	}
	outputOrder := cmp.Compare(other.GetInt(OutputTokens), r.GetInt(OutputTokens))
	if cmp.Or(outputOrder, compareDetail(other, r, outputFields)) > 0 {
		r.CopyFields(other, outputFields)
	}
	for field := range (maximumFields & other.presentFields).IterateFields() {
		r.SetInt(field, max(r.GetInt(field), other.GetInt(field)))
	}
}

// compareDetail is positive if a has more of fields than b.
func compareDetail(a, b *Record, fields FieldSet) int {
	return cmp.Compare(
		bits.OnesCount64(uint64(a.presentFields&fields)),
		bits.OnesCount64(uint64(b.presentFields&fields)),
	)
}

// mergeResult takes costs, latency and status from the records that have r's final counts.
func (r *Record) mergeResult(primary, secondary *Record) {
	for field := range resultFields.IterateFields() {
		r.ClearField(field)
	}
	for _, source := range []*Record{primary, secondary} {
		if source.hasMatchingCounts(r) {
			r.FillFields(source, resultFields)
		}
	}
}

// hasMatchingCounts reports whether r's costs apply to the counts of finalRecord. A record without counts or status
// matches any counts.
func (r *Record) hasMatchingCounts(finalRecord *Record) bool {
	switch {
	case r.GetCounts().GetTotalTokens() == 0 && !r.HasField(Status):
		return true
	case r.isMultipartHead() != finalRecord.isMultipartHead():
		return r.GetCounts().
			GetTotalTokens()+
			r.GetInt(OtherPartsTokens) == finalRecord.GetCounts().
			GetTotalTokens()+
			finalRecord.GetInt(OtherPartsTokens)
	}
	return r.GetInt(OutputTokens) == finalRecord.GetInt(OutputTokens) && !HasPromptSizeConflict(r, finalRecord)
}

// isEarlier reports whether the timestamp of a should replace that of b. An explicit time takes precedence over an
// arrival time. A time more than MaxClockSkew earlier is ignored, because it would move the call to another period.
func isEarlier(a, b *Record) bool {
	if a.HasField(TimeAssumed) != b.HasField(TimeAssumed) {
		return b.HasField(TimeAssumed)
	}
	return a.GetInt(Timestamp) < b.GetInt(Timestamp) && GetTimeDistance(a, b) <= MaxClockSkew
}

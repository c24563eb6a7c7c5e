package normalize

import (
	"fmt"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// splitCounts converts the source's possibly overlapping token counts to disjoint counts.
func (v *Validator) splitCounts(rawRecord *RawRecord) error {
	record := &v.record
	if rawRecord.HasField(SlotTotalCacheWriteTokens) {
		longWriteTokens := record.GetInt(usage.CacheWriteLongTokens)
		if longWriteTokens > v.slotValues[SlotTotalCacheWriteTokens] {
			return newPartExceedsTotalError(
				usage.CacheWriteLongTokens,
				longWriteTokens,
				"all cache writes",
				v.slotValues[SlotTotalCacheWriteTokens],
			)
		}
		record.SetInt(usage.CacheWriteTokens, v.slotValues[SlotTotalCacheWriteTokens]-longWriteTokens)
	}
	if thinkingTokens := v.slotValues[SlotThinkingTokens]; thinkingTokens > 0 {
		record.SetInt(usage.OutputTokens, record.GetInt(usage.OutputTokens)+thinkingTokens)
		record.SetInt(usage.ReasoningTokens, thinkingTokens)
	}
	if !rawRecord.HasField(usage.UncachedInputTokens) {
		if err := v.splitInputTokens(rawRecord); err != nil {
			return err
		}
	}
	if err := v.reconcileTotalTokens(rawRecord); err != nil {
		return err
	}
	if rawRecord.presentFields&(1<<SlotPromptAudioTokens|1<<SlotPromptImageTokens) != 0 {
		v.splitModalityTokens(SlotPromptAudioTokens, usage.InputAudioTokens, usage.CacheReadAudioTokens)
		v.splitModalityTokens(SlotPromptImageTokens, usage.InputImageTokens, usage.CacheReadImageTokens)
	}
	return validateSubtotals(record)
}

func newPartExceedsTotalError(part usage.Field, partCount int64, totalName string, total int64) error {
	return FieldError{
		Field:  GetFieldName(part),
		Reason: fmt.Sprintf("%d is more than %s, %d, of which it is a part", partCount, totalName, total),
	}
}

func (v *Validator) splitInputTokens(rawRecord *RawRecord) error {
	record := &v.record
	cachedTokens := record.GetCounts().GetPromptTokens()
	inputTokens := v.slotValues[SlotPromptTokens]
	slot := SlotPromptTokens
	switch {
	case rawRecord.HasField(SlotPromptTokens) && (rawRecord.Format != "" || v.config.InputIncludesCache.GetOverride() != value.No):
	case rawRecord.HasField(SlotPromptTokens):
		cachedTokens = 0
	case rawRecord.HasField(SlotInputTokens):
		inputTokens = v.slotValues[SlotInputTokens]
		slot = SlotInputTokens
		switch v.inferInputIncludesCache(rawRecord, inputTokens, cachedTokens) {
		case value.No:
			cachedTokens = 0
		case value.Unknown:
			return value.AmbiguityError(
				"input_tokens may or may not include the cached tokens beside it (it does at OpenAI and Google, " +
					"and does not at Anthropic): give --input-includes-cache=true or --input-includes-cache=false",
			)
		}
	default:
		return nil
	}
	if cachedTokens > inputTokens {
		return FieldError{
			Field:  GetFieldName(slot),
			Reason: fmt.Sprintf("%d is less than the %d cached tokens that it includes", inputTokens, cachedTokens),
		}
	}
	record.SetInt(usage.UncachedInputTokens, inputTokens-cachedTokens)
	return nil
}

func (v *Validator) inferInputIncludesCache(rawRecord *RawRecord, inputTokens, cachedTokens int64) value.TriState {
	inference := &v.config.InputIncludesCache
	record := &v.record
	if cachedTokens == 0 {
		return value.No
	}
	if override := inference.GetOverride(); override != value.Unknown {
		return override
	}
	remainingTokens := v.slotValues[SlotTotalTokens] - record.GetInt(usage.OutputTokens) - inputTokens
	reasoningTokens := record.GetInt(usage.ReasoningTokens)
	isExclusive := cachedTokens > inputTokens ||
		rawRecord.HasField(SlotTotalTokens) &&
			(remainingTokens == cachedTokens || remainingTokens == cachedTokens+reasoningTokens)
	switch {
	case rawRecord.AssumeInputIncludesCache && isExclusive:
		return value.No
	case rawRecord.AssumeInputIncludesCache:
		return value.Yes
	case isExclusive:
		inference.AddEvidence(value.No)
		// Some loggers compute total_tokens as input + output only. Then other rows' totals are no evidence that input
		// includes the cache, and the user must pass --input-includes-cache.
		if rawRecord.HasField(SlotTotalTokens) && remainingTokens == 0 {
			inference.MarkInUse()
		}
		return value.No
	case rawRecord.HasField(SlotTotalTokens) && (remainingTokens == 0 || remainingTokens == reasoningTokens):
		inference.AddEvidence(value.Yes)
		return value.Yes
	}
	return inference.ResolveState()
}

// reconcileTotalTokens uses total_tokens to determine whether output includes reasoning, and to detect or derive
// missing counts.
func (v *Validator) reconcileTotalTokens(rawRecord *RawRecord) error {
	record := &v.record
	outputTokens := record.GetInt(usage.OutputTokens)
	reasoningTokens := record.GetInt(usage.ReasoningTokens)
	missingTokens := v.slotValues[SlotTotalTokens] - record.GetCounts().GetTotalTokens()
	hasInput := rawRecord.presentFields&inputSlots != 0
	hasOutput := rawRecord.presentFields&outputSlots != 0
	switch {
	case reasoningTokens > 0 && (missingTokens == reasoningTokens && !rawRecord.HasField(SlotThinkingTokens) || rawRecord.MayExcludeReasoning && reasoningTokens > outputTokens):
		record.SetInt(usage.OutputTokens, outputTokens+reasoningTokens)
	case rawRecord.unreadColumn != "" && (!hasInput || !hasOutput || missingTokens > 0):
		return FieldError{
			Field: fmt.Sprintf("%.60s", value.CleanText(rawRecord.unreadColumn)),
			Reason: "looks like a token count but is not read: name its field with --map, " +
				"or give --set input_tokens=0 or --set output_tokens=0 for a count that the rows lack",
		}
	case missingTokens <= 0:
	case hasInput && !hasOutput:
		record.SetInt(usage.OutputTokens, missingTokens)
	case hasOutput && !hasInput:
		record.SetInt(usage.UncachedInputTokens, missingTokens)
	case !hasInput:
		return FieldError{
			Field: "total_tokens",
			Reason: "cannot be priced without input_tokens and output_tokens: --map their columns, " +
				"or map the total to input_tokens if all of it is input",
		}
	default:
		v.AddNote("total_tokens is more than the counts add up to in some rows; the counts are used")
	}
	if rawRecord.unreadColumn != v.lastUnreadColumn && rawRecord.unreadColumn != "" {
		v.lastUnreadColumn = rawRecord.unreadColumn
		v.AddNote(
			fmt.Sprintf(
				"%q looks like a token count but is not read; name its field with --map if it should be",
				value.CleanText(rawRecord.unreadColumn),
			),
		)
	}
	return nil
}

// splitModalityTokens divides the prompt's audio or image tokens in slot between uncachedField and cachedField. If the
// source gives no split, as many as possible are assigned to uncachedField.
func (v *Validator) splitModalityTokens(slot, uncachedField, cachedField usage.Field) {
	record := &v.record
	if v.slotValues[slot] == 0 {
		return
	}
	availableTokens := record.GetInt(usage.UncachedInputTokens) - record.GetInt(
		usage.InputAudioTokens,
	) - record.GetInt(usage.InputImageTokens) - record.GetInt(usage.InputVideoTokens)
	uncachedTokens := max(0, min(v.slotValues[slot]-record.GetInt(cachedField), availableTokens))
	record.SetInt(uncachedField, uncachedTokens)
	record.SetInt(cachedField, max(record.GetInt(cachedField), v.slotValues[slot]-uncachedTokens))
}

var subtotalRules = []struct {
	totalField usage.Field
	partFields []usage.Field
}{
	{
		totalField: usage.OutputTokens,
		partFields: []usage.Field{usage.ReasoningTokens, usage.OutputAudioTokens, usage.OutputImageTokens},
	},
	{
		totalField: usage.UncachedInputTokens,
		partFields: []usage.Field{usage.InputAudioTokens, usage.InputImageTokens, usage.InputVideoTokens},
	},
	{
		totalField: usage.CacheReadTokens,
		partFields: []usage.Field{usage.CacheReadAudioTokens, usage.CacheReadImageTokens},
	},
}

func validateSubtotals(record *usage.Record) error {
	const subtotalFields usage.FieldSet = 1<<usage.WebSearches - 1<<usage.CoreFieldCount
	if record.GetFields()&subtotalFields == 0 {
		return nil
	}
	for _, subtotalRule := range subtotalRules {
		var sum int64
		for _, part := range subtotalRule.partFields {
			sum += record.GetInt(part)
			if sum > record.GetInt(subtotalRule.totalField) {
				return newPartExceedsTotalError(
					part,
					sum,
					subtotalRule.totalField.String(),
					record.GetInt(subtotalRule.totalField),
				)
			}
		}
	}
	return nil
}

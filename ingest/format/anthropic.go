package format

import (
	"fmt"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

const maxIterations = 1000

// readAnthropicUsage reads the usage object of an Anthropic Message, whose input_tokens excludes cached tokens.
func (r *Reader) readAnthropicUsage(usageObject value.Object) string {
	r.readAnthropicCounts(usageObject)
	r.copyField(usage.ReasoningTokens, usageObject, "output_tokens_details.thinking_tokens")
	r.copyField(usage.WebSearches, usageObject, "server_tool_use.web_search_requests")
	r.copyField(usage.Region, usageObject, "inference_geo")
	r.readAnthropicTier(usageObject, "service_tier")
	r.readIterations(usageObject)
	return "anthropic"
}

func (r *Reader) readAnthropicCounts(usageObject value.Object) {
	r.copyField(usage.UncachedInputTokens, usageObject, "input_tokens", "uncached_input_tokens")
	r.copyField(usage.CacheReadTokens, usageObject, "cache_read_input_tokens")
	r.copyField(normalize.SlotTotalCacheWriteTokens, usageObject, "cache_creation_input_tokens")
	writesByTTL := usageObject.GetObject("cache_creation")
	r.copyField(usage.CacheWriteTokens, writesByTTL, "ephemeral_5m_input_tokens")
	r.copyField(usage.CacheWriteLongTokens, writesByTTL, "ephemeral_1h_input_tokens")
	r.copyField(usage.OutputTokens, usageObject, "output_tokens")
}

func (r *Reader) readAnthropicTier(object value.Object, paths ...string) {
	r.copyField(usage.ServiceTier, object, paths...)
	if object.GetValue("speed").MatchesAny("fast") {
		r.SetText(usage.ServiceTier, "fast")
	}
}

// readIterations replaces the top-level counts, which omit compaction, advisor calls and attempts before a fallback.
// The call to the response's model with the most output tokens becomes the primary record.
func (r *Reader) readIterations(usageObject value.Object) {
	var parts []normalize.ResponsePart
	primaryIndex := -1
	responseModel := r.GetField(usage.Model).String()
	for entry := range usageObject.IterateObjects("iterations") {
		if len(parts) == maxIterations {
			r.RejectField(usage.ResponsePart, fmt.Sprintf("is above the limit of %d iterations", maxIterations))
			return
		}
		part := r.parseIteration(entry)
		isResponseModelCall := (part.Model == "" || part.Model == responseModel) &&
			!entry.GetValue("type").MatchesAny("compaction", "advisor_message")
		if isResponseModelCall &&
			(primaryIndex < 0 || part.Counts[usage.OutputTokens] > parts[primaryIndex].Counts[usage.OutputTokens]) {
			primaryIndex = len(parts)
		}
		parts = append(parts, part)
	}
	if len(parts) == 0 {
		return
	}
	if primaryIndex < 0 {
		r.Parts = append(r.Parts[:0], parts...)
		return
	}
	r.Parts = append(append(r.Parts[:0], parts[:primaryIndex]...), parts[primaryIndex+1:]...)
	r.ClearField(normalize.SlotTotalCacheWriteTokens)
	for field := usage.UncachedInputTokens; field < usage.CoreFieldCount; field++ {
		r.SetField(field, value.FromInt(parts[primaryIndex].Counts[field]))
	}
	// Thinking tokens are reported for the entire response, so cap them at the primary call's output. They are priced
	// as output either way.
	thinkingTokens := r.ParseCount(usage.ReasoningTokens, r.GetField(usage.ReasoningTokens))
	r.SetField(
		usage.ReasoningTokens,
		value.FromInt(min(thinkingTokens, parts[primaryIndex].Counts[usage.OutputTokens])),
	)
}

func (r *Reader) parseIteration(entry value.Object) normalize.ResponsePart {
	part := normalize.ResponsePart{Model: entry.GetValue("model").String()}
	setCount := func(field usage.Field, paths ...string) {
		part.Counts[field] = r.ParseCount(field, entry.GetValue(paths...))
	}
	setCount(usage.UncachedInputTokens, "input_tokens")
	setCount(usage.CacheReadTokens, "cache_read_input_tokens")
	setCount(usage.CacheWriteTokens, "cache_creation.ephemeral_5m_input_tokens")
	setCount(usage.CacheWriteLongTokens, "cache_creation.ephemeral_1h_input_tokens")
	setCount(usage.OutputTokens, "output_tokens")
	if entry.HasValue("cache_creation_input_tokens") {
		setCount(usage.CacheWriteTokens, "cache_creation_input_tokens")
		part.Counts[usage.CacheWriteTokens] -= part.Counts[usage.CacheWriteLongTokens]
		if part.Counts[usage.CacheWriteTokens] < 0 {
			r.RejectField(usage.CacheWriteLongTokens, "is more than all cache writes of its iteration")
		}
	}
	return part
}

// readAnthropicEvent merges stream events into one request. A message_delta has cumulative counts and no ID, so it
// overwrites the counts of the latest message_start.
func (r *Reader) readAnthropicEvent(row value.Object) bool {
	switch eventType := row.GetValue("type"); {
	case eventType.MatchesAny("message_start"):
		line := r.Line
		r.flushStream()
		r.Reset(line)
		r.Binder.BindColumns(&r.RawRecord, row)
		if !r.readResponseBody(row.GetObject("message")) {
			return r.skipRow()
		}
		r.Binder.ApplyMapping(&r.RawRecord, row)
		r.output.SampleColumns(row)
	case !eventType.MatchesAny("message_delta"):
		return false
	case r.openStream == nil:
		r.RejectField(usage.ID, "is unknown, because no message_start comes before this message_delta")
		r.output.EmitRecord(&r.RawRecord)
		return true
	default:
		r.RestoreSnapshot(r.openStream)
		r.readAnthropicUsage(row.GetObject("usage"))
		r.output.SkipRow()
	}
	r.openStream = r.CreateSnapshot()
	return true
}

func (r *Reader) flushStream() {
	if r.openStream != nil {
		r.RestoreSnapshot(r.openStream)
		r.openStream = nil
		r.output.EmitRecord(&r.RawRecord)
	}
}

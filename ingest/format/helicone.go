package format

import (
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readHeliconeRequest reads a row of a Helicone request export. It prefers the logged response, because the meaning of
// Helicone's counts varies by version.
func (r *Reader) readHeliconeRequest(row value.Object) bool {
	if !row.HasKey("response_model") && !row.HasKey("request_model") && !row.HasKey("request_user_id") &&
		!row.HasKey("response_body") {
		return false
	}
	r.beginRecord("helicone")
	r.copyField(usage.ID, row, "request_id")
	r.copyField(usage.Timestamp, row, "request_created_at", "response_created_at")
	r.copyField(usage.Model, row, "response_model", "model_override", "request_model", "model")
	if provider := row.GetValue("provider"); !provider.MatchesAny("custom") {
		r.SetField(usage.Provider, provider)
	}
	r.copyField(usage.UserID, row, "request_user_id")
	r.copyField(usage.Status, row, "response_status")
	r.copyField(usage.LatencyMillis, row, "delay_ms")
	r.copyField(usage.EstimatedCost, row, "costUSD", "cost")
	properties := row.GetValue("request_properties", "properties")
	r.readMetadata(row.OpenObject(properties))
	r.SetDefault(usage.ConversationID, row.OpenObject(properties).GetValue("Helicone-Session-Id"))
	r.AddOptionalTags(row, properties)
	if !r.readResponseBody(row.GetObject("response_body")) {
		r.copyField(normalize.SlotInputTokens, row, "prompt_tokens")
		r.copyField(usage.CacheReadTokens, row, "prompt_cache_read_tokens")
		r.copyField(usage.CacheWriteTokens, row, "prompt_cache_write_tokens")
		r.copyField(usage.OutputTokens, row, "completion_tokens")
		r.copyField(usage.ReasoningTokens, row, "reasoning_tokens")
		r.MayExcludeReasoning = true
	}
	if !r.HasField(usage.Model) && !r.HasCounts() {
		return r.skipRow()
	}
	// A Helicone cache hit repeats another request's response body, including its ID.
	if strings.Trim(row.GetValue("cache_reference_id").String(), "0-") != "" {
		r.copyField(usage.ID, row, "request_id")
		r.SetField(usage.BilledCost, value.FromInt(0))
	}
	r.emitWithNativeColumns(row, 1<<usage.Provider)
	return true
}

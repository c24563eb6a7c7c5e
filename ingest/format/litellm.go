package format

import (
	"slices"
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

var liteLLMKeys = []string{"spend", "response_cost", "custom_llm_provider", "end_user", "model_group", "cache_hit"}

// readLiteLLMRecord reads a standard logging payload or a spend log row. In both, prompt_tokens includes cached
// tokens, including for Claude models.
func (r *Reader) readLiteLLMRecord(row value.Object) bool {
	if !row.HasKey("startTime") || !row.HasKey("prompt_tokens") || !slices.ContainsFunc(liteLLMKeys, row.HasKey) {
		return false
	}
	r.beginRecord("litellm")
	metadata := row.GetObject("metadata")
	response := row.GetObject("response")
	r.copyField(usage.ID, row, "request_id", "id")
	r.copyField(usage.Timestamp, row, "startTime")
	r.copyField(normalize.SlotEndTime, row, "endTime")
	r.copyField(normalize.SlotFirstTokenTime, row, "completionStartTime")
	r.copyField(usage.Model, row, "model", "model_group")
	r.copyField(usage.Provider, row, "custom_llm_provider")
	r.copyField(usage.ServiceTier, response, "service_tier")
	r.copyField(usage.Status, metadata, "status")
	r.copyField(usage.Status, row, "status")
	r.readLiteLLMAttribution(row, metadata)

	r.readChatCounts(response.GetObject("usage"))
	r.readChatCounts(metadata.GetObject("additional_usage_values"))
	r.readChatCounts(metadata.GetObject("usage_object"))
	r.ClearField(normalize.SlotPromptTokens)
	r.AssumeInputIncludesCache = true
	r.copyField(normalize.SlotInputTokens, row, "prompt_tokens")
	r.copyField(usage.OutputTokens, row, "completion_tokens")
	r.copyField(normalize.SlotTotalTokens, row, "total_tokens")
	// LiteLLM reports a cost of 0 for models that it has no price for.
	if cost := row.GetValue("response_cost", "spend"); strings.ContainsAny(cost.String(), "123456789") {
		r.SetField(usage.EstimatedCost, cost)
	}

	if !r.HasField(usage.Model) && r.GetField(usage.Status).MatchesAny("failure") {
		return r.skipRow() // The request was rejected before it reached a model.
	}
	if row.GetValue("cache_hit").IsTrue() {
		r.SetField(usage.BilledCost, value.FromInt(0))
		// A cache hit repeats the original response's ID. Add a suffix so that the zero-cost record does not replace
		// the original.
		if id := r.GetField(usage.ID).String(); id != "" && !strings.Contains(id, "_cache_hit") {
			r.SetText(usage.ID, id+"_cache_hit"+r.GetField(usage.Timestamp).String())
		}
	}
	r.emitWithNativeColumns(row, 0)
	return true
}

func (r *Reader) readLiteLLMAttribution(row, metadata value.Object) {
	r.readMetadata(metadata.GetObject("spend_logs_metadata"))
	r.readMetadata(metadata.GetObject("requester_metadata"))
	r.SetDefault(usage.CustomerID, row.GetValue("end_user", "metadata.user_api_key_end_user_id"))
	r.SetDefault(usage.TeamID, metadata.GetValue("user_api_key_team_id"))
	r.copyField(usage.APIKeyID, metadata, "user_api_key_alias", "user_api_key_hash")
	// api_key is a hash, unless the raw key was logged.
	if apiKey := row.GetValue("api_key"); !strings.HasPrefix(apiKey.Text, "sk-") {
		r.SetDefault(usage.APIKeyID, apiKey)
	}
	r.SetDefault(usage.ConversationID, row.GetValue("session_id"))
	// The key's owner is stored as a tag, because user_id would be used as the fallback customer.
	r.AddOptionalTag("key_owner", row.GetValue("user", "metadata.user_api_key_user_id"))
	r.AddOptionalTags(row, row.GetValue("request_tags"))
}

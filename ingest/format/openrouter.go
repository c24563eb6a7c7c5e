package format

import (
	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readOpenRouterActivity reads an activity export row or a generation API response. Its total cost is the billed
// amount, including searches and cache discounts.
func (r *Reader) readOpenRouterActivity(row value.Object) bool {
	if !row.HasKey("model_permaslug") && !row.HasKey("cost_total") && !row.HasKey("native_tokens_prompt") {
		return false
	}
	r.beginRecord("openrouter")
	r.SetText(usage.Provider, "openrouter")
	r.copyField(usage.ID, row, "generation_id", "id")
	r.copyField(usage.Timestamp, row, "created_at")
	r.copyField(usage.Model, row, "model_permaslug", "model")
	r.copyField(usage.UserID, row, "user", "external_user")
	r.copyField(usage.APIKeyID, row, "api_key_name")
	r.copyField(usage.ClientID, row, "app_name")
	// The counts come from the upstream provider and follow its conventions.
	r.AssumeInputIncludesCache = true
	r.MayExcludeReasoning = true
	r.copyField(normalize.SlotInputTokens, row, "native_tokens_prompt", "tokens_prompt")
	r.copyField(usage.CacheReadTokens, row, "native_tokens_cached", "tokens_cached")
	r.copyField(usage.OutputTokens, row, "native_tokens_completion", "tokens_completion")
	r.copyField(usage.ReasoningTokens, row, "native_tokens_reasoning", "tokens_reasoning")
	r.copyField(usage.BilledCost, row, "cost_total", "total_cost")
	r.copyField(normalize.SlotUpstreamCost, row, "byok_usage_inference")
	if row.GetValue("is_byok").IsTrue() {
		r.copyField(normalize.SlotUpstreamCost, row, "upstream_inference_cost")
	}
	r.copyField(usage.LatencyMillis, row, "generation_time_ms", "generation_time")
	r.copyField(usage.TTFTMillis, row, "time_to_first_token_ms")
	if row.GetValue("cancelled").IsTrue() {
		r.SetText(usage.Status, "cancelled")
	}
	r.emitWithNativeColumns(row, 1<<usage.Variant)
	return true
}

// readOpenRouterCost adds the cost to an OpenAI-compatible response. If is_byok is true, the provider bills the
// upstream cost separately.
func (r *Reader) readOpenRouterCost(usageObject value.Object) string {
	r.SetText(usage.Provider, "openrouter")
	r.SetField(normalize.SlotInputTokens, r.GetField(normalize.SlotPromptTokens))
	r.ClearField(normalize.SlotPromptTokens)
	r.AssumeInputIncludesCache = true
	r.MayExcludeReasoning = true
	r.copyField(usage.BilledCost, usageObject, "cost")
	if usageObject.GetValue("is_byok").IsTrue() {
		r.copyField(normalize.SlotUpstreamCost, usageObject, "cost_details.upstream_inference_cost")
	}
	return "openrouter"
}

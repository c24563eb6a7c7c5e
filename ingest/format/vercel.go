package format

import (
	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readVercelUsage reads the AI SDK's usage object, whose totals include the detail counts. LangChain's usage object
// differs only in the detail key names.
func (r *Reader) readVercelUsage(body, usageObject value.Object) string {
	r.SetResponseID(body.GetValue("response.id"))
	r.copyField(usage.Model, body, "response.modelId", "model.modelId", "response_metadata.model_name")
	r.SetDefault(usage.Timestamp, body.GetValue("response.timestamp"))
	inputDetails := usageObject.GetObject("inputTokenDetails")
	outputDetails := usageObject.GetObject("outputTokenDetails")
	r.copyField(normalize.SlotPromptTokens, usageObject, "inputTokens")
	r.copyField(usage.CacheReadTokens, inputDetails, "cacheReadTokens", "cache_read")
	r.copyField(normalize.SlotTotalCacheWriteTokens, inputDetails, "cacheWriteTokens", "cache_creation")
	r.copyField(usage.CacheWriteLongTokens, usageObject, "raw.cache_creation.ephemeral_1h_input_tokens")
	r.copyField(usage.OutputTokens, usageObject, "outputTokens")
	r.copyField(usage.ReasoningTokens, outputDetails, "reasoningTokens", "reasoning")
	if inputDetails.HasKey("cache_read") || inputDetails.HasKey("cache_creation") {
		return "langchain"
	}
	return "vercel"
}

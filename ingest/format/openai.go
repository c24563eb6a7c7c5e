package format

import (
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readOpenAIChatUsage reads Chat Completions, Embeddings and compatible APIs. total_tokens reveals whether
// completion_tokens excludes reasoning, as it does at xAI.
func (r *Reader) readOpenAIChatUsage(body, usageObject value.Object) string {
	r.readChatCounts(usageObject)
	r.SetDefault(usage.UserID, body.GetValue("user"))
	if strings.Contains(r.GetField(usage.Model).Text, "gemini") && !r.HasField(usage.ReasoningTokens) &&
		r.HasField(normalize.SlotTotalTokens) {
		// Google's compatible API includes thinking tokens only in total_tokens.
		getCount := func(field usage.Field) int64 { return r.ParseCount(field, r.GetField(field)) }
		r.SetField(
			normalize.SlotThinkingTokens,
			value.FromInt(
				max(
					0,
					getCount(normalize.SlotTotalTokens)-getCount(
						normalize.SlotPromptTokens,
					)-getCount(usage.OutputTokens),
				),
			),
		)
	}
	if usageObject.HasValue("cost") &&
		(usageObject.HasKey("is_byok") || usageObject.HasKey("cost_details") || strings.HasPrefix(body.GetValue("id").Text, "gen-")) {
		return r.readOpenRouterCost(usageObject)
	}
	return "openai"
}

func (r *Reader) readChatCounts(usageObject value.Object) {
	r.copyField(normalize.SlotPromptTokens, usageObject, "prompt_tokens")
	r.copyField(usage.OutputTokens, usageObject, "completion_tokens")
	r.copyField(normalize.SlotTotalTokens, usageObject, "total_tokens")
	// Gateways duplicate the detail counts under Anthropic's and DeepSeek's key names, so they are not added.
	r.copyField(
		usage.CacheReadTokens,
		usageObject,
		"prompt_cache_hit_tokens",
		"cache_read_input_tokens",
		"cached_tokens",
		"num_cached_tokens",
	)
	r.copyField(normalize.SlotTotalCacheWriteTokens, usageObject, "cache_creation_input_tokens")
	r.copyField(usage.ReasoningTokens, usageObject, "reasoning_tokens")
	r.copyField(
		usage.WebSearches,
		usageObject,
		"server_tool_use.web_search_requests",
		"server_tool_use_details.web_search_requests",
	)
	r.readOpenAITokenDetails(
		usageObject.GetObject("prompt_tokens_details"),
		usageObject.GetObject("completion_tokens_details"),
	)
}

func (r *Reader) readOpenAITokenDetails(inputDetails, outputDetails value.Object) {
	// A zero here must not overwrite a count from another key.
	copyNonZeroField := func(field usage.Field, paths ...string) {
		if fieldValue := inputDetails.GetValue(paths...); fieldValue.Text != "0" {
			r.SetField(field, fieldValue)
		}
	}
	copyNonZeroField(usage.CacheReadTokens, "cached_tokens")
	copyNonZeroField(normalize.SlotTotalCacheWriteTokens, "cache_write_tokens", "cache_creation_tokens")
	r.copyField(
		usage.CacheWriteTokens,
		inputDetails,
		"cache_write_tokens_details.ttl_30m_tokens",
		"cache_creation_token_details.ephemeral_5m_input_tokens",
	)
	r.copyField(
		usage.CacheWriteLongTokens,
		inputDetails,
		"cache_write_tokens_details.ttl_12h_tokens",
		"cache_creation_token_details.ephemeral_1h_input_tokens",
	)
	r.copyField(usage.CacheReadAudioTokens, inputDetails, "cached_tokens_details.audio_tokens")
	r.copyField(usage.CacheReadImageTokens, inputDetails, "cached_tokens_details.image_tokens")
	r.copyField(normalize.SlotPromptAudioTokens, inputDetails, "audio_tokens")
	r.copyField(normalize.SlotPromptImageTokens, inputDetails, "image_tokens")
	r.copyField(usage.ReasoningTokens, outputDetails, "reasoning_tokens")
	r.copyField(usage.OutputAudioTokens, outputDetails, "audio_tokens")
	r.copyField(usage.OutputImageTokens, outputDetails, "image_tokens")
}

// readOpenAIResponseUsage reads a Responses API response. Its input_tokens includes cached tokens, and its tool calls
// are counted from the output list.
func (r *Reader) readOpenAIResponseUsage(body, usageObject value.Object) string {
	r.copyField(normalize.SlotPromptTokens, usageObject, "input_tokens")
	r.copyField(usage.OutputTokens, usageObject, "output_tokens")
	r.copyField(normalize.SlotTotalTokens, usageObject, "total_tokens")
	r.readOpenAITokenDetails(
		usageObject.GetObject("input_tokens_details"),
		usageObject.GetObject("output_tokens_details"),
	)
	r.SetDefault(usage.UserID, body.GetValue("safety_identifier", "user"))
	r.SetDefault(usage.ConversationID, body.GetValue("conversation.id"))
	if r.GetField(usage.ConversationID).IsObject() {
		r.copyField(usage.ConversationID, body, "conversation.id")
	}
	for item := range body.IterateObjects("output") {
		switch itemType := item.GetValue("type"); {
		case itemType.MatchesAny("web_search_call") && item.GetValue("action.type").MatchesAny("search", ""):
			r.AddCount(usage.WebSearches, value.FromInt(1))
		case itemType.MatchesAny("file_search_call"):
			r.AddCount(usage.FileSearches, value.FromInt(1))
		}
	}
	if usageObject.HasValue("cost") && usageObject.HasKey("is_byok") {
		return r.readOpenRouterCost(usageObject)
	}
	return "openai"
}

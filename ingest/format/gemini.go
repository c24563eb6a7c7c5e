package format

import (
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readGeminiUsage reads a generateContent response. promptTokenCount includes cached tokens and excludes tool use;
// candidatesTokenCount excludes thinking tokens.
func (r *Reader) readGeminiUsage(body, usageObject value.Object) string {
	r.copyField(normalize.SlotPromptTokens, usageObject, "promptTokenCount")
	r.AddCount(normalize.SlotPromptTokens, usageObject.GetValue("toolUsePromptTokenCount"))
	r.copyField(usage.CacheReadTokens, usageObject, "cachedContentTokenCount")
	r.copyField(usage.OutputTokens, usageObject, "candidatesTokenCount", "responseTokenCount")
	r.copyField(normalize.SlotThinkingTokens, usageObject, "thoughtsTokenCount")
	r.copyField(usage.ServiceTier, usageObject, "trafficType", "serviceTier")
	r.readModalityCounts(usageObject, "promptTokensDetails", "cacheTokensDetails", "candidatesTokensDetails")
	var queryCount int64
	for candidate := range body.IterateObjects("candidates") {
		for range candidate.GetValue("groundingMetadata.webSearchQueries").IterateItems {
			queryCount++
		}
	}
	r.setGeminiSearchCount(queryCount)
	return "gemini"
}

func (r *Reader) readGeminiInteraction(body, usageObject value.Object) string {
	r.SetDefault(usage.Model, body.GetValue("agent"))
	r.copyField(normalize.SlotPromptTokens, usageObject, "total_input_tokens")
	r.AddCount(normalize.SlotPromptTokens, usageObject.GetValue("total_tool_use_tokens"))
	r.copyField(usage.CacheReadTokens, usageObject, "total_cached_tokens")
	r.copyField(usage.OutputTokens, usageObject, "total_output_tokens")
	r.copyField(normalize.SlotThinkingTokens, usageObject, "total_thought_tokens")
	r.readModalityCounts(
		usageObject,
		"input_tokens_by_modality",
		"cached_tokens_by_modality",
		"output_tokens_by_modality",
	)
	for tool := range usageObject.IterateObjects("grounding_tool_count") {
		if tool.GetValue("type").MatchesAny("google_search") {
			r.setGeminiSearchCount(r.ParseCount(usage.WebSearches, tool.GetValue("count")))
		}
	}
	return "gemini"
}

// setGeminiSearchCount sets the number of billed searches: one per query from Gemini 3 on, and at most one per prompt
// for earlier models.
func (r *Reader) setGeminiSearchCount(queryCount int64) {
	model := r.GetField(usage.Model).Text
	if strings.Contains(model, "gemini-1") ||
		strings.Contains(model, "gemini-2") {
		queryCount = min(queryCount, 1)
	}
	r.SetField(usage.WebSearches, value.FromInt(queryCount))
}

func (r *Reader) readModalityCounts(usageObject value.Object, promptPath, cachedPath, outputPath string) {
	sumByModality := func(path string) (audioTokens, imageTokens, videoTokens int64) {
		for entry := range usageObject.IterateObjects(path) {
			tokenCount := r.ParseCount(normalize.SlotPromptTokens, entry.GetValue("tokenCount", "tokens"))
			switch modality := entry.GetValue("modality"); {
			case modality.MatchesAny("audio"):
				audioTokens += tokenCount
			case modality.MatchesAny("image", "document"): // Document pages are billed as images.
				imageTokens += tokenCount
			case modality.MatchesAny("video"):
				videoTokens += tokenCount
			}
		}
		return audioTokens, imageTokens, videoTokens
	}
	audioTokens, imageTokens, videoTokens := sumByModality(promptPath)
	cachedAudioTokens, cachedImageTokens, cachedVideoTokens := sumByModality(cachedPath)
	outputAudioTokens, outputImageTokens, _ := sumByModality(outputPath)
	uncachedTokens := r.ParseCount(normalize.SlotPromptTokens, r.GetField(normalize.SlotPromptTokens)) - r.ParseCount(
		usage.CacheReadTokens,
		r.GetField(usage.CacheReadTokens),
	)
	r.SetField(usage.InputVideoTokens, value.FromInt(max(0, min(videoTokens-cachedVideoTokens, uncachedTokens))))
	r.SetField(normalize.SlotPromptAudioTokens, value.FromInt(audioTokens))
	r.SetField(normalize.SlotPromptImageTokens, value.FromInt(imageTokens))
	r.SetField(usage.CacheReadAudioTokens, value.FromInt(cachedAudioTokens))
	r.SetField(usage.CacheReadImageTokens, value.FromInt(cachedImageTokens))
	r.SetField(usage.OutputAudioTokens, value.FromInt(outputAudioTokens))
	r.SetField(usage.OutputImageTokens, value.FromInt(outputImageTokens))
}

package format

import (
	"regexp"
	"strconv"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// readDailyAggregates reads OpenAI and Anthropic usage reports, either as API buckets or as dashboard CSV rows.
func (r *Reader) readDailyAggregates(row value.Object) bool {
	switch {
	case row.HasValue("start_time", "starting_at") && row.GetValue("results", "result").IsArray():
		for result := range row.IterateObjects("results", "result") {
			r.readAggregate(row, result)
		}
	case row.HasKey("num_model_requests"), row.HasKey("usage_input_tokens_no_cache"):
		r.readAggregate(row, row)
	default:
		return false
	}
	return true
}

func (r *Reader) readAggregate(bucket, row value.Object) {
	switch {
	case row.HasValue("amount"):
		r.output.AbortImport(
			usererror.Newf(
				"this is a provider's bill, which has amounts and no token counts: import it with --kind bill",
			),
		)
		return
	case !r.AllowAggregates:
		r.output.AbortImport(
			usererror.Newf(
				"these are a provider's daily sums, which name no customer and would count again what request logs already hold: " +
					"to check your logs against them, import the file with --kind bill; if you have no request logs for these days, with --kind usage",
			),
		)
		return
	case bucket.HasValue("start_time", "start_time_iso"):
		r.readOpenAIAggregate(row)
	default:
		r.readAnthropicAggregate(row)
	}
	if !r.HasCounts() {
		r.output.SkipRow() // A day without usage.
		return
	}
	r.DatesInUTC = true
	r.copyField(usage.Timestamp, bucket, "start_time", "start_time_iso", "starting_at", "usage_date_utc")
	r.copyField(usage.Model, row, "model", "model_version")
	r.copyField(usage.APIKeyID, row, "api_key_id", "api_key")
	r.copyField(usage.TeamID, row, "project_id", "workspace_id", "workspace")
	r.copyField(usage.UserID, row, "user_id", "account_id")
	r.SetField(usage.SumPromptTokens, value.FromInt(ParseBandMinTokens(row.GetValue("context_window").String())))
	r.emitWithNativeColumns(row, 1<<usage.ServiceTier)
}

func (r *Reader) readOpenAIAggregate(row value.Object) {
	r.beginRecord("openai-usage")
	r.SetText(usage.Provider, "openai")
	r.copyField(usage.Requests, row, "num_model_requests")
	r.copyField(normalize.SlotPromptTokens, row, "input_tokens")
	r.copyField(usage.CacheReadTokens, row, "input_cached_tokens")
	r.copyField(usage.CacheWriteTokens, row, "input_cache_write_tokens")
	r.copyField(usage.OutputTokens, row, "output_tokens")
	r.copyField(usage.InputAudioTokens, row, "input_audio_tokens")
	r.copyField(usage.OutputAudioTokens, row, "output_audio_tokens")
	// In reports without input_text_tokens, the totals contain only text tokens, so add the audio tokens.
	if !row.HasKey("input_text_tokens") &&
		r.ParseCount(normalize.SlotPromptTokens, row.GetValue("input_audio_tokens"))+r.ParseCount(
			normalize.SlotPromptTokens,
			row.GetValue("output_audio_tokens"),
		) > 0 {
		r.AddCount(normalize.SlotPromptTokens, row.GetValue("input_audio_tokens"))
		r.AddCount(usage.OutputTokens, row.GetValue("output_audio_tokens"))
	}
	r.copyField(usage.ServiceTier, row, "service_tier")
	if row.GetValue("batch").IsTrue() {
		r.SetText(usage.ServiceTier, "batch")
	}
}

func (r *Reader) readAnthropicAggregate(row value.Object) {
	r.beginRecord("anthropic-usage")
	r.SetText(usage.Provider, "anthropic")
	r.readAnthropicCounts(row)
	r.copyField(usage.UncachedInputTokens, row, "usage_input_tokens_no_cache")
	r.copyField(usage.CacheReadTokens, row, "usage_input_tokens_cache_read")
	r.copyField(usage.CacheWriteTokens, row, "usage_input_tokens_cache_write_5m")
	r.copyField(usage.CacheWriteLongTokens, row, "usage_input_tokens_cache_write_1h")
	r.copyField(usage.OutputTokens, row, "usage_output_tokens")
	r.copyField(usage.WebSearches, row, "web_search_count", "server_tool_use.web_search_requests")
	r.copyField(usage.Region, row, "inference_geo")
	r.readAnthropicTier(row, "service_tier", "usage_type")
	r.output.AddNote(
		"Anthropic's sums do not count requests, so every report shows each row as 1 request. Tokens and cost are right; figures per request are not.",
	)
}

var upperBandPattern = regexp.MustCompile(`^(?:> ?(\d{1,4})k|([1-9]\d{0,3})k ?[-–+].*)$`)

// ParseBandMinTokens returns the minimum prompt size of a context window band such as "> 200k" or "200k-1M", or 0 for
// any other value.
func ParseBandMinTokens(contextWindow string) int64 {
	match := upperBandPattern.FindStringSubmatch(contextWindow)
	if match == nil {
		return 0
	}
	thousands, _ := strconv.ParseInt(match[1]+match[2], 10, 64)
	return thousands*1000 + 1
}

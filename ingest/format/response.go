package format

import (
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// responseWrapperKeys are the keys under which logs and stream events nest a provider response.
var responseWrapperKeys = []string{"response", "message", "body", "result", "response_body", "metadata"}

// responseKeys are the top-level keys of provider responses, which are never reported as unread columns.
var responseKeys = slices.Concat(responseWrapperKeys, strings.Fields(`
	id model created created_at timestamp user service_tier usage usageMetadata x_groq labels metrics ResponseMetadata
	responseId modelVersion modelId createTime response_metadata inputTokenDetails outputTokenDetails raw agent
	conversation safety_identifier candidates promptFeedback choices object system_fingerprint data
	type role content stop_reason stop_sequence stop_details stopReason container context_management
	output output_text error incomplete_details instructions completed_at background billing store reasoning text
	tools tool_choice parallel_tool_calls max_output_tokens max_tool_calls previous_response_id temperature top_p
	top_logprobs truncation prompt_cache_key prompt_cache_retention frequency_penalty presence_penalty`))

func isResponseKey(name string) bool {
	return slices.ContainsFunc(responseKeys, func(key string) bool { return value.IsSameName(key, name) })
}

// readResponse reads a provider response, either at the top level or under a wrapper key. Sibling columns are already
// bound by name.
func (r *Reader) readResponse(row value.Object) bool {
	if r.readResponseBody(row) {
		r.Binder.RecordColumns(row, isResponseKey)
		r.emitRecord(row)
		return true
	}
	for _, key := range responseWrapperKeys {
		if key == "metadata" && r.HasCounts() {
			break
		}
		if r.readResponseBody(row.GetObject(key)) {
			r.Binder.RecordColumns(row, isResponseKey)
			r.emitRecord(row)
			return true
		}
	}
	// Only the last chunk of a stream has usage, and only if the client requested it.
	if !r.HasCounts() && (row.GetValue("choices").IsArray() || row.GetValue("candidates").IsArray()) {
		return r.skipRow()
	}
	return false
}

func isTokenMember(member value.Member) bool {
	return strings.Contains(member.Name, "oken") || strings.Contains(member.Name, "OKEN")
}

// readResponseBody reads any provider's response and reports whether it has usage. Vendors use the same key names with
// different meanings, so detection relies on vendor-specific keys.
func (r *Reader) readResponseBody(body value.Object) bool {
	usageObject := body.GetObject("usage", "usageMetadata", "x_groq.usage")
	if !slices.ContainsFunc(usageObject.Members, isTokenMember) {
		usageObject = body
		if !body.HasValue("inputTokenDetails") {
			return false
		}
	}
	r.ClearCounts()
	// Without other response keys, id may be application-defined.
	id := body.GetValue("responseId", "id")
	if body.HasValue("responseId", "choices", "candidates") ||
		body.GetValue("object").MatchesAny("chat.completion", "response") {
		r.SetResponseID(id)
	} else {
		r.SetField(usage.ID, id)
	}
	r.copyField(usage.Model, body, "modelVersion", "model", "modelId")
	r.SetDefault(usage.Timestamp, body.GetValue("created", "created_at", "createTime", "timestamp"))
	r.copyField(usage.ServiceTier, body, "service_tier.type", "service_tier")
	var formatName string
	switch {
	case usageObject.HasValue("promptTokenCount", "totalTokenCount", "candidatesTokenCount"):
		formatName = r.readGeminiUsage(body, usageObject)
	case usageObject.HasValue("total_input_tokens"):
		formatName = r.readGeminiInteraction(body, usageObject)
	case usageObject.HasValue("prompt_tokens"):
		formatName = r.readOpenAIChatUsage(body, usageObject)
	case usageObject.HasValue("input_tokens_details"), body.GetValue("object").MatchesAny("response"):
		formatName = r.readOpenAIResponseUsage(body, usageObject)
	case usageObject.HasValue("inputTokenDetails"):
		formatName = r.readVercelUsage(body, usageObject)
	case usageObject.HasValue("cacheWriteInputTokens", "cacheDetails"), body.HasValue("metrics.latencyMs"):
		formatName = r.readConverseUsage(body, usageObject)
	case usageObject.HasValue("cache_read_input_tokens", "cache_creation_input_tokens", "iterations"),
		body.GetValue("type").MatchesAny("message"):
		formatName = r.readAnthropicUsage(usageObject)
	default:
		r.Binder.BindColumns(&r.RawRecord, usageObject)
	}
	if r.Format == "" {
		r.Format = formatName
	}
	r.readMetadata(body.GetObject("metadata", "labels"))
	return true
}

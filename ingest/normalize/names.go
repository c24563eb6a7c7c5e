package normalize

import (
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// synonymsByField lists each field's alternative column names in priority order. api_key is excluded because such a
// column may contain the secret key.
var synonymsByField = map[usage.Field]string{
	usage.ID:             "response_id request_id generation_id message_id",
	usage.Timestamp:      "created_at start_time started_at datetime ts event_time request_time created time",
	SlotDate:             "day usage_date",
	usage.CustomerID:     "customer tenant_id tenant",
	usage.UserID:         "user",
	usage.TeamID:         "team",
	usage.APIKeyID:       "api_key_name key_id",
	usage.Model:          "model_name model_id model_version",
	usage.ConversationID: "session_id thread_id conversation",
	usage.Requests:       "request_count num_requests " + callCountNames,
	usage.EstimatedCost:  "cost_usd total_cost cost",
	usage.WebSearches:    "web_search_requests web_search_count",

	SlotOrganization: "org_id organisation_id organization organisation org account_id account workspace_id workspace",

	SlotInputTokens:            "tokens_in tokens_input in_tokens input_token_count total_input_tokens",
	SlotPromptTokens:           "prompt_token_count",
	SlotTotalTokens:            "total_token_count tokens_total",
	SlotThinkingTokens:         "thoughts_token_count",
	SlotTotalCacheWriteTokens:  "cache_creation_input_tokens cache_creation",
	usage.UncachedInputTokens:  "input_uncached_tokens uncached_tokens",
	usage.OutputTokens:         "completion_tokens tokens_out tokens_output out_tokens output_token_count candidates_token_count total_output_tokens",
	usage.ReasoningTokens:      "thinking_tokens reasoning_output_tokens completion_tokens_details.reasoning_tokens output_tokens_details.reasoning_tokens",
	usage.CacheWriteTokens:     "cache_write_input_tokens cache_write_5m_tokens cache_write prompt_tokens_details.cache_write_tokens input_tokens_details.cache_write_tokens",
	usage.CacheWriteLongTokens: "cache_write_1h_tokens cache_creation.ephemeral_1h_input_tokens",
	usage.CacheReadTokens: "cache_read_input_tokens cached_tokens cached_input_tokens input_cached_tokens cached_prompt_tokens cache_read " +
		"prompt_cache_hit_tokens cached_content_token_count prompt_tokens_details.cached_tokens input_tokens_details.cached_tokens",
}

// callCountNames are synonyms of requests only if the value is a number. Logs also use these names for lists.
const callCountNames = "requests_count n_requests number_of_requests total_requests api_requests " +
	"call_count calls_count num_calls n_calls number_of_calls total_calls api_calls llm_calls model_calls calls"

// fieldBinding is the field that a column name maps to.
type fieldBinding struct {
	field usage.Field
	rank  int // 0 for the canonical name. The lowest rank in a row takes precedence.
	// isAmbiguous is true for a name that has other uses. Its values are read only if hasFieldType is true.
	isAmbiguous bool
}

// hasFieldType reports whether fieldValue has the type that the field requires of an ambiguous column.
func hasFieldType(field usage.Field, fieldValue value.Value) bool {
	if field == SlotOrganization {
		return !fieldValue.IsObject() && !fieldValue.IsArray()
	}
	return fieldValue.Type == value.TypeInteger || fieldValue.Type == value.TypeNumber ||
		strings.Trim(fieldValue.String(), "0123456789-.,' \u00a0\u202f") == ""
}

var bindingByKey = func() map[string]fieldBinding {
	bindings := map[string]fieldBinding{}
	for field := range slotCount {
		if usage.InternalFields.HasField(field) {
			continue
		}
		bindings[value.NormalizeName(GetFieldName(field))] = fieldBinding{
			field:       field,
			isAmbiguous: field == SlotOrganization,
		}
		for i, name := range strings.Fields(synonymsByField[field]) {
			isAmbiguous := field == SlotOrganization || slices.Contains(strings.Fields(callCountNames), name)
			bindings[value.NormalizeName(name)] = fieldBinding{field: field, rank: i + 1, isAmbiguous: isAmbiguous}
		}
	}
	return bindings
}()

// lookUpBinding returns the binding of a normalized name. It also accepts "Timestamp (UTC)" and flattened names such
// as usage.input_tokens.
func lookUpBinding(key string) (fieldBinding, bool) {
	if binding, ok := bindingByKey[key]; ok {
		return binding, true
	}
	for _, prefix := range []string{"usagemetadata", "usage", ""} {
		if binding, ok := bindingByKey[strings.TrimSuffix(strings.TrimPrefix(key, prefix), "utc")]; ok {
			binding.rank += 100
			return binding, true
		}
	}
	return fieldBinding{}, false
}

// LookUpField returns the field or slot that the column name maps to. The lowest rank in a row takes precedence.
func LookUpField(name string) (field usage.Field, rank int, isKnown bool) {
	binding, isKnown := lookUpBinding(value.NormalizeName(name))
	return binding.field, binding.rank, isKnown
}

// IsAmbiguousColumn reports whether the column name is read only if its value has the field's type.
func IsAmbiguousColumn(name string) bool {
	binding, _ := lookUpBinding(value.NormalizeName(name))
	return binding.isAmbiguous
}

// IsKnownColumn reports whether the column name is always read without --map.
func IsKnownColumn(name string) bool {
	binding, ok := lookUpBinding(value.NormalizeName(name))
	return ok && !binding.isAmbiguous
}

// IsUTCColumn reports whether name indicates UTC timestamps.
func IsUTCColumn(name string) bool {
	lowerName := strings.ToLower(name)
	return (strings.Contains(lowerName, "utc") || strings.Contains(lowerName, "gmt")) &&
		utcPattern.MatchString(splitNameIntoWords(name))
}

var utcPattern = compileAnyWordPattern(`\w*(utc|gmt)|(utc|gmt)(date|day|time\w*)`)

// IsCountColumn reports whether the column name is read as a token count.
func IsCountColumn(name string) bool {
	binding, ok := lookUpBinding(value.NormalizeName(name))
	return ok && countSlots.HasField(binding.field)
}

var (
	tokenKeyPattern    = regexp.MustCompile(`tok|input|output|prompt|completion|cache|^in$|^out$`)
	nonTokenKeyPattern = regexp.MustCompile(
		`max|limit|budget|time|latency|ms$|second|cost|price|usd|rate$|ratio$|id$|version|chars|bytes|length|hit$`,
	)
)

func isTokenLikeKey(key string) bool {
	return tokenKeyPattern.MatchString(key) && !nonTokenKeyPattern.MatchString(key)
}

// aggregateDimensions are the columns that distinguish aggregate records with the same period and model.
var aggregateDimensions = []string{
	"workspace",
	"workspace_id",
	"project",
	"project_id",
	"organization",
	"environment",
	"endpoint",
	"app",
}

package format

import (
	"strings"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// spanAttributes lists each field's attribute names in the OpenTelemetry GenAI conventions, OpenInference and Vercel
// AI SDK telemetry.
var spanAttributes = []struct {
	field usage.Field
	names []string
}{
	{
		field: usage.Model,
		names: []string{
			"gen_ai.response.model",
			"llm.model_name",
			"embedding.model_name",
			"ai.response.model",
			"gen_ai.request.model",
			"ai.model.id",
		},
	},
	{field: usage.Provider, names: []string{"gen_ai.provider.name", "gen_ai.system", "llm.provider"}},
	{field: usage.ServiceTier, names: []string{"openai.response.service_tier", "gen_ai.openai.response.service_tier"}},
	{field: usage.RequestedTier, names: []string{"openai.request.service_tier", "gen_ai.openai.request.service_tier"}},
	{
		field: normalize.SlotInputTokens,
		names: []string{"gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt",
			"ai.usage.inputTokens", "ai.usage.promptTokens", "ai.usage.tokens"},
	},
	{
		field: usage.OutputTokens,
		names: []string{"gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion",
			"ai.usage.outputTokens", "ai.usage.completionTokens"},
	},
	{
		field: usage.CacheReadTokens,
		names: []string{
			"gen_ai.usage.cache_read.input_tokens",
			"gen_ai.usage.input_tokens.cached",
			"gen_ai.usage.details.cache_read_tokens",
			"llm.token_count.prompt_details.cache_read",
			"ai.usage.inputTokenDetails.cacheReadTokens",
			"ai.usage.cachedInputTokens",
		},
	},
	{
		field: usage.CacheWriteTokens,
		names: []string{
			"gen_ai.usage.cache_creation.input_tokens",
			"gen_ai.usage.cache_write.input_tokens",
			"gen_ai.usage.details.cache_write_tokens",
			"llm.token_count.prompt_details.cache_write",
			"ai.usage.inputTokenDetails.cacheWriteTokens",
		},
	},
	{
		field: usage.ReasoningTokens,
		names: []string{
			"gen_ai.usage.reasoning.output_tokens",
			"gen_ai.usage.reasoning_tokens",
			"llm.token_count.completion_details.reasoning",
			"ai.usage.outputTokenDetails.reasoningTokens",
			"ai.usage.reasoningTokens",
		},
	},
	{field: normalize.SlotPromptAudioTokens, names: []string{"llm.token_count.prompt_details.audio"}},
	{field: usage.OutputAudioTokens, names: []string{"llm.token_count.completion_details.audio"}},
	{
		field: normalize.SlotTotalTokens,
		names: []string{
			"gen_ai.usage.total_tokens",
			"llm.usage.total_tokens",
			"llm.token_count.total",
			"ai.usage.totalTokens",
		},
	},
	{field: usage.EstimatedCost, names: []string{"llm.cost.total", "gen_ai.usage.cost"}},
}

// labelPrefixes are the attribute prefixes that instrumentation libraries use for application-defined values.
var labelPrefixes = []string{
	"",
	"tokenmargin.",
	"ai.telemetry.metadata.",
	"ai.settings.runtimeContext.",
	"traceloop.association.properties.",
	"metadata.",
}

func (r *Reader) readSpanLabels(attributes value.Object) {
	for _, prefix := range labelPrefixes {
		r.readLabels(attributes, prefix)
	}
	r.readSpanOrganization(attributes)
	r.SetDefault(usage.UserID, attributes.GetValue("enduser.id", "langfuse.user.id"))
	r.SetDefault(usage.ConversationID, attributes.GetValue("gen_ai.conversation.id", "session.id"))
	r.SetDefault(usage.Feature, attributes.GetValue("ai.telemetry.functionId"))
}

// readSpanOrganization reads the organization from span attributes. It skips dotted names such as organization.id,
// which instrumentation libraries use for the provider or cloud account.
func (r *Reader) readSpanOrganization(attributes value.Object) {
	for i := range attributes.Members {
		attribute := &attributes.Members[i]
		name := attribute.Name
		for _, prefix := range labelPrefixes {
			name = strings.TrimPrefix(name, prefix)
		}
		if name == "metadata" {
			r.readOrganization(attributes.OpenObject(attribute.Value))
		} else if name != attribute.Name || !strings.Contains(name, ".") {
			r.TrySetOrganization(name, attribute.Value)
		}
	}
}

func (r *Reader) readSpanUsage(header spanHeader, attributes value.Object) {
	r.AssumeInputIncludesCache = true
	r.MayExcludeReasoning = true
	r.SetResponseID(attributes.GetValue("gen_ai.response.id", "ai.response.id"))
	for _, fieldAttributes := range spanAttributes {
		r.copyField(fieldAttributes.field, attributes, fieldAttributes.names...)
	}
	if provider, _, _ := strings.Cut(attributes.GetValue("ai.model.provider").String(), "."); provider != "" {
		r.SetText(usage.Provider, provider) // The SDK appends the API name, as in openai.chat.
	}
	r.SetField(usage.Timestamp, header.startTime)
	r.SetField(normalize.SlotEndTime, header.endTime)
	if header.hasFailed {
		r.SetText(usage.Status, "error")
	}
}

// isModelCall returns false for agent and chain spans, which repeat the usage of their descendants.
func isModelCall(name string, attributes value.Object) bool {
	if kind := attributes.GetValue("openinference.span.kind"); kind.IsPresent() {
		return kind.MatchesAny("llm", "embedding")
	}
	if operation := attributes.GetValue("ai.operationId").String(); operation != "" || strings.HasPrefix(name, "ai.") {
		return strings.Contains(operation+name, ".do")
	}
	return !attributes.GetValue("gen_ai.operation.name").
		MatchesAny("invoke_agent", "create_agent", "invoke_workflow", "execute_tool", "agent_step")
}

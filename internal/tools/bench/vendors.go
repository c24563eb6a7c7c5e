//go:build linux

package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"time"

	"tokenmargin/sample-data/generator"
)

// newLineWriteFunc returns a function that writes one JSON line per request, with customer_id, timestamp and the
// fields from formatResponse.
func newLineWriteFunc(formatResponse func(*usageRequest) string) func(*generator.Company, io.Writer) error {
	return func(company *generator.Company, w io.Writer) error {
		for record := range company.IterateRecords {
			request := newUsageRequest(record)
			_, err := fmt.Fprintf(
				w,
				`{"customer_id":%q,"timestamp":%q,%s}`+"\n",
				request.CustomerID,
				request.Timestamp.Format(time.RFC3339Nano),
				formatResponse(&request),
			)
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// completionText is placeholder content that an importer must skip.
var completionText = strings.Repeat("The agreement limits liability to the fees paid. ", 10)

func formatOpenAIChat(request *usageRequest) string {
	return fmt.Sprintf(
		`"id":%q,"object":"chat.completion","model":%q,"choices":[{"index":0,"message":{"role":"assistant","content":%q},"finish_reason":"stop"}],`+
			`"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d,"prompt_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d}}`,
		request.ID,
		request.Model,
		completionText,
		request.getPromptTokens(),
		request.OutputTokens,
		request.getPromptTokens()+request.OutputTokens,
		request.CacheReadTokens,
		request.CacheWriteTokens,
	)
}

func formatOpenAIResponse(request *usageRequest) string {
	return fmt.Sprintf(
		`"id":%q,"object":"response","status":"completed","model":%q,"output":[{"type":"message","content":[{"type":"output_text","text":%q}]}],`+
			`"usage":{"input_tokens":%d,"output_tokens":%d,"total_tokens":%d,"input_tokens_details":{"cached_tokens":%d,"cache_write_tokens":%d}}`,
		request.ID,
		request.Model,
		completionText,
		request.getPromptTokens(),
		request.OutputTokens,
		request.getPromptTokens()+request.OutputTokens,
		request.CacheReadTokens,
		request.CacheWriteTokens,
	)
}

func formatAnthropicMessage(request *usageRequest) string {
	return fmt.Sprintf(
		`"id":%q,"type":"message","role":"assistant","model":%q,"content":[{"type":"text","text":%q}],"stop_reason":"end_turn",`+
			`"usage":{"input_tokens":%d,"cache_read_input_tokens":%d,"cache_creation_input_tokens":%d,"output_tokens":%d}`,
		request.ID,
		request.Model,
		completionText,
		request.UncachedInputTokens,
		request.CacheReadTokens,
		request.CacheWriteTokens,
		request.OutputTokens,
	)
}

func formatGeminiResponse(request *usageRequest) string {
	return fmt.Sprintf(
		`"responseId":%q,"modelVersion":%q,"candidates":[{"content":{"role":"model","parts":[{"text":%q}]},"finishReason":"STOP"}],`+
			`"usageMetadata":{"promptTokenCount":%d,"cachedContentTokenCount":%d,"candidatesTokenCount":%d,"totalTokenCount":%d}`,
		request.ID,
		request.Model,
		completionText,
		request.getPromptTokens(),
		request.CacheReadTokens,
		request.OutputTokens,
		request.getPromptTokens()+request.OutputTokens,
	)
}

func formatBedrockLog(request *usageRequest) string {
	return fmt.Sprintf(
		`"schemaType":"ModelInvocationLog","requestId":%q,"modelId":%q,`+
			`"input":{"inputTokenCount":%d,"cacheReadInputTokenCount":%d,"cacheWriteInputTokenCount":%d},"output":{"outputTokenCount":%d}`,
		request.ID,
		request.Model,
		request.UncachedInputTokens,
		request.CacheReadTokens,
		request.CacheWriteTokens,
		request.OutputTokens,
	)
}

func formatOpenRouterGeneration(request *usageRequest) string {
	return fmt.Sprintf(
		`"generation_id":%q,"model_permaslug":%q,"tokens_prompt":%d,"tokens_cached":%d,"tokens_completion":%d,"cost_total":0.0042`,
		request.ID,
		request.Model,
		request.getPromptTokens(),
		request.CacheReadTokens,
		request.OutputTokens,
	)
}

func formatLiteLLMPayload(request *usageRequest) string {
	return fmt.Sprintf(
		`"id":%q,"call_type":"acompletion","status":"success","startTime":%d,"model":%q,"prompt_tokens":%d,"completion_tokens":%d,`+
			`"response_cost":0.0042,"response":{%s}`,
		request.ID,
		request.Timestamp.Unix(),
		request.Model,
		request.getPromptTokens(),
		request.OutputTokens,
		formatOpenAIChat(request),
	)
}

func formatLangfuseObservation(request *usageRequest) string {
	return fmt.Sprintf(
		`"id":%q,"traceId":%q,"type":"GENERATION","startTime":%q,"model":%q,"userId":%q,"output":%q,`+
			`"usageDetails":{"input":%d,"cache_read_input_tokens":%d,"cache_creation_input_tokens":%d,"output":%d,"total":%d}`,
		request.ID,
		request.ID,
		request.Timestamp.Format(time.RFC3339Nano),
		request.Model,
		request.CustomerID,
		completionText,
		request.UncachedInputTokens,
		request.CacheReadTokens,
		request.CacheWriteTokens,
		request.OutputTokens,
		request.getPromptTokens()+request.OutputTokens,
	)
}

func formatHeliconeRequest(request *usageRequest) string {
	return fmt.Sprintf(
		`"request_id":%q,"request_created_at":%q,"response_model":%q,"response_status":200,"response_body":{%s}`,
		request.ID,
		request.Timestamp.Format(time.RFC3339Nano),
		request.Model,
		formatAnthropicMessage(request),
	)
}

func formatVercelUsage(request *usageRequest) string {
	return fmt.Sprintf(
		`"id":%q,"model":%q,"usage":{"inputTokens":%d,"inputTokenDetails":{"noCacheTokens":%d,"cacheReadTokens":%d,"cacheWriteTokens":%d},"outputTokens":%d}`,
		request.ID,
		request.Model,
		request.getPromptTokens(),
		request.UncachedInputTokens,
		request.CacheReadTokens,
		request.CacheWriteTokens,
		request.OutputTokens,
	)
}

func formatClaudeCodeTurn(request *usageRequest) string {
	return fmt.Sprintf(
		`"parentUuid":"a","type":"assistant","sessionId":%q,"message":{%s}`,
		request.CustomerID,
		formatAnthropicMessage(request),
	)
}

func formatCloudEvent(request *usageRequest) string {
	return fmt.Sprintf(
		`"specversion":"1.0","id":%q,"source":"api","type":"llm.call","time":%q,`+
			`"data":{"model":%q,"uncached_input_tokens":%d,"cache_read_tokens":%d,"cache_write_tokens":%d,"output_tokens":%d}`,
		request.ID,
		request.Timestamp.Format(time.RFC3339Nano),
		request.Model,
		request.UncachedInputTokens,
		request.CacheReadTokens,
		request.CacheWriteTokens,
		request.OutputTokens,
	)
}

func formatOTLPSpan(request *usageRequest) string {
	formatCountAttribute := func(name string, tokenCount int32) string {
		return fmt.Sprintf(`,{"key":"gen_ai.usage.%s","value":{"intValue":"%d"}}`, name, tokenCount)
	}
	hash := sha256.Sum256([]byte(request.ID))
	return fmt.Sprintf(
		`"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"%x","spanId":"%x","name":"chat","startTimeUnixNano":"%d","attributes":[`+
			`{"key":"gen_ai.operation.name","value":{"stringValue":"chat"}},{"key":"gen_ai.response.model","value":{"stringValue":%q}}%s]}]}]}]`,
		hash[:16],
		hash[16:24],
		request.Timestamp.UnixNano(),
		request.Model,
		formatCountAttribute("input_tokens", request.getPromptTokens())+formatCountAttribute(
			"cache_read.input_tokens",
			request.CacheReadTokens,
		)+
			formatCountAttribute("cache_creation.input_tokens", request.CacheWriteTokens)+formatCountAttribute(
			"output_tokens",
			request.OutputTokens,
		),
	)
}

package format

import (
	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readConverseUsage reads a Bedrock Converse response, whose inputTokens excludes cached tokens.
func (r *Reader) readConverseUsage(body, usageObject value.Object) string {
	r.SetDefault(usage.Provider, value.FromString("bedrock"))
	if !r.HasField(usage.ID) {
		r.SetResponseID(body.GetValue("ResponseMetadata.RequestId", "metadata.requestId"))
	}
	r.SetDefault(usage.Timestamp, body.GetValue("ResponseMetadata.HTTPHeaders.date"))
	r.copyField(usage.LatencyMillis, body, "metrics.latencyMs")
	r.copyField(usage.UncachedInputTokens, usageObject, "inputTokens")
	r.copyField(usage.CacheReadTokens, usageObject, "cacheReadInputTokens")
	r.copyField(normalize.SlotTotalCacheWriteTokens, usageObject, "cacheWriteInputTokens")
	r.copyField(usage.OutputTokens, usageObject, "outputTokens")
	for cacheWrite := range usageObject.IterateObjects("cacheDetails") {
		if cacheWrite.GetValue("ttl").MatchesAny("1h") {
			r.AddCount(usage.CacheWriteLongTokens, cacheWrite.GetValue("inputTokens"))
		}
	}
	return "bedrock"
}

// readBedrockLog reads a model invocation log entry. It prefers the logged response body, because only the body
// reports cache TTLs.
func (r *Reader) readBedrockLog(row value.Object) bool {
	if !row.GetValue("schemaType").MatchesAny("ModelInvocationLog") {
		return false
	}
	r.beginRecord("bedrock")
	r.SetResponseID(row.GetValue("requestId"))
	r.copyField(usage.Timestamp, row, "timestamp")
	input := row.GetObject("input")
	output := row.GetObject("output")
	if !r.readResponseBody(output.GetObject("outputBodyJson")) || !r.HasCounts() {
		r.ClearCounts()
		r.copyField(usage.UncachedInputTokens, input, "inputTokenCount")
		r.copyField(usage.CacheReadTokens, input, "cacheReadInputTokenCount")
		r.copyField(usage.CacheWriteTokens, input, "cacheWriteInputTokenCount")
		r.copyField(usage.OutputTokens, output, "outputTokenCount")
	}
	// The prefix of modelId determines the regional price, and the body's model name lacks it.
	r.copyField(usage.Model, row, "modelId")
	r.SetText(usage.Provider, "bedrock")
	if row.HasValue("errorCode") {
		r.SetText(usage.Status, "error")
	}
	r.readMetadata(row.GetObject("requestMetadata"))
	r.AddOptionalTags(row, row.GetValue("requestMetadata"))
	r.emitWithNativeColumns(row, 1<<usage.Region)
	return true
}

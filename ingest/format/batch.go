package format

import (
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readBatchResult reads one line of a batch job's output. Only the wrapper indicates the batch tier: OpenAI's response
// body reports "default".
func (r *Reader) readBatchResult(row value.Object) bool {
	switch {
	case r.HasCounts():
		return false
	case row.HasKey("custom_id") && row.HasValue("result.type", "response.status_code", "error"):
		// Anthropic and OpenAI.
	case row.HasValue("recordId") && row.HasValue("modelInput", "modelOutput"): // Bedrock.
	case row.HasKey("processed_time") && row.HasValue("request"),
		len(row.Members) == 2 && row.HasValue("key") && row.HasValue("response.usageMetadata"):
		// Vertex and Gemini.
	default:
		return false
	}
	if !r.readResponseBody(row.GetObject("result.message", "response.body", "modelOutput", "response")) {
		return r.skipRow() // An item that failed or expired is not billed.
	}
	r.SetText(usage.ServiceTier, "batch")
	r.emitRecord(row)
	return true
}

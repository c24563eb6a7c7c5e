package format

import (
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
)

// readClaudeCodeLine reads a transcript line. Each content block repeats the message ID with cumulative usage, and the
// store retains the record with the highest counts.
func (r *Reader) readClaudeCodeLine(row value.Object) bool {
	r.Format = "claude-code"
	message := row.GetObject("message")
	if !row.GetValue("type").MatchesAny("assistant") || message.GetValue("model").MatchesAny("<synthetic>") ||
		!r.readResponseBody(message) {
		return r.skipRow()
	}
	r.copyField(usage.ConversationID, row, "conversation_id", "sessionId")
	r.emitRecord(row)
	return true
}

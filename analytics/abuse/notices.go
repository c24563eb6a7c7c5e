package abuse

import (
	"fmt"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/usage"
)

// buildNotices reports the detection rules that the logged data does not support.
func (d *abuseDetector) buildNotices(freeRequestCount int64) (notices []report.Notice, err error) {
	loggedFields, err := d.GetLoggedFields(d.ctx)
	addNoticeIf := func(condition bool, code, text string) {
		if condition {
			notices = append(notices, report.Notice{Code: code, Text: text})
		}
	}
	addNoticeIf(d.aggregatedRequestCount > 0, "summed_rows", fmt.Sprintf(
		"%s of %s are in rows of sums, which have no single times or sizes. Bots, bursts of signups and costly features cannot be seen in them; heavy use can.",
		report.FormatCount(d.aggregatedRequestCount),
		report.FormatPlural(freeRequestCount, "free request"),
	))
	addNoticeIf(
		!d.hasClientID,
		"no_client_id",
		"No free request has a client_id, so accounts on one device cannot be found. Log a device id or a hash of the network address as client_id.",
	)
	addNoticeIf(
		!d.hasTaskID,
		"no_task_id",
		"No single free request has a task_id, so agents cannot be told from other traffic.",
	)
	addNoticeIf(
		!loggedFields.HasField(usage.ReasoningTokens),
		"no_reasoning_tokens",
		"The logs have no reasoning_tokens, so long reasoning cannot be found.",
	)
	addNoticeIf(d.skippedClientCount > 0, "shared_like_offices", fmt.Sprintf(
		"Left out: %s on which several free accounts are used lightly, or side by side and unevenly, as in an office or a home.",
		report.FormatPlural(d.skippedClientCount, "client id"),
	))
	return notices, err
}

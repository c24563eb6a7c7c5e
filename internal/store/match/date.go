package match

import (
	"time"

	"tokenmargin/internal/usage"
)

// QuarterHourMicros divides the UTC offset of every time zone.
const QuarterHourMicros = 15 * 60 * usage.MicrosPerSecond

// NormalizeDate maps midnight in zone to UTC midnight of the same date, and returns other times unchanged. A date-only
// value is stored as either, depending on the workspace zone and storage format at import time. A nil zone means UTC.
func NormalizeDate(timestampMicros int64, zone *time.Location) int64 {
	if zone == nil || timestampMicros%QuarterHourMicros != 0 {
		return timestampMicros
	}
	_, offsetSeconds := time.UnixMicro(timestampMicros).In(zone).Zone()
	wallClockMicros := timestampMicros + int64(offsetSeconds)*usage.MicrosPerSecond
	if wallClockMicros%usage.MicrosPerDay != 0 {
		return timestampMicros
	}
	return wallClockMicros
}

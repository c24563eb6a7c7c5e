package usage

// Durations in microseconds, the unit of Timestamp.
const (
	MicrosPerSecond int64 = 1_000_000
	MicrosPerMinute       = 60 * MicrosPerSecond
	MicrosPerDay          = 24 * 60 * MicrosPerMinute
)

package calendar

import (
	"fmt"
	"time"
)

// Timestamp is a time from an external system: either an instant, whose day depends on the time zone, or a date only,
// whose day does not. The zero value means unset.
type Timestamp struct {
	unixSeconds int64
	isDateOnly  bool
}

// NewTimestamp returns the Timestamp of instant.
func NewTimestamp(instant time.Time) Timestamp { return Timestamp{unixSeconds: instant.Unix()} }

// NewDateTimestamp returns a date-only Timestamp.
func NewDateTimestamp(day Day) Timestamp {
	return Timestamp{unixSeconds: day.ToTime().Unix(), isDateOnly: true}
}

// IsZero reports whether the timestamp is unset.
func (t Timestamp) IsZero() bool { return t == Timestamp{} }

// IsDateOnly reports whether the timestamp has no time of day.
func (t Timestamp) IsDateOnly() bool { return t.isDateOnly }

// ToTime returns the instant in UTC, or midnight UTC for a date-only timestamp.
func (t Timestamp) ToTime() time.Time { return time.Unix(t.unixSeconds, 0).UTC() }

// IsBefore reports whether the timestamp precedes other. Date-only values are compared as midnight UTC.
func (t Timestamp) IsBefore(other Timestamp) bool { return t.unixSeconds < other.unixSeconds }

// GetDay returns the timestamp's day in zone.
func (t Timestamp) GetDay(zone *time.Location) Day {
	if t.isDateOnly || zone == time.UTC {
		return Day(t.unixSeconds / secondsPerDay)
	}
	return GetDay(t.ToTime().In(zone))
}

func (t Timestamp) String() string {
	if t.isDateOnly {
		return t.ToTime().Format(time.DateOnly)
	}
	return t.ToTime().Format(time.RFC3339)
}

// MarshalText implements encoding.TextMarshaler.
func (t Timestamp) MarshalText() ([]byte, error) {
	if t.IsZero() {
		return nil, nil
	}
	return []byte(t.String()), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Timestamp) UnmarshalText(text []byte) error {
	layout := time.RFC3339
	*t = (Timestamp{})
	if len(text) == 0 {
		return nil
	} else if len(text) == len(time.DateOnly) {
		layout = time.DateOnly
	}
	parsedTime, err := time.Parse(layout, string(text))
	if err != nil {
		return fmt.Errorf("%q is neither a date nor an RFC 3339 time", text)
	}
	*t = Timestamp{unixSeconds: parsedTime.Unix(), isDateOnly: layout == time.DateOnly}
	return nil
}

// Package calendar represents days and months as integers, without a time zone.
package calendar

import (
	"fmt"
	"time"
)

const secondsPerDay = 86400

// Day is the number of days since 1970-01-01.
type Day int32

// MaxDay is a sentinel later than any valid day in the data.
const MaxDay Day = 1 << 20

// NewDay returns the Day for a date. Like time.Date, it normalizes out-of-range values.
func NewDay(year int, month time.Month, day int) Day {
	return Day(time.Date(year, month, day, 0, 0, 0, 0, time.UTC).Unix() / secondsPerDay)
}

// GetDay returns the day of a time in that time's location.
func GetDay(timestamp time.Time) Day { return NewDay(timestamp.Date()) }

// ParseDay parses text in YYYY-MM-DD format.
func ParseDay(text string) (Day, error) {
	timestamp, err := time.Parse(time.DateOnly, text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a date such as 2026-03-31", text)
	}
	return GetDay(timestamp), nil
}

// ToTime returns the start of the day in UTC.
func (d Day) ToTime() time.Time { return time.Unix(int64(d)*secondsPerDay, 0).UTC() }

// GetMonth returns the month that contains the day.
func (d Day) GetMonth() Month {
	// 400 years have 4800 months and 146097 days. The estimate is off by at most 1.
	month := Month(int64(d) * 4800 / 146097)
	if d < month.GetFirstDay() {
		return month - 1
	} else if d >= (month + 1).GetFirstDay() {
		return month + 1
	}
	return month
}

// GetDayOfMonth returns the 1-based day of the month.
func (d Day) GetDayOfMonth() int { return int(d-d.GetMonth().GetFirstDay()) + 1 }

func (d Day) String() string { return d.ToTime().Format(time.DateOnly) }

// MarshalText implements encoding.TextMarshaler.
func (d Day) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Day) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDay(string(text))
	return err
}

// Month is the number of months since January 1970.
type Month int32

// ParseMonth parses text in YYYY-MM format.
func ParseMonth(text string) (Month, error) {
	timestamp, err := time.Parse("2006-01", text)
	if err != nil {
		return 0, fmt.Errorf("%q is not a month such as 2026-03", text)
	}
	return GetDay(timestamp).GetMonth(), nil
}

// firstDayByMonth is a lookup table that avoids a date calculation for each billing cycle.
var firstDayByMonth = func() (days [1200]Day) {
	for month := range days {
		days[month] = NewDay(1970, time.Month(month+1), 1)
	}
	return days
}()

// GetFirstDay returns the month's first day.
func (m Month) GetFirstDay() Day {
	if uint(m) < uint(len(firstDayByMonth)) {
		return firstDayByMonth[m]
	}
	return NewDay(1970, time.Month(m+1), 1)
}

// GetLastDay returns the month's last day.
func (m Month) GetLastDay() Day { return (m + 1).GetFirstDay() - 1 }

// CountDays returns the number of days in the month.
func (m Month) CountDays() int { return int((m + 1).GetFirstDay() - m.GetFirstDay()) }

// GetNthDay returns the 1-based dayOfMonth of the month, clamped to its last day.
func (m Month) GetNthDay(dayOfMonth int) Day {
	return min(m.GetFirstDay()+Day(dayOfMonth-1), m.GetLastDay())
}

func (m Month) String() string { return m.GetFirstDay().ToTime().Format("2006-01") }

// MarshalText implements encoding.TextMarshaler.
func (m Month) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (m *Month) UnmarshalText(text []byte) (err error) {
	*m, err = ParseMonth(string(text))
	return err
}

package schema

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/calendar"
)

// ParseDay returns the date in field. A UTC timestamp is first converted to the locale's time zone.
func (r *Row) ParseDay(field string) (calendar.Day, bool) {
	if !r.HasValue(field) {
		return 0, false
	}
	timestamp, err := r.locale.ParseTime(r.GetValue(field))
	if timestamp.Location() == time.UTC && r.locale.Location != nil {
		timestamp = timestamp.In(r.locale.Location)
	}
	if err == nil && timestamp.Year() < 1970 {
		err = fmt.Errorf("%s is before 1970", r.GetValue(field).FormatForError())
	}
	// Clamp, since 9999-12-31 conventionally means no end date.
	return min(calendar.GetDay(timestamp), calendar.MaxDay-1), r.checkFieldError(field, err)
}

// ParseDateOrTime parses a timestamp. A value without a time of day remains a date, independent of the time zone.
func (r *Row) ParseDateOrTime(field string) calendar.Timestamp {
	cellValue := r.GetValue(field)
	if !cellValue.IsPresent() {
		return calendar.Timestamp{}
	}
	timestamp, err := r.locale.ParseTime(cellValue)
	if err == nil && timestamp.Year() < 1970 {
		err = fmt.Errorf("%s is before 1970", cellValue.FormatForError())
	}
	if !r.checkFieldError(field, err) {
		return calendar.Timestamp{}
	}
	// Spreadsheets store a date as midnight and often export it with a time of 00:00.
	hour, minute, second := timestamp.Clock()
	if hour+minute+second == 0 && cellValue.Type != value.TypeInstant &&
		!absoluteTimePattern.MatchString(cellValue.String()) {
		return calendar.NewDateTimestamp(min(calendar.GetDay(timestamp), calendar.MaxDay-1))
	}
	return calendar.NewTimestamp(timestamp)
}

// absoluteTimePattern matches a time with a zone suffix, or a Unix timestamp.
var absoluteTimePattern = regexp.MustCompile(`(?i):\d\d(\.\d+)? ?(z|utc|[+-]\d\d(:?\d\d)?)$|^\d{9,}`)

// ParsePeriod returns the interval [from, until) from the inclusive bounds in startField and endField. Either bound
// may be a month.
func (r *Row) ParsePeriod(startField, endField string) (from, until calendar.Timestamp) {
	if month, isMonth := ParseMonthText(value.CleanText(r.GetValue(startField).String())); isMonth {
		from = calendar.NewDateTimestamp(month.GetFirstDay())
	} else {
		from = r.ParseDateOrTime(startField)
	}
	endValue := r.GetValue(endField)
	if month, isMonth := ParseMonthText(value.CleanText(endValue.String())); isMonth {
		return from, calendar.NewDateTimestamp((month + 1).GetFirstDay())
	}
	until = r.ParseDateOrTime(endField)
	switch day := calendar.GetDay(until.ToTime()); {
	case until.IsZero():
	case until.IsDateOnly():
		// Spreadsheets also append 00:00 to an inclusive end date. Treat it as exclusive if it has the same day of the
		// month as from, since no period is N months plus one day.
		isExclusiveEnd := endValue.Type == value.TypeText && strings.Contains(endValue.Text, ":") &&
			from.IsDateOnly() &&
			from.IsBefore(until) &&
			from.ToTime().Day() == day.GetDayOfMonth()
		if !isExclusiveEnd {
			until = calendar.NewDateTimestamp(day + 1)
		}
	case endOfDayPattern.MatchString(endValue.String()):
		until = calendar.NewDateTimestamp(calendar.GetDay(until.ToTime().In(cmp.Or(r.locale.Location, time.UTC))) + 1)
	case until.ToTime().Second() == 59: // An inclusive end with one-second precision.
		until = calendar.NewTimestamp(until.ToTime().Add(time.Second))
	}
	return from, until
}

// endOfDayPattern matches 23:59 without a zone suffix.
var endOfDayPattern = regexp.MustCompile(`(?i)(23:59(:\d\d(\.\d+)?)?|11:59(:\d\d)? ?pm)$`)

// ParseInstant is like parseDateOrTime, but treats midnight as a timestamp if the locale's time zone is UTC.
func (r *Row) ParseInstant(field string) calendar.Timestamp {
	timestamp := r.ParseDateOrTime(field)
	if timestamp.IsDateOnly() && r.locale.Location == time.UTC {
		return calendar.NewTimestamp(timestamp.ToTime())
	}
	return timestamp
}

// ParseMonth parses a month such as 2026-03, or any date in that month, since spreadsheets convert months to dates.
func (r *Row) ParseMonth(field string) calendar.Month {
	if month, isMonth := ParseMonthText(value.CleanText(r.GetValue(field).String())); isMonth {
		return month
	}
	day, _ := r.ParseDay(field)
	return day.GetMonth()
}

// monthLayouts are the accepted month formats. The last is Excel's default format for a month entered in a cell.
var monthLayouts = []string{"2006-1", "2006/1", "1/2006", "1.2006", "Jan 2006", "January 2006", "Jan-2006", "Jan-06"}

// ParseMonthText parses a month without a day, such as 2026-03 or March 2026.
func ParseMonthText(text string) (calendar.Month, bool) {
	if strings.Count(text, "-") > 1 { // Fast path: most values are ISO dates, and trying each layout on them is slow.
		return 0, false
	}
	for _, layout := range monthLayouts {
		if timestamp, err := time.Parse(layout, strings.Replace(text, "Sept ", "Sep ", 1)); err == nil {
			return calendar.GetDay(timestamp).GetMonth(), timestamp.Year() >= 1970
		}
	}
	return 0, false
}

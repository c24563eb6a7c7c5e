package value

import (
	"regexp"
	"strings"
	"time"

	"golang.org/x/text/width"
)

// DateForm classifies whether a value is a date without a time of day.
type DateForm uint8

// The results of GetDateForm.
const (
	NotDate       DateForm = iota // The value has a time of day or a zone, or is a Unix timestamp.
	FormattedDate                 // Such as 2026-03-04, 20260304 or 4 Mar 2026.
	SerialDate                    // An integer spreadsheet serial date, which can also represent the time 00:00.
)

var (
	serialDatePattern  = regexp.MustCompile(`^\d{5,7}([.,]0+)?$`)
	compactDatePattern = regexp.MustCompile(`^\d{8}([.,]0+)?$`)
	timeOrZonePattern  = regexp.MustCompile(`(?i):|\dt\d|\d ?[ap]m\b|utc|gmt|\d ?z$|^[\d.]+e`)
)

// GetDateForm classifies a value that Locale.ParseTime has accepted.
func GetDateForm(value Value) DateForm {
	if value.Type == TypeInstant || value.Type == TypeLocalTime || strings.IndexByte(value.Text, ':') >= 0 {
		return NotDate
	}
	if len(value.Text) == len(time.DateOnly) && value.Text[4] == '-' && value.Text[7] == '-' {
		return FormattedDate
	}
	text := width.Narrow.String(value.String())
	switch {
	case serialDatePattern.MatchString(text):
		return SerialDate
	case compactDatePattern.MatchString(text):
		return FormattedDate
	case strings.Trim(text, "0123456789") == "",
		numericTimePattern.MatchString(text),
		timeOrZonePattern.MatchString(text):
		return NotDate
	}
	return FormattedDate
}

// GetDayStart returns the first instant, in zone, of the date that Locale.ParseTime parsed as midnight.
func GetDayStart(midnight time.Time, zone *time.Location) time.Time {
	// Where daylight saving time skips 00:00, package time can return 23:00 of the previous day.
	year, month, day := midnight.Add(12 * time.Hour).Date()
	start := time.Date(year, month, day, 0, 0, 0, 0, zone)
	if start.Day() != day {
		_, start = start.ZoneBounds()
	}
	return start
}

package value

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
)

const maxFormattedTimeBytes = 80

// Each expression has one capturing group. monthExpression captures the three-letter abbreviation.
const (
	dayExpression   = `(\d{1,2})(?:st|nd|rd|th)?`
	monthExpression = `(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)` +
		`(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?`
	yearExpression      = `(\d{4}|\d{2})`
	timeOfDayExpression = `(?:,? (?:at )?|T|$)(.*)$`
)

// Each date pattern captures the three parts of the date, and then the time of day.
var (
	// 2026/3/4
	yearFirstPattern = regexp.MustCompile(`(?i)^(\d{4})[./-](\d{1,2})[./-](\d{1,2})` + timeOfDayExpression)
	// 4/3/2026, 4.3.26
	yearLastPattern = regexp.MustCompile(`^(\d{1,2})[./-] ?(\d{1,2})[./-] ?` + yearExpression + timeOfDayExpression)
	// 4 March 2026, 04-Mar-26
	dayMonthNamePattern = regexp.MustCompile(
		`(?i)^` + dayExpression + `[-/ ]` + monthExpression + `,?[-/ ]` + yearExpression + timeOfDayExpression,
	)
	// The Common Log Format: 04/Mar/2026:14:05:00
	commonLogPattern = regexp.MustCompile(`(?i)^(\d{2})/` + monthExpression + `/(\d{4}):(.+)$`)
	// March 4th, 2026
	monthNameDayPattern = regexp.MustCompile(
		`(?i)^` + monthExpression + `[-/ ]` + dayExpression + `,?[-/ ]` + yearExpression + timeOfDayExpression,
	)
	// 2026-Mar-04
	yearMonthNamePattern = regexp.MustCompile(
		`(?i)^(\d{4})[-/ ]` + monthExpression + `[-/ ]` + dayExpression + timeOfDayExpression,
	)
)

var (
	weekdayPattern = regexp.MustCompile(`(?i)^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\.?,? `)
	// yearAfterTimePattern matches the output of ctime and of the date command, such as Mar 4 14:05:00 UTC 2026.
	yearAfterTimePattern = regexp.MustCompile(`^([A-Za-z]+ \d{1,2}) (\d{1,2}:.*) (\d{4})$`)
	// compactLayouts are the forms that no date pattern matches.
	compactLayouts    = []string{"20060102T150405Z07", "20060102T150405Z0700", "20060102T150405", "2006-01"}
	zoneSuffixPattern = regexp.MustCompile(
		`^(.*:\d\d(?:[.,]\d+)?(?: ?[AaPp][Mm])?) ?(?:(?:UTC|GMT)?([+-])(\d{1,2}):?(\d\d)?(?: [A-Z]+| \(.*\))?|([Zz]|[A-Z]{3,5}))$`,
	)
	// Explicit offsets are needed because package time parses an unknown abbreviation as UTC.
	offsetHoursByZone = map[string]int{
		"Z":    0,
		"z":    0,
		"UTC":  0,
		"GMT":  0,
		"EST":  -5,
		"EDT":  -4,
		"CDT":  -5,
		"MST":  -7,
		"MDT":  -6,
		"PST":  -8,
		"PDT":  -7,
		"CET":  1,
		"CEST": 2,
		"EET":  2,
		"EEST": 3,
		"JST":  9,
	}
	timeOfDayLayouts = []string{"15:04:05", "15:04", "3:04:05PM", "3:04PM", "3PM"}
)

// parseFormattedTime parses an optional weekday, a date, an optional time of day and an optional time zone.
func (l *Locale) parseFormattedTime(value Value, text string) (time.Time, error) {
	if len(text) > maxFormattedTimeBytes {
		return time.Time{}, newInvalidTimeError(value)
	}
	text, zone, ok := l.cutZoneSuffix(normalizeTimeText(text))
	if !ok {
		return time.Time{}, fmt.Errorf(
			"%s has an unknown or ambiguous time zone abbreviation: use a UTC offset, such as +05:30",
			value.FormatForError(),
		)
	}
	parts, err := l.splitDate(text)
	if err != nil {
		return time.Time{}, AmbiguityError(value.FormatForError() + " " + err.Error())
	}
	layouts := compactLayouts
	layoutPrefix := ""
	if parts.layout != "" {
		layouts = timeOfDayLayouts
		layoutPrefix = parts.layout + " "
		timeOfDay := strings.ToUpper(strings.ReplaceAll(parts.timeOfDay, " ", ""))
		text = parts.date + " " + cmp.Or(timeOfDay, "0:00")
	}
	for _, layout := range layouts {
		if timestamp, err := time.ParseInLocation(layoutPrefix+layout, text, zone); err == nil {
			return timestamp, nil
		}
	}
	return time.Time{}, newInvalidTimeError(value)
}

// normalizeTimeText collapses whitespace, removes the weekday, and moves a trailing year before the time of day.
func normalizeTimeText(text string) string {
	text = strings.Join(strings.Fields(text), " ")
	if text == "" || text[0] <= '9' { // Both patterns start with a letter.
		return text
	}
	text = weekdayPattern.ReplaceAllString(text, "")
	return yearAfterTimePattern.ReplaceAllString(text, "$1 $3 $2")
}

// dateParts is a date in the form of a time layout, and the text that followed it.
type dateParts struct{ layout, date, timeOfDay string }

// splitDate returns the date at the start of text, or the zero value if no pattern matches. It returns an error if the
// order of day and month is ambiguous.
func (l *Locale) splitDate(text string) (dateParts, error) {
	newParts := func(layout string, match []string) dateParts {
		return dateParts{layout: layout, date: strings.Join(match[1:4], " "), timeOfDay: match[4]}
	}
	if match := yearFirstPattern.FindStringSubmatch(text); match != nil {
		return newParts("2006 1 2", match), nil
	}
	if match := yearLastPattern.FindStringSubmatch(text); match != nil {
		hasDotSeparator := text[len(match[1])] == '.'
		dayMonthLayout, err := l.getDayMonthLayout(match[1], match[2], hasDotSeparator)
		return newParts(dayMonthLayout+getYearLayout(match[3]), match), err
	}
	if match := dayMonthNamePattern.FindStringSubmatch(text); match != nil {
		return newParts("2 Jan "+getYearLayout(match[3]), match), nil
	}
	if match := monthNameDayPattern.FindStringSubmatch(text); match != nil {
		return newParts("Jan 2 "+getYearLayout(match[3]), match), nil
	}
	if match := yearMonthNamePattern.FindStringSubmatch(text); match != nil {
		return newParts("2006 Jan 2", match), nil
	}
	if match := commonLogPattern.FindStringSubmatch(text); match != nil {
		return newParts("2 Jan 2006", match), nil
	}
	return dateParts{}, nil
}

func getYearLayout(year string) string { return "2006"[4-len(year):] }

func (l *Locale) cutZoneSuffix(text string) (remainingText string, zone *time.Location, ok bool) {
	match := zoneSuffixPattern.FindStringSubmatch(text)
	if match == nil {
		return text, l.getLocation(), true
	}
	if match[5] != "" {
		hours, isKnown := offsetHoursByZone[match[5]]
		return match[1], time.FixedZone("", hours*3600), isKnown
	}
	hours, _ := parseDigits(match[3])
	minutes, _ := parseDigits(match[4])
	offsetSeconds := int(hours*3600 + minutes*60)
	if match[2] == "-" {
		offsetSeconds = -offsetSeconds
	}
	return match[1], time.FixedZone("", offsetSeconds), hours <= 14 && minutes < 60
}

// getDayMonthLayout returns the time layout of the two numbers that precede the year.
func (l *Locale) getDayMonthLayout(firstText, secondText string, hasDotSeparator bool) (string, error) {
	firstNumber, _ := parseDigits(firstText)
	secondNumber, _ := parseDigits(secondText)
	dayFirstState := l.DayFirst.GetOverride()
	switch {
	case dayFirstState != Unknown:
	case firstNumber == secondNumber || firstNumber > 12 && secondNumber > 12:
		dayFirstState = Yes
	case firstNumber > 12:
		dayFirstState = Yes
		l.DayFirst.AddEvidence(Yes)
	case secondNumber > 12:
		dayFirstState = No
		l.DayFirst.AddEvidence(No)
	default:
		// Dot-separated dates are conventionally day-first.
		dayFirstState = l.DayFirst.ResolveState()
		if dayFirstState == Unknown && hasDotSeparator && l.isInferenceFinished.Load() {
			dayFirstState = Yes
		}
	}
	switch dayFirstState {
	case Yes:
		return "2 1 ", nil
	case No:
		return "1 2 ", nil
	}
	return "", AmbiguityError(
		"could have the day or the month first, and no other date settles it: give --date-order dmy or --date-order mdy",
	)
}

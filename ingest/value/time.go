package value

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"golang.org/x/text/width"

	"tokenmargin/internal/money"
)

// ParseTime parses a timestamp in any supported format.
func (l *Locale) ParseTime(value Value) (time.Time, error) {
	text := value.Text
	switch value.Type {
	case TypeInstant:
		return time.UnixMicro(value.Int).UTC(), nil
	case TypeLocalTime:
		return l.interpretAsLocalTime(time.UnixMicro(value.Int)), nil
	case TypeInteger:
		return l.convertNumericTime(value, value.Int, money.Zero)
	}
	if timestamp, ok := l.parseISOTime(text); ok {
		return timestamp, nil
	}
	text = width.Narrow.String(value.String())
	if n, ok := parseUnixDigits(text); ok {
		return l.convertNumericTime(value, n, money.Zero)
	}
	if value.Type == TypeNumber || numericTimePattern.MatchString(text) {
		return l.parseFractionalTime(value, text)
	}
	return l.parseFormattedTime(value, text)
}

// parseISOTime is the fast path for 2026-03-31T14:05:00.123Z and similar ISO 8601 forms.
func (l *Locale) parseISOTime(text string) (timestamp time.Time, ok bool) {
	if len(text) == len(time.DateOnly) {
		timestamp, err := time.ParseInLocation(time.DateOnly, text, l.getLocation())
		return timestamp, err == nil
	}
	if len(text) < 19 || text[4] != '-' || text[7] != '-' || text[10] != 'T' && text[10] != ' ' || text[13] != ':' ||
		text[16] != ':' {
		return timestamp, false
	}
	parseTwoDigits := func(offset int) int {
		tens := text[offset] - '0'
		ones := text[offset+1] - '0'
		if tens > 9 || ones > 9 {
			return -10_000
		}
		return int(tens*10 + ones)
	}
	year := parseTwoDigits(0)*100 + parseTwoDigits(2)
	month := parseTwoDigits(5)
	day := parseTwoDigits(8)
	hour := parseTwoDigits(11)
	minute := parseTwoDigits(14)
	second := parseTwoDigits(17)
	if year < 0 || month < 1 || month > 12 || day < 1 || uint(hour) > 23 || uint(minute) > 59 || uint(second) > 59 {
		return timestamp, false
	}
	suffix := text[19:]
	nanos := 0
	if len(suffix) > 1 && suffix[0] == '.' {
		suffix = suffix[1:]
		for nanosPerDigit := 100_000_000; suffix != "" && suffix[0]-'0' <= 9; nanosPerDigit, suffix = nanosPerDigit/10, suffix[1:] {
			nanos += int(suffix[0]-'0') * nanosPerDigit
		}
	}
	zone := time.UTC
	switch suffix {
	case "Z", "+00:00", "+00", " UTC":
	case "":
		zone = l.getLocation()
	default:
		timestamp, err := time.Parse(time.RFC3339, text[:10]+"T"+text[11:])
		return timestamp, err == nil
	}
	timestamp = time.Date(year, time.Month(month), day, hour, minute, second, nanos, zone)
	return timestamp, day <= 28 || timestamp.Day() == day
}

func (l *Locale) getLocation() *time.Location { return cmp.Or(l.Location, time.UTC) }

// interpretAsLocalTime reinterprets a time's UTC date and clock fields in the locale's time zone.
func (l *Locale) interpretAsLocalTime(timestamp time.Time) time.Time {
	timestamp = timestamp.UTC()
	return time.Date(
		timestamp.Year(),
		timestamp.Month(),
		timestamp.Day(),
		timestamp.Hour(),
		timestamp.Minute(),
		timestamp.Second(),
		timestamp.Nanosecond(),
		l.getLocation(),
	)
}

func newInvalidTimeError(value Value) error {
	return fmt.Errorf("%s is not a date or time such as 2026-03-31T14:05:00Z", value.FormatForError())
}

// parseUnixDigits is like parseDigits, but also accepts a 19-digit nanosecond timestamp, which it truncates to
// microseconds.
func parseUnixDigits(text string) (int64, bool) {
	if _, ok := parseDigits(text[min(16, len(text)):]); ok && len(text) == 19 {
		text = text[:16]
	}
	return parseDigits(text)
}

var numericTimePattern = regexp.MustCompile(
	`^(\d+[.,]\d+|\d{1,3}([, ]\d{3}){3,}|\d{1,3}(\.\d{3}){3,}|\d(\.\d+)?[eE]\+?\d+)$`,
)

func (l *Locale) parseFractionalTime(value Value, text string) (time.Time, error) {
	mantissa, _, isScientific := strings.Cut(strings.ToLower(text), "e")
	if isScientific && value.Type != TypeNumber && len(mantissa) < 10 {
		return time.Time{}, fmt.Errorf(
			"%s is a timestamp that a spreadsheet rounded to scientific notation: export the file again",
			value.FormatForError(),
		)
	}
	amount, err := l.ParseDecimal(value)
	if err != nil {
		return time.Time{}, newInvalidTimeError(value)
	}
	return l.convertNumericTime(value, amount.ToInt64(), amount.Sub(money.NewFromInt(amount.ToInt64())))
}

// convertNumericTime infers the unit from the magnitude of integerPart. The plausible ranges do not overlap.
func (l *Locale) convertNumericTime(value Value, integerPart int64, fraction money.Amount) (time.Time, error) {
	var micros int64
	switch {
	case integerPart >= 1e17:
		micros = integerPart / 1000
	case integerPart >= 1e14:
		micros = integerPart
	case integerPart >= 19e12 && integerPart < 22e12, integerPart >= 19e6 && integerPart < 22e6:
		text := FromInt(integerPart).String()
		timestamp, err := time.ParseInLocation("20060102150405"[:len(text)], text, l.getLocation())
		if err != nil {
			return timestamp, newInvalidTimeError(value)
		}
		return timestamp, nil
	case integerPart >= 1e11:
		micros = integerPart*1000 + fraction.MulInt(1000).ToInt64()
	case integerPart >= 1e8:
		micros = integerPart*1e6 + fraction.MulInt(1e6).ToInt64()
	case integerPart >= 30_000 && integerPart < 3e6: // A spreadsheet serial date, with millisecond precision.
		epoch := time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
		if l.Uses1904Epoch {
			epoch = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
		}
		timeOfDay := time.Duration(fraction.MulInt(86_400_000).Round(0).ToInt64()) * time.Millisecond
		if timeOfDay != 0 && !l.hasFractionalDays.Load() {
			l.hasFractionalDays.Store(true)
		}
		return l.interpretAsLocalTime(epoch.AddDate(0, 0, int(integerPart)).Add(timeOfDay)), nil
	default:
		return time.Time{}, newInvalidTimeError(value)
	}
	return time.UnixMicro(micros).UTC(), nil
}

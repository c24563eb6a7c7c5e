package value_test

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"tokenmargin/ingest/value"
)

var timeFormatSamples = []string{
	"2026-11-23T14:05:00Z",
	"2026-11-23t14:05:00z",
	"2026-11-23T14:05:00",
	"2026-11-23 14:05",
	"2026-11-23 14:05:00.000000",
	"2026-11-23 14:05:00,000",
	"2026-11-23T19:35:00+05:30",
	"2026-11-23T19:35:00+0530",
	"2026-11-23 16:05:00+02",
	"2026-11-23 14:05:00 UTC",
	"2026-11-23 06:05:00 -0800 PST",
	"2026-11-23 06:05 PST",
	"2026/11/23 14:05",
	"23/11/2026 14:05",
	"23.11.26 14:05:00",
	"11/23/2026 2:05 PM",
	"11/23/2026, 2:05:00\u202fpm",
	"23-Nov-2026 14:05",
	"23 November 2026 14:05",
	"Nov 23, 2026 2:05 PM",
	"Nov 23, 2026, 2:05 PM",
	"Mon, 23 Nov 2026 14:05:00 GMT",
	"Mon Nov 23 2026 15:05:00 GMT+0100 (Central European Standard Time)",
	"Monday, 23-Nov-26 14:05:00 UTC",
	"Mon, 23 Nov 2026 09:05:00 -0500",
	"Mon Nov 23 14:05:00 2026",
	"Mon Nov 23 06:05:00 PST 2026",
	"Mon Nov 23 16:05:00 +0200 2026",
	"Monday, November 23rd, 2026 at 2:05pm",
	"Nov. 23, 26 14:05",
	"23 NOVEMBER 2026, 14:05",
	"23/Nov/2026:15:05:00 +0100",
	"2026-Nov-23 14:05",
	"20261123T193500+0530",
	"20261123140500",
	"20261123T140500Z",
	"1795442700",
	"1795442700.0",
	"1795442700000",
	"1795442700000000",
	"1795442700000000000",
	"1,795,442,700",
	"46349.5868055556",
}

func TestParseTimeAcceptsCommonFormats(t *testing.T) {
	expected := time.Date(2026, 11, 23, 14, 5, 0, 0, time.UTC)
	for _, text := range timeFormatSamples {
		if actual, err := new(value.Locale).ParseTime(value.FromString(text)); err != nil || !actual.Equal(expected) {
			t.Errorf("%s: actual %v, %v", text, actual, err)
		}
	}
	for _, text := range []string{
		"soon",
		"14:05",
		"2026-02-30",
		"2026-02-30T10:00:00Z",
		"20x6-02-03T10:00:00Z",
		"2026-02-03T24:00:00Z",
		"31/31/2026",
		"1.79544E+09",
		"2026-11-23 14:05 CST",
		"Mon Nov 23 14:05:00 IST 2026",
		"42",
		"Nov 23",
		"23 Nov 14:05",
		"Nov 31, 2026",
		"Marketing 4, 2026",
		"Nov 23, 2026 25:00",
	} {
		if actual, err := new(value.Locale).ParseTime(value.FromString(text)); err == nil {
			t.Errorf("%s: actual %v; expected an error", text, actual)
		}
	}
}

func TestParseDecimalAcceptsLocalizedFormats(t *testing.T) {
	for text, expected := range map[string]string{
		"0.30":      "0.3",
		"0,30":      "0.3",
		"0,125":     "0.125",
		".5":        "0.5",
		"3e-06":     "0.000003",
		"1,5E-3":    "0.0015",
		"0E-6176":   "0",
		"$1,200.50": "1200.5",
		"1.200,50":  "1200.5",
		"1 200,50":  "1200.5",
		"1'200.50":  "1200.5",
		"1,234,567": "1234567",
		"12,34,567": "1234567",
		"1\xa0200":  "1200",
		"(5)":       "-5", "5-": "-5", "−5": "-5", "１２": "12", "5 USD": "5",
		"1,234": "", "1.234": "", "1,2,3": "", "1 2": "", "5k": "", "€5": "", "1.2.3,4": "", "Infinity": "", "$": "",
	} {
		actual, err := new(value.Locale).ParseDecimal(value.FromString(text))
		if (err != nil) != (expected == "") || err == nil && actual.String() != expected {
			t.Errorf("%s: actual %s, %v; expected %q", text, actual, err, expected)
		}
	}
}

func FuzzValues(f *testing.F) {
	for _, seed := range append(timeFormatSamples, "1.200,50", "($1,200)", "1e400") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		locale := new(value.Locale)
		cellValue := value.FromString(text)
		_, _ = locale.ParseTime(cellValue)
		_, _ = locale.ParseInteger(cellValue)
		_, _ = locale.ParseDecimal(cellValue)
		if cleanedText := cellValue.String(); value.FromString(cleanedText).String() != cleanedText {
			t.Errorf("cleaning %q twice changes it", text)
		}
	})
}

// ParseObject must agree with encoding/json on validity, except that it accepts control characters in strings.
func FuzzParseObject(f *testing.F) {
	for _, seed := range []string{
		`{}`,
		`{"a":1,"b":"x\n","c":[1,{"d":null}],"e":true,"f":-1.5e3}`,
		`{"a":1,}`,
		`{"a":tru}`,
		`{"a":1}}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > 5000 || strings.ContainsFunc(text, func(character rune) bool { return character < ' ' }) ||
			strings.Contains(text, `\u`) {
			t.Skip()
		}
		_, actual := new(value.Arena).ParseObject(text)
		if expected := json.Valid([]byte(text)) && strings.HasPrefix(strings.TrimSpace(text), "{"); actual != expected {
			t.Errorf("%q: valid is %v, expected %v", text, actual, expected)
		}
	})
}

func TestIterateItemsDecodesEachElement(t *testing.T) {
	for text, expected := range map[string]string{
		`[]`:                                  "",
		"[ 1 ,\n\t-2.5e3\r\n]":                "1|-2.5e3|",
		`["a]", null, true, {"b":[1]}, [2]]`:  `a]||true|{"b":[1]}|[2]|`,
		`["x\"y", "\ud83d\ude00", "\ud83d!"]`: "x\"y|\U0001F600|\uFFFD!|",
		`[1,`:                                 "",
	} {
		var actual strings.Builder
		for item := range value.FromString(text).IterateItems {
			actual.WriteString(item.String() + "|")
		}
		if actual.String() != expected {
			t.Errorf("%s: actual %q, expected %q", text, actual.String(), expected)
		}
	}
}

// Package value defines the values that all containers produce, and parses the numbers, timestamps and text in them.
package value

import (
	"encoding/binary"
	"encoding/json/jsontext"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"github.com/buger/jsonparser"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"
)

// Type identifies the representation in which a container produced a value.
type Type uint8

// The types of a Value.
const (
	TypeAbsent      Type = iota
	TypeText             // Unparsed text in any locale.
	TypeEscapedText      // The content of a JSON string with undecoded escape sequences.
	TypeNumber           // A locale-independent numeric literal such as 1.5e-7.
	TypeInteger          // An integer, stored in Int.
	TypeInstant          // Unix microseconds, stored in Int.
	TypeLocalTime        // Like TypeInstant, but a local time with an unknown time zone.
	TypeJSON             // A valid object or array.
)

// Value is one cell or JSON value. Its text may point into a reader's buffer.
type Value struct {
	Text string
	Int  int64
	Type Type
}

// FromString returns text as a Value, which is absent if text is empty.
func FromString(text string) Value {
	if text == "" {
		return Value{}
	}
	return Value{Text: text, Type: TypeText}
}

// FromInt returns n as a Value.
func FromInt(n int64) Value { return Value{Int: n, Type: TypeInteger} }

// IsPresent reports whether v is neither blank nor one of NullLiterals.
func (v Value) IsPresent() bool {
	return v.Type > TypeText || v.Text != "" && (!canStartNull[v.Text[0]] || !isNullLiteral(v.Text))
}

// canStartNull marks the bytes that can start a null literal, so that most text skips isNullLiteral.
var canStartNull = func() (table [256]bool) {
	for character := range table {
		table[character] = character <= ' ' || character >= utf8.RuneSelf ||
			strings.IndexByte(`nNu\#<-`, byte(character)) >= 0
	}
	return table
}()

// NullLiterals are the strings that represent a missing value.
var NullLiterals = []string{
	"",
	"null",
	"NULL",
	"Null",
	"None",
	"undefined",
	`\N`,
	"NaN",
	"nan",
	"N/A",
	"n/a",
	"#N/A",
	"<NA>",
	"-",
	"--",
}

func isNullLiteral(text string) bool {
	text = strings.TrimSpace(text)
	return len(text) <= len("undefined") && slices.Contains(NullLiterals, text)
}

// MaxTextBytes far exceeds the length limit of every field.
const MaxTextBytes = 64 << 10

// String returns v as trimmed, NFC-normalized UTF-8, or "" if v is not present. Text longer than MaxTextBytes is
// truncated instead of decoded, since decoding would copy it several times. The result still exceeds MaxTextBytes, so
// its field is rejected.
func (v Value) String() string {
	text := v.Text
	switch {
	case len(text) > MaxTextBytes:
		return text[:MaxTextBytes+1]
	case v.Type == TypeEscapedText:
		text = unescapeText(text)
	case v.Type >= TypeInteger && v.Type <= TypeLocalTime:
		return strconv.FormatInt(v.Int, 10)
	}
	text = CleanText(text)
	if text == "" || canStartNull[text[0]] && isNullLiteral(text) {
		return ""
	}
	return text
}

// unescapeText decodes the escape sequences in the content of a JSON string.
func unescapeText(text string) string {
	// jsonparser retains invalid UTF-8 for CleanText to decode, but rejects a lone surrogate.
	decoded, err := jsonparser.Unescape(viewAsBytes(text), nil)
	if err != nil {
		decoded, _ = jsontext.AppendUnquote(nil, `"`+text+`"`) // It replaces what it reports with U+FFFD.
	}
	return ViewAsString(decoded)
}

// MatchesAny reports whether v equals any of candidates, ignoring case.
func (v Value) MatchesAny(candidates ...string) bool {
	text := v.String()
	for _, candidate := range candidates {
		if strings.EqualFold(text, candidate) {
			return true
		}
	}
	return false
}

// ParseBool parses v as a Boolean. ok is false if v is not a recognized Boolean literal.
func (v Value) ParseBool() (isTrue, ok bool) {
	if v.MatchesAny("true", "1", "yes", "t", "y", "1.0", "pass", "passed") {
		return true, true
	}
	return false, v.MatchesAny("false", "0", "no", "f", "n", "0.0", "fail", "failed")
}

// IsTrue reports whether v parses as true.
func (v Value) IsTrue() bool {
	isTrue, _ := v.ParseBool()
	return isTrue
}

// Clone returns a copy of v that does not reference the reader's buffer.
func (v Value) Clone() Value {
	v.Text = strings.Clone(v.Text)
	return v
}

// FormatForError formats v for an error message. It quotes v only if it resembles a number or a date, because a
// misaligned column could contain a prompt.
func (v Value) FormatForError() string {
	text := v.String()
	letterCount := 0
	for _, character := range text {
		if unicode.IsLetter(character) {
			letterCount++
		}
	}
	if len(text) > 40 || letterCount > 5 || !strings.ContainsAny(text, "0123456789") {
		return "value"
	}
	return strconv.Quote(text)
}

// CleanText trims text and converts it to NFC-normalized UTF-8. Invalid UTF-8 is decoded as Windows-1252. Detecting
// the encoding per value avoids lookahead in the stream.
func CleanText(text string) string {
	if !isASCII(viewAsBytes(text)) {
		return trimPadding(ConvertToUTF8(text))
	}
	if text == "" || text[0] > ' ' && text[len(text)-1] > ' ' {
		return text
	}
	return trimPadding(text)
}

var ansiColorPattern = regexp.MustCompile("\x1b\\[[0-9;]*m")

// trimPadding trims whitespace and the NUL padding of fixed-width exports, and removes ANSI color codes.
func trimPadding(text string) string {
	if strings.IndexByte(text, 0x1b) >= 0 {
		text = ansiColorPattern.ReplaceAllString(text, "")
	}
	return strings.TrimFunc(text, func(character rune) bool { return character == 0 || unicode.IsSpace(character) })
}

// NormalizeKeyword normalizes an enumeration value: it converts full-width characters and strips trailing punctuation.
// Do not use it for IDs.
func NormalizeKeyword(text string) string {
	if !isASCII(viewAsBytes(text)) {
		text = norm.NFKC.String(text)
	}
	for text != "" && (text[len(text)-1] == '.' || text[len(text)-1] == ',' || text[len(text)-1] == ';') {
		text = text[:len(text)-1]
	}
	return text
}

func isASCII(data []byte) bool {
	var combinedBits uint64
	for ; len(data) >= 8; data = data[8:] {
		combinedBits |= binary.LittleEndian.Uint64(data)
	}
	for _, character := range data {
		combinedBits |= uint64(character)
	}
	return combinedBits&0x8080808080808080 == 0
}

// ConvertToUTF8 is like CleanText, but does not trim.
func ConvertToUTF8(text string) string {
	if !utf8.ValidString(text) {
		text, _ = charmap.Windows1252.NewDecoder().String(text) // Decoding cannot fail: every byte has a mapping.
	}
	return norm.NFC.String(text)
}

// ViewAsString returns data as a string without copying it.
func ViewAsString(data []byte) string { return unsafe.String(unsafe.SliceData(data), len(data)) }

func viewAsBytes(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }

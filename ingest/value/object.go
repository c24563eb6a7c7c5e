package value

import (
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/buger/jsonparser"
)

// Member is a named value: a table cell with its column name, or a JSON key and value.
type Member struct {
	Name string
	Value
}

// maxNameBytes exceeds the length of every field name and every valid tag name.
const maxNameBytes = 1024

// TruncateName limits a key or column name to maxNameBytes, since names are matched against patterns and quoted in
// messages.
func TruncateName(name string) string { return name[:min(len(name), maxNameBytes)] }

// Object is a row of a table or a JSON object. The zero Object is empty.
type Object struct {
	Members []Member
	arena   *Arena
}

// Arena stores the members of one row and of its nested objects, so that parsing a row does not allocate.
type Arena struct {
	members []Member
	// hasOverflowed is true once an object was parsed as empty because it exceeded the key limit.
	hasOverflowed bool
}

// Reset invalidates every Object parsed by the arena.
func (a *Arena) Reset() {
	a.members = a.members[:0]
	a.hasOverflowed = false
}

// NewObject returns an Object with the given members, whose nested objects are stored in the arena.
func (a *Arena) NewObject(members []Member) Object { return Object{Members: members, arena: a} }

const (
	// MaxKeys limits the keys, and therefore the memory, of one object.
	MaxKeys = 100_000
	// maxArenaKeys limits the total keys in the simultaneously open objects of one row.
	maxArenaKeys = 3 * MaxKeys
)

var (
	errSyntax = errors.New("invalid JSON")
	// ErrTooManyKeys is the rejection reason for a row with a nested object that exceeds the key limit.
	ErrTooManyKeys = fmt.Errorf(
		"has more than the limit of %d keys in one nested object, or %d in all: remove the unused keys",
		MaxKeys,
		maxArenaKeys,
	)
)

// TakeOverflowError returns ErrTooManyKeys if an object in o's row has exceeded the key limit since the last call.
// That object's values are missing, so the row must be rejected.
func (o Object) TakeOverflowError() error {
	if o.arena == nil || !o.arena.hasOverflowed {
		return nil
	}
	o.arena.hasOverflowed = false
	return ErrTooManyKeys
}

// ParseObject parses text as a JSON object and reports whether it is valid.
func (a *Arena) ParseObject(text string) (Object, bool) { return a.parseObject(text, false) }

// ParseValidatedObject is like ParseObject for text whose syntax is already validated.
func (a *Arena) ParseValidatedObject(text string) (Object, bool) { return a.parseObject(text, true) }

// parseObject uses jsonparser because jsontext costs 40% more CPU time in BenchmarkReadUsage/jsonl. jsonparser checks
// only the top-level syntax, so unless isValidated is true, the values that it skips are checked with IsValidJSON.
func (a *Arena) parseObject(text string, isValidated bool) (Object, bool) {
	hasEscapes := strings.IndexByte(text, '\\') >= 0
	if hasEscapes && !isValidated {
		isValidated = IsValidJSON(text)
		if !isValidated {
			return Object{}, false
		}
	}
	startIndex := len(a.members)
	endOffset := 0
	limit := min(startIndex+MaxKeys, maxArenaKeys)
	err := jsonparser.ObjectEach(
		viewAsBytes(text),
		func(key, rawValue []byte, valueType jsonparser.ValueType, offset int) error {
			endOffset = offset
			// Filling the member in place is much faster than appending a copy.
			n := len(a.members)
			if n == limit {
				a.hasOverflowed = true
				return ErrTooManyKeys
			}
			if n == cap(a.members) {
				a.members = slices.Grow(a.members, n+1) // Doubling produces less garbage than append's growth factor.
			}
			a.members = a.members[:n+1]
			member := &a.members[n]
			member.Name = TruncateName(ViewAsString(key))
			member.Text = ViewAsString(rawValue)
			switch valueType {
			case jsonparser.String:
				member.Type = TypeText
				if hasEscapes && strings.IndexByte(member.Text, '\\') >= 0 {
					member.Type = TypeEscapedText
				}
				return nil
			case jsonparser.Null:
				member.Value = Value{}
				return nil
			case jsonparser.Boolean:
				member.Type = TypeText
				return nil
			case jsonparser.Number:
				if n, ok := parseDigits(member.Text); ok && (member.Text[0] != '0' || len(member.Text) == 1) {
					member.Type = TypeInteger
					member.Int = n
					return nil
				}
				member.Type = TypeNumber
			default:
				member.Type = TypeJSON
			}
			if !isValidated && !IsValidJSON(member.Text) {
				return errSyntax
			}
			return nil
		},
	)
	if err != nil || !isValidated && strings.TrimSpace(text[endOffset:]) != "}" && !IsValidJSON(text) {
		a.members = a.members[:startIndex]
		return Object{arena: a}, false
	}
	return Object{Members: a.members[startIndex:len(a.members):len(a.members)], arena: a}, true
}

// LenientJSONOptions accepts duplicate names and invalid UTF-8, which loggers commonly write. CleanText repairs the
// encoding.
var LenientJSONOptions = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

// IsValidJSON reports whether text is exactly one valid JSON value.
func IsValidJSON(text string) bool {
	return jsontext.Value(viewAsBytes(text)).IsValid(LenientJSONOptions...)
}

// IsEmpty reports whether o has no members.
func (o Object) IsEmpty() bool { return len(o.Members) == 0 }

// HasKey reports whether o has a member called name, even if its value is absent.
func (o Object) HasKey(name string) bool {
	for i := range o.Members {
		if IsSameName(o.Members[i].Name, name) {
			return true
		}
	}
	return false
}

// HasValue reports whether any of paths has a value.
func (o Object) HasValue(paths ...string) bool { return o.GetValue(paths...).Type != TypeAbsent }

// GetValue returns the value at the first of paths that has one. A path is a name, or a dot-separated sequence of
// names and array indexes.
func (o Object) GetValue(paths ...string) Value {
	for _, path := range paths {
		if value := o.lookUpPath(path); value.Type != TypeAbsent {
			return value
		}
	}
	return Value{}
}

func (o Object) lookUpPath(path string) Value {
	for i := range o.Members {
		if member := &o.Members[i]; IsSameName(member.Name, path) && member.IsPresent() {
			return member.Value
		}
	}
	firstSegment, remainingPath, isNested := strings.Cut(path, ".")
	if !isNested {
		return Value{}
	}
	value := o.lookUpPath(firstSegment)
	if !value.IsObject() && !value.IsArray() {
		return Value{}
	}
	// A Value references the row's text, so it stays valid after the intermediate objects are released.
	memberCount := len(o.arena.members)
	value = o.lookUpNestedPath(value, remainingPath)
	o.arena.members = o.arena.members[:memberCount]
	return value
}

// lookUpNestedPath returns the value at path inside an object or array value.
func (o Object) lookUpNestedPath(value Value, path string) Value {
	firstSegment, remainingPath, hasRemainingPath := strings.Cut(path, ".")
	itemIndex, isIndex := parseDigits(firstSegment)
	if !isIndex {
		return o.OpenObject(value).lookUpPath(path)
	}
	for item := range value.IterateItems {
		itemIndex--
		if itemIndex >= 0 {
			continue
		}
		if hasRemainingPath {
			return o.OpenObject(item).lookUpPath(remainingPath)
		}
		return item
	}
	return Value{}
}

// GetObject returns the object at the first of paths that has a value.
func (o Object) GetObject(paths ...string) Object { return o.OpenObject(o.GetValue(paths...)) }

// OpenObject parses a value that contains a JSON object, either directly or encoded in a string. The result has the
// same lifetime as o.
func (o Object) OpenObject(value Value) Object {
	text := value.getJSONText('{')
	if text == "" {
		return Object{arena: o.arena}
	}
	nestedObject, _ := o.arena.parseObject(text, value.Type == TypeJSON)
	return nestedObject
}

// VisitObject is like OpenObject, but the object is valid only during the call to visit.
func (o Object) VisitObject(value Value, visit func(Object)) {
	memberCount := len(o.arena.members)
	visit(o.OpenObject(value))
	o.arena.members = o.arena.members[:memberCount]
}

// IterateObjects iterates over the objects in the array at the first of paths that has a value. Each object is valid
// until the next iteration.
func (o Object) IterateObjects(paths ...string) func(yield func(Object) bool) {
	return func(yield func(Object) bool) {
		for item := range o.GetValue(paths...).IterateItems {
			memberCount := len(o.arena.members)
			shouldContinue := yield(o.OpenObject(item))
			o.arena.members = o.arena.members[:memberCount]
			if !shouldContinue {
				return
			}
		}
	}
}

// WithMembers returns an Object with the given members and the same lifetime as o.
func (o Object) WithMembers(members []Member) Object { return Object{Members: members, arena: o.arena} }

// IsArray reports whether v contains a JSON array.
func (v Value) IsArray() bool { return v.hasOpeningBracket('[') }

// IsObject reports whether v contains a JSON object.
func (v Value) IsObject() bool { return v.hasOpeningBracket('{') }

// IterateItems iterates over the elements of the JSON array in v.
func (v Value) IterateItems(yield func(Value) bool) {
	text := v.getJSONText('[')
	if text == "" || v.Type != TypeJSON && !IsValidJSON(text) {
		return
	}
	// jsonparser.ArrayEach cannot stop early. Each iteration skips the bracket or comma at text[0].
	for text != "" && text[0] != ']' {
		rawValue, valueType, endOffset, err := jsonparser.Get(viewAsBytes(text[1:]))
		if err != nil || !yield(newArrayItem(ViewAsString(rawValue), valueType)) {
			return
		}
		text = strings.TrimLeft(text[1+endOffset:], " \t\r\n")
	}
}

func newArrayItem(text string, valueType jsonparser.ValueType) Value {
	switch valueType {
	case jsonparser.Object, jsonparser.Array:
		return Value{Text: text, Type: TypeJSON}
	case jsonparser.Number:
		return Value{Text: text, Type: TypeNumber}
	case jsonparser.Null:
		return Value{}
	}
	return FromString(unescapeText(text))
}

func (v Value) hasOpeningBracket(bracket byte) bool {
	text := strings.TrimLeft(v.Text, " ")
	return text != "" && text[0] == bracket
}

func (v Value) getJSONText(bracket byte) string {
	if !v.hasOpeningBracket(bracket) {
		return ""
	}
	if v.Type == TypeEscapedText {
		return CleanText(unescapeText(v.Text))
	}
	return strings.TrimLeft(v.Text, " ")
}

// caseFoldTable maps ASCII letters to lower case, and maps the ASCII characters that name comparison ignores to 0.
var caseFoldTable = func() (table [256]byte) {
	for character := range table {
		switch {
		case character >= 'A' && character <= 'Z':
			table[character] = byte(character) + 'a' - 'A'
		case character >= 'a' && character <= 'z', character >= '0' && character <= '9', character >= 0x80:
			table[character] = byte(character)
		}
	}
	return table
}()

// IsSameName compares names ignoring case, whitespace and punctuation, so start_time, startTime and "Start Time" are
// equal.
func IsSameName(a, b string) bool {
	for i, j := 0, 0; ; i, j = i+1, j+1 {
		for i < len(a) && caseFoldTable[a[i]] == 0 {
			i++
		}
		for j < len(b) && caseFoldTable[b[j]] == 0 {
			j++
		}
		if i == len(a) || j == len(b) {
			return i == len(a) && j == len(b)
		}
		if caseFoldTable[a[i]] != caseFoldTable[b[j]] {
			return false
		}
	}
}

// NormalizeName returns the canonical form shared by all names that IsSameName considers equal.
func NormalizeName(name string) string {
	key := make([]byte, 0, 64)
	for i := range len(name) {
		if character := caseFoldTable[name[i]]; character != 0 {
			key = append(key, character)
		}
	}
	return string(key)
}

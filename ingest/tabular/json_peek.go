package tabular

import (
	"bytes"
	"encoding/json/jsontext"

	"github.com/buger/jsonparser"

	"tokenmargin/ingest/value"
)

// maxPeekDepth is the number of nested objects whose keys PeekFirstRecord returns.
const maxPeekDepth = 4

// Key describes one member of a JSON object, for kind detection.
type Key struct {
	Name string
	// Text is the value if it is a string.
	Text    string
	IsArray bool
	// Children are the keys of the value if it is an object, or of its first element if it is an array.
	Children []Key
}

// getFirstRecordText returns Head from its first opening brace.
func (f *File) getFirstRecordText() []byte {
	if offset := bytes.IndexByte(f.Head, '{'); offset >= 0 {
		return f.Head[offset:]
	}
	return nil
}

// HasFirstRecordKey reports whether the first record of a JSON file has the top-level key name. It does not allocate.
func (f *File) HasFirstRecordKey(name string) bool {
	_, _, _, err := jsonparser.Get(f.getFirstRecordText(), name)
	return err == nil
}

// PeekFirstRecord returns the keys of the first record of a JSON file, up to the end of Head or the first syntax error.
func (f *File) PeekFirstRecord() []Key {
	if f.firstRecordKeys == nil {
		f.firstRecordKeys = peekKeys(f.getFirstRecordText(), maxPeekDepth)
	}
	return f.firstRecordKeys
}

// peekKeys returns the keys of the possibly truncated object at the start of text.
func peekKeys(text []byte, depth int) []Key {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), value.LenientJSONOptions...)
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return nil
	}
	var keys []Key
	for decoder.PeekKind() == '"' {
		name, err := decoder.ReadToken()
		if err != nil {
			break
		}
		key := Key{Name: name.String()}
		kind := decoder.PeekKind()
		key.IsArray = kind == '['
		if depth > 0 && (kind == '{' || key.IsArray) {
			valueText := bytes.TrimLeft(decoder.UnreadBuffer(), ": \t\r\n")
			key.Children = peekKeys(bytes.TrimPrefix(valueText, []byte("[")), depth-1)
		}
		rawValue, err := decoder.ReadValue()
		if err == nil && kind == '"' {
			unquoted, _ := jsontext.AppendUnquote(nil, rawValue) // It replaces invalid UTF-8.
			key.Text = string(unquoted)
		}
		keys = append(keys, key)
		if err != nil {
			break
		}
	}
	return keys
}

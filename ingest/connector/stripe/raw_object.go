package stripe

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"

	"tokenmargin/ingest/value"
)

// rawObject is a downloaded object with its JSON text, which is written to the output unmodified.
type rawObject struct {
	value.Object
	text string
}

// parseRawObject parses valid JSON. If text is not an object, the result has no members.
func parseRawObject(text string) rawObject {
	object, _ := new(value.Arena).ParseValidatedObject(text)
	return rawObject{Object: object, text: text}
}

// getString returns the string at path, or "" if the value is missing or is an expanded object.
func getString(object value.Object, path string) string {
	fieldValue := object.GetValue(path)
	if fieldValue.Type == value.TypeJSON {
		return ""
	}
	return fieldValue.String()
}

// replaceMember returns a copy of o in which the top-level key name has the value replacementJSON.
func (o rawObject) replaceMember(name, replacementJSON string) (rawObject, error) {
	decoder := jsontext.NewDecoder(strings.NewReader(o.text), value.LenientJSONOptions...)
	_, err := decoder.ReadToken()
	for err == nil {
		var key jsontext.Token
		key, err = decoder.ReadToken()
		if err != nil {
			break
		}
		isMatch := key.String() == name
		var oldValue jsontext.Value
		oldValue, err = decoder.ReadValue()
		if err == nil && isMatch {
			endOffset := int(decoder.InputOffset())
			return parseRawObject(o.text[:endOffset-len(oldValue)] + replacementJSON + o.text[endOffset:]), nil
		}
	}
	return rawObject{}, fmt.Errorf("replace the key %q of a Stripe object: %w", name, err)
}

package manifest

import (
	jsonv1 "encoding/json"
	"encoding/json/v2"
)

// storedEncoding is part of the storage format. Stored values rely on these version 1 rules: omitempty omits 0 and
// false, a nil slice or map is null, map keys are sorted, names match case-insensitively, a time.Duration is a number,
// and invalid UTF-8 is replaced rather than rejected.
var storedEncoding = jsonv1.DefaultOptionsV1()

// EncodeValue returns the stored form of value.
func EncodeValue(value any) ([]byte, error) { return json.Marshal(value, storedEncoding) }

// DecodeValue is the inverse of EncodeValue.
func DecodeValue(encoded []byte, value any) error {
	return json.Unmarshal(encoded, value, storedEncoding)
}

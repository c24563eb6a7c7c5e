package usage

import (
	"regexp"
	"strings"
	"time"
)

const (
	// SameCallWindow is the maximum time after a call's earliest record within which another record with the same id
	// belongs to that call. It does not apply to response ids.
	SameCallWindow = 10 * time.Minute
	// MaxClockSkew is the maximum timestamp difference between records of one response id that is not a conflict. It
	// is below the smallest common time zone difference.
	MaxClockSkew = 25 * time.Minute
)

// ResponseIDPrefixes are the prefixes of providers' response ids.
var ResponseIDPrefixes = []string{"chatcmpl-", "msg_", "resp_", "gen-"}

// IsResponseID reports whether id has the length and the prefix of a provider's response id.
func IsResponseID(id string) bool {
	if len(id) < UniqueIDLength {
		return false
	}
	for _, prefix := range ResponseIDPrefixes {
		if strings.HasPrefix(id, prefix) {
			return true
		}
	}
	return false
}

// IsNilID reports whether id is a placeholder such as the nil UUID: at least
// UniqueIDLength bytes, all of them zeros and dashes.
func IsNilID(id string) bool {
	return len(id) >= UniqueIDLength && strings.TrimLeft(id, "0-") == ""
}

// ModelAffixPattern matches the vendor prefix, date suffix and -latest of a lower-case model name. It has the same
// semantics in Go, DuckDB and Trino.
const ModelAffixPattern = `^.*/|^([a-z]+\.){1,2}|[-@]\d{4}-?\d\d-?\d\d.*$|-latest$`

var (
	modelAffixRegexp = regexp.MustCompile(ModelAffixPattern)
	datedModelRegexp = regexp.MustCompile(`[-@]\d{4}-?\d\d-?\d\d`)
)

// GetModelFamily returns the normalised name of model: lower case, without matches of ModelAffixPattern, and with dots
// replaced by dashes.
func GetModelFamily(model string) string {
	name := modelAffixRegexp.ReplaceAllString(strings.ToLower(model), "")
	return strings.ReplaceAll(name, ".", "-")
}

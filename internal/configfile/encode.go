package configfile

import (
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"
)

// Encode serializes a struct as YAML that Decode can parse. The YAML library's encoder is not used because it omits a
// pointer to 0, which is a meaningful value here (an overhead of 0%).
func Encode(value any) ([]byte, error) {
	structValue := reflect.Indirect(reflect.ValueOf(value))
	if structValue.Kind() != reflect.Struct {
		return nil, fmt.Errorf("configfile: cannot encode %T", value)
	}
	lines := encodeStruct(structValue)
	if len(lines) == 0 {
		lines = []string{"{}"}
	}
	return []byte(strings.Join(lines, "\n") + "\n"), nil
}

func encodeStruct(structValue reflect.Value) (lines []string) {
	for field := range structValue.Type().Fields() {
		name, tagOptions, _ := strings.Cut(field.Tag.Get("json"), ",")
		value := structValue.FieldByIndex(field.Index)
		if name == "" || tagOptions != "" && value.IsZero() {
			continue
		}
		if fieldLines, isNested := encodeValue(value); !isNested {
			lines = append(lines, name+": "+fieldLines[0])
		} else if len(fieldLines) > 0 {
			lines = append(append(lines, name+":"), indentLines(fieldLines, "  ")...)
		}
	}
	return lines
}

// encodeValue returns one line for a scalar, and zero or more lines for a struct or slice.
func encodeValue(value reflect.Value) (lines []string, isNested bool) {
	value = reflect.Indirect(value)
	if !value.IsValid() {
		return nil, true
	}
	switch _, isScalar := reflect.TypeAssert[fmt.Stringer](value); {
	case isScalar:
	case value.Kind() == reflect.String:
		return []string{quoteScalar(value.String())}, false
	case value.Kind() == reflect.Struct:
		return encodeStruct(value), true
	case value.Kind() == reflect.Slice:
		for i := range value.Len() {
			itemLines, _ := encodeValue(value.Index(i))
			if len(itemLines) == 0 {
				itemLines = []string{"{}"}
			}
			lines = append(lines, indentLines(itemLines, "- ")...)
		}
		return lines, true
	}
	return []string{fmt.Sprint(value.Interface())}, false
}

func indentLines(lines []string, prefix string) []string {
	for i := range lines {
		lines[i] = prefix + lines[i]
		prefix = "  "
	}
	return lines
}

var (
	plainScalarPattern = regexp.MustCompile(`^\pL([\w\pL ./-]*[\w\pL])?$`)
	yamlKeywordPattern = regexp.MustCompile(`(?i)^(null|true|false|yes|no|on|off|y|n)$`)
)

func quoteScalar(text string) string {
	if plainScalarPattern.MatchString(text) && !yamlKeywordPattern.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

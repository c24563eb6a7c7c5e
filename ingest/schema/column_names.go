package schema

import (
	"fmt"
	"slices"
	"strings"

	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
)

// ColumnNames is a file's header, or the keys of its first record.
type ColumnNames []string

// HasAny reports whether names contains any of candidates, compared with IsSameName.
func (names ColumnNames) HasAny(candidates ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		return slices.ContainsFunc(candidates, func(candidate string) bool { return value.IsSameName(name, candidate) })
	})
}

// HasModelColumn reports whether names contains a model column.
func (names ColumnNames) HasModelColumn() bool {
	return names.HasAny("model", "model_name", "modelVersion", "model_permaslug")
}

// maxRecordKeys limits the names that ListRecordKeys takes from one object.
const maxRecordKeys = 500

// ListRecordKeys returns the names of keys and, up to depth levels, those of the first record in each envelope. For a
// Stripe object it adds the name "object TYPE".
func ListRecordKeys(keys []tabular.Key, depth int) (names []string) {
	for _, key := range keys {
		names = append(names, key.Name)
		isKeyedByType := key.Name != "" && !key.IsArray &&
			slices.ContainsFunc(key.Children, func(child tabular.Key) bool {
				return child.Name == "object" && child.Text == key.Name
			})
		if key.Name == "object" {
			names = append(names, "object "+key.Text)
		} else if isKeyedByType {
			names = append(names, "object "+key.Name)
		}
		if depth > 0 && key.IsArray && slices.Contains(allEnvelopeKeys, key.Name) {
			names = append(names, ListRecordKeys(key.Children, depth-1)...)
		}
		if len(names) >= maxRecordKeys {
			break
		}
	}
	return names
}

// FormatColumnList formats columns for an error message, after prefix. It returns "" if there are none.
func FormatColumnList(columns []string, prefix string) string {
	const maxListedColumns = 40
	switch {
	case len(columns) == 0:
		return ""
	case len(columns) > maxListedColumns:
		columns = append(columns[:maxListedColumns:maxListedColumns], "…")
	}
	names := make([]string, len(columns))
	for i, name := range columns {
		names[i] = fmt.Sprintf("%.60s", name) // Truncate, since these are data values if the file has no header.
	}
	return prefix + "the columns found are: " + strings.Join(names, ", ")
}

// AppendUnique appends the non-empty items that list does not contain.
func AppendUnique(list []string, items ...string) []string {
	for _, item := range items {
		if item != "" && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// MaxColumns limits the column names that are tracked for one input.
const MaxColumns = 300

// NativeFormat is the Format of a file whose fields are matched by column name.
const NativeFormat = "tokenmargin"

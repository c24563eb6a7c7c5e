package config

import (
	"encoding"
	"encoding/gob"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// listGobFieldPaths returns the path of each field that gob encodes for a type.
func listGobFieldPaths(path string, t reflect.Type) (paths []string) {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Array || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || t.Implements(reflect.TypeFor[gob.GobEncoder]()) ||
		t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()) {
		return []string{path}
	}
	for field := range t.Fields() {
		if field.IsExported() {
			paths = append(paths, listGobFieldPaths(path+"."+field.Name, field.Type)...)
		}
	}
	return paths
}

func TestClosedMonthGobFieldNamesAreStable(t *testing.T) {
	text, err := os.ReadFile("testdata/closed_fields.txt")
	if err != nil {
		t.Fatal(err)
	}
	expectedPaths := strings.Fields(string(text))
	actualPaths := listGobFieldPaths("book", reflect.TypeFor[ClosedMonthData]())
	for _, path := range expectedPaths {
		if !slices.Contains(actualPaths, path) {
			t.Errorf("%s is gone, so months that are closed would lose it: keep the name", path)
		}
	}
	for _, path := range actualPaths {
		// New pricing.Plan fields are allowed: closed months depend only on the plan fields already listed.
		if !slices.Contains(expectedPaths, path) && !strings.HasPrefix(path, "book.Spans.Plan.") {
			t.Errorf("%s is new: add it to testdata/closed_fields.txt", path)
		}
	}
}

package web

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"tokenmargin/internal/auth"
)

// Generated clients name their types after the components, so moving or renaming a Go type must not change them.
func TestOpenAPIComponentNamesEqualReleasedNames(t *testing.T) {
	client := newTestServer(t).newClientWithRole(t, auth.Viewer)
	var document struct {
		Components struct{ Schemas map[string]json.RawMessage }
	}
	response := client.requireStatus(200, "GET /api/v1/openapi.json", "")
	if err := json.Unmarshal([]byte(response.body), &document); err != nil {
		t.Fatal(err)
	}
	const namesPath = "testdata/openapi_component_names.txt"
	releasedNames := strings.Fields(string(must(os.ReadFile(namesPath))))
	for _, name := range releasedNames {
		if _, found := document.Components.Schemas[name]; !found {
			t.Errorf("released component %s is missing; if its Go type moved, add it to publishedNameByType", name)
		}
	}
	for name := range document.Components.Schemas {
		if !slices.Contains(releasedNames, name) {
			t.Errorf("component %s is not in %s; add it there only if its Go type is new", name, namesPath)
		}
	}
}

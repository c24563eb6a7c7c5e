package simulate_test

import (
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/app"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store"
)

const usageHeader = "timestamp,customer_id,model,uncached_input_tokens,output_tokens\n"

// openWorkspace returns a workspace that has imported contentByFileName.
func openWorkspace(t testing.TB, contentByFileName map[string]string) *app.Workspace {
	t.Helper()
	workspace, err := app.Open(t.Context(), t.TempDir(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { workspace.Close() })
	for fileName, content := range contentByFileName {
		results, err := workspace.Importer.ImportFiles(
			t.Context(),
			fileName,
			strings.NewReader(content),
			app.ImportOptions{},
		)
		if err != nil {
			t.Fatal(err)
		}
		if results[0].Problems != nil {
			t.Fatal(results[0].Problems)
		}
	}
	return workspace
}

func runScenario(t testing.TB, workspace *app.Workspace, scenarioYAML string) *simulate.Result {
	t.Helper()
	var scenario simulate.Scenario
	if err := configfile.Decode([]byte(scenarioYAML), &scenario); err != nil {
		t.Fatal(err)
	}
	result, err := workspace.Simulator.RunScenario(t.Context(), analytics.UnrestrictedFilter, &scenario)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func assertAmount(t *testing.T, name string, actual money.Optional, expected string) {
	t.Helper()
	if actual != money.NewOptional(money.MustParse(expected)) {
		t.Errorf("%s = %v, expected %s", name, actual, expected)
	}
}

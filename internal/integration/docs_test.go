package integration

import (
	"os"
	"regexp"
	"testing"

	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/pricing"
)

func TestDocumentationYAMLExamplesAreValid(t *testing.T) {
	for page, newDocument := range map[string]func() configfile.Validator{
		"plans.md":       func() configfile.Validator { return &pricing.PlansFile{} },
		"cogs.md":        func() configfile.Validator { return &billing.CostConfig{} },
		"levers.md":      func() configfile.Validator { return &simulate.Scenario{} },
		"pricing-lab.md": func() configfile.Validator { return &simulate.Scenario{} },
	} {
		text, err := os.ReadFile("../../docs/" + page)
		examples := regexp.MustCompile("(?s)```yaml(.*?)```").FindAllSubmatch(text, -1)
		if len(examples) == 0 {
			t.Fatalf("%s has no example: %v", page, err)
		}
		for i, example := range examples {
			if err := configfile.DecodeAndValidate(example[1], newDocument()); err != nil {
				t.Errorf("%s, example %d: %v", page, i+1, err)
			}
		}
	}
}

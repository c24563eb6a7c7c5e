package ingest_test

import (
	"reflect"
	"strings"
	"testing"

	"tokenmargin/analytics/simulate"
	"tokenmargin/ingest"
)

func TestEachScenarioKeyIsDetectedAsScenario(t *testing.T) {
	for field := range reflect.TypeFor[simulate.Scenario]().Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key == "" || key == "name" {
			continue
		}
		var kind ingest.Kind
		err := ingest.VisitInputs(
			t.Context(),
			"idea.yaml",
			strings.NewReader("name: Idea\n"+key+":\n"),
			ingest.Options{},
			func(input *ingest.Input) error {
				kind = input.Kind
				return nil
			},
		)
		if err != nil || kind != ingest.KindScenario {
			t.Errorf("a file with %s is detected as %q: %v", key, kind, err)
		}
	}
}

func TestBillWithoutChargesIsSkippable(t *testing.T) {
	const text = "date,provider,type,amount\n2026-03-01,openai,tax,5\n"
	_, err := readAsKind(t, ingest.KindBill, text, ingest.Options{}, (*ingest.Input).ReadBill)
	assertUserError(t, err, "input: ")
	if reason, _ := ingest.GetSkipReason(err); reason != "it holds no charges" {
		t.Errorf("skip reason is %q, expected one for the error %v", reason, err)
	}
}

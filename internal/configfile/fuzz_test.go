package configfile_test

import (
	"encoding/json"
	"net/url"
	"testing"

	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/usererror"
)

// assertRoundTrip asserts that a valid scenario is unchanged by Encode followed by Decode, and that a non-nil err is a
// user error.
func assertRoundTrip(t *testing.T, scenario *simulate.Scenario, err error) {
	if validationErr := scenario.Validate(); err != nil || validationErr != nil {
		if err != nil && !usererror.IsUserError(err) {
			t.Fatalf("not the user's problem: %v", err)
		}
		return
	}
	text, err := configfile.Encode(scenario)
	var roundTripped simulate.Scenario
	if err == nil {
		err = configfile.Decode(text, &roundTripped)
	}
	expectedJSON, _ := json.Marshal(scenario)
	if actualJSON, _ := json.Marshal(roundTripped); err != nil || string(expectedJSON) != string(actualJSON) {
		t.Fatalf("%s was written as\n%s\nand read as %s: %v", expectedJSON, text, actualJSON, err)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(
		"name: Cap\nplans:\n  - &p {name: pro, monthly_fee: $25, limit: {meter: cost, at: 15, action: block}}\n  - {<<: *p, name: max}\nmoves:\n  - {from: team, to: pro, customers: [a, 'b c']}\n",
	)
	f.Add(
		`{"plans":[{"name":"pro","usage":[{"meter":"tokens","included":"2M","price":8,"per":1e6}]}],"grandfather_before":"2026-03-01","exact":true}`,
	)
	f.Add(
		"%YAML 1.2\n---\nname: !!str |\n  two\n  lines\nretire: old\n? assume\n: {churn_percent: 5%}\n---\nusage_growth_percent: 19,99\n",
	)
	f.Fuzz(func(t *testing.T, text string) {
		var scenario simulate.Scenario
		assertRoundTrip(t, &scenario, configfile.Decode([]byte(text), &scenario))
	})
}

func FuzzDecodeForm(f *testing.F) {
	f.Add(
		"doc.name=Cap&doc.plans.0.name=pro&doc.plans.0.monthly_fee=25&doc.plans.10.name=max&doc.moves.0.from=a&doc.moves.0.to=b&doc.moves.0.customers[]=a,b",
	)
	f.Add("doc.plans=x&doc.plans.0.limit.at=%22&doc.exact=on&doc..=1&doc.retire[]=,")
	f.Fuzz(func(t *testing.T, query string) {
		form, _ := url.ParseQuery(query)
		var scenario simulate.Scenario
		assertRoundTrip(t, &scenario, configfile.DecodeForm(form, "doc", &scenario))
	})
}

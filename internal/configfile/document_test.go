package configfile_test

import (
	"encoding/json"
	"net/url"
	"strings"
	"testing"

	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/pricing"
)

func assertJSON(t *testing.T, value any, expected string) {
	t.Helper()
	if actual, err := json.Marshal(value); err != nil || string(actual) != expected {
		t.Errorf("actual  %s, %v\nexpected %s", actual, err, expected)
	}
}

func assertUserErrors(t *testing.T, err error, expected ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no problem, expected %q", expected)
	}
	actual := strings.Split(err.Error(), "\n")
	if len(actual) != len(expected) {
		t.Fatalf("actual %q, expected %q", actual, expected)
	}
	for i := range expected {
		if !strings.HasPrefix(actual[i], expected[i]) {
			t.Errorf("actual %q, expected %q", actual[i], expected[i])
		}
	}
}

func TestDecodeAndValidateReportsAllErrors(t *testing.T) {
	assertUserErrors(
		t,
		configfile.DecodeAndValidate([]byte(`plans:
  - name: pro
    montly_fee: 20
    seat_fee: lots
    effective_from: soon
    trial_days: 1.5
    usage:
      - {meter: words, price: -1, tiers: [{up_to: 10, price: 1}, {up_to: 5, price: 1}, {up_to: 20, price: 1}]}
    limit: {meter: credits, action: downshift}
  - name: Pro
    default: [yes]
`), &pricing.PlansFile{}),
		`line 3: "montly_fee" is not a key`,
		`line 4: seat_fee is "lots"`,
		`line 5: effective_from is "soon"`,
		`line 6: trial_days is "1.5"`,
		`line 11: default must be a single value`,
		`plan "pro", usage 1: meter is "words"`,
		`plan "pro", usage 1: price is -1`,
		`plan "pro", usage 1: it has both`,
		`plan "pro", usage 1, tier 2: up_to is 5`,
		`plan "pro", usage 1, tier 3: use above 20 has no price`,
		`plan "pro", limit: nothing says what uses up a credit`,
		`plan "pro", limit: it has no size`,
		`plan "pro", limit: a downshift needs`,
		`plan "Pro": it is defined twice`,
	)
	assertUserErrors(
		t,
		configfile.DecodeAndValidate(
			[]byte("usage_growth_percent: -101\nmoves: [{from: a, to: b, when: never}]\nretire: [b]"),
			&simulate.Scenario{},
		),
		"usage_growth_percent is -101",
		`move 1: when is "never"`,
		`retire: the customers of "b"`,
		`retire: a move leads to "b"`,
	)
}

func TestDecodeRejectsMalformedDocuments(t *testing.T) {
	for text, expected := range map[string]string{
		"":                       "the document is empty",
		"plans: [":               "the document is not valid YAML or JSON: line 1",
		"plans: *missing":        "line 1: plans refers to an anchor",
		"- pro":                  "line 1: the document must be a set of",
		strings.Repeat("[", 100): "the document nests",
		strings.Repeat(" ", configfile.MaxBytes+1): "the document has 1048577 bytes",
	} {
		assertUserErrors(t, configfile.DecodeAndValidate([]byte(text), &pricing.PlansFile{}), expected)
	}
}

func TestMeterNameIsCaseInsensitive(t *testing.T) {
	var plans pricing.PlansFile
	err := configfile.DecodeAndValidate(
		[]byte("plans: [{name: Pro Plus, usage: [{meter: Input\u00a0Tokens, price: 1}]}]"),
		&plans,
	)
	if err != nil {
		t.Fatal(err)
	}
	if plan := plans.Plans[0]; plan.Name != "Pro Plus" || plan.Usage[0].Meter != pricing.MeterInputTokens {
		t.Errorf("read the plan %q with the meter %q", plan.Name, plan.Usage[0].Meter)
	}
}

func TestDecodeParsesNumberFormats(t *testing.T) {
	for text, expected := range map[string]string{
		"0.123456789012345678": "0.123456789012345678",
		"$20":                  "20",
		"2_000_000":            "2000000",
		"2.5M":                 "2500000",
		"3e-6":                 "0.000003",
		`"1,000,000"`:          "1000000", `"19,99"`: "19.99", "010": "10",
		`"1,000"`: "", "0x10": "", ".inf": "", "1e99": "",
	} {
		var plan pricing.Plan
		err := configfile.Decode([]byte("monthly_fee: "+text), &plan)
		if (err != nil) != (expected == "") ||
			err == nil && plan.MonthlyFee.String() != expected {
			t.Errorf("%s is read as %s, %v; expected %q", text, plan.MonthlyFee, err, expected)
		}
	}
}

func TestExplicitKeysOverrideMergedKeys(t *testing.T) {
	var plans pricing.PlansFile
	err := configfile.DecodeAndValidate(
		[]byte("\uFEFFplans:\r\n  - &base {name: a, monthly_fee: 1, usage: [{meter: cost}]}\r\n"+
			"  - name: b\r\n    usage: [{meter: tokens}]\r\n    <<: *base\r\n"),
		&plans,
	)
	if err != nil {
		t.Fatal(err)
	}
	assertJSON(t, plans.Plans[1], `{"name":"b","monthly_fee":"1","usage":[{"meter":"tokens"}]}`)
}

func TestEncodeRoundTrip(t *testing.T) {
	for _, name := range []string{
		"pro",
		"null",
		"~",
		"true",
		"007",
		"1e3",
		"a: b",
		"# c",
		"[x]",
		"- y",
		"*z",
		`it's "so"`,
		"two\nlines",
		"Größe 😀",
		"<<",
		"? q",
		"2025-01-01",
	} {
		quotedName, _ := json.Marshal(name)
		expected := strings.ReplaceAll(
			`{"name":@,"plans":[{"name":@,"effective_from":"2025-03-01","default":true,"monthly_fee":"19.000000000000000001",`+
				`"usage":[{"meter":"tokens","models":[@],"per":1000,"tiers":[{"up_to":"5","price":"0"},{"price":"2"}]}],"limit":{"meter":"cost","at":"15"},`+
				`"guards":{"requests_per_day":3}}],"moves":[{"from":"a","to":"b","customers":[@]}],"grandfather_before":"2025-02-01",`+
				`"provider_prices":[{"model":"m","input":"0","output":"1"}],"overhead_percent":"0","assume":{"churn_percent":"5"},"exact":true}`,
			"@",
			string(quotedName),
		)
		var original, roundTripped simulate.Scenario
		if err := configfile.Decode([]byte(expected), &original); err != nil {
			t.Fatal(err)
		}
		text, err := configfile.Encode(original)
		if err == nil {
			err = configfile.Decode(text, &roundTripped)
		}
		if err != nil {
			t.Errorf("%q: %v\n%s", name, err, text)
			continue
		}
		assertJSON(t, roundTripped, expected)
	}
}

func TestDecodeFormBuildsNestedValues(t *testing.T) {
	var plans pricing.PlansFile
	err := configfile.DecodeForm(url.Values{
		"doc.plans.10.name":       {"later"},
		"doc.plans.2.name":        {`a "b": c`},
		"doc.plans.2.default":     {"on"},
		"doc.plans.2.monthly_fee": {" "},
		"doc.plans.2.limit.at":    {""}, "doc.plans.2.guards.blocked_models[]": {"x, y"}, "other": {"ignored"},
	}, "doc", &plans)
	if err != nil {
		t.Fatal(err)
	}
	assertJSON(
		t,
		plans,
		`{"plans":[{"name":"a \"b\": c","default":true,"guards":{"blocked_models":["x","y"]}},{"name":"later"}]}`,
	)
	assertUserErrors(t, configfile.DecodeForm(url.Values{
		"doc.plans.0.minimum":  {"x"},
		"doc.plans.0.seat_fee": {"y"},
	}, "doc", &plans), `minimum is "x"`, `seat_fee is "y"`)
}

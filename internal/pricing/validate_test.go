package pricing_test

import (
	"strings"
	"testing"

	"tokenmargin/internal/configfile"
	"tokenmargin/internal/pricing"
)

// assertValidationErrors checks that plans, a YAML list without its brackets, has one error for each of expected.
func assertValidationErrors(t *testing.T, plans string, expected ...string) {
	t.Helper()
	var file pricing.PlansFile
	err := configfile.DecodeAndValidate([]byte("plans: ["+plans+"]"), &file)
	if err == nil {
		t.Errorf("%s: no error, expected %q", plans, expected)
		return
	}
	messages := strings.Split(err.Error(), "\n")
	if len(messages) != len(expected) {
		t.Errorf("%s: errors = %q, expected %q", plans, messages, expected)
		return
	}
	for i, message := range messages {
		if !strings.Contains(message, expected[i]) {
			t.Errorf("%s: error = %q, expected it to contain %q", plans, message, expected[i])
		}
	}
}

func TestValidateRejectsInvalidTerms(t *testing.T) {
	for terms, expected := range map[string]string{
		"monthly_fee: -1":                                         "monthly_fee is -1",
		"seat_fee: 100000001":                                     "seat_fee is 100000001",
		"trial_days: 731":                                         "trial_days is 731",
		"cycle: weekly":                                           `cycle is "weekly"`,
		"usage: [{meter: words}]":                                 `usage 1: meter is "words"`,
		"usage: [{meter: credits}]":                               "`credits:`",
		"usage: [{meter: tasks, models: [large]}]":                "`models`",
		"usage: [{meter: tokens, included: -5}]":                  "included is -5",
		"usage: [{meter: tokens, price: 1, tiers: [{price: 1}]}]": "both a price and tiers",
		"usage: [{meter: tokens, tier_mode: volume}]":             "tier_mode but no tiers",
		"usage: [{meter: tokens, tiers: [{up_to: 5, price: 1}]}]": "leave up_to out of the last tier",
		"usage: [{meter: tokens, tiers: [{up_to: 5, price: 2}, {up_to: 5, price: 1}, {price: 1}]}]": "tier 2: up_to is 5",
		"credits: [{meter: credits, credits: 1}]":                                                   "credits 1: ",
		"limit: {meter: cost}":                           "`at` or `per_seat`",
		"limit: {meter: cost, at: 1, action: downshift}": "add `to`",
		"limit: {meter: cost, at: 1, to: small}":         "`action: downshift`",
		"guards: {requests_per_day: -1}":                 "guards: requests_per_day is -1",
		"guards: {fallback_model: small}":                "blocked_models",
	} {
		assertValidationErrors(t, "{name: pro, "+terms+"}", expected)
	}
}

func TestValidateRejectsInvalidNames(t *testing.T) {
	assertValidationErrors(t, "{monthly_fee: 1}", "plan 1: ")
	assertValidationErrors(t, `{name: "(Internal)"}`, `plan "(Internal)": `)
	assertValidationErrors(t, "{name: pro}, {name: PRO}", "defined twice")
	assertValidationErrors(t, "{name: a, default: true}, {name: b, default: true}", "a and b")
}

func TestValidateReportsAllErrorsTogether(t *testing.T) {
	assertValidationErrors(
		t,
		"{name: a, monthly_fee: -1, minimum: -2}, {name: b, effective_from: 2026-04-01, cycle: x}",
		`plan "a": monthly_fee is -1`,
		`plan "a": minimum is -2`,
		`plan "b" from 2026-04-01: cycle is "x"`,
	)
}

func TestValidateAcceptsBoundaryValues(t *testing.T) {
	parsePlans(t, `{name: pro, default: true, monthly_fee: 0, seat_fee: 100M, trial_days: 730},
		{name: pro, default: true, effective_from: 2026-04-01}`)
}

package levers

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/conversation"
	"tokenmargin/analytics/hosting"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usererror"
)

// MaxLevers limits the size of a stack, because each lever can split the traffic into more flows.
const MaxLevers = 12

// keysByKind lists the required and optional keys of each kind, other than feature, plan and model.
var keysByKind = map[Kind]struct{ required, optional string }{
	PromptCache:   {required: "", optional: "lifetime as_before percent"},
	ResponseCache: {required: "percent", optional: ""},
	Routing:       {required: "to", optional: "percent"},
	Cascade:       {required: "to escalate_percent", optional: "percent"},
	Compression:   {required: "percent", optional: ""},
	Compaction:    {required: "", optional: "tokens summary_tokens percent"},
	OutputCap:     {required: "", optional: "tokens percent"},
	Batch:         {required: "", optional: "percent"},
	SelfHosting: {
		required: "gpu_price tokens_per_hour",
		optional: "prompt_speedup cache_speedup headroom fixed_monthly gpus",
	},
}

// ValidateLevers returns all validation errors that do not depend on workspace data.
func ValidateLevers(levers []Lever) error {
	if len(levers) > MaxLevers {
		return usererror.Newf("there are %d levers; a scenario takes up to %d", len(levers), MaxLevers)
	}
	var validationErrors usererror.List
	for i := range levers {
		for _, message := range levers[i].listValidationErrors() {
			validationErrors.AddErrorf("lever %d: %s", i+1, message)
		}
	}
	return validationErrors.ToError()
}

func (l *Lever) listValidationErrors() (validationErrors usererror.List) {
	if !slices.Contains(Kinds, l.Kind) {
		validationErrors.AddErrorf(
			"kind is %q; use one of %s",
			l.Kind,
			strings.ReplaceAll(strings.Trim(fmt.Sprint(Kinds), "[]"), " ", ", "),
		)
		return validationErrors
	}
	requiredKeys := strings.Fields(keysByKind[l.Kind].required)
	allowedKeys := slices.Concat(
		requiredKeys,
		strings.Fields(keysByKind[l.Kind].optional),
		[]string{"feature", "plan", "model"},
	)
	for field, value := range reflect.ValueOf(l).Elem().Fields() {
		switch key, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case value.IsZero() && slices.Contains(requiredKeys, key):
			validationErrors.AddErrorf("%s needs `%s`", l.Kind, key)
		case !value.IsZero() && key != "kind" && !slices.Contains(allowedKeys, key):
			validationErrors.AddErrorf(
				"%s takes no `%s`; its keys are %s",
				l.Kind,
				key,
				strings.Join(allowedKeys, ", "),
			)
		}
	}
	for i, percent := range []*money.Amount{l.Percent, l.EscalatePercent} {
		if percent != nil && (percent.IsNegative() || money.NewFromInt(100).Less(*percent)) {
			validationErrors.AddErrorf("%s is %s; give a percentage from 0 to 100", [...]string{
				"percent",
				"escalate_percent",
			}[i], percent)
		}
	}
	if len(validationErrors) == 0 {
		validationErrors.AddError(l.validateInputs())
	}
	return validationErrors
}

func (l *Lever) validateInputs() error {
	switch usesTokenThreshold := l.Kind == Compaction || l.Kind == OutputCap; {
	case !slices.Contains([]string{"", NoCache, ShortTTL, LongTTL}, l.CacheTTL):
		return usererror.Newf(
			"lifetime is %q; use %s, %s or %s, or leave it out for the best of them",
			l.CacheTTL,
			NoCache,
			ShortTTL,
			LongTTL,
		)
	case l.RestoreBeforeDay != 0 && (l.Percent != nil || l.CacheTTL != ""), l.Percent != nil && l.CacheTTL == NoCache:
		return usererror.Newf("give one of `lifetime`, `as_before` and `percent`")
	case usesTokenThreshold && (l.ThresholdTokens == 0) == (l.Percent == nil), l.Percent != nil && l.SummaryTokens != 0:
		return usererror.Newf(
			"give either `tokens`, to measure the saving on your requests, or `percent`, to assume it",
		)
	case l.ThresholdTokens < 0:
		return usererror.Newf("tokens is %d; give a number above 0", l.ThresholdTokens)
	case l.Kind == Compaction && l.Percent == nil:
		_, err := conversation.NewPolicy(l.ThresholdTokens, l.SummaryTokens)
		return err
	case l.Kind == SelfHosting:
		return l.buildHostingSetup().Validate()
	}
	return nil
}

// validateNames rejects every feature, plan or model that is unknown in scope, so that a misspelling does not produce
// a saving of 0.
func validateNames(scope *analytics.Scope, levers []Lever) error {
	var validationErrors usererror.List
	features := hosting.ListFeatures(scope.Snapshot)
	plans := analytics.ListPlanNames(scope.Snapshot)
	for i, lever := range levers {
		if lever.Feature != "" && !slices.ContainsFunc(features, lever.matchesFeature) {
			validationErrors.AddErrorf(
				"lever %d: no request has the feature %q; the features include: %s",
				i+1,
				lever.Feature,
				strings.Join(features[:min(len(features), 20)], ", "),
			)
		}
		if lever.Plan != "" && !slices.ContainsFunc(plans, lever.matchesPlan) {
			validationErrors.AddErrorf(
				"lever %d: there is no plan %q today; the plans are: %s",
				i+1,
				lever.Plan,
				strings.Join(plans, ", "),
			)
		} else if pricing.IsSameName(lever.Plan, pricing.InternalPlan) {
			validationErrors.AddErrorf("lever %d: scenarios leave internal traffic as it is; choose another plan", i+1)
		}
		if lever.Model != "" && !scope.UsesModel(lever.Model) && !HasTargetModel(levers[:i], lever.Model) {
			validationErrors.AddErrorf(
				"lever %d: no request used the model %q, and no earlier lever sends any to it; the usage report lists those in use",
				i+1,
				lever.Model,
			)
		}
		if lever.TargetModel != "" && scope.Config.Catalog.GetUSDRate(catalog.RateQuery{
			Model:     lever.TargetModel,
			Timestamp: scope.LastDay.ToTime(),
		}) == nil {
			validationErrors.AddErrorf(
				"lever %d: %q has no known price; check its spelling, or add its price",
				i+1,
				lever.TargetModel,
			)
		}
	}
	return validationErrors.ToError()
}

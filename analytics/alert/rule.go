package alert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

const maxRules = 100

// Rule is an alert condition.
type Rule struct {
	ID        string       `json:"id"`
	Kind      Kind         `json:"kind"`
	Threshold money.Amount `json:"threshold"`
	// Currency is set if Threshold is a monetary amount.
	Currency money.Currency `json:"currency,omitempty"`
	Target
	IsDisabled bool `json:"off,omitempty"`

	// EvaluationError is the error message of the last evaluation, if it failed.
	EvaluationError string `json:"trouble,omitempty"`
	// UnlistedCount is the number of subjects that meet the condition but have no incident because of
	// maxOpenIncidents.
	UnlistedCount int `json:"unlisted,omitempty"`
}

// Target restricts a rule to a plan, feature or customer. The zero value matches all usage.
type Target struct {
	Plan     string `json:"plan,omitempty"`
	Feature  string `json:"feature,omitempty"`
	Customer string `json:"customer,omitempty"`
}

func (t Target) String() string {
	var parts []string
	for _, part := range [][2]string{{"customer", t.Customer}, {"feature", t.Feature}, {"plan", t.Plan}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "everything")
}

// DescribeCondition returns a sentence that describes when the rule opens an incident.
func (r *Rule) DescribeCondition() string {
	switch r.Kind {
	case Budget:
		return fmt.Sprintf("The month's cost of %s passes %s", r.Target, r.Currency.FormatAmount(r.Threshold))
	case PlanMargin:
		return fmt.Sprintf(
			"The month's projected margin on %s is under %s",
			cmp.Or(r.Plan, "any paid plan"),
			r.FormatThreshold(),
		)
	case CostSpike:
		return fmt.Sprintf("A day costs %s times as much as a recent busy day, in all or in one feature", r.Threshold)
	case IngestionQuiet:
		return fmt.Sprintf("No request arrives for %s h, on days that usually have some", r.Threshold)
	case CacheDrop:
		return fmt.Sprintf("A feature's hit rate falls by %s points and stays down", r.Threshold.MulInt(100))
	case CustomerLoss:
		return fmt.Sprintf(
			"A paying customer is projected to lose %s or more this month",
			r.Currency.FormatAmount(r.Threshold),
		)
	}
	return "Requests use a model that has no price"
}

// FormatThreshold formats Threshold in the syntax accepted as user input.
func (r *Rule) FormatThreshold() string {
	if r.Kind.getDefinition().unit == unitShare {
		return formatPercent(r.Threshold)
	}
	return r.Threshold.String()
}

func formatPercent(fraction money.Amount) string { return fraction.MulInt(100).String() + "%" }

func (r *Rule) setThreshold(text string, currency money.Currency) error {
	definition := r.Kind.getDefinition()
	if !r.Kind.HasThreshold() {
		return usererror.Newf("the %s rule has no threshold; it can only be turned on or off", r.Kind)
	}
	number, isPercent := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := money.Parse(strings.TrimSpace(number))
	if isPercent {
		value = value.MulRatio(1, 100)
	}
	if err != nil || isPercent && definition.unit != unitShare ||
		value.Less(money.MustParse(definition.minThreshold)) ||
		money.MustParse(definition.maxThreshold).Less(value) {
		return usererror.Newf("threshold is %q; give %s", text, definition.thresholdHint)
	}
	r.Threshold = value
	if definition.unit == unitAmount {
		r.Currency = currency
	}
	return nil
}

// resolveNames returns the target with the ledger's canonical names. It rejects unknown names, which would create a
// rule that never triggers.
func (t Target) resolveNames(snapshot *ledger.Snapshot) (Target, error) {
	scope, err := analytics.NewScope(snapshot, analytics.Filter{
		Plan:     strings.TrimSpace(t.Plan),
		Customer: strings.TrimSpace(t.Customer),
	})
	if err != nil {
		return t, err
	}
	t.Plan = scope.Plan
	t.Customer = scope.Customer
	if t.Customer != "" {
		if !scope.Accounts[0].IsCustomer() {
			return t, usererror.Newf(
				"%q is internal or unattributed traffic; give %s as the plan instead",
				t.Customer,
				scope.Accounts[0].GetKey(),
			)
		}
		t.Customer = scope.Accounts[0].ID
	}
	t.Feature = strings.TrimSpace(t.Feature)
	if t.Feature != "" &&
		!slices.ContainsFunc(
			snapshot.Dimensions,
			func(usageDimensions *ledger.UsageDimensions) bool { return usageDimensions.Feature == t.Feature },
		) {
		return t, usererror.Newf("no request has the feature %q; the usage report by feature lists them", t.Feature)
	}
	return t, nil
}

// AddRule adds a Budget or PlanMargin rule.
func (s *State) AddRule(snapshot *ledger.Snapshot, kind Kind, threshold string, target Target) (Rule, error) {
	rule := Rule{Kind: kind}
	switch {
	case kind.IsBuiltIn():
		return rule, usererror.Newf("there is always one %s rule; change it instead", kind)
	case kind.getSortIndex() < 0:
		return rule, usererror.Newf("kind is %q; give budget or plan_margin", kind)
	case kind == PlanMargin && target.Feature+target.Customer != "":
		return rule, usererror.Newf("a margin target is for a plan; leave the feature and the customer out")
	case len(s.Rules) >= maxRules:
		return rule, usererror.Newf("there are %d rules, which is the limit; remove one first", maxRules)
	}
	var validationErrors usererror.List
	validationErrors.AddError(rule.setThreshold(threshold, snapshot.Config.Currency))
	var err error
	rule.Target, err = target.resolveNames(snapshot)
	validationErrors.AddError(err)
	if len(validationErrors) > 0 {
		return rule, validationErrors
	}
	for _, existingRule := range s.Rules {
		if existingRule.Kind == kind && existingRule.Target == rule.Target &&
			existingRule.Threshold == rule.Threshold &&
			existingRule.Currency == rule.Currency {
			return rule, usererror.Newf(
				"the rule %s says the same already; change that one, or give another threshold",
				existingRule.ID,
			)
		}
	}
	s.AddedRuleCount++
	rule.ID = fmt.Sprintf("%s_%d", kind, s.AddedRuleCount)
	s.Rules = append(s.Rules, rule)
	return rule, nil
}

func (s *State) findRule(id string) (*Rule, error) {
	if i := slices.IndexFunc(s.Rules, func(rule Rule) bool { return rule.ID == id }); i >= 0 {
		return &s.Rules[i], nil
	}
	return nil, usererror.Newf("there is no rule %q; the list of rules has their ids", id)
}

// UpdateRule sets the rule's threshold unless threshold is empty, and enables or disables it unless isEnabled is nil.
func (s *State) UpdateRule(id, threshold string, isEnabled *bool, currency money.Currency) (Rule, error) {
	rule, err := s.findRule(id)
	switch {
	case err != nil:
		return Rule{}, err
	case threshold == "" && isEnabled == nil:
		return *rule, usererror.Newf("there is nothing to change; give a threshold, or turn the rule on or off")
	case isEnabled != nil:
		rule.IsDisabled = !*isEnabled
	}
	if threshold != "" {
		err = rule.setThreshold(threshold, currency)
	}
	return *rule, err
}

// RemoveRule removes a user-defined rule. Built-in rules cannot be removed.
func (s *State) RemoveRule(id string) (Rule, error) {
	rule, err := s.findRule(id)
	if err != nil {
		return Rule{}, err
	} else if rule.Kind.IsBuiltIn() {
		return *rule, usererror.Newf("the %s rule cannot be removed; turn it off instead", id)
	}
	removedRule := *rule
	s.Rules = slices.DeleteFunc(s.Rules, func(rule Rule) bool { return rule.ID == id })
	return removedRule, nil
}

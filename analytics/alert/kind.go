// Package alert evaluates rules into incidents and enqueues messages about them for each destination. The caller
// supplies the ledger snapshot and the current time; the package performs no I/O.
package alert

import (
	"slices"

	"tokenmargin/internal/money"
)

// Kind is the type of condition that a rule monitors.
type Kind string

// Rule kinds.
const (
	Budget         Kind = "budget"
	PlanMargin     Kind = "plan_margin"
	CostSpike      Kind = "cost_spike"
	IngestionQuiet Kind = "ingestion_quiet"
	UnpricedModel  Kind = "unpriced_model"
	CacheDrop      Kind = "cache_drop"
	CustomerLoss   Kind = "customer_loss"
)

// thresholdUnit is the unit of a kind's threshold and observed value.
type thresholdUnit string

const (
	unitAmount   thresholdUnit = "amount"
	unitShare    thresholdUnit = "share"
	unitTimes    thresholdUnit = "times"
	unitHours    thresholdUnit = "hours"
	unitRequests thresholdUnit = "requests"
)

type kindDefinition struct {
	kind          Kind
	title, advice string
	unit          thresholdUnit
	// defaultThreshold is the threshold of the built-in rule. It is empty for kinds whose rules are added by users.
	defaultThreshold string
	// minThreshold and maxThreshold bound the threshold, and thresholdHint describes that range. An empty
	// thresholdHint means that the kind has no threshold.
	minThreshold, maxThreshold, thresholdHint string
	evaluate                                  func(*evaluator, *Rule) ([]finding, error)
}

// kindDefinitions lists the kinds in incident display order.
var kindDefinitions = []kindDefinition{
	{
		kind:             Budget,
		title:            "Budget passed",
		advice:           "See which features and customers spent it, then cap them or raise the budget.",
		unit:             unitAmount,
		defaultThreshold: "",
		minThreshold:     "0.01",
		maxThreshold:     "1000000000000",
		thresholdHint:    "an amount above 0, such as 5000",
		evaluate:         (*evaluator).evaluateBudget,
	},
	{
		kind:             PlanMargin,
		title:            "Plan under its margin target",
		advice:           "See who on the plan costs most, and try a price or a limit in the what-if.",
		unit:             unitShare,
		defaultThreshold: "",
		minThreshold:     "0",
		maxThreshold:     "1",
		thresholdHint:    "a margin from 0% to 100%, such as 70% or 0.7",
		evaluate:         (*evaluator).evaluatePlanMargins,
	},
	{
		kind:             CostSpike,
		title:            "Cost spike",
		advice:           "Look for a release, a retry loop or one heavy customer on that day.",
		unit:             unitTimes,
		defaultThreshold: "2",
		minThreshold:     "1.1",
		maxThreshold:     "1000",
		thresholdHint:    "a multiple from 1.1 to 1000, such as 2",
		evaluate:         (*evaluator).evaluateCostSpikes,
	},
	{
		kind:             IngestionQuiet,
		title:            "Ingestion gone quiet",
		advice:           "Check the gateway or the job that sends usage, and its key. Margins read too high until the gap is filled.",
		unit:             unitHours,
		defaultThreshold: "30",
		minThreshold:     "1",
		maxThreshold:     "720",
		thresholdHint:    "hours from 1 to 720, such as 6",
		evaluate:         (*evaluator).evaluateIngestionQuiet,
	},
	{
		kind:             UnpricedModel,
		title:            "Model without a price",
		advice:           "Add its price, or an alias to the model behind it. Until then its cost is missing from every margin.",
		unit:             unitRequests,
		defaultThreshold: "0",
		minThreshold:     "",
		maxThreshold:     "",
		thresholdHint:    "",
		evaluate:         (*evaluator).evaluateUnpricedModels,
	},
	{
		kind:             CacheDrop,
		title:            "Cache hit rate fell",
		advice:           "Look for a release on that day that put changing text at the start of the prompt.",
		unit:             unitShare,
		defaultThreshold: "0.2",
		minThreshold:     "0.2",
		maxThreshold:     "1",
		thresholdHint:    "a fall from 20% to 100%, such as 30% or 0.3",
		evaluate:         (*evaluator).evaluateCacheDrops,
	},
	{
		kind:             CustomerLoss,
		title:            "Customer on course for a loss",
		advice:           "See what they use, then try a limit or a larger plan in the what-if.",
		unit:             unitAmount,
		defaultThreshold: "5",
		minThreshold:     "0.01",
		maxThreshold:     "1000000000000",
		thresholdHint:    "an amount above 0, such as 5",
		evaluate:         (*evaluator).evaluateCustomerLosses,
	},
}

func (k Kind) getSortIndex() int {
	return slices.IndexFunc(kindDefinitions, func(definition kindDefinition) bool { return definition.kind == k })
}

func (k Kind) getDefinition() kindDefinition {
	if i := k.getSortIndex(); i >= 0 {
		return kindDefinitions[i]
	}
	return kindDefinition{title: string(k)}
}

// GetTitle returns the display name of the kind.
func (k Kind) GetTitle() string { return k.getDefinition().title }

// GetRecommendedAction returns the recommended action for an incident of the kind.
func (k Kind) GetRecommendedAction() string { return k.getDefinition().advice }

// IsBuiltIn reports whether every workspace has exactly one rule of the kind.
func (k Kind) IsBuiltIn() bool { return k.getDefinition().defaultThreshold != "" }

// HasThreshold reports whether rules of the kind have a threshold.
func (k Kind) HasThreshold() bool { return k.getDefinition().thresholdHint != "" }

func (d kindDefinition) newBuiltInRule() Rule {
	rule := Rule{ID: string(d.kind), Kind: d.kind, Threshold: money.MustParse(d.defaultThreshold)}
	if d.unit == unitAmount {
		rule.Currency = money.USD
	}
	return rule
}

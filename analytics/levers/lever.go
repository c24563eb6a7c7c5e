// Package levers estimates the savings of request cost optimisations, each applied to the output of the previous one.
// docs/levers.md describes them.
package levers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// Kind is a type of cost optimisation.
type Kind string

// Values of Kind.
const (
	PromptCache   Kind = "prompt_cache"
	ResponseCache Kind = "response_cache"
	Routing       Kind = "routing"
	Cascade       Kind = "cascade"
	Compression   Kind = "compression"
	Compaction    Kind = "compaction"
	OutputCap     Kind = "output_cap"
	Batch         Kind = "batch"
	SelfHosting   Kind = "self_hosting"
)

// Kinds lists every Kind.
var Kinds = []Kind{PromptCache, ResponseCache, Routing, Cascade, Compression, Compaction, OutputCap, Batch, SelfHosting}

// GetTitle returns the kind's display name.
func (k Kind) GetTitle() string {
	switch k {
	case "":
		return "Lever"
	case Compression:
		return "Prompt compression"
	case SelfHosting:
		return "Self-hosting"
	}
	runes := []rune(strings.ReplaceAll(string(k), "_", " "))
	return strings.ToUpper(string(runes[:1])) + string(runes[1:])
}

// Values of Lever.CacheTTL.
const (
	NoCache  = "none"
	ShortTTL = "short"
	LongTTL  = "long"
)

// Lever is one change to how requests are served.
type Lever struct {
	Kind Kind `json:"kind"`
	// Feature, Plan and Model filter the traffic. Plan is the baseline plan; Model is the model after earlier levers.
	Feature string `json:"feature,omitzero"`
	Plan    string `json:"plan,omitzero"`
	Model   string `json:"model,omitzero"`
	// Percent is always an assumption. Depending on Kind, it is a percentage of requests, prompt tokens or output
	// tokens.
	Percent *money.Amount `json:"percent,omitempty"`
	// TargetModel is the model that Routing and Cascade send requests to.
	TargetModel     string        `json:"to,omitzero"`
	EscalatePercent *money.Amount `json:"escalate_percent,omitempty"`
	// CacheTTL is the TTL of the replayed prompt cache. If it is empty, the advisor's recommendation is used.
	CacheTTL string `json:"lifetime,omitzero"`
	// RestoreBeforeDay restores the cache read and write shares of the lookbackDays before this day.
	RestoreBeforeDay calendar.Day `json:"as_before,omitzero"`
	// ThresholdTokens is the compaction threshold or the output cap.
	ThresholdTokens int64 `json:"tokens,omitzero"`
	SummaryTokens   int64 `json:"summary_tokens,omitzero"`

	// These fields correspond to those of hosting.Setup.
	GPUPrice         money.Amount `json:"gpu_price,omitzero"`
	TokensPerHour    money.Amount `json:"tokens_per_hour,omitzero"`
	PromptSpeedup    money.Amount `json:"prompt_speedup,omitzero"`
	CacheSpeedup     money.Amount `json:"cache_speedup,omitzero"`
	Headroom         money.Amount `json:"headroom,omitzero"`
	FixedMonthlyCost money.Amount `json:"fixed_monthly,omitzero"`
	GPUCount         int64        `json:"gpus,omitzero"`
}

// FormatName returns the kind's title followed by the lever's feature, model and plan filters.
func (l *Lever) FormatName() string {
	var filters []string
	for _, name := range []string{l.Feature, l.Model} {
		if name != "" {
			filters = append(filters, name)
		}
	}
	if l.Plan != "" {
		filters = append(filters, l.Plan+" plan")
	}
	if filters == nil {
		return l.Kind.GetTitle()
	}
	return fmt.Sprintf("%s: %s", l.Kind.GetTitle(), strings.Join(filters, ", "))
}

// getShare returns Percent as a fraction, or 1 if Percent is nil.
func (l *Lever) getShare() money.Amount {
	if l.Percent == nil {
		return money.One
	}
	return l.Percent.MulRatio(1, 100)
}

func (l *Lever) matchesPlan(plan string) bool {
	return l.Plan == "" || pricing.IsSameName(l.Plan, plan)
}

func (l *Lever) matchesFeature(feature string) bool {
	return l.Feature == "" || pricing.IsSameName(l.Feature, cmp.Or(feature, analytics.NoneKey))
}

func (l *Lever) matchesModel(dimensions *ledger.UsageDimensions) bool {
	return l.Model == "" || hasModel(dimensions, l.Model)
}

func hasModel(dimensions *ledger.UsageDimensions, model string) bool {
	return dimensions.MatchesModels(pricing.ModelSelector{Names: []string{model}})
}

// HasTargetModel reports whether model is the TargetModel of any of levers.
func HasTargetModel(levers []Lever, model string) bool {
	return slices.ContainsFunc(levers, func(lever Lever) bool {
		return lever.TargetModel != "" && pricing.IsSameName(lever.TargetModel, model)
	})
}

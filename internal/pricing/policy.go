package pricing

// This file is the limit policy. The allowance API and both scenario replays decide with these functions alone.

import (
	"slices"

	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
)

// Reasons for a Decision. The reason for a quota is its Name.
const (
	ReasonLimit           = "limit"
	ReasonBlockedModels   = "blocked_models"
	ReasonBlockedFeatures = "blocked_features"
)

// Decision is the result of checking a request against a limit or guard. The zero value allows the request.
type Decision struct {
	// Action is ActionBlock, ActionDownshift or empty.
	Action string
	Reason string
	// Model is the target of ActionDownshift.
	Model string
}

// IsAllowed reports whether the request is served unchanged.
func (d Decision) IsAllowed() bool { return d.Action == "" }

// CheckAccess applies BlockedFeatures and BlockedModels. An empty model name or feature is not checked.
func (g *Guards) CheckAccess(model ModelName, feature string) Decision {
	switch {
	case feature != "" && ContainsName(g.BlockedFeatures, feature):
		return Decision{Action: ActionBlock, Reason: ReasonBlockedFeatures}
	case model.Name == "" || !model.IsListedIn(g.BlockedModels):
		return Decision{}
	case g.FallbackModel == "":
		return Decision{Action: ActionBlock, Reason: ReasonBlockedModels}
	}
	return Decision{Action: ActionDownshift, Reason: ReasonBlockedModels, Model: g.FallbackModel}
}

// CheckUsage blocks a request if usedAmount has reached the quota's Threshold.
func (q *Quota) CheckUsage(usedAmount money.Amount) Decision {
	if !IsLimitReached(usedAmount, q.Threshold) {
		return Decision{}
	}
	return Decision{Action: ActionBlock, Reason: q.Name}
}

// CheckUsage returns the limit's action if usedAmount has reached its threshold. A downshift changes the model only if
// CanDownshift returns true.
func (l *Limit) CheckUsage(usedAmount money.Amount, seatCount int64) Decision {
	switch {
	case l.GetRemaining(usedAmount, seatCount).IsPositive():
		return Decision{}
	case l.Action == ActionDownshift:
		return Decision{Action: ActionDownshift, Reason: ReasonLimit, Model: l.To}
	}
	return Decision{Action: ActionBlock, Reason: ReasonLimit}
}

// GetRemaining returns the usage that is left before the limit is reached, at least 0.
func (l *Limit) GetRemaining(usedAmount money.Amount, seatCount int64) money.Amount {
	return money.Max(money.Zero, l.GetThreshold(seatCount).Sub(usedAmount))
}

// MeasureLimitUsage returns the quantity that usage in period adds to the meter of the plan's Limit.
func (p *Plan) MeasureLimitUsage(period *Period, usage Usage) money.Amount {
	return p.measureUsage(period, p.Limit.Meter, ModelSelector{}, usage.MeasureUsage)
}

// ContainsName reports whether names has name, as compared by IsSameName.
func ContainsName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(candidate string) bool { return IsSameName(candidate, name) })
}

// ModelName identifies a model by its requested name and its catalog name. CanonicalName is empty if the catalog does
// not have the model.
type ModelName struct{ Name, CanonicalName string }

// NewModelName returns the names of a model whose rate, which may be nil, is given.
func NewModelName(name string, rate *catalog.Rate) ModelName {
	if rate == nil {
		return ModelName{Name: name}
	}
	return ModelName{Name: name, CanonicalName: rate.Model}
}

// IsListedIn reports whether names has Name or CanonicalName.
func (m ModelName) IsListedIn(names []string) bool {
	return ContainsName(names, m.Name) || m.CanonicalName != "" && ContainsName(names, m.CanonicalName)
}

// textComponents are the price components that CanDownshift compares. Media and tool fees are excluded, because one
// rarely used fee would otherwise disable a downshift for all requests.
var textComponents = [...]catalog.Component{
	catalog.ComponentInput,
	catalog.ComponentOutput,
	catalog.ComponentReasoning,
	catalog.ComponentCacheRead,
	catalog.ComponentCacheWrite,
}

// TokenRates holds a model's price for each type of text token.
type TokenRates [len(textComponents)]money.Amount

// NewTokenRates returns the text token prices of rate, or nil if rate is nil.
func NewTokenRates(rate *catalog.Rate) *TokenRates {
	if rate == nil {
		return nil
	}
	var tokenRates TokenRates
	for i, component := range textComponents {
		tokenRates[i] = rate.GetComponentRate(component)
	}
	return &tokenRates
}

// CanDownshift reports whether a limit moves a request from its current model to the target model: no target rate may
// be higher, and at least one must be lower. The rule uses no token counts, because they are unknown until the request
// has been served. A current model without rates is kept, because the target may cost more. A target without rates,
// such as a self-hosted model, applies as configured.
func CanDownshift(currentRates, targetRates *TokenRates) bool {
	if targetRates == nil {
		return true
	}
	if currentRates == nil {
		return false
	}
	for i := range currentRates {
		if currentRates[i].Less(targetRates[i]) {
			return false
		}
	}
	return *currentRates != *targetRates
}

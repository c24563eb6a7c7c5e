// Package pricing defines plans and computes customer charges with pure functions. Reports, scenarios and the
// optimizer all use it to compute revenue.
package pricing

import (
	"cmp"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Meter is a billable unit of usage.
type Meter string

// Supported meters.
const (
	MeterRequests      Meter = "requests"
	MeterTokens        Meter = "tokens"
	MeterInputTokens   Meter = "input_tokens"
	MeterOutputTokens  Meter = "output_tokens"
	MeterCost          Meter = "cost"
	MeterConversations Meter = "conversations"
	MeterTasks         Meter = "tasks"
	MeterCredits       Meter = "credits"
)

// Meters lists every meter.
var Meters = []Meter{
	MeterRequests,
	MeterTokens,
	MeterInputTokens,
	MeterOutputTokens,
	MeterCost,
	MeterConversations,
	MeterTasks,
	MeterCredits,
}

// Plan is one version of a plan.
type Plan struct {
	Name string `json:"name"`
	// EffectiveFrom is the version's first day. The earliest version also applies to earlier days.
	EffectiveFrom calendar.Day `json:"effective_from,omitzero"`
	// Default marks the plan that applies to days without a subscription.
	Default bool `json:"default,omitzero"`
	// Currency applies to fees, prices and MeterCost quantities. A stored plan without a currency is in USD.
	Currency money.Currency `json:"currency,omitzero"`
	// Cycle is CalendarCycle, or empty for monthly from the subscription's start.
	Cycle         string       `json:"cycle,omitzero"`
	MonthlyFee    money.Amount `json:"monthly_fee,omitzero"`
	SeatFee       money.Amount `json:"seat_fee,omitzero"`
	AnnualFee     money.Amount `json:"annual_fee,omitzero"`
	AnnualSeatFee money.Amount `json:"annual_seat_fee,omitzero"`
	// Minimum is the minimum usage charge per cycle.
	Minimum   money.Amount   `json:"minimum,omitzero"`
	TrialDays int            `json:"trial_days,omitzero"`
	Usage     []Charge       `json:"usage,omitempty"`
	Credits   []CreditWeight `json:"credits,omitempty"`
	Limit     *Limit         `json:"limit,omitzero"`
	Guards    Guards         `json:"guards,omitzero"`

	status     planStatus
	conversion *currencyConversion // Nil for a plan in the reporting currency.
}

// CalendarCycle starts every cycle on the 1st.
const CalendarCycle = "calendar"

// anniversaryCycle is the explicit name of the default cycle.
const anniversaryCycle = "anniversary"

type planStatus uint8

const (
	statusDefined planStatus = iota
	// statusUndefined marks a plan that a subscription references but that has no definition.
	statusUndefined
	// statusPlaceholder marks a pseudo-plan for usage without a plan.
	statusPlaceholder
	// statusUnconverted marks a plan whose currency has no exchange rate.
	statusUnconverted
)

// Names of the pseudo-plans for amounts outside any plan.
const (
	NoPlan           = "(no plan)"
	UnattributedPlan = "(unattributed)"
	// InternalPlan holds the traffic excluded from COGS.
	InternalPlan = "(internal)"
	// UnreconciledPlan holds billed minus logged cost.
	UnreconciledPlan = "(unreconciled)"
)

// NewPlaceholderPlan returns a plan that has no charges but is not a free tier.
func NewPlaceholderPlan(name string) *Plan { return &Plan{Name: name, status: statusPlaceholder} }

// IsDefined reports whether the plan has a pricing definition.
func (p *Plan) IsDefined() bool { return p.status == statusDefined }

// IsRevenueKnown returns false if the plan is undefined or lacks an exchange rate.
func (p *Plan) IsRevenueKnown() bool {
	return p.status != statusUndefined && p.status != statusUnconverted
}

// IsFree reports whether the plan is defined and has no fee, minimum or usage price.
func (p *Plan) IsFree() bool {
	return p.IsDefined() && p.MonthlyFee.IsZero() && p.AnnualFee.IsZero() && !p.IsPerSeat() && p.Minimum.IsZero() &&
		!slices.ContainsFunc(p.Usage, func(charge Charge) bool { return charge.HasPrice() })
}

// HasCostMarkup reports whether the plan has a priced charge on MeterCost.
func (p *Plan) HasCostMarkup() bool {
	return slices.ContainsFunc(p.Usage, func(charge Charge) bool {
		return charge.Meter == MeterCost && charge.HasPrice()
	})
}

// IsPerSeat reports whether the plan has a per-seat fee.
func (p *Plan) IsPerSeat() bool { return !p.SeatFee.IsZero() || !p.AnnualSeatFee.IsZero() }

// IsAnnual reports whether the plan has only annual fees.
func (p *Plan) IsAnnual() bool {
	return p.MonthlyFee.IsZero() && p.SeatFee.IsZero() && (!p.AnnualFee.IsZero() || !p.AnnualSeatFee.IsZero())
}

// NeedsConversationTaskCounts reports whether the plan meters conversations or tasks.
func (p *Plan) NeedsConversationTaskCounts() bool {
	isCountMeter := func(meter Meter) bool { return meter == MeterConversations || meter == MeterTasks }
	return slices.ContainsFunc(p.Usage, func(charge Charge) bool { return isCountMeter(charge.Meter) }) ||
		slices.ContainsFunc(p.Credits, func(creditWeight CreditWeight) bool {
			return isCountMeter(creditWeight.Meter)
		}) ||
		p.Limit != nil && isCountMeter(p.Limit.Meter)
}

// HasModelMeters reports whether any charge or credit weight is restricted to some models.
func (p *Plan) HasModelMeters() bool {
	return slices.ContainsFunc(p.Usage, func(charge Charge) bool { return len(charge.Models) > 0 }) ||
		slices.ContainsFunc(p.Credits, func(weight CreditWeight) bool { return len(weight.Models) > 0 })
}

// HasRestrictions reports whether the plan has a limit or any guard.
func (p *Plan) HasRestrictions() bool { return p.Limit != nil || !p.Guards.IsZero() }

// Charge prices one meter.
type Charge struct {
	Meter Meter `json:"meter"`
	// Models restricts the charge to these models. If it is empty, the charge applies to all models not listed by
	// another charge on the same meter.
	Models          []string     `json:"models,omitempty"`
	Included        money.Amount `json:"included,omitzero"`
	IncludedPerSeat money.Amount `json:"included_per_seat,omitzero"`
	Price           money.Amount `json:"price,omitzero"`
	// Per is the quantity that each price applies to. 0 means 1.
	Per int64 `json:"per,omitzero"`
	// Packs rounds usage up to a multiple of Per, as for top-up packs of credits.
	Packs bool `json:"packs,omitzero"`
	// Tiers replace Price. They apply to usage above the allowance.
	Tiers []Tier `json:"tiers,omitempty"`
	// TierMode is VolumeTiers, or empty or GraduatedTiers.
	TierMode string `json:"tier_mode,omitzero"`

	modelSelector ModelSelector
}

// Graduated tiers price each unit in its own tier; volume tiers price all units
// in the tier that the total reaches.
const (
	GraduatedTiers = "graduated"
	VolumeTiers    = "volume"
)

// Tier is the price for quantities up to and including UpTo. The last tier is unbounded.
type Tier struct {
	UpTo  money.Amount `json:"up_to,omitzero"`
	Price money.Amount `json:"price"`
}

// GetUnitSize returns Per, or 1 if Per is unset.
func (c *Charge) GetUnitSize() int64 { return max(c.Per, 1) }

// HasPrice reports whether Price or any tier price is positive.
func (c *Charge) HasPrice() bool {
	return c.Price.IsPositive() || slices.ContainsFunc(c.Tiers, func(tier Tier) bool { return tier.Price.IsPositive() })
}

// GetModelSelector returns the models that the charge applies to. The plan must come from PrepareForBilling.
func (c *Charge) GetModelSelector() ModelSelector { return c.modelSelector }

// CreditWeight converts a meter's quantity to credits.
type CreditWeight struct {
	Meter Meter `json:"meter"`
	// Models restricts the weight in the same way as Charge.Models.
	Models  []string     `json:"models,omitempty"`
	Credits money.Amount `json:"credits"`
	Per     int64        `json:"per,omitzero"`

	modelSelector ModelSelector
}

// ModelSelector selects models by name. The zero value selects all models.
type ModelSelector struct {
	Names []string
	// IsExclusion inverts the selection, so that Names lists the excluded models.
	IsExclusion bool
}

// MatchesAll reports whether every model is selected.
func (m ModelSelector) MatchesAll() bool { return len(m.Names) == 0 }

// IsEqual reports whether both selectors have the same fields.
func (m ModelSelector) IsEqual(other ModelSelector) bool {
	return m.IsExclusion == other.IsExclusion && slices.Equal(m.Names, other.Names)
}

// RemoveFees returns a copy without fixed fees and Minimum.
func (p Plan) RemoveFees() Plan {
	p.MonthlyFee = money.Zero
	p.SeatFee = money.Zero
	p.AnnualFee = money.Zero
	p.AnnualSeatFee = money.Zero
	p.Minimum = money.Zero
	return p
}

// NormalizeDefaults returns a copy with default values in canonical form, so that equivalent plans compare equal.
func (p Plan) NormalizeDefaults() Plan {
	p.Usage = slices.Clone(p.Usage)
	p.Credits = slices.Clone(p.Credits)
	if p.Cycle == anniversaryCycle {
		p.Cycle = ""
	}
	if p.Currency != "" {
		p.Currency = p.Currency.NormalizeCode()
	}
	for i := range p.Usage {
		p.Usage[i].Per = p.Usage[i].GetUnitSize()
		if p.Usage[i].TierMode == GraduatedTiers {
			p.Usage[i].TierMode = ""
		}
	}
	for i := range p.Credits {
		p.Credits[i].Per = max(p.Credits[i].Per, 1)
	}
	if p.Limit != nil {
		p.Limit = new(*p.Limit)
		p.Limit.Action = cmp.Or(p.Limit.Action, ActionBlock)
	}
	return p
}

// PrepareForBilling returns a normalized copy with the model selector of each charge and credit weight resolved.
func (p Plan) PrepareForBilling() *Plan {
	p = p.NormalizeDefaults()
	p.conversion = nil // The copy may have another currency; its PlanSet sets the conversion.
	chargedModelsByMeter := map[Meter][]string{}
	weightedModelsByMeter := map[Meter][]string{}
	for _, charge := range p.Usage {
		chargedModelsByMeter[charge.Meter] = append(chargedModelsByMeter[charge.Meter], charge.Models...)
	}
	for _, creditWeight := range p.Credits {
		weightedModelsByMeter[creditWeight.Meter] = append(
			weightedModelsByMeter[creditWeight.Meter],
			creditWeight.Models...)
	}
	buildSelector := func(includedModels, excludedModels []string) ModelSelector {
		if len(includedModels) > 0 {
			return ModelSelector{Names: includedModels}
		}
		return ModelSelector{Names: excludedModels, IsExclusion: true}
	}
	for i, charge := range p.Usage {
		p.Usage[i].modelSelector = buildSelector(charge.Models, chargedModelsByMeter[charge.Meter])
	}
	for i, creditWeight := range p.Credits {
		p.Credits[i].modelSelector = buildSelector(creditWeight.Models, weightedModelsByMeter[creditWeight.Meter])
	}
	return &p
}

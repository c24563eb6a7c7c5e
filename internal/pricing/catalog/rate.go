package catalog

import (
	"fmt"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// Origin identifies the source of a price.
type Origin string

// Rate origins.
const (
	OriginBundled  Origin = "bundled catalog"
	OriginImported Origin = "imported catalog"
	OriginUser     Origin = "your price"
)

// RateSource describes how a rate was derived.
type RateSource struct {
	Origin Origin       `json:"origin"`
	AsOf   calendar.Day `json:"as_of,omitzero"` // The date of the catalog.
	// ListedBy is the provider whose price list was used, if it differs from the serving provider.
	ListedBy string `json:"listed_by,omitempty"`
	Alias    string `json:"alias,omitempty"`
	// IsBatchHalfRate is true if the batch tier has no rate and is priced at 50% of the standard rate.
	IsBatchHalfRate bool         `json:"half_of_standard,omitzero"`
	DiscountPercent money.Amount `json:"discount_percent,omitzero"`
	// ExchangeRate describes the exchange rate used to convert the USD price.
	ExchangeRate string `json:"exchange,omitempty"`
}

func (s RateSource) String() string {
	text := string(s.Origin)
	if s.AsOf != 0 {
		text += " of " + s.AsOf.String()
	}
	if s.ListedBy != "" {
		text += ", as listed by " + s.ListedBy
	}
	if s.Alias != "" {
		text += ", through the alias " + s.Alias
	}
	if s.IsBatchHalfRate {
		text += ", halved for batch"
	}
	if !s.DiscountPercent.IsZero() {
		text += fmt.Sprintf(", less your %s%% discount", s.DiscountPercent)
	}
	if s.ExchangeRate != "" {
		text += ", at " + s.ExchangeRate
	}
	return text
}

// Rate holds the unit prices of a request. It is immutable once returned by a Catalog.
type Rate struct {
	Provider, Model   string // Canonical names.
	Tier              string // The request's service tier; empty for standard.
	Region            string // The region of the price list used; empty for global.
	Source            RateSource
	EffectiveFrom     calendar.Day
	AbovePromptTokens int64
	TimeWindow        TimeWindow

	assumptions   []string // Assumptions that apply to every request.
	quantityRates [usage.QuantityCount]quantityRate
	// unitCosts holds the marginal cost of one unit of each quantity. For a subset quantity, such as audio within
	// input, it is the difference from the parent quantity's cost.
	unitCosts [usage.QuantityCount]CostBreakdown
}

type quantityRate struct {
	rate       money.Amount
	isItemized bool   // False for a subset quantity priced at its parent's rate.
	assumption string // Describes the assumed rate, or is empty if the rate was specified.
}

// quantitySpec maps a usage field to its price component.
type quantitySpec struct {
	component     Component
	parentField   usage.Field // The field whose count includes this one, or the field itself.
	fallbackField usage.Field // The field whose rate applies if none is specified, or the field itself.
	uncachedField usage.Field // The field that it would be billed as without caching.
}

// In quantitySpecs, each fallbackField must precede the fields that fall back to it.
var quantitySpecs = [usage.QuantityCount]quantitySpec{
	usage.Requests: {
		component:     ComponentRequest,
		parentField:   usage.Requests,
		fallbackField: usage.Requests,
		uncachedField: usage.Requests,
	},
	usage.UncachedInputTokens: {
		component:     ComponentInput,
		parentField:   usage.UncachedInputTokens,
		fallbackField: usage.UncachedInputTokens,
		uncachedField: usage.UncachedInputTokens,
	},
	usage.CacheReadTokens: {
		component:     ComponentCacheRead,
		parentField:   usage.CacheReadTokens,
		fallbackField: usage.UncachedInputTokens,
		uncachedField: usage.UncachedInputTokens,
	},
	usage.CacheWriteTokens: {
		component:     ComponentCacheWrite,
		parentField:   usage.CacheWriteTokens,
		fallbackField: usage.UncachedInputTokens,
		uncachedField: usage.UncachedInputTokens,
	},
	usage.CacheWriteLongTokens: {
		component:     ComponentCacheWriteLong,
		parentField:   usage.CacheWriteLongTokens,
		fallbackField: usage.CacheWriteTokens,
		uncachedField: usage.UncachedInputTokens,
	},
	usage.OutputTokens: {
		component:     ComponentOutput,
		parentField:   usage.OutputTokens,
		fallbackField: usage.OutputTokens,
		uncachedField: usage.OutputTokens,
	},
	usage.ReasoningTokens: {
		component:     ComponentReasoning,
		parentField:   usage.OutputTokens,
		fallbackField: usage.OutputTokens,
		uncachedField: usage.ReasoningTokens,
	},
	usage.InputAudioTokens: {
		component:     ComponentInputAudio,
		parentField:   usage.UncachedInputTokens,
		fallbackField: usage.UncachedInputTokens,
		uncachedField: usage.InputAudioTokens,
	},
	usage.InputImageTokens: {
		component:     ComponentInputImage,
		parentField:   usage.UncachedInputTokens,
		fallbackField: usage.UncachedInputTokens,
		uncachedField: usage.InputImageTokens,
	},
	usage.InputVideoTokens: {
		component:     ComponentInputVideo,
		parentField:   usage.UncachedInputTokens,
		fallbackField: usage.UncachedInputTokens,
		uncachedField: usage.InputVideoTokens,
	},
	usage.CacheReadAudioTokens: {
		component:     ComponentCacheReadAudio,
		parentField:   usage.CacheReadTokens,
		fallbackField: usage.CacheReadTokens,
		uncachedField: usage.InputAudioTokens,
	},
	usage.CacheReadImageTokens: {
		component:     ComponentCacheReadImage,
		parentField:   usage.CacheReadTokens,
		fallbackField: usage.CacheReadTokens,
		uncachedField: usage.InputImageTokens,
	},
	usage.OutputAudioTokens: {
		component:     ComponentOutputAudio,
		parentField:   usage.OutputTokens,
		fallbackField: usage.OutputTokens,
		uncachedField: usage.OutputAudioTokens,
	},
	usage.OutputImageTokens: {
		component:     ComponentOutputImage,
		parentField:   usage.OutputTokens,
		fallbackField: usage.OutputTokens,
		uncachedField: usage.OutputImageTokens,
	},
	usage.WebSearches: {
		component:     ComponentWebSearch,
		parentField:   usage.WebSearches,
		fallbackField: usage.WebSearches,
		uncachedField: usage.WebSearches,
	},
	usage.FileSearches: {
		component:     ComponentFileSearch,
		parentField:   usage.FileSearches,
		fallbackField: usage.FileSearches,
		uncachedField: usage.FileSearches,
	},
}

// optionalComponents have no separate rate at most providers, so a missing rate is not reported as an assumption.
var optionalComponents = []Component{
	ComponentRequest,
	ComponentReasoning,
	ComponentInputImage,
	ComponentInputVideo,
	ComponentCacheReadImage,
}

var hundred = money.NewFromInt(100)

// setRates sets the rate of every quantity. listFees supplies the tool fees that are missing from rates.
func (r *Rate) setRates(rates, listFees map[Component]money.Amount) {
	discountFactor := hundred.Sub(r.Source.DiscountPercent).MulRatio(1, 100)
	applyDiscount := func(rate money.Amount) money.Amount { return rate.Mul(discountFactor).Round(rateDecimals) }
	for field, spec := range quantitySpecs {
		label := strings.ReplaceAll(string(spec.component), "_", " ")
		fieldRate := quantityRate{isItemized: spec.parentField == usage.Field(field)}
		if rate, hasRate := rates[spec.component]; hasRate {
			fieldRate.rate = applyDiscount(rate)
			fieldRate.isItemized = true
		} else if fee, hasListFee := listFees[spec.component]; hasListFee && spec.component.isFee() && spec.component != ComponentRequest {
			fieldRate.rate = applyDiscount(fee)
			fieldRate.assumption = label + " at the list price"
		} else if spec.fallbackField == usage.Field(field) {
			fieldRate.assumption = label + " has no known rate"
		} else {
			sourceField := spec.fallbackField
			for r.quantityRates[sourceField].assumption != "" && quantitySpecs[sourceField].fallbackField != sourceField {
				sourceField = quantitySpecs[sourceField].fallbackField
			}
			fieldRate.rate = r.quantityRates[sourceField].rate
			fieldRate.assumption = label + " at the " + strings.ReplaceAll(
				string(quantitySpecs[sourceField].component),
				"_",
				" ",
			) + " rate"
		}
		if slices.Contains(optionalComponents, spec.component) {
			fieldRate.assumption = ""
		}
		fieldRate.isItemized = fieldRate.isItemized || fieldRate.assumption != ""
		r.quantityRates[field] = fieldRate
	}
	r.computeUnitCosts()
}

func (r *Rate) computeUnitCosts() {
	for field, spec := range quantitySpecs {
		r.unitCosts[field] = r.computeUnitCost(usage.Field(field))
		if spec.parentField != usage.Field(field) {
			r.unitCosts[field].addUnits(r.computeUnitCost(spec.parentField), -1)
		}
	}
}

func (r *Rate) computeUnitCost(field usage.Field) CostBreakdown {
	spec := quantitySpecs[field]
	unitPrice := r.quantityRates[field].rate.MulRatio(1, spec.component.GetUnitSize())
	uncachedUnitPrice := r.quantityRates[spec.uncachedField].rate.MulRatio(1, spec.component.GetUnitSize())
	if spec.parentField == usage.CacheReadTokens {
		return CostBreakdown{Uncached: uncachedUnitPrice, ReadSavings: uncachedUnitPrice.Sub(unitPrice)}
	}
	return CostBreakdown{Uncached: uncachedUnitPrice, WritePremium: unitPrice.Sub(uncachedUnitPrice)}
}

// GetComponentRate returns the component's price per Component.GetUnitSize units, after discounts and fallbacks.
func (r *Rate) GetComponentRate(component Component) money.Amount {
	for field, spec := range quantitySpecs {
		if spec.component == component {
			return r.quantityRates[field].rate
		}
	}
	return money.Zero
}

// CostBreakdown is a computed cost, split by the effect of prompt caching.
type CostBreakdown struct {
	// Uncached is the cost with every prompt token at the input rate, including output and tool fees.
	Uncached, ReadSavings, WritePremium money.Amount
}

// GetTotal returns Uncached - ReadSavings + WritePremium.
func (c CostBreakdown) GetTotal() money.Amount {
	return c.Uncached.Sub(c.ReadSavings).Add(c.WritePremium)
}

func (c *CostBreakdown) addUnits(unitCost CostBreakdown, count int64) {
	c.Uncached = c.Uncached.Add(unitCost.Uncached.MulInt(count))
	c.ReadSavings = c.ReadSavings.Add(unitCost.ReadSavings.MulInt(count))
	c.WritePremium = c.WritePremium.Add(unitCost.WritePremium.MulInt(count))
}

// ComputeCost returns the cost of counts. It is exact and linear, so the cost of a sum of requests equals the sum of
// their costs.
func (r *Rate) ComputeCost(counts *usage.Counts) (cost CostBreakdown) {
	for field := range counts {
		if count := counts[field]; count != 0 {
			cost.addUnits(r.unitCosts[field], count)
		}
	}
	return cost
}

// CostLine is one line item of a cost: Count × Rate ÷ Per = Amount.
type CostLine struct {
	Component Component    `json:"component"`
	Count     int64        `json:"count"`
	Rate      money.Amount `json:"rate"`
	Per       int64        `json:"per"`
	Amount    money.Amount `json:"amount"`
	// Assumption describes the fallback used for an unspecified rate, or is empty.
	Assumption string `json:"assumed,omitempty"`
}

// ExplainCost returns the line items that sum to ComputeCost(counts).GetTotal(), in the order of Components.
func (r *Rate) ExplainCost(counts *usage.Counts) []CostLine {
	itemizedCounts := *counts
	for field, spec := range quantitySpecs {
		if spec.parentField != usage.Field(field) && r.quantityRates[field].isItemized {
			itemizedCounts[spec.parentField] -= counts[field]
		}
	}
	var lines []CostLine
	for field, spec := range quantitySpecs {
		fieldRate := r.quantityRates[field]
		unitSize := spec.component.GetUnitSize()
		if itemizedCounts[field] != 0 && fieldRate.isItemized &&
			(spec.component != ComponentRequest || !fieldRate.rate.IsZero()) {
			lines = append(lines, CostLine{
				Component:  spec.component,
				Count:      itemizedCounts[field],
				Rate:       fieldRate.rate,
				Per:        unitSize,
				Amount:     fieldRate.rate.MulRatio(1, unitSize).MulInt(itemizedCounts[field]),
				Assumption: fieldRate.assumption,
			})
		}
	}
	slices.SortFunc(lines, func(a, b CostLine) int {
		return slices.Index(Components, a.Component) - slices.Index(Components, b.Component)
	})
	return lines
}

// ListAssumptions returns the assumptions that affect the cost of counts. The caller must not modify the result's
// elements.
func (r *Rate) ListAssumptions(counts *usage.Counts) []string {
	assumptions := slices.Clip(r.assumptions)
	for field := range counts {
		if counts[field] != 0 && r.quantityRates[field].assumption != "" {
			assumptions = append(assumptions, r.quantityRates[field].assumption)
		}
	}
	return assumptions
}

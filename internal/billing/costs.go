package billing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

// CostConfig defines the non-request components of COGS and the requests excluded from COGS.
type CostConfig struct {
	PaymentFees     *PaymentFees     `json:"payment_fees,omitempty"`
	MonthlyCosts    []MonthlyCost    `json:"monthly_costs,omitempty"`
	InternalTraffic *InternalTraffic `json:"internal,omitempty"`
}

// PaymentFees is the payment processing fee used when payments do not report their own.
type PaymentFees struct {
	Percent money.Amount `json:"percent,omitzero"`
	// FixedFee is charged per payment.
	FixedFee money.Amount   `json:"fixed,omitzero"`
	Currency money.Currency `json:"currency,omitzero"`
}

// MonthlyCost is a recurring cost that is not attributable to individual requests.
type MonthlyCost struct {
	Name string `json:"name"`
	// Amount is per month.
	Amount   money.Amount   `json:"amount"`
	Currency money.Currency `json:"currency,omitzero"`
	// From and To are inclusive. If To is 0, the cost applies until the next cost with the same name starts.
	From  calendar.Month  `json:"from,omitzero"`
	To    calendar.Month  `json:"to,omitzero"`
	Basis AllocationBasis `json:"by,omitzero"`
	// Features and Models restrict the traffic that the cost is allocated to.
	Features []string `json:"features,omitempty"`
	Models   []string `json:"models,omitempty"`
}

// AllocationBasis is the weight by which a monthly cost is allocated.
type AllocationBasis string

// Allocation bases. The default is AllocateByCost.
const (
	AllocateByRequests AllocationBasis = "requests"
	AllocateByTokens   AllocationBasis = "tokens"
	AllocateByCost     AllocationBasis = "cost"
	AllocateEvenly     AllocationBasis = "evenly"
)

// AllocationBases lists every AllocationBasis.
var AllocationBases = []AllocationBasis{AllocateByCost, AllocateByRequests, AllocateByTokens, AllocateEvenly}

// InternalTraffic selects non-customer traffic, such as tests and evaluations.
type InternalTraffic struct {
	Customers []string `json:"customers,omitempty"`
	Features  []string `json:"features,omitempty"`
	Sources   []string `json:"sources,omitempty"`
}

// MatchesRequest reports whether feature or source is marked internal.
func (t *InternalTraffic) MatchesRequest(feature, source string) bool {
	return t != nil && (containsName(t.Features, feature) || containsName(t.Sources, source))
}

func containsName(names []string, name string) bool {
	return slices.ContainsFunc(names, func(candidate string) bool { return pricing.IsSameName(candidate, name) })
}

// HasTrafficFilter reports whether Features or Models restricts the allocation.
func (m *MonthlyCost) HasTrafficFilter() bool { return len(m.Features)+len(m.Models) > 0 }

// AppliesToFeature reports whether the cost is allocated to feature.
func (m *MonthlyCost) AppliesToFeature(feature string) bool {
	return len(m.Features) == 0 || containsName(m.Features, feature)
}

// ListMonthlyCosts returns the costs in effect in month. Among costs with the same name, the one with the latest From
// applies.
func (c *CostConfig) ListMonthlyCosts(month calendar.Month) (costs []*MonthlyCost) {
	for i := range c.MonthlyCosts {
		monthlyCost := &c.MonthlyCosts[i]
		if month < monthlyCost.From || monthlyCost.To != 0 && month > monthlyCost.To {
			continue
		}
		if costCount := len(costs); costCount > 0 && pricing.IsSameName(costs[costCount-1].Name, monthlyCost.Name) {
			costs = costs[:costCount-1]
		}
		costs = append(costs, monthlyCost)
	}
	return costs
}

// MergeCosts returns the config overridden by newCosts, and the number of monthly costs replaced (same name and From).
// New amounts without a currency get defaultCurrency.
func (c CostConfig) MergeCosts(
	newCosts CostConfig,
	defaultCurrency money.Currency,
) (merged CostConfig, replacedCount int) {
	resolveCurrency := func(explicitCurrency money.Currency) money.Currency {
		return cmp.Or(money.Currency(strings.ToUpper(strings.TrimSpace(string(explicitCurrency)))), defaultCurrency)
	}
	merged = CostConfig{
		PaymentFees:     c.PaymentFees,
		MonthlyCosts:    slices.Clone(c.MonthlyCosts),
		InternalTraffic: cmp.Or(newCosts.InternalTraffic, c.InternalTraffic),
	}
	if fees := newCosts.PaymentFees; fees != nil {
		merged.PaymentFees = &PaymentFees{
			Percent:  fees.Percent,
			FixedFee: fees.FixedFee,
			Currency: resolveCurrency(fees.Currency),
		}
	}
	merged.MonthlyCosts = slices.DeleteFunc(merged.MonthlyCosts, func(storedCost MonthlyCost) bool {
		return slices.ContainsFunc(newCosts.MonthlyCosts, storedCost.HasSameKey)
	})
	replacedCount = len(c.MonthlyCosts) - len(merged.MonthlyCosts)
	for _, monthlyCost := range newCosts.MonthlyCosts {
		monthlyCost.Currency = resolveCurrency(monthlyCost.Currency)
		monthlyCost.Basis = cmp.Or(monthlyCost.Basis, AllocateByCost)
		merged.MonthlyCosts = append(merged.MonthlyCosts, monthlyCost)
	}
	slices.SortFunc(merged.MonthlyCosts, func(a, b MonthlyCost) int {
		return cmp.Or(
			cmp.Compare(pricing.NormalizeName(a.Name), pricing.NormalizeName(b.Name)),
			cmp.Compare(a.From, b.From),
		)
	})
	return merged, replacedCount
}

// RemoveMonthlyCost returns a copy without the monthly cost that has the same name and From as the argument.
func (c CostConfig) RemoveMonthlyCost(monthlyCost MonthlyCost) CostConfig {
	c.MonthlyCosts = slices.DeleteFunc(slices.Clone(c.MonthlyCosts), monthlyCost.HasSameKey)
	return c
}

// HasSameKey reports whether both costs have the same name and From.
func (m MonthlyCost) HasSameKey(other MonthlyCost) bool {
	return m.From == other.From && pricing.IsSameName(m.Name, other.Name)
}

// RenameCustomers returns a copy with internal customer IDs replaced according to newIDByOldID.
func (c CostConfig) RenameCustomers(newIDByOldID map[string]string) CostConfig {
	if c.InternalTraffic != nil {
		c.InternalTraffic = &InternalTraffic{
			Customers: slices.Clone(c.InternalTraffic.Customers),
			Features:  c.InternalTraffic.Features,
			Sources:   c.InternalTraffic.Sources,
		}
		for i, id := range c.InternalTraffic.Customers {
			c.InternalTraffic.Customers[i] = cmp.Or(newIDByOldID[id], id)
		}
	}
	return c
}

// MaxMonthlyCosts limits the number of monthly costs, since each requires a pass over all customers in each of its
// months.
const MaxMonthlyCosts = 2000

// Validate returns all validation errors together.
func (c *CostConfig) Validate() error {
	var validationErrors usererror.List
	validateAmount := func(location string, value money.Amount, currency money.Currency) {
		if pricing.MaxCharge.Less(value.Abs()) {
			validationErrors.AddErrorf("%s: %s is above the limit of %s", location, value, pricing.MaxCharge)
		}
		if _, err := money.ParseCurrency(string(currency.NormalizeCode())); err != nil {
			validationErrors.AddErrorf("%s: %v", location, err)
		}
	}
	if fees := c.PaymentFees; fees != nil {
		validateAmount("payment_fees", fees.FixedFee, fees.Currency)
		if fees.FixedFee.IsNegative() || fees.Percent.IsNegative() || money.NewFromInt(100).Less(fees.Percent) {
			validationErrors.AddErrorf(
				"payment_fees: give a percent from 0 to 100, such as 2.9, and a fixed amount of 0 or more",
			)
		}
	}
	if len(c.MonthlyCosts) > MaxMonthlyCosts {
		return usererror.Newf(
			"there are %d monthly costs; the limit is %d: combine those with the same allocation basis",
			len(c.MonthlyCosts),
			MaxMonthlyCosts,
		)
	}
	for i, monthlyCost := range c.MonthlyCosts {
		location := fmt.Sprintf("monthly cost %q", monthlyCost.Name)
		switch validateAmount(location, monthlyCost.Amount, monthlyCost.Currency); {
		case strings.TrimSpace(monthlyCost.Name) == "":
			validationErrors.AddErrorf("monthly cost %d: name is empty; a value is required", i+1)
		case monthlyCost.To != 0 && monthlyCost.To < monthlyCost.From:
			validationErrors.AddErrorf(
				"%s: from (%s) is after to (%s); swap them",
				location,
				monthlyCost.From,
				monthlyCost.To,
			)
		case monthlyCost.Basis != "" && !slices.Contains(AllocationBases, monthlyCost.Basis):
			validationErrors.AddErrorf(
				"%s: by is %q; expected cost, requests, tokens or evenly",
				location,
				monthlyCost.Basis,
			)
		case slices.ContainsFunc(c.MonthlyCosts[:i], monthlyCost.HasSameKey):
			validationErrors.AddErrorf(
				"name %s is used twice with the same start month; sum the two amounts, or use different names",
				location,
			)
		}
	}
	return validationErrors.ToError()
}

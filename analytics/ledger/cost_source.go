package ledger

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
)

// CostSource identifies what determines the cost of some usage.
type CostSource uint8

// The cost sources, in order of precedence.
const (
	// CostBilled is the provider's billed cost, from the logs.
	CostBilled CostSource = iota
	// CostFromRate is the counts times the catalog rate, and so is linear in the counts.
	CostFromRate
	// CostEstimated is another tool's estimate, from the logs.
	CostEstimated
	// CostUnknown means that the usage is unpriced.
	CostUnknown
)

// GetCostSource returns the source of the cost of usage with these dimensions. rate is nil if the model has no price.
// It is the only definition of cost precedence.
func (d *UsageDimensions) GetCostSource(rate *catalog.Rate) CostSource {
	switch {
	case d.HasBilledCost:
		return CostBilled
	case rate != nil:
		return CostFromRate
	case d.HasEstimatedCost:
		return CostEstimated
	}
	return CostUnknown
}

// IsLogged reports whether the cost comes from the logs.
func (s CostSource) IsLogged() bool { return s == CostBilled || s == CostEstimated }

// GetLoggedCost returns the row's cost from source, for which IsLogged must be true.
func (u *DailyUsage) GetLoggedCost(source CostSource) money.Amount {
	billedCost, estimatedCost := u.GetReportedCosts()
	if source == CostBilled {
		return billedCost
	}
	return estimatedCost
}

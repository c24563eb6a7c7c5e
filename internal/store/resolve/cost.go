package resolve

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// CostEvaluator determines a record's customer and cost under the current configuration.
type CostEvaluator interface {
	// GetCost returns false for a record without a price.
	GetCost(*usage.Record) (money.Amount, bool)
	// GetCustomer returns "" for a record without a customer.
	GetCustomer(*usage.Record) string
}

// CheckedEvaluator treats a record whose cost overflows as unpriced. It must not panic, because costs are evaluated in
// background flushes, and in group commits that other goroutines wait for.
type CheckedEvaluator struct{ CostEvaluator }

// GetCost implements CostEvaluator.
func (e CheckedEvaluator) GetCost(record *usage.Record) (cost money.Amount, isPriced bool) {
	err := money.CatchOverflow(func() error {
		cost, isPriced = e.CostEvaluator.GetCost(record)
		return nil
	})
	return cost, isPriced && err == nil
}

// AddCosts returns total plus cost, or total and false if the sum overflows.
func AddCosts(total, cost money.Amount) (sum money.Amount, isInRange bool) {
	err := money.CatchOverflow(func() error {
		total = total.Add(cost)
		return nil
	})
	return total, err == nil
}

package app

import (
	"sync/atomic"

	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// recordValuer gives the store the cost and customer of a record. The store opens before the ledger exists and does
// not call it until ledger is set.
type recordValuer struct{ ledger atomic.Pointer[ledger.Ledger] }

// GetCost treats a cost that overflows as unknown, so that the record can still be corrected or deleted. It must not
// panic, because the store calls it on goroutines of its own.
func (v *recordValuer) GetCost(record *usage.Record) (amount money.Amount, isPriced bool) {
	err := money.CatchOverflow(func() error {
		amount, isPriced = cost.GetRequestCost(record, v.ledger.Load().GetConfig().Catalog)
		return nil
	})
	return amount, isPriced && err == nil
}

func (v *recordValuer) GetCustomer(record *usage.Record) string {
	return v.ledger.Load().GetConfig().GetCustomer(record)
}

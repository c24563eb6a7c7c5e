package margin

import (
	"context"

	"tokenmargin/analytics"
	"tokenmargin/analytics/distribution"
	"tokenmargin/analytics/ledger"
)

// BuildCostHistogram counts the same customer-months as the percentiles of CostDistribution, except those whose cost
// is unknown.
func BuildCostHistogram(ctx context.Context, scope *analytics.Scope) (distribution.Histogram, error) {
	isTypicalMonth := newTypicalMonthFilter(scope)
	costsByWorker := make([]distribution.Costs, ledger.GetWorkerCount())
	ledger.ForEachAccountBatch(scope.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		costs := &costsByWorker[workerIndex]
		addMonth := func(monthTotals *analytics.MarginTotals, lastEntry *ledger.Entry) {
			if isTypicalMonth(lastEntry) && monthTotals.Cost.IsKnown() {
				segment := classifyCustomerMonth(monthTotals)
				costs[segment] = append(costs[segment], monthTotals.Cost.Priced)
			}
		}
		for _, account := range accountBatch {
			if account.IsCustomer() {
				scope.ForEachMonth(scope.GetEntries(account), addMonth)
			}
		}
	})
	return distribution.QueryHistogram(ctx, costsByWorker)
}

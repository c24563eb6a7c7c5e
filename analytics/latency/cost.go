package latency

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// costAccumulator sums requests. It prices accumulated counts only when the rate changes, so it is fast if consecutive
// requests share a rate.
type costAccumulator struct {
	pricedTotals  ledger.Totals
	rate          *catalog.Rate
	pendingCounts usage.Counts
}

func (a *costAccumulator) addRequest(request *ledger.Request) {
	if request.GetCostSource() != ledger.CostFromRate {
		request.AddToTotals(&a.pricedTotals)
		return
	}
	if request.Rate != a.rate {
		a.flushTotals()
		a.rate = request.Rate
	}
	for field, count := range request.GetCounts() {
		a.pendingCounts[field] += count
	}
}

func (a *costAccumulator) flushTotals() *ledger.Totals {
	if a.rate != nil {
		a.pricedTotals.AddDailyUsage(
			new(ledger.NewDailyUsage(0, 0, &a.pendingCounts, money.Zero, money.Zero)),
			&ledger.UsageDimensions{},
			a.rate,
		)
		a.pendingCounts = usage.Counts{}
	}
	return &a.pricedTotals
}

package ledger

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// Totals holds usage counts and their cost. Cost equals CatalogCost.Uncached - CatalogCost.ReadSavings +
// CatalogCost.WritePremium + GetBilledDifference().
type Totals struct {
	CoreCounts [usage.CoreFieldCount]int64
	Cost       money.Cost
	// CatalogCost is the cost at catalog rates of the usage that has a rate.
	CatalogCost catalog.CostBreakdown
}

// AddTotals adds other to the receiver.
func (t *Totals) AddTotals(other *Totals) {
	for field := range t.CoreCounts {
		t.CoreCounts[field] += other.CoreCounts[field]
	}
	t.Cost = t.Cost.Add(other.Cost)
	t.addCatalogCost(other.CatalogCost)
}

func (t *Totals) addCatalogCost(costBreakdown catalog.CostBreakdown) {
	t.CatalogCost.Uncached = t.CatalogCost.Uncached.Add(costBreakdown.Uncached)
	t.CatalogCost.ReadSavings = t.CatalogCost.ReadSavings.Add(costBreakdown.ReadSavings)
	t.CatalogCost.WritePremium = t.CatalogCost.WritePremium.Add(costBreakdown.WritePremium)
}

// AddDailyUsage adds one row priced at rate. rate is nil if the model has no price.
func (t *Totals) AddDailyUsage(dailyUsage *DailyUsage, dimensions *UsageDimensions, rate *catalog.Rate) {
	for field := range t.CoreCounts {
		t.CoreCounts[field] += dailyUsage.CoreCounts[field]
	}
	counts := dailyUsage.GetCounts()
	var catalogCost catalog.CostBreakdown
	if rate != nil {
		catalogCost = rate.ComputeCost(&counts)
		t.addCatalogCost(catalogCost)
	}
	switch source := dimensions.GetCostSource(rate); source {
	case CostBilled, CostEstimated:
		t.Cost.Priced = t.Cost.Priced.Add(dailyUsage.GetLoggedCost(source))
	case CostFromRate:
		t.Cost.Priced = t.Cost.Priced.Add(catalogCost.GetTotal())
	case CostUnknown:
		// Count at least 1: an additional part of a request has a request count of 0 but must still be reported as
		// unpriced.
		t.Cost.UnpricedCount += max(dailyUsage.CoreCounts[usage.Requests], 1)
	}
}

// GetRequestCount returns the number of requests.
func (t *Totals) GetRequestCount() int64 { return t.CoreCounts[usage.Requests] }

// GetPromptTokens returns the sum of uncached input, cache read and both cache write token counts.
func (t *Totals) GetPromptTokens() int64 {
	return t.CoreCounts[usage.UncachedInputTokens] + t.CoreCounts[usage.CacheReadTokens] +
		t.CoreCounts[usage.CacheWriteTokens] + t.CoreCounts[usage.CacheWriteLongTokens]
}

// GetTotalTokens returns the sum of prompt and output tokens.
func (t *Totals) GetTotalTokens() int64 {
	return t.GetPromptTokens() + t.CoreCounts[usage.OutputTokens]
}

// GetBilledDifference returns Cost minus CatalogCost, the difference due to billed and estimated costs.
func (t *Totals) GetBilledDifference() money.Amount {
	return t.Cost.Priced.Sub(t.CatalogCost.GetTotal())
}

// MeasureUsage returns the value of meter, or 0 if it cannot be computed from request totals.
func (t *Totals) MeasureUsage(meter pricing.Meter) money.Amount {
	switch meter {
	case pricing.MeterRequests:
		return money.NewFromInt(t.GetRequestCount())
	case pricing.MeterTokens:
		return money.NewFromInt(t.GetTotalTokens())
	case pricing.MeterInputTokens:
		return money.NewFromInt(t.GetPromptTokens())
	case pricing.MeterOutputTokens:
		return money.NewFromInt(t.CoreCounts[usage.OutputTokens])
	case pricing.MeterCost:
		return t.Cost.Priced
	}
	return money.Zero
}

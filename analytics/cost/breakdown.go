package cost

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// Breakdown splits a cost by component. InputCost, OutputCost, Fees and UndividedCost sum to the total.
type Breakdown struct {
	Counts usage.Counts
	// ReasoningCost is included in OutputCost. Fees covers tool and per-request fees. UndividedCost is the logged cost
	// of models without a known rate.
	InputCost, OutputCost, ReasoningCost, Fees, UndividedCost money.Amount

	// actualCostByField is the cost of each prompt token field at its own rate. uncachedCostByField is its cost at the
	// input rate.
	actualCostByField, uncachedCostByField [usage.CoreFieldCount]money.Amount
	// UndividedInputCost is the prompt share of UndividedCost, in proportion to token counts.
	UndividedInputCost money.Amount
}

var promptTokenFields = [...]usage.Field{
	usage.UncachedInputTokens,
	usage.CacheReadTokens,
	usage.CacheWriteTokens,
	usage.CacheWriteLongTokens,
}

// ComputeBreakdown splits the cost of the scope. A billed cost is allocated in proportion to the calculated cost.
func ComputeBreakdown(scope *analytics.Scope) *Breakdown {
	breakdown := &Breakdown{}
	scope.ForEachUsage(breakdown.AddUsage)
	return breakdown
}

// AddUsage adds one daily usage row to the breakdown.
func (b *Breakdown) AddUsage(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
	counts := dailyUsage.GetCounts()
	rate := dimensions.GetRate(dailyUsage.Day)
	b.Counts.AddCounts(&counts)
	var totals ledger.Totals
	totals.AddDailyUsage(dailyUsage, dimensions, rate)
	calculatedCost := totals.CatalogCost.GetTotal()
	if !calculatedCost.IsPositive() {
		b.UndividedCost = b.UndividedCost.Add(totals.Cost.Priced)
		promptCost := totals.Cost.Priced.MulRatio(max(0, totals.GetPromptTokens()), max(1, totals.GetTotalTokens()))
		b.UndividedInputCost = b.UndividedInputCost.Add(promptCost)
		return
	}
	computeCost := func(partialCounts usage.Counts) money.Amount { return rate.ComputeCost(&partialCounts).GetTotal() }
	scaleToActualCost := func(amount money.Amount) money.Amount {
		return amount.MulDiv(totals.Cost.Priced, calculatedCost)
	}
	fees := computeCost(usage.Counts{
		usage.Requests:     counts[usage.Requests],
		usage.WebSearches:  counts[usage.WebSearches],
		usage.FileSearches: counts[usage.FileSearches],
	})
	outputCost := computeCost(usage.Counts{
		usage.OutputTokens: counts[usage.OutputTokens], usage.ReasoningTokens: counts[usage.ReasoningTokens],
		usage.OutputAudioTokens: counts[usage.OutputAudioTokens],
		usage.OutputImageTokens: counts[usage.OutputImageTokens],
	})
	reasoningCost := computeCost(usage.Counts{
		usage.OutputTokens:    counts[usage.ReasoningTokens],
		usage.ReasoningTokens: counts[usage.ReasoningTokens],
	})
	scaledFees := scaleToActualCost(fees)
	scaledFeesAndOutput := scaleToActualCost(fees.Add(outputCost))
	b.Fees = b.Fees.Add(scaledFees)
	b.OutputCost = b.OutputCost.Add(scaledFeesAndOutput.Sub(scaledFees))
	b.InputCost = b.InputCost.Add(totals.Cost.Priced.Sub(scaledFeesAndOutput))
	b.ReasoningCost = b.ReasoningCost.Add(scaleToActualCost(reasoningCost))
	for _, field := range promptTokenFields {
		var fieldCounts usage.Counts
		fieldCounts[field] = counts[field]
		cost := rate.ComputeCost(&fieldCounts)
		b.actualCostByField[field] = b.actualCostByField[field].Add(cost.GetTotal())
		b.uncachedCostByField[field] = b.uncachedCostByField[field].Add(cost.Uncached)
	}
}

// ComputeCacheCostRatio returns the cost of the given prompt tokens at the breakdown's cache rates, divided by their
// uncached cost.
func (b *Breakdown) ComputeCacheCostRatio(totals *ledger.Totals) (ratio float64) {
	if totals.GetPromptTokens() == 0 {
		return 1
	}
	for _, field := range promptTokenFields {
		fieldRatio := DivideOrOne(b.actualCostByField[field].ToFloat64(), b.uncachedCostByField[field].ToFloat64())
		ratio += float64(totals.CoreCounts[field]) * fieldRatio
	}
	return ratio / float64(totals.GetPromptTokens())
}

// DivideOrOne returns value / average, or 1 if average is 0.
func DivideOrOne(value, average float64) float64 {
	if average == 0 {
		return 1
	}
	return value / average
}

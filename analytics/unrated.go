package analytics

import (
	"fmt"
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// UnratedCost is the logged cost of models without a known rate. It cannot be split by token type.
type UnratedCost struct {
	Cost   money.Amount
	models map[string]bool
}

// SumUnratedCost returns the UnratedCost of the scope.
func (s *Scope) SumUnratedCost() UnratedCost {
	unrated := UnratedCost{models: map[string]bool{}}
	hasCost := func(dimensions *ledger.UsageDimensions) bool {
		return dimensions.HasBilledCost || dimensions.HasEstimatedCost
	}
	if !slices.ContainsFunc(s.Dimensions, hasCost) { // Most logs have no cost field, so skip the scan.
		return unrated
	}
	s.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		if hasCost(dimensions) && dimensions.GetRate(dailyUsage.Day) == nil {
			var totals ledger.Totals
			totals.AddDailyUsage(dailyUsage, dimensions, nil)
			if !totals.Cost.Priced.IsZero() {
				unrated.Cost = unrated.Cost.Add(totals.Cost.Priced)
				unrated.models[dimensions.Model] = true
			}
		}
	})
	return unrated
}

// BuildNotices returns a notice that requests the missing prices. effectText is a sentence that describes the effect
// on the report.
func (u UnratedCost) BuildNotices(currency money.Currency, effectText string) []report.Notice {
	if u.Cost.IsZero() {
		return nil
	}
	return []report.Notice{{Code: "unrated", Link: "/settings/prices", Text: fmt.Sprintf(
		"%s of request cost came with the logs, for models with no known rate: %s. %s Add a price or an alias.",
		currency.FormatRounded(u.Cost),
		FormatTruncatedList(u.models),
		effectText,
	)}}
}

// HasKnownRates returns false if the calculated cost is 0 because no request has a rate.
func HasKnownRates(totals *ledger.Totals) bool {
	return !totals.CatalogCost.Uncached.IsZero() || totals.Cost.Priced.IsZero() && totals.Cost.IsKnown()
}

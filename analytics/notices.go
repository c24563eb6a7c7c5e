package analytics

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// If assumed rates account for less than 1/bannerThresholdDivisor of the cost, the notice has no link, so pages render
// it as a footnote instead of a banner.
const bannerThresholdDivisor = 1000

// BuildCostNotices returns notices about usage excluded from the scope's costs and about assumed rates.
func (s *Scope) BuildCostNotices() (notices []report.Notice) {
	var unpricedTotals ledger.Totals
	var assumedCost money.Amount
	unpricedModels := map[string]bool{}
	assumedRateModels := map[string]bool{}
	s.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		rate := dimensions.GetRate(dailyUsage.Day)
		switch dimensions.GetCostSource(rate) {
		case ledger.CostUnknown:
			// Otherwise BuildCurrencyNotices reports the missing exchange rate.
			if s.Config.CanConvertCosts(dailyUsage.Day) {
				unpricedTotals.AddDailyUsage(dailyUsage, dimensions, nil)
				unpricedModels[dimensions.Model] = true
			}
		case ledger.CostFromRate:
			if counts := dailyUsage.GetCounts(); len(rate.ListAssumptions(&counts)) > 0 {
				assumedRateModels[rate.Model] = true
				assumedCost = assumedCost.Add(computeAssumedCost(rate, &counts))
			}
		}
	})
	if !s.IsEmpty() && len(s.ListCoveredMonths()) == 0 {
		notices = append(notices, report.Notice{
			Code: "empty_period",
			Text: fmt.Sprintf("There is no usage in this period; the data runs from %s to %s.", s.FirstDay, s.LastDay),
		})
	}
	if len(unpricedModels) > 0 {
		notices = append(notices, report.Notice{Code: "unpriced", Link: "/settings/prices", Text: fmt.Sprintf(
			"Costs leave out %s with no known price: %s. Add a price or an alias, and all history is repriced.",
			report.FormatPlural(unpricedTotals.Cost.UnpricedCount, "request"), FormatTruncatedList(unpricedModels))})
	}
	if len(assumedRateModels) > 0 {
		notice := report.Notice{Code: "assumed_rates", Text: fmt.Sprintf(
			"%s of request cost rests on an assumed rate, for %s. The health report says which.",
			s.Config.Currency.FormatRounded(assumedCost),
			FormatTruncatedList(assumedRateModels),
		)}
		if !assumedCost.Less(s.ComputeTotals().Cost.Priced.MulRatio(1, bannerThresholdDivisor)) {
			notice.Link = "/settings/health"
		}
		notices = append(notices, notice)
	}
	return slices.Concat(notices, s.BuildCurrencyNotices(), s.buildResyncNotices(), s.BuildClosingNotices())
}

// computeAssumedCost returns the cost of the components with assumed rates, or the total cost if the assumption
// applies to the entire rate.
func computeAssumedCost(rate *catalog.Rate, counts *usage.Counts) (cost money.Amount) {
	costLines := rate.ExplainCost(counts)
	isEntireRateAssumed := !slices.ContainsFunc(costLines, func(costLine catalog.CostLine) bool {
		return costLine.Assumption != ""
	})
	for _, costLine := range costLines {
		if isEntireRateAssumed || costLine.Assumption != "" {
			cost = cost.Add(costLine.Amount)
		}
	}
	return cost
}

// BuildMarginNotices returns the cost notices, plus notices about the source and completeness of revenue.
func (s *Scope) BuildMarginNotices() []report.Notice {
	notices := slices.Concat(s.BuildCostNotices(), s.BuildMissingRateNotices(), s.buildRevenueNotices())
	if cappedCustomerCount := s.CountCappedCustomers(); cappedCustomerCount > 0 {
		notices = append(notices, report.Notice{Code: "charge_too_large", Link: "/settings/plans", Text: fmt.Sprintf(
			"Revenue is wrong: the plans charge %s more than %s in a cycle, where counting stops. Check each `price` and its `per`.",
			report.FormatPlural(cappedCustomerCount, "customer"),
			s.Config.Currency.FormatRounded(pricing.MaxCharge),
		)})
	}
	return append(notices, s.BuildPartialMonthNotices()...)
}

func (s *Scope) BuildPartialMonthNotices() (notices []report.Notice) {
	for _, month := range s.ListCoveredMonths() {
		if s.IsPartialMonth(month) {
			firstDay := max(s.FirstDay, month.GetFirstDay())
			lastDay := min(s.LastDay, month.GetLastDay())
			rangeText := "only " + firstDay.String()
			if firstDay < lastDay {
				rangeText = fmt.Sprintf("%s to %s", firstDay, lastDay)
			}
			notices = append(notices, report.Notice{
				Code: "partial_month",
				Text: fmt.Sprintf("%s is partial: usage and revenue both cover %s.", month, rangeText),
			})
		}
	}
	return notices
}

func FormatTruncatedList(nameSet map[string]bool) string {
	names := slices.Sorted(maps.Keys(nameSet))
	if len(names) > 4 {
		return fmt.Sprintf("%s and %s more", strings.Join(names[:3], ", "), report.FormatCount(len(names)-3))
	}
	return strings.Join(names, ", ")
}

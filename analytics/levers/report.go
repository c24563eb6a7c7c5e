package levers

import (
	"cmp"
	"context"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
)

// Summary is the waterfall's three totals, and the savings between them.
type Summary struct {
	ListCost         money.Optional `json:"list_cost"`
	RealizedSaving   money.Optional `json:"saving_in_use"`
	Cost             money.Cost     `json:"cost"`
	MeasuredSaving   money.Optional `json:"measured_saving"`
	AssumedSaving    money.Optional `json:"assumed_saving"`
	CostWithLevers   money.Optional `json:"cost_with_levers"`
	UnpricedRequests int64          `json:"unpriced_requests"`
}

// Report has one row per step from list cost to actual cost, followed by one row per lever.
type Report = report.Report[Summary, Step]

// BuildWaterfallReport reports the savings already realized and the estimated savings of levers.
func BuildWaterfallReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	levers []Lever,
) (*Report, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	stack, err := PrepareStack(ctx, scope, levers)
	if err != nil {
		return nil, err
	}
	report := buildRealizedSavings(scope, stack.unratedUsage.Cost)
	var measuredSaving, assumedSaving money.Amount
	isComplete := true
	for _, step := range stack.BuildSteps() {
		isComplete = isComplete && step.Change.Known
		saving := &assumedSaving
		if step.Basis == Measured {
			saving = &measuredSaving
		}
		*saving, report.Rows = saving.Sub(step.Change.Amount), append(report.Rows, step)
	}
	if summary := &report.Summary; summary.Cost.ToOptional().Known {
		summary.MeasuredSaving = money.NewOptionalIf(isComplete || !measuredSaving.IsZero(), measuredSaving)
		summary.AssumedSaving = money.NewOptionalIf(isComplete || !assumedSaving.IsZero(), assumedSaving)
		summary.CostWithLevers = money.NewOptional(summary.Cost.Priced.Sub(measuredSaving).Sub(assumedSaving))
	}
	report.Notices = slices.Concat(
		scope.BuildCostNotices(),
		stack.unratedUsage.BuildNotices(
			snapshot.Config.Currency,
			"Their list price is unknown, so what is saved already leaves them out.",
		),
		stack.BuildNotices(),
	)
	return report, report.ApplyPaging(filter.Paging, "")
}

// rateBreakdown holds the rates from list price to served rate. Each adds one adjustment: custom prices, discounts,
// service tier.
type rateBreakdown struct{ listRate, customRate, discountedRate, servedRate *catalog.Rate }

// newRateResolver returns a function that builds a rateBreakdown. It skips the catalog lookups if no override or tier
// can make the rates differ.
func newRateResolver(scope *analytics.Scope) func(*ledger.DailyUsage, *ledger.UsageDimensions) rateBreakdown {
	undiscountedCatalog := scope.Config.Catalog
	overrides := scope.Config.Prices
	if len(overrides.Discounts) > 0 {
		overrides.Discounts = nil
		undiscountedCatalog = scope.Config.NewCatalog(overrides)
	}
	listCatalog := undiscountedCatalog
	if len(overrides.Prices) > 0 {
		overrides.Prices = nil
		listCatalog = scope.Config.NewCatalog(overrides)
	}
	return func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) rateBreakdown {
		servedRate := dimensions.GetRate(dailyUsage.Day)
		rates := rateBreakdown{
			listRate:       servedRate,
			customRate:     servedRate,
			discountedRate: servedRate,
			servedRate:     servedRate,
		}
		if servedRate == nil || servedRate.Tier == "" && listCatalog == scope.Config.Catalog {
			return rates
		}
		rateQuery := dimensions.BuildRateQuery(dailyUsage.Day)
		rateQuery.Tier = ""
		rates.discountedRate = cmp.Or(scope.Config.Catalog.GetRate(rateQuery), servedRate)
		rates.customRate = cmp.Or(undiscountedCatalog.GetRate(rateQuery), rates.discountedRate)
		// A custom model has no list price, so use its custom price.
		rates.listRate = cmp.Or(listCatalog.GetRate(rateQuery), rates.customRate)
		return rates
	}
}

// buildRealizedSavings applies the cache steps after the rate steps, so that they match the cache report. unratedCost
// is included in the list cost, or it would appear as a surcharge.
func buildRealizedSavings(scope *analytics.Scope, unratedCost money.Amount) *Report {
	var totals ledger.Totals
	var runningCost, customPriceChange, discountChange, batchChange, priorityChange money.Amount
	resolveRates := newRateResolver(scope)
	forEachPlan(scope, func(_ string, usageRecords ledger.DailyUsageList) {
		for i := range usageRecords {
			dailyUsage := &usageRecords[i]
			previousCost := totals.CatalogCost.Uncached
			scope.AddDailyUsage(&totals, dailyUsage)
			rates := resolveRates(dailyUsage, scope.Dimensions[dailyUsage.DimensionsIndex])
			servedCost := totals.CatalogCost.Uncached.Sub(previousCost)
			computeCostAtRate := func(rate *catalog.Rate) money.Amount {
				if rate == rates.servedRate {
					return servedCost
				}
				return rate.ComputeCost(new(dailyUsage.GetCounts())).Uncached
			}
			listCost := computeCostAtRate(rates.listRate)
			customCost := computeCostAtRate(rates.customRate)
			discountedCost := computeCostAtRate(rates.discountedRate)
			runningCost = runningCost.Add(listCost)
			customPriceChange = customPriceChange.Add(customCost.Sub(listCost))
			discountChange = discountChange.Add(discountedCost.Sub(customCost))
			if isDiscountedTier(scope.Dimensions[dailyUsage.DimensionsIndex], rates.servedRate) {
				batchChange = batchChange.Add(servedCost.Sub(discountedCost))
			} else {
				priorityChange = priorityChange.Add(servedCost.Sub(discountedCost))
			}
		}
	})
	runningCost = runningCost.Add(unratedCost)
	wrapIfPriced := func(amount money.Amount) money.Optional {
		return money.NewOptionalIf(totals.Cost.IsKnown() && analytics.HasKnownRates(&totals), amount)
	}
	report := &Report{
		Summary: Summary{
			ListCost:         wrapIfPriced(runningCost),
			RealizedSaving:   wrapIfPriced(runningCost.Sub(totals.Cost.Priced)),
			Cost:             totals.Cost,
			UnpricedRequests: totals.Cost.UnpricedCount,
		},
	}
	addStep := func(kind, name string, change money.Amount, note string) {
		runningCost = runningCost.Add(change)
		report.Rows = append(report.Rows, Step{
			Name:       name,
			Kind:       kind,
			IsRealized: true,
			Basis:      Measured,
			Change:     wrapIfPriced(change),
			CostAfter:  wrapIfPriced(runningCost),
			Note:       note,
		})
	}
	addStep("own_prices", "Your own prices", customPriceChange, "The prices that you entered, against the catalog's.")
	addStep("discounts", "Your discounts", discountChange, "The discounts that you entered.")
	addStep(
		"batch_and_flex",
		"Batch and flex",
		batchChange,
		"Requests served in these tiers, against the standard one, before any cache.",
	)
	addStep(
		"priority",
		"Priority",
		priorityChange,
		"Requests served in any other tier, against the standard one, before any cache.",
	)
	addStep(
		"cache_reads",
		"Cache reads",
		totals.CatalogCost.ReadSavings.Neg(),
		"Prompt tokens read from the cache, against the input rate.",
	)
	addStep(
		"write_premium",
		"Write premium",
		totals.CatalogCost.WritePremium,
		"Prompt tokens written to the cache, against the input rate.",
	)
	addStep(
		"billed_difference",
		"Billed difference",
		totals.GetBilledDifference().Sub(unratedCost),
		"Costs that came with the logs, against the calculated ones.",
	)
	return report
}

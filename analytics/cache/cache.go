package cache

import (
	"cmp"
	"context"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// CacheFigures breaks down the difference between UncachedCost and the actual Cost.
type CacheFigures struct {
	UncachedCost     money.Optional `json:"uncached_cost"`
	ReadSavings      money.Optional `json:"read_savings"`
	WritePremium     money.Optional `json:"write_premium"`
	BilledDifference money.Optional `json:"billed_difference"`
	Cost             money.Cost     `json:"cost"`
	NetSavings       money.Optional `json:"net_savings"`
	HitRate          report.Share   `json:"hit_rate"`
}

// CacheSummary extends CacheFigures with the saving rates.
type CacheSummary struct {
	CacheFigures
	InputSavingRate      report.Share `json:"input_saving_rate"`
	TotalSavingRate      report.Share `json:"total_saving_rate"`
	UnpricedRequestCount int64        `json:"unpriced_requests"`
}

// CacheRow holds the CacheFigures of one group.
type CacheRow struct {
	Key string `json:"key"`
	CacheFigures
}

// CacheReport lists prompt cache savings, grouped by one dimension.
type CacheReport = report.Report[CacheSummary, CacheRow]

func computeCacheFigures(totals *ledger.Totals) CacheFigures {
	calculatedCost := totals.CatalogCost
	getAmountIfRated := func(amount money.Amount) money.Optional {
		return money.NewOptionalIf(analytics.HasKnownRates(totals), amount)
	}
	// Includes the entire cost of usage without a rate, so that the components sum to Cost.
	billedDifference := money.NewOptionalIf(
		analytics.HasKnownRates(totals) || totals.Cost.IsKnown(),
		totals.GetBilledDifference(),
	)
	return CacheFigures{
		UncachedCost:     getAmountIfRated(calculatedCost.Uncached),
		ReadSavings:      getAmountIfRated(calculatedCost.ReadSavings),
		WritePremium:     getAmountIfRated(calculatedCost.WritePremium),
		BilledDifference: billedDifference,
		Cost:             totals.Cost,
		NetSavings:       getAmountIfRated(calculatedCost.ReadSavings.Sub(calculatedCost.WritePremium)),
		HitRate:          report.ComputeCountShare(totals.CoreCounts[usage.CacheReadTokens], totals.GetPromptTokens()),
	}
}

// BuildCacheReport reports prompt cache savings, grouped by Filter.GroupBy.
func BuildCacheReport(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter) (*CacheReport, error) {
	result, err := analytics.BuildGroupedReport(ctx, snapshot, filter, "-uncached_cost",
		func(totals *ledger.Totals) CacheSummary {
			return CacheSummary{
				CacheFigures:         computeCacheFigures(totals),
				UnpricedRequestCount: totals.Cost.UnpricedCount,
			}
		},
		func(key string, totals *ledger.Totals) CacheRow {
			return CacheRow{Key: key, CacheFigures: computeCacheFigures(totals)}
		})
	if err != nil {
		return nil, err
	}
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result.Notices = append(
		result.Notices,
		scope.SumUnratedCost().
			BuildNotices(snapshot.Config.Currency, "What the cache saves on them is unknown, and all of their cost counts as billed difference.")...)
	var uncachedInputCost money.Amount
	scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		uncachedInputCost = uncachedInputCost.Add(ledger.ComputeCacheUsage(dailyUsage, dimensions).UncachedInputCost)
	})
	result.Summary.InputSavingRate = report.ComputeShare(result.Summary.NetSavings.Amount, uncachedInputCost)
	result.Summary.TotalSavingRate = report.ComputeShare(
		result.Summary.NetSavings.Amount,
		result.Summary.UncachedCost.Amount,
	)
	return result, nil
}

// CacheLoss describes a feature and model whose cache write premium exceeded its read savings.
type CacheLoss struct {
	Feature string `json:"feature"`
	Model   string `json:"model"`
	// MonthCount is the number of months with a net loss. The amounts cover only those months.
	MonthCount   int          `json:"months"`
	ReadSavings  money.Amount `json:"read_savings"`
	WritePremium money.Amount `json:"write_premium"`
	NetSavings   money.Amount `json:"net_savings"`
	HitRate      report.Share `json:"hit_rate"`
}

// FindCacheLosses lists the features and models with negative net savings, largest loss first. Each month is evaluated
// separately, so that earlier savings do not mask a later regression.
func FindCacheLosses(scope *analytics.Scope) (losses []CacheLoss) {
	type featureModelKey struct{ feature, model string }
	monthlyTotalsByKey := map[featureModelKey]map[calendar.Month]*ledger.Totals{}
	scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		key := featureModelKey{feature: cmp.Or(dimensions.Feature, analytics.NoneKey), model: dimensions.Model}
		month := dailyUsage.Day.GetMonth()
		if monthlyTotalsByKey[key] == nil {
			monthlyTotalsByKey[key] = map[calendar.Month]*ledger.Totals{}
		}
		if monthlyTotalsByKey[key][month] == nil {
			monthlyTotalsByKey[key][month] = &ledger.Totals{}
		}
		scope.AddDailyUsage(monthlyTotalsByKey[key][month], dailyUsage)
	})
	for key, totalsByMonth := range monthlyTotalsByKey {
		var lossTotals ledger.Totals
		monthCount := 0
		for _, totals := range totalsByMonth {
			if totals.CatalogCost.ReadSavings.Less(totals.CatalogCost.WritePremium) {
				lossTotals.AddTotals(totals)
				monthCount++
			}
		}
		if cacheFigures := computeCacheFigures(&lossTotals); monthCount > 0 {
			losses = append(losses, CacheLoss{
				Feature:      key.feature,
				Model:        key.model,
				MonthCount:   monthCount,
				ReadSavings:  cacheFigures.ReadSavings.Amount,
				WritePremium: cacheFigures.WritePremium.Amount,
				NetSavings:   cacheFigures.NetSavings.Amount,
				HitRate:      cacheFigures.HitRate,
			})
		}
	}
	slices.SortFunc(losses, func(a, b CacheLoss) int {
		return cmp.Or(a.NetSavings.Cmp(b.NetSavings), cmp.Compare(a.Feature, b.Feature), cmp.Compare(a.Model, b.Model))
	})
	return losses
}

func collectDailyCacheUsage(scope *analytics.Scope) ledger.CacheUsageByDay {
	dailyCacheUsage := ledger.CacheUsageByDay{}
	if scope.Customer != "" {
		scope.ForEachAccountUsage(scope.Accounts[0], dailyCacheUsage.AddDailyUsage)
		return dailyCacheUsage
	}
	for plan, planTotals := range scope.UsageByPlan {
		for key, cacheUsage := range planTotals.Cache {
			if scope.CoversPlan(plan) && key.Day >= scope.From && key.Day < scope.Until &&
				*cacheUsage != (ledger.CacheUsage{}) {
				dailyCacheUsage.AddCacheUsage(key, cacheUsage)
			}
		}
	}
	return dailyCacheUsage
}

func computeHitRate(cacheUsage *ledger.CacheUsage) report.Share {
	return report.ComputeCountShare(cacheUsage.CacheReadTokens, cacheUsage.PromptTokens)
}

// ComputeHitRates returns the days of the scope and, for each of features, the hit rate on each day.
func ComputeHitRates(scope *analytics.Scope, features []string) (days []calendar.Day, hitRates [][]report.Share) {
	for day := max(scope.From, scope.FirstDay); day < scope.GetObservedEnd(); day++ {
		days = append(days, day)
	}
	for range features {
		hitRates = append(hitRates, slices.Repeat([]report.Share{report.UndefinedShare}, len(days)))
	}
	for key, cacheUsage := range collectDailyCacheUsage(scope) {
		if i := slices.Index(features, cmp.Or(key.Feature, analytics.NoneKey)); i >= 0 {
			hitRates[i][key.Day-days[0]] = computeHitRate(cacheUsage)
		}
	}
	return days, hitRates
}

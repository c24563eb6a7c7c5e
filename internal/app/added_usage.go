package app

import (
	"maps"
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store/query"
)

// AddedUsage summarizes the usage that an import adds, at current prices.
type AddedUsage struct {
	Requests         int64          `json:"requests"`
	Cost             money.Amount   `json:"cost"`
	Currency         money.Currency `json:"currency"`
	UnpricedRequests int64          `json:"unpriced_requests"`
	UnpricedModels   []string       `json:"unpriced_models,omitempty"`
	// MissingRate, if set, names the exchange rate missing for UnconvertedRequests, which are a subset of
	// UnpricedRequests.
	MissingRate         string `json:"missing_rate,omitempty"`
	UnconvertedRequests int64  `json:"unconverted_requests,omitempty"`
	// CustomerShare is the share of cost attributed to a customer, or the share of requests if the cost is 0.
	// TeamShare and KeyShare are the same share with the team or API key as the fallback customer.
	CustomerShare report.Share `json:"customer_share"`
	TeamShare     report.Share `json:"team_share"`
	KeyShare      report.Share `json:"key_share"`
	// UserShare is the share of cost, or of requests, that has a user_id. It is included in CustomerShare.
	UserShare report.Share `json:"user_share"`
}

// addedUsageAccumulator is the store.Consumer that computes an AddedUsage.
type addedUsageAccumulator struct {
	config          *config.Config
	symbols         query.SymbolTable
	dailyUsageByKey map[addedUsageKey]*ledger.DailyUsage
	// overflowErr is set if a bucket could not be added.
	overflowErr error
}

type addedUsageKey struct {
	dimensionKey                             query.DimensionKey
	day                                      calendar.Day
	hasCustomer, hasUser, hasTeam, hasAPIKey bool
}

func newAddedUsageAccumulator(config *config.Config) *addedUsageAccumulator {
	return &addedUsageAccumulator{config: config, dailyUsageByKey: map[addedUsageKey]*ledger.DailyUsage{}}
}

func (a *addedUsageAccumulator) GetSymbols() *query.SymbolTable { return &a.symbols }

// AddBucket must not panic, because the store calls it on goroutines of its own.
func (a *addedUsageAccumulator) AddBucket(bucket *query.Bucket) {
	if a.overflowErr == nil {
		a.overflowErr = money.CatchOverflow(func() error {
			a.accumulateBucket(bucket)
			return nil
		})
	}
}

func (a *addedUsageAccumulator) accumulateBucket(bucket *query.Bucket) {
	bucket = a.config.ConvertBucketCosts(bucket)
	key := addedUsageKey{
		dimensionKey: bucket.Dimensions,
		day:          bucket.Day,
		hasCustomer:  bucket.Customer != 0,
		hasUser:      bucket.User != 0,
		hasTeam:      bucket.Team != 0,
		hasAPIKey:    bucket.APIKey != 0,
	}
	key.dimensionKey.Feature = 0
	dailyUsage := ledger.NewDailyUsage(bucket.Day, 0, &bucket.Counts, bucket.BilledCost, bucket.EstimatedCost)
	if existingUsage := a.dailyUsageByKey[key]; existingUsage != nil {
		existingUsage.AddUsage(&dailyUsage)
	} else {
		a.dailyUsageByKey[key] = new(dailyUsage)
	}
}

// buildAddedUsage returns errCostOverflow if the cost overflows.
func (a *addedUsageAccumulator) buildAddedUsage() (addedUsage *AddedUsage, err error) {
	err = catchOverflow(errCostOverflow, func() error {
		if a.overflowErr == nil {
			addedUsage = a.priceUsage()
		}
		return a.overflowErr
	})
	return addedUsage, err
}

func (a *addedUsageAccumulator) priceUsage() *AddedUsage {
	var overallTotals, customerTotals, userTotals, teamTotals, apiKeyTotals ledger.Totals
	var unconvertedCount int64
	unpricedModels := map[string]bool{}
	firstUnconvertedDay := calendar.MaxDay
	for usageKey, dailyUsage := range a.dailyUsageByKey {
		var totals ledger.Totals
		dimensions := ledger.NewUsageDimensions(&a.symbols, usageKey.dimensionKey)
		totals.AddDailyUsage(dailyUsage, dimensions, a.config.Catalog.GetRate(dimensions.BuildRateQuery(usageKey.day)))
		if !a.config.CanConvertCosts(usageKey.day) {
			unconvertedCount += totals.Cost.UnpricedCount
			firstUnconvertedDay = min(firstUnconvertedDay, usageKey.day)
		} else if totals.Cost.UnpricedCount > 0 {
			unpricedModels[dimensions.Model] = true
		}
		for groupTotals, isInGroup := range map[*ledger.Totals]bool{
			&overallTotals:  true,
			&customerTotals: usageKey.hasCustomer || usageKey.hasUser,
			&userTotals:     usageKey.hasUser,
			&teamTotals:     usageKey.hasCustomer || usageKey.hasUser || usageKey.hasTeam,
			&apiKeyTotals:   usageKey.hasCustomer || usageKey.hasUser || usageKey.hasAPIKey,
		} {
			if isInGroup {
				groupTotals.AddTotals(&totals)
			}
		}
	}
	computeShare := func(subtotal *ledger.Totals) report.Share {
		if overallTotals.Cost.Priced.IsZero() {
			return report.ComputeCountShare(subtotal.GetRequestCount(), overallTotals.GetRequestCount())
		}
		return report.ComputeShare(subtotal.Cost.Priced, overallTotals.Cost.Priced)
	}
	addedUsage := &AddedUsage{
		Requests:            overallTotals.GetRequestCount(),
		Cost:                overallTotals.Cost.Priced,
		Currency:            a.config.Currency,
		UnpricedRequests:    overallTotals.Cost.UnpricedCount,
		UnpricedModels:      slices.Sorted(maps.Keys(unpricedModels)),
		UnconvertedRequests: unconvertedCount,
		CustomerShare:       computeShare(&customerTotals),
		TeamShare:           computeShare(&teamTotals),
		KeyShare:            computeShare(&apiKeyTotals),
		UserShare:           computeShare(&userTotals),
	}
	if unconvertedCount > 0 {
		addedUsage.MissingRate = fx.MissingRate{
			From: money.USD,
			To:   a.config.Currency,
			Day:  firstUnconvertedDay,
		}.String()
	}
	return addedUsage
}

package latency

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// TierRow compares the cost of one served tier with the cost of the same requests at the standard rate.
type TierRow struct {
	Tier         string         `json:"key" label:"Tier"`
	RequestCount int64          `json:"requests"`
	Cost         money.Optional `json:"cost"`
	// StandardCost is unknown if UncomparedCount > 0. Saving covers only the compared requests.
	StandardCost    money.Optional `json:"standard_cost"`
	Saving          money.Optional `json:"tier_saving"`
	UncomparedCount int64          `json:"uncompared_requests"`
}

// TiersSummary totals the tier savings and premiums, and includes ServiceStats.
type TiersSummary struct {
	RequestCount    int64          `json:"requests"`
	Cost            money.Optional `json:"cost"`
	Saving          money.Optional `json:"tier_saving"`
	BatchSaving     money.Optional `json:"batch_saving"`
	FlexSaving      money.Optional `json:"flex_saving"`
	PriorityPremium money.Optional `json:"priority_premium"`
	ServiceStats
}

// TiersReport lists cost by served tier.
type TiersReport = report.Report[TiersSummary, TierRow]

// tierTotals is the usage of one tier. comparedCost and standardCost cover the requests for which both are known.
type tierTotals struct {
	ledger.Totals
	comparedCost, standardCost money.Amount
	hasComparison              bool
	uncomparedCount            int64
}

// BuildTiersReport compares each tier's cost with the standard rate, using the ledger's totals. It scans requests only
// if status or requested_tier is logged.
func BuildTiersReport(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter) (*TiersReport, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	serviceStats, notices, err := computeServiceStats(ctx, scope)
	if err != nil {
		return nil, err
	}
	r := &TiersReport{
		Summary: TiersSummary{ServiceStats: serviceStats},
		Notices: append(scope.BuildCostNotices(), notices...),
	}
	var overallTotals ledger.Totals
	var uncomparedCount int64
	for tier, totals := range sumByTier(scope) {
		saving := money.NewOptionalIf(
			totals.hasComparison && totals.Cost.IsKnown(),
			totals.standardCost.Sub(totals.comparedCost),
		)
		r.Rows = append(r.Rows, TierRow{
			Tier:         tier,
			RequestCount: totals.GetRequestCount(),
			Cost:         totals.Cost.ToOptional(),
			StandardCost: money.NewOptionalIf(
				totals.uncomparedCount == 0 && totals.Cost.IsKnown(),
				totals.standardCost,
			),
			Saving:          saving,
			UncomparedCount: totals.uncomparedCount,
		})
		r.Summary.addSaving(tier, saving)
		overallTotals.AddTotals(&totals.Totals)
		uncomparedCount += totals.uncomparedCount
	}
	r.Summary.RequestCount = overallTotals.GetRequestCount()
	r.Summary.Cost = overallTotals.Cost.ToOptional()
	if uncomparedCount > 0 {
		r.Notices = append(
			r.Notices,
			report.Notice{Code: "uncompared_tiers", Link: "/settings/prices", Text: fmt.Sprintf(
				"Tier savings leave out %s whose model lacks a price for their tier or for the standard one.",
				report.FormatPlural(uncomparedCount, "request"),
			)},
		)
	}
	if !slices.ContainsFunc(r.Rows, func(row TierRow) bool { return row.Tier != tierStandard }) {
		r.Notices = append(r.Notices, report.Notice{
			Code: "no_tiers",
			Text: "Every request counts as standard. If some use batch, flex or priority, send service_tier.",
		})
	}
	return r, r.ApplyPaging(filter.Paging, "-cost")
}

func (s *TiersSummary) addSaving(tier string, saving money.Optional) {
	if !saving.Known {
		return
	}
	s.Saving = money.NewOptional(s.Saving.Amount.Add(saving.Amount))
	switch {
	case tier == "batch":
		s.BatchSaving = saving
	case tier == "flex":
		s.FlexSaving = saving
	case speedRankByTier[tier] > 0:
		s.PriorityPremium = money.NewOptional(s.PriorityPremium.Amount.Sub(saving.Amount))
	}
}

func sumByTier(scope *analytics.Scope) map[string]*tierTotals {
	totalsByTier := map[string]*tierTotals{}
	getTierTotals := func(dimensions *ledger.UsageDimensions) *tierTotals {
		tier := cmp.Or(dimensions.Tier, tierStandard)
		if totalsByTier[tier] == nil {
			totalsByTier[tier] = &tierTotals{}
		}
		return totalsByTier[tier]
	}
	scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		scope.AddDailyUsage(&getTierTotals(dimensions).Totals, dailyUsage)
	})
	if totals := totalsByTier[tierStandard]; totals != nil {
		totals.comparedCost = totals.Cost.Priced
		totals.standardCost = totals.Cost.Priced
		totals.hasComparison = true
	}
	// Iterate by day, because the standard rate can change within a month in which the tier's rate does not.
	scope.ForEachDailyUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		if dimensions.Tier != "" {
			getTierTotals(dimensions).compareWithStandard(scope, dailyUsage, dimensions)
		}
	})
	return totalsByTier
}

func (t *tierTotals) compareWithStandard(
	scope *analytics.Scope,
	dailyUsage *ledger.DailyUsage,
	dimensions *ledger.UsageDimensions,
) {
	rateQuery := dimensions.BuildRateQuery(dailyUsage.Day)
	rateQuery.Tier = ""
	standardRate := scope.Config.Catalog.GetRate(rateQuery)
	if standardRate == nil || !dimensions.HasBilledCost && !hasTierPrice(dimensions.GetRate(dailyUsage.Day)) {
		t.uncomparedCount += max(dailyUsage.CoreCounts[usage.Requests], 1)
		return
	}
	var actualTotals ledger.Totals
	scope.AddDailyUsage(&actualTotals, dailyUsage)
	t.comparedCost = t.comparedCost.Add(actualTotals.Cost.Priced)
	t.standardCost = t.standardCost.Add(standardRate.ComputeCost(new(dailyUsage.GetCounts())).GetTotal())
	t.hasComparison = true
}

// hasTierPrice is false if rate falls back to the standard price, which would report a saving of 0.
func hasTierPrice(rate *catalog.Rate) bool {
	return rate != nil &&
		!slices.ContainsFunc(
			rate.ListAssumptions(&usage.Counts{}),
			func(assumption string) bool { return strings.HasPrefix(assumption, rate.Tier+" tier") },
		)
}

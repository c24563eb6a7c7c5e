package cost

import (
	"cmp"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// ChargeRow is one cost component: a count multiplied by a rate, with the source of the rate.
type ChargeRow struct {
	Model     string         `json:"model"`
	Component string         `json:"component" label:"What"`
	Count     int64          `json:"count"`
	Rate      money.Optional `json:"rate" kind:"rate"`
	UnitSize  int64          `json:"per"`
	Amount    money.Optional `json:"amount"`
	Source    string         `json:"source" label:"Rate from"`
}

// ChargesSummary holds the total cost of the rows.
type ChargesSummary struct {
	Cost                 money.Cost `json:"cost"`
	UnpricedRequestCount int64      `json:"unpriced_requests"`
}

// ChargesReport itemises a cost by component.
type ChargesReport = report.Report[ChargesSummary, ChargeRow]

// BuildChargesReport itemises the cost of all usage in the scope.
func BuildChargesReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*ChargesReport, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	var accumulator chargeAccumulator
	scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		accumulator.addUsage(dailyUsage, dimensions, dimensions.GetRate(dailyUsage.Day))
	})
	result := accumulator.buildReport()
	result.Notices = scope.BuildCostNotices()
	return result, result.ApplyPaging(filter.Paging, "")
}

// chargeAccumulator groups usage by model and cost source (rate, billed cost or estimate).
type chargeAccumulator struct {
	usageByKey map[chargeKey]*chargeUsage
}

type chargeKey struct {
	model  string
	rate   *catalog.Rate
	source ledger.CostSource
}

type chargeUsage struct {
	counts usage.Counts
	totals ledger.Totals
}

func (a *chargeAccumulator) addUsage(
	dailyUsage *ledger.DailyUsage,
	dimensions *ledger.UsageDimensions,
	rate *catalog.Rate,
) {
	key := chargeKey{model: dimensions.Model, source: dimensions.GetCostSource(rate)}
	if key.source == ledger.CostFromRate {
		key.rate = rate
	}
	if a.usageByKey == nil {
		a.usageByKey = map[chargeKey]*chargeUsage{}
	}
	if a.usageByKey[key] == nil {
		a.usageByKey[key] = &chargeUsage{}
	}
	a.usageByKey[key].counts.AddCounts(new(dailyUsage.GetCounts()))
	a.usageByKey[key].totals.AddDailyUsage(dailyUsage, dimensions, rate)
}

func (a *chargeAccumulator) buildReport() *ChargesReport {
	result := &ChargesReport{}
	for key, itemUsage := range a.usageByKey {
		result.Summary.Cost = result.Summary.Cost.Add(itemUsage.totals.Cost)
		result.Summary.UnpricedRequestCount += itemUsage.totals.Cost.UnpricedCount
		row := ChargeRow{
			Model:     key.model,
			Component: "requests",
			Count:     itemUsage.totals.GetRequestCount(),
			UnitSize:  1,
			Amount:    money.NewOptional(itemUsage.totals.Cost.Priced),
		}
		switch key.source {
		case ledger.CostBilled:
			row.Source = "billed cost in the logs"
		case ledger.CostEstimated:
			row.Source = "another tool's estimate in the logs"
		case ledger.CostUnknown:
			row.Source = "no known price"
			row.Amount = money.Optional{}
		default:
			for _, costLine := range key.rate.ExplainCost(&itemUsage.counts) {
				source := describeRate(key.rate)
				if costLine.Assumption != "" {
					source += "; assumed: " + costLine.Assumption
				}
				result.Rows = append(result.Rows, ChargeRow{
					Model:     key.model,
					Component: string(costLine.Component),
					Count:     costLine.Count,
					Rate:      money.NewOptional(costLine.Rate),
					UnitSize:  costLine.Per,
					Amount:    money.NewOptional(costLine.Amount),
					Source:    source,
				})
			}
			continue
		}
		result.Rows = append(result.Rows, row)
	}
	slices.SortFunc(result.Rows, func(a, b ChargeRow) int {
		return cmp.Or(
			b.Amount.Amount.Cmp(a.Amount.Amount),
			cmp.Compare(a.Model, b.Model),
			cmp.Compare(a.Component, b.Component),
			cmp.Compare(a.Source, b.Source),
		)
	})
	return result
}

func describeRate(rate *catalog.Rate) string {
	text := rate.Source.String()
	if rate.EffectiveFrom != 0 {
		text += ", from " + rate.EffectiveFrom.String()
	}
	if rate.Tier != "" {
		text += ", " + rate.Tier
	}
	if rate.Region != "" {
		text += ", " + rate.Region
	}
	if rate.AbovePromptTokens > 0 {
		text += ", prompts above " + report.FormatCount(rate.AbovePromptTokens)
	}
	if !rate.TimeWindow.IsZero() {
		text += ", " + rate.TimeWindow.String()
	}
	return text
}

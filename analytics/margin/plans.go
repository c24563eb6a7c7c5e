package margin

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// PlansSummary holds the margin totals of the scope.
type PlansSummary struct {
	CustomerCount int `json:"customers"`
	analytics.MarginFigures
	UnprofitableCount    report.OptionalCount `json:"unprofitable"`
	UnpricedRequestCount int64                `json:"unpriced_requests"`
}

// PlanRow holds the totals of one plan for the period. A customer who changed plans is counted in each plan's row.
type PlanRow struct {
	Plan          string `json:"plan"`
	CustomerCount int    `json:"customers"`
	analytics.MarginFigures
	UnprofitableCount report.OptionalCount `json:"unprofitable"`
	Loss              money.Optional       `json:"loss"`
	LossShare         report.Share         `json:"loss_share"`
	// Percentiles of the margin rates of paying customers.
	MarginRateP10 report.Share `json:"margin_rate_p10"`
	MarginRateP50 report.Share `json:"margin_rate_p50"`
	MarginRateP90 report.Share `json:"margin_rate_p90"`
	BreakEven
}

// PlansReport lists margin by plan.
type PlansReport = report.Report[PlansSummary, PlanRow]

// PlanMonthRow holds the totals of one plan in one month.
type PlanMonthRow struct {
	Plan          string         `json:"plan"`
	Month         calendar.Month `json:"month"`
	CustomerCount int            `json:"customers"`
	analytics.MarginFigures
}

// PlanMonthsReport lists margin by plan and month.
type PlanMonthsReport = report.Report[PlansSummary, PlanMonthRow]

func BuildSummary(groupAccumulator *analytics.GroupAccumulator) PlansSummary {
	return PlansSummary{
		CustomerCount: groupAccumulator.CustomerCount,
		MarginFigures: groupAccumulator.GetMarginFigures(),
		UnprofitableCount: report.NewOptionalCount(
			groupAccumulator.Cost.IsKnown(),
			groupAccumulator.UnprofitableCount,
		),
		UnpricedRequestCount: groupAccumulator.Cost.UnpricedCount,
	}
}

// BuildPlansReport reports revenue, margin and break-even by plan.
func BuildPlansReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*PlansReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	if filter.GroupBy != "" && filter.GroupBy != "plan" {
		return nil, usererror.Newf("by is %q; the plans report goes by plan or month", filter.GroupBy)
	}
	planNames := analytics.ListPlanNames(snapshot)
	groups, total := scope.GroupEntries(len(planNames), true, analytics.NewPlanIndexer(planNames))
	breakEvens := computeBreakEvens(scope, planNames)
	result := &PlansReport{Summary: BuildSummary(&total), Notices: scope.BuildMarginNotices()}
	for i, group := range groups {
		if group.IsEmpty() {
			if scope.Plan == "" && scope.Customer == "" && snapshot.Config.PlanSet.FindPlan(planNames[i]) != nil {
				result.Notices = append(result.Notices, report.Notice{
					Code: "plan_unused",
					Text: "The plan " + planNames[i] + " had no customer in this period.",
				})
			}
			continue
		}
		slices.Sort(group.MarginRates)
		getRatePercentile := func(percent int) report.Share {
			if len(group.MarginRates) == 0 || !group.Cost.IsKnown() {
				return report.UndefinedShare
			}
			return report.Share(group.MarginRates[analytics.GetNearestRankIndex(percent, len(group.MarginRates))])
		}
		row := PlanRow{
			Plan:              planNames[i],
			CustomerCount:     group.CustomerCount,
			MarginFigures:     group.GetMarginFigures(),
			UnprofitableCount: report.NewOptionalCount(group.Cost.IsKnown(), group.UnprofitableCount),
			Loss:              money.Optional{},
			LossShare:         report.UndefinedShare,
			MarginRateP10:     getRatePercentile(10),
			MarginRateP50:     getRatePercentile(50),
			MarginRateP90:     getRatePercentile(90),
			BreakEven:         breakEvens[i],
		}
		if group.Cost.IsKnown() {
			row.Loss = money.NewOptional(group.Loss)
			row.LossShare = report.ComputeCountShare(group.UnprofitableCount, group.PayingCount)
		}
		result.Rows = append(result.Rows, row)
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

// BuildPlanMonthsReport reports revenue and margin by plan and month.
func BuildPlanMonthsReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*PlanMonthsReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	planNames := analytics.ListPlanNames(snapshot)
	getPlanIndex := analytics.NewPlanIndexer(planNames)
	months, getMonthIndex := scope.NewMonthIndexer()
	groups, total := scope.GroupEntries(len(planNames)*len(months), false, func(entry *ledger.Entry) int {
		return getPlanIndex(entry)*len(months) + getMonthIndex(entry)
	})
	result := &PlanMonthsReport{Summary: BuildSummary(&total), Notices: scope.BuildMarginNotices()}
	for i, group := range groups {
		if !group.IsEmpty() {
			result.Rows = append(result.Rows, PlanMonthRow{
				Plan:          planNames[i/len(months)],
				Month:         months[i%len(months)],
				CustomerCount: group.CustomerCount,
				MarginFigures: group.GetMarginFigures(),
			})
		}
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

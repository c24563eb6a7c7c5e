package tasks

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// Difference is the Side of the rows that hold B - A.
const Difference = "difference"

// ComparisonRow holds the metrics of side A, side B or their difference, with 95% confidence intervals.
type ComparisonRow struct {
	// CacheState is "all", "cold" or "warm". Side is "a", "b" or Difference.
	CacheState string `json:"cache" label:"Cache"`
	Side       string `json:"side"`
	Name       string `json:"name"`
	// SampleSize is in Comparison.Unit. In a Difference row it is the sum of both sides.
	SampleSize   int64          `json:"count"`
	Cost         money.Optional `json:"cost_per_passed_task"`
	CostLow      money.Optional `json:"cost_per_passed_task_low" label:"Low"`
	CostHigh     money.Optional `json:"cost_per_passed_task_high" label:"High"`
	PassRate     report.Share   `json:"pass_rate"`
	PassRateLow  report.Share   `json:"pass_rate_low" label:"Low"`
	PassRateHigh report.Share   `json:"pass_rate_high" label:"High"`
	P95          report.Number  `json:"p95_ms"`
	P95Low       report.Number  `json:"p95_ms_low" label:"Low"`
	P95High      report.Number  `json:"p95_ms_high" label:"High"`
}

// Comparison identifies the two sides and holds the result.
type Comparison struct {
	Feature string `json:"feature"`
	NameA   string `json:"a"`
	NameB   string `json:"b"`
	// Unit is "task", or "request" if there are no tasks to compare.
	Unit string `json:"unit"`
	Significances
	Verdict string `json:"verdict"`
}

// CompareReport has three rows for each cache state: A, B and their difference.
type CompareReport = report.Report[Comparison, ComparisonRow]

// BuildComparisonReport compares two variants, or the days before and after SplitDay.
func BuildComparisonReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	options Options,
) (*CompareReport, error) {
	scope, groups, err := loadTaskGroups(ctx, snapshot, filter, options.SplitDay)
	if err != nil {
		return nil, err
	}
	selectedPair := groups.selectPair(options)
	unit := "task"
	if !selectedPair.hasBothSides() {
		requestGroups, err := buildRequestGroups(ctx, scope, options)
		if err == nil {
			err = slices.Concat(groups, requestGroups).validateNames(options)
		}
		if err != nil {
			return nil, err
		}
		selectedPair = requestGroups.selectPair(options)
		unit = "request"
	}
	r := &CompareReport{Notices: scope.BuildCostNotices()}
	if !selectedPair.hasBothSides() {
		r.Summary = Comparison{
			Cost: Unknown, PassRate: Unknown, P95: Unknown,
			Verdict: formatEmptyComparisonMessage(options),
		}
		r.Notices = append(r.Notices, report.Notice{Code: "nothing_to_compare", Text: r.Summary.Verdict})
		return r, r.ApplyPaging(filter.Paging, "")
	}
	differenceByCacheState := map[string]comparisonMetrics{}
	for _, cacheState := range []string{"all", "cold", "warm"} {
		var sideMetrics [2]comparisonMetrics
		for i, side := range []string{"a", "b"} {
			sideMetrics[i] = selectedPair.groups[i].filterGroups(func(group *taskGroup) bool {
				return cacheState == "all" || group.isCacheHit == (cacheState == "warm")
			}).
				sumTotals().
				computeComparisonMetrics(options.ReviewRate)
			r.Rows = append(r.Rows, sideMetrics[i].buildRow(cacheState, side, selectedPair.names[i]))
		}
		differenceByCacheState[cacheState] = sideMetrics[1].subtractMetrics(sideMetrics[0])
		r.Rows = append(r.Rows, differenceByCacheState[cacheState].buildRow(cacheState, Difference, "B less A"))
	}
	r.Summary = Comparison{
		Feature:       selectedPair.feature,
		NameA:         selectedPair.names[0],
		NameB:         selectedPair.names[1],
		Unit:          unit,
		Significances: differenceByCacheState["all"].classifyDifferences(),
		Verdict:       formatVerdict(snapshot.Config.Currency, selectedPair, differenceByCacheState),
	}
	r.Notices = append(r.Notices, selectedPair.buildNotices(snapshot.Config.Currency, options)...)
	return r, r.ApplyPaging(filter.Paging, "")
}

func formatEmptyComparisonMessage(options Options) string {
	if options.hasSplitDay() {
		return fmt.Sprintf(
			"There is nothing to compare on one side of %s. Pick a day inside the period, and send task_id, task_passed and latency_ms.",
			options.SplitDay,
		)
	}
	return "No feature has two variants to compare. Send variant with task_id, task_passed and latency_ms, or compare before and after a split_date."
}

func (p comparisonPair) buildNotices(currency money.Currency, options Options) []report.Notice {
	total := slices.Concat(p.groups[0], p.groups[1]).sumTotals()
	if total.taskCount == 0 {
		return []report.Notice{
			{
				Code: "requests_only",
				Text: "Without tasks on both sides, single requests are compared, on time alone. Send task_id and task_passed for the rest.",
			},
		}
	}
	notices := total.buildNotices(currency, options.ReviewRate)
	if untimedCount := total.taskCount - total.latencies.CountValues(); untimedCount > 0 {
		notices = append(notices, report.Notice{
			Code: "untimed_tasks",
			Text: fmt.Sprintf(
				"The p95 time leaves out %s. Send latency_ms with every call.",
				report.FormatPlural(untimedCount, "task"),
			),
		})
	}
	return notices
}

// comparisonMetrics holds the three compared estimates: cost per passed task, pass rate and p95 latency.
type comparisonMetrics struct {
	sampleSize, unpricedCount int64
	exactCost                 money.Optional
	cost, passRate, p95Millis intervalEstimate
}

func (t *taskTotals) computeComparisonMetrics(hourlyReviewRate money.Optional) comparisonMetrics {
	sampleSize := t.taskCount
	if sampleSize == 0 {
		sampleSize = t.requestCount
	}
	return comparisonMetrics{
		sampleSize:    sampleSize,
		unpricedCount: t.costsWithOutcome.cost.UnpricedCount,
		exactCost:     t.costsWithOutcome.computeCostPerTask(hourlyReviewRate, t.passedCount),
		cost:          t.estimateCostPerPass(hourlyReviewRate),
		passRate:      t.estimatePassRate(),
		p95Millis:     estimateP95(t.latencies),
	}
}

func (m comparisonMetrics) subtractMetrics(other comparisonMetrics) comparisonMetrics {
	return comparisonMetrics{
		sampleSize:    m.sampleSize + other.sampleSize,
		unpricedCount: m.unpricedCount + other.unpricedCount,
		exactCost: money.NewOptionalIf(
			m.exactCost.Known && other.exactCost.Known,
			m.exactCost.Amount.Sub(other.exactCost.Amount),
		),
		cost:      m.cost.subtractEstimate(other.cost),
		passRate:  m.passRate.subtractEstimate(other.passRate),
		p95Millis: m.p95Millis.subtractEstimate(other.p95Millis),
	}
}

func (m comparisonMetrics) buildRow(cacheState, side, name string) ComparisonRow {
	return ComparisonRow{
		CacheState:   cacheState,
		Side:         side,
		Name:         name,
		SampleSize:   m.sampleSize,
		Cost:         m.exactCost,
		CostLow:      convertBoundToMoney(m.cost.lowerBound),
		CostHigh:     convertBoundToMoney(m.cost.upperBound),
		PassRate:     report.Share(m.passRate.value),
		PassRateLow:  report.Share(m.passRate.lowerBound),
		PassRateHigh: report.Share(m.passRate.upperBound),
		P95:          report.Number(m.p95Millis.value),
		P95Low:       report.Number(m.p95Millis.lowerBound),
		P95High:      report.Number(m.p95Millis.upperBound),
	}
}

// convertBoundToMoney rounds an interval bound to six significant digits. NaN becomes an unknown amount.
func convertBoundToMoney(value float64) money.Optional {
	amount, err := money.Parse(strconv.FormatFloat(value, 'e', 5, 64))
	return money.NewOptionalIf(err == nil, amount)
}

// ListFeaturesAndVariants returns the features and variants that can be compared, most used first.
func ListFeaturesAndVariants(
	ctx context.Context,
	scope *analytics.Scope,
	options Options,
) (features, variants []string, err error) {
	groups, err := scanTasks(ctx, scope, options.SplitDay)
	if err == nil && len(groups) == 0 {
		groups, err = buildRequestGroups(ctx, scope, options)
	}
	return groups.listLabelsByUsage(getFeature), groups.listLabelsByUsage(getVariant), err
}

package variance

import (
	"fmt"
	"math"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// The minimum and maximum number of past months used to compute a projection's range.
const minBacktests, maxBacktests = 3, 6

// ProjectedValue holds one metric of the running month: its month-to-date value, projection and range.
type ProjectedValue struct {
	MonthToDate money.Optional `json:"so_far"`
	Estimate    money.Optional `json:"projected"`
	LowerBound  money.Optional `json:"low"`
	UpperBound  money.Optional `json:"high"`
}

// ProjectionSummary holds the projection of the running month. All values are unknown if no month is running.
type ProjectionSummary struct {
	Month      string         `json:"month"`
	AsOfDate   string         `json:"as_of"`
	Revenue    ProjectedValue `json:"revenue"`
	COGS       ProjectedValue `json:"cogs"`
	Margin     ProjectedValue `json:"margin"`
	MarginRate report.Share   `json:"margin_rate"`
}

// Backtest compares a past month's actual figures with its projection from the same day of the month.
type Backtest struct {
	Month            calendar.Month `json:"month"`
	ProjectedRevenue money.Optional `json:"projected_revenue"`
	Revenue          money.Optional `json:"revenue"`
	RevenueError     report.Share   `json:"revenue_error"`
	ProjectedCOGS    money.Optional `json:"projected_cogs"`
	COGS             money.Optional `json:"cogs"`
	COGSError        report.Share   `json:"cogs_error"`
	ProjectedMargin  money.Optional `json:"projected_margin"`
	Margin           money.Optional `json:"margin"`
	MarginError      report.Share   `json:"margin_error"`
}

// ProjectionReport holds the projection, with one row per backtest.
type ProjectionReport = report.Report[ProjectionSummary, Backtest]

// GetRunningMonth returns the last month of the data. isRunning is true if that month is incomplete and the data has
// at least one complete day.
func GetRunningMonth(snapshot *ledger.Snapshot) (month calendar.Month, isRunning bool) {
	return snapshot.LastDay.GetMonth(), snapshot.FirstDay < snapshot.LastDay &&
		(snapshot.LastDay+1).GetMonth() == snapshot.LastDay.GetMonth()
}

// ProjectCustomerMonth projects one customer's revenue and COGS for the running month. isRunning is false if no month
// is running. It reads only that customer's recent days.
func ProjectCustomerMonth(
	snapshot *ledger.Snapshot,
	account *ledger.Account,
) (revenue, cogs money.Amount, isRunning bool) {
	_, isRunning = GetRunningMonth(snapshot)
	if isRunning {
		projection := newForecastWindow(analytics.Scope{
			Snapshot: snapshot,
			Customer: account.GetKey(),
			Accounts: []*ledger.Account{account},
		}, snapshot.LastDay).projectMonthEnd()
		revenue = projection.revenue
		cogs = projection.cogs
	}
	return revenue, cogs, isRunning
}

// ProjectMonthEnd projects the scope's revenue and margin like BuildProjectionReport, but without backtests. It
// requires a running month.
func ProjectMonthEnd(scope analytics.Scope) (revenue money.Optional, margin money.Amount) {
	scope.IsRestated = true
	window := newForecastWindow(scope, scope.LastDay)
	projection := window.projectMonthEnd()
	return money.NewOptionalIf(window.computeActualMargins().Revenue.Known, projection.revenue), projection.getMargin()
}

// BuildProjectionReport projects the running month. It applies the filter's plan and customer, and ignores its period.
func BuildProjectionReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*ProjectionReport, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	scope.IsRestated = true // Backtests compare against current data, not closed figures.
	result := &ProjectionReport{Summary: ProjectionSummary{MarginRate: report.UndefinedShare}}
	month, isRunning := GetRunningMonth(snapshot)
	if !isRunning {
		result.Notices = []report.Notice{
			{
				Code: "no_running_month",
				Text: "There is nothing to project: that takes at least two days of usage, ending before the last day of a month.",
			},
		}
		return result, result.ApplyPaging(filter.Paging, "")
	}
	window := newForecastWindow(*scope, snapshot.LastDay)
	projection := window.projectMonthEnd()
	monthToDate := window.computeActualMargins()
	for _, pastMonth := range slices.Backward(snapshot.ListMonths()) {
		// Skip a month whose basis starts before the data or in a month without usage, because its error would not be
		// comparable.
		asOfDay := pastMonth.GetNthDay(snapshot.LastDay.GetDayOfMonth())
		hasBasis := asOfDay-7 >= snapshot.FirstDay && snapshot.HasUsageIn((asOfDay - 7).GetMonth())
		if pastMonth < month && !snapshot.IsPartialMonth(pastMonth) && hasBasis && len(result.Rows) < maxBacktests {
			result.Rows = slices.Insert(result.Rows, 0, runBacktest(newForecastWindow(*scope, asOfDay)))
		}
	}
	result.Summary = ProjectionSummary{
		Month:      month.String(),
		AsOfDate:   snapshot.LastDay.String(),
		MarginRate: report.ComputeShare(projection.getMargin(), projection.revenue),
		Revenue: newProjectedValue(
			result.Rows,
			monthToDate.Revenue,
			projection.revenue,
			projection.revenue,
			func(backtest Backtest) report.Share { return backtest.RevenueError },
		),
		COGS: newProjectedValue(
			result.Rows,
			monthToDate.COGS,
			projection.cogs,
			projection.cogs,
			func(backtest Backtest) report.Share { return backtest.COGSError },
		),
		Margin: newProjectedValue(
			result.Rows,
			monthToDate.Margin,
			projection.getMargin(),
			projection.getErrorScale(),
			func(backtest Backtest) report.Share { return backtest.MarginError },
		),
	}
	if !monthToDate.Margin.Known {
		result.Summary.MarginRate = report.UndefinedShare
	}
	if lowerBound := &result.Summary.COGS.LowerBound; lowerBound.Known {
		lowerBound.Amount = money.Max(lowerBound.Amount, money.Min(monthToDate.COGS.Amount, projection.cogs))
	}
	if lowerBound := &result.Summary.Revenue.LowerBound; lowerBound.Known {
		lowerBound.Amount = money.Max(lowerBound.Amount, money.Min(monthToDate.Revenue.Amount, projection.revenue))
	}
	result.Notices = append(
		window.BuildMarginNotices(),
		buildRangeNotice(&result.Summary, len(result.Rows), snapshot.LastDay.GetDayOfMonth()),
	)
	return result, result.ApplyPaging(filter.Paging, "")
}

func (w *forecastWindow) computeActualMargins() analytics.MarginFigures {
	totalsByWorker := make([]analytics.MarginTotals, ledger.GetWorkerCount())
	ledger.ForEachAccountBatch(w.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		var batchTotals analytics.MarginTotals
		for _, account := range accountBatch {
			batchTotals.MergeTotals(new(w.SumAccountEntries(account)))
		}
		totalsByWorker[workerIndex].MergeTotals(&batchTotals)
	})
	for i := range totalsByWorker[1:] {
		totalsByWorker[0].MergeTotals(&totalsByWorker[i+1])
	}
	return totalsByWorker[0].GetMarginFigures()
}

// getErrorScale returns the denominator for margin errors. The margin itself is unsuitable because it may be near 0.
func (s revenueAndCOGS) getErrorScale() money.Amount { return money.Max(s.revenue, s.cogs) }

func runBacktest(window *forecastWindow) Backtest {
	projection := window.projectMonthEnd()
	actualFigures := window.computeActualMargins()
	computeRelativeError := func(actualAmount money.Optional, projectedAmount, errorScale money.Amount) report.Share {
		if !actualAmount.Known {
			return report.UndefinedShare
		} else if actualAmount.Amount == projectedAmount {
			return 0
		}
		return report.ComputeShare(actualAmount.Amount.Sub(projectedAmount), errorScale.Abs())
	}
	return Backtest{
		Month:            window.month,
		ProjectedRevenue: money.NewOptionalIf(actualFigures.Revenue.Known, projection.revenue),
		Revenue:          actualFigures.Revenue,
		RevenueError:     computeRelativeError(actualFigures.Revenue, projection.revenue, projection.revenue),
		ProjectedCOGS:    money.NewOptionalIf(actualFigures.COGS.Known, projection.cogs),
		COGS:             actualFigures.COGS,
		COGSError:        computeRelativeError(actualFigures.COGS, projection.cogs, projection.cogs),
		ProjectedMargin:  money.NewOptionalIf(actualFigures.Margin.Known, projection.getMargin()),
		Margin:           actualFigures.Margin,
		MarginError: computeRelativeError(
			actualFigures.Margin,
			projection.getMargin(),
			projection.getErrorScale(),
		),
	}
}

// newProjectedValue sets the range to projection ± the largest backtest error × errorScale.
func newProjectedValue(
	backtests []Backtest,
	monthToDate money.Optional,
	projection, errorScale money.Amount,
	getError func(Backtest) report.Share,
) ProjectedValue {
	value := ProjectedValue{MonthToDate: monthToDate, Estimate: money.NewOptionalIf(monthToDate.Known, projection)}
	maxError := 0.0
	backtestCount := 0
	for _, backtest := range backtests {
		if relativeError := getError(backtest); relativeError.IsDefined() {
			maxError = max(maxError, math.Abs(float64(relativeError)))
			backtestCount++
		}
	}
	const maxRelativeError = 1000 // A range based on a larger relative error is not meaningful.
	if monthToDate.Known && backtestCount >= minBacktests && maxError < maxRelativeError {
		halfWidth := errorScale.Abs().MulRatio(int64(math.Round(maxError*1e12)), 1e12)
		value.LowerBound = money.NewOptional(projection.Sub(halfWidth))
		value.UpperBound = money.NewOptional(projection.Add(halfWidth))
	}
	return value
}

func buildRangeNotice(summary *ProjectionSummary, backtestCount, dayOfMonth int) report.Notice {
	switch {
	case backtestCount < minBacktests:
		return report.Notice{Code: "no_range", Text: fmt.Sprintf(
			"There is too little history for a range: it takes %d complete months to test the projection on, and there are %d.",
			minBacktests,
			backtestCount,
		)}
	case !summary.COGS.LowerBound.Known:
		return report.Notice{
			Code: "no_range",
			Text: "There is no range: the past months had too little usage to test the projection on.",
		}
	}
	return report.Notice{Code: "range", Text: fmt.Sprintf(
		"The range is the worst error of the same projection on day %d of %d past months. Expect about one month in %d to fall outside it.",
		dayOfMonth,
		backtestCount,
		backtestCount+1,
	)}
}

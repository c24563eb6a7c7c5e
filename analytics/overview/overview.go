// Package overview builds the overview report: margin by month, its change and the top findings.
package overview

import (
	"context"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/findings"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
)

// PeriodMargins holds the margin of the months [From, To].
type PeriodMargins struct {
	From calendar.Month `json:"from"`
	To   calendar.Month `json:"to"`
	analytics.MarginFigures
}

// PeriodComparison compares a range of complete months with the preceding range of equal length.
type PeriodComparison struct {
	Current  PeriodMargins `json:"current"`
	Previous PeriodMargins `json:"previous"`
}

// Summary holds the margin of the period, its change and the top findings.
type Summary struct {
	margin.PlansSummary
	RequestCount int64 `json:"requests"`
	// Comparison is nil if there are fewer than two consecutive complete months.
	Comparison *PeriodComparison  `json:"comparison"`
	Findings   []findings.Finding `json:"findings"`
}

// Report lists margin by month.
type Report struct {
	report.Report[Summary, margin.MonthRow]
}

// GetFigures appends the figures of Summary.Comparison, which is a pointer and therefore has no columns of its own.
func (r *Report) GetFigures() []report.Figure {
	figures := r.Report.GetFigures()
	if periodComparison := r.Summary.Comparison; periodComparison != nil {
		figures = append(
			figures,
			(&report.Report[PeriodComparison, struct{}]{Summary: *periodComparison}).GetFigures()...)
	}
	return figures
}

// GetNotices returns the findings as notices, followed by the report's notices.
func (r *Report) GetNotices() (notices []report.Notice) {
	for _, finding := range r.Summary.Findings {
		notices = append(notices, report.Notice{Code: finding.Kind, Text: finding.Text, Link: finding.Link})
	}
	return append(notices, r.Notices...)
}

// BuildReport reports revenue, COGS and margin by month.
func BuildReport(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter) (*Report, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &Report{}
	var total analytics.GroupAccumulator
	result.Rows, total = margin.BuildMonthRows(scope)
	result.Summary = Summary{
		PlansSummary: margin.BuildSummary(&total),
		RequestCount: total.RequestCount,
		Comparison:   comparePeriods(scope),
	}
	result.Summary.Findings, err = findings.SelectTopFindings(ctx, scope)
	if err != nil {
		return nil, err
	}
	result.Notices = scope.BuildMarginNotices()
	return result, result.ApplyPaging(filter.Paging, "")
}

// comparePeriods compares the period with the preceding one if the data fully covers both. Otherwise it compares the
// latest complete month with the month before.
func comparePeriods(scope *analytics.Scope) *PeriodComparison {
	completeMonths := slices.DeleteFunc(scope.ListCoveredMonths(), scope.IsReportedPartial)
	months := scope.ListReportedMonths()
	if len(completeMonths) == 0 {
		return nil
	}
	isRangeComplete := func(firstMonth, lastMonth calendar.Month) bool {
		for month := firstMonth; month <= lastMonth; month++ {
			if scope.IsReportedPartial(month) || !slices.Contains(months, month) {
				return false
			}
		}
		return true
	}
	firstMonth := completeMonths[0]
	lastMonth := completeMonths[len(completeMonths)-1]
	if !slices.Equal(completeMonths, scope.ListCoveredMonths()) ||
		!isRangeComplete(2*firstMonth-lastMonth-1, lastMonth) {
		firstMonth = lastMonth
	}
	previousFirstMonth := 2*firstMonth - lastMonth - 1
	if !isRangeComplete(previousFirstMonth, lastMonth) {
		return nil
	}
	combinedScope := *scope
	combinedScope.Filter = scope.WithMonths(previousFirstMonth, lastMonth)
	groups, _ := combinedScope.GroupEntries(2, false, func(entry *ledger.Entry) int {
		return min(1, int((entry.Month-previousFirstMonth)/(firstMonth-previousFirstMonth)))
	})
	return &PeriodComparison{
		Current: PeriodMargins{From: firstMonth, To: lastMonth, MarginFigures: groups[1].GetMarginFigures()},
		Previous: PeriodMargins{
			From:          previousFirstMonth,
			To:            firstMonth - 1,
			MarginFigures: groups[0].GetMarginFigures(),
		},
	}
}

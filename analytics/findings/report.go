package findings

import (
	"context"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Row is a Finding as the findings report exports it. Scenario is set if and only if IsSaving is true.
type Row struct {
	Finding
	IsSaving bool               `json:"is_saving"`
	Scenario *simulate.Scenario `json:"scenario,omitempty"`
}

// Summary holds the analysed month and its total saving.
type Summary struct {
	// Month is empty if the period has no usage.
	Month     string `json:"month"`
	IsPartial bool   `json:"partial"`
	// MonthlySaving is the sum of the savings, which do not overlap.
	MonthlySaving money.Optional `json:"monthly_saving"`
}

// Report lists the savings by descending amount, followed by the other findings.
type Report = report.Report[Summary, Row]

// BuildReport analyses the filter's latest complete month, whose cached results are not invalidated by live traffic.
func BuildReport(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter) (*Report, error) {
	periodScope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	months := periodScope.ListCompleteMonths()
	if len(months) == 0 {
		months = periodScope.ListCoveredMonths()
	}
	months = slices.DeleteFunc(months, func(month calendar.Month) bool { return !snapshot.HasUsageIn(month) })
	result := &Report{Summary: Summary{MonthlySaving: money.NewOptional(money.Zero)}}
	if len(months) == 0 {
		return result, result.ApplyPaging(filter.Paging, "")
	}
	month := months[len(months)-1]
	analysis := newMonthAnalysis(periodScope, month)
	findings, err := measureFindings(ctx, analysis)
	if err != nil {
		return nil, err
	}
	var totalSaving money.Amount
	for _, finding := range findings {
		isSaving := finding.category == categorySaving
		if isSaving {
			totalSaving = totalSaving.Add(finding.Amount)
		}
		result.Rows = append(result.Rows, Row{Finding: finding, IsSaving: isSaving, Scenario: finding.scenario})
	}
	result.Summary = Summary{
		Month:         month.String(),
		IsPartial:     snapshot.IsPartialMonth(month),
		MonthlySaving: money.NewOptionalIf(analysis.monthScope.IsPriced(), totalSaving),
	}
	result.Notices = analysis.monthScope.BuildCostNotices()
	return result, result.ApplyPaging(filter.Paging, "")
}

package accounting

import (
	"cmp"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
)

// RestatedMonth is the restatement of one closed month.
type RestatedMonth struct {
	Month calendar.Month `json:"month"`
	// ChangedAccountCount is the number of customer and system accounts whose figures or plan differ.
	ChangedAccountCount int `json:"restated_customers"`
	analytics.Restatement
}

// RestatedCustomer is the restatement of one customer in one closed month.
type RestatedCustomer struct {
	CustomerID string         `json:"customer_id"`
	Name       string         `json:"name"`
	Month      calendar.Month `json:"month"`
	ClosedPlan string         `json:"closed_plan" label:"Plan as closed"`
	Plan       string         `json:"plan" label:"Plan today"`
	analytics.Restatement
}

// Restatement reports by month and by customer. Each summary is the total of the rows.
type (
	RestatedMonthsReport    = report.Report[analytics.Restatement, RestatedMonth]
	RestatedCustomersReport = report.Report[analytics.Restatement, RestatedCustomer]
)

// BuildRestatementsReport compares the figures of each closed month at closing with its current figures.
func BuildRestatementsReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*RestatedMonthsReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &RestatedMonthsReport{Notices: scope.BuildClosedCurrencyNotices()}
	months := scope.ListClosedMonths()
	var total analytics.RestatementTotals
	for i, monthTotals := range scope.RestateMonths(months, false) {
		result.Rows = append(result.Rows, RestatedMonth{
			Month:               months[i],
			ChangedAccountCount: monthTotals.ChangedAccountCount,
			Restatement:         monthTotals.GetFigures(),
		})
		total.MergeTotals(&monthTotals)
	}
	result.Summary = total.GetFigures()
	return result, result.ApplyPaging(filter.Paging, "")
}

// BuildRestatedCustomersReport lists the customers whose closed months differ from current data, sorted by descending
// absolute margin change.
func BuildRestatedCustomersReport(
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
) (*RestatedCustomersReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &RestatedCustomersReport{Notices: scope.BuildClosedCurrencyNotices()}
	months := scope.ListClosedMonths()
	var total analytics.RestatementTotals
	for _, account := range scope.Accounts {
		for i := 0; i < len(months) && account.IsRestated; i++ {
			monthTotals, closedPlan, plan := scope.RestateAccount(account, months[i])
			if monthTotals.ChangedAccountCount > 0 {
				result.Rows = append(result.Rows, RestatedCustomer{
					CustomerID:  account.GetKey(),
					Name:        account.Name,
					Month:       months[i],
					ClosedPlan:  closedPlan,
					Plan:        plan,
					Restatement: monthTotals.GetFigures(),
				})
				total.MergeTotals(&monthTotals)
			}
		}
	}
	slices.SortFunc(result.Rows, func(a, b RestatedCustomer) int {
		if order := b.MarginChange.Amount.Abs().Cmp(a.MarginChange.Amount.Abs()); order != 0 {
			return order
		}
		return cmp.Or(cmp.Compare(a.CustomerID, b.CustomerID), cmp.Compare(a.Month, b.Month))
	})
	result.Summary = total.GetFigures()
	return result, result.ApplyPaging(filter.Paging, "")
}

package margin

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/drivers"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/usererror"
)

// CustomerSummary holds the margin and cost drivers of one customer.
type CustomerSummary struct {
	CustomerID   string `json:"customer_id"`
	Name         string `json:"name"`
	Plan         string `json:"plan"`
	RequestCount int64  `json:"requests"`
	analytics.MarginFigures
	// CostMultiple is the customer's request cost per day divided by the plan's average.
	CostMultiple report.Number `json:"cost_multiple" label:"Times the plan's average"`
	// Drivers holds the factors whose product is CostMultiple.
	Drivers []drivers.CostDriver `json:"drivers"`
}

// CustomerReport lists one customer's margin by month.
type CustomerReport = report.Report[CustomerSummary, MonthRow]

// BuildCustomerReport reports on Filter.Customer, which is required.
func BuildCustomerReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*CustomerReport, error) {
	if filter.Customer == "" {
		return nil, usererror.Newf("the customer report is about one customer; name it with customer")
	}
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	account := scope.Accounts[0]
	rows, total := BuildMonthRows(scope)
	result := &CustomerReport{Rows: rows, Notices: scope.BuildMarginNotices()}
	result.Summary = CustomerSummary{
		CustomerID:    scope.Customer,
		Name:          account.Name,
		RequestCount:  total.RequestCount,
		MarginFigures: total.GetMarginFigures(),
		CostMultiple:  report.Number(report.UndefinedShare),
	}
	scope.ForEachMonth(
		scope.GetEntries(account),
		func(_ *analytics.MarginTotals, lastEntry *ledger.Entry) { result.Summary.Plan = lastEntry.Plan.Name },
	)
	if result.Summary.Plan != "" && account.IsCustomer() {
		result.Summary.CostMultiple, result.Summary.Drivers = compareWithPlanAverage(
			scope,
			account,
			result.Summary.Plan,
		)
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

// compareWithPlanAverage returns the cost multiple and the factors that do not require a request scan. Agent steps and
// retries therefore remain in the requests factor; the drivers report separates them.
func compareWithPlanAverage(
	scope *analytics.Scope,
	account *ledger.Account,
	plan string,
) (report.Number, []drivers.CostDriver) {
	peerScope := &analytics.Scope{Snapshot: scope.Snapshot, Filter: scope.Filter, Accounts: scope.Snapshot.Accounts}
	peerScope.Plan = plan
	peerScope.Customer = ""
	peerGroup := drivers.PeerGroup{Breakdown: cost.ComputeBreakdown(peerScope)}
	var customerProfile drivers.UsageProfile
	var planProfiles []drivers.PlanProfile
	for _, peerAccount := range peerScope.Accounts {
		planProfiles = drivers.BuildPlanProfiles(peerScope, peerAccount, planProfiles)
		if len(planProfiles) > 0 {
			peerGroup.AddProfile(&planProfiles[0].UsageProfile)
			if peerAccount == account {
				customerProfile = planProfiles[0].UsageProfile
			}
		}
	}
	multiple, factors := peerGroup.DecomposeCost(&customerProfile)
	return multiple, slices.DeleteFunc(factors[:], func(costDriver drivers.CostDriver) bool {
		return costDriver.RequiredField != ""
	})
}

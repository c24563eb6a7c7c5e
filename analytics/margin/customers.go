package margin

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"tokenmargin/analytics"
	"tokenmargin/analytics/distribution"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// CostDistribution describes the distribution of cost over a group of customers.
type CostDistribution struct {
	CustomerCount     int                  `json:"customers"`
	Mean              money.Optional       `json:"mean"`
	P50               money.Optional       `json:"p50"`
	P90               money.Optional       `json:"p90"`
	P99               money.Optional       `json:"p99"`
	Top1PctShare      report.Share         `json:"top_1pct_share"`
	Top5PctShare      report.Share         `json:"top_5pct_share"`
	Top10PctShare     report.Share         `json:"top_10pct_share"`
	UnprofitableCount report.OptionalCount `json:"unprofitable"`
	Loss              money.Optional       `json:"loss"`
	// UnattributedCost has the same value in every group.
	UnattributedCost money.Optional `json:"unattributed_cost"`
}

// CustomersSummary holds the cost distribution of all customers, and of those with and without revenue.
type CustomersSummary struct {
	CostDistribution
	Paying               CostDistribution `json:"paying"`
	Free                 CostDistribution `json:"free"`
	UnpricedRequestCount int64            `json:"unpriced_requests"`
}

// CustomerRow holds the totals of one customer for the period.
type CustomerRow struct {
	CustomerID string `json:"customer_id"`
	Name       string `json:"name"`
	// Plan is the customer's last plan in the period.
	Plan         string `json:"plan"`
	RequestCount int64  `json:"requests"`
	analytics.MarginFigures
	UnpricedRequestCount int64 `json:"unpriced_requests"`
}

// CustomersReport holds the cost distribution and one row per customer.
type CustomersReport = report.Report[CustomersSummary, CustomerRow]

// segmentTotals holds the figures of one segment that need no ranking.
type segmentTotals struct {
	cost              money.Cost
	unprofitableCount int
	loss              money.Amount
}

// customersAccumulator holds one worker's share of the customers report.
type customersAccumulator struct {
	monthCosts, customerCosts distribution.Costs
	totalsBySegment           [distribution.SegmentCount]segmentTotals
}

// addCustomer adds the account's months in the scope, and returns its row's totals and its last plan.
func (a *customersAccumulator) addCustomer(
	scope *analytics.Scope,
	account *ledger.Account,
	isTypicalMonth func(*ledger.Entry) bool,
) (_ analytics.MarginTotals, planName string) {
	var totalsBySegment [distribution.SegmentCount]analytics.MarginTotals
	scope.ForEachMonth(scope.GetEntries(account), func(monthTotals *analytics.MarginTotals, lastEntry *ledger.Entry) {
		segment := classifyCustomerMonth(monthTotals)
		if segment == distribution.Free && monthTotals.Revenue.Has(money.RevenueUnknown|money.RevenueUnpriced) {
			segment = distribution.All // The customer may be paying.
		}
		totalsBySegment[segment].MergeTotals(monthTotals)
		if isTypicalMonth(lastEntry) {
			a.monthCosts[segment] = append(a.monthCosts[segment], monthTotals.Cost.Priced)
		}
		planName = lastEntry.Plan.Name
	})
	totalsBySegment[distribution.All].MergeTotals(&totalsBySegment[distribution.Paying])
	totalsBySegment[distribution.All].MergeTotals(&totalsBySegment[distribution.Free])
	for segment := range totalsBySegment {
		customerTotals := &totalsBySegment[segment]
		if customerTotals.IsEmpty() {
			continue
		}
		a.customerCosts[segment] = append(a.customerCosts[segment], customerTotals.Cost.Priced)
		totals := &a.totalsBySegment[segment]
		totals.cost = totals.cost.Add(customerTotals.Cost)
		if customerTotals.IsUnprofitable() {
			totals.unprofitableCount++
			totals.loss = totals.loss.Sub(customerTotals.GetMargin())
		}
	}
	return totalsBySegment[distribution.All], planName
}

// newTypicalMonthFilter returns a predicate for the entries included in monthly statistics. It accepts complete months
// only, or all months if no customer in the scope has a complete month.
func newTypicalMonthFilter(scope *analytics.Scope) func(*ledger.Entry) bool {
	completeMonths := slices.DeleteFunc(scope.ListCoveredMonths(), scope.IsReportedPartial)
	isComplete := func(entry *ledger.Entry) bool {
		return entry.Month >= completeMonths[0] && entry.Month <= completeMonths[len(completeMonths)-1]
	}
	for _, account := range scope.Accounts {
		entries := scope.GetEntries(account)
		for i := 0; i < len(entries) && len(completeMonths) > 0 && account.IsCustomer(); i++ {
			if scope.CoversEntry(&entries[i]) && isComplete(&entries[i]) {
				return isComplete
			}
		}
	}
	return func(*ledger.Entry) bool { return true }
}

func classifyCustomerMonth(monthTotals *analytics.MarginTotals) distribution.Segment {
	if monthTotals.Revenue.Amount.IsPositive() {
		return distribution.Paying
	}
	return distribution.Free
}

// BuildCustomersReport reports cost and margin per customer, sorted by descending cost by default.
func BuildCustomersReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
) (*CustomersReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	isTypicalMonth := newTypicalMonthFilter(scope)
	accumulators := make([]customersAccumulator, ledger.GetWorkerCount())
	result := &CustomersReport{Notices: scope.BuildMarginNotices()}
	result.Rows = analytics.MapAccounts(scope, func(workerIndex int, account *ledger.Account, row *CustomerRow) bool {
		if !account.IsCustomer() {
			return false
		}
		totals, planName := accumulators[workerIndex].addCustomer(scope, account, isTypicalMonth)
		*row = CustomerRow{
			CustomerID:           account.ID,
			Name:                 account.Name,
			Plan:                 planName,
			RequestCount:         totals.RequestCount,
			MarginFigures:        totals.GetMarginFigures(),
			UnpricedRequestCount: totals.Cost.UnpricedCount,
		}
		return !totals.IsEmpty()
	})

	var monthCosts, customerCosts []distribution.Costs
	for i := range accumulators {
		monthCosts = append(monthCosts, accumulators[i].monthCosts)
		customerCosts = append(customerCosts, accumulators[i].customerCosts)
	}
	var percentiles [distribution.SegmentCount]distribution.Percentiles
	var topCosts [distribution.SegmentCount]distribution.TopCosts
	var queries errgroup.Group
	queries.Go(func() (err error) {
		percentiles, err = distribution.QueryPercentiles(ctx, monthCosts)
		return err
	})
	queries.Go(func() (err error) {
		topCosts, err = distribution.QueryTopCosts(ctx, customerCosts)
		return err
	})
	pagingErr := result.ApplyPaging(filter.Paging, "-cost")
	if err := cmp.Or(queries.Wait(), pagingErr); err != nil {
		return nil, err
	}

	var unattributedTotals analytics.MarginTotals
	if scope.Accounts[0].GetKey() == pricing.UnattributedPlan {
		unattributedTotals = scope.SumAccountEntries(scope.Accounts[0])
	}
	buildDistribution := func(segment distribution.Segment) CostDistribution {
		figures := newCostDistribution(sumSegmentTotals(accumulators, segment), percentiles[segment], topCosts[segment])
		figures.UnattributedCost = unattributedTotals.Cost.ToOptional()
		return figures
	}
	result.Summary = CustomersSummary{
		CostDistribution:     buildDistribution(distribution.All),
		Paying:               buildDistribution(distribution.Paying),
		Free:                 buildDistribution(distribution.Free),
		UnpricedRequestCount: scope.ComputeTotals().Cost.UnpricedCount,
	}
	return result, nil
}

func sumSegmentTotals(accumulators []customersAccumulator, segment distribution.Segment) (sum segmentTotals) {
	for i := range accumulators {
		totals := &accumulators[i].totalsBySegment[segment]
		sum.cost = sum.cost.Add(totals.cost)
		sum.unprofitableCount += totals.unprofitableCount
		sum.loss = sum.loss.Add(totals.loss)
	}
	return sum
}

func newCostDistribution(
	totals segmentTotals,
	percentiles distribution.Percentiles,
	topCosts distribution.TopCosts,
) CostDistribution {
	figures := CostDistribution{
		CustomerCount:     topCosts.CustomerCount,
		Top1PctShare:      report.ComputeShare(topCosts.Top1Percent, topCosts.TotalCost),
		Top5PctShare:      report.ComputeShare(topCosts.Top5Percent, topCosts.TotalCost),
		Top10PctShare:     report.ComputeShare(topCosts.Top10Percent, topCosts.TotalCost),
		UnprofitableCount: report.NewOptionalCount(totals.cost.IsKnown(), totals.unprofitableCount),
		Loss:              totals.cost.Derive(totals.loss),
	}
	if percentiles.MonthCount > 0 && totals.cost.IsKnown() {
		figures.Mean = money.DivideOptional(percentiles.TotalCost, percentiles.MonthCount)
		figures.P50 = money.NewOptional(percentiles.P50)
		figures.P90 = money.NewOptional(percentiles.P90)
		figures.P99 = money.NewOptional(percentiles.P99)
	}
	return figures
}

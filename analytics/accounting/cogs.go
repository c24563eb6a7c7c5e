package accounting

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// COGSFigures holds the five components of COGS, their sum, and InternalCost, which is excluded from COGS.
type COGSFigures struct {
	Cost             money.Optional `json:"cost"`
	Overhead         money.Optional `json:"overhead"`
	PaymentFees      money.Amount   `json:"payment_fees"`
	MonthlyCosts     money.Amount   `json:"monthly_costs"`
	UnreconciledCost money.Amount   `json:"unreconciled"`
	COGS             money.Optional `json:"cogs"`
	InternalCost     money.Optional `json:"internal_cost"`
}

// cogsAccumulator sums ledger entries by COGS component.
type cogsAccumulator struct {
	cost, internalCost                                money.Cost
	paymentFees, monthlyCosts, unreconciledCost, cogs money.Amount
}

func (c *cogsAccumulator) addEntry(account *ledger.Account, entry *ledger.Entry) {
	c.cogs = c.cogs.Add(entry.COGS)
	switch {
	case !account.IsSystemAccount():
		c.cost = c.cost.Add(entry.Cost)
		c.paymentFees = c.paymentFees.Add(entry.PaymentFees)
		c.monthlyCosts = c.monthlyCosts.Add(entry.SharedCost)
	case account.GetKey() == pricing.InternalPlan:
		c.internalCost = c.internalCost.Add(entry.Cost)
	default:
		c.unreconciledCost = c.unreconciledCost.Add(entry.COGS)
	}
}

func (c *cogsAccumulator) mergeTotals(other *cogsAccumulator) {
	*c = cogsAccumulator{
		cost:             c.cost.Add(other.cost),
		paymentFees:      c.paymentFees.Add(other.paymentFees),
		monthlyCosts:     c.monthlyCosts.Add(other.monthlyCosts),
		unreconciledCost: c.unreconciledCost.Add(other.unreconciledCost),
		cogs:             c.cogs.Add(other.cogs),
		internalCost:     c.internalCost.Add(other.internalCost),
	}
}

func (c *cogsAccumulator) getFigures() COGSFigures {
	overhead := c.cogs.Sub(c.cost.Priced).Sub(c.paymentFees).Sub(c.monthlyCosts).Sub(c.unreconciledCost)
	return COGSFigures{
		Cost:             c.cost.ToOptional(),
		Overhead:         c.cost.Derive(overhead),
		PaymentFees:      c.paymentFees,
		MonthlyCosts:     c.monthlyCosts,
		UnreconciledCost: c.unreconciledCost,
		COGS:             c.cost.DeriveTotal(c.cogs),
		InternalCost:     c.internalCost.ToOptional(),
	}
}

// COGSRow holds the COGSFigures of one month, plan or customer.
type COGSRow struct {
	Key string `json:"key"`
	COGSFigures
}

// COGSReport lists COGS by component.
type COGSReport = report.Report[COGSFigures, COGSRow]

// BuildCOGSReport reports the components of COGS, grouped by Filter.GroupBy.
func BuildCOGSReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*COGSReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	keys, groups, total, err := aggregateByGroup[cogsAccumulator](scope)
	if err != nil {
		return nil, err
	}
	result := &COGSReport{
		Summary: total.getFigures(),
		Notices: append(
			append(scope.BuildCostNotices(), scope.BuildMissingRateNotices()...),
			scope.BuildPartialMonthNotices()...),
	}
	for i := range groups {
		result.Rows = append(result.Rows, COGSRow{Key: keys[i], COGSFigures: groups[i].getFigures()})
	}
	return result, applyStatementPaging(result, filter, "-cogs")
}

package analytics

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Restatement compares the figures at closing with the current figures. Each change is the current value minus the
// closed value.
type Restatement struct {
	ClosedRevenue      money.Amount   `json:"closed_revenue"`
	RestatedRevenue    money.Optional `json:"restated_revenue"`
	RevenueChange      money.Optional `json:"revenue_change" label:"Change in revenue"`
	ClosedCOGS         money.Amount   `json:"closed_cogs"`
	RestatedCOGS       money.Amount   `json:"restated_cogs"`
	COGSChange         money.Amount   `json:"cogs_change" label:"Change in COGS"`
	ClosedMargin       money.Amount   `json:"closed_margin"`
	RestatedMargin     money.Optional `json:"restated_margin"`
	MarginChange       money.Optional `json:"margin_change" label:"Change in margin"`
	RequestCountChange int64          `json:"requests_change" label:"Change in requests"`
}

// RestatementTotals holds the totals of a set of ledger entries, as closed and as currently computed.
type RestatementTotals struct {
	closed, current     MarginTotals
	ChangedAccountCount int
}

// MergeTotals adds other to the totals.
func (r *RestatementTotals) MergeTotals(other *RestatementTotals) {
	r.closed.MergeTotals(&other.closed)
	r.current.MergeTotals(&other.current)
	r.ChangedAccountCount += other.ChangedAccountCount
}

// GetFigures converts the totals to a Restatement.
func (r *RestatementTotals) GetFigures() Restatement {
	closed := &r.closed
	current := &r.current
	getAmountIfKnown := func(amount money.Amount) money.Optional {
		return money.NewOptionalIf(!current.Revenue.Has(money.RevenueUnknown), amount)
	}
	return Restatement{
		ClosedRevenue:      closed.Revenue.Amount,
		RestatedRevenue:    getAmountIfKnown(current.Revenue.Amount),
		RevenueChange:      getAmountIfKnown(current.Revenue.Amount.Sub(closed.Revenue.Amount)),
		ClosedCOGS:         closed.COGS,
		RestatedCOGS:       current.COGS,
		COGSChange:         current.COGS.Sub(closed.COGS),
		ClosedMargin:       closed.GetMargin(),
		RestatedMargin:     getAmountIfKnown(current.GetMargin()),
		MarginChange:       getAmountIfKnown(current.GetMargin().Sub(closed.GetMargin())),
		RequestCountChange: current.RequestCount - closed.RequestCount,
	}
}

// restatementTolerance ignores rounding in the last decimals, in which a month closed by version 0.1.0 can differ.
var restatementTolerance = money.MustParse("0.000000000001")

func (r *RestatementTotals) hasChanged() bool {
	differs := func(a, b money.Amount) bool { return restatementTolerance.Less(a.Sub(b).Abs()) }
	return r.current.Revenue.Has(money.RevenueUnknown) ||
		differs(r.closed.Revenue.Amount, r.current.Revenue.Amount) ||
		differs(r.closed.Cost.Priced, r.current.Cost.Priced) ||
		differs(r.closed.COGS, r.current.COGS) ||
		r.closed.RequestCount != r.current.RequestCount
}

// ListClosedMonths returns the months closed in the current currency that overlap the scope's period.
func (s *Scope) ListClosedMonths() (months []calendar.Month) {
	for _, closedMonth := range s.Config.ClosedMonths {
		if s.overlapsMonth(closedMonth.Month) && s.Config.GetReportableClosedMonth(closedMonth.Month) != nil {
			months = append(months, closedMonth.Month)
		}
	}
	return months
}

// RestateAccount compares an account's closed and current entries for a month, and returns the last plan in each.
func (s *Scope) RestateAccount(
	account *ledger.Account,
	month calendar.Month,
) (totals RestatementTotals, closedPlan, plan string) {
	sumMonthEntries := func(entries []ledger.Entry, target *MarginTotals) (plan string) {
		for i := 0; i < len(entries) && entries[i].Month <= month; i++ {
			if entry := &entries[i]; entry.Month == month && s.CoversPlan(entry.Plan.Name) {
				target.AddEntry(entry)
				plan = entry.Plan.Name
			}
		}
		return plan
	}
	plan = sumMonthEntries(account.RestatedEntries, &totals.current)
	if !account.IsRestated {
		return RestatementTotals{closed: totals.current, current: totals.current}, plan, plan
	}
	closedPlan = sumMonthEntries(account.Entries, &totals.closed)
	if closedPlan != plan || totals.hasChanged() {
		totals.ChangedAccountCount = 1
	}
	return totals, closedPlan, plan
}

// RestateMonths returns the totals of each of months. If shouldSkipUnchanged is set, it skips accounts without
// separate closed entries, which cannot contribute a change.
func (s *Scope) RestateMonths(months []calendar.Month, shouldSkipUnchanged bool) []RestatementTotals {
	monthTotals := make([]RestatementTotals, len(months)*ledger.GetWorkerCount())
	ledger.ForEachAccountBatch(s.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		for _, account := range accountBatch {
			for i := 0; i < len(months) && (account.IsRestated || !shouldSkipUnchanged); i++ {
				accountTotals, _, _ := s.RestateAccount(account, months[i])
				monthTotals[workerIndex*len(months)+i].MergeTotals(&accountTotals)
			}
		}
	})
	for i := len(months); i < len(monthTotals); i++ {
		monthTotals[i%len(months)].MergeTotals(&monthTotals[i])
	}
	return monthTotals[:len(months)]
}

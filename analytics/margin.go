package analytics

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// MarginFigures holds the revenue, cost and margin of a set of ledger entries.
type MarginFigures struct {
	Revenue money.Optional `json:"revenue"`
	Cost    money.Cost     `json:"cost"`
	COGS    money.Optional `json:"cogs"`
	Margin  money.Optional `json:"margin"`
	// MarginRate is undefined if revenue is 0 or unknown.
	MarginRate report.Share `json:"margin_rate"`
}

// MarginTotals accumulates ledger entries. It is the only definition of margin, and of when a margin is unknown.
type MarginTotals struct {
	Revenue      money.Revenue
	Cost         money.Cost
	COGS         money.Amount
	RequestCount int64
	hasEntries   bool
	// accountNumber is the Entry.AccountNumber that all entries share, or 0.
	accountNumber int32
}

// AddEntry adds entry to the totals.
func (t *MarginTotals) AddEntry(entry *ledger.Entry) {
	t.Revenue = t.Revenue.Add(entry.GetRevenue())
	t.Cost = t.Cost.Add(entry.Cost)
	t.COGS = t.COGS.Add(entry.COGS)
	t.RequestCount += entry.GetRequestCount()
	t.addAccountNumber(entry.AccountNumber)
}

func (t *MarginTotals) addAccountNumber(accountNumber int32) {
	if t.hasEntries && t.accountNumber != accountNumber {
		accountNumber = 0
	}
	t.accountNumber = accountNumber
	t.hasEntries = true
}

// MergeTotals adds other to the totals.
func (t *MarginTotals) MergeTotals(other *MarginTotals) {
	t.Revenue = t.Revenue.Add(other.Revenue)
	t.Cost = t.Cost.Add(other.Cost)
	t.COGS = t.COGS.Add(other.COGS)
	t.RequestCount += other.RequestCount
	if other.hasEntries {
		t.addAccountNumber(other.accountNumber)
	}
}

// IsEmpty reports whether no entry has been added.
func (t *MarginTotals) IsEmpty() bool { return !t.hasEntries }

// GetMargin returns the known part of Revenue minus COGS. To report a margin, use GetMarginFigures.
func (t *MarginTotals) GetMargin() money.Amount { return t.Revenue.Amount.Sub(t.COGS) }

// IsUnprofitable reports whether Revenue is positive, fully known and less than COGS.
func (t *MarginTotals) IsUnprofitable() bool {
	return !t.Revenue.Has(money.RevenueUnknown) && t.Revenue.Amount.IsPositive() && t.Revenue.Amount.Less(t.COGS)
}

// GetRevenue returns the revenue to report. A total over several accounts excludes the unknown parts, which a notice
// names. One customer's revenue is unknown if any part is, because the rest would misstate that customer's margin.
func (t *MarginTotals) GetRevenue() money.Optional {
	if t.accountNumber != 0 && t.Revenue.Has(money.RevenueUnknown) {
		return money.Optional{}
	}
	return t.Revenue.ToOptional(t.Cost)
}

// GetMarginFigures converts the totals to MarginFigures. Margin is unknown if revenue or cost is.
func (t *MarginTotals) GetMarginFigures() MarginFigures {
	figures := MarginFigures{
		Revenue:    t.GetRevenue(),
		Cost:       t.Cost,
		COGS:       t.Cost.DeriveTotal(t.COGS),
		MarginRate: report.UndefinedShare,
	}
	figures.Margin = figures.Revenue.Sub(t.Cost.Derive(t.COGS))
	if figures.Margin.Known {
		figures.MarginRate = report.ComputeShare(figures.Margin.Amount, figures.Revenue.Amount)
	}
	return figures
}

// SumAccountEntries returns the totals of the account's entries in the scope.
func (s *Scope) SumAccountEntries(account *ledger.Account) (sum MarginTotals) {
	for i, entries := 0, s.GetEntries(account); i < len(entries); i++ {
		if s.CoversEntry(&entries[i]) {
			sum.AddEntry(&entries[i])
		}
	}
	return sum
}

// ForEachMonth calls visit with the totals and the last entry of each month of entries in the scope.
func (s *Scope) ForEachMonth(entries []ledger.Entry, visit func(monthTotals *MarginTotals, lastEntry *ledger.Entry)) {
	var monthTotals MarginTotals
	var lastEntry *ledger.Entry
	for i := range entries {
		if entry := &entries[i]; s.CoversEntry(entry) {
			if lastEntry != nil && lastEntry.Month != entry.Month {
				visit(&monthTotals, lastEntry)
				monthTotals = MarginTotals{}
			}
			monthTotals.AddEntry(entry)
			lastEntry = entry
		}
	}
	if lastEntry != nil {
		visit(&monthTotals, lastEntry)
	}
}

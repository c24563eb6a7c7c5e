package simulate

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/levers"
	"tokenmargin/internal/money"
)

// Trial is a scenario resolved against a scope, for searches that evaluate many scenarios. The scenario must not need
// individual requests. Its methods must run inside CatchOverflow.
type Trial struct{ replay *scenarioReplay }

// NewTrial validates scenario. leverStack must be prepared from scenario.Levers, or be nil if there are none.
func NewTrial(scope *analytics.Scope, scenario *Scenario, leverStack *levers.Stack) (Trial, error) {
	replay, err := newScenarioReplay(scope, scenario)
	if err != nil {
		return Trial{}, err
	}
	replay.leverStack = leverStack
	return Trial{replay: replay}, nil
}

// ComputeMarginChange returns the scope's margin change and the number of customers that hit a limit.
func (t Trial) ComputeMarginChange() (marginChange money.Optional, limitedCount int) {
	accumulator, rows := t.replay.billAllAccounts()
	summary := accumulator.buildSummary()
	for i := range rows {
		summary.countCustomer(&rows[i])
	}
	return summary.MarginChange, summary.LimitedCount
}

// CustomerBill is the sum of one account's entries in the scope, under a trial.
type CustomerBill struct {
	Revenue, COGS money.Amount
	IsLimited     bool
}

// Biller bills single accounts under a trial. It is not safe for concurrent use.
type Biller struct{ statement accountStatement }

// NewBiller returns a Biller for the trial.
func (t Trial) NewBiller() *Biller {
	return &Biller{statement: accountStatement{scenarioReplay: t.replay}}
}

// BillAccount applies the trial's plans and unconditional moves to account, without growth or assumptions.
func (b *Biller) BillAccount(account *ledger.Account) (bill CustomerBill) {
	statement := &b.statement
	statement.billAccount(account, 0, money.One)
	for i := range statement.entries {
		if entry := &statement.entries[i]; statement.isInScope(entry) {
			bill.Revenue = bill.Revenue.Add(entry.Revenue)
			bill.COGS = bill.COGS.Add(entry.COGS)
			bill.IsLimited = bill.IsLimited || entry.isLimited
		}
	}
	return bill
}

package ledger

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// Entry is a ledger entry: one period with its usage, cost and revenue. Every margin is a sum of entries.
type Entry struct {
	pricing.Period
	// Revenue and COGS are final values that include invoices, payment fees and shared costs.
	Revenue, COGS money.Amount
	Totals
	// PaymentFees and SharedCost are components of COGS. SharedCost is the entry's allocation of monthly costs, or the
	// entire COGS of an (unreconciled) entry.
	PaymentFees, SharedCost money.Amount
	// Invoiced is nil if Revenue is computed from the plan alone.
	Invoiced                     *InvoicedRevenue
	ConversationCount, TaskCount int32
	// AccountNumber is equal for the entries of one account, and 0 for an entry that belongs to none.
	AccountNumber int32

	// closedFees is set on an entry of a closed month, whose cycle and exchange rates are not stored.
	closedFees *money.Amount
}

// GetFees returns the entry's share of its plan's fixed fees.
func (e *Entry) GetFees() money.Amount {
	if e.closedFees != nil {
		return *e.closedFees
	}
	return e.Period.GetFees()
}

// GetMargin returns Revenue minus COGS.
func (e *Entry) GetMargin() money.Amount { return e.Revenue.Sub(e.COGS) }

// SplitIntoEntries splits usageRows by the periods of intervals and appends the results to entries, without computing
// revenue. It reuses the totals of any entry in cachedEntries with the same days.
func (s *Snapshot) SplitIntoEntries(
	entries []Entry,
	account *Account,
	intervals []pricing.SubscriptionInterval,
	usageRows DailyUsageList,
	cachedEntries []Entry,
) []Entry {
	appendEntry := func(period pricing.Period) {
		for len(cachedEntries) > 0 && cachedEntries[0].From < period.From {
			cachedEntries = cachedEntries[1:]
		}
		entry := Entry{Period: period, AccountNumber: account.getNumber()}
		if len(cachedEntries) > 0 && cachedEntries[0].From == period.From && cachedEntries[0].Until == period.Until {
			entry.Totals = cachedEntries[0].Totals
		} else if periodUsage := usageRows.SelectRange(period.From, period.Until); len(periodUsage) > 0 {
			entry.Totals = s.SumUsage(periodUsage)
		}
		if period.Interval.Subscription == nil && entry.Totals == (Totals{}) &&
			!account.hasRevenueLineInRange(period.From, period.Until) {
			return
		}
		for _, dailyCount := range account.conversationTaskCounts {
			if dailyCount.day >= period.From && dailyCount.day < period.Until {
				entry.ConversationCount += dailyCount.conversationCount
				entry.TaskCount += dailyCount.taskCount
			}
		}
		entries = append(entries, entry)
	}
	boundaries := account.invoiceBoundaries
	pricing.ForEachPeriod(intervals, s.FirstDay, s.LastDay+1, func(period pricing.Period) {
		if !s.HasUsageIn(period.Month) {
			return
		}
		for ; len(boundaries) > 0 && boundaries[0] < period.Until; boundaries = boundaries[1:] {
			if leadingPeriod := period; boundaries[0] > period.From {
				leadingPeriod.Until = boundaries[0]
				period.From = boundaries[0]
				appendEntry(leadingPeriod)
			}
		}
		appendEntry(period)
	})
	return entries
}

package ledger

import (
	"slices"
	"sync/atomic"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// recomputeEntries updates account.RestatedEntries, using scratch as a per-worker buffer. It returns the first day of the
// changed entries, from which shared costs must be reallocated.
func (s *Snapshot) recomputeEntries(account *Account, scratch *Statement) (firstChangedDay calendar.Day) {
	unchangedEntries := account.RestatedEntries
	i := slices.IndexFunc(unchangedEntries, func(entry Entry) bool {
		return entry.Until > account.firstChangedDay
	})
	if i >= 0 {
		unchangedEntries = unchangedEntries[:i]
	}
	entries := s.SplitIntoEntries(scratch.Entries[:0], account, account.Intervals, account.DailyUsage, unchangedEntries)
	*scratch = Statement{Snapshot: s, PlanSet: s.Config.PlanSet, Entries: entries, DailyUsage: account.DailyUsage}
	isInternal := account.index == internalIndex
	if !isInternal && len(s.Config.RevenueSchedule.Lines) > 0 {
		scratch.InvoicedAccount = account
	}
	account.isCapped = scratch.BillEntries()
	if isInternal { // Internal traffic is an operating expense, not COGS.
		for i := range entries {
			entries[i].COGS = money.Zero
		}
	}
	unchangedCount := 0
	for i := range min(len(entries), len(unchangedEntries)) {
		if entries[i].From != unchangedEntries[i].From || entries[i].Until != unchangedEntries[i].Until {
			break
		}
		entries[i].allocateSharedCost(unchangedEntries[i].SharedCost)
		unchangedCount++
	}
	firstChangedDay = calendar.MaxDay
	if unchangedCount < len(entries) {
		firstChangedDay = entries[unchangedCount].From
	}
	if unchangedCount < len(account.RestatedEntries) {
		firstChangedDay = min(firstChangedDay, account.RestatedEntries[unchangedCount].From)
	}
	account.RestatedEntries = slices.Clone(entries)
	account.entriesVersion = s.Version
	account.firstChangedDay = calendar.MaxDay
	return firstChangedDay
}

// mergeDirtyAccounts sorts and merges the usage rows added since the last call, and adds them to the per-plan
// aggregates.
func (b *snapshotBuilder) mergeDirtyAccounts() {
	snapshot := b.snapshot
	accumulators := make([]planUsageAccumulator, GetWorkerCount())
	scratch := make([]mergeScratch, GetWorkerCount())
	ForEachAccountBatch(b.dirtyAccounts, func(worker, _ int, accountBatch []*Account) {
		for _, account := range accountBatch {
			if account.Intervals == nil {
				account.Intervals = snapshot.Config.PlanSet.BuildTimeline(account.Subscriptions)
				account.assignServicePeriods()
			}
			if account.mergedCount == len(account.DailyUsage) {
				continue
			}
			accumulators[worker].addAccountUsage(account.Intervals, account.DailyUsage[account.mergedCount:])
			usageRows, firstChangedDay := account.DailyUsage.mergeTail(account.mergedCount, &scratch[worker])
			account.DailyUsage = usageRows
			account.mergedCount = len(usageRows)
			account.firstChangedDay = min(account.firstChangedDay, firstChangedDay)
		}
	})
	for _, accumulator := range accumulators {
		for plan, addedUsage := range accumulator {
			b.getMutablePlanUsage(plan.Name).addUsageRows(snapshot, addedUsage.usageRows, &scratch[0])
		}
	}
	b.unmergedCount = 0
}

// recomputeDirtyAccounts recomputes the entries affected by the usage added since the last call.
func (b *snapshotBuilder) recomputeDirtyAccounts() {
	snapshot := b.snapshot
	b.mergeDirtyAccounts()
	staleAccounts := b.dirtyAccounts
	previousLastDay := snapshot.LastDay
	scratch := make([]Statement, GetWorkerCount())
	firstChangedDays := slices.Repeat([]calendar.Day{calendar.MaxDay}, GetWorkerCount())
	// Subscription fees and monthly costs accrue until the last day with usage, so every account is stale.
	if b.updateUsageWindow() {
		staleAccounts = snapshot.Accounts
		firstChangedDays[0] = max(0, min(previousLastDay, snapshot.LastDay))
	}
	var cappedCountChange atomic.Int64
	ForEachAccountBatch(staleAccounts, func(worker, _ int, accountBatch []*Account) {
		earliestDay := firstChangedDays[worker]
		for _, staleAccount := range accountBatch {
			account := b.getMutableAccount(staleAccount.index)
			account.isDirty = false
			if account.index == unreconciledIndex {
				continue
			}
			wasCapped := account.isCapped
			earliestDay = min(earliestDay, snapshot.recomputeEntries(account, &scratch[worker]))
			if account.isCapped && !wasCapped {
				cappedCountChange.Add(1)
			} else if wasCapped && !account.isCapped {
				cappedCountChange.Add(-1)
			}
		}
		firstChangedDays[worker] = earliestDay
	})
	snapshot.cappedCount += cappedCountChange.Load()
	if from := slices.Min(firstChangedDays); len(snapshot.Config.Costs.MonthlyCosts) > 0 && from < calendar.MaxDay {
		b.allocateMonthlyCosts(from.GetMonth())
		staleAccounts = snapshot.Accounts
	}
	b.buildUnreconciledEntries()
	ForEachAccountBatch(staleAccounts, func(_, _ int, accountBatch []*Account) {
		for _, account := range accountBatch {
			if account.version == b.version {
				snapshot.applyClosedMonths(account)
			}
		}
	})
	snapshot.applyClosedMonths(snapshot.Accounts[unreconciledIndex])
	b.dirtyAccounts = b.dirtyAccounts[:0]
}

// updateUsageWindow recomputes the first day, last day and months with usage, and reports whether any changed.
func (b *snapshotBuilder) updateUsageWindow() bool {
	snapshot := b.snapshot
	firstDay := calendar.MaxDay
	lastDay := calendar.Day(-1)
	var months []calendar.Month
	for _, planUsage := range snapshot.UsageByPlan {
		for usageRows := planUsage.Daily; len(usageRows) > 0; {
			month := usageRows[0].Day.GetMonth()
			firstDay = min(firstDay, usageRows[0].Day)
			lastDay = max(lastDay, usageRows[len(usageRows)-1].Day)
			months = append(months, month)
			usageRows = usageRows.SelectRange((month + 1).GetFirstDay(), calendar.MaxDay)
		}
	}
	if len(months) == 0 {
		firstDay = 0
	}
	slices.Sort(months)
	months = slices.Compact(months)
	hasChanged := firstDay != snapshot.FirstDay || lastDay != snapshot.LastDay || !slices.Equal(months, snapshot.months)
	snapshot.FirstDay = firstDay
	snapshot.LastDay = lastDay
	snapshot.months = months
	return hasChanged
}

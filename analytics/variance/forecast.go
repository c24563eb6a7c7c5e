package variance

import (
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// monthToDateTotals holds the month's revenue, payment fees and shared costs up to and including asOfDay.
type monthToDateTotals struct{ revenue, paymentFees, sharedCost money.Amount }

// revenueForecaster bills accounts to the end of the month and sums their revenue. Each worker has its own.
type revenueForecaster struct {
	account *ledger.Account
	// statement holds the entries to bill. observed holds the days of each of them that precede firstProjectedDay, and
	// then the basis days.
	statement, observed ledger.Statement
	// Buffers for the statement's AssumedUsage.
	observedUsage []ledger.LoggedUsage
	usageSums     []pricing.UsageSum

	revenue     money.Amount
	monthToDate monthToDateTotals
}

func (f *revenueForecaster) addAccount(window *forecastWindow, account *ledger.Account) {
	var lastEntry *ledger.Entry
	var modelledRevenue, remainingRevenue money.Amount // Modelled revenue up to asOfDay, and after it.
	for i := range account.RestatedEntries {
		if entry := &account.RestatedEntries[i]; window.CoversEntry(entry) && entry.From <= window.asOfDay {
			prorateAmount := func(amount money.Amount) money.Amount {
				return amount.MulRatio(int64(min(entry.Until, window.asOfDay+1)-entry.From), entry.CountDays())
			}
			earnedRevenue := prorateAmount(
				entry.Revenue.Sub(sumOneOffRevenue(account, entry.From, entry.Until, calendar.MaxDay)),
			).Add(sumOneOffRevenue(account, entry.From, min(entry.Until, window.asOfDay+1), calendar.MaxDay))
			f.monthToDate = monthToDateTotals{
				revenue:     f.monthToDate.revenue.Add(earnedRevenue),
				paymentFees: f.monthToDate.paymentFees.Add(prorateAmount(entry.PaymentFees)),
				sharedCost:  f.monthToDate.sharedCost.Add(prorateAmount(entry.SharedCost)),
			}
			lastEntry = entry
			modelledRevenue = modelledRevenue.Add(prorateAmount(entry.GetModelledRevenue()))
			if entry.Invoiced != nil {
				f.revenue = f.revenue.Add(earnedRevenue.Sub(prorateAmount(entry.Invoiced.Modelled)))
			}
		}
	}
	if len(account.Subscriptions) > 0 || account.IsCustomer() && lastEntry != nil && !lastEntry.IsFree() {
		monthRevenue := f.billAccount(window, account)
		f.revenue = f.revenue.Add(monthRevenue)
		remainingRevenue = money.Max(money.Zero, monthRevenue.Sub(modelledRevenue))
	}
	// Extrapolate the current difference between invoiced and modelled revenue. One-off lines are not extrapolated.
	if lastEntry != nil && lastEntry.Invoiced != nil && lastEntry.Until > window.asOfDay {
		untilDay := window.Until
		lastIssueDay := window.asOfDay
		if !window.isBacktest {
			untilDay = min(untilDay, lastEntry.Interval.Until)
			lastIssueDay = calendar.MaxDay
		}
		invoiceDeviation := lastEntry.Revenue.Sub(lastEntry.Invoiced.Modelled).
			Sub(sumOneOffRevenue(account, lastEntry.From, lastEntry.Until, calendar.MaxDay))
		// Clamp at -remainingRevenue: cycle lengths differ, so the deviation of a zero-invoice cycle can exceed the
		// next cycle's fee.
		invoiceDeviation = money.Max(
			invoiceDeviation.MulRatio(int64(untilDay-window.asOfDay-1), lastEntry.CountDays()),
			remainingRevenue.Neg(),
		)
		f.revenue = f.revenue.Add(invoiceDeviation).
			Add(sumOneOffRevenue(account, window.asOfDay+1, untilDay, lastIssueDay))
	}
}

// sumOneOffRevenue returns the revenue in [from, until) of the account's one-off invoice lines issued on or before
// lastIssueDay.
func sumOneOffRevenue(account *ledger.Account, from, until, lastIssueDay calendar.Day) (earnedRevenue money.Amount) {
	for i := range account.RevenueLines {
		invoiceLine := &account.RevenueLines[i]
		if invoiceLine.Type == billing.LineTypeOneOff &&
			invoiceLine.IssueDay <= lastIssueDay {
			earnedRevenue = earnedRevenue.Add(invoiceLine.GetRevenueInRange(from, until))
		}
	}
	return earnedRevenue
}

// getKnownIntervals returns the account's subscription intervals as known on asOfDay.
func (w *forecastWindow) getKnownIntervals(account *ledger.Account) []pricing.SubscriptionInterval {
	startsAfterAsOfDay := func(subscription pricing.Subscription) bool { return subscription.Start > w.asOfDay }
	if !w.isBacktest ||
		!slices.ContainsFunc(account.Intervals, func(subscriptionInterval pricing.SubscriptionInterval) bool {
			return subscriptionInterval.From > w.asOfDay && subscriptionInterval.From < w.Until
		}) {
		return account.Intervals
	}
	subscriptions := slices.DeleteFunc(slices.Clone(account.Subscriptions), startsAfterAsOfDay)
	if lastIndex := len(subscriptions) - 1; lastIndex >= 0 && subscriptions[lastIndex].Until > w.asOfDay {
		subscriptions[lastIndex].Until = calendar.MaxDay
	}
	return w.Config.PlanSet.BuildTimeline(subscriptions)
}

// billAccount returns the account's modelled revenue for the entire month.
func (f *revenueForecaster) billAccount(window *forecastWindow, account *ledger.Account) (revenue money.Amount) {
	f.account = account
	f.statement = ledger.Statement{
		Snapshot:     window.Snapshot,
		PlanSet:      window.Config.PlanSet,
		Entries:      f.statement.Entries[:0],
		AssumedUsage: f.statement.AssumedUsage[:0],
	}
	hasUsageCharges := false
	appendEntry := func(period pricing.Period) {
		if period.IsFree() || period.CycleFrom+calendar.Day(period.CycleDays) <= window.From {
			return
		}
		// Without a subscription, no fee accrues before the first request.
		if period.Interval.Subscription == nil &&
			len(account.DailyUsage.SelectRange(period.From, min(period.Until, window.asOfDay+1))) == 0 {
			return
		}
		hasUsageCharges = hasUsageCharges || len(period.Plan.Usage) > 0
		f.statement.Entries = append(f.statement.Entries, ledger.Entry{Period: period})
	}
	firstDay := max(window.FirstDay, window.From-31)
	pricing.ForEachPeriod(window.getKnownIntervals(account), firstDay, window.Until, appendEntry)
	if hasUsageCharges {
		f.projectUsage(window)
	}
	f.statement.ComputeModelledRevenue()
	for i := range f.statement.Entries {
		if entry := &f.statement.Entries[i]; window.CoversEntry(entry) {
			revenue = revenue.Add(entry.Revenue)
		}
	}
	return revenue
}

// projectUsage sets each entry's assumed usage to its observed usage plus the weighted basis days.
func (f *revenueForecaster) projectUsage(window *forecastWindow) {
	entries := f.statement.Entries
	f.observed = ledger.Statement{
		Snapshot:   window.Snapshot,
		Entries:    f.observed.Entries[:0],
		DailyUsage: f.account.DailyUsage,
	}
	f.observedUsage = f.observedUsage[:0]
	for i := range entries {
		from := entries[i].From
		f.appendObservedDays(from, max(from, min(entries[i].Until, window.firstProjectedDay)))
	}
	for day := window.basisStartDay; day < window.asOfDay; day++ {
		f.appendObservedDays(day, day+1)
	}
	basisUsage := f.observedUsage[len(entries):]
	f.usageSums = slices.Grow(f.usageSums[:0], len(entries))[:len(entries)]
	for i := range entries {
		sum := f.usageSums[i][:0]
		sum = append(sum, pricing.UsageTerm{Base: &f.observedUsage[i], Numerator: 1, Denominator: 1})
		from := max(entries[i].From, window.firstProjectedDay)
		until := entries[i].Until
		for offset := 0; offset < len(basisUsage) && from < until; offset++ {
			term := pricing.UsageTerm{Base: &basisUsage[offset]}
			basisDay := window.basisStartDay + calendar.Day(offset)
			term.Numerator, term.Denominator = window.getBasisDayWeight(basisDay, from, until)
			sum = append(sum, term)
		}
		f.usageSums[i] = sum
		f.statement.AssumedUsage = append(f.statement.AssumedUsage, &f.usageSums[i])
	}
}

// appendObservedDays appends the usage of the days [from, until) to observed and observedUsage. Conversation and task
// counts exist only per ledger entry, so they are prorated by days.
func (f *revenueForecaster) appendObservedDays(from, until calendar.Day) {
	entry := ledger.Entry{From: from, Until: until,
		Totals: f.observed.Snapshot.SumUsage(f.account.DailyUsage.SelectRange(from, until))}
	for i := range f.account.RestatedEntries {
		if actualEntry := &f.account.RestatedEntries[i]; actualEntry.From < until && from < actualEntry.Until {
			overlapDays := int64(min(until, actualEntry.Until) - max(from, actualEntry.From))
			prorateCount := func(count int32) int32 {
				return int32((2*int64(count)*overlapDays + actualEntry.CountDays()) / (2 * actualEntry.CountDays()))
			}
			entry.ConversationCount += prorateCount(actualEntry.ConversationCount)
			entry.TaskCount += prorateCount(actualEntry.TaskCount)
		}
	}
	loggedUsage := ledger.LoggedUsage{Statement: &f.observed, EntryIndex: len(f.observed.Entries)}
	f.observedUsage = append(f.observedUsage, loggedUsage)
	f.observed.Entries = append(f.observed.Entries, entry)
}

package margin

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// inactivityThresholdDays has two uses. A first request within this many days of the start of the data may belong to
// an existing customer instead of a signup. A customer without a subscription counts as churned after this many days
// without requests.
const inactivityThresholdDays = 30

// signupRecord holds the signup, conversion and churn state of a customer who started on a free plan.
type signupRecord struct {
	account  *ledger.Account
	firstDay calendar.Day
	// conversionDay is the first day on a paid plan, or calendar.Forever.
	conversionDay calendar.Day
	hasChurned    bool
}

// getConversionCutoff returns the day after the last day on which a conversion is counted.
func getConversionCutoff(scope *analytics.Scope) calendar.Day {
	return min(scope.Until, (scope.LastDay.GetMonth() + 1).GetFirstDay())
}

// findFirstPaidDay returns the first day >= from on which interval has a plan that is not known to be free, or
// calendar.Forever. A paid default plan has no subscription, so it starts on the first day with usage.
func findFirstPaidDay(account *ledger.Account, interval *pricing.SubscriptionInterval, from calendar.Day) calendar.Day {
	for day := max(interval.From, from); day < interval.Until; {
		plan, until := interval.Plan.FindVersion(day)
		switch {
		case interval.IsFree(plan):
		case interval.Subscription != nil:
			return day
		case plan.IsDefined():
			if usageRows := account.DailyUsage.SelectRange(day, min(until, interval.Until)); len(usageRows) > 0 {
				return usageRows[0].Day
			}
		}
		day = until
	}
	return calendar.MaxDay
}

// FindFirstDay returns the day of the account's first subscription or request or, without either, of its first
// revenue. isNewSignup is false if the customer may predate the data; a subscription that starts after the first
// request does not exclude that.
func FindFirstDay(scope *analytics.Scope, account *ledger.Account) (firstDay calendar.Day, isNewSignup bool) {
	firstDay = calendar.MaxDay
	if len(account.DailyUsage) > 0 {
		firstDay = account.DailyUsage[0].Day
	}
	if len(account.Subscriptions) > 0 {
		firstDay = min(firstDay, account.Subscriptions[0].Start)
	}
	if entries := scope.GetEntries(account); firstDay == calendar.MaxDay && len(entries) > 0 {
		firstDay = entries[0].From
	}
	if firstDay < scope.FirstDay || firstDay == calendar.MaxDay {
		return firstDay, false
	}
	return firstDay, firstDay >= scope.FirstDay+inactivityThresholdDays ||
		account.Intervals[pricing.FindIntervalIndex(account.Intervals, firstDay)].Subscription != nil
}

// findSignup returns the account's signup. ok is true if it signed up on a free plan in the scope's period.
func findSignup(scope *analytics.Scope, account *ledger.Account) (signup signupRecord, ok bool) {
	signup = signupRecord{account: account, conversionDay: calendar.MaxDay}
	signup.firstDay, ok = FindFirstDay(scope, account)
	if !ok || signup.firstDay < scope.From || signup.firstDay >= scope.GetObservedEnd() {
		return signup, false
	}
	intervalIndex := pricing.FindIntervalIndex(account.Intervals, signup.firstDay)
	interval := &account.Intervals[intervalIndex]
	if plan, _ := interval.Plan.FindVersion(signup.firstDay); !interval.IsFree(plan) || !scope.CoversPlan(plan.Name) {
		return signup, false
	}
	for i := intervalIndex; i < len(account.Intervals) && signup.conversionDay == calendar.MaxDay; i++ {
		if day := findFirstPaidDay(account, &account.Intervals[i], signup.firstDay); day < getConversionCutoff(scope) {
			signup.conversionDay = day
		}
	}
	if lastDay := scope.GetObservedEnd() - 1; signup.conversionDay <= lastDay {
		interval := &account.Intervals[pricing.FindIntervalIndex(account.Intervals, lastDay)]
		windowStartDay := lastDay
		if interval.Subscription == nil {
			windowStartDay -= inactivityThresholdDays - 1
		}
		signup.hasChurned = findFirstPaidDay(account, interval, windowStartDay) > lastDay
	}
	return signup, true
}

// cohortAccumulator holds the totals of a set of signups.
type cohortAccumulator struct {
	signupCount, convertedCount, churnedCount int
	// observedCountByWindow and convertedCountByWindow count, for each of conversionWindowDays, the signups observed
	// for the entire window and those that converted within it.
	observedCountByWindow, convertedCountByWindow [len(conversionWindowDays)]int
	paidMonths                                    money.Amount
	// freeTotals covers the signups' free days. paidTotals covers the paid days with known revenue.
	freeTotals, paidTotals analytics.MarginTotals
	// payerCount is the number of converted signups that have paid days with known revenue.
	payerCount int
	// freeCOGSByAge holds free COGS, indexed by calendar months since signup.
	freeCOGSByAge [maxProjectionMonths]money.Amount
}

var conversionWindowDays = [...]calendar.Day{30, 60, 90}

func (c *cohortAccumulator) addSignup(scope *analytics.Scope, signup *signupRecord) {
	c.signupCount++
	if signup.conversionDay != calendar.MaxDay {
		c.convertedCount++
	}
	for i, windowDays := range conversionWindowDays {
		if signup.firstDay+windowDays <= scope.GetObservedEnd() {
			c.observedCountByWindow[i]++
			if signup.conversionDay < signup.firstDay+windowDays {
				c.convertedCountByWindow[i]++
			}
		}
	}
	hasPaidEntry := false
	signupMonth := signup.firstDay.GetMonth()
	for i := range signup.account.RestatedEntries {
		switch entry := &signup.account.RestatedEntries[i]; {
		case entry.From >= scope.Until:
		case entry.IsFree():
			c.freeTotals.AddEntry(entry)
			// Clamp at 0, because an invoice can precede the first request.
			if ageMonths := max(0, entry.Month-signupMonth); ageMonths < maxProjectionMonths {
				c.freeCOGSByAge[ageMonths] = c.freeCOGSByAge[ageMonths].Add(entry.COGS)
			}
		case entry.Until > signup.conversionDay && entry.Plan.IsDefined():
			hasPaidEntry = true
			c.paidTotals.AddEntry(entry)
			c.paidMonths = c.paidMonths.Add(money.One.MulRatio(entry.CountDays(), int64(entry.CycleDays)))
		}
	}
	if hasPaidEntry {
		c.payerCount++
		if signup.hasChurned {
			c.churnedCount++
		}
	}
}

func (c *cohortAccumulator) mergeTotals(other *cohortAccumulator) {
	c.signupCount += other.signupCount
	c.convertedCount += other.convertedCount
	c.churnedCount += other.churnedCount
	c.payerCount += other.payerCount
	c.freeTotals.MergeTotals(&other.freeTotals)
	c.paidTotals.MergeTotals(&other.paidTotals)
	c.paidMonths = c.paidMonths.Add(other.paidMonths)
	for i := range conversionWindowDays {
		c.observedCountByWindow[i], c.convertedCountByWindow[i] = c.observedCountByWindow[i]+other.observedCountByWindow[i], c.convertedCountByWindow[i]+other.convertedCountByWindow[i]
	}
	for ageMonths := range c.freeCOGSByAge {
		c.freeCOGSByAge[ageMonths] = c.freeCOGSByAge[ageMonths].Add(other.freeCOGSByAge[ageMonths])
	}
}

// CountConversions returns the number of signups, from any cohort, that converted in the scope's period.
func CountConversions(scope *analytics.Scope) int {
	allCohortsScope := *scope
	allCohortsScope.From = 0
	return len(analytics.MapAccounts(scope, func(_ int, account *ledger.Account, _ *struct{}) bool {
		signup, ok := findSignup(&allCohortsScope, account)
		return ok && signup.conversionDay >= scope.From && signup.conversionDay != calendar.MaxDay
	}))
}

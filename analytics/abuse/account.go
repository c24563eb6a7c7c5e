package abuse

import (
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// freeAccount holds one customer's usage on free days. It is small and fixed-size because there can be a million
// instances.
type freeAccount struct {
	*ledger.Account
	// plan is the plan of the last free day with usage.
	plan                        *pricing.Plan
	cost                        money.Amount
	requestCount, unpricedCount int64
	// dailyPeak is the maximum per day and cyclePeak the maximum per cycle and seat. They are only compared with
	// thresholds, so float32 is sufficient.
	dailyPeak, cyclePeak usagePeak
	// meteredPeak is cyclePeak as a limit measures it: including the cycle's days before the period.
	meteredPeak         usagePeak
	activeDayCount      int32
	hasSeats, isSuspect bool
	requestActivity
}

type usagePeak struct{ requestsPerSeat, costPerSeat float32 }

func (p *usagePeak) updateMax(totals *ledger.Totals, seatCount int64) {
	p.requestsPerSeat = max(p.requestsPerSeat, float32(totals.GetRequestCount())/float32(seatCount))
	p.costPerSeat = max(p.costPerSeat, float32(totals.Cost.Priced.ToFloat64())/float32(seatCount))
}

const maxCycleDays = 31

// collectFreeAccounts aggregates the ledger's daily usage, so the result is also valid for logs of aggregate records.
func collectFreeAccounts(scope *analytics.Scope) []freeAccount {
	return analytics.MapAccounts(scope, func(_ int, ledgerAccount *ledger.Account, account *freeAccount) bool {
		account.Account = ledgerAccount
		if !ledgerAccount.IsCustomer() {
			return false
		}
		var cycleTotals, meteredTotals ledger.Totals
		var previousPeriod *pricing.Period
		for i := range ledgerAccount.RestatedEntries {
			period := &ledgerAccount.RestatedEntries[i].Period
			if !period.IsFree() || scope.Plan != "" && scope.Plan != period.Plan.Name {
				continue
			}
			if previousPeriod == nil || !previousPeriod.IsSameCycle(period) {
				cycleTotals = ledger.Totals{}
				meteredTotals = ledger.Totals{}
			}
			previousPeriod = period
			if period.From < scope.From && period.Until > scope.From-maxCycleDays {
				meteredTotals.AddTotals(
					new(
						scope.SumUsage(
							ledgerAccount.DailyUsage.SelectRange(period.From, min(period.Until, scope.From)),
						),
					),
				)
			}
			for remainingUsage := ledgerAccount.DailyUsage.SelectRange(max(period.From, scope.From), min(period.Until, scope.Until)); len(remainingUsage) > 0; {
				dayUsage := remainingUsage.SelectRange(remainingUsage[0].Day, remainingUsage[0].Day+1)
				dayTotals := scope.SumUsage(dayUsage)
				cycleTotals.AddTotals(&dayTotals)
				meteredTotals.AddTotals(&dayTotals)
				account.addDay(period, &dayTotals, &cycleTotals, &meteredTotals)
				remainingUsage = remainingUsage[len(dayUsage):]
			}
		}
		return account.activeDayCount > 0
	})
}

func (a *freeAccount) addDay(period *pricing.Period, dayTotals, cycleTotals, meteredTotals *ledger.Totals) {
	seatCount := max(period.Interval.GetSeatCount(), 1)
	a.plan = period.Plan
	a.hasSeats = a.hasSeats || seatCount > 1
	a.activeDayCount++
	a.cost = a.cost.Add(dayTotals.Cost.Priced)
	a.requestCount += dayTotals.GetRequestCount()
	a.unpricedCount += dayTotals.Cost.UnpricedCount
	a.dailyPeak.updateMax(dayTotals, 1)
	a.cyclePeak.updateMax(cycleTotals, seatCount)
	a.meteredPeak.updateMax(meteredTotals, seatCount)
}

// metricFunc returns one metric of an account.
type metricFunc func(*freeAccount) float64

func getPeakCycleCost(account *freeAccount) float64 { return float64(account.cyclePeak.costPerSeat) }
func getPeakMeteredCost(account *freeAccount) float64 {
	return float64(account.meteredPeak.costPerSeat)
}
func getPeakMeteredRequests(account *freeAccount) float64 {
	return float64(account.meteredPeak.requestsPerSeat)
}
func getPeakDailyCost(account *freeAccount) float64 { return float64(account.dailyPeak.costPerSeat) }
func getPeakDailyRequests(account *freeAccount) float64 {
	return float64(account.dailyPeak.requestsPerSeat)
}
func getRequestCount(account *freeAccount) float64 { return float64(account.requestCount) }
func getRequestsPerActiveDay(account *freeAccount) float64 {
	return float64(account.requestCount) / float64(account.activeDayCount)
}

// sortedValues holds one metric value per account, in ascending order.
type sortedValues []float64

func sortMetricValues(accounts []*freeAccount, getMetric metricFunc) sortedValues {
	values := make(sortedValues, len(accounts))
	for i, account := range accounts {
		values[i] = getMetric(account)
	}
	slices.Sort(values)
	return values
}

// getPercentile rounds the rank down, so that an outlier in a small sample does not set the baseline.
func (v sortedValues) getPercentile(percentile int) float64 {
	if len(v) == 0 {
		return 0
	}
	return v[(len(v)-1)*percentile/100]
}

// groupUnsuspectedByPlan groups the accounts whose isSuspect is false by plan name.
func groupUnsuspectedByPlan(accounts []*freeAccount) map[string][]*freeAccount {
	accountsByPlan := map[string][]*freeAccount{}
	for _, account := range accounts {
		if !account.isSuspect {
			accountsByPlan[account.plan.Name] = append(accountsByPlan[account.plan.Name], account)
		}
	}
	return accountsByPlan
}

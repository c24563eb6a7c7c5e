package variance

import (
	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/margin"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// basisWeeks is the number of recent weeks from which the remaining days are extrapolated.
const basisWeeks = 2

// forecastWindow is a month as known on asOfDay.
type forecastWindow struct {
	*analytics.Scope
	month calendar.Month
	// The remaining days are extrapolated from [basisStartDay, asOfDay). asOfDay is excluded because its data may be
	// incomplete.
	basisStartDay, asOfDay calendar.Day
	// firstProjectedDay is the first day whose usage is projected instead of measured.
	firstProjectedDay calendar.Day
	// isBacktest is true for a past month, whose subscriptions after asOfDay must be ignored.
	isBacktest bool
}

// newForecastWindow requires at least one day of data before asOfDay.
func newForecastWindow(scope analytics.Scope, asOfDay calendar.Day) *forecastWindow {
	scope.Filter = scope.WithMonths(asOfDay.GetMonth(), asOfDay.GetMonth())
	window := &forecastWindow{
		Scope:             &scope,
		month:             asOfDay.GetMonth(),
		asOfDay:           asOfDay,
		firstProjectedDay: asOfDay,
		isBacktest:        asOfDay < scope.LastDay,
	}
	basisDayCount := min(asOfDay-scope.FirstDay, 7*basisWeeks)
	if scope.Customer != "" {
		basisDayCount = CountBasisDays(&scope, scope.Accounts[0], asOfDay)
	}
	if basisDayCount > 7 {
		basisDayCount -= basisDayCount % 7
	}
	window.basisStartDay = asOfDay - basisDayCount
	return window
}

// minBasisDays prevents extrapolating a new customer's entire month from its first day.
const minBasisDays = 3

// CountBasisDays returns the number of days before asOfDay used to extrapolate the account's usage. Days before the
// account's first day are excluded, down to minBasisDays.
func CountBasisDays(scope *analytics.Scope, account *ledger.Account, asOfDay calendar.Day) calendar.Day {
	firstDay, _ := margin.FindFirstDay(scope, account)
	return min(asOfDay-scope.FirstDay, 7*basisWeeks, max(asOfDay-firstDay, minBasisDays))
}

// getBasisDayWeight returns, as a fraction, how many days in [from, until) the basis day represents. Each basis day
// represents its own weekday, unless the basis is shorter than 7 days.
func (w *forecastWindow) getBasisDayWeight(day, from, until calendar.Day) (numerator, denominator int64) {
	basisDayCount := int64(w.asOfDay - w.basisStartDay)
	if basisDayCount < 7 {
		return int64(until - from), basisDayCount
	}
	return int64((until-day+6)/7 - (from-day+6)/7), basisDayCount / 7
}

// computeRequestCost returns the cost of the scope's requests in [from, until), excluding internal traffic.
func (w *forecastWindow) computeRequestCost(from, until calendar.Day) money.Amount {
	rangeScope := *w.Scope
	rangeScope.From = from
	rangeScope.Until = until
	cost := rangeScope.ComputeTotals().Cost.Priced
	if rangeScope.Plan == "" || rangeScope.Plan == pricing.InternalPlan {
		rangeScope.Plan = pricing.InternalPlan
		cost = cost.Sub(rangeScope.ComputeTotals().Cost.Priced)
	}
	return cost
}

// projectRequestCost projects the month's request cost. For asOfDay it uses the actual cost if that exceeds the
// full-day projection, and the projection otherwise.
func (w *forecastWindow) projectRequestCost() money.Amount {
	var asOfDayCost, remainingCost money.Amount
	for day := w.basisStartDay; day < w.asOfDay; day++ {
		cost := w.computeRequestCost(day, day+1)
		asOfDayCost = asOfDayCost.Add(cost.MulRatio(w.getBasisDayWeight(day, w.asOfDay, w.asOfDay+1)))
		remainingCost = remainingCost.Add(cost.MulRatio(w.getBasisDayWeight(day, w.asOfDay+1, w.Until)))
	}
	if !w.isBacktest {
		if actualCost := w.computeRequestCost(w.asOfDay, w.asOfDay+1); asOfDayCost.Less(actualCost) {
			asOfDayCost = actualCost
			w.firstProjectedDay = w.asOfDay + 1
		}
	}
	return w.computeRequestCost(w.From, w.asOfDay).Add(asOfDayCost).Add(remainingCost)
}

// projectMonthEnd returns the scope's projected revenue and COGS for the entire month.
func (w *forecastWindow) projectMonthEnd() revenueAndCOGS {
	requestCost := w.projectRequestCost() // This also sets firstProjectedDay, which the forecasters read.
	var total revenueAndCOGS
	forecasters := make([]revenueForecaster, min(ledger.GetWorkerCount(), len(w.Accounts)))
	ledger.ForEachAccountBatch(w.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		for _, account := range accountBatch {
			forecasters[workerIndex].addAccount(w, account)
		}
	})
	var monthToDate monthToDateTotals
	for i := range forecasters {
		forecaster := &forecasters[i]
		total.revenue = total.revenue.Add(forecaster.revenue)
		monthToDate = monthToDateTotals{
			revenue:     monthToDate.revenue.Add(forecaster.monthToDate.revenue),
			paymentFees: monthToDate.paymentFees.Add(forecaster.monthToDate.paymentFees),
			sharedCost:  monthToDate.sharedCost.Add(forecaster.monthToDate.sharedCost),
		}
	}
	paymentFees := monthToDate.paymentFees
	firstDay := max(w.FirstDay, w.From)
	if monthToDate.revenue.IsPositive() && total.revenue.IsPositive() {
		paymentFees = paymentFees.MulDiv(total.revenue, monthToDate.revenue)
	}
	sharedCost := monthToDate.sharedCost.MulRatio(int64(w.Until-firstDay), int64(w.asOfDay+1-firstDay))
	total.cogs = w.Config.PlanSet.ComputeCOGS(requestCost, paymentFees, sharedCost)
	return total
}

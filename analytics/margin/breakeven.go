package margin

import (
	"math"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// BreakEven is the monthly usage at which the margin of one seat on a plan is zero. It is unknown for a free plan, and
// for a plan whose charges always cover its cost.
type BreakEven struct {
	BreakEvenCost       money.Optional `json:"break_even_cost"`
	BreakEvenTokens     report.Number  `json:"break_even_tokens"`
	BreakEvenPercentile report.Share   `json:"break_even_percentile"`
}

// breakEvenModel bills one full cycle of one seat, with the plan's usage mix scaled to a given cost.
type breakEvenModel struct {
	scope     *analytics.Scope
	statement ledger.Statement
	// usage is the plan's usage per unit of cost. Its Numerator is the cost being tried.
	usage pricing.ScaledUsage
}

func newBreakEvenModel(scope *analytics.Scope, period pricing.Period, planUsage *ledger.ItemizedUsage) *breakEvenModel {
	usagePerUnitCost := &memoizedUsage{
		base: &pricing.ScaledUsage{Base: planUsage, Numerator: money.One, Denominator: planUsage.Total.Cost.Priced},
	}
	model := &breakEvenModel{scope: scope, usage: pricing.ScaledUsage{Base: usagePerUnitCost, Denominator: money.One}}
	model.statement = ledger.Statement{
		Snapshot:     scope.Snapshot,
		PlanSet:      scope.Config.PlanSet,
		Entries:      []ledger.Entry{{Period: period}},
		AssumedUsage: []pricing.Usage{&model.usage},
	}
	return model
}

func (m *breakEvenModel) hasLossAtCost(cost money.Amount) bool {
	m.usage.Numerator = cost
	m.statement.BillEntries()
	return m.statement.Entries[0].GetMargin().IsNegative()
}

// memoizedUsage measures each meter of base once, because the search bills the same usage mix thousands of times.
type memoizedUsage struct {
	base         pricing.Usage
	measurements []measurement
}

type measurement struct {
	meter    pricing.Meter
	models   pricing.ModelSelector
	quantity money.Amount
}

func (u *memoizedUsage) MeasureUsage(meter pricing.Meter, models pricing.ModelSelector) money.Amount {
	for i := range u.measurements {
		if cached := &u.measurements[i]; cached.meter == meter && cached.models.IsEqual(models) {
			return cached.quantity
		}
	}
	quantity := u.base.MeasureUsage(meter, models)
	u.measurements = append(u.measurements, measurement{meter: meter, models: models, quantity: quantity})
	return quantity
}

// findBreakEvenCost returns the lowest cost at which the margin becomes negative. The search advances in 2% steps,
// because overage charges can quickly offset a loss within the allowance. An initial loss, such as a fixed payment fee
// on a very small bill, is ignored if higher usage is profitable. If no cost is profitable, the result is 0.
func (m *breakEvenModel) findBreakEvenCost() (money.Amount, bool) {
	lowerBound := money.Zero
	upperBound := money.MustParse("0.001")
	maxCost, _ := m.scope.Config.ExchangeTable.ConvertAmount(money.NewFromInt(10_000_000), money.USD, m.scope.LastDay)
	increaseCost := func(cost money.Amount) money.Amount { return cost.MulRatio(51, 50) }
	firstProfitableCost := upperBound
	for !maxCost.Less(firstProfitableCost) && m.hasLossAtCost(firstProfitableCost) {
		firstProfitableCost = increaseCost(firstProfitableCost)
	}
	if !maxCost.Less(firstProfitableCost) {
		upperBound = firstProfitableCost
	}
	for !m.hasLossAtCost(upperBound) {
		lowerBound, upperBound = upperBound, increaseCost(upperBound)
		if maxCost.Less(upperBound) {
			return money.Zero, false
		}
	}
	for range 90 {
		if midpoint := lowerBound.Add(upperBound).MulRatio(1, 2); m.hasLossAtCost(midpoint) {
			upperBound = midpoint
		} else {
			lowerBound = midpoint
		}
	}
	return lowerBound.Round(12), true
}

// maxUnitsPerDollar is exceeded only by almost entirely unpriced usage, whose usage mix is not meaningful.
const maxUnitsPerDollar = 1e12

// computeBreakEvens computes the break-even of each plan, using the plan version in effect at the end of the scope.
func computeBreakEvens(scope *analytics.Scope, planNames []string) []BreakEven {
	breakEvens := make([]BreakEven, len(planNames))
	for i, planName := range planNames {
		breakEvens[i] = BreakEven{
			BreakEvenTokens:     report.Number(report.UndefinedShare),
			BreakEvenPercentile: report.UndefinedShare,
		}
		versions := scope.Config.PlanSet.FindPlan(planName)
		if versions == nil || !scope.CoversPlan(planName) {
			continue
		}
		day := min(scope.Until-1, scope.LastDay)
		plan, _ := versions.FindVersion(day)
		planScope := *scope
		planScope.Plan = planName
		if !plan.IsDefined() || plan.IsFree() || !scope.Config.ExchangeTable.CanConvert(plan.Currency, day) {
			continue
		}
		planUsage := sumPlanUsage(&planScope, plan)
		totalTokens := float64(planUsage.Total.GetTotalTokens())
		totalCost := planUsage.Total.Cost.Priced.ToFloat64()
		if totalTokens+float64(planUsage.Total.GetRequestCount()) >= maxUnitsPerDollar*totalCost {
			continue
		}
		model := newBreakEvenModel(scope, pricing.NewNominalPeriod(plan, day), planUsage)
		if cost, isFound := model.findBreakEvenCost(); isFound {
			breakEvens[i].BreakEvenCost = money.NewOptional(cost)
			breakEvens[i].BreakEvenTokens = report.Number(math.Round(cost.ToFloat64() / totalCost * totalTokens))
		}
	}
	setBreakEvenPercentiles(scope, planNames, breakEvens)
	return breakEvens
}

// sumPlanUsage returns the scope's usage, in as much detail as the meters of plan require.
func sumPlanUsage(scope *analytics.Scope, plan *pricing.Plan) *ledger.ItemizedUsage {
	planUsage := &ledger.ItemizedUsage{Total: &ledger.Entry{Totals: scope.ComputeTotals()}}
	if plan.HasModelMeters() {
		scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
			modelUsage := ledger.ModelUsage{Dimensions: dimensions}
			scope.AddDailyUsage(&modelUsage.Totals, dailyUsage)
			planUsage.ByModel = append(planUsage.ByModel, modelUsage)
		})
	}
	if !plan.NeedsConversationTaskCounts() {
		return planUsage
	}
	for _, account := range scope.Accounts {
		for i := range account.RestatedEntries {
			if entry := &account.RestatedEntries[i]; scope.CoversEntry(entry) {
				planUsage.Total.ConversationCount += entry.ConversationCount
				planUsage.Total.TaskCount += entry.TaskCount
			}
		}
	}
	return planUsage
}

// setBreakEvenPercentiles sets BreakEvenPercentile to the share of each plan's complete customer-months whose cost is
// at most BreakEvenCost.
func setBreakEvenPercentiles(scope *analytics.Scope, planNames []string, breakEvens []BreakEven) {
	type monthCounts struct{ monthCount, withinLimitCount int }
	getPlanIndex := analytics.NewPlanIndexer(planNames)
	countsByWorker := make([][]monthCounts, ledger.GetWorkerCount())
	ledger.ForEachAccountBatch(scope.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		if countsByWorker[workerIndex] == nil {
			countsByWorker[workerIndex] = make([]monthCounts, len(planNames))
		}
		for _, account := range accountBatch {
			if len(account.Subscriptions) == 0 && scope.Config.PlanSet.DefaultPlan.GetLatest().IsFree() {
				continue
			}
			var cost money.Amount
			var dayCount, seatDays int64
			month := calendar.Month(-1)
			planIndex := -1
			for i := range account.RestatedEntries {
				entry := &account.RestatedEntries[i]
				if !scope.CoversEntry(entry) || entry.Interval.IsTrial {
					continue
				}
				if current := getPlanIndex(entry); entry.Month != month || current != planIndex {
					month = entry.Month
					planIndex = current
					cost = money.Zero
					dayCount = 0
					seatDays = 0
				}
				cost = cost.Add(entry.Cost.Priced)
				dayCount += entry.CountDays()
				seatDays += entry.CountDays() * entry.Interval.GetSeatCount()
				breakEvenCost := breakEvens[planIndex].BreakEvenCost
				if breakEvenCost.Known &&
					dayCount == int64(month.CountDays()) {
					if !entry.Plan.IsPerSeat() {
						seatDays = dayCount
					}
					countsByWorker[workerIndex][planIndex].monthCount++
					if !breakEvenCost.Amount.MulInt(seatDays).Less(cost.MulInt(dayCount)) {
						countsByWorker[workerIndex][planIndex].withinLimitCount++
					}
				}
			}
		}
	})
	for planIndex := range breakEvens {
		var sum monthCounts
		for _, current := range countsByWorker {
			if current != nil {
				sum.monthCount += current[planIndex].monthCount
				sum.withinLimitCount += current[planIndex].withinLimitCount
			}
		}
		breakEvens[planIndex].BreakEvenPercentile = report.ComputeCountShare(sum.withinLimitCount, sum.monthCount)
	}
}

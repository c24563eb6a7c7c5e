package generator

import (
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// billingCycle holds a customer's charges for one billing cycle on one plan.
type billingCycle struct {
	plan        *pricing.Plan
	from, until calendar.Day
	// fees has one entry per interval with a constant seat count.
	fees        []periodCharge
	usageCharge money.Amount
}

type periodCharge struct {
	from, until calendar.Day
	amount      money.Amount
}

// dailyUsage holds one day's values of the meters that the plans charge for.
type dailyUsage struct {
	requestCount int64
	cost         money.Amount
}

// computeBillingCycles returns each customer's paid cycles that overlap the data period.
func (c *Company) computeBillingCycles() ([][]billingCycle, error) {
	var planConfig pricing.PlansFile
	if err := configfile.DecodeAndValidate([]byte(plansYAML), &planConfig); err != nil {
		return nil, err
	}
	planSet := pricing.NewPlanSet(planConfig, nil)
	usageByCustomer := c.computeMeteredUsage()
	cyclesByCustomer := make([][]billingCycle, len(c.customers))
	for i := range c.customers {
		var subscriptions []pricing.Subscription
		for _, phase := range c.customers[i].phases {
			if phase.plan != freePlan {
				subscriptions = append(subscriptions, pricing.Subscription{
					Plan:  phase.plan.String(),
					Start: phase.start,
					Until: phase.until,
					Seats: int64(phase.seatCount),
				})
			}
		}
		statement := billingStatement{firstDay: c.firstDay, usageByDay: usageByCustomer[c.customers[i].id]}
		pricing.ForEachPeriod(
			planSet.BuildTimeline(subscriptions),
			c.firstDay-31,
			c.untilDay+31,
			func(period pricing.Period) {
				if period.Interval.Subscription != nil {
					statement.periods = append(statement.periods, period)
				}
			},
		)
		pricing.ComputeRevenue(&statement)
		cyclesByCustomer[i] = slices.DeleteFunc(statement.cycles, func(cycle billingCycle) bool {
			return cycle.until <= c.firstDay || cycle.from >= c.untilDay
		})
	}
	return cyclesByCustomer, nil
}

// computeMeteredUsage returns daily usage by customer ID. It generates requests only for plans with usage charges.
func (c *Company) computeMeteredUsage() map[string][]dailyUsage {
	usageByCustomer := map[string][]dailyUsage{}
	priceCatalog := catalog.New(catalog.Overrides{})
	var currentSession session
	var currentUsage *dailyUsage
	generator := newRequestGenerator(c, func(record *usage.Record) bool {
		if !record.HasField(usage.CustomerID) {
			return false
		}
		currentUsage.requestCount++
		if currentSession.phase.plan == apiPlan {
			query := catalog.RateQuery{
				Provider:  record.GetText(usage.Provider),
				Model:     record.GetText(usage.Model),
				Tier:      record.GetText(usage.ServiceTier),
				Timestamp: time.UnixMicro(record.GetInt(usage.Timestamp)).UTC(), PromptTokens: record.GetPromptSize(),
			}
			if rate := priceCatalog.GetRate(query); rate != nil {
				currentUsage.cost = currentUsage.cost.Add(rate.ComputeCost(record.GetCounts()).GetTotal())
			}
		}
		return true
	})
	var sessions []session
	for day := c.firstDay; day < c.untilDay; day++ {
		for shard := range shardCount {
			sessions = c.appendSessions(sessions[:0], day, shard)
			for _, currentSession = range sessions {
				if currentSession.phase.plan != teamPlan && currentSession.phase.plan != apiPlan {
					continue
				}
				if usageByCustomer[currentSession.customer.id] == nil {
					usageByCustomer[currentSession.customer.id] = make([]dailyUsage, c.untilDay-c.firstDay)
				}
				currentUsage = &usageByCustomer[currentSession.customer.id][day-c.firstDay]
				generator.generateRequests(currentSession)
			}
		}
	}
	return usageByCustomer
}

// billingStatement implements pricing.Account and sums one customer's periods into billing cycles.
type billingStatement struct {
	periods    []pricing.Period
	firstDay   calendar.Day
	usageByDay []dailyUsage
	cycles     []billingCycle
}

func (s *billingStatement) Len() int                        { return len(s.periods) }
func (s *billingStatement) GetPeriod(i int) *pricing.Period { return &s.periods[i] }

func (s *billingStatement) MeasureUsage(i int, meter pricing.Meter, _ pricing.ModelSelector) (total money.Amount) {
	for dayIndex := max(s.periods[i].From-s.firstDay, 0); dayIndex < s.periods[i].Until-s.firstDay && int(dayIndex) < len(s.usageByDay); dayIndex++ {
		if meter == pricing.MeterCost {
			total = total.Add(s.usageByDay[dayIndex].cost)
		} else {
			total = total.Add(money.NewFromInt(s.usageByDay[dayIndex].requestCount))
		}
	}
	return total
}

func (s *billingStatement) SetRevenue(i int, revenue money.Amount) {
	period := &s.periods[i]
	if i == 0 || !period.IsSameCycle(&s.periods[i-1]) {
		s.cycles = append(s.cycles, billingCycle{plan: period.Plan, from: period.From})
	}
	cycle := &s.cycles[len(s.cycles)-1]
	fee := period.GetFees()
	if len(cycle.fees) == 0 || period.Interval != s.periods[i-1].Interval {
		cycle.fees = append(cycle.fees, periodCharge{from: period.From})
	}
	lastFee := &cycle.fees[len(cycle.fees)-1]
	lastFee.until = period.Until
	lastFee.amount = lastFee.amount.Add(fee)
	cycle.until = period.Until
	cycle.usageCharge = cycle.usageCharge.Add(revenue.Sub(fee))
}

package pricing

import "tokenmargin/internal/calendar"

// Period is a range of one customer's days within one subscription interval, plan version, billing cycle and calendar
// month.
type Period struct {
	Plan        *Plan
	Interval    *SubscriptionInterval
	From, Until calendar.Day
	Month       calendar.Month
	CycleFrom   calendar.Day
	CycleDays   int32
	// CoveredDays is the number of days in the cycle covered by intervals with the same PlanStart. SeatDays is that
	// count weighted by seats.
	CoveredDays int32
	SeatDays    int64
}

// NewNominalPeriod returns a complete 30-day cycle of one seat on plan, starting on day.
func NewNominalPeriod(plan *Plan, day calendar.Day) Period {
	const cycleDays = 30
	return Period{
		Plan:        plan,
		Interval:    &SubscriptionInterval{},
		From:        day,
		Until:       day + cycleDays,
		CycleFrom:   day,
		CycleDays:   cycleDays,
		CoveredDays: cycleDays,
		SeatDays:    cycleDays,
	}
}

// CountDays returns the period's length in days.
func (p *Period) CountDays() int64 { return int64(p.Until - p.From) }

// IsSameCycle reports whether two periods share an allowance and a limit.
func (p *Period) IsSameCycle(other *Period) bool {
	return p.CycleFrom == other.CycleFrom && p.Interval.PlanStart == other.Interval.PlanStart
}

// IsFree reports whether the period is on a free plan or a trial.
func (p *Period) IsFree() bool { return p.Interval.IsFree(p.Plan) }

// ForEachPeriod calls visit for each period of intervals within [from, until), in chronological order.
func ForEachPeriod(intervals []SubscriptionInterval, from, until calendar.Day, visit func(Period)) {
	for i := range intervals {
		interval := &intervals[i]
		for day, end := max(interval.From, from), min(interval.Until, until); day < end; {
			period := Period{Interval: interval, From: day, Month: day.GetMonth()}
			cycleMonth := period.Month
			if day < cycleMonth.GetNthDay(interval.AnchorDay) {
				cycleMonth--
			}
			cycleUntil := (cycleMonth + 1).GetNthDay(interval.AnchorDay)
			period.CycleFrom = cycleMonth.GetNthDay(interval.AnchorDay)
			period.CycleDays = int32(cycleUntil - period.CycleFrom)
			for j := range intervals {
				if otherInterval := &intervals[j]; otherInterval.PlanStart == interval.PlanStart {
					overlapFrom := max(otherInterval.From, period.CycleFrom)
					overlapDays := max(0, min(otherInterval.Until, cycleUntil)-overlapFrom)
					period.CoveredDays += int32(overlapDays)
					period.SeatDays += int64(overlapDays) * otherInterval.GetSeatCount()
				}
			}
			var versionUntil calendar.Day
			period.Plan, versionUntil = interval.Plan.FindVersion(day)
			period.Until = min(end, cycleUntil, versionUntil, (period.Month + 1).GetFirstDay())
			visit(period)
			day = period.Until
		}
	}
}

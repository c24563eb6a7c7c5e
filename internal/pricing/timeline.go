package pricing

import (
	"slices"

	"tokenmargin/internal/calendar"
)

// SubscriptionInterval is a range of one customer's days with one subscription, or with none.
type SubscriptionInterval struct {
	From, Until calendar.Day
	Plan        PlanVersions
	// Subscription is nil on days without a subscription.
	Subscription *Subscription
	// PlanStart is the first day of continuous subscription to this plan. Intervals with the same PlanStart share
	// allowances and limits within a cycle.
	PlanStart calendar.Day
	AnchorDay int
	IsTrial   bool
}

// GetSeatCount returns the number of billed seats.
func (s *SubscriptionInterval) GetSeatCount() int64 {
	if s.Subscription == nil {
		return 1
	}
	return s.Subscription.Seats
}

// IsFree reports whether the interval has no charge under the given plan version. A plan without fees is not free if
// the subscription has a non-zero CustomFee.
func (s *SubscriptionInterval) IsFree(plan *Plan) bool {
	return s.IsTrial ||
		plan.IsFree() && (s.Subscription == nil || s.Subscription.CustomFee == nil || s.Subscription.CustomFee.IsZero())
}

// FindIntervalIndex returns the index of the interval that contains day.
func FindIntervalIndex(intervals []SubscriptionInterval, day calendar.Day) int {
	i := 0
	for intervals[i].Until <= day {
		i++
	}
	return i
}

// BuildTimeline returns contiguous intervals that cover all days, from one customer's subscriptions sorted by Start.
func (s *PlanSet) BuildTimeline(subscriptions []Subscription) []SubscriptionInterval {
	intervals := make([]SubscriptionInterval, 0, 2*len(subscriptions)+1)
	var coveredUntil calendar.Day
	fillGap := func(until calendar.Day) {
		if coveredUntil < until {
			intervals = append(intervals, SubscriptionInterval{
				From:      coveredUntil,
				Until:     until,
				PlanStart: coveredUntil,
				Plan:      s.DefaultPlan,
				AnchorDay: 1,
			})
		}
	}
	for i := range subscriptions {
		subscription := &subscriptions[i]
		interval := SubscriptionInterval{
			From:         subscription.Start,
			Until:        subscription.Until,
			PlanStart:    subscription.Start,
			Plan:         s.FindPlan(subscription.Plan),
			Subscription: subscription,
			AnchorDay:    subscription.AnchorDay,
		}
		if i+1 < len(subscriptions) {
			interval.Until = min(interval.Until, subscriptions[i+1].Start)
		}
		if interval.Until <= interval.From {
			continue
		}
		fillGap(interval.From)
		plan, _ := interval.Plan.FindVersion(interval.From)
		if interval.AnchorDay == 0 && plan.Cycle == CalendarCycle {
			interval.AnchorDay = 1
		}
		trialEnd := getTrialEnd(intervals, &interval)
		intervalCount := len(intervals)
		if intervalCount > 0 && intervals[intervalCount-1].Subscription != nil &&
			intervals[intervalCount-1].Plan[0] == interval.Plan[0] &&
			(interval.AnchorDay == 0 || interval.AnchorDay == intervals[intervalCount-1].AnchorDay) {
			// Trial days do not count toward the allowance, so they have a separate PlanStart.
			interval.AnchorDay = intervals[intervalCount-1].AnchorDay
			if intervals[intervalCount-1].IsTrial == (trialEnd > interval.From) {
				interval.PlanStart = intervals[intervalCount-1].PlanStart
			}
		}
		if interval.AnchorDay == 0 {
			interval.AnchorDay = max(interval.From, trialEnd).GetDayOfMonth()
		}
		intervals = appendSplitAtTrialEnd(intervals, interval, trialEnd)
		coveredUntil = interval.Until
	}
	fillGap(calendar.MaxDay)
	return intervals
}

// appendSplitAtTrialEnd appends interval, split into a trial part and a paid part at trialEnd.
func appendSplitAtTrialEnd(
	intervals []SubscriptionInterval,
	interval SubscriptionInterval,
	trialEnd calendar.Day,
) []SubscriptionInterval {
	if trialEnd > interval.From {
		trialInterval := interval
		trialInterval.IsTrial = true
		trialInterval.Until = min(interval.Until, trialEnd)
		intervals = append(intervals, trialInterval)
		interval.From = trialInterval.Until
	}
	if interval.From < interval.Until {
		interval.PlanStart = max(interval.PlanStart, trialEnd)
		intervals = append(intervals, interval)
	}
	return intervals
}

// getTrialEnd returns the first day after the trial, or 0 if there is none. The subscription's TrialUntil takes
// precedence. Otherwise the plan's trial counts from the customer's first day on the plan, so it is granted once.
func getTrialEnd(earlierIntervals []SubscriptionInterval, interval *SubscriptionInterval) calendar.Day {
	if interval.Subscription.TrialUntil != 0 {
		return interval.Subscription.TrialUntil
	}
	firstDayOnPlan := interval.From
	i := slices.IndexFunc(earlierIntervals, func(subscriptionInterval SubscriptionInterval) bool {
		return subscriptionInterval.Subscription != nil && subscriptionInterval.Plan[0] == interval.Plan[0]
	})
	if i >= 0 {
		firstDayOnPlan = earlierIntervals[i].From
	}
	if plan, _ := interval.Plan.FindVersion(firstDayOnPlan); plan.TrialDays > 0 {
		return firstDayOnPlan + calendar.Day(plan.TrialDays)
	}
	return 0
}

// ReassignPlans appends intervals to result with the plans returned by getNewPlan, preserving billing cycles. Interval
// boundaries change only if TrialDays differs.
func ReassignPlans(
	result, intervals []SubscriptionInterval,
	getNewPlan func(*SubscriptionInterval) PlanVersions,
) []SubscriptionInterval {
	for i := 0; i < len(intervals); i++ {
		interval := intervals[i]
		interval.Plan = getNewPlan(&interval)
		oldPlan, _ := intervals[i].Plan.FindVersion(interval.From)
		newPlan, _ := interval.Plan.FindVersion(interval.From)
		if interval.Subscription == nil || interval.Subscription.TrialUntil != 0 ||
			oldPlan.TrialDays == newPlan.TrialDays {
			result = append(result, interval)
			continue
		}
		if interval.IsTrial && i+1 < len(intervals) && intervals[i+1].Subscription == interval.Subscription {
			i++
			interval.Until = intervals[i].Until
		}
		interval.IsTrial = false
		interval.PlanStart = interval.From
		if len(result) > 0 {
			previousInterval := &result[len(result)-1]
			if previousInterval.Subscription != nil &&
				previousInterval.Plan[0] == interval.Plan[0] &&
				previousInterval.AnchorDay == interval.AnchorDay {
				interval.PlanStart = previousInterval.PlanStart
			}
		}
		result = appendSplitAtTrialEnd(result, interval, getTrialEnd(result, &interval))
	}
	return result
}

package simulate

import (
	"cmp"
	"fmt"
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
)

// addSubscriptions adds a successor subscription for each interval that the scenario moves or grandfathers.
func (a *Adoption) addSubscriptions(replay *scenarioReplay) {
	type subscriptionKey struct {
		customerID string
		start      calendar.Day
	}
	statement := &accountStatement{scenarioReplay: replay}
	localSubscriptions := map[subscriptionKey]bool{}
	for _, subscription := range replay.scope.Config.UserSubscriptions {
		localSubscriptions[subscriptionKey{customerID: subscription.Customer, start: subscription.Start}] = true
	}
	// A local subscription would override any that the billing system reports later.
	hasExternalBilling := len(replay.scope.Config.DeriveFromBilling().Subscriptions) > 0
	externalCount := 0
	unsubscribedCount := 0
	for _, account := range replay.scope.Accounts {
		isBilled := len(replay.conditionalMoves) > 0 &&
			statement.billCheapestVariant(account, replay.scope.SumAccountEntries(account).Revenue.Amount)
		previousCount := len(a.Subscriptions)
		for i := range account.Intervals {
			interval := &account.Intervals[i]
			if !account.IsCustomer() ||
				interval.Subscription == nil && (interval.From > a.EffectiveFrom || len(account.DailyUsage) == 0) {
				continue
			}
			plan := replay.resolvePlan(account, interval, 0)
			if isBilled {
				plan = statement.intervals[pricing.FindIntervalIndex(statement.intervals, interval.From)].Plan
			}
			from := a.EffectiveFrom
			isGrandfathered := plan[0] == interval.Plan[0] && replay.replacedPlans[plan[0]] != nil
			if isGrandfathered {
				from = a.getGrandfatherStartDay(account, interval)
			}
			switch {
			case interval.Until <= from, plan.GetName() == interval.Plan.GetName() && !isGrandfathered:
			case i > 0 && interval.Subscription != nil && account.Intervals[i-1].Subscription == interval.Subscription && interval.From > from:
				// The subscription was already continued with its trial interval.
			case interval.Subscription == nil && hasExternalBilling:
				unsubscribedCount++
			case interval.Subscription != nil && !localSubscriptions[subscriptionKey{
				customerID: interval.Subscription.Customer,
				start:      interval.Subscription.Start,
			}]:
				externalCount++
			default:
				subscription := buildSuccessorSubscription(account, interval, plan, from)
				if isGrandfathered {
					subscription.Plan = a.ensureGrandfatheredPlan(replay, plan)
				}
				a.Subscriptions = append(a.Subscriptions, subscription)
			}
		}
		a.MovedCustomerCount += min(1, len(a.Subscriptions)-previousCount)
	}
	if externalCount > 0 {
		a.Notes = append(
			a.Notes,
			fmt.Sprintf(
				"Not moved or grandfathered: %s from the billing system. Make the change there, and import again.",
				report.FormatPlural(externalCount, "subscription"),
			),
		)
	}
	if unsubscribedCount > 0 {
		a.Notes = append(
			a.Notes,
			fmt.Sprintf(
				"Not moved or grandfathered: %s without a subscription, since one made here would hide any that the billing system reports later.",
				report.FormatPlural(unsubscribedCount, "customer"),
			),
		)
	}
}

// getGrandfatherStartDay returns the day on which a grandfathered interval switches to the renamed plan. If the plan
// has usage charges or a limit, this is the start of the current cycle, so that the cycle keeps a single allowance and
// limit.
func (a *Adoption) getGrandfatherStartDay(
	account *ledger.Account,
	interval *pricing.SubscriptionInterval,
) calendar.Day {
	from := a.EffectiveFrom
	pricing.ForEachPeriod(account.Intervals, from, from+1, func(period pricing.Period) {
		if period.Interval.PlanStart == interval.PlanStart && (len(period.Plan.Usage) > 0 || period.Plan.Limit != nil) {
			from = period.CycleFrom
		}
	})
	return from
}

// buildSuccessorSubscription continues interval on plan with the same seats, billing day, discount and custom fee, as
// in the simulation. It keeps the remainder of the simulated trial and starts no new trial.
func buildSuccessorSubscription(
	account *ledger.Account,
	interval *pricing.SubscriptionInterval,
	plan pricing.PlanVersions,
	from calendar.Day,
) pricing.Subscription {
	subscription := *cmp.Or(interval.Subscription, &pricing.Subscription{
		Customer: account.ID,
		Until:    interval.Until,
		Seats:    1,
	})
	subscription.Plan = plan.GetName()
	subscription.Start = max(interval.From, from)
	subscription.AnchorDay = interval.AnchorDay
	planVersion, _ := plan.FindVersion(subscription.Start)
	if subscription.TrialUntil != 0 ||
		planVersion.TrialDays == 0 && !interval.IsTrial {
		return subscription
	}
	subscription.TrialUntil = cmp.Or(interval.PlanStart, subscription.Start)
	for _, candidate := range pricing.ReassignPlans(nil, account.Intervals, func(candidate *pricing.SubscriptionInterval) pricing.PlanVersions {
		if candidate.Plan[0] == interval.Plan[0] {
			return plan
		}
		return candidate.Plan
	}) {
		if candidate.IsTrial && candidate.Subscription == interval.Subscription {
			subscription.TrialUntil = candidate.Until
		}
	}
	return subscription
}

// ensureGrandfatheredPlan returns the name of a plan with the current terms of plan, and adds it to PlanVersions if it
// is missing.
func (a *Adoption) ensureGrandfatheredPlan(replay *scenarioReplay, plan pricing.PlanVersions) string {
	name := fmt.Sprintf("%s (before %s)", plan.GetName(), replay.scenario.GrandfatherBefore)
	if !slices.ContainsFunc(a.PlanVersions, func(plan pricing.Plan) bool { return plan.Name == name }) {
		for _, grandfatheredPlan := range replay.scope.Config.PlanSet.Source.Plans {
			if pricing.IsSameName(grandfatheredPlan.Name, plan.GetName()) {
				grandfatheredPlan.Name = name
				grandfatheredPlan.Default = false
				grandfatheredPlan.TrialDays = 0
				a.PlanVersions = append(a.PlanVersions, grandfatheredPlan)
			}
		}
	}
	return name
}

package plansync

import (
	"cmp"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// planInterval is a range of days in which a customer has one plan and price, combined across all its subscriptions.
type planInterval struct {
	subscription pricing.Subscription
	variant      *planVariant
	// annualFee is the total fee per year, before subscription.DiscountPercent.
	annualFee money.Amount
	// listPrice is the list price at subscription time. isGrandfathered is true if the customer retains it after the
	// plan's price changes.
	listPrice       annualFees
	isGrandfathered bool
}

// appendPlanIntervals combines one customer's concurrent subscriptions into non-overlapping intervals, since a
// customer has one plan at a time.
func (s planVariantSet) appendPlanIntervals(
	intervals []planInterval,
	customer string,
	periods []subscriptionPeriod,
) []planInterval {
	boundaries := make([]calendar.Day, 0, 2*len(periods)+1)
	for i := range periods {
		boundaries = append(boundaries, periods[i].from, periods[i].until)
	}
	var activePeriods []*subscriptionPeriod
	forEachDayRange(boundaries, 0, calendar.MaxDay, func(from, until calendar.Day) {
		activePeriods = activePeriods[:0]
		for i := range periods {
			if period := &periods[i]; period.from <= from && from < period.until {
				activePeriods = append(activePeriods, period)
			}
		}
		if len(activePeriods) > 0 {
			intervals = append(intervals, s.newPlanInterval(pricing.Subscription{
				Customer: customer,
				Start:    from,
				Until:    until,
			}, activePeriods))
		}
	})
	return intervals
}

// newPlanInterval takes the plan from the subscription with the highest fee, and adds the items of the others.
func (s planVariantSet) newPlanInterval(
	subscription pricing.Subscription,
	activePeriods []*subscriptionPeriod,
) planInterval {
	slices.SortStableFunc(activePeriods, func(a, b *subscriptionPeriod) int {
		return cmp.Or(
			compareTrueFirst(!a.isFree(), !b.isFree()),
			b.items.computeAnnualFees().Cmp(a.items.computeAnnualFees()),
		)
	})
	primaryPeriod := activePeriods[0]
	primaryItem := primaryPeriod.items.findPrimaryItem()
	items := primaryPeriod.items
	interval := planInterval{subscription: subscription, annualFee: items.computeAnnualFees()}
	interval.subscription.AnchorDay = primaryPeriod.anchorDay
	interval.subscription.DiscountPercent = primaryPeriod.discountPercent
	if primaryPeriod.isTrial {
		interval.subscription.TrialUntil = subscription.Until
	}
	netAnnualFee := primaryPeriod.computeNetAnnualFee()
	hasSameDiscount := true
	var hasOtherCurrency bool
	for _, otherPeriod := range activePeriods[1:] {
		if otherPeriod.isFree() {
			continue
		} else if otherPeriod.items[0].price.Currency.NormalizeCode() != primaryItem.price.Currency.NormalizeCode() {
			hasOtherCurrency = true
			continue
		}
		for _, item := range otherPeriod.items {
			items = items.addItem(item)
		}
		interval.annualFee = interval.annualFee.Add(otherPeriod.items.computeAnnualFees())
		netAnnualFee = netAnnualFee.Add(otherPeriod.computeNetAnnualFee())
		hasSameDiscount = hasSameDiscount && otherPeriod.discountPercent.Cmp(primaryPeriod.discountPercent) == 0
	}
	if !hasSameDiscount {
		interval.annualFee = netAnnualFee
		interval.subscription.DiscountPercent = money.Zero
	}
	primaryItem.quantity = items.getQuantity(primaryItem.price)
	interval.variant = s.getOrCreateVariant(primaryItem.price, items)
	if hasOtherCurrency {
		interval.variant.addNote("Some customers also subscribe in another currency. Only invoices give that revenue.")
	}
	if taxPercent := primaryItem.price.removedTaxRate.percent; taxPercent.IsPositive() {
		interval.variant.addNote(
			"Its prices include tax, and are given without the usual " + taxPercent.Round(4).
				String() +
				"%. Customers at another rate have the difference as a discount.",
		)
	}
	interval.listPrice, interval.subscription.Seats = primaryPeriod.items.computeListFees(primaryItem)
	interval.variant.recordSubscription(interval.listPrice, subscription.Customer, subscription.Start)
	return interval
}

// isFree reports whether the period has no charge, as on a trial or a free plan.
func (s *subscriptionPeriod) isFree() bool {
	return s.isTrial ||
		s.items.computeAnnualFees().IsZero() &&
			!slices.ContainsFunc(
				s.items,
				func(item subscriptionItem) bool { return item.price.IsMetered || !item.price.isModelled },
			)
}

func (s *subscriptionPeriod) computeNetAnnualFee() money.Amount {
	annualFee := s.items.computeAnnualFees()
	return annualFee.Sub(annualFee.Mul(s.discountPercent.MulRatio(1, 100)))
}

// markGrandfathered marks the intervals of customers who remain on a superseded price. That price becomes a CustomFee
// from their first day on it; otherwise a scenario would reprice only the months in which it was the list price.
func markGrandfathered(intervals []planInterval) {
	lastIntervalByVariant := map[*planVariant]*planInterval{}
	for i := range slices.Backward(intervals) {
		interval := &intervals[i]
		if i+1 < len(intervals) && intervals[i+1].subscription.Customer != interval.subscription.Customer {
			clear(lastIntervalByVariant)
		}
		if lastInterval := lastIntervalByVariant[interval.variant]; lastInterval != nil {
			interval.isGrandfathered = lastInterval.isGrandfathered && lastInterval.listPrice == interval.listPrice
			continue
		}
		lastIntervalByVariant[interval.variant] = interval
		for _, version := range interval.variant.versions {
			if version.from < interval.subscription.Until {
				interval.isGrandfathered = version.annualFees != interval.listPrice &&
					interval.differsFromListFee(version)
			}
		}
	}
}

func (i *planInterval) differsFromListFee(version feeVersion) bool {
	return i.annualFee.Cmp(version.flatFee.Add(multiplyCapped(version.seatFee, i.subscription.Seats))) != 0
}

// appendSubscriptions appends the interval to subscriptions, setting CustomFee on the days when its fee differs from
// the plan's.
func (s *planInterval) appendSubscriptions(subscriptions []pricing.Subscription) []pricing.Subscription {
	variant := cmp.Or(s.variant.mergedInto, s.variant)
	for i, version := range variant.versions {
		subscription := s.subscription
		subscription.Plan = variant.name
		subscription.Start = max(subscription.Start, version.from)
		if i+1 < len(variant.versions) {
			subscription.Until = min(subscription.Until, variant.versions[i+1].from)
		}
		if subscription.Start >= subscription.Until {
			continue
		}
		if variant.isDefined && (s.isGrandfathered || s.differsFromListFee(version)) {
			subscription.CustomFee = new(s.annualFee.MulRatio(1, 12))
		}
		lastIndex := len(subscriptions) - 1
		if lastIndex >= 0 &&
			canMergeSubscriptions(&subscriptions[lastIndex], &subscription) {
			subscriptions[lastIndex].Until, subscriptions[lastIndex].TrialUntil = subscription.Until, max(
				subscriptions[lastIndex].TrialUntil,
				subscription.TrialUntil,
			)
		} else {
			subscriptions = append(subscriptions, subscription)
		}
	}
	return subscriptions
}

// canMergeSubscriptions reports whether subscription and next are adjacent and have the same terms.
func canMergeSubscriptions(subscription, next *pricing.Subscription) bool {
	hasSameFee := subscription.CustomFee == next.CustomFee ||
		subscription.CustomFee != nil && next.CustomFee != nil && subscription.CustomFee.Cmp(*next.CustomFee) == 0
	return subscription.Customer == next.Customer && subscription.Until == next.Start &&
		subscription.Plan == next.Plan &&
		subscription.Seats == next.Seats &&
		subscription.AnchorDay == next.AnchorDay &&
		hasSameFee &&
		subscription.DiscountPercent.Cmp(next.DiscountPercent) == 0 &&
		(next.TrialUntil == 0 || subscription.TrialUntil >= subscription.Until)
}

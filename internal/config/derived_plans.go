package config

import (
	"cmp"
	"slices"

	"tokenmargin/internal/billing/plansync"
	"tokenmargin/internal/pricing"
)

// DeriveFromBilling recomputes the plans, subscriptions and links derived from the billing system, without user
// overrides.
func (c *Config) DeriveFromBilling() plansync.DerivedPlans {
	return plansync.DerivePlans(&c.Billing, c.Zone, c.UserLinks, c.UserSubscriptions)
}

// HasUserPlan reports whether the user defined a plan with the given name. Such a plan overrides the derived one.
func (s *Source) HasUserPlan(name string) bool {
	return slices.ContainsFunc(s.UserPlans.Plans, func(plan pricing.Plan) bool {
		return pricing.IsSameName(plan.Name, name)
	})
}

// mergeDerivedPlans sets the effective Subscriptions and Links and returns the effective plans.
func (c *Config) mergeDerivedPlans() pricing.PlansFile {
	derived := c.DeriveFromBilling()
	plans := c.UserPlans
	plans.Plans = slices.Clip(plans.Plans)
	// CustomFee is in the derived plan's currency, so it is dropped if the user's plan has another currency.
	hasCurrencyMismatch := map[string]bool{}
	for _, plan := range derived.Plans {
		plan.Currency = cmp.Or(plan.Currency, c.Currency)
		if !c.HasUserPlan(plan.Name) {
			plans.Plans = append(plans.Plans, plan)
		} else if slices.ContainsFunc(c.UserPlans.Plans, func(userPlan pricing.Plan) bool {
			return pricing.IsSameName(userPlan.Name, plan.Name) && userPlan.Currency.NormalizeCode() != plan.Currency
		}) {
			hasCurrencyMismatch[plan.Name] = true
		}
	}
	for i := range derived.Subscriptions {
		if subscription := &derived.Subscriptions[i]; hasCurrencyMismatch[subscription.Plan] {
			subscription.CustomFee = nil
		}
	}
	c.Subscriptions = overlaySubscriptions(derived.Subscriptions, c.UserSubscriptions)
	c.Links = slices.Concat(derived.Links, c.UserLinks)
	return plans
}

// overlaySubscriptions returns userSubscriptions plus the parts of derivedSubscriptions that they do not overlap. The
// inputs and the result are sorted by customer and start day.
func overlaySubscriptions(derivedSubscriptions, userSubscriptions []pricing.Subscription) []pricing.Subscription {
	if len(derivedSubscriptions) == 0 {
		return userSubscriptions
	} else if len(userSubscriptions) == 0 {
		return derivedSubscriptions
	}
	merged := append(
		make([]pricing.Subscription, 0, len(userSubscriptions)+len(derivedSubscriptions)),
		userSubscriptions...)
	for _, subscription := range derivedSubscriptions {
		for len(userSubscriptions) > 0 && userSubscriptions[0].Customer < subscription.Customer {
			userSubscriptions = userSubscriptions[1:]
		}
		for i := 0; i < len(userSubscriptions) && userSubscriptions[i].Customer == subscription.Customer; i++ {
			from := userSubscriptions[i].Start
			until := userSubscriptions[i].Until
			if i+1 < len(userSubscriptions) && userSubscriptions[i+1].Customer == subscription.Customer {
				until = min(until, userSubscriptions[i+1].Start)
			}
			if max(from, subscription.Start) >= min(until, subscription.Until) {
				continue
			}
			if leadingPart := subscription; subscription.Start < from {
				leadingPart.Until = from
				merged = append(merged, leadingPart)
			}
			subscription.Start = until
		}
		if subscription.Start < subscription.Until {
			merged = append(merged, subscription)
		}
	}
	slices.SortStableFunc(merged, pricing.Subscription.Compare)
	return merged
}

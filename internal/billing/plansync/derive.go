package plansync

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
)

// DerivedPlans holds the plans, subscriptions and customer links derived from a billing system's records.
type DerivedPlans struct {
	// Plans have no currency if their prices were exported without one.
	Plans []pricing.Plan
	// Subscriptions are sorted by customer and start day, and do not overlap within a customer.
	Subscriptions []pricing.Subscription
	// Links do not conflict with user-defined links.
	Links []usage.CustomerLink
	// NotesByPlan maps the normalized name of every plan in Subscriptions to notes on pricing that the plan does not
	// model. A plan with an unknown price appears here but not in Plans.
	NotesByPlan map[string][]string
}

// DerivePlans derives plans and subscriptions from billing records. userLinks and userSubscriptions identify the
// existing customers and their IDs.
func DerivePlans(
	records *billing.Records,
	zone *time.Location,
	userLinks []usage.CustomerLink,
	userSubscriptions []pricing.Subscription,
) DerivedPlans {
	if len(records.Customers)+len(records.Subscriptions)+len(records.Prices) == 0 {
		return DerivedPlans{}
	}
	links, payerByID := linkCustomers(records, userLinks, userSubscriptions)
	prices := newPriceIndex(records.Prices)
	periodsByPayer := map[string][]subscriptionPeriod{}
	hasInclusiveTax := slices.ContainsFunc(records.Prices, func(price billing.Price) bool {
		return price.IsTaxInclusive
	})
	for _, history := range buildHistories(records, prices, zone) {
		if periods := history.buildPeriods(); len(periods) > 0 {
			payer := cmp.Or(payerByID[history.Customer], history.Customer)
			periodsByPayer[payer] = append(periodsByPayer[payer], periods...)
			for i := range periods {
				periods[i].items.recordPriceUsage()
				hasInclusiveTax = hasInclusiveTax || periods[i].taxRates != nil
			}
		}
	}
	if hasInclusiveTax {
		prices.removeInclusiveTax(periodsByPayer)
	}
	variantSet := planVariantSet{}
	intervals := make([]planInterval, 0, len(periodsByPayer))
	for _, payer := range slices.Sorted(maps.Keys(periodsByPayer)) {
		intervals = variantSet.appendPlanIntervals(intervals, payer, periodsByPayer[payer])
	}
	derived := DerivedPlans{Links: links, Subscriptions: make([]pricing.Subscription, 0, len(intervals))}
	derived.Plans, derived.NotesByPlan = variantSet.buildPlans()
	markGrandfathered(intervals)
	for i := range intervals {
		derived.Subscriptions = intervals[i].appendSubscriptions(derived.Subscriptions)
	}
	return derived
}

// buildHistories pairs each subscription with its invoices. A subscription that appears only on invoices is included
// if one of its prices is known, and lasts for the invoiced periods.
func buildHistories(records *billing.Records, prices priceIndex, zone *time.Location) []*subscriptionHistory {
	histories := make([]*subscriptionHistory, len(records.Subscriptions))
	historyByID := make(map[string]*subscriptionHistory, len(records.Subscriptions))
	for i := range records.Subscriptions {
		histories[i] = &subscriptionHistory{Subscription: &records.Subscriptions[i], prices: prices, zone: zone}
		historyByID[histories[i].ID] = histories[i]
	}
	for i := range records.Invoices {
		invoice := &records.Invoices[i]
		// The invoice of an upgrade whose payment failed is void, and the upgrade never took effect.
		if invoice.Subscription == "" || invoice.Status == billing.StatusDraft || invoice.Status == billing.StatusVoid {
			continue
		}
		history := historyByID[invoice.Subscription]
		if history == nil {
			if !slices.ContainsFunc(invoice.Lines, func(invoiceLine billing.InvoiceLine) bool {
				return invoiceLine.PriceID != "" && prices.getOrCreatePrice(invoiceLine.PriceID).isModelled
			}) {
				continue
			}
			history = &subscriptionHistory{
				Subscription: &billing.Subscription{
					ID:       invoice.Subscription,
					Customer: invoice.Customer,
					Status:   statusCanceled,
				},
				prices: prices,
				zone:   zone,
			}
			histories = append(histories, history)
			historyByID[history.ID] = history
		}
		history.invoices = append(history.invoices, invoice)
	}
	return histories
}

// forEachDayRange splits [from, until) at boundaries and calls visit for each range.
func forEachDayRange(boundaries []calendar.Day, from, until calendar.Day, visit func(from, until calendar.Day)) {
	boundaries = append(boundaries, until)
	slices.Sort(boundaries)
	for _, boundary := range boundaries {
		if boundary > from && boundary <= until {
			visit(from, boundary)
			from = boundary
		}
	}
}

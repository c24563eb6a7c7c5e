package pricing

import (
	"cmp"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Subscription is one row of a customer's plan history.
type Subscription struct {
	Customer string       `json:"customer_id"`
	Plan     string       `json:"plan"`
	Start    calendar.Day `json:"start"`
	// Until is the exclusive end day, or calendar.MaxDay. The customer's next subscription ends this one if it starts
	// earlier.
	Until calendar.Day `json:"until"`
	Seats int64        `json:"seats"`
	// AnchorDay is the day of the month on which cycles start. 0 derives it from the plan and start day.
	AnchorDay int `json:"anchor,omitzero"`
	// TrialUntil, if set, is the first paid day. It overrides the plan's TrialDays.
	TrialUntil calendar.Day `json:"trial_until,omitzero"`
	// DiscountPercent applies to all of the customer's charges.
	DiscountPercent money.Amount `json:"discount_percent,omitzero"`
	// CustomFee, if not nil, is a monthly fee that replaces all of the plan's fees. It may be 0, which omitzero would
	// omit.
	CustomFee *money.Amount `json:"custom_fee,omitempty"`
}

// Compare orders subscriptions by Customer and Start, the sort order of all subscription lists.
func (s Subscription) Compare(other Subscription) int {
	return cmp.Or(cmp.Compare(s.Customer, other.Customer), cmp.Compare(s.Start, other.Start))
}

// MergeSubscriptions replaces each customer's stored subscriptions from its earliest incoming Start onward. The result
// is sorted by Customer and Start.
func MergeSubscriptions(stored, incoming []Subscription) (merged []Subscription, replacedCount int) {
	earliestStartByCustomer := map[string]calendar.Day{}
	for _, subscription := range incoming {
		if start, exists := earliestStartByCustomer[subscription.Customer]; !exists || subscription.Start < start {
			earliestStartByCustomer[subscription.Customer] = subscription.Start
		}
	}
	merged = slices.DeleteFunc(slices.Clone(stored), func(subscription Subscription) bool {
		start, hasIncoming := earliestStartByCustomer[subscription.Customer]
		return hasIncoming && subscription.Start >= start
	})
	replacedCount = len(stored) - len(merged)
	merged = append(merged, incoming...)
	slices.SortStableFunc(merged, Subscription.Compare)
	return merged, replacedCount
}

// InsertSubscriptions adds incoming to stored, replacing any subscription with the same Customer and Start.
func InsertSubscriptions(stored, incoming []Subscription) []Subscription {
	merged := slices.Concat(incoming, stored)
	slices.SortStableFunc(merged, Subscription.Compare)
	return slices.CompactFunc(merged, func(a, b Subscription) bool { return a.Compare(b) == 0 })
}

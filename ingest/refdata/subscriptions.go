package refdata

import (
	"tokenmargin/ingest/schema"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
)

var subscriptionSchema = schema.Table{Kind: "subscriptions", Fields: []string{
	"customer_id customer account_id tenant_id user_id",
	"plan plan_name plan_id",
	"start start_date starts_at started_at from",
	"end end_date ends_at ended_at to",
	"seats quantity seat_count",
	"anchor anchor_day billing_day",
	"discount_percent discount",
	"custom_fee",
}}

// HasSubscriptionColumns reports whether names are the columns of a subscriptions table.
func HasSubscriptionColumns(names schema.ColumnNames) bool {
	return subscriptionSchema.HasFields(names, "plan") && !names.HasAny("timestamp")
}

// HasPlanAndStartColumns reports whether names supply a subscription's plan and start, which no invoice table has.
func HasPlanAndStartColumns(names schema.ColumnNames) bool {
	return subscriptionSchema.HasFields(names, "plan", "start")
}

// ReadSubscriptions parses a table of customers, their plans and the date ranges of those plans.
func ReadSubscriptions(source *schema.Source) ([]pricing.Subscription, error) {
	type subscriptionKey struct {
		customer string
		start    calendar.Day
	}
	var subscriptions []pricing.Subscription
	err := source.ReadRows(&subscriptionSchema, []string{
		"customer_id",
		"plan",
		"start",
	}, func() func(*schema.Row) {
		subscriptions = subscriptions[:0]
		type firstOccurrence struct {
			line  int64
			index int
		}
		occurrenceByKey := map[subscriptionKey]firstOccurrence{}
		return func(row *schema.Row) {
			subscription, hasStartDate := parseSubscription(row)
			occurrence, isDuplicate := occurrenceByKey[subscriptionKey{
				customer: subscription.Customer,
				start:    subscription.Start,
			}]
			switch {
			case !isDuplicate || !hasStartDate:
				occurrenceByKey[subscriptionKey{
					customer: subscription.Customer,
					start:    subscription.Start,
				}] = firstOccurrence{line: row.Line, index: len(subscriptions)}
				subscriptions = append(subscriptions, subscription)
			case !isSameSubscription(subscriptions[occurrence.index], subscription):
				row.AddErrorf(
					"%s has another subscription that starts on %s, on line %d: remove one of the rows",
					subscription.Customer,
					subscription.Start,
					occurrence.line,
				)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return subscriptions, nil
}

func parseSubscription(row *schema.Row) (subscription pricing.Subscription, hasStartDate bool) {
	row.RequireFields("customer_id", "plan", "start")
	subscription = pricing.Subscription{
		Customer:  row.GetText("customer_id"),
		Plan:      row.GetText("plan"),
		Until:     calendar.MaxDay,
		Seats:     row.ParseInteger("seats", 1, 10_000_000, 1),
		AnchorDay: int(row.ParseInteger("anchor", 1, 31, 0)),
	}
	subscription.Start, hasStartDate = row.ParseDay("start")
	if end, ok := row.ParseDay("end"); ok {
		subscription.Until = end + 1
		if hasStartDate && end < subscription.Start {
			row.AddErrorf(
				"end %s is before start %s; expected the subscription's last day, inclusive, or an empty value",
				end,
				subscription.Start,
			)
		}
	}
	subscription.DiscountPercent, _ = row.ParsePercent("discount_percent")
	if fee, ok := row.ParseAmount("custom_fee", 1_000_000_000); ok {
		subscription.CustomFee = &fee
	}
	return subscription, hasStartDate
}

func isSameSubscription(a, b pricing.Subscription) bool {
	if a.CustomFee != nil && b.CustomFee != nil && *a.CustomFee == *b.CustomFee {
		a.CustomFee = b.CustomFee
	}
	return a == b
}

package billingfile

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/ingest/connector/stripe"
	"tokenmargin/ingest/schema"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
)

// This file defines the Stripe dashboard exports of subscriptions, prices and customers.

var subscriptionExport = dashboardExportFormat{
	Kind: "subscriptions", Fields: []string{
		"id subscription_id",
		"customer_id customer",
		"customer_name",
		"customer_email",
		"plan price_id plan_id",
		"product product_name",
		"product_id",
		"quantity",
		"currency",
		"interval",
		"interval_count",
		"amount",
		"status",
		"start_date start created",
		"current_period_start",
		"trial_end",
		"ended_at",
		"canceled_at",
		"current_period_end",
		"cancel_at",
		"cancel_at_period_end",
	},
	signatures: [][]string{
		{"Current Period Start (UTC)"},
		{"id", "Customer ID", "Plan", "Status", "Start Date (UTC)"},
		{"id", "Customer ID", "Plan", "Status", "Created (UTC)"},
	},
	requiredFields: []string{"id", "customer_id", "plan", "start_date", "status"},
	newRowHandler: func(stripeReader *stripe.Reader) func(*schema.Row) {
		indexByID := map[string]int{}
		return func(row *schema.Row) {
			row.RequireFields("id", "customer_id", "start_date")
			subscription := billing.Subscription{
				ID:          row.GetText("id"),
				Customer:    recordCustomerReference(stripeReader, row),
				Status:      row.GetKeyword("status"),
				StartedAt:   row.ParseInstant("start_date"),
				EndedAt:     row.ParseInstant("ended_at"),
				TrialEnd:    row.ParseInstant("trial_end"),
				PeriodStart: row.ParseInstant("current_period_start"),
				CancelAt:    parseCancellationTime(row),
			}
			if subscription.Status == "canceled" && subscription.EndedAt.IsZero() {
				row.AddErrorf("status is canceled, but the row has no end date: export the column Ended At")
			}
			if plan := row.GetText("plan"); plan != "" {
				subscription.Items = []billing.Item{
					{PriceID: plan, Quantity: row.ParseInteger("quantity", 0, 1_000_000_000, 1)},
				}
				stripeReader.Referenced.Prices = append(stripeReader.Referenced.Prices, parseDashboardPrice(row, plan))
			}
			// Rows with the same subscription ID and period start are items of one subscription.
			i, isDuplicate := indexByID[subscription.ID]
			if isDuplicate &&
				stripeReader.Subscriptions[i].PeriodStart == subscription.PeriodStart {
				subscription.Items = mergeItems(stripeReader.Subscriptions[i].Items, subscription.Items)
				stripeReader.Subscriptions[i] = subscription
				stripeReader.SkipRecord("further row of a subscription, merged into its first")
				return
			}
			indexByID[subscription.ID] = len(stripeReader.Subscriptions)
			stripeReader.Subscriptions = append(stripeReader.Subscriptions, subscription)
		}
	},
	finalizeRecords: func(stripeReader *stripe.Reader, hasColumn func(field string) bool) {
		hasCancellationColumns := hasColumn("cancel_at") ||
			hasColumn("current_period_end") && (hasColumn("cancel_at_period_end") || hasColumn("canceled_at"))
		for i := range stripeReader.Subscriptions {
			stripeReader.Subscriptions[i].IsCancelUnknown = !hasCancellationColumns
		}
	},
}

// parseCancellationTime returns the subscription's scheduled end. A cancellation without cancel_at takes effect at
// current_period_end.
func parseCancellationTime(row *schema.Row) calendar.Timestamp {
	cancelsAtPeriodEnd, hasFlag := row.GetValue("cancel_at_period_end").ParseBool()
	if !row.HasValue("cancel_at") &&
		(cancelsAtPeriodEnd || !hasFlag && row.HasValue("canceled_at") && !row.HasValue("ended_at")) {
		return row.ParseInstant("current_period_end")
	}
	return row.ParseInstant("cancel_at")
}

func mergeItems(items, newItems []billing.Item) []billing.Item {
	mergedItems := slices.Concat(newItems, items)
	slices.SortStableFunc(mergedItems, func(a, b billing.Item) int { return strings.Compare(a.PriceID, b.PriceID) })
	return slices.CompactFunc(mergedItems, func(a, b billing.Item) bool { return a.PriceID == b.PriceID })
}

func parseDashboardPrice(row *schema.Row, id string) billing.Price {
	price := billing.Price{
		ID:             id,
		Name:           row.GetText("product"),
		ProductID:      row.GetText("product_id"),
		Currency:       row.ParseCurrency("currency"),
		Interval:       row.GetKeyword("interval"),
		IntervalCount:  int(row.ParseInteger("interval_count", 0, 1000, 0)),
		IsMetered:      row.GetKeyword("usage_type") == "metered",
		IsTaxInclusive: row.GetKeyword("tax_behavior") == "inclusive",
	}
	if strings.HasPrefix(price.Name, "prod_") {
		price.ProductID = price.Name
		price.Name = ""
	}
	if row.GetKeyword("billing_scheme") == "tiered" {
		price.TierMode = cmp.Or(row.GetKeyword("tiers_mode"), "graduated")
	} else if amount, hasAmount := row.ParseCurrencyAmount("amount", price.Currency); hasAmount {
		price.Amount = &amount
	}
	return price
}

var priceExport = dashboardExportFormat{
	Kind: "Stripe's prices", Fields: []string{
		"id price_id",
		"product product_name",
		"product_id",
		"currency",
		"amount unit_amount",
		"interval",
		"interval_count",
		"usage_type",
		"billing_scheme",
		"tiers_mode",
		"tax_behavior",
	},
	signatures:     [][]string{{"Price ID", "Product ID", "Interval"}},
	requiredFields: []string{"id", "currency"},
	newRowHandler: func(stripeReader *stripe.Reader) func(*schema.Row) {
		return func(row *schema.Row) {
			row.RequireFields("id", "currency")
			stripeReader.Prices = append(stripeReader.Prices, parseDashboardPrice(row, row.GetText("id")))
		}
	},
}

var customerExport = dashboardExportFormat{
	Kind: "customers", Fields: append(listAliasColumns(), "id customer_id", "name", "email"),
	signatures: [][]string{
		{"id", "Total Spend", "Email"},
		{"id", "Email", "Created (UTC)"},
		{"id", "Name", "Total Spend"},
	},
	requiredFields: []string{"id"},
	newRowHandler: func(stripeReader *stripe.Reader) func(*schema.Row) {
		return func(row *schema.Row) {
			row.RequireFields("id")
			customer := billing.Customer{ID: row.GetText("id"), Name: row.GetText("name"), Email: row.GetText("email")}
			customer.Aliases = stripe.ExtractAliases(customer.ID, func(key string) string {
				return row.GetText(key + "_metadata")
			})
			stripeReader.Customers = append(stripeReader.Customers, customer)
		}
	},
}

func listAliasColumns() (fields []string) {
	for _, key := range stripe.AliasKeys {
		fields = append(fields, key+"_metadata")
	}
	return fields
}

package stripe

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/money"
)

// AliasKeys are the customer metadata keys that can contain the customer's ID in usage logs.
var AliasKeys = []string{
	"tokenmargin_id",
	"customer_id",
	"account_id",
	"tenant_id",
	"organization_id",
	"org_id",
	"workspace_id",
	"team_id",
	"user_id",
	"external_id",
}

func parseCustomer(object apiObject) billing.Customer {
	customer := billing.Customer{
		ID:    object.getRequiredText("id"),
		Name:  object.getText("name", "business_name", "individual_name"),
		Email: object.getText("email"),
	}
	metadata := object.getChild("metadata")
	customer.Aliases = ExtractAliases(customer.ID, func(key string) string { return metadata.getText(key) })
	return customer
}

// ExtractAliases returns the distinct metadata values under AliasKeys, excluding id.
func ExtractAliases(id string, getMetadata func(key string) string) (aliases []string) {
	for _, key := range AliasKeys {
		if alias := getMetadata(key); alias != "" && alias != id && !slices.Contains(aliases, alias) {
			aliases = append(aliases, alias)
		}
	}
	return aliases
}

// readCustomerReference returns the object's customer ID, and records any customer details that the object contains.
func (r *Reader) readCustomerReference(object apiObject, isRequired bool) string {
	customer := billing.Customer{
		ID:    object.getText("customer", "customer_account"),
		Name:  object.getText("customer_name"),
		Email: object.getText("customer_email"),
	}
	if expandedObject := object.getChild("customer"); expandedObject.HasValue("name", "email", "metadata") {
		customer = parseCustomer(expandedObject)
	}
	if customer.ID == "" && isRequired {
		object.getRequiredText("customer")
	}
	if customer.ID != "" && (customer.Name != "" || customer.Email != "" || customer.Aliases != nil) {
		r.Referenced.Customers = append(r.Referenced.Customers, customer)
	}
	return customer.ID
}

// readPriceReference returns the ID of the price at paths, and records the price if it is expanded.
func (r *Reader) readPriceReference(object apiObject, paths ...string) string {
	id := object.getText(paths...)
	if _, isKnown := r.isMeteredByPriceID[id]; !isKnown {
		if expandedObject := object.getChild(paths...); expandedObject.HasValue("currency") && id != "" {
			r.Referenced.Prices = append(r.Referenced.Prices, r.readPrice(expandedObject))
		}
	}
	return id
}

// readPrice parses a price, or a plan, which is the legacy form of a price.
func (r *Reader) readPrice(object apiObject) billing.Price {
	object = object.withCurrency()
	recurrence := object.getChild("recurring")
	if recurrence.IsEmpty() {
		recurrence = object
	}
	price := billing.Price{
		ID:             object.getRequiredText("id"),
		Name:           object.getText("nickname", "lookup_key"),
		ProductID:      object.getText("product"),
		Currency:       object.currency,
		Interval:       recurrence.getText("interval"),
		IntervalCount:  int(recurrence.parseInteger("interval_count")),
		IsMetered:      recurrence.GetValue("usage_type").MatchesAny("metered"),
		PackageSize:    object.parseInteger("transform_quantity.divide_by", "transform_usage.divide_by"),
		Meter:          object.getText("metadata.tokenmargin_meter", "metadata.meter"),
		IsTaxInclusive: object.GetValue("tax_behavior").MatchesAny("inclusive"),
	}
	if name := object.getText("product.name"); name != "" {
		r.Referenced.Labels = append(r.Referenced.Labels, billing.Label{ID: price.ProductID, Name: name})
	}
	if meter := recurrence.getText("meter"); meter != "" {
		r.Referenced.Labels = append(r.Referenced.Labels, billing.Label{ID: price.ID, Name: meter})
	}
	if object.GetValue("billing_scheme").MatchesAny("tiered") {
		price.TierMode = cmp.Or(object.getText("tiers_mode"), "graduated")
	} else if object.HasValue("unit_amount_decimal", "unit_amount", "amount_decimal", "amount") {
		price.Amount = new(cmp.Or(object.parsePreciseAmount("unit_amount"), object.parsePreciseAmount("amount")))
	}
	for tier := range object.iterateChildren("tiers") {
		priceTier := billing.PriceTier{
			Amount:     tier.parsePreciseAmount("unit_amount"),
			FlatAmount: tier.parsePreciseAmount("flat_amount"),
		}
		if !tier.GetValue("up_to").MatchesAny("inf") {
			priceTier.UpTo = tier.parseInteger("up_to")
		}
		price.Tiers = append(price.Tiers, priceTier)
	}
	if r.isMeteredByPriceID == nil {
		r.isMeteredByPriceID = map[string]bool{}
	}
	if price.Interval != "" {
		r.isMeteredByPriceID[price.ID] = price.IsMetered
	}
	return price
}

// parsePreciseAmount parses the field name, preferring its _decimal variant, which can contain fractional cents.
func (o apiObject) parsePreciseAmount(name string) money.Amount {
	return o.convertToMajorUnits(cmp.Or(o.parseDecimal(name+"_decimal"), o.parseDecimal(name)))
}

func (r *Reader) readSubscription(object apiObject) {
	subscription := billing.Subscription{
		ID:              object.getRequiredText("id"),
		Customer:        r.readCustomerReference(object, true),
		Status:          object.getText("status"),
		StartedAt:       object.parseTimestamp("start_date", "start", "created"),
		EndedAt:         object.parseTimestamp("ended_at"),
		TrialEnd:        object.parseTimestamp("trial_end"),
		CycleAnchor:     object.parseTimestamp("billing_cycle_anchor"),
		PeriodStart:     object.parseTimestamp("current_period_start", "items.data.0.current_period_start"),
		DiscountPercent: computePermanentDiscount(object), CancelAt: object.parseTimestamp("cancel_at"),
	}
	if subscription.CancelAt.IsZero() && object.GetValue("cancel_at_period_end").IsTrue() {
		subscription.CancelAt = object.parseTimestamp("current_period_end", "items.data.0.current_period_end")
	}
	object.requireField("start_date", "start", "created")
	for item := range object.iterateChildren("items.data") {
		r.addSubscriptionItem(&subscription, object, item)
	}
	if subscription.Items == nil && object.HasValue("plan") {
		r.addSubscriptionItem(&subscription, object, object)
	}
	slices.SortStableFunc(subscription.Items, func(a, b billing.Item) int {
		return strings.Compare(a.PriceID, b.PriceID)
	})
	r.Subscriptions = append(r.Subscriptions, subscription)
}

func (r *Reader) addSubscriptionItem(subscription *billing.Subscription, object, item apiObject) {
	priceID := r.readPriceReference(item, "price", "plan")
	subscription.Items = append(subscription.Items, billing.Item{
		PriceID:  priceID,
		Quantity: item.parseInteger("quantity"),
	})
	percent, hasTaxRates := sumInclusiveTaxPercent(item, "tax_rates")
	if !hasTaxRates {
		percent, hasTaxRates = sumInclusiveTaxPercent(object, "default_tax_rates")
	}
	// Stripe collects no tax if there are no tax rates and automatic tax is disabled.
	isAutomaticTax, hasAutomaticTaxFlag := object.GetValue("automatic_tax.enabled").ParseBool()
	if !isAutomaticTax &&
		(percent.IsPositive() || (hasTaxRates || hasAutomaticTaxFlag) && item.GetValue("price.tax_behavior").MatchesAny("inclusive")) {
		if subscription.InclusiveTaxByPrice == nil {
			subscription.InclusiveTaxByPrice = map[string]money.Amount{}
		}
		subscription.InclusiveTaxByPrice[priceID] = percent
	}
}

// sumInclusiveTaxPercent sums the inclusive tax rates at listPath, and reports whether the list is non-empty.
func sumInclusiveTaxPercent(object apiObject, listPath string) (percent money.Amount, hasTaxRates bool) {
	for rate := range object.iterateChildren(listPath) {
		hasTaxRates = true
		if rate.GetValue("inclusive").IsTrue() {
			percent = percent.Add(rate.parseDecimal("percentage"))
		}
	}
	return percent, hasTaxRates
}

// computePermanentDiscount returns the compounded percentage of the coupons whose duration is "forever".
func computePermanentDiscount(object apiObject) money.Amount {
	hundredPercent := money.NewFromInt(100)
	remainingPercent := hundredPercent
	applyDiscount := func(discount apiObject) {
		if coupon := discount.getChild("coupon", "source.coupon"); coupon.GetValue("duration").MatchesAny("forever") {
			remainingPercent = remainingPercent.MulDiv(
				hundredPercent.Sub(money.Min(coupon.parseDecimal("percent_off"), hundredPercent)),
				hundredPercent,
			)
		}
	}
	for discount := range object.iterateChildren("discounts") {
		applyDiscount(discount)
	}
	if remainingPercent == hundredPercent { // The legacy discount field duplicates the first element of discounts.
		applyDiscount(object.getChild("discount"))
	}
	return hundredPercent.Sub(remainingPercent)
}

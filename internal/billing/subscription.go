package billing

import (
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Price is a recurring price in a billing system.
type Price struct {
	ID string `json:"id"`
	// Name is the display name: the product name, nickname or lookup key.
	Name      string         `json:"name,omitempty"`
	ProductID string         `json:"product,omitempty"`
	Currency  money.Currency `json:"currency,omitempty"`
	// Amount is the price per unit and cycle. It is nil if the price is tiered or unknown.
	Amount *money.Amount `json:"amount,omitempty"`
	// Interval is day, week, month or year. IntervalCount is the number of intervals per cycle.
	Interval      string `json:"interval,omitempty"`
	IntervalCount int    `json:"every,omitempty"`
	IsMetered     bool   `json:"metered,omitempty"`
	// IsTaxInclusive is true if the amounts include tax.
	IsTaxInclusive bool `json:"tax_inside,omitempty"`
	// The quantity is divided by PackageSize before pricing. 0 means 1.
	PackageSize int64 `json:"per,omitempty"`
	// Meter is the unit of a metered price, if its metadata or meter name specifies one.
	Meter    string      `json:"meter,omitempty"`
	Tiers    []PriceTier `json:"tiers,omitempty"`
	TierMode string      `json:"tier_mode,omitempty"`
}

// PriceTier is a unit price and a flat amount for quantities up to UpTo. UpTo is 0 in the last tier.
type PriceTier struct {
	UpTo       int64        `json:"up_to,omitempty"`
	Amount     money.Amount `json:"amount,omitzero"`
	FlatAmount money.Amount `json:"flat,omitzero"`
}

// Subscription is the latest known state of a billing system's subscription.
type Subscription struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	// Status uses Stripe's values, such as active, trialing and canceled.
	Status    string             `json:"status,omitempty"`
	StartedAt calendar.Timestamp `json:"start"`
	// EndedAt is the time that service ended, not the time of cancellation.
	EndedAt calendar.Timestamp `json:"ended,omitzero"`
	// CancelAt is the scheduled end of service. IsCancelUnknown is true if the export lacked that column.
	CancelAt        calendar.Timestamp `json:"cancels,omitzero"`
	IsCancelUnknown bool               `json:"cancel_unknown,omitempty"`
	TrialEnd        calendar.Timestamp `json:"trial_end,omitzero"`
	CycleAnchor     calendar.Timestamp `json:"anchor,omitzero"`
	// PeriodStart is the start of the current cycle at export time.
	PeriodStart calendar.Timestamp `json:"period_start,omitzero"`
	// DiscountPercent is the percentage of a recurring coupon.
	DiscountPercent money.Amount `json:"discount_percent,omitzero"`
	Items           []Item       `json:"items"`
	// InclusiveTaxByPrice maps a price ID to its inclusive tax percentage, if the subscription specifies one.
	InclusiveTaxByPrice map[string]money.Amount `json:"tax_inside,omitempty"`
	// ItemHistory holds the items from earlier exports, where they differed.
	ItemHistory []ItemSnapshot `json:"earlier,omitempty"`
}

// Item is a price and its quantity in a subscription.
type Item struct {
	PriceID  string `json:"price"`
	Quantity int64  `json:"quantity,omitempty"`
}

// ItemSnapshot holds a subscription's items in the cycle that started at PeriodStart.
type ItemSnapshot struct {
	PeriodStart calendar.Timestamp `json:"period_start"`
	Items       []Item             `json:"items"`
}

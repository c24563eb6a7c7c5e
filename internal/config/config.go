// Package config holds everything besides usage that a figure depends on: plans, prices, invoices, exchange rates,
// settings and closed months. A Config is immutable; a change builds a new one.
package config

import (
	"cmp"
	"time"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usage"
)

// Source holds all user-supplied data other than usage.
type Source struct {
	UserPlans pricing.PlansFile
	// UserSubscriptions are sorted by customer and start day.
	UserSubscriptions []pricing.Subscription
	UserLinks         []usage.CustomerLink
	Prices            catalog.Overrides
	Billing           billing.Records
	Bills             billing.ProviderBills
	Costs             billing.CostConfig
	ExchangeRates     []fx.Rate
	ClosedMonths      []*ClosedMonth
	Settings
}

// Settings holds the reporting time zone and currency.
type Settings struct {
	// TimeZone is an IANA name, or empty for UTC.
	TimeZone string `json:"time_zone,omitempty"`
	// Currency is the reporting currency.
	Currency money.Currency `json:"currency,omitempty"`
}

// Config is a ConfigSource and the values derived from it.
type Config struct {
	Source
	Zone          *time.Location
	ExchangeTable *fx.Table
	// PlanSet, Subscriptions and Links merge the user's definitions with those derived from the billing system. The
	// user's take precedence.
	PlanSet         *pricing.PlanSet
	Subscriptions   []pricing.Subscription
	Links           []usage.CustomerLink
	Catalog         *catalog.Catalog
	RevenueSchedule *billing.RevenueSchedule

	customerByLink map[linkKey]string
}

// New derives a Config from source, which must be valid.
func New(source Source) *Config {
	zone, _ := time.LoadLocation(source.TimeZone) // The zone name was validated when it was set.
	config := &Config{
		Source:        source,
		Zone:          cmp.Or(zone, time.UTC),
		ExchangeTable: fx.NewTable(source.Currency, source.ExchangeRates),
	}
	config.Currency = source.Currency.NormalizeCode()
	config.setPrices(config.mergeDerivedPlans())
	config.customerByLink = indexLinks(config.Links)
	config.RevenueSchedule = source.Billing.BuildRevenueSchedule(
		config.Zone,
		config.ExchangeTable,
		source.Costs.PaymentFees,
	)
	return config
}

// GetRollupBoundaries returns the boundaries at which rollups must be split to be priced under this config.
func (c *Config) GetRollupBoundaries() snapshot.RollupBoundaries {
	boundaries := c.Catalog.GetRateBoundaries()
	return snapshot.RollupBoundaries{
		PromptSizes:     boundaries.PromptSizes,
		Minutes:         boundaries.Minutes,
		TimedModelNames: boundaries.TimeDependentNames,
		TimeZone:        c.TimeZone,
	}
}

// GetTimeWindow returns the time range of the days [from, until) in the workspace's time zone.
func (c *Config) GetTimeWindow(from, until calendar.Day) snapshot.TimeWindow {
	getStartMicros := func(day calendar.Day) int64 {
		year, month, date := day.ToTime().Date()
		timestamp := time.Date(year, month, date, 0, 0, 0, 0, c.Zone)
		if calendar.GetDay(timestamp) < day { // If a DST transition skips midnight, the day starts an hour later.
			timestamp = timestamp.Add(time.Hour)
		}
		return timestamp.UnixMicro()
	}
	return snapshot.TimeWindow{From: getStartMicros(from), Until: getStartMicros(until)}
}

package config

import (
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store/query"
)

// setPrices builds PlanSet and Catalog, both in the reporting currency.
func (c *Config) setPrices(plans pricing.PlansFile) {
	c.PlanSet, c.Catalog = pricing.NewPlanSet(c.ApplyDefaultCurrency(plans), c.Subscriptions).
		SetExchangeTable(c.ExchangeTable),
		c.NewCatalog(c.Prices)
}

// ApplyDefaultCurrency sets USD on stored plans without a currency if the reporting currency is not USD, so that they
// are not interpreted in the reporting currency.
func (s Settings) ApplyDefaultCurrency(storedPlans pricing.PlansFile) pricing.PlansFile {
	if s.Currency.NormalizeCode() == money.USD {
		return storedPlans
	}
	return storedPlans.ApplyDefaultCurrency(money.USD)
}

// NewCatalog returns a catalog that converts USD prices to the reporting currency.
func (c *Config) NewCatalog(prices catalog.Overrides) *catalog.Catalog {
	return catalog.New(prices).SetExchangeTable(c.ExchangeTable, c.Zone)
}

// CanConvertCosts reports whether day has the USD exchange rate required for provider costs.
func (c *Config) CanConvertCosts(day calendar.Day) bool {
	return c.ExchangeTable.CanConvert(money.USD, day)
}

// NeedsCostConversion reports whether the bucket has logged costs, which are in USD, and reports use another currency.
func (c *Config) NeedsCostConversion(bucket *query.Bucket) bool {
	return (bucket.Dimensions.HasBilledCost || bucket.Dimensions.HasEstimatedCost) && c.Currency != money.USD
}

// ConvertBucketCosts returns the bucket with its logged costs in the reporting currency, or without them if its day
// has no exchange rate. Costs are converted before summation, so that every breakdown sums exactly.
func (c *Config) ConvertBucketCosts(bucket *query.Bucket) *query.Bucket {
	if !c.NeedsCostConversion(bucket) {
		return bucket
	}
	convertedBucket := *bucket
	convertedBucket.BilledCost, _ = c.ExchangeTable.ConvertAmount(bucket.BilledCost, money.USD, bucket.Day)
	convertedBucket.EstimatedCost, _ = c.ExchangeTable.ConvertAmount(bucket.EstimatedCost, money.USD, bucket.Day)
	if !c.CanConvertCosts(bucket.Day) {
		convertedBucket.Dimensions.HasBilledCost = false
		convertedBucket.Dimensions.HasEstimatedCost = false
	}
	return &convertedBucket
}

package ledger

import (
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store/query"
)

// CostConverter converts the logged costs of buckets to the reporting currency. Conversion rounds, and the split of a
// day's requests into buckets depends on when they arrived. So the converter keeps a running USD total for each
// account, day and dimensions, and gives each bucket the change in the converted total. The zero value is ready to use.
type CostConverter struct {
	usdTotalsByRow map[usageRowKey]loggedCosts
}

type usageRowKey struct {
	accountIndex int32
	day          calendar.Day
	dimensions   query.DimensionKey
}

type loggedCosts struct{ billed, estimated money.Amount }

// ConvertBucket is Config.ConvertBucketCosts with a total that does not depend on how account's usage is split.
func (c *CostConverter) ConvertBucket(config *config.Config, account *Account, bucket *query.Bucket) *query.Bucket {
	if !config.NeedsCostConversion(bucket) {
		return bucket
	}
	if c.usdTotalsByRow == nil {
		c.usdTotalsByRow = map[usageRowKey]loggedCosts{}
	}
	key := usageRowKey{accountIndex: account.index, day: bucket.Day, dimensions: bucket.Dimensions}
	previousTotals := c.usdTotalsByRow[key]
	previous := *bucket
	previous.BilledCost = previousTotals.billed
	previous.EstimatedCost = previousTotals.estimated
	current := *bucket
	current.BilledCost = previousTotals.billed.Add(bucket.BilledCost)
	current.EstimatedCost = previousTotals.estimated.Add(bucket.EstimatedCost)
	c.usdTotalsByRow[key] = loggedCosts{billed: current.BilledCost, estimated: current.EstimatedCost}

	convertedPrevious := config.ConvertBucketCosts(&previous)
	converted := config.ConvertBucketCosts(&current)
	converted.BilledCost = converted.BilledCost.Sub(convertedPrevious.BilledCost)
	converted.EstimatedCost = converted.EstimatedCost.Sub(convertedPrevious.EstimatedCost)
	return converted
}

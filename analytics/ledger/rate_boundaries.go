package ledger

import (
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/store/snapshot"
)

// SpansRateBoundary reports whether usage aggregated at coarseBoundaries could include requests with different rates
// that only fineBoundaries would separate.
func (d *UsageDimensions) SpansRateBoundary(
	priceCatalog *catalog.Catalog,
	day calendar.Day,
	coarseBoundaries, fineBoundaries *snapshot.RollupBoundaries,
) bool {
	if d.HasBilledCost {
		return false
	}
	rateQuery := d.BuildRateQuery(day)
	for _, promptSize := range fineBoundaries.PromptSizes {
		if promptSize < int64(d.key.PromptSize) {
			continue
		} else if slices.Contains(coarseBoundaries.PromptSizes, promptSize) {
			break
		}
		rateQuery.PromptTokens = promptSize + 1
		if priceCatalog.GetRate(rateQuery) != d.GetRate(day) {
			return true
		}
	}
	rateQuery = d.BuildRateQuery(day)
	midnight := rateQuery.Timestamp.Truncate(24 * time.Hour)
	for _, minute := range fineBoundaries.Minutes {
		if coarseBoundaries.HasTimedRate(d.Model) && slices.Contains(coarseBoundaries.Minutes, minute) {
			continue
		}
		rateQuery.Timestamp = midnight.Add(time.Duration(minute) * time.Minute)
		rateAfterBoundary := priceCatalog.GetRate(rateQuery)
		rateQuery.Timestamp = rateQuery.Timestamp.Add(-time.Minute)
		if minute > 0 && priceCatalog.GetRate(rateQuery) != rateAfterBoundary {
			return true
		}
	}
	return false
}

package findings

import (
	"context"
	"fmt"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/levers"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Savings below 1/minSavingDivisor of the month's cost are omitted.
const minSavingDivisor = 500

// monthAnalysis holds the inputs that the detectors share to measure one month's savings.
type monthAnalysis struct {
	periodScope, monthScope *analytics.Scope
	minSaving               money.Amount
	cacheDrops              []cache.CacheDrop
	// repairLevers remove cacheDrops from the month.
	repairLevers []levers.Lever
}

func newMonthAnalysis(periodScope *analytics.Scope, month calendar.Month) *monthAnalysis {
	monthScope := new(*periodScope)
	monthScope.Filter = periodScope.WithGrouping("").WithMonths(month, month)
	cacheDrops := findRelevantDrops(periodScope, monthScope)
	return &monthAnalysis{
		periodScope:  periodScope,
		monthScope:   monthScope,
		minSaving:    monthScope.ComputeTotals().Cost.Priced.MulRatio(1, minSavingDivisor),
		cacheDrops:   cacheDrops,
		repairLevers: listRepairLevers(monthScope, cacheDrops),
	}
}

// computeCached caches the result of compute for the month. A repair lever depends on the days before its drop, so the
// lookback covers all earlier data. Later days determine repairLevers, so it is part of the cache key.
func (a *monthAnalysis) computeCached[T any](ctx context.Context, name string, compute func() (T, error)) (T, error) {
	cacheKey := fmt.Sprint("findings ", name, a.repairLevers)
	lookbackDays := max(0, a.monthScope.From-a.monthScope.FirstDay)
	return analytics.ComputeCached(ctx, a.monthScope, cacheKey, lookbackDays, compute)
}

package hosting

import (
	"context"
	"slices"
	"sort"

	"tokenmargin/analytics"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usererror"
)

// Sizing is the cost of GPUCount GPUs over a period and the traffic that they move off the API. In an hour above
// capacity, they serve a proportional share of its traffic.
type Sizing struct {
	GPUCount    int64        `json:"gpus"`
	Utilisation report.Share `json:"utilisation"`
	// TokenShare and CostShare are exact shares of the selected traffic's tokens and API cost.
	TokenShare money.Amount `json:"-"`
	CostShare  money.Amount `json:"-"`
	// SelfHostedShare is TokenShare for display.
	SelfHostedShare report.Share `json:"own_share"`
	// SelfHostedCost is the GPU rental for every hour of the period plus the fixed cost.
	SelfHostedCost money.Amount `json:"own_cost"`
	// APICost is the remaining provider cost.
	APICost   money.Optional `json:"remaining_api_cost"`
	TotalCost money.Optional `json:"hosting_total"`
	// Saving is relative to using only the API. It is negative if SelfHostedCost exceeds the API cost that it
	// replaces.
	Saving money.Optional `json:"hosting_saving"`
}

// ComputeSizing evaluates setup on the scope's traffic. The hourly load is cached, so calls that differ only in price
// or throughput do not rescan requests.
func ComputeSizing(ctx context.Context, scope *analytics.Scope, setup Setup) (Sizing, error) {
	fleet, err := newFleet(ctx, scope, setup)
	if err != nil {
		return Sizing{}, err
	}
	return fleet.getSelectedSizing(), nil
}

// workloadTotals holds GPU work with its token count and API cost.
type workloadTotals struct{ work, tokens, cost money.Amount }

func (t workloadTotals) addScaled(other workloadTotals, multiplier int64) workloadTotals {
	return workloadTotals{
		work:   t.work.Add(other.work.MulInt(multiplier)),
		tokens: t.tokens.Add(other.tokens.MulInt(multiplier)),
		cost:   t.cost.Add(other.cost.MulInt(multiplier)),
	}
}

// gpuFleet computes the cost of any GPU count for a trafficLoad.
type gpuFleet struct {
	Setup
	*trafficLoad
	// windows holds the period's time range per month. Months without usage are excluded.
	windows               []snapshot.TimeWindow
	periodHours           int64
	monthCount, fixedCost money.Amount
	peakGPUCount          int64
	// hoursByWork holds the non-idle hours in ascending order of work. prefixSums[i] is the sum of hoursByWork[:i];
	// perGPUSuffixSums[i] is the part of hoursByWork[i:] that one GPU serves.
	hoursByWork, prefixSums, perGPUSuffixSums []workloadTotals
}

func newFleet(ctx context.Context, scope *analytics.Scope, setup Setup) (fleet *gpuFleet, err error) {
	if err := setup.Validate(); err != nil {
		return nil, err
	}
	fleet = &gpuFleet{Setup: setup.applyDefaults()}
	fleet.trafficLoad, err = measureLoad(ctx, scope, setup)
	if err != nil {
		return nil, err
	}
	for _, month := range scope.ListMonths() {
		from := max(scope.From, scope.FirstDay, month.GetFirstDay())
		until := min(
			scope.Until,
			scope.LastDay+1,
			(month + 1).GetFirstDay(),
		)
		if from < until {
			window := scope.Config.GetTimeWindow(from, until)
			dayCount := int64(until - from)
			daysInMonth := int64(month.CountDays())
			fleet.windows = append(fleet.windows, window)
			fleet.periodHours += (window.Until - window.From + hourMicros - 1) / hourMicros
			fleet.monthCount = fleet.monthCount.Add(money.One.MulRatio(dayCount, daysInMonth))
			fleet.fixedCost = fleet.fixedCost.Add(fleet.FixedMonthlyCost.MulRatio(dayCount, daysInMonth))
		}
	}
	return fleet, fleet.buildCumulativeSums()
}

func (f *gpuFleet) buildCumulativeSums() error {
	for i := range f.hours {
		hour := &f.hours[i]
		f.hoursByWork = append(f.hoursByWork, workloadTotals{
			work:   f.computeWork(hour),
			tokens: money.NewFromInt(hour.getTotalTokens()),
			cost:   hour.cost,
		})
	}
	slices.SortFunc(f.hoursByWork, func(a, b workloadTotals) int { return a.work.Cmp(b.work) })
	hourCount := len(f.hoursByWork)
	capacity := f.getCapacity()
	f.prefixSums = make([]workloadTotals, hourCount+1)
	f.perGPUSuffixSums = make([]workloadTotals, hourCount+1)
	for i, hour := range f.hoursByWork {
		f.prefixSums[i+1] = f.prefixSums[i].addScaled(hour, 1)
	}
	for i := hourCount - 1; i >= 0 && capacity.Less(f.hoursByWork[i].work); i-- {
		hour := f.hoursByWork[i]
		f.perGPUSuffixSums[i] = f.perGPUSuffixSums[i+1].addScaled(workloadTotals{
			work:   capacity,
			tokens: hour.tokens.MulDiv(capacity, hour.work),
			cost:   hour.cost.MulDiv(capacity, hour.work),
		}, 1)
	}
	if hourCount > 0 {
		requiredGPUs := f.hoursByWork[hourCount-1].work.Div(capacity).Ceil()
		if money.NewFromInt(maxGPUCount).Less(requiredGPUs) {
			return usererror.Newf(
				"the busiest hour would need over 1,000,000 GPUs; check that tokens_per_hour (%s) is for an hour, not a second",
				f.TokensPerHour,
			)
		}
		f.peakGPUCount = max(1, requiredGPUs.ToInt64())
	}
	return nil
}

// getHourlyTotals returns the total traffic that is eligible for self-hosting.
func (f *gpuFleet) getHourlyTotals() workloadTotals { return f.prefixSums[len(f.hoursByWork)] }

func (f *gpuFleet) getAPICost() money.Amount {
	return f.getHourlyTotals().cost.Add(f.aggregateTotals.Cost.Priced).Add(f.toolFees)
}

// wrapIfPriced returns amount as known only if the API cost is known.
func (f *gpuFleet) wrapIfPriced(amount money.Amount) money.Optional {
	unpricedCount := f.unpricedTotals.Cost.UnpricedCount + f.aggregateTotals.Cost.UnpricedCount
	return money.Cost{Priced: f.getAPICost(), UnpricedCount: unpricedCount}.Derive(amount)
}

func (f *gpuFleet) getTotalTokens() money.Amount {
	return f.getHourlyTotals().tokens.Add(
		money.NewFromInt(f.aggregateTotals.GetTotalTokens() + f.unpricedTotals.GetTotalTokens()),
	)
}

func (f *gpuFleet) computeRentalCost(gpuCount int64) money.Amount {
	return f.GPUPrice.MulInt(gpuCount * f.periodHours)
}

func (f *gpuFleet) evaluateGPUCount(gpuCount int64) Sizing {
	sizing := Sizing{GPUCount: gpuCount}
	var selfHostedTotals workloadTotals
	if gpuCount > 0 {
		capacity := f.getCapacity().MulInt(gpuCount)
		withinCapacityCount := sort.Search(len(f.hoursByWork), func(i int) bool {
			return capacity.Less(f.hoursByWork[i].work)
		})
		selfHostedTotals = f.prefixSums[withinCapacityCount].addScaled(
			f.perGPUSuffixSums[withinCapacityCount],
			gpuCount,
		)
		sizing.SelfHostedCost = f.computeRentalCost(gpuCount).Add(f.fixedCost)
	}
	sizing.Utilisation = report.Share(
		selfHostedTotals.work.ToFloat64() / (f.TokensPerHour.ToFloat64() * float64(gpuCount*f.periodHours)),
	)
	sizing.SelfHostedShare = report.ComputeShare(selfHostedTotals.tokens, f.getTotalTokens())
	if selfHostedTotals.tokens.IsPositive() {
		sizing.TokenShare = selfHostedTotals.tokens.Div(f.getTotalTokens())
	}
	if selfHostedTotals.cost.IsPositive() {
		sizing.CostShare = selfHostedTotals.cost.Div(f.getAPICost())
	}
	sizing.APICost = f.wrapIfPriced(f.getAPICost().Sub(selfHostedTotals.cost))
	sizing.Saving = f.wrapIfPriced(selfHostedTotals.cost.Sub(sizing.SelfHostedCost))
	sizing.TotalCost = f.wrapIfPriced(sizing.SelfHostedCost.Add(sizing.APICost.Amount))
	return sizing
}

// findOptimalSizing returns the sizing with the lowest total cost. Each additional GPU is used in fewer hours, so a
// binary search finds the first one that does not increase Saving.
func (f *gpuFleet) findOptimalSizing() Sizing {
	sizing := f.evaluateGPUCount(1 + int64(sort.Search(int(f.peakGPUCount), func(i int) bool {
		return !f.evaluateGPUCount(int64(i) + 1).Saving.Amount.Less(f.evaluateGPUCount(int64(i) + 2).Saving.Amount)
	})))
	if !sizing.Saving.Amount.IsPositive() {
		return f.evaluateGPUCount(0)
	}
	return sizing
}

func (f *gpuFleet) getSelectedSizing() Sizing {
	if f.GPUCount > 0 {
		return f.evaluateGPUCount(f.GPUCount)
	}
	return f.findOptimalSizing()
}

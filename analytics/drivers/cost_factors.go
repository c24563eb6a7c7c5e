package drivers

import (
	"math"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usage"
)

// CallCounts holds the counts that require a scan of individual requests.
type CallCounts struct {
	// RepeatCount is the number of retries and escalations.
	RepeatCount int64
	// TaskCount is the number of tasks with a first attempt. StepCount is the number of their first attempts.
	TaskCount, StepCount int64
}

// UsageProfile is the usage of a customer or feature over DayCount days. If it has a cost, it includes only priced
// requests.
type UsageProfile struct {
	ledger.Totals
	DayCount int64
	CallCounts
	// ExcludedRequestCount is the number of unpriced requests excluded from the profile.
	ExcludedRequestCount int64
}

// ExcludeUnpriced subtracts unpricedTotals, which would otherwise count as zero-cost usage. An entirely unpriced
// profile is not changed.
func (p *UsageProfile) ExcludeUnpriced(unpricedTotals *ledger.Totals) {
	if !p.Cost.IsKnown() {
		return
	}
	for field, count := range unpricedTotals.CoreCounts {
		p.CoreCounts[field] -= count
	}
	p.Cost.UnpricedCount -= unpricedTotals.Cost.UnpricedCount
	p.ExcludedRequestCount += unpricedTotals.GetRequestCount()
}

// AddUnpricedUsage adds a daily usage row to the totals if it has no rate, billed cost or estimate.
func AddUnpricedUsage(scope *analytics.Scope, totals *ledger.Totals, dailyUsage *ledger.DailyUsage) {
	if dimensions := scope.Dimensions[dailyUsage.DimensionsIndex]; dimensions.GetRate(dailyUsage.Day) == nil {
		var rowTotals ledger.Totals
		rowTotals.AddDailyUsage(dailyUsage, dimensions, nil)
		if rowTotals.Cost.UnpricedCount > 0 {
			totals.AddTotals(&rowTotals)
		}
	}
}

func (p *UsageProfile) mergeProfile(other *UsageProfile) {
	p.AddTotals(&other.Totals)
	p.DayCount += other.DayCount
	p.ExcludedRequestCount += other.ExcludedRequestCount
	p.CallCounts = CallCounts{
		RepeatCount: p.RepeatCount + other.RepeatCount,
		TaskCount:   p.TaskCount + other.TaskCount,
		StepCount:   p.StepCount + other.StepCount,
	}
}

// ProfileAccumulator sums usage profiles.
type ProfileAccumulator struct{ pricedProfile, unpricedProfile UsageProfile }

// AddProfile adds other to the priced or the unpriced total.
func (p *ProfileAccumulator) AddProfile(other *UsageProfile) {
	if other.Cost.IsKnown() {
		p.pricedProfile.mergeProfile(other)
	} else {
		p.unpricedProfile.mergeProfile(other)
	}
}

// GetTotalProfile returns the sum of the priced profiles. Unpriced profiles and their days are included only if the
// priced cost is 0.
func (p *ProfileAccumulator) GetTotalProfile() UsageProfile {
	total := p.pricedProfile
	if total.Cost.Priced.IsZero() {
		total.mergeProfile(&p.unpricedProfile)
	} else {
		total.ExcludedRequestCount += p.unpricedProfile.GetRequestCount()
	}
	return total
}

// PeerGroup is the comparison baseline of a profile: the sum of its peers, including the profile itself.
type PeerGroup struct {
	ProfileAccumulator
	Breakdown *cost.Breakdown
	// HasAttemptField is true if the logs have the attempt field, so that an unmarked request is a first attempt.
	HasAttemptField bool
}

// FactorIndex is an index into CostFactors.
type FactorIndex int

// The cost factors, as defined in docs/drivers.md.
const (
	RequestsFactor FactorIndex = iota
	StepsFactor
	RetriesFactor
	ContextFactor
	OutputFactor
	CacheFactor
	ModelFactor
	factorCount
)

var factorDefinitions = [factorCount]struct{ name, measure, requiredField string }{
	RequestsFactor: {name: "Requests", measure: "uses (tasks or single requests) in 30 days", requiredField: ""},
	StepsFactor: {
		name:          "Agent steps",
		measure:       "calls per use, without retries",
		requiredField: usage.TaskID.String(),
	},
	RetriesFactor: {name: "Retries", measure: "calls per first attempt", requiredField: usage.Attempt.String()},
	ContextFactor: {name: "Context", measure: "prompt tokens per call", requiredField: ""},
	OutputFactor:  {name: "Output", measure: "output tokens per call", requiredField: ""},
	CacheFactor: {
		name:          "Cache",
		measure:       "% of the prompt read from the cache",
		requiredField: usage.CacheReadTokens.String(),
	},
	ModelFactor: {name: "Model tier", measure: "cost of 1,000 such calls", requiredField: ""},
}

// CostDriver is one cost factor, compared with the peer average.
type CostDriver struct {
	Name string `json:"driver"`
	// Measure describes the unit of Value and Average.
	Measure  string        `json:"measure"`
	Value    report.Number `json:"own"`
	Average  report.Number `json:"average"`
	Multiple report.Number `json:"multiple"`
	// RequiredField names the usage field to log if the factor is unknown.
	RequiredField string `json:"needs,omitempty"`
}

// CostFactors holds all drivers. The product of the known multiples equals the cost multiple.
type CostFactors [factorCount]CostDriver

// FindMainDriver returns the name of the factor with the largest effect in the direction of multiple. It returns "" if
// there is none or multiple is NaN.
func (f *CostFactors) FindMainDriver(multiple report.Number) (name string) {
	if math.IsNaN(float64(multiple)) {
		return ""
	}
	maxLogEffect := math.Log(1.005) // A smaller multiple is displayed as 1.00.
	for _, driver := range f {
		logEffect := math.Log(float64(driver.Multiple))
		if multiple < 1 {
			logEffect = -logEffect
		}
		if logEffect > maxLogEffect {
			name = driver.Name
			maxLogEffect = logEffect
		}
	}
	return name
}

// DecomposeCost returns the profile's daily cost as a multiple of the peer average, and the factors of that multiple.
func (g *PeerGroup) DecomposeCost(profile *UsageProfile) (multiple report.Number, factors CostFactors) {
	undefined := report.Number(report.UndefinedShare)
	for index, definition := range factorDefinitions {
		factors[index] = CostDriver{
			Name:          definition.name,
			Measure:       definition.measure,
			Value:         undefined,
			Average:       undefined,
			Multiple:      undefined,
			RequiredField: definition.requiredField,
		}
	}
	if profile.GetRequestCount() <= 0 {
		return undefined, factors
	}
	peerProfile := g.GetTotalProfile()
	factors.decomposeVolume(profile, &peerProfile, g.HasAttemptField)
	factors.decomposeCallCost(profile, &peerProfile, g.Breakdown)
	if !peerProfile.Cost.Priced.IsPositive() || !profile.Cost.IsKnown() {
		factors[ModelFactor].Value = undefined
		factors[ModelFactor].Multiple = undefined
		return undefined, factors
	}
	return report.Number(
		profile.Cost.Priced.ToFloat64() / float64(
			profile.DayCount,
		) / (peerProfile.Cost.Priced.ToFloat64() / float64(peerProfile.DayCount)),
	), factors
}

func (d *CostDriver) setValues(value, average, multiple float64) {
	d.Value = report.Number(value)
	d.Average = report.Number(average)
	d.Multiple = report.Number(multiple)
	d.RequiredField = ""
}

// decomposeVolume decomposes calls per day. Each known factor is divided out, so an unknown factor remains part of the
// next one.
func (f *CostFactors) decomposeVolume(profile, peerProfile *UsageProfile, hasAttemptField bool) {
	value := float64(profile.GetRequestCount())
	average := float64(peerProfile.GetRequestCount())
	extractFactor := func(factorIndex FactorIndex, remainingValue, remainingAverage float64) {
		f[factorIndex].setValues(
			value/remainingValue,
			average/remainingAverage,
			value/remainingValue/(average/remainingAverage),
		)
		value = remainingValue
		average = remainingAverage
	}
	if hasAttemptField && profile.RepeatCount < profile.GetRequestCount() {
		extractFactor(RetriesFactor, value-float64(profile.RepeatCount), average-float64(peerProfile.RepeatCount))
	}
	if profile.TaskCount > 0 {
		extractFactor(
			StepsFactor,
			value-float64(profile.StepCount-profile.TaskCount),
			average-float64(peerProfile.StepCount-peerProfile.TaskCount),
		)
	}
	extractFactor(RequestsFactor, float64(profile.DayCount)/30, float64(peerProfile.DayCount)/30)
}

// decomposeCallCost decomposes the cost per call. Starting from the average call, it substitutes the profile's context
// size, output size and cache usage in turn, at average rates. The residual is ModelFactor.
func (f *CostFactors) decomposeCallCost(profile, peerProfile *UsageProfile, breakdown *cost.Breakdown) {
	computePerCall := func(source *UsageProfile, tokenCount int64) float64 {
		return float64(tokenCount) / float64(source.GetRequestCount())
	}
	inputCost := breakdown.InputCost.Add(breakdown.UndividedInputCost).ToFloat64()
	outputCost := breakdown.OutputCost.Add(breakdown.UndividedCost).Sub(breakdown.UndividedInputCost).ToFloat64()
	initialCost := inputCost + outputCost + breakdown.Fees.ToFloat64()
	currentCost := initialCost
	applyFactor := func(factorIndex FactorIndex, costComponent *float64, multiplier, value, average float64) {
		*costComponent *= multiplier
		nextCost := inputCost + outputCost + breakdown.Fees.ToFloat64()
		f[factorIndex].setValues(value, average, nextCost/currentCost)
		currentCost = nextCost
	}
	value := computePerCall(profile, profile.GetPromptTokens())
	average := computePerCall(peerProfile, peerProfile.GetPromptTokens())
	applyFactor(ContextFactor, &inputCost, cost.DivideOrOne(value, average), value, average)
	value, average = computePerCall(profile, profile.CoreCounts[usage.OutputTokens]), computePerCall(
		peerProfile,
		peerProfile.CoreCounts[usage.OutputTokens],
	)
	applyFactor(OutputFactor, &outputCost, cost.DivideOrOne(value, average), value, average)
	if peerProfile.GetPromptTokens() > peerProfile.CoreCounts[usage.UncachedInputTokens] {
		computeHitPercent := func(source *UsageProfile) float64 {
			return 100 * float64(
				report.ComputeCountShare(source.CoreCounts[usage.CacheReadTokens], source.GetPromptTokens()),
			)
		}
		applyFactor(
			CacheFactor,
			&inputCost,
			cost.DivideOrOne(
				breakdown.ComputeCacheCostRatio(&profile.Totals),
				breakdown.ComputeCacheCostRatio(&peerProfile.Totals),
			),
			computeHitPercent(profile),
			computeHitPercent(peerProfile),
		)
	}
	value = 1000 * profile.Cost.Priced.ToFloat64() / float64(profile.GetRequestCount())
	average = 1000 * peerProfile.Cost.Priced.ToFloat64() / float64(
		peerProfile.GetRequestCount(),
	) * currentCost / initialCost
	f[ModelFactor].setValues(value, average, value/average)
}

// BuildPlanProfiles returns the account's usage on each plan in the scope. It reuses the backing array of profiles.
func BuildPlanProfiles(scope *analytics.Scope, account *ledger.Account, profiles []PlanProfile) []PlanProfile {
	profiles = profiles[:0]
	entries := scope.GetEntries(account)
	for i := range entries {
		entry := &entries[i]
		if !scope.CoversEntry(entry) {
			continue
		}
		profileIndex := 0
		for profileIndex < len(profiles) && profiles[profileIndex].Plan != entry.Plan.Name {
			profileIndex++
		}
		if profileIndex == len(profiles) {
			profiles = append(profiles, PlanProfile{Plan: entry.Plan.Name})
		}
		profiles[profileIndex].AddTotals(&entry.Totals)
		profiles[profileIndex].DayCount += entry.CountDays()
		profiles[profileIndex].Until = entry.Until
	}
	for profileIndex := range profiles {
		if profiles[profileIndex].Cost.UnpricedCount > 0 {
			profiles[profileIndex].ExcludeUnpriced(new(sumUnpricedUsage(scope, account, profiles[profileIndex].Plan)))
		}
	}
	return profiles
}

func sumUnpricedUsage(scope *analytics.Scope, account *ledger.Account, plan string) (unpricedTotals ledger.Totals) {
	entries := scope.GetEntries(account)
	for i := range entries {
		if entry := &entries[i]; entry.Cost.UnpricedCount > 0 && entry.Plan.Name == plan && scope.CoversEntry(entry) {
			var totals ledger.Totals
			usageRows := account.DailyUsage.SelectRange(entry.From, entry.Until)
			for j := range usageRows {
				AddUnpricedUsage(scope, &totals, &usageRows[j])
			}
			// The daily usage of a closed month may have changed since closing.
			if totals.Cost.UnpricedCount == entry.Cost.UnpricedCount {
				unpricedTotals.AddTotals(&totals)
			}
		}
	}
	return unpricedTotals
}

// PlanProfile is the usage profile of a customer on one plan.
type PlanProfile struct {
	Plan string
	// Until is the day after the customer's last day on the plan.
	Until calendar.Day
	UsageProfile
}

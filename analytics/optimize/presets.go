package optimize

import (
	"context"
	"math"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

// Preset is a template for a common pricing scenario.
type Preset struct {
	Key, Title    string
	isForFreePlan bool
	buildPlan     func(grid *searchGrid) pricing.Plan
}

// Presets lists the available presets.
var Presets = []Preset{
	{Key: "cap", Title: "Cap the tail", buildPlan: func(grid *searchGrid) pricing.Plan {
		pricingParams := grid.baselineParams
		pricingParams.Limit = roundUpToTwoDigits(grid.getCostPercentile(98))
		return grid.buildPlan(pricingParams)
	}},
	{Key: "overage", Title: "Add overage", buildPlan: func(grid *searchGrid) pricing.Plan {
		return grid.buildPlan(PricingParams{
			Fee:       grid.baselineParams.Fee,
			Allowance: roundUpToTwoDigits(grid.getUsagePercentile(95)),
			Overage:   roundUpToTwoDigits(2 * grid.unitCOGS),
		})
	}},
	{Key: "credits", Title: "Go to credits", buildPlan: func(grid *searchGrid) pricing.Plan {
		// One credit is one minor currency unit of request cost, so more expensive models consume more credits.
		plan := grid.buildPlan(grid.baselineParams)
		minorUnitsPerUnit := int64(math.Pow10(int(plan.Currency.GetDecimals())))
		plan.Credits = []pricing.CreditWeight{{Meter: pricing.MeterCost, Credits: money.NewFromInt(minorUnitsPerUnit)}}
		plan.Usage = []pricing.Charge{
			{Meter: pricing.MeterCredits, Price: money.NewFromInt(1000 / minorUnitsPerUnit), Per: 400, Packs: true},
		}
		*grid.getAllowanceField(&plan.Usage[0]) = roundUpToTwoDigits(
			float64(minorUnitsPerUnit) * grid.getCostPercentile(90),
		)
		return plan
	}},
	{Key: "free", Title: "Shrink the free tier", isForFreePlan: true, buildPlan: buildLimitedFreePlan},
}

// buildLimitedFreePlan limits a free plan to the 90th percentile of its cost per cycle.
func buildLimitedFreePlan(grid *searchGrid) pricing.Plan {
	pricingParams := grid.baselineParams
	pricingParams.Limit = roundUpToTwoDigits(grid.getCostPercentile(90))
	return grid.buildPlan(pricingParams)
}

// BuildPresetScenario fits the preset identified by key to the usage of the filter's plan. If the preset does not
// apply to that plan, it uses the eligible plan with the largest loss.
func BuildPresetScenario(
	ctx context.Context,
	source *ledger.Ledger,
	filter analytics.Filter,
	key string,
) (scenario *simulate.Scenario, err error) {
	i := slices.IndexFunc(Presets, func(candidate Preset) bool { return candidate.Key == key })
	if i < 0 {
		return nil, usererror.Newf("there is no starting point %q", key)
	}
	preset := Presets[i]
	err = source.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		plansReport, err := margin.BuildPlansReport(snapshot, analytics.Filter{From: filter.From, Until: filter.Until})
		if err != nil {
			return err
		}
		rows := slices.DeleteFunc(plansReport.Rows, func(row margin.PlanRow) bool {
			versions := snapshot.Config.PlanSet.FindPlan(row.Plan)
			return versions == nil || !versions.GetLatest().IsDefined() ||
				versions.GetLatest().IsFree() != preset.isForFreePlan ||
				!row.Cost.Priced.IsPositive() ||
				preset.isForFreePlan && row.Revenue.Amount.IsPositive()
		})
		if len(rows) == 0 {
			return usererror.Newf(
				"%q needs a %s plan with usage in the period",
				preset.Title,
				map[bool]string{true: "free", false: "paid"}[preset.isForFreePlan],
			)
		}
		slices.SortStableFunc(rows, func(a, b margin.PlanRow) int { return b.Loss.Amount.Cmp(a.Loss.Amount) })
		selectedIndex := max(0, slices.IndexFunc(rows, func(row margin.PlanRow) bool {
			return pricing.IsSameName(row.Plan, filter.Plan)
		}))
		scope, err := analytics.NewScope(snapshot, analytics.Filter{
			From:  filter.From,
			Until: filter.Until,
			Plan:  rows[selectedIndex].Plan,
		})
		if err != nil {
			return err
		}
		grid := newGrid(snapshot.Config.PlanSet.FindPlan(scope.Plan).GetLatest(), "")
		grid.fitToUsage(scope)
		scenario = &simulate.Scenario{
			Name:  preset.Title + ": " + scope.Plan,
			Plans: []pricing.Plan{preset.buildPlan(grid)},
		}
		return nil
	})
	return scenario, err
}

package optimize

import (
	"context"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/simulate"
)

// ListGridScenarios returns one scenario for each candidate that FindPricing evaluates.
func ListGridScenarios(
	ctx context.Context,
	source *ledger.Ledger,
	filter analytics.Filter,
	goal Goal,
) (scenarios []*simulate.Scenario, err error) {
	err = source.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		search, err := newPricingSearch(snapshot, filter, goal)
		if err != nil {
			return err
		}
		search.grid.fitToUsage(search.trainingSample.scope)
		for _, pricingParams := range search.grid.listChargeCandidates() {
			for _, pricingParams.Limit = range search.grid.limits {
				for _, pricingParams.Fee = range search.grid.fees {
					scenarios = append(scenarios, search.buildScenario(pricingParams))
				}
			}
		}
		return nil
	})
	return scenarios, err
}

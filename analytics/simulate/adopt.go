package simulate

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

// Adoption holds the plan versions and subscriptions that apply a scenario from EffectiveFrom.
type Adoption struct {
	EffectiveFrom calendar.Day `json:"effective_from"`
	// PlanVersions holds the new plan versions.
	PlanVersions []pricing.Plan `json:"plans"`
	// Subscriptions holds the new subscriptions that move customers to other plans.
	Subscriptions      []pricing.Subscription `json:"-"`
	MovedCustomerCount int                    `json:"customers_moved"`
	// Notes lists the remaining manual steps.
	Notes []string `json:"notes"`
	// ImportIDs identifies the import history entries to retract in order to undo the adoption.
	ImportIDs []int64 `json:"imports"`
}

// PrepareAdoption computes the changes that apply scenario, and returns the configuration that they are based on. The
// filter's period determines which WhenCheaper moves are made.
func (s *Simulator) PrepareAdoption(
	ctx context.Context,
	filter analytics.Filter,
	scenario *Scenario,
	from calendar.Day,
) (adoption *Adoption, ledgerConfig *config.Config, err error) {
	adoption = &Adoption{
		EffectiveFrom: from,
		PlanVersions:  []pricing.Plan{},
		Notes:         listUnadoptedSettings(scenario),
		ImportIDs:     []int64{},
	}
	adoptableScenario := Scenario{
		Plans:             scenario.Plans,
		Moves:             scenario.Moves,
		RetiredPlans:      scenario.RetiredPlans,
		GrandfatherBefore: scenario.GrandfatherBefore,
	}
	err = s.readSnapshot(ctx, scenario, func(snapshot *ledger.Snapshot) error {
		scope, err := analytics.NewMonthlyScope(snapshot, filter)
		if err != nil {
			return err
		}
		scope.IsRestated = true // Scenarios replay current data, including in closed months.
		replay, err := newScenarioReplay(scope, &adoptableScenario)
		if err != nil {
			return err
		}
		ledgerConfig = snapshot.Config
		if replay.getNewDefaultPlan() != nil {
			return usererror.Newf(
				"the scenario makes %s the default plan, which would hold for all of history; change the terms of %s instead",
				replay.planSet.DefaultPlan.GetName(),
				snapshot.Config.PlanSet.DefaultPlan.GetName(),
			)
		}
		for _, closedMonth := range snapshot.Config.ClosedMonths {
			if from < (closedMonth.Month + 1).GetFirstDay() {
				return usererror.Newf(
					"%s is closed; adopt the scenario from %s or later",
					closedMonth.Month,
					(closedMonth.Month + 1).GetFirstDay(),
				)
			}
		}
		adoption.addPlanVersions(replay)
		adoption.addSubscriptions(replay)
		return nil
	})
	if err == nil && len(adoption.PlanVersions)+len(adoption.Subscriptions) == 0 {
		err = append(usererror.List{
			"the scenario changes no plan and moves no customer, so there is nothing to adopt",
		}, adoption.Notes...)
	}
	return adoption, ledgerConfig, err
}

// listUnadoptedSettings returns notes on the scenario settings that adoption does not apply.
func listUnadoptedSettings(scenario *Scenario) []string {
	notes := []string{}
	if scenario.OverheadPercent != nil {
		notes = append(notes, "The overhead is not adopted: it has no date, and would change all of history.")
	}
	remainder := *scenario
	remainder.Name = ""
	remainder.Plans = nil
	remainder.Moves = nil
	remainder.RetiredPlans = nil
	remainder.GrandfatherBefore = 0
	remainder.OverheadPercent = nil
	remainder.IsExact = false
	if !reflect.ValueOf(remainder).IsZero() {
		notes = append(
			notes,
			"Only plans and moves are adopted. Swaps, levers, provider prices, growth and assumptions show in the logs once they happen.",
		)
	}
	return notes
}

func (a *Adoption) addPlanVersions(replay *scenarioReplay) {
	for _, name := range replay.planSet.ListNames() {
		if slices.ContainsFunc(replay.scenario.Plans, func(plan pricing.Plan) bool {
			return pricing.IsSameName(plan.Name, name)
		}) {
			for _, plan := range a.listEffectiveVersions(replay.planSet, name) {
				plan.Default = pricing.IsSameName(name, replay.scope.Config.PlanSet.DefaultPlan.GetName())
				a.PlanVersions = append(a.PlanVersions, plan)
			}
			a.addReplacedVersionNotes(replay.scope.Config.PlanSet.FindPlan(name), replay.planSet.FindPlan(name))
		}
	}
}

// listEffectiveVersions returns the source versions of the plan name that apply from EffectiveFrom.
func (a *Adoption) listEffectiveVersions(planSet *pricing.PlanSet, name string) (versions []pricing.Plan) {
	for _, plan := range (pricing.PlansFile{}).MergePlans(planSet.Source).Plans {
		if !pricing.IsSameName(plan.Name, name) {
			continue
		}
		if plan.EffectiveFrom <= a.EffectiveFrom || len(versions) == 0 {
			plan.EffectiveFrom = a.EffectiveFrom
			versions = nil
		}
		versions = append(versions, plan)
	}
	return versions
}

// addReplacedVersionNotes adds a note for each future version in currentVersions that adoptedVersions replaces.
func (a *Adoption) addReplacedVersionNotes(currentVersions, adoptedVersions pricing.PlanVersions) {
	for i, plan := range currentVersions {
		if i > 0 && plan.EffectiveFrom > a.EffectiveFrom &&
			!slices.ContainsFunc(
				adoptedVersions,
				func(adoptedPlan *pricing.Plan) bool { return adoptedPlan.EffectiveFrom == plan.EffectiveFrom },
			) {
			a.Notes = append(
				a.Notes,
				fmt.Sprintf(
					"The terms of %s that were to begin on %s are replaced too.",
					plan.Name,
					plan.EffectiveFrom,
				),
			)
		}
	}
}

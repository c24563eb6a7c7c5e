package app

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// AdoptScenario applies a scenario's plans and customer moves starting on from, or today if from is 0. Earlier days
// are unchanged.
func (s *Scenarios) AdoptScenario(
	ctx context.Context,
	actor string,
	scenario *simulate.Scenario,
	from calendar.Day,
) (*simulate.Adoption, error) {
	if from == 0 {
		from = calendar.GetDay(s.now().In(s.ledger.GetConfig().Zone))
	}
	adoption, currentConfig, err := s.simulator.PrepareAdoption(ctx, analytics.UnrestrictedFilter, scenario, from)
	if err != nil {
		return nil, err
	}
	change := ChangeInfo{Actor: actor, Summary: fmt.Sprintf("Scenario adopted from %s", from)}
	if name := strings.TrimSpace(scenario.Name); name != "" {
		change.Summary = fmt.Sprintf("Scenario %q adopted from %s", name, from)
	}
	var savedImports []*store.Import
	saveDocument := func(document string, applyEdit func(*config.Source) (any, error)) error {
		record := change.newImportRecord(document)
		err := s.configs.editDocument(ctx, record, false, func(configSource *config.Source) (any, error) {
			if len(savedImports) == 0 && s.ledger.GetConfig() != currentConfig {
				return nil, usererror.Newf("the plans or subscriptions changed meanwhile; adopt the scenario again")
			}
			return applyEdit(configSource)
		})
		if err == nil {
			savedImports = append(savedImports, record)
			adoption.ImportIDs = append(adoption.ImportIDs, record.ID)
		}
		return err
	}
	if len(adoption.PlanVersions) > 0 {
		err = saveDocument(plansDocument, func(configSource *config.Source) (any, error) {
			return setPlans(configSource, mergePlanVersions(currentConfig, adoption.PlanVersions))
		})
	}
	if len(adoption.Subscriptions) > 0 && err == nil {
		err = saveDocument(subscriptionsDocument, func(configSource *config.Source) (any, error) {
			configSource.UserSubscriptions = pricing.InsertSubscriptions(
				configSource.UserSubscriptions,
				adoption.Subscriptions,
			)
			return configSource.UserSubscriptions, nil
		})
		if err != nil && len(savedImports) > 0 { // Roll back the plans, so that the scenario is not partially applied.
			_, undoErr := s.configs.undoImport(context.WithoutCancel(ctx), savedImports[0].ID)
			err = errors.Join(err, undoErr)
		}
	}
	return adoption, err
}

// mergePlanVersions adds versions to the user-defined plans. A user-defined plan overrides the billing system's plan
// of the same name, so that plan's earlier versions are copied too.
func mergePlanVersions(currentConfig *config.Config, versions []pricing.Plan) pricing.PlansFile {
	userPlans := currentConfig.ApplyDefaultCurrency(currentConfig.UserPlans)
	for _, plan := range currentConfig.PlanSet.Source.Plans {
		if !currentConfig.HasUserPlan(plan.Name) && slices.ContainsFunc(versions, func(version pricing.Plan) bool {
			return pricing.IsSameName(version.Name, plan.Name)
		}) {
			userPlans.Plans = append(slices.Clip(userPlans.Plans), plan)
		}
	}
	// A plan's earliest version also applies before its EffectiveFrom. Clear that date if a new version starts on or
	// before it.
	userPlans.Plans = slices.Clone(userPlans.Plans)
	for _, version := range versions {
		currentVersions := currentConfig.PlanSet.FindPlan(version.Name)
		if currentVersions == nil || version.EffectiveFrom > currentVersions[0].EffectiveFrom {
			continue
		}
		for i := range userPlans.Plans {
			plan := &userPlans.Plans[i]
			if pricing.IsSameName(plan.Name, version.Name) && plan.EffectiveFrom == currentVersions[0].EffectiveFrom {
				plan.EffectiveFrom = 0
			}
		}
	}
	return userPlans.MergePlans(pricing.PlansFile{Plans: versions})
}

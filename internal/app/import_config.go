package app

import (
	"context"
	"fmt"
	"slices"

	"tokenmargin/analytics/report"
	"tokenmargin/ingest"
	"tokenmargin/internal/config"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

func (i *Importer) importPlans(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	content, err := file.ReadText()
	if err != nil {
		return err
	}
	var newPlans pricing.PlansFile
	if err := configfile.DecodeAndValidate(content, &newPlans); err != nil {
		return usererror.AddLocation(file.Name, err)
	}
	importResult.Document = plansDocument
	importResult.Accepted = int64(len(newPlans.Plans))
	return i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
		if err := importResult.checkImpliedCurrency(configSource, newPlans, content); err != nil {
			return nil, err
		}
		plans := configSource.UserPlans.MergePlans(newPlans.ApplyDefaultCurrency(getImpliedCurrency(configSource)))
		importResult.countReplaced(len(configSource.UserPlans.Plans) + len(newPlans.Plans) - len(plans.Plans))
		return setPlans(configSource, plans)
	})
}

func (r *ImportResult) countReplaced(replacedCount int) {
	if replacedCount == 0 {
		return
	}
	r.Replaced = min(r.Accepted, int64(replacedCount))
	r.Accepted -= r.Replaced
	r.Notes = append(r.Notes, "It replaces "+report.FormatPlural(replacedCount, "stored row")+".")
}

func (i *Importer) importSubscriptions(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	newSubscriptions, err := file.ReadSubscriptions()
	if err != nil {
		return err
	}
	importResult.Document = subscriptionsDocument
	importResult.Accepted = int64(len(newSubscriptions))
	return i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
		var replacedCount int
		configSource.UserSubscriptions, replacedCount = pricing.MergeSubscriptions(
			configSource.UserSubscriptions,
			newSubscriptions,
		)
		importResult.countReplaced(replacedCount)
		plans := i.ledger.GetConfig().PlanSet.Source
		for _, versions := range pricing.NewPlanSet(plans, configSource.UserSubscriptions).Plans {
			if !versions[0].IsDefined() && len(plans.Plans) > 0 {
				importResult.Notes = append(
					importResult.Notes,
					fmt.Sprintf("No plan is named %q yet, so its revenue is unknown.", versions.GetName()),
				)
			}
		}
		return configSource.UserSubscriptions, nil
	})
}

func (i *Importer) importPrices(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	newPrices, err := file.ReadPrices()
	if err != nil {
		return err
	}
	importResult.Document = pricesDocument
	importResult.Accepted = int64(len(newPrices.Prices) + len(newPrices.Aliases) + len(newPrices.Discounts))
	return usererror.AddLocation(
		file.Name,
		i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
			return setPrices(configSource, func(overrides *catalog.Overrides) error {
				replacedCount := overrides.AddPrices(newPrices.Prices)
				for _, alias := range newPrices.Aliases {
					if overrides.AddAlias(alias) {
						replacedCount++
					}
				}
				for _, discount := range newPrices.Discounts {
					if overrides.AddDiscount(discount) {
						replacedCount++
					}
				}
				importResult.countReplaced(replacedCount)
				changedCount := overrides.AddImportedModels(newPrices.ImportedModels)
				importResult.Accepted += int64(changedCount)
				importResult.Duplicates = int64(len(newPrices.ImportedModels) - changedCount)
				return nil
			})
		}),
	)
}

func (i *Importer) importCustomers(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	newLinks, err := file.ReadCustomers()
	if err != nil {
		return err
	}
	// A new link replaces the link with the same Field and Value. A new name replaces the name of the same Customer.
	getLinkKey := func(customerLink usage.CustomerLink) usage.CustomerLink {
		if customerLink.Value == "" {
			return usage.CustomerLink{Customer: customerLink.Customer}
		}
		return usage.CustomerLink{Field: customerLink.Field, Value: customerLink.Value}
	}
	replacedKeys := map[usage.CustomerLink]bool{}
	for _, customerLink := range newLinks {
		replacedKeys[getLinkKey(customerLink)] = true
	}
	importResult.Document = customersDocument
	importResult.Accepted = int64(len(newLinks))
	return i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
		retainedLinks := slices.DeleteFunc(
			slices.Clone(configSource.UserLinks),
			func(customerLink usage.CustomerLink) bool { return replacedKeys[getLinkKey(customerLink)] },
		)
		importResult.countReplaced(len(configSource.UserLinks) - len(retainedLinks))
		configSource.UserLinks = slices.Concat(retainedLinks, newLinks)
		return configSource.UserLinks, nil
	})
}

package app

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tokenmargin/ingest"
	"tokenmargin/internal/config"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

func (i *Importer) importRates(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	newRates, err := file.ReadRates()
	if err != nil {
		return err
	}
	if len(newRates.Rates) == 0 {
		return usererror.Newf("%s: the file holds no rates", file.Name)
	}
	importResult.Document = ratesDocument
	if newRates.IsAssumedECB {
		importResult.Notes = append(
			importResult.Notes,
			"The rates are read as the European Central Bank gives them, for one euro. If they are for another currency, undo this and give --set from=CODE.",
		)
	}
	return i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
		mergedRates, duplicateCount, replacedCount := fx.MergeRates(configSource.ExchangeRates, newRates.Rates)
		configSource.ExchangeRates = mergedRates
		importResult.Accepted = int64(len(newRates.Rates) - duplicateCount)
		importResult.Duplicates = int64(duplicateCount)
		importResult.countReplaced(replacedCount)
		return configSource.ExchangeRates, nil
	})
}

// getImpliedCurrency returns the currency to store for new plans that specify none. It returns "" for USD, the
// default.
func getImpliedCurrency(configSource *config.Source) money.Currency {
	if configSource.Currency.NormalizeCode() == money.USD {
		return ""
	}
	return configSource.Currency
}

var dollarAmountPattern = regexp.MustCompile(`(?m)^[^#\n]*:\s*["']?\$ ?\d`)

// checkImpliedCurrency adds a note if plans that specify no currency would change from their stored currency. It
// returns an error if such plans have $ amounts and the reporting currency is not USD.
func (r *ImportResult) checkImpliedCurrency(
	configSource *config.Source,
	newPlans pricing.PlansFile,
	fileContent []byte,
) error {
	var plansWithoutCurrency, plansChangingCurrency []string
	for _, plan := range newPlans.ApplyDefaultCurrency("").Plans {
		if plan.Currency != "" || plan.IsFree() {
			continue
		}
		plansWithoutCurrency = append(plansWithoutCurrency, plan.Name)
		if slices.ContainsFunc(configSource.UserPlans.Plans, func(storedPlan pricing.Plan) bool {
			return pricing.IsSameName(storedPlan.Name, plan.Name) &&
				storedPlan.Currency.NormalizeCode() != configSource.Currency.NormalizeCode()
		}) {
			plansChangingCurrency = append(plansChangingCurrency, plan.Name)
		}
	}
	switch currency := configSource.Currency.NormalizeCode(); {
	case len(plansWithoutCurrency) > 0 && currency != money.USD && dollarAmountPattern.Match(fileContent):
		return usererror.Newf(
			"%s: it writes amounts with $, but plans that name no currency are in %s; add `currency: USD`, or the code that is meant, at the top",
			r.Name,
			currency,
		)
	case len(plansChangingCurrency) > 0:
		r.Notes = append(
			r.Notes,
			fmt.Sprintf(
				"The file names no currency, so it puts %s in %s, and no longer in the currency that was stored. Add `currency:` if that is not meant.",
				strings.Join(slices.Compact(plansChangingCurrency), ", "),
				currency,
			),
		)
	}
	return nil
}

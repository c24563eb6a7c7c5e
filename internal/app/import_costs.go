package app

import (
	"context"

	"tokenmargin/ingest"
	"tokenmargin/internal/config"
	"tokenmargin/internal/usererror"
)

func (i *Importer) importCosts(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	newCosts, err := file.ReadCosts()
	if err != nil {
		return err
	}
	importResult.Document = costsDocument
	importResult.Accepted = int64(len(newCosts.MonthlyCosts))
	for _, isPresent := range []bool{newCosts.PaymentFees != nil, newCosts.InternalTraffic != nil} {
		if isPresent {
			importResult.Accepted++
		}
	}
	return usererror.AddLocation(
		file.Name,
		i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
			var replacedCount int
			configSource.Costs, replacedCount = configSource.Costs.MergeCosts(
				newCosts,
				configSource.Currency.NormalizeCode(),
			)
			importResult.countReplaced(replacedCount)
			return configSource.Costs, configSource.Costs.Validate()
		}),
	)
}

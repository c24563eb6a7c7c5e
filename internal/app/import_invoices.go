package app

import (
	"context"

	"tokenmargin/analytics/report"
	"tokenmargin/ingest"
	"tokenmargin/ingest/billingfile"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/config"
	"tokenmargin/internal/usererror"
)

func (i *Importer) importBilling(
	ctx context.Context,
	file *ingest.Input,
	importResult *ImportResult,
	isDryRun bool,
) error {
	newBilling, err := file.ReadBilling(i.ledger.GetConfig().Currency)
	if err != nil {
		return err
	}
	importResult.Document = billingDocument
	importResult.Kind = billingDocument
	importResult.Format = newBilling.Format
	importResult.Notes = newBilling.Notes
	return i.configs.editDocument(ctx, &importResult.Import, isDryRun, func(configSource *config.Source) (any, error) {
		var mergeCounts billing.MergeCounts
		configSource.Billing, mergeCounts = configSource.Billing.MergeExport(&newBilling.Export)
		if configSource.Billing.CountRecords() > billingfile.MaxRecords {
			return nil, usererror.Newf(
				"%s would bring the stored invoices, payments and the like to %d, past the limit of %d: export a shorter period",
				file.Name,
				configSource.Billing.CountRecords(),
				billingfile.MaxRecords,
			)
		}
		importResult.Accepted = int64(mergeCounts.NewCount)
		importResult.Duplicates = int64(mergeCounts.UnchangedCount)
		importResult.Replaced = int64(mergeCounts.ChangedCount)
		importResult.Skipped = newBilling.SkippedCount + int64(mergeCounts.ErasedCount)
		if mergeCounts.OutdatedCount > 0 {
			invoices := report.FormatPlural(mergeCounts.OutdatedCount, "stored invoice")
			note := "The file has an earlier status for " + invoices + ", and the later one stays."
			importResult.Notes = append(importResult.Notes, note)
		}
		if mergeCounts.ErasedCount > 0 {
			importResult.Notes = append(
				importResult.Notes,
				"It leaves out "+report.FormatPlural(mergeCounts.ErasedCount, "erased customer")+".",
			)
		}
		return configSource.Billing, nil
	})
}

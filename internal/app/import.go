package app

import (
	"context"
	"io"
	"time"

	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/ledger"
	"tokenmargin/ingest"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/match"
	"tokenmargin/internal/usererror"
)

// Importer stores uploaded files, live usage and synced aggregates.
type Importer struct {
	store     *store.Store
	ledger    *ledger.Ledger
	configs   *configRepository
	now       func() time.Time
	spanCache ingest.SpanCache
}

// ImportResult is the outcome of importing one file.
type ImportResult struct {
	store.Import
	// Problems lists the errors for which the entire file was rejected.
	Problems usererror.List `json:"problems,omitempty"`
	// OverlapConflicts lists the errors that the overlap option resolves, with example rows.
	OverlapConflicts []OverlapConflict `json:"questions,omitempty"`
	// SkipReason, if set, explains why a file in a directory or archive was skipped.
	SkipReason string `json:"passed_over,omitempty"`
	// Container is the file format that contained the usage, such as csv.
	Container string `json:"container,omitempty"`
	// AddedUsage summarizes the usage that the file adds.
	AddedUsage *AddedUsage `json:"added,omitempty"`
	// Columns lists the mappable columns. Mapping is the field mapping that was applied.
	Columns []string          `json:"columns,omitempty"`
	Mapping map[string]string `json:"mapping,omitempty"`
	// Preview holds the first records of a dry run, as they would be stored.
	Preview []cost.RequestRow `json:"preview,omitempty"`
}

// ImportFiles imports each file in input atomically. User errors are reported in the file's result; the returned error
// is for system failures only.
func (i *Importer) ImportFiles(
	ctx context.Context,
	name string,
	input io.Reader,
	importOptions ImportOptions,
) ([]ImportResult, error) {
	run := &importRun{importer: i, options: importOptions}
	run.options.TempDir = i.store.GetTempDirectory()
	run.options.DateLocation = i.ledger.GetConfig().Zone
	// err is a user error, so recordResult returns nil.
	run.options.OnCorruptFile = func(name string, err error) { _ = run.recordResult(run.newResult(name, ""), err) }
	err := ingest.VisitInputs(ctx, name, input, run.options.Options, func(inputFile *ingest.Input) error {
		return run.importFile(ctx, inputFile)
	})
	if err != nil {
		err = run.recordResult(run.newResult(name, ""), err)
	}
	if err == nil {
		err = run.storeBatches(ctx)
	}
	if err == nil && len(run.results) == 0 && !importOptions.InDirectory {
		err = run.recordResult(run.newResult(name, ""), NewNothingToImportError(name, run.skippedResults))
		run.skippedResults = nil
	}
	return append(run.results, run.skippedResults...), err
}

// NewNothingToImportError returns the error for a directory or archive whose files were all skipped.
func NewNothingToImportError(name string, skippedResults []ImportResult) error {
	userErrors := usererror.List{name + ": no file in it holds usage, or anything else that can be imported"}
	for _, importResult := range skippedResults[:min(len(skippedResults), 5)] {
		userErrors.AddErrorf("%s: %s", importResult.Name, importResult.SkipReason)
	}
	return userErrors
}

// importRun holds the state of one ImportFiles call.
type importRun struct {
	importer                *Importer
	options                 ImportOptions
	results, skippedResults []ImportResult
	batches                 []*fileBatch
	familyCache             match.FamilyCache
}

func (run *importRun) newResult(name string, kind ingest.Kind) *ImportResult {
	return &ImportResult{
		Name:       name,
		Kind:       string(kind),
		ImportedAt: run.importer.now().UTC(),
		Actor:      run.options.Actor,
	}
}

// documentImporters maps each file kind except usage to its importer.
var documentImporters = map[ingest.Kind]func(*Importer, context.Context, *ingest.Input, *ImportResult, bool) error{
	ingest.KindPlans:         (*Importer).importPlans,
	ingest.KindSubscriptions: (*Importer).importSubscriptions,
	ingest.KindPrices:        (*Importer).importPrices,
	ingest.KindCustomers:     (*Importer).importCustomers,
	ingest.KindInvoices:      (*Importer).importBilling,
	ingest.KindBill:          (*Importer).importBill,
	ingest.KindRates:         (*Importer).importRates,
	ingest.KindCosts:         (*Importer).importCosts,
}

func (run *importRun) importFile(ctx context.Context, inputFile *ingest.Input) error {
	importer := run.importer
	importOptions := run.options
	importResult := run.newResult(inputFile.Name, inputFile.Kind)
	err := inputFile.CheckImportable()
	switch {
	case err != nil:
	case documentImporters[inputFile.Kind] != nil:
		err = catchOverflow(errEditOverflow, func() error {
			return documentImporters[inputFile.Kind](importer, ctx, inputFile, importResult, importOptions.DryRun)
		})
	case inputFile.IsSmall() && (importOptions.ShouldBatchFiles || inputFile.ZipEntryCount > MaxUnbatchedFiles):
		var isBatched bool
		isBatched, err = run.addToBatch(ctx, inputFile, importResult)
		if isBatched {
			return err
		}
	default:
		err = importer.importUsage(ctx, inputFile, importResult, importOptions, false)
	}
	if skipReason, isIrrelevant := ingest.GetSkipReason(err); isIrrelevant && inputFile.IsInCollection {
		importResult = run.newResult(inputFile.Name, "")
		importResult.SkipReason = skipReason
		run.skippedResults = append(run.skippedResults, *importResult)
		return nil
	}
	return run.recordResult(importResult, err)
}

// recordResult appends a result, with err if it is a user error. It returns any other error.
func (run *importRun) recordResult(importResult *ImportResult, err error) error {
	if err != nil && !usererror.IsUserError(err) {
		return err
	}
	importResult.Problems.AddError(err)
	if err != nil {
		importResult.ID = 0
		importResult.ImportCounts = store.ImportCounts{Rejected: importResult.Rejected}
		importResult.Digest = nil
	}
	run.results = append(run.results, *importResult)
	return nil
}

package app

import (
	"context"

	"tokenmargin/analytics/cost"
	"tokenmargin/ingest"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usage"
)

// maxPreviewRows is the maximum number of records in a dry run's preview.
const maxPreviewRows = 8

func (i *Importer) importUsage(
	ctx context.Context,
	input *ingest.Input,
	importResult *ImportResult,
	importOptions ImportOptions,
	isLive bool,
) error {
	return i.storeUsage(
		ctx,
		importResult,
		importOptions,
		isLive,
		func(newSink func() usage.Sink) (ingest.Result, error) { return input.ReadUsage(ctx, newSink) },
	)
}

// storeUsage is the common write path for all usage. A small live batch is appended to the WAL; any other batch
// becomes an import that can be undone.
func (i *Importer) storeUsage(
	ctx context.Context,
	importResult *ImportResult,
	importOptions ImportOptions,
	isLive bool,
	readRecords func(func() usage.Sink) (ingest.Result, error),
) error {
	batch := i.store.NewBatch()
	if isLive {
		batch = i.store.NewLiveBatch(importOptions.Live)
	}
	defer batch.Discard()
	var previewSink *samplingSink
	result, err := readRecords(func() usage.Sink {
		sink := batch.NewSink()
		if importOptions.DryRun && previewSink == nil {
			previewSink = &samplingSink{Sink: sink}
			sink = previewSink
		}
		return withCustomerFallback(sink, importOptions.CustomerFrom)
	})
	importResult.mergeIngestResult(result)
	if err != nil {
		return err
	}
	if isLive && batch.IsSmall() && !importOptions.DryRun {
		commitResult, err := batch.CommitBatch(importOptions.Keep)
		importResult.AddCounts(commitResult.ImportCounts)
		importResult.Notes = append(importResult.Notes, commitResult.Notes...)
		return err
	}
	config := i.ledger.GetConfig()
	accumulator := newAddedUsageAccumulator(config)
	options := store.ImportOptions{
		OverlapPolicy: importOptions.Keep,
		InputHash:     result.InputHash,
		FileDigests:   importOptions.fileDigests,
		Zone:          config.Zone,
		DryRun:        importOptions.DryRun,
		Resync:        importOptions.resync,
		Observer:      &store.RollupObserver{Boundaries: config.GetRollupBoundaries(), Consumer: accumulator},
	}
	err = catchOverflow(errCostOverflow, func() error {
		err := batch.ImportRecords(ctx, &importResult.Import, options)
		importResult.OverlapConflicts = getOverlapConflicts(err, config.Catalog)
		return err
	})
	if err != nil {
		return err
	}
	if options.Observer.Err == nil {
		importResult.AddedUsage, err = accumulator.buildAddedUsage()
		if err != nil { // The records are committed, and correcting a price corrects their cost.
			importResult.Notes = append(importResult.Notes, "Warning: "+err.Error()+".")
		}
	}
	if importOptions.DryRun {
		importResult.ID = 0
	}
	if previewSink == nil {
		return nil
	}
	return catchOverflow(errCostOverflow, func() error {
		for i := range previewSink.records {
			row := cost.NewRequestRow(&previewSink.records[i], config.Catalog)
			importResult.Preview = append(importResult.Preview, row)
		}
		return nil
	})
}

func (r *ImportResult) mergeIngestResult(result ingest.Result) {
	r.Format = result.Format
	r.Container = result.Container
	r.Columns = result.Columns
	r.Mapping = result.Mapping
	r.Notes = append(r.Notes, result.Notes...)
	r.MergeColumnReport(result.ColumnReport)
	r.Rejected += result.RejectedCount
	r.Skipped += result.SkippedCount
	for _, rejection := range result.Rejections {
		r.Rejections = append(r.Rejections, store.Rejection(rejection))
	}
}

// samplingSink retains the first maxPreviewRows records and forwards all records to Sink.
type samplingSink struct {
	usage.Sink
	records []usage.Record
}

func (s *samplingSink) AddRecord(record *usage.Record) error {
	if len(s.records) < maxPreviewRows {
		s.records = append(s.records, record.Clone())
	}
	return s.Sink.AddRecord(record)
}

// withCustomerFallback returns a sink that fills a missing customer_id from fallbackField. It returns sink unchanged
// if fallbackField is 0.
func withCustomerFallback(sink usage.Sink, fallbackField usage.Field) usage.Sink {
	if fallbackField == 0 {
		return sink
	}
	return customerFallbackSink{Sink: sink, fallbackField: fallbackField}
}

type customerFallbackSink struct {
	usage.Sink
	fallbackField usage.Field
}

func (f customerFallbackSink) AddRecord(record *usage.Record) error {
	if record.HasField(usage.CustomerID) {
		return f.Sink.AddRecord(record)
	}
	record.SetText(usage.CustomerID, record.GetText(f.fallbackField))
	defer record.ClearField(usage.CustomerID) // The reader may reuse the record.
	return f.Sink.AddRecord(record)
}

package app

import (
	"context"
	"io"

	"tokenmargin/ingest"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// MaxBatchBytes limits a live usage body, both as sent and decompressed, so that an ingest key cannot fill the disk
// with one request.
const MaxBatchBytes = 1 << 30

// getSpanCache returns nil for a dry run, which must not affect how later spans are counted.
func (i *Importer) getSpanCache(isDryRun bool) *ingest.SpanCache {
	if isDryRun {
		return nil
	}
	return &i.spanCache
}

// ReceiveUsage stores the usage in one API request body. Records without a timestamp get the current time.
func (i *Importer) ReceiveUsage(
	ctx context.Context,
	body io.Reader,
	importOptions ImportOptions,
) (importResult ImportResult, err error) {
	importOptions.TempDir = i.store.GetTempDirectory()
	importOptions.ArrivalTime = i.now()
	importOptions.SpanCache = i.getSpanCache(importOptions.DryRun)
	importOptions.MaxBytes = MaxBatchBytes
	importOptions.DateLocation = i.ledger.GetConfig().Zone
	importResult.Import = store.Import{
		Name:       "API batch",
		Kind:       string(ingest.KindUsage),
		ImportedAt: importOptions.ArrivalTime.UTC(),
		Actor:      importOptions.Actor,
	}
	err = ingest.VisitInputs(ctx, "the request body", body, importOptions.Options, func(input *ingest.Input) error {
		if input.IsInCollection { // The files of an archive cannot be stored atomically.
			return usererror.Newf(
				"the request body is an archive; send it to /api/v1/imports, or send its files one by one",
			)
		}
		if input.Kind != ingest.KindUsage {
			return usererror.Newf(
				"the request body looks like %s rather than usage; send it to /api/v1/imports, or add ?kind=usage",
				input.Kind,
			)
		}
		return i.importUsage(ctx, input, &importResult, importOptions, true)
	})
	return importResult, err
}

// ReceiveTraces stores the usage in an OTLP export request.
func (i *Importer) ReceiveTraces(
	ctx context.Context,
	body []byte,
	isProtobuf bool,
	importOptions ImportOptions,
) (importResult ImportResult, err error) {
	importOptions.ArrivalTime = i.now()
	importOptions.SpanCache = i.getSpanCache(importOptions.DryRun)
	importResult.Import = store.Import{
		Name:       "OTLP batch",
		Kind:       string(ingest.KindUsage),
		ImportedAt: importOptions.ArrivalTime.UTC(),
		Actor:      importOptions.Actor,
	}
	err = i.storeUsage(ctx, &importResult, importOptions, true, func(newSink func() usage.Sink) (ingest.Result, error) {
		return ingest.ReadTraces(body, isProtobuf, importOptions.Options, newSink())
	})
	return importResult, err
}

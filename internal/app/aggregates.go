package app

import (
	"context"
	"crypto/rand"
	"io"
	"strconv"

	"tokenmargin/ingest"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// ReplaceAggregates atomically replaces the aggregate records of resync.Table in resync.Window.
func (i *Importer) ReplaceAggregates(
	ctx context.Context,
	aggregateReader io.Reader,
	resync *store.ResyncOptions,
	importOptions ImportOptions,
) (ImportResult, error) {
	importResult := ImportResult{
		Name:       resync.Table,
		Kind:       string(ingest.KindUsage),
		ImportedAt: i.now().UTC(),
		Actor:      importOptions.Actor,
	}
	if zone := i.ledger.GetConfig().TimeZone; zone != resync.Boundaries.TimeZone {
		return importResult, usererror.Newf(
			"the workspace's time zone changed while %s was read; sync it again",
			resync.Table,
		)
	}
	importOptions.Kind = ingest.KindUsage
	importOptions.TempDir = i.store.GetTempDirectory()
	importOptions.resync = resync
	err := ingest.VisitInputs(
		ctx,
		resync.Table,
		aggregateReader,
		importOptions.Options,
		func(input *ingest.Input) error {
			if input.IsInCollection {
				return usererror.Newf("the sums are an archive; send them as one file")
			}
			return i.storeUsage(
				ctx,
				&importResult,
				importOptions,
				false,
				func(newSink func() usage.Sink) (ingest.Result, error) {
					result, err := input.ReadUsage(ctx, func() usage.Sink {
						return &aggregateIDSink{Sink: newSink(), idPrefix: "sum-" + rand.Text()[:12] + "-"}
					})
					if err == nil && len(result.Rejections) > 0 { // Partial data must not replace complete days.
						err = usererror.Newf(
							"%s: %s; sums replace a period only if all can be read",
							resync.Table,
							store.Rejection(result.Rejections[0]),
						)
					}
					// The column report describes the aggregate records, not the source table.
					result.ColumnReport = usage.ColumnReport{}
					return result, err
				},
			)
		},
	)
	return importResult, err
}

// aggregateIDSink assigns a unique id to each aggregate record. Otherwise a record could be dropped as a duplicate of
// a stored record that is being replaced.
type aggregateIDSink struct {
	usage.Sink
	idPrefix       string
	sequenceNumber int
}

func (s *aggregateIDSink) AddRecord(record *usage.Record) error {
	s.sequenceNumber++
	aggregate := *record // Copy, because the reader may reuse the record.
	aggregate.SetText(usage.ID, s.idPrefix+strconv.Itoa(s.sequenceNumber))
	aggregate.SetInt(usage.SumPromptTokens, record.GetPromptSize())
	aggregate.ClearField(usage.Erased)
	return s.Sink.AddRecord(&aggregate)
}

package ingest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"tokenmargin/ingest/format"
	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// maxWorkers limits memory use, since each worker has a sink with its own buffers.
const maxWorkers = 8

// ReadUsage sends the input's usage records to sinks, calling newSink once per worker goroutine. After an error, the
// caller must discard everything that the sinks received; Result.Columns is still valid.
func (i *Input) ReadUsage(ctx context.Context, newSink func() usage.Sink) (Result, error) {
	table, err := i.source.OpenTable()
	if err != nil {
		return Result{}, i.markSkippable(tabular.AddFileNameToError(i.Name, err), Result{}, false)
	}
	run, err := i.newUsageImport(ctx)
	if err != nil {
		return Result{Container: table.Container, Columns: table.Header}, err
	}
	defer run.releaseWorkers()
	err = run.readTable(table, i.getWorkerCount(), newSink)
	result := run.buildResult(table)
	reachedEOF := err == nil
	if hasHitRejectionLimit := errors.Is(err, errTooManyRejections); err == nil || hasHitRejectionLimit {
		err = run.validateResult(result, hasHitRejectionLimit)
	}
	if err == nil && i.options.ArrivalTime.IsZero() {
		result.InputHash, err = i.source.File.GetHash()
	}
	return result, i.markSkippable(tabular.AddFileNameToError(i.Name, err), result, reachedEOF)
}

func (i *Input) getWorkerCount() int {
	containsMarker := func(marker string) bool { return bytes.Contains(i.source.File.Head, []byte(marker)) }
	if i.options.PreserveOrder || i.source.File.IsSmall() ||
		slices.ContainsFunc(format.SequentialMarkers, containsMarker) {
		return 1
	}
	return min(runtime.GOMAXPROCS(0), maxWorkers)
}

// MappableFields lists the usage fields commonly used in Options.ColumnByField and Options.DefaultByField, most common
// first. Any usage.Field and tags.NAME are also accepted.
var MappableFields = []string{
	"timestamp",
	"model",
	"customer_id",
	"input_tokens",
	"output_tokens",
	"cache_read_tokens",
	"cache_write_tokens",
	"cache_write_long_tokens",
	"uncached_input_tokens",
	"prompt_tokens",
	"total_tokens",
	"reasoning_tokens",
	"id",
	"user_id",
	"team_id",
	"api_key_id",
	"provider",
	"service_tier",
	"feature",
	"conversation_id",
	"requests",
	"billed_cost",
	"estimated_cost",
}

// ReadTraces parses an OTLP export request. Spans without usage are skipped, and a request that contains only such
// spans is not an error.
func ReadTraces(body []byte, isProtobuf bool, options Options, sink usage.Sink) (Result, error) {
	input := &Input{options: options, source: options.newSource(nil), traceIndex: new(format.LangfuseTraceIndex)}
	run, err := input.newUsageImport(context.Background())
	if err != nil {
		return Result{}, err
	}
	defer run.releaseWorkers()
	worker := run.newWorker(sink)
	container := "json"
	if isProtobuf {
		container = "protobuf"
	}
	if err := catchOverflow(func() error { return worker.readTraceExport(body, isProtobuf) }); err != nil {
		return Result{}, err
	}
	err = catchOverflow(run.flushPending)
	if errors.Is(err, errTooManyRejections) {
		err = usererror.Newf("no span contains valid usage: %s", worker.rejections[0])
	}
	return run.buildResult(&tabular.Table{Container: container}), err
}

func (w *worker) readTraceExport(body []byte, isProtobuf bool) error {
	if isProtobuf {
		if w.reader.ReadProtobuf(body) != nil {
			return usererror.Newf(
				"the body is not an OTLP trace export in protobuf: check the exporter's protocol and Content-Type",
			)
		}
		return nil
	}
	request, ok := new(value.Arena).ParseObject(value.ViewAsString(body))
	if !ok || !request.IsEmpty() && !request.HasKey("resourceSpans") {
		return usererror.Newf("the body is not an OTLP trace export in JSON: it must be an object with resourceSpans")
	}
	if request.HasValue("resourceSpans") {
		w.reader.ReadRow(1, request)
	}
	return nil
}

// usageImport is the state of one pass over an input's usage records.
type usageImport struct {
	ctx       context.Context
	input     *Input
	config    *normalize.Config
	spanCache *SpanCache
	workers   []*worker
}

// errTooManyRejections aborts an import when a worker has rejected maxInitialRejections rows and accepted none.
var errTooManyRejections = errors.New("nothing but bad rows")

func (i *Input) newUsageImport(ctx context.Context) (*usageImport, error) {
	mapping, err := normalize.NewMapping(i.options.ColumnByField, i.options.DefaultByField)
	if err != nil {
		return nil, err
	}
	config := &normalize.Config{
		Mapping:     mapping,
		Locale:      i.source.Locale,
		ArrivalTime: i.options.ArrivalTime,
		Now:         i.options.ArrivalTime,
	}
	config.CustomerFrom = i.options.CustomerFrom
	if i.options.DateLocation != time.UTC {
		config.DateLocation = i.options.DateLocation
	}
	if config.Now.IsZero() {
		config.Now = time.Now()
	}
	if inputIncludesCache := i.options.InputIncludesCache; inputIncludesCache != nil {
		config.InputIncludesCache.SetOverride(toTriState(true, *inputIncludesCache))
	}
	return &usageImport{ctx: ctx, input: i, config: config, spanCache: cmp.Or(i.options.SpanCache, new(SpanCache))}, nil
}

// readTable starts workerCount workers, which fetch batches sequentially and process them concurrently.
func (i *usageImport) readTable(table *tabular.Table, workerCount int, newSink func() usage.Sink) (err error) {
	i.config.HasAggregateColumn = slices.Contains(table.Header, usage.SumPromptTokens.String())
	for range workerCount {
		i.newWorker(newSink())
	}
	if workerCount == 1 {
		err = catchOverflow(func() error { return table.VisitRows(i.workers[0]) })
	} else {
		group, ctx := errgroup.WithContext(i.ctx)
		var readMutex sync.Mutex
		for _, worker := range i.workers {
			worker.ctx = ctx
			group.Go(func() error {
				return catchOverflow(func() error { return worker.processBatches(table, &readMutex) })
			})
		}
		err = group.Wait()
	}
	if err != nil {
		return err
	}
	return catchOverflow(i.flushPending)
}

func (w *worker) processBatches(table *tabular.Table, readMutex *sync.Mutex) error {
	scratch := tabular.NewScratch()
	defer scratch.Release()
	for {
		readMutex.Lock()
		batch, err := table.ReadBatch(scratch)
		readMutex.Unlock()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = batch(w)
		}
		if err != nil {
			return err
		}
		w.reader.EndBatch()
	}
}

// flushPending emits the records that were deferred until the end of the input.
func (i *usageImport) flushPending() error {
	for _, worker := range i.workers {
		worker.reader.Flush()
	}
	i.config.Locale.FinishInference()
	for _, worker := range i.workers {
		worker.retryPending(true)
		if worker.err != nil {
			return worker.err
		}
	}
	if err := i.config.CheckConsistency(); err != nil {
		return usererror.Newf("%v", err)
	}
	return nil
}

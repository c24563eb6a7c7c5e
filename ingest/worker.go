package ingest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"tokenmargin/ingest/format"
	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/schema"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

const (
	maxRejections = 1000
	// maxPendingRecords limits the ambiguous records that are buffered until later rows resolve them.
	maxPendingRecords = 200_000
	// maxInitialRejections limits the rows that may be rejected before the first is accepted.
	maxInitialRejections = 200_000
)

// worker processes rows on one goroutine. It implements tabular.Visitor and format.Output.
type worker struct {
	ctx         context.Context
	usageImport *usageImport
	sink        usage.Sink
	reader      *format.Reader
	validator   *normalize.Validator
	err         error

	rowCount, recordCount, rejectedCount, skippedCount int64
	rejections                                         []Rejection
	formats, columns                                   []string
	sampleCount                                        int
	customerCounter                                    normalize.CustomerSourceCounter

	pendingRecords []*normalize.RecordSnapshot
	lastEvidence   uint32 // The evidence at the last retryPending call.
}

// workerPool reuses workers, which avoids most allocations in a single-record API call.
var workerPool = sync.Pool{
	New: func() any { return &worker{reader: new(format.Reader), validator: new(normalize.Validator)} },
}

func (i *usageImport) releaseWorkers() {
	for _, w := range i.workers {
		*w = worker{reader: w.reader, validator: w.validator}
		workerPool.Put(w)
	}
}

func (i *usageImport) newWorker(sink usage.Sink) *worker {
	worker := workerPool.Get().(*worker)
	worker.ctx = i.ctx
	worker.usageImport = i
	worker.sink = sink
	worker.validator.Reset(i.config)
	worker.reader.StartInput(i.config.Mapping, worker)
	worker.reader.AllowAggregates = i.input.options.Kind == KindUsage
	worker.reader.SpanCache = i.spanCache
	worker.reader.TraceIndex = i.input.traceIndex
	worker.reader.IsLive = i.input.options.SpanCache != nil
	i.workers = append(i.workers, worker)
	return worker
}

func (w *worker) VisitRow(line int64, row value.Object) error {
	w.reader.ReadRow(line, row)
	return w.finishRow()
}

func (w *worker) RejectRow(line int64, reason string) error {
	w.addRejection(Rejection{Line: line, Reason: reason})
	return w.finishRow()
}

func (w *worker) finishRow() error {
	if len(w.pendingRecords) > 0 {
		if isPendingFull := len(w.pendingRecords)*len(w.usageImport.workers) >= maxPendingRecords; isPendingFull {
			w.usageImport.config.Locale.FinishInference()
			w.retryPending(true)
		} else if w.lastEvidence != w.usageImport.config.GetEvidence() {
			w.retryPending(false)
		}
	}
	w.rowCount++
	if w.rowCount%1024 == 1 {
		w.AbortImport(w.ctx.Err())
	}
	return w.err
}

func (w *worker) SkipRow() { w.skippedCount++ }

func (w *worker) AddNote(note string) { w.validator.AddNote(note) }

func (w *worker) HasFailed() bool { return w.err != nil }

func (w *worker) AbortImport(err error) {
	if w.err == nil {
		w.err = err
	}
}

func (w *worker) EmitRecord(rawRecord *normalize.RawRecord) {
	if w.tryEmitRecord(rawRecord) != "" {
		w.pendingRecords = append(w.pendingRecords, rawRecord.CreateSnapshot())
	}
}

// tryEmitRecord validates the record and then stores, skips or rejects it. If the record is ambiguous, it returns the
// ambiguity instead.
func (w *worker) tryEmitRecord(rawRecord *normalize.RawRecord) value.AmbiguityError {
	if w.err != nil {
		return ""
	}
	if !slices.Contains(w.formats, rawRecord.Format) {
		w.formats = append(w.formats, rawRecord.Format)
	}
	record, err := w.validator.ValidateRecord(rawRecord)
	if err != nil {
		if fieldError, ok := errors.AsType[normalize.FieldError](err); ok {
			w.addRejection(Rejection{Line: rawRecord.Line, Field: fieldError.Field, Reason: fieldError.Reason})
		} else if errors.Is(err, normalize.ErrNoUsage) {
			w.skippedCount++
		}
		ambiguity, _ := errors.AsType[value.AmbiguityError](err)
		return ambiguity
	}
	if !record.HasField(usage.ResponsePart) {
		w.recordCount++
		w.customerCounter.AddRecord(rawRecord, record, w.usageImport.config.CustomerFrom)
	}
	w.err = w.sink.AddRecord(record)
	for i := 0; i < len(rawRecord.Parts) && w.err == nil; i++ {
		w.err = w.sink.AddRecord(w.validator.BuildPartRecord(rawRecord, i))
	}
	return ""
}

// retryPending validates pendingRecords again. If isFinalAttempt is true, a record that is still ambiguous fails the
// import.
func (w *worker) retryPending(isFinalAttempt bool) {
	w.lastEvidence = w.usageImport.config.GetEvidence()
	rawRecord := &w.reader.RawRecord
	w.pendingRecords = slices.DeleteFunc(w.pendingRecords, func(snapshot *normalize.RecordSnapshot) bool {
		rawRecord.RestoreSnapshot(snapshot)
		ambiguity := w.tryEmitRecord(rawRecord)
		if ambiguity != "" && isFinalAttempt {
			w.AbortImport(usererror.Newf("line %d: %s", rawRecord.Line, ambiguity))
		}
		return ambiguity == ""
	})
}

func (w *worker) addRejection(rejection Rejection) {
	w.rejectedCount++
	// Pending records are rejected out of order, so truncate by line number instead of insertion order.
	w.rejections = append(w.rejections, rejection)
	if len(w.rejections) >= 2*maxRejections {
		w.rejections = truncateRejections(w.rejections)
	}
	if w.recordCount == 0 && len(w.pendingRecords) == 0 && w.rejectedCount >= maxInitialRejections {
		w.AbortImport(errTooManyRejections)
	}
}

// SampleColumns collects the paths that a mapping can reference. It samples the first row, and up to 100 rows while no
// record has been accepted.
func (w *worker) SampleColumns(row value.Object) {
	if w.sampleCount == 0 || w.sampleCount < 100 && w.recordCount == 0 {
		w.sampleCount++
		w.columns = slices.Grow(w.columns, min(len(row.Members), schema.MaxColumns))
		w.addColumns("", row, 3)
	}
}

func (w *worker) addColumns(prefix string, object value.Object, depth int) {
	for _, member := range object.Members {
		if len(w.columns) >= schema.MaxColumns || len(member.Name) > 100 || member.Name == "" {
			continue
		}
		path := prefix + value.CleanText(member.Name)
		if nestedObject := object.OpenObject(member.Value); depth > 0 && !nestedObject.IsEmpty() && path != "tags" {
			w.addColumns(path+".", nestedObject, depth-1)
		} else if !slices.Contains(w.columns, path) {
			w.columns = append(w.columns, strings.Clone(path))
		}
	}
}

// Package format parses vendor record formats, one per file. A format extracts the fields, and package normalize
// validates them.
package format

import (
	"slices"

	"tokenmargin/ingest/normalize"
	"tokenmargin/ingest/tabular"
	"tokenmargin/ingest/value"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Output receives the results that a Reader produces from rows.
type Output interface {
	// EmitRecord receives one request. The RawRecord is reused after the call.
	EmitRecord(*normalize.RawRecord)
	// SkipRow counts a record that has no usage, or only repeats another record's usage.
	SkipRow()
	// AbortImport stops reading the file with an error.
	AbortImport(error)
	// HasFailed reports whether the import was aborted, so that the remaining list items can be skipped.
	HasFailed() bool
	AddNote(string)
	// SampleColumns receives a row that represents one request, to collect its column names.
	SampleColumns(value.Object)
}

// vendorFormat is one vendor's record format. readRow is called for rows that have any of markerKeys, and reports
// whether it handled the row.
type vendorFormat struct {
	markerKeys []string
	readRow    func(*Reader, value.Object) bool
}

// vendorFormats is in detection order: formats that wrap a response precede the response format.
var (
	vendorFormats    []vendorFormat
	formatHintsByKey = map[string]uint32{}
)

func init() {
	vendorFormats = []vendorFormat{
		{
			markerKeys: []string{"call_type", "custom_llm_provider", "response_cost", "spend"},
			readRow:    (*Reader).readLiteLLMRecord,
		},
		{markerKeys: []string{"model_permaslug", "tokens_prompt"}, readRow: (*Reader).readOpenRouterActivity},
		{markerKeys: []string{"request_created_at", "response_created_at"}, readRow: (*Reader).readHeliconeRequest},
		{markerKeys: []string{"observations", "bookmarked", "html_path"}, readRow: (*Reader).readLangfuseTrace},
		{
			markerKeys: []string{"usage_details", "provided_model_name", "parent_observation_id"},
			readRow:    (*Reader).readLangfuseObservation,
		},
		{
			markerKeys: []string{"resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "attributes"},
			readRow:    (*Reader).readOTLPJSON,
		},
		{markerKeys: []string{"specversion"}, readRow: (*Reader).readCloudEvent},
		{markerKeys: []string{"schemaType"}, readRow: (*Reader).readBedrockLog},
		{
			markerKeys: []string{"results", "result", "num_model_requests", "usage_input_tokens_no_cache"},
			readRow:    (*Reader).readDailyAggregates,
		},
		{markerKeys: []string{"custom_id", "recordId", "response"}, readRow: (*Reader).readBatchResult},
		{markerKeys: []string{"isSidechain", "parentUuid"}, readRow: (*Reader).readClaudeCodeLine},
		{markerKeys: []string{"message", "delta"}, readRow: (*Reader).readAnthropicEvent},
		{
			markerKeys: slices.Concat(responseWrapperKeys, []string{
				"usage",
				"usageMetadata",
				"choices",
				"candidates",
				"inputTokenDetails",
			}),
			readRow: (*Reader).readResponse,
		},
	}
	for i, format := range vendorFormats {
		for _, key := range format.markerKeys {
			formatHintsByKey[value.NormalizeName(key)] |= 1 << i
		}
	}
}

// IsMarkerColumn reports whether name is a marker key of a vendor format.
func IsMarkerColumn(name string) bool { return formatHintsByKey[value.NormalizeName(name)] != 0 }

// SequentialMarkers are strings that indicate that a file's records depend on other lines, so a single Reader must
// read the entire file.
var SequentialMarkers = []string{`"message_start"`, `"spanId"`, `"span_id"`, `"bookmarked"`}

// maxEnvelopeDepth limits the nesting of envelopes around a record.
const maxEnvelopeDepth = 8

// Reader converts rows to raw records. It is not safe for concurrent use.
type Reader struct {
	normalize.RawRecord
	Binder *normalize.Binder
	// AllowAggregates enables importing a provider's daily aggregate records.
	AllowAggregates bool
	// SpanCache and TraceIndex hold state that is shared across files or API calls.
	SpanCache  *SpanCache
	TraceIndex *LangfuseTraceIndex
	// IsLive is true if a span's ancestors and descendants may arrive in another API call.
	IsLive bool
	// TraceRowCount is the number of Langfuse trace rows read without nested observations.
	TraceRowCount int64

	output              Output
	envelopeDepth       int
	openStream          *normalize.RecordSnapshot // The Anthropic stream in progress, or nil.
	pendingSpans        []span                    // Buffered until their parents and children are read.
	pendingObservations []pendingObservation      // Buffered until their Langfuse trace is read.
}

// StartInput resets r for a new input with the given mapping and output.
func (r *Reader) StartInput(mapping *normalize.Mapping, output Output) {
	*r = (Reader{output: output, Binder: r.Binder})
	if r.Binder == nil {
		r.Binder = new(normalize.Binder)
	}
	r.Binder.Reset(mapping, func(key string) uint32 { return formatHintsByKey[key] })
}

// ReadRow reads one row, which can contain any number of requests.
func (r *Reader) ReadRow(line int64, row value.Object) {
	r.Reset(line)
	for i, candidateBits := 0, r.Binder.BindColumns(&r.RawRecord, row); candidateBits != 0; i, candidateBits = i+1, candidateBits>>1 {
		if candidateBits&1 != 0 && vendorFormats[i].readRow(r, row) {
			return
		}
	}
	r.Binder.ApplyMapping(&r.RawRecord, row)
	if r.IsEmpty() && r.readNonRequestRow(row) {
		return
	}
	r.Binder.RecordColumns(row, nil)
	r.output.SampleColumns(row)
	r.output.EmitRecord(&r.RawRecord)
}

// readNonRequestRow reads the records in an envelope, or skips a non-usage event. It reports whether it handled row.
func (r *Reader) readNonRequestRow(row value.Object) bool {
	for _, key := range tabular.EnvelopeKeys {
		if list := row.GetValue(key); list.IsArray() {
			r.readEnvelope(row, key)
			return true
		}
	}
	switch {
	case row.HasValue("type", "event", "object", "error", "messageStart", "messageStop", "contentBlockStart", "contentBlockDelta", "contentBlockStop"):
		r.output.SampleColumns(row)
		r.output.SkipRow()
	case len(row.Members) == 1 && row.Members[0].IsArray():
		r.readEnvelope(row, row.Members[0].Name)
	case len(row.Members) == 1 && row.HasValue("data") && row.Members[0].IsObject():
		r.readNestedRow(row.GetObject("data"))
	default:
		return false
	}
	return true
}

func (r *Reader) readEnvelope(row value.Object, key string) {
	for item := range row.IterateObjects(key) {
		if r.output.HasFailed() {
			return
		}
		r.readNestedRow(item)
	}
}

func (r *Reader) readNestedRow(row value.Object) {
	r.envelopeDepth++
	if r.envelopeDepth > maxEnvelopeDepth {
		r.output.AbortImport(
			usererror.Newf(
				"line %d: records are nested more than %d lists deep: write one request per line",
				r.Line,
				maxEnvelopeDepth,
			),
		)
	} else {
		r.ReadRow(r.Line, row)
	}
	r.envelopeDepth--
}

// FlushPending emits the open stream, the pending spans and the pending observations.
func (r *Reader) Flush() {
	r.flushStream()
	r.flushSpans(0)
	r.flushPendingObservations()
}

// beginRecord discards the fields bound by column name and starts a record in the format formatName.
func (r *Reader) beginRecord(formatName string) {
	r.Reset(r.Line)
	r.Format = formatName
}

// emitRecord applies --map to the record read from row and sends it to the output.
func (r *Reader) emitRecord(row value.Object) {
	r.Binder.ApplyMapping(&r.RawRecord, row)
	r.output.SampleColumns(row)
	r.output.EmitRecord(&r.RawRecord)
}

// emitWithNativeColumns is like emitRecord, for use after beginRecord. It first adds the native columns in row, except
// excludedFields, whose names have another meaning in the vendor format.
func (r *Reader) emitWithNativeColumns(row value.Object, excludedFields usage.FieldSet) {
	r.Binder.OverlayNativeColumns(&r.RawRecord, row, excludedFields)
	r.emitRecord(row)
}

func (r *Reader) skipRow() bool {
	r.output.SkipRow()
	return true
}

// copyField sets the field from the first of paths that has a value.
func (r *Reader) copyField(field usage.Field, object value.Object, paths ...string) {
	r.SetField(field, object.GetValue(paths...))
}

// labelFields are the fields that applications pass through a vendor as metadata.
var labelFields = []usage.Field{usage.CustomerID, usage.UserID, usage.TeamID, usage.Feature, usage.ConversationID,
	usage.TaskID, usage.PrefixID, usage.Variant, usage.ClientID}

// readLabels sets each of labelFields that has no value from the metadata key prefix + field name.
func (r *Reader) readLabels(metadata value.Object, prefix string) {
	if metadata.IsEmpty() {
		return
	}
	for _, field := range labelFields {
		if fieldValue := metadata.GetValue(prefix + field.String()); fieldValue.Type != value.TypeJSON {
			r.SetDefault(field, fieldValue)
		}
	}
}

// readMetadata reads labelFields and the organization from an application-defined metadata object.
func (r *Reader) readMetadata(metadata value.Object) {
	r.readLabels(metadata, "")
	r.readOrganization(metadata)
}

func (r *Reader) readOrganization(metadata value.Object) {
	for i := range metadata.Members {
		r.TrySetOrganization(metadata.Members[i].Name, metadata.Members[i].Value)
	}
}

// EndBatch flushes the open stream. Call it if the next row may not be adjacent in the file, so that another stream's
// events are not merged into this one.
func (r *Reader) EndBatch() { r.flushStream() }

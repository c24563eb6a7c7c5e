package format

import (
	"fmt"

	"tokenmargin/ingest/value"
)

const (
	// maxAttributes limits the attributes of a span, which are read as the keys of one object.
	maxAttributes = value.MaxKeys
	// maxResourceAttributes limits the attributes of a resource, which are copied to each of its spans.
	maxResourceAttributes = 256
)

// readOTLPJSON reads an export request, a single resourceSpans element, or a single span in an SDK's console format.
func (r *Reader) readOTLPJSON(row value.Object) bool {
	switch {
	case row.GetValue("resourceSpans", "batches").IsArray():
		for resource := range row.IterateObjects("resourceSpans", "batches") {
			r.readResourceSpans(resource)
		}
	case row.HasValue("scopeSpans", "instrumentationLibrarySpans"):
		r.readResourceSpans(row)
	case row.HasValue("attributes") && row.HasValue("spanId", "context.span_id") && !r.HasCounts():
		r.readJSONSpan(row, r.readResource(row))
	default:
		return false
	}
	return true
}

func (r *Reader) readResourceSpans(object value.Object) {
	resource := r.readResource(object)
	for scope := range object.IterateObjects("scopeSpans", "instrumentationLibrarySpans") {
		for spanObject := range scope.IterateObjects("spans") {
			if r.output.HasFailed() {
				return
			}
			r.readJSONSpan(spanObject, resource)
		}
	}
}

func (r *Reader) readJSONSpan(spanObject value.Object, resource []value.Member) {
	attributes, isLimitExceeded := readAttributes(spanObject, maxAttributes)
	if isLimitExceeded {
		r.rejectOversizedSpan()
		return
	}
	r.readSpan(spanHeader{
		traceID:   spanObject.GetValue("traceId", "context.trace_id").String(),
		id:        spanObject.GetValue("spanId", "context.span_id").String(),
		parentID:  spanObject.GetValue("parentSpanId", "parent_id").String(),
		name:      spanObject.GetValue("name").String(),
		startTime: spanObject.GetValue("startTimeUnixNano", "start_time"),
		endTime:   spanObject.GetValue("endTimeUnixNano", "end_time"),
		hasFailed: spanObject.GetValue("status.code", "status.status_code").
			MatchesAny("2", "STATUS_CODE_ERROR", "ERROR"),
	}, spanObject.WithMembers(append(attributes, resource...)))
}

// readAttributes returns at most limit attributes, which may be encoded as an object or as a list of key-value pairs.
func readAttributes(object value.Object, limit int) (members []value.Member, isLimitExceeded bool) {
	members = append(members, object.GetObject("attributes").Members...)
	if len(members) > limit {
		return members[:limit], true
	}
	pairCount := 0
	for pair := range object.IterateObjects("attributes") {
		if pairCount == limit {
			return members, true
		}
		pairCount++
		valueObject := pair.GetObject("value")
		if !valueObject.IsEmpty() {
			members = append(members, value.Member{
				Name:  pair.GetValue("key").String(),
				Value: valueObject.Members[0].Value,
			})
		}
	}
	return members, false
}

// noteTruncatedResource adds a note that attributes beyond maxResourceAttributes are ignored.
func (r *Reader) noteTruncatedResource() {
	r.output.AddNote(
		fmt.Sprintf("a resource has more than %d attributes, and only the first %[1]d are read", maxResourceAttributes),
	)
}

func (r *Reader) readResource(object value.Object) []value.Member {
	attributes, isLimitExceeded := readAttributes(object.GetObject("resource"), maxResourceAttributes)
	if isLimitExceeded {
		r.noteTruncatedResource()
	}
	return attributes
}

var errTooManyAttributes = fmt.Errorf(
	"has a span with more than the limit of %d attributes: set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT lower",
	maxAttributes,
)

func (r *Reader) rejectOversizedSpan() {
	r.beginRecord("otel")
	r.RejectRow(errTooManyAttributes)
	r.output.EmitRecord(&r.RawRecord)
}

package format

import (
	"encoding/hex"
	"math"
	"strconv"

	"tokenmargin/ingest/value"
)

// The tags of the fields that are read, from OTLP's trace.proto, resource.proto and common.proto.
const (
	tagRequestResourceSpans  = 1<<3 | bytesType
	tagResourceSpansResource = 1<<3 | bytesType
	tagResourceSpansScopes   = 2<<3 | bytesType
	tagResourceAttributes    = 1<<3 | bytesType
	tagScopeSpans            = 2<<3 | bytesType

	tagSpanTraceID   = 1<<3 | bytesType
	tagSpanID        = 2<<3 | bytesType
	tagSpanParentID  = 4<<3 | bytesType
	tagSpanName      = 5<<3 | bytesType
	tagSpanStartTime = 7<<3 | fixed64Type
	tagSpanEndTime   = 8<<3 | fixed64Type
	tagSpanAttribute = 9<<3 | bytesType
	tagSpanStatus    = 15<<3 | bytesType
	tagStatusCode    = 3<<3 | varintType

	tagAttributeKey   = 1<<3 | bytesType
	tagAttributeValue = 2<<3 | bytesType
	tagStringValue    = 1<<3 | bytesType
	tagBoolValue      = 2<<3 | varintType
	tagIntValue       = 3<<3 | varintType
	tagDoubleValue    = 4<<3 | fixed64Type
)

const statusCodeError = 2

// otlpDecoder holds the buffers that the spans of one export request share.
type otlpDecoder struct {
	protobufDecoder
	resourceAttributes, attributes []value.Member
	arena                          value.Arena
}

// ReadProtobuf reads the spans of an OTLP export request. It returns an error if request is not valid protobuf; the
// caller must then discard the spans already read.
func (r *Reader) ReadProtobuf(request []byte) error {
	var decoder otlpDecoder
	for resourceSpans := range decoder.readMessages(request, tagRequestResourceSpans) {
		if !decoder.decodeResource(resourceSpans) {
			r.noteTruncatedResource()
		}
		for scope := range decoder.readMessages(resourceSpans, tagResourceSpansScopes) {
			for message := range decoder.readMessages(scope, tagScopeSpans) {
				if r.output.HasFailed() {
					return nil
				}
				r.Line++
				header, isWithinLimit := decoder.decodeSpan(message)
				if !isWithinLimit {
					r.rejectOversizedSpan()
					continue
				}
				decoder.attributes = append(decoder.attributes, decoder.resourceAttributes...)
				decoder.arena.Reset()
				r.readSpan(header, decoder.arena.NewObject(decoder.attributes))
			}
		}
	}
	return decoder.err
}

// decodeResource fills d.resourceAttributes and reports whether their count is within maxResourceAttributes.
func (d *otlpDecoder) decodeResource(resourceSpans []byte) (isWithinLimit bool) {
	d.resourceAttributes = d.resourceAttributes[:0]
	for resource := range d.readMessages(resourceSpans, tagResourceSpansResource) {
		for pair := range d.readMessages(resource, tagResourceAttributes) {
			if len(d.resourceAttributes) == maxResourceAttributes {
				return false
			}
			d.resourceAttributes = append(d.resourceAttributes, d.decodeAttribute(pair))
		}
	}
	return true
}

// decodeSpan fills d.attributes.
func (d *otlpDecoder) decodeSpan(message []byte) (header spanHeader, isWithinLimit bool) {
	d.attributes = d.attributes[:0]
	header.startTime.Type = value.TypeInstant
	header.endTime.Type = value.TypeInstant
	for field := range d.readFields(message) {
		switch field.tag {
		case tagSpanTraceID:
			header.traceID = encodeID(field.content)
		case tagSpanID:
			header.id = encodeID(field.content)
		case tagSpanParentID:
			header.parentID = encodeID(field.content)
		case tagSpanName:
			header.name = value.Value{Text: value.ViewAsString(field.content), Type: value.TypeText}.String()
		case tagSpanStartTime:
			header.startTime.Int = int64(field.scalar / 1000)
		case tagSpanEndTime:
			header.endTime.Int = int64(field.scalar / 1000)
		case tagSpanStatus:
			for status := range d.readFields(field.content) {
				if status.tag == tagStatusCode {
					header.hasFailed = status.scalar == statusCodeError
				}
			}
		case tagSpanAttribute:
			if len(d.attributes) == maxAttributes {
				return header, false
			}
			d.attributes = append(d.attributes, d.decodeAttribute(field.content))
		}
	}
	return header, true
}

// encodeID hex-encodes id. It truncates an ID that is too long to pass validation anyway.
func encodeID(id []byte) string { return hex.EncodeToString(id[:min(len(id), value.MaxTextBytes)]) }

// decodeAttribute decodes a key-value pair. The value of a list or map is left absent, since no field is read from
// one.
func (d *otlpDecoder) decodeAttribute(pair []byte) (attribute value.Member) {
	for field := range d.readFields(pair) {
		switch field.tag {
		case tagAttributeKey:
			attribute.Name = value.ViewAsString(field.content)
		case tagAttributeValue:
			attribute.Value = d.decodeValue(field.content)
		}
	}
	return attribute
}

func (d *otlpDecoder) decodeValue(message []byte) (decodedValue value.Value) {
	for field := range d.readFields(message) {
		switch field.tag {
		case tagStringValue:
			decodedValue = value.FromString(value.ViewAsString(field.content))
		case tagBoolValue:
			decodedValue = value.FromString(strconv.FormatBool(field.scalar != 0))
		case tagIntValue:
			decodedValue = value.FromInt(int64(field.scalar))
		case tagDoubleValue:
			decodedValue = value.Value{
				Text: strconv.FormatFloat(math.Float64frombits(field.scalar), 'f', -1, 64),
				Type: value.TypeNumber,
			}
		}
	}
	return decodedValue
}

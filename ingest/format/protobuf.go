package format

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
)

var errInvalidProtobuf = errors.New("invalid protobuf")

// protobufField is one field of a message on the wire.
type protobufField struct {
	tag uint64
	// content is the value of a length-delimited field. scalar is the value of any other field.
	content []byte
	scalar  uint64
}

// The wire types, stored in the low three bits of a tag. The remaining bits are the field number.
const (
	varintType  = uint64(protowire.VarintType)
	fixed64Type = uint64(protowire.Fixed64Type)
	bytesType   = uint64(protowire.BytesType)
)

// protobufDecoder reads messages in place. Generated code would first allocate
// about 100 bytes for each nested message, which can take 2 bytes on the wire.
type protobufDecoder struct{ err error }

// readFields yields the fields of message. It yields nothing after a syntax error.
func (d *protobufDecoder) readFields(message []byte) func(yield func(protobufField) bool) {
	return func(yield func(protobufField) bool) {
		for len(message) > 0 && d.err == nil {
			field, size := consumeField(message)
			if size < 0 {
				d.err = errInvalidProtobuf
				return
			}
			message = message[size:]
			if !yield(field) {
				return
			}
		}
	}
}

// readMessages iterates over the content of the fields in message that have the given tag.
func (d *protobufDecoder) readMessages(message []byte, tag uint64) func(yield func([]byte) bool) {
	return func(yield func([]byte) bool) {
		for field := range d.readFields(message) {
			if field.tag == tag && !yield(field.content) {
				return
			}
		}
	}
}

// consumeField returns the first field of message and its size, which is negative for a syntax error.
func consumeField(message []byte) (field protobufField, size int) {
	number, wireType, tagSize := protowire.ConsumeTag(message)
	if tagSize < 0 {
		return field, tagSize
	}
	field.tag = protowire.EncodeTag(number, wireType)
	value := message[tagSize:]
	switch wireType {
	case protowire.BytesType:
		field.content, size = protowire.ConsumeBytes(value)
	case protowire.VarintType:
		field.scalar, size = protowire.ConsumeVarint(value)
	case protowire.Fixed64Type:
		field.scalar, size = protowire.ConsumeFixed64(value)
	default:
		size = protowire.ConsumeFieldValue(number, wireType, value)
	}
	if size < 0 {
		return field, size
	}
	return field, tagSize + size
}

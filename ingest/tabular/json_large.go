package tabular

import (
	"bytes"
	"encoding/json/jsontext"
	"io"
	"slices"
	"strings"

	"tokenmargin/ingest/value"
)

// appendLargeValue appends the value for which the decoder returned errBufferFull. It reads from the stream directly
// into the scratch buffer, so only one copy is in memory.
func (d *jsonDocumentReader) appendLargeValue(scratch *Scratch) error {
	startOffset := len(scratch.buffer)
	scratch.buffer = reserveBytes(scratch.buffer, startOffset+maxRecordBytes+blockSize)
	scratch.buffer = append(scratch.buffer, bytes.TrimLeft(d.decoder.UnreadBuffer(), " \t\r\n,:")...)
	if len(scratch.buffer) == startOffset { // The decoder has buffered only whitespace.
		return errBufferFull
	}
	var scanner valueScanner
	length, isComplete := scanner.findValueEnd(scratch.buffer[startOffset:])
	for isEOF := false; !isComplete && !isEOF && length <= maxRecordBytes; {
		size := len(scratch.buffer)
		var readCount int
		readCount, isEOF, d.source.err = fillBuffer(d.source.reader, scratch.buffer[size:size+blockSize])
		if d.source.err != nil {
			return d.source.err
		}
		scratch.buffer = scratch.buffer[:size+readCount]
		length, isComplete = scanner.findValueEnd(scratch.buffer[startOffset:])
	}
	if length > maxRecordBytes {
		return errRecordTooLarge
	}
	unreadBytes := slices.Clone(scratch.buffer[startOffset+length:])
	scratch.buffer = scratch.buffer[:startOffset+length]
	// The decoder reads a bytes.Buffer without copying.
	validator := jsontext.NewDecoder(bytes.NewBuffer(scratch.buffer[startOffset:]), value.LenientJSONOptions...)
	if _, err := validator.ReadValue(); err != nil {
		d.decoder = validator // translateError uses it to compute the line number.
		return err
	}
	return d.resumeDecoder(unreadBytes)
}

// resumeDecoder replaces the decoder with one positioned after a value. It restores the state by decoding the same
// open brackets and a placeholder value.
func (d *jsonDocumentReader) resumeDecoder(unreadBytes []byte) error {
	var prefix strings.Builder
	for level := 1; level <= d.decoder.StackDepth(); level++ {
		kind, _ := d.decoder.StackIndex(level)
		prefix.WriteByte(byte(kind))
		if kind == '{' {
			prefix.WriteString(`"":`)
		}
	}
	prefix.WriteString("{}")
	d.source.reader = io.MultiReader(strings.NewReader(prefix.String()), bytes.NewReader(unreadBytes), d.source.reader)
	d.source.bytesRead = 0
	d.decoder = jsontext.NewDecoder(d.source, value.LenientJSONOptions...)
	for d.decoder.InputOffset() < int64(prefix.Len()) {
		if _, err := d.decoder.ReadToken(); err != nil {
			return err
		}
	}
	return nil
}

// valueScanner finds where a JSON value ends, without checking its syntax.
type valueScanner struct {
	offset, depth int
	inString      bool
}

// findValueEnd returns the length of the value at the start of text, or len(text) if it is incomplete. Each call
// resumes the previous scan, so text must extend the previous argument.
func (v *valueScanner) findValueEnd(text []byte) (length int, isComplete bool) {
	for ; v.offset < len(text); v.offset++ {
		character := text[v.offset]
		switch {
		case v.inString && character == '\\':
			v.offset++
			continue
		case character == '"':
			v.inString = !v.inString
		case v.inString:
			continue
		case v.depth == 0 && (character <= ' ' || character == ',' || character == ']' || character == '}'):
			// These characters terminate a number.
			return v.offset, true
		case character == '[' || character == '{':
			v.depth++
		case character == ']' || character == '}':
			v.depth--
		default:
			continue
		}
		if v.depth == 0 && !v.inString {
			return v.offset + 1, true
		}
	}
	return len(text), false
}

package tabular

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"io"
	"slices"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

// jsonDocumentReader reads JSON that is not line-delimited: arrays and multi-line objects. Its records are the
// top-level objects, or the objects in a top-level array.
type jsonDocumentReader struct {
	decoder     *jsontext.Decoder
	source      *boundedReader
	line        int64
	recordCount int64
	// isStreamedEnvelope is true for a top-level object too large to buffer, whose record list is streamed.
	isStreamedEnvelope bool
	// err is the first error. It is retained because the decoder cannot resume after an error.
	err error
}

// maxBufferedBytes limits what the decoder may read for one token or value. The decoder grows its buffer by doubling,
// so appendLargeValue reads larger values instead.
const maxBufferedBytes = 4 * blockSize

// boundedReader returns errBufferFull after maxBufferedBytes, which limits the decoder's buffer.
type boundedReader struct {
	reader    io.Reader
	bytesRead int
	// err is the underlying reader's error.
	err error
}

var (
	errRecordTooLarge = errors.New("record too long")
	errBufferFull     = errors.New("decoder buffer full")
)

func (r *boundedReader) Read(buffer []byte) (n int, err error) {
	if r.bytesRead > maxBufferedBytes {
		return 0, errBufferFull
	}
	n, err = r.reader.Read(buffer[:min(len(buffer), blockSize)])
	r.bytesRead += n
	if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	return n, err
}

func openJSONDocument(file *File) *Table {
	reader := &jsonDocumentReader{line: 1, source: &boundedReader{reader: file.NewReader()}}
	if file.tail == nil {
		// The decoder reads a bytes.Buffer without copying.
		reader.decoder = jsontext.NewDecoder(bytes.NewBuffer(file.Head), value.LenientJSONOptions...)
	} else {
		reader.decoder = jsontext.NewDecoder(reader.source, value.LenientJSONOptions...)
		reader.isStreamedEnvelope = isTruncatedJSON(file.Head) && isEnvelope(file.Head)
	}
	return &Table{Container: "json", ReadBatch: reader.readBatch}
}

// isEnvelope reports whether head starts an object that has an array under one of EnvelopeKeys before any "model" key.
func isEnvelope(head []byte) bool {
	for _, key := range peekKeys(head, 0) {
		if key.Name == "model" {
			return false
		}
		if key.IsArray && slices.Contains(EnvelopeKeys, key.Name) {
			return true
		}
	}
	return false
}

// maxBatchRecords limits the records per batch, for records that are only a few bytes each.
const maxBatchRecords = 20_000

type recordLocation struct {
	endOffset int
	line      int64
}

func (d *jsonDocumentReader) readBatch(scratch *Scratch) (Batch, error) {
	if d.err != nil {
		return nil, d.err
	}
	var locations []recordLocation
	for scratch.buffer = scratch.buffer[:0]; len(scratch.buffer) < blockSize && len(locations) < maxBatchRecords; {
		line, err := d.appendRecord(scratch)
		if errors.Is(err, io.EOF) && len(locations) > 0 {
			break
		}
		if err != nil {
			d.err = d.translateError(err)
			return nil, d.err
		}
		locations = append(locations, recordLocation{endOffset: len(scratch.buffer), line: line})
	}
	return func(visitor Visitor) (err error) {
		startOffset := 0
		for _, location := range locations {
			scratch.arena.Reset()
			text := scratch.buffer[startOffset:location.endOffset]
			if row, ok := scratch.arena.ParseValidatedObject(value.ViewAsString(text)); ok {
				err = visitor.VisitRow(location.line, row)
			} else {
				err = visitor.RejectRow(location.line, describeInvalidObject(text))
			}
			startOffset = location.endOffset
			if err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// appendRecord appends the next record to the scratch buffer. It returns the record's line number, or its position in
// a single-line array.
func (d *jsonDocumentReader) appendRecord(scratch *Scratch) (int64, error) {
	for {
		d.source.bytesRead = 0
		kind := d.peekKind()
		enclosingKind, _ := d.decoder.StackIndex(d.decoder.StackDepth())
		switch {
		case kind == ']',
			kind == '}',
			kind == '[' && enclosingKind != '[',
			kind == '{' && d.isStreamedEnvelope && enclosingKind == 0:
			if _, err := d.decoder.ReadToken(); err != nil {
				return 0, err
			}
		case enclosingKind == '{':
			key, err := d.decoder.ReadToken()
			if err != nil {
				return 0, err
			}
			if slices.Contains(EnvelopeKeys, key.String()) && d.decoder.PeekKind() == '[' {
				continue
			}
			d.peekKind()
			size := len(scratch.buffer)
			if err := d.appendValue(scratch); err != nil {
				return 0, err
			}
			scratch.buffer = scratch.buffer[:size]
		default:
			d.recordCount++
			line := max(d.line, d.recordCount)
			return line, d.appendValue(scratch)
		}
	}
}

// peekKind returns the next token's kind and adds the preceding newlines to d.line. Call it once per token.
func (d *jsonDocumentReader) peekKind() jsontext.Kind {
	kind := d.decoder.PeekKind()
	for _, character := range d.decoder.UnreadBuffer() {
		if character == '\n' {
			d.line++
		} else if character > ' ' && character != ',' && character != ':' {
			break
		}
	}
	return kind
}

func (d *jsonDocumentReader) appendValue(scratch *Scratch) error {
	startOffset := len(scratch.buffer)
	rawValue, err := d.decoder.ReadValue()
	if errors.Is(err, errBufferFull) {
		err = d.appendLargeValue(scratch)
	} else {
		scratch.buffer = append(scratch.buffer, rawValue...)
	}
	if err == nil {
		d.line += int64(bytes.Count(scratch.buffer[startOffset:], newline))
	}
	return err
}

// translateError converts a decoder error to a user error. It omits the decoder's message, which quotes the input.
func (d *jsonDocumentReader) translateError(err error) error {
	switch {
	case errors.Is(err, errRecordTooLarge):
		return newRecordTooLargeError(d.line)
	case errors.Is(err, errBufferFull):
		return usererror.Newf(
			"line %d: a key or a run of whitespace between records is longer than the limit of %d MiB: remove it",
			d.line,
			maxBufferedBytes>>20,
		)
	case d.source.err != nil:
		return d.source.err
	case errors.Is(err, io.EOF):
		return err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return newTruncatedFileError(d.line, "within its JSON")
	}
	line := d.line
	if syntaxErr, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		unreadBytes := d.decoder.UnreadBuffer()
		bytesBeforeError := unreadBytes[:max(0, min(syntaxErr.ByteOffset-d.decoder.InputOffset(), int64(len(unreadBytes))))]
		line += int64(bytes.Count(bytes.TrimLeft(bytesBeforeError, " \t\r\n,:"), newline))
	}
	return usererror.Newf(
		"line %d: the input is not valid JSON: check for a missing or extra comma, quote or bracket, or a comment",
		line,
	)
}

package tabular

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"

	"tokenmargin/ingest/value"
)

func isJSON(text []byte) bool {
	if bytes.HasPrefix(text, []byte("[")) { // A CSV title or header may also start with a bracket.
		text = bytes.TrimLeft(text[1:], " \t\r\n")
		return len(text) == 0 || bytes.ContainsAny(text[:1], `{[]"0123456789`)
	}
	if bytes.HasPrefix(text, []byte("```json")) || bytes.HasPrefix(text, []byte("//")) ||
		bytes.HasPrefix(text, []byte("/*")) {
		return true // Invalid JSON, but a JSON syntax error is clearer than a CSV error.
	}
	return len(text) == 0 || text[0] == '{'
}

// isJSONLines examines the first two lines, so that an invalid first line rejects only that row.
func isJSONLines(text []byte, isEntireFile bool) bool {
	firstLine, remainingText, hasNewline := bytes.Cut(text, newline)
	if !bytes.HasPrefix(firstLine, []byte("{")) {
		secondLine, _, _ := bytes.Cut(remainingText, newline)
		return !bytes.HasPrefix(firstLine, []byte("[")) && isObjectLine(secondLine)
	}
	if !hasNewline {
		return isEntireFile && !bytes.Contains(firstLine, []byte("}{"))
	}
	secondLine, _, _ := bytes.Cut(remainingText, newline)
	return isObjectLine(firstLine) ||
		isObjectLine(secondLine) && !bytes.HasSuffix(bytes.TrimSpace(firstLine), []byte("["))
}

func isObjectLine(line []byte) bool {
	return bytes.HasPrefix(line, []byte("{")) && value.IsValidJSON(value.ViewAsString(line))
}

// openJSONLines opens JSON Lines, or server-sent events with JSON data.
func openJSONLines(file *File, container string) *Table {
	splitter := &blockSplitter{
		pendingBytes:   file.Head,
		reader:         file.tail,
		line:           1,
		findRecordsEnd: func(block []byte) int { return bytes.LastIndexByte(block, '\n') + 1 },
	}
	return &Table{Container: container, splitter: splitter, ReadBatch: func(scratch *Scratch) (Batch, error) {
		block, line, _, err := splitter.readBlock(scratch)
		return func(visitor Visitor) error {
			return visitJSONLines(scratch, block, line, container == "sse", visitor)
		}, err
	}}
}

func visitJSONLines(scratch *Scratch, block []byte, line int64, isSSE bool, visitor Visitor) error {
	for ; len(block) > 0; line++ {
		text := block
		hasNewline := false
		if end := bytes.IndexByte(block, '\n'); end >= 0 {
			text = block[:end]
			hasNewline = true
		}
		block = block[min(len(block), len(text)+1):]
		if isSSE {
			data, ok := bytes.CutPrefix(text, []byte("data:"))
			text = data
			if !ok || bytes.HasSuffix(bytes.TrimSpace(data), []byte("[DONE]")) {
				continue
			}
		}
		if len(text) == 0 || text[0] != '{' {
			// Concatenated files can contain byte-order marks in the middle.
			text = bytes.TrimSpace(bytes.TrimPrefix(text, BOM))
			if len(text) == 0 {
				continue
			}
		}
		scratch.arena.Reset()
		row, ok := scratch.arena.ParseObject(value.ViewAsString(text))
		var err error
		switch {
		case ok:
			err = visitor.VisitRow(line, row)
		case !hasNewline && isTruncatedJSON(text):
			err = newTruncatedFileError(line, "within its last line")
		default:
			err = visitor.RejectRow(line, describeInvalidObject(text))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func describeInvalidObject(text []byte) string {
	if isObjectLine(text) {
		return fmt.Sprintf("has more than the limit of %d keys, or a key that is not Unicode", value.MaxKeys)
	}
	return "is not a valid JSON object"
}

func isTruncatedJSON(text []byte) bool {
	_, err := jsontext.NewDecoder(bytes.NewBuffer(text), value.LenientJSONOptions...).ReadValue()
	return errors.Is(err, io.ErrUnexpectedEOF)
}

// EnvelopeKeys are the keys under which exports and APIs list their records.
var EnvelopeKeys = []string{
	"data",
	"records",
	"rows",
	"items",
	"results",
	"events",
	"logs",
	"usage",
	"requests",
	"resourceSpans",
	"batches",
}

package tabular

import (
	"bytes"
	"errors"
	"strings"
	"unicode"
	"unicode/utf8"

	"tokenmargin/ingest/value"
)

// maxCells limits the cells in one row, as MaxKeys limits the keys in a JSON record.
const maxCells = value.MaxKeys

var (
	errTooManyCells = errors.New("too many cells")
	errInvalidQuote = errors.New("a quoted cell is not closed, or text follows its closing quote")
)

// rowSplitter splits a CSV block into rows whose cells reference the block. encoding/csv is not used because it holds
// three copies of each row and has no cell limit.
type rowSplitter struct {
	text      []byte
	separator byte
	// offset and line are the position of the next unread byte.
	offset int
	line   int64

	cells []string
	// unescapeBuffer stores the current row's cells that required unescaping.
	unescapeBuffer []byte
}

func (r *rowSplitter) reset(text []byte, separator byte, line int64) {
	r.text = text
	r.separator = separator
	r.offset = 0
	r.line = line
}

// skipEmptyLines advances past empty lines and reports whether a row follows.
func (r *rowSplitter) skipEmptyLines() bool {
	for r.offset < len(r.text) {
		if !r.skipLineEnd() {
			return true
		}
	}
	return false
}

// skipLineEnd reports whether a line ending or the end of the block is at offset, and if so advances past it.
func (r *rowSplitter) skipLineEnd() bool {
	end := r.offset
	if end < len(r.text) && r.text[end] == '\r' {
		end++
	}
	if end < len(r.text) && r.text[end] != '\n' {
		return false
	}
	r.offset = min(end+1, len(r.text))
	r.line++
	return true
}

// findLineEnd returns the index of the next newline, or the length of the block.
func (r *rowSplitter) findLineEnd() int {
	length := bytes.IndexByte(r.text[r.offset:], '\n')
	if length < 0 {
		return len(r.text)
	}
	return r.offset + length
}

// splitRow returns the next row's cells, which are valid until the next call.
// After errInvalidQuote, reading resumes on the line after the error.
func (r *rowSplitter) splitRow() ([]string, error) {
	r.cells = r.cells[:0]
	r.unescapeBuffer = r.unescapeBuffer[:0]
	lineEnd := r.findLineEnd()
	for len(r.cells) < maxCells {
		remainingText := value.ViewAsString(r.text[r.offset:lineEnd])
		if remainingText != "" && (remainingText[0] <= ' ' || remainingText[0] >= utf8.RuneSelf) &&
			r.separator != '\t' {
			remainingText = strings.TrimLeftFunc(remainingText, unicode.IsSpace)
			r.offset = lineEnd - len(remainingText)
		}
		// A quote inside an unquoted cell is literal, as in 5" disk.
		if remainingText == "" || remainingText[0] != '"' {
			length := strings.IndexByte(remainingText, r.separator)
			if length < 0 {
				r.cells = append(r.cells, strings.TrimSuffix(remainingText, "\r"))
				r.offset = lineEnd
				r.skipLineEnd()
				return r.cells, nil
			}
			r.cells = append(r.cells, remainingText[:length])
			r.offset += length + 1
			continue
		}
		isClosed := r.appendQuotedCell(lineEnd)
		if r.offset > lineEnd {
			lineEnd = r.findLineEnd()
		}
		switch {
		case isClosed && r.skipLineEnd():
			return r.cells, nil
		case isClosed && r.text[r.offset] == r.separator:
			r.offset++
		default:
			r.offset = lineEnd
			r.skipLineEnd()
			return nil, errInvalidQuote
		}
	}
	return nil, errTooManyCells
}

// appendQuotedCell reads the quoted cell that starts at offset. lineEnd is the end offset of the current line.
func (r *rowSplitter) appendQuotedCell(lineEnd int) (isClosed bool) {
	r.offset++
	start := r.offset
	hasEscapes := false
	for {
		length := bytes.IndexByte(r.text[r.offset:], '"')
		if length < 0 {
			r.offset = len(r.text)
			return false
		}
		r.offset += length + 1
		if r.offset == len(r.text) || r.text[r.offset] != '"' {
			break
		}
		r.offset++
		hasEscapes = true
	}
	content := r.text[start : r.offset-1]
	if r.offset > lineEnd {
		r.line += int64(bytes.Count(content, newline))
		hasEscapes = true // The cell may contain CRLF line endings.
	}
	if hasEscapes {
		content = r.unescapeCell(content)
	}
	r.cells = append(r.cells, value.ViewAsString(content))
	return true
}

// unescapeCell replaces each doubled quote with one quote, and CRLF with LF.
func (r *rowSplitter) unescapeCell(content []byte) []byte {
	// Earlier cells still reference the previous buffer.
	if cap(r.unescapeBuffer)-len(r.unescapeBuffer) < len(content) {
		r.unescapeBuffer = make([]byte, 0, max(len(content), 2*min(cap(r.unescapeBuffer), blockSize)))
	}
	buffer := r.unescapeBuffer
	for i := 0; i < len(content); i++ {
		if content[i] == '"' || content[i] == '\r' && i+1 < len(content) && content[i+1] == '\n' {
			i++
		}
		buffer = append(buffer, content[i])
	}
	start := len(r.unescapeBuffer)
	r.unescapeBuffer = buffer
	return buffer[start:]
}

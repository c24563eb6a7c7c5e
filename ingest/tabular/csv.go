package tabular

import (
	"bytes"
	"encoding/csv"
	"errors"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

// headerSearchBytes is the size of the file prefix that is searched for the header.
const headerSearchBytes = 64 << 10

type csvDialect struct {
	*header
	separator byte
}

// newHeaderReader returns a CSV reader that accepts malformed quoting, since title lines can precede the header.
func newHeaderReader(text []byte, separator byte) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma = rune(separator)
	reader.FieldsPerRecord = -1
	reader.LazyQuotes = true
	reader.TrimLeadingSpace = separator != '\t' // Trimming would consume the tab that delimits an empty cell.
	return reader
}

func openCSV(file *File, isKnownColumn func(string) bool, locale *value.Locale) (*Table, error) {
	var bestDialect *csvDialect
	var bestScore, dataOffset int
	sample := file.Head[:min(len(file.Head), headerSearchBytes)]
	for _, separator := range []byte(",;\t|") {
		if separator != ',' && bytes.IndexByte(sample, separator) < 0 {
			continue
		}
		reader := newHeaderReader(sample, separator)
		for range headerSearchRows {
			row, err := reader.Read()
			if err != nil {
				break
			}
			if score := scoreHeaderRow(row, isKnownColumn); score > bestScore {
				bestDialect = &csvDialect{header: newHeader(row), separator: separator}
				bestScore = score
				dataOffset = int(reader.InputOffset())
			}
		}
	}
	if bestDialect == nil {
		return nil, usererror.Newf(
			"the input has no header row: add one, such as timestamp,model,input_tokens,output_tokens",
		)
	}
	locale.UsesSemicolons = bestDialect.separator == ';'
	splitter := &blockSplitter{
		pendingBytes:   file.Head[dataOffset:],
		reader:         file.tail,
		line:           1 + int64(bytes.Count(file.Head[:dataOffset], newline)),
		findRecordsEnd: bestDialect.findLastRowEnd,
	}
	table := &Table{
		Container: "csv",
		Header:    bestDialect.names,
		header:    bestDialect.header,
		splitter:  splitter,
		ReadBatch: func(scratch *Scratch) (Batch, error) {
			block, line, isLastBlock, err := splitter.readBlock(scratch)
			return func(visitor Visitor) error {
				return bestDialect.visitBlock(scratch, block, line, isLastBlock, visitor)
			}, err
		},
	}
	if bestDialect.separator == '\t' {
		table.Container = "tsv"
	}
	return table, nil
}

// findLastRowEnd returns the end offset of the last complete row in block. It skips quoted cells, since a newline
// inside one does not end a row.
func (d *csvDialect) findLastRowEnd(block []byte) (end int) {
	for offset := 0; ; {
		quoteIndex := bytes.IndexByte(block[offset:], '"')
		if quoteIndex < 0 {
			quoteIndex = len(block) - offset
		}
		if i := bytes.LastIndexByte(block[offset:offset+quoteIndex], '\n'); i >= 0 {
			end = offset + i + 1
		}
		offset += quoteIndex + 1
		if offset >= len(block) {
			return end
		}
		// Only a quote at the start of a cell begins a quoted cell.
		precedingText := bytes.TrimRight(block[:offset-1], " ")
		lastIndex := len(precedingText) - 1
		if lastIndex >= 0 && precedingText[lastIndex] != d.separator &&
			precedingText[lastIndex] != '\n' {
			continue
		}
		for isClosed := false; !isClosed; {
			nextQuoteIndex := bytes.IndexByte(block[offset:], '"')
			offset += nextQuoteIndex + 1
			if nextQuoteIndex < 0 || offset == len(block) {
				return end
			}
			isClosed = block[offset] != '"'
			if !isClosed {
				offset++
			}
		}
	}
}

func (d *csvDialect) visitBlock(
	scratch *Scratch,
	block []byte,
	firstLine int64,
	isLastBlock bool,
	visitor Visitor,
) error {
	splitter := &scratch.splitter
	splitter.reset(block, d.separator, firstLine)
	for splitter.skipEmptyLines() {
		line := splitter.line
		rowOffset := splitter.offset
		cells, err := splitter.splitRow()
		text := block[rowOffset:splitter.offset]
		isAtEOF := isLastBlock && splitter.offset == len(block)
		switch {
		case errors.Is(err, errTooManyCells):
			err = usererror.Newf(
				"line %d: the row has more than the limit of %d cells: write one request per row",
				line,
				maxCells,
			)
		case err != nil && isAtEOF && bytes.Count(text, []byte{'"'})%2 == 1:
			err = newTruncatedFileError(line, "within a quoted cell, or the cell's quote is never closed")
		case err != nil && bytes.Count(bytes.TrimSpace(text), newline) > 0:
			// The unclosed quote may have consumed multiple rows that the rejection count would miss, so fail the
			// file.
			err = usererror.Newf(
				"line %d: a cell's quote is not closed: close it, and double any quote within the cell",
				line,
			)
		case err != nil:
			err = visitor.RejectRow(line, "has text after a closing quote: double any quote within a quoted cell")
		case isAtEOF && !d.allowShortRows && len(cells) < len(d.names) && text[len(text)-1] != '\n' && isNonBlank(cells[0]) && !d.isNonDataRow(cells, 0):
			err = newTruncatedFileError(line, "within its last row")
		default:
			err = d.visitRow(scratch, line, cells, visitor)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package tabular

import (
	"bytes"
	"fmt"
	"io"
	"os"
)

// maxLookaheadBytes limits the size of the temporary file for an input with few, long lines.
const maxLookaheadBytes = 1 << 30

// HasMoreLines reports whether more than limit lines follow t's header, much faster than parsing them. It returns
// false if the count is unknown, as for a workbook or a JSON array. Call it at most once, before ReadBatch.
func (t *Table) HasMoreLines(limit int64, tempDirectory string) (bool, error) {
	if t.splitter == nil || t.splitter.reader == nil {
		return t.rowCount > limit, nil
	}
	spoolFile, err := os.CreateTemp(tempDirectory, "spool-")
	if err != nil {
		return false, fmt.Errorf("spool lines: %w", err)
	}
	t.releaseResources = func() {
		spoolFile.Close()
		os.Remove(spoolFile.Name())
	}
	lineCount := int64(bytes.Count(t.splitter.pendingBytes, newline))
	buffer := make([]byte, blockSize)
	var spooledBytes int64
	for lineCount <= limit && spooledBytes < maxLookaheadBytes {
		readCount, isEOF, err := fillBuffer(t.splitter.reader, buffer)
		if err != nil {
			return false, err
		}
		if _, err := spoolFile.Write(buffer[:readCount]); err != nil {
			return false, fmt.Errorf("spool lines: %w", err)
		}
		spooledBytes += int64(readCount)
		lineCount += int64(bytes.Count(buffer[:readCount], newline))
		if isEOF {
			t.splitter.reader = bytes.NewReader(nil)
			break
		}
	}
	t.splitter.reader = io.MultiReader(io.NewSectionReader(spoolFile, 0, spooledBytes), t.splitter.reader)
	return lineCount > limit, nil
}

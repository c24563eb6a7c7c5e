// Package tabular extracts archives and reads every container format as rows.
package tabular

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

const (
	// blockSize is the number of bytes that a worker reads at a time, and the size of the prefix used for format
	// detection.
	blockSize = 1 << 20
	// maxRecordBytes limits the size of one line, row or JSON value.
	maxRecordBytes = 64 << 20
)

// Visitor receives the rows of a batch. A row is valid only during the call.
type Visitor interface {
	VisitRow(line int64, row value.Object) error
	// RejectRow is called for a row that cannot be split into values.
	RejectRow(line int64, reason string) error
	// SkipRow is called for a non-data row, such as a total.
	SkipRow()
}

// Batch passes a group of rows to a Visitor. Batches of one Table can run concurrently.
type Batch func(Visitor) error

// Table is an open file of rows.
type Table struct {
	// Container is csv, tsv, xlsx, parquet, json, jsonl or sse.
	Container string
	// Header is nil for containers in which each row has its own keys.
	Header []string
	Notes  []string
	// ReadBatch returns the next batch, or io.EOF. Calls must not be concurrent, and the batch owns the Scratch until
	// it returns.
	ReadBatch func(scratch *Scratch) (Batch, error)

	header           *header
	releaseResources func()
	// splitter is set for line-based text, and rowCount for a container whose metadata has a row count.
	splitter *blockSplitter
	rowCount int64
}

// AllowShortRows accepts rows that omit trailing cells, which is common in hand-written files. In a log, a short row
// indicates corruption.
func (t *Table) AllowShortRows() {
	if t.header != nil {
		t.header.allowShortRows = true
	}
}

// Close releases the table's resources.
func (t *Table) Close() {
	if t.releaseResources != nil {
		t.releaseResources()
	}
}

// Scratch contains one goroutine's reusable buffers.
type Scratch struct {
	buffer   []byte
	members  []value.Member
	arena    value.Arena
	splitter rowSplitter
}

var scratchPool = sync.Pool{New: func() any { return new(Scratch) }}

// NewScratch returns a pooled Scratch. Call Release after use.
func NewScratch() *Scratch { return scratchPool.Get().(*Scratch) }

// Release returns s to the pool, unless its buffer has grown beyond 4 blocks.
func (s *Scratch) Release() {
	s.splitter.text = nil
	if cap(s.buffer) <= 4*blockSize {
		scratchPool.Put(s)
	}
}

// VisitRows runs every batch of t sequentially.
func (t *Table) VisitRows(visitor Visitor) error {
	scratch := NewScratch()
	defer scratch.Release()
	for {
		batch, err := t.ReadBatch(scratch)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = batch(visitor)
		}
		if err != nil {
			return err
		}
	}
}

// OpenTable opens f as rows. isKnownColumn distinguishes the header from preceding title rows. locale is updated with
// the container's number and date conventions.
func (f *File) OpenTable(isKnownColumn func(name string) bool, locale *value.Locale) (*Table, error) {
	switch {
	case f.binaryFormat == "parquet":
		return openParquet(f)
	case f.binaryFormat == "xlsx":
		return openWorkbook(f, isKnownColumn, locale)
	case bytes.IndexByte(f.Head[:min(len(f.Head), 64)], 0) >= 0, bytes.HasPrefix(f.Head, []byte("%PDF")):
		return nil, usererror.Newf(
			"the input is not CSV, TSV, XLSX, JSON, JSON Lines or Parquet: export it in one of these formats",
		)
	}
	text := bytes.TrimLeft(f.Head, " \t\r\n")
	switch {
	case len(text) == 0 && f.tail == nil:
		return nil, usererror.Newf("the file is empty")
	case bytes.HasPrefix(text, []byte("data:")), bytes.HasPrefix(text, []byte("event:")):
		return openJSONLines(f, "sse"), nil
	case isJSONLines(text, f.tail == nil):
		return openJSONLines(f, "jsonl"), nil
	case isJSON(text):
		return openJSONDocument(f), nil
	}
	return openCSV(f, isKnownColumn, locale)
}

func newTruncatedFileError(line int64, location string) error {
	return usererror.Newf("line %d: the file is cut off %s: download or export it again", line, location)
}

func newRecordTooLargeError(line int64) error {
	return usererror.Newf(
		"line %d: one record is larger than the limit of %d MiB: write one request per line",
		line,
		maxRecordBytes>>20,
	)
}

// blockSplitter splits text into blocks of complete records.
type blockSplitter struct {
	pendingBytes  []byte
	pendingBuffer []byte // The backing array of pendingBytes after File.Head is consumed.
	reader        io.Reader
	line          int64 // The first line number of the next block.
	// findRecordsEnd returns the length of the complete records at the start of a block.
	findRecordsEnd func([]byte) int
	// err is retained so that other workers stop without each filling a buffer first.
	err error
}

// readBlock returns the next block and its first line number. Only the last block can end inside a record.
func (b *blockSplitter) readBlock(scratch *Scratch) (block []byte, line int64, isLastBlock bool, err error) {
	block = b.pendingBytes
	line = b.line
	for b.reader != nil {
		if len(block) > maxRecordBytes {
			b.err = newRecordTooLargeError(line)
		}
		if b.err != nil {
			return nil, 0, false, b.err
		}
		size := min(max(blockSize, 2*len(block)), maxRecordBytes+1)
		scratch.buffer = reserveBytes(scratch.buffer[:0], size)
		copiedCount := copy(scratch.buffer[:size], block)
		readCount, isEOF, err := fillBuffer(b.reader, scratch.buffer[copiedCount:size])
		block = scratch.buffer[:copiedCount+readCount]
		if err != nil {
			return nil, 0, false, err
		}
		if isEOF {
			b.reader = nil
		} else if end := b.findRecordsEnd(block); end > 0 {
			b.pendingBuffer = append(b.pendingBuffer[:0], block[end:]...)
			b.pendingBytes = b.pendingBuffer
			b.line += int64(bytes.Count(block[:end], newline))
			return block[:end], line, false, nil
		}
	}
	b.pendingBytes = nil
	if len(block) == 0 {
		return nil, 0, false, io.EOF
	}
	return block, line, true, nil
}

// reserveBytes returns buffer with a capacity of at least size. Above 4 blocks it reserves capacity for the largest
// record in one step: unwritten pages use no physical memory, whereas each replaced buffer would until it is garbage
// collected.
func reserveBytes(buffer []byte, size int) []byte {
	if size <= cap(buffer) {
		return buffer
	}
	if size > 4*blockSize {
		size = max(size, maxRecordBytes+2*blockSize)
	}
	return append(make([]byte, 0, size), buffer...)
}

var newline = []byte{'\n'}

// fillBuffer is like io.ReadFull, but distinguishes an io.ErrUnexpectedEOF returned by r from a normal EOF.
func fillBuffer(r io.Reader, buffer []byte) (n int, isEOF bool, err error) {
	for n < len(buffer) && err == nil {
		var readCount int
		readCount, err = r.Read(buffer[n:])
		n += readCount
	}
	if errors.Is(err, io.EOF) {
		return n, true, nil
	}
	return n, false, err
}

// runWithRecovery calls read and converts its error or panic to a corrupt-file error. Binary format libraries can
// panic on corrupt input.
func runWithRecovery(format string, read func() error) (err error) {
	defer func() {
		if recover() != nil {
			err = newCorruptFileError(format, nil)
		}
	}()
	if err := read(); err != nil {
		return newCorruptFileError(format, err)
	}
	return nil
}

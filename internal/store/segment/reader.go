package segment

import (
	"fmt"
	"math"
	"os"
	"sync"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

const (
	// seekThresholdRows is the approximate gap above which seeking is cheaper than sequential reading.
	seekThresholdRows = 32 << 10
	// decodeBatchRows is the number of rows decoded per column at a time.
	decodeBatchRows = 8 << 10
	nullNumber      = math.MinInt64
)

// recordReader assembles records from selected columns of a file.
type recordReader struct {
	// fields are the fields being read, and columnIndexes their positions in the schema.
	fields        []usage.Field
	columnIndexes []int
	columns       [usage.FieldCount]ColumnReader
}

var recordReaderPool = sync.Pool{New: func() any { return new(recordReader) }}

// ReadRecords calls visit for each of selectedRows in the file at path, in order. The record contains only fields, and
// is valid only during the call.
func ReadRecords(
	path string,
	fields usage.FieldSet,
	selectedRows RowSet,
	visit func(row uint32, record *usage.Record) error,
) error {
	input, err := os.Open(path)
	if err != nil {
		return err
	}
	defer input.Close()
	info, err := input.Stat()
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(input, info.Size(), parquet.ReadBufferSize(64<<10))
	if err != nil {
		return fmt.Errorf("open %s: %w", path, err)
	}
	reader := recordReaderPool.Get().(*recordReader)
	defer recordReaderPool.Put(reader)
	reader.fields = reader.fields[:0]
	reader.columnIndexes = reader.columnIndexes[:0]
	for i, leaf := range file.Schema().Fields() {
		field, isKnown := usage.FindFieldByName(leaf.Name())
		if !isKnown {
			return fmt.Errorf("%s has the unknown column %q", path, leaf.Name())
		}
		if fields.HasField(field) {
			reader.fields = append(reader.fields, field)
			reader.columnIndexes = append(reader.columnIndexes, i)
		}
	}
	var firstRow uint32
	for _, rowGroup := range file.RowGroups() {
		if err := reader.readRowGroup(rowGroup, firstRow, selectedRows, visit); err != nil {
			return fmt.Errorf("read %s: %w", path, err)
		}
		firstRow += uint32(rowGroup.NumRows())
	}
	return nil
}

func (r *recordReader) readRowGroup(
	rowGroup parquet.RowGroup,
	firstRow uint32,
	selectedRows RowSet,
	visit func(uint32, *usage.Record) error,
) error {
	defer r.closeColumns()
	var record usage.Record
	endRow := firstRow + uint32(rowGroup.NumRows())
	// The columns hold the rows [batchStart, batchEnd).
	var batchStart, batchEnd uint32
	for row, found := selectedRows.FindNextRow(firstRow); found && row < endRow; row, found = selectedRows.FindNextRow(row + 1) {
		if batchEnd == 0 || row > batchEnd+seekThresholdRows {
			if err := r.seekToRow(rowGroup, row-firstRow); err != nil {
				return err
			}
			batchEnd = row
		}
		for row >= batchEnd {
			batchStart = batchEnd
			batchEnd = min(batchStart+decodeBatchRows, endRow)
			if err := r.decodeRows(int(batchEnd - batchStart)); err != nil {
				return err
			}
		}
		r.fillRecord(&record, int(row-batchStart))
		if err := visit(row, &record); err != nil {
			return err
		}
	}
	return nil
}

func (r *recordReader) seekToRow(rowGroup parquet.RowGroup, row uint32) error {
	r.closeColumns()
	chunks := rowGroup.ColumnChunks()
	for i, field := range r.fields {
		if err := r.columns[field].OpenChunkAt(chunks[r.columnIndexes[i]], nullNumber, int64(row)); err != nil {
			return err
		}
	}
	return nil
}

func (r *recordReader) decodeRows(rowCount int) error {
	for _, field := range r.fields {
		if err := r.columns[field].ReadNextRows(rowCount); err != nil {
			return err
		}
	}
	return nil
}

func (r *recordReader) closeColumns() {
	for _, field := range r.fields {
		r.columns[field].Close()
	}
}

func (r *recordReader) fillRecord(record *usage.Record, rowIndex int) {
	record.Reset()
	for _, field := range r.fields {
		column := &r.columns[field]
		switch value := column.Values[rowIndex]; {
		case value == column.nullValue:
		case !column.hasStrings:
			record.SetInt(field, value)
		case field.GetKind() == usage.KindText:
			record.SetText(field, column.Strings[value-1])
		default:
			record.SetDecimal(field, money.NewFromBytes([16]byte([]byte(column.Strings[value-1]))))
		}
	}
}

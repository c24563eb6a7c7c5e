// Package segment writes and reads usage records as Parquet.
package segment

import (
	"io"
	"reflect"
	"unsafe"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/compress/zstd"

	"tokenmargin/internal/usage"
)

// RequiredFields are the columns that every file has.
const RequiredFields usage.FieldSet = 1<<usage.CoreFieldCount - 1 | 1<<usage.Timestamp | 1<<usage.Model

// maxStagedRows is small enough for the staged rows to fit in the CPU cache.
const maxStagedRows = 64

var codec = &zstd.Codec{Level: zstd.SpeedFastest}

// Writer writes records to one Parquet file with a fixed set of columns.
type Writer struct {
	file *parquet.GenericWriter[parquetRow]
	// The file's columns, grouped by their Go type in parquetRow.
	numberColumns, textColumns, nullableColumns []columnLayout

	stagedRows       []parquetRow
	textBuffer       []byte
	nullableValues   []nullableValue
	bufferedRowCount int
}

type columnLayout struct {
	field  usage.Field
	offset uintptr
}

// nullableValue is the backing storage for a pointer field of parquetRow.
type nullableValue struct {
	number  int64
	flag    bool
	decimal [16]byte
}

// NewWriter returns a writer for a file with the columns in fields and RequiredFields. Other columns are omitted to
// save encoding time. So are page bounds for text columns, which are unsorted and would not speed up any query.
func NewWriter(output io.Writer, fields usage.FieldSet) *Writer {
	writer := &Writer{stagedRows: make([]parquetRow, 0, maxStagedRows)}
	options := []parquet.WriterOption{
		parquet.Compression(codec),
		parquet.DataPageVersion(1),
		parquet.PageBufferSize(128 << 10),
		parquet.WriteBufferSize(0),
		parquet.DataPageStatistics(false),
	}
	for f := range usage.AllFields.IterateFields() {
		field := rowFields[f]
		switch layout := (columnLayout{field: f, offset: field.Offset}); {
		case !(fields | RequiredFields).HasField(f):
			options = append(options, &parquet.StructTagOption{
				ColumnPath: []string{field.Name},
				StructTag:  `parquet:"-"`,
			})
		case field.Type.Kind() == reflect.String:
			writer.textColumns = append(writer.textColumns, layout)
			options = append(options, parquet.SkipPageBounds(f.String()))
		case field.Type.Kind() == reflect.Pointer:
			writer.nullableColumns = append(writer.nullableColumns, layout)
		default:
			writer.numberColumns = append(writer.numberColumns, layout)
		}
	}
	writer.file = parquet.NewGenericWriter[parquetRow](output, options...)
	return writer
}

// AddRecord writes one record, dropping fields that have no column. It sets only the used fields, by offset, because a
// full parquetRow is several times larger.
func (w *Writer) AddRecord(record *usage.Record) error {
	w.stagedRows = w.stagedRows[:len(w.stagedRows)+1]
	rowPointer := unsafe.Pointer(&w.stagedRows[len(w.stagedRows)-1])
	for _, layout := range w.numberColumns {
		*(*int64)(unsafe.Add(rowPointer, layout.offset)) = record.GetInt(layout.field)
	}
	for _, layout := range w.textColumns {
		start := len(w.textBuffer)
		w.textBuffer = append(w.textBuffer, record.GetText(layout.field)...)
		*(*string)(unsafe.Add(rowPointer, layout.offset)) = unsafe.String(
			unsafe.SliceData(w.textBuffer[start:]),
			len(w.textBuffer)-start,
		)
	}
	for _, layout := range w.nullableColumns {
		w.setNullable(unsafe.Add(rowPointer, layout.offset), record, layout.field)
	}
	w.bufferedRowCount++
	if len(w.stagedRows) < maxStagedRows {
		return nil
	}
	return w.writeStagedRows()
}

func (w *Writer) setNullable(fieldPointer unsafe.Pointer, record *usage.Record, field usage.Field) {
	if !record.HasField(field) {
		*(*unsafe.Pointer)(fieldPointer) = nil
		return
	}
	w.nullableValues = append(w.nullableValues, nullableValue{})
	switch value := &w.nullableValues[len(w.nullableValues)-1]; field.GetKind() {
	case usage.KindDecimal:
		value.decimal, *(**[16]byte)(fieldPointer) = record.GetDecimal(field).ToBytes(), &value.decimal
	case usage.KindBool:
		value.flag, *(**bool)(fieldPointer) = record.GetInt(field) != 0, &value.flag
	default:
		value.number, *(**int64)(fieldPointer) = record.GetInt(field), &value.number
	}
}

func (w *Writer) writeStagedRows() error {
	_, err := w.file.Write(w.stagedRows)
	w.stagedRows = w.stagedRows[:0]
	w.textBuffer = w.textBuffer[:0]
	w.nullableValues = w.nullableValues[:0]
	return err
}

// GetBufferedRowCount returns the number of rows in the unflushed row group.
func (w *Writer) GetBufferedRowCount() int { return w.bufferedRowCount }

// Flush ends the current row group.
func (w *Writer) Flush() error {
	if err := w.writeStagedRows(); err != nil {
		return err
	}
	w.bufferedRowCount = 0
	return w.file.Flush()
}

// Close writes the file's footer.
func (w *Writer) Close() error {
	if err := w.Flush(); err != nil {
		return err
	}
	return w.file.Close()
}

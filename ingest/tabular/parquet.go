package tabular

import (
	"errors"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

const (
	// parquetChunkValues is the number of values decoded per column at a time.
	parquetChunkValues = 64
	// maxListItems limits the size of one list or map, which is serialized as JSON even if no field reads it.
	maxListItems = 4_000_000
)

func openParquet(f *File) (table *Table, err error) {
	var file *parquet.File
	err = runWithRecovery("Parquet", func() error {
		file, err = parquet.OpenFile(
			f.section,
			f.section.Size(),
			parquet.SkipPageIndex(true),
			parquet.SkipBloomFilters(true),
			parquet.ReadBufferSize(64<<10),
		)
		return err
	})
	if err != nil {
		return nil, err
	}
	table = &Table{Container: "parquet", rowCount: file.NumRows()}
	for _, column := range file.Root().Columns() {
		table.Header = append(table.Header, value.TruncateName(column.Name()))
	}
	nextGroupIndex := 0
	line := int64(1)
	table.ReadBatch = func(scratch *Scratch) (Batch, error) {
		if nextGroupIndex == len(file.RowGroups()) {
			return nil, io.EOF
		}
		groupIndex := nextGroupIndex
		firstLine := line
		nextGroupIndex++
		line += file.RowGroups()[groupIndex].NumRows()
		return func(visitor Visitor) error { return visitRowGroup(scratch, file, groupIndex, firstLine, visitor) }, nil
	}
	return table, nil
}

// parquetColumn is a top-level column of one row group.
type parquetColumn struct {
	name         string
	leafReader   *columnChunkReader
	nestedReader *nestedColumnReader // Set instead of leafReader for a struct, list or map.
}

func visitRowGroup(scratch *Scratch, file *parquet.File, groupIndex int, line int64, visitor Visitor) error {
	rowGroup := file.RowGroups()[groupIndex]
	var columns []parquetColumn
	var leafReaders []*columnChunkReader
	defer func() {
		for _, leafReader := range leafReaders {
			leafReader.close()
		}
	}()
	openLeaf := func(column *parquet.Column) *columnChunkReader {
		leafReader := &columnChunkReader{
			pages:        rowGroup.ColumnChunks()[column.Index()].Pages(),
			convertValue: newValueConverter(column.Type()),
		}
		leafReaders = append(leafReaders, leafReader)
		return leafReader
	}
	err := runWithRecovery("Parquet", func() error {
		chunks := file.Metadata().RowGroups[groupIndex].Columns
		for _, column := range file.Root().Columns() {
			switch {
			case !column.Leaf() || column.Repeated():
				columns = append(columns, parquetColumn{
					name:         value.TruncateName(column.Name()),
					nestedReader: newNestedColumnReader(column, openLeaf),
				})
			case chunks[column.Index()].MetaData.Statistics.NullCount < rowGroup.NumRows():
				// Skip columns that contain only nulls.
				columns = append(columns, parquetColumn{
					name:       value.TruncateName(column.Name()),
					leafReader: openLeaf(column),
				})
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, chunk := range file.Metadata().RowGroups[groupIndex].Columns {
		// Decoding a page allocates memory for all its values, which run-length encoding can store in a few bytes.
		if chunk.MetaData.NumValues/max(rowGroup.NumRows(), 1) > maxListItems {
			return newOversizedRowError(line)
		}
	}
	columnCount := len(columns)
	scratch.members = append(scratch.members[:0], make([]value.Member, columnCount*parquetChunkValues)...)
	for i := range scratch.members {
		scratch.members[i].Name = columns[i%columnCount].name
	}
	for remainingRows := rowGroup.NumRows(); remainingRows > 0; {
		rowCount := int(min(remainingRows, parquetChunkValues))
		err := runWithRecovery("Parquet", func() (err error) {
			rowCount, err = decodeRows(scratch, columns, line, rowCount)
			return err
		})
		if err != nil {
			return err
		}
		for i := range rowCount {
			scratch.arena.Reset()
			row := scratch.arena.NewObject(scratch.members[i*columnCount : (i+1)*columnCount])
			if err := visitor.VisitRow(line, row); err != nil {
				return err
			}
			line++
		}
		remainingRows -= int64(rowCount)
	}
	return nil
}

// decodeRows decodes up to rowCount rows, column by column. It stops at the first page boundary of a flat column,
// because the rows' text references the current page.
func decodeRows(scratch *Scratch, columns []parquetColumn, line int64, rowCount int) (int, error) {
	for _, column := range columns {
		if column.leafReader == nil {
			continue
		}
		if err := column.leafReader.fillValues(); err != nil {
			return 0, err
		}
		rowCount = min(rowCount, len(column.leafReader.values))
	}
	rowCount, err := decodeNestedColumns(scratch, columns, line, rowCount)
	if err != nil {
		return 0, err
	}
	members := scratch.members
	for columnIndex := range columns {
		column := &columns[columnIndex]
		if column.leafReader == nil {
			continue
		}
		values := column.leafReader.values[:rowCount]
		convertValue := column.leafReader.convertValue
		for i := range values {
			if member := &members[i*len(columns)+columnIndex]; values[i].IsNull() {
				member.Value = value.Value{}
			} else {
				member.Value = convertValue(&values[i])
			}
		}
		column.leafReader.values = column.leafReader.values[rowCount:]
	}
	return rowCount, nil
}

// decodeNestedColumns serializes the nested columns of up to maxRows rows as JSON. It stops after blockSize bytes, so
// at most one large row is in memory.
func decodeNestedColumns(scratch *Scratch, columns []parquetColumn, line int64, maxRows int) (rowCount int, err error) {
	if !slices.ContainsFunc(columns, func(column parquetColumn) bool { return column.nestedReader != nil }) {
		return maxRows, nil
	}
	scratch.buffer = scratch.buffer[:0]
	for ; rowCount < maxRows && len(scratch.buffer) < blockSize; rowCount++ {
		for columnIndex, column := range columns {
			if column.nestedReader == nil {
				continue
			}
			startOffset := len(scratch.buffer)
			scratch.buffer, err = column.nestedReader.appendField(scratch.buffer)
			if errors.Is(err, errRecordTooLarge) {
				// streamError prevents runWithRecovery from reporting a corrupt file.
				return 0, streamError{error: newOversizedRowError(line + int64(rowCount))}
			}
			if err != nil {
				return 0, err
			}
			jsonValue := value.Value{Text: value.ViewAsString(scratch.buffer[startOffset:]), Type: value.TypeJSON}
			if jsonValue.Text == "null" {
				jsonValue = value.Value{}
			}
			scratch.members[rowCount*len(columns)+columnIndex].Value = jsonValue
		}
	}
	return rowCount, nil
}

func newOversizedRowError(line int64) error {
	return usererror.Newf(
		"line %d: this row or a later one exceeds the limit of %d MiB, or of %d items in a list: export it without that column",
		line,
		maxRecordBytes>>20,
		maxListItems,
	)
}

// columnChunkReader reads the values of one column chunk.
type columnChunkReader struct {
	pages        parquet.Pages
	page         parquet.Page
	reader       parquet.ValueReader
	convertValue func(*parquet.Value) value.Value
	values       []parquet.Value // Decoded values that have not been consumed.
	buffer       [parquetChunkValues]parquet.Value
}

// fillValues decodes more values if l.values is empty. It returns io.EOF at the end of the chunk.
func (r *columnChunkReader) fillValues() error {
	for len(r.values) == 0 {
		if r.reader == nil {
			parquet.Release(r.page)
			r.page = nil
			page, err := r.pages.ReadPage()
			if err != nil {
				return err
			}
			r.page = page
			r.reader = page.Values()
		}
		n, err := r.reader.ReadValues(r.buffer[:])
		switch r.values = r.buffer[:n]; {
		case errors.Is(err, io.EOF):
			r.reader = nil
		case err != nil:
			return err
		case n == 0:
			return io.ErrNoProgress
		}
	}
	return nil
}

func (r *columnChunkReader) close() {
	parquet.Release(r.page)
	r.pages.Close()
}

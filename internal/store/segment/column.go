package segment

import (
	"slices"
	"sort"

	"github.com/parquet-go/parquet-go"
)

// ColumnReader decodes one column of a row group directly from Parquet pages, which is several times faster than
// reading individual values. It can be reopened, and reuses its buffers.
type ColumnReader struct {
	// Values holds one number per row of the current batch. For text and decimals it is a 1-based index into Strings,
	// so that each distinct value is parsed once, and 0 means null.
	Values  []int64
	Strings []string

	pages      parquet.Pages
	nullValue  int64
	hasStrings bool
	dictionary []int64
	// bufferedCount is the number of decoded values beyond len(Values).
	bufferedCount int
}

// OpenChunk starts reading chunk. Null numbers are decoded as nullValue.
func (c *ColumnReader) OpenChunk(chunk parquet.ColumnChunk, nullValue int64) {
	kind := chunk.Type().Kind()
	*c = ColumnReader{
		Values:     c.Values[:0],
		Strings:    c.Strings[:0],
		pages:      chunk.Pages(),
		nullValue:  nullValue,
		hasStrings: kind == parquet.ByteArray || kind == parquet.FixedLenByteArray,
	}
	if c.hasStrings {
		c.nullValue = 0
	}
}

// OpenChunkAt is like OpenChunk, but starts at row.
func (c *ColumnReader) OpenChunkAt(chunk parquet.ColumnChunk, nullValue, row int64) error {
	c.OpenChunk(chunk, nullValue)
	if row == 0 {
		return nil
	}
	offsetIndex, err := chunk.OffsetIndex()
	if err != nil {
		return err
	}
	// Pages are decoded whole, so seek to the start of the page that contains row.
	start := offsetIndex.FirstRowIndex(sort.Search(offsetIndex.NumPages(), func(page int) bool {
		return offsetIndex.FirstRowIndex(page) > row
	}) - 1)
	if err := c.pages.SeekToRow(start); err != nil {
		return err
	}
	return c.ReadNextRows(int(row - start))
}

// Close releases the page reader, if any. Values and Strings remain valid.
func (c *ColumnReader) Close() {
	if c.pages != nil {
		c.pages.Close()
		c.pages = nil
	}
}

// HasDictionary reports whether the column is dictionary-encoded, in which case indexes into Strings are stable across
// ReadNextRows calls.
func (c *ColumnReader) HasDictionary() bool { return c.dictionary != nil }

// ReadNextRows decodes the next rowCount rows, which must exist.
func (c *ColumnReader) ReadNextRows(rowCount int) error {
	c.Values = c.Values[:copy(c.Values[:c.bufferedCount], c.Values[len(c.Values):len(c.Values)+c.bufferedCount])]
	if c.hasStrings && !c.HasDictionary() {
		c.dropConsumedStrings()
	}
	for len(c.Values) < rowCount {
		page, err := c.pages.ReadPage()
		if err != nil {
			return err
		}
		start := len(c.Values)
		if dictionary := page.Dictionary(); dictionary == nil {
			c.Values = c.appendPlainValues(c.Values, page)
		} else {
			if c.dictionary == nil {
				c.dictionary = c.appendPlainValues([]int64{}, dictionary.Page())
			}
			indexes := page.Data()
			for _, dictionaryIndex := range indexes.Int32() {
				c.Values = append(c.Values, c.dictionary[dictionaryIndex])
			}
		}
		c.insertNulls(start, page.DefinitionLevels())
		parquet.Release(page)
	}
	c.Values, c.bufferedCount = c.Values[:rowCount], len(c.Values)-rowCount
	return nil
}

// dropConsumedStrings retains only the strings that the remaining values reference, which are the last in Strings.
func (c *ColumnReader) dropConsumedStrings() {
	droppedCount := int64(len(c.Strings))
	for _, value := range c.Values {
		if value != 0 {
			droppedCount--
		}
	}
	for i, value := range c.Values {
		c.Values[i] = max(0, value-droppedCount)
	}
	c.Strings = slices.Delete(c.Strings, 0, int(droppedCount))
}

// GetText returns the text of row, or the bytes of its decimal. It returns "" for null.
func (c *ColumnReader) GetText(row int) string {
	if len(c.Values) == 0 || c.Values[row] == 0 {
		return ""
	}
	return c.Strings[c.Values[row]-1]
}

// appendPlainValues appends the non-null values of page to values.
func (c *ColumnReader) appendPlainValues(values []int64, page parquet.Page) []int64 {
	appendString := func(text string) {
		c.Strings = append(c.Strings, text)
		values = append(values, int64(len(c.Strings)))
	}
	switch data := page.Data(); page.Type().Kind() {
	case parquet.Int64:
		return append(values, data.Int64()...)
	case parquet.Int32:
		for _, n := range data.Int32() {
			values = append(values, int64(n))
		}
	case parquet.Boolean:
		for i, bits := int64(0), data.Boolean(); i < page.NumValues()-page.NumNulls(); i++ {
			values = append(values, int64(bits[i/8]>>(i%8)&1))
		}
	case parquet.ByteArray:
		rawBytes, offsets := data.ByteArray()
		for i, pageText := 1, string(rawBytes); i < len(offsets); i++ {
			appendString(pageText[offsets[i-1]:offsets[i]])
		}
	default:
		rawBytes, size := data.FixedLenByteArray()
		for pageText := string(rawBytes); pageText != ""; pageText = pageText[size:] {
			appendString(pageText[:size])
		}
	}
	return values
}

// insertNulls moves the values from index start to their rows according to definitionLevels, and fills the other rows
// with nullValue.
func (c *ColumnReader) insertNulls(start int, definitionLevels []byte) {
	lastValueIndex := len(c.Values) - 1
	c.Values = append(c.Values, make([]int64, max(0, start+len(definitionLevels)-len(c.Values)))...)
	for row := len(c.Values) - 1; row > lastValueIndex; row-- {
		if definitionLevels[row-start] > 0 {
			c.Values[row] = c.Values[lastValueIndex]
			lastValueIndex--
		} else {
			c.Values[row] = c.nullValue
		}
	}
}

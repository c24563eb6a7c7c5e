package tabular

import (
	"encoding/json/jsontext"
	"errors"
	"io"
	"math"
	"math/big"
	"strconv"
	"time"
	"uuid"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/money"
)

const (
	microsPerDay    = 86_400_000_000
	julianDayOf1970 = 2_440_588
)

func getLogicalType(t parquet.Type) format.LogicalTypeValue {
	if logical := t.LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}

// newValueConverter returns a function that converts non-null Parquet values of the given type.
func newValueConverter(t parquet.Type) func(*parquet.Value) value.Value {
	switch logical := getLogicalType(t).(type) {
	case *format.TimestampType:
		return newTimestampConverter(logical)
	case *format.DateType:
		return newDateConverter()
	case *format.DecimalType:
		return func(parquetValue *parquet.Value) value.Value {
			return value.Value{Text: formatDecimal(parquetValue, logical.Scale), Type: value.TypeNumber}
		}
	case *format.UUIDType:
		return func(parquetValue *parquet.Value) value.Value {
			return value.FromString(uuid.UUID(parquetValue.ByteArray()).String())
		}
	}
	switch t.Kind() {
	case parquet.Boolean:
		return func(parquetValue *parquet.Value) value.Value {
			return value.FromString(strconv.FormatBool(parquetValue.Boolean()))
		}
	case parquet.Int32:
		return func(parquetValue *parquet.Value) value.Value { return value.FromInt(int64(parquetValue.Int32())) }
	case parquet.Int64:
		return func(parquetValue *parquet.Value) value.Value { return value.FromInt(parquetValue.Int64()) }
	case parquet.Int96: // The timestamp type of Spark and Hive.
		return func(parquetValue *parquet.Value) value.Value {
			int96 := parquetValue.Int96()
			nanos := int64(int96[1])<<32 | int64(int96[0])
			return value.Value{
				Int:  (int64(int96[2])-julianDayOf1970)*microsPerDay + nanos/1000,
				Type: value.TypeInstant,
			}
		}
	case parquet.Float:
		return func(parquetValue *parquet.Value) value.Value { return convertFloat(float64(parquetValue.Float()), 32) }
	case parquet.Double:
		return func(parquetValue *parquet.Value) value.Value { return convertFloat(parquetValue.Double(), 64) }
	}
	return func(parquetValue *parquet.Value) value.Value {
		return value.FromString(value.ViewAsString(parquetValue.ByteArray()))
	}
}

// newDateConverter returns a converter that formats dates as text, to distinguish them from midnight timestamps.
func newDateConverter() func(*parquet.Value) value.Value {
	var lastDay int32
	var lastText string // Cached, since consecutive rows usually have the same date.
	return func(parquetValue *parquet.Value) value.Value {
		if lastText == "" || parquetValue.Int32() != lastDay {
			lastDay = parquetValue.Int32()
			lastText = time.Unix(0, 0).UTC().AddDate(0, 0, int(lastDay)).Format(time.DateOnly)
		}
		return value.FromString(lastText)
	}
}

func newTimestampConverter(timestampType *format.TimestampType) func(*parquet.Value) value.Value {
	valueType := value.TypeLocalTime
	if timestampType.IsAdjustedToUTC {
		valueType = value.TypeInstant
	}
	switch timestampType.Unit.Value.(type) {
	case *format.MilliSeconds:
		return func(parquetValue *parquet.Value) value.Value {
			return value.Value{Int: parquetValue.Int64() * 1000, Type: valueType}
		}
	case *format.NanoSeconds:
		return func(parquetValue *parquet.Value) value.Value {
			return value.Value{Int: parquetValue.Int64() / 1000, Type: valueType}
		}
	}
	return func(parquetValue *parquet.Value) value.Value {
		return value.Value{Int: parquetValue.Int64(), Type: valueType}
	}
}

// convertFloat converts integral floats to integers and NaN to absent, because pandas stores nullable integers as
// floats.
func convertFloat(number float64, bitSize int) value.Value {
	switch {
	case math.IsNaN(number):
		return value.Value{}
	case math.IsInf(number, 0):
		return value.FromString("Infinity")
	case number == math.Trunc(number) && math.Abs(number) < 1<<62:
		return value.FromInt(int64(number))
	}
	return value.Value{Text: strconv.FormatFloat(number, 'f', -1, bitSize), Type: value.TypeNumber}
}

func formatDecimal(parquetValue *parquet.Value, scale int32) string {
	unscaled := new(big.Int)
	switch parquetValue.Kind() {
	case parquet.Int32:
		unscaled.SetInt64(int64(parquetValue.Int32()))
	case parquet.Int64:
		unscaled.SetInt64(parquetValue.Int64())
	default:
		rawBytes := parquetValue.ByteArray()
		if len(rawBytes) == 16 && scale == money.Decimals && rawBytes[0] == 0 {
			return money.NewFromBytes([16]byte(rawBytes)).String()
		}
		unscaled.SetBytes(rawBytes)
		if len(rawBytes) > 0 && rawBytes[0] >= 0x80 {
			unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(rawBytes))))
		}
	}
	scale = max(0, min(scale, 76))
	return new(big.Rat).SetFrac(unscaled, new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)).
		FloatString(int(scale))
}

// nestedColumnReader serializes a struct, list or map as JSON, so that nested values are handled the same way in every
// container.
type nestedColumnReader struct {
	column   *parquet.Column
	children []*nestedColumnReader
	// All descendant leaves. Any one of them has the node's definition and repetition levels.
	leafReaders []*columnChunkReader
	isMap       bool
	// isWrapper is true for groups that only wrap the elements of a list or map.
	isWrapper bool
}

func newNestedColumnReader(
	column *parquet.Column,
	openLeaf func(*parquet.Column) *columnChunkReader,
) *nestedColumnReader {
	reader := &nestedColumnReader{column: column}
	if column.Leaf() {
		reader.leafReaders = []*columnChunkReader{openLeaf(column)}
		return reader
	}
	for _, child := range column.Columns() {
		reader.children = append(reader.children, newNestedColumnReader(child, openLeaf))
		reader.leafReaders = append(reader.leafReaders, reader.children[len(reader.children)-1].leafReaders...)
	}
	if len(reader.children) == 1 && reader.children[0].column.Repeated() {
		repeatedGroup := reader.children[0]
		switch getLogicalType(column.Type()).(type) {
		case *format.MapType:
			reader.isWrapper = true
			repeatedGroup.isMap = len(repeatedGroup.children) == 2
		case *format.ListType:
			reader.isWrapper = true
			repeatedGroup.isWrapper = len(repeatedGroup.children) == 1
		}
	}
	return reader
}

// appendField appends the column's value in the current row as JSON, including all repetitions.
func (n *nestedColumnReader) appendField(buffer []byte) ([]byte, error) {
	firstLeaf := n.leafReaders[0]
	if err := firstLeaf.fillValues(); err != nil {
		return buffer, err
	}
	if firstLeaf.values[0].DefinitionLevel() < n.column.MaxDefinitionLevel() {
		for _, leafReader := range n.leafReaders {
			if err := leafReader.fillValues(); err != nil {
				return buffer, err
			}
			leafReader.values = leafReader.values[1:]
		}
		return append(buffer, "null"...), nil
	}
	if !n.column.Repeated() {
		return n.appendElement(buffer)
	}
	brackets := "[]"
	if n.isMap {
		brackets = "{}"
	}
	itemCount := 0
	for separator := brackets[0]; ; separator = ',' {
		itemCount++
		if itemCount > maxListItems || len(buffer) > maxRecordBytes {
			return buffer, errRecordTooLarge
		}
		if len(buffer) > 4*blockSize {
			buffer = reserveBytes(buffer, maxRecordBytes)
		}
		var err error
		buffer, err = n.appendElement(append(buffer, separator))
		if err != nil {
			return buffer, err
		}
		err = firstLeaf.fillValues()
		if err != nil && !errors.Is(err, io.EOF) {
			return buffer, err
		}
		if len(firstLeaf.values) == 0 || firstLeaf.values[0].RepetitionLevel() < n.column.MaxRepetitionLevel() {
			return append(buffer, brackets[1]), nil
		}
	}
}

func (n *nestedColumnReader) appendElement(buffer []byte) (_ []byte, err error) {
	switch {
	case n.column.Leaf():
		leafReader := n.leafReaders[0]
		cellValue := leafReader.convertValue(&leafReader.values[0])
		leafReader.values = leafReader.values[1:]
		return appendJSONValue(buffer, cellValue), nil
	case n.isWrapper:
		return n.children[0].appendField(buffer)
	case n.isMap:
		keyOffset := len(buffer)
		buffer, err = n.children[0].appendField(buffer)
		if err != nil {
			return buffer, err
		}
		if buffer[keyOffset] != '"' {
			buffer, _ = jsontext.AppendQuote(buffer[:keyOffset], string(buffer[keyOffset:]))
		}
		return n.children[1].appendField(append(buffer, ':'))
	}
	separator := byte('{')
	for _, child := range n.children {
		buffer, _ = jsontext.AppendQuote(append(buffer, separator), child.column.Name())
		buffer, err = child.appendField(append(buffer, ':'))
		if err != nil {
			return buffer, err
		}
		separator = ','
	}
	return append(buffer, '}'), nil
}

func appendJSONValue(buffer []byte, cellValue value.Value) []byte {
	switch cellValue.Type {
	case value.TypeAbsent:
		return append(buffer, "null"...)
	case value.TypeNumber:
		return append(buffer, cellValue.Text...)
	case value.TypeText:
		// The error is ignored because AppendQuote also replaces invalid UTF-8.
		buffer, _ = jsontext.AppendQuote(buffer, cellValue.Text)
		return buffer
	}
	return strconv.AppendInt(buffer, cellValue.Int, 10)
}

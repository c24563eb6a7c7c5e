package query

import (
	"bytes"
	"fmt"
	"sync"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store/segment"
	"tokenmargin/internal/usage"
)

// rollupTable is one row group of a rollup.
type rollupTable struct {
	rowCount int
	columns  []rollupColumn
}

type rollupColumn struct {
	name string
	segment.ColumnReader
}

var rollupTablePool = sync.Pool{New: func() any { return &rollupTable{} }}

// decodeRollup calls visit for each row group of content. The table is valid only during the call.
func decodeRollup(content []byte, visit func(*rollupTable)) error {
	file, err := parquet.OpenFile(
		bytes.NewReader(content),
		int64(len(content)),
		parquet.SkipPageIndex(true),
		parquet.SkipBloomFilters(true),
	)
	if err != nil {
		return fmt.Errorf("read a rollup: %w", err)
	}
	table := rollupTablePool.Get().(*rollupTable)
	defer rollupTablePool.Put(table)
	fields := file.Schema().Fields()
	table.columns = append(table.columns, make([]rollupColumn, max(0, len(fields)-len(table.columns)))...)[:len(fields)]
	for _, rowGroup := range file.RowGroups() {
		for i, chunk := range rowGroup.ColumnChunks() {
			column := &table.columns[i]
			column.name = fields[i].Name()
			column.OpenChunk(chunk, 0)
			err := column.ReadNextRows(int(rowGroup.NumRows()))
			column.Close()
			if err != nil {
				return fmt.Errorf("read a rollup's %s: %w", fields[i].Name(), err)
			}
		}
		table.rowCount = int(rowGroup.NumRows())
		visit(table)
	}
	return nil
}

// emitBuckets passes the rows to consumer as buckets, converting them in chunks that fit the CPU cache.
func (t *rollupTable) emitBuckets(consumer BucketConsumer) {
	setters := make([]columnSetter, len(t.columns))
	for i := range t.columns {
		setters[i] = t.columns[i].newSetter(consumer.GetSymbols())
	}
	buckets := make([]Bucket, min(t.rowCount, 64))
	for offset := 0; offset < t.rowCount; offset += len(buckets) {
		chunk := buckets[:min(t.rowCount-offset, len(buckets))]
		for i, setColumn := range setters {
			setColumn(chunk, t.columns[i].Values[offset:])
		}
		for i := range chunk {
			consumer.AddBucket(&chunk[i])
		}
	}
}

// columnSetter copies a column's values into one field of each bucket.
type columnSetter func([]Bucket, []int64)

func newColumnSetter(setValue func(*Bucket, int64)) columnSetter {
	return func(buckets []Bucket, values []int64) {
		for i := range buckets {
			setValue(&buckets[i], values[i])
		}
	}
}

func (c *rollupColumn) newSetter(symbols *SymbolTable) columnSetter {
	field, isField := usage.FindFieldByName(c.name)
	switch {
	case !isField:
		return newColumnSetter(numberSetterByColumn[c.name])
	case field.GetKind() == usage.KindText:
		symbolByIndex := make([]Symbol, 1, 1+len(c.Strings))
		getField := symbolAccessorByField[field]
		for i, text := range c.Strings {
			if i > 0 && text == c.Strings[i-1] {
				symbolByIndex = append(symbolByIndex, symbolByIndex[i])
			} else {
				symbolByIndex = append(symbolByIndex, symbols.InternText(text))
			}
		}
		return func(buckets []Bucket, values []int64) {
			for i := range buckets {
				*getField(&buckets[i]) = symbolByIndex[values[i]]
			}
		}
	case field.GetKind() == usage.KindDecimal:
		return newColumnSetter(func(bucket *Bucket, n int64) {
			var amount money.Amount
			if n > 0 {
				amount = money.NewFromBytes([16]byte([]byte(c.Strings[n-1])))
			}
			if field == usage.BilledCost {
				bucket.BilledCost = amount
			} else {
				bucket.EstimatedCost = amount
			}
		})
	}
	return func(buckets []Bucket, values []int64) {
		for i := range buckets {
			buckets[i].Counts[field] = values[i]
		}
	}
}

var symbolAccessorByField = [usage.FieldCount]func(*Bucket) *Symbol{
	usage.CustomerID:  func(bucket *Bucket) *Symbol { return &bucket.Customer },
	usage.UserID:      func(bucket *Bucket) *Symbol { return &bucket.User },
	usage.TeamID:      func(bucket *Bucket) *Symbol { return &bucket.Team },
	usage.APIKeyID:    func(bucket *Bucket) *Symbol { return &bucket.APIKey },
	usage.Provider:    func(bucket *Bucket) *Symbol { return &bucket.Dimensions.Provider },
	usage.Model:       func(bucket *Bucket) *Symbol { return &bucket.Dimensions.Model },
	usage.ServiceTier: func(bucket *Bucket) *Symbol { return &bucket.Dimensions.Tier },
	usage.Region:      func(bucket *Bucket) *Symbol { return &bucket.Dimensions.Region },
	usage.Feature:     func(bucket *Bucket) *Symbol { return &bucket.Dimensions.Feature },
	usage.Source:      func(bucket *Bucket) *Symbol { return &bucket.Dimensions.Source },
	usage.Tags:        func(bucket *Bucket) *Symbol { return &bucket.Tag },
}

var numberSetterByColumn = map[string]func(*Bucket, int64){
	"utc_day": func(bucket *Bucket, n int64) { bucket.Day = calendar.Day(n) },
	// The optional day column always follows utc_day.
	"day": func(bucket *Bucket, n int64) {
		bucket.Dimensions.DayShift = int8(int64(bucket.Day) - n)
		bucket.Day = calendar.Day(n)
	},
	"minute":             func(bucket *Bucket, n int64) { bucket.Dimensions.Minute = int16(n) },
	"prompt_size":        func(bucket *Bucket, n int64) { bucket.Dimensions.PromptSize = int32(min(n, 1<<31-1)) },
	"has_billed_cost":    func(bucket *Bucket, n int64) { bucket.Dimensions.HasBilledCost = n != 0 },
	"has_estimated_cost": func(bucket *Bucket, n int64) { bucket.Dimensions.HasEstimatedCost = n != 0 },
}

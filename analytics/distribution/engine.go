package distribution

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/duckdb/duckdb-go/v2/mapping"

	"tokenmargin/internal/money"
	"tokenmargin/sql"
)

// This file uses DuckDB's C API, because database/sql appends a decimal through a big.Int, which takes longer than
// the queries do.

// engineSettings allow no file or network access. Concurrent callers supply the parallelism.
var engineSettings = map[string]string{
	"autoinstall_known_extensions": "false",
	"autoload_known_extensions":    "false",
	"temp_directory":               "",
	"threads":                      "1",
}

// getDatabase returns the process's in-memory database. It holds only temporary tables, and starts on first use.
var getDatabase = sync.OnceValues(func() (database mapping.Database, err error) {
	var config mapping.Config
	mapping.CreateConfig(&config)
	defer mapping.DestroyConfig(&config)
	for name, value := range engineSettings {
		if mapping.SetConfig(config, name, value) == mapping.StateError {
			return database, fmt.Errorf("start DuckDB: invalid setting %s=%q", name, value)
		}
	}
	var message string
	if mapping.OpenExt("", &database, config, &message) == mapping.StateError {
		return database, fmt.Errorf("start DuckDB: %s", message)
	}
	return database, nil
})

// decimalValue is the memory layout of a DECIMAL(38,18) in a DuckDB vector.
type decimalValue struct {
	low  uint64
	high int64
}

// queryCosts loads costs into a temporary table named tableName, and returns the rows of query. Every column of query
// must be a DECIMAL(38,18) that is not null.
func queryCosts(ctx context.Context, tableName string, costs []Costs, query string) ([][]money.Amount, error) {
	database, err := getDatabase()
	if err = errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	var connection mapping.Connection
	if mapping.Connect(database, &connection) == mapping.StateError {
		return nil, errors.New("connect to DuckDB")
	}
	defer mapping.Disconnect(&connection)
	if _, err := readRows(connection, sql.RenderQuery("cost_table", tableName)); err != nil {
		return nil, err
	}
	if err := appendCosts(connection, tableName, costs); err != nil {
		return nil, err
	}
	interrupted := make(chan struct{})
	stopInterrupt := context.AfterFunc(ctx, func() {
		mapping.Interrupt(connection)
		close(interrupted)
	})
	rows, err := readRows(connection, query)
	if !stopInterrupt() {
		<-interrupted // The connection must outlive the call to Interrupt.
		return nil, ctx.Err()
	}
	return rows, err
}

func appendCosts(connection mapping.Connection, tableName string, costs []Costs) error {
	var appender mapping.Appender
	defer mapping.AppenderDestroy(&appender)
	getError := func() error { return fmt.Errorf("load %s: %s", tableName, mapping.AppenderError(appender)) }
	if mapping.AppenderCreate(connection, "", tableName, &appender) == mapping.StateError {
		return getError()
	}
	segmentType := mapping.CreateLogicalType(mapping.TypeUTinyInt)
	defer mapping.DestroyLogicalType(&segmentType)
	costType := mapping.CreateDecimalType(38, money.Decimals)
	defer mapping.DestroyLogicalType(&costType)
	doubleType := mapping.CreateLogicalType(mapping.TypeDouble)
	defer mapping.DestroyLogicalType(&doubleType)
	chunk := mapping.CreateDataChunk([]mapping.LogicalType{segmentType, costType, doubleType})
	defer mapping.DestroyDataChunk(&chunk)
	for _, part := range costs {
		for segment, amounts := range part {
			for batch := range slices.Chunk(amounts, int(mapping.VectorSize())) {
				mapping.DataChunkReset(chunk)
				segmentColumn := getColumn[Segment](chunk, 0, len(batch))
				costColumn := getColumn[decimalValue](chunk, 1, len(batch))
				approximateColumn := getColumn[float64](chunk, 2, len(batch))
				for i, amount := range batch {
					segmentColumn[i] = Segment(segment)
					costColumn[i].high, costColumn[i].low = amount.ToWords()
					approximateColumn[i] = amount.ToFloat64()
				}
				mapping.DataChunkSetSize(chunk, mapping.IdxT(len(batch)))
				if mapping.AppendDataChunk(appender, chunk) == mapping.StateError {
					return getError()
				}
			}
		}
	}
	if mapping.AppenderClose(appender) == mapping.StateError {
		return getError()
	}
	return nil
}

// getColumn returns the values of a column of chunk, in DuckDB's memory.
func getColumn[T any](chunk mapping.DataChunk, columnIndex, rowCount int) []T {
	data := mapping.VectorGetData(mapping.DataChunkGetVector(chunk, mapping.IdxT(columnIndex)))
	return unsafe.Slice((*T)(data), rowCount)
}

func readRows(connection mapping.Connection, query string) (rows [][]money.Amount, err error) {
	var result mapping.Result
	defer mapping.DestroyResult(&result)
	if mapping.Query(connection, query, &result) == mapping.StateError {
		return nil, fmt.Errorf("query costs: %s", mapping.ResultError(&result))
	}
	for {
		chunk := mapping.FetchChunk(result)
		if chunk.Ptr == nil {
			return rows, nil
		}
		chunkRows := make([][]money.Amount, mapping.DataChunkGetSize(chunk))
		for columnIndex := range int(mapping.ColumnCount(&result)) {
			for i, value := range getColumn[decimalValue](chunk, columnIndex, len(chunkRows)) {
				chunkRows[i] = append(chunkRows[i], money.NewFromWords(value.high, value.low))
			}
		}
		mapping.DestroyDataChunk(&chunk)
		rows = append(rows, chunkRows...)
	}
}

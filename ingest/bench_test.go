package ingest_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"testing"

	"tokenmargin/ingest"
)

const flatRecordsQuery = `select 'req_' || md5(i::text)[:24] as id, strftime(timestamp '2026-03-01' + to_milliseconds(i * 1234), '%Y-%m-%dT%H:%M:%S.%gZ') as timestamp,
	'cus_' || hash(i) % 50000 as customer_id, 'anthropic' as provider, 'claude-sonnet-4-5' as model, 'chat' as feature, 'c' || i // 5 as conversation_id,
	i % 3000 as uncached_input_tokens, i % 20000 as cache_read_tokens, i % 500 as cache_write_tokens, i % 900 as output_tokens`

const responseRecordsQuery = `select 'msg_' || md5(i::text)[:24] as id, '2026-03-01T10:00:00Z' as timestamp, 'cus_' || i % 50000 as customer_id, 'message' as type,
	'claude-sonnet-4-5' as model, {input_tokens: i % 3000, cache_read_input_tokens: i % 20000, cache_creation_input_tokens: 0, output_tokens: i % 900} as usage`

// Run with -cpu 1, so that ns/record is CPU time.
func BenchmarkReadUsage(b *testing.B) {
	for _, benchmarkCase := range []struct {
		name, query, options string
		rowCount             int
	}{
		{name: "jsonl", query: flatRecordsQuery, options: "format json", rowCount: 100_000},
		{name: "array", query: flatRecordsQuery, options: "format json, array true", rowCount: 100_000},
		{name: "csv", query: flatRecordsQuery, options: "format csv", rowCount: 100_000},
		{
			name:     "parquet",
			query:    "select * replace (timestamp::timestamp as timestamp) from (" + flatRecordsQuery + " from range(100000) t(i)) --",
			options:  "format parquet, compression zstd",
			rowCount: 100_000,
		},
		{name: "responses", query: responseRecordsQuery, options: "format json", rowCount: 100_000},
		{name: "one", query: flatRecordsQuery, options: "format json", rowCount: 1},
		{name: "thousand", query: flatRecordsQuery, options: "format json", rowCount: 1000},
	} {
		b.Run(benchmarkCase.name, func(b *testing.B) {
			text, err := os.ReadFile(
				writeWithDuckDB(
					b,
					fmt.Sprintf("%s from range(%d) t(i)\n", benchmarkCase.query, benchmarkCase.rowCount),
					benchmarkCase.options,
				),
			)
			requireNoError(b, err)
			sink := new(countingSink)
			b.ReportAllocs()
			for b.Loop() {
				requireNoError(
					b,
					ingest.VisitInputs(
						context.Background(),
						"",
						bytes.NewReader(text),
						ingest.Options{Kind: ingest.KindUsage},
						sink.consumeInput,
					),
				)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(sink.recordCount.Load()), "ns/record")
		})
	}
}

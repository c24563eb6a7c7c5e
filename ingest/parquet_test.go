package ingest_test

import (
	"bytes"
	"database/sql"
	"os"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/duckdb/duckdb-go/v2"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/deprecated"

	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// writeWithDuckDB writes the result of query to a file and returns its path. DuckDB shares no code with the reader
// under test.
func writeWithDuckDB(t testing.TB, query, options string) string {
	db, err := sql.Open("duckdb", "")
	requireNoError(t, err)
	defer db.Close()
	path := filepath.Join(t.TempDir(), "out")
	_, err = db.Exec("copy (" + query + ") to '" + path + "' (" + options + ")")
	requireNoError(t, err)
	return path
}

func importFile(t *testing.T, path string, options ingest.Options) importOutcome {
	file, err := os.Open(path)
	requireNoError(t, err)
	defer file.Close()
	return importReader(t, file, options)
}

func TestParquetColumnTypesAreConverted(t *testing.T) {
	for query, expected := range map[string]string{
		`select 'm' as model, timestamp_ns '2026-11-03 10:00:00.000000999' as timestamp, 5.0::double as input_tokens, 'nan'::double as output_tokens,
			0.1::double as billed_cost, 0.25::decimal(9,4) as estimated_cost, true as task_passed`: "in=5 @ task_passed=1 billed_cost=0.1 estimated_cost=0.25 model=m",
		`select 'm' as model, timestamptz '2026-11-03 12:00:00+02' as timestamp, 7::hugeint as input_tokens, 2::utinyint as output_tokens, 1.5::decimal(30,10) as billed_cost,
			'00000000-0000-0000-0000-00000000002a'::uuid as id`: "in=7 out=2 @ billed_cost=1.5 id=00000000-0000-0000-0000-00000000002a model=m",
		`select 'm' as model, date '2026-11-03' as day, 1 as input_tokens, map {'b': 'x', 'a': 'y'} as tags`: `in=1 at=2026-11-03T00:00:00Z model=m tags={"a":"y","b":"x"}`,
		`select * from (values
			('m', {promptTokenCount: 9, promptTokensDetails: [{modality: 'TEXT', tokenCount: 5}, {modality: 'AUDIO', tokenCount: 4}]}),
			('m', {promptTokenCount: 3, promptTokensDetails: []}),
			('m', {promptTokenCount: 2, promptTokensDetails: [null, {modality: 'IMAGE', tokenCount: 1}]})) t(modelVersion, usageMetadata)`: `in=9 input_audio=4 @ model=m source=gemini
			in=3 @ model=m source=gemini
			in=2 input_image=1 @ model=m source=gemini`,
	} {
		assertRecords(
			t,
			importFile(t, writeWithDuckDB(t, query, "format parquet"), defaultTimestampOptions).requireAccepted(t),
			expandExpectedLines(expected)...)
	}
}

func TestParquetInt96TimestampIsConverted(t *testing.T) {
	type int96Row struct {
		Timestamp deprecated.Int96
		Model     string
		InTokens  int32
	}
	const nanos, julianDay = 10 * 3600 * 1_000_000_000, 2_461_348 // 10:00 on 2026-11-03.
	var builder strings.Builder
	requireNoError(t, parquet.Write(&builder, []int96Row{
		{deprecated.Int96{nanos & (1<<32 - 1), nanos >> 32, julianDay}, "m", 4},
	}))
	assertRecords(
		t,
		importText(t, builder.String(), ingest.Options{}).requireAccepted(t),
		"in=4 "+defaultTimestampField+" model=m",
	)
}

func TestParquetReadsMultiplePagesAndRowGroups(t *testing.T) {
	const rowCount = 150_000
	path := writeWithDuckDB(
		t,
		`select md5(i::text) as id, 'm' || i % 7 as model, i as input_tokens, if(i % 3 = 0, 1, null) as output_tokens,
		if(i % 2 = 0, map {'n': i::text}, null) as tags, null::text as feature from range(1, 150001) t(i)`,
		"format parquet, row_group_size 40000, compression zstd",
	)
	records := importFile(t, path, defaultTimestampOptions).requireAccepted(t)
	totals := sumCounts(records)
	if len(records) != rowCount || totals[usage.UncachedInputTokens] != rowCount*(rowCount+1)/2 ||
		totals[usage.OutputTokens] != rowCount/3 {
		t.Fatalf("%d records, %v", len(records), totals)
	}
	for _, record := range records {
		inputTokens := record.GetInt(usage.UncachedInputTokens)
		if record.GetText(usage.Model) != "m"+string(rune('0'+inputTokens%7)) ||
			record.HasField(usage.Tags) != (inputTokens%2 == 0) {
			t.Fatalf("columns are out of step: %s", formatRecord(&record))
		}
	}
}

func TestCorruptParquetReturnsUserError(t *testing.T) {
	validFile, err := os.ReadFile(
		writeWithDuckDB(
			t,
			`select 'm' as model, i as input_tokens, 0.5::decimal(30,4) as billed_cost, map {'a': 'b'} as tags from range(3) t(i)`,
			"format parquet",
		),
	)
	requireNoError(t, err)
	for offset := range validFile {
		for _, bitMask := range []byte{0x01, 0x80, 0xff} {
			corruptFile := bytes.Clone(validFile)
			corruptFile[offset] ^= bitMask
			err := ingest.VisitInputs(
				t.Context(),
				"",
				bytes.NewReader(corruptFile),
				defaultTimestampOptions,
				new(countingSink).consumeInput,
			)
			if err != nil &&
				!usererror.IsUserError(err) {
				t.Errorf("byte %d: %v", offset, err)
			}
		}
	}
}

// An export has a column for every field, and importing it must reproduce the original records.
func TestExportRoundTrip(t *testing.T) {
	var inputs []string
	for _, testCase := range formatCases {
		inputs = append(inputs, testCase.input)
	}
	inputs = append(
		inputs,
		`{"model":"m","requests":7,"input_tokens":1,"billed_cost":"0.000000000000000001","task_passed":false,"review_minutes":1.5,"feature":"a,\"b\"\nc"}`,
	)
	var rowQueries, expected []string
	for _, text := range inputs {
		for _, record := range importText(t, text, defaultTimestampOptions).requireAccepted(t) {
			rowQueries = append(rowQueries, formatExportQuery(&record))
			expected = append(expected, formatRecord(&record))
		}
	}
	for _, format := range []string{"parquet", "csv"} {
		path := writeWithDuckDB(t, strings.Join(rowQueries, " union all "), "format "+format)
		assertRecords(t, importFile(t, path, ingest.Options{}).requireAccepted(t), expected...)
	}
}

func formatExportQuery(record *usage.Record) string {
	var columns []string
	for field := range usage.PublicFields.IterateFields() {
		literal := "null"
		sqlType := [...]string{
			usage.KindInt:     "bigint",
			usage.KindBool:    "boolean",
			usage.KindTime:    "timestamp",
			usage.KindDecimal: "decimal(38,18)",
			usage.KindText:    "text",
		}[field.GetKind()]
		if record.HasField(field) || field < usage.QuantityCount {
			literal = "'" + strings.ReplaceAll(formatField(record, field), "'", "''") + "'"
		}
		columns = append(columns, literal+"::"+sqlType+` as "`+field.String()+`"`)
	}
	return "select " + strings.Join(columns, ", ")
}

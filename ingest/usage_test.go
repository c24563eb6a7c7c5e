package ingest_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
)

func TestReadUsageParsesNativeFields(t *testing.T) {
	for input, expected := range map[string]string{
		`{"id":"007","model":"m","provider":"OpenAI","service_tier":"Standard","region":"not_available","billed_cost":0,"status":"failed","attempt":2,"task_passed":false,"latency_ms":12.6,"tags":{"b":1,"a":"x\"y"}}`: `@ latency_ms=13 task_passed=0 billed_cost=0 id=007 provider=openai model=m tags={"a":"x\"y","b":"1"} status=error attempt=retry`,

		`{"model":"m","customer_id":42,"prompt_tokens":"10","cached_tokens":4,"completion_tokens":2.0}`: "in=6 read=4 out=2 @ customer_id=42 model=m",
		`{"model":"m","input_tokens":10,"total_tokens":14,"customer":"caf\u00e9"}`:                      "in=10 out=4 @ customer_id=café model=m",
		`{"model":"m","input_tokens":10,"cache_read_tokens":4,"output_tokens":1,"total_tokens":11}`:     "in=6 read=4 out=1 @ model=m",
		`{"model":"m","input_tokens":10,"cache_read_tokens":4,"output_tokens":1,"total_tokens":15}`:     "in=10 read=4 out=1 @ model=m",
		`{"model":"m","input_tokens":3,"usage":{"seconds":0},"params":{"max_tokens":5}}`:                "in=3 @ model=m",
		`{"custom_id":"a","response":{"model":"m","usage":{"prompt_tokens":3}}}`:                        "in=3 @ model=m source=openai",
		"model,requests,input_tokens,workspace\nm,1,5,lab\n":                                            `in=5 @ sum_prompt=0 customer_id=lab model=m tags={"workspace":"lab"}`,
		"model,requests,input_tokens,sum_prompt_tokens\nm,1,5,\n":                                       "in=5 @ model=m",
		"model,date,time,input_tokens,tags.env\nm,2026-11-03,10:00,5,prod\n":                            `in=5 @ model=m tags={"env":"prod"}`,
	} {
		assertRecords(
			t,
			importText(t, input, defaultTimestampOptions).requireAccepted(t),
			expandExpectedLines(expected)...)
	}
}

func TestInvalidRowsAreRejectedAndValidRowsImported(t *testing.T) {
	const validRow = `{"model":"m","input_tokens":1}` + "\n"
	for invalidRow, expectedField := range map[string]string{
		`{"model":"m","output_tokens":-1}`:                                        "output_tokens",
		`{"model":"m","output_tokens":1.5}`:                                       "output_tokens",
		`{"model":"m","output_tokens":99999999999999999999}`:                      "output_tokens",
		`{"model":"m","output_tokens":"my SECRET prompt 1"}`:                      "output_tokens",
		`{"model":"m","prompt_tokens":5,"cache_read_tokens":6}`:                   "prompt_tokens",
		`{"model":"m","output_tokens":5,"reasoning_tokens":6}`:                    "reasoning_tokens",
		`{"model":"m","billed_cost":"€3"}`:                                        "billed_cost",
		`{"model":"m","timestamp":"2014-12-31T23:59:59Z"}`:                        "timestamp",
		`{"model":"m","timestamp":"2200-01-01T00:00:00Z"}`:                        "timestamp",
		`{"model":"m","timestamp":"2026-01-01 10:00 IST"}`:                        "timestamp",
		`{"model":"m","total_tokens":9}`:                                          "total_tokens",
		`{"model":"m","toks_in":9}`:                                               "toks_in",
		`{"model":"m","stats":{"in_tokens":9}}`:                                   "stats",
		`{"model":"m","usage":{"input":9}}`:                                       "usage",
		`{"input_tokens":1}`:                                                      "model",
		`{"model":"m","feature":"` + strings.Repeat("SECRET", 200) + `"}`:         "feature",
		`{"model":"m","tags":{"prompt":"` + strings.Repeat("SECRET", 200) + `"}}`: "tags",
		`{"model":"m","prompt":"SECRET`:                                           "",
		`{"model":"m"} SECRET`:                                                    "",
		`{"model":"m",}`:                                                          "",
		`{"model":"m","n":01}`:                                                    "",
		`{"model":"m","n":[1 2]}`:                                                 "",
		`{"model":"m","n":"\q"}`:                                                  "",
	} {
		outcome := importText(t, validRow+"\n"+invalidRow+"\n"+validRow, defaultTimestampOptions)
		if outcome.err != nil || outcome.RecordCount != 2 || len(outcome.Rejections) != 1 {
			t.Errorf("%.60s: %v, %+v", invalidRow, outcome.err, outcome.Result)
		} else if rejection := outcome.Rejections[0]; rejection.Line != 3 || rejection.Field != expectedField || strings.Contains(rejection.Reason, "SECRET") {
			t.Errorf("%.60s: %+v, expected line 3 and field %q", invalidRow, rejection, expectedField)
		}
	}
}

func TestReadUsageRejectsInvalidFiles(t *testing.T) {
	const row = `{"timestamp":"2026-11-03","model":"m","input_tokens":1}`
	const header = "timestamp,model,input_tokens\n"
	compressed := compressGzip(strings.Repeat(row+"\n", 100))
	for _, testCase := range []struct{ input, expectedMessage string }{
		{"", "empty"},
		{header, "0 records"},
		{row + "\n" + row[:30], "line 2: the file is cut off"},
		{"[\n" + row + ",\n" + row, "cut off"},
		{"[\n" + row + ",\n\n" + row + " " + row + "]", "line 4: the input is not valid JSON"},
		{header + "2026-11-03,m,1\n2026-11-03,m", "line 3: the file is cut off"},
		{
			header + "2026-11-03,m,1\n2026-11-03,\"m,1\n2026-11-03,m,1\n",
			"line 3: the file is cut off within a quoted cell",
		},
		{compressed[:len(compressed)-4], "gzip file is cut off"},
		{buildZip(t, "a.csv", header)[:40], "zip file is cut off"},
		{"PAR1 and no more", "Parquet file is cut off"},
		{header + "2026-11-03,m,1\n2026-11-03,m,x\n2026-11-03,m,-1\n", "2 of 3 records are invalid"},
		{"timestamp,model,n\n2026-11-03,m,1\n", "--map input_tokens=COLUMN"},
		{"timestamp,model,input_tokens,answer_tokens\n2026-11-03,m,1,5\n", "--map output_tokens="},
		{"when,engine,input_tokens\n2026-11-03,m,1\n", "--map timestamp=when"},
		{header + "3/4/2026,m,1\n5/4/2026,m,1\n", "--date-order"},
		{header + "13/4/2026,m,1\n5/4/2026,m,1\n4/13/2026,m,1\n", "--date-order"},
		{"timestamp;model;billed_cost\n2026-11-03;m;1.234\n", "--decimal"},
		{"timestamp,model,input_tokens,cache_read_tokens\n2026-11-03,m,10,4\n", "--input-includes-cache"},
		{
			"timestamp,model,input_tokens,cache_read_tokens,total_tokens\n2026-11-03,m,10,4,10\n2026-11-03,m,10,40,10\n",
			"--input-includes-cache",
		},
		{"date,model,input,output\n2026-11-03,m,10,4\n", "--map input_tokens=input --map output_tokens=output"},
		{
			"timestamp,model,input_tokens\n" + strings.Repeat("2026-11-03T10:00:00Z,,1\n", 450_000),
			"no column gives the model",
		},
		{`{"type":"ping"}`, "holds usage"},
		{"\x89PNG\r\n\x1a\n\x00\x00", "the input is not CSV"},
	} {
		assertUserError(t, importText(t, testCase.input, ingest.Options{}).err, "input: ", testCase.expectedMessage)
	}
}

func TestLaterRowResolvesAmbiguousLocale(t *testing.T) {
	const input = "timestamp;model;input_tokens;cache_read_tokens;billed_cost\n3/4/2026;m;10;4;1.234\n13/4/2026;m;10;40;0,5\n"
	records := importText(t, input, ingest.Options{}).requireAccepted(t)
	slices.SortFunc(records, func(a, b usage.Record) int {
		return int(a.GetInt(usage.Timestamp) - b.GetInt(usage.Timestamp))
	})
	assertRecords(
		t,
		records,
		"in=10 read=4 at=2026-04-03T00:00:00Z billed_cost=1234 model=m",
		"in=10 read=40 at=2026-04-13T00:00:00Z billed_cost=0.5 model=m",
	)
}

func TestOptionsResolveAmbiguousLocale(t *testing.T) {
	options := ingest.Options{
		DateOrder:          "mdy",
		DecimalMark:        "point",
		InputIncludesCache: new(true),
		Location:           time.FixedZone("", 2*3600),
	}
	records := importText(
		t,
		"timestamp;model;input_tokens;cache_read_tokens;billed_cost\n3/4/2026 12:00;m;10;4;1.234\n",
		options,
	).requireAccepted(t)
	assertRecords(t, records, "in=6 read=4 at=2026-03-04T10:00:00Z billed_cost=1.234 model=m")
}

func TestColumnMappingAndDefaultValues(t *testing.T) {
	const input = `{"ts":1793700000,"llm":{"name":"m","n":[7,3]},"user":"u","feature":"chat","cost":9,"meta":"{\"org\":\"acme\"}"}`
	options := ingest.Options{
		ColumnByField: flagValues{
			"model":          "llm.name",
			"input_tokens":   "llm.n.0",
			"output_tokens":  "llm.n.1",
			"customer_id":    "meta.org",
			"tags.who":       "user",
			"estimated_cost": "",
		},
		DefaultByField: flagValues{"feature": "other", "provider": "azure", "tags.env": "prod"},
	}
	outcome := importText(t, input, options)
	assertRecords(
		t,
		outcome.requireAccepted(t),
		`in=7 out=3 `+defaultTimestampField+` customer_id=acme user_id=u provider=azure model=m feature=chat tags={"env":"prod","who":"u"}`,
	)
	expected := flagValues{"timestamp": "ts", "user_id": "user", "feature": "feature"}
	maps.Copy(expected, options.ColumnByField)
	if !maps.Equal(outcome.Mapping, expected) {
		t.Errorf("mapping %v, expected %v", outcome.Mapping, expected)
	}
	unmappedOutcome := importText(t, input, ingest.Options{})
	assertUserError(t, unmappedOutcome.err, "--map model=")
	if !slices.Contains(unmappedOutcome.Columns, "llm.name") {
		t.Errorf("columns %v", unmappedOutcome.Columns)
	}
	options.ColumnByField["customer_id"] = "meta.orgg"
	assertUserError(t, importText(t, input, options).err, "--map customer_id=meta.orgg")
	assertUserError(t, importText(t, input, ingest.Options{
		ColumnByField: flagValues{"colour": "x"},
	}).err, "--map colour")
}

func TestArrivalTimeIsDefaultTimestamp(t *testing.T) {
	records := importText(t, `[{"model":"m"},{"model":"m","id":"a"}]`, ingest.Options{
		ArrivalTime: time.Unix(1793700000, 0),
	}).requireAccepted(t)
	assertRecords(
		t,
		records,
		defaultTimestampField+" time_assumed=1 model=m",
		defaultTimestampField+" time_assumed=1 id=a model=m",
	)
}

// Each file is several MiB, so that block boundaries fall inside rows and multiple workers are used.
func TestLargeFilesPreserveRowsAndLineNumbers(t *testing.T) {
	const rowCount, invalidRowNumber = 40_000, 31_234
	for _, testCase := range []struct {
		name, prefix, rowFormat, separator, suffix string
		expectedLine                               int64
	}{
		{
			name:         "jsonl",
			prefix:       "",
			rowFormat:    `{"model":"m","input_tokens":%d,"note":"some text to make the file long"}`,
			separator:    "\n",
			suffix:       "",
			expectedLine: invalidRowNumber,
		},
		{
			name:         "array",
			prefix:       "[\n",
			rowFormat:    `{"model":"m","input_tokens":%d,` + "\n" + `"note":"some text to make the file long"}`,
			separator:    ",\n",
			suffix:       "]",
			expectedLine: 2 * invalidRowNumber,
		},
		{
			name:         "envelope",
			prefix:       `{"page":{"n":1},"data":[`,
			rowFormat:    `{"model":"m","input_tokens":%d,"note":"some text to make the file long"}`,
			separator:    ",",
			suffix:       `],"more":false}`,
			expectedLine: invalidRowNumber,
		},
		{
			name:         "csv",
			prefix:       "model,input_tokens,size,note\n",
			rowFormat:    `m,%d,5" disk,some text to make the file long and then longer still`,
			separator:    "\r\n",
			suffix:       "",
			expectedLine: invalidRowNumber + 1,
		},
		{
			name:         "quoted csv",
			prefix:       "model,input_tokens,note\n",
			rowFormat:    "m,%d,\"some \"\"text\"\",\nto make the file long, and then longer still\"",
			separator:    "\n",
			suffix:       "",
			expectedLine: 2 * invalidRowNumber,
		},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			lines := make([]string, rowCount)
			for i := range lines {
				lines[i] = fmt.Sprintf(testCase.rowFormat, i+1)
			}
			lines[invalidRowNumber-1] = fmt.Sprintf(testCase.rowFormat, -1)
			text := testCase.prefix + strings.Join(lines, testCase.separator) + testCase.suffix
			outcome := importText(t, text, defaultTimestampOptions)
			totals := sumCounts(outcome.records)
			if outcome.err != nil || outcome.RecordCount != rowCount-1 ||
				totals.GetTotalTokens() != rowCount*(rowCount+1)/2-invalidRowNumber {
				t.Fatalf("%v, %d records, %d tokens", outcome.err, outcome.RecordCount, totals.GetTotalTokens())
			}
			if len(outcome.Rejections) != 1 || outcome.Rejections[0].Line != testCase.expectedLine {
				t.Errorf("rejections %v, expected line %d", outcome.Rejections, testCase.expectedLine)
			}
		})
	}
}

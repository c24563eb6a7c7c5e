package ingest_test

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// validatingSink fails the test if a record violates an invariant that the store depends on.
type validatingSink struct{ t *testing.T }

func (s validatingSink) AddRecord(record *usage.Record) error {
	isValid := record.HasField(usage.Model) && record.HasField(usage.Timestamp) &&
		record.HasField(usage.ResponsePart) == (record.GetInt(usage.Requests) == 0) &&
		record.GetInt(usage.ReasoningTokens)+record.GetInt(
			usage.OutputAudioTokens,
		)+record.GetInt(usage.OutputImageTokens) <= record.GetInt(usage.OutputTokens) &&
		record.GetInt(usage.InputAudioTokens)+record.GetInt(
			usage.InputImageTokens,
		)+record.GetInt(usage.InputVideoTokens) <= record.GetInt(usage.UncachedInputTokens)
	for field := range record.GetFields().IterateFields() {
		text := formatField(record, field)
		isValid = isValid && utf8.ValidString(text) && len(text) <= 1024 &&
			(field.GetKind() == usage.KindText || text[0] != '-')
	}
	if !isValid {
		s.t.Errorf("bad record: %s", formatRecord(record))
	}
	return nil
}

func FuzzInput(f *testing.F) {
	for _, testCase := range formatCases {
		f.Add(testCase.input)
	}
	f.Add("Title\n\ncustomer_id;plan;start;seats\n\"a\";pro;13/4/2026;1.000\n")
	f.Add("model,input,output,alias,discount\nx,1,2,y,5%\n")
	f.Add("customer_id,name,user_id\na,b,c\n")
	f.Add("model,input_tokens,tags\nm,\"1,234\",\"{\"\"a\"\":1}\"\n")
	f.Add(formatJSONSpan("1", "2", "chat", "gen_ai.request.model=m", "gen_ai.usage.input_tokens=1"))
	f.Add(compressGzip(sampleJSONLine))
	var parquetFile strings.Builder
	requireNoError(f, parquet.Write(&parquetFile, []struct {
		Model        string
		OutputTokens *int64
		Tags         map[string]string
	}{{"m", new(int64(5)), map[string]string{"a": "b"}}}))
	f.Add(parquetFile.String())
	f.Fuzz(func(t *testing.T, text string) {
		err := ingest.VisitInputs(
			t.Context(),
			"input",
			strings.NewReader(text),
			defaultTimestampOptions,
			func(input *ingest.Input) error {
				_, err := input.ReadUsage(t.Context(), func() usage.Sink { return validatingSink{t} })
				return err
			},
		)
		tableErr := ingest.VisitInputs(
			t.Context(),
			"input",
			strings.NewReader(text),
			ingest.Options{},
			func(input *ingest.Input) (err error) {
				switch input.Kind {
				case ingest.KindPrices:
					_, err = input.ReadPrices()
				case ingest.KindSubscriptions:
					_, err = input.ReadSubscriptions()
				case ingest.KindCustomers:
					_, err = input.ReadCustomers()
				}
				return err
			},
		)
		_, tracesErr := ingest.ReadTraces([]byte(text), true, defaultTimestampOptions, validatingSink{t})
		for _, err := range []error{err, tableErr, tracesErr} {
			if err != nil && !usererror.IsUserError(err) {
				t.Errorf("bad input is reported as our fault: %v", err)
			}
		}
	})
}

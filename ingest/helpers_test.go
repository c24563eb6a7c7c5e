package ingest_test

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/ingest"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

type collectingSink struct{ records []usage.Record }

func (c *collectingSink) AddRecord(record *usage.Record) error {
	c.records = append(c.records, record.Clone())
	return nil
}

// importOutcome is the outcome of importing an input's usage. Result is that of the last file.
type importOutcome struct {
	ingest.Result
	records []usage.Record
	err     error
}

func importReader(t testing.TB, r io.Reader, options ingest.Options) (outcome importOutcome) {
	t.Helper()
	options.TempDir = t.TempDir()
	var sinks []*collectingSink
	outcome.err = ingest.VisitInputs(t.Context(), "input", r, options, func(input *ingest.Input) (err error) {
		if input.Kind != ingest.KindUsage {
			return usererror.Newf("detected as %s", input.Kind)
		}
		outcome.Result, err = input.ReadUsage(t.Context(), func() usage.Sink {
			sinks = append(sinks, new(collectingSink))
			return sinks[len(sinks)-1]
		})
		return err
	})
	for _, sink := range sinks {
		outcome.records = append(outcome.records, sink.records...)
	}
	return outcome
}

func importText(t testing.TB, text string, options ingest.Options) importOutcome {
	t.Helper()
	return importReader(t, strings.NewReader(text), options)
}

// requireAccepted fails the test if there was an error or a rejection, and returns the records.
func (outcome importOutcome) requireAccepted(t testing.TB) []usage.Record {
	t.Helper()
	if outcome.err != nil || outcome.RejectedCount > 0 {
		t.Fatalf("error %v, rejections %v", outcome.err, outcome.Rejections)
	}
	return outcome.records
}

func assertUserError(t testing.TB, err error, expectedMessages ...string) {
	t.Helper()
	if !usererror.IsUserError(err) {
		t.Fatalf("actual %v, expected a user error that contains %q", err, expectedMessages)
	}
	for _, expectedMessage := range expectedMessages {
		if !strings.Contains(err.Error(), expectedMessage) {
			t.Errorf("%q does not contain %q", err, expectedMessage)
		}
	}
}

var fieldAbbreviator = strings.NewReplacer(
	"uncached_input_tokens",
	"in",
	"output_tokens",
	"out",
	"cache_read_tokens",
	"read",
	"cache_write_tokens",
	"write",
	"cache_write_long_tokens",
	"long",
	"_tokens",
	"",
	"timestamp",
	"at",
)

func formatField(record *usage.Record, field usage.Field) string {
	switch field.GetKind() {
	case usage.KindText:
		return record.GetText(field)
	case usage.KindDecimal:
		return record.GetDecimal(field).String()
	case usage.KindTime:
		return time.UnixMicro(record.GetInt(field)).UTC().Format(time.RFC3339Nano)
	}
	return money.NewFromInt(record.GetInt(field)).String()
}

// formatRecord formats a record as name=value pairs in field order, omitting requests=1.
func formatRecord(record *usage.Record) string {
	var pairs []string
	for field := range (record.GetFields() & usage.PublicFields).IterateFields() {
		if fieldValue := formatField(record, field); field != usage.Requests || fieldValue != "1" {
			pairs = append(pairs, fieldAbbreviator.Replace(field.String())+"="+fieldValue)
		}
	}
	return strings.Join(pairs, " ")
}

func assertRecords(t testing.TB, records []usage.Record, expected ...string) {
	t.Helper()
	var actual []string
	for i := range records {
		actual = append(actual, formatRecord(&records[i]))
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("got\n  %s\nexpected\n  %s", strings.Join(actual, "\n  "), strings.Join(expected, "\n  "))
	}
}

// deduplicateRecords merges records that have the same identity, as the store does.
func deduplicateRecords(records []usage.Record) (uniqueRecords []usage.Record) {
	indexByIdentity := map[[2]uint64]int{}
	for _, record := range records {
		fingerprint := record.ComputeFingerprint()
		key := [2]uint64{fingerprint.IdentityHash.Hi, fingerprint.IdentityHash.Lo}
		if i, ok := indexByIdentity[key]; !ok || fingerprint.IsRepeatable {
			indexByIdentity[key] = len(uniqueRecords)
			uniqueRecords = append(uniqueRecords, record)
		} else {
			uniqueRecords[i] = usage.MergeRecords(&uniqueRecords[i], &record)
		}
	}
	return uniqueRecords
}

func sumCounts(records []usage.Record) (totals usage.Counts) {
	for i := range records {
		totals.AddCounts(records[i].GetCounts())
	}
	return totals
}

func sumDecimalField(records []usage.Record, field usage.Field) (totalAmount money.Amount) {
	for i := range records {
		totalAmount = totalAmount.Add(records[i].GetDecimal(field))
	}
	return totalAmount
}

func computeCost(t testing.TB, prices *catalog.Catalog, records ...usage.Record) (totalCost money.Amount) {
	t.Helper()
	for _, record := range records {
		rate := prices.GetRate(catalog.RateQuery{
			Provider:     record.GetText(usage.Provider),
			Model:        record.GetText(usage.Model),
			Tier:         record.GetText(usage.ServiceTier),
			Region:       record.GetText(usage.Region),
			Timestamp:    time.UnixMicro(record.GetInt(usage.Timestamp)).UTC(),
			PromptTokens: record.GetPromptSize(),
		})
		if rate == nil {
			t.Errorf("unpriced: %s", formatRecord(&record))
			continue
		}
		totalCost = totalCost.Add(rate.ComputeCost(record.GetCounts()).GetTotal())
	}
	return totalCost
}

// readAsKind asserts that text is detected as kind, and parses it with readInput.
func readAsKind[T any](
	t testing.TB,
	kind ingest.Kind,
	text string,
	options ingest.Options,
	readInput func(*ingest.Input) (T, error),
) (result T, err error) {
	t.Helper()
	err = ingest.VisitInputs(
		t.Context(),
		"input",
		strings.NewReader(text),
		options,
		func(input *ingest.Input) (err error) {
			if input.Kind != kind {
				t.Errorf("detected as %s, expected %s", input.Kind, kind)
			}
			result, err = readInput(input)
			return err
		},
	)
	return result, err
}

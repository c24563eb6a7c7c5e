package tabular

import (
	"encoding/csv"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestRowSplitterMatchesEncodingCSV(t *testing.T) {
	fragments := []string{"a", "é", " ", "\u00a0", ",", ",", `"`, `""`, `"b"`, "\n", "\r\n", "\r"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		var text strings.Builder
		for range random.IntN(12) {
			text.WriteString(fragments[random.IntN(len(fragments))])
		}
		assertRowsMatchEncodingCSV(t, text.String())
	}
}

func assertRowsMatchEncodingCSV(t *testing.T, text string) {
	referenceReader := csv.NewReader(strings.NewReader(text))
	referenceReader.FieldsPerRecord = -1
	referenceReader.TrimLeadingSpace = true
	var splitter rowSplitter
	splitter.reset([]byte(text), ',', 1)
	for {
		expected, expectedErr := referenceReader.Read()
		if errors.Is(expectedErr, csv.ErrBareQuote) { // rowSplitter reads that quote as text.
			return
		}
		hasRow := splitter.skipEmptyLines()
		if hasRow == errors.Is(expectedErr, io.EOF) {
			t.Fatalf("%q: hasRow is %v, but encoding/csv returns %q, %v", text, hasRow, expected, expectedErr)
		}
		if !hasRow {
			return
		}
		line := splitter.line
		cells, err := splitter.splitRow()
		if (err == nil) != (expectedErr == nil) || int64(splitter.offset) != referenceReader.InputOffset() {
			t.Fatalf(
				"%q: error %v at offset %d, expected %v at %d",
				text,
				err,
				splitter.offset,
				expectedErr,
				referenceReader.InputOffset(),
			)
		}
		if err != nil {
			continue
		}
		expectedLine, _ := referenceReader.FieldPos(0)
		if !slices.Equal(cells, expected) || line != int64(expectedLine) {
			t.Fatalf("%q: cells %q on line %d, expected %q on line %d", text, cells, line, expected, expectedLine)
		}
	}
}

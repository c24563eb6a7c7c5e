package ingest_test

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/xuri/excelize/v2"
	"golang.org/x/text/encoding/unicode"

	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

func requireNoError(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func compressGzip(text string) string {
	var builder strings.Builder
	writer := gzip.NewWriter(&builder)
	_, _ = io.WriteString(writer, text)
	writer.Close()
	return builder.String()
}

func buildZip(t testing.TB, namesAndContents ...string) string {
	var builder strings.Builder
	writer := zip.NewWriter(&builder)
	for i := 0; i < len(namesAndContents); i += 2 {
		f, err := writer.CreateHeader(&zip.FileHeader{Name: namesAndContents[i], Method: zip.Store})
		requireNoError(t, err)
		_, err = io.WriteString(f, namesAndContents[i+1])
		requireNoError(t, err)
	}
	requireNoError(t, writer.Close())
	return builder.String()
}

func buildTar(t testing.TB, name, text string) string {
	var builder strings.Builder
	writer := tar.NewWriter(&builder)
	requireNoError(t, writer.WriteHeader(&tar.Header{Name: name, Size: int64(len(text))}))
	_, err := io.WriteString(writer, text)
	requireNoError(t, err, writer.Close())
	return builder.String()
}

// buildWorkbook returns an XLSX file with rows on its second worksheet, below a title row.
func buildWorkbook(t testing.TB, numberFormatByCell map[string]string, rows ...[]any) string {
	workbook := excelize.NewFile()
	_, err := workbook.NewSheet("Data")
	requireNoError(
		t,
		err,
		workbook.SetCellValue("Sheet1", "A1", "Read me"),
		workbook.SetCellValue("Data", "A1", "Our numbers"),
	)
	for i, row := range rows {
		cellName, _ := excelize.CoordinatesToCellName(1, i+3)
		requireNoError(t, workbook.SetSheetRow("Data", cellName, &row))
	}
	for cellName, numberFormat := range numberFormatByCell {
		styleID, err := workbook.NewStyle(&excelize.Style{CustomNumFmt: &numberFormat})
		requireNoError(t, err, workbook.SetCellStyle("Data", cellName, cellName, styleID))
	}
	var builder strings.Builder
	requireNoError(t, workbook.Write(&builder))
	return builder.String()
}

func TestReadUsageAcceptsEncodingsDialectsAndArchives(t *testing.T) {
	const header, row = "timestamp,customer_id,model,input_tokens,billed_cost", "2026-11-23T10:00:00Z,00123,café,1234,0.5"
	const plainCSV = header + "\n" + row + "\n"
	encodeUTF16 := func(order unicode.Endianness, bom unicode.BOMPolicy) string {
		text, _ := unicode.UTF16(order, bom).NewEncoder().String(strings.ReplaceAll(plainCSV, ",", "\t"))
		return text
	}
	zstdEncoder, _ := zstd.NewWriter(nil)
	for name, input := range map[string]string{
		"clean":                 plainCSV,
		"byte-order mark, CRLF": "\ufeff" + strings.ReplaceAll(plainCSV, "\n", "\r\n"),
		"carriage returns":      strings.ReplaceAll(plainCSV, "\n", "\r"),
		"UTF-16":                encodeUTF16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 with no mark":   encodeUTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"Windows-1252":          strings.ReplaceAll(plainCSV, "é", "\xe9"),
		"decomposed accents":    strings.ReplaceAll(plainCSV, "é", "e\u0301"),
		"German":                "sep=;\nTimestamp;Customer ID;Model;Input Tokens;Billed Cost;\n23.11.2026 10:00;00123;café;1.234;0,50;\n",
		"American":              header + "\n" + `"11/23/2026 5:00 AM EST", 00123 , café, "1,234", $0.50`,
		"title, gaps and total": "Usage, by model\nExported,today\n\n" + header + "\n,,,,\n" + row + "\n" + header + "\nTotal,,,1234,0.5\n",
		"gzip":                  compressGzip(plainCSV),
		"zstd":                  string(zstdEncoder.EncodeAll([]byte(plainCSV), nil)),
		"zip":                   buildZip(t, "__MACOSX/._a", "junk", "../../a.csv.gz", compressGzip(plainCSV)),
		"tar":                   compressGzip(buildTar(t, "a.csv", plainCSV)),
		"workbook": buildWorkbook(t, map[string]string{"B4": "00000"}, []any{
			"timestamp",
			"customer_id",
			"model",
			"input_tokens",
			"billed_cost",
		},
			[]any{time.Date(2026, 11, 23, 10, 0, 0, 0, time.UTC), 123, "café", 1234, 0.5}),
	} {
		t.Run(name, func(t *testing.T) {
			assertRecords(
				t,
				importText(t, input, ingest.Options{}).requireAccepted(t),
				"in=1234 at=2026-11-23T10:00:00Z billed_cost=0.5 customer_id=00123 model=café",
			)
		})
	}
}

const sampleJSONLine = `{"timestamp":"2026-11-03T10:00:00Z","model":"m","input_tokens":1}` + "\n"

func TestLargeArchiveIsSpooledAndRemoved(t *testing.T) {
	directory := t.TempDir()
	sink := new(countingSink)
	requireNoError(
		t,
		ingest.VisitInputs(
			t.Context(),
			"",
			strings.NewReader(buildZip(t, "a", strings.Repeat(sampleJSONLine, 30_000))),
			ingest.Options{TempDir: directory},
			sink.consumeInput,
		),
	)
	if remainingFiles, _ := os.ReadDir(directory); sink.recordCount.Load() != 30_000 || len(remainingFiles) > 0 {
		t.Errorf("%d records, %d files left", sink.recordCount.Load(), len(remainingFiles))
	}
}

func TestReadUsageEnforcesSizeAndDepthLimits(t *testing.T) {
	assertUserError(
		t,
		importText(t, compressGzip(strings.Repeat(sampleJSONLine, 50_000)), ingest.Options{MaxBytes: 2 << 20}).err,
		"limit of 2 MiB",
	)
	assertUserError(
		t,
		importText(
			t,
			compressGzip(compressGzip(compressGzip(compressGzip(compressGzip(sampleJSONLine))))),
			ingest.Options{},
		).err,
		"nested",
	)
	assertUserError(
		t,
		importText(t, strings.Repeat(`{"data":[`, 20)+strings.Repeat("]}", 20), ingest.Options{}).err,
		"nested",
	)
	assertUserError(
		t,
		importText(t, "model,input_tokens\n"+strings.Repeat(",", 5<<20), defaultTimestampOptions).err,
		"limit of 100000 cells",
	)
	assertUserError(
		t,
		importText(t, `{"model":"m"`+strings.Repeat(`,"":0`, 100_000)+"}", defaultTimestampOptions).err,
		"limit of 100000 keys",
	)
	assertUserError(
		t,
		importText(
			t,
			`{"model":"m","a":`+strings.Repeat("[", 20_000)+strings.Repeat("]", 20_000)+"}",
			defaultTimestampOptions,
		).err,
		"not a valid JSON object",
	)
	for _, prefix := range []string{sampleJSONLine + `{"a":"`, `[{"a":"`, "model,input_tokens\n\""} {
		unboundedReader := io.MultiReader(strings.NewReader(prefix), &repeatingReader{
			text:           bytes.Repeat([]byte("x"), 1<<16),
			remainingBytes: 1 << 40,
		})
		assertUserError(t, importReader(t, unboundedReader, defaultTimestampOptions).err, "limit of 64 MiB")
	}
}

func TestIOErrorsAndCancellationAreNotUserErrors(t *testing.T) {
	compressed := compressGzip(strings.Repeat(sampleJSONLine, 100))
	connectionErr := errors.New("connection reset")
	if err := importReader(
		t,
		io.MultiReader(strings.NewReader(compressed[:20]), iotest.ErrReader(connectionErr)),
		defaultTimestampOptions,
	).err; !errors.Is(err, connectionErr) ||
		usererror.IsUserError(err) {
		t.Errorf("a broken stream gave %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := ingest.VisitInputs(
		ctx,
		"a",
		&repeatingReader{text: []byte(sampleJSONLine), remainingBytes: 1 << 40},
		defaultTimestampOptions,
		func(input *ingest.Input) error {
			_, err := input.ReadUsage(ctx, func() usage.Sink { return new(countingSink) })
			return err
		},
	)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("cancelling gave %v", err)
	}
}

func TestReadUsageStreamsInBoundedMemory(t *testing.T) {
	line := []byte(sampleJSONLine[:len(sampleJSONLine)-2] + `,"prompt":"` + strings.Repeat("x", 20_000) + "\"}\n")
	const lineCount = 55_000 // 1.1 GB
	var statsBefore, statsAfter runtime.MemStats
	runtime.ReadMemStats(&statsBefore)
	sink := new(countingSink)
	requireNoError(
		t,
		ingest.VisitInputs(
			t.Context(),
			"a",
			&repeatingReader{text: line, remainingBytes: lineCount * int64(len(line))},
			ingest.Options{},
			sink.consumeInput,
		),
	)
	runtime.ReadMemStats(&statsAfter)
	allocatedBytes := statsAfter.TotalAlloc - statsBefore.TotalAlloc
	if sink.recordCount.Load() != lineCount ||
		allocatedBytes > 64<<20 {
		t.Errorf("%d records, %d MiB allocated", sink.recordCount.Load(), allocatedBytes>>20)
	}
}

// repeatingReader repeats text until remainingBytes is exhausted.
type repeatingReader struct {
	text           []byte
	offset         int
	remainingBytes int64
}

func (r *repeatingReader) Read(buffer []byte) (int, error) {
	if r.remainingBytes <= 0 {
		return 0, io.EOF
	}
	n := copy(buffer, r.text[r.offset:])
	r.offset = (r.offset + n) % len(r.text)
	r.remainingBytes -= int64(n)
	return n, nil
}

type countingSink struct{ recordCount atomic.Int64 }

func (c *countingSink) AddRecord(*usage.Record) error {
	c.recordCount.Add(1)
	return nil
}

func (c *countingSink) consumeInput(input *ingest.Input) error {
	_, err := input.ReadUsage(context.Background(), func() usage.Sink { return c })
	return err
}

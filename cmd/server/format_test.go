package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"tokenmargin/internal/apiclient"
)

var shouldWriteFixture = flag.Bool("write-fixture", false, "make the fixture of the present storage format")

const fixturePassword = "the fixture's password"

// TestWriteFixture archives the sample company's data directory after killing the server, with records in the WAL and
// commits in DuckDB's log.
func TestWriteFixture(t *testing.T) {
	if !*shouldWriteFixture {
		t.Skip("give -write-fixture when the storage format changes")
	}
	shell := newCompanyShell(t)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("march.csv", csvHeader+formatCSVRow(1)+formatCSVRow(2)),
		shell.writeFile("names.csv", "customer_id,name\nheavy,Heavy Industries\n"),
	)
	shell.assertImportCounts(
		importCounts{Replaced: 1},
		shell.writeFile("later.csv", csvHeader+strings.Replace(formatCSVRow(1), ",100\n", ",200\n", 1)),
	)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("rates.csv", "date,from,to,rate\n2026-01-01,EUR,USD,1.25\n"),
		shell.writeFile("invoices.csv", "id,customer_id,amount,currency,period_start,period_end,status\n"+
			"i1,light,40,EUR,2026-01-01,2026-01-31,paid\ni2,heavy,20,USD,2026-01-01,2026-01-31,uncollectible\n"),
		shell.writeFile("bill.csv", "date,provider,amount\n2026-01-01,acme,3\n2026-01-15,acme,24\n"),
		shell.writeFile(
			"costs.yaml",
			"payment_fees: {percent: 10}\nmonthly_costs:\n  - {name: GPUs, amount: 8, from: 2026-01, to: 2026-01}\n",
		),
	)
	shell.runCommand(0, "close", "2026-01")
	shell.runCommand(
		0,
		"import",
		shell.writeFile("late.csv", "id,customer_id,amount,currency,issued,kind\ni3,light,10,USD,2026-01-20,one_off\n"),
	)
	shell.withStdin(fixturePassword).runCommand(0, "users", "add", "ann", "--role", "admin")
	server := shell.startServer("serve")
	assertEqual(
		shell,
		decodeJSON[importCounts](
			server.sendRequest(
				200,
				postUsageRoute,
				formatJSONRow(3)+strings.Replace(formatJSONRow(2), ":100}", ":300}", 1),
			),
		),
		importCounts{Accepted: 1, Replaced: 1},
	)
	server.fetchReports("usage")
	server.killProcess()
	shell.requireNoError(os.Remove(shell.joinPath("data/" + apiclient.ServerInfoFile)))

	var archiveBuffer bytes.Buffer
	gzipWriter := gzip.NewWriter(&archiveBuffer)
	archive := tar.NewWriter(gzipWriter)
	for _, name := range shell.listFiles("data") {
		content := shell.readFile(name)
		shell.requireNoError(archive.WriteHeader(&tar.Header{Name: name[1:], Size: int64(len(content)), Mode: 0o600}))
		_, err := io.WriteString(archive, content)
		shell.requireNoError(err)
	}
	shell.requireNoError(errors.Join(archive.Close(), gzipWriter.Close(), os.MkdirAll("testdata", 0o755)))
	shell.requireNoError(
		os.WriteFile(
			"testdata/format-"+strings.TrimSpace(shell.readFile("data/FORMAT"))+".tar.gz",
			archiveBuffer.Bytes(),
			0o644,
		),
	)
}

func (s testShell) extractArchive(path string) {
	file, err := os.Open(path)
	s.requireNoError(err)
	defer file.Close()
	gzipReader, err := gzip.NewReader(file)
	s.requireNoError(err)
	archive := tar.NewReader(gzipReader)
	for header, err := archive.Next(); !errors.Is(err, io.EOF); header, err = archive.Next() {
		s.requireNoError(err)
		content, err := io.ReadAll(archive)
		s.requireNoError(err)
		s.writeFile(header.Name, string(content))
	}
}

func TestEveryStorageFormatOpens(t *testing.T) {
	currentShell := newShell(t)
	currentShell.runCommand(0, "time-zone", "UTC")
	_, err := os.Stat("testdata/format-" + strings.TrimSpace(currentShell.readFile("data/FORMAT")) + ".tar.gz")
	if err != nil {
		t.Errorf("%v; make it with go test ./cmd/server -run TestWriteFixture -write-fixture", err)
	}
	fixturePaths, _ := filepath.Glob("testdata/format-*.tar.gz")
	for _, fixturePath := range fixturePaths {
		t.Run(filepath.Base(fixturePath), func(t *testing.T) {
			shell := newShell(t)
			shell.extractArchive(fixturePath)
			server := shell.startServer("serve")
			// $53 from the sample company, plus in March 3 × 1,000 tokens at $2 and 200 + 300 + 100 at $10 per
			// million.
			assertEqual(shell, shell.getUsageReport().Summary, usageTotals{
				Requests:            8,
				UncachedInputTokens: 5_003_000,
				CacheReadTokens:     20_000_000,
				OutputTokens:        4_000_600,
				Cost:                mustParseAmount("53.012"),
			})
			getPlanMargins := func(query string) marginSummary {
				return decodeJSON[reportResponse[marginSummary]](
					server.sendRequest(200, "GET /api/v1/reports/plans?"+query, ""),
				).Summary
			}
			// January was closed with €40 at 1.25 and $20 written off. Its COGS is $26 × 1.25, $5 of fees, $8 of GPUs and $1 more on the bill.
			assertEqual(shell, getPlanMargins("to=2026-01"), marginSummary{
				mustParseAmount("50"),
				mustParseAmount("46.5"),
				mustParseAmount("3.5"),
			})
			server.sendRequest(200, "GET /api/v1/reports/revenue?to=2026-01&format=csv", "").
				assertContains("2026-01,70,0,-20,0,50")
			server.sendRequest(200, "GET /api/v1/reports/cogs?to=2026-01&format=csv", "").
				assertContains("2026-01,26,6.5,5,8,1,46.5,0")
			// A late invoice adds $10 and its fee. February has $40, and $27 × 1.25 with $4 of fees.
			assertEqual(shell, getPlanMargins("to=2026-02&restated=true"), marginSummary{
				mustParseAmount("100"),
				mustParseAmount("85.25"),
				mustParseAmount("14.75"),
			})
			server.sendRequest(200, "GET /api/v1/reports/customers", "").assertContains("Heavy Industries")
			server.withAPIKey("").
				sendRequest(303, "POST /sign-in", "name=ann&password="+fixturePassword, "Content-Type", formContentType)
			assertEqual(
				shell,
				decodeJSON[importCounts](
					server.sendRequest(200, postUsageRoute, formatJSONRow(1)+formatJSONRow(2)+formatJSONRow(3)),
				),
				importCounts{Duplicates: 3},
			)
			shell.runCommand(0, "verify").assertContains("8 requests")
		})
	}
}

func TestNewerFormatIsRejectedWithoutModification(t *testing.T) {
	shell := newShell(t)
	shell.extractArchive("testdata/format-1.tar.gz")
	shell.writeFile("data/FORMAT", "999\n")
	readAllFiles := func() (combinedContent string) {
		for _, name := range shell.listFiles("data") {
			combinedContent += name + shell.readFile(name)
		}
		return combinedContent
	}
	originalContent := readAllFiles()
	shell.runCommand(exitFailed, "verify").assertContains("format 999", "upgrade")
	shell.runCommand(exitFailed, "serve", "--addr", "127.0.0.1:0").assertContains("format 999")
	if readAllFiles() != originalContent {
		t.Error("the directory was changed")
	}
}

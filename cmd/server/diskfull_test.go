package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/analytics/registry"
)

const (
	diskFullMessage = "is full, or its quota is used up. Free some space"
	fillerFile      = "filler"
)

// mountSmallDisk mounts a 16 MiB tmpfs on the shell's subdirectory name.
func (s testShell) mountSmallDisk(name string) {
	s.requireNoError(os.MkdirAll(s.joinPath(name), 0o700))
	err := exec.Command("mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", s.joinPath(name)).Run()
	if err != nil {
		s.Skip("skipping: mounting a small file system needs root on Linux:", err)
	}
	s.Cleanup(func() { _ = exec.Command("umount", "-l", s.joinPath(name)).Run() })
}

// fillDisk allocates every free block of the data directory's file system.
func (s testShell) fillDisk() {
	s.Helper()
	file, err := os.OpenFile(s.joinPath("data/"+fillerFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	s.requireNoError(err)
	defer file.Close()
	_, err = file.Write(make([]byte, 17<<20))
	if !errors.Is(err, syscall.ENOSPC) {
		s.Fatalf("writing the filler returned %v; expected ENOSPC", err)
	}
}

func (s testShell) freeDisk() { s.requireNoError(os.Remove(s.joinPath("data/" + fillerFile))) }

// newTaggedRows returns requests [from, until) of source. Each costs $0.003 and has source as its customer id.
func newTaggedRows(source string, from, until int) string {
	var rows strings.Builder
	for n := from; n < until; n++ {
		fmt.Fprintf(
			&rows,
			`{"id":"request-%016d","timestamp":"2026-03-%02dT10:00:00Z","source":%q,"customer_id":%[3]q,"tags":{"team":"search"},`+
				`"model":"m","input_tokens":1000,"output_tokens":100}`+"\n",
			n,
			1+len(source),
			source,
		)
	}
	return rows.String()
}

// sendForm sends form to route and returns the response, regardless of its status.
func (s testServer) sendForm(route, form string) (status int, header http.Header, body string) {
	s.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+path, strings.NewReader(form))
	s.requireNoError(err)
	request.Header.Set("Authorization", "Bearer "+s.apiKey)
	request.Header.Set("Content-Type", formContentType)
	response, err := http.DefaultTransport.RoundTrip(request)
	s.requireNoError(err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	s.requireNoError(err)
	return response.StatusCode, response.Header, string(content)
}

// assertDiskFull asserts a 503 response with Retry-After whose body contains diskFullMessage and no file path.
func (s testServer) assertDiskFull(route, form string) {
	s.Helper()
	status, header, body := s.sendForm(route, form)
	hasMessage := strings.Contains(body, diskFullMessage) && !strings.Contains(body, s.directory)
	if status != http.StatusServiceUnavailable || header.Get("Retry-After") == "" || !hasMessage {
		s.Errorf("%s answered %d with Retry-After %q: %.500s", route, status, header.Get("Retry-After"), body)
	}
}

// assertReadable uses the CLI to check reports, the export and a restored backup against requestCount.
func (s testShell) assertReadable(requestCount int) {
	s.Helper()
	expectedCost := mustParseAmount(fmt.Sprintf("%d.%03d", requestCount*3/1000, requestCount*3%1000))
	summary := s.getUsageReport().Summary
	assertEqual(s, summary.Requests, int64(requestCount))
	assertEqual(s, summary.Cost, expectedCost)
	assertEqual(s, s.getUsageReport("--by", "tag:team").formatRequestCounts(), fmt.Sprint("search=", requestCount))
	s.runCommand(0, "report", "request", "--id", "request-0000000000000150")

	exportData := s.runCommand(0, "export", "-").stdout
	file, err := parquet.OpenFile(strings.NewReader(exportData), int64(len(exportData)))
	s.requireNoError(err)
	assertEqual(s, file.NumRows(), int64(requestCount))

	restoredShell := testShell{T: s.T, directory: s.TempDir()}
	s.runCommand(0, "backup", restoredShell.joinPath("all.tar"))
	restoredShell.runCommand(0, "restore", "all.tar")
	restoredShell.runCommand(0, "verify")
	assertEqual(s, restoredShell.getUsageReport().Summary, summary)
}

// startOnFullDisk starts a server with 300 requests: 100 imported, without a cached rollup, and 200 from two sources
// in the WAL.
func startOnFullDisk(shell testShell) (server testServer, ingestKey string) {
	shell.mountSmallDisk("data")
	shell.runCommand(
		0,
		"import",
		shell.writeFile("prices.csv", pricesCSV),
		shell.writeFile("usage.jsonl", newTaggedRows("file", 0, 100)),
	)
	ingestKey = shell.runCommand(0, "keys", "create", "gateway").stdout
	server = shell.startServer("serve")
	server.readPrintedURL() // The sign-in link is the last write during startup.
	server.sendRequest(200, postUsageRoute, newTaggedRows("a", 100, 200))
	shell.fillDisk()
	// The WAL has preallocated space for this batch.
	server.sendRequest(200, postUsageRoute, newTaggedRows("bb", 200, 300))
	shell.requireNoError(os.RemoveAll(shell.joinPath("data/rollups")))
	shell.fillDisk()
	return server, ingestKey
}

func TestFullDiskRejectsWritesAndServesReads(t *testing.T) {
	shell := newShell(t)
	server, ingestKey := startOnFullDisk(shell)
	largePrices := pricesCSV
	for n := range 500 { // Exceed one page, so that DuckDB's WAL must allocate another.
		largePrices += fmt.Sprintf("model-%d,1,1\n", n)
	}
	server.assertDiskFull("POST /api/v1/imports?name=prices.csv", largePrices)
	server.withAPIKey(ingestKey).assertDiskFull(postUsageRoute, newTaggedRows("a", 300, 301))
	for route, body := range map[string]string{
		"POST /api/v1/imports?name=more.jsonl": newTaggedRows("a", 300, 301),
		"POST /api/v1/imports?name=a.zip":      zipFiles(map[string]string{"a.jsonl": newTaggedRows("a", 300, 301)}),
		"DELETE /api/v1/imports/2":             "",
		"POST /api/v1/keys":                    "name=other&role=viewer",
		"POST /api/v1/erasures":                "customer=a",
		"POST /api/v1/time-zone":               "name=Asia/Tokyo",
		"POST /import/upload?name=more.jsonl":  newTaggedRows("a", 300, 301),
		"POST /settings":                       "do=revoke&name=gateway",
		"POST /imports/undo":                   "id=2",
	} {
		server.assertDiskFull(route, body)
	}
	shell.runCommand(exitFailed, "keys", "create", "other").assertContains(diskFullMessage)
	shell.assertReadable(300)
	for _, name := range registry.ListNames() {
		status, _, body := server.sendForm("GET /api/v1/reports/"+name, "")
		if status >= 500 { // Reports with required parameters return 400.
			t.Errorf("the report %s answered %d: %s", name, status, body)
		}
	}
	for _, page := range []string{"/", "/usage", "/drivers", "/latency", "/settings/health", "/alerts", "/imports"} {
		server.sendRequest(200, "GET "+page, "")
	}

	shell.freeDisk()
	assertEqual(
		shell,
		decodeJSON[importCounts](
			server.withAPIKey(ingestKey).sendRequest(200, postUsageRoute, newTaggedRows("bb", 299, 301)),
		),
		importCounts{Accepted: 1, Duplicates: 1},
	)
	shell.assertReadable(301)
	server.killProcess()
	shell.runCommand(0, "verify").assertContains("301 requests")
}

func TestDataDirectoryOpensAndClosesOnFullDisk(t *testing.T) {
	shell := newShell(t)
	server, _ := startOnFullDisk(shell)
	shell.assertReadable(300)
	server.killProcess()
	shell.fillDisk()

	shell.assertReadable(300) // Each command opens and closes the directory.
	shell.runCommand(exitFailed, "import", shell.writeFile("more.jsonl", newTaggedRows("bb", 300, 301))).
		assertContains(diskFullMessage)

	shell.fillDisk()
	server = shell.startServer("serve")
	shell.assertReadable(300)
	server.stopProcess()
	overflowDirectories, err := filepath.Glob(shell.joinPath("tokenmargin-*"))
	shell.requireNoError(err)
	assertEqual(shell, len(overflowDirectories), 0)

	shell.freeDisk()
	shell.assertImportCounts(importCounts{Accepted: 1}, "more.jsonl")
	shell.assertReadable(301)
}

func TestReadsSucceedWithTempDirectoryOnFullDisk(t *testing.T) {
	shell := newShell(t)
	shell.mountSmallDisk(".") // This directory is also TMPDIR.
	server := shell.startServer("serve")
	server.readPrintedURL()
	shell.runCommand(0, "import", shell.writeFile("prices.csv", pricesCSV))
	server.sendRequest(200, postUsageRoute, newTaggedRows("a", 0, 200))
	shell.fillDisk()
	shell.assertReadable(200)
	server.stopProcess()
}

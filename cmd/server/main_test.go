package main

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"tokenmargin/internal/money"
)

// These tests run the compiled binary and decode its output into test-only types, so that renaming a public JSON key
// fails them.

var binaryPath string

func TestMain(m *testing.M) {
	directory, err := os.MkdirTemp("", "tokenmargin-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(directory)
	binaryPath = filepath.Join(directory, "tokenmargin")
	if buildOutput, err := exec.Command("go", "build", fmt.Sprint("-race=", isRaceDetectorEnabled()), "-ldflags=-s -w", "-o", binaryPath, ".").
		CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build: %v\n%s", err, buildOutput))
	}
	m.Run()
}

// isRaceDetectorEnabled reports whether the tests were built with -race. TestMain builds the binary with the same
// setting.
func isRaceDetectorEnabled() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

// testShell runs commands in a temporary working directory that contains the data directory.
type testShell struct {
	*testing.T
	directory, stdin string
	// memoryLimitKiB limits the memory of every command. 0 means no limit.
	memoryLimitKiB int
}

func newShell(t *testing.T) testShell {
	t.Parallel()
	return testShell{T: t, directory: t.TempDir()}
}

func (s testShell) joinPath(name string) string { return filepath.Join(s.directory, name) }

func (s testShell) requireNoError(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s testShell) writeFile(name, content string) string {
	s.Helper()
	s.requireNoError(os.MkdirAll(filepath.Dir(s.joinPath(name)), 0o700))
	s.requireNoError(os.WriteFile(s.joinPath(name), []byte(content), 0o600))
	return name
}

func (s testShell) readFile(name string) string {
	s.Helper()
	content, err := os.ReadFile(s.joinPath(name))
	s.requireNoError(err)
	return string(content)
}

func (s testShell) withStdin(stdin string) testShell {
	s.stdin = stdin
	return s
}

func (s testShell) newCommand(args ...string) *exec.Cmd {
	cmd := exec.Command(binaryPath, args...)
	if s.memoryLimitKiB > 0 {
		cmd = exec.Command("sh", append([]string{
			"-c",
			fmt.Sprintf(`ulimit -d %d && exec "$0" "$@"`, s.memoryLimitKiB),
			binaryPath,
		}, args...)...)
	}
	cmd.Dir = s.directory
	cmd.Stdin = strings.NewReader(s.stdin)
	cmd.Env = append(
		os.Environ(),
		"TOKENMARGIN_DATA="+s.joinPath("data"),
		"TOKENMARGIN_TOKEN="+adminToken,
		"TMPDIR="+s.directory,
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
	)
	return cmd
}

type commandOutput struct {
	testShell
	stdout, stderr string
}

// runCommand runs the binary with args and fails the test unless it exits with expectedStatus.
func (s testShell) runCommand(expectedStatus int, args ...string) commandOutput {
	s.Helper()
	var stdout, stderr bytes.Buffer
	cmd := s.newCommand(args...)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		s.requireNoError(err)
	}
	if actual := cmd.ProcessState.ExitCode(); actual != expectedStatus {
		s.Fatalf("%q ended with status %d, expected %d\n%s%s", args, actual, expectedStatus, &stdout, &stderr)
	}
	return commandOutput{s, stdout.String(), stderr.String()}
}

func (o commandOutput) assertContains(substrings ...string) commandOutput {
	o.Helper()
	for _, substring := range substrings {
		if !strings.Contains(o.stdout+o.stderr, substring) {
			o.Errorf("the output does not say %q:\n%s%s", substring, o.stdout, o.stderr)
		}
	}
	return o
}

func decodeJSON[T any](output commandOutput) (value T) {
	output.Helper()
	if err := json.Unmarshal([]byte(output.stdout), &value); err != nil {
		output.Fatalf("%v in %s", err, output.stdout)
	}
	return value
}

func assertEqual[T comparable](shell testShell, actual, expected T) {
	shell.Helper()
	if actual != expected {
		shell.Errorf("actual %+v, expected %+v", actual, expected)
	}
}

type importCounts struct{ Accepted, Duplicates, Replaced, Rejected, Skipped int }

type rowRejection struct {
	Line          int
	Field, Reason string
}

type importResponse struct {
	importCounts
	Files []struct {
		Name, Kind string
		SkipReason string `json:"passed_over"`
		Problems   []string
		Rejections []rowRejection
	}
}

func (s testShell) runImportJSON(expectedStatus int, args ...string) importResponse {
	s.Helper()
	return decodeJSON[importResponse](s.runCommand(expectedStatus, append([]string{"import", "--json"}, args...)...))
}

// assertImportCounts runs an import and asserts that it succeeds with the expected counts.
func (s testShell) assertImportCounts(expected importCounts, args ...string) {
	s.Helper()
	assertEqual(s, s.runImportJSON(0, args...).importCounts, expected)
}

type usageTotals struct {
	Key                  string
	Requests             int64
	UncachedInputTokens  int64 `json:"uncached_input_tokens"`
	CacheReadTokens      int64 `json:"cache_read_tokens"`
	CacheWriteTokens     int64 `json:"cache_write_tokens"`
	CacheWriteLongTokens int64 `json:"cache_write_long_tokens"`
	OutputTokens         int64 `json:"output_tokens"`
	Cost                 money.Amount
	UnpricedRequests     int64 `json:"unpriced_requests"`
}

func (t usageTotals) getPromptTokens() int64 {
	return t.UncachedInputTokens + t.CacheReadTokens + t.CacheWriteTokens + t.CacheWriteLongTokens
}

type usageReport struct {
	Summary usageTotals
	Rows    []usageTotals
}

func (s testShell) getUsageReport(flags ...string) usageReport {
	s.Helper()
	return decodeJSON[usageReport](s.runCommand(0, append([]string{
		"report",
		"usage",
		"--format",
		"json",
	}, flags...)...))
}

// formatRequestCounts formats the rows as space-separated "key=requests" pairs, in order.
func (r usageReport) formatRequestCounts() string {
	var rows []string
	for _, row := range r.Rows {
		rows = append(rows, fmt.Sprint(row.Key, "=", row.Requests))
	}
	return strings.Join(rows, " ")
}

var mustParseAmount = money.MustParse

const (
	pricesCSV = "model,input,output\nm,2,10\n"
	csvHeader = "id,timestamp,customer_id,model,input_tokens,output_tokens\n"
)

// formatCSVRow, like formatJSONRow, formats request requestNumber. It costs 1,000 × $2 + 100 × $10 per million tokens
// = $0.003.
func formatCSVRow(requestNumber int) string {
	return fmt.Sprintf("request-%016d,2026-03-04T10:00:00Z,acme,m,1000,100\n", requestNumber)
}

func formatJSONRow(requestNumber int) string {
	return fmt.Sprintf(
		`{"id":"request-%016d","timestamp":"2026-03-04T10:00:00Z","customer_id":"acme","model":"m","input_tokens":1000,"output_tokens":100}`+"\n",
		requestNumber,
	)
}

// gzipText, like zipFiles, ignores errors because writes to memory cannot fail.
func gzipText(text string) string {
	var buffer bytes.Buffer
	gzipWriter := gzip.NewWriter(&buffer)
	_, _ = gzipWriter.Write([]byte(text))
	_ = gzipWriter.Close()
	return buffer.String()
}

func zipFiles(files map[string]string) string {
	var buffer bytes.Buffer
	zipWriter := zip.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		w, _ := zipWriter.Create(name)
		_, _ = w.Write([]byte(files[name]))
	}
	_ = zipWriter.Close()
	return buffer.String()
}

func TestInvalidArgumentsExitWithUsageError(t *testing.T) {
	shell := newShell(t)
	shell.writeFile("u.csv", csvHeader+formatCSVRow(1))
	for arguments, substring := range map[string]string{
		"frobnicate":                               "frobnicate",
		"import":                                   "file",
		"import u.csv --kind nonsense":             "give usage, prices",
		"import u.csv --map model":                 "field=value",
		"import u.csv --map engine_name=x":         "--map engine_name",
		"import u.csv --set engine_name=x":         "--set engine_name",
		"import u.csv --date-order ymd":            "dmy or mdy",
		"import u.csv --time-zone Mars":            "IANA",
		"report nonsense":                          "free-tier",
		"report usage --by nonsense":               "model, customer",
		"report plans --by model":                  "plan, month",
		"report customers --by day":                "one grouping",
		"report usage --from March":                "2026-03",
		"report usage --from 2026-04 --to 2026-03": "swap",
		"report plans --from 2026-03-04":           "calendar month",
		"report usage --format pdf":                "xlsx",
		"report usage --limit=-1":                  "--limit",
		"report customer":                          "one customer",
		"report request":                           "one request",
		"simulate s.yaml --to 2026-03-04":          "calendar month",
		"optimize":                                 "--plan",
		"optimize --plan pro --margin 70":          "0.7",
		"optimize --plan pro --affected 5":         "0.05",
		"export usage.csv":                         "Parquet",
		"undo last":                                "import",
		"time-zone Mars":                           "IANA",
		"keys create k --role root":                "viewer",
		"serve --addr 8080":                        "host and a port",
		"serve --public-url example.com/margins":   "no path",
		"serve --trusted-proxy nginx":              "10.0.0.0/8",
		"serve --tls-cert cert.pem":                "give both",
		"serve --oidc-issuer http://id.invalid":    "https address",
		"serve --oidc-client-secret s":             "unknown flag",
		"serve --log-format xml":                   "json",
		"users add ann":                            "no password",
		"erase acme":                               "--yes",
		"demo --addr 0.0.0.0:0":                    "only on this machine",
	} {
		assertEqual(
			shell,
			shell.runCommand(exitUsage, strings.Fields(arguments)...).assertContains(substring).stdout,
			"",
		)
	}
	shell.runCommand(exitFailed, "report", "usage").assertContains("there is no data")
	assertEqual(shell, shell.runImportJSON(exitFailed, "absent.csv").importCounts, importCounts{})
	if _, err := os.Stat(shell.joinPath("data")); err == nil {
		t.Error("a call that did nothing created the data directory")
	}
	shell.runCommand(0).assertContains("import", "simulate")
	shell.runCommand(0, "help", "report", "self-host").assertContains("--gpu-price", "--from")
	help := shell.runCommand(0, "report", "--help").
		assertContains("self-host", "--from").
		stdout
	if strings.Contains(help, "--gpu-price") {
		t.Error("the help of all reports has the flags of one")
	}
	shell.runCommand(0, "--version").assertContains("tokenmargin ")
}

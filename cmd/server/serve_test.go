package main

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"tokenmargin/internal/apiclient"
)

const adminToken = "an-admin-token-for-tests"

type testServer struct {
	testShell
	url, apiKey   string
	process       *exec.Cmd
	stdoutScanner *bufio.Scanner
	logBuffer     *bytes.Buffer
}

// startServer runs command (serve or demo) on a free port and waits for its URL.
func (s testShell) startServer(command string, flags ...string) testServer {
	server := s.launchServer(command, flags...)
	server.url = server.readPrintedURL()
	return server
}

// launchServer starts command without waiting for the server to be ready.
func (s testShell) launchServer(command string, flags ...string) testServer {
	server := testServer{
		testShell: s,
		apiKey:    adminToken,
		process:   s.newCommand(append([]string{command, "--addr", "127.0.0.1:0"}, flags...)...),
		logBuffer: new(bytes.Buffer),
	}
	stdout, err := server.process.StdoutPipe()
	s.requireNoError(err)
	server.stdoutScanner = bufio.NewScanner(stdout)
	server.process.Stderr = server.logBuffer
	s.requireNoError(server.process.Start())
	s.Cleanup(server.killProcess)
	return server
}

func (s testServer) killProcess() {
	_ = s.process.Process.Kill() // The process may have exited already.
	_ = s.process.Wait()
}

func (s testServer) stopProcess() {
	s.Helper()
	s.requireNoError(s.process.Process.Signal(syscall.SIGTERM))
	if err := s.process.Wait(); err != nil {
		s.Fatalf("%v: %s", err, s.logBuffer)
	}
}

func (s testServer) readPrintedURL() string {
	s.Helper()
	if !s.stdoutScanner.Scan() {
		s.killProcess()
		s.Fatalf("the server printed no link: %s", s.logBuffer)
	}
	return s.stdoutScanner.Text()[strings.LastIndex(s.stdoutScanner.Text(), " ")+1:]
}

func (s testServer) withAPIKey(key string) testServer {
	s.apiKey = strings.TrimSpace(key)
	return s
}

// sendRequest sends a request and fails the test unless the response has expectedStatus. headers alternates names and
// values.
func (s testServer) sendRequest(expectedStatus int, route, body string, headers ...string) commandOutput {
	s.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+path, strings.NewReader(body))
	s.requireNoError(err)
	if s.apiKey != "" {
		request.Header.Set("Authorization", "Bearer "+s.apiKey)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	s.requireNoError(err)
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	s.requireNoError(err)
	if response.StatusCode != expectedStatus {
		s.Fatalf("%s: status = %d, expected %d: %.500s", route, response.StatusCode, expectedStatus, responseBody)
	}
	return commandOutput{testShell: s.testShell, stdout: string(responseBody)}
}

const formContentType = "application/x-www-form-urlencoded"

func TestServeRequiresAPIKey(t *testing.T) {
	server := newShell(t).startServer("serve")
	anonymousClient := server.withAPIKey("")
	anonymousClient.sendRequest(200, "GET /healthz", "")
	for _, route := range []string{
		"GET /",
		"GET /api/v1/reports/usage",
		"GET /api/v1/export",
		"POST /api/v1/usage",
		"POST /v1/traces",
		"POST /api/v1/simulations",
		"POST /api/v1/keys",
	} {
		anonymousClient.sendRequest(401, route, formatJSONRow(1))
		server.withAPIKey("wrong").sendRequest(401, route, formatJSONRow(1))
	}
	for _, link := range []string{server.readPrintedURL(), strings.TrimSpace(server.runCommand(0, "sign-in").stdout)} {
		anonymousClient.sendRequest(200, "GET "+strings.TrimPrefix(link, server.url), "")
		parsedLink, err := url.Parse(link)
		server.requireNoError(err)
		anonymousClient.sendRequest(303, "POST /sign-in", parsedLink.RawQuery, "Content-Type", formContentType)
		anonymousClient.sendRequest(401, "POST /sign-in", parsedLink.RawQuery, "Content-Type", formContentType)
	}
	ingestClient := server.withAPIKey(server.runCommand(0, "keys", "create", "gateway").stdout)
	viewerClient := server.withAPIKey(server.runCommand(0, "keys", "create", "board", "--role", "viewer").stdout)
	ingestClient.sendRequest(200, "POST /api/v1/usage", formatJSONRow(1))
	ingestClient.sendRequest(403, "GET /api/v1/reports/usage", "")
	viewerClient.sendRequest(403, "POST /api/v1/usage", formatJSONRow(2))
	assertEqual(
		server.testShell,
		decodeJSON[usageReport](viewerClient.sendRequest(200, "GET /api/v1/reports/usage", "")).Summary.Requests,
		1,
	)
	server.runCommand(0, "keys", "--format", "csv", "--search", "gate").assertContains("created\ngateway,ingest,")
	server.runCommand(0, "keys", "revoke", "gateway")
	ingestClient.sendRequest(401, "POST /api/v1/usage", formatJSONRow(3))
}

func TestCommandsUseRunningServer(t *testing.T) {
	shell := newShell(t)
	server := shell.startServer("serve")
	shell.runCommand(exitFailed, "serve", "--addr", "127.0.0.1:0").assertContains("already served at " + server.url)
	shell.withStdin(formatJSONRow(2)).
		assertImportCounts(importCounts{Accepted: 3}, shell.writeFile("u.csv", csvHeader+formatCSVRow(1)), "-", shell.writeFile("p.csv", pricesCSV))
	shell.runCommand(exitFailed, "import", shell.writeFile("large.csv", "timestamp,model,input_tokens,output_tokens\n"+strings.Repeat("2026-03-04,m,1,1\n", 200_000)),
		"--kind", "plans").
		assertContains("large.csv", "limit")
	assertEqual(
		shell,
		decodeJSON[usageReport](server.sendRequest(200, "GET /api/v1/reports/usage", "")).Summary.Cost,
		mustParseAmount("0.006"),
	)
	shell.runCommand(0, "undo", "1")
	server.sendRequest(200, "POST /api/v1/usage", formatJSONRow(3)+formatJSONRow(4))
	shell.runCommand(0, "export", "all.parquet")
	shell.assertImportCounts(importCounts{Duplicates: 3}, "all.parquet")
	shell.runCommand(exitUsage, "report", "usage", "--sort", "nonsense")

	server.stopProcess()
	assertEqual(
		shell,
		strings.Count(server.logBuffer.String(), "level="),
		strings.Count(server.logBuffer.String(), "level=INFO"),
	)
	if _, err := os.Stat(shell.joinPath("data/" + apiclient.ServerInfoFile)); err == nil {
		t.Error("the stopped server left its address behind")
	}
	assertEqual(shell, shell.getUsageReport().Summary.Cost, mustParseAmount("0.009"))

	server = shell.startServer("serve")
	server.sendRequest(200, "POST /api/v1/usage", formatJSONRow(5))
	server.killProcess()
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 4)
}

func TestDemo(t *testing.T) {
	shell := newShell(t)
	server := shell.startServer("demo").withAPIKey("")
	assertEqual(
		shell,
		len(decodeJSON[usageReport](server.sendRequest(200, "GET /api/v1/reports/usage?by=month", "")).Rows),
		6,
	)
	server.stopProcess()
	remainingFiles, _ := filepath.Glob(shell.joinPath("*"))
	assertEqual(shell, strings.Join(remainingFiles, " "), "")
}

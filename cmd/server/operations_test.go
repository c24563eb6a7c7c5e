package main

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// sendHeaders opens a connection and sends only the request headers. The caller sends the body.
func (s testServer) sendHeaders(route string, contentLength int64, headers string) (net.Conn, *bufio.Reader) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
	s.requireNoError(err)
	s.Cleanup(func() { _ = conn.Close() })
	s.requireNoError(conn.SetDeadline(time.Now().Add(30 * time.Second)))
	_, err = fmt.Fprintf(
		conn,
		"%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n%s\r\n",
		route,
		s.apiKey,
		contentLength,
		headers,
	)
	s.requireNoError(err)
	return conn, bufio.NewReader(conn)
}

func (s testServer) readStatus(responseReader *bufio.Reader) int {
	s.Helper()
	response, err := http.ReadResponse(responseReader, nil)
	s.requireNoError(err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestSIGTERMCompletesInFlightRequests(t *testing.T) {
	server := newShell(t).startServer("serve")
	conn, responseReader := server.sendHeaders(
		"POST /api/v1/imports",
		int64(2*len(formatJSONRow(1))),
		"Expect: 100-continue\r\n",
	)
	// The handler has started reading the body.
	assertEqual(server.testShell, server.readStatus(responseReader), http.StatusContinue)
	_, err := io.WriteString(conn, formatJSONRow(1))
	server.requireNoError(err)
	server.requireNoError(server.process.Process.Signal(syscall.SIGTERM))
	for server.tryRequest("GET /healthz", "") != nil {
		time.Sleep(5 * time.Millisecond)
	}
	_, err = io.WriteString(conn, formatJSONRow(2))
	server.requireNoError(err)
	assertEqual(server.testShell, server.readStatus(responseReader), http.StatusOK)
	server.requireNoError(server.process.Wait())
	assertEqual(server.testShell, server.getUsageReport().Summary.Requests, 2)
}

func TestStallTimeoutExemptsOnlyCLI(t *testing.T) {
	server := newShell(t).startServer("serve", "--stall-timeout", "200ms")
	_, authorizedResponse := server.sendHeaders(postUsageRoute, 100, "")
	_, unauthorizedResponse := server.withAPIKey("wrong").sendHeaders(postUsageRoute, 100, "")
	cmd := server.newCommand("import", "-")
	reader, writer := io.Pipe()
	cmd.Stdin = reader
	server.requireNoError(cmd.Start())
	for n := range 3 {
		_, err := io.WriteString(writer, formatJSONRow(n))
		server.requireNoError(err)
		time.Sleep(400 * time.Millisecond)
	}
	server.requireNoError(writer.Close())
	server.requireNoError(cmd.Wait())
	assertEqual(server.testShell, [2]int{
		server.readStatus(authorizedResponse),
		server.readStatus(unauthorizedResponse),
	}, [2]int{http.StatusRequestTimeout, http.StatusUnauthorized})
	assertEqual(server.testShell, server.getUsageReport().Summary.Requests, 3)
}

func TestUserManagementKeepsSecretsOutOfLogsAndFiles(t *testing.T) {
	const password = "a password, never logged"
	shell := newCompanyShell(t)
	server := shell.startServer("serve", "--log-format", "json", "--log-level", "debug")
	link := server.readPrintedURL()
	shell.withStdin(password+"\n").runCommand(0, "users", "add", "Ann")
	shell.runCommand(0, "users", "add", "kim@example.com", "--no-password", "--role", "admin")
	shell.runCommand(0, "users", "role", "ann", "admin")
	shell.runCommand(0, "users", "--format", "csv").assertContains("ann,admin,true,", "kim@example.com,admin,false,")
	signIn := func(status int, name, password string) {
		server.withAPIKey("").
			sendRequest(status, "POST /sign-in", url.Values{
				"name":     {name},
				"password": {password},
			}.Encode(), "Content-Type", formContentType)
	}
	signIn(303, "ann", password)
	signIn(401, password, "typed into the wrong field")
	shell.withStdin(password+", again").runCommand(0, "users", "password", "ann")
	signIn(401, "ann", password)
	shell.runCommand(0, "users", "remove", "ann")
	shell.runCommand(exitFailed, "users", "remove", "ann").assertContains("no user")
	server.withAPIKey("").sendRequest(200, "GET "+strings.TrimPrefix(link, server.url), "")
	shell.runCommand(0, "sign-out")
	_, token, _ := strings.Cut(link, "=")
	server.withAPIKey("").sendRequest(401, "POST /sign-in", "token="+token, "Content-Type", formContentType)
	key := strings.TrimSpace(shell.runCommand(0, "keys", "create", "gateway").stdout)
	server.withAPIKey(key).sendRequest(200, postUsageRoute, formatJSONRow(1))
	server.sendRequest(200, "GET /customer?customer=heavy", "")
	server.sendRequest(404, "GET /heavy", "")
	shell.runCommand(0, "undo", "4")
	shell.runCommand(0, "audit").
		assertContains("(command line)", "Undid import 4", "Removed the user ann", "Import 1: prices.csv")
	metrics := server.sendRequest(200, "GET /metrics", "").
		assertContains(`tokenmargin_usage_records_total{outcome="accepted"} 1`, "go_goroutines").
		stdout

	shell.readFile("data/tokenmargin.duckdb.wal")
	shell.requireNoError(filepath.WalkDir(shell.joinPath("data"), func(path string, entry fs.DirEntry, _ error) error {
		if info, err := entry.Info(); err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %s", path, info.Mode())
		}
		return nil
	}))
	server.stopProcess()
	secretsPattern := strings.Join([]string{"never logged", key, token, adminToken}, "|")
	assertEqual(shell, fmt.Sprint(shell.findFilesMatching(regexp.MustCompile(secretsPattern))), "[]")
	assertEqual(
		shell,
		regexp.MustCompile(secretsPattern+"|heavy|acme").FindString(server.logBuffer.String()+metrics),
		"",
	)
	for line := range strings.Lines(server.logBuffer.String()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("not JSON: %s", line)
		}
	}
	commandOutput{
		testShell: shell,
		stdout:    server.logBuffer.String(),
	}.assertContains(
		`"route":"/customer","status":200`,
		`"msg":"signed in","who":"ann"`,
		`"msg":"sign-in refused"`,
		"Made the ingest key gateway",
	)
}

// generateCertificate writes a certificate for 127.0.0.1 and returns a transport that trusts only that certificate.
func (s testShell) generateCertificate() *http.Transport {
	publicKey, privateKey, err := ed25519.GenerateKey(rand.Reader)
	s.requireNoError(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, publicKey, privateKey)
	s.requireNoError(err)
	key, err := x509.MarshalPKCS8PrivateKey(privateKey)
	s.requireNoError(err)
	s.writeFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(
		[]byte(
			s.readFile(
				s.writeFile("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}))),
			),
		),
	)
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
}

func TestTLS(t *testing.T) {
	shell := newShell(t)
	flags := []string{"--tls-cert", "cert.pem", "--tls-key", "key.pem"}
	shell.runCommand(exitFailed, append([]string{
		"serve",
		"--addr",
		"127.0.0.1:0",
	}, flags...)...).assertContains("cert.pem")
	initialTransport := shell.generateCertificate()
	server := shell.startServer("serve", flags...)
	signIn := func(transport *http.Transport) {
		request, err := http.NewRequestWithContext(
			t.Context(),
			http.MethodPost,
			strings.TrimSpace(shell.runCommand(0, "sign-in").stdout),
			nil,
		)
		shell.requireNoError(err)
		response, err := transport.RoundTrip(request)
		shell.requireNoError(err)
		defer response.Body.Close()
		cookies := response.Cookies()
		if len(cookies) != 1 || !cookies[0].Secure ||
			response.Header.Get("Strict-Transport-Security") == "" {
			t.Errorf("%s answered with %v", server.url, response.Header)
		}
	}
	signIn(initialTransport)
	signIn(shell.generateCertificate()) // The server loads a renewed certificate without a restart.
}

//go:build linux

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"sync"
	"time"
)

// callTimeout is the timeout for each HTTP request and for server startup.
const callTimeout = 2 * time.Minute

// serverProcess is a running `tokenmargin serve` on an ephemeral loopback port.
type serverProcess struct {
	cmd        *exec.Cmd
	url, token string
	client     *http.Client
	// startupDuration is the time from process start to the first /healthz response.
	startupDuration time.Duration

	// dateOverride, if not nil, replaces the dataset's last date in posted requests.
	dateOverride []byte

	mu         sync.Mutex
	sentTotals usageTotals
}

var loopbackURLPattern = regexp.MustCompile(`http://127\.0\.0\.1:\d+`)

// withServer runs a server until callback returns.
func (s dataStore) withServer(ctx context.Context, callback func(*serverProcess) error) (err error) {
	server := &serverProcess{
		cmd: newCommand(ctx, s.binaryPath, "--data", s.directory, "serve", "--addr", "127.0.0.1:0"), token: rand.Text(),
		client: &http.Client{
			Transport: &synchronousTransport{
				idleConnections: make(chan *pooledConnection, singleRequestConnectionCount),
			},
		},
	}
	server.cmd.Env = append(server.cmd.Environ(), "TOKENMARGIN_TOKEN="+server.token)
	stdout, err := server.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	start := time.Now()
	if err := server.cmd.Start(); err != nil {
		return err
	}
	defer func() {
		server.client.CloseIdleConnections()
		err = errors.Join(err, interruptProcess(server.cmd))
	}()
	startupTimer := time.AfterFunc(callTimeout, func() { _ = server.cmd.Process.Kill() })
	for scanner := bufio.NewScanner(stdout); server.url == "" && scanner.Scan(); {
		server.url = loopbackURLPattern.FindString(scanner.Text())
	}
	startupTimer.Stop()
	if server.url == "" {
		return errors.New("the server printed no address")
	}
	if _, err := server.timeGet(ctx, "/healthz", nil); err != nil {
		return err
	}
	server.startupDuration = time.Since(start)
	return callback(server)
}

// withLoadedServer serves a copy of the dataset's store and verifies its totals before and after callback.
func (b *benchmarkRunner) withLoadedServer(
	ctx context.Context,
	dataset *benchmarkDataset,
	callback func(*serverProcess) error,
) error {
	store, err := b.copyLoadedStore(ctx, dataset)
	if err != nil {
		return err
	}
	return store.withServer(ctx, func(server *serverProcess) error {
		if err := server.verifyTotals(ctx, dataset.Totals); err != nil {
			return err
		}
		if err := callback(server); err != nil {
			return err
		}
		return server.verifyTotals(ctx, dataset.Totals)
	})
}

// timeRequest times a request up to the last response byte, then decodes the body into destination unless destination
// is nil.
func (p *serverProcess) timeRequest(
	ctx context.Context,
	method, path string,
	body []byte,
	destination any,
) (time.Duration, error) {
	request, err := http.NewRequestWithContext(ctx, method, p.url+path, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	request.Header.Set("Authorization", "Bearer "+p.token)
	start := time.Now()
	response, err := p.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var responseBody bytes.Buffer
	bodyWriter := io.Writer(&responseBody)
	if destination == nil && response.StatusCode == http.StatusOK {
		bodyWriter = io.Discard
	}
	size, err := io.Copy(bodyWriter, response.Body)
	elapsed := time.Since(start)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s %s: %w", method, path, err)
	case response.StatusCode/100 != 2 || size == 0 && response.StatusCode != http.StatusNoContent:
		return 0, fmt.Errorf("%s %s: %s: %.300s", method, path, response.Status, &responseBody)
	case destination != nil:
		return elapsed, json.Unmarshal(responseBody.Bytes(), destination)
	}
	return elapsed, nil
}

func (p *serverProcess) timeGet(ctx context.Context, path string, destination any) (time.Duration, error) {
	return p.timeRequest(ctx, http.MethodGet, path, nil, destination)
}

func (p *serverProcess) timeReport(ctx context.Context, name string, destination any) (time.Duration, error) {
	return p.timeGet(ctx, "/api/v1/reports/"+name+"?limit=100", destination)
}

// postBatch posts a batch and returns an error unless all its requests are accepted.
func (p *serverProcess) postBatch(ctx context.Context, batch requestBatch) (time.Duration, error) {
	var actual importCounts
	body := batch.encodeJSONLines()
	if p.dateOverride != nil {
		body = bytes.ReplaceAll(body, []byte(batch.templates[0].Timestamp.Format(time.DateOnly)), p.dateOverride)
	}
	elapsed, err := p.timeRequest(ctx, http.MethodPost, "/api/v1/usage", body, &actual)
	if err != nil {
		return 0, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sentTotals = p.sentTotals.addTotals(batch.totals)
	return elapsed, verifyEqual("the receipt", actual, importCounts{Accepted: batch.totals.RequestCount})
}

// verifyTotals checks that the server's totals equal initialTotals plus sentTotals.
func (p *serverProcess) verifyTotals(ctx context.Context, initialTotals usageTotals) error {
	var response reportResponse[usageTotals]
	if _, err := p.timeReport(ctx, "usage", &response); err != nil {
		return err
	}
	return verifyEqual("the server's totals", response.Summary, initialTotals.addTotals(p.sentTotals))
}

func (p *serverProcess) getPeakMemory() (int64, error) { return readPeakMemory(p.cmd.Process.Pid) }

package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
)

var (
	killCount = flag.Int("kills", 5, "how many times TestKilled kills the server at work")
	killSeed  = flag.Uint64("kill-seed", 1, "the seed of TestKilled's traffic and moments")
)

// roundsPerDirectory limits the store's size, so that checking every request stays fast.
const roundsPerDirectory = 20

// ingestCall is one API call. Each of its records has an output token count, and a higher count replaces a lower one.
type ingestCall struct {
	route   string
	records [][2]int64 // Pairs of request number and output tokens.
	// newRequestNumbers lists the requests that no earlier call has sent.
	newRequestNumbers []int64
}

func formatRequestID(requestNumber int64) string { return fmt.Sprintf("request-%016d", requestNumber) }

func (c *ingestCall) formatBody() string {
	var body strings.Builder
	for _, record := range c.records {
		fmt.Fprintf(
			&body,
			`{"id":%q,"timestamp":"2026-0%d-04T10:00:00Z","customer_id":"c%d","model":"m","input_tokens":1,"output_tokens":%d}`+"\n",
			formatRequestID(record[0]),
			3+record[0]%2,
			record[0]%7,
			record[1],
		)
	}
	return body.String()
}

// clientState tracks the requests sent to and acknowledged by one data directory.
type clientState struct {
	mu                   sync.Mutex
	lastRequestNumber    int64
	ackedTokensByRequest map[int64]int64
	ackedRequestNumbers  []int64
	unackedCalls         []*ingestCall
}

func (s *clientState) buildCall(random *rand.Rand, route string, newRequestCount, duplicateCount int) *ingestCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	call := &ingestCall{route: route}
	for range newRequestCount {
		s.lastRequestNumber++
		call.newRequestNumbers = append(call.newRequestNumbers, s.lastRequestNumber)
		call.records = append(call.records, [2]int64{s.lastRequestNumber, 100})
	}
	// Add a duplicate within the call, and a duplicate or replacement of a stored request.
	for i := 0; i < duplicateCount && len(s.ackedRequestNumbers) > 0; i++ {
		existingNumber := s.ackedRequestNumbers[random.IntN(len(s.ackedRequestNumbers))]
		call.records = append(call.records, call.records[random.IntN(newRequestCount)], [2]int64{
			existingNumber,
			s.ackedTokensByRequest[existingNumber] + random.Int64N(3) - 1,
		})
	}
	return call
}

// tryRequest returns the response body, or nil if there was no response. A status other than 200 fails the test.
func (s testServer) tryRequest(route, body string) []byte {
	method, path, _ := strings.Cut(route, " ")
	request, _ := http.NewRequestWithContext(s.Context(), method, s.url+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+s.apiKey)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	responseBody, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		s.Errorf("%s answered %d: %s", route, response.StatusCode, responseBody)
	}
	if err != nil || response.StatusCode != http.StatusOK {
		return nil
	}
	return responseBody
}

func (s *clientState) sendCall(server testServer, call *ingestCall) bool {
	isAcknowledged := server.tryRequest(call.route, call.formatBody()) != nil
	s.mu.Lock()
	defer s.mu.Unlock()
	if !isAcknowledged {
		s.unackedCalls = append(s.unackedCalls, call)
		return false
	}
	for _, record := range call.records {
		s.ackedTokensByRequest[record[0]] = max(s.ackedTokensByRequest[record[0]], record[1])
	}
	s.ackedRequestNumbers = append(s.ackedRequestNumbers, call.newRequestNumbers...)
	return true
}

// killStats holds the counters that the test logs and checks.
type killStats struct {
	ackedCallCount                                                                                             atomic.Int64
	requestCount, startupKillCount, partialWriteCount, compactedFileCount, resentCallCount, committedCallCount int
	lostRequestCount, duplicatedRequestCount                                                                   int
}

// sendLoadUntilKilled writes on four connections and reads on a fifth, then kills the server after a random delay.
func (s *clientState) sendLoadUntilKilled(server testServer, random *rand.Rand, stats *killStats) {
	var workerGroup sync.WaitGroup
	for _, workload := range []struct {
		route                           string
		newRequestCount, duplicateCount int
		interval                        time.Duration
	}{
		{route: postUsageRoute, newRequestCount: 1, duplicateCount: 0, interval: 0},
		{route: postUsageRoute, newRequestCount: 1, duplicateCount: 0, interval: 0},
		{route: postUsageRoute, newRequestCount: 30, duplicateCount: 5, interval: 0},
		{route: "POST /api/v1/imports", newRequestCount: 200, duplicateCount: 3, interval: 60 * time.Millisecond},
	} {
		random := rand.New(rand.NewPCG(random.Uint64(), 0))
		workerGroup.Go(func() {
			for ; s.sendCall(server, s.buildCall(random, workload.route, workload.newRequestCount, workload.duplicateCount)); time.Sleep(workload.interval) {
				stats.ackedCallCount.Add(1)
			}
		})
	}
	workerGroup.Go(func() {
		for ; ; time.Sleep(20 * time.Millisecond) {
			s.mu.Lock()
			minRequestCount := int64(len(s.ackedTokensByRequest))
			s.mu.Unlock()
			var actual usageReport
			if json.Unmarshal(server.tryRequest("GET /api/v1/reports/usage", ""), &actual) != nil {
				return
			} else if actual.Summary.Requests < minRequestCount {
				server.Errorf(
					"a report has %d requests after %d were acknowledged",
					actual.Summary.Requests,
					minRequestCount,
				)
			}
		}
	})
	// Only compaction removes a Parquet file while the server runs.
	seenFiles := map[string]bool{}
	files := []string(nil)
	for deadline := time.Now().Add(time.Duration(20+random.IntN(900)) * time.Millisecond); time.Now().Before(deadline); time.Sleep(min(20*time.Millisecond, time.Until(deadline))) {
		files, _ = filepath.Glob(server.joinPath("data/usage/*/*.parquet"))
		for _, name := range files {
			seenFiles[name] = true
		}
	}
	server.killProcess()
	workerGroup.Wait()
	stats.compactedFileCount += len(seenFiles) - len(files)
	if temporaryFiles, _ := os.ReadDir(server.joinPath("data/tmp")); len(temporaryFiles) > 0 {
		stats.partialWriteCount++
	}
	serverLog := server.logBuffer.String()
	if strings.Count(serverLog, "\n") != strings.Count(serverLog, "level=INFO") {
		server.Errorf("the server complained: %s", serverLog)
	}
}

// assertStoredRequests checks each stored request against the acknowledged and unacknowledged calls.
func (s *clientState) assertStoredRequests(server testServer, stats *killStats) {
	exportData := server.sendRequest(200, "GET /api/v1/export", "").stdout
	rows, err := parquet.Read[struct {
		ID           string `parquet:"id,optional"`
		OutputTokens int64  `parquet:"output_tokens,optional"`
	}](strings.NewReader(exportData), int64(len(exportData)))
	server.requireNoError(err)
	storedTokensByID := map[string]int64{}
	for _, row := range rows {
		storedTokensByID[row.ID] = row.OutputTokens
	}
	stats.duplicatedRequestCount += len(rows) - len(storedTokensByID)
	expectedTokensByRequest := maps.Clone(s.ackedTokensByRequest)
	for _, call := range s.unackedCalls { // An unacknowledged call is stored either completely or not at all.
		if slices.ContainsFunc(call.newRequestNumbers, func(requestNumber int64) bool {
			return storedTokensByID[formatRequestID(requestNumber)] > 0
		}) {
			stats.committedCallCount++
			for _, record := range call.records {
				expectedTokensByRequest[record[0]] = max(expectedTokensByRequest[record[0]], record[1])
			}
		}
	}
	var totalOutputTokens int64
	for requestNumber, outputTokens := range expectedTokensByRequest {
		totalOutputTokens += outputTokens
		if storedTokensByID[formatRequestID(requestNumber)] < outputTokens {
			stats.lostRequestCount++
		}
	}
	if stats.lostRequestCount+stats.duplicatedRequestCount > 0 || len(rows) != len(expectedTokensByRequest) {
		server.Fatalf(
			"%d requests lost and %d doubled; %d are stored, expected %d",
			stats.lostRequestCount,
			stats.duplicatedRequestCount,
			len(rows),
			len(expectedTokensByRequest),
		)
	}
	actual := decodeJSON[usageReport](server.sendRequest(200, "GET /api/v1/reports/usage", "")).Summary
	assertEqual(server.testShell, [2]int64{actual.Requests, actual.OutputTokens}, [2]int64{
		int64(len(expectedTokensByRequest)),
		totalOutputTokens,
	})
}

func (s *clientState) restartAndVerify(shell testShell, stats *killStats) testServer {
	server := shell.startServer("serve", "--seal-rows", "60")
	s.assertStoredRequests(server, stats)
	callsToResend := s.unackedCalls
	s.unackedCalls = nil
	stats.resentCallCount += len(callsToResend)
	for _, call := range callsToResend {
		if !s.sendCall(server, call) {
			shell.Fatalf("no answer to a call that was sent again: %s", server.logBuffer)
		}
	}
	s.assertStoredRequests(server, stats)
	return server
}

func TestKilledServerKeepsAcknowledgedWrites(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*killSeed, 0))
	stats := &killStats{}
	for completedKillCount := 0; completedKillCount < *killCount && !t.Failed(); {
		shell := testShell{T: t, directory: t.TempDir()}
		state := &clientState{ackedTokensByRequest: map[int64]int64{}}
		for range min(roundsPerDirectory, *killCount-completedKillCount) {
			state.sendLoadUntilKilled(state.restartAndVerify(shell, stats), random, stats)
			completedKillCount++
			if random.IntN(3) == 0 { // Kill the server again during recovery.
				server := shell.launchServer("serve")
				time.Sleep(time.Duration(random.IntN(100_000)) * time.Microsecond)
				server.killProcess()
				stats.startupKillCount++
			}
		}
		state.restartAndVerify(shell, stats).stopProcess()
		shell.runCommand(0, "verify").assertContains("No damage")
		stats.requestCount += len(state.ackedTokensByRequest)
	}
	if stats.ackedCallCount.Load() == 0 ||
		*killCount >= roundsPerDirectory && (stats.compactedFileCount == 0 || stats.partialWriteCount == 0) {
		t.Error("the kills did not meet the work that they are meant to interrupt")
	}
	t.Logf(
		"%d kills at work (%d with a file half written) and %d while starting; %d calls acknowledged; %d requests; %d files merged away; %d calls sent again, of which %d had been stored; %d lost, %d doubled",
		*killCount,
		stats.partialWriteCount,
		stats.startupKillCount,
		stats.ackedCallCount.Load(),
		stats.requestCount,
		stats.compactedFileCount,
		stats.resentCallCount,
		stats.committedCallCount,
		stats.lostRequestCount,
		stats.duplicatedRequestCount,
	)
}

package web

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/web/route"
)

// startPartialRequest sends the request headers and bodyPrefix, and returns the open connection.
func (c testClient) startPartialRequest(route string, contentLength int, bodyPrefix string) *net.TCPConn {
	conn := must(net.Dial("tcp", c.server.Listener.Addr().String()))
	c.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	must(
		fmt.Fprintf(
			conn,
			"%s HTTP/1.1\r\nHost: localhost\r\n%s: %s\r\nContent-Length: %d\r\n\r\n%s",
			route,
			c.headers[0],
			c.headers[1],
			contentLength,
			bodyPrefix,
		),
	)
	return conn.(*net.TCPConn)
}

func assertStatus(t *testing.T, conn net.Conn, expected int) {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if response.StatusCode != expected {
		t.Errorf("status = %d, expected %d", response.StatusCode, expected)
	}
}

func waitForCount(t *testing.T, counter *atomic.Int64, expected int64) {
	t.Helper()
	waitUntil(t, fmt.Sprint("a gate's count is ", expected), func() bool { return counter.Load() == expected })
}

func TestIngestionOverloadReturns429(t *testing.T) {
	server := newUnstartedTestServer(t, Options{}, store.Options{})
	limiters := server.server.admission.Limiters
	limiters.Batches.QueueTimeout = time.Millisecond
	limiters.Streams.QueueTimeout = time.Millisecond
	server.Start()
	client := server.newClientWithRole(t, auth.Admin)
	const gzipMagic = "\x1f\x8b"
	for range 4 {
		client.startPartialRequest("POST /api/v1/usage", 100, gzipMagic)
	}
	waitForCount(t, &limiters.Streams.ActiveCount, 4)
	client.requireStatus(429, "POST /api/v1/usage", gzipMagic).assertHeader("Retry-After", "1")
	client.requireStatus(200, "POST /api/v1/usage", sampleRecordJSON).assertContains(`"accepted":1`)

	var openConnections []*net.TCPConn
	for range 8 { // 8 × 8 MiB fills totalBatchBytes.
		openConnections = append(openConnections, client.startPartialRequest("POST /api/v1/usage", 8<<20, "{"))
	}
	waitForCount(t, &limiters.Batches.ActiveCount, 8)
	client.requireStatus(429, "POST /api/v1/usage", strings.Replace(sampleRecordJSON, "01", "02", 1)).
		assertHeader("Retry-After", "1").
		assertContains("busy")
	client.requireStatus(200, "GET /api/v1/reports/usage", "").assertContains(`"summary":{"requests":1,`)
	client.requireStatus(200, "GET /metrics", "").
		assertContains(`tokenmargin_gate_refused_total{gate="batches"} 1`, `tokenmargin_gate_in_progress{gate="streams"} 4`,
			`tokenmargin_usage_records_total{outcome="accepted"} 1`, `tokenmargin_http_requests_total{method="POST",route="/api/v1/usage",status="429"} 2`)
	_ = openConnections[0].Close()
	waitForCount(t, &limiters.Batches.ActiveCount, 7)
	client.requireStatus(200, "POST /api/v1/usage", sampleRecordJSON).assertContains(`"duplicates":1`)
}

func TestReadsAreQueuedThenRejected(t *testing.T) {
	server := newTestServer(t)
	client := server.newClientWithRole(t, auth.Admin)
	readLimiter := server.server.admission.Limiters.Reads
	var acquiredCount int64
	for readLimiter.Capacity.TryAcquire(1) {
		acquiredCount++
	}
	cancelledConnection := client.startPartialRequest("GET /api/v1/reports/usage", 0, "")
	waitForCount(t, &readLimiter.WaitingCount, 1)
	_ = cancelledConnection.Close()
	waitForCount(t, &readLimiter.WaitingCount, 0)

	var waitGroup sync.WaitGroup
	for range 256 {
		waitGroup.Go(func() {
			if actual := client.sendRequest("GET /api/v1/reports/usage", ""); actual.status != http.StatusOK {
				t.Errorf("queued read: status = %d", actual.status)
			}
		})
	}
	waitForCount(t, &readLimiter.WaitingCount, 256)
	client.requireStatus(503, "GET /api/v1/reports/usage", "").assertHeader("Retry-After", "3")
	client.requireStatus(503, "GET /customers", "").assertContains("busy")
	client.requireStatus(200, "GET /healthz", "")
	client.requireStatus(200, "POST /api/v1/usage", sampleRecordJSON)
	readLimiter.Capacity.Release(acquiredCount)
	waitGroup.Wait()
}

func TestSlowClientsTimeOut(t *testing.T) {
	const timeout = 300 * time.Millisecond
	server := newUnstartedTestServer(t, Options{StallTimeout: timeout}, store.Options{})
	streamingRoute := route.Route{
		Method: http.MethodGet,
		Path:   "/api/endless",
		Role:   auth.Viewer,
		Load:   route.LoadQuery,
		Handler: func(c echo.Context) (err error) {
			for chunk := make([]byte, 1<<20); err == nil; {
				_, err = c.Response().Write(chunk)
			}
			return err
		},
	}
	server.server.Add(
		streamingRoute.Method,
		streamingRoute.Path,
		streamingRoute.Handler,
		server.server.admission.NewMiddleware(streamingRoute),
	)
	server.server.GET("/api/late", func(c echo.Context) error {
		must(io.ReadAll(c.Request().Body))
		must(io.ReadAll(c.Request().Body))
		time.Sleep(2 * timeout)
		return c.Request().Context().Err()
	}, server.server.admission.NewMiddleware(streamingRoute))
	server.Start()
	client := server.newClientWithRole(t, auth.Admin)

	var stalledConnections []*net.TCPConn
	for _, route := range []string{
		"POST /api/v1/usage",
		"POST /api/v1/imports",
		"POST /import/upload",
		"POST /api/v1/simulations",
	} {
		stalledConnections = append(stalledConnections, client.startPartialRequest(route, 10_000, sampleRecordJSON))
	}
	slowConnection := client.startPartialRequest("POST /api/v1/usage", 10_000, sampleRecordJSON)
	var slowWriterGroup sync.WaitGroup
	defer slowWriterGroup.Wait()
	slowWriterGroup.Go(func() { // Writes often enough to avoid an idle timeout, but far below the minimum rate.
		for err := error(nil); err == nil; time.Sleep(timeout / 10) {
			_, err = slowConnection.Write([]byte(" "))
		}
	})
	for _, conn := range append(stalledConnections, slowConnection) {
		assertStatus(t, conn, http.StatusRequestTimeout)
		_ = conn.Close()
	}
	client.requireStatus(200, "GET /api/v1/reports/usage", "").assertContains(`"summary":{"requests":0,`)

	const chunkCount = 20 // Takes twice the timeout in total, but stays above the minimum rate.
	steadyConnection := client.startPartialRequest(
		"POST /api/v1/usage",
		len(sampleRecordJSON)+chunkCount*4096,
		sampleRecordJSON,
	)
	for range chunkCount {
		time.Sleep(timeout / 10)
		must(steadyConnection.Write([]byte(strings.Repeat("\n", 4096))))
	}
	assertStatus(t, steadyConnection, http.StatusOK)
	client.requireStatus(200, "GET /api/late", "a slow server is not the client's fault")

	client.startPartialRequest("GET /api/endless", 0, "")
	waitForCount(t, &server.server.admission.Limiters.Reads.ActiveCount, 1)
	waitForCount(t, &server.server.admission.Limiters.Reads.ActiveCount, 0)
}

func TestClosedConnectionCancelsQuery(t *testing.T) {
	// A query over individual requests flushes the WAL first; the test blocks in that write.
	var writeHook atomic.Pointer[func()]
	server := newUnstartedTestServer(t, Options{}, store.Options{BeforeWrite: func(string, string) error {
		if hook := writeHook.Swap(nil); hook != nil {
			(*hook)()
		}
		return nil
	}})
	var latestContext atomic.Pointer[context.Context]
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		latestContext.Store(new(r.Context()))
		server.server.ServeHTTP(w, r)
	})
	server.Start()
	client := server.newClientWithRole(t, auth.Admin)
	client.requireStatus(200, "POST /api/v1/usage", sampleRecordJSON)
	client.requireStatus(200, "GET /api/v1/reports/usage", "")

	const query = "GET /api/v1/reports/request?id=request-0000000000000001"
	writeStarted := make(chan struct{})
	writeHook.Store(new(func() {
		close(writeStarted)
		select {
		case <-(*latestContext.Load()).Done():
		case <-time.After(testTimeout):
		}
	}))
	conn := client.startPartialRequest(query, 0, "")
	<-writeStarted
	_ = conn.CloseWrite() // Half-close: the server sees EOF, and the test can still read the response.
	assertStatus(t, conn, 499)
	client.requireStatus(200, query, "").assertContains("acme-large")
}

func TestPendingUploadsAreBounded(t *testing.T) {
	server := newUnstartedTestServer(t, Options{}, store.Options{})
	server.server.uploads.MaxFileCount = 2
	server.server.uploads.MaxBytes = 1000
	server.Start()
	client := server.newClientWithRole(t, auth.Admin)
	id := regexp.MustCompile(`name="upload" value="(\w+)"`).FindStringSubmatch(client.requireStatus(200, "POST /import/upload", sampleRecordJSON).body)[1]
	client.requireStatus(413, "POST /import/upload", strings.Repeat("\n", 1001))
	client.requireStatus(429, "POST /import/upload", strings.Repeat("\n", 1001-len(sampleRecordJSON))).
		assertHeader("Retry-After", "60")
	_, err := server.server.uploads.AddUpload(
		t.TempDir(),
		"of unknown length",
		strings.NewReader(strings.Repeat("\n", 900)),
		-1,
	)
	if err == nil {
		t.Error("a body that did not say its length passed the bound")
	}
	client.requireStatus(200, "POST /import/upload", sampleRecordJSON)
	client.requireStatus(429, "POST /import/upload", sampleRecordJSON).assertContains("Too many uploads")
	client.submitForm(200, "POST /import/review", "upload", id, "do", "drop")
	client.requireStatus(
		200,
		"POST /import/upload",
		sampleRecordJSON+strings.Repeat("\n", 1000-2*len(sampleRecordJSON)),
	)
}

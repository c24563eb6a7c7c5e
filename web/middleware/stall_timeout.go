package middleware

import (
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"time"

	"github.com/labstack/echo/v4"
)

const (
	// DefaultStallTimeout is the maximum time that a client may go without sending or receiving data.
	DefaultStallTimeout = 30 * time.Second
	// timeBudgetPerByte is the time budget added per byte received. It enforces a minimum average rate of 4 KiB/s.
	timeBudgetPerByte  = time.Second / (4 << 10)
	unlimitedBodyBytes = math.MaxInt64
)

var errStalled = echo.NewHTTPError(
	http.StatusRequestTimeout,
	"The body came too slowly, and the request was dropped. Send it again.",
)

// deadlineSetter is the subset of net/http's response writer that sets connection deadlines.
type deadlineSetter interface {
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// limitedBody returns an error if a request body is too large or too slow. Only time spent blocked on the client
// counts, so server load never causes a timeout.
type limitedBody struct {
	io.ReadCloser
	conn                      deadlineSetter // Nil if timeouts are disabled.
	timeBudget, maxTimeBudget time.Duration
	maxBytes, bytesRead       int64
	// firstByte is the byte peeked by isUncompressed. The next Read returns it if hasPeekedByte is set.
	firstByte     [1]byte
	hasPeekedByte bool
	// err is sticky, because setting a deadline after the end of the body would cancel the request.
	err error
}

// limitRequestBody wraps the request body in a limitedBody.
func (a *Admission) limitRequestBody(c echo.Context, maxBytes int64) (*limitedBody, error) {
	r := c.Request()
	if r.ContentLength > maxBytes {
		return nil, &http.MaxBytesError{Limit: maxBytes}
	}
	body := &limitedBody{
		ReadCloser:    r.Body,
		timeBudget:    a.stallTimeout,
		maxTimeBudget: a.stallTimeout,
		maxBytes:      maxBytes,
	}
	if r.Body == http.NoBody {
		body.err = io.EOF
	} else if body.conn, _ = c.Response().Writer.(deadlineSetter); body.conn != nil && isTimeoutDisabled(c) {
		_ = body.conn.SetReadDeadline(time.Time{}) // If the connection is closed, the next read reports the error.
		body.conn = nil
	}
	// Copy the request: net/http inspects the original's Body to decide whether the connection can be reused.
	requestCopy := *r
	requestCopy.Body = body
	c.SetRequest(&requestCopy)
	return body, nil
}

func (b *limitedBody) Read(buffer []byte) (n int, err error) {
	if b.hasPeekedByte && len(buffer) > 0 {
		buffer[0] = b.firstByte[0]
		b.hasPeekedByte = false
		n = 1
	}
	if len(buffer) == n {
		return n, nil
	} else if b.err != nil {
		return n, b.err
	}
	start := time.Now()
	if b.conn != nil {
		_ = b.conn.SetReadDeadline(start.Add(b.timeBudget))
	}
	readCount, err := b.ReadCloser.Read(buffer[n:])
	b.timeBudget = min(b.maxTimeBudget, b.timeBudget-time.Since(start)+time.Duration(readCount)*timeBudgetPerByte)
	b.bytesRead += int64(readCount)
	if b.bytesRead > b.maxBytes {
		err = &http.MaxBytesError{Limit: b.maxBytes}
	} else if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errStalled
	}
	b.err = err
	return n + readCount, err
}

// isUncompressed reports whether the first byte is consistent with JSON, CSV or OTLP, and therefore not with a
// compressed format.
func (b *limitedBody) isUncompressed() bool {
	n, _ := b.Read(b.firstByte[:]) // The next Read returns the error.
	b.hasPeekedByte = n == 1
	firstByte := b.firstByte[0]
	return firstByte == '{' || firstByte == '[' || firstByte == '"' || firstByte <= ' ' && firstByte != 0x1f ||
		firstByte >= 'a' && firstByte <= 'z'
}

// GetBodyError returns the size limit or stall error that aborted the request body, or nil.
func GetBodyError(c echo.Context) error {
	body, isLimited := c.Request().Body.(*limitedBody)
	if isLimited && (body.bytesRead > body.maxBytes || errors.Is(body.err, errStalled)) {
		return body.err
	}
	return nil
}

// deadlineWriter disconnects a client that stops reading the response, which would otherwise hold its limiter slot
// indefinitely.
type deadlineWriter struct {
	http.ResponseWriter
	conn    deadlineSetter
	timeout time.Duration
}

func (a *Admission) setResponseTimeout(c echo.Context) {
	if conn, ok := c.Response().Writer.(deadlineSetter); ok && !isTimeoutDisabled(c) {
		c.Response().Writer = &deadlineWriter{
			ResponseWriter: c.Response().Writer,
			conn:           conn,
			timeout:        a.stallTimeout,
		}
	}
}

func (w *deadlineWriter) Write(data []byte) (writtenCount int, err error) {
	const chunkSize = 128 << 10
	for writtenCount < len(data) && err == nil {
		var n int
		// If the connection is closed, the write reports the error.
		_ = w.conn.SetWriteDeadline(time.Now().Add(w.timeout))
		n, err = w.ResponseWriter.Write(data[writtenCount:min(writtenCount+chunkSize, len(data))])
		writtenCount += n
	}
	return writtenCount, err
}

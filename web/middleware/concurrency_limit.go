package middleware

import (
	"context"
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"
	"golang.org/x/sync/semaphore"

	"tokenmargin/internal/app"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/route"
)

const (
	// maxFormBytes limits the body of every route except route.LoadIngest and route.LoadImport routes.
	maxFormBytes = 2 << 20
	// A batch is an uncompressed body of known length, so its memory use is predictable. Its weight is at least
	// minBatchWeightBytes, which bounds the number of concurrent requests.
	minBatchWeightBytes, maxPlainBatchBytes, totalBatchBytes = 64 << 10, 8 << 20, 64 << 20
	// maxQueueLength limits the number of waiting requests per limiter.
	maxQueueLength = 256
)

// concurrencyLimiter bounds the work in progress. Excess requests wait up to queueTimeout and are then rejected.
type concurrencyLimiter struct {
	name            string
	Capacity        *semaphore.Weighted
	QueueTimeout    time.Duration
	rejectionStatus int

	ActiveCount, WaitingCount, rejectedCount atomic.Int64
}

func newConcurrencyLimiter(name string, size int, queueTimeout time.Duration, rejectionStatus int) *concurrencyLimiter {
	return &concurrencyLimiter{
		name:            name,
		Capacity:        semaphore.NewWeighted(int64(size)),
		QueueTimeout:    queueTimeout,
		rejectionStatus: rejectionStatus,
	}
}

// limiterSet has one limiter per workload, so that no workload can starve another.
type limiterSet struct{ Batches, Streams, imports, Reads *concurrencyLimiter }

func newLimiterSet() limiterSet {
	return limiterSet{
		Batches: newConcurrencyLimiter("batches", totalBatchBytes, 5*time.Second, http.StatusTooManyRequests),
		Streams: newConcurrencyLimiter("streams", 4, 5*time.Second, http.StatusTooManyRequests),
		imports: newConcurrencyLimiter("imports", 4, time.Minute, http.StatusTooManyRequests),
		Reads: newConcurrencyLimiter(
			"reads",
			max(8, 2*runtime.GOMAXPROCS(0)),
			10*time.Second,
			http.StatusServiceUnavailable,
		),
	}
}

func (l *concurrencyLimiter) acquireSlot(c echo.Context, weight int64) error {
	if !l.Capacity.TryAcquire(weight) {
		if err := l.waitForSlot(c, weight); err != nil {
			return err
		}
	}
	l.ActiveCount.Add(1)
	return nil
}

func (l *concurrencyLimiter) releaseSlot(weight int64) {
	l.ActiveCount.Add(-1)
	l.Capacity.Release(weight)
}

func (l *concurrencyLimiter) waitForSlot(c echo.Context, weight int64) error {
	defer l.WaitingCount.Add(-1)
	queueLength := l.WaitingCount.Add(1)
	ctx := c.Request().Context()
	if isTimeoutDisabled(c) {
		return l.Capacity.Acquire(ctx, weight)
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, l.QueueTimeout)
	defer cancel()
	if queueLength <= maxQueueLength && l.Capacity.Acquire(timeoutCtx, weight) == nil {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	l.rejectedCount.Add(1)
	SetRetryAfter(c, 1+int(l.QueueTimeout.Seconds()/5))
	return echo.NewHTTPError(
		l.rejectionStatus,
		"The server is busy, and did nothing with this request. Send it again in a few seconds.",
	)
}

type noTimeoutKey struct{}

// WithoutTimeouts marks a CLI connection. Once authenticated, its requests have no queue timeout or stall timeout,
// because a pipe on either end can block.
func WithoutTimeouts(ctx context.Context) context.Context {
	return context.WithValue(ctx, noTimeoutKey{}, true)
}

func isTimeoutDisabled(c echo.Context) bool {
	return c.Request().Context().Value(noTimeoutKey{}) != nil && GetPrincipal(c).Role != ""
}

// Admission enforces body size limits, stall timeouts and concurrency limits.
type Admission struct {
	Limiters     limiterSet
	stallTimeout time.Duration
	isInProcess  bool
}

// NewAdmission returns an Admission with idle limiters. isInProcess is true if a command calls the handler directly.
func NewAdmission(stallTimeout time.Duration, isInProcess bool) *Admission {
	return &Admission{Limiters: newLimiterSet(), stallTimeout: stallTimeout, isInProcess: isInProcess}
}

// NewMiddleware enforces the route's body size limit and stall timeout, and holds a limiter slot while the
// handler runs.
func (a *Admission) NewMiddleware(endpoint route.Route) echo.MiddlewareFunc {
	maxBodyBytes := int64(maxFormBytes)
	switch endpoint.Load {
	case route.LoadIngest:
		maxBodyBytes = app.MaxBatchBytes
	case route.LoadImport:
		maxBodyBytes = unlimitedBodyBytes
	}
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		// For in-process calls, do not wrap the body, so that it remains a file.
		if endpoint.Load == route.LoadImport && a.isInProcess {
			return next
		}
		return func(c echo.Context) error {
			body, err := a.limitRequestBody(c, maxBodyBytes)
			if err != nil {
				return err
			}
			limiter := a.Limiters.Reads
			weight := int64(1)
			switch endpoint.Load {
			case route.LoadLight:
				// Otherwise the handler would treat unparsed fields as empty.
				if err := c.Request().ParseForm(); err != nil {
					return usererror.Newf("the request's parameters cannot be read: %v", err)
				}
				return next(c)
			case route.LoadQuery:
				a.setResponseTimeout(c)
			case route.LoadImport, route.LoadPendingImport:
				limiter = a.Limiters.imports
			case route.LoadIngest:
				limiter = a.Limiters.Streams
				if size := c.Request().ContentLength; size >= 0 && size <= maxPlainBatchBytes && body.isUncompressed() {
					limiter = a.Limiters.Batches
					weight = max(size, minBatchWeightBytes)
				}
			}
			if err := limiter.acquireSlot(c, weight); err != nil {
				return err
			}
			defer limiter.releaseSlot(weight)
			return next(c)
		}
	}
}

func SetRetryAfter(c echo.Context, seconds int) {
	c.Response().Header().Set(echo.HeaderRetryAfter, strconv.Itoa(seconds))
}

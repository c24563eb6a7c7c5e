package middleware

import (
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"tokenmargin/ingest"
	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/web/route"
)

// Metrics holds the Prometheus collectors. Label values come from fixed lists, so cardinality is bounded and no
// customer data is exposed.
type Metrics struct {
	handler        http.Handler
	requestCounter *prometheus.CounterVec
	durations      *prometheus.HistogramVec
	// metricsByRoute holds unmatched requests under the zero key.
	metricsByRoute map[routeKey]func() *routeMetrics
	recordCounters [len(recordOutcomes)]prometheus.Counter
}

type routeKey struct{ method, path string }

// routeMetrics caches a route's collectors, to avoid a label lookup for each successful request.
type routeMetrics struct {
	method, path   string
	successCounter prometheus.Counter
	duration       prometheus.Observer
}

var recordOutcomes = [...]string{"accepted", "duplicate", "replaced", "rejected", "skipped"}

// NewMetrics registers the collectors, including those of admission's limiters.
func NewMetrics(admission *Admission) *Metrics {
	registry := prometheus.NewRegistry()
	metrics := &Metrics{
		handler:        promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		metricsByRoute: map[routeKey]func() *routeMetrics{},
	}
	metrics.requestCounter = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tokenmargin_http_requests_total", Help: "Requests answered.",
	}, []string{"method", "route", "status"})
	metrics.durations = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tokenmargin_http_request_duration_seconds", Help: "Time from a request's headers to its answer.",
		Buckets: []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 60},
	}, []string{"method", "route"})
	records := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "tokenmargin_usage_records_total", Help: "Usage records received, by what became of them.",
	}, []string{"outcome"})
	registry.MustRegister(
		metrics.requestCounter,
		metrics.durations,
		records,
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	for i, outcome := range recordOutcomes {
		metrics.recordCounters[i] = records.WithLabelValues(outcome)
	}
	metrics.addRoute(routeKey{}, "other", "other")
	newValueFunc := func(counter *atomic.Int64) func() float64 {
		return func() float64 { return float64(counter.Load()) }
	}
	for _, limiter := range []*concurrencyLimiter{
		admission.Limiters.Batches,
		admission.Limiters.Streams,
		admission.Limiters.imports,
		admission.Limiters.Reads,
	} {
		labels := prometheus.Labels{"gate": limiter.name}
		registry.MustRegister(
			prometheus.NewGaugeFunc(prometheus.GaugeOpts{
				Name:        "tokenmargin_gate_in_progress",
				Help:        "Requests at work.",
				ConstLabels: labels,
			}, newValueFunc(&limiter.ActiveCount)),
			prometheus.NewGaugeFunc(prometheus.GaugeOpts{
				Name:        "tokenmargin_gate_waiting",
				Help:        "Requests waiting their turn.",
				ConstLabels: labels,
			}, newValueFunc(&limiter.WaitingCount)),
			prometheus.NewCounterFunc(prometheus.CounterOpts{
				Name:        "tokenmargin_gate_refused_total",
				Help:        "Requests refused for overload.",
				ConstLabels: labels,
			}, newValueFunc(&limiter.rejectedCount)))
	}
	return metrics
}

// RegisterRoute gives endpoint its own label values. It must be called before requests are served.
func (m *Metrics) RegisterRoute(endpoint route.Route) {
	m.addRoute(routeKey{method: endpoint.Method, path: endpoint.Path}, endpoint.Method, endpoint.Path)
}

func (m *Metrics) addRoute(key routeKey, method, path string) {
	m.metricsByRoute[key] = sync.OnceValue(func() *routeMetrics {
		return &routeMetrics{
			method:         method,
			path:           path,
			successCounter: m.requestCounter.WithLabelValues(method, path, "200"),
			duration:       m.durations.WithLabelValues(method, path),
		}
	})
}

func (m *Metrics) addRecordCounts(importCounts store.ImportCounts) {
	for i, count := range [...]int64{
		importCounts.Accepted,
		importCounts.Duplicates,
		importCounts.Replaced,
		importCounts.Rejected,
		importCounts.Skipped,
	} {
		if count > 0 {
			m.recordCounters[i].Add(float64(count))
		}
	}
}

func (m *Metrics) HandleGetMetrics(c echo.Context) error {
	m.handler.ServeHTTP(c.Response(), c.Request())
	return nil
}

// ObserveRequests records metrics for each request and logs it at debug level. It uses the route pattern instead of
// the URL, which can contain a customer ID or a sign-in secret.
func (m *Metrics) ObserveRequests(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		start := time.Now()
		r := c.Request()
		if err := next(c); err != nil {
			c.Error(err)
		}
		getRouteMetrics, isKnownRoute := m.metricsByRoute[routeKey{method: r.Method, path: c.Path()}]
		if !isKnownRoute {
			getRouteMetrics = m.metricsByRoute[routeKey{}]
		}
		metrics := getRouteMetrics()
		elapsed := time.Since(start)
		status := c.Response().Status
		metrics.duration.Observe(elapsed.Seconds())
		if status == http.StatusOK {
			metrics.successCounter.Inc()
		} else {
			m.requestCounter.WithLabelValues(metrics.method, metrics.path, strconv.Itoa(status)).Inc()
		}
		if slog.Default().Enabled(r.Context(), slog.LevelDebug) {
			slog.Debug(
				"request",
				slog.String("method", metrics.method),
				slog.String("route", metrics.path),
				slog.Int("status", status),
				slog.Float64("seconds", elapsed.Seconds()),
				slog.String("who", GetPrincipal(c).Name),
				slog.String("client", c.RealIP()),
			)
		}
		return nil
	}
}

// RecordUsageMetrics adds an import result to the record counters. If err is non-nil, only the rejected count is
// reliable and recorded.
func (m *Metrics) RecordUsageMetrics(importResult *app.ImportResult, importOptions app.ImportOptions, err error) {
	switch {
	case importOptions.DryRun || importResult.Kind != string(ingest.KindUsage):
	case err != nil:
		m.addRecordCounts(store.ImportCounts{Rejected: importResult.Rejected})
	default:
		m.addRecordCounts(importResult.ImportCounts)
	}
}

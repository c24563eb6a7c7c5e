package ingest_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
)

func TestReadTracesAcceptsSDKExporterSpans(t *testing.T) {
	for name, newProcessorOption := range map[string]func(sdktrace.SpanExporter) sdktrace.TracerProviderOption{
		"in one batch": func(spanExporter sdktrace.SpanExporter) sdktrace.TracerProviderOption {
			return sdktrace.WithBatcher(spanExporter)
		},
		"one at a time": sdktrace.WithSyncer,
	} {
		t.Run(name, func(t *testing.T) {
			sink := new(collectingSink)
			options := ingest.Options{SpanCache: new(ingest.SpanCache)}
			server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				if _, err := ingest.ReadTraces(body, true, options, sink); err != nil {
					t.Error(err)
				}
			}))
			exporter, err := otlptracehttp.New(t.Context(), otlptracehttp.WithEndpointURL(server.URL+"/v1/traces"))
			requireNoError(t, err)
			provider := sdktrace.NewTracerProvider(newProcessorOption(exporter))
			tracer := provider.Tracer("test")
			startOption := trace.WithTimestamp(time.Unix(1793700000, 0))
			newUsageAttributes := func(inputTokens int) trace.SpanStartOption {
				return trace.WithAttributes(
					attribute.String("gen_ai.request.model", "m"),
					attribute.Int("gen_ai.usage.input_tokens", inputTokens),
				)
			}
			ctx, parentSpan := tracer.Start(t.Context(), "run", startOption, newUsageAttributes(14_426))
			ctx, stepSpan := tracer.Start(ctx, "step", startOption)
			for _, inputTokens := range []int{14_000, 426} {
				_, childSpan := tracer.Start(ctx, "chat", startOption, newUsageAttributes(inputTokens))
				childSpan.End()
			}
			stepSpan.End()
			parentSpan.End()
			requireNoError(t, provider.Shutdown(t.Context()))
			server.Close()
			totals := sumCounts(deduplicateRecords(sink.records))
			if totals[usage.Requests] != 2 ||
				totals.GetTotalTokens() != 14_426 {
				t.Errorf("actual %v", totals)
			}
		})
	}
}

func formatJSONSpan(id, parentID, name string, attributes ...string) string {
	var pairs []string
	for _, pair := range attributes {
		key, attributeValue, _ := strings.Cut(pair, "=")
		valueType := "stringValue"
		if attributeValue[0] <= '9' {
			valueType = "intValue"
		}
		pairs = append(pairs, fmt.Sprintf(`{"key":%q,"value":{%q:%q}}`, key, valueType, attributeValue))
	}
	return fmt.Sprintf(
		`{"traceId":"AA","spanId":%q,"parentSpanId":%q,"name":%q,"startTimeUnixNano":"1793700000000000000","attributes":[%s]}`,
		id,
		parentID,
		name,
		strings.Join(pairs, ","),
	)
}

func TestReadTracesParsesJSONSpans(t *testing.T) {
	const modelAttribute, inputTokensPrefix = "gen_ai.request.model=m", "gen_ai.usage.input_tokens="
	for name, testCase := range map[string]struct {
		spans    []string
		expected string
	}{
		"the customer comes from a span around the call": {[]string{
			formatJSONSpan("1", "", "POST /chat", "customer_id=acme"),
			formatJSONSpan("2", "1", "chat", modelAttribute, inputTokensPrefix+"10", "gen_ai.usage.cache_read.input_tokens=4", "gen_ai.provider.name=openai"),
		}, "in=6 read=4 @ id=aa-2 customer_id=acme provider=openai model=m source=otel"},
		"more cached than input reveals an exclusive emitter": {[]string{
			formatJSONSpan("1", "", "chat", modelAttribute, inputTokensPrefix+"10", "gen_ai.usage.cache_read_input_tokens=40"),
		}, "in=10 read=40 @ id=aa-1 model=m source=otel"},
		"a call within another response's span is its own": {[]string{
			formatJSONSpan("2", "1", "chat", modelAttribute, inputTokensPrefix+"1", "gen_ai.response.id=inner"),
			formatJSONSpan("1", "", "chat", modelAttribute, inputTokensPrefix+"2", "gen_ai.response.id=outer"),
		}, "in=1 @ id=inner model=m source=otel\nin=2 @ id=outer model=m source=otel"},
		"agents and the AI SDK's outer spans restate": {[]string{
			formatJSONSpan("1", "", "agent", modelAttribute, inputTokensPrefix+"9", "gen_ai.operation.name=invoke_agent"),
			formatJSONSpan("2", "", "ai.generateText", "ai.model.id=m", "ai.usage.promptTokens=9"),
			formatJSONSpan("3", "", "ai.generateText.doGenerate", "ai.model.id=m", "ai.model.provider=openai.chat", "ai.usage.promptTokens=9", "ai.telemetry.metadata.customerId=acme"),
		}, "in=9 @ id=aa-3 customer_id=acme provider=openai model=m source=otel"},
	} {
		t.Run(name, func(t *testing.T) {
			body := `{"resourceSpans":[{"scopeSpans":[{"spans":[` + strings.Join(testCase.spans, ",") + `]}]}]}`
			sink := new(collectingSink)
			result, err := ingest.ReadTraces([]byte(body), false, ingest.Options{}, sink)
			requireNoError(t, err)
			if result.RecordCount+result.SkippedCount != int64(len(testCase.spans)) {
				t.Errorf("not every span is accounted for: %+v", result)
			}
			assertRecords(t, sink.records, expandExpectedLines(testCase.expected)...)
			assertRecords(
				t,
				importText(t, body, ingest.Options{}).requireAccepted(t),
				expandExpectedLines(testCase.expected)...)
		})
	}
	for _, isProtobuf := range []bool{true, false} {
		_, err := ingest.ReadTraces([]byte(`{"resourceSpans":[`), isProtobuf, ingest.Options{}, new(collectingSink))
		assertUserError(t, err, "not an OTLP trace export")
	}
}

func TestLongTraceFileCountsEachCallOnce(t *testing.T) {
	const callCount = 30_001
	var builder strings.Builder
	for i := range callCount {
		for _, spanJSON := range []string{formatJSONSpan("1", "", "run"), formatJSONSpan("2", "1", "wrap", "gen_ai.request.model=m", "gen_ai.usage.input_tokens=1"),
			formatJSONSpan("3", "2", "chat", "gen_ai.request.model=m", "gen_ai.usage.input_tokens=1")} {
			builder.WriteString(strings.Replace(spanJSON, "AA", fmt.Sprint(i), 1) + "\n")
		}
	}
	if records := importText(t, builder.String(), ingest.Options{}).requireAccepted(t); len(records) != callCount {
		t.Errorf("%d records", len(records))
	}
}

package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

const (
	postUsageRoute  = "POST /api/v1/usage"
	jsonContentType = "application/json"
)

func TestPostUsage(t *testing.T) {
	server := newShell(t).startServer("serve")
	assertPostCounts := func(expected importCounts, body string, headers ...string) {
		t.Helper()
		assertEqual(
			server.testShell,
			decodeJSON[importCounts](server.sendRequest(200, postUsageRoute, body, headers...)),
			expected,
		)
	}
	assertPostCounts(importCounts{Accepted: 1}, formatJSONRow(1), "Content-Type", jsonContentType)
	assertPostCounts(
		importCounts{Accepted: 1, Duplicates: 1},
		"["+formatJSONRow(1)+","+formatJSONRow(2)+"]",
		"Content-Type",
		jsonContentType,
	)
	assertPostCounts(
		importCounts{Accepted: 2},
		formatJSONRow(3)+formatJSONRow(4),
		"Content-Type",
		"application/x-ndjson",
	)
	assertPostCounts(importCounts{Accepted: 1}, csvHeader+formatCSVRow(5), "Content-Type", "text/csv")
	// curl's default Content-Type.
	assertPostCounts(importCounts{Accepted: 1}, csvHeader+formatCSVRow(6), "Content-Type", formContentType)
	assertPostCounts(importCounts{Accepted: 1}, gzipText(formatJSONRow(7)), "Content-Encoding", "gzip")
	assertPostCounts(importCounts{}, "[]")
	assertPostCounts(importCounts{Replaced: 1}, strings.Replace(formatJSONRow(1), ":100}", ":150}", 1))
	for range 2 { // A record without an id and a timestamp is never a duplicate.
		assertPostCounts(importCounts{Accepted: 1}, `{"model":"m","input_tokens":1,"output_tokens":1}`)
	}
	assertPostCounts(
		importCounts{Accepted: 1},
		`[{"id":"chatcmpl-0123456789abcdef","call_type":"acompletion","status":"success","custom_llm_provider":"openai",
		"model":"m","startTime":1772618400.25,"endTime":1772618401.5,"response_cost":0.5,"prompt_tokens":30,"completion_tokens":4,"total_tokens":34,
		"end_user":"globex","metadata":{"user_api_key_alias":"prod"},"messages":[{"role":"user","content":"hello"}]}]`,
	)

	invalidRow := strings.Replace(formatJSONRow(9), ":100}", `:"many"}`, 1)
	server.sendRequest(200, postUsageRoute, formatJSONRow(8)+invalidRow).
		assertContains(`"accepted":1,`, `"rejected":1,`, `"line":2,"field":"output_tokens"`)
	server.sendRequest(400, postUsageRoute, invalidRow).assertContains(`"rejected":1,`, `"problems":[`)
	server.sendRequest(400, postUsageRoute, formatJSONRow(10)+formatJSONRow(11)[:60]).assertContains("cut off")
	server.sendRequest(400, postUsageRoute, pricesCSV).assertContains("/api/v1/imports")
	server.sendRequest(400, postUsageRoute, zipFiles(map[string]string{"a.jsonl": formatJSONRow(12)})).
		assertContains("archive")
	server.sendRequest(200, postUsageRoute+"?dry_run=true", formatJSONRow(13)).assertContains(`"accepted":1,`)
	actual := decodeJSON[usageReport](
		server.sendRequest(200, "GET /api/v1/reports/usage?by=customer&sort=key&limit=2&offset=1", ""),
	)
	assertEqual(server.testShell, actual.formatRequestCounts(), "acme=8 globex=1")
	assertEqual(server.testShell, actual.Summary, usageTotals{
		Requests:            11,
		UncachedInputTokens: 8032,
		OutputTokens:        856,
		Cost:                mustParseAmount("0.5"),
		UnpricedRequests:    10,
	})
}

func TestReportRoutes(t *testing.T) {
	server := newCompanyShell(t).startServer("serve")
	actual := server.sendRequest(
		200,
		"POST /api/v1/simulations?to=2026-01",
		`{"plans":[{"name":"pro","monthly_fee":25}]}`,
		"Content-Type",
		formContentType,
	)
	assertEqual(server.testShell, decodeJSON[reportResponse[marginSummary]](actual).Summary, marginSummary{
		mustParseAmount("50"),
		mustParseAmount("32.5"),
		mustParseAmount("17.5"),
	})
	server.sendRequest(200, "GET /api/v1/reports/plans?plan=pro&format=csv", "").assertContains("pro,2,80,52,65,15,")
	server.sendRequest(404, "GET /api/v1/reports/nonsense", "").assertContains("free-tier")
	server.sendRequest(400, "GET /api/v1/reports/customers?by=nonsense", "").assertContains(`"problems":["by is`)
	server.sendRequest(413, "POST /api/v1/simulations", strings.Repeat("#", 2<<20+1))
	server.sendRequest(422, "POST /api/v1/imports?name=cut.jsonl", formatJSONRow(1)+formatJSONRow(2)[:60]).
		assertContains("cut.jsonl: line 2")
}

func TestTracesFromOTLPExporter(t *testing.T) {
	for name, newProcessorOption := range map[string]func(sdktrace.SpanExporter) sdktrace.TracerProviderOption{
		"in one batch": func(spanExporter sdktrace.SpanExporter) sdktrace.TracerProviderOption {
			return sdktrace.WithBatcher(spanExporter)
		},
		"one at a time": sdktrace.WithSyncer,
	} {
		t.Run(name, func(t *testing.T) {
			server := newShell(t).startServer("serve")
			exporter, err := otlptracehttp.New(
				t.Context(),
				otlptracehttp.WithEndpointURL(server.url+"/v1/traces"),
				otlptracehttp.WithCompression(otlptracehttp.GzipCompression),
				otlptracehttp.WithHeaders(map[string]string{"Authorization": "Bearer " + server.apiKey}),
			)
			server.requireNoError(err)
			provider := sdktrace.NewTracerProvider(newProcessorOption(exporter))
			startSpan := func(ctx context.Context, customer string, tokenCount int) (context.Context, trace.Span) {
				return provider.Tracer("test").
					Start(ctx, "span", trace.WithAttributes(attribute.String("customer_id", customer),
						attribute.String("gen_ai.request.model", "m"),
						attribute.Int("gen_ai.usage.input_tokens", tokenCount)),
					)
			}
			recordModelCall := func(ctx context.Context, customer string, tokenCount int) {
				_, span := startSpan(ctx, customer, tokenCount)
				span.End()
			}
			ctx, requestSpan := startSpan(t.Context(), "acme", 14_426)
			ctx, stepSpan := provider.Tracer("test").Start(ctx, "step")
			recordModelCall(ctx, "", 14_000)
			recordModelCall(ctx, "", 400)
			recordModelCall(ctx, "own", 26)
			stepSpan.End()
			requestSpan.End()

			ctx, requestSpan = provider.Tracer("test").
				Start(t.Context(), "enqueue", trace.WithAttributes(attribute.String("customer_id", "early")))
			requestSpan.End()
			recordModelCall(ctx, "", 5)

			ctx, requestSpan = startSpan(t.Context(), "outer", 70)
			requestSpan.End()
			recordModelCall(ctx, "", 70)
			server.requireNoError(provider.Shutdown(t.Context()))
			actual := server.getUsageReport("--by", "customer", "--sort", "key")
			assertEqual(server.testShell, actual.formatRequestCounts(), "acme=2 early=1 outer=1 own=1")
			assertEqual(server.testShell, actual.Summary.UncachedInputTokens, 14_426+5+70)
		})
	}
}

func TestTracesInJSONEncoding(t *testing.T) {
	server := newShell(t).startServer("serve")
	formatSpanBatch := func(id, parentID int, attributes string) string {
		return fmt.Sprintf(
			`{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"%032d","spanId":"%016d","parentSpanId":"%016d",
			"name":"chat","startTimeUnixNano":"1772618400000000000","attributes":[%s]}]}]}]}`,
			1,
			id,
			parentID,
			attributes,
		)
	}
	const callAttributesFormat = `{"key":"gen_ai.request.model","value":{"stringValue":"m"}},{"key":"gen_ai.usage.input_tokens","value":{"intValue":"%d"}}`
	formatAttribute := func(key, value string) string {
		return fmt.Sprintf(`{"key":%q,"value":{"stringValue":%q}}`, key, value)
	}
	postTraces := func(body string) commandOutput {
		return server.sendRequest(200, "POST /v1/traces", body, "Content-Type", jsonContentType)
	}
	childSpan := formatSpanBatch(3, 2, fmt.Sprintf(callAttributesFormat, 10))
	rootSpan := formatSpanBatch(1, 0, formatAttribute("customer_id", "acme")+","+formatAttribute("feature", "search"))
	for _, step := range [][2]string{
		{childSpan, "(unattributed)=1"}, {
			formatSpanBatch(2, 1, formatAttribute("user.id", "ann")),
			"ann=1",
		}, {rootSpan, "acme=1"},
		{childSpan, "acme=1"}, {rootSpan, "acme=1"}, // Retries.
	} {
		postTraces(step[0])
		assertEqual(server.testShell, server.getUsageReport("--by", "customer").formatRequestCounts(), step[1])
	}
	assertEqual(server.testShell, server.getUsageReport("--by", "feature").formatRequestCounts(), "search=1")
	postTraces(formatSpanBatch(4, 0, fmt.Sprintf(callAttributesFormat, -1))).assertContains(`"rejectedSpans":"1"`)
	server.sendRequest(400, "POST /v1/traces", formatJSONRow(1), "Content-Type", jsonContentType).
		assertContains("resourceSpans")
	server.sendRequest(415, "POST /v1/traces", childSpan, "Content-Type", formContentType)
}

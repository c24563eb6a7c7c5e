package main

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"google.golang.org/protobuf/encoding/protowire"
)

func TestLimitsRejectInputUnderMemoryCap(t *testing.T) {
	if runtime.GOOS != "linux" || isRaceDetectorEnabled() {
		t.Skip("the cap needs Linux, and no race detector")
	}
	t.Setenv("GOMAXPROCS", "2")
	// DuckDB allocates a thread stack per core.
	shell := testShell{T: t, directory: t.TempDir(), memoryLimitKiB: (2048 + 16*runtime.NumCPU()) << 10}
	server := shell.startServer("serve")
	defer func() {
		server.killProcess()
		if t.Failed() {
			t.Logf("the server said: %.1500s", server.logBuffer)
		}
	}()
	formatRecord := func(fields string) string {
		return `{"model":"m","output_tokens":1,` + fields + "}\n"
	}
	formatNumberedItems := func(format string, count int) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ",")
	}
	buildGzippedMiB := func(count int, filler string) string {
		return strings.Repeat(gzipText(strings.Repeat(filler, 1<<20/len(filler))), count)
	}
	nestedArchive := formatJSONRow(1)
	for range 6 {
		nestedArchive = zipFiles(map[string]string{"inner.zip": nestedArchive})
	}
	const importsRoute, simulationsRoute = "POST /api/v1/imports", "POST /api/v1/simulations"
	var maxDuration time.Duration
	for name, testCase := range map[string]struct {
		route, body     string
		expectedStatus  int
		expectedMessage string
	}{
		"a line of 4 GiB": {
			route:           postUsageRoute,
			body:            gzipText(formatJSONRow(1)+`{"model":"`) + buildGzippedMiB(4096, "x"),
			expectedStatus:  400,
			expectedMessage: "64 MiB",
		},
		"a CSV row of 4 GiB": {
			route:           importsRoute,
			body:            gzipText(csvHeader+formatCSVRow(1)+`"`) + buildGzippedMiB(4096, "x"),
			expectedStatus:  422,
			expectedMessage: "64 MiB",
		},
		"an array's item of 4 GiB": {
			route:           importsRoute,
			body:            gzipText("["+formatJSONRow(1)+`,{"model":"`) + buildGzippedMiB(4096, "x"),
			expectedStatus:  422,
			expectedMessage: "64 MiB",
		},
		"4 GiB unpacked": {
			route:           postUsageRoute,
			body:            gzipText(formatJSONRow(1)) + buildGzippedMiB(4096, `{"type":"ping","padding":"`+strings.Repeat("x", 1<<20-29)+"\"}\n"),
			expectedStatus:  400,
			expectedMessage: "1024 MiB",
		},
		"spans of 4 GiB": {
			route:           "POST /v1/traces",
			body:            buildGzippedMiB(4096, " "),
			expectedStatus:  413,
			expectedMessage: "limit",
		},
		"plans of 4 GiB": {
			route:           importsRoute + "?kind=plans",
			body:            gzipText("plans:\n") + buildGzippedMiB(4096, "#"),
			expectedStatus:  422,
			expectedMessage: "limit",
		},
		"nested JSON": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":1,"tags":` + strings.Repeat("[", 1e6) + strings.Repeat("]", 1e6)),
			expectedStatus:  400,
			expectedMessage: "line 1",
		},
		"nested lists": {
			route:           postUsageRoute,
			body:            strings.Repeat(`{"data":[`, 20) + formatJSONRow(1) + strings.Repeat("]}", 20),
			expectedStatus:  400,
			expectedMessage: "list",
		},
		"nested archives": {
			route:           importsRoute,
			body:            nestedArchive,
			expectedStatus:  422,
			expectedMessage: "archive",
		},
		"keys": {
			route:           postUsageRoute,
			body:            formatRecord(formatNumberedItems(`"k%d":1`, 100_001)),
			expectedStatus:  400,
			expectedMessage: "keys",
		},
		"tags": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":1,"tags":{` + formatNumberedItems(`"%d":"a"`, 65) + "}"),
			expectedStatus:  400,
			expectedMessage: "64",
		},
		"a long text": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":1,"customer_id":"` + strings.Repeat("x", 1025) + `"`),
			expectedStatus:  400,
			expectedMessage: "customer_id",
		},
		"a count above 10¹²": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":1000000000001`),
			expectedStatus:  400,
			expectedMessage: "input_tokens",
		},
		"a count above 64 bits": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":18446744073709551617`),
			expectedStatus:  400,
			expectedMessage: "input_tokens",
		},
		"a cost of 10⁹⁹⁹⁹⁹⁹⁹⁹⁹": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":1,"billed_cost":1e999999999`),
			expectedStatus:  400,
			expectedMessage: "billed_cost",
		},
		"a date in 2014": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":1,"timestamp":"2014-12-31"`),
			expectedStatus:  400,
			expectedMessage: "timestamp",
		},
		"a date next week": {
			route:           postUsageRoute,
			body:            formatRecord(`"input_tokens":1,"timestamp":"` + time.Now().AddDate(0, 0, 7).Format(time.DateOnly) + `"`),
			expectedStatus:  400,
			expectedMessage: "timestamp",
		},
		"bad rows without end": {
			route:           importsRoute,
			body:            gzipText(csvHeader) + buildGzippedMiB(4096, "a,b,c,d,e,f,g,h\n"),
			expectedStatus:  422,
			expectedMessage: "line",
		},
		"a long scenario": {
			route:           simulationsRoute,
			body:            strings.Repeat("#", 1<<20+1),
			expectedStatus:  400,
			expectedMessage: "limit",
		},
		"a nested scenario": {
			route:           simulationsRoute,
			body:            strings.Repeat("[", 1<<19),
			expectedStatus:  400,
			expectedMessage: "levels",
		},
		"a scenario of dashes": {
			route:           simulationsRoute,
			body:            "plans:\n" + strings.Repeat("- ", 1<<18) + "x",
			expectedStatus:  400,
			expectedMessage: "levels",
		},
		"brackets in quotes": {
			route:           simulationsRoute,
			body:            strings.Repeat(`["]",`, 1<<17),
			expectedStatus:  400,
			expectedMessage: "levels",
		},
		"a long key over a list": {
			route:           simulationsRoute,
			body:            strings.Repeat("k", 1<<19) + ": [" + strings.Repeat("a,", 1<<17) + "]",
			expectedStatus:  400,
			expectedMessage: "key",
		},
		"a scenario of aliases": {
			route:           simulationsRoute,
			body:            "moves:\n- &m {customers: [" + formatNumberedItems("c%d", 5000) + "]}\n" + strings.Repeat("- *m\n", 5000),
			expectedStatus:  400,
			expectedMessage: "values",
		},
	} {
		start := time.Now()
		headers := []string{"Content-Type", jsonContentType}
		if strings.HasSuffix(testCase.route, "traces") {
			headers = append(headers, "Content-Encoding", "gzip")
		}
		t.Run(name, func(t *testing.T) {
			server := server
			server.T = t
			server.sendRequest(testCase.expectedStatus, testCase.route, testCase.body, headers...).
				assertContains(testCase.expectedMessage)
		})
		maxDuration = max(maxDuration, time.Since(start))
		if time.Since(start) > 20*time.Second {
			t.Errorf("refusing %s took %s", name, time.Since(start))
		}
	}
	// A request whose Content-Length exceeds the limit is rejected before its body is sent.
	for route, contentLength := range map[string]int64{
		postUsageRoute:        1<<30 + 1,
		"POST /import/upload": 64<<30 + 1,
		simulationsRoute:      2<<20 + 1,
		"POST /sign-in":       2<<20 + 1,
	} {
		_, responseReader := server.sendHeaders(route, contentLength, "Expect: 100-continue\r\n")
		assertEqual(shell, server.readStatus(responseReader), http.StatusRequestEntityTooLarge)
	}
	server.sendRequest(200, postUsageRoute, formatJSONRow(1))
	assertEqual(shell, shell.getUsageReport().Summary.Requests, 1)
	server.stopProcess()
	t.Logf(
		"the slowest refusal took %s, and the peak memory was %d MiB under a cap of %d",
		maxDuration,
		server.process.ProcessState.SysUsage().(*syscall.Rusage).Maxrss>>10,
		shell.memoryLimitKiB>>10,
	)
}

// oversizedInput is a request that must be rejected within the memory and response size limits.
type oversizedInput struct {
	name, route string
	// contentType defaults to jsonContentType.
	contentType string
	// buildBody is called only if the test case runs.
	buildBody       func() string
	expectedStatus  int
	expectedMessage string
}

const (
	postImportRoute     = "POST /api/v1/imports"
	postSimulationRoute = "POST /api/v1/simulations"
	postTracesRoute     = "POST /v1/traces"
	protobufContentType = "application/x-protobuf"
	recordPrefix        = `{"model":"m","input_tokens":1,"output_tokens":1,`
)

// repeatGzipped returns a builder of the gzipped prefix, count copies of item, and suffix. Concatenated gzip members
// form one stream, so a block of items is compressed only once.
func repeatGzipped(prefix, item string, count int, suffix string) func() string {
	return func() string {
		itemsPerBlock := max(1, 1<<20/len(item))
		block := gzipText(strings.Repeat(item, itemsPerBlock))
		return gzipText(prefix) + strings.Repeat(
			block,
			count/itemsPerBlock,
		) + gzipText(strings.Repeat(item, count%itemsPerBlock)+suffix)
	}
}

// buildNumberedItems returns a builder of prefix, format applied to each index below count, and suffix.
func buildNumberedItems(prefix, format string, count int, suffix string) func() string {
	return func() string {
		body := []byte(prefix)
		for i := range count {
			body = fmt.Appendf(body, format, i)
		}
		return string(body) + suffix
	}
}

func repeatItem(prefix, item string, count int, suffix string) func() string {
	return func() string { return prefix + strings.Repeat(item, count) + suffix }
}

// buildProtobufSpan builds an export request whose one span has attributeCount empty attributes.
func buildProtobufSpan(attributeCount int) func() string {
	const emptyAttribute = "\x4a\x00" // Field 9, of length 0.
	size := attributeCount * len(emptyAttribute)
	var prefix []byte
	for _, fieldNumber := range []protowire.Number{2, 2, 1} { // spans, within scope_spans, within resource_spans.
		header := protowire.AppendTag(nil, fieldNumber, protowire.BytesType)
		header = protowire.AppendVarint(header, uint64(size+len(prefix)))
		prefix = append(header, prefix...)
	}
	return repeatGzipped(string(prefix), emptyAttribute, attributeCount, "")
}

// buildParquetList builds a file whose first row has itemCount tags, and whose other rows have none.
func buildParquetList(itemCount, rowCount int) func() string {
	type row struct {
		Model string   `parquet:"model"`
		Tags  []string `parquet:"tags,list,dict"`
	}
	return func() string {
		rows := make([]row, rowCount)
		rows[0].Tags = slices.Repeat([]string{"a"}, itemCount)
		var file strings.Builder
		if err := parquet.Write(&file, rows); err != nil {
			panic(err)
		}
		return file.String()
	}
}

func listOversizedRecords() []oversizedInput {
	const spanPrefix = `{"resourceSpans":[{"scopeSpans":[{"spans":[{"attributes":[`
	const csvPrefix = "timestamp,model,input_tokens,output_tokens,tags\n2026-03-01,m,1,1,"
	wideObject := `"k":{` + strings.Repeat(`"":1,`, 99_999) + `"":1},`
	return []oversizedInput{
		{
			name:            "tags in a list",
			route:           postUsageRoute,
			expectedStatus:  400,
			expectedMessage: "64 tags",
			buildBody: repeatGzipped(
				"\n"+formatJSONRow(1)+strings.Repeat(recordPrefix+`"tags":"{"}`+"\n", 2)+recordPrefix+`"tags":[`,
				"1,",
				25e6,
				"1]}\n",
			),
		},
		{name: "tags in a JSON document", route: postUsageRoute, expectedStatus: 400, expectedMessage: "64 tags",
			buildBody: repeatGzipped(recordPrefix+`"tags":[`, "1,", 25e6, "1]}")},
		{name: "tags in text", route: postUsageRoute, expectedStatus: 400, expectedMessage: "64 tags",
			buildBody: repeatGzipped(recordPrefix+`"tags":"`, "a,", 25e6, `"}`)},
		{name: "tags in escaped JSON", route: postUsageRoute, expectedStatus: 400, expectedMessage: "64 tags",
			buildBody: repeatGzipped(recordPrefix+`"tags":"[`, `\"a\",`, 8e6, `1]"}`)},
		{name: "tags in a CSV cell", route: postUsageRoute, expectedStatus: 400, expectedMessage: "64 tags",
			buildBody: repeatGzipped(csvPrefix+`"[`, `""a"",`, 10e6, "1]\"\n")},
		{
			name:            "tags in Parquet",
			route:           postImportRoute,
			expectedStatus:  422,
			expectedMessage: "items in a list",
			buildBody:       buildParquetList(5e6, 2),
		},
		{
			name:            "cells in a CSV row",
			route:           postUsageRoute,
			expectedStatus:  400,
			expectedMessage: "100000 cells",
			buildBody:       repeatGzipped(csvPrefix, ",", 60e6, "\n"),
		},
		{
			name:            "a vendor's tags",
			route:           postUsageRoute,
			expectedStatus:  400,
			expectedMessage: "prompt_tokens",
			buildBody: repeatGzipped(
				`{"call_type":"completion","model":"m","startTime":1772359200,"prompt_tokens":-1,"request_tags":[`,
				"1,",
				25e6,
				"1]}",
			),
		},
		{
			name:            "keys in a vendor's metadata",
			route:           postUsageRoute,
			expectedStatus:  400,
			expectedMessage: "100000 keys",
			buildBody: repeatGzipped(
				`{"model":"m","usage":{"prompt_tokens":1,"completion_tokens":1},"metadata":{`,
				`"":1,`,
				10e6,
				`"customer_id":"acme"}}`,
			),
		},
		{name: "many wide objects", route: postUsageRoute, expectedStatus: 400, expectedMessage: "input_tokens",
			buildBody: repeatGzipped(`{"model":"m","input_tokens":-1,`, wideObject, 100, `"output_tokens":1}`)},
		{name: "escaped text", route: postUsageRoute, expectedStatus: 400, expectedMessage: "1024 bytes",
			buildBody: repeatGzipped(recordPrefix+`"customer_id":"`, `\n`+"\xe9", 16e6, `"}`)},
		{name: "a long number", route: postUsageRoute, expectedStatus: 400, expectedMessage: "billed_cost",
			buildBody: repeatGzipped(recordPrefix+`"billed_cost":`, "1", 50e6, "}")},
		{name: "a long key", route: postUsageRoute, expectedStatus: 400, expectedMessage: "token count",
			buildBody: repeatGzipped(`{"model":"m","tokens`, "x", 50e6, `":1}`)},
		{name: "a long column name", route: postUsageRoute, expectedStatus: 400, expectedMessage: "token count",
			buildBody: repeatGzipped("model,tokens"+strings.Repeat("x", 60_000)+"\n", "m,1\n", 1000, "")},
		{
			name:            "empty records in a list",
			route:           postUsageRoute,
			expectedStatus:  400,
			expectedMessage: "invalid",
			buildBody:       repeatGzipped(`{"calls":[`, "{},", 16e6, "{}]}"),
		},
		{
			name:            "a line past the limit",
			route:           postUsageRoute,
			expectedStatus:  400,
			expectedMessage: "64 MiB",
			buildBody:       repeatGzipped(formatJSONRow(1)+`{"model":"`, "x", 1<<30, ""),
		},
		{
			name:            "a document past the limit",
			route:           postUsageRoute,
			expectedStatus:  400,
			expectedMessage: "64 MiB",
			buildBody:       repeatGzipped(`[{"model":"`, "x", 1<<30, ""),
		},
		{
			name:            "attributes in OTLP JSON",
			route:           postTracesRoute,
			expectedStatus:  200,
			expectedMessage: "100000 attributes",
			buildBody:       repeatGzipped(spanPrefix, `{"value":{"":1}},`, 2e6, "{}]}]}]}]}"),
		},
		{
			name:            "attributes in OTLP protobuf",
			route:           postTracesRoute,
			contentType:     protobufContentType,
			expectedStatus:  200,
			expectedMessage: "100000 attributes",
			buildBody:       buildProtobufSpan(20e6),
		},
	}
}

func listOversizedTables() []oversizedInput {
	const rowCount = 5_000_001
	const catalogPrefix = `[{"api_pattern":"x","models":[`
	const rowLimitMessage = "limit of 5000000 rows"
	const recordLimitMessage = "limit of 1000000 records"
	return []oversizedInput{
		{
			name:            "subscriptions",
			expectedMessage: rowLimitMessage,
			buildBody:       repeatGzipped("customer_id,plan,start\n", "acme,pro,2026-01-01\n", rowCount, ""),
		},
		{
			name:            "subscriptions in JSON Lines",
			expectedMessage: rowLimitMessage,
			buildBody:       repeatGzipped("", `{"customer_id":"a","plan":"b"}`+"\n", rowCount, ""),
		},
		{name: "subscriptions in one JSON list", expectedMessage: rowLimitMessage,
			buildBody: repeatGzipped(`{"subscriptions":[{"customer_id":"a","plan":"b"},`, "{},", 20e6, "{}]}")},
		{
			name:            "invalid subscriptions",
			expectedMessage: "more problems",
			buildBody:       repeatGzipped("customer_id,plan,start\n", "acme,,2026-01-01\n", 1e6, ""),
		},
		{
			name:            "customers",
			expectedMessage: rowLimitMessage,
			buildBody:       repeatGzipped("customer_id,name\n", "acme,Acme\n", rowCount, ""),
		},
		{
			name:            "prices",
			expectedMessage: rowLimitMessage,
			buildBody:       repeatGzipped("model,input,output\n", "m,2,10\n", rowCount, ""),
		},
		{
			name:            "rates",
			expectedMessage: rowLimitMessage,
			buildBody:       repeatGzipped("date,from,to,rate\n", "2026-01-01,EUR,USD,1.1\n", rowCount, ""),
		},
		{
			name:            "a bill",
			expectedMessage: rowLimitMessage,
			buildBody:       repeatGzipped("date,provider,amount\n", "2026-01-01,openai,1\n", rowCount, ""),
		},
		{
			name:            "days of a bill",
			expectedMessage: "limit of 500000",
			buildBody:       buildNumberedItems("date,provider,amount,project\n", "2026-01,openai,1,p%d\n", 20_000, ""),
		},
		{
			name:            "costs",
			expectedMessage: "limit of 2000 rows",
			buildBody:       repeatGzipped("name,amount,month\n", "rent,1,2026-01\n", rowCount, ""),
		},
		{
			name:            "invoices",
			expectedMessage: recordLimitMessage,
			buildBody: buildNumberedItems(
				"invoice_id,customer_id,amount,issued\n",
				"i%d,acme,1,2026-01-01\n",
				1_000_001,
				"",
			),
		},
		{
			name:            "Stripe's invoices",
			expectedMessage: recordLimitMessage,
			buildBody: repeatGzipped(
				"",
				`{"object":"invoice","id":"in_1","customer":"cus_1","currency":"usd","status":"paid","created":1772359200,"total":1,"lines":{"data":[]}}`+"\n",
				1_000_001,
				"",
			),
		},
		{
			name:            "invalid objects in Stripe's list",
			expectedMessage: "more problems",
			buildBody: repeatGzipped(
				`{"object":"list","data":[{"object":"invoice"}]}`+"\n"+`{"object":"list","data":[`,
				`{"object":"customer"},`,
				900_000,
				"{}]}\n",
			),
		},
		{name: "plans", expectedMessage: "limit", buildBody: repeatGzipped("plans:\n", "- name: \xe9\n", 6e6, "")},
		{
			name:            "a public catalog",
			expectedMessage: "150000 values",
			buildBody:       repeatGzipped(catalogPrefix, "{},", 5e6, "{}]}]"),
		},
		{
			name:            "a public catalog without prices",
			expectedMessage: "no token prices",
			buildBody:       repeatGzipped(catalogPrefix, "{},", 149_000, "{}]}]"),
		},
	}
}

func listOversizedDocuments() []oversizedInput {
	longText := strings.Repeat("x", 400_000)
	return []oversizedInput{
		{
			name:            "unknown keys in YAML",
			expectedMessage: "keys",
			buildBody:       buildNumberedItems("", "k%d: 1\n", 70_000, ""),
		},
		{
			name:            "fewer unknown keys in YAML",
			expectedMessage: "more problems",
			buildBody:       buildNumberedItems("", "k%d: 1\n", 200, ""),
		},
		{
			name:            "unknown keys in JSON",
			expectedMessage: "keys",
			buildBody:       buildNumberedItems("{", `"k%d":1,`, 70_000, `"k":1}`),
		},
		{name: "a long list", expectedMessage: "values", buildBody: repeatItem("retire: [", "a,", 500_000, "a]")},
		{
			name:            "a long list of nulls",
			expectedMessage: "empty values",
			buildBody:       repeatItem("plans:\n", "-\n", 120_000, ""),
		},
		{
			name:            "keys without values",
			expectedMessage: "empty values",
			buildBody:       repeatItem("plans: [", "{a},", 45_000, "]"),
		},
		{name: "many documents", expectedMessage: "`---`", buildBody: repeatItem("", "---\n", 40_000, "")},
		{name: "many wide mappings", expectedMessage: "more problems", buildBody: func() string {
			return "plans:\n" + strings.Repeat(buildNumberedItems("-\n", " k%d: 1\n", 200, "")(), 240)
		}},
		{name: "empty plans", expectedMessage: "plans", buildBody: repeatItem("plans: [", "a,", 124_000, "a]")},
		{
			name:            "a long value",
			expectedMessage: "write a number",
			buildBody:       repeatItem("overhead_percent: ", "x", 1e6, ""),
		},
		{
			name:            "a long value in aliases",
			expectedMessage: "aliases",
			buildBody:       repeatItem("retire:\n- &a "+longText+"\n", "- *a\n", 20_000, ""),
		},
		{
			name:            "unknown keys in a form",
			route:           "POST /settings/plans/edit",
			contentType:     formContentType,
			expectedMessage: "keys",
			buildBody:       buildNumberedItems("", "doc.k%d=1&", 9_000, ""),
		},
	}
}

func TestRejectionsUseBoundedResources(t *testing.T) {
	if runtime.GOOS != "linux" || isRaceDetectorEnabled() {
		t.Skip("peak memory is read from /proc, and the race detector multiplies it")
	}
	t.Setenv("GOMAXPROCS", "2")
	inputs := listOversizedRecords()
	for _, input := range listOversizedTables() {
		input.route = postImportRoute
		input.expectedStatus = http.StatusUnprocessableEntity
		inputs = append(inputs, input)
	}
	for _, input := range listOversizedDocuments() {
		input.route = cmp.Or(input.route, postSimulationRoute)
		input.expectedStatus = http.StatusBadRequest
		inputs = append(inputs, input)
	}
	for _, input := range inputs {
		t.Run(input.name, func(t *testing.T) { assertBoundedRejection(t, input) })
	}
}

// assertBoundedRejection starts a new server for input, so that the peak memory reflects only that input.
func assertBoundedRejection(t *testing.T, input oversizedInput) {
	const maxPeakMiB = 256
	const maxResponseBytes = 256 << 10
	shell := testShell{T: t, directory: t.TempDir(), memoryLimitKiB: (2048 + 16*runtime.NumCPU()) << 10}
	server := shell.startServer("serve")
	headers := []string{"Content-Type", cmp.Or(input.contentType, jsonContentType)}
	if input.route == postTracesRoute {
		headers = append(headers, "Content-Encoding", "gzip")
	}
	body := input.buildBody()
	start := time.Now()
	response := server.sendRequest(input.expectedStatus, input.route, body, headers...).stdout
	duration := time.Since(start)
	peakMiB := server.readPeakKiB() >> 10
	server.killProcess()
	state := server.process.ProcessState
	t.Logf(
		"%d ms, %d ms of CPU, %d MiB, a response of %d bytes",
		duration.Milliseconds(),
		(state.UserTime() + state.SystemTime()).Milliseconds(),
		peakMiB,
		len(response),
	)
	if !strings.Contains(response, input.expectedMessage) {
		t.Errorf("the response does not contain %q: %.500s", input.expectedMessage, response)
	}
	if peakMiB > maxPeakMiB {
		t.Errorf("the peak memory is %d MiB, expected at most %d", peakMiB, maxPeakMiB)
	}
	if len(response) > maxResponseBytes {
		t.Errorf("the response has %d bytes, expected at most %d", len(response), maxResponseBytes)
	}
}

// readPeakKiB reads VmHWM, since ru_maxrss includes the memory of the test process that forked the server.
func (s testServer) readPeakKiB() (peakKiB int) {
	processStatus, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid))
	s.requireNoError(err)
	_, value, _ := strings.Cut(string(processStatus), "VmHWM:")
	_, err = fmt.Sscan(value, &peakKiB)
	s.requireNoError(err)
	return peakKiB
}

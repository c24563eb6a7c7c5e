package integration

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/store/resolve"
	"tokenmargin/internal/usage"
)

var identitySeedCount = flag.Int("identity-seeds", 6, "how many random histories TestEveryCallCountsOnce tries")

// modelCall is the ground truth of one model call.
type modelCall struct {
	index                      int
	timestamp                  time.Time
	customer                   string
	promptTokens, outputTokens int64
}

// logStep sends or imports one batch of usage records.
type logStep func(*identityRun)

// identityRun is the state of one test run: a workspace into which several applications log their calls.
type identityRun struct {
	*workspaceFixture
	random                     *rand.Rand
	importCount, conflictCount int
}

// generateCalls returns random calls for three customers of application. If isClassifier is true, all calls have
// identical token counts.
func generateCalls(random *rand.Rand, application string, isClassifier bool) []modelCall {
	calls := make([]modelCall, 60+random.IntN(60))
	// The calls cross a month boundary, so they are stored in two partitions.
	timestamp := time.Date(2026, 3, 31, 23, 50, 0, 0, time.UTC)
	meanInterval := []time.Duration{time.Second, 10 * time.Second, 3 * time.Minute}[random.IntN(3)]
	for i := range calls {
		timestamp = timestamp.Add(time.Duration(random.ExpFloat64() * float64(meanInterval)))
		calls[i] = modelCall{
			index:        i,
			timestamp:    timestamp.Truncate(time.Second),
			customer:     fmt.Sprint(application, "-", random.IntN(3)),
			promptTokens: 100 + random.Int64N(5000), outputTokens: 2 + random.Int64N(500),
		}
		if isClassifier {
			calls[i].promptTokens = 500
			calls[i].outputTokens = 2
		}
	}
	return calls
}

// formatLine returns a call as a JSON line. fieldPairs holds alternating names and values that override the defaults;
// an empty value removes the field.
func formatLine(call modelCall, fieldPairs ...string) string {
	values := map[string]string{
		"timestamp": call.timestamp.Format(time.RFC3339Nano), "customer_id": call.customer, "model": "dime",
		"uncached_input_tokens": fmt.Sprint(call.promptTokens), "output_tokens": fmt.Sprint(call.outputTokens),
	}
	for pair := range slices.Chunk(fieldPairs, 2) {
		values[pair[0]] = pair[1]
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if values[name] != "" {
			parts = append(parts, fmt.Sprintf("%q:%q", name, values[name]))
		}
	}
	return "{" + strings.Join(parts, ",") + "}\n"
}

func formatLines(calls []modelCall, formatCall func(modelCall) string) string {
	var text strings.Builder
	for _, call := range calls {
		text.WriteString(formatCall(call))
	}
	return text.String()
}

// newImportStep returns a step that imports text and, if the import reports an overlap conflict, retries with
// resolution.
func newImportStep(text string, resolution resolve.OverlapPolicy, mapping map[string]string) logStep {
	return func(run *identityRun) {
		options := app.ImportOptions{ColumnByField: mapping}
		run.importCount++
		results, err := run.Importer.ImportFiles(run.t.Context(), "log.jsonl", strings.NewReader(text), options)
		run.requireNoError(err)
		if len(results[0].OverlapConflicts) > 0 {
			run.conflictCount++
			options.Keep = cmp.Or(resolution, resolve.KeepBoth)
			// A match with another application's rows is chance.
			storedCustomer := results[0].OverlapConflicts[0].Examples[0].Customer
			if storedCustomer == "" || !strings.Contains(text, storedCustomer) {
				options.Keep = resolve.KeepBoth
			}
			results, err = run.Importer.ImportFiles(run.t.Context(), "log.jsonl", strings.NewReader(text), options)
			run.requireNoError(err)
		}
		run.requireNoError(results[0].Problems.ToError())
	}
}

// newSendStep returns a step that posts text with an ingest key.
func newSendStep(text, idempotencyKey string) logStep {
	return func(run *identityRun) {
		options := app.ImportOptions{Live: store.LiveOptions{IdempotencyKey: idempotencyKey}}
		_, err := run.Importer.ReceiveUsage(run.t.Context(), strings.NewReader(text), options)
		run.requireNoError(err)
	}
}

// buildRetriedSendSteps returns steps that post lines in random batches, about a third of them twice.
func buildRetriedSendSteps(random *rand.Rand, lines []string, getKey func(batchIndex int) string) (steps []logStep) {
	for batchIndex := 0; len(lines) > 0; batchIndex++ {
		batchSize := min(len(lines), 2+random.IntN(30))
		if batchSize == len(lines)-1 { // A single-record batch is not detected as a retry.
			batchSize++
		}
		step := newSendStep(strings.Join(lines[:batchSize], ""), getKey(batchIndex))
		steps = append(steps, step)
		if random.IntN(3) == 0 {
			steps = append(steps, step)
		}
		lines = lines[batchSize:]
	}
	return steps
}

func getEmptyKey(int) string { return "" }

func formatEachCall(calls []modelCall, formatCall func(modelCall) string) []string {
	return strings.SplitAfter(formatLines(calls, formatCall), "\n")[:len(calls)]
}

// buildOverlappingExportSteps returns steps that import three overlapping exports of calls.
func buildOverlappingExportSteps(
	calls []modelCall,
	resolution resolve.OverlapPolicy,
	formatCall func(call modelCall, exportIndex int) string,
) (steps []logStep) {
	n := len(calls)
	for exportIndex, window := range [][]modelCall{calls[:n/2], calls[n/4 : 3*n/4], calls[n/2:]} {
		steps = append(
			steps,
			newImportStep(
				formatLines(window, func(call modelCall) string { return formatCall(call, exportIndex) }),
				resolution,
				nil,
			),
		)
	}
	return steps
}

func interleaveSteps(random *rand.Rand, sequences ...[]logStep) (steps []logStep) {
	for {
		sequences = slices.DeleteFunc(sequences, func(sequence []logStep) bool { return len(sequence) == 0 })
		if len(sequences) == 0 {
			return steps
		}
		i := random.IntN(len(sequences))
		steps = append(steps, sequences[i][0])
		sequences[i] = sequences[i][1:]
	}
}

// loggingStrategies lists the patterns in which an application logs its calls. Strategies with needsVariedCounts are
// indistinguishable from unrelated traffic when all token counts are equal.
var loggingStrategies = map[string]struct {
	needsVariedCounts bool
	buildSteps        func(random *rand.Rand, calls []modelCall) []logStep
}{
	"stream": {buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		getID := func(call modelCall) string { return fmt.Sprintf("chatcmpl-stream-%08d", call.index) }
		partialLines := formatEachCall(calls, func(call modelCall) string {
			return formatLine(call, "id", getID(call), "output_tokens", "1")
		})
		finalLines := formatEachCall(calls, func(call modelCall) string {
			return formatLine(
				call,
				"id",
				getID(call),
				"customer_id",
				"",
				"source",
				"gateway",
				"timestamp",
				call.timestamp.Add(40*time.Second).Format(time.RFC3339),
			)
		})
		exportSteps := buildOverlappingExportSteps(
			calls,
			resolve.RejectOverlap,
			func(call modelCall, _ int) string { return formatLine(call, "id", getID(call), "feature", "chat") },
		)
		return interleaveSteps(
			random,
			buildRetriedSendSteps(random, partialLines, getEmptyKey),
			buildRetriedSendSteps(random, finalLines, getEmptyKey),
			exportSteps[:random.IntN(4)],
		)
	}},
	"sources": {needsVariedCounts: true, buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		proxyLines := formatEachCall(calls, func(call modelCall) string {
			return formatLine(
				call,
				"id",
				fmt.Sprintf("proxy-request-%08d", call.index),
				"source",
				"proxy",
				"customer_id",
				"",
			)
		})
		tracerLines := formatEachCall(calls, func(call modelCall) string {
			end := call.timestamp.Add(time.Duration(random.IntN(30_000)) * time.Millisecond)
			return formatLine(
				call,
				"id",
				fmt.Sprintf("tracer-span-%08d", call.index),
				"source",
				"tracer",
				"timestamp",
				end.Format(time.RFC3339Nano),
			)
		})
		return interleaveSteps(
			random,
			buildRetriedSendSteps(random, proxyLines, getEmptyKey),
			buildRetriedSendSteps(random, tracerLines, getEmptyKey),
		)
	}},
	"apps": {buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		lines := formatEachCall(calls, func(call modelCall) string {
			return formatLine(
				call,
				"id",
				fmt.Sprintf("app-request-%08d", call.index),
				"source",
				[]string{"web", "mobile"}[random.IntN(2)],
			)
		})
		return buildRetriedSendSteps(random, lines, getEmptyKey)
	}},
	"exports": {buildSteps: func(_ *rand.Rand, calls []modelCall) []logStep {
		return buildOverlappingExportSteps(calls, resolve.KeepStored, func(call modelCall, exportIndex int) string {
			return formatLine(call, "feature", []string{"", "", "chat"}[exportIndex])
		})
	}},
	"remapped": {needsVariedCounts: true, buildSteps: func(_ *rand.Rand, calls []modelCall) []logStep {
		text := formatLines(calls, func(call modelCall) string {
			return formatLine(call, "customer_id", "", "payer_ref", call.customer)
		})
		mappedImportStep := newImportStep(text, resolve.KeepBoth, map[string]string{"customer_id": "payer_ref"})
		return []logStep{newImportStep(text, resolve.KeepBoth, nil), mappedImportStep, mappedImportStep}
	}},
	"pods": {buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		var logsByPod [2]string
		for _, call := range calls {
			logsByPod[random.IntN(2)] += formatLine(call)
		}
		return []logStep{
			newImportStep(logsByPod[0], resolve.KeepBoth, nil),
			newImportStep(logsByPod[1], resolve.KeepBoth, nil),
		}
	}},
	"shared": {needsVariedCounts: true, buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		lines := formatEachCall(calls, func(call modelCall) string {
			return formatLine(call, "request_id", fmt.Sprintf("shared-request-%08d", call.index/4))
		})
		splitIndex := 1 + random.IntN(len(lines)/2)
		rotatedFileSteps := []logStep{
			newImportStep(strings.Join(lines[:splitIndex], ""), resolve.KeepBoth, nil),
			newImportStep(strings.Join(lines[splitIndex:len(lines)-20], ""), resolve.KeepBoth, nil),
		}
		return interleaveSteps(
			random,
			rotatedFileSteps,
			buildRetriedSendSteps(random, lines[len(lines)-30:], getEmptyKey),
		)
	}},
	"short": {buildSteps: func(_ *rand.Rand, calls []modelCall) []logStep {
		return buildOverlappingExportSteps(calls, resolve.KeepBoth, func(call modelCall, _ int) string {
			return formatLine(call, "id", fmt.Sprint(call.index%50))
		})
	}},
	"nil": {buildSteps: func(_ *rand.Rand, calls []modelCall) []logStep {
		step := newImportStep(formatLines(calls, func(call modelCall) string {
			return formatLine(call, "id", "00000000-0000-0000-0000-000000000000")
		}), resolve.KeepBoth, nil)
		return []logStep{step, step}
	}},
	"singles": {buildSteps: func(_ *rand.Rand, calls []modelCall) (steps []logStep) {
		for _, call := range calls {
			steps = append(steps, newSendStep(formatLine(call), ""))
		}
		return steps
	}},
	"batches": {needsVariedCounts: true, buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		steps := buildRetriedSendSteps(
			random,
			formatEachCall(calls, func(call modelCall) string { return formatLine(call) }),
			getEmptyKey,
		)
		return append(
			steps,
			newImportStep(
				formatLines(calls[10:], func(call modelCall) string { return formatLine(call, "feature", "chat") }),
				resolve.KeepStored,
				nil,
			),
		)
	}},
	"keyed": {buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		linesWithoutTimestamp := formatEachCall(calls, func(call modelCall) string {
			return formatLine(call, "timestamp", "")
		})
		return buildRetriedSendSteps(random, linesWithoutTimestamp, func(batchIndex int) string {
			return fmt.Sprint("batch-", batchIndex)
		})
	}},
	"corrected": {buildSteps: func(random *rand.Rand, calls []modelCall) []logStep {
		getID := func(call modelCall) string { return fmt.Sprintf("corrected-request-%08d", call.index) }
		correctLines := formatEachCall(calls, func(call modelCall) string {
			return formatLine(call, "id", getID(call))
		})
		inflatedLog := formatLines(calls, func(call modelCall) string {
			return formatLine(
				call,
				"id",
				getID(call),
				"uncached_input_tokens",
				fmt.Sprint(1000*call.promptTokens),
				"output_tokens",
				fmt.Sprint(1000*call.outputTokens),
			)
		})
		return []logStep{
			newImportStep(inflatedLog, resolve.RejectOverlap, nil),
			newSendStep(correctLines[random.IntN(len(correctLines))], ""),
			newImportStep(strings.Join(correctLines, ""), resolve.KeepNew, nil),
		}
	}},
	"spans": {buildSteps: buildNestedSpanSteps},
}

// buildNestedSpanSteps logs each call as an outer span with the customer ID, an intermediate span and an inner span.
// The three levels arrive in separate batches or files, in random order.
func buildNestedSpanSteps(random *rand.Rand, calls []modelCall) (steps []logStep) {
	isLive := random.IntN(2) == 0
	for _, level := range random.Perm(3) {
		var spans []string
		for _, call := range calls {
			attributes := fmt.Sprintf(
				`"gen_ai.request.model":"dime","gen_ai.usage.input_tokens":%d,"gen_ai.usage.output_tokens":%d`,
				call.promptTokens,
				call.outputTokens,
			)
			attributes = []string{
				attributes + fmt.Sprintf(`,"customer_id":%q`, call.customer),
				`"step":1`,
				attributes,
			}[level]
			start := call.timestamp.Add(time.Duration(level) * time.Millisecond)
			end := call.timestamp.Add(2*time.Second - time.Duration(level)*time.Millisecond)
			spans = append(
				spans,
				fmt.Sprintf(`{"traceId":"%032x","spanId":"%016x","parentSpanId":"%016x","name":"level %d",`+
					`"startTimeUnixNano":"%d","endTimeUnixNano":"%d","attributes":{%s}}`,
					call.index+1, level+2, level+1, level, start.UnixNano(), end.UnixNano(), attributes),
			)
		}
		body := `{"resourceSpans":[{"scopeSpans":[{"spans":[` + strings.Join(spans, ",") + "]}]}]}\n"
		step := func(run *identityRun) {
			_, err := run.Importer.ReceiveTraces(run.t.Context(), []byte(body), false, app.ImportOptions{})
			run.requireNoError(err)
		}
		if !isLive && level == 1 { // A file that contains no model call is rejected.
			continue
		}
		if !isLive {
			step = newImportStep(body, resolve.KeepBoth, nil)
		}
		steps = append(steps, step, step)
	}
	return steps
}

type customerTotals struct{ requestCount, promptTokens, outputTokens int64 }

// TestEveryCallCountsOnce interleaves all loggingStrategies with random restarts and resolves each overlap conflict
// correctly.
func TestEveryCallCountsOnce(t *testing.T) {
	for seed := range uint64(*identitySeedCount) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 14))
			run := &identityRun{workspaceFixture: newFixture(t, "", ""), random: random}
			expected := map[string]customerTotals{}
			var sequences [][]logStep
			for _, name := range slices.Sorted(maps.Keys(loggingStrategies)) {
				calls := generateCalls(random, name, !loggingStrategies[name].needsVariedCounts && random.IntN(2) == 0)
				for _, call := range calls {
					totals := expected[call.customer]
					expected[call.customer] = customerTotals{
						requestCount: totals.requestCount + 1,
						promptTokens: totals.promptTokens + call.promptTokens,
						outputTokens: totals.outputTokens + call.outputTokens,
					}
				}
				sequences = append(sequences, loggingStrategies[name].buildSteps(random, calls))
			}
			for _, step := range interleaveSteps(random, sequences...) {
				step(run)
				switch random.IntN(60) {
				case 0:
					run.reopenWorkspace()
				case 1, 2, 3:
					// This builds the ledger, so later steps update it incrementally through the change log.
					run.runReport("usage")
				}
			}
			run.assertCustomerTotals(expected)
			if 2*run.conflictCount > run.importCount {
				t.Errorf("%d of %d imports asked", run.conflictCount, run.importCount)
			}
			t.Logf("%d of %d imports asked", run.conflictCount, run.importCount)
		})
	}
}

// assertCustomerTotals compares the stored records and the usage report with expected.
func (run *identityRun) assertCustomerTotals(expected map[string]customerTotals) {
	actual := map[string]customerTotals{}
	run.requireNoError(run.Store.Reader.Scan(run.t.Context(), query.RequestFilter{}, func(record *usage.Record) error {
		customer := strings.Clone(record.GetText(usage.CustomerID))
		totals := actual[customer]
		actual[customer] = customerTotals{
			requestCount: totals.requestCount + 1,
			promptTokens: totals.promptTokens + record.GetCounts().GetPromptTokens(),
			outputTokens: totals.outputTokens + record.GetInt(usage.OutputTokens),
		}
		return nil
	}))
	var requestCount int64
	for customer, totals := range expected {
		requestCount += totals.requestCount
		if actual[customer] != totals {
			run.t.Errorf("%s has %+v; expected %+v", customer, actual[customer], totals)
		}
	}
	if totals, isFound := actual[""]; isFound {
		run.t.Errorf("%+v have no customer", totals)
	}
	run.runReport("usage").getSummary().assertFields(fmt.Sprint("requests=", requestCount))
}

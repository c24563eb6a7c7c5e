package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/app"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/store"
)

// testPrices uses round rates: model "dollar" costs $1 per 1,000 tokens and model "dime" costs $0.10.
const testPrices = `model,input,output,cache_read,cache_write,cache_write_long
acme-large,3,15,0.30,3.75,6
dollar,1000,1000,1000,1000,1000
dime,100,100,100,100,100
`

// workspaceFixture is a Workspace with test helpers.
type workspaceFixture struct {
	*app.Workspace
	t         testing.TB
	directory string
}

func openFixture(t testing.TB, directory string) *workspaceFixture {
	t.Helper()
	openedWorkspace, err := app.Open(t.Context(), directory, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	fixture := &workspaceFixture{openedWorkspace, t, directory}
	t.Cleanup(func() { fixture.Close() })
	return fixture
}

// newFixture creates a workspace with testPrices and imports the non-empty arguments. subscriptions holds
// whitespace-separated rows of customer_id,plan,start,end,seats.
func newFixture(t testing.TB, plans, subscriptions string, usageLog ...string) *workspaceFixture {
	t.Helper()
	fixture := openFixture(t, t.TempDir())
	fixture.importFile("prices.csv", testPrices)
	if plans != "" {
		fixture.importFile("plans.yaml", plans)
	}
	if subscriptions != "" {
		fixture.importFile(
			"subscriptions.csv",
			"customer_id,plan,start,end,seats\n"+strings.Join(strings.Fields(subscriptions), "\n")+"\n",
		)
	}
	if len(usageLog) > 0 {
		fixture.importFile("usage.jsonl", strings.Join(usageLog, ""))
	}
	return fixture
}

func (f *workspaceFixture) reopenWorkspace() {
	f.t.Helper()
	f.requireNoError(f.Close())
	var err error
	f.Workspace, err = app.Open(f.t.Context(), f.directory, store.Options{})
	f.requireNoError(err)
}

func (f *workspaceFixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// importFile imports text as a file and returns the import ID. It fails the test if any row is rejected.
func (f *workspaceFixture) importFile(name, text string) int64 {
	f.t.Helper()
	results, err := f.Importer.ImportFiles(f.t.Context(), name, strings.NewReader(text), app.ImportOptions{})
	f.requireNoError(err)
	f.requireNoError(results[0].Problems.ToError())
	if results[0].Rejected > 0 {
		f.t.Fatalf("%s: rejected %+v", name, results[0].Rejections)
	}
	return results[0].ID
}

// sendUsage submits usage records through the same path as the ingest API.
func (f *workspaceFixture) sendUsage(text string) {
	f.t.Helper()
	_, err := f.Importer.ReceiveUsage(f.t.Context(), strings.NewReader(text), app.ImportOptions{})
	f.requireNoError(err)
}

// formatRequest returns one JSON Lines usage record. timestamp is an RFC 3339 time, or a date for 12:00 UTC.
// extraFields holds additional JSON members.
func formatRequest(timestamp, customer, model string, inputTokens, outputTokens int64, extraFields ...string) string {
	if len(timestamp) == len("2026-01-01") {
		timestamp += "T12:00:00Z"
	}
	return fmt.Sprintf(
		`{"timestamp":%q,"customer_id":%q,"model":%q,"uncached_input_tokens":%d,"output_tokens":%d%s}`+"\n",
		timestamp,
		customer,
		model,
		inputTokens,
		outputTokens,
		strings.Join(append([]string{""}, extraFields...), ","),
	)
}

// formatRequestWithCost returns a request that costs dollars: 1,000 input tokens of model "dollar" per $1.
func formatRequestWithCost(timestamp, customer string, dollars int64, extraFields ...string) string {
	return formatRequest(timestamp, customer, "dollar", dollars*1000, 0, extraFields...)
}

// formatZeroCostRequests returns one unattributed zero-cost request on each of days, to set the date range of the
// data.
func formatZeroCostRequests(days ...string) (lines string) {
	for _, day := range days {
		lines += formatRequest(day, "", "dollar", 1, 0, `"billed_cost":0`)
	}
	return lines
}

// jsonResult is a report, or a value inside one, decoded from JSON as an API client receives it.
type jsonResult struct {
	t        testing.TB
	location string
	value    any
}

func (f *workspaceFixture) decodeResult(location string, value any, err error) jsonResult {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("%s: %v", location, err)
	}
	getText, err := json.Marshal(value)
	f.requireNoError(err)
	decoder := json.NewDecoder(bytes.NewReader(getText))
	decoder.UseNumber()
	result := jsonResult{t: f.t, location: location}
	f.requireNoError(decoder.Decode(&result.value))
	return result
}

// runReport runs the report that reportURL specifies, such as "usage?by=day".
func (f *workspaceFixture) runReport(reportURL string) jsonResult {
	f.t.Helper()
	name, query, _ := strings.Cut(reportURL, "?")
	values, err := url.ParseQuery(query)
	f.requireNoError(err)
	generatedReport, err := f.Reports.RunReport(f.t.Context(), name, values)
	return f.decodeResult(reportURL, generatedReport, err)
}

func (f *workspaceFixture) parseScenario(text string) *simulate.Scenario {
	f.t.Helper()
	var scenario simulate.Scenario
	f.requireNoError(configfile.DecodeAndValidate([]byte(text), &scenario))
	return &scenario
}

func (f *workspaceFixture) parseFilter(query string) analytics.Filter {
	f.t.Helper()
	values, err := url.ParseQuery(query)
	f.requireNoError(err)
	parsedFilter, err := analytics.ParseFilter(values)
	f.requireNoError(err)
	return parsedFilter
}

func (f *workspaceFixture) runScenario(query, scenario string) jsonResult {
	f.t.Helper()
	simulation, err := f.Simulator.RunScenario(f.t.Context(), f.parseFilter(query), f.parseScenario(scenario))
	result := f.decodeResult("scenario?"+query, simulation, err)
	total := new(big.Rat)
	for _, step := range result.getSummary().getList("bridge") {
		total.Add(total, step.getPath("amount").getNumber())
	}
	result.getPath("summary.margin_change").assertEqual(total)
	return result
}

// withSubtest returns a copy of the fixture that reports failures to t.
func (f *workspaceFixture) withSubtest(t testing.TB) *workspaceFixture {
	return &workspaceFixture{f.Workspace, t, f.directory}
}

// assertNotice checks that a notice with code is present if and only if isExpected is true.
func (j jsonResult) assertNotice(code string, isExpected bool) {
	j.t.Helper()
	if isPresent := len(j.findElements("notices", "code", code)) > 0; isPresent != isExpected {
		j.t.Errorf("%s: notice %s is there: %t, expected %t", j.location, code, isPresent, isExpected)
	}
}

// getPath returns the value at a dot-separated path of object keys and array indexes.
func (j jsonResult) getPath(path string) jsonResult {
	j.t.Helper()
	for key := range strings.SplitSeq(path, ".") {
		isFound := false
		switch container := j.value.(type) {
		case map[string]any:
			j.value, isFound = container[key]
		case []any:
			if i, err := strconv.Atoi(key); err == nil && i < len(container) {
				j.value = container[i]
				isFound = true
			}
		}
		if !isFound {
			j.t.Fatalf("%s has no %s", j.location, key)
		}
		j.location += "." + key
	}
	return j
}

func (j jsonResult) getSummary() jsonResult { j.t.Helper(); return j.getPath("summary") }

// getList returns the elements of the array at key, or nil if key is absent.
func (j jsonResult) getList(key string) (elements []jsonResult) {
	values, _ := j.value.(map[string]any)[key].([]any)
	for i, value := range values {
		elements = append(elements, jsonResult{j.t, fmt.Sprintf("%s.%s.%d", j.location, key, i), value})
	}
	return elements
}

// findElements returns the elements of the array at listKey whose field key equals value.
func (j jsonResult) findElements(listKey, key, value string) (matches []jsonResult) {
	for _, element := range j.getList(listKey) {
		if element.getPath(key).getText() == value {
			element.location += "(" + value + ")"
			matches = append(matches, element)
		}
	}
	return matches
}

func (j jsonResult) findElement(listKey, key, value string) jsonResult {
	j.t.Helper()
	matches := j.findElements(listKey, key, value)
	if len(matches) != 1 {
		j.t.Fatalf("%s has %d %s with %s %s: %s", j.location, len(matches), listKey, key, value, j.getText())
	}
	return matches[0]
}

func (j jsonResult) findRow(key, value string) jsonResult {
	j.t.Helper()
	return j.findElement("rows", key, value)
}

func (j jsonResult) getText() string {
	if s, ok := j.value.(string); ok {
		return s
	}
	text, _ := json.Marshal(j.value)
	return string(text)
}

func (j jsonResult) getNumber() *big.Rat {
	j.t.Helper()
	parsedNumber, ok := new(big.Rat).SetString(j.getText())
	if !ok {
		j.t.Fatalf("%s is %s, not a number", j.location, j.getText())
	}
	return parsedNumber
}

// assertFields checks path=value pairs such as "cost=1.5 margin_rate=2/3 plan=pro ltv=null". A decimal must match
// exactly, and a fraction to 12 decimal places.
func (j jsonResult) assertFields(pairs string) {
	j.t.Helper()
	for pair := range strings.FieldsSeq(pairs) {
		path, expected, _ := strings.Cut(pair, "=")
		actual := j.getPath(path)
		expectedNumber, isNumeric := new(big.Rat).SetString(expected)
		switch {
		case isNumeric && strings.Contains(expected, "/"):
			actual.assertNear(expectedNumber)
		case isNumeric:
			actual.assertEqual(expectedNumber)
		case actual.getText() != expected:
			j.t.Errorf("%s = %s, expected %s", actual.location, actual.getText(), expected)
		}
	}
}

func (j jsonResult) assertEqual(expected *big.Rat) {
	j.t.Helper()
	j.assertWithin(expected, new(big.Rat))
}
func (j jsonResult) assertNear(expected *big.Rat) {
	j.t.Helper()
	j.assertWithin(expected, big.NewRat(1, 1e12))
}

// assertWithin checks that the value is within tolerance of expected. A nil expected matches JSON null.
func (j jsonResult) assertWithin(expected, tolerance *big.Rat) {
	j.t.Helper()
	switch {
	case expected == nil && j.value != nil:
		j.t.Errorf("%s = %s, expected null", j.location, j.getText())
	case expected == nil:
	case j.value == nil || new(big.Rat).Abs(subtractRat(j.getNumber(), expected)).Cmp(tolerance) > 0:
		j.t.Errorf("%s = %s, expected %s", j.location, j.getText(), expected.FloatString(18))
	}
}

// assertRowsSumToSummary checks that, for each of keys, the rows sum exactly to the summary value.
func (j jsonResult) assertRowsSumToSummary(keys ...string) {
	j.t.Helper()
	for _, key := range keys {
		total := new(big.Rat)
		for _, row := range j.getList("rows") {
			if row.getPath(key).value != nil {
				total.Add(total, row.getPath(key).getNumber())
			}
		}
		if summaryValue := j.getSummary().getPath(key); summaryValue.value != nil {
			summaryValue.assertEqual(total)
		}
	}
}

func newRat[N int | int64](n N) *big.Rat { return big.NewRat(int64(n), 1) }
func addRat(a, b *big.Rat) *big.Rat      { return new(big.Rat).Add(a, b) }
func subtractRat(a, b *big.Rat) *big.Rat { return new(big.Rat).Sub(a, b) }
func multiplyRat(a, b *big.Rat) *big.Rat { return new(big.Rat).Mul(a, b) }

// divideRat returns a / b, or nil (JSON null) if b is 0.
func divideRat(a, b *big.Rat) *big.Rat {
	if b.Sign() == 0 {
		return nil
	}
	return new(big.Rat).Quo(a, b)
}

func mustParseRat(text string) *big.Rat {
	value, ok := new(big.Rat).SetString(text)
	if !ok {
		panic("not a number: " + text)
	}
	return value
}

package main

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	sharedID   = "request-0123456789"
	responseID = "chatcmpl-0123456789"
	nilUUID    = "00000000-0000-0000-0000-000000000000"
)

// trinoRow is a row of a test table. An empty string is treated as null.
type trinoRow struct {
	id, model, customer, user, feature, billedCost string
	// offsetSeconds is relative to 2026-03-04 23:50 UTC, 600 seconds before midnight.
	offsetSeconds                                                      int
	inputTokens, cachedTokens, outputTokens, responsePart, otherTokens int
}

func (r trinoRow) formatValues() string {
	model := r.model
	if model == "" {
		model = "big"
	}
	return fmt.Sprintf(
		"('%s', timestamp '2026-03-04 23:50:00' + interval '%d' second, '%s', '%s', '%s', '%s', try_cast('%s' as decimal(9, 2)), %d, %d, %d, %d, %d, %d)",
		r.id,
		r.offsetSeconds,
		model,
		r.customer,
		r.user,
		r.feature,
		r.billedCost,
		r.inputTokens,
		r.cachedTokens,
		r.outputTokens,
		r.responsePart,
		r.otherTokens,
		1-min(r.responsePart, 1),
	)
}

// createLogView creates the view "log" from rows, with the ids in idColumn.
func (c trinoCluster) createLogView(idColumn string, rows ...trinoRow) {
	c.Helper()
	var values []string
	for _, row := range rows {
		values = append(values, row.formatValues())
	}
	c.execQuery(
		fmt.Sprintf(
			`create or replace view %s.log as select * from (values %s) as t (%s, ts, model, customer_id, user_id, feature,
		billed_cost, uncached_input_tokens, cache_read_tokens, output_tokens, response_part, other_parts_tokens, requests)`,
			c.schema,
			strings.Join(values, ", "),
			idColumn,
		),
	)
}

// getTotals returns "requests uncached_input output" for each key of a usage report.
func (c trinoCluster) getTotals(groupBy string) map[string]string {
	c.Helper()
	rows, err := csv.NewReader(strings.NewReader(c.runCommand(0, "report", "usage", "--by", groupBy, "--format", "csv").stdout)).
		ReadAll()
	c.requireNoError(err)
	totalsByKey := map[string]string{}
	for _, row := range rows[1:] {
		var values []string
		for _, name := range []string{"requests", "uncached_input_tokens", "output_tokens"} {
			values = append(values, row[slices.Index(rows[0], name)])
		}
		totalsByKey[row[0]] = strings.Join(values, " ")
	}
	return totalsByKey
}

func TestTrinoCountsEachCallOnce(t *testing.T) {
	// Each case uses its name as the feature and as an id suffix, so that one sync covers all cases.
	testCases := map[string]struct {
		rows     []trinoRow
		expected string
	}{
		"no id": {rows: []trinoRow{{inputTokens: 10}, {inputTokens: 10}}, expected: "2 20 0"},
		"nil UUID": {
			rows:     []trinoRow{{id: nilUUID, inputTokens: 10}, {id: nilUUID, inputTokens: 10}},
			expected: "2 20 0",
		},
		"stream": {expected: "1 10 9", rows: []trinoRow{
			{id: responseID, inputTokens: 10, outputTokens: 1}, {
				id:            responseID,
				offsetSeconds: 3600,
				model:         "vendor/big-2026-01-01",
				inputTokens:   10,
				outputTokens:  9,
			}}},
		"repeat at 10 minutes": {
			rows:     []trinoRow{{id: sharedID, inputTokens: 10}, {id: sharedID, offsetSeconds: 600, inputTokens: 10}},
			expected: "1 10 0",
		},
		"window from the earliest": {expected: "2 20 0", rows: []trinoRow{
			{
				id:          sharedID,
				inputTokens: 10,
			},
			{id: sharedID, offsetSeconds: 400, inputTokens: 10},
			{id: sharedID, offsetSeconds: 601, inputTokens: 10},
			{id: sharedID, offsetSeconds: 1201, inputTokens: 10},
		}},
		"other model": {
			rows:     []trinoRow{{id: sharedID, inputTokens: 10}, {id: sharedID, model: "small", inputTokens: 10}},
			expected: "2 20 0",
		},
		"other prompt": {
			rows:     []trinoRow{{id: sharedID, inputTokens: 10}, {id: sharedID, inputTokens: 11}},
			expected: "2 21 0",
		},
		"unstated prompt": {expected: "2 21 7", rows: []trinoRow{
			{
				id:           sharedID,
				outputTokens: 1,
			},
			{id: sharedID, offsetSeconds: 1, inputTokens: 10, outputTokens: 3},
			{id: sharedID, offsetSeconds: 2, inputTokens: 11, outputTokens: 4},
		}},
		"other customer": {expected: "2 20 0", rows: []trinoRow{
			{id: sharedID, inputTokens: 10}, {
				id:          sharedID,
				customer:    "a",
				inputTokens: 10,
			}, {id: sharedID, customer: "b", inputTokens: 10}}},
		"other user": {
			rows: []trinoRow{
				{id: sharedID, user: "a", inputTokens: 10},
				{id: sharedID, user: "b", inputTokens: 10},
			},
			expected: "2 20 0",
		},
		"users of one customer": {expected: "1 10 0", rows: []trinoRow{
			{id: sharedID, customer: "a", user: "x", inputTokens: 10}, {id: sharedID, user: "y", inputTokens: 10}}},
		"short": {expected: "3 31 0", rows: []trinoRow{
			{id: "7", inputTokens: 10}, {id: "7", inputTokens: 10}, {id: "7", inputTokens: 11}, {
				id:            "7",
				offsetSeconds: 1,
				inputTokens:   10,
			}}},
		"parts": {expected: "1 14 3", rows: []trinoRow{
			{id: responseID, inputTokens: 10, outputTokens: 1, otherTokens: 6}, {
				id:           responseID,
				model:        "small",
				inputTokens:  4,
				outputTokens: 2,
				responsePart: 1,
			},
			{
				id:           responseID,
				model:        "small",
				inputTokens:  4,
				outputTokens: 2,
				responsePart: 1,
			}, {id: responseID, inputTokens: 50, outputTokens: 50}}},
	}
	var rows []trinoRow
	for name, testCase := range testCases {
		for _, row := range testCase.rows {
			row.feature = name
			if row.id != "" && row.id != nilUUID {
				row.id += name
			}
			rows = append(rows, row)
		}
	}
	cluster := newCluster(t)
	cluster.createLogView("id", rows...)
	cluster.runSync(0, "log")
	totalsByKey := cluster.getTotals("feature")
	for name, testCase := range testCases {
		if totalsByKey[name] != testCase.expected {
			t.Errorf("%s: requests, input and output are %q, expected %q", name, totalsByKey[name], testCase.expected)
		}
	}
}

func TestTrinoMergesRecordsOfOneCall(t *testing.T) {
	cluster := newCluster(t)
	// A token costs $0.10.
	cluster.runCommand(0, "import", cluster.writeFile("prices.csv", "model,input,output\nbig,100000,100000\n"))
	// Only the column name marks this id as a response id. The partial record's billed cost must not be used for the
	// call.
	cluster.createLogView("response_id",
		trinoRow{id: sharedID, customer: "acme", inputTokens: 10, outputTokens: 1, billedCost: "0.5"},
		trinoRow{id: sharedID, offsetSeconds: 1800, feature: "chat", inputTokens: 10, outputTokens: 9})
	cluster.runSync(0, "log")
	for groupBy, key := range map[string]string{"day": "2026-03-04", "customer": "acme", "feature": "chat"} {
		cluster.runCommand(0, "report", "usage", "--by", groupBy, "--format", "csv").
			assertContains(key + ",1,10,0,0,0,9,1.9,")
	}
	cluster.runSync(1, "log", "--from", "2026-03-05").assertContains("no request")
}

func TestTrinoSyncFailsOnConflictingRows(t *testing.T) {
	cluster := newCluster(t)
	// Four calls have two conflicting records each. The fifth has records an hour apart, and the sixth has an exact
	// duplicate.
	cluster.createLogView("id",
		trinoRow{id: responseID + "a", customer: "x", inputTokens: 1}, trinoRow{
			id:            responseID + "a",
			offsetSeconds: 1,
			customer:      "y",
			inputTokens:   1,
		},
		trinoRow{id: responseID + "b", inputTokens: 10}, trinoRow{
			id:            responseID + "b",
			offsetSeconds: 1,
			model:         "small",
			inputTokens:   10,
		},
		trinoRow{
			id:           sharedID + "c",
			inputTokens:  100,
			cachedTokens: 100,
		}, trinoRow{id: sharedID + "c", offsetSeconds: 1, inputTokens: 200},
		trinoRow{id: sharedID + "d", inputTokens: 1000, billedCost: "100"}, trinoRow{
			id:            sharedID + "d",
			offsetSeconds: 1,
			inputTokens:   1000,
			billedCost:    "1",
		},
		trinoRow{id: responseID + "e", inputTokens: 10000, outputTokens: 2}, trinoRow{
			id:            responseID + "e",
			offsetSeconds: 3601,
			inputTokens:   10000,
			outputTokens:  1,
		},
		trinoRow{id: responseID + "f", inputTokens: 100000}, trinoRow{id: responseID + "f", inputTokens: 100000})
	const conflictMessage = "8 rows share an id with rows that contradict them (billed cost in 2, customer in 2, model in 2, prompt tokens in 2)"
	cluster.runSync(1, "log").assertContains(conflictMessage, responseID+"a", "--overlap stored", "nothing was stored")
	assertEqual(cluster.testShell, cluster.getUsageReport().Summary.Requests, 0)
	for overlap, expected := range map[string]string{
		"stored": "6 111111 2",
		"new":    "6 111211 2",
		"both":   "10 112322 2",
	} {
		cluster.runSync(0, "log", "--overlap", overlap).assertContains(conflictMessage)
		assertEqual(cluster.testShell, cluster.getTotals("month")["2026-03"], expected)
	}

	cluster.createLogView("id", trinoRow{
		id:          responseID,
		inputTokens: 1,
		billedCost:  "100",
	}, trinoRow{id: responseID, inputTokens: 1, billedCost: "1"})
	cluster.runSync(1, "log", "--overlap", "new").assertContains("2 rows", "have the same time", "--where")
}

func TestTrinoSplitsRowsSharingOneID(t *testing.T) {
	cluster := newCluster(t)
	createView := func(rowCount int, inputExpression string) {
		cluster.execQuery(
			fmt.Sprintf(
				`create or replace view %s.log as select '%s' as id, timestamp '2026-03-04 00:00:00' + n * interval '1' minute as ts,
			'big' as model, %s as input_tokens, 0 as output_tokens from unnest(sequence(1, %d)) as t (n)`,
				cluster.schema,
				sharedID,
				inputExpression,
				rowCount,
			),
		)
	}
	// At one row per minute, a call spans 11 rows: 1,000 rows are 90 such calls and a shorter one.
	createView(1000, "1")
	cluster.runSync(0, "log").assertContains("91 requests")
	createView(1001, "1")
	cluster.runSync(1, "log").assertContains("1001 rows", "--map id=")
	createView(5000, "n")
	cluster.runSync(0, "log").assertContains("5,000 requests")
}

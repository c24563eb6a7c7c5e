package ingest_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"

	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
)

// formatRequest returns a JSON line with a timestamp, a model, token counts and the given members.
func formatRequest(members string) string {
	return `{"timestamp":"2026-03-04T10:00:00Z","model":"m","input_tokens":5,"output_tokens":1,` + members + "}\n"
}

func formatSpan(attributes string) string {
	return `{"spanId":"a1","traceId":"b1","startTimeUnixNano":"1772618400000000000",` +
		`"attributes":{"gen_ai.request.model":"m","gen_ai.usage.input_tokens":5,` + attributes + "}}\n"
}

func mustLoadLocation(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	requireNoError(t, err)
	return zone
}

func TestOrganizationIsFallbackCustomerID(t *testing.T) {
	const (
		response = `"id":"msg_1","type":"message","model":"m","usage":{"input_tokens":5,"output_tokens":1}`
		liteLLM  = `"startTime":"2026-03-04T10:00:00Z","model":"m","prompt_tokens":5,"completion_tokens":1,"spend":0.1,"organization_id":"ours"`
		bedrock  = `"schemaType":"ModelInvocationLog","timestamp":"2026-03-04T10:00:00Z","accountId":"123456789012","modelId":"m","input":{"inputTokenCount":5}`
	)
	parentSpan := `{"spanId":"p1","traceId":"b1","attributes":{"org_id":"acme"}}` + "\n"
	for name, testCase := range map[string]struct {
		input, expected string
		options         ingest.Options
	}{
		"ahead of the user": {input: formatRequest(`"user_id":"kim","orgId":"acme"`), expected: "acme"},
		"in a CSV header": {
			input:    "time,Organisation,model,input_tokens\n2026-03-04T10:00:00Z,acme,m,5\n",
			expected: "acme",
		},
		"a numeric id":           {input: formatRequest(`"account_id":42`), expected: "42"},
		"ahead of the workspace": {input: formatRequest(`"workspace_id":"lab","org":"acme"`), expected: "acme"},
		"behind the tenant":      {input: formatRequest(`"org_id":"other","tenant":"acme"`), expected: "acme"},
		"not an object":          {input: formatRequest(`"account":{"plan":"pro"}`)},
		"not after --map": {
			input:   formatRequest(`"org_id":"acme"`),
			options: ingest.Options{ColumnByField: flagValues{"customer_id": ""}},
		},
		"not if mapped elsewhere": {
			input:   formatRequest(`"workspace":"lab"`),
			options: ingest.Options{ColumnByField: flagValues{"team_id": "workspace"}},
		},
		"not after --customer-from": {
			input:   formatRequest(`"org_id":"acme"`),
			options: ingest.Options{CustomerFrom: usage.TeamID},
		},
		"beside a response": {
			input:    `{"org_id":"acme","ts":1772618400,"response":{` + response + `}}`,
			expected: "acme",
		},
		"in a response's metadata": {
			input:    `{"ts":1772618400,"metadata":{"org_id":"acme"},` + response + `}`,
			expected: "acme",
		},
		"not LiteLLM's own": {input: "{" + liteLLM + "}"},
		"in LiteLLM's metadata": {
			input:    "{" + liteLLM + `,"metadata":{"spend_logs_metadata":{"org_id":"acme"}}}`,
			expected: "acme",
		},
		"not in LiteLLM's daily sum": {input: formatRequest(`"custom_llm_provider":"openai","organization_id":"ours"`)},
		"not Bedrock's account":      {input: "{" + bedrock + "}"},
		"in Bedrock's metadata": {
			input:    "{" + bedrock + `,"requestMetadata":{"account_id":"acme"}}`,
			expected: "acme",
		},
		"behind an event's subject": {
			input:    `{"specversion":"1.0","subject":"acme","data":` + formatRequest(`"org_id":"other"`) + "}",
			expected: "acme",
		},
		"in a span's metadata": {input: formatSpan(`"ai.telemetry.metadata.orgId":"acme"`), expected: "acme"},
		"in the enclosing span": {
			input:    parentSpan + `{"parentSpanId":"p1",` + formatSpan(`"user.id":"kim"`)[1:],
			expected: "acme",
		},
		"not a dotted attribute": {input: formatSpan(`"organization.id":"ours"`)},
	} {
		t.Run(name, func(t *testing.T) {
			records := importText(t, testCase.input, testCase.options).requireAccepted(t)
			if len(records) != 1 || records[0].GetText(usage.CustomerID) != testCase.expected {
				t.Errorf(
					"actual %d records, the first %s; expected the customer %q",
					len(records),
					formatRecord(&records[0]),
					testCase.expected,
				)
			}
		})
	}
}

func TestCallCountColumnCreatesAggregateRecord(t *testing.T) {
	for members, expected := range map[string]int64{
		`"calls":500`: 500, `"Num Calls":"12"`: 12, `"call_count":7`: 7, `"calls":9,"requests":2`: 2,
		`"tool_calls":3`: 1, `"calls":[{"name":"search"}]`: 1, `"calls":"search"`: 1,
	} {
		record := importText(t, formatRequest(members), ingest.Options{}).requireAccepted(t)[0]
		if record.GetInt(usage.Requests) != expected || record.HasField(usage.SumPromptTokens) != (expected > 1) {
			t.Errorf("%s: actual %s, expected %d requests", members, formatRecord(&record), expected)
		}
	}
}

func TestDateOnlyTimestampUsesWorkspaceTimeZone(t *testing.T) {
	// Kolkata is 5:30 ahead of UTC. Day 46085 is 2026-03-04, 62 days after day 46023, 2026-01-01.
	const localMidnight, utcMidnight = "2026-03-03T18:30:00Z", "2026-03-04T00:00:00Z"
	kolkataOptions := ingest.Options{DateLocation: mustLoadLocation(t, "Asia/Kolkata"), DateOrder: "mdy"}
	assertTimestamps := func(input string, options ingest.Options, expected ...string) {
		t.Helper()
		var actual []string
		for _, record := range importText(t, input, options).requireAccepted(t) {
			actual = append(actual, formatField(&record, usage.Timestamp))
			if !record.HasField(usage.SumPromptTokens) {
				t.Errorf("%q: %s is not a sum", input, formatRecord(&record))
			}
		}
		slices.Sort(actual)
		if !slices.Equal(actual, expected) {
			t.Errorf("%q: actual %v, expected %v", input, actual, expected)
		}
	}
	formatTable := func(column string, values ...string) string {
		return "model,calls,input_tokens," + column + "\nm,1,5," + strings.Join(values, "\nm,1,5,") + "\n"
	}
	for _, date := range []string{"2026-03-04", "3/4/2026", "20260304", "4 Mar 2026", `"March 4, 2026"`, "46085"} {
		assertTimestamps(formatTable("date", date), kolkataOptions, localMidnight)
		assertTimestamps(formatTable("usage_date_utc", date), kolkataOptions, utcMidnight)
	}
	for _, midnight := range []string{"2026-03-04 00:00:00", "3/4/2026 12:00 AM", "20260304000000", "1772582400"} {
		assertTimestamps(formatTable("timestamp", midnight), kolkataOptions, utcMidnight)
	}
	assertTimestamps(formatTable("date,time", "2026-03-04,00:00"), kolkataOptions, utcMidnight)
	assertTimestamps(formatTable("timestamp", "46085", "46085.25"), kolkataOptions, utcMidnight, "2026-03-04T06:00:00Z")

	options := kolkataOptions
	options.DefaultByField = flagValues{"timestamp": "2026-03-04"}
	assertTimestamps(formatTable("note", "x"), options, localMidnight)
	options = kolkataOptions
	options.ColumnByField = flagValues{"timestamp": "Period (UTC)"}
	assertTimestamps(formatTable("Period (UTC)", "2026-03-04"), options, utcMidnight)
	options = kolkataOptions
	options.Location = time.UTC
	assertTimestamps(formatTable("date", "2026-03-04"), options, utcMidnight)

	// On 2026-09-06, daylight saving time in Santiago skips from 00:00 (UTC-4) to 01:00.
	assertTimestamps(formatTable("date", "2026-09-06"), ingest.Options{
		DateLocation: mustLoadLocation(t, "America/Santiago"),
	}, "2026-09-06T04:00:00Z")
	assertTimestamps(formatTable("date", "2026-09-06"), ingest.Options{
		Location: mustLoadLocation(t, "America/Santiago"),
	}, "2026-09-06T04:00:00Z")

	type dailyRow struct {
		Day   int32  `parquet:"day,date"`
		Model string `parquet:"model"`
		Calls int64  `parquet:"calls"`
		Input int64  `parquet:"input_tokens"`
	}
	var file bytes.Buffer
	requireNoError(t, parquet.Write(&file, []dailyRow{{Day: 1772582400 / 86400, Model: "m", Calls: 1, Input: 5}}))
	assertTimestamps(file.String(), kolkataOptions, localMidnight)
}

func TestColumnReportListsCustomerSourcesAndUnreadColumns(t *testing.T) {
	const response = `"id":"msg_1","type":"message","role":"assistant","model":"m","usage":{"input_tokens":5,"output_tokens":1}`
	for name, testCase := range map[string]struct {
		input, expected string
		options         ingest.Options
	}{
		"each source is counted": {
			input:    strings.Repeat(formatRequest(`"org":"acme","user":"kim"`), 3) + strings.Repeat(formatRequest(`"user":"kim"`), 2) + formatRequest(`"prompt":"hi"`),
			expected: "{[{customer_id org false 3} {user_id user false 2} {  false 1}] [prompt]}",
		},
		"a column behind a better one is unread": {
			input:    formatRequest(`"tenant":"x","customer_id":"acme","org_id":"y","calls":[1],"empty":null,"tags.env":"prod"`),
			expected: "{[{customer_id customer_id false 1}] [tenant org_id calls]}",
		},
		"a mapped path": {
			input:    formatRequest(`"meta":{"org":"acme"},"customer":"x"`),
			options:  ingest.Options{ColumnByField: flagValues{"customer_id": "meta.org"}},
			expected: "{[{customer_id meta.org false 1}] [customer]}",
		},
		"a constant": {
			input:    formatRequest(`"feature":"chat"`),
			options:  ingest.Options{DefaultByField: flagValues{"customer_id": "acme"}},
			expected: "{[{customer_id  true 1}] []}",
		},
		"a provider's keys are not listed": {
			input:    `{"ts":1772618400,"company":"acme",` + response + `}`,
			expected: "{[{  false 1}] [company]}",
		},
		"a gateway's columns are not listed": {
			input:    `{"startTime":1772618400,"model":"m","prompt_tokens":5,"spend":0.1,"end_user":"acme","api_base":"x"}`,
			expected: "{[{customer_id  false 1}] []}",
		},
		"a late key in a file read by several workers": {
			input:    strings.Repeat(formatRequest(`"org":"acme"`), 30_000) + formatRequest(`"org":"acme","late":1`),
			expected: "{[{customer_id org false 30001}] [late]}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := importText(t, testCase.input, testCase.options)
			result.requireAccepted(t)
			if actual := fmt.Sprint(result.ColumnReport); actual != testCase.expected {
				t.Errorf("actual %s, expected %s", actual, testCase.expected)
			}
		})
	}
}

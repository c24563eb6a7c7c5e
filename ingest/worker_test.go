package ingest_test

import (
	"fmt"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"tokenmargin/ingest"
)

// Workers are pooled, so each input is imported after every other input and compared with a new worker's result.
func TestPooledWorkerRetainsNoState(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // With one P, the pool returns the most recently released worker.
	const row = `{"timestamp":"2026-03-01","model":"m","customer_id":"a","org":"b","input_tokens":1,"output_tokens":2,"made":4}` + "\n"
	var extraKeys strings.Builder
	for i := range 2500 {
		fmt.Fprintf(&extraKeys, `"key%d":"x",`, i)
	}
	inputs := []struct {
		text    string
		options ingest.Options
	}{
		{text: row},
		{row, ingest.Options{ColumnByField: map[string]string{"customer_id": "org", "output_tokens": "made"}}},
		{row, ingest.Options{ColumnByField: map[string]string{"customer_id": "", "tags.org": "org"}}},
		{row, ingest.Options{ColumnByField: map[string]string{"customer_id": "missing"}}},
		{row, ingest.Options{DefaultByField: map[string]string{"feature": "chat"}}},
		{
			`{"id":"x","model":"m","output_tokens":2}`,
			ingest.Options{ArrivalTime: time.Date(2026, 3, 2, 0, 0, 0, 0, time.UTC)},
		},
		{text: `{"model":"m","output_tokens":2}`},
		{text: "time,customer,model,completion_tokens,odd_tokens\n13/03/2026,c,m,3,5\n13/03/2026,c,m,-1,5\n"},
		{text: "time,model,completion_tokens\n03/04/2026,m,3\n"}, // This input ends with a pending ambiguous record.
		{text: "{" + extraKeys.String() + row[1:]},
		{
			`{"type":"message_start","message":{"id":"msg_1","type":"message","model":"m","usage":{"input_tokens":7,"output_tokens":1}}}`,
			ingest.Options{DefaultByField: map[string]string{"timestamp": "2026-03-01"}},
		},
	}
	importInput := func(i int) []any {
		options := inputs[i].options
		options.Kind = ingest.KindUsage
		actual := importText(t, inputs[i].text, options)
		results := []any{actual.Result, fmt.Sprint(actual.err)}
		for i := range actual.records {
			results = append(results, formatRecord(&actual.records[i]))
		}
		return results
	}
	for i := range inputs {
		runtime.GC() // Two garbage collections empty a sync.Pool.
		runtime.GC()
		expected := importInput(i)
		for previousIndex := range inputs {
			importInput(previousIndex)
			if actual := importInput(i); !reflect.DeepEqual(actual, expected) {
				t.Errorf("input %d after %d:\n got %v\nexpected %v", i, previousIndex, actual, expected)
			}
		}
	}
}

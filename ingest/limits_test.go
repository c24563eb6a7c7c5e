package ingest_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"tokenmargin/ingest"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
)

func TestSpooledRowsRoundTrip(t *testing.T) {
	const rowCount = 100_000 // About 4 MiB of rows, so that most are in the temporary file.
	var input strings.Builder
	input.WriteString("customer_id,plan,start,seats\n")
	for i := range rowCount - 1 {
		fmt.Fprintf(&input, "customer-%d,pro,3/4/2026,%d\n", i, i+1)
	}
	input.WriteString("last,pro,13/4/2026,1\n") // This row determines that dates are day-first.
	directory := t.TempDir()
	subscriptions, err := readAsKind(
		t,
		ingest.KindSubscriptions,
		input.String(),
		ingest.Options{TempDir: directory},
		(*ingest.Input).ReadSubscriptions,
	)
	assertEqual(t, len(subscriptions), err, rowCount)
	for i, subscription := range subscriptions[:rowCount-1] {
		expected := pricing.Subscription{
			Customer: fmt.Sprint("customer-", i),
			Plan:     "pro",
			Start:    calendar.NewDay(2026, 4, 3),
			Until:    calendar.MaxDay,
			Seats:    int64(i + 1),
		}
		if subscription != expected {
			t.Fatalf("row %d is %+v, expected %+v", i, subscription, expected)
		}
	}
	files, err := os.ReadDir(directory)
	assertEqual(t, len(files), err, 0)
}

func TestJSONDocumentAcceptsValuesLargerThanBuffer(t *testing.T) {
	padding := strings.Repeat(`]}\\\"`, 1<<20) // 6 MiB, which the decoder does not buffer.
	largeRecord := `{"customer_id":"large","padding":"` + padding + `"}`
	const smallRecord = `{"customer_id":"small"}`
	readCustomers := func(input string) (string, error) {
		var customers []string
		err := ingest.VisitInputs(
			t.Context(),
			"input",
			strings.NewReader(input),
			ingest.Options{Kind: ingest.KindCustomers},
			func(input *ingest.Input) error {
				links, err := input.ReadCustomers()
				for _, link := range links {
					customers = append(customers, link.Customer)
				}
				return err
			},
		)
		return strings.Join(customers, " "), err
	}
	for input, expected := range map[string]string{
		"[" + largeRecord + ",\n" + smallRecord + "," + largeRecord + "]":                      "large small large",
		largeRecord + smallRecord + largeRecord:                                                "large small large",
		`{"data":[` + largeRecord + `],"note":"` + padding + `","rows":[` + smallRecord + "]}": "large small",
	} {
		customers, err := readCustomers(input)
		assertEqual(t, customers, err, expected)
	}
	for input, expectedMessage := range map[string]string{
		"[" + largeRecord + smallRecord + "]":                  "line 1: the input is not valid JSON",
		"[" + strings.TrimSuffix(largeRecord, "}") + "\n\n1}]": "line 3: the input is not valid JSON",
		"[" + smallRecord + ",\n" + largeRecord[:5<<20]:        "line 2: the file is cut off",
		"[" + largeRecord: "line 1: the file is cut off",
	} {
		_, err := readCustomers(input)
		assertUserError(t, err, expectedMessage)
	}
}

package alert_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"tokenmargin/analytics/alert"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/webhook"
)

// alertFixture is a workspace with a fake clock and a webhook server on loopback.
type alertFixture struct {
	*testing.T
	workspace     *app.Workspace
	now           time.Time
	requestCount  int
	webhookServer *httptest.Server

	mu               sync.Mutex
	responseStatus   int
	receivedMessages []webhook.Message
}

// 1,000 input tokens of model m cost $1, or $0.10 as cache reads.
const pricesCSV = "model,input,output,cache_read\nm,1000,1000,100\n"

func getAprilNoon(day int) time.Time { return time.Date(2026, time.April, day, 12, 0, 0, 0, time.UTC) }

func newAlertFixture(t *testing.T, files ...string) *alertFixture {
	t.Parallel()
	fixture := &alertFixture{T: t, now: getAprilNoon(1), responseStatus: http.StatusOK}
	fixture.webhookServer = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fixture.mu.Lock()
		defer fixture.mu.Unlock()
		var message webhook.Message
		if err := json.NewDecoder(r.Body).Decode(&message); err != nil || message.ID != r.Header.Get("Webhook-Id") {
			t.Error(message.ID, err)
		}
		fixture.receivedMessages = append(fixture.receivedMessages, message)
		w.WriteHeader(fixture.responseStatus)
	}))
	t.Cleanup(fixture.webhookServer.Close)
	fixture.openWorkspace(t.TempDir())
	fixture.importFiles(append(files, pricesCSV)...)
	return fixture
}

func (f *alertFixture) requireNoError(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *alertFixture) openWorkspace(directory string) {
	workspace, err := app.Open(f.Context(), directory, store.Options{})
	f.requireNoError(err)
	f.workspace = workspace
	workspace.Now = func() time.Time { return f.now }
	f.Cleanup(func() { f.requireNoError(workspace.Close()) })
}

func (f *alertFixture) importFiles(files ...string) {
	f.Helper()
	for _, content := range files {
		results, err := f.workspace.Importer.ImportFiles(
			f.Context(),
			"file",
			strings.NewReader(content),
			app.ImportOptions{},
		)
		f.requireNoError(err)
		f.requireNoError(results[0].Problems.ToError())
	}
}

// buildUsageWithCost returns one request per day from firstDay to lastDay of April, inclusive. Days below 1 are in
// March.
func (f *alertFixture) buildUsageWithCost(firstDay, lastDay int, customer, feature string, dollars float64) string {
	return f.buildUsageLines(
		firstDay,
		lastDay,
		fmt.Sprintf(
			`"customer_id":%q,"feature":%q,"model":"m","uncached_input_tokens":%.0f`,
			customer,
			feature,
			dollars*1000,
		),
	)
}

func (f *alertFixture) buildUsageLines(firstDay, lastDay int, fields string) string {
	var jsonLines strings.Builder
	for day := firstDay; day <= lastDay; day++ {
		f.requestCount++
		fmt.Fprintf(
			&jsonLines,
			`{"id":"request-%016d","timestamp":%q,%s,"output_tokens":0}`+"\n",
			f.requestCount,
			getAprilNoon(day).Format(time.RFC3339),
			fields,
		)
	}
	return jsonLines.String()
}

func (f *alertFixture) addWebhookDestination() {
	_, err := f.workspace.Alerts.AddDestination(f.Context(), "test", "hook", webhook.FormatWebhook, f.webhookServer.URL)
	f.requireNoError(err)
}

func (f *alertFixture) setResponseStatus(status int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.responseStatus = status
}

func (f *alertFixture) addRule(kind alert.Kind, threshold string, target alert.Target) error {
	_, err := f.workspace.Alerts.EditAlertRule(
		f.Context(),
		"test",
		"Added",
		func(state *alert.State, snapshot *ledger.Snapshot) (alert.Rule, error) {
			return state.AddRule(snapshot, kind, threshold, target)
		},
	)
	return err
}

func (f *alertFixture) getState() *alert.State {
	state, err := f.workspace.Alerts.GetAlertState(f.Context())
	f.requireNoError(err)
	return state
}

// evaluateAndSend sets the clock to now, evaluates the rules, sends due messages and returns those received.
func (f *alertFixture) evaluateAndSend(now time.Time) []webhook.Message {
	f.Helper()
	f.now = now
	f.requireNoError(f.workspace.Alerts.CheckAlerts(f.Context()))
	f.requireNoError(f.workspace.Alerts.SendAlerts(f.Context(), webhook.Sender{
		AllowedNetworks: webhook.AllowedNetworks{netip.MustParsePrefix("127.0.0.0/8")},
	}))
	f.mu.Lock()
	defer f.mu.Unlock()
	receivedMessages := f.receivedMessages
	f.receivedMessages = nil
	return receivedMessages
}

// assertAlerts evaluates at now, then asserts the message count and the open incidents of kind, formatted as
// "subject=value".
func (f *alertFixture) assertAlerts(now time.Time, expectedMessageCount int, kind alert.Kind, expected string) {
	f.Helper()
	receivedMessages := f.evaluateAndSend(now)
	var actual []string
	for _, incident := range f.getState().OpenIncidents {
		if incident.Kind == kind {
			actual = append(actual, incident.Subject+"="+incident.Value.Round(4).String())
		}
	}
	if strings.Join(actual, "; ") != expected || len(receivedMessages) != expectedMessageCount {
		f.Errorf(
			"at %s: %q are open, expected %q; expected %d messages, got %+v",
			now,
			actual,
			expected,
			expectedMessageCount,
			receivedMessages,
		)
	}
}

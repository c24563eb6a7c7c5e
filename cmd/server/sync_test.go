package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tokenmargin/internal/money"

	"github.com/buger/jsonparser"
)

const stripeKey = "rk_test_onlyForThisMock"

// mockStripe serves Stripe lists with a page size of 2.
type mockStripe struct {
	shell testShell
	sync.Mutex
	objectsByPath map[string][]string
	// errorStatusesByURI maps a substring of the request URI to the error statuses to return before responding
	// normally.
	errorStatusesByURI map[string][]int
	url                string
}

func getUnixTime(month time.Month, day int) int64 {
	return time.Date(2026, month, day, 0, 0, 0, 0, time.UTC).Unix()
}

// newMockStripe creates three customers on Pro from 1 April: acme at $30, globex at $30 plus four line items of $1,
// and initech at an inline price of $15 until 16 April.
func newMockStripe(shell testShell) *mockStripe {
	april := getUnixTime(time.April, 1)
	may := getUnixTime(time.May, 1)
	formatPrice := func(id string, cents int) string {
		return fmt.Sprintf(
			`{"object":"price","id":%q,"product":"prod_1","currency":"usd","unit_amount":%d,"recurring":{"interval":"month","interval_count":1}}`,
			id,
			cents,
		)
	}
	formatSubscription := func(n int, status string, endedAt int64, formatPrice string) string {
		return fmt.Sprintf(
			`{"object":"subscription","id":"sub_%d","customer":"cus_%[1]d","status":%q,"start_date":%d,"billing_cycle_anchor":%[3]d,"ended_at":%d,
			"items":{"object":"list","data":[{"id":"si_%[1]d","quantity":1,"current_period_start":%[3]d,"price":%[5]s}]}}`,
			n,
			status,
			april,
			endedAt,
			formatPrice,
		)
	}
	formatLineItem := func(id string, cents int, from, until int64) string {
		return fmt.Sprintf(
			`{"object":"line_item","id":%q,"amount":%d,"period":{"start":%d,"end":%d}}`,
			id,
			cents,
			from,
			until,
		)
	}
	formatInvoice := func(n, cents int, hasMore bool) string {
		return fmt.Sprintf(
			`{"object":"invoice","id":"in_%d","customer":"cus_%[1]d","status":"paid","currency":"usd","created":%d,
			"lines":{"object":"list","has_more":%t,"data":[%s]},"total":%d,"total_excluding_tax":%[5]d}`,
			n,
			april,
			hasMore,
			formatLineItem("il_1", 3000, april, may),
			cents,
		)
	}
	mock := &mockStripe{shell: shell, errorStatusesByURI: map[string][]int{}, objectsByPath: map[string][]string{
		"/v1/prices":   {formatPrice("price_1", 3000)},
		"/v1/invoices": {formatInvoice(1, 3000, false), formatInvoice(2, 3400, true)},
		"/v1/subscriptions": {
			formatSubscription(1, "active", 0, formatPrice("price_1", 3000)),
			formatSubscription(2, "active", 0, formatPrice("price_1", 3000)),
			formatSubscription(3, "canceled", getUnixTime(time.April, 16), formatPrice("price_inline", 1500)),
		},
		"/v1/products/prod_1":     {`{"object":"product","id":"prod_1","name":"Pro"}`},
		"/v1/invoices/in_2/lines": {formatLineItem("il_1", 3000, april, may)},
		"/v1/charges": {
			fmt.Sprintf(
				`{"object":"charge","id":"ch_1","customer":"cus_1","payment_intent":"pi_1","status":"succeeded","currency":"usd",
			"created":%d,"amount":3000,"balance_transaction":{"currency":"usd","amount":3000,"fee":117}}`,
				april,
			),
		},
		"/v1/invoice_payments": {
			`{"object":"invoice_payment","id":"inpay_1","invoice":"in_1","status":"paid","payment":{"payment_intent":"pi_1"}}`,
		},
	}}
	for n, name := range []string{"acme", "globex", "initech"} {
		mock.addObject(
			"/v1/customers",
			fmt.Sprintf(
				`{"object":"customer","id":"cus_%d","name":"%s Ltd","metadata":{"tenant_id":%[2]q}}`,
				n+1,
				name,
			),
		)
	}
	for n := range 4 {
		mock.addObject("/v1/invoices/in_2/lines", formatLineItem(fmt.Sprint("il_", n+2), 100, april, april))
	}
	server := httptest.NewServer(mock)
	shell.Cleanup(server.Close)
	mock.url = server.URL
	shell.writeFile("key", stripeKey+"\r\n")
	return mock
}

func (m *mockStripe) addObject(path, object string) {
	m.Lock()
	defer m.Unlock()
	m.objectsByPath[path] = append(m.objectsByPath[path], object)
}

func (m *mockStripe) injectErrorOnce(uriSubstring string, status int) {
	m.Lock()
	defer m.Unlock()
	m.errorStatusesByURI[uriSubstring] = []int{status}
}

func (m *mockStripe) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	m.Lock()
	defer m.Unlock()
	if r.Method != http.MethodGet || r.Header.Get("X-Stripe-Client-Telemetry") != "" {
		m.shell.Errorf("a %s request with the headers %v", r.Method, r.Header)
	}
	w.Header().Set("Request-Id", "req_1")
	writeError := func(status int) {
		w.WriteHeader(status)
		fmt.Fprintf(
			w,
			`{"error":{"type":"invalid_request_error","message":"Refused for %s. Having the 'rak_%s_read' permission would help."}}`,
			r.Header.Get("Authorization"),
			r.URL.Path[4:],
		)
	}
	if r.Header.Get("Authorization") != "Bearer "+stripeKey {
		writeError(http.StatusUnauthorized)
		return
	}
	for uriSubstring, statuses := range m.errorStatusesByURI {
		if strings.Contains(r.URL.RequestURI(), uriSubstring) && len(statuses) > 0 {
			m.errorStatusesByURI[uriSubstring] = statuses[1:]
			writeError(statuses[0])
			return
		}
	}
	query := r.URL.Query()
	matchingObjects := m.objectsByPath[r.URL.Path]
	if !query.Has("limit") {
		fmt.Fprint(w, matchingObjects[0])
		return
	}
	matchingObjects = slices.DeleteFunc(slices.Clone(matchingObjects), func(object string) bool {
		status := getMember(object, "status")
		createdAt := getMember(object, "created")
		return query.Get("active") == "false" ||
			query.Get("status") != "all" &&
				(status == "canceled" || query.Has("status") && query.Get("status") != status) ||
			query.Has("created[gte]") && createdAt < query.Get("created[gte]")
	})
	matchingObjects = matchingObjects[1+slices.IndexFunc(matchingObjects, func(object string) bool {
		return getMember(object, "id") == query.Get("starting_after")
	}):]
	fmt.Fprintf(
		w,
		"{\"object\":\"list\",\"has_more\":%t,\n\"data\":[%s]}",
		len(matchingObjects) > 2,
		strings.Join(matchingObjects[:min(len(matchingObjects), 2)], ","),
	)
}

// getMember returns the text of a JSON object's member, or "" if it has none.
func getMember(object, name string) string {
	value, _, _, _ := jsonparser.Get([]byte(object), name)
	return string(value)
}

func (m *mockStripe) runSync(expectedStatus int, flags ...string) commandOutput {
	m.shell.Helper()
	output := m.shell.runCommand(expectedStatus, append([]string{
		"sync",
		"stripe",
		"--api-url",
		m.url,
		"--key-file",
		"key",
	}, flags...)...)
	if strings.Contains(output.stdout+output.stderr, "k_test_") {
		m.shell.Errorf("the key is in the output: %s%s", output.stdout, output.stderr)
	}
	return output
}

func (s testShell) formatCustomerRevenues() string {
	s.Helper()
	var rows []string
	var result struct {
		Rows []struct {
			Name, Plan string
			Revenue    money.Optional
		}
	}
	s.requireNoError(json.Unmarshal([]byte(s.runCommand(0, "report", "customers", "--format", "json").stdout), &result))
	for _, row := range result.Rows {
		rows = append(rows, fmt.Sprint(row.Name, " ", row.Plan, " ", row.Revenue.Amount.ToFloat64()))
	}
	slices.Sort(rows)
	return strings.Join(rows, ", ")
}

func TestSyncStripe(t *testing.T) {
	shell := newShell(t)
	mock := newMockStripe(shell)
	mock.injectErrorOnce("starting_after=cus_2", http.StatusTooManyRequests)
	mock.injectErrorOnce("in_2/lines", http.StatusInternalServerError)
	shell.runCommand(
		0,
		"import",
		shell.writeFile("usage.csv", "timestamp,customer_id,model,input_tokens,output_tokens\n"+
			"2026-04-01T10:00:00Z,acme,gpt-4o,10,10\n2026-04-30T10:00:00Z,globex,gpt-4o,10,10\n"),
	)
	firstSync := mock.runSync(0).
		assertContains("1 charge, 3 customers, 2 invoices, 1 invoice payment, 1 price, 1 product, 3 subscriptions", "Stripe (test mode): 12 ", "import 2")
	if strings.Contains(firstSync.stdout, "first lines") {
		t.Errorf("an invoice's lines are still cut short: %s", firstSync.stdout)
	}
	assertEqual(shell, shell.formatCustomerRevenues(), "acme Ltd Pro 30, globex Ltd Pro 34, initech Ltd Pro 7.5")

	// A refund of $12 in May, for a charge created before --since.
	mock.addObject(
		"/v1/refunds",
		fmt.Sprintf(`{"object":"refund","id":"re_1","charge":"ch_1","created":%d}`, getUnixTime(time.May, 3)),
	)
	mock.addObject(
		"/v1/charges/ch_1",
		strings.Replace(
			mock.objectsByPath["/v1/charges"][0],
			`"amount":3000,"b`,
			`"amount":3000,"amount_refunded":1200,"b`,
			1,
		),
	)
	mock.runSync(0, "--since", "2026-05-01").assertContains("Fetched 1 charge, 3 customers, 1 price")
	assertEqual(shell, shell.formatCustomerRevenues(), "acme Ltd Pro 18, globex Ltd Pro 34, initech Ltd Pro 7.5")
	if matches := shell.findFilesMatching(regexp.MustCompile(stripeKey)); len(matches) > 0 {
		t.Errorf("the key is stored in %v", matches)
	}
}

func TestFailedStripeSyncStoresNothing(t *testing.T) {
	shell := newShell(t)
	mock := newMockStripe(shell)
	mock.injectErrorOnce("/v1/charges", http.StatusForbidden)
	mock.injectErrorOnce("/v1/disputes", http.StatusForbidden)
	mock.runSync(1).
		assertContains("may not read /v1/charges", "grant rak_charges_read", "grant rak_disputes_read", "nothing was stored")
	mock.injectErrorOnce("starting_after=sub_2", http.StatusBadRequest)
	mock.runSync(1).assertContains("status 400 from Stripe for /v1/subscriptions", "nothing was stored")
	shell.writeFile("key", "rk_test_another")
	mock.runSync(1).assertContains("not one that Stripe accepts")
	shell.writeFile("key", "pk_test_publishable")
	mock.runSync(2).assertContains("does not hold a Stripe key")
	mock.runSync(2, "--key-file", stripeKey).assertContains("never the key")
	mock.runSync(2, "--api-url", strings.Replace(mock.url, "http", "ftp", 1)).assertContains("must begin with https://")
	if _, err := os.Stat(shell.joinPath("data")); err == nil {
		t.Error("a failed sync made a data directory")
	}

	cmd := shell.newCommand("sync", "stripe", "--api-url", mock.url)
	cmd.Env = append(cmd.Env, "STRIPE_API_KEY="+stripeKey)
	if combinedOutput, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("with the key in the environment: %v\n%s", err, combinedOutput)
	}
}

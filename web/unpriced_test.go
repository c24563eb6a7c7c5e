package web

import (
	"net/http"
	"regexp"
	"testing"

	"tokenmargin/internal/auth"
	"tokenmargin/web/route"
)

var zeroAmountPattern = regexp.MustCompile(`\$0\.00\b|>100\.0%<`)

func TestPagesShowNoZeroForUnpricedUsage(t *testing.T) {
	server := newTestServer(t)
	buildUsageRecord := func(day string) string {
		return `{"timestamp":"` + day + `T10:00:00Z","customer_id":"a","model":"mystery","feature":"chat","conversation_id":"c",` +
			`"latency_ms":900,"uncached_input_tokens":1000,"cache_read_tokens":500,"output_tokens":100}` + "\n"
	}
	server.importFiles(
		t,
		buildUsageRecord("2026-03-01")+buildUsageRecord("2026-04-30"),
		"plans: [{name: pro, monthly_fee: 20}]\n",
		"customer_id,plan,start\na,pro,2026-01-01\nidle,pro,2026-01-01\n",
	)
	client := server.newClientWithRole(t, auth.Viewer)
	for _, endpoint := range server.server.routes {
		if endpoint.Method == http.MethodGet && endpoint.Role == auth.Viewer && !route.IsAPIPath(endpoint.Path) {
			client.requireStatus(200, "GET "+endpoint.Path+"?month=2026-03&customer=a", "")
		}
	}
	for _, path := range []string{
		"/",
		"/plans",
		"/customers?search=a",
		"/usage",
		"/drivers",
		"/conversations",
		"/latency",
		"/levers",
		"/cache",
		"/self-host",
		"/lab",
	} {
		response := client.requireStatus(200, "GET "+path, "")
		response.assertContains("no known price")
		if matchIndex := zeroAmountPattern.FindStringIndex(response.body); matchIndex != nil {
			t.Errorf("%s shows %s", path, response.body[max(0, matchIndex[0]-150):matchIndex[1]])
		}
	}
}

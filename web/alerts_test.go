package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"tokenmargin/internal/auth"
	"tokenmargin/web/page/alerts"
)

func TestAlertsPageManagesRulesAndDestinations(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	server.importFiles(t, `{"timestamp":"2026-04-20","model":"<i class=injected>","input_tokens":1,"output_tokens":1}`)
	admin := server.newClientWithRole(t, auth.Admin)
	viewer := server.newClientWithRole(t, auth.Viewer)
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a loopback address was reached without the setting")
	}))
	defer receiver.Close()

	admin.submitForm(400, "POST /alerts", "do", "add-rule", "kind", "budget", "threshold", "lots", "customer", "nobody").
		assertContains("an amount above 0", "no customer", `value="lots"`)
	admin.submitForm(303, "POST /alerts", "do", "add-rule", "kind", "budget", "threshold", "0.01")
	admin.submitForm(303, "POST /alerts", "id", "cost_spike", "threshold", "3")
	admin.submitForm(400, "POST /alerts", "do", "remove-rule", "id", "cost_spike").assertContains("turn it off")
	admin.requireStatus(400, "POST /api/v1/alert-destinations?name=ops&url=anything", "").assertContains("in the body")
	swappedFieldsResponse := admin.submitForm(
		400,
		"POST /alerts",
		"do",
		"add-destination",
		"name",
		receiver.URL+"/hush",
		"url",
		"ops",
	)
	admin.submitForm(200, "POST /alerts", "do", "add-destination", "name", "ops room", "format", "webhook", "url", receiver.URL+"/hush").
		assertContains("whsec_")
	testDeliveryResponse := admin.submitForm(400, "POST /alerts", "do", "test", "name", "ops room")
	testDeliveryResponse.assertContains("not public", "Alerts are not reaching ops room")
	viewerResponse := viewer.requireStatus(200, "GET /alerts", "")
	viewerResponse.assertContains("against a budget of $0.01", "costs 3 times", "&lt;i class=injected&gt;")
	combinedBodies := swappedFieldsResponse.body + testDeliveryResponse.body + viewerResponse.body
	if strings.Contains(combinedBodies, "hush") ||
		strings.Contains(combinedBodies, "whsec_") ||
		strings.Contains(viewerResponse.body, "ops room") {
		t.Error("a page shows what it must not")
	}

	var banner strings.Builder
	err := alerts.OpenAlertsBanner(
		must(server.workspace.Alerts.GetAlertState(t.Context())),
	).Render(t.Context(), &banner)
	if err != nil ||
		!strings.Contains(
			banner.String(),
			"budget passed (Everything); model without a price (&lt;i class=injected&gt;)",
		) {
		t.Error(banner.String(), err)
	}
	admin.submitForm(303, "POST /alerts", "id", "unpriced_model", "on", "false")
	admin.submitForm(303, "POST /alerts", "do", "remove-rule", "id", "budget_1")
	viewer.requireStatus(200, "GET /api/v1/alerts?state=resolved&format=table", "").
		assertContains("budget_1", "unpriced_model")
}

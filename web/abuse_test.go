package web

import (
	"fmt"
	"strings"
	"testing"

	"tokenmargin/internal/auth"
)

func TestAbusePagesShowFindingsAndHideClientIDs(t *testing.T) {
	server := newTestServer(t)
	usageCSV := "timestamp,customer_id,client_id,model,input_tokens,output_tokens\n2026-07-01T09:00:00Z,plain,own,dollar,1000,0\n"
	for account := range 3 {
		for request := range 5 {
			usageCSV += fmt.Sprintf(
				"2026-07-0%dT09:0%d:00Z,<b>%d,203.0.113.9,dollar,1000,0\n",
				account+1,
				request,
				account,
			)
		}
	}
	server.importFiles(
		t,
		"model,input,output\ndollar,1000,1000\n",
		"plans:\n  - {name: free, default: true}\n",
		usageCSV,
	)
	viewer := server.newClientWithRole(t, auth.Viewer)
	viewer.requireStatus(200, "GET /free-tier", "").assertContains(`href="/abuse"`)
	response := viewer.requireStatus(200, "GET /abuse?show=suspicions", "")
	response.assertContains(
		"May be one person",
		"3 free accounts share one client id",
		"$15.00",
		"/lab?",
		"finding=shared_client%3A%3Cb%3E0",
	)
	accountsPage := viewer.requireStatus(200, "GET /abuse?finding=shared_client:%3Cb%3E0", "")
	accountsPage.assertContains("&lt;b&gt;2", "$5.00")
	export := viewer.requireStatus(200, "GET /api/v1/reports/abuse?finding=shared_client:%3Cb%3E0&format=csv", "")
	export.assertContains("<b>0", "<b>1", "<b>2")
	if strings.Contains(response.body+accountsPage.body+export.body, "203.0.113.9") {
		t.Error("a client id is shown")
	}
	viewer.requireStatus(400, "GET /abuse?finding=bot:nobody", "").assertContains("there is no finding")
	viewer.requireStatus(200, "GET /abuse?show=suspicions&from=2026-09", "").
		assertContains("No customer has usage on a free plan")
}

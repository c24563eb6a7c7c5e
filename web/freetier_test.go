package web

import (
	"strings"
	"testing"

	"tokenmargin/internal/auth"
)

func TestCohortConversionIsHiddenUntilWindowElapses(t *testing.T) {
	server := newTestServer(t)
	buildUsageRecord := func(day string) string {
		return `{"timestamp":"` + day + `","customer_id":"early","model":"m","input_tokens":1,"output_tokens":1,"billed_cost":1}` + "\n"
	}
	server.importFiles(
		t,
		buildUsageRecord("2026-03-01")+buildUsageRecord("2026-04-30"),
		"plans: [{name: free}, {name: pro, monthly_fee: 20}]\n",
		"customer_id,plan,start\nearly,free,2026-03-01\nlate,free,2026-03-31\nlate,pro,2026-04-02\n",
	)
	// One of two signups converted within 30 days. Only the unconverted one has been observed for 60 days, so an
	// unmasked 60-day rate would be 0%.
	_, row, _ := strings.Cut(
		server.newClientWithRole(t, auth.Viewer).requireStatus(200, "GET /free-tier", "").body,
		"<tbody>",
	)
	row, _, _ = strings.Cut(row, "</tbody>")
	if strings.Count(row, ">50.0%<") != 2 || strings.Contains(row, ">0.0%<") {
		t.Error(row)
	}
}

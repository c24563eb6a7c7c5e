package web

import (
	"bytes"
	"html"
	"regexp"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"tokenmargin/internal/auth"
	"tokenmargin/web/page/finance"
	"tokenmargin/web/route"
)

func TestMonthCloseRequiresAdminAndIsAudited(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	admin := server.newClientWithRole(t, auth.Admin)
	viewer := server.newClientWithRole(t, auth.Viewer)
	viewer.requireStatus(403, "POST /api/v1/closings?month=2026-03", "")
	admin.requireStatus(400, "POST /api/v1/closings?month=March", "")
	admin.requireStatus(201, "POST /api/v1/closings?month=2026-03", "")
	viewer.requireStatus(403, "DELETE /api/v1/closings?month=2026-03", "")
	months := viewer.requireStatus(200, "GET /api/v1/months?format=csv", "").body
	if !strings.Contains(months, "2026-03,closed,") ||
		!strings.Contains(months, "2026-04,open,") {
		t.Errorf("the months are\n%s", months)
	}
	response := viewer.requireStatus(200, "GET /api/v1/pack?month=2026-03&format=html", "").body
	if !strings.Contains(response, "Nothing has changed since") ||
		strings.Contains(response, "/static/") {
		t.Errorf("the saved pack is\n%s", response)
	}
	viewer.requireStatus(400, "GET /api/v1/pack?month=2020-01", "")
	admin.requireStatus(204, "DELETE /api/v1/closings?month=2026-03", "")
	audit := admin.requireStatus(200, "GET /api/v1/audit", "").body
	if !strings.Contains(audit, "Closed 2026-03 with revenue of $") ||
		!strings.Contains(audit, "Reopened 2026-03") {
		t.Errorf("the audit log is %s", audit)
	}
}

func TestMonthEndInBrowser(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	browser := newBrowser(t, server)
	browser.visitPage("/close")
	browser.waitForText("[data-month='2026-04']", "No provider's bill")
	browser.clickAndWaitForPage("Close")
	browser.waitForText("[data-month='2026-04'] .tag", "closed")
	server.importFiles(
		t,
		"timestamp,customer_id,model,input_tokens,output_tokens\n2026-04-12,light,acme-large,1000000,0\n",
	)
	browser.visitPage("/plans")
	browser.waitForText(".banner", "COGS by +$3.00")
	browser.visitPage("/close")
	browser.waitForText("#rows", "−$3.00")
	browser.clickAndWaitForPage("Pack to print")
	browser.waitForText("main", "Who was restated")
	browser.clickAndWaitForPage("Month-end")
	browser.clickAndWaitForPage("Reopen")
	browser.waitForText("[data-month='2026-04'] .tag", "open")
}

// The test iterates over the route table, so tables on new pages are covered automatically.
func TestEveryTableIsDownloadable(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	client := server.newClientWithRole(t, auth.Admin)
	linkPattern := regexp.MustCompile(`href="([^"]*format=xlsx[^"]*)"`)
	tableCount := 0
	for _, endpoint := range server.server.routes {
		if !isPageRoute(endpoint) || endpoint.Path == finance.PackPath || endpoint.Path == "/account" {
			continue
		}
		pageURL := endpoint.Path + map[string]string{
			"/customer":        "?customer=light",
			"/settings/prices": "?model=acme-large",
		}[endpoint.Path]
		response := client.requireStatus(200, "GET "+pageURL, "").body
		for card := range strings.SplitSeq(response, `class="card`) {
			if strings.Contains(card, "<table") && !linkPattern.MatchString(card) {
				t.Errorf("%s has a table without a download: %.200s", pageURL, card)
			}
		}
		for _, link := range linkPattern.FindAllStringSubmatch(response, -1) {
			if link := html.UnescapeString(link[1]); !route.IsAPIPath(link) {
				tableCount++
				workbook := must(
					excelize.OpenReader(bytes.NewReader([]byte(client.requireStatus(200, "GET "+link, "").body))),
				)
				lineCount := strings.Count(
					client.requireStatus(200, "GET "+strings.Replace(link, "format=xlsx", "format=csv", 1), "").body,
					"\n",
				)
				if rows := must(workbook.GetRows("Rows")); len(rows) < 2 || len(rows) != lineCount {
					t.Errorf("%s has %d rows, and %d as CSV", link, len(rows), lineCount)
				}
			}
		}
	}
	if tableCount < 10 {
		t.Errorf("only %d tables were downloaded", tableCount)
	}
	csv := client.requireStatus(
		200,
		"GET /settings/prices?model=acme-large&table=rates-through-time&format=csv",
		"",
	).body
	if !strings.Contains(csv, ",3,15") ||
		strings.Contains(csv, "<") {
		t.Errorf("the rates are\n%s", csv)
	}
	client.requireStatus(404, "GET /plans?table=absent&format=csv", "")
	client.requireStatus(400, "GET /plans?table=margin-by-plan&format=pdf", "")
}

func TestCSVHasByteOrderMarkOnlyForBrowsers(t *testing.T) {
	server := newTestServer(t)
	server.importFiles(t, "timestamp,customer_id,model,input_tokens,output_tokens\n2026-03-01,café,gpt-4o,1,1\n")
	apiClient := server.newClientWithRole(t, auth.Viewer)
	browserClient := apiClient.withHeader("Accept", "text/html,application/xhtml+xml,*/*;q=0.8")
	for _, pageURL := range []string{
		"/api/v1/reports/customers?format=csv",
		"/settings/prices?model=gpt-4o&table=rates-through-time&format=csv",
	} {
		apiBody := apiClient.requireStatus(200, "GET "+pageURL, "").body
		browserBody := browserClient.requireStatus(200, "GET "+pageURL, "").body
		if strings.HasPrefix(apiBody, "\uFEFF") || browserBody != "\uFEFF"+apiBody {
			t.Errorf("%s gives a program %.40q, and a browser %.40q", pageURL, apiBody, browserBody)
		}
	}
}

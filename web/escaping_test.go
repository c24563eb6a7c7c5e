package web

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
)

// buildInjectionPayload returns a string that, if unescaped, breaks out of a text, attribute or script context and
// adds an element with the class "injected".
func buildInjectionPayload(label string) string {
	return label + `"'></script></title><img/class=injected/src=x><i/class="injected">{a|b}`
}

func TestUserInputIsEscapedInBrowser(t *testing.T) {
	server := newTestServer(t)
	buildCSVPayload := func(label string) string {
		return `"` + strings.ReplaceAll(buildInjectionPayload(label), `"`, `""`) + `"`
	}
	buildJSONPayload := func(label string) string { return string(must(json.Marshal(buildInjectionPayload(label)))) }
	var usageJSON strings.Builder
	for i, day := range []string{"03-01", "03-31", "04-01", "04-30"} {
		fmt.Fprintf(
			&usageJSON,
			`{"id":%s,"timestamp":"2026-%s","customer_id":%s,"model":%s,"feature":%s,"provider":%s,"source":%s,"tags":{%s:%s},"uncached_input_tokens":9000000,"cache_read_tokens":5,"output_tokens":1}`+"\n",
			buildJSONPayload(fmt.Sprint("id", i)),
			day,
			buildJSONPayload("customer"),
			buildJSONPayload("model"),
			buildJSONPayload("feature"),
			buildJSONPayload("provider"),
			buildJSONPayload("source"),
			buildJSONPayload("tag"),
			buildJSONPayload("value"),
		)
	}
	usageJSON.WriteString(
		`{"timestamp":"2026-03-02","model":` + buildJSONPayload("unpriced") + `,"input_tokens":1,"output_tokens":1}`,
	)
	server.importFiles(
		t,
		"model,input,output\n"+buildCSVPayload("model")+",3,15\n",
		"plans:\n  - {name: "+buildJSONPayload("plan")+", monthly_fee: 20}\n",
		"customer_id,plan,start\n"+buildCSVPayload("customer")+","+buildCSVPayload("plan")+",2026-03-01\n",
		"customer_id,name\n"+buildCSVPayload("customer")+","+buildCSVPayload("name")+"\n",
	)
	if err := must(server.workspace.Importer.ImportFiles(t.Context(), buildInjectionPayload("file"), strings.NewReader(usageJSON.String()), app.ImportOptions{Actor: buildInjectionPayload("by")}))[0].Problems.ToError(); err != nil {
		t.Fatal(err)
	}
	err := server.workspace.Scenarios.SaveScenario(&simulate.Scenario{
		Name: buildInjectionPayload("scenario"),
	}, buildInjectionPayload("by"))
	if err != nil {
		t.Fatal(err)
	}
	admin := server.newClientWithRole(t, auth.Admin)
	admin.submitForm(201, "POST /api/v1/keys", "name", buildInjectionPayload("key"), "role", "viewer")
	admin.submitForm(204, "POST /api/v1/users", "name", buildInjectionPayload("user@"), "role", "viewer")

	browser := newBrowser(t, server)
	assertNoInjectedElement := func() {
		t.Helper()
		browser.waitForScript(`!document.querySelector("[class*=injected]")`)
	}
	tooltips := ""
	for _, endpoint := range server.server.routes {
		if !isPageRoute(endpoint) {
			continue
		}
		browser.visitPage(endpoint.Path + "?" + url.Values{
			"customer": {buildInjectionPayload("customer")},
			"id":       {buildInjectionPayload("id0")},
		}.Encode())
		for i := range must(chromedp.Run(browser.ctx, chromedp.Evaluate[int](`document.querySelectorAll(".chart").length`))) {
			browser.waitForScript(
				fmt.Sprintf(
					`(c => (c.scrollIntoView(), echarts.getInstanceByDom(c).dispatchAction({type: "showTip", seriesIndex: 0, dataIndex: 0}), true))(document.querySelectorAll(".chart")[%d])`,
					i,
				),
			)
			tooltips += must(
				chromedp.Run(
					browser.ctx,
					chromedp.Evaluate[string](
						`[...document.querySelectorAll(".chart-tip")].map(tip => tip.textContent).join()`,
					),
				),
			)
		}
		assertNoInjectedElement()
	}
	for _, label := range []string{"model", "feature", "plan", "scenario"} {
		if !strings.Contains(tooltips, buildInjectionPayload(label)) {
			t.Errorf("no tooltip showed the %s as it is", label)
		}
	}
	for path, expectedLabels := range map[string][]string{
		"/imports":         {"file", "by", "key"},
		"/settings":        {"key", "user@"},
		"/customers":       {"name", "plan"},
		"/settings/health": {"unpriced"},
	} {
		browser.visitPage(path)
		for _, label := range expectedLabels {
			browser.waitForText("main", buildInjectionPayload(label))
		}
		assertNoInjectedElement()
	}
	browser.expectedErrorCount++
	browser.visitPage("/customer?customer=" + url.QueryEscape(buildInjectionPayload("absent")))
	browser.waitForText("[role=alert]", "<img/class=injected")
	assertNoInjectedElement()
	browser.visitPage("/import")
	browser.uploadFile(
		xssPayload+".csv",
		"timestamp,model,input_tokens,output_tokens,"+buildCSVPayload("column")+"\n2026-03-01,"+buildCSVPayload(
			"model",
		)+",1,1,x\n",
	)
	browser.waitForText(".review", xssPayload+".csv")
	assertNoInjectedElement()

	browser.visitPage("/customers")
	browser.clickAndWaitForPage(buildInjectionPayload("name"))
	browser.clickAndWaitForPage("Erase this customer")
	browser.waitForText("[role=status]", "Its 4 records")
	browser.waitForText("main", "subscriptions file")
	browser.clickAndWaitForPage("Overview")
	browser.waitForFigure("revenue", "$40.00")
}

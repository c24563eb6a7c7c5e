package web

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
	"tokenmargin/web/page/finance"
	"tokenmargin/web/route"
)

const xssPayload = `<img src=x onerror=console.error(1)>"'`

// Two customers on a $20 plan in March and April. At $3 per million tokens, their total costs are $12 and $60.
var (
	twoMonthUsageRows = "2026-03-01,light,acme-large,1000000,0\n2026-03-31,light,acme-large,1000000,0\n" +
		"2026-04-01,light,acme-large,1000000,0\n2026-04-30,light,acme-large,1000000,0\n" +
		"2026-03-10," + quotedXSSPayload + ",acme-large,10000000,0\n2026-04-10," + quotedXSSPayload + ",acme-large,10000000,0\n"
	subscriptionsCSV = "customer_id,plan,start\nlight,pro,2026-03-01\n" + quotedXSSPayload + ",pro,2026-03-01\n"
	quotedXSSPayload = `"` + strings.ReplaceAll(xssPayload, `"`, `""`) + `"`
)

func (s *testServer) loadTwoMonths(t *testing.T) {
	s.importFiles(t, "timestamp,customer_id,model,input_tokens,output_tokens\n"+twoMonthUsageRows, subscriptionsCSV,
		"model,input,output\nacme-large,3,15\nacme-small,1,5\n", "plans:\n  - {name: pro, monthly_fee: 20}\n")
}

func isPageRoute(endpoint route.Route) bool {
	return endpoint.Method == http.MethodGet && endpoint.Role != route.RolePublic && !route.IsAPIPath(endpoint.Path) &&
		!strings.Contains(endpoint.Path, ".")
}

// visitEveryPage visits every page in the route table, so new pages are covered automatically.
func (b *browser) visitEveryPage(query string) {
	b.t.Helper()
	for _, endpoint := range b.server.server.routes {
		if isPageRoute(endpoint) {
			b.visitPage(endpoint.Path + query)
			b.waitForScript(`!document.querySelector("[data-later]")`)
			b.waitForScript(
				`[...document.querySelectorAll("[popovertarget]")].every(button => button.popoverTargetElement || !button.checkVisibility())`,
			)
			b.waitForScript(
				`document.querySelector("h1").innerText && document.documentElement.scrollWidth <= innerWidth`,
			)
		}
	}
}

func TestOnboardingInBrowser(t *testing.T) {
	browser := newBrowser(t, newTestServer(t))
	browser.waitForText("h1", "Welcome")
	browser.visitEveryPage("")

	browser.visitPage("/")
	browser.clickAndWaitForPage("Import usage")
	browser.uploadFile(
		"log.csv",
		"Happened,Who,Engine,Sent,Got\n"+twoMonthUsageRows+"2026-04-11,light,acme-large,many,0\n",
	)
	browser.waitForText(".review [role=alert]", "choose its column below")
	for field, column := range map[string]string{
		"timestamp":     "Happened",
		"customer_id":   "Who",
		"model":         "Engine",
		"input_tokens":  "Sent",
		"output_tokens": "Got",
	} {
		browser.waitForScript(`!document.querySelector(".review[aria-busy]")`)
		browser.setValue(buildNameSelector("map."+field), column)
	}
	browser.waitForScript(`!document.querySelector(".review[aria-busy]")`)
	browser.waitForText(".review", "6 accepted, 1 rejected")
	browser.waitForText(".review table", xssPayload)
	browser.clickElement("Import this file")
	browser.waitForText(".review [role=status]", "Imported")

	// The saved mapping is reused, and duplicate requests are not counted again.
	browser.visitPage("/import")
	browser.uploadFile("again.csv", "Happened,Who,Engine,Sent,Got\n"+twoMonthUsageRows)
	browser.waitForText(".review", "0 accepted, 6 already stored")

	browser.visitPage("/")
	browser.waitForText(".banner", "6 requests with no known price")
	browser.clickAndWaitForPage("Fix this")
	browser.typeText(buildNameSelector("doc.model"), "acme-large")
	browser.typeText(buildNameSelector("doc.input"), "3")
	browser.typeText(buildNameSelector("doc.output"), "15")
	browser.clickAndWaitForPage("Add the price")
	browser.clickAndWaitForPage("Overview")
	browser.waitForFigure("cost", "$72.00")

	browser.clickAndWaitForPage("Add a plan")
	browser.typeText(buildNameSelector("doc.name"), "pro")
	browser.typeText(buildNameSelector("doc.monthly_fee"), "-20")
	browser.clickAndWaitForPage("+ Allowance or usage price")
	browser.waitForText("fieldset:has(input[name='doc.usage.0.per'][value='1M'])", "Usage")
	browser.typeText(buildNameSelector("doc.usage.0.price"), "cheap")
	browser.expectedErrorCount++
	browser.clickAndWaitForPage("Save the plan")
	browser.waitForText("[role=alert]", "monthly_fee is -20")
	browser.waitForText("[role=alert]", `price is "cheap"`)
	browser.clickAndWaitForPage("Remove")
	browser.typeText(buildNameSelector("doc.monthly_fee"), "20")
	browser.clickAndWaitForPage("Save the plan")
	browser.waitForText("main", "$20 a month")
	browser.visitPage("/plans")
	browser.waitForText(".footnotes", "The plan pro had no customer in this period")
	browser.visitPage("/settings/plans")

	browser.clickAndWaitForPage("Import subscriptions")
	browser.uploadFile("subscriptions.csv", subscriptionsCSV)
	browser.clickElement("Import this file")
	browser.clickAndWaitForPage("See the overview")
	browser.waitForFigure("revenue", "$80.00")
	browser.waitForFigure("margin", "$8.00")
	browser.clickElement("?")
	browser.waitForText(".definition:popover-open", "spread over their service periods")

	browser.clickAndWaitForPage("Who loses money")
	browser.waitForFigure("unprofitable", "1")
	browser.clickAndWaitForPage(xssPayload)
	browser.waitForFigure("margin", "−$20.00")
	browser.visitEveryPage("?customer=" + url.QueryEscape(xssPayload))

	browser.visitPage("/plans")
	browser.setValue(".filters "+buildNameSelector("from"), "2026-04")
	browser.clickAndWaitForPage("Apply")
	browser.clickAndWaitForPage("Overview") // Navigation preserves the filter.
	browser.waitForFigure("revenue", "$40.00")

	// A version effective in April does not change March.
	browser.visitPage("/settings/plans")
	browser.clickAndWaitForPage("New version")
	browser.setValue(buildNameSelector("doc.effective_from"), "2026-04-01")
	browser.typeText(buildNameSelector("doc.monthly_fee"), "30")
	browser.clickAndWaitForPage("Save the plan")
	browser.clickAndWaitForPage("Overview")
	browser.waitForFigure("revenue", "$100.00")
	browser.clickAndWaitForPage("Data")
	browser.clickAndWaitForPage("History")
	browser.clickAndWaitForPage("Undo")
	browser.clickAndWaitForPage("Overview")
	browser.waitForFigure("revenue", "$80.00")
}

func TestCustomerFilterAcceptsNameInBrowser(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	server.importFiles(t, "customer_id,name\nlight,Light & Co\n")
	browser := newBrowser(t, server)
	browser.typeText(".filters "+buildNameSelector("customer"), "light & co")
	browser.clickAndWaitForPage("Apply")
	browser.waitForFigure("margin", "$28.00")
	browser.visitEveryPage("?customer=" + url.QueryEscape("Light & Co"))

	browser.visitPage("/plans")
	browser.typeText(".filters "+buildNameSelector("customer"), "ligh")
	browser.expectedErrorCount++
	browser.clickAndWaitForPage("Apply")
	browser.waitForText("[role=alert]", `no customer "ligh"`)
	browser.typeText(".filters "+buildNameSelector("customer"), "light")
	browser.clickAndWaitForPage("Apply")
	browser.waitForFigure("margin", "$28.00")
}

func TestSuggestedColumnsArePreselectedInBrowser(t *testing.T) {
	browser := newBrowser(t, newTestServer(t))
	browser.visitPage("/import")
	browser.uploadFile(
		"log.csv",
		"Seen when,Engine used,Input (w/o Cache Write),output_tokens\n2026-03-01,gpt-5,1000,10\n",
	)
	browser.waitForText(".review", "1 accepted")
	browser.waitForScript(`document.querySelector("[name='map.timestamp']").value === "Seen when"`)
}

func TestPricingLabInBrowser(t *testing.T) {
	server := newTestServer(t)
	server.loadTwoMonths(t)
	browser := newBrowser(t, server)
	browser.clickAndWaitForPage("What to charge")
	browser.waitForFigure("margin", "$8.00")

	browser.typeText(buildNameSelector("doc.plans.0.monthly_fee"), "25")
	browser.waitForFigure("revenue", "$100.00")
	browser.waitForFigure("customers_affected", "2")
	browser.waitForScript(`location.search.includes("25")`)
	browser.runActions(chromedp.Reload()) // The scenario is restored from the URL.
	browser.waitForPageLoad()
	browser.waitForFigure("revenue", "$100.00")
	browser.typeText(buildNameSelector("doc.name"), "Dearer")
	browser.clickAndWaitForPage("Save")
	browser.waitForText("[role=status]", "Dearer")

	// Of each $30 month, $15 is blocked or downshifted to one third of the price.
	browser.clickAndWaitForPage("Today's pricing")
	browser.setValue(`[data-slides="doc.plans.0.limit.at"]`, "15")
	browser.waitForFigure("cogs", "$42.00")
	browser.setValue(buildNameSelector("doc.plans.0.limit.action"), "downshift")
	browser.waitForText("#results [role=alert]", "needs the model")
	browser.typeText(buildNameSelector("doc.plans.0.limit.to"), "acme-small")
	browser.waitForFigure("cogs", "$52.00")
	browser.waitForText("#rows", xssPayload)
	browser.typeText(buildNameSelector("doc.name"), "Capped")
	browser.clickAndWaitForPage("Save")

	browser.clickAndWaitForPage("Compare saved scenarios")
	browser.waitForScript(
		`[...document.querySelectorAll("tbody tr")].some(row => /^Margin\W+\$8\.00\s+\$28\.00\s+\$28\.00$/.test(row.innerText))`,
	)
	browser.waitForScript(
		`[...document.querySelectorAll("tbody tr")].some(row => /^Revenue\W+\$80\.00\s+\$80\.00\s+\$100\.00$/.test(row.innerText))`,
	)

	// Move all customers, then one customer, to a new $10 plan.
	browser.clickAndWaitForPage("What-if")
	browser.clickElement("New plans and moves")
	browser.clickAndWaitForPage("+ Plan")
	browser.typeText(buildNameSelector("doc.plans.1.monthly_fee"), "10")
	browser.clickAndWaitForPage("+ Move customers")
	browser.setValue(buildNameSelector("doc.moves.0.to"), "new plan 1")
	browser.waitForFigure("revenue", "$40.00")
	browser.typeText(buildNameSelector("doc.moves.0.customers[]"), "light")
	browser.waitForFigure("revenue", "$60.00")

	browser.visitPage("/lab/optimize?margin=30&affected=50")
	browser.waitForText(".verdict", "This pricing reaches")
	browser.clickAndWaitForPage("Open as a scenario")
	browser.waitForFigure("customers_affected", "1")

	browser.visitPage("/lab")
	browser.typeText(buildNameSelector("doc.plans.0.monthly_fee"), "25")
	browser.waitForFigure("revenue", "$100.00")
	browser.setValue(buildNameSelector("effective_from"), "2026-04-01")
	browser.clickAndWaitForPage("Adopt")
	browser.waitForText("main", "$25 a month")
	browser.clickAndWaitForPage("Overview")
	browser.waitForFigure("revenue", "$90.00")
}

func TestDemoCompanyInBrowser(t *testing.T) {
	server := newTestServer(t)
	config := generator.NewDemoConfig(calendar.NewDay(2026, 12, 1).GetMonth())
	config.CustomerCount = 300
	if err := server.workspace.Importer.ImportCompany(t.Context(), generator.New(config)); err != nil {
		t.Fatal(err)
	}
	browser := newBrowser(t, server)
	browser.visitEveryPage("")
	browser.visitPage(finance.PackPath + "?month=2026-10")
	browser.waitForText("h1", "2026")
	browser.visitPage("/customers")
	browser.clickAndWaitForPage("See who")
	browser.waitForScript(`document.querySelector("#rows tbody tr .negative")`)
	for _, starter := range []string{"cap", "overage", "credits", "free"} {
		browser.visitPage("/lab?start=" + starter)
		browser.waitForScript(`Number(document.querySelector("[data-figure=customers_affected] .value").innerText) > 0`)
	}

	browser.visitPage("/")
	browser.waitForScript(
		`(c => (c.scrollIntoView(), echarts.getInstanceByDom(c).dispatchAction({type: "showTip", seriesIndex: 0, dataIndex: 1}), true))(document.querySelector(".chart"))`,
	)
	browser.waitForText(".chart-tip", "Aug 2026")
	browser.clickElement("Light / dark")
	browser.runActions(chromedp.EmulateViewport(375, 700))
	browser.visitEveryPage(fmt.Sprint("?from=", config.EndMonth-1, "&plan=pro"))
	browser.waitForScript(`document.documentElement.dataset.theme === "dark"`)
}

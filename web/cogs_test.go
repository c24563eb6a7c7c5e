package web

import (
	"testing"

	"tokenmargin/internal/auth"
	"tokenmargin/web/page/editor"
)

// loadCOGSFixture imports a $100 plan and $10 of request cost covering all of March.
func (s *testServer) loadCOGSFixture(t *testing.T) {
	s.importFiles(
		t,
		"model,input,output\nm,1,1\n",
		"plans:\n  - {name: pro, monthly_fee: 100}\n",
		"customer_id,plan,start\nann,pro,2026-03-01\n",
		"timestamp,customer_id,model,feature,input_tokens,output_tokens\n2026-03-01,ann,m,chat,6000000,0\n2026-03-31,ann,m,evals,4000000,0\n",
	)
}

func TestCostFormsUpdateCOGSInBrowser(t *testing.T) {
	server := newTestServer(t)
	server.loadCOGSFixture(t)
	browser := newBrowser(t, server)
	clickSubmitButton := func(selector string) {
		browser.waitForScript("window.leaving = true")
		browser.waitForScript(
			`(e => (window.confirm = () => true, e?.click(), e))(document.querySelector("` + selector + `"))`,
		)
		browser.waitForPageLoad()
	}
	browser.visitPage("/cogs")
	browser.waitForFigure("cogs", "$10.00")
	browser.typeText(buildNameSelector(editor.FormPrefix+".monthly_costs.0.name"), "Vector database")
	browser.typeText(buildNameSelector(editor.FormPrefix+".monthly_costs.0.amount"), "20")
	browser.typeText(buildNameSelector(editor.FormPrefix+".monthly_costs.0.from"), "2026-03")
	browser.clickAndWaitForPage("Add")
	browser.waitForFigure("cogs", "$30.00")
	browser.typeText(buildNameSelector(editor.FormPrefix+".payment_fees.percent"), "2.9")
	browser.typeText(buildNameSelector(editor.FormPrefix+".payment_fees.fixed"), "0.30")
	clickSubmitButton("[value=payment-fees]")
	browser.waitForFigure("cogs", "$33.20")
	browser.typeText(buildNameSelector(editor.FormPrefix+".internal.features[]"), "evals, staging")
	clickSubmitButton("[value=internal]")
	browser.waitForFigure("cogs", "$29.20")
	browser.waitForFigure("internal_cost", "$4.00")
	clickSubmitButton("[value=remove]")
	browser.waitForFigure("cogs", "$9.20")
	browser.setValue(buildNameSelector(editor.FormPrefix+".internal.features[]"), "")
	clickSubmitButton("[value=internal]")
	browser.waitForFigure("cogs", "$13.20")
}

func TestCostFormsRejectViewersAndInvalidValues(t *testing.T) {
	server := newTestServer(t)
	server.loadCOGSFixture(t)
	const costPrefix = editor.FormPrefix + ".monthly_costs.0."
	newFormClient := func(role auth.Role) testClient {
		return server.newClientWithRole(t, role).withHeader("Content-Type", "application/x-www-form-urlencoded")
	}
	admin := newFormClient(auth.Admin)
	newFormClient(auth.Viewer).requireStatus(403, "POST /cogs", costPrefix+"name=GPUs&"+costPrefix+"amount=5")
	for _, form := range []string{
		costPrefix + "name=GPUs&" + costPrefix + "amount=lots", costPrefix + "name=&" + costPrefix + "amount=5",
		costPrefix + "name=GPUs&" + costPrefix + "amount=5&" + costPrefix + "from=2026-04&" + costPrefix + "to=2026-03",
		"change=payment-fees&" + editor.FormPrefix + ".payment_fees.percent=290",
	} {
		admin.requireStatus(400, "POST /cogs", form)
	}
}

func TestFinanceFileUploadsShowPreview(t *testing.T) {
	server := newTestServer(t)
	server.loadCOGSFixture(t)
	browser := newBrowser(t, server)
	for _, file := range []struct{ name, text, expectedText string }{
		{
			"invoices.csv",
			"id,customer_id,amount,currency,period_start,period_end\ni1,ann,90,USD,2026-03-01,2026-03-31\n",
			"invoices",
		},
		{"bill.csv", "date,provider,amount\n2026-03,acme,12\n", "$12.00"},
		{"rates.csv", "date,from,to,rate\n2026-03-01,EUR,USD,1.2\n", "rates"},
		{"costs.yaml", "payment_fees: {percent: 3}\n", "costs"},
	} {
		browser.visitPage("/import")
		browser.uploadFile(file.name, file.text)
		browser.waitForText(".review", file.expectedText)
		browser.clickElement("Import this file")
		browser.waitForText(".review [role=status]", "Imported: 1 accepted")
	}
	browser.visitPage("/cogs")
	browser.waitForFigure("cogs", "$14.70") // $12 from the provider bill plus 3% of $90.

	// A provider's token counts can be either usage or a bill, so the user must select the kind.
	browser.visitPage("/import")
	browser.uploadFile(
		"tokens.csv",
		"usage_date_utc,model_version,usage_input_tokens_no_cache,usage_output_tokens\n2026-03-01,claude-haiku-4-5,700,30\n",
	)
	browser.waitForText(".review", "“The file holds: bill”")
	browser.setValue(buildNameSelector("kind"), "bill")
	browser.waitForText(".review", "700 input and 30 output tokens")
}

package web

import "testing"

func TestLeverOrderDeterminesSavings(t *testing.T) {
	server := newTestServer(t)
	server.importFiles(
		t,
		"model,input,output\nlarge,1000,1000\nsmall,100,100\n",
		"plans: [{name: free, default: true}]\n",
		"timestamp,customer_id,model,input_tokens,output_tokens\n2026-03-02T09:00:00Z,a,large,90000,10000\n",
	)
	browser := newBrowser(t, server)
	browser.visitPage("/levers")
	browser.waitForFigure("cost", "$100.00")
	browser.clickAndWaitForPage("+ Batch")
	browser.typeText(`[name="doc.levers.0.percent"]`, "100")
	browser.waitForFigure("assumed_saving", "$50.00")
	// The cap removes 9,000 tokens, which saves $4.50 if applied after the batch lever and $9 if applied before it.
	browser.clickAndWaitForPage("+ Output cap")
	browser.waitForFigure("measured_saving", "$4.50")
	browser.clickAndWaitForPage("↑ Earlier")
	browser.waitForFigure("measured_saving", "$9.00")
	browser.waitForFigure("assumed_saving", "$45.50")

	browser.clickAndWaitForPage("See each plan's margin in the pricing lab")
	browser.waitForFigure("cogs", "$45.50")
	browser.clickAndWaitForPage("Remove")
	browser.waitForFigure("cogs", "$50.00")
	browser.clickAndWaitForPage("See the waterfall")
	browser.waitForFigure("assumed_saving", "$50.00")
}

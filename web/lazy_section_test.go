package web

import "testing"

func TestLazySectionLoadsAfterPage(t *testing.T) {
	server := newTestServer(t)
	// Two requests of 100,000 tokens cost $0.60, or $0.405 with the short cache: a saving of $0.195 per day, or $5.85
	// in 30 days.
	server.importFiles(t, "timestamp,model,feature,prefix_id,input_tokens,output_tokens\n"+
		"2026-03-02T09:00:00Z,claude-sonnet-4-5,chat,p,100000,0\n2026-03-02T09:01:00Z,claude-sonnet-4-5,chat,p,100000,0\n")
	const hasAdviceScript = `document.querySelector("#advisor").textContent.includes("1 change would save $5.85 a month")`
	browser := newBrowser(t, server)
	browser.visitPage("/cache")
	browser.waitForScript(hasAdviceScript)
	// Without JavaScript, the page has no advice table, only a link to a page that includes it.
	browser.waitForScript(`(() => {
		const load = address => { const r = new XMLHttpRequest(); r.open("GET", address, false); r.send(); return new DOMParser().parseFromString(r.responseText, "text/html") };
		const card = load("/cache").querySelector("#advisor");
		return !card.querySelector("table") && load(card.querySelector("a").getAttribute("href")).querySelector("#advisor table").textContent.includes("5-minute cache");
	})()`)
}

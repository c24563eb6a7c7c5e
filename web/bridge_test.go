package web

import (
	"testing"

	"tokenmargin/internal/auth"
)

func TestBridgeProjectionAndTagPagesRender(t *testing.T) {
	server := newTestServer(t)
	server.importFiles(t, "model,input,output\ndollar,1000,1000\n", "plans:\n  - {name: pro, monthly_fee: 100}\n",
		"customer_id,plan,start\nold,pro,2026-01-01\nnew,pro,2026-08-01\n",
		"timestamp,customer_id,model,input_tokens,output_tokens,tags\n2026-07-01,old,dollar,1000,0,env:prod\n"+
			"2026-08-05,old,dollar,1000,0,\n2026-08-05,new,dollar,7000,0,\n2026-09-10,old,dollar,1000,0,\n")
	viewer := server.newClientWithRole(t, auth.Viewer)
	viewer.requireStatus(200, "GET /bridge", "").
		assertContains("Aug 2026 against Jul 2026", "New customers", "+$93.00", "(before the data)")
	viewer.requireStatus(200, "GET /bridge?to=2026-09&by=cohort-age", "").
		assertContains("The periods differ in length", "2026-08, month 1")
	viewer.requireStatus(200, "GET /bridge?from=2026-07", "").
		assertContains("nothing earlier", "Margin by signup cohort")
	viewer.requireStatus(200, "GET /", "").assertContains("Where the month is heading", "$200.00", "too little history")
	viewer.requireStatus(200, "GET /usage?by=tag:env", "").assertContains("Tag: env", "prod", "(none)")
}

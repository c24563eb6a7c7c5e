package web

import (
	"testing"

	"tokenmargin/internal/auth"
)

func TestTasksAndLatencyPagesRender(t *testing.T) {
	server := newTestServer(t)
	server.importFiles(
		t,
		"model,input,output\ndollar,1000,1000\n",
		"timestamp,model,input_tokens,output_tokens\n2026-07-01,dollar,1000,0\n",
	)
	viewer := server.newClientWithRole(t, auth.Viewer)
	viewer.requireStatus(200, "GET /tasks", "").assertContains("Send the same task_id")
	viewer.requireStatus(200, "GET /latency", "").
		assertContains("Send latency_ms", "Send requested_tier", "Send status")

	server.importFiles(
		t,
		"timestamp,model,input_tokens,output_tokens,task_id,variant,task_passed,review_minutes,latency_ms,service_tier\n"+
			"2026-07-02,dollar,2000,0,t1,old,true,,1500,\n2026-07-03,dollar,8000,0,t2,new,true,10,2500,batch\n",
	)
	viewer.requireStatus(200, "GET /tasks", "").
		assertContains("$3.00", "10 minutes of review", "too little data", "No task escalated")
	viewer.requireStatus(200, "GET /tasks?review_rate=60&by=variant&sort=tasks", "").assertContains("$14.00")
	viewer.requireStatus(200, "GET /tasks?split_date=2026-07-03", "").assertContains("A: before 2026-07-03")
	viewer.requireStatus(200, "GET /tasks?variant_a=other", "").assertContains("use one of: new, old")
	viewer.requireStatus(200, "GET /latency?by=tier&sort=latency_p95_ms", "").assertContains("2.50 s", "batch", "$4.00")
}

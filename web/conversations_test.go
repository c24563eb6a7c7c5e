package web

import (
	"strings"
	"testing"

	"tokenmargin/internal/auth"
)

func TestConversationAndDriverPages(t *testing.T) {
	server := newTestServer(t)
	server.importFiles(
		t,
		"model,input,output\nacme-large,3,15\n",
		`timestamp,customer_id,model,feature,conversation_id,input_tokens,output_tokens
2026-03-01T10:00:00Z,a,acme-large,chat,x,1000,3000
2026-03-01T10:01:00Z,a,acme-large,chat,x,4000,3000
2026-03-01T10:02:00Z,a,acme-large,chat,x,7000,3000
2026-03-01T10:02:00Z,b,acme-large,search,,4000,3000
`,
	)
	client := server.newClientWithRole(t, auth.Viewer)
	for pageURL, expected := range map[string]string{
		"/conversations": "75.0%", // 9,000 of 12,000 prompt tokens.
		"/conversations?by=feature&compact_at=5000": "Saving at 5,000",
		"/conversations?compact_at=soon":            "give a whole number of tokens",
		"/conversations?customer=b":                 "No conversations",
		"/drivers":                                  "It costs 1.50 times the average feature",
		"/drivers?explain_feature=search":           "It costs 0.50 times the average feature",
		"/drivers?explain_feature=gone&by=day":      "unknown without task_id",
		"/customer?customer=a&show=drivers":         "it costs 1.50 times the average customer",
	} {
		if actual := client.requireStatus(200, "GET "+pageURL, ""); !strings.Contains(actual.body, expected) {
			t.Errorf("%s does not say %q", pageURL, expected)
		}
	}
}

package web

import (
	"regexp"
	"testing"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
)

func TestUploadAndHistoryShowTheColumnReport(t *testing.T) {
	const (
		usageCSV     = "timestamp,org_id,model,input_tokens,output_tokens,prompt\n2026-03-04T10:00:00Z,acme,gpt-5,10,1,hello\n"
		customerLine = "Customer: from column org_id."
		unreadLine   = "Columns not read: prompt."
	)
	server := newUnstartedTestServer(t, Options{}, store.Options{})
	server.Start()
	client := server.newClientWithRole(t, auth.Admin)
	preview := client.requireStatus(200, "POST /import/upload", usageCSV)
	preview.assertContains(customerLine, unreadLine)
	uploadID := regexp.MustCompile(`name="upload" value="(\w+)"`).FindStringSubmatch(preview.body)[1]
	client.submitForm(200, "POST /import/review", "upload", uploadID, "do", "store")
	client.requireStatus(200, "GET /imports", "").assertContains(customerLine, unreadLine)
}

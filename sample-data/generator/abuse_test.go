package generator

import (
	"strings"
	"testing"
)

func TestAbuseInjectionOnlyAddsRequests(t *testing.T) {
	config := newSmallConfig()
	config.RequestCount = 3000
	baselineLog := captureOutput(t, New(config).WriteUsage)
	config.AbuseCasesPerThousand = 3
	company := New(config)
	linesWithAbuse := map[string]bool{}
	accountIDByRole := map[string]string{}
	for line := range strings.Lines(captureOutput(t, company.WriteUsage)) {
		linesWithAbuse[line] = true
	}
	for line := range strings.Lines(baselineLog) {
		if !linesWithAbuse[line] {
			t.Fatalf("planting changed %s", line)
		}
	}
	for _, labeledAccount := range company.ListLabeledAccounts() {
		accountIDByRole[labeledAccount.Role] = labeledAccount.ID
	}
	if len(accountIDByRole) != len(accountRoles) || len(linesWithAbuse) <= strings.Count(baselineLog, "\n") {
		t.Errorf(
			"%d of %d roles were planted, in %d requests in all",
			len(accountIDByRole),
			len(accountRoles),
			len(linesWithAbuse),
		)
	}
	config.OmitDetails = true
	if len(New(config).ListLabeledAccounts()) > 0 {
		t.Error("lean data has planted accounts")
	}
}

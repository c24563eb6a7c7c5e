package ledger_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/app"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// openWorkspace returns a workspace in which a million input tokens of model m cost $1, with $30 of monthly costs.
func openWorkspace(t *testing.T) *app.Workspace {
	workspace, err := app.Open(t.Context(), t.TempDir(), store.Options{})
	requireNoError(t, err)
	t.Cleanup(func() { requireNoError(t, workspace.Close()) })
	importFile(t, workspace, "prices.csv", "model,input,output\nm,1,1\n")
	importFile(t, workspace, "costs.yaml", "monthly_costs: [{name: hosting, amount: 30, by: requests}]\n")
	return workspace
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func importFile(t *testing.T, workspace *app.Workspace, name, content string) {
	t.Helper()
	results, err := workspace.Importer.ImportFiles(t.Context(), name, strings.NewReader(content), app.ImportOptions{})
	requireNoError(t, err)
	requireNoError(t, results[0].Problems.ToError())
}

// sendRequest stores a live request that costs $1.
func sendRequest(t *testing.T, workspace *app.Workspace, customer, date string) {
	t.Helper()
	body := fmt.Sprintf(
		`{"timestamp":"%sT12:00:00Z","customer_id":%q,"model":"m","input_tokens":1000000}`,
		date,
		customer,
	)
	_, err := workspace.Importer.ReceiveUsage(t.Context(), strings.NewReader(body), app.ImportOptions{})
	requireNoError(t, err)
}

// formatFigures returns each customer's usage cost and COGS, and the cost of all plans' usage.
func formatFigures(snapshot *ledger.Snapshot) string {
	var parts []string
	for _, customer := range []string{"ann", "bob", "cy"} {
		account := snapshot.FindAccount(customer)
		if account == nil {
			continue
		}
		var cogs money.Amount
		for _, entry := range account.RestatedEntries {
			cogs = cogs.Add(entry.COGS)
		}
		parts = append(parts, fmt.Sprint(customer, " ", snapshot.SumUsage(account.DailyUsage).Cost.Priced, " ", cogs))
	}
	for _, planUsage := range snapshot.UsageByPlan {
		parts = append(parts, fmt.Sprint("plan ", snapshot.SumUsage(planUsage.Daily).Cost.Priced))
	}
	return strings.Join(parts, ", ")
}

func TestSnapshotIsUnchangedWhileLaterReadersProceed(t *testing.T) {
	workspace := openWorkspace(t)
	// readAfter holds a snapshot while action runs, and checks its figures before and after.
	readAfter := func(expected string, action func()) {
		t.Helper()
		requireNoError(t, workspace.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
			before := formatFigures(snapshot)
			action()
			if after := formatFigures(snapshot); before != expected || after != expected {
				t.Errorf("figures = %q, then %q; expected %q", before, after, expected)
			}
			return nil
		}))
	}
	sendRequest(t, workspace, "ann", "2026-04-01")
	sendRequest(t, workspace, "bob", "2026-04-30")
	// The $30 are shared over 2, then 3, then 5 requests.
	readAfter("ann 1 16, bob 1 16, plan 2", func() {
		sendRequest(t, workspace, "ann", "2026-04-01")
		readAfter("ann 2 22, bob 1 11, plan 3", func() {
			sendRequest(t, workspace, "cy", "2026-04-10")
			sendRequest(t, workspace, "bob", "2026-04-02")
			readAfter("ann 2 14, bob 2 14, cy 1 7, plan 5", func() {})
		})
		// Only the oldest snapshot is still being read. The $30 are shared over 6 requests.
		sendRequest(t, workspace, "cy", "2026-04-10")
		readAfter("ann 2 12, bob 2 12, cy 2 12, plan 6", func() {})
	})
}

func TestReadReturnsOverflowAsUserError(t *testing.T) {
	workspace := openWorkspace(t)
	err := workspace.Ledger.ReadSnapshot(t.Context(), func(*ledger.Snapshot) error {
		largeAmount := money.NewFromInt(1e18).MulInt(100)
		t.Log(largeAmount.Add(largeAmount))
		return nil
	})
	if !usererror.IsUserError(err) {
		t.Errorf("adding 10²⁰ to 10²⁰ returned %v; expected a user error", err)
	}
}

func TestCancelledCallerDoesNotWaitForCachedAnalysis(t *testing.T) {
	workspace := openWorkspace(t)
	requireNoError(t, workspace.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
		_, err := ledger.ComputeCached(t.Context(), snapshot, "key", 0, 1, func() (int, error) {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			_, err := ledger.ComputeCached(ctx, snapshot, "key", 0, 1, func() (int, error) { return 0, nil })
			if err == nil {
				t.Error("a cancelled caller got a result; expected context.Canceled")
			}
			return 0, nil
		})
		return err
	}))
}

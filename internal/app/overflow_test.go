package app

import (
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics/alert"
	"tokenmargin/analytics/ledger"
	"tokenmargin/ingest"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

// An amount can be parsed up to 10^15, and computed up to 1.7 × 10^20.
const (
	invoicesHeader = "id,customer_id,amount,currency,period_start,period_end\n"
	billHeader     = "date,provider,model,amount,currency\n"
	usageHeader    = "id,timestamp,customer_id,source,model,input_tokens,output_tokens,web_searches\n"
	ratesHeader    = "date,from,to,rate\n"
	hugeRates      = ratesHeader + "2026-01-01,EUR,USD,1e7\n"
	normalRates    = ratesHeader + "2026-01-01,EUR,USD,1.1\n"
)

// hugeInvoice totals 10^15 EUR. At hugeRates, a payment fee of 3% is 3 × 10^20 USD.
var hugeInvoice = invoicesHeader + strings.Repeat("i1,acme,1e12,EUR,2026-03-01,2026-03-31\n", 1000)

// newFeeFixture returns a workspace with a payment fee, which the config computes from the total of each invoice.
func newFeeFixture(t *testing.T) *workspaceFixture {
	t.Helper()
	fixture := newWorkspaceFixture(t)
	fixture.requireImport(ingest.KindCosts, "payment_fees: {percent: 3}\n")
	return fixture
}

func (f *workspaceFixture) importFile(kind ingest.Kind, content string, isDryRun bool) ImportResult {
	f.t.Helper()
	options := ImportOptions{Kind: kind, DryRun: isDryRun}
	results, err := f.Importer.ImportFiles(f.t.Context(), "file", strings.NewReader(content), options)
	if err != nil || len(results) != 1 {
		f.t.Fatalf("actual %+v and %v, expected one result", results, err)
	}
	return results[0]
}

func (f *workspaceFixture) requireImport(kind ingest.Kind, content string) ImportResult {
	f.t.Helper()
	result := f.importFile(kind, content, false)
	if len(result.Problems) > 0 || result.Rejected > 0 {
		f.t.Fatalf("the %s import failed: %v %v", kind, result.Problems, result.Rejections)
	}
	return result
}

// assertRejected checks that action returns expectedErr, commits no import, releases its locks and leaves a directory
// that opens.
func (f *workspaceFixture) assertRejected(expectedErr error, action func() error) {
	f.t.Helper()
	describeImports := func() string {
		imports, err := f.Store.ListImports(f.t.Context())
		if err != nil {
			f.t.Fatal(err)
		}
		importsJSON, err := json.Marshal(imports)
		if err != nil {
			f.t.Fatal(err)
		}
		return string(importsJSON)
	}
	importsBefore := describeImports()
	configBefore := f.Ledger.GetConfig()
	if err := action(); !usererror.IsUserError(err) || err.Error() != expectedErr.Error() {
		f.t.Errorf("actual error %v, expected %v", err, expectedErr)
	}
	if describeImports() != importsBefore || f.Ledger.GetConfig() != configBefore {
		f.t.Error("the rejected action changed the import history or the config")
	}
	f.requireImport(ingest.KindCustomers, "customer_id,name\nacme,Acme\n") // Needs editMutex and the write lock.
	if err := f.Close(); err != nil {
		f.t.Fatal(err)
	}
	f.openWorkspace()
}

// importCostlyUsage imports one request on each of requestCount days. Each costs searchCount × 10^9 JPY.
func (f *workspaceFixture) importCostlyUsage(requestCount int, searchCount int64) ImportResult {
	f.t.Helper()
	f.Now = func() time.Time { return time.Date(2026, 3, 20, 0, 0, 0, 0, time.UTC) }
	f.requireImport(ingest.KindRates, ratesHeader+"2026-01-01,USD,JPY,1e7\n")
	f.requireImport(ingest.KindPrices, "model,input,output,web_search\nm,0,0,100000\n") // 100 USD per search.
	if err := f.ConfigEditor.SetCurrency(f.t.Context(), "", "JPY"); err != nil {
		f.t.Fatal(err)
	}
	content := usageHeader
	for i := range requestCount {
		content += fmt.Sprintf("r%d,2026-03-%02dT12:00:00Z,acme,app,m,1,1,%d\n", i, i+1, searchCount)
	}
	return f.requireImport(ingest.KindUsage, content)
}

func TestImportThatOverflowsIsRejected(t *testing.T) {
	type file struct {
		kind    ingest.Kind
		content string
	}
	for _, test := range []struct {
		name             string
		stored, rejected file
	}{
		{
			name:     "an invoice at a stored rate",
			stored:   file{kind: ingest.KindRates, content: hugeRates},
			rejected: file{kind: ingest.KindInvoices, content: hugeInvoice},
		},
		{
			name:     "a rate for a stored invoice",
			stored:   file{kind: ingest.KindInvoices, content: hugeInvoice},
			rejected: file{kind: ingest.KindRates, content: hugeRates},
		},
		{
			name:   "bill rows whose sum cannot be parsed again",
			stored: file{kind: ingest.KindRates, content: normalRates},
			rejected: file{
				kind:    ingest.KindBill,
				content: billHeader + strings.Repeat("2026-03-10,acme,m,1e12,USD\n", 1001),
			},
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			fixture := newFeeFixture(t)
			fixture.requireImport(test.stored.kind, test.stored.content)
			for _, isDryRun := range []bool{true, false} {
				fixture.assertRejected(errEditOverflow, func() error {
					return fixture.importFile(test.rejected.kind, test.rejected.content, isDryRun).Problems.ToError()
				})
			}
		})
	}
}

func TestCurrencyChangeThatOverflowsIsRejected(t *testing.T) {
	fixture := newFeeFixture(t)
	fixture.requireImport(ingest.KindRates, hugeRates)
	if err := fixture.ConfigEditor.SetCurrency(t.Context(), "", "EUR"); err != nil {
		t.Fatal(err)
	}
	fixture.requireImport(ingest.KindInvoices, hugeInvoice)
	fixture.assertRejected(
		errEditOverflow,
		func() error { return fixture.ConfigEditor.SetCurrency(t.Context(), "", "USD") },
	)
}

func TestUndoThatOverflowsIsRejected(t *testing.T) {
	fixture := newFeeFixture(t)
	fixture.requireImport(ingest.KindRates, hugeRates)
	correction := fixture.requireImport(ingest.KindRates, normalRates)
	invoices := fixture.requireImport(ingest.KindInvoices, hugeInvoice)
	fixture.assertRejected(errUndoOverflow, func() error {
		_, err := fixture.History.UndoImport(t.Context(), correction.ID)
		return err
	})
	for _, id := range []int64{invoices.ID, correction.ID} {
		if _, err := fixture.History.UndoImport(t.Context(), id); err != nil {
			t.Errorf("undo of import %d: %v", id, err)
		}
	}
}

func TestOpenReportsStoredOverflowAndUnlocksDirectory(t *testing.T) {
	for name, rate := range map[string]money.Amount{
		"conversion overflows":  money.NewFromInt(1e7),
		"rate cannot be parsed": money.NewFromInt(1e16),
	} {
		t.Run(name, func(t *testing.T) {
			fixture := newFeeFixture(t)
			fixture.requireImport(ingest.KindRates, normalRates)
			fixture.requireImport(ingest.KindInvoices, hugeInvoice)
			rates := slices.Clone(fixture.Ledger.GetConfig().ExchangeRates)
			for i := range rates {
				rates[i].Rate = rate
			}
			err := fixture.Store.ImportDocument(t.Context(), &store.Import{Document: ratesDocument}, rates)
			if err != nil {
				t.Fatal(err)
			}
			if err := fixture.Close(); err != nil {
				t.Fatal(err)
			}
			for range 2 { // The second call would fail differently if the first one left the directory locked.
				_, err := Open(t.Context(), fixture.directory, store.Options{})
				if err == nil || err.Error() != errStoredConfigOverflow.Error() {
					t.Fatalf("actual error %v, expected %v", err, errStoredConfigOverflow)
				}
			}
		})
	}
}

func TestUsageWhoseCostOverflowsIsImportedWithWarning(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	result := fixture.importCostlyUsage(2, 1e11) // 2 × 10^20 JPY.
	warnings := strings.Join(result.ListWarnings(), "\n")
	if result.Accepted != 2 || result.AddedUsage != nil || !strings.Contains(warnings, errCostOverflow.Error()) {
		t.Errorf("actual %+v, expected 2 accepted records, no total and a warning", result)
	}
}

func TestRequestsWhoseCostOverflowsCanBeDeleted(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.importCostlyUsage(2, 1e11) // 10^20 JPY each, so only the first fits in the total.
	result, err := fixture.History.DeleteRequests(t.Context(), DeleteOptions{Source: "app", Until: calendar.MaxDay})
	if err != nil || result.RequestCount != 2 || result.UnpricedRequestCount != 1 {
		t.Errorf("actual %+v, %v; expected 2 deleted requests, 1 of them unpriced", result, err)
	}
}

func TestRequestWhoseCostOverflowsCanBeDeleted(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.importCostlyUsage(1, 2e11) // 2 × 10^20 JPY.
	deletion, err := fixture.History.DeleteRequests(t.Context(), DeleteOptions{ID: "r0"})
	if expected := "1 request of unknown cost"; err != nil || deletion.FormatSummary() != expected {
		t.Errorf("actual %q and %v, expected %q", deletion.FormatSummary(), err, expected)
	}
}

func TestAllowanceWhoseCostOverflowsIsRejected(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.importCostlyUsage(2, 1e11) // 2 × 10^20 JPY.
	for range 2 {                      // The second call needs the tracker's lock.
		if _, err := fixture.Allowances.GetAllowance(t.Context(), "acme", nil); !usererror.IsUserError(err) {
			t.Errorf("actual error %v, expected a user error", err)
		}
	}
}

func TestAlertWhoseFigureCannotBeStoredIsRejected(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.importCostlyUsage(2, 1e6) // 2 × 10^15 JPY.
	addBudget := func(state *alert.State, snapshot *ledger.Snapshot) (alert.Rule, error) {
		return state.AddRule(snapshot, alert.Budget, "100", alert.Target{})
	}
	fixture.assertRejected(errAlertOverflow, func() error {
		_, err := fixture.Alerts.EditAlertRule(t.Context(), "", "Added", addBudget)
		return err
	})
	state, err := fixture.Alerts.GetAlertState(t.Context())
	if err != nil || state.AddedRuleCount != 0 {
		t.Errorf("actual %+v and %v, expected a readable state without an added rule", state, err)
	}
}

package app

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/store"
)

// getBillingRows returns the billing report's rows, with "-" for empty values.
func (f *workspaceFixture) getBillingRows(filter analytics.Filter) (rows []string) {
	f.t.Helper()
	err := f.Ledger.ReadSnapshot(f.t.Context(), func(snapshot *ledger.Snapshot) error {
		report, err := accounting.BuildBillingReport(snapshot, filter)
		for i := 0; err == nil && i < report.Len(); i++ {
			var cells []string
			for _, column := range report.GetColumns() {
				cells = append(cells, cmp.Or(column.GetCell(report.GetRow(i)).FormatRaw(), "-"))
			}
			rows = append(rows, strings.Join(cells, " "))
		}
		return err
	})
	if err != nil {
		f.t.Fatal(err)
	}
	return rows
}

const expectedAccountRows = `["invoices EUR 1 1 30 6 - - -","credit notes EUR 1 1 5 1 - - -","payments EUR 1 1 36 - 6 - -","settlements USD 1 1 - - - 39.6 1.45","subscriptions - 1 1 - - - - -"]`

func TestBillingReportFilters(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.assertImport(stripeAccountExport, store.ImportCounts{Accepted: 8, Skipped: 1})
	fixture.assertImport(
		"id,customer_id,amount,issued,status\n1,acme,5,2026-10-31,\n2,acme,7,2026-10-31,void\n",
		store.ImportCounts{Accepted: 2},
	)
	filter := analytics.UnrestrictedFilter
	filter.Customer = "cus_wile"
	fixture.assertJSON(fixture.getBillingRows(filter), expectedAccountRows)
	filter, _ = analytics.ParseFilter(map[string][]string{"to": {"2026-10"}})
	fixture.assertJSON(
		fixture.getBillingRows(filter),
		`["invoices USD 1 1 5 0 - - -","void invoices USD 1 1 7 0 - - -"]`,
	)
}

func TestLaterExportsUpdateInvoices(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	openInvoiceExport := strings.Replace(
		stripeAccountExport,
		`"status":"paid","currency"`,
		`"status":"open","currency"`,
		1,
	)
	fixture.assertImport(openInvoiceExport, store.ImportCounts{Accepted: 8, Skipped: 1})
	initialBilling := fixture.getBilling()
	rowFormat := "id,Customer,Status,Currency,Date (UTC),Total\nin_1,cus_wile,%s,eur,2026-11-01 00:00,36.00\n"
	fixture.assertImport(fmt.Sprintf(rowFormat, "open"), store.ImportCounts{Duplicates: 1})
	fixture.assertImport(fmt.Sprintf(rowFormat, "paid"), store.ImportCounts{Replaced: 1})
	for _, earlierStatus := range []string{"draft", "open", "uncollectible"} {
		fixture.assertJSON(
			fixture.assertImport(fmt.Sprintf(rowFormat, earlierStatus), store.ImportCounts{Duplicates: 1}).Notes[1],
			`"The file has an earlier status for 1 stored invoice, and the later one stays."`,
		)
	}
	fixture.assertImport(openInvoiceExport, store.ImportCounts{Duplicates: 8, Skipped: 1})
	invoice := fixture.getBilling().Invoices[0]
	fixture.assertJSON([]any{
		invoice.Status,
		invoice.GetNetAmount(),
		invoice.Tax,
		invoice.Lines[0].Type,
		invoice.PostPaymentCredits,
		initialBilling.Invoices[0].Status,
	}, `["paid","30","6","fee","6","open"]`)

	// In the reverse import order, the older export still supplies the invoice lines.
	otherFixture := newWorkspaceFixture(t)
	otherFixture.assertImport(fmt.Sprintf(rowFormat, "paid"), store.ImportCounts{Accepted: 1})
	otherFixture.assertImport(openInvoiceExport, store.ImportCounts{Accepted: 7, Replaced: 1, Skipped: 1})
	invoiceJSON, _ := json.Marshal(invoice)
	otherFixture.assertJSON(otherFixture.getBilling().Invoices[0], string(invoiceJSON))

	// A row with fewer columns preserves the stored tax and period.
	otherFixture = newWorkspaceFixture(t)
	otherFixture.assertImport(
		"id,Customer,Status,Currency,Date (UTC),Total,Tax,Minimum Line Item Period Start (UTC),Maximum Line Item Period End (UTC)\n"+
			"in_1,cus_wile,open,eur,2026-11-01 00:00,36.00,6.00,2026-11-01 00:00,2026-12-01 00:00\n",
		store.ImportCounts{Accepted: 1},
	)
	otherFixture.assertImport(fmt.Sprintf(rowFormat, "paid"), store.ImportCounts{Replaced: 1})
	otherFixture.assertJSON(
		otherFixture.getBilling().Invoices[0].Lines,
		`[{"amount":"30","from":"2026-11-01T00:00:00Z","until":"2026-12-01T00:00:00Z"}]`,
	)

	// A file in the native format replaces the entire invoice.
	nativeHeader := "id,customer_id,amount,period_start,period_end\n"
	fixture.assertImport(
		nativeHeader+"a,acme,5,2026-01-01,2026-01-31\na,acme,6,2026-02-01,2026-02-28\n",
		store.ImportCounts{Accepted: 1},
	)
	fixture.assertImport(nativeHeader+"a,acme,9,2026-01-01,2026-01-31\n", store.ImportCounts{Replaced: 1})
	fixture.assertJSON(
		fixture.getBilling().Invoices[0].Lines,
		`[{"amount":"9","from":"2026-01-01","until":"2026-02-01"}]`,
	)
}

func TestSubscriptionHistoryIsIndependentOfImportOrder(t *testing.T) {
	formatExport := func(plan, month, status, endedAt string) string {
		return "id,Customer ID,Plan,Quantity,Status,Start Date (UTC),Current Period Start (UTC),Ended At (UTC)\n" +
			fmt.Sprintf("sub_1,cus_1,%s,2,%s,2026-01-01 09:00,2026-%s-01 09:00,%s\n", plan, status, month, endedAt)
	}
	exports := []string{
		formatExport("basic", "01", "active", ""),
		formatExport("team", "02", "active", ""),
		formatExport("pro", "03", "canceled", "2026-03-20 09:00"),
	}
	for _, order := range [][]int{{0, 1, 2}, {2, 1, 0}, {1, 2, 0}} {
		fixture := newWorkspaceFixture(t)
		fixture.assertImport(exports[order[0]], store.ImportCounts{Accepted: 1})
		fixture.assertImport(exports[order[1]], store.ImportCounts{Replaced: 1})
		fixture.assertImport(exports[order[2]], store.ImportCounts{Replaced: 1})
		for _, export := range exports {
			fixture.assertImport(export, store.ImportCounts{Duplicates: 1})
		}
		subscription := fixture.getBilling().Subscriptions[0]
		fixture.assertJSON(
			fmt.Sprint(subscription.Status, subscription.Items, subscription.ItemHistory),
			`"canceled[{pro 2}] [{2026-01-01T09:00:00Z [{basic 2}]} {2026-02-01T09:00:00Z [{team 2}]}]"`,
		)
	}
}

func TestPaymentsWithoutIDsAreDeduplicated(t *testing.T) {
	const (
		header    = "Created date (UTC),Amount,Currency,Captured,Status,Customer ID\n"
		paidRows  = "2026-11-01 01:00:20,36.00,eur,true,Paid,cus_wile\n2026-11-01 01:00:40,36.00,eur,true,Paid,cus_wile\n"
		failedRow = "2026-11-01 01:00:00,36.00,eur,false,Failed,cus_wile\n"
	)
	fixture := newWorkspaceFixture(t)
	fixture.assertImport(header+paidRows+failedRow, store.ImportCounts{Accepted: 2, Skipped: 1})
	fixture.assertImport(
		header+strings.NewReplacer(":20,", ",", ":40,", ",").Replace(paidRows),
		store.ImportCounts{Duplicates: 2},
	)
	// The export's charge matches one of the two payments.
	fixture.assertImport(stripeAccountExport, store.ImportCounts{Accepted: 7, Replaced: 1, Skipped: 1})
	for range 2 {
		_, err := fixture.Importer.ImportFiles(
			t.Context(),
			"again",
			strings.NewReader(header+paidRows),
			ImportOptions{},
		)
		if err != nil {
			t.Fatal(err)
		}
		fixture.assertJSON(fixture.getBillingRows(analytics.UnrestrictedFilter)[2], `"payments EUR 2 1 72 - 6 - -"`)
	}
}

func TestCorpusPayments(t *testing.T) {
	content, err := os.ReadFile(filepath.Join("..", "..", "..", "shared", "corpus", "stripe", "payments_semicolon.csv"))
	if err != nil {
		t.Skip("the corpus of real exports is absent")
	}
	fixture := newWorkspaceFixture(t)
	fixture.assertImport(string(content), store.ImportCounts{Accepted: 622})
	fixture.assertImport(string(content), store.ImportCounts{Duplicates: 622})
	rows := fixture.getBillingRows(analytics.UnrestrictedFilter)
	// The published count of 197 customers includes the blank id of 15 payments.
	for i, expected := range []string{
		"payments EUR .* 3107.5 ",
		"payments MXN .* 19115 ",
		"payments USD .* 3553 ",
		"settlements THB 622 196 - - - 284332.3 19725.7$",
	} {
		if !regexp.MustCompile(expected).MatchString(rows[i]) {
			t.Errorf("actual %q, expected %q", rows[i], expected)
		}
	}
}

package app

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/margin"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/store"
)

func (f *workspaceFixture) getMarginJSON() string {
	f.t.Helper()
	var summaryJSON []byte
	err := f.Ledger.ReadSnapshot(f.t.Context(), func(snapshot *ledger.Snapshot) error {
		report, err := margin.BuildCustomersReport(f.t.Context(), snapshot, analytics.UnrestrictedFilter)
		if err == nil {
			summaryJSON, err = json.Marshal(report.Summary)
		}
		return err
	})
	if err != nil {
		f.t.Fatal(err)
	}
	return string(summaryJSON)
}

func TestErasureRemovesIdentifiersFromBilling(t *testing.T) {
	const usageCSV = "id,timestamp,customer_id,model,input_tokens,output_tokens\n1,2026-11-01T10:00:00Z,rockets,gpt-4o,1000,100\n2,2026-11-30T10:00:00Z,rockets,gpt-4o,1000,100\n"
	for customer, linksCSV := range map[string]string{
		"cus_wile": "",
		"rockets":  "customer_id,alias\nrockets,cus_wile\n",
	} {
		fixture := newWorkspaceFixture(t)
		fixture.assertImport(usageCSV, store.ImportCounts{Accepted: 2})
		fixture.assertImport(stripeAccountExport, store.ImportCounts{Accepted: 8, Skipped: 1})
		// The undo history now also contains the identifiers.
		fixture.assertImport(stripeAccountExport, store.ImportCounts{Duplicates: 8, Skipped: 1})
		fixture.assertImport(
			"id,customer_id,amount,issued\nROCKETS-77,rockets,5,2026-11-02\nother-1,other,7,2026-11-02\n",
			store.ImportCounts{Accepted: 2},
		)
		if linksCSV != "" {
			fixture.assertImport(linksCSV, store.ImportCounts{Accepted: 1})
		}
		originalRows := fixture.getBillingRows(analytics.UnrestrictedFilter)
		originalMargin := fixture.getMarginJSON()
		result, err := fixture.Eraser.EraseCustomer(t.Context(), "", customer)
		if err != nil {
			t.Fatal(err)
		}
		// Reimporting the files neither doubles the revenue nor restores the names.
		fixture.assertImport(stripeAccountExport, store.ImportCounts{Duplicates: 7, Skipped: 2})
		actualRows := fixture.getBillingRows(analytics.UnrestrictedFilter)
		if !slices.Equal(actualRows, originalRows) ||
			fixture.getMarginJSON() != originalMargin {
			t.Errorf("actual %v %s\nexpected %v %s", actualRows, fixture.getMarginJSON(), originalRows, originalMargin)
		}
		// The next month's invoice and payment are linked to the pseudonymized subscription.
		fixture.assertImport(
			strings.NewReplacer("in_1", "in_2", "ch_1", "ch_3", "pi_1", "pi_2", "cn_1", "cn_2", "0001", "0002").
				Replace(stripeAccountExport),
			store.ImportCounts{Accepted: 4, Duplicates: 3, Skipped: 2},
		)
		storedBilling := fixture.getBilling()
		for _, payment := range storedBilling.Payments {
			invoiceIndex := slices.IndexFunc(storedBilling.Invoices, func(inv billing.Invoice) bool {
				return inv.ID == payment.Invoice
			})
			fixture.assertJSON([]any{payment.Customer, invoiceIndex >= 0}, `["`+result.Pseudonym+`",true]`)
		}
		err = filepath.WalkDir(fixture.directory, func(path string, dirEntry fs.DirEntry, err error) error {
			if err != nil || dirEntry.IsDir() {
				return err
			}
			content, err := os.ReadFile(path)
			for _, identifier := range []string{
				"cus_wile",
				"coyote",
				"rockets",
				`"in_1"`,
				`"ch_1"`,
				`"pi_1"`,
				`"sub_1"`,
			} {
				if bytes.Contains(bytes.ToLower(content), []byte(identifier)) {
					t.Errorf("%s still holds %s", path, identifier)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestEraseBillingOnlyCustomer(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.assertImport(`{"object":"customer","id":"cus_1","email":"a@b.example"}`, store.ImportCounts{Accepted: 1})
	result, err := fixture.Eraser.EraseCustomer(t.Context(), "", "cus_1")
	if err != nil {
		t.Fatal(err)
	}
	fixture.assertJSON(fixture.getBilling().Customers, `[{"id":"`+result.Pseudonym+`"}]`)
}

func TestEraseInternalCustomer(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.assertImport(
		"id,timestamp,customer_id,user_id,model,input_tokens,output_tokens\n1,2026-11-01,ann,,gpt-4o,1000,100\n2,2026-11-01,qa,ann,gpt-4o,1000,100\n"+
			"3,2026-11-01,acme,,gpt-4o,1000,100\n",
		store.ImportCounts{Accepted: 3},
	)
	fixture.assertImport("internal:\n  customers: [ann, qa]\n", store.ImportCounts{Accepted: 1})
	originalMargin := fixture.getMarginJSON()
	result, err := fixture.Eraser.EraseCustomer(t.Context(), "", "ann")
	if err != nil {
		t.Fatal(err)
	}
	fixture.assertJSON([]any{
		result.RecordCount,
		fixture.Ledger.GetConfig().Costs.InternalTraffic.Customers,
		fixture.getMarginJSON() == originalMargin,
	}, `[1,["`+result.Pseudonym+`","qa"],true]`)
}

func TestErasurePseudonymizesClosedMonths(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.Now = func() time.Time { return time.Date(2026, 12, 15, 0, 0, 0, 0, time.UTC) }
	fixture.assertImport(
		"id,timestamp,customer_id,model,input_tokens,output_tokens\n1,2026-11-01,ann,gpt-4o,1000,100\n2,2026-12-01,ann,gpt-4o,1000,100\n",
		store.ImportCounts{Accepted: 2},
	)
	fixture.assertImport(
		"id,customer_id,amount,period_start,period_end\n1,ann,30,2026-11-01,2026-11-30\n",
		store.ImportCounts{Accepted: 1},
	)
	november, _ := ParseMonth("2026-11")
	if _, err := fixture.MonthCloser.CloseMonth(t.Context(), "", november); err != nil {
		t.Fatal(err)
	}
	originalMargin := fixture.getMarginJSON()
	result, err := fixture.Eraser.EraseCustomer(t.Context(), "", "ann")
	if err != nil {
		t.Fatal(err)
	}
	closedMonth := fixture.Ledger.GetConfig().FindClosedMonth(november)
	fixture.assertJSON([]bool{
		closedMonth.HasAccount("ann"),
		closedMonth.HasAccount(result.Pseudonym),
		fixture.getMarginJSON() == originalMargin,
	}, `[false,true,true]`)
}

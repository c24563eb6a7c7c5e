package app

import (
	"encoding/json"
	"strings"
	"testing"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/store"
)

// workspaceFixture is a workspace with helpers for importing files.
type workspaceFixture struct {
	*Workspace
	t         *testing.T
	directory string
}

func newWorkspaceFixture(t *testing.T) *workspaceFixture {
	t.Helper()
	fixture := &workspaceFixture{t: t, directory: t.TempDir()}
	fixture.openWorkspace()
	t.Cleanup(func() { _ = fixture.Close() })
	return fixture
}

func (f *workspaceFixture) openWorkspace() {
	f.t.Helper()
	var err error
	f.Workspace, err = Open(f.t.Context(), f.directory, store.Options{})
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *workspaceFixture) assertImport(content string, expected store.ImportCounts) ImportResult {
	f.t.Helper()
	results, err := f.Importer.ImportFiles(f.t.Context(), "export", strings.NewReader(content), ImportOptions{})
	if err != nil || len(results) != 1 || len(results[0].Problems) > 0 {
		f.t.Fatalf("%+v, %v", results, err)
	}
	if results[0].ImportCounts != expected {
		f.t.Errorf("actual %+v, expected %+v", results[0].ImportCounts, expected)
	}
	return results[0]
}

func (f *workspaceFixture) getBilling() billing.Records { return f.Ledger.GetConfig().Billing }

func (f *workspaceFixture) assertJSON(actual any, expected string) {
	f.t.Helper()
	if actualJSON, _ := json.Marshal(actual); string(actualJSON) != expected {
		f.t.Errorf("actual      %s\nexpected %s", actualJSON, expected)
	}
}

// stripeAccountExport has each Stripe object type, with referencing objects before their targets. November 2026 starts
// at 1793491200.
const stripeAccountExport = `{"object":"invoice_payment","id":"inpay_1","invoice":"in_1","status":"paid","payment":{"type":"payment_intent","payment_intent":"pi_1"}}
{"object":"charge","id":"ch_1","payment_intent":"pi_1","customer":"cus_wile","status":"succeeded","captured":true,"currency":"eur","amount":3600,"amount_captured":3600,"amount_refunded":600,"created":1793494800,"balance_transaction":{"id":"txn_1","currency":"usd","amount":3960,"fee":145}}
{"object":"charge","id":"ch_2","customer":"cus_wile","status":"failed","currency":"eur","amount":3600,"created":1793494700}
{"object":"credit_note","id":"cn_1","invoice":"in_1","customer":"cus_wile","status":"issued","type":"post_payment","currency":"eur","total":600,"total_excluding_tax":500,"created":1793577600}
{"object":"invoice","id":"in_1","number":"COYOTE-0001","customer":"cus_wile","status":"paid","currency":"eur","created":1793491207,"total":3600,"total_excluding_tax":3000,"post_payment_credit_notes_amount":600,"parent":{"subscription_details":{"subscription":"sub_1"}},"lines":{"data":[{"id":"il_1","amount":3000,"quantity":1,"period":{"start":1793491200,"end":1796083200},"pricing":{"price_details":{"price":"price_pro"}}}]}}
{"object":"subscription","id":"sub_1","customer":"cus_wile","status":"active","start_date":1793491200,"billing_cycle_anchor":1793491200,"items":{"data":[{"price":"price_pro","quantity":1,"current_period_start":1793491200}]}}
{"object":"price","id":"price_pro","product":"prod_1","currency":"eur","unit_amount":3000,"recurring":{"interval":"month","interval_count":1,"usage_type":"licensed"}}
{"object":"product","id":"prod_1","name":"Pro"}
{"object":"customer","id":"cus_wile","name":"Coyote Rockets","email":"wile@rockets.example","metadata":{"org_id":"rockets"}}
`

func TestStripeAccountImportIsIdempotent(t *testing.T) {
	bulkFixture := newWorkspaceFixture(t)
	incrementalFixture := newWorkspaceFixture(t)
	firstImport := bulkFixture.assertImport(stripeAccountExport, store.ImportCounts{Accepted: 8, Skipped: 1})
	for line := range strings.Lines(stripeAccountExport) {
		if !strings.Contains(line, "failed") {
			incrementalFixture.assertImport(line, store.ImportCounts{Accepted: 1})
		}
	}
	for _, fixture := range []*workspaceFixture{bulkFixture, incrementalFixture} {
		if err := fixture.Close(); err != nil {
			t.Fatal(err)
		}
		fixture.openWorkspace()
		fixture.assertJSON(
			fixture.getBilling().Prices,
			`[{"id":"price_pro","name":"Pro","product":"prod_1","currency":"EUR","amount":"30","interval":"month","every":1}]`,
		)
		fixture.assertJSON(
			fixture.getBilling().Customers,
			`[{"id":"cus_wile","name":"Coyote Rockets","email":"wile@rockets.example","aliases":["rockets"]}]`,
		)
		fixture.assertJSON(
			fixture.getBilling().Payments,
			`[{"id":"ch_1","intent":"pi_1","customer":"cus_wile","invoice":"in_1","currency":"EUR","at":"2026-11-01T01:00:00Z",`+
				`"amount":"36","refunded":"6","refunds":"6","settled_in":"USD","settled":"39.6","fee":"1.45"}]`,
		)
	}
	secondImport := bulkFixture.assertImport(stripeAccountExport, store.ImportCounts{Duplicates: 8, Skipped: 1})
	for _, id := range []int64{secondImport.ID, firstImport.ID} {
		if _, err := bulkFixture.History.UndoImport(t.Context(), id); err != nil {
			t.Fatal(err)
		}
	}
	bulkFixture.assertJSON(bulkFixture.getBilling(), `{}`)
}

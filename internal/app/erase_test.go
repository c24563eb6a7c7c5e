package app

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

func (f *workspaceFixture) mustErase(customer string) ErasureResult {
	f.t.Helper()
	result, err := f.Eraser.EraseCustomer(f.t.Context(), "", customer)
	if err != nil {
		f.t.Fatal(err)
	}
	return result
}

func TestErasedStripeCustomerIsSkippedOnReimport(t *testing.T) {
	const customersCSV = "id,Description,Email,Name,Created (UTC),Delinquent\n" +
		"cus_Q7hT2kLm9XwZab,,wile@rockets.example,Coyote Rockets,2026-10-01 10:00,false\ncus_R8jU3mNp0YxAcd,,,Acme,2026-10-01 10:00,false\n"
	fixture := newWorkspaceFixture(t)
	fixture.assertImport(customersCSV, store.ImportCounts{Accepted: 2})
	firstErasure := fixture.mustErase("cus_Q7hT2kLm9XwZab")
	fixture.assertJSON(firstErasure.ReimportWarnings, "null")
	pseudonym := fixture.mustErase(firstErasure.Pseudonym).Pseudonym
	if err := fixture.Close(); err != nil {
		t.Fatal(err)
	}
	fixture.openWorkspace()
	for range 2 {
		fixture.assertImport(customersCSV, store.ImportCounts{Duplicates: 1, Skipped: 1})
	}
	fixture.assertImport(
		`{"object":"invoice","id":"in_9","customer":"cus_Q7hT2kLm9XwZab","customer_name":"Coyote Rockets","status":"paid","currency":"usd","created":1793491207,"total":500}`,
		store.ImportCounts{Accepted: 1},
	)
	fixture.assertJSON(
		fixture.getBilling().Customers,
		`[{"id":"cus_R8jU3mNp0YxAcd","name":"Acme"},{"id":"`+pseudonym+`"}]`,
	)
	fixture.assertJSON(fixture.getBilling().Invoices[0].Customer, `"`+pseudonym+`"`)
	storedBilling := fmt.Sprint(fixture.getBilling())
	if strings.Contains(storedBilling, "Q7hT2k") ||
		strings.Contains(storedBilling, "Coyote") {
		t.Error(storedBilling)
	}
}

// syncAggregates replaces the aggregate records. Each of aggregateRows is "day,customer,user,output tokens".
func (f *workspaceFixture) syncAggregates(aggregateRows ...string) {
	f.t.Helper()
	content := "timestamp,customer_id,user_id,output_tokens,input_tokens,model,requests,sum_prompt_tokens\n"
	for _, aggregateRow := range aggregateRows {
		content += "2026-03-" + aggregateRow + ",0,gpt-4o,10,0\n"
	}
	config := f.Ledger.GetConfig()
	allTimeFilter := analytics.UnrestrictedFilter
	resync := &store.ResyncOptions{
		Table:      "a.b.c",
		Boundaries: config.GetRollupBoundaries(),
		Window:     config.GetTimeWindow(allTimeFilter.From, allTimeFilter.Until),
	}
	_, err := f.Importer.ReplaceAggregates(f.t.Context(), strings.NewReader(content), resync, ImportOptions{})
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *workspaceFixture) assertOutputTokens(expectedByCustomer map[string]int64) {
	f.t.Helper()
	actual := map[string]int64{}
	err := f.Store.Reader.Scan(f.t.Context(), query.RequestFilter{}, func(record *usage.Record) error {
		actual[strings.Clone(record.GetText(usage.CustomerID))] += record.GetInt(usage.OutputTokens)
		if record.GetText(usage.UserID) == "wile" {
			f.t.Error("the erased user is stored")
		}
		return nil
	})
	if err != nil || !maps.Equal(actual, expectedByCustomer) {
		f.t.Errorf("actual %v (%v), expected %v", actual, err, expectedByCustomer)
	}
}

func TestErasureAppliesToResyncedAggregates(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.assertImport("customer_id,user_id\nacme,wile\n", store.ImportCounts{Accepted: 1})
	// On 1 March, three customers have identical values.
	fixture.syncAggregates(
		"01,acme,wile,1",
		"01,kept,,1",
		"01,gone,,1",
		"02,acme,,2",
		"03,acme,,4",
		"02,,wile,8",
		"02,,,16",
	)
	acmeErasure := fixture.mustErase("acme")
	secondPseudonym := fixture.mustErase("gone").Pseudonym
	if len(acmeErasure.ReimportWarnings) != 3 || !strings.Contains(acmeErasure.ReimportWarnings[1], "Syncing a.b.c") ||
		!strings.Contains(acmeErasure.ReimportWarnings[2], "customers file") {
		t.Errorf("the sources are %q", acmeErasure.ReimportWarnings)
	}
	for range 2 { // Late rows changed 3 March, and 4 March is new.
		fixture.syncAggregates(
			"01,kept,,1",
			"01,gone,,1",
			"01,acme,wile,1",
			"02,acme,,2",
			"03,acme,,32",
			"04,acme,,64",
			"02,,wile,8",
			"02,,,16",
			"04,new,,128",
		)
		fixture.assertOutputTokens(map[string]int64{
			acmeErasure.Pseudonym: 1 + 2 + 32 + 64 + 8,
			secondPseudonym:       1,
			"kept":                1,
			"":                    16,
			"new":                 128,
		})
	}
	// Clearing the id in the table must not assign other aggregate records to the pseudonym.
	fixture.syncAggregates("02,,,2", "04,,,256")
	fixture.assertOutputTokens(map[string]int64{acmeErasure.Pseudonym: 2, "": 256})
	verificationResult, err := fixture.Store.VerifyFiles(t.Context(), fixture.Ledger.GetConfig().GetRollupBoundaries())
	if err != nil ||
		len(verificationResult.DamageMessages)+len(verificationResult.RebuiltFiles) > 0 {
		t.Errorf("%+v, %v", verificationResult, err)
	}
}

func TestErasureWarnsAboutReimportSources(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	fixture.assertImport(
		"customer_id,plan,start\nann,pro,2026-01-01\nbob,pro,2026-01-01\n",
		store.ImportCounts{Accepted: 2},
	)
	fixture.assertImport("id,customer_id,amount,issued\n1,ann,5,2026-11-02\n", store.ImportCounts{Accepted: 1})
	fixture.assertImport("internal:\n  customers: [qa]\n", store.ImportCounts{Accepted: 1})
	for customer, expected := range map[string][]string{
		"ann": {"subscriptions file", "invoices"},
		"bob": {"subscriptions file"},
		"qa":  {"costs file"},
	} {
		actual := fixture.mustErase(customer).ReimportWarnings
		for i, expectedSubstring := range expected {
			if len(actual) != len(expected) || !strings.Contains(actual[i], expectedSubstring) {
				t.Errorf("%s: actual %q, expected %q", customer, actual, expected)
			}
		}
	}
}

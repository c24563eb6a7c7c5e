package app

import (
	"net/url"
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

func openWithUsage(f *testing.F) *Workspace {
	workspace, err := Open(f.Context(), f.TempDir(), store.Options{})
	if err != nil {
		f.Fatal(err)
	}
	f.Cleanup(func() { _ = workspace.Close() })
	for _, content := range []string{
		sampleUsageCSV,
		"model,input,output\nm,2,10\n",
		"plans:\n  - {name: pro, monthly_fee: 20}\n",
		"customer_id,plan,start\nacme,pro,2026-03-01\n",
	} {
		results, err := workspace.Importer.ImportFiles(f.Context(), "file", strings.NewReader(content), ImportOptions{})
		if err != nil ||
			len(results[0].Problems) > 0 {
			f.Fatal(err, results)
		}
	}
	return workspace
}

const sampleUsageCSV = "id,timestamp,customer_id,model,input_tokens,output_tokens\na,2026-03-01,acme,m,1000,100\nb,2026-04-30,globex,m,1000,100\n"

// FuzzFilter checks that every report either succeeds or returns a user error for any query.
func FuzzFilter(f *testing.F) {
	workspace := openWithUsage(f)
	f.Add("from=2026-03&to=2026-04&plan=pro&customer=acme&by=month&sort=-cost&search=a&limit=1&offset=1")
	f.Add("from=1970-01-01&to=9999-12-31&by=day&limit=9223372036854775807&offset=9223372036854775807")
	f.Add("from=2027-01&id=a&customer=(unattributed)")
	f.Fuzz(func(t *testing.T, rawQuery string) {
		query, _ := url.ParseQuery(rawQuery)
		filter, err := analytics.ParseFilter(query)
		if err == nil &&
			(filter.From < 0 || filter.From >= filter.Until || filter.Limit < 0 || filter.Offset < 0) {
			t.Fatalf("accepted as %+v", filter)
		}
		for _, name := range registry.ListNames() {
			_, err := workspace.Reports.RunReport(t.Context(), name, query)
			if err != nil &&
				!usererror.IsUserError(err) {
				t.Fatalf("%s: %v", name, err)
			}
		}
	})
}

// FuzzImportOptions checks that an import with any valid options either counts both rows or is rejected.
func FuzzImportOptions(f *testing.F) {
	workspace := openWithUsage(f)
	f.Add(
		"kind=usage&map=output_tokens%3Dinput_tokens&set=feature%3Dchat&date_order=dmy&decimal=comma&overlap=new&customer_from=team",
	)
	f.Add("time_zone=Asia/Kolkata&input_includes_cache=true&map=model%3D&set=model%3Dx&set=tags.a%3Db&together=true")
	f.Fuzz(func(t *testing.T, rawQuery string) {
		query, _ := url.ParseQuery(rawQuery)
		importOptions, err := ParseImportOptions(query)
		importOptions.DryRun = true
		if usererror.IsUserError(err) {
			return
		}
		results, err := workspace.Importer.ImportFiles(
			t.Context(),
			"file",
			strings.NewReader(sampleUsageCSV),
			importOptions,
		)
		if err != nil {
			t.Fatal(err)
		}
		for _, importResult := range results {
			rowCount := importResult.Accepted + importResult.Duplicates + importResult.Replaced + importResult.Rejected + importResult.Skipped
			if importResult.Kind == "usage" &&
				len(importResult.Problems) == 0 &&
				rowCount != 2 {
				t.Fatalf("%d of 2 rows are accounted for: %+v", rowCount, importResult)
			}
		}
	})
}

package integration

import (
	"bytes"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/xuri/excelize/v2"

	"tokenmargin/internal/app"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
)

var march2026, _ = calendar.ParseMonth("2026-03")

const marchQuery = "?from=2026-03&to=2026-03"

// newClosedMonthFixture creates a fixture with March closed. March has revenue of 2 × $100 and cost of $10 + $30;
// April has revenue of $200 and cost of $5.
func newClosedMonthFixture(t *testing.T) (fixture *workspaceFixture, marchImportID int64) {
	fixture = newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 100}\n",
		"ann,pro,2026-03-01,,1 bob,pro,2026-03-01,,1",
		formatZeroCostRequests("2026-04-30"),
		formatRequestWithCost("2026-04-02", "ann", 5),
	)
	marchImportID = fixture.importFile(
		"march.jsonl",
		formatZeroCostRequests("2026-03-01")+formatRequestWithCost(
			"2026-03-10",
			"ann",
			10,
		)+formatRequestWithCost("2026-03-11", "bob", 30),
	)
	fixture.mustCloseMonth(march2026)
	return fixture, marchImportID
}

func (f *workspaceFixture) mustCloseMonth(month calendar.Month) {
	f.t.Helper()
	f.Now = func() time.Time { return time.Date(2026, 5, 3, 9, 0, 0, 0, time.UTC) }
	_, err := f.MonthCloser.CloseMonth(f.t.Context(), "kim", month)
	f.requireNoError(err)
}

// formatMarchReports serialises the report rows and summaries that must not change after March is closed.
func (f *workspaceFixture) formatMarchReports() (text string) {
	for _, name := range []string{
		"overview?",
		"plans?by=month&",
		"customers?",
		"customer?customer=bob&",
		"revenue?by=customer&",
		"cogs?by=plan&",
	} {
		text += f.runReport(name+marchQuery[1:]).getPath("rows").getText() + "\n"
	}
	return text + f.runReport("customers"+marchQuery).
		getSummary().
		getText() +
		f.runReport("plans"+marchQuery).
			getSummary().
			getText()
}

func TestClosedMonthIsImmutable(t *testing.T) {
	for name, testCase := range map[string]struct {
		applyChange func(fixture *workspaceFixture, marchImportID int64)
		expected    string
	}{
		"late usage of a new customer": {func(fixture *workspaceFixture, _ int64) {
			fixture.sendUsage(formatRequestWithCost("2026-03-20", "cat", 7))
		}, "revenue_change=0 cogs_change=7 margin_change=-7 requests_change=1"},
		"a doubled price": {func(fixture *workspaceFixture, _ int64) {
			fixture.importFile("p.csv", "model,input,output\ndollar,2000,2000\n")
		}, "cogs_change=40 restated_margin=120"},
		"a raised fee": {func(fixture *workspaceFixture, _ int64) {
			fixture.importFile("p.yaml", "plans:\n  - {name: pro, monthly_fee: 150}\n")
		}, "revenue_change=100 cogs_change=0"},
		"overhead": {func(fixture *workspaceFixture, _ int64) {
			fixture.importFile("p.yaml", "overhead_percent: 50\nplans:\n  - {name: pro, monthly_fee: 100}\n")
		}, "cogs_change=20"},
		"another plan": {func(fixture *workspaceFixture, _ int64) {
			fixture.importFile("p.yaml", "plans:\n  - {name: max, monthly_fee: 100}\n")
			fixture.importFile("s.csv", "customer_id,plan,start\nbob,max,2026-03-01\n")
		}, "margin_change=0"},
		"an invoice": {func(fixture *workspaceFixture, _ int64) {
			fixture.importFile("i.csv", "id,customer_id,amount,currency,period_start,period_end\ninv-1,bob,80,USD,2026-03-01,2026-03-31\n")
		}, "revenue_change=-20"},
		"a provider's bill": {func(fixture *workspaceFixture, _ int64) {
			fixture.importFile("bill.csv", "date,provider,amount\n2026-03-20,openai,9\n")
		}, "cogs_change=9"},
		"undoing all of its usage": {func(fixture *workspaceFixture, id int64) {
			_, err := fixture.History.UndoImport(fixture.t.Context(), id)
			fixture.requireNoError(err)
		}, "restated_revenue=0 restated_cogs=0 margin_change=-160"},
		"deleting its plan": {func(fixture *workspaceFixture, _ int64) {
			fixture.requireNoError(fixture.ConfigEditor.EditPlans(fixture.t.Context(), app.ChangeInfo{}, func(pricing.PlansFile) pricing.PlansFile { return pricing.PlansFile{} }))
		}, "restated_revenue=null margin_change=null cogs_change=0"},
		"a newly linked user": {func(fixture *workspaceFixture, _ int64) {
			fixture.importFile("c.csv", "customer_id,user_id\nann,dan\n")
			fixture.sendUsage(formatRequest("2026-03-04", "", "dollar", 2000, 0, `"user_id":"dan"`))
		}, "cogs_change=2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture, marchImportID := newClosedMonthFixture(t)
			reportsBefore := fixture.formatMarchReports()
			fixture.runReport("overview").assertNotice("restated", false)
			testCase.applyChange(fixture, marchImportID)
			for range 2 {
				if reportsAfter := fixture.formatMarchReports(); reportsAfter != reportsBefore {
					t.Errorf("March was\n%s\nand is now\n%s", reportsBefore, reportsAfter)
				}
				fixture.runReport("plans" + marchQuery + "&plan=pro").getSummary().assertFields("revenue=200 cogs=40")
				fixture.runReport("restatements").
					findRow("month", "2026-03").
					assertFields("closed_revenue=200 closed_cogs=40 closed_margin=160 " + testCase.expected)
				for _, reportName := range []string{
					"overview",
					"customers",
					"usage?from=2026-03-30",
					"cache",
					"free-tier",
					"revenue",
					"cogs",
				} {
					fixture.runReport(reportName).assertNotice("restated", true)
				}
				fixture.runReport("overview?from=2026-04").assertNotice("restated", false)
				fixture.reopenWorkspace()
			}
			customerRestatements := fixture.runReport("restatements?by=customer")
			customerRestatements.assertRowsSumToSummary("revenue_change", "cogs_change", "margin_change")
			customerRestatements.getSummary().
				getPath("cogs_change").
				assertEqual(fixture.runReport("restatements").getSummary().getPath("cogs_change").getNumber())

			restatedRows := fixture.runReport("overview?restated=true").getPath("rows").getText()
			fixture.requireNoError(fixture.MonthCloser.ReopenMonth(fixture.t.Context(), "kim", march2026))
			if reopenedRows := fixture.runReport("overview").getPath("rows").getText(); reopenedRows != restatedRows {
				t.Errorf("restated figures were\n%s\nand reopening gave\n%s", restatedRows, reopenedRows)
			}
			fixture.runReport("overview").assertNotice("restated", false)
		})
	}
}

func TestClosingDoesNotAffectOpenMonthsOrScenarios(t *testing.T) {
	fixture, _ := newClosedMonthFixture(t)
	fixture.sendUsage(formatRequestWithCost("2026-03-20", "ann", 7) + formatRequestWithCost("2026-04-20", "ann", 1))
	fixture.runReport("overview").getSummary().assertFields("revenue=400 cogs=46")
	fixture.runReport("overview?restated=true").getSummary().assertFields("cogs=53")
	fixture.runReport("usage").getSummary().assertFields("cost=53")
	fixture.runScenario("", "{}").getSummary().assertFields("baseline_cogs=53 cogs=53 margin_change=0")
	fixture.runScenario("", "{}").assertNotice("restated", true)
	text := fixture.runReport("usage").
		findElement("notices", "code", "restated").
		getPath("text").
		getText()
	if !strings.Contains(text, "COGS by +$7.00 and margin by −$7.00") {
		t.Errorf("the notice is %q", text)
	}
	fixture.mustCloseMonth(march2026 + 1)
	fixture.sendUsage(formatRequestWithCost("2026-04-21", "bob", 2))
	fixture.runReport("overview").getSummary().assertFields("cogs=46")
	fixture.runReport("restatements").getSummary().assertFields("cogs_change=9")
}

func TestCloseMonthRejectsIneligibleMonths(t *testing.T) {
	fixture := newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 100}\n",
		"ann,pro,2026-03-01,,1 bob,secret,2026-04-01,,1",
		formatZeroCostRequests("2026-03-01", "2026-04-30"),
	)
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "kim", "America/New_York"))
	assertCloseError := func(month calendar.Month, now, expectedMessage string) {
		t.Helper()
		timestamp, err := time.Parse(time.RFC3339, now)
		fixture.requireNoError(err)
		fixture.Now = func() time.Time { return timestamp }
		if _, err := fixture.MonthCloser.CloseMonth(t.Context(), "kim", month); !strings.Contains(
			fmt.Sprint(err),
			expectedMessage,
		) {
			t.Errorf("closing %s at %s: %v, expected %q", month, now, err, expectedMessage)
		}
	}
	assertCloseError(march2026, "2026-04-01T03:59:59Z", "has not ended")
	assertCloseError(march2026-1, "2026-06-01T00:00:00Z", "no usage")
	assertCloseError(march2026+1, "2026-06-01T00:00:00Z", "unknown")
	assertCloseError(march2026, "2026-04-01T04:00:00Z", "<nil>")
	assertCloseError(march2026, "2026-06-01T00:00:00Z", "already")
	if err := fixture.MonthCloser.ReopenMonth(t.Context(), "kim", march2026+1); err == nil {
		t.Error("an open month was reopened")
	}
}

func TestBackupIncludesClosedMonths(t *testing.T) {
	fixture, _ := newClosedMonthFixture(t)
	fixture.sendUsage(formatRequestWithCost("2026-03-20", "ann", 7))
	var backup bytes.Buffer
	fixture.requireNoError(fixture.Store.WriteBackup(t.Context(), &backup))
	directory := t.TempDir() + "/restored"
	fixture.requireNoError(store.RestoreBackup(t.Context(), directory, &backup))
	openFixture(t, directory).runReport("restatements").getSummary().assertFields("closed_cogs=40 restated_cogs=47")
}

func TestPackExportsWorkbookWithNumericCells(t *testing.T) {
	fixture, _ := newClosedMonthFixture(t)
	fixture.mustCloseMonth(march2026 + 1)
	fixture.sendUsage(formatRequestWithCost("2026-04-20", "=cat", 7))
	pack, err := fixture.Reports.BuildPack(t.Context(), url.Values{"month": {"2026-04"}})
	fixture.requireNoError(err)
	var file bytes.Buffer
	fixture.requireNoError(pack.WriteWorkbook(&file))
	workbook, err := excelize.OpenReader(&file)
	fixture.requireNoError(err)
	for sheet, expectedCells := range map[string]string{
		"Cover":              "A3=Revenue B3=200 B5=5 B6=195",
		"Margin":             "A5=2026-03 E5=200 G5=40 A6=2026-04 G6=5",
		"Plans":              "A5=pro C5=200 A7=Total C7=200",
		"Customers":          "A5=ann A6=bob A7=",
		"Usage":              "A5=dollar B5=3",
		"Restatements":       "A6=2026-04 H6=7",
		"Restated customers": "A5==cat",
		"Revenue":            "A5=pro F5=200",
		"COGS":               "A5=pro G5=5",
		"Reconciliation":     "A4=Provider A5=",
		"Bridge":             "A4=Step",
	} {
		for pair := range strings.FieldsSeq(expectedCells) {
			cell, expected, _ := strings.Cut(pair, "=")
			actual, _ := workbook.GetCellValue(sheet, cell, excelize.Options{RawCellValue: true})
			cellType, _ := workbook.GetCellType(sheet, cell)
			formula, _ := workbook.GetCellFormula(sheet, cell)
			if actual != expected || formula != "" ||
				cell[0] != 'A' && cellType != excelize.CellTypeUnset && cellType != excelize.CellTypeNumber {
				t.Errorf("%s!%s is %q of type %d, expected %q", sheet, cell, actual, cellType, expected)
			}
		}
	}
}

func TestCloseMonthReportsFailedChecks(t *testing.T) {
	fixture := newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 100}\n",
		"ann,pro,2026-03-01,,1",
		formatZeroCostRequests("2026-03-02", "2026-04-30"),
		formatRequest("2026-03-05", "ann", "unheard-of", 1, 1),
	)
	fixture.importFile("bill.csv", "date,provider,amount\n2026-04-20,openai,9\n")
	fixture.Now = func() time.Time { return time.Date(2026, 5, 1, 0, 0, 0, 0, time.UTC) }
	for month, expected := range map[calendar.Month]string{
		march2026:     "partial, unpriced requests, no bill",
		march2026 + 1: "",
	} {
		closeResult, err := fixture.MonthCloser.CloseMonth(t.Context(), "kim", month)
		if err != nil ||
			closeResult.CheckNames != expected {
			t.Errorf("%s has the checks %q, expected %q: %v", month, closeResult.CheckNames, expected, err)
		}
	}
	fixture.runReport("cogs").getSummary().assertFields("unreconciled=9")
	fixture.runReport("overview").assertNotice("restated", false)
	fixture.sendUsage(formatZeroCostRequests("2026-03-01"))
	fixture.runReport("overview").findRow("month", "2026-03").assertFields("partial=true")
	fixture.runReport("overview?restated=true").findRow("month", "2026-03").assertFields("partial=false revenue=100")
}

func TestErasurePseudonymizesClosedMonths(t *testing.T) {
	fixture := newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 100}\n",
		"ann,pro,2026-03-01,,1",
		formatZeroCostRequests("2026-03-01", "2026-03-31"),
		formatRequestWithCost("2026-03-10", "ann", 10),
		formatRequestWithCost("2026-03-11", "", 3, `"user_id":"anns-user"`),
		formatRequestWithCost("2026-03-12", "42", 4),
		formatRequestWithCost("2026-03-13", "ann", 1, `"user_id":"42"`),
	)
	fixture.mustCloseMonth(march2026)
	// At close, anns-user was counted as a separate customer. User 42 has the same ID as another customer.
	fixture.importFile("customers.csv", "customer_id,user_id\nann,anns-user\nann,42\n")
	erasure, err := fixture.Eraser.EraseCustomer(t.Context(), "kim", "ann")
	fixture.requireNoError(err)
	for range 2 {
		customers := fixture.runReport("customers")
		customers.findRow("customer_id", erasure.Pseudonym).assertFields("revenue=100 cogs=11")
		customers.findRow("customer_id", "42").assertFields("cogs=4")
		fixture.runReport("overview").getSummary().assertFields("revenue=100 cogs=18")
		text := customers.getText() + fixture.runReport("restatements?by=customer").
			getText()
		if strings.Contains(text, "ann") {
			t.Errorf("the customer is still named: %s", text)
		}
		fixture.reopenWorkspace()
	}
}

func TestMonthClosedInOtherCurrencyIsRecomputed(t *testing.T) {
	fixture := newFixture(
		t,
		"plans:\n  - {name: pro, monthly_fee: 100}\n",
		"ann,pro,2026-03-01,,1",
		formatZeroCostRequests("2026-03-01", "2026-03-31"),
		formatRequestWithCost("2026-03-10", "ann", 10),
	)
	ratesImportID := fixture.importFile("rates.csv", "date,from,to,rate\n2026-03-01,USD,EUR,0.5\n")
	fixture.requireNoError(fixture.ConfigEditor.SetCurrency(t.Context(), "kim", "EUR"))
	fixture.mustCloseMonth(march2026)
	fixture.runReport("overview").getSummary().assertFields("cogs=5")
	_, err := fixture.History.UndoImport(t.Context(), ratesImportID+1)
	fixture.requireNoError(err)
	fixture.runReport("overview").getSummary().assertFields("cogs=10")
	fixture.runReport("overview").assertNotice("closed_in_other_currency", true)
}

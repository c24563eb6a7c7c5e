package app

import (
	"bytes"
	"net/url"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"tokenmargin/analytics/report"
	"tokenmargin/analytics/report/export"
	"tokenmargin/internal/store"
)

func openWorkbook(t *testing.T, writeWorkbook func(*bytes.Buffer) error) *excelize.File {
	t.Helper()
	var buffer bytes.Buffer
	if err := writeWorkbook(&buffer); err != nil {
		t.Fatal(err)
	}
	workbook, err := excelize.OpenReader(&buffer)
	if err != nil {
		t.Fatal(err)
	}
	return workbook
}

func TestPackWorkbookLayoutAndPrintSettings(t *testing.T) {
	fixture := newWorkspaceFixture(t)
	name := strings.Repeat("Very Long Name ", 6) + "Ltd"
	fixture.assertImport(
		"id,timestamp,customer_id,model,input_tokens,output_tokens\n1,2026-02-01,ann,gpt-4o,1000,100\n2,2026-03-01,ann,gpt-4o,1000,100\n",
		store.ImportCounts{Accepted: 2},
	)
	fixture.assertImport(
		"id,customer_id,amount,period_start,period_end\n1,ann,123456789012,2026-03-01,2026-03-01\n",
		store.ImportCounts{Accepted: 1},
	)
	fixture.assertImport("customer_id,name\nann,"+name+"\n", store.ImportCounts{Accepted: 1})
	pack, err := fixture.Reports.BuildPack(t.Context(), url.Values{"month": {"2026-03"}})
	if err != nil {
		t.Fatal(err)
	}
	workbook := openWorkbook(t, func(buffer *bytes.Buffer) error { return pack.WriteWorkbook(buffer) })
	revenue, _ := workbook.GetCellValue("Customers", "E5")
	width, _ := workbook.GetColWidth("Customers", "E")
	height, _ := workbook.GetRowHeight("Customers", 5)
	stepLabel, _ := workbook.GetCellValue("Bridge", "A6")
	emptyMessage, _ := workbook.GetCellValue("Restatements", "A2")
	fixture.assertJSON(
		[]any{revenue, int(width) > len(revenue), height >= 30, stepLabel, emptyMessage},
		`["$123,456,789,012.00",true,true,"New customers","No month up to this one is closed."]`,
	)
	for _, sheet := range workbook.GetSheetList() {
		sheetProperties, _ := workbook.GetSheetProps(sheet)
		pageLayout, _ := workbook.GetPageLayout(sheet)
		fixture.assertJSON([]any{
			sheetProperties.FitToPage,
			pageLayout.FitToWidth,
			pageLayout.FitToHeight,
		}, `[true,1,0]`)
	}
	fixture.assertJSON(workbook.GetDefinedName()[0].RefersTo, `"'Margin'!$4:$4"`)
}

func TestWorkbookConvertsOnlyDayColumnsToDates(t *testing.T) {
	type row struct {
		Day  string `json:"day"`
		Name string `json:"name"`
	}
	sheet := export.Sheet{Name: "Rows", Table: report.NewRowsReport([]row{{"2026-01-01", "2026-01-01"}, {"", "ann"}})}
	workbook := openWorkbook(t, func(buffer *bytes.Buffer) error { return export.WriteWorkbook(buffer, "USD", sheet) })
	day, _ := workbook.GetCellValue("Rows", "A2", excelize.Options{RawCellValue: true})
	name, _ := workbook.GetCellValue("Rows", "B2", excelize.Options{RawCellValue: true})
	// 126 years with 31 leap days, plus the spreadsheet epoch offset of 2 days.
	if day != "46023" || name != "2026-01-01" {
		t.Errorf("actual %s and %s", day, name)
	}
}

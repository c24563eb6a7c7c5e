package ui

import (
	"context"
	"io"
	"net/url"
	"testing"

	"github.com/a-h/templ"

	"tokenmargin/analytics/report"
)

func TestFindTableStopsAtRequestedTableAndRendersNoRows(t *testing.T) {
	type planRow struct {
		Plan string `json:"plan"`
	}
	newTable := func(rowCount int) templ.Component {
		return DataTable(Table{
			Caption: "By plan",
			Report:  report.NewRowsReport(make([]planRow, rowCount)),
			GetRowHeader: func(index int) (string, string) {
				t.Errorf("row %d was rendered", index)
				return "", ""
			},
		})
	}
	trailingComponent := templ.ComponentFunc(func(context.Context, io.Writer) error {
		t.Error("a component after the requested table was rendered")
		return nil
	})
	content := templ.Join(newTable(1), newTable(3), trailingComponent)

	table, err := FindTable(t.Context(), content, &url.URL{Path: "/plans"}, "by-plan-2")
	if err != nil || table == nil {
		t.Fatalf("FindTable = %v, %v, expected the second table", table, err)
	}
	if table.Len() != 3 {
		t.Errorf("row count = %d, expected 3", table.Len())
	}
}

package ui

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/url"
	"strconv"
	"strings"
	"unicode"

	"github.com/a-h/templ"

	"tokenmargin/analytics/report"
)

// TableParameter is the query parameter that names the table to download instead of the page.
const TableParameter = "table"

// tableExporter assigns names and download links to the tables of one page.
type tableExporter struct {
	// pageURL is nil if the response cannot be reproduced by a GET request.
	pageURL      *url.URL
	countsByName map[string]int
	// requestedName is set only during FindTable, which returns requestedTable.
	requestedName  string
	requestedTable report.AnyReport
}

type tableExporterKey struct{}

// errTableFound stops the traversal in FindTable.
var errTableFound = errors.New("requested table found")

// WithTableExports returns a context in which tables link to their downloads. pageURL is nil if the response cannot be
// reproduced by a GET request.
func WithTableExports(ctx context.Context, pageURL *url.URL) context.Context {
	return context.WithValue(ctx, tableExporterKey{}, &tableExporter{pageURL: pageURL, countsByName: map[string]int{}})
}

func getTableExporter(ctx context.Context) *tableExporter {
	exporter, _ := ctx.Value(tableExporterKey{}).(*tableExporter)
	return exporter
}

// FindTable returns the named table of content, or nil if there is none. It traverses content only up to that table,
// produces no HTML, and skips all table rows and charts.
func FindTable(ctx context.Context, content templ.Component, pageURL *url.URL, name string) (report.AnyReport, error) {
	ctx = WithTableExports(NewContext(ctx, getRenderState(ctx).currency), pageURL)
	exporter := getTableExporter(ctx)
	exporter.requestedName = name
	if err := content.Render(ctx, io.Discard); !errors.Is(err, errTableFound) {
		return nil, err
	}
	return exporter.requestedTable, nil
}

func isFindingTable(ctx context.Context) bool {
	exporter := getTableExporter(ctx)
	return exporter != nil && exporter.requestedName != ""
}

// skipInFindTable wraps a costly component that contains no table export.
func skipInFindTable(component templ.Component) templ.Component {
	return templ.ComponentFunc(func(ctx context.Context, w io.Writer) error {
		if isFindingTable(ctx) {
			return nil
		}
		return component.Render(ctx, w)
	})
}

// assignName derives a name from caption, with a numeric suffix if the page has already used it.
func (e *tableExporter) assignName(caption string) string {
	isSeparator := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	name := strings.Join(strings.FieldsFunc(strings.ToLower(caption), isSeparator), "-")
	e.countsByName[name]++
	if count := e.countsByName[name]; count > 1 {
		return name + "-" + strconv.Itoa(count)
	}
	return name
}

// TableExportLinks renders a table's CSV and XLSX links, if it can be exported. DataTable already includes them.
func TableExportLinks(table Table) templ.Component {
	return templ.ComponentFunc(func(ctx context.Context, w io.Writer) error {
		exporter := getTableExporter(ctx)
		// Do not export one page of rows as if it were the complete table.
		if exporter == nil || table.Report.GetTotalRowCount() > table.Report.Len() {
			return nil
		}
		pageURL := cmp.Or(table.ExportPageURL, exporter.pageURL)
		if pageURL == nil {
			return nil
		}
		name := exporter.assignName(table.Caption)
		if isFindingTable(ctx) && name == exporter.requestedName {
			table.Report.SetCurrency(table.getCurrency(ctx))
			exporter.requestedTable = report.SelectColumns(table.Report, table.ColumnKeys...)
			return errTableFound
		}
		downloadURL, err := url.Parse(SetQueryParameters(pageURL, TableParameter, name))
		if err != nil {
			return err
		}
		return exportLinks(table.Caption, downloadURL).Render(ctx, w)
	})
}

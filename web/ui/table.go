package ui

import (
	"maps"
	"net/url"
	"slices"
	"strconv"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Table specifies how to render a report as an HTML table.
type Table struct {
	Caption string
	Report  report.AnyReport
	// ColumnKeys selects and orders the columns; nil means all. "key=Label" overrides a column's label.
	ColumnKeys []string
	// GetRowHeader, if non-nil, returns the text and link of a row's first cell.
	GetRowHeader func(row int) (text, link string)
	// HasTotals adds a footer row with the summary values that have the same keys as the columns.
	HasTotals bool
	// PagingURL, if non-nil, enables sorting and pagination through its query parameters.
	PagingURL *url.URL
	// DefaultSort applies if PagingURL has no "sort" parameter.
	DefaultSort  string
	EmptyMessage string
	// Currency overrides the reporting currency for the table's amounts.
	Currency money.Currency
	// ExportPageURL is the URL of the page that contains the table, if it differs from the request URL.
	ExportPageURL *url.URL
}

// RowsPerPage is the page size of a paginated table.
const RowsPerPage = 25

func (t Table) getColumns() []report.Column {
	return report.SelectColumns(t.Report, t.ColumnKeys...).GetColumns()
}

// SetQueryParameters returns baseURL with pairs, alternating names and values, set in its query. An empty value
// removes the parameter.
func SetQueryParameters(baseURL *url.URL, pairs ...string) string {
	query := maps.Clone(baseURL.Query())
	for pair := range slices.Chunk(pairs, 2) {
		query.Set(pair[0], pair[1])
		if pair[1] == "" {
			query.Del(pair[0])
		}
	}
	return (&url.URL{Path: baseURL.Path, RawQuery: query.Encode()}).String()
}

// getSortState returns a column's aria-sort value and the URL that applies its next sort order.
func (t Table) getSortState(column report.Column) (state, link string) {
	currentSort := t.PagingURL.Query().Get("sort")
	if currentSort == "" {
		currentSort = t.DefaultSort
	}
	nextSort := "-" + column.Key
	switch {
	case currentSort == column.Key:
		state = "ascending"
	case currentSort == "-"+column.Key:
		state = "descending"
		nextSort = column.Key
	case column.Kind == report.KindText:
		nextSort = column.Key
	}
	return state, SetQueryParameters(t.PagingURL, "sort", nextSort, "offset", "") + "#rows"
}

func buildOffsetURL(currentURL *url.URL, offset int) string {
	return SetQueryParameters(currentURL, "offset", strconv.Itoa(max(0, offset))) + "#rows"
}

// formatRowHeader formats month and cohort values with FormatMonth and returns other text unchanged.
func formatRowHeader(key, text string) string {
	month, err := calendar.ParseMonth(text)
	if err == nil && month.String() == text && (key == "month" || key == "cohort") {
		return FormatMonth(month)
	}
	return text
}

// costChangeColumns are the columns in which a negative value is favorable and therefore not highlighted.
var costChangeColumns = []string{"cogs_effect", "cogs_change"}

func getCellClass(key string, cell report.Cell) string {
	switch {
	case cell.Kind == report.KindText && len(cell.Text) <= 28:
		return "short"
	case cell.Kind == report.KindText:
		return "text"
	case !cell.IsKnown:
		return "number unknown"
	case cell.IsNegative() && !slices.Contains(costChangeColumns, key):
		return "number negative"
	}
	return "number"
}

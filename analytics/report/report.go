// Package report defines the common report structure, a summary and rows, and exports it as JSON, CSV, XLSX and text.
package report

import (
	"reflect"
	"slices"

	"tokenmargin/internal/money"
)

// Report holds a summary of type S and rows of type R. Both must be structs.
type Report[S, R any] struct {
	// Currency is the currency of all amounts. The Workspace or Simulator sets it before returning the report.
	Currency money.Currency `json:"currency,omitempty"`
	Summary  S              `json:"summary"`
	Rows     []R            `json:"rows"`
	// TotalRowCount is the number of rows before pagination.
	TotalRowCount int      `json:"total_rows"`
	Notices       []Notice `json:"notices,omitempty"`
}

// Notice describes an omission or assumption in a report.
type Notice struct {
	Code string `json:"code"`
	Text string `json:"text"`
	// Link is the URL of the page on which the user can resolve the notice.
	Link string `json:"link,omitempty"`
}

// AnyReport is the type-erased interface of Report.
type AnyReport interface {
	GetColumns() []Column
	Len() int
	GetTotalRowCount() int
	// GetRow returns row i as an argument for Column.GetCell.
	GetRow(i int) reflect.Value
	GetFigures() []Figure
	GetNotices() []Notice
	PrependNotices(...Notice)
	GetCurrency() money.Currency
	SetCurrency(money.Currency)
}

// Figure is one value of a summary.
type Figure struct {
	Column
	Cell Cell
}

// GetColumns implements AnyReport.
func (r *Report[S, R]) GetColumns() []Column { return listColumns(reflect.TypeFor[R]()) }

// Len implements AnyReport.
func (r *Report[S, R]) Len() int { return len(r.Rows) }

// GetTotalRowCount implements AnyReport.
func (r *Report[S, R]) GetTotalRowCount() int { return max(r.TotalRowCount, len(r.Rows)) }

// GetRow implements AnyReport.
func (r *Report[S, R]) GetRow(i int) reflect.Value { return reflect.ValueOf(&r.Rows[i]).Elem() }

// PrependNotices inserts notices before the existing notices.
func (r *Report[S, R]) PrependNotices(notices ...Notice) {
	r.Notices = slices.Concat(notices, r.Notices)
}

// GetNotices implements AnyReport.
func (r *Report[S, R]) GetNotices() []Notice { return r.Notices }

// GetCurrency implements AnyReport.
func (r *Report[S, R]) GetCurrency() money.Currency { return r.Currency.NormalizeCode() }

// SetCurrency implements AnyReport.
func (r *Report[S, R]) SetCurrency(currency money.Currency) { r.Currency = currency }

// GetFigures implements AnyReport.
func (r *Report[S, R]) GetFigures() (figures []Figure) {
	for _, column := range listColumns(reflect.TypeFor[S]()) {
		figures = append(figures, Figure{Column: column, Cell: column.GetCell(reflect.ValueOf(&r.Summary).Elem())})
	}
	return figures
}

// NewRowsReport returns a report with rows and an empty summary.
func NewRowsReport[R any](rows []R) *Report[struct{}, R] { return &Report[struct{}, R]{Rows: rows} }

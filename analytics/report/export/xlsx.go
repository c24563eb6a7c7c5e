package export

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/xuri/excelize/v2"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Sheet is one sheet of a workbook.
type Sheet struct {
	Name string
	// HeadingLines is written above the table: a title, followed by description lines.
	HeadingLines []string
	// Table provides the columns and rows. It may be nil.
	Table report.AnyReport
	// HasTotalsRow appends a row with the summary figures whose keys match the columns.
	HasTotalsRow bool
	// Figures and then Notes are written below the table, one labelled row each.
	Figures []report.Figure
	Notes   []report.Notice
}

// writeXLSX writes the rows and the summary to separate sheets, with numeric cells for numbers.
func writeXLSX(output io.Writer, source report.AnyReport) error {
	if source.Len() >= excelize.TotalRows {
		return usererror.Newf("the report has %d rows, which is more than a sheet holds; use csv", source.Len())
	}
	return WriteWorkbook(output, source.GetCurrency(), Sheet{Name: "Rows", Table: source}, Sheet{
		Name:    "Summary",
		Figures: source.GetFigures(),
		Notes:   source.GetNotices(),
	})
}

// WriteWorkbook writes sheets as XLSX. Numbers are numeric cells, and text is never written as a formula.
func WriteWorkbook(output io.Writer, currency money.Currency, sheets ...Sheet) (err error) {
	writer := &workbookWriter{
		File:               excelize.NewFile(),
		styleIDByKey:       map[styleKey]int{},
		currency:           currency,
		numberFormatByKind: buildNumberFormats(currency),
	}
	defer func() { err = errors.Join(err, writer.Close()) }()
	if err := writer.SetSheetName("Sheet1", sheets[0].Name); err != nil {
		return err
	}
	for _, sheet := range sheets {
		if err := writer.writeSheet(sheet); err != nil {
			return fmt.Errorf("write the sheet %s: %w", sheet.Name, err)
		}
	}
	return writer.Write(output)
}

type workbookWriter struct {
	*excelize.File
	currency           money.Currency
	numberFormatByKind map[report.Kind]string
	styleIDByKey       map[styleKey]int

	// State of the current sheet: its stream, column widths, row count, row buffer and first error.
	stream       *excelize.StreamWriter
	columnWidths []int
	rowCount     int
	rowValues    []any
	err          error
}

// NewTextCell returns a known cell of KindText.
func NewTextCell(text string) report.Cell { return report.Cell{IsKnown: true, Text: text} }

func (w *workbookWriter) writeRow(role rowRole, cells ...report.Cell) {
	w.rowCount++
	w.rowValues = w.rowValues[:0]
	lineCount := 1
	for i, cell := range cells {
		var value any
		shouldWrap := false
		switch {
		case !cell.IsKnown && role == dataRow:
			w.rowValues = append(w.rowValues, nil)
			continue
		case !cell.IsKnown:
		case cell.Kind == report.KindText || role == headerRow:
			value = cell.Text
			shouldWrap = role != titleRow && role != subtitleRow && measureTextWidth(cell.Text) > w.columnWidths[i]
			if shouldWrap {
				lineCount = max(lineCount, countWrappedLines(cell.Text, w.columnWidths[i]))
			}
		case cell.Kind == kindDate:
			value = cell.Count
		case cell.Kind == report.KindBool:
			value = cell.Count == 1
		default:
			// Spreadsheets store numbers as float64.
			value, _ = strconv.ParseFloat(cell.FormatRaw(), 64)
			// Omit the decimals of large values, such as token counts.
			if cell.Kind == report.KindNumber && math.Abs(cell.Float) >= 1000 {
				cell.Kind = report.KindCount
			}
		}
		w.rowValues = append(w.rowValues, excelize.Cell{
			StyleID: w.getOrCreateStyle(styleKey{kind: cell.Kind, role: role, shouldWrap: shouldWrap}),
			Value:   value,
		})
	}
	if w.err == nil {
		w.err = w.stream.SetRow("A"+strconv.Itoa(w.rowCount), w.rowValues, excelize.RowOpts{
			Height: role.getHeight(lineCount),
		})
	}
}

func (w *workbookWriter) writeSheet(sheet Sheet) (err error) {
	if _, err := w.NewSheet(sheet.Name); err != nil {
		return err
	}
	// Must precede NewStreamWriter, which copies the sheet's settings.
	if err := w.configurePrintLayout(sheet); err != nil {
		return err
	}
	w.stream, err = w.NewStreamWriter(sheet.Name)
	if err != nil {
		return err
	}
	w.rowCount, w.err = 0, w.configureColumns(sheet)
	for i, line := range sheet.HeadingLines {
		if i == 0 {
			w.writeRow(titleRow, NewTextCell(line))
		} else {
			w.writeRow(subtitleRow, NewTextCell(line))
		}
	}
	if len(sheet.HeadingLines) > 0 {
		w.writeRow(dataRow)
	}
	if sheet.Table != nil {
		w.writeTable(sheet)
		w.rowCount++
	} else if len(sheet.HeadingLines) == 0 {
		w.writeRow(headerRow, NewTextCell("Figure"), NewTextCell("Value"))
	}
	for _, figure := range sheet.Figures {
		w.writeRow(figureRow, NewTextCell(figure.Label), figure.Cell)
	}
	for _, notice := range sheet.Notes {
		w.writeRow(figureRow, NewTextCell("Note"), NewTextCell(notice.Text))
	}
	if w.err != nil {
		return w.err
	}
	return w.stream.Flush()
}

func (w *workbookWriter) writeTable(sheet Sheet) {
	columns := sheet.Table.GetColumns()
	cells := make([]report.Cell, len(columns))
	isDateColumn := make([]bool, len(columns))
	for i, column := range columns {
		cells[i] = report.Cell{Kind: column.Kind, IsKnown: true, Text: column.Label}
		isDateColumn[i] = containsOnlyDates(sheet.Table, &column)
	}
	w.writeRow(headerRow, cells...)
	for rowIndex := 0; rowIndex < sheet.Table.Len() && w.err == nil; rowIndex++ {
		rowValue := sheet.Table.GetRow(rowIndex)
		for i := range columns {
			cells[i] = columns[i].GetCell(rowValue)
			if isDateColumn[i] && cells[i].Text != "" {
				cells[i] = newDateCell(cells[i].Text)
			}
		}
		w.writeRow(dataRow, cells...)
	}
	if sheet.HasTotalsRow && sheet.Table.Len() > 0 {
		totals := report.GetSummaryCells(sheet.Table)
		for i, column := range columns {
			cells[i] = totals[column.Key]
		}
		cells[0] = NewTextCell("Total")
		w.writeRow(totalRow, cells...)
	}
}

// containsOnlyDates reports whether the column is a text column whose non-empty values are all dates.
func containsOnlyDates(table report.AnyReport, column *report.Column) bool {
	for rowIndex := 0; column.Kind == report.KindText && rowIndex < table.Len(); rowIndex++ {
		if text := column.GetCell(table.GetRow(rowIndex)).Text; text != "" && !newDateCell(text).IsKnown {
			return false
		}
	}
	return column.Kind == report.KindText
}

// newDateCell converts dateText to a spreadsheet serial date. Dates up to 1900 are unknown, because spreadsheet
// programs number them differently.
func newDateCell(dateText string) report.Cell {
	const unixEpochSerial = 25569
	date, err := time.Parse(time.DateOnly, dateText)
	return report.Cell{
		Kind:    kindDate,
		IsKnown: err == nil && date.Year() > 1900,
		Count:   date.Unix()/(24*60*60) + unixEpochSerial,
	}
}

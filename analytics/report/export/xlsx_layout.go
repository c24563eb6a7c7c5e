package export

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// kindDate is the kind of a date cell in a workbook. Other formats write dates as text.
const kindDate report.Kind = math.MaxUint8

func buildNumberFormats(currency money.Currency) map[report.Kind]string {
	prefix := `"` + currency.GetPrefix() + `"#,##0`
	decimals := strings.Repeat("0", int(currency.GetDecimals()))
	amountFormat := strings.TrimSuffix(prefix+"."+decimals, ".")
	return map[report.Kind]string{
		report.KindText:     "@",
		report.KindCount:    "#,##0",
		report.KindShare:    "0.0%",
		report.KindNumber:   "#,##0.00",
		report.KindQuantity: "General",
		kindDate:            "yyyy-mm-dd",
		report.KindRate:     prefix + "." + cmp.Or(decimals, "0") + "######",
		report.KindMoney:    amountFormat + ";[Red]-" + amountFormat,
		report.KindBool:     `"TRUE";"TRUE";"FALSE"`, // Without this format, LibreOffice displays 1 and 0.
	}
}

// rowRole is the function of a row in a sheet, which determines its style.
type rowRole uint8

const (
	dataRow rowRole = iota
	titleRow
	subtitleRow
	headerRow
	totalRow
	figureRow
)

// getHeight returns the row height in points, or 0 for the default. LibreOffice does not auto-fit row heights on load.
func (r rowRole) getHeight(lineCount int) float64 {
	const lineHeightPoints = 15
	switch {
	case r == titleRow:
		return 24
	case r == dataRow && lineCount == 1:
		return 0
	}
	return min(float64(lineCount*lineHeightPoints+2), excelize.MaxRowHeight)
}

type styleKey struct {
	kind       report.Kind
	role       rowRole
	shouldWrap bool
}

func (w *workbookWriter) getOrCreateStyle(key styleKey) int {
	if id, exists := w.styleIDByKey[key]; exists {
		return id
	}
	font := &excelize.Font{
		Family: "Calibri",
		Size:   11,
		Bold:   key.role == titleRow || key.role == headerRow || key.role == totalRow,
	}
	alignment := &excelize.Alignment{WrapText: key.shouldWrap, Vertical: "top"}
	style := &excelize.Style{CustomNumFmt: new(w.numberFormatByKind[key.kind]), Font: font, Alignment: alignment}
	// Excel displays long text in a text-formatted cell as ####.
	if key.kind == report.KindText && (key.shouldWrap || key.role == subtitleRow) {
		style.CustomNumFmt = nil
	}
	// Indent text to separate it from a right-aligned number in the previous column.
	alignment.Horizontal = "right"
	if key.kind == report.KindText || key.kind == kindDate || key.role == figureRow {
		alignment.Horizontal = "left"
		alignment.Indent = 1
	}
	switch key.role {
	case titleRow:
		font.Size = 15
	case headerRow:
		alignment.Vertical = "bottom"
		style.Border = []excelize.Border{{Type: "bottom", Style: 1, Color: "808080"}}
	case totalRow:
		style.Border = []excelize.Border{{Type: "top", Style: 1, Color: "808080"}}
	}
	id, err := w.NewStyle(style)
	w.styleIDByKey[key], w.err = id, cmp.Or(w.err, err)
	return id
}

// Widths are in digit widths. columnPadding allows for bold text and the indent.
const (
	minColumnWidth, maxColumnWidth, notesColumnWidth = 9, 50, 80
	columnPadding                                    = 3
)

func measureTextWidth(text string) (width int) {
	const firstWideRune = 0x1100 // Hangul, Chinese, Japanese and emoji code points are at or above this value.
	for _, character := range text {
		width++
		if character >= firstWideRune {
			width++
		}
	}
	return width
}

// countWrappedLines returns the number of lines of text when word-wrapped to width.
func countWrappedLines(text string, width int) (lineCount int) {
	usedWidth := width
	for word := range strings.FieldsSeq(text) {
		wordWidth := measureTextWidth(word)
		usedWidth += 1 + wordWidth
		if usedWidth > width {
			lineCount += (wordWidth + width - 1) / width
			usedWidth = (wordWidth-1)%width + 1
		}
	}
	return lineCount
}

// computeColumnWidth returns a width that fits the column's longest value, because a truncated number is displayed as
// ###.
func (w *workbookWriter) computeColumnWidth(table report.AnyReport, column *report.Column, totalCell report.Cell) int {
	width := max(minColumnWidth, measureTextWidth(totalCell.FormatForDisplay(w.currency)))
	for countWrappedLines(column.Label, width) > 2 {
		width++
	}
	for word := range strings.FieldsSeq(column.Label) {
		width = max(width, measureTextWidth(word))
	}
	largestCell := report.Cell{}
	maxMagnitude := 0.0
	for rowIndex := range table.Len() {
		cell := column.GetCell(table.GetRow(rowIndex))
		width = max(width, measureTextWidth(cell.Text))
		magnitude := math.Abs(cell.Float + float64(cell.Count) + cell.Amount.ToFloat64())
		if cell.IsKnown &&
			magnitude > maxMagnitude {
			largestCell = cell
			maxMagnitude = magnitude
		}
	}
	numberWidth := len("-") + measureTextWidth(largestCell.FormatForDisplay(w.currency))
	switch column.Kind {
	case report.KindRate:
		numberWidth += len("######")
	case report.KindNumber:
		numberWidth += len(".00")
	}
	return min(maxColumnWidth, max(width, numberWidth))
}

func (s *Sheet) getHeaderRowNumber() int {
	if len(s.HeadingLines) == 0 {
		return 1
	}
	return len(s.HeadingLines) + 2
}

// configureColumns sets the column widths, and freezes the table's header row and first column.
func (w *workbookWriter) configureColumns(sheet Sheet) (err error) {
	w.columnWidths = []int{minColumnWidth, notesColumnWidth}
	for _, figure := range sheet.Figures {
		w.columnWidths[0] = min(maxColumnWidth, max(w.columnWidths[0], measureTextWidth(figure.Label)))
	}
	if sheet.Table != nil {
		columns := sheet.Table.GetColumns()
		totals := report.GetSummaryCells(sheet.Table)
		// Figures and notes need two columns.
		w.columnWidths = slices.Repeat([]int{notesColumnWidth}, max(2, len(columns)))
		for i, column := range columns {
			w.columnWidths[i] = w.computeColumnWidth(sheet.Table, &column, totals[column.Key])
		}
		err = w.stream.SetPanes(&excelize.Panes{
			Freeze:      true,
			XSplit:      1,
			YSplit:      sheet.getHeaderRowNumber(),
			TopLeftCell: "B" + strconv.Itoa(sheet.getHeaderRowNumber()+1),
			ActivePane:  "bottomRight",
		})
	}
	// Iterate in reverse, because excelize prepends each column definition.
	for i, width := range slices.Backward(w.columnWidths) {
		err = errors.Join(err, w.stream.SetColWidth(i+1, i+1, float64(width+columnPadding)))
	}
	return err
}

// configurePrintLayout fits the sheet to one page width, and repeats the table's header row on each page.
func (w *workbookWriter) configurePrintLayout(sheet Sheet) (err error) {
	const marginInches = 0.5
	orientation := "portrait"
	if sheet.Table != nil {
		orientation = "landscape"
		err = w.SetDefinedName(&excelize.DefinedName{
			Name:     "_xlnm.Print_Titles",
			Scope:    sheet.Name,
			RefersTo: fmt.Sprintf("'%s'!$%d:$%[2]d", sheet.Name, sheet.getHeaderRowNumber()),
		})
	}
	return errors.Join(err,
		w.SetSheetProps(sheet.Name, &excelize.SheetPropsOptions{FitToPage: new(true)}),
		w.SetPageLayout(sheet.Name, &excelize.PageLayoutOptions{
			Orientation: &orientation,
			FitToWidth:  new(1),
			FitToHeight: new(0),
		}),
		w.SetPageMargins(sheet.Name, &excelize.PageLayoutMarginsOptions{
			Left:   new(marginInches),
			Right:  new(marginInches),
			Top:    new(marginInches),
			Bottom: new(1.5 * marginInches),
			Header: new(marginInches / 2),
			Footer: new(marginInches * 0.75),
		}),
		w.SetHeaderFooter(sheet.Name, &excelize.HeaderFooterOptions{OddFooter: "&L&A&RPage &P of &N"}))
}

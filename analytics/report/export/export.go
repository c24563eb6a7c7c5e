package export

import (
	"bufio"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/usererror"
)

// OutputFormat is a report export format.
type OutputFormat struct {
	Name, ContentType string
	Write             func(io.Writer, report.AnyReport) error
}

var outputFormats = []OutputFormat{
	{Name: "table", ContentType: "text/plain; charset=utf-8", Write: writeText},
	{Name: "json", ContentType: "application/json", Write: writeJSON},
	{Name: "csv", ContentType: "text/csv; charset=utf-8", Write: writeCSV},
	{Name: "xlsx", ContentType: "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet", Write: writeXLSX},
}

// FindOutputFormat returns the format with the given name, or an error if there is none.
func FindOutputFormat(name string) (OutputFormat, error) {
	for _, format := range outputFormats {
		if format.Name == name {
			return format, nil
		}
	}
	return OutputFormat{}, usererror.Newf("format is %q; use table, json, csv or xlsx", name)
}

func writeJSON(writer io.Writer, source report.AnyReport) error {
	return json.NewEncoder(writer).Encode(source)
}

func writeCSV(writer io.Writer, source report.AnyReport) error {
	csvWriter := csv.NewWriter(writer)
	columns := source.GetColumns()
	record := make([]string, len(columns))
	for i, column := range columns {
		record[i] = column.Key
	}
	if err := csvWriter.Write(record); err != nil {
		return err
	}
	for rowIndex := range source.Len() {
		for i := range columns {
			record[i] = columns[i].GetCell(source.GetRow(rowIndex)).FormatRaw()
			// Prefix an apostrophe, so that spreadsheets do not evaluate the text as a formula.
			if columns[i].Kind == report.KindText && record[i] != "" && strings.ContainsAny(record[i][:1], "=+-@\t\r") {
				record[i] = "'" + record[i]
			}
		}
		if err := csvWriter.Write(record); err != nil {
			return err
		}
	}
	csvWriter.Flush()
	return csvWriter.Error()
}

func writeText(writer io.Writer, source report.AnyReport) error {
	bufferedWriter := bufio.NewWriter(writer)
	if columns := source.GetColumns(); source.Len() > 0 {
		lines := make([][]string, 1+source.Len())
		isRightAligned := make([]bool, len(columns))
		for i := range columns {
			lines[0] = append(lines[0], columns[i].Label)
			isRightAligned[i] = columns[i].Kind != report.KindText
			for rowIndex := range source.Len() {
				lines[rowIndex+1] = append(
					lines[rowIndex+1],
					plaintext.EscapeControlCharacters(
						columns[i].GetCell(source.GetRow(rowIndex)).FormatForDisplay(source.GetCurrency()),
					),
				)
			}
		}
		writeAlignedTable(bufferedWriter, lines, isRightAligned)
		if source.GetTotalRowCount() > source.Len() {
			fmt.Fprintf(
				bufferedWriter,
				"%s of %s; --limit 0 shows all.\n",
				report.FormatCount(source.Len()),
				report.FormatPlural(source.GetTotalRowCount(), "row"),
			)
		}
		fmt.Fprintln(bufferedWriter)
	}
	var figureLines [][]string
	for _, figure := range source.GetFigures() {
		figureLines = append(figureLines, []string{
			figure.Label,
			plaintext.EscapeControlCharacters(figure.Cell.FormatForDisplay(source.GetCurrency())),
		})
	}
	writeAlignedTable(bufferedWriter, figureLines, []bool{false, true})
	for i, notice := range source.GetNotices() {
		if i == 0 {
			fmt.Fprintln(bufferedWriter)
		}
		fmt.Fprintln(bufferedWriter, "Note:", plaintext.EscapeControlCharacters(notice.Text))
	}
	return bufferedWriter.Flush()
}

func writeAlignedTable(w io.Writer, lines [][]string, isRightAligned []bool) {
	widths := make([]int, len(isRightAligned))
	for _, line := range lines {
		for i, text := range line {
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
	}
	for _, line := range lines {
		var paddedLine strings.Builder
		for i, text := range line {
			if isRightAligned[i] {
				fmt.Fprintf(&paddedLine, "%*s  ", widths[i], text)
			} else {
				fmt.Fprintf(&paddedLine, "%-*s  ", widths[i], text)
			}
		}
		fmt.Fprintln(w, strings.TrimRight(paddedLine.String(), " "))
	}
}

package tabular

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/xuri/excelize/v2"

	"tokenmargin/ingest/value"
	"tokenmargin/internal/usererror"
)

const (
	// excelize loads the compressed workbook into memory.
	maxWorkbookBytes         = 256 << 20
	maxUnzippedWorkbookBytes = 4 << 30
	maxBatchRows             = 2000
	// maxBatchCells limits the cells per batch, since one value in the last column produces a row of 16,384 cells.
	maxBatchCells = 200_000
)

var rawValueOptions = excelize.Options{RawCellValue: true}

func openWorkbook(file *File, isKnownColumn func(string) bool, locale *value.Locale) (*Table, error) {
	if file.section.Size() > maxWorkbookBytes {
		return nil, usererror.Newf(
			"the workbook is larger than the limit of %d MiB: save it as CSV",
			maxWorkbookBytes>>20,
		)
	}
	reader := new(worksheetReader)
	table := &Table{Container: "xlsx", ReadBatch: reader.readBatch, releaseResources: reader.close}
	err := runWithRecovery("XLSX", func() (err error) {
		reader.workbook, err = excelize.OpenReader(file.section, excelize.Options{
			TmpDir:         file.tempDir,
			UnzipSizeLimit: maxUnzippedWorkbookBytes,
		})
		if err != nil {
			return err
		}
		if properties, err := reader.workbook.GetWorkbookProps(); err == nil && properties.Date1904 != nil {
			locale.Uses1904Epoch = *properties.Date1904
		}
		table.Notes, err = reader.selectWorksheet(isKnownColumn, file.IsSmall())
		return err
	})
	if err == nil && reader.header == nil {
		err = usererror.Newf("no worksheet has a header row: add one")
	}
	if err != nil {
		table.Close()
		return nil, err
	}
	table.Header = reader.header.names
	return table, nil
}

type worksheetReader struct {
	workbook *excelize.File
	header   *header
	rows     *excelize.Rows
	// formattedRows reads the same rows with their display formatting. It doubles the work, so it is set only for
	// small workbooks, which are the hand-edited ones.
	formattedRows *excelize.Rows
	line          int64
}

func (r *worksheetReader) close() {
	for _, rows := range []*excelize.Rows{r.rows, r.formattedRows} {
		if rows != nil {
			rows.Close()
		}
	}
	if r.workbook != nil {
		r.workbook.Close()
	}
}

// selectWorksheet selects the visible worksheet with the highest header score and advances past its header.
func (r *worksheetReader) selectWorksheet(isKnownColumn func(string) bool, isSmall bool) (notes []string, err error) {
	var sheetName string
	var visibleSheets []string
	var bestScore, headerLine int
	for _, candidate := range r.workbook.GetSheetList() {
		if isVisible, _ := r.workbook.GetSheetVisible(candidate); !isVisible {
			continue
		}
		rows, err := r.workbook.Rows(candidate)
		if err != nil {
			continue // A chart sheet has no rows.
		}
		for line := 1; line <= headerSearchRows && rows.Next(); line++ {
			cells, _ := rows.Columns(rawValueOptions) // readRow reports the error if this worksheet is selected.
			if score := scoreHeaderRow(cells, isKnownColumn); score > bestScore {
				sheetName = candidate
				bestScore = score
				headerLine = line
				r.header = newHeader(cells)
			}
		}
		rows.Close()
		visibleSheets = append(visibleSheets, candidate)
	}
	if r.header == nil {
		return nil, nil
	}
	r.header.allowShortRows = true
	if len(visibleSheets) > 1 {
		notes = []string{
			fmt.Sprintf(
				"of the sheets %q only %q is read; save any other as a file of its own",
				visibleSheets,
				sheetName,
			),
		}
	}
	r.rows, err = r.workbook.Rows(sheetName)
	if err == nil && isSmall {
		r.formattedRows, err = r.workbook.Rows(sheetName)
	}
	for err == nil && r.line < int64(headerLine) {
		_, err = r.readRow()
	}
	return notes, err
}

func (r *worksheetReader) readRow() ([]string, error) {
	if !r.rows.Next() {
		if err := r.rows.Error(); err != nil {
			return nil, err
		}
		return nil, io.EOF
	}
	r.line++
	cells, err := r.rows.Columns(rawValueOptions)
	if err != nil || r.formattedRows == nil || !r.formattedRows.Next() {
		return cells, err
	}
	formattedCells, err := r.formattedRows.Columns()
	for i, text := range formattedCells[:min(len(formattedCells), len(cells))] {
		switch {
		case text == cells[i]:
		case strings.HasSuffix(text, "%") && !strings.ContainsAny(cells[i], "eE"): // 0.2 is stored for 20%.
			cells[i] += "e2%"
		case strings.TrimLeft(text, "0") == cells[i]: // 123 is stored for the ID 00123.
			cells[i] = text
		}
	}
	return cells, err
}

func (r *worksheetReader) readBatch(scratch *Scratch) (Batch, error) {
	firstLine := r.line + 1
	var rows [][]string
	err := runWithRecovery("XLSX", func() error {
		for cellCount := 0; len(rows) < maxBatchRows && cellCount < maxBatchCells; {
			cells, err := r.readRow()
			if errors.Is(err, io.EOF) {
				break
			}
			if err != nil {
				return err
			}
			rows = append(rows, cells)
			cellCount += len(cells)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if len(rows) == 0 {
		return nil, io.EOF
	}
	return func(visitor Visitor) error {
		for i, cells := range rows {
			if err := r.header.visitRow(scratch, firstLine+int64(i), cells, visitor); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

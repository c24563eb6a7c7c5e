package export

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/xuri/excelize/v2"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

type testRow struct {
	Key    string         `json:"key"`
	Count  int64          `json:"count"`
	Amount money.Optional `json:"amount"`
	Size   report.Number  `json:"size"`
}

func getPageKeys(t *testing.T, rows []testRow, paging report.Paging) (keys []string) {
	t.Helper()
	result := report.NewRowsReport(slices.Clone(rows))
	if err := result.ApplyPaging(paging, ""); err != nil {
		t.Fatal(err)
	}
	for _, row := range result.Rows {
		keys = append(keys, row.Key)
	}
	return keys
}

func exportReport(t *testing.T, formatName string, source report.AnyReport) *bytes.Buffer {
	t.Helper()
	var output bytes.Buffer
	format, err := FindOutputFormat(formatName)
	if err == nil {
		err = format.Write(&output, source)
	}
	if err != nil {
		t.Fatal(err)
	}
	return &output
}

func TestPagingWithTiesReturnsEachRowOnce(t *testing.T) {
	var rows []testRow
	var expected, actual []string
	for i := range 200 {
		shuffledIndex := i * 77 % 200
		rows = append(rows, testRow{Key: fmt.Sprintf("%03d", shuffledIndex), Count: int64(-shuffledIndex / 50)})
		expected = append(expected, fmt.Sprintf("%03d", i))
	}
	for offset := 0; offset < 210; offset += 7 {
		actual = append(actual, getPageKeys(t, rows, report.Paging{Sort: "-count", Limit: 7, Offset: offset})...)
	}
	if !slices.Equal(actual, expected) {
		t.Errorf("actual %v", actual)
	}
}

func TestPagingSortsAndFiltersRows(t *testing.T) {
	rows := []testRow{
		{Key: "a", Size: 3e9}, {Key: "b", Size: 2e6, Amount: money.NewOptional(money.One)},
		{
			Key:    "c",
			Size:   report.Number(report.UndefinedShare),
			Amount: money.NewOptional(money.One.Neg()),
		}, {Key: "d", Size: -5e7}, {Key: "Ae", Size: -2e6},
	}
	for paging, expected := range map[report.Paging]string{
		{Sort: "size"}:              "d Ae b a c",
		{Sort: "-size"}:             "a b Ae d c",
		{Sort: "amount"}:            "c b Ae a d",
		{Sort: "-amount", Limit: 2}: "b c",
		{Search: " A "}:             "a Ae", {Offset: 3, Limit: math.MaxInt}: "d Ae",
	} {
		if actual := strings.Join(getPageKeys(t, rows, paging), " "); actual != expected {
			t.Errorf("%+v: actual %s; expected %s", paging, actual, expected)
		}
	}
	err := report.NewRowsReport(rows).
		ApplyPaging(report.Paging{Sort: "colour"}, "")
	if err == nil ||
		!strings.Contains(err.Error(), "key, count, amount, size") {
		t.Errorf("actual %v; expected the columns listed", err)
	}
}

func TestCSVAndJSONExportsEncodeEdgeValues(t *testing.T) {
	result := report.NewRowsReport([]testRow{
		{
			Key:    "=1+1",
			Count:  -3,
			Amount: money.NewOptional(money.MustParse("-0.000000000000000001")),
			Size:   report.Number(math.Copysign(0, -1)),
		},
		{Key: "@a,b", Count: 0, Amount: money.Optional{}, Size: report.Number(report.UndefinedShare)},
	})
	actual := exportReport(t, "csv", result).String()
	expected := "key,count,amount,size\n'=1+1,-3,-0.000000000000000001,0\n\"'@a,b\",0,,\n"
	if actual != expected {
		t.Errorf("actual %q; expected %q", actual, expected)
	}
	if actual, expected := exportReport(t, "json", result).String(),
		`"amount":"-0.000000000000000001","size":0},{"key":"@a,b","count":0,"amount":null,"size":null}`; !strings.Contains(
		actual,
		expected,
	) {
		t.Errorf("actual %s; expected %s in it", actual, expected)
	}
}

func TestXLSXExportWritesNumericCellsAndNoFormulas(t *testing.T) {
	workbookFile, err := excelize.OpenReader(exportReport(t, "xlsx", report.NewRowsReport([]testRow{
		{
			Key:    "=1+1",
			Count:  1200,
			Amount: money.NewOptional(money.MustParse("-0.0105")),
			Size:   report.Number(report.UndefinedShare),
		},
	})))
	if err != nil {
		t.Fatal(err)
	}
	defer workbookFile.Close()
	for cellName, expected := range map[string]string{"A2": "=1+1", "B2": "1200", "C2": "-0.0105", "D2": ""} {
		value, _ := workbookFile.GetCellValue("Rows", cellName, excelize.Options{RawCellValue: true})
		cellType, _ := workbookFile.GetCellType("Rows", cellName)
		formula, _ := workbookFile.GetCellFormula("Rows", cellName)
		isNumeric := cellType == excelize.CellTypeUnset ||
			cellType == excelize.CellTypeNumber
		if value != expected || formula != "" ||
			isNumeric == (cellName == "A2") {
			t.Errorf(
				"%s holds %q of type %v with formula %q; expected %q",
				cellName,
				value,
				cellType,
				formula,
				expected,
			)
		}
	}
}

func TestTextExportEscapesControlCharacters(t *testing.T) {
	result := report.NewRowsReport([]testRow{{Key: "\x1b[2J"}, {Key: "a\u202eb"}, {Key: "\x9b2J"}, {Key: "Größe"}})
	result.Notices = []report.Notice{{Text: "x\ry"}}
	actual := exportReport(t, "table", result).String()
	for _, expected := range []string{`\x1b[2J`, `a\u202eb`, `\x9b2J`, "Größe", `x\ry`} {
		if !strings.Contains(actual, expected) {
			t.Errorf("%s is not in %q", expected, actual)
		}
	}
}

func TestFormatFunctionsRoundForDisplay(t *testing.T) {
	parseAmount := money.MustParse
	for _, testCase := range [][2]string{
		{report.FormatQuantity(parseAmount("-100")), "−100"}, {report.FormatPercent(0.0001), "<0.1%"}, {report.FormatPercent(-0.0001), "0.0%"}, {report.FormatPercent(report.UndefinedShare), report.UnknownPlaceholder},
		{report.FormatCompact(9999), "9,999"}, {report.FormatCompact(12_340), "12.3k"}, {report.FormatCompact(999_990), "1M"}, {report.FormatCompact(2.5e9), "2.5B"},
	} {
		if testCase[0] != testCase[1] {
			t.Errorf("actual %s; expected %s", testCase[0], testCase[1])
		}
	}
}

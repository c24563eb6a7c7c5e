package finance

import (
	"bytes"
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/a-h/templ"
	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/overview"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/app"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/download"
	"tokenmargin/web/page"
	"tokenmargin/web/static"
	"tokenmargin/web/ui"
)

// maxPrintedRows limits the rows of a printed table. The workbook contains all rows.
const maxPrintedRows = 15

func (h *Handler) handleGetPack(c echo.Context) error {
	format := cmp.Or(c.QueryParam("format"), "xlsx")
	if format != "xlsx" && format != "html" {
		return usererror.Newf("format is %q; the pack comes as xlsx or html", format)
	}
	if _, err := app.ParseMonth(c.QueryParam("month")); err != nil {
		return err
	}
	pack, err := h.Workspace.Reports.BuildPack(c.Request().Context(), c.QueryParams())
	if err != nil {
		return err
	}
	var buffer bytes.Buffer
	contentType := download.XLSXMediaType
	if format == "xlsx" {
		err = pack.WriteWorkbook(&buffer)
	} else {
		contentType = echo.MIMETextHTMLCharsetUTF8
		err = packView(pack, buildInlineStyles(), nil).Render(c.Request().Context(), &buffer)
	}
	if err != nil {
		return err
	}
	download.SetAttachmentHeaders(c, "pack-"+pack.Month.String()+"."+format, contentType)
	return c.Blob(http.StatusOK, contentType, buffer.Bytes())
}

func (h *Handler) handlePackPage(c echo.Context) error {
	pack, err := h.Workspace.Reports.BuildPack(c.Request().Context(), c.QueryParams())
	if usererror.IsUserError(err) && c.QueryParam("month") == "" {
		return c.Redirect(http.StatusSeeOther, closePath)
	} else if err != nil {
		return err
	}
	query := url.Values{"month": {pack.Month.String()}, "restated": c.QueryParams()["restated"]}
	return page.RenderHTML(c, http.StatusOK, packView(pack, packAssets(), packToolbar(&url.URL{
		Path:     "/api/v1/pack",
		RawQuery: query.Encode(),
	})))
}

// buildInlineStyles returns the stylesheet as a style element, for the standalone HTML download.
func buildInlineStyles() templ.Component {
	css, err := static.Files.ReadFile("pack.css")
	return templ.Raw("<style>"+string(css)+"</style>", err)
}

func buildPackFigures(pack *app.Pack) []ui.Figure {
	currency := pack.Currency
	current := pack.Current
	figures := page.BuildMarginFigures(currency, current.MarginFigures)
	previous := pack.Previous
	if previous != nil && !previous.IsPartial && !current.IsPartial &&
		previous.Revenue.Known &&
		current.Revenue.Known {
		comparisonSummary := overview.Summary{Comparison: &overview.PeriodComparison{
			Current: overview.PeriodMargins{
				From:          current.Month,
				To:            current.Month,
				MarginFigures: current.MarginFigures,
			},
			Previous: overview.PeriodMargins{
				From:          previous.Month,
				To:            previous.Month,
				MarginFigures: previous.MarginFigures,
			},
		},
			MarginFigures: current.MarginFigures}
		figures = page.BuildOverviewFigures(currency, comparisonSummary)
	}
	return figures
}

// signJoinReplacer inserts U+2060 WORD JOINER after a sign to prevent a line break before the amount.
var signJoinReplacer = strings.NewReplacer("−", "−\u2060", "+", "+\u2060")

// truncatedReport exposes only the first rowCount rows of a report.
type truncatedReport struct {
	report.AnyReport
	rowCount int
}

func (r truncatedReport) Len() int { return r.rowCount }

// buildPrintedTable returns a section's table, truncated if long, with display names for customers and steps.
func buildPrintedTable(pack *app.Pack, section app.PackSection) ui.Table {
	table := ui.Table{
		Caption:    section.Title,
		Report:     section.Report,
		ColumnKeys: section.ColumnKeys,
		HasTotals:  section.HasTotals,
		Currency:   pack.Currency,
	}
	if section.IsTruncatable {
		table.Report = truncatedReport{AnyReport: section.Report, rowCount: min(section.Report.Len(), maxPrintedRows)}
	}
	switch section.ColumnKeys[0] {
	case "step":
		stepColumn := report.SelectColumns(section.Report, "step").GetColumns()[0]
		table.GetRowHeader = func(i int) (string, string) {
			return report.GetLabel(stepColumn.GetCell(section.Report.GetRow(i)).Text), ""
		}
	case "customer_id":
		nameColumns := report.SelectColumns(section.Report, "name", "customer_id").GetColumns()
		table.GetRowHeader = func(i int) (string, string) {
			return cmp.Or(
				nameColumns[0].GetCell(section.Report.GetRow(i)).Text,
				nameColumns[1].GetCell(section.Report.GetRow(i)).Text,
			), ""
		}
	}
	return table
}

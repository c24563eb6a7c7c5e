package api

import (
	"cmp"
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/report/export"
	"tokenmargin/web/download"
)

// ErrorResponse is the response body of a failed API request.
type ErrorResponse struct {
	Error    string   `json:"error"`
	Messages []string `json:"problems"`
}

// withNoContent returns an API handler that runs action, which is shared with a form handler, and responds with
// 204.
func withNoContent(action func(echo.Context) error) echo.HandlerFunc {
	return func(c echo.Context) error {
		if err := action(c); err != nil {
			return err
		}
		return c.NoContent(http.StatusNoContent)
	}
}

// writeRows writes rows as a paged report without a summary.
func writeRows[R any](c echo.Context, name string, rows []R, defaultSort string) error {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err != nil {
		return err
	}
	result := report.NewRowsReport(rows)
	if err := result.ApplyPaging(filter.Paging, defaultSort); err != nil {
		return err
	}
	return writeReport(c, name, result)
}

// writeRowsWithTableColumns is like writeRows, but limits format=table output to columnKeys.
func writeRowsWithTableColumns[R any](c echo.Context, name string, rows []R, columnKeys ...string) error {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err != nil || c.QueryParam("format") != "table" {
		return writeRows(c, name, rows, "")
	}
	result := report.NewRowsReport(rows)
	if err := result.ApplyPaging(filter.Paging, ""); err != nil {
		return err
	}
	return writeReport(c, name, report.SelectColumns(result, columnKeys...))
}

// writeReport writes result in the format given by the "format" query parameter (default json).
func writeReport(c echo.Context, name string, result report.AnyReport) error {
	format, err := export.FindOutputFormat(cmp.Or(c.QueryParam("format"), "json"))
	if err != nil {
		return err
	}
	c.Response().Header().Set(echo.HeaderContentType, format.ContentType)
	if format.Name == "csv" || format.Name == "xlsx" {
		download.SetAttachmentHeaders(c, name+"."+format.Name, format.ContentType)
	}
	return download.WriteReportForClient(c.Request(), c.Response(), format, result)
}

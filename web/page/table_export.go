package page

import (
	"bytes"
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/report"
	"tokenmargin/analytics/report/export"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/download"
)

func sendTable(c echo.Context, name string, result report.AnyReport) error {
	format, err := export.FindOutputFormat(c.QueryParam("format"))
	if err != nil || format.Name != "csv" && format.Name != "xlsx" {
		return usererror.Newf("format is %q; a page's table comes as csv or xlsx", c.QueryParam("format"))
	}
	var buffer bytes.Buffer
	if err := download.WriteReportForClient(c.Request(), &buffer, format, result); err != nil {
		return err
	}
	download.SetAttachmentHeaders(c, name+"."+format.Name, format.ContentType)
	return c.Blob(http.StatusOK, format.ContentType, buffer.Bytes())
}

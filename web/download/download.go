// Package download writes responses that a client saves as files.
package download

import (
	"io"
	"mime"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/report"
	"tokenmargin/analytics/report/export"
	"tokenmargin/ingest/tabular"
	"tokenmargin/internal/configfile"
)

// Media types of downloads.
const (
	XLSXMediaType = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
	YamlMediaType = "application/yaml"
)

func SetAttachmentHeaders(c echo.Context, filename, contentType string) {
	header := c.Response().Header()
	header.Set(echo.HeaderContentType, contentType)
	header.Set(
		echo.HeaderContentDisposition,
		mime.FormatMediaType("attachment", map[string]string{"filename": filename}),
	)
}

// WriteReportForClient writes result to w. CSV gets a byte order mark only if the client accepts text/html: Excel
// needs the BOM to detect UTF-8, but it breaks other parsers.
func WriteReportForClient(
	request *http.Request,
	w io.Writer,
	format export.OutputFormat,
	result report.AnyReport,
) error {
	if format.Name == "csv" && strings.Contains(request.Header.Get(echo.HeaderAccept), echo.MIMETextHTML) {
		if _, err := w.Write(tabular.BOM); err != nil {
			return err
		}
	}
	return format.Write(w, result)
}

func SendYAML(c echo.Context, filename string, value any) error {
	text, err := configfile.Encode(value)
	if err != nil {
		return err
	}
	SetAttachmentHeaders(c, filename, YamlMediaType)
	return c.Blob(http.StatusOK, YamlMediaType, text)
}

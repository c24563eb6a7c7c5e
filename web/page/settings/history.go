package settings

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
)

const historyRowsPerPage = 50

func (h *Handler) handleHistoryPage(c echo.Context) error {
	return h.renderHistory(c, http.StatusOK, nil)
}

func (h *Handler) renderHistory(c echo.Context, status int, userError error) error {
	history, err := h.Data.LoadAuditHistory(c)
	if err != nil {
		return err
	}
	layout := h.Pages.NewLayout(c, "History", "Every import, and every change to plans, prices and settings.")
	layout.CurrentURL.Path = "/imports"
	imports := history.Imports
	slices.Reverse(imports)
	startIndex := min(layout.Filter.Offset, len(imports))
	var pageImports []app.ImportResult
	for _, record := range imports[startIndex:min(startIndex+historyRowsPerPage, len(imports))] {
		pageImports = append(pageImports, app.ImportResult{Import: record})
	}
	return page.RenderHTML(
		c,
		status,
		historyView(layout, history, pageImports, len(imports)-startIndex-len(pageImports), userError),
	)
}

func (h *Handler) handleUndoImport(c echo.Context) error {
	_, err := h.Data.UndoImport(c, c.FormValue("id"))
	if usererror.IsUserError(err) {
		return h.renderHistory(c, http.StatusConflict, err)
	} else if err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, "/imports")
}

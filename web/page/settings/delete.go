package settings

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
)

// handleDeletionForm previews the deletion as a dry run, and executes it if do=delete.
func (h *Handler) handleDeletionForm(c echo.Context) error {
	form := url.Values{}
	for _, name := range []string{"id", "source", "from", "to"} {
		form.Set(name, strings.TrimSpace(c.FormValue(name)))
	}
	isConfirmed := c.FormValue("do") == "delete"
	if !isConfirmed {
		form.Set("dry_run", "true")
	}
	deletionResult, err := h.Data.DeleteRequests(c, form)
	layout := h.Pages.NewLayout(c, "Delete requests", "Deleted requests leave every figure. The history can undo it.")
	layout.CurrentURL.Path = "/imports"
	switch {
	case usererror.IsUserError(err):
		return page.RenderHTML(c, http.StatusBadRequest, deletionView(layout, form, nil, err))
	case err != nil:
		return err
	case isConfirmed:
		return c.Redirect(http.StatusSeeOther, "/imports")
	}
	return page.RenderHTML(c, http.StatusOK, deletionView(layout, form, &deletionResult, nil))
}

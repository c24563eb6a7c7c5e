package action

import (
	"net/url"
	"strconv"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
)

func (d *Data) UndoImport(c echo.Context, importIDText string) (store.Import, error) {
	id, err := parseImportID(importIDText)
	if err != nil {
		return store.Import{}, err
	}
	event := NewAuditEvent(c, d.Workspace, app.UndoEvent, "Undid import %d", id)
	event.ImportID = id
	return d.Workspace.History.UndoImport(c.Request().Context(), id, event)
}

func parseImportID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, usererror.Newf("%q is not the number of an import; `tokenmargin imports` lists them", text)
	}
	return id, nil
}

func (d *Data) EraseCustomer(c echo.Context) (app.ErasureResult, error) {
	return d.Workspace.Eraser.EraseCustomer(
		c.Request().Context(),
		middleware.GetPrincipal(c).Name,
		c.FormValue("customer"),
	)
}

func (d *Data) DeleteRequests(c echo.Context, parameters url.Values) (app.DeletionResult, error) {
	options, err := app.ParseDeleteOptions(parameters)
	if err != nil {
		return app.DeletionResult{}, err
	}
	options.Actor = middleware.GetPrincipal(c).Name
	return d.Workspace.History.DeleteRequests(c.Request().Context(), options)
}

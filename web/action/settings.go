package action

import (
	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/web/middleware"
)

func (d *Data) SetTimeZone(c echo.Context) error {
	return d.Workspace.ConfigEditor.SetTimeZone(
		c.Request().Context(),
		middleware.GetPrincipal(c).Name,
		c.FormValue("name"),
	)
}

func (d *Data) SetCurrency(c echo.Context) error {
	return d.Workspace.ConfigEditor.SetCurrency(
		c.Request().Context(),
		middleware.GetPrincipal(c).Name,
		c.FormValue("code"),
	)
}

func (d *Data) SetSourceRule(c echo.Context) error {
	sources := [2]string{c.FormValue("first"), c.FormValue("second")}
	for i, source := range sources {
		if source == analytics.NoneKey {
			sources[i] = ""
		}
	}
	rule := store.SourceRule(c.FormValue("count"))
	event := NewAuditEvent(
		c,
		d.Workspace,
		app.SourceEvent,
		"Set the count of the matching calls of %s and %s to %s",
		store.FormatSourceName(sources[0]),
		store.FormatSourceName(sources[1]),
		rule,
	)
	return d.Workspace.Store.SetSourceRule(c.Request().Context(), sources, rule, event)
}

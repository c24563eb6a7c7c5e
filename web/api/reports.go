package api

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/registry"
)

func (h *Handler) handleGetReport(c echo.Context) error {
	entry, err := registry.FindEntry(c.Param("name"))
	if err != nil {
		return echo.NewHTTPError(http.StatusNotFound, err.Error())
	}
	if err := entry.ValidateQuery(c.QueryParams()); err != nil {
		return err
	}
	result, err := h.Workspace.Reports.RunReport(c.Request().Context(), entry.Name, c.QueryParams())
	if err != nil {
		return err
	}
	return writeReport(c, entry.Name, result)
}

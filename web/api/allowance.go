package api

import (
	"net/http"
	"net/url"

	"github.com/labstack/echo/v4"
)

func (h *Handler) handleGetAllowance(c echo.Context) error {
	id := c.Param("id")
	if c.Request().URL.RawPath != "" { // If RawPath is set, Echo routes on it and returns the parameter still escaped.
		id, _ = url.PathUnescape(id) // net/http has already rejected paths with invalid escapes.
	}
	response, err := h.Workspace.Allowances.GetAllowance(c.Request().Context(), id, c.QueryParams())
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, response)
}

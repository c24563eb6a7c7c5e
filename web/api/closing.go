package api

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
)

func (h *Handler) handlePostClosing(c echo.Context) error {
	closing, err := h.Data.CloseMonth(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, closing)
}

func (h *Handler) handleGetMonths(c echo.Context) error {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err == nil {
		err = registry.ValidateWholeMonths(c.QueryParams())
	}
	if err != nil {
		return err
	}
	result := report.NewRowsReport[accounting.MonthCloseStatus](nil)
	err = h.Workspace.Ledger.ReadSnapshot(c.Request().Context(), func(snapshot *ledger.Snapshot) error {
		result.Currency = snapshot.Config.Currency
		result.Rows = accounting.ListMonthCloseStatuses(snapshot, filter, h.Workspace.Now())
		return result.ApplyPaging(filter.Paging, "")
	})
	if err != nil {
		return err
	}
	return writeReport(c, "months", result)
}

package finance

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// closePageData is the view model of the month-end page.
type closePageData struct {
	layout ui.Layout
	// months is sorted newest first.
	months            []accounting.MonthCloseStatus
	restatedMonths    *accounting.RestatedMonthsReport
	restatedCustomers *accounting.RestatedCustomersReport
	userError         error
}

func (h *Handler) handleClosePage(c echo.Context) error {
	return h.renderClose(c, http.StatusOK, nil)
}

func (h *Handler) renderClose(c echo.Context, status int, userError error) error {
	data := closePageData{
		layout: h.Pages.NewLayout(
			c,
			"Month-end",
			"Closing a month freezes its figures. Later data or prices show as a restatement beside them.",
		),
		userError: userError,
	}
	ctx := c.Request().Context()
	err := h.Workspace.Ledger.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) (err error) {
		data.months = accounting.ListMonthCloseStatuses(snapshot, analytics.UnrestrictedFilter, h.Workspace.Now())
		slices.Reverse(data.months)
		data.restatedMonths, err = registry.Restatements.RunAs[*accounting.RestatedMonthsReport](
			ctx,
			snapshot,
			analytics.UnrestrictedFilter,
			nil,
		)
		if err != nil {
			return err
		}
		pagedFilter := analytics.UnrestrictedFilter
		pagedFilter.Paging = data.layout.Filter.Paging
		pagedFilter.GroupBy = "customer"
		pagedFilter.Limit = ui.RowsPerPage
		data.restatedCustomers, err = registry.Restatements.RunAs[*accounting.RestatedCustomersReport](
			ctx,
			snapshot,
			pagedFilter,
			nil,
		)
		return err
	})
	if err != nil {
		return err
	}
	return page.RenderHTML(c, status, closeView(data))
}

func (h *Handler) handleCloseForm(c echo.Context) (err error) {
	if c.FormValue("action") == "reopen" {
		err = h.Data.ReopenMonth(c)
	} else {
		_, err = h.Data.CloseMonth(c)
	}
	if usererror.IsUserError(err) {
		return h.renderClose(c, http.StatusConflict, err)
	} else if err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, closePath)
}

func (d closePageData) hasRestatements() bool {
	return slices.ContainsFunc(d.restatedMonths.Rows, func(row accounting.RestatedMonth) bool {
		return row.ChangedAccountCount > 0
	})
}

func buildMonthURL(path string, month calendar.Month) string {
	return path + "?month=" + month.String()
}

func buildRestatementsAPIURL(groupBy string) *url.URL {
	return &url.URL{Path: page.GetReportPath(registry.Restatements), RawQuery: "by=" + groupBy}
}

// formatCloseConfirmation returns the confirmation prompt for closing or reopening a month.
func formatCloseConfirmation(monthEnd accounting.MonthCloseStatus) string {
	name := ui.FormatMonth(monthEnd.Month)
	switch {
	case monthEnd.IsClosed():
		return "Reopen " + name + "? Its closed figures are dropped, and reports show today's."
	case monthEnd.CheckNames != "":
		return "Close " + name + "? Still to check: " + monthEnd.CheckNames + "."
	}
	return "Close " + name + "? Its figures stay as they are now until you reopen it."
}

func formatExactMoney(currency money.Currency, money money.Optional) string {
	return report.Cell{Kind: report.KindMoney, IsKnown: money.Known, Amount: money.Amount}.FormatForDisplay(currency)
}

package action

import (
	"github.com/labstack/echo/v4"

	"tokenmargin/analytics/accounting"
	"tokenmargin/internal/app"
	"tokenmargin/internal/money"
	"tokenmargin/web/middleware"
)

// Closing describes a newly closed month, including its unresolved checks.
type Closing struct {
	Currency money.Currency `json:"currency"`
	accounting.MonthCloseStatus
}

func (c Closing) String() string { return app.DescribeClosing(c.MonthCloseStatus, c.Currency) }

func (d *Data) CloseMonth(c echo.Context) (closing Closing, err error) {
	month, err := app.ParseMonth(c.FormValue("month"))
	if err != nil {
		return closing, err
	}
	closing.MonthCloseStatus, err = d.Workspace.MonthCloser.CloseMonth(
		c.Request().Context(),
		middleware.GetPrincipal(c).Name,
		month,
	)
	closing.Currency = d.Workspace.Ledger.GetConfig().Currency
	return closing, err
}

func (d *Data) ReopenMonth(c echo.Context) error {
	month, err := app.ParseMonth(c.FormValue("month"))
	if err != nil {
		return err
	}
	return d.Workspace.MonthCloser.ReopenMonth(c.Request().Context(), middleware.GetPrincipal(c).Name, month)
}

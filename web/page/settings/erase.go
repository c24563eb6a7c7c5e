package settings

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/web/page"
)

func (h *Handler) handleEraseCustomer(c echo.Context) error {
	erasureResult, err := h.Data.EraseCustomer(c)
	if err != nil {
		return err
	}
	return page.RenderHTML(
		c,
		http.StatusOK,
		erasureResultView(h.Pages.NewLayout(c, "Customer erased", ""), erasureResult),
	)
}

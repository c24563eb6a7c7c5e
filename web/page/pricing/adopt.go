package pricing

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/web/page"
)

func (h *Handler) handleAdoptScenario(c echo.Context) error {
	adoption, err := h.Data.AdoptScenarioDocument(c, "", []byte(c.FormValue("scenario")), c.FormValue("effective_from"))
	if err != nil {
		return err
	}
	return page.RenderHTML(
		c,
		http.StatusOK,
		adoptionResultView(
			h.Pages.NewLayout(c, "Scenario adopted", "From "+adoption.EffectiveFrom.ToTime().Format("2 January 2006")),
			adoption,
		),
	)
}

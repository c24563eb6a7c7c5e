package settings

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/store"
	"tokenmargin/web/ui"
)

func (h *Handler) handleSourceRuleForm(c echo.Context) error {
	if err := h.Data.SetSourceRule(c); err != nil {
		return err
	}
	return c.Redirect(http.StatusSeeOther, healthPath)
}

func listSourceRules(overlap *store.SourceOverlap) []ui.Option {
	return []ui.Option{
		{Value: string(store.CountByEvidence), Label: "Once, while the evidence holds"},
		{
			Value: string(store.CountFirst),
			Label: "Once, as " + store.FormatSourceName(overlap.Sources[0]) + " logged them",
		},
		{
			Value: string(store.CountSecond),
			Label: "Once, as " + store.FormatSourceName(overlap.Sources[1]) + " logged them",
		},
		{Value: string(store.CountBoth), Label: "Twice: they are different calls"},
	}
}

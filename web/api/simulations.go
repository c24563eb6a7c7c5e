package api

import (
	"cmp"
	"io"
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/simulate"
	"tokenmargin/ingest/tabular"
	"tokenmargin/internal/configfile"
	"tokenmargin/internal/plaintext"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
	"tokenmargin/web/download"
)

func (h *Handler) handlePostAdoption(c echo.Context) error {
	body, err := io.ReadAll(c.Request().Body)
	if err != nil {
		return err
	}
	adoption, err := h.Data.AdoptScenarioDocument(c, c.QueryParam("name"), body, c.QueryParam("effective_from"))
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, adoption)
}

func (h *Handler) handlePostSimulation(c echo.Context) error {
	body, err := io.ReadAll(c.Request().Body)
	if err != nil {
		return err
	}
	return h.runSimulation(c, tabular.DecodeText(body))
}

// handleGetSimulation reads the scenario from a query parameter, so that a link can download the result.
func (h *Handler) handleGetSimulation(c echo.Context) error {
	return h.runSimulation(c, []byte(cmp.Or(c.QueryParam("scenario"), "{}")))
}

func (h *Handler) runSimulation(c echo.Context, scenarioText []byte) error {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err != nil {
		return err
	}
	var scenario simulate.Scenario
	if err := configfile.DecodeAndValidate(scenarioText, &scenario); err != nil {
		return usererror.AddLocation(cmp.Or(c.QueryParam("name"), "the scenario"), err)
	}
	result, err := h.Workspace.Simulator.RunScenario(c.Request().Context(), filter, &scenario)
	if err != nil {
		return err
	}
	return writeReport(c, "scenario", result)
}

func (h *Handler) handleGetOptimum(c echo.Context) error {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err != nil {
		return err
	}
	goal, err := action.ParseGoal(c.QueryParams(), 1)
	if err != nil {
		return err
	}
	optimum, err := optimize.FindPricing(c.Request().Context(), h.Workspace.Ledger, filter, goal)
	if err != nil {
		return err
	}
	if c.QueryParam("format") != "yaml" {
		return writeReport(c, "frontier", optimum)
	}
	text, err := configfile.Encode(optimum.Summary.Scenario)
	if err != nil {
		return err
	}
	return c.Blob(
		http.StatusOK,
		download.YamlMediaType,
		append([]byte("# "+plaintext.EscapeControlCharacters(optimum.Notices[0].Text)+"\n"), text...),
	)
}

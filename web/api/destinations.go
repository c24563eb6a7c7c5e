package api

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/web/action"
)

func (h *Handler) handleGetDestinations(c echo.Context) error {
	state, err := h.Workspace.Alerts.GetAlertState(c.Request().Context())
	if err != nil {
		return err
	}
	return writeRows(c, "alert-destinations", action.BuildDestinationRows(state), "")
}

func (h *Handler) handlePostDestination(c echo.Context) error {
	secret, err := h.Alerts.AddDestination(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, Secret{Secret: secret})
}

// handlePostDestinationTest responds with 200 even if delivery failed; the body holds the test result.
func (h *Handler) handlePostDestinationTest(c echo.Context) error {
	testResult, err := h.Alerts.TestDestination(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, testResult)
}

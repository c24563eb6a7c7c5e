package api

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/web/action"
)

// Secret is the response that holds a new secret. The secret is returned only once.
type Secret struct {
	Secret string `json:"secret"`
}

func (h *Handler) handleGetKeys(c echo.Context) error {
	return writeRows(c, "keys", h.Access.ListKeyRows(), "")
}

func (h *Handler) handlePostKey(c echo.Context) error {
	secret, err := h.Access.CreateKey(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, Secret{Secret: secret})
}

func (h *Handler) handlePostSignInLink(c echo.Context) error {
	authenticator, err := h.Access.GetAuthenticator()
	if err != nil {
		return err
	}
	secret, err := authenticator.CreateSignInLink(
		action.NewAuditEvent(c, h.Workspace, app.SignInEvent, "Made a sign-in link"),
	)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusCreated, Secret{Secret: secret})
}

func (h *Handler) handleGetUsers(c echo.Context) error {
	return writeRows(c, "users", h.Access.ListUserRows(), "")
}

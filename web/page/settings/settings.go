package settings

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
	"tokenmargin/web/page"
)

type settingsPageData struct {
	timeZone string
	keys     []action.KeyRow
	users    []action.UserRow
	provider *auth.Provider
	// secret is the secret of a newly created key, or empty.
	secret string
}

func (h *Handler) handleSettingsPage(c echo.Context) error {
	return h.renderSettings(c, http.StatusOK, "", nil)
}

func (h *Handler) renderSettings(c echo.Context, status int, secret string, userError error) error {
	data := settingsPageData{
		timeZone: h.Workspace.Ledger.GetConfig().TimeZone,
		keys:     h.Access.ListKeyRows(),
		users:    h.Access.ListUserRows(),
		provider: h.Provider,
		secret:   secret,
	}
	return page.RenderHTML(c, status, settingsView(h.Pages.NewLayout(c, "Settings", ""), data, userError))
}

func (h *Handler) handleSettingsForm(c echo.Context) (err error) {
	var secret string
	switch c.FormValue("do") {
	case "create":
		secret, err = h.Access.CreateKey(c)
	case "revoke":
		err = h.Access.RevokeKey(c)
	case "add-user":
		err = h.Access.AddUser(c)
	case "change-user":
		err = h.Access.UpdateUser(c)
	case "remove-user":
		err = h.Access.RemoveUser(c)
	case "sign-out":
		err = h.Access.RevokeAllSessions(c)
	default:
		err = h.Data.SetTimeZone(c)
	}
	switch {
	case usererror.IsUserError(err):
		return h.renderSettings(c, http.StatusBadRequest, "", err)
	case err != nil:
		return err
	case secret != "":
		return h.renderSettings(c, http.StatusOK, secret, nil)
	}
	return c.Redirect(http.StatusSeeOther, "/settings")
}

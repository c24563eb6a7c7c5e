package account

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/action"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
)

func (h *Handler) handleAccountPage(c echo.Context) error {
	return h.renderAccount(c, http.StatusOK, nil)
}

func (h *Handler) hasPassword(principal auth.Principal) bool {
	if !principal.IsUser {
		return false
	}
	user, _ := h.Auth.Authenticator.FindUser(principal.Name)
	return user.PasswordHash != ""
}

func (h *Handler) renderAccount(c echo.Context, status int, userError error) error {
	principal := middleware.GetPrincipal(c)
	layout := h.Pages.NewLayout(
		c,
		"Account",
		"Signed in as "+principal.Name+", with the "+string(principal.Role)+" role.",
	)
	return page.RenderHTML(
		c,
		status,
		accountView(layout, h.hasPassword(principal), c.QueryParam("changed") != "", userError),
	)
}

// handleChangeOwnPassword rejects users without a password: setting one would let them sign in after their removal at
// the OpenID Connect provider.
func (h *Handler) handleChangeOwnPassword(c echo.Context) (err error) {
	var session string
	principal := middleware.GetPrincipal(c)
	password := action.GetSecretFormValue(c, "password")
	switch {
	case !h.hasPassword(principal):
		err = usererror.Newf("You have no password to change. An admin can give you one.")
	case password != action.GetSecretFormValue(c, "again"):
		err = usererror.Newf("The two new passwords differ. Type them again.")
	default:
		event := action.NewAuditEvent(c, h.Workspace, app.UserEvent, "Changed their own password")
		session, err = h.Auth.Authenticator.ChangeOwnPassword(
			c.Request().Context(),
			middleware.GetClientIP(c),
			principal.Name,
			action.GetSecretFormValue(c, "current"),
			password,
			event,
		)
	}
	if usererror.IsUserError(err) {
		return h.renderAccount(c, http.StatusBadRequest, err)
	} else if err != nil {
		return err
	}
	h.Auth.SetSessionCookie(c, session)
	return c.Redirect(http.StatusSeeOther, "/account?changed=true")
}

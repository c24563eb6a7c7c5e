package action

import (
	"time"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
)

type UserRow struct {
	Name        string `json:"name"`
	Role        string `json:"role"`
	HasPassword bool   `json:"has_password" label:"Password"`
	CreatedAt   string `json:"created" label:"Created (UTC)"`
}

func (a *Access) ListUserRows() (rows []UserRow) {
	if authenticator, err := a.GetAuthenticator(); err == nil {
		for _, user := range authenticator.ListUsers() {
			rows = append(rows, UserRow{
				Name:        user.Name,
				Role:        string(user.Role),
				HasPassword: user.PasswordHash != "",
				CreatedAt:   user.CreatedAt.Format(time.DateTime),
			})
		}
	}
	return rows
}

type userForm struct {
	name, password string
	role           auth.Role
}

func (a *Access) readUserForm(c echo.Context) (*auth.Authenticator, userForm, error) {
	if c.QueryParams().Has("password") {
		return nil, userForm{}, usererror.Newf(
			"password is in the address, which proxies log; send it in a form as the body",
		)
	}
	authenticator, err := a.GetAuthenticator()
	return authenticator, userForm{
		name:     auth.NormalizeUserName(c.FormValue("name")),
		password: GetSecretFormValue(c, "password"),
		role:     auth.Role(c.FormValue("role")),
	}, err
}

func (a *Access) AddUser(c echo.Context) error {
	authenticator, form, err := a.readUserForm(c)
	if err != nil {
		return err
	}
	event := NewAuditEvent(c, a.Workspace, app.UserEvent, "Added the %s %s", form.role, form.name)
	return authenticator.AddUser(c.Request().Context(), form.name, form.role, form.password, event)
}

func (a *Access) UpdateUser(c echo.Context) error {
	authenticator, form, err := a.readUserForm(c)
	if err != nil {
		return err
	}
	var events []store.AuditEvent
	if form.role != "" {
		events = append(
			events,
			NewAuditEvent(c, a.Workspace, app.UserEvent, "Set the role of %s to %s", form.name, form.role),
		)
	}
	if form.password != "" {
		events = append(events, NewAuditEvent(c, a.Workspace, app.UserEvent, "Set the password of %s", form.name))
	}
	return authenticator.UpdateUser(c.Request().Context(), form.name, form.role, form.password, events...)
}

func (a *Access) RemoveUser(c echo.Context) error {
	authenticator, form, err := a.readUserForm(c)
	if err != nil {
		return err
	}
	return authenticator.RemoveUser(
		form.name,
		NewAuditEvent(c, a.Workspace, app.UserEvent, "Removed the user %s", form.name),
	)
}

func (a *Access) RevokeAllSessions(c echo.Context) error {
	authenticator, err := a.GetAuthenticator()
	if err != nil {
		return err
	}
	return authenticator.RevokeAllSessions(NewAuditEvent(c, a.Workspace, app.SignInEvent, "Signed everyone out"))
}

// GetSecretFormValue reads name from the request body only, because proxies log URLs.
func GetSecretFormValue(c echo.Context, name string) string { return c.Request().PostFormValue(name) }

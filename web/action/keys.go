package action

import (
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/usererror"
)

func (a *Access) GetAuthenticator() (*auth.Authenticator, error) {
	if a.Authenticator == nil {
		return nil, usererror.Newf("the demo needs no keys or users; `tokenmargin serve` does")
	}
	return a.Authenticator, nil
}

type KeyRow struct {
	Name      string `json:"name"`
	Role      string `json:"role"`
	CreatedAt string `json:"created" label:"Created (UTC)"`
}

func (a *Access) ListKeyRows() []KeyRow {
	rows := []KeyRow{}
	if authenticator, err := a.GetAuthenticator(); err == nil {
		for _, key := range authenticator.ListKeys() {
			rows = append(rows, KeyRow{
				Name:      key.Name,
				Role:      string(key.Role),
				CreatedAt: key.CreatedAt.Format(time.DateTime),
			})
		}
	}
	return rows
}

func (a *Access) CreateKey(c echo.Context) (string, error) {
	authenticator, err := a.GetAuthenticator()
	if err != nil {
		return "", err
	}
	name := strings.TrimSpace(c.FormValue("name"))
	role := auth.Role(c.FormValue("role"))
	return authenticator.CreateKey(
		name,
		role,
		NewAuditEvent(c, a.Workspace, app.KeyEvent, "Made the %s key %s", role, name),
	)
}

func (a *Access) RevokeKey(c echo.Context) error {
	authenticator, err := a.GetAuthenticator()
	if err != nil {
		return err
	}
	name := c.FormValue("name")
	return authenticator.RevokeKey(name, NewAuditEvent(c, a.Workspace, app.KeyEvent, "Revoked the key %s", name))
}

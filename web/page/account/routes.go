// Package account serves sign-in, sign-out and the account page.
package account

import (
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

// Handler serves sign-in, sign-out and the account page.
type Handler struct {
	Workspace *app.Workspace
	Pages     *page.Renderer
	Auth      *middleware.Auth
	Provider  *auth.Provider // Nil if OpenID Connect is not configured.
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	return []route.Route{
		route.Get("/sign-in", route.RolePublic, route.LoadLight, h.handleSignInPage),
		route.Post("/sign-in", route.RolePublic, route.LoadLight, h.handleSignIn),
		route.Get(oidcSignInPath, route.RolePublic, route.LoadLight, h.handleOIDCSignIn),
		route.Get(CallbackPath, route.RolePublic, route.LoadLight, h.handleOIDCCallback),
		route.Post("/sign-out", auth.Viewer, route.LoadLight, h.handleSignOut),
		route.Get("/account", auth.Viewer, route.LoadLight, h.handleAccountPage),
		route.Post("/account", auth.Viewer, route.LoadLight, h.handleChangeOwnPassword),
	}
}

// Package alerts serves the alert and abuse monitoring pages.
package alerts

import (
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/action"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

const alertsPath = "/alerts"

// Handler serves the monitoring pages.
type Handler struct {
	Workspace *app.Workspace
	Pages     *page.Renderer
	Alerts    *action.Alerts
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	dashboard := h.Pages.NewDashboardHandler
	return []route.Route{
		route.Get(alertsPath, auth.Viewer, route.LoadQuery, h.handleAlertsPage),
		route.Post(alertsPath, auth.Admin, route.LoadLight, h.handleAlertsForm),
		route.Get("/abuse", auth.Viewer, route.LoadQuery, dashboard(registry.Abuse, buildAbusePage)),
	}
}

// Package finance serves the pages on revenue, COGS, reconciliation and the month-end close.
package finance

import (
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/action"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

const (
	closePath = "/close"
	PackPath  = "/close/pack"
)

// Handler serves the finance pages and the month-end pack.
type Handler struct {
	Workspace *app.Workspace
	Pages     *page.Renderer
	Data      *action.Data
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	dashboard := h.Pages.NewDashboardHandler
	return []route.Route{
		route.Get("/revenue", auth.Viewer, route.LoadQuery, dashboard(registry.Revenue, buildRevenuePage)),
		route.Get("/cogs", auth.Viewer, route.LoadQuery, dashboard(registry.COGS, buildCOGSPage)),
		route.Post("/cogs", auth.Admin, route.LoadLight, h.handleCostsForm),
		route.Get(
			"/reconciliation",
			auth.Viewer,
			route.LoadQuery,
			dashboard(registry.Reconciliation, buildReconciliationPage),
		),
		route.Get("/bridge", auth.Viewer, route.LoadQuery, dashboard(registry.Bridge, buildBridgePage)),
		route.Get(closePath, auth.Viewer, route.LoadQuery, h.handleClosePage),
		route.Post(closePath, auth.Admin, route.LoadLight, h.handleCloseForm),
		route.Get(PackPath, auth.Viewer, route.LoadQuery, h.handlePackPage),
		route.Get("/api/v1/pack", auth.Viewer, route.LoadQuery, h.handleGetPack),
	}
}

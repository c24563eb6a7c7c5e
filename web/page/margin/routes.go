// Package margin serves the pages on margins by month, customer and plan.
package margin

import (
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

// Handler serves the margin pages.
type Handler struct {
	Workspace *app.Workspace
	Pages     *page.Renderer
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	dashboard := h.Pages.NewDashboardHandler
	return []route.Route{
		route.Get("/", auth.Viewer, route.LoadQuery, dashboard(registry.Overview, h.buildOverviewPage)),
		route.Get("/customers", auth.Viewer, route.LoadQuery, dashboard(registry.Customers, buildCustomersPage)),
		route.Get("/customer", auth.Viewer, route.LoadQuery, dashboard(registry.Customer, buildCustomerPage)),
		route.Get("/plans", auth.Viewer, route.LoadQuery, dashboard(registry.Plans, buildPlansPage)),
		route.Get("/free-tier", auth.Viewer, route.LoadQuery, dashboard(registry.FreeTier, buildFreeTierPage)),
	}
}

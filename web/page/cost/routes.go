// Package cost serves the pages on usage, its cost and the ways to lower it.
package cost

import (
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

// Handler serves the cost pages.
type Handler struct {
	Workspace *app.Workspace
	Pages     *page.Renderer
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	dashboard := h.Pages.NewDashboardHandler
	return []route.Route{
		route.Get("/usage", auth.Viewer, route.LoadQuery, dashboard(registry.Usage, buildUsagePage)),
		route.Get("/request", auth.Viewer, route.LoadQuery, dashboard(registry.Request, buildRequestPage)),
		route.Get("/drivers", auth.Viewer, route.LoadQuery, dashboard(registry.Drivers, buildDriversPage)),
		route.Get(
			"/conversations",
			auth.Viewer,
			route.LoadQuery,
			dashboard(registry.Conversations, buildConversationsPage),
		),
		route.Get("/tasks", auth.Viewer, route.LoadQuery, dashboard(registry.Tasks, buildTasksPage)),
		route.Get("/latency", auth.Viewer, route.LoadQuery, dashboard(registry.Latency, buildLatencyPage)),
		route.Get("/cache", auth.Viewer, route.LoadQuery, dashboard(registry.Cache, buildCachePage)),
		route.Get("/self-host", auth.Viewer, route.LoadQuery, dashboard(registry.SelfHost, buildSelfHostPage)),
		route.Get("/calculator", auth.Viewer, route.LoadQuery, h.handleCalculatorPage),
	}
}

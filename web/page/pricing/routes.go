// Package pricing serves the pages that edit, run, save and adopt scenarios.
package pricing

import (
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/action"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

// Handler serves the scenario pages.
type Handler struct {
	Workspace *app.Workspace
	Pages     *page.Renderer
	Data      *action.Data
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	return []route.Route{
		route.Get("/levers", auth.Viewer, route.LoadQuery, h.handleLeversPage),
		route.Get("/lab", auth.Viewer, route.LoadQuery, h.handleLabPage),
		route.Post("/lab/run", auth.Viewer, route.LoadQuery, h.handleRunLab),
		route.Post("/lab/edit", auth.Viewer, route.LoadQuery, h.handleEditLab),
		route.Get("/lab/scenario.yaml", auth.Viewer, route.LoadQuery, h.handleDownloadScenario),
		route.Get("/lab/optimize", auth.Viewer, route.LoadQuery, h.handleOptimizerPage),
		route.Get("/lab/saved", auth.Viewer, route.LoadQuery, h.handleSavedScenariosPage),
		route.Post("/lab/saved/delete", auth.Admin, route.LoadLight, h.handleDeleteScenario),
		route.Post("/lab/adopt", auth.Admin, route.LoadQuery, h.handleAdoptScenario),
	}
}

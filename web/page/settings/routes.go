// Package settings serves the import, history and configuration pages.
package settings

import (
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/action"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

const (
	currencyPath = "/settings/currency"
	deletePath   = "/imports/delete"
	healthPath   = "/settings/health"
)

// Handler serves the administration pages.
type Handler struct {
	Workspace *app.Workspace
	Pages     *page.Renderer
	Data      *action.Data
	Access    *action.Access
	Metrics   *middleware.Metrics
	Uploads   *UploadStore
	Provider  *auth.Provider // Nil if OpenID Connect is not configured.
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	dashboard := h.Pages.NewDashboardHandler
	return []route.Route{
		route.Get("/import", auth.Admin, route.LoadLight, h.handleImportPage),
		route.Post("/import/upload", auth.Admin, route.LoadImport, h.handleUpload),
		route.Post("/import/review", auth.Admin, route.LoadPendingImport, h.handleReviewUpload),
		route.Get("/imports", auth.Viewer, route.LoadQuery, h.handleHistoryPage),
		route.Post("/imports/undo", auth.Admin, route.LoadLight, h.handleUndoImport),
		route.Post(deletePath, auth.Admin, route.LoadLight, h.handleDeletionForm),
		route.Post("/customer/erase", auth.Admin, route.LoadLight, h.handleEraseCustomer),
		route.Get("/settings/plans", auth.Viewer, route.LoadQuery, h.handlePlanSettingsPage),
		route.Get("/settings/plans.yaml", auth.Viewer, route.LoadLight, h.handleDownloadPlans),
		route.Post("/settings/plans", auth.Admin, route.LoadLight, h.handlePlansForm),
		route.Get("/settings/plans/edit", auth.Admin, route.LoadLight, h.handlePlanEditorPage),
		route.Post("/settings/plans/edit", auth.Admin, route.LoadLight, h.handleEditPlan),
		route.Get("/settings/prices", auth.Viewer, route.LoadQuery, h.handlePricesPage),
		route.Post("/settings/prices", auth.Admin, route.LoadLight, h.handlePricesForm),
		route.Get(healthPath, auth.Viewer, route.LoadQuery, dashboard(registry.Health, buildHealthPage)),
		route.Post(healthPath, auth.Admin, route.LoadLight, h.handleSourceRuleForm),
		route.Get(currencyPath, auth.Viewer, route.LoadQuery, h.handleCurrencyPage),
		route.Post(currencyPath, auth.Admin, route.LoadLight, h.handleCurrencyForm),
		route.Get("/settings", auth.Admin, route.LoadLight, h.handleSettingsPage),
		route.Post("/settings", auth.Admin, route.LoadLight, h.handleSettingsForm),
	}
}

// Package api serves the JSON API and defines its response types.
package api

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/web/action"
	"tokenmargin/web/middleware"
	"tokenmargin/web/route"
)

const (
	// ReportsPath is the route pattern of every registered report.
	ReportsPath = "/api/v1/reports/:name"

	AllowancePath    = "/api/v1/customers/:id/allowance"
	RulesPath        = "/api/v1/alert-rules"
	DestinationsPath = "/api/v1/alert-destinations"
)

// Handler serves the JSON API. Each route has an entry in the OpenAPI document.
type Handler struct {
	Workspace *app.Workspace
	Data      *action.Data
	Access    *action.Access
	Alerts    *action.Alerts
	Metrics   *middleware.Metrics
}

// ListRoutes returns the routes that h serves.
func (h *Handler) ListRoutes() []route.Route {
	return []route.Route{
		route.Get("/healthz", route.RolePublic, route.LoadLight, handleHealthCheck),
		route.Get("/metrics", auth.Viewer, route.LoadLight, h.Metrics.HandleGetMetrics),

		route.Post("/api/v1/usage", auth.Ingest, route.LoadIngest, h.handlePostUsage),
		route.Post("/v1/traces", auth.Ingest, route.LoadIngest, h.handlePostTraces),
		route.Get(AllowancePath, auth.Allowance, route.LoadLight, h.handleGetAllowance),

		route.Get(ReportsPath, auth.Viewer, route.LoadQuery, h.handleGetReport),
		route.Post("/api/v1/simulations", auth.Viewer, route.LoadQuery, h.handlePostSimulation),
		route.Get("/api/v1/simulations", auth.Viewer, route.LoadQuery, h.handleGetSimulation),
		route.Get("/api/v1/optimum", auth.Viewer, route.LoadQuery, h.handleGetOptimum),
		route.Post("/api/v1/adoptions", auth.Admin, route.LoadQuery, h.handlePostAdoption),
		route.Get("/api/v1/export", auth.Viewer, route.LoadQuery, h.handleGetExport),

		route.Get("/api/v1/imports", auth.Viewer, route.LoadQuery, h.handleGetImports),
		route.Post("/api/v1/imports", auth.Admin, route.LoadImport, h.handlePostImport),
		route.Delete("/api/v1/imports/:id", auth.Admin, route.LoadLight, h.handleDeleteImport),
		route.Post("/api/v1/deletions", auth.Admin, route.LoadLight, h.handlePostDeletion),
		route.Post("/api/v1/source-overlaps", auth.Admin, route.LoadLight, withNoContent(h.Data.SetSourceRule)),
		route.Get("/api/v1/sums/terms", auth.Viewer, route.LoadLight, h.handleGetRollupConfig),
		route.Post("/api/v1/sums", auth.Admin, route.LoadImport, h.handlePostAggregates),
		route.Post("/api/v1/time-zone", auth.Admin, route.LoadLight, withNoContent(h.Data.SetTimeZone)),
		route.Post("/api/v1/currency", auth.Admin, route.LoadLight, withNoContent(h.Data.SetCurrency)),

		route.Get("/api/v1/months", auth.Viewer, route.LoadQuery, h.handleGetMonths),
		route.Post("/api/v1/closings", auth.Admin, route.LoadLight, h.handlePostClosing),
		route.Delete("/api/v1/closings", auth.Admin, route.LoadLight, withNoContent(h.Data.ReopenMonth)),

		route.Get("/api/v1/alerts", auth.Viewer, route.LoadQuery, h.handleGetIncidents),
		route.Get(RulesPath, auth.Viewer, route.LoadLight, h.handleGetRules),
		route.Post(RulesPath, auth.Admin, route.LoadQuery, h.handlePostRule),
		route.Patch(RulesPath, auth.Admin, route.LoadQuery, withNoContent(h.Alerts.UpdateRule)),
		route.Delete(RulesPath, auth.Admin, route.LoadQuery, withNoContent(h.Alerts.RemoveRule)),
		route.Get(DestinationsPath, auth.Admin, route.LoadLight, h.handleGetDestinations),
		route.Post(DestinationsPath, auth.Admin, route.LoadQuery, h.handlePostDestination),
		route.Delete(DestinationsPath, auth.Admin, route.LoadLight, withNoContent(h.Alerts.RemoveDestination)),
		route.Post(DestinationsPath+"/test", auth.Admin, route.LoadLight, h.handlePostDestinationTest),
		route.Post(DestinationsPath+"/resume", auth.Admin, route.LoadQuery, withNoContent(h.Alerts.ResumeDestination)),

		route.Get("/api/v1/keys", auth.Admin, route.LoadLight, h.handleGetKeys),
		route.Post("/api/v1/keys", auth.Admin, route.LoadLight, h.handlePostKey),
		route.Delete("/api/v1/keys", auth.Admin, route.LoadLight, withNoContent(h.Access.RevokeKey)),
		route.Get("/api/v1/users", auth.Admin, route.LoadLight, h.handleGetUsers),
		route.Post("/api/v1/users", auth.Admin, route.LoadLight, withNoContent(h.Access.AddUser)),
		route.Patch("/api/v1/users", auth.Admin, route.LoadLight, withNoContent(h.Access.UpdateUser)),
		route.Delete("/api/v1/users", auth.Admin, route.LoadLight, withNoContent(h.Access.RemoveUser)),
		route.Post("/api/v1/sign-in-links", auth.Admin, route.LoadLight, h.handlePostSignInLink),
		route.Delete("/api/v1/sessions", auth.Admin, route.LoadLight, withNoContent(h.Access.RevokeAllSessions)),

		route.Get("/api/v1/audit", auth.Admin, route.LoadQuery, h.handleGetAudit),
		route.Get("/api/v1/backup", auth.Admin, route.LoadQuery, h.handleGetBackup),
		route.Post("/api/v1/verifications", auth.Admin, route.LoadQuery, h.handlePostVerification),
		route.Post("/api/v1/erasures", auth.Admin, route.LoadLight, h.handlePostErasure),
	}
}

func handleHealthCheck(c echo.Context) error { return c.String(http.StatusOK, "ok\n") }

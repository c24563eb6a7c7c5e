// Package web assembles the middleware, the HTML pages and the JSON API into one http.Handler.
package web

import (
	"cmp"
	"net"
	"time"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/webhook"
	"tokenmargin/web/action"
	"tokenmargin/web/api"
	"tokenmargin/web/api/openapi"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/page/account"
	"tokenmargin/web/page/alerts"
	"tokenmargin/web/page/cost"
	"tokenmargin/web/page/finance"
	"tokenmargin/web/page/margin"
	"tokenmargin/web/page/pricing"
	"tokenmargin/web/page/settings"
	"tokenmargin/web/route"
	"tokenmargin/web/static"
)

// Options configures a Server's authentication, timeouts and alert delivery.
type Options struct {
	// Authenticator authenticates every request. It may be nil only if TrustedAdminName or IsDemo is set.
	Authenticator *auth.Authenticator
	// Provider, if non-nil, enables sign-in through OpenID Connect.
	Provider *auth.Provider
	// TrustedAdminName, if non-empty, authenticates every request as an admin of that name. It is for in-process
	// calls.
	TrustedAdminName string
	// IsDemo grants admin access to any request whose Host header is a loopback host.
	IsDemo bool
	// PublicURL is the server's external scheme and host, or empty if unknown.
	PublicURL string
	// TrustedProxies are the networks whose X-Forwarded-For header is trusted.
	TrustedProxies []*net.IPNet
	// StallTimeout is the maximum time that a client may go without sending or receiving data. 0 means
	// DefaultStallTimeout.
	StallTimeout time.Duration
	// AlertSender sends test messages to alert destinations.
	AlertSender webhook.Sender
}

// Server is an http.Handler for one workspace.
type Server struct {
	*echo.Echo
	routes    []route.Route
	admission *middleware.Admission
	uploads   *settings.UploadStore
}

// New returns a server for a workspace.
func New(workspace *app.Workspace, options Options) *Server {
	isInProcess := options.TrustedAdminName != ""
	server := &Server{
		Echo:      echo.New(),
		admission: middleware.NewAdmission(cmp.Or(options.StallTimeout, middleware.DefaultStallTimeout), isInProcess),
		uploads:   settings.NewUploadStore(),
	}
	metrics := middleware.NewMetrics(server.admission)
	authentication := &middleware.Auth{
		Authenticator:    options.Authenticator,
		TrustedAdminName: options.TrustedAdminName,
		IsDemo:           options.IsDemo,
		PublicURL:        options.PublicURL,
	}
	pages := &page.Renderer{Ledger: workspace.Ledger, Auth: authentication}
	dataActions := &action.Data{Workspace: workspace}
	accessActions := &action.Access{Workspace: workspace, Authenticator: options.Authenticator}
	alertActions := &action.Alerts{Workspace: workspace, AlertSender: options.AlertSender, IsInProcess: isInProcess}
	accountPages := &account.Handler{
		Workspace: workspace,
		Pages:     pages,
		Auth:      authentication,
		Provider:  options.Provider,
	}

	server.routes = openapi.AppendRoute(listRoutes(
		accountPages,
		&margin.Handler{Workspace: workspace, Pages: pages},
		&cost.Handler{Workspace: workspace, Pages: pages},
		&pricing.Handler{Workspace: workspace, Pages: pages, Data: dataActions},
		&alerts.Handler{Workspace: workspace, Pages: pages, Alerts: alertActions},
		&finance.Handler{Workspace: workspace, Pages: pages, Data: dataActions},
		&settings.Handler{
			Workspace: workspace,
			Pages:     pages,
			Data:      dataActions,
			Access:    accessActions,
			Metrics:   metrics,
			Uploads:   server.uploads,
			Provider:  options.Provider,
		},
		&api.Handler{
			Workspace: workspace,
			Data:      dataActions,
			Access:    accessActions,
			Alerts:    alertActions,
			Metrics:   metrics,
		},
	))

	server.HTTPErrorHandler = (&errorHandler{pages: pages, isInProcess: isInProcess}).handleError
	server.IPExtractor = middleware.NewClientIPExtractor(options.TrustedProxies)
	server.Use(
		metrics.ObserveRequests,
		middleware.NewRecoverMiddleware(),
		authentication.NewSecurityMiddleware(),
		pages.InjectCurrency,
	)
	for _, endpoint := range server.routes {
		metrics.RegisterRoute(endpoint)
		server.Add(
			endpoint.Method,
			endpoint.Path,
			endpoint.Handler,
			authentication.RequireRole(endpoint.Role, accountPages.HandleUnauthenticated),
			server.admission.NewMiddleware(endpoint),
		)
	}
	return server
}

type routeLister interface{ ListRoutes() []route.Route }

// listRoutes returns the static file route and the routes of handlers.
func listRoutes(handlers ...routeLister) []route.Route {
	routes := static.ListRoutes()
	for _, handler := range handlers {
		routes = append(routes, handler.ListRoutes()...)
	}
	return routes
}

// Package route defines the entries of the route table. Each handler package lists its own routes.
package route

import (
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/auth"
)

// Route defines an endpoint: its method, path, required role, load class and handler.
type Route struct {
	Method, Path string
	Role         auth.Role
	Load         LoadClass
	Handler      echo.HandlerFunc
}

// RolePublic marks routes that require no authentication.
const RolePublic auth.Role = "anyone"

// LoadClass classifies a route's workload. It selects the concurrency limiter and the body size limit.
type LoadClass int

// The load classes.
const (
	LoadLight         LoadClass = iota // Never queued, so that admin requests and health checks succeed under overload.
	LoadQuery                          // Scans the ledger or the store.
	LoadIngest                         // Ingests usage from a gateway or tracer.
	LoadImport                         // Imports a file; the handler limits the body size.
	LoadPendingImport                  // Imports a pending upload that is already on the server.
)

// Get returns a GET route.
func Get(path string, role auth.Role, load LoadClass, handler echo.HandlerFunc) Route {
	return Route{Method: http.MethodGet, Path: path, Role: role, Load: load, Handler: handler}
}

// Post returns a POST route.
func Post(path string, role auth.Role, load LoadClass, handler echo.HandlerFunc) Route {
	return Route{Method: http.MethodPost, Path: path, Role: role, Load: load, Handler: handler}
}

// Patch returns a PATCH route.
func Patch(path string, role auth.Role, load LoadClass, handler echo.HandlerFunc) Route {
	return Route{Method: http.MethodPatch, Path: path, Role: role, Load: load, Handler: handler}
}

// Delete returns a DELETE route.
func Delete(path string, role auth.Role, load LoadClass, handler echo.HandlerFunc) Route {
	return Route{Method: http.MethodDelete, Path: path, Role: role, Load: load, Handler: handler}
}

// IsAPIPath reports whether path is served to programs, as opposed to browsers.
func IsAPIPath(path string) bool {
	return strings.HasPrefix(path, "/api/") || strings.HasPrefix(path, "/v1/") || path == "/metrics" ||
		path == "/healthz"
}

// Package action implements the operations that both the JSON API and the HTML forms offer. Each reads its parameters
// from the request, attributes the change to the caller, and leaves the response to the handler.
package action

import (
	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/webhook"
)

// Data changes stored usage, settings and closed months, and reads their history.
type Data struct {
	Workspace *app.Workspace
}

// Access manages keys, users and sessions.
type Access struct {
	Workspace *app.Workspace
	// Authenticator is nil in the demo.
	Authenticator *auth.Authenticator
}

// Alerts manages alert rules and destinations.
type Alerts struct {
	Workspace   *app.Workspace
	AlertSender webhook.Sender
	// IsInProcess is true if a command calls the handler directly, with no server running.
	IsInProcess bool
}

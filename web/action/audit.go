package action

import (
	"slices"
	"time"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/web/middleware"
)

// NewAuditEvent returns an audit event attributed to the caller. The audited operation commits it.
func NewAuditEvent(c echo.Context, workspace *app.Workspace, kind, format string, args ...any) store.AuditEvent {
	return workspace.Auditor.NewEvent(middleware.GetPrincipal(c).Name, kind, format, args...)
}

// AuditHistory holds the imports and audit events, oldest first.
type AuditHistory struct {
	Imports              []store.Import
	Events               []store.AuditEvent
	UndoEventsByImportID map[int64]store.AuditEvent
}

func (d *Data) LoadAuditHistory(c echo.Context) (history AuditHistory, err error) {
	history.Imports, err = d.Workspace.Store.ListImports(c.Request().Context())
	if err != nil {
		return history, err
	}
	history.Events, err = d.Workspace.Store.ListEvents(c.Request().Context())
	history.UndoEventsByImportID = map[int64]store.AuditEvent{}
	for _, auditEvent := range history.Events {
		if auditEvent.Kind == app.UndoEvent {
			history.UndoEventsByImportID[auditEvent.ImportID] = auditEvent
		}
	}
	return history, err
}

type AuditRow struct {
	Timestamp string `json:"at" label:"When (UTC)"`
	Actor     string `json:"by"`
	Kind      string `json:"kind"`
	Summary   string `json:"what"`
}

// BuildAuditRows converts events to rows, newest first.
func BuildAuditRows(events []store.AuditEvent) (rows []AuditRow) {
	for _, auditEvent := range slices.Backward(events) {
		rows = append(rows, AuditRow{
			Timestamp: auditEvent.CreatedAt.Format(time.DateTime),
			Actor:     auditEvent.Actor,
			Kind:      auditEvent.Kind,
			Summary:   auditEvent.Summary,
		})
	}
	return rows
}

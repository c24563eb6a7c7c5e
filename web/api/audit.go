package api

import (
	"fmt"
	"log/slog"
	"slices"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/web/action"
)

// auditDownload writes the audit event before the download starts, because an interrupted download also exposes data.
// A write failure is logged and does not block the download, so backups remain possible when writes fail.
func (h *Handler) auditDownload(c echo.Context, summary string) {
	event := action.NewAuditEvent(c, h.Workspace, app.CopyEvent, "%s", summary)
	err := h.Workspace.Store.PutValues(nil, event)
	if err != nil {
		slog.Error("could not add to the audit log", "by", event.Actor, "what", event.Summary, "error", err)
	}
}

func (h *Handler) handleGetAudit(c echo.Context) error {
	history, err := h.Data.LoadAuditHistory(c)
	if err != nil {
		return err
	}
	for _, i := range history.Imports {
		history.Events = append(history.Events, store.AuditEvent{
			CreatedAt: i.ImportedAt,
			Actor:     i.Actor,
			Kind:      i.Kind,
			Summary:   fmt.Sprintf("Import %d: %s", i.ID, i.Name),
		})
	}
	slices.SortStableFunc(history.Events, func(a, b store.AuditEvent) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return writeRows(c, "audit", action.BuildAuditRows(history.Events), "")
}

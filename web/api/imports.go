package api

import (
	"cmp"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/internal/app"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/query"
	"tokenmargin/web/download"
	"tokenmargin/web/middleware"
)

// ImportResponse holds the total counts of an import request and the result for each file.
type ImportResponse struct {
	store.ImportCounts
	Files []app.ImportResult `json:"files"`
}

// AddResult appends one file's result and adds its counts to the totals.
func (r *ImportResponse) AddResult(importResult app.ImportResult) {
	r.AddCounts(importResult.ImportCounts)
	r.Files = append(r.Files, importResult)
}

func (h *Handler) handlePostImport(c echo.Context) error {
	importOptions, err := parseImportOptions(c)
	if err != nil {
		return err
	}
	name := c.QueryParam("name")
	// The tar archive that the CLI builds from individual files has no name.
	if name == "" && !importOptions.InDirectory {
		name = "upload"
	}
	results, err := h.Workspace.Importer.ImportFiles(c.Request().Context(), name, c.Request().Body, importOptions)
	if err := cmp.Or(middleware.GetBodyError(c), err); err != nil {
		return err
	}
	response := ImportResponse{}
	status := http.StatusOK
	for _, importResult := range results {
		h.Metrics.RecordUsageMetrics(&importResult, importOptions, nil)
		response.AddResult(importResult)
		if len(importResult.Problems) > 0 {
			status = http.StatusUnprocessableEntity
		}
	}
	return c.JSON(status, response)
}

type ImportRow struct {
	ID         int64  `json:"id" label:"Import"`
	ImportedAt string `json:"at" label:"When (UTC)"`
	Actor      string `json:"by"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	store.ImportCounts
	IsUndone bool   `json:"undone"`
	UndoneBy string `json:"undone_by" label:"Undone by"`
}

func (h *Handler) handleGetImports(c echo.Context) error {
	history, err := h.Data.LoadAuditHistory(c)
	if err != nil {
		return err
	}
	var rows []ImportRow
	for _, i := range history.Imports {
		rows = append(rows, ImportRow{
			ID:           i.ID,
			ImportedAt:   i.ImportedAt.Format(time.DateTime),
			Actor:        i.Actor,
			Kind:         i.Kind,
			Name:         i.Name,
			ImportCounts: i.ImportCounts,
			IsUndone:     i.IsUndone,
			UndoneBy:     history.UndoEventsByImportID[i.ID].Actor,
		})
	}
	return writeRows(c, "imports", rows, "-id")
}

func (h *Handler) handleDeleteImport(c echo.Context) error {
	record, err := h.Data.UndoImport(c, c.Param("id"))
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, record)
}

func (h *Handler) handleGetExport(c echo.Context) error {
	filter, err := analytics.ParseFilter(c.QueryParams())
	if err != nil {
		return err
	}
	window := h.Workspace.Ledger.GetConfig().GetTimeWindow(filter.From, filter.Until)
	h.auditDownload(c, "Asked for an export of the requests")
	download.SetAttachmentHeaders(c, "usage.parquet", ParquetMediaType)
	_, err = h.Workspace.Store.Reader.ExportRequests(c.Request().Context(), query.RequestFilter{
		From:  window.From,
		Until: window.Until,
	}, c.Response())
	return err
}

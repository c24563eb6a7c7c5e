package api

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/app"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
)

const (
	// maxTraceBytes limits the decompressed size of an OTLP request, which is read into memory.
	maxTraceBytes          = 64 << 20
	IdempotencyKeyHeader   = "Idempotency-Key"
	maxIdempotencyKeyBytes = 255
	ProtobufMediaType      = "application/x-protobuf"
	ParquetMediaType       = "application/vnd.apache.parquet"
)

func parseImportOptions(c echo.Context) (app.ImportOptions, error) {
	importOptions, err := app.ParseImportOptions(c.QueryParams())
	importOptions.Actor = middleware.GetPrincipal(c).Name
	return importOptions, err
}

// parseLiveOptions extends parseImportOptions for a live batch, whose sender may have only the ingest role.
func parseLiveOptions(c echo.Context) (app.ImportOptions, error) {
	importOptions, err := parseImportOptions(c)
	importOptions.Live.IsTrusted = middleware.GetPrincipal(c).HasRole(auth.Admin)
	key := c.Request().Header.Get(IdempotencyKeyHeader)
	if len(key) > maxIdempotencyKeyBytes {
		return importOptions, usererror.Newf(
			"%s has %d bytes and the limit is %d; use a UUID",
			IdempotencyKeyHeader,
			len(key),
			maxIdempotencyKeyBytes,
		)
	}
	if key != "" { // Scope the key by principal, because different senders may use the same key.
		importOptions.Live.IdempotencyKey = importOptions.Actor + "\x00" + key
	}
	return importOptions, err
}

// UsageResponse is the response to a usage batch.
type UsageResponse struct {
	store.ImportCounts
	Rejections []store.Rejection `json:"rejections,omitempty"`
	Notes      []string          `json:"notes,omitempty"`
}

// RejectedBatchResponse is the response to a batch from which no record was stored.
type RejectedBatchResponse struct {
	ErrorResponse
	UsageResponse
}

func (h *Handler) handlePostUsage(c echo.Context) error {
	importOptions, err := parseLiveOptions(c)
	if err != nil {
		return err
	}
	importResult, err := h.Workspace.Importer.ReceiveUsage(c.Request().Context(), c.Request().Body, importOptions)
	h.Metrics.RecordUsageMetrics(&importResult, importOptions, err)
	if usererror.IsUserError(err) && middleware.GetBodyError(c) == nil {
		var userErrors usererror.List
		userErrors.AddError(err)
		return c.JSON(http.StatusBadRequest, RejectedBatchResponse{
			Error: err.Error(), Messages: userErrors,
			Rejected:   importResult.Rejected,
			Rejections: importResult.Rejections,
		})
	} else if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, UsageResponse{
		ImportCounts: importResult.ImportCounts,
		Rejections:   importResult.Rejections,
		Notes:        importResult.Notes,
	})
}

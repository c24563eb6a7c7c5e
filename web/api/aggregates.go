package api

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/analytics"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/snapshot"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/middleware"
)

// RollupConfig holds the window and boundaries that an external query engine needs to produce the same rollup as the
// store.
type RollupConfig struct {
	Window     snapshot.TimeWindow       `json:"microseconds"`
	Boundaries snapshot.RollupBoundaries `json:"cuts"`
}

func (h *Handler) getRollupConfig(c echo.Context) (RollupConfig, error) {
	filter, err := analytics.ParseFilter(c.QueryParams())
	config := h.Workspace.Ledger.GetConfig()
	return RollupConfig{
		Window:     config.GetTimeWindow(filter.From, filter.Until),
		Boundaries: config.GetRollupBoundaries(),
	}, err
}

func (h *Handler) handleGetRollupConfig(c echo.Context) error {
	rollupConfig, err := h.getRollupConfig(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, rollupConfig)
}

func (h *Handler) handlePostAggregates(c echo.Context) error {
	rollupConfig, err := h.getRollupConfig(c)
	if err != nil {
		return err
	}
	importOptions, err := parseImportOptions(c)
	if err != nil {
		return err
	}
	resync := &store.ResyncOptions{Table: c.QueryParam("table"), Window: rollupConfig.Window}
	if resync.Table == "" || json.Unmarshal([]byte(c.QueryParam("cuts")), &resync.Boundaries) != nil {
		return usererror.Newf(
			"give the table's name as table, and as cuts those of /api/v1/sums/terms that the sums were made with",
		)
	}
	importResult, err := h.Workspace.Importer.ReplaceAggregates(
		c.Request().Context(),
		c.Request().Body,
		resync,
		importOptions,
	)
	if err := cmp.Or(middleware.GetBodyError(c), err); err != nil {
		return err
	}
	var response ImportResponse
	response.AddResult(importResult)
	return c.JSON(http.StatusOK, response)
}

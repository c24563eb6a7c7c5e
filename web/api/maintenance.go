package api

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/web/download"
)

const TarMediaType = "application/x-tar"

func (h *Handler) handleGetBackup(c echo.Context) error {
	h.auditDownload(c, "Asked for a backup")
	download.SetAttachmentHeaders(c, "tokenmargin-backup.tar", TarMediaType)
	return h.Workspace.Store.WriteBackup(c.Request().Context(), c.Response())
}

// handlePostVerification responds with 200 even if files are corrupt; the body lists them.
func (h *Handler) handlePostVerification(c echo.Context) error {
	verificationResult, err := h.Workspace.Store.VerifyFiles(
		c.Request().Context(),
		h.Workspace.Ledger.GetConfig().GetRollupBoundaries(),
	)
	if err != nil {
		return err
	}
	verificationResult.RebuiltFiles = append([]string{}, verificationResult.RebuiltFiles...)
	verificationResult.DamageMessages = append([]string{}, verificationResult.DamageMessages...)
	return c.JSON(http.StatusOK, verificationResult)
}

func (h *Handler) handlePostErasure(c echo.Context) error {
	erasureResult, err := h.Data.EraseCustomer(c)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, erasureResult)
}

func (h *Handler) handlePostDeletion(c echo.Context) error {
	parameters, err := c.FormParams()
	if err != nil {
		return err
	}
	deletionResult, err := h.Data.DeleteRequests(c, parameters)
	if err != nil {
		return err
	}
	return c.JSON(http.StatusOK, deletionResult)
}

package web

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/labstack/echo/v4"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/store"
	"tokenmargin/internal/store/disk"
	"tokenmargin/internal/usererror"
	"tokenmargin/web/api"
	"tokenmargin/web/middleware"
	"tokenmargin/web/page"
	"tokenmargin/web/route"
)

// statusCancelled is nginx's 499 Client Closed Request. A status must be written, because a client that only
// half-closed the connection would otherwise receive 200.
const statusCancelled = 499

// diskFullMessage contains no file path, because it is returned to every role.
const diskFullMessage = "The disk that holds the data directory is full, or its quota is used up. Free some space on it, then try again; no restart is needed."

const diskFullRetrySeconds = 30

// classifyClientError returns the HTTP status and messages for an error caused by the client, or status 0 for any
// other error.
func classifyClientError(c echo.Context, err error) (int, usererror.List) {
	err = cmp.Or(
		middleware.GetBodyError(c),
		err,
	) // Prefer the body error, which a parser may have reported as malformed input.
	if userErrors, ok := errors.AsType[usererror.List](err); ok {
		return http.StatusBadRequest, userErrors
	} else if httpError, ok := errors.AsType[*echo.HTTPError](err); ok {
		text, _ := httpError.Message.(string)
		return httpError.Code, usererror.List{text}
	} else if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return http.StatusRequestEntityTooLarge, usererror.List{
			"The request body is over the limit for this address; docs/api.md lists the limits.",
		}
	} else if rateLimitError, ok := errors.AsType[*auth.RateLimitError](err); ok {
		middleware.SetRetryAfter(c, rateLimitError.GetRetryAfterSeconds())
		return http.StatusTooManyRequests, usererror.List{rateLimitError.Error()}
	} else if errors.Is(err, context.Canceled) || c.Request().Context().Err() != nil {
		return statusCancelled, usererror.List{"The request was cancelled."}
	}
	return 0, nil
}

// errorHandler converts a handler's error to a JSON or HTML response.
type errorHandler struct {
	pages       *page.Renderer
	isInProcess bool
}

func (h *errorHandler) logFailure(c echo.Context, err error) {
	if !h.isInProcess { // An in-process caller prints the error itself.
		slog.Error("request failed", "method", c.Request().Method, "route", c.Path(), "error", err)
	}
}

// handleError is the Echo error handler. It returns client errors in the response and logs server errors.
func (h *errorHandler) handleError(err error, c echo.Context) {
	status, userErrors := classifyClientError(c, err)
	if store.IsDiskFull(err) {
		status = http.StatusServiceUnavailable
		userErrors = usererror.List{diskFullMessage}
		middleware.SetRetryAfter(c, diskFullRetrySeconds)
		if err != store.ErrDiskFull { //nolint:errorlint // Only the bare refusal has no cause to log, and it can be frequent.
			h.logFailure(c, err)
		}
	} else if status == 0 {
		status = http.StatusInternalServerError
		userErrors = usererror.List{"Something went wrong on the server. Its log has the cause."}
		_, isCorruption := errors.AsType[*disk.CorruptionError](err)
		principal := middleware.GetPrincipal(c)
		if principal.HasRole(auth.Admin) || isCorruption && principal.HasRole(auth.Viewer) {
			userErrors = usererror.List{err.Error()}
		}
		h.logFailure(c, err)
	}
	if c.Response().Committed {
		panic(http.ErrAbortHandler) // Abort the connection, so that a truncated download does not appear complete.
	}
	c.Response().Header().Del(echo.HeaderContentDisposition)
	c.Response().Header().Del(echo.HeaderContentType)
	if route.IsAPIPath(c.Request().URL.Path) {
		_ = c.JSON(status, api.ErrorResponse{Error: userErrors.Error(), Messages: userErrors})
	} else if h.pages.RenderError(c, status, userErrors) != nil && !c.Response().Committed {
		_ = c.String(status, userErrors.Error()) // Templates fail to render once the request context is cancelled.
	}
}

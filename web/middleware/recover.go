package middleware

import (
	"log/slog"

	"github.com/labstack/echo/v4"
	echomiddleware "github.com/labstack/echo/v4/middleware"
)

// NewRecoverMiddleware logs a handler's panic with its stack trace and converts it to an error.
func NewRecoverMiddleware() echo.MiddlewareFunc {
	return echomiddleware.RecoverWithConfig(echomiddleware.RecoverConfig{
		DisableStackAll: true,
		StackSize:       16 << 10,
		LogErrorFunc: func(_ echo.Context, err error, stack []byte) error {
			slog.Error("panic", "error", err, "stack", string(stack))
			return err
		},
	})
}

package manifest

import (
	"errors"
	"strings"
	"syscall"

	"github.com/duckdb/duckdb-go/v2"

	"tokenmargin/internal/store/disk"
)

// IsDiskFull reports whether the operating system or DuckDB returned err for a full disk or an exhausted quota.
func IsDiskFull(err error) bool {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, disk.ErrCrossDevice) {
		return true
	}
	engineError, found := errors.AsType[*duckdb.Error](err)
	if !found {
		return false
	}
	// DuckDB exposes only the errno message.
	message := strings.ToLower(engineError.Msg)
	return strings.Contains(message, "no space left on device") || strings.Contains(message, "quota exceeded")
}

// IsCheckpointFailure reports whether err occurred after DuckDB made the commit durable.
func IsCheckpointFailure(err error) bool {
	engineError, found := errors.AsType[*duckdb.Error](err)
	return found && strings.Contains(engineError.Msg, "COMMIT succeeded and is durable")
}

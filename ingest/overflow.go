package ingest

import (
	"errors"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// catchOverflow runs read and converts an overflow of money arithmetic to a user error. Every goroutine that parses
// input or calls a sink runs inside it.
func catchOverflow(read func() error) error {
	err := money.CatchOverflow(read)
	if errors.Is(err, money.ErrRange) {
		return usererror.Newf(
			"a total computed from the input's amounts overflows the limit of 1.7e20: " +
				"check the units of its amounts and percentages",
		)
	}
	return err
}

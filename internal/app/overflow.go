package app

import (
	jsonv1 "encoding/json"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io"

	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// The user errors that replace money.ErrRange. The ledger reports an overflow in a snapshot read itself.
var (
	errEditOverflow = usererror.Newf(
		"an amount, a sum of amounts or its currency conversion is too large, so nothing was stored; " +
			"correct the amount or the exchange rate that is in the wrong unit",
	)
	errUndoOverflow = usererror.Newf(
		"with the values from before this import, a sum of amounts or its currency conversion is too large, " +
			"so nothing was undone; undo the later imports first, or import the right values instead",
	)
	errStoredConfigOverflow = usererror.Newf(
		"a stored amount, a sum of amounts or its currency conversion is too large to load; " +
			"restore a backup from before the import of invoices, bills or rates that has an amount in the wrong unit",
	)
	errCostOverflow = usererror.Newf(
		"the cost of these requests exceeds the limit of 1.7 × 10²⁰; " +
			"correct the price, or undo the import, that has an amount in the wrong unit",
	)
	errAlertOverflow = usererror.Newf(
		"the figure of an alert exceeds the limit of 10¹⁵, so no alert was updated; " +
			"correct the price, or undo the import, that has an amount in the wrong unit",
	)
)

// catchOverflow returns the error of compute, or overflowErr if its arithmetic overflowed on the calling goroutine.
func catchOverflow(overflowErr error, compute func() error) error {
	return describeOverflow(money.CatchOverflow(compute), overflowErr)
}

// describeOverflow returns overflowErr if err is money.ErrRange, and err otherwise.
func describeOverflow(err, overflowErr error) error {
	if errors.Is(err, money.ErrRange) && !usererror.IsUserError(err) {
		return overflowErr
	}
	return err
}

// storableOptions omit the same fields as the store's encoding, and reject an amount that money.Parse would reject.
var storableOptions = json.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	json.WithMarshalers(json.MarshalToFunc(func(encoder *jsontext.Encoder, amount money.Amount) error {
		text := amount.String()
		if _, err := money.Parse(text); err != nil {
			return err
		}
		return encoder.WriteToken(jsontext.String(text))
	})),
)

// encodeStorable writes value as deterministic JSON. It returns money.ErrRange if the store could write value but not
// read it back: a computed amount can exceed the limit for parsed amounts.
func encodeStorable(out io.Writer, value any) error {
	return json.MarshalWrite(out, value, storableOptions)
}

package value

import (
	"sync/atomic"
	"time"
)

// TriState is a Boolean format setting that may be unknown.
type TriState uint32

// The states of an Inference. conflicting is Yes|No, which occurs only if a file mixes formats.
const (
	Unknown TriState = iota
	Yes
	No
	conflicting
)

// Inference infers a Boolean format setting from a file's values: one value may be ambiguous and another may resolve
// it. It is safe for concurrent use.
type Inference struct {
	override TriState
	evidence atomic.Uint32
	isInUse  atomic.Bool
}

// SetOverride sets a user-specified state, which takes precedence over evidence.
func (i *Inference) SetOverride(state TriState) { i.override = state }

// GetOverride returns the state set by SetOverride, or Unknown.
func (i *Inference) GetOverride() TriState { return i.override }

// AddEvidence records that a value unambiguously implies state.
func (i *Inference) AddEvidence(state TriState) {
	if i.override == Unknown && i.evidence.Load()&uint32(state) == 0 {
		i.evidence.Or(uint32(state))
	}
}

// MarkInUse records that a result depends on the inference, so that evidence for both states is a conflict.
// ResolveState calls it.
func (i *Inference) MarkInUse() {
	if !i.isInUse.Load() {
		i.isInUse.Store(true)
	}
}

// GetEvidence returns a bit set that changes whenever new evidence is added.
func (i *Inference) GetEvidence() uint32 { return i.evidence.Load() }

// ResolveState returns the state to apply to an ambiguous value: the override, else the inferred state, else Unknown.
func (i *Inference) ResolveState() TriState {
	if i.override != Unknown {
		return i.override
	}
	state := TriState(i.evidence.Load())
	if state == conflicting {
		return Unknown
	}
	if state != Unknown {
		i.MarkInUse()
	}
	return state
}

// HasConflict reports whether the inference is in use and has evidence for both states.
func (i *Inference) HasConflict() bool {
	return i.isInUse.Load() && TriState(i.evidence.Load()) == conflicting
}

// AmbiguityError is the error for a value whose format the file has not determined yet. Its message names the flag
// that resolves it.
type AmbiguityError string

func (a AmbiguityError) Error() string { return string(a) }

// Locale describes the number and time formats of one file.
type Locale struct {
	DayFirst     Inference
	DecimalComma Inference
	// UsesSemicolons is true for semicolon-separated CSV, in which the point in 1.234 may be a thousands separator.
	UsesSemicolons bool
	// Uses1904Epoch is true for a workbook that uses the 1904 date system.
	Uses1904Epoch bool
	// Location is the time zone of timestamps that specify none.
	Location *time.Location

	isInferenceFinished atomic.Bool
	hasFractionalDays   atomic.Bool
}

// FinishInference signals that no more evidence will be added, so ambiguous values use their conventional
// interpretation if they have one.
func (l *Locale) FinishInference() { l.isInferenceFinished.Store(true) }

// IsInferenceFinished reports whether FinishInference was called.
func (l *Locale) IsInferenceFinished() bool { return l.isInferenceFinished.Load() }

// HasFractionalDays reports whether any spreadsheet serial date had a fractional part (a time of day).
func (l *Locale) HasFractionalDays() bool { return l.hasFractionalDays.Load() }

// CheckConsistency returns an error if the file mixes date orders or decimal marks.
func (l *Locale) CheckConsistency() error {
	switch {
	case l.DayFirst.HasConflict():
		return AmbiguityError(
			"some dates have the day first and others the month: correct them, or give --date-order dmy or mdy",
		)
	case l.DecimalComma.HasConflict():
		return AmbiguityError(
			"some numbers have a decimal point and others a decimal comma: correct them, or give --decimal point or comma",
		)
	}
	return nil
}

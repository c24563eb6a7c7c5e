package report

import (
	"encoding/json"
	"math"
	"strconv"

	"tokenmargin/internal/money"
)

// OptionalCount is a count that may be unknown. An unknown count is negative, and null in JSON.
type OptionalCount int

// NewOptionalCount returns count, or an unknown count if count is 0 and isSearchable is false.
func NewOptionalCount(isSearchable bool, count int) OptionalCount {
	if count == 0 && !isSearchable {
		return -1
	}
	return OptionalCount(count)
}

// FormatText formats the count for display.
func (c OptionalCount) FormatText() string {
	if c < 0 {
		return UnknownPlaceholder
	}
	return FormatCount(int(c))
}

// MarshalJSON implements json.Marshaler.
func (c OptionalCount) MarshalJSON() ([]byte, error) {
	if c < 0 {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(c), 10), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *OptionalCount) UnmarshalJSON(data []byte) error {
	*c = -1
	return json.Unmarshal(data, (*int)(c))
}

// Share is a fraction such as 0.72. NaN means undefined, and is null in JSON.
type Share float64

// UndefinedShare is the result of a division by zero.
var UndefinedShare = Share(math.NaN())

// ComputeShare returns numerator / denominator, or UndefinedShare if denominator is 0.
func ComputeShare(numerator, denominator money.Amount) Share {
	if denominator.IsZero() {
		return UndefinedShare
	}
	return Share(numerator.ToFloat64() / denominator.ToFloat64())
}

// ComputeCountShare returns numerator / denominator, or UndefinedShare if denominator is 0.
func ComputeCountShare[N int | int64](numerator, denominator N) Share {
	if denominator == 0 {
		return UndefinedShare
	}
	return Share(float64(numerator) / float64(denominator))
}

// IsDefined reports whether the share is not NaN.
func (s Share) IsDefined() bool { return !math.IsNaN(float64(s)) }

// MarshalJSON implements json.Marshaler.
func (s Share) MarshalJSON() ([]byte, error) { return marshalFloat(float64(s)), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Share) UnmarshalJSON(data []byte) error {
	*s = UndefinedShare
	return json.Unmarshal(data, (*float64)(s))
}

// Number is a numeric value that is neither money nor a share. NaN means undefined.
type Number float64

// MarshalJSON implements json.Marshaler.
func (n Number) MarshalJSON() ([]byte, error) { return marshalFloat(float64(n)), nil }

func marshalFloat(value float64) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return []byte("null")
	}
	return []byte(formatRawFloat(value))
}

// formatRawFloat formats value with 14 significant digits, which removes floating-point rounding noise.
func formatRawFloat(value float64) string {
	value, _ = strconv.ParseFloat(strconv.FormatFloat(value, 'e', 13, 64), 64)
	return strconv.FormatFloat(value+0, 'f', -1, 64)
}

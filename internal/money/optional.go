package money

// Optional is an amount that may be unknown. Its arithmetic returns an unknown result for an unknown operand. An
// unknown amount is null in JSON.
type Optional struct {
	// Amount is 0 unless Known is true.
	Amount Amount
	Known  bool
}

// NewOptional returns a known amount.
func NewOptional(amount Amount) Optional { return Optional{Amount: amount, Known: true} }

// NewOptionalIf returns a known amount if isKnown is true, and an unknown amount otherwise.
func NewOptionalIf(isKnown bool, amount Amount) Optional {
	if !isKnown {
		return Optional{}
	}
	return Optional{Amount: amount, Known: true}
}

// DivideOptional divides an amount by divisor. The result is unknown if divisor is 0.
func DivideOptional(amount Amount, divisor int64) Optional {
	if divisor == 0 {
		return Optional{}
	}
	return NewOptional(amount.MulRatio(1, divisor))
}

// Add returns o + other.
func (o Optional) Add(other Optional) Optional {
	return NewOptionalIf(o.Known && other.Known, o.Amount.Add(other.Amount))
}

// Sub returns o - other.
func (o Optional) Sub(other Optional) Optional {
	return NewOptionalIf(o.Known && other.Known, o.Amount.Sub(other.Amount))
}

// MarshalJSON implements json.Marshaler.
func (o Optional) MarshalJSON() ([]byte, error) {
	if !o.Known {
		return []byte("null"), nil
	}
	return []byte(`"` + o.Amount.String() + `"`), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (o *Optional) UnmarshalJSON(data []byte) error {
	o.Known = string(data) != "null"
	return o.Amount.UnmarshalJSON(data)
}

package pricing

import "tokenmargin/internal/money"

// Usage is the usage of one period. The types below derive assumed usage from logged usage, so that scenarios and
// forecasts are billed by the same code as the ledger.
type Usage interface {
	// MeasureUsage is never called with MeterCredits. It returns MeterCost in the reporting currency.
	MeasureUsage(meter Meter, models ModelSelector) money.Amount
}

// ScaledUsage is Base × Numerator ÷ Denominator. Denominator must not be 0.
type ScaledUsage struct {
	Base                   Usage
	Numerator, Denominator money.Amount
	// IsCostOnly leaves every meter except MeterCost unscaled.
	IsCostOnly bool
}

// MeasureUsage implements Usage.
func (u *ScaledUsage) MeasureUsage(meter Meter, models ModelSelector) money.Amount {
	quantity := u.Base.MeasureUsage(meter, models)
	switch {
	case u.IsCostOnly && meter != MeterCost:
		return quantity
	case u.Denominator == money.One: // Mul gives the same result as MulDiv without allocating.
		return quantity.Mul(u.Numerator)
	}
	return quantity.MulDiv(u.Numerator, u.Denominator)
}

// UsageTerm is Base with the weight Numerator ÷ Denominator.
type UsageTerm struct {
	Base                   Usage
	Numerator, Denominator int64
}

// UsageSum is a weighted sum of usage.
type UsageSum []UsageTerm

// MeasureUsage implements Usage.
func (s UsageSum) MeasureUsage(meter Meter, models ModelSelector) (quantity money.Amount) {
	for _, term := range s {
		quantity = quantity.Add(term.Base.MeasureUsage(meter, models).MulRatio(term.Numerator, term.Denominator))
	}
	return quantity
}

// LimitedUsage applies a limit pro rata: the share Remaining ÷ Requested of Base is served unchanged, and the rest is
// blocked or downshifted.
type LimitedUsage struct {
	Base Usage
	// Downshifted is all of Base as served above the limit, or nil if the limit blocks.
	Downshifted Usage
	// Remaining and Requested are quantities of the limit's meter. Requested must exceed Remaining.
	Remaining, Requested money.Amount
}

// MeasureUsage implements Usage.
func (u *LimitedUsage) MeasureUsage(meter Meter, models ModelSelector) money.Amount {
	var downshifted money.Amount
	if u.Downshifted != nil {
		downshifted = u.Downshifted.MeasureUsage(meter, models)
	}
	difference := u.Base.MeasureUsage(meter, models).Sub(downshifted)
	return downshifted.Add(difference.MulDiv(u.Remaining, u.Requested))
}

package money

// RevenueParts is a set of flags that describe the parts of a Revenue.
type RevenueParts uint8

// A part that has no flag earns nothing, such as usage outside any plan.
const (
	// RevenueKnown marks a part that plan terms or an invoice determine.
	RevenueKnown RevenueParts = 1 << iota
	// RevenueUnknown marks a part that has neither plan terms nor an invoice. It adds nothing to the amount.
	RevenueUnknown
	// RevenueUnconverted marks an invoice that lacks its exchange rate.
	RevenueUnconverted
	// RevenueUnpriced marks a charge on the cost of requests that have no price.
	RevenueUnpriced
)

// Revenue is a sum of revenue, parts of which may be unknown. The zero value is a known revenue of 0.
type Revenue struct {
	// Amount is the sum of the known parts.
	Amount Amount
	Parts  RevenueParts
}

// Add returns r + other.
func (r Revenue) Add(other Revenue) Revenue {
	return Revenue{Amount: r.Amount.Add(other.Amount), Parts: r.Parts | other.Parts}
}

// Has reports whether the revenue has a part with any of the given flags.
func (r Revenue) Has(parts RevenueParts) bool { return r.Parts&parts != 0 }

// IsReportable returns false if all parts are unknown, or if an invoice lacks an exchange rate, which would make the
// amount incorrect. Partly known revenue is reported, with a notice about the excluded part.
func (r Revenue) IsReportable() bool {
	return !r.Has(RevenueUnconverted) && (r.Has(RevenueKnown) || !r.Has(RevenueUnknown))
}

// ToOptional returns Amount, or an unknown amount if the revenue is not reportable. cost is that of the same requests:
// a markup that is 0 because cost is unknown is unknown too.
func (r Revenue) ToOptional(cost Cost) Optional {
	isUnpricedMarkup := r.Has(RevenueUnpriced) && r.Amount.IsZero() && !cost.IsKnown()
	return NewOptionalIf(r.IsReportable() && !isUnpricedMarkup, r.Amount)
}

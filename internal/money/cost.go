package money

// Cost is the cost of a set of requests, some of which may have no price. The zero value is a known cost of 0.
//
// In JSON it is the amount Priced. Reports give the number of unpriced requests in a field of its own.
type Cost struct {
	// Priced is the cost of the requests that have a price.
	Priced Amount
	// UnpricedCount is the number of requests that have none.
	UnpricedCount int64
}

// Add returns the cost of both sets of requests.
func (c Cost) Add(other Cost) Cost {
	return Cost{Priced: c.Priced.Add(other.Priced), UnpricedCount: c.UnpricedCount + other.UnpricedCount}
}

// Sub returns the cost without that of subset.
func (c Cost) Sub(subset Cost) Cost {
	return Cost{Priced: c.Priced.Sub(subset.Priced), UnpricedCount: max(0, c.UnpricedCount-subset.UnpricedCount)}
}

// IsKnown returns false if Priced is 0 only because prices are missing. A partly priced cost is known, so that one
// unpriced request does not hide a total; reports add a notice with UnpricedCount.
func (c Cost) IsKnown() bool { return c.UnpricedCount == 0 || !c.Priced.IsZero() }

// ToOptional returns Priced, or an unknown amount if the cost is unknown.
func (c Cost) ToOptional() Optional { return c.Derive(c.Priced) }

// Derive wraps an amount that was computed from the cost, and is unknown if the cost is.
func (c Cost) Derive(amount Amount) Optional { return NewOptionalIf(c.IsKnown(), amount) }

// DeriveTotal wraps a sum of the cost and other costs. It is unknown only if the cost is unknown and total is 0, so
// that rows still sum to their total.
func (c Cost) DeriveTotal(total Amount) Optional {
	return NewOptionalIf(c.IsKnown() || !total.IsZero(), total)
}

// MarshalText implements encoding.TextMarshaler.
func (c Cost) MarshalText() ([]byte, error) { return c.Priced.MarshalText() }

// UnmarshalJSON implements json.Unmarshaler.
func (c *Cost) UnmarshalJSON(data []byte) error { return c.Priced.UnmarshalJSON(data) }

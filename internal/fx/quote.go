package fx

import (
	"sort"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// MaxRateAgeDays is the age after which a rate is stale. Monthly rates never reach it.
const MaxRateAgeDays = 35

// Ratio is an exchange rate as a fraction, so that inverse and cross rates are not rounded before use.
type Ratio struct{ numerator, denominator money.Amount }

// ConvertAmount multiplies an amount by the ratio.
func (r Ratio) ConvertAmount(amount money.Amount) money.Amount {
	switch money.One {
	case r.denominator:
		return amount.Mul(r.numerator)
	case r.numerator:
		return amount.Div(r.denominator)
	}
	return amount.MulDiv(r.numerator, r.denominator)
}

// GetInverse returns the reciprocal ratio.
func (r Ratio) GetInverse() Ratio { return Ratio{numerator: r.denominator, denominator: r.numerator} }

// ToFloat returns the ratio as an approximate float64.
func (r Ratio) ToFloat() float64 { return r.numerator.ToFloat64() / r.denominator.ToFloat64() }

// RoundForDisplay returns the rate rounded to 6 decimals, or to 10 if it is below 0.1.
func (r Ratio) RoundForDisplay() money.Amount {
	if r.numerator.Less(r.denominator.MulRatio(1, 10)) {
		return r.ConvertAmount(money.One).Round(10)
	}
	return r.ConvertAmount(money.One).Round(6)
}

// Quote is the exchange rate in effect from EffectiveFrom.
type Quote struct {
	Ratio
	EffectiveFrom calendar.Day
	// RateDay is the date of the rate, or of the older leg of a cross rate.
	RateDay calendar.Day
	// IntermediateCurrency is the common currency of a cross rate.
	IntermediateCurrency money.Currency
}

// IsStale reports whether the rate is older than MaxRateAgeDays on day.
func (q Quote) IsStale(day calendar.Day) bool { return day-q.RateDay > MaxRateAgeDays }

// QuoteHistory holds the quotes of one currency pair, sorted by EffectiveFrom.
type QuoteHistory []Quote

// FindQuote returns the quote in effect on day, or false if the history starts later.
func (h QuoteHistory) FindQuote(day calendar.Day) (Quote, bool) {
	i := sort.Search(len(h), func(i int) bool { return h[i].EffectiveFrom > day }) - 1
	if i < 0 {
		return Quote{}, false
	}
	return h[i], true
}

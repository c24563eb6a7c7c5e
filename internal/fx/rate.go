package fx

import (
	"cmp"
	"fmt"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Rate is the value of one unit of From in To, effective from Day until the pair's next rate.
type Rate struct {
	Day  calendar.Day   `json:"date"`
	From money.Currency `json:"from"`
	To   money.Currency `json:"to"`
	Rate money.Amount   `json:"rate"`
}

// MaxRate bounds a rate and its inverse, so that converted amounts stay within money's range.
const MaxRate = 10_000_000

// IsRateInRange reports whether rate and its inverse are both at most MaxRate.
func IsRateInRange(rate float64) bool { return rate >= 1.0/MaxRate && rate <= MaxRate }

// RateKey identifies an unordered currency pair on one day.
type RateKey struct {
	lowerCurrency, higherCurrency money.Currency
	day                           calendar.Day
}

// GetKey returns the rate's currency pair and day.
func (r Rate) GetKey() RateKey {
	return RateKey{lowerCurrency: min(r.From, r.To), higherCurrency: max(r.From, r.To), day: r.Day}
}

// ConflictsWith reports whether two rates with the same RateKey are inconsistent. Rates in opposite directions may
// differ by 2%, to allow for rounding and bid-ask spread.
func (r Rate) ConflictsWith(other Rate) bool {
	if r.From == other.From {
		return r.Rate != other.Rate
	}
	product := r.Rate.ToFloat64() * other.Rate.ToFloat64()
	return product < 0.98 || product > 1.02
}

func (r Rate) String() string { return fmt.Sprintf("1 %s = %s %s", r.From, r.Rate, r.To) }

// MergeRates returns storedRates overridden by newRates, sorted by day. It also counts the new rates that equal a
// stored rate and those that replace one.
func MergeRates(storedRates, newRates []Rate) (mergedRates []Rate, unchangedCount, replacedCount int) {
	newKeys := map[RateKey]bool{}
	existingRates := map[Rate]bool{}
	replacedKeys := map[RateKey]bool{}
	for _, rate := range newRates {
		newKeys[rate.GetKey()] = true
	}
	for _, rate := range storedRates {
		if newKeys[rate.GetKey()] {
			existingRates[rate] = true
			replacedKeys[rate.GetKey()] = true
		} else {
			mergedRates = append(mergedRates, rate)
		}
	}
	for _, rate := range newRates {
		if existingRates[rate] {
			unchangedCount++
		} else if replacedKeys[rate.GetKey()] {
			replacedCount++
		}
	}
	mergedRates = append(mergedRates, newRates...)
	slices.SortFunc(mergedRates, func(a, b Rate) int {
		return cmp.Or(cmp.Compare(a.Day, b.Day), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To))
	})
	return mergedRates, unchangedCount, replacedCount
}

// MissingRate identifies a required exchange rate that the table does not have.
type MissingRate struct {
	From, To money.Currency
	Day      calendar.Day
}

func (m MissingRate) String() string {
	return fmt.Sprintf("%s to %s on or before %s", m.From, m.To, m.Day)
}

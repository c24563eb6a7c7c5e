package config

import (
	"cmp"
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// ClosedMonth holds a month's ledger entries as of its close. After unmarshalling from JSON, call DecodeEntries before
// use.
type ClosedMonth struct {
	Month     calendar.Month `json:"month"`
	ClosedAt  time.Time      `json:"at"`
	ClosedBy  string         `json:"by,omitempty"`
	Currency  money.Currency `json:"currency"`
	IsPartial bool           `json:"partial,omitempty"`
	// EncodedEntries is a closedMonthData encoded with gob and compressed with zstd.
	EncodedEntries []byte `json:"slices"`

	Intervals        []pricing.SubscriptionInterval
	EntriesByAccount map[string][]ClosedEntry
}

// GetReportableClosedMonth returns the closed month, or nil if the month is open or was closed in a currency other
// than the current reporting currency.
func (c *Config) GetReportableClosedMonth(month calendar.Month) *ClosedMonth {
	if closedMonth := c.FindClosedMonth(month); closedMonth != nil && closedMonth.Currency == c.Currency {
		return closedMonth
	}
	return nil
}

// FindClosedMonth returns the closed month, or nil if the month is open.
func (s *Source) FindClosedMonth(month calendar.Month) *ClosedMonth {
	i, found := slices.BinarySearchFunc(
		s.ClosedMonths,
		month,
		func(closedMonth *ClosedMonth, month calendar.Month) int { return cmp.Compare(closedMonth.Month, month) },
	)
	if found {
		return s.ClosedMonths[i]
	}
	return nil
}

// ListPlanNames returns the plan names of all entries. The result may contain duplicates.
func (c *ClosedMonth) ListPlanNames() (names []string) {
	for _, interval := range c.Intervals {
		names = append(names, interval.Plan.GetName())
	}
	return names
}

// HasAccount reports whether the month has entries for the account with the given key.
func (c *ClosedMonth) HasAccount(key string) bool { return c.EntriesByAccount[key] != nil }

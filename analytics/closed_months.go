package analytics

import (
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
)

// GetEntries returns account.Entries, or account.RestatedEntries if Filter.IsRestated is set.
func (s *Scope) GetEntries(account *ledger.Account) []ledger.Entry {
	if s.IsRestated {
		return account.RestatedEntries
	}
	return account.Entries
}

// IsReportedPartial reports whether the month is partial. For a closed month it returns the value stored at closing,
// unless Filter.IsRestated is set.
func (s *Scope) IsReportedPartial(month calendar.Month) bool {
	if closedMonth := s.Config.GetReportableClosedMonth(month); closedMonth != nil && !s.IsRestated {
		return closedMonth.IsPartial
	}
	return s.IsPartialMonth(month)
}

// ListReportedMonths returns the months with usage and, unless Filter.IsRestated is set, the closed months whose usage
// has since been removed.
func (s *Scope) ListReportedMonths() []calendar.Month {
	months := slices.Clone(s.ListMonths())
	for _, closedMonth := range s.Config.ClosedMonths {
		i, exists := slices.BinarySearch(months, closedMonth.Month)
		if !exists && !s.IsRestated &&
			s.Config.GetReportableClosedMonth(closedMonth.Month) != nil {
			months = slices.Insert(months, i, closedMonth.Month)
		}
	}
	return months
}

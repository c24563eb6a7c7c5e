package ledger

import (
	"maps"
	"slices"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
)

// listClosedAccountKeys returns the sorted keys of the accounts that have entries in any closed month.
func (s *Snapshot) listClosedAccountKeys() []string {
	keys := map[string]bool{}
	for _, closedMonth := range s.Config.ClosedMonths {
		for key := range closedMonth.EntriesByAccount {
			keys[key] = true
		}
	}
	return slices.Sorted(maps.Keys(keys))
}

// applyClosedMonths sets account.Entries from the closed months. account.RestatedEntries must be up to date.
func (s *Snapshot) applyClosedMonths(account *Account) {
	var reportedEntries []Entry
	remainingEntries := account.RestatedEntries
	isRestated := false
	for _, closedMonth := range s.Config.ClosedMonths {
		storedEntries := closedMonth.EntriesByAccount[account.GetKey()]
		earlierEntries, currentEntries, laterEntries := splitByMonth(remainingEntries, closedMonth.Month)
		if closedMonth.Currency != s.Config.Currency || areEntriesEqual(closedMonth, storedEntries, currentEntries) {
			continue
		}
		reportedEntries = append(reportedEntries, earlierEntries...)
		remainingEntries = laterEntries
		isRestated = true
		for i := range storedEntries {
			entry := decodeClosedEntry(closedMonth, &storedEntries[i])
			entry.AccountNumber = account.getNumber()
			reportedEntries = append(reportedEntries, entry)
		}
	}
	account.IsRestated = isRestated
	account.Entries = account.RestatedEntries
	if isRestated {
		account.Entries = slices.Concat(reportedEntries, remainingEntries)
	}
}

// splitByMonth splits entries, which are sorted by month, into those before, in and after the month.
func splitByMonth(entries []Entry, month calendar.Month) (earlierEntries, monthEntries, laterEntries []Entry) {
	start := 0
	for start < len(entries) && entries[start].Month < month {
		start++
	}
	end := start
	for end < len(entries) && entries[end].Month == month {
		end++
	}
	return entries[:start], entries[start:end], entries[end:]
}

func areEntriesEqual(closedMonth *config.ClosedMonth, storedEntries []config.ClosedEntry, currentEntries []Entry) bool {
	if len(storedEntries) != len(currentEntries) {
		return false
	}
	for i := range storedEntries {
		stored := &storedEntries[i]
		current := &currentEntries[i]
		figures := encodeFigures(current)
		figures.Span = stored.Span
		figures.Invoiced = stored.Invoiced
		figures.Fees = stored.Fees
		plan := closedMonth.Intervals[stored.Span].Plan[0]
		isSamePlan := plan.Name == current.Plan.Name && plan.IsDefined() == current.Plan.IsDefined() &&
			plan.IsRevenueKnown() == current.Plan.IsRevenueKnown()
		if figures != *stored || !isSamePlan || !areInvoicesEqual(stored.Invoiced, current.Invoiced) {
			return false
		}
	}
	return true
}

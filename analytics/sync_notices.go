package analytics

import (
	"fmt"
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store"
)

// syncedDayRange is a range of consecutive days of aggregate records synced from one table.
type syncedDayRange struct {
	table             string
	firstDay, lastDay calendar.Day
}

// findSyncedRanges merges the synced periods that overlap the scope and satisfy isMatch.
func (s *Scope) findSyncedRanges(isMatch func(store.SyncedPeriod) bool) (dayRanges []syncedDayRange) {
	for _, syncedPeriod := range s.Store.ListSyncedPeriods(s.Config.TimeZone) {
		firstDay := syncedPeriod.FirstDay
		lastDay := syncedPeriod.LastDay
		if lastDay < s.From || firstDay >= s.Until || !isMatch(syncedPeriod) {
			continue
		}
		i := slices.IndexFunc(dayRanges, func(dayRange syncedDayRange) bool {
			return dayRange.table == syncedPeriod.Table && firstDay <= dayRange.lastDay+1
		})
		if i >= 0 {
			dayRanges[i].lastDay = max(dayRanges[i].lastDay, lastDay)
		} else {
			dayRanges = append(dayRanges, syncedDayRange{
				table:    syncedPeriod.Table,
				firstDay: firstDay,
				lastDay:  lastDay,
			})
		}
	}
	return dayRanges
}

// BuildAggregateOnlyNotices returns notices for the days that have only aggregate records, for reports that require
// individual requests.
func (s *Scope) BuildAggregateOnlyNotices() (notices []report.Notice) {
	for _, dayRange := range s.findSyncedRanges(func(store.SyncedPeriod) bool { return true }) {
		notices = append(notices, report.Notice{Code: "only_sums", Link: "/import", Text: fmt.Sprintf(
			"This needs single requests, and %s to %s are daily sums of %s. To study them, import a few days of its requests into another data directory.",
			dayRange.firstDay,
			dayRange.lastDay,
			dayRange.table,
		)})
	}
	return notices
}

// buildResyncNotices returns notices for synced aggregates that are too coarse for the current prices or time zone, or
// that may duplicate live requests.
func (s *Scope) buildResyncNotices() (notices []report.Notice) {
	for _, dayRange := range s.findSyncedRanges(s.hasMissingRollupBoundary) {
		notices = append(notices, report.Notice{Code: "sync_again", Link: "/settings/health", Text: fmt.Sprintf(
			"Costs are not exact: a price or the time zone now needs a split that the sums lack. Run `tokenmargin sync trino %s --from %s --to %s` again.",
			dayRange.table,
			dayRange.firstDay,
			dayRange.lastDay,
		)})
	}
	for _, dayRange := range s.findSyncedRanges(func(syncedPeriod store.SyncedPeriod) bool { return syncedPeriod.Live }) {
		notices = append(notices, report.Notice{Code: "sums_and_requests", Link: "/settings/health", Text: fmt.Sprintf(
			"Costs may count twice: the API has received requests between %s and %s, which are daily sums of %s. "+
				"Sync those days again with --overlap both, and with a --where that leaves out any traffic that is also sent live.", dayRange.firstDay, dayRange.lastDay, dayRange.table)})
	}
	if s.Config.PlanSet.NeedsConversationTaskCounts() && len(s.BuildAggregateOnlyNotices()) > 0 {
		notices = append(notices, report.Notice{
			Code: "only_sums",
			Link: "/settings/plans",
			Text: "A plan charges for conversations or tasks, which daily sums do not count. Its modelled revenue lacks those charges on synced days; import invoices instead.",
		})
	}
	return notices
}

// hasMissingRollupBoundary reports whether the synced period has a different time zone, or an aggregate record that
// spans two rates.
func (s *Scope) hasMissingRollupBoundary(syncedPeriod store.SyncedPeriod) bool {
	storedBoundaries := &syncedPeriod.Boundaries
	currentBoundaries := s.Config.GetRollupBoundaries()
	if storedBoundaries.TimeZone != currentBoundaries.TimeZone {
		return true
	} else if storedBoundaries.IncludesBoundaries(&currentBoundaries) {
		return false
	}
	for _, planTotals := range s.UsageByPlan {
		if slices.ContainsFunc(
			planTotals.Daily.SelectRange(syncedPeriod.FirstDay, syncedPeriod.LastDay+1),
			func(dailyUsage ledger.DailyUsage) bool {
				return s.Dimensions[dailyUsage.DimensionsIndex].SpansRateBoundary(
					s.Config.Catalog,
					dailyUsage.Day,
					storedBoundaries,
					&currentBoundaries,
				)
			},
		) {
			return true
		}
	}
	return false
}

package cost

import (
	"fmt"
	"strings"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store"
)

// ShouldShowOverlap returns false if the matches between two sources are attributed to chance, with no duplicates and
// no explicit rule.
func ShouldShowOverlap(overlap *store.SourceOverlap) bool {
	return overlap.IsSameTraffic || overlap.DuplicateCount > 0 || overlap.Rule != store.CountByEvidence
}

// FormatSourceNames returns the display names of the two sources.
func FormatSourceNames(overlap *store.SourceOverlap) string {
	return store.FormatSourceName(overlap.Sources[0]) + " and " + store.FormatSourceName(overlap.Sources[1])
}

// DescribeSourceOverlap describes the evidence that two sources log the same calls, and how the matches are counted.
func DescribeSourceOverlap(overlap *store.SourceOverlap) string {
	if overlap.IsPermanent {
		return "An earlier version counted these once and kept no copy of the second record. If they were different calls, import that source's log."
	}
	evidence := fmt.Sprintf(
		"In the latest sample, %s of %s match in model, token counts and customer within 2 minutes; chance explains about %s.",
		report.FormatCount(overlap.MatchCount),
		report.FormatPlural(overlap.CallCount, "call"),
		report.FormatCount(overlap.ChanceCount),
	)
	switch overlap.Rule {
	case store.CountBoth:
		return evidence + " Both records count, as an admin chose."
	case store.CountFirst:
		return evidence + " Each match counts once, as " + store.FormatSourceName(overlap.Sources[0]) + " logged it."
	case store.CountSecond:
		return evidence + " Each match counts once, as " + store.FormatSourceName(overlap.Sources[1]) + " logged it."
	}
	if !overlap.IsSameTraffic {
		return evidence + " Earlier matches count once, and new ones twice."
	}
	return evidence + " Each match counts once. To be certain, send only one source, or give both the provider's response id."
}

func getSourceOverlapRows(overlaps []store.SourceOverlap) (rows []HealthRow) {
	for i := range overlaps {
		overlap := &overlaps[i]
		if !ShouldShowOverlap(overlap) {
			continue
		}
		fix := DescribeSourceOverlap(overlap)
		if !overlap.IsPermanent && overlap.Rule != store.CountBoth {
			fix += fmt.Sprintf(" If they are different calls, run: tokenmargin overlap --count both -- %s %s",
				quoteSource(overlap.Sources[0]), quoteSource(overlap.Sources[1]))
		}
		rows = append(rows, HealthRow{
			Check:   CheckSourceOverlap,
			Subject: FormatSourceNames(overlap),
			Count:   overlap.DuplicateCount,
			Unit:    "request",
			Fix:     fix,
		})
	}
	return rows
}

func checkAggregateLiveOverlaps(scope *analytics.Scope) (rows []HealthRow) {
	for _, aggregateImport := range scope.Store.ListAggregateLiveOverlaps(scope.Config.Zone) {
		firstDay := calendar.GetDay(time.UnixMicro(aggregateImport.Window.From).In(scope.Config.Zone))
		lastDay := calendar.GetDay(time.UnixMicro(aggregateImport.Window.Until - 1).In(scope.Config.Zone))
		if firstDay >= scope.Until || lastDay < scope.From {
			continue
		}
		rows = append(rows, HealthRow{
			Check:   CheckAggregateLiveOverlap,
			Subject: fmt.Sprintf("Import %d: %s", aggregateImport.ImportID, formatDayRange(firstDay, lastDay)),
			Count:   int64(lastDay - firstDay + 1),
			Unit:    "day",
			Fix:     "If the sums include the live requests, those count twice. Undo the import, and import its file again: it then asks which rows count.",
			Link:    "/imports",
		})
	}
	return rows
}

// quoteSource quotes source as a single POSIX shell argument.
func quoteSource(source string) string {
	if source == "" {
		source = analytics.NoneKey
	}
	return "'" + strings.ReplaceAll(source, "'", `'\''`) + "'"
}

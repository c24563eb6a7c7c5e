// Package variance analyses margin over time: the bridge between two periods, signup cohorts, and the projection of
// the running month. docs/margin-changes.md defines the metrics.
package variance

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usererror"
)

// unitsPerMonth is divisible by 28, 29, 30 and 31, so that any number of days is an integer number of units.
const unitsPerMonth = 4 * 3 * 5 * 7 * 29 * 31

func convertDaysToUnits(month calendar.Month, dayCount int64) int64 {
	return dayCount * unitsPerMonth / int64(month.CountDays())
}

// bridgePeriod is one of the two periods that a bridge compares.
type bridgePeriod struct {
	*analytics.Scope
	firstMonth, lastMonth calendar.Month
	// durationUnits is the length of the days covered by data, where one month is unitsPerMonth.
	durationUnits int64
}

func newBridgePeriod(scope analytics.Scope, firstMonth, lastMonth calendar.Month) (bridgePeriod, error) {
	scope.Filter = scope.WithMonths(firstMonth, lastMonth)
	period := bridgePeriod{Scope: &scope, firstMonth: firstMonth, lastMonth: lastMonth}
	months := scope.ListCoveredMonths()
	if len(months) == 0 {
		return period, usererror.Newf(
			"there is no usage in %s; the data runs from %s to %s",
			period,
			scope.FirstDay,
			scope.LastDay,
		)
	}
	period.firstMonth = months[0]
	period.lastMonth = months[len(months)-1]
	for _, month := range months {
		if scope.HasUsageIn(month) {
			period.durationUnits += convertDaysToUnits(
				month,
				int64(min(scope.LastDay+1, (month+1).GetFirstDay())-max(scope.FirstDay, month.GetFirstDay())),
			)
		}
	}
	period.durationUnits = cmp.Or(period.durationUnits, unitsPerMonth) // A closed month's usage may have been deleted.
	return period, nil
}

func (p bridgePeriod) String() string {
	if p.firstMonth == p.lastMonth {
		return p.firstMonth.String()
	}
	return fmt.Sprintf("%s to %s", p.firstMonth, p.lastMonth)
}

// ComparisonRange is the baseline period of a bridge. From and To may be nil.
type ComparisonRange struct{ From, To *calendar.Month }

// ParseComparisonRange parses the against_from and against_to parameters.
func ParseComparisonRange(query url.Values) (ComparisonRange, error) {
	var validationErrors usererror.List
	parseMonthParameter := func(name string) *calendar.Month {
		text := strings.TrimSpace(query.Get(name))
		if text == "" {
			return nil
		}
		month, err := calendar.ParseMonth(text)
		if err != nil || month < 0 || month.GetFirstDay() >= calendar.MaxDay {
			validationErrors.AddErrorf("%s is %q; give a month such as 2026-03", name, text)
		}
		return &month
	}
	comparisonRange := ComparisonRange{From: parseMonthParameter("against_from"), To: parseMonthParameter("against_to")}
	if len(validationErrors) == 0 && comparisonRange.From != nil && comparisonRange.To != nil &&
		*comparisonRange.To < *comparisonRange.From {
		validationErrors.AddErrorf(
			"against_from (%s) is after against_to (%s); swap them",
			comparisonRange.From,
			comparisonRange.To,
		)
	}
	return comparisonRange, validationErrors.ToError()
}

// resolvePeriods applies defaults for omitted months. By default, currentPeriod ends with the latest complete month,
// and previousPeriod has the same length and immediately precedes it.
func resolvePeriods(
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	comparisonRange ComparisonRange,
) (previousPeriod, currentPeriod bridgePeriod, err error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return previousPeriod, currentPeriod, err
	}
	if snapshot.IsEmpty() {
		return previousPeriod, currentPeriod, usererror.Newf("there is no usage yet, so there is nothing to compare")
	}
	lastMonth := (filter.Until - 1).GetMonth()
	if filter.Until == calendar.MaxDay {
		lastMonth = max(snapshot.LastDay.GetMonth(), filter.From.GetMonth())
		completeMonths := scope.ListCompleteMonths()
		if len(completeMonths) > 0 &&
			(filter.From > 0 || completeMonths[len(completeMonths)-1] > snapshot.FirstDay.GetMonth()) {
			lastMonth = completeMonths[len(completeMonths)-1]
		}
	}
	firstMonth := lastMonth
	if filter.From > 0 {
		firstMonth = filter.From.GetMonth()
	}
	currentPeriod, err = newBridgePeriod(*scope, firstMonth, lastMonth)
	if err != nil {
		return previousPeriod, currentPeriod, err
	}
	switch monthSpan := currentPeriod.lastMonth - currentPeriod.firstMonth; {
	case comparisonRange.From != nil:
		firstMonth = *comparisonRange.From
		lastMonth = *cmp.Or(comparisonRange.To, new(*comparisonRange.From+monthSpan))
	case comparisonRange.To != nil:
		firstMonth = *comparisonRange.To - monthSpan
		lastMonth = *comparisonRange.To
	case currentPeriod.firstMonth <= snapshot.FirstDay.GetMonth():
		return previousPeriod, currentPeriod, usererror.Newf(
			"the data begins in %s, so there is nothing earlier to set %s against; choose later months",
			snapshot.FirstDay.GetMonth(),
			currentPeriod,
		)
	default:
		lastMonth = slices.Max(
			slices.DeleteFunc(
				slices.Clone(snapshot.ListMonths()),
				func(month calendar.Month) bool { return month >= currentPeriod.firstMonth },
			),
		)
		firstMonth = lastMonth - monthSpan
	}
	previousPeriod, err = newBridgePeriod(*scope, firstMonth, lastMonth)
	return previousPeriod, currentPeriod, err
}

// buildPeriodNotices returns the notices of both periods, plus notices if they overlap or differ in length.
func buildPeriodNotices(previousPeriod, currentPeriod bridgePeriod) (notices []report.Notice) {
	for _, period := range []bridgePeriod{previousPeriod, currentPeriod} {
		for _, notice := range period.BuildMarginNotices() {
			// These notices have period-specific values, so prefix the period.
			if notice.Code == "unpriced" || notice.Code == "assumed_rates" {
				notice.Text = period.String() + ": " + notice.Text
			}
			if !slices.Contains(notices, notice) {
				notices = append(notices, notice)
			}
		}
	}
	if previousPeriod.durationUnits != currentPeriod.durationUnits {
		formatMonthCount := func(period bridgePeriod) string {
			return report.FormatRounded(report.Number(period.durationUnits) / unitsPerMonth)
		}
		notices = append(notices, report.Notice{Code: "unequal_periods", Text: fmt.Sprintf(
			"The periods differ in length: %s has %s months of data and %s has %s. The calendar step scales the first to the second.",
			previousPeriod,
			formatMonthCount(previousPeriod),
			currentPeriod,
			formatMonthCount(currentPeriod),
		)})
	}
	if previousPeriod.firstMonth <= currentPeriod.lastMonth && currentPeriod.firstMonth <= previousPeriod.lastMonth {
		notices = append(notices, report.Notice{
			Code: "overlapping_periods",
			Text: "The periods overlap, so some months count at both ends.",
		})
	}
	return notices
}

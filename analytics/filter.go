// Package analytics computes typed cost and margin reports from a ledger snapshot. docs/metrics.md defines the
// metrics.
package analytics

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usererror"
)

// Filter selects the data that a report covers and the rows that it returns.
type Filter struct {
	// From and Until define the half-open range [From, Until). Until is calendar.Forever if the period is unbounded.
	From, Until    calendar.Day
	Plan, Customer string
	GroupBy        string
	// IsRestated recomputes closed months from current data and prices.
	IsRestated bool
	report.Paging
}

// UnrestrictedFilter matches all data.
var UnrestrictedFilter = Filter{Until: calendar.MaxDay}

// ParseFilter parses the query parameters shared by pages, the API and the command line.
func ParseFilter(query url.Values) (Filter, error) {
	filter := Filter{
		Until:    calendar.MaxDay,
		Plan:     query.Get("plan"),
		Customer: query.Get("customer"),
		GroupBy:  query.Get("by"),

		Search: query.Get("search"),
		Sort:   query.Get("sort")}
	var validationErrors usererror.List
	parseDateRange := func(name string) (firstDay, untilDay calendar.Day, isSet bool) {
		text := strings.TrimSpace(query.Get(name))
		if month, err := calendar.ParseMonth(text); err == nil && month >= 0 {
			return month.GetFirstDay(), (month + 1).GetFirstDay(), true
		}
		day, err := calendar.ParseDay(text)
		if text != "" && (err != nil || day < 0) {
			validationErrors.AddErrorf("%s is %q; give a month such as 2026-03 or a day such as 2026-03-31", name, text)
		}
		return day, day + 1, err == nil
	}
	if firstDay, _, isSet := parseDateRange("from"); isSet {
		filter.From = min(firstDay, calendar.MaxDay)
	}
	if _, untilDay, isSet := parseDateRange("to"); isSet {
		filter.Until = min(untilDay, calendar.MaxDay)
	}
	if len(validationErrors) == 0 && filter.Until <= filter.From {
		validationErrors.AddErrorf("from (%s) is after to (%s); swap them", query.Get("from"), query.Get("to"))
	}
	parseCount := func(name string) int {
		n, err := strconv.Atoi(query.Get(name))
		if query.Get(name) != "" && (err != nil || n < 0) {
			validationErrors.AddErrorf("%s is %q; give a whole number, 0 or more", name, query.Get(name))
		}
		return n
	}
	if text := query.Get("restated"); text != "" {
		var err error
		filter.IsRestated, err = strconv.ParseBool(text)
		if err != nil {
			validationErrors.AddErrorf("restated is %q; give true or false", text)
		}
	}
	filter.Limit, filter.Offset = parseCount("limit"), parseCount("offset")
	return filter, validationErrors.ToError()
}

// WithMonths returns a copy of the filter for the months [firstMonth, lastMonth].
func (f Filter) WithMonths(firstMonth, lastMonth calendar.Month) Filter {
	f.From = firstMonth.GetFirstDay()
	f.Until = (lastMonth + 1).GetFirstDay()
	return f
}

// ExpandToWholeMonths returns a copy of the filter with From and Until extended to month boundaries.
func (f Filter) ExpandToWholeMonths() Filter {
	f.From = f.From.GetMonth().GetFirstDay()
	if f.Until != calendar.MaxDay {
		f.Until = ((f.Until - 1).GetMonth() + 1).GetFirstDay()
	}
	return f
}

// WithGrouping returns a copy of the filter with GroupBy set to groupBy and paging cleared.
func (f Filter) WithGrouping(groupBy string) Filter {
	f.GroupBy = groupBy
	f.Paging = report.Paging{}
	return f
}

// HasWholeMonths reports whether From and Until are on month boundaries.
func (f Filter) HasWholeMonths() bool {
	return f.From.GetDayOfMonth() == 1 && (f.Until == calendar.MaxDay || f.Until.GetDayOfMonth() == 1)
}

// BuildLink returns path with the filter's query parameters and keyValuePairs. An empty value removes the parameter.
func (f Filter) BuildLink(path string, keyValuePairs ...string) string {
	query := url.Values{}
	formatDate := func(day calendar.Day) string {
		if f.HasWholeMonths() {
			return day.GetMonth().String()
		}
		return day.String()
	}
	if f.From != 0 {
		query.Set("from", formatDate(f.From))
	}
	if f.Until != calendar.MaxDay {
		query.Set("to", formatDate(f.Until-1))
	}
	keyValuePairs = append([]string{"plan", f.Plan, "customer", f.Customer}, keyValuePairs...)
	for pair := range slices.Chunk(keyValuePairs, 2) {
		query.Set(pair[0], pair[1])
		if pair[1] == "" {
			query.Del(pair[0])
		}
	}
	if len(query) == 0 {
		return path
	}
	return path + "?" + query.Encode()
}

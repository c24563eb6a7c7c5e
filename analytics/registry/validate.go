package registry

import (
	"net/url"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/internal/usererror"
)

// ValidateQuery validates query without reading any data. It rejects a grouping that Run would ignore.
func (e *Entry) ValidateQuery(query url.Values) error {
	filter, err := analytics.ParseFilter(query)
	if err != nil {
		return err
	}
	if err := e.validateGrouping(filter.GroupBy); err != nil {
		return err
	}
	if e.RequiredParameter != "" && query.Get(e.RequiredParameter) == "" {
		return usererror.Newf("%s", e.missingParameterMessage)
	}
	if e.NeedsWholeMonths {
		return ValidateWholeMonths(query)
	}
	return nil
}

// SupportsGrouping reports whether grouping is a valid value of the by parameter.
func (e *Entry) SupportsGrouping(grouping string) bool {
	return slices.ContainsFunc(e.Groupings, func(candidate string) bool {
		isPrefix := strings.HasSuffix(candidate, ":")
		return candidate == grouping || isPrefix && strings.HasPrefix(grouping, candidate)
	})
}

func (e *Entry) validateGrouping(grouping string) error {
	if grouping == "" || e.SupportsGrouping(grouping) {
		return nil
	}
	if len(e.Groupings) == 0 {
		return usererror.Newf("by is %q, but the %s report has one grouping; leave by out", grouping, e.Name)
	}
	validGroupings := strings.Replace(strings.Join(e.Groupings, ", "), ":", ":NAME", 1)
	return usererror.Newf("by is %q; the %s report goes by %s", grouping, e.Name, validGroupings)
}

// ValidateWholeMonths rejects a period that includes a partial month.
func ValidateWholeMonths(query url.Values) error {
	filter, err := analytics.ParseFilter(query)
	if err == nil && !filter.HasWholeMonths() {
		return usererror.Newf("revenue and margin go by calendar month; give from and to as months, such as 2026-03")
	}
	return err
}

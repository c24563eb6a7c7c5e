// Package registry defines the name, parameters and validation of every report, and runs a report on a ledger snapshot.
// The API, the command line, the month-end pack and the pages all run reports through it.
package registry

import (
	"context"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/usererror"
)

// Entry describes one report. Callers must not modify it.
type Entry struct {
	Name string
	// ResultTypes lists the struct types to which the result of Run can point.
	ResultTypes []reflect.Type
	// Groupings lists the valid values of the by parameter, if any. A value that ends in a colon is a prefix.
	Groupings []string
	// Options lists the parameters that the report accepts in addition to those of analytics.ParseFilter.
	Options []Option
	// RequiredParameter is the name of the parameter without which the report cannot run, or empty.
	RequiredParameter string
	// NeedsWholeMonths is true for reports with revenue, which is computed only per month.
	NeedsWholeMonths bool
	// NeedsRawRequests is true for reports that need individual requests, which synced aggregate records lack.
	NeedsRawRequests bool

	missingParameterMessage string
	buildReport             buildFunc[report.AnyReport]
}

// Option is a report-specific parameter. Its CLI flag has dashes instead of underscores.
type Option struct{ Name, Help string }

// ListEntries returns all reports, in the order used by the CLI and the API.
func ListEntries() []*Entry { return slices.Clone(entries) }

// ListNames returns the names of all reports, in the order of ListEntries.
func ListNames() []string {
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name
	}
	return names
}

// FindEntry returns the named report, or a user error that lists the valid names.
func FindEntry(name string) (*Entry, error) {
	for _, entry := range entries {
		if entry.Name == name {
			return entry, nil
		}
	}
	return nil, usererror.Newf("there is no report %q; the reports are: %s", name, strings.Join(ListNames(), ", "))
}

// Run builds the report and applies CompleteReport. query holds the values of e.Options, and may be nil.
func (e *Entry) Run(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (report.AnyReport, error) {
	result, err := e.buildReport(ctx, snapshot, filter, query)
	if err != nil {
		return nil, err
	}
	e.CompleteReport(result, snapshot, filter)
	return result, nil
}

// RunAs is like Run, but returns the report as R: a pointer to the one of e.ResultTypes that filter and query select.
func (e *Entry) RunAs[R report.AnyReport](
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (R, error) {
	var zero R
	result, err := e.Run(ctx, snapshot, filter, query)
	if err != nil {
		return zero, err
	}
	typedResult, ok := result.(R)
	if !ok {
		return zero, fmt.Errorf("report %s with by=%q returned %T, expected %T", e.Name, filter.GroupBy, result, zero)
	}
	return typedResult, nil
}

// CompleteReport applies the steps that all reports share: it sets the currency and prepends BuildNotices. Call it
// directly only on a report that was not built by Run, such as one of several derived from a single analysis.
func (e *Entry) CompleteReport(result report.AnyReport, snapshot *ledger.Snapshot, filter analytics.Filter) {
	result.SetCurrency(snapshot.Config.Currency)
	result.PrependNotices(e.BuildNotices(snapshot, filter)...)
}

// BuildNotices returns a notice for each date range that the report omits because it has only aggregate records.
func (e *Entry) BuildNotices(snapshot *ledger.Snapshot, filter analytics.Filter) []report.Notice {
	if !e.NeedsRawRequests && !strings.HasPrefix(filter.GroupBy, analytics.TagPrefix) {
		return nil
	}
	scope := &analytics.Scope{Snapshot: snapshot, Filter: filter}
	return scope.BuildAggregateOnlyNotices()
}

package registry

import (
	"context"
	"net/url"
	"reflect"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/params"
	"tokenmargin/analytics/report"
)

type buildFunc[R report.AnyReport] = func(context.Context, *ledger.Snapshot, analytics.Filter, url.Values) (R, error)

// defineReport returns an entry for buildReport. If R is an interface, withResultType must add each concrete type.
func defineReport[R report.AnyReport](name string, buildReport buildFunc[R]) *Entry {
	entry := &Entry{Name: name}
	entry.buildReport = func(
		ctx context.Context,
		snapshot *ledger.Snapshot,
		filter analytics.Filter,
		query url.Values,
	) (report.AnyReport, error) {
		return buildReport(ctx, snapshot, filter, query)
	}
	if reflect.TypeFor[R]().Kind() != reflect.Interface {
		entry.withResultType[R]()
	}
	return entry
}

// ignoreOptions adapts a report that has no options.
func ignoreOptions[R report.AnyReport](
	buildReport func(context.Context, *ledger.Snapshot, analytics.Filter) (R, error),
) buildFunc[R] {
	return func(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter, _ url.Values) (R, error) {
		return buildReport(ctx, snapshot, filter)
	}
}

// useFilterOnly adapts a report that has no options and does not scan stored requests.
func useFilterOnly[R report.AnyReport](buildReport func(*ledger.Snapshot, analytics.Filter) (R, error)) buildFunc[R] {
	return func(_ context.Context, snapshot *ledger.Snapshot, filter analytics.Filter, _ url.Values) (R, error) {
		return buildReport(snapshot, filter)
	}
}

func (e *Entry) withResultType[R report.AnyReport]() *Entry {
	e.ResultTypes = append(e.ResultTypes, reflect.TypeFor[R]().Elem())
	return e
}

// withOption adds an option. help must be a full sentence.
func (e *Entry) withOption(name, help string) *Entry {
	e.Options = append(e.Options, Option{Name: name, Help: help})
	return e
}

// withFields adds one option for each of fields.
func (e *Entry) withFields(fields []params.Field) *Entry {
	for _, field := range fields {
		if field.Default != "" {
			field.Help += " The default is " + field.Default + "."
		}
		e.withOption(field.Name, field.Help)
	}
	return e
}

func (e *Entry) withGroupings(groupings ...string) *Entry {
	e.Groupings = groupings
	return e
}

// requireParameter makes ValidateQuery return message if the named parameter is empty.
func (e *Entry) requireParameter(name, message string) *Entry {
	e.RequiredParameter = name
	e.missingParameterMessage = message
	return e
}

func (e *Entry) requireRawRequests() *Entry {
	e.NeedsRawRequests = true
	return e
}

func (e *Entry) requireWholeMonths() *Entry {
	e.NeedsWholeMonths = true
	return e
}

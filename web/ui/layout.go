// Package ui provides the templ components shared by all pages.
package ui

import (
	"net/url"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/auth"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usererror"
)

// Layout holds the data for a page's heading and navigation.
type Layout struct {
	Title, Subtitle string
	CurrentURL      *url.URL
	// Filter is propagated to other report pages by the navigation links.
	Filter     analytics.Filter
	Principal  auth.Principal
	CanSignOut bool
	// Notices are rendered above the page content.
	Notices []report.Notice
	// BuildStaticURL returns the URL of an embedded static file.
	BuildStaticURL func(name string) string
}

// Option is one option of a select element.
type Option struct{ Value, Label string }

// BuildOptions returns one option per value, labelled with the value with underscores replaced by spaces. A non-empty
// emptyLabel prepends an option for the empty value.
func BuildOptions[T ~string](emptyLabel string, values ...T) (options []Option) {
	if emptyLabel != "" {
		options = []Option{{Value: "", Label: emptyLabel}}
	}
	for _, value := range values {
		options = append(options, Option{Value: string(value), Label: strings.ReplaceAll(string(value), "_", " ")})
	}
	return options
}

// appendMissingOption appends a non-empty value that is not in options, so that submitting the form preserves it.
func appendMissingOption(options []Option, value string) []Option {
	for _, option := range options {
		if option.Value == value {
			return options
		}
	}
	if value == "" {
		return options
	}
	return append(slices.Clip(options), Option{Value: value, Label: value})
}

// FormatMonth formats a month as "Mar 2026".
func FormatMonth(month calendar.Month) string { return month.GetFirstDay().ToTime().Format("Jan 2006") }

// FormatMonthRange formats the inclusive range from firstMonth to lastMonth.
func FormatMonthRange(firstMonth, lastMonth calendar.Month) string {
	if firstMonth == lastMonth {
		return FormatMonth(firstMonth)
	}
	if startTime := firstMonth.GetFirstDay().ToTime(); startTime.Year() == lastMonth.GetFirstDay().ToTime().Year() {
		return startTime.Format("Jan") + "–" + FormatMonth(lastMonth)
	}
	return FormatMonth(firstMonth) + " – " + FormatMonth(lastMonth)
}

// Figure is a summary metric shown at the top of a page.
type Figure struct {
	// Key is the glossary key. It supplies the definition, and the label if Label is empty.
	Key, Label string
	Value      string
	// Change is a formatted difference, shown in Color. Note describes what it is compared with.
	Change string
	Color  Color
	Note   string
	// Link is the URL of the figure's detail page, and LinkText is its anchor text.
	Link, LinkText string
}

func listErrorMessages(err error) (messages usererror.List) {
	messages.AddError(err)
	return messages
}

// linkTextByNoticeCode overrides the default "Fix this" link text for informational notices.
var linkTextByNoticeCode = map[string]string{"restated": "See the restatement", "only_sums": "Import"}

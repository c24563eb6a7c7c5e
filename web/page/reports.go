package page

import (
	"net/url"
	"tokenmargin/analytics"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/web/ui"
)

// RunReport runs a registered report on the page's snapshot, with default options.
func (c *Context) RunReport[R report.AnyReport](entry *registry.Entry, filter analytics.Filter) (R, error) {
	return c.RunReportWithOptions[R](entry, filter, nil)
}

// RunReportWithOptions is like RunReport. options holds the values of entry.Options.
func (c *Context) RunReportWithOptions[R report.AnyReport](
	entry *registry.Entry,
	filter analytics.Filter,
	options url.Values,
) (R, error) {
	return entry.RunAs[R](c.Ctx, c.Snapshot, filter, options)
}

// GetReportPath returns the API path of a report.
func GetReportPath(entry *registry.Entry) string { return "/api/v1/reports/" + entry.Name }

// BuildAPIURL returns the API URL of a report with the page's query parameters, overridden by pairs.
func (c *Context) BuildAPIURL(entry *registry.Entry, pairs ...string) *url.URL {
	baseURL := &url.URL{Path: GetReportPath(entry), RawQuery: c.Layout.CurrentURL.RawQuery}
	apiURL, _ := url.Parse(ui.SetQueryParameters(baseURL, pairs...)) // A formatted URL always parses.
	return apiURL
}

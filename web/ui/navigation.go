package ui

import (
	"slices"
	"strings"

	"tokenmargin/internal/auth"
	"tokenmargin/internal/calendar"
)

type navigationItem struct {
	path, label string
	// keepsFilter is true if the link carries the period, plan and customer filters.
	keepsFilter bool
	role        auth.Role
}

// navigationSection is a titled group of related pages.
type navigationSection struct {
	title string
	pages []navigationItem
}

func newReportItem(path, label string) navigationItem {
	return navigationItem{path: path, label: label, keepsFilter: true, role: auth.Viewer}
}
func newUnfilteredItem(path, label string) navigationItem {
	return navigationItem{path: path, label: label, keepsFilter: false, role: auth.Viewer}
}
func newAdminItem(path, label string) navigationItem {
	return navigationItem{path: path, label: label, keepsFilter: false, role: auth.Admin}
}

var navigation = []navigationSection{
	{title: "Overview", pages: []navigationItem{newReportItem("/", "Overview")}},
	{
		title: "Who loses money",
		pages: []navigationItem{
			newReportItem("/customers", "Heavy users"),
			newReportItem("/plans", "Plans"),
			newReportItem("/free-tier", "Free tier"),
		},
	},
	{title: "Where it goes", pages: []navigationItem{
		newReportItem("/usage", "Usage"),
		newReportItem("/drivers", "Drivers"),
		newReportItem("/conversations", "Conversations"),
		newReportItem("/tasks", "Tasks"),
		newReportItem("/latency", "Latency and tiers"),
	}},
	{title: "What would save", pages: []navigationItem{
		newReportItem("/levers", "Levers"),
		newReportItem("/cache", "Prompt cache"),
		newReportItem("/self-host", "Self-host or API"),
		newUnfilteredItem("/calculator", "Calculator"),
	}},
	{
		title: "What to charge",
		pages: []navigationItem{
			newReportItem("/lab", "What-if"),
			newReportItem("/lab/optimize", "Optimizer"),
			newReportItem("/lab/saved", "Saved scenarios"),
		},
	},
	{
		title: "What to watch",
		pages: []navigationItem{newUnfilteredItem("/alerts", "Alerts"), newReportItem("/abuse", "Free-tier abuse")},
	},
	{title: "The books", pages: []navigationItem{
		newReportItem("/revenue", "Revenue"),
		newReportItem("/cogs", "COGS"),
		newReportItem("/reconciliation", "Reconciliation"),
		newReportItem("/bridge", "Why margin moved"),
		newUnfilteredItem("/close", "Month-end"),
	}},
	{title: "Data", pages: []navigationItem{
		newAdminItem("/import", "Import"),
		newUnfilteredItem("/imports", "History"),
		newUnfilteredItem("/settings/plans", "Plan terms"),
		newUnfilteredItem("/settings/prices", "Provider prices"),
		newUnfilteredItem("/settings/currency", "Currency"),
		newUnfilteredItem("/settings/health", "Data health"),
		newAdminItem("/settings", "Settings"),
	}},
}

// listVisiblePages returns the section's pages that the principal's role may access.
func (l Layout) listVisiblePages(section navigationSection) []navigationItem {
	return slices.DeleteFunc(slices.Clone(section.pages), func(item navigationItem) bool {
		return !l.Principal.HasRole(item.role)
	})
}

func (l Layout) buildItemURL(item navigationItem) string {
	if !item.keepsFilter {
		return item.path
	}
	filter := l.Filter
	filter.From = filter.From.GetMonth().GetFirstDay()
	if filter.Until != calendar.MaxDay { // Widen the period to whole months, which most pages require.
		filter.Until = ((filter.Until - 1).GetMonth() + 1).GetFirstDay()
	}
	if l.CurrentURL.Path == "/customer" {
		filter.Customer = ""
	}
	return filter.BuildLink(item.path)
}

func (l Layout) isCurrentPage(item navigationItem) bool {
	currentPath := strings.TrimSuffix(l.CurrentURL.Path, "/edit")
	return currentPath == item.path || currentPath == "/customer" && item.path == "/customers" ||
		currentPath == "/request" && item.path == "/usage"
}

func (l Layout) isCurrentSection(section navigationSection) bool {
	return slices.ContainsFunc(section.pages, l.isCurrentPage)
}

package app

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics/report"
	"tokenmargin/ingest"
	"tokenmargin/internal/usage"
)

// FormatCounts formats the accepted count, followed by the other non-zero record counts.
func (r *ImportResult) FormatCounts() string {
	parts := []string{report.FormatCount(r.Accepted) + " accepted"}
	for _, outcome := range []struct {
		recordCount int64
		label       string
	}{
		{recordCount: r.Duplicates, label: "already stored or repeated"},
		{recordCount: r.Replaced, label: "replaced"},
		{recordCount: r.Rejected, label: "rejected"},
		{recordCount: r.Skipped, label: "skipped"},
	} {
		if outcome.recordCount > 0 {
			parts = append(parts, report.FormatCount(outcome.recordCount)+" "+outcome.label)
		}
	}
	return strings.Join(parts, ", ")
}

// FormatKind formats the file's kind and, for a third-party format, the format name.
func (r *ImportResult) FormatKind() string {
	if r.Format == "" || r.Format == ingest.NativeFormat {
		return r.Kind
	}
	return r.Kind + " from " + r.Format
}

// FormatPeriod formats the first and last day of the file's usage, in UTC.
func (r *ImportResult) FormatPeriod() string {
	firstDay := r.FirstTimestamp.Format(time.DateOnly)
	lastDay := r.LastTimestamp.Format(time.DateOnly)
	if firstDay == lastDay {
		return firstDay
	}
	return firstDay + " to " + lastDay
}

// FormatSummaryLines returns a summary of the added usage, followed by the lines of DescribeColumns and ListWarnings.
func (r *ImportResult) FormatSummaryLines() (lines []string) {
	addedUsage := r.AddedUsage
	if addedUsage != nil && addedUsage.Requests > 0 &&
		addedUsage.UnpricedRequests < addedUsage.Requests {
		lines = append(
			lines,
			fmt.Sprintf(
				"%s: %s of request cost, %s of it with a customer.",
				r.FormatPeriod(),
				addedUsage.Currency.FormatAmount(addedUsage.Cost),
				report.FormatPercent(addedUsage.CustomerShare),
			),
		)
	}
	return slices.Concat(lines, r.DescribeColumns(), r.ListWarnings())
}

// DescribeColumns returns one line for the source of the customer id and one for the unread columns.
func (r *ImportResult) DescribeColumns() []string { return DescribeColumns(r.ColumnReport) }

// DescribeColumns formats columns as one line for the source of the customer id and one for the unread columns.
func DescribeColumns(columns usage.ColumnReport) (lines []string) {
	if len(columns.CustomerSources) > 0 {
		lines = append(lines, describeCustomerSources(columns.CustomerSources))
	}
	const maxListedColumns = 12
	if unreadColumns := columns.UnreadColumns; len(unreadColumns) > maxListedColumns {
		lines = append(lines, "Columns not read: "+strings.Join(unreadColumns[:maxListedColumns], ", ")+" and others.")
	} else if len(unreadColumns) > 0 {
		lines = append(lines, "Columns not read: "+strings.Join(unreadColumns, ", ")+".")
	}
	return lines
}

func describeCustomerSources(sources []usage.CustomerSource) string {
	var parts []string
	hint := ""
	for _, source := range sources {
		part := describeCustomerSource(source)
		if len(sources) > 1 {
			part += " (" + report.FormatPlural(source.RecordCount, "record") + ")"
		}
		parts = append(parts, part)
	}
	identifiesCustomer := func(source usage.CustomerSource) bool {
		return source.Field != "" && source.Field != usage.UserID.String()
	}
	if !slices.ContainsFunc(sources, identifiesCustomer) {
		hint = " Name the customer's column with --map customer_id=COLUMN."
	}
	return "Customer: " + strings.Join(parts, "; ") + "." + hint
}

func describeCustomerSource(source usage.CustomerSource) string {
	origin := "column " + source.Column
	switch {
	case source.Field == "":
		return "no column gives one"
	case source.IsConstant:
		origin = "the value set for the import"
	case source.Column == "":
		origin = "the format's own field"
	}
	if source.Field == usage.CustomerID.String() {
		return "from " + origin
	}
	fallbackLabel := strings.NewReplacer("_id", "", "api_", "API ").Replace(source.Field)
	return "the " + fallbackLabel + " stands in, from " + origin
}

// ListWarnings returns the skip reason, or the warnings about missing exchange rates and prices followed by Notes.
func (r *ImportResult) ListWarnings() (warnings []string) {
	if r.SkipReason != "" {
		return []string{"Passed over: " + r.SkipReason + "."}
	}
	if addedUsage := r.AddedUsage; addedUsage != nil && addedUsage.MissingRate != "" {
		warnings = append(
			warnings,
			fmt.Sprintf("There is no exchange rate from %s (%s). They add no cost until you import one.",
				addedUsage.MissingRate, report.FormatPlural(addedUsage.UnconvertedRequests, "request")),
		)
	}
	if addedUsage := r.AddedUsage; addedUsage != nil && len(addedUsage.UnpricedModels) > 0 {
		models := strings.Join(addedUsage.UnpricedModels[:min(5, len(addedUsage.UnpricedModels))], ", ")
		if len(addedUsage.UnpricedModels) > 5 {
			models += " and others"
		}
		warnings = append(
			warnings,
			fmt.Sprintf("No price is known for %s (%s). They add no cost until you add a price or an alias.",
				models, report.FormatPlural(addedUsage.UnpricedRequests-addedUsage.UnconvertedRequests, "request")),
		)
	}
	return append(warnings, r.Notes...)
}

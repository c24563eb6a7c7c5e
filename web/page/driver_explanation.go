package page

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"tokenmargin/analytics/drivers"
	"tokenmargin/analytics/report"
)

func describeExplanation(groupBy string, explanation *drivers.Explanation) string {
	if explanation == nil || math.IsNaN(float64(explanation.CostMultiple)) {
		return "There is no priced usage to compare."
	}
	multipleText := report.FormatRounded(explanation.CostMultiple)
	description := fmt.Sprintf("It costs %s times the average feature.", multipleText)
	switch groupBy {
	case "customer":
		description = fmt.Sprintf(
			"Day for day, it costs %s times the average customer on %s.",
			multipleText,
			explanation.Plan,
		)
	case "plan":
		description = fmt.Sprintf(
			"Day for day, its average customer costs %s times the average of all customers.",
			multipleText,
		)
	}
	description += " The factors multiply to that."
	if explanation.MainDriver != "" {
		description += " The main one is " + strings.ToLower(explanation.MainDriver) + "."
	}
	return description
}

// buildFactorRows returns the driver rows. For an unknown measure, the row names the missing usage field.
func buildFactorRows(explanation *drivers.Explanation) report.AnyReport {
	rows := slices.Clone(explanation.Drivers)
	for i, costDriver := range rows {
		if costDriver.RequiredField != "" {
			rows[i].Measure = "unknown without " + costDriver.RequiredField
		}
	}
	return report.NewRowsReport(rows)
}

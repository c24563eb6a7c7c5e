package margin

import (
	"tokenmargin/analytics"
	"tokenmargin/internal/calendar"
)

// MonthRow holds the margin of one month.
type MonthRow struct {
	Month         calendar.Month `json:"month"`
	IsPartial     bool           `json:"partial"`
	CustomerCount int            `json:"customers"`
	RequestCount  int64          `json:"requests"`
	analytics.MarginFigures
}

func BuildMonthRows(scope *analytics.Scope) (rows []MonthRow, total analytics.GroupAccumulator) {
	months, getMonthIndex := scope.NewMonthIndexer()
	groups, total := scope.GroupEntries(len(months), false, getMonthIndex)
	for i, accumulator := range groups {
		rows = append(rows, MonthRow{
			Month:         months[i],
			IsPartial:     scope.IsReportedPartial(months[i]),
			CustomerCount: accumulator.CustomerCount,
			RequestCount:  accumulator.RequestCount,
			MarginFigures: accumulator.GetMarginFigures(),
		})
	}
	return rows, total
}

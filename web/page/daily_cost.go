package page

import (
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/registry"
	"tokenmargin/internal/calendar"
	"tokenmargin/web/ui"
)

func (c *Context) BuildDailyCostChart() (ui.Chart, error) {
	result, err := c.RunReport[*cost.UsageReport](registry.Usage, c.WithGrouping("day"))
	if err != nil {
		return ui.Chart{}, err
	}
	chart := ui.Chart{
		Description: "Request cost by day",
		X:           ui.Axis{Title: "Day"},
		Y:           ui.Axis{Title: "Request cost", Unit: ui.UnitMoney},
	}
	bars := ui.Series{Name: "Request cost", Type: ui.SeriesBar, Color: ui.ColorCost}
	rows := result.Rows
	for day := max(c.From, c.FirstDay); day < min(c.Until, c.LastDay+1); day++ {
		var row cost.UsageRow
		if len(rows) > 0 && rows[0].Key == day.String() {
			row = rows[0]
			rows = rows[1:]
		}
		chart.Categories = append(chart.Categories, FormatDayLabel(day))
		bars.AddMoney(c.Config.Currency, row.Cost.ToOptional()).Title = day.ToTime().Format("Mon 2 Jan 2006")
	}
	chart.Series = []ui.Series{bars}
	return chart, nil
}

func FormatDayLabel(day calendar.Day) string { return day.ToTime().Format("2 Jan") }

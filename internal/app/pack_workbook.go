package app

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/accounting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/report/export"
	"tokenmargin/analytics/variance"
)

// FormatTitle returns the pack's title, such as "Margin in March 2026".
func (p *Pack) FormatTitle() string {
	return "Margin in " + p.Month.GetFirstDay().ToTime().Format("January 2006")
}

func (p *Pack) setBasisNotes(snapshot *ledger.Snapshot, isRestated bool) {
	closedMessage := fmt.Sprintf("Closed on %s UTC by %s.", p.ClosedAt, p.ClosedBy)
	status := map[string]string{
		accounting.MonthRunning:  "Not yet ended: the figures will change.",
		accounting.MonthOpen:     "Open: later data or prices can change the figures.",
		accounting.MonthClosed:   closedMessage + " Nothing has changed since.",
		accounting.MonthRestated: closedMessage + " The figures are as closed; later changes are under Restatements.",
	}[p.State]
	p.StatusLabel = p.State
	if p.State == accounting.MonthRestated && (isRestated || snapshot.Config.GetReportableClosedMonth(p.Month) == nil) {
		status = closedMessage + " The figures are today's, not the closed ones."
	} else if p.State == accounting.MonthRestated {
		p.StatusLabel = "as closed"
	}
	if p.Current.IsPartial {
		status += " The data covers only part of the month."
	}
	p.BasisNotes = [][2]string{
		{"Status", status},
		{
			"Period",
			fmt.Sprintf(
				"%s to %s (%s). Amounts are in %s.",
				p.Month.GetFirstDay(),
				p.Month.GetLastDay(),
				snapshot.Config.Zone,
				snapshot.Config.Currency,
			),
		},
		{
			"Revenue",
			"Invoices without tax, spread over the days they cover. Where there is none, it is accrued from plans and usage.",
		},
		{
			"COGS",
			"Request cost at the rates then in force, overhead, payment fees, monthly costs, and the gap to any provider's bill.",
		},
		{"Made", p.CreatedAt.Format(time.DateTime) + " UTC, by tokenmargin."},
	}
}

// WriteWorkbook writes a cover sheet and one sheet per section.
func (p *Pack) WriteWorkbook(out io.Writer) error {
	cover := export.Sheet{Name: "Cover", HeadingLines: []string{p.FormatTitle()}, Notes: p.Notices}
	cover.Figures = (&report.Report[analytics.MarginFigures, struct{}]{Summary: p.Current.MarginFigures}).GetFigures()
	for _, basisNote := range p.BasisNotes {
		cover.Figures = append(cover.Figures, report.Figure{
			Label: basisNote[0],
			Cell:  export.NewTextCell(basisNote[1]),
		})
	}
	sheets := []export.Sheet{cover}
	for _, packSection := range p.Sections {
		sheet := export.Sheet{
			Name:         packSection.Name,
			HeadingLines: []string{packSection.Title + ", " + p.Month.String(), packSection.Description},
			HasTotalsRow: packSection.HasTotals,
		}
		if packSection.Report != nil {
			sheet.Table = report.SelectColumns(withStepLabels(packSection.Report), packSection.listColumnKeys()...)
			if packSection.Report.Len() == 0 {
				sheet.HeadingLines[1] = cmp.Or(packSection.EmptyMessage, "There are none in this month.")
			}
		}
		sheets = append(sheets, sheet)
	}
	return export.WriteWorkbook(out, p.Currency, sheets...)
}

// withStepLabels returns a copy of a bridge report with step keys replaced by labels. Other reports are returned
// unchanged.
func withStepLabels(anyReport report.AnyReport) report.AnyReport {
	bridge, ok := anyReport.(*variance.StepsReport)
	if !ok {
		return anyReport
	}
	labelledReport := *bridge
	labelledReport.Rows = slices.Clone(bridge.Rows)
	for i, row := range bridge.Rows {
		labelledReport.Rows[i].StepKey = report.GetLabel(row.StepKey)
	}
	return &labelledReport
}

// listColumnKeys returns the keys of all report columns. The "key" column uses the label in ColumnKeys[0], and any
// other column with that label is omitted.
func (s *PackSection) listColumnKeys() (keys []string) {
	for _, column := range s.Report.GetColumns() {
		if column.Key == "key" {
			keys = append(keys, s.ColumnKeys[0])
		} else if "key="+column.Label != s.ColumnKeys[0] {
			keys = append(keys, column.Key)
		}
	}
	return keys
}

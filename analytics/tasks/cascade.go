package tasks

import (
	"context"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Cascade holds the tasks with the same feature, variant and first model, of which at least one escalated.
type Cascade struct {
	Feature        string         `json:"feature"`
	Variant        string         `json:"variant"`
	Model          string         `json:"model" label:"First model"`
	TaskCount      int64          `json:"tasks"`
	FirstStageCost money.Optional `json:"first_stage_cost"`
	EscalationCost money.Optional `json:"escalation_cost"`
	EscalationRate report.Share   `json:"escalation_rate"`
	BreakEvenRate  report.Share   `json:"break_even_escalation_rate"`
	Saving         money.Optional `json:"cascade_saving"`
}

// CascadesSummary sums the cascades that have no unpriced calls.
type CascadesSummary struct {
	Saving money.Optional `json:"cascade_saving"`
}

// CascadesReport lists the cascades.
type CascadesReport = report.Report[CascadesSummary, Cascade]

// BuildCascadesReport reports each cascade's break-even escalation rate. With a first-stage cost f per task and a cost
// e per escalation, a task costs f + rate*e, compared with e for calling the larger model directly. They are equal at
// rate = 1 - f/e.
func BuildCascadesReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
) (*CascadesReport, error) {
	scope, groups, err := loadTaskGroups(ctx, snapshot, filter, calendar.MaxDay)
	if err != nil {
		return nil, err
	}
	r := &CascadesReport{Notices: scope.BuildCostNotices()}
	for labels, totals := range sumByKey(groups, func(group *taskGroup) taskLabels { return group.taskLabels }) {
		if totals.escalatedCount == 0 {
			continue
		}
		row := Cascade{
			Feature: labels.feature, Variant: labels.variant, Model: labels.model, TaskCount: totals.taskCount,
			EscalationRate: report.ComputeCountShare(totals.escalatedCount, totals.taskCount),
			BreakEvenRate:  report.UndefinedShare,
		}
		if totals.allCosts.cost.UnpricedCount == 0 {
			firstStageCost := totals.allCosts.cost.Priced.Sub(totals.escalationCost)
			directCost := totals.escalationCost.MulRatio(totals.taskCount, totals.escalatedCount)
			row.FirstStageCost = money.DivideOptional(firstStageCost, totals.taskCount)
			row.EscalationCost = money.DivideOptional(totals.escalationCost, totals.escalatedCount)
			row.BreakEvenRate = report.ComputeShare(money.Max(directCost.Sub(firstStageCost), money.Zero), directCost)
			row.Saving = money.NewOptional(directCost.Sub(totals.allCosts.cost.Priced))
			r.Summary.Saving = money.NewOptional(r.Summary.Saving.Amount.Add(row.Saving.Amount))
		}
		r.Rows = append(r.Rows, row)
	}
	slices.SortFunc(r.Rows, func(a, b Cascade) int {
		return strings.Compare(a.Variant+"\x00"+a.Model, b.Variant+"\x00"+b.Model)
	})
	if len(groups) == 0 {
		r.Notices = append(r.Notices, noTasksNotice)
	} else if len(r.Rows) == 0 {
		r.Notices = append(r.Notices, report.Notice{
			Code: "no_escalations",
			Text: "No task escalated. If yours do, send attempt as escalation with the calls to the larger model.",
		})
	}
	return r, r.ApplyPaging(filter.Paging, "-tasks")
}

package findings

import (
	"context"
	"fmt"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// The kinds of plan finding that a cost limit can reduce.
const (
	lossesKind   = "losses"
	freeTierKind = "free_tier"
)

// detectPlanLosses returns the loss or the unpaid cost of each plan.
func detectPlanLosses(scope *analytics.Scope) (findings []Finding) {
	planNames := analytics.ListPlanNames(scope.Snapshot)
	groups, total := scope.GroupEntries(len(planNames), false, analytics.NewPlanIndexer(planNames))
	for i, group := range groups {
		planName := planNames[i]
		versions := scope.Config.PlanSet.FindPlan(planName)
		customers := report.FormatPlural(group.CustomerCount, "customer")
		cogs := scope.Config.Currency.FormatRounded(group.COGS)
		cogsPercent := report.FormatPercent(report.ComputeShare(group.COGS, total.COGS))
		finding := Finding{Amount: group.COGS, category: categoryLoss, planName: planName}
		switch {
		case planName == pricing.UnattributedPlan:
			finding.Kind = "unattributed"
			finding.Text = fmt.Sprintf(
				"%s of COGS (%s) names no customer, so nobody is charged for it.",
				cogs,
				cogsPercent,
			)
			finding.Link = "/settings/health"
			finding.LinkLabel = "Trace it"
		case planName == pricing.NoPlan && !group.Revenue.Has(money.RevenueUnknown):
			finding.Kind = "no_plan"
			finding.Text = fmt.Sprintf("%s with no subscription cost %s and paid nothing.", customers, cogs)
			finding.Link = scope.BuildLink("/customers", "plan", planName)
			finding.LinkLabel = "See who"
		case versions != nil && versions.GetLatest().IsFree() && group.Revenue.Amount.IsZero():
			finding.Kind = freeTierKind
			finding.Text = fmt.Sprintf("%s on %s cost %s, which is %s of COGS.", customers, planName, cogs, cogsPercent)
			finding.Link = scope.BuildLink("/free-tier")
			finding.LinkLabel = "See whether it pays"
		case group.UnprofitableCount > 0:
			finding.Kind = lossesKind
			finding.Amount = group.Loss
			finding.Text = fmt.Sprintf(
				"%s of the %s on %s cost %s more than they paid.",
				report.FormatCount(group.UnprofitableCount),
				report.FormatPlural(group.PayingCount, "paying customer"),
				planName,
				scope.Config.Currency.FormatRounded(group.Loss),
			)
			finding.Link = scope.BuildLink("/customers", "plan", planName, "sort", "margin")
			finding.LinkLabel = "See who"
		default:
			continue
		}
		findings = append(findings, finding)
	}
	return findings
}

// measurePlanLimits returns the findings of detectPlanLosses, each replaced by a saving if a cost limit reduces it.
func measurePlanLimits(ctx context.Context, analysis *monthAnalysis) ([]Finding, error) {
	scope := analysis.monthScope
	findings := detectPlanLosses(scope)
	var planNames []string
	for _, finding := range findings {
		if (finding.Kind == lossesKind || finding.Kind == freeTierKind) && analysis.minSaving.Less(finding.Amount) {
			planNames = append(planNames, finding.planName)
		}
	}
	stack, err := analysis.getLeverStack(ctx)
	if err != nil {
		return nil, err
	}
	cacheName := fmt.Sprintf("limits %q %v", planNames, stack.levers)
	limits, err := analysis.computeCached(ctx, cacheName, func() ([]optimize.CostLimitProposal, error) {
		return optimize.FindCostLimits(ctx, scope, stack.levers, planNames)
	},
	)
	if err != nil {
		return nil, err
	}
	for _, limit := range limits {
		index := slices.IndexFunc(findings, func(finding Finding) bool { return finding.planName == limit.Plan.Name })
		if index < 0 || !analysis.minSaving.Less(limit.MarginGain) {
			continue
		}
		finding := findings[index]
		finding.Amount = limit.MarginGain
		finding.LinkLabel = "Try the limit"
		finding.Text += fmt.Sprintf(
			" A limit of %s would affect %s.",
			formatLimit(scope.Config.PlanSet, &limit.Plan),
			report.FormatPlural(limit.LimitedCount, "customer"),
		)
		findings[index] = newSaving(scope, finding, "/lab", &simulate.Scenario{
			Name:   "Limit " + limit.Plan.Name,
			Levers: stack.levers,
			Plans:  []pricing.Plan{limit.Plan},
		})
	}
	return findings, nil
}

func formatLimit(planSet *pricing.PlanSet, plan *pricing.Plan) string {
	currency := planSet.ResolveCurrency(plan)
	switch limit := plan.Limit; {
	case limit.PerSeat.IsZero():
		return currency.FormatAmount(limit.At) + " of cost a month"
	case limit.At.IsZero():
		return currency.FormatAmount(limit.PerSeat) + " of cost a seat"
	default:
		return currency.FormatAmount(limit.At) + " of cost and " + currency.FormatAmount(limit.PerSeat) + " a seat"
	}
}

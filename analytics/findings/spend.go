package findings

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/distribution"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// detectTopSpend returns findings for the costliest model and the costliest 10% of customers.
func detectTopSpend(ctx context.Context, scope *analytics.Scope) ([]Finding, error) {
	costByModel := computeCostByModel(scope)
	if len(costByModel) == 0 {
		return nil, nil
	}
	var totalCost money.Amount
	for _, cost := range costByModel {
		totalCost = totalCost.Add(cost)
	}
	newSpendFinding := func(kind, subject string, cost money.Amount, pagePath, linkLabel string) Finding {
		percent := report.FormatPercent(report.ComputeShare(cost, totalCost))
		costText := scope.Config.Currency.FormatRounded(cost)
		return Finding{
			Kind:      kind,
			Amount:    cost,
			Text:      fmt.Sprintf("%s cost %s, which is %s of request cost.", subject, costText, percent),
			Link:      scope.BuildLink(pagePath),
			LinkLabel: linkLabel,
			category:  categorySpend,
		}
	}
	topModel := slices.MaxFunc(slices.Sorted(maps.Keys(costByModel)), func(a, b string) int {
		return costByModel[a].Cmp(costByModel[b])
	})
	findings := []Finding{newSpendFinding("top_model", topModel, costByModel[topModel], "/usage", "See usage")}
	customerCosts := analytics.MapAccounts(scope, func(_ int, account *ledger.Account, cost *money.Amount) bool {
		sum := scope.SumAccountEntries(account)
		*cost = sum.Cost.Priced
		return account.IsCustomer() && !sum.IsEmpty()
	})
	if len(customerCosts) < 2 {
		return findings, nil
	}
	topDecileCount := (len(customerCosts) + 9) / 10
	topCosts, err := distribution.QueryTopCosts(ctx, []distribution.Costs{{distribution.All: customerCosts}})
	if err != nil {
		return nil, err
	}
	topDecileCost := topCosts[distribution.All].Top10Percent
	subject := fmt.Sprintf(
		"The costliest %s of %s",
		report.FormatCount(topDecileCount),
		report.FormatPlural(len(customerCosts), "customer"),
	)
	return append(findings, newSpendFinding("top_customers", subject, topDecileCost, "/customers", "See who")), nil
}

// computeCostByModel returns the request cost per model. Like COGS, it excludes internal traffic.
func computeCostByModel(scope *analytics.Scope) map[string]money.Amount {
	costByModel := map[string]money.Amount{}
	for model, totals := range scope.GroupTotals("model") {
		costByModel[model] = totals.Cost.Priced
	}
	if internalScope := *scope; scope.Plan == "" {
		internalScope.Plan = pricing.InternalPlan
		for model, totals := range internalScope.GroupTotals("model") {
			costByModel[model] = costByModel[model].Sub(totals.Cost.Priced)
		}
	}
	return costByModel
}

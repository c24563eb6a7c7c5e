package alert

import (
	"fmt"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/variance"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// minHistoryDays is the number of days of data required before lastUsageDay to evaluate a month.
const minHistoryDays = 3

// shouldProject reports whether the month of lastUsageDay is incomplete. A complete month is evaluated on actual
// values.
func (e *evaluator) shouldProject() bool {
	month, isInProgress := variance.GetRunningMonth(e.Snapshot)
	return isInProgress && month == e.lastUsageDay.GetMonth()
}

func (e *evaluator) isMonthHistorical() bool {
	return e.isHistoricalDay(e.lastUsageDay) || e.lastUsageDay.GetMonth() != e.today.GetMonth()
}

func (e *evaluator) formatPeriodLabel() string {
	if e.shouldProject() {
		return "projected for " + formatMonth(e.lastUsageDay)
	}
	return "in " + formatMonth(e.lastUsageDay)
}

// evaluateCustomerLosses finds customers with a negative monthly margin. An incident resolves when the margin exceeds
// 10%.
func (e *evaluator) evaluateCustomerLosses(rule *Rule) ([]finding, error) {
	minLoss, err := e.convertThreshold(rule.Threshold, rule.Currency)
	if err != nil || e.lastUsageDay-e.FirstDay < minHistoryDays {
		return nil, err
	}
	openKeys := map[string]bool{}
	for _, incident := range e.state.listOpenIncidents(rule.ID) {
		openKeys[incident.Key] = true
	}
	scope := &analytics.Scope{Snapshot: e.Snapshot, Filter: e.getMonthFilter(), Accounts: e.Accounts}
	isProjected := e.shouldProject()
	periodLabel := e.formatPeriodLabel()
	isHistorical := e.isMonthHistorical()
	accountFindings := analytics.MapAccounts(
		scope,
		func(_ int, account *ledger.Account, accountFindings **finding) bool {
			totals := scope.SumAccountEntries(account)
			revenue := totals.Revenue.Amount
			cogs := totals.COGS
			if !account.IsCustomer() || !totals.GetMarginFigures().Revenue.Known ||
				!revenue.IsPositive() && !openKeys[account.ID] && (!isProjected || !e.hasUpcomingPaidPeriod(account)) {
				return false
			}
			if isProjected && (openKeys[account.ID] || !e.hasSafeMargin(scope, account, &totals)) {
				revenue, cogs, _ = variance.ProjectCustomerMonth(e.Snapshot, account)
			}
			margin := revenue.Sub(cogs)
			shouldOpen := !margin.Neg().Less(minLoss)
			if !revenue.IsPositive() || !shouldOpen && (!openKeys[account.ID] || revenue.Less(margin.MulInt(10))) {
				return false
			}
			*accountFindings = &finding{
				shouldOpen:   shouldOpen,
				isHistorical: isHistorical,
				severity:     -margin.ToFloat64(),
				Key:          account.ID,
				Subject:      account.GetLabel(),
				Customer:     account.ID,
				Value:        margin,
				Unit:         string(e.Config.Currency),
				Link:         scope.BuildLink("/customer", "customer", account.ID),
				Detail: fmt.Sprintf(
					"Margin of %s %s: %s of COGS against %s of revenue.",
					e.Config.Currency.FormatAmount(margin),
					periodLabel,
					e.Config.Currency.FormatAmount(cogs),
					e.Config.Currency.FormatAmount(revenue),
				),
			}
			return true
		},
	)
	findings := make([]finding, len(accountFindings))
	for i, finding := range accountFindings {
		findings[i] = *finding
	}
	return findings, nil
}

// hasUpcomingPaidPeriod reports whether account is on a paid plan between lastUsageDay and the end of the month, for
// example because its trial is about to end or its allowance is not yet exhausted.
func (e *evaluator) hasUpcomingPaidPeriod(account *ledger.Account) (hasPaidPeriod bool) {
	pricing.ForEachPeriod(
		account.Intervals,
		e.lastUsageDay,
		(e.lastUsageDay.GetMonth() + 1).GetFirstDay(),
		func(period pricing.Period) {
			hasPaidPeriod = hasPaidPeriod || period.Plan.IsDefined() && !period.IsFree()
		},
	)
	return hasPaidPeriod
}

// hasSafeMargin reports whether COGS is below half of revenue, both for the month to date and extrapolated from the
// projection's basis days. It lets most customers skip the projection.
func (e *evaluator) hasSafeMargin(
	scope *analytics.Scope,
	account *ledger.Account,
	monthTotals *analytics.MarginTotals,
) bool {
	if !monthTotals.COGS.MulInt(2).Less(monthTotals.Revenue.Amount) {
		return false
	}
	basisDays := variance.CountBasisDays(scope, account, e.lastUsageDay)
	recentCOGS := e.Config.PlanSet.ApplyOverhead(
		e.SumUsage(account.DailyUsage.SelectRange(e.lastUsageDay-basisDays, e.lastUsageDay+1)).Cost.Priced,
	)
	return recentCOGS.MulRatio(2*int64(e.lastUsageDay.GetDayOfMonth()), int64(basisDays)).
		Less(monthTotals.Revenue.Amount)
}

// evaluatePlanMargins finds plans below the target margin. An incident resolves 2 percentage points above the target.
func (e *evaluator) evaluatePlanMargins(rule *Rule) (findings []finding, err error) {
	plans := []string{rule.Plan}
	if rule.Plan == "" {
		plans = e.Config.PlanSet.ListNames()
	}
	for _, plan := range plans {
		filter := e.getMonthFilter()
		filter.Plan = plan
		revenue, margin, err := e.computePlanMonthMargin(filter)
		if err != nil {
			return nil, err
		} else if !revenue.Known || !revenue.Amount.IsPositive() || e.lastUsageDay-e.FirstDay < minHistoryDays {
			continue
		}
		targetMargin := revenue.Amount.Mul(rule.Threshold)
		if margin.Less(targetMargin.Add(revenue.Amount.MulRatio(2, 100))) {
			marginRate := report.ComputeShare(margin, revenue.Amount)
			findings = append(findings, finding{
				shouldOpen:   margin.Less(targetMargin),
				isHistorical: e.isMonthHistorical(),
				severity:     targetMargin.Sub(margin).ToFloat64(),
				Key:          plan,
				Subject:      plan,
				Value:        convertRatioToAmount(float64(marginRate)),
				Unit:         string(unitShare),
				Link:         filter.BuildLink("/customers"),
				Detail: fmt.Sprintf(
					"Margin of %s %s, against a target of %s.",
					report.FormatPercent(marginRate),
					e.formatPeriodLabel(),
					formatPercent(rule.Threshold),
				),
			})
		}
	}
	return findings, nil
}

func (e *evaluator) computePlanMonthMargin(
	filter analytics.Filter,
) (revenue money.Optional, margin money.Amount, err error) {
	scope, err := analytics.NewScope(e.Snapshot, filter)
	if err != nil {
		return revenue, margin, err
	}
	if e.shouldProject() {
		revenue, margin = variance.ProjectMonthEnd(*scope)
		return revenue, margin, nil
	}
	var totals analytics.MarginTotals
	for _, account := range scope.Accounts {
		totals.MergeTotals(new(scope.SumAccountEntries(account)))
	}
	return totals.GetMarginFigures().Revenue, totals.GetMargin(), nil
}

// evaluateBudget compares the month's cost with the budget. An incident resolves when the month ends or corrections
// reduce the cost below 95% of the budget.
func (e *evaluator) evaluateBudget(rule *Rule) ([]finding, error) {
	budget, err := e.convertThreshold(rule.Threshold, rule.Currency)
	if err != nil {
		return nil, err
	}
	filter := e.getMonthFilter()
	filter.Plan = rule.Plan
	filter.Customer = rule.Customer
	scope, err := analytics.NewScope(e.Snapshot, filter)
	if err != nil {
		return nil, err
	}
	var usageTotals ledger.Totals
	scope.ForEachUsage(func(usageRow *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		if rule.Feature == "" || dimensions.Feature == rule.Feature {
			e.AddDailyUsage(&usageTotals, usageRow)
		}
	})
	if usageTotals.Cost.Priced.Less(budget.MulRatio(95, 100)) {
		return nil, nil
	}
	target := rule.Target
	if rule.Customer != "" {
		target.Customer = scope.Accounts[0].GetLabel()
	}
	subject := target.String()
	return []finding{
		{
			shouldOpen:   budget.Less(usageTotals.Cost.Priced),
			isHistorical: e.isHistoricalDay(e.lastUsageDay),
			Key:          e.lastUsageDay.GetMonth().String(),
			Subject:      strings.ToUpper(subject[:1]) + subject[1:],
			Customer:     rule.Customer,
			Value:        usageTotals.Cost.Priced,
			Unit:         string(e.Config.Currency),
			Link:         filter.BuildLink("/usage", "by", "feature"),
			Detail: fmt.Sprintf(
				"Cost of %s in %s, against a budget of %s.",
				e.Config.Currency.FormatAmount(usageTotals.Cost.Priced),
				formatMonth(e.lastUsageDay),
				e.Config.Currency.FormatAmount(budget),
			),
		},
	}, nil
}

// convertRatioToAmount rounds ratio to 4 decimals and clamps it to [-maxRatio, maxRatio].
func convertRatioToAmount(ratio float64) money.Amount {
	const maxRatio = 1e12
	return money.MustParse(fmt.Sprintf("%.4f", min(max(ratio, -maxRatio), maxRatio)))
}

package cost

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store"
)

// Health check keys, in descending order of severity.
const (
	CheckUnpriced             = "unpriced_model"
	CheckUndefinedPlan        = "undefined_plan"
	CheckNoCustomer           = "no_customer"
	CheckNoPlan               = "usage_without_plan"
	CheckNoUsage              = "plan_without_usage"
	CheckMissingDays          = "days_without_data"
	CheckSourceOverlap        = "overlapping_sources"
	CheckAggregateLiveOverlap = "sums_beside_live_requests"
	CheckAssumedRate          = "assumed_rate"
	CheckEstimateMismatch     = "estimate_differs"
)

// HealthChecks lists every check with its title.
var HealthChecks = []struct{ Key, Title string }{
	{Key: CheckUnpriced, Title: "Unpriced models"},
	{Key: CheckUndefinedPlan, Title: "Plans without terms"},
	{Key: CheckNoCustomer, Title: "Requests with no customer"},
	{Key: CheckNoPlan, Title: "Customers with usage but no plan"},
	{Key: CheckNoUsage, Title: "Paying customers with no usage"},
	{Key: CheckMissingDays, Title: "Days with no data"},
	{Key: CheckSourceOverlap, Title: "Sources that log the same traffic"},
	{Key: CheckAggregateLiveOverlap, Title: "Sums on days with live requests"},
	{Key: CheckAssumedRate, Title: "Assumed rates"},
	{Key: CheckEstimateMismatch, Title: "Estimates that differ from ours"},
}

// HealthRow is one data quality issue, with its size and a suggested fix.
type HealthRow struct {
	Check   string `json:"check"`
	Subject string `json:"subject"`
	Count   int64  `json:"count"`
	Unit    string `json:"unit"`
	// Amount is the affected amount, if known.
	Amount money.Optional `json:"amount"`
	Fix    string         `json:"fix"`
	Link   string         `json:"-"`
}

// HealthSummary holds the data quality metrics.
type HealthSummary struct {
	IssueCount      int          `json:"problems"`
	PricedShare     report.Share `json:"priced_share" label:"Requests with a price"`
	AttributedShare report.Share `json:"attributed_share" label:"Requests with a customer"`
}

// HealthReport lists data quality issues.
type HealthReport = report.Report[HealthSummary, HealthRow]

// BuildHealthReport checks for data issues that make a metric incorrect or unknown.
func BuildHealthReport(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter) (*HealthReport, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &HealthReport{
		Rows: slices.Concat(
			checkRates(scope),
			checkCustomers(scope),
			checkMissingDays(scope),
			checkAggregateLiveOverlaps(scope),
		),
	}
	overlaps, err := snapshot.Store.ListSourceOverlaps(ctx)
	if err != nil {
		return nil, err
	}
	result.Rows = append(result.Rows, getSourceOverlapRows(overlaps)...)
	getCheckIndex := func(row HealthRow) int {
		return slices.IndexFunc(HealthChecks, func(check struct{ Key, Title string }) bool {
			return check.Key == row.Check
		})
	}
	slices.SortStableFunc(result.Rows, func(a, b HealthRow) int {
		return cmp.Or(
			getCheckIndex(a)-getCheckIndex(b),
			b.Amount.Amount.Abs().Cmp(a.Amount.Amount.Abs()),
			cmp.Compare(b.Count, a.Count),
			cmp.Compare(a.Subject, b.Subject),
		)
	})
	totals := scope.ComputeTotals()
	unattributedTotals := sumUnattributedUsage(scope)
	result.Summary = HealthSummary{
		IssueCount: len(result.Rows),
		PricedShare: report.ComputeCountShare(
			max(0, totals.GetRequestCount()-totals.Cost.UnpricedCount),
			totals.GetRequestCount(),
		),
		AttributedShare: report.ComputeCountShare(
			totals.GetRequestCount()-unattributedTotals.GetRequestCount(),
			totals.GetRequestCount(),
		),
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

func sumUnattributedUsage(scope *analytics.Scope) (totals ledger.Totals) {
	if scope.Accounts[0].GetKey() == pricing.UnattributedPlan {
		totals = scope.ComputeAccountTotals(scope.Accounts[0])
	}
	return totals
}

func checkRates(scope *analytics.Scope) (rows []HealthRow) {
	type issueKey struct{ check, model, detail string }
	type issueTotals struct {
		ledger.Totals
		estimatedCost money.Amount
	}
	totalsByIssue := map[issueKey]*issueTotals{}
	scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		recordIssue := func(check, detail string) {
			key := issueKey{check: check, model: dimensions.Model, detail: detail}
			totalsByIssue[key] = cmp.Or(totalsByIssue[key], &issueTotals{})
			scope.AddDailyUsage(&totalsByIssue[key].Totals, dailyUsage)
			_, estimatedCost := dailyUsage.GetReportedCosts()
			totalsByIssue[key].estimatedCost = totalsByIssue[key].estimatedCost.Add(estimatedCost)
		}
		rate := dimensions.GetRate(dailyUsage.Day)
		switch dimensions.GetCostSource(rate) {
		case ledger.CostEstimated:
			recordIssue(CheckAssumedRate, "no known price, so another tool's estimate is used")
		case ledger.CostUnknown:
			if scope.Config.CanConvertCosts(dailyUsage.Day) { // A missing exchange rate has a notice of its own.
				recordIssue(CheckUnpriced, "")
			}
		case ledger.CostFromRate:
			for _, assumption := range rate.ListAssumptions(new(dailyUsage.GetCounts())) {
				recordIssue(CheckAssumedRate, assumption)
			}
			if dimensions.HasEstimatedCost {
				recordIssue(CheckEstimateMismatch, store.FormatSourceName(dimensions.Source))
			}
		}
	})
	for key, issueTotals := range totalsByIssue {
		row := HealthRow{
			Check:   key.check,
			Subject: key.model,
			Count:   issueTotals.GetRequestCount(),
			Unit:    "request",
			Amount:  money.NewOptional(issueTotals.Cost.Priced),
			Link:    "/settings/prices?" + url.Values{"model": {key.model}}.Encode(),
		}
		switch difference := issueTotals.estimatedCost.Sub(issueTotals.Cost.Priced); key.check {
		case CheckUnpriced:
			row.Amount = money.Optional{}
			row.Count = issueTotals.Cost.UnpricedCount
			row.Fix = "Add its price, or an alias to the model behind it."
			if suggestions := scope.Config.Catalog.SuggestModels(key.model); len(suggestions) > 0 {
				row.Fix += " The nearest name is " + suggestions[0].Model + "."
			}
		case CheckAssumedRate:
			row.Subject = key.model + ": " + key.detail
			row.Fix = "Add the real rate as a price of your own."
		case CheckEstimateMismatch:
			if !issueTotals.Cost.Priced.Less(difference.Abs().MulInt(100)) { // The difference is at most 1%.
				continue
			}
			row.Amount = money.NewOptional(difference)
			row.Fix = fmt.Sprintf(
				"%s says %s and our rates %s, which count. If you pay other rates, add them.",
				key.detail,
				scope.Config.Currency.FormatAmount(issueTotals.estimatedCost),
				scope.Config.Currency.FormatAmount(issueTotals.Cost.Priced),
			)
		}
		rows = append(rows, row)
	}
	return rows
}

func checkCustomers(scope *analytics.Scope) (rows []HealthRow) {
	if totals := sumUnattributedUsage(scope); totals.GetRequestCount() > 0 {
		rows = append(rows, HealthRow{
			Check:   CheckNoCustomer,
			Subject: pricing.UnattributedPlan,
			Count:   totals.GetRequestCount(),
			Unit:    "request",
			Amount:  totals.Cost.ToOptional(),
			Fix:     "Send customer_id or user_id with each request, or import a customers file that maps keys or teams to customers.",
			Link:    "/import",
		})
	}
	type issueTotals struct {
		customerIDs []string
		revenue     money.Amount
		cost        money.Cost
	}
	var noPlanIssue, noUsageIssue issueTotals
	issuesByUndefinedPlan := map[string]*issueTotals{}
	for _, account := range scope.Accounts {
		var sum analytics.MarginTotals
		for i := range account.RestatedEntries {
			entry := &account.RestatedEntries[i]
			if entry.Until <= scope.From || entry.From >= scope.Until || !scope.CoversPlan(entry.Plan.Name) {
				continue
			}
			sum.AddEntry(entry)
			issue := &noPlanIssue
			if entry.Invoiced != nil && entry.Invoiced.Billed.IsPositive() {
				continue
			}
			if planName := entry.Plan.Name; planName != pricing.NoPlan {
				if entry.Plan.IsRevenueKnown() || !account.IsCustomer() {
					continue
				}
				issuesByUndefinedPlan[planName] = cmp.Or(issuesByUndefinedPlan[planName], &issueTotals{})
				issue = issuesByUndefinedPlan[planName]
			}
			issue.cost = issue.cost.Add(entry.Cost)
			if len(issue.customerIDs) == 0 || issue.customerIDs[len(issue.customerIDs)-1] != account.ID {
				issue.customerIDs = append(issue.customerIDs, account.ID)
			}
		}
		if sum.Revenue.Amount.IsPositive() && len(account.DailyUsage) == 0 {
			noUsageIssue.customerIDs = append(noUsageIssue.customerIDs, account.ID)
			noUsageIssue.revenue = noUsageIssue.revenue.Add(sum.Revenue.Amount)
		}
	}
	formatExampleIDs := func(customerIDs []string) string {
		slices.Sort(customerIDs)
		if len(customerIDs) > 3 {
			return strings.Join(customerIDs[:3], ", ") + ", …"
		}
		return strings.Join(customerIDs, ", ")
	}
	const idMismatchHint = " If the logs and the billing system use different ids, import a customers file that maps one to the other."
	if len(noPlanIssue.customerIDs) > 0 {
		rows = append(rows, HealthRow{
			Check:   CheckNoPlan,
			Subject: formatExampleIDs(noPlanIssue.customerIDs),
			Count:   int64(len(noPlanIssue.customerIDs)),
			Unit:    "customer",
			Amount:  noPlanIssue.cost.ToOptional(),
			Fix:     "Import their subscriptions, or mark one plan as the default." + idMismatchHint,
			Link:    scope.BuildLink("/customers", "plan", pricing.NoPlan),
		})
	}
	if len(noUsageIssue.customerIDs) > 0 {
		rows = append(rows, HealthRow{
			Check:   CheckNoUsage,
			Subject: formatExampleIDs(noUsageIssue.customerIDs),
			Count:   int64(len(noUsageIssue.customerIDs)),
			Unit:    "customer",
			Amount:  money.NewOptional(noUsageIssue.revenue),
			Fix:     "They may simply be idle." + idMismatchHint,
			Link:    scope.BuildLink("/customers", "sort", "requests"),
		})
	}
	for _, planName := range slices.Sorted(maps.Keys(issuesByUndefinedPlan)) {
		rows = append(rows, HealthRow{
			Check:   CheckUndefinedPlan,
			Subject: planName,
			Count:   int64(len(issuesByUndefinedPlan[planName].customerIDs)),
			Unit:    "customer",
			Amount:  issuesByUndefinedPlan[planName].cost.ToOptional(),
			Fix:     "Subscriptions name this plan, but nothing says what it charges. Add it to the plans.",
			Link:    "/settings/plans/edit?" + url.Values{"name": {planName}}.Encode(),
		})
	}
	return rows
}

func checkMissingDays(scope *analytics.Scope) (rows []HealthRow) {
	firstDay := max(scope.FirstDay, scope.From)
	until := scope.GetObservedEnd()
	if firstDay >= until {
		return nil
	}
	hasUsage := make([]bool, until-firstDay)
	for _, planTotals := range scope.UsageByPlan {
		for usageRows := planTotals.Daily.SelectRange(firstDay, until); len(usageRows) > 0; usageRows = usageRows.SelectRange(usageRows[0].Day+1, until) {
			hasUsage[usageRows[0].Day-firstDay] = true
		}
	}
	for day := firstDay; day < until; day++ {
		gapStartDay := day
		for day < until && !hasUsage[day-firstDay] {
			day++
		}
		if day > gapStartDay {
			rows = append(rows, HealthRow{
				Check:   CheckMissingDays,
				Subject: formatDayRange(gapStartDay, day-1),
				Count:   int64(day - gapStartDay),
				Unit:    "day",
				Amount:  money.Optional{},
				Fix:     "If there was traffic, import the logs of these days. Fees accrue on every day of a month with usage, so its margin is too high without them.",
				Link:    "/import",
			})
		}
	}
	return rows
}

func formatDayRange(firstDay, lastDay calendar.Day) string {
	if firstDay == lastDay {
		return firstDay.String()
	}
	return firstDay.String() + " to " + lastDay.String()
}

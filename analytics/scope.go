package analytics

import (
	"slices"
	"strings"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

// Scope is a Filter applied to a ledger snapshot.
type Scope struct {
	*ledger.Snapshot
	Filter
	// Accounts holds the accounts that the filter can match.
	Accounts []*ledger.Account
}

// NewScope validates the filter against the snapshot, so that an unknown plan or customer returns an error instead of
// an empty report. Filter.Customer is matched by ID first, then by display name.
func NewScope(snapshot *ledger.Snapshot, filter Filter) (*Scope, error) {
	scope := &Scope{Snapshot: snapshot, Filter: filter, Accounts: snapshot.Accounts}
	if filter.Plan != "" {
		planNames := ListPlanNames(snapshot)
		// Prefer an exact match, because a closed month can use a different spelling than the current configuration.
		i := slices.Index(planNames, filter.Plan)
		if i < 0 {
			i = slices.IndexFunc(planNames, func(name string) bool { return pricing.IsSameName(name, filter.Plan) })
		}
		if i < 0 {
			return nil, usererror.Newf(
				"there is no plan %q; the plans are: %s",
				filter.Plan,
				strings.Join(planNames, ", "),
			)
		}
		scope.Plan = planNames[i]
	}
	if filter.Customer != "" {
		account := snapshot.FindReportingAccount(filter.Customer)
		if account == nil && filter.Customer == pricing.UnattributedPlan {
			account = snapshot.FindAccount("")
		}
		if account == nil {
			matchingAccounts := slices.DeleteFunc(
				slices.Clone(snapshot.Accounts),
				func(account *ledger.Account) bool { return !strings.EqualFold(account.Name, filter.Customer) },
			)
			switch len(matchingAccounts) {
			case 0:
			case 1:
				account = matchingAccounts[0]
				scope.Customer = matchingAccounts[0].ID
			default:
				return nil, usererror.Newf(
					"%d customers are named %q; give an id, such as %s",
					len(matchingAccounts),
					filter.Customer,
					matchingAccounts[0].ID,
				)
			}
		}
		if account == nil {
			return nil, usererror.Newf("there is no customer %q; the customers report lists their ids", filter.Customer)
		}
		scope.Accounts = []*ledger.Account{account}
	}
	return scope, nil
}

// NewMonthlyScope is NewScope for monthly metrics. It rejects a period that is not on month boundaries.
func NewMonthlyScope(snapshot *ledger.Snapshot, filter Filter) (*Scope, error) {
	if !filter.HasWholeMonths() {
		return nil, usererror.Newf(
			"revenue and margin go by calendar month; give from and to as months, such as %s",
			max(filter.From, snapshot.FirstDay).GetMonth(),
		)
	}
	return NewScope(snapshot, filter)
}

// ListPlanNames returns the configured plans, then the pseudo-plans with usage, then the plans that exist only in
// closed months.
func ListPlanNames(snapshot *ledger.Snapshot) []string {
	planNames := snapshot.Config.PlanSet.ListNames()
	for _, name := range []string{
		pricing.NoPlan,
		pricing.UnattributedPlan,
		pricing.InternalPlan,
		pricing.UnreconciledPlan,
	} {
		if snapshot.HasUsageOnPlan(name) {
			planNames = append(planNames, name)
		}
	}
	for _, closedMonth := range snapshot.Config.ClosedMonths {
		for _, name := range closedMonth.ListPlanNames() {
			if !slices.Contains(planNames, name) {
				planNames = append(planNames, name)
			}
		}
	}
	return planNames
}

func (s *Scope) CoversPlan(name string) bool { return s.Plan == "" || s.Plan == name }

// CoversEntry reports whether entry starts in the scope's period and matches its plan.
func (s *Scope) CoversEntry(entry *ledger.Entry) bool {
	return entry.From >= s.From && entry.From < s.Until && s.CoversPlan(entry.Plan.Name)
}

// ListCoveredMonths returns the scope's months that have usage, or had usage at closing.
func (s *Scope) ListCoveredMonths() []calendar.Month {
	return slices.DeleteFunc(s.ListReportedMonths(), func(month calendar.Month) bool { return !s.overlapsMonth(month) })
}

// ListCompleteMonths returns the results of ListCoveredMonths that are not partial.
func (s *Scope) ListCompleteMonths() []calendar.Month {
	return slices.DeleteFunc(s.ListCoveredMonths(), s.IsPartialMonth)
}

// CountObservedDays returns the number of days of the period within the data range, excluding months without usage.
func (s *Scope) CountObservedDays() (dayCount int64) {
	for _, month := range s.ListMonths() {
		dayCount += int64(
			max(0, min((month+1).GetFirstDay(), s.GetObservedEnd())-max(month.GetFirstDay(), s.From, s.FirstDay)),
		)
	}
	return dayCount
}

// ForEachUsage calls visit for the scope's usage. A row may aggregate multiple customers, and multiple days of a month
// that share one rate.
func (s *Scope) ForEachUsage(visit func(*ledger.DailyUsage, *ledger.UsageDimensions)) {
	s.ForEachUsageAtGranularity(s.HasWholeMonths(), visit)
}

// ForEachDailyUsage is ForEachUsage without aggregation across days, for repricing usage at other rates.
func (s *Scope) ForEachDailyUsage(visit func(*ledger.DailyUsage, *ledger.UsageDimensions)) {
	s.ForEachUsageAtGranularity(false, visit)
}

func (s *Scope) ForEachUsageAtGranularity(
	shouldUseMonthlyTotals bool,
	visit func(*ledger.DailyUsage, *ledger.UsageDimensions),
) {
	if s.Customer != "" {
		s.ForEachAccountUsage(s.Accounts[0], visit)
		return
	}
	for plan, planTotals := range s.UsageByPlan {
		switch {
		case !s.CoversPlan(plan):
		case shouldUseMonthlyTotals:
			s.visitUsageRows(planTotals.Monthly.SelectRange(s.From, s.Until), visit)
		default:
			s.visitUsageRows(planTotals.Daily.SelectRange(s.From, s.Until), visit)
		}
	}
}

// ForEachAccountUsage calls visit for one account's usage in the scope.
func (s *Scope) ForEachAccountUsage(account *ledger.Account, visit func(*ledger.DailyUsage, *ledger.UsageDimensions)) {
	for i := range account.Intervals {
		if interval := &account.Intervals[i]; s.CoversPlan(interval.Plan.GetName()) {
			s.visitUsageRows(
				account.DailyUsage.SelectRange(max(s.From, interval.From), min(s.Until, interval.Until)),
				visit,
			)
		}
	}
}

func (s *Scope) visitUsageRows(
	usageRows ledger.DailyUsageList,
	visit func(*ledger.DailyUsage, *ledger.UsageDimensions),
) {
	for i := range usageRows {
		visit(&usageRows[i], s.Dimensions[usageRows[i].DimensionsIndex])
	}
}

// MapAccounts calls buildRow for each account in parallel, and returns the rows for which it returned true.
func MapAccounts[R any](
	scope *Scope,
	buildRow func(workerIndex int, account *ledger.Account, row *R) (shouldKeep bool),
) []R {
	rows := make([]R, len(scope.Accounts))
	isRetained := make([]bool, len(scope.Accounts))
	ledger.ForEachAccountBatch(scope.Accounts, func(workerIndex, startIndex int, accountBatch []*ledger.Account) {
		for i, account := range accountBatch {
			isRetained[startIndex+i] = buildRow(workerIndex, account, &rows[startIndex+i])
		}
	})
	retainedCount := 0
	for i := range rows {
		if isRetained[i] {
			if retainedCount != i {
				rows[retainedCount] = rows[i]
			}
			retainedCount++
		}
	}
	return rows[:retainedCount]
}

func (s *Scope) overlapsMonth(month calendar.Month) bool {
	return (month+1).GetFirstDay() > s.From && month.GetFirstDay() < s.Until
}

// GetObservedEnd returns the day after the last day of the period that is within the data range.
func (s *Scope) GetObservedEnd() calendar.Day { return min(s.Until, s.LastDay+1) }

func (s *Scope) hasPlanOrCustomerFilter() bool { return s.Plan != "" || s.Customer != "" }

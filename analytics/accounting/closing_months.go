package accounting

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/config"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Values of MonthCloseStatus.State.
const (
	MonthRunning  = "running"
	MonthOpen     = "open"
	MonthClosed   = "closed"
	MonthRestated = "restated"
)

// MonthCloseStatus holds the state of a month and the checks to review before closing it.
type MonthCloseStatus struct {
	Month calendar.Month `json:"month"`
	State string         `json:"state"`
	analytics.MarginFigures
	// Restatement is the current margin minus the margin at closing.
	Restatement money.Optional `json:"restatement"`
	ClosedAt    string         `json:"closed_at" label:"Closed (UTC)"`
	ClosedBy    string         `json:"closed_by"`
	// CheckNames is the comma-separated names of Checks, for table output.
	CheckNames string          `json:"to_check"`
	Checks     []report.Notice `json:"checks"`
	// CanClose is false if the month is running, is closed, has unknown revenue or lacks an exchange rate.
	CanClose bool `json:"closable"`
}

// IsClosed reports whether State is MonthClosed or MonthRestated.
func (m *MonthCloseStatus) IsClosed() bool { return m.State == MonthClosed || m.State == MonthRestated }

// MarkClosed sets State to MonthClosed, copies the closing time and user, and sets Restatement to 0.
func (m *MonthCloseStatus) MarkClosed(closedMonth *config.ClosedMonth) {
	m.State = MonthClosed
	m.ClosedAt = closedMonth.ClosedAt.Format(time.DateTime)
	m.ClosedBy = closedMonth.ClosedBy
	m.CanClose = false
	m.Restatement = money.NewOptional(money.Zero)
}

// ListMonthCloseStatuses returns the status, as of now, of each month with data in the filter's period.
func ListMonthCloseStatuses(snapshot *ledger.Snapshot, filter analytics.Filter, now time.Time) []MonthCloseStatus {
	scope := &analytics.Scope{Snapshot: snapshot, From: filter.From, Until: filter.Until, Accounts: snapshot.Accounts}
	months, getMonthIndex := scope.NewMonthIndexer()
	groups, _ := scope.GroupEntries(len(months), false, getMonthIndex)
	closedMonths := scope.ListClosedMonths()
	restatements := scope.RestateMonths(closedMonths, true)
	var statuses []MonthCloseStatus
	for i, month := range months {
		status := MonthCloseStatus{
			Month:         month,
			State:         MonthOpen,
			MarginFigures: groups[i].GetMarginFigures(),
			Checks:        []report.Notice{},
		}
		sum := &groups[i].MarginTotals
		if closedMonth := snapshot.Config.FindClosedMonth(month); closedMonth != nil {
			status.MarkClosed(closedMonth)
			// The month was closed in a different currency.
			if closedIndex := slices.Index(closedMonths, month); closedIndex < 0 {
				status.State = MonthRestated
				status.Restatement = money.Optional{}
			} else if restatements[closedIndex].ChangedAccountCount > 0 {
				status.State = MonthRestated
				status.Restatement = restatements[closedIndex].GetFigures().MarginChange
			}
		} else {
			if calendar.GetDay(now.In(snapshot.Config.Zone)).GetMonth() <= month {
				status.State = MonthRunning
			}
			status.CanClose = status.State == MonthOpen && !sum.IsEmpty()
			addCloseChecks(scope, &status, sum)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func addCloseChecks(scope *analytics.Scope, status *MonthCloseStatus, sum *analytics.MarginTotals) {
	var checkNames []string
	addCheck := func(code, name, link, format string, args ...any) {
		checkNames = append(checkNames, name)
		status.Checks = append(status.Checks, report.Notice{Code: code, Link: link, Text: fmt.Sprintf(format, args...)})
	}
	firstDay := status.Month.GetFirstDay()
	lastDay := status.Month.GetLastDay()
	if sum.Revenue.Has(money.RevenueUnknown) {
		status.CanClose = false
		addCheck(
			"unknown_revenue",
			"unknown revenue",
			"/settings/health",
			"Some revenue is unknown, so the month cannot be closed: import the plans and subscriptions, or the invoices.",
		)
	}
	if missingRates := scope.AppendMissingCostRates(nil, firstDay, lastDay+1); len(missingRates) > 0 {
		status.CanClose = false
		addCheck(
			"missing_rate",
			"no exchange rate",
			analytics.CurrencySettingsPath,
			"COGS leaves out a cost or a bill, so the month cannot be closed: import an exchange rate from %s.",
			missingRates[0],
		)
	}
	if scope.IsPartialMonth(status.Month) && scope.HasUsageIn(status.Month) {
		addCheck(
			"partial_month",
			"partial",
			"/import",
			"The data covers only %s to %s.",
			max(scope.FirstDay, firstDay),
			min(scope.LastDay, lastDay),
		)
	}
	if sum.Cost.UnpricedCount > 0 {
		addCheck(
			"unpriced",
			"unpriced requests",
			"/settings/prices",
			"COGS leaves out %s with no known price.",
			report.FormatPlural(sum.Cost.UnpricedCount, "request"),
		)
	}
	if !hasProviderBill(scope, status.Month) {
		addCheck(
			"no_bill",
			"no bill",
			"/reconciliation",
			"No provider's bill covers the month, so COGS rests on the logs alone.",
		)
	}
	status.CheckNames = strings.Join(checkNames, ", ")
}

// ValidateMonthClose returns the status of the month, or an error if it cannot be closed at time now.
func ValidateMonthClose(snapshot *ledger.Snapshot, month calendar.Month, now time.Time) (MonthCloseStatus, error) {
	if closedMonth := snapshot.Config.FindClosedMonth(month); closedMonth != nil {
		return MonthCloseStatus{}, usererror.Newf(
			"%s was closed on %s already; to take in later changes, reopen it and close it again",
			month,
			closedMonth.ClosedAt.Format(time.DateOnly),
		)
	}
	if calendar.GetDay(now.In(snapshot.Config.Zone)).GetMonth() <= month {
		return MonthCloseStatus{}, usererror.Newf(
			"%s has not ended; it can be closed from %s, %s time",
			month,
			(month + 1).GetFirstDay(),
			snapshot.Config.Zone,
		)
	}
	statuses := ListMonthCloseStatuses(snapshot, analytics.UnrestrictedFilter.WithMonths(month, month), now)
	if len(statuses) == 0 {
		return MonthCloseStatus{}, usererror.Newf(
			"%s has no usage, so there is nothing to close; `tokenmargin months` lists the months",
			month,
		)
	}
	missingRates := snapshot.AppendMissingCostRates(nil, month.GetFirstDay(), (month + 1).GetFirstDay())
	if len(missingRates) > 0 {
		return MonthCloseStatus{}, usererror.Newf(
			"the COGS of %s leaves out a cost or a bill, so it cannot be closed; import an exchange rate from %s",
			month,
			missingRates[0],
		)
	}
	if !statuses[0].CanClose {
		return MonthCloseStatus{}, usererror.Newf(
			"some of the revenue of %s is unknown, so it cannot be closed; import the plans and subscriptions, or the invoices. The health report says which are missing",
			month,
		)
	}
	return statuses[0], nil
}

// hasProviderBill reports whether a provider bill has an amount for any day of the month.
func hasProviderBill(scope *analytics.Scope, month calendar.Month) bool {
	return slices.ContainsFunc(scope.Config.Bills.Days, func(billDay billing.BillDay) bool {
		return billDay.Measure == billing.MeasureMoney && billDay.Day.GetMonth() == month
	})
}

package variance

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/margin"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// CohortGroupings lists the values of Filter.GroupBy: signup month, months since signup, or both.
var CohortGroupings = []string{"cohort", "age", "cohort-age"}

// PreexistingCohort is the cohort of customers who predate the data.
const PreexistingCohort = "(before the data)"

// allCohortsLabel is the cohort value of rows grouped by age only.
const allCohortsLabel = "all signups"

// CohortSummary holds the margin of a set of customers.
type CohortSummary struct {
	CustomerCount int `json:"customers"`
	analytics.MarginFigures
	// MarginPerCustomer is unknown if CustomerCount is 0.
	MarginPerCustomer money.Optional `json:"margin_per_customer"`
}

// CohortRow holds the figures of a cohort, an age, or a cohort at one age.
type CohortRow struct {
	Cohort string `json:"cohort"`
	// AgeMonths is undefined if the row covers all ages or the signup day is unknown.
	AgeMonths report.Number `json:"months_since_signup"`
	CohortSummary
}

// CohortsReport lists margin by signup cohort.
type CohortsReport = report.Report[CohortSummary, CohortRow]

type cohortKey struct {
	cohort    string
	ageMonths int
}

const unknownAge = -1

type cohortTotals struct {
	analytics.MarginTotals
	customerCount int
	// lastCountedAccount prevents counting an account more than once.
	lastCountedAccount *ledger.Account
}

func (c *cohortTotals) addAccountEntry(account *ledger.Account, entry *ledger.Entry) {
	c.AddEntry(entry)
	if c.lastCountedAccount != account && account.IsCustomer() {
		c.lastCountedAccount = account
		c.customerCount++
	}
}

func (c *cohortTotals) mergeCohort(other *cohortTotals) {
	c.MergeTotals(&other.MarginTotals)
	c.customerCount += other.customerCount
}

func (c *cohortTotals) buildSummary() CohortSummary {
	summary := CohortSummary{CustomerCount: c.customerCount, MarginFigures: c.GetMarginFigures()}
	if summary.Margin.Known {
		summary.MarginPerCustomer = money.DivideOptional(summary.Margin.Amount, int64(c.customerCount))
	}
	return summary
}

type cohortAccumulator struct {
	totalsByKey map[cohortKey]*cohortTotals
	total       cohortTotals
}

func (c *cohortAccumulator) getOrCreateTotals(key cohortKey) *cohortTotals {
	if c.totalsByKey == nil {
		c.totalsByKey = map[cohortKey]*cohortTotals{}
	}
	totals := c.totalsByKey[key]
	if totals == nil {
		totals = &cohortTotals{}
		c.totalsByKey[key] = totals
	}
	return totals
}

func (c *cohortAccumulator) addAccount(scope *analytics.Scope, account *ledger.Account, groupBy string) {
	firstDay, isNewSignup := margin.FindFirstDay(scope, account)
	key := cohortKey{cohort: PreexistingCohort, ageMonths: unknownAge}
	signupMonth := firstDay.GetMonth()
	switch {
	case !account.IsCustomer():
		key.cohort = account.GetLabel()
		isNewSignup = false
	case isNewSignup && groupBy == "age":
		key.cohort = allCohortsLabel
	case isNewSignup:
		key.cohort = signupMonth.String()
	}
	entries := scope.GetEntries(account)
	for i := range entries {
		if entry := &entries[i]; scope.CoversEntry(entry) {
			if isNewSignup && groupBy != "cohort" {
				// Clamp at 0, because an invoice can precede the first request.
				key.ageMonths = int(max(0, entry.Month-signupMonth))
			}
			c.getOrCreateTotals(key).addAccountEntry(account, entry)
			c.total.addAccountEntry(account, entry)
		}
	}
}

// BuildCohortsReport reports the period's margin by signup month or by months since signup.
func BuildCohortsReport(snapshot *ledger.Snapshot, filter analytics.Filter) (*CohortsReport, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	groupBy := cmp.Or(filter.GroupBy, CohortGroupings[0])
	if !slices.Contains(CohortGroupings, groupBy) {
		return nil, usererror.Newf(
			"by is %q; the cohorts report goes by %s",
			groupBy,
			strings.Join(CohortGroupings, ", "),
		)
	}
	accumulators := make([]cohortAccumulator, ledger.GetWorkerCount())
	ledger.ForEachAccountBatch(scope.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		for _, account := range accountBatch {
			accumulators[workerIndex].addAccount(scope, account, groupBy)
		}
	})
	var combined cohortAccumulator
	for i := range accumulators {
		combined.total.mergeCohort(&accumulators[i].total)
		for key, totals := range accumulators[i].totalsByKey {
			combined.getOrCreateTotals(key).mergeCohort(totals)
		}
	}
	result := &CohortsReport{Summary: combined.total.buildSummary(), Notices: scope.BuildMarginNotices()}
	for _, key := range slices.SortedFunc(maps.Keys(combined.totalsByKey), compareCohortKeys) {
		row := CohortRow{
			Cohort:        key.cohort,
			AgeMonths:     report.Number(key.ageMonths),
			CohortSummary: combined.totalsByKey[key].buildSummary(),
		}
		if key.ageMonths == unknownAge {
			row.AgeMonths = report.Number(math.NaN())
		}
		result.Rows = append(result.Rows, row)
	}
	return result, result.ApplyPaging(filter.Paging, "")
}

// compareCohortKeys orders keys chronologically, with system accounts last.
func compareCohortKeys(a, b cohortKey) int {
	getSortRank := func(key cohortKey) int {
		if key.cohort != PreexistingCohort && strings.HasPrefix(key.cohort, "(") {
			return 1
		}
		return 0
	}
	return cmp.Or(getSortRank(a)-getSortRank(b), strings.Compare(a.cohort, b.cohort), a.ageMonths-b.ageMonths)
}

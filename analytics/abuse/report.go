package abuse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// Groupings lists the values of Filter.By. The first is the default.
var Groupings = []string{"finding", "account", "kind", "feature"}

// Row is a finding, one account of a finding, the total of a kind, or a plan's total for a costly feature.
type Row struct {
	// FindingID can be passed as the "finding" option to list the row's accounts.
	FindingID string `json:"finding"`
	Kind      Kind   `json:"kind"`
	// CustomerID is empty if the row covers several accounts.
	CustomerID   string         `json:"customer_id"`
	Plan         string         `json:"plan"`
	AccountCount int            `json:"accounts"`
	RequestCount int64          `json:"requests"`
	Cost         money.Optional `json:"cost"`
	// SuspectedCost is the part of Cost not counted in an earlier finding. It is unknown when grouping by feature.
	SuspectedCost money.Optional `json:"suspected_cost" label:"Counted in the total"`
	Evidence      string         `json:"evidence"`
	Mitigation    string         `json:"remedy" label:"What would stop it"`
	// ScenarioURL links to the pricing lab. It is empty if no limit or guard applies.
	ScenarioURL string `json:"what_if" label:"What-if"`
}

// Summary counts each account and each request once.
type Summary struct {
	SuspectedCost         money.Optional `json:"suspected_cost"`
	SuspectedShare        report.Share   `json:"suspected_share"`
	SuspectedAccountCount int            `json:"suspected_accounts"`
	FindingCount          int            `json:"findings"`
	FreeCost              money.Optional `json:"free_request_cost"`
	FreeAccountCount      int            `json:"free_accounts"`
}

// Report lists the abuse findings of a period.
type Report = report.Report[Summary, Row]

// BuildReport analyzes the free days in the filter. If findingID is not empty, it lists that finding's accounts.
func BuildReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	findingID string,
) (*Report, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	// Detection compares a customer with all other customers, so clear the customer filter.
	allCustomersScope := *scope
	allCustomersScope.Customer = ""
	allCustomersScope.Accounts = snapshot.Accounts
	// Mitigations depend on whole months and on the cycles that overlap them, so the cached result does too.
	cacheKey := fmt.Sprint(
		"abuse since ",
		snapshot.FirstDay,
		" in ",
		max(scope.From, snapshot.FirstDay),
		" to ",
		min(scope.Until, snapshot.LastDay+1),
	)
	analysis, err := analytics.ComputeCached(
		ctx,
		widenToWholeMonths(&allCustomersScope),
		cacheKey,
		maxCycleDays,
		func() (*abuseAnalysis, error) { return analyzeAbuse(ctx, &allCustomersScope) },
	)
	if err != nil {
		return nil, err
	}
	if scope.Customer != "" {
		analysis = analysis.filterToCustomer(scope)
	}
	r := &Report{Summary: analysis.buildSummary(), Notices: slices.Concat(scope.BuildCostNotices(), analysis.notices)}
	if analysis.freeAccountCount == 0 {
		r.Notices = append(r.Notices, report.Notice{
			Code: "no_free_use",
			Text: "No customer has usage on a free plan or a trial in this period.",
		})
	}
	selectedFindings := analysis.findings
	if findingID != "" {
		selectedFindings = slices.DeleteFunc(
			slices.Concat(selectedFindings, analysis.featureFindings),
			func(other *abuseFinding) bool { return other.id != findingID },
		)
		filter.GroupBy = "account"
		if len(selectedFindings) == 0 {
			return nil, usererror.Newf(
				"there is no finding %q in this period; the abuse report lists their ids",
				findingID,
			)
		}
	}
	switch filter.GroupBy {
	case "", "finding":
		r.Rows = buildFindingRows(selectedFindings)
	case "feature":
		r.Rows = buildFindingRows(analysis.featureFindings)
	case "account":
		r.Rows = buildAccountRows(selectedFindings)
	case "kind":
		r.Rows = buildKindRows(selectedFindings)
		for i := 0; i < len(r.Rows) && !r.Summary.FreeCost.Known; i++ {
			r.Rows[i].Cost = money.Optional{}
			r.Rows[i].SuspectedCost = money.Optional{}
		}
		return r, r.ApplyPaging(filter.Paging, "")
	default:
		return nil, usererror.Newf(
			"by is %q; the abuse report goes by %s",
			filter.GroupBy,
			strings.Join(Groupings, ", "),
		)
	}
	return r, r.ApplyPaging(filter.Paging, "-cost")
}

// filterToCustomer restricts the analysis to the scope's single customer.
func (a *abuseAnalysis) filterToCustomer(scope *analytics.Scope) *abuseAnalysis {
	filterFindings := func(findings []*abuseFinding) (filtered []*abuseFinding) {
		for _, finding := range findings {
			i := slices.IndexFunc(finding.members, func(member findingMember) bool {
				return member.id == scope.Accounts[0].ID
			})
			if i >= 0 {
				customerFinding := *finding
				customerFinding.members = finding.members[i : i+1]
				filtered = append(filtered, &customerFinding)
			}
		}
		return filtered
	}
	filtered := &abuseAnalysis{
		findings:        filterFindings(a.findings),
		featureFindings: filterFindings(a.featureFindings),
		notices:         a.notices,
	}
	for _, account := range collectFreeAccounts(scope) {
		filtered.freeTotals = account.getTotals()
		filtered.freeAccountCount = 1
	}
	return filtered
}

// memberAccumulator sums finding members. deduplicatedTotals excludes members with isAlreadyCounted.
type memberAccumulator struct {
	grossTotals, deduplicatedTotals    costTotals
	accountCount, distinctAccountCount int
}

func (a *memberAccumulator) addMembers(members ...findingMember) *memberAccumulator {
	for _, member := range members {
		a.grossTotals.addTotals(member.costTotals)
		a.accountCount++
		if !member.isAlreadyCounted {
			a.deduplicatedTotals.addTotals(member.costTotals)
			a.distinctAccountCount++
		}
	}
	return a
}

func (accumulator *memberAccumulator) buildRow(kind Kind) Row {
	return Row{
		Kind:          kind,
		AccountCount:  accumulator.accountCount,
		RequestCount:  accumulator.grossTotals.requestCount,
		Cost:          accumulator.grossTotals.getKnownCost(),
		SuspectedCost: accumulator.deduplicatedTotals.getKnownCost(),
	}
}

func (a *abuseAnalysis) buildSummary() Summary {
	var accumulator memberAccumulator
	for _, finding := range a.findings {
		accumulator.addMembers(finding.members...)
	}
	suspectedCost := accumulator.deduplicatedTotals.getKnownCost()
	// Heavy usage is detected by cost, so without a known cost the suspected cost is unknown too.
	if !a.freeTotals.getKnownCost().Known {
		suspectedCost = money.Optional{}
	}
	return Summary{
		SuspectedCost:         suspectedCost,
		SuspectedShare:        report.ComputeShare(accumulator.deduplicatedTotals.cost, a.freeTotals.cost),
		SuspectedAccountCount: accumulator.distinctAccountCount,
		FindingCount:          len(a.findings),
		FreeCost:              a.freeTotals.getKnownCost(),
		FreeAccountCount:      a.freeAccountCount,
	}
}

func (f *abuseFinding) buildRow(members ...findingMember) Row {
	accumulator := new(memberAccumulator).addMembers(members...)
	row := accumulator.buildRow(f.kind)
	row.FindingID = f.id
	row.Plan = f.plan
	row.Evidence = f.evidence
	row.Mitigation = f.mitigationText
	row.ScenarioURL = f.scenarioURL
	if len(members) == 1 {
		row.CustomerID = members[0].id
		row.Plan = members[0].plan
	}
	if f.isFeatureSummary {
		row.SuspectedCost = money.Optional{}
		row.Evidence = f.category.formatUseCount(accumulator.grossTotals.useCount) + "."
	}
	return row
}

func buildFindingRows(findings []*abuseFinding) (rows []Row) {
	for _, finding := range findings {
		rows = append(rows, finding.buildRow(finding.members...))
	}
	return rows
}

func buildAccountRows(findings []*abuseFinding) (rows []Row) {
	for _, finding := range findings {
		for _, member := range finding.members {
			rows = append(rows, finding.buildRow(member))
		}
	}
	return rows
}

func buildKindRows(findings []*abuseFinding) (rows []Row) {
	for _, kind := range Kinds {
		var accumulator memberAccumulator
		findingCount := 0
		for _, finding := range findings {
			if finding.kind == kind {
				accumulator.addMembers(finding.members...)
				findingCount++
			}
		}
		row := accumulator.buildRow(kind)
		row.Evidence = report.FormatPlural(findingCount, "finding") + "."
		rows = append(rows, row)
	}
	return rows
}

// Package optimize searches for scenarios: pricing that reaches a target margin, cost limits, and presets fitted to
// actual usage.
package optimize

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usererror"
)

// Goal is the optimization target for the filter's plan.
type Goal struct {
	// TargetMarginRate is the margin rate to reach. MaxAffectedShare is the maximum share of the plan's customers that
	// may pay more or hit a limit.
	TargetMarginRate, MaxAffectedShare float64
	// DownshiftModel, if set, makes limits downshift to this model instead of blocking.
	DownshiftModel string
}

// Candidate is one set of pricing parameters and its results.
type Candidate struct {
	PricingParams
	MarginRate    report.Share `json:"margin_rate"`
	AffectedShare report.Share `json:"affected_share" label:"Affected"`
	// The same metrics on the holdout month.
	HoldoutMarginRate    report.Share       `json:"holdout_margin_rate" label:"Margin rate, held out"`
	HoldoutAffectedShare report.Share       `json:"holdout_affected_share" label:"Affected, held out"`
	Description          string             `json:"terms"`
	Scenario             *simulate.Scenario `json:"scenario"`

	affectedCount int
	// totalChange is the sum of the absolute changes in fees, usage charges and COGS.
	totalChange money.Amount
}

// Summary holds the selected candidate and the search parameters.
type Summary struct {
	Plan string `json:"plan"`
	// IsGoalReached is false if no candidate meets both bounds. Candidate is then the closest one.
	IsGoalReached bool `json:"reached"`
	Candidate
	Meter              string       `json:"meter"`
	UnitSize           int64        `json:"per"`
	BaselineMarginRate report.Share `json:"baseline_margin_rate" label:"Margin rate today"`
	FitFrom            string       `json:"fit_from"`
	FitTo              string       `json:"fit_to"`
	// HoldoutMonth is empty if the period has only one complete month.
	HoldoutMonth   string `json:"holdout" label:"Held out"`
	CandidateCount int    `json:"tried" label:"Pricings tried"`
}

// Report has a row for the selected candidate and for each candidate on the Pareto frontier of margin rate
// and affected customers.
type Report = report.Report[Summary, Candidate]

// FindPricing finds the candidate that reaches goal.TargetMarginRate and affects the fewest customers. Ties are
// broken by the smallest totalChange.
func FindPricing(
	ctx context.Context,
	source *ledger.Ledger,
	filter analytics.Filter,
	goal Goal,
) (result *Report, err error) {
	var validationErrors usererror.List
	if filter.Plan == "" {
		validationErrors.AddErrorf("name the plan to optimize")
	}
	if !(goal.TargetMarginRate > -10 && goal.TargetMarginRate < 1) {
		validationErrors.AddErrorf(
			"margin is %v; give the margin rate to reach as a fraction below 1, such as 0.7",
			goal.TargetMarginRate,
		)
	}
	if !(goal.MaxAffectedShare >= 0 && goal.MaxAffectedShare <= 1) {
		validationErrors.AddErrorf(
			"affected is %v; give a share of customers from 0 to 1, such as 0.05",
			goal.MaxAffectedShare,
		)
	}
	if len(validationErrors) > 0 {
		return nil, validationErrors
	}
	err = source.ReadSnapshot(ctx, func(snapshot *ledger.Snapshot) error {
		search, err := newPricingSearch(snapshot, filter, goal)
		if err == nil {
			result, err = search.runSearch(ctx)
		}
		return err
	})
	return result, err
}

// pricingSearch holds the state shared by all trials.
type pricingSearch struct {
	goal                          Goal
	grid                          *searchGrid
	trainingSample, holdoutSample *accountSample
	notices                       []report.Notice
}

func newPricingSearch(snapshot *ledger.Snapshot, filter analytics.Filter, goal Goal) (*pricingSearch, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	versions := snapshot.Config.PlanSet.FindPlan(scope.Plan)
	months := scope.ListCompleteMonths()
	switch {
	case versions == nil || !versions.GetLatest().IsDefined():
		return nil, usererror.Newf(
			"the terms of %s are unknown, so it cannot be optimized; add them to the plans",
			scope.Plan,
		)
	case versions.GetLatest().IsFree():
		return nil, usererror.Newf(
			"%s is free, so it has no margin rate to reach; try a limit on it as a scenario",
			scope.Plan,
		)
	case len(months) == 0:
		return nil, usererror.Newf(
			"the period has no complete month, and parts of cycles would understate caps and overage; import more usage or widen the period",
		)
	}
	search := &pricingSearch{
		goal:    goal,
		grid:    newGrid(versions.GetLatest(), goal.DownshiftModel),
		notices: scope.BuildCostNotices(),
	}
	if versions.GetLatest().EffectiveFrom > months[0].GetFirstDay() && len(versions) > 1 {
		search.notices = append(search.notices, report.Notice{Code: "plan_changed", Text: fmt.Sprintf(
			"The terms of %s changed on %s. Pricings start from the latest terms, and are compared with what customers paid at the time.",
			scope.Plan,
			versions.GetLatest().EffectiveFrom,
		)})
	}
	if lastIndex := len(months) - 1; lastIndex > 0 {
		search.holdoutSample, err = newAccountSample(snapshot, filter, months[lastIndex:])
		if err != nil {
			return nil, err
		}
		months = months[:lastIndex]
	} else {
		search.notices = append(search.notices, report.Notice{
			Code: "no_holdout",
			Text: "There is only one complete month, so the result could not be checked on another.",
		})
	}
	search.trainingSample, err = newAccountSample(snapshot, filter, months)
	if err == nil && len(search.trainingSample.accounts) == 0 {
		err = usererror.Newf(
			"nobody was on %s from %s to %s, the months to fit on",
			scope.Plan,
			months[0],
			months[len(months)-1],
		)
	} else if err == nil && !search.trainingSample.baselineTotals.Cost.IsKnown() {
		err = usererror.Newf(
			"no request on %s from %s to %s has a price, so its margin is unknown; add the prices that the health report asks for",
			scope.Plan,
			months[0],
			months[len(months)-1],
		)
	}
	return search, err
}

func (s *pricingSearch) buildScenario(pricingParams PricingParams) *simulate.Scenario {
	if pricingParams == s.grid.baselineParams {
		return &simulate.Scenario{Name: "Keep " + s.grid.plan.Name + " as it is"}
	}
	return &simulate.Scenario{
		Name:  "Reprice " + s.grid.plan.Name,
		Plans: []pricing.Plan{s.grid.buildPlan(pricingParams)},
	}
}

// computeParetoFrontier returns the candidates whose margin rate exceeds that of every other candidate that affects no
// more customers.
func computeParetoFrontier(candidates []Candidate) (frontier []Candidate) {
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(candidate Candidate) bool {
		return !candidate.MarginRate.IsDefined()
	})
	slices.SortStableFunc(candidates, func(a, b Candidate) int {
		return cmp.Or(a.affectedCount-b.affectedCount, cmp.Compare(b.MarginRate, a.MarginRate))
	})
	for _, candidate := range candidates {
		if len(frontier) == 0 || candidate.MarginRate > frontier[len(frontier)-1].MarginRate+1e-12 {
			frontier = append(frontier, candidate)
		}
	}
	return frontier
}

func (s *pricingSearch) runSearch(ctx context.Context) (*Report, error) {
	s.grid.fitToUsage(s.trainingSample.scope)
	candidates, err := s.evaluateGrid(ctx)
	if err != nil {
		return nil, err
	}
	// The report's only amounts are plan terms, so it uses the plan's currency.
	result := &Report{Currency: s.grid.plan.Currency.NormalizeCode(), Notices: s.notices}
	result.Summary = Summary{
		Plan:               s.grid.plan.Name,
		Meter:              string(s.grid.meter),
		UnitSize:           s.grid.unitSize,
		BaselineMarginRate: candidates[0].MarginRate,
		CandidateCount:     len(candidates),
		FitFrom:            s.trainingSample.scope.From.GetMonth().String(),
		FitTo:              (s.trainingSample.scope.Until - 1).GetMonth().String(),
	}
	result.Rows = computeParetoFrontier(candidates)
	if len(result.Rows) == 0 {
		return nil, usererror.Newf(
			"%s earns nothing in the months to fit on, under any pricing tried",
			s.grid.plan.Name,
		)
	}
	if s.holdoutSample != nil {
		result.Summary.HoldoutMonth = s.holdoutSample.scope.From.GetMonth().String()
	}
	result.Summary.Candidate, result.Summary.IsGoalReached = s.selectCandidate(candidates, result.Rows)
	selectedIndex := slices.IndexFunc(result.Rows, func(candidate Candidate) bool {
		return candidate.affectedCount >= result.Summary.affectedCount
	})
	if result.Rows[selectedIndex].PricingParams != result.Summary.PricingParams {
		result.Rows = slices.Insert(result.Rows, selectedIndex, result.Summary.Candidate)
	}
	if err := s.annotateCandidates(ctx, result.Rows); err != nil {
		return nil, err
	}
	result.Summary.Candidate = result.Rows[selectedIndex]
	result.TotalRowCount = len(result.Rows)
	result.Notices = slices.Insert(result.Notices, 0, report.Notice{Code: "verdict", Text: s.formatVerdict(result)})
	return result, nil
}

// selectCandidate returns the best candidate that meets the goal, or else the last frontier candidate within
// MaxAffectedShare. Ties are broken by totalChange, not by margin: once a higher fee affects every customer,
// maximising margin would double a fee where 10% more is enough.
func (s *pricingSearch) selectCandidate(candidates, frontier []Candidate) (best Candidate, isGoalReached bool) {
	isWithinAffectedLimit := func(candidate Candidate) bool {
		affectedShare := report.ComputeCountShare(candidate.affectedCount, len(s.trainingSample.accounts))
		return float64(affectedShare) <= s.goal.MaxAffectedShare+1e-12
	}
	best = frontier[0]
	for _, candidate := range frontier {
		if isWithinAffectedLimit(candidate) {
			best = candidate
		}
	}
	for _, candidate := range candidates {
		meetsGoal := isWithinAffectedLimit(candidate) && float64(candidate.MarginRate) >= s.goal.TargetMarginRate-1e-12
		order := cmp.Or(candidate.affectedCount-best.affectedCount, candidate.totalChange.Cmp(best.totalChange))
		if meetsGoal && (!isGoalReached || order < 0) {
			best = candidate
			isGoalReached = true
		}
	}
	return best, isGoalReached
}

// annotateCandidates sets each candidate's Scenario, Description, AffectedShare and holdout metrics.
func (s *pricingSearch) annotateCandidates(ctx context.Context, candidates []Candidate) error {
	scenarios := make([]*simulate.Scenario, len(candidates))
	for i := range candidates {
		candidate := &candidates[i]
		candidate.Scenario = s.buildScenario(candidate.PricingParams)
		plan := s.grid.buildPlan(candidate.PricingParams)
		candidate.Description = strings.Join(analytics.DescribePlan(&plan), "; ")
		candidate.AffectedShare = report.ComputeCountShare(candidate.affectedCount, len(s.trainingSample.accounts))
		candidate.HoldoutMarginRate = report.UndefinedShare
		candidate.HoldoutAffectedShare = report.UndefinedShare
		scenarios[i] = candidate.Scenario
	}
	if s.holdoutSample == nil {
		return nil
	}
	for batchStart := 0; batchStart < len(candidates); batchStart += holdoutBatchSize {
		trials, err := s.holdoutSample.billScenarios(
			ctx,
			scenarios[batchStart:min(batchStart+holdoutBatchSize, len(candidates))],
			nil,
		)
		if err != nil {
			return err
		}
		for i, bills := range trials {
			marginRate, affectedCount := s.holdoutSample.evaluateTrial(bills, nil)
			candidates[batchStart+i].HoldoutMarginRate = marginRate
			candidates[batchStart+i].HoldoutAffectedShare = report.ComputeCountShare(
				affectedCount,
				len(s.holdoutSample.accounts),
			)
		}
	}
	return nil
}

// holdoutBatchSize limits memory use, because the frontier can have hundreds of candidates.
const holdoutBatchSize = 32

func (s *pricingSearch) formatVerdict(optimization *Report) string {
	best := optimization.Summary.Candidate
	targetText := report.FormatPercent(report.Share(s.goal.TargetMarginRate))
	outcomeText := fmt.Sprintf(
		"%s margin with %s of customers affected",
		report.FormatPercent(best.MarginRate),
		report.FormatPercent(best.AffectedShare),
	)
	text := fmt.Sprintf("This pricing reaches %s.", outcomeText)
	switch {
	case optimization.Summary.IsGoalReached && best.PricingParams == s.grid.baselineParams:
		text = fmt.Sprintf(
			"%s already earns %s, so nothing need change.",
			s.grid.plan.Name,
			report.FormatPercent(best.MarginRate),
		)
	case !optimization.Summary.IsGoalReached:
		text = fmt.Sprintf(
			"No pricing tried reaches %s while affecting at most %s of customers. The nearest gives %s.",
			targetText,
			report.FormatPercent(report.Share(s.goal.MaxAffectedShare)),
			outcomeText,
		)
	}
	if best.HoldoutMarginRate.IsDefined() {
		text += fmt.Sprintf(
			" On %s, which the search did not see, it gives %s with %s affected.",
			optimization.Summary.HoldoutMonth,
			report.FormatPercent(best.HoldoutMarginRate),
			report.FormatPercent(best.HoldoutAffectedShare),
		)
	}
	i := slices.IndexFunc(optimization.Rows, func(candidate Candidate) bool {
		return float64(candidate.MarginRate) >= s.goal.TargetMarginRate
	})
	if i >= 0 && !optimization.Summary.IsGoalReached {
		text += fmt.Sprintf(
			" Reaching %s would affect %s.",
			targetText,
			report.FormatPercent(optimization.Rows[i].AffectedShare),
		)
	}
	return text
}

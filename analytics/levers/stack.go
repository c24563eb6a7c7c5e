package levers

import (
	"context"
	"fmt"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// Basis is the source of a step's inputs.
type Basis string

// A step is Measured if all of its inputs come from logged requests. An Unmeasured step has no effect.
const (
	Measured   Basis = "measured"
	Assumed    Basis = "assumed"
	Unmeasured Basis = "unmeasured"
)

// Stack is a sequence of levers prepared for a scope. It is safe for concurrent use.
type Stack struct {
	scope        *analytics.Scope
	levers       []preparedLever
	unratedUsage analytics.UnratedCost
}

// preparedLever is a Lever with its measured or assumed inputs.
type preparedLever struct {
	Lever
	basis Basis
	note  string
	// share is the fraction of requests or tokens that the lever applies to.
	share          money.Amount
	costPerToken   money.Amount
	changesByGroup map[trafficGroup]profileChange
	// keepsHigherHitRate skips traffic whose hit rate is already at or above the target.
	keepsHigherHitRate bool
	// exclusionNote describes the matching traffic that is skipped because it has no rate.
	exclusionNote string
}

// trafficGroup is the unit of measurement, keyed by logged names. plan is empty for PromptCache levers, because plans
// share a cache.
type trafficGroup struct{ plan, feature, model string }

type profileChange struct{ source, target *tokenProfile }

// PrepareStack validates levers against scope and measures their inputs on its requests.
func PrepareStack(ctx context.Context, scope *analytics.Scope, levers []Lever) (*Stack, error) {
	if err := ValidateLevers(levers); err != nil {
		return nil, err
	}
	if err := validateNames(scope, levers); err != nil {
		return nil, err
	}
	stack := &Stack{scope: scope, unratedUsage: scope.SumUnratedCost()}
	for _, lever := range levers {
		prepared := preparedLever{
			Lever:          lever,
			basis:          Assumed,
			share:          lever.getShare(),
			changesByGroup: map[trafficGroup]profileChange{},
		}
		if err := stack.measureLever(ctx, &prepared); err != nil {
			return nil, err
		}
		if !stack.hasPricedUsage(stack.restrictToLoggedModel(lever)) {
			prepared.basis = Unmeasured
			prepared.note = "None of its requests has a price. Add one, or an alias."
		} else if prepared.basis != Unmeasured && lever.changesTokenMix() && stack.unratedUsage.Cost.IsPositive() {
			stack.checkRates(&prepared)
		}
		stack.levers = append(stack.levers, prepared)
	}
	return stack, nil
}

// checkRates updates the note and basis of a lever that requires a rate if some of its traffic has none.
func (s *Stack) checkRates(prepared *preparedLever) {
	previousStack := s
	lever := &prepared.Lever
	if prepared.Kind == Compaction && prepared.Percent == nil { // The replay requires the rates of the logged models.
		previousStack = &Stack{scope: s.scope}
		lever = s.restrictToLoggedModel(prepared.Lever)
	}
	switch _, cost, unratedCost := previousStack.computeRemainingTraffic(lever); {
	case !unratedCost.IsPositive():
	case unratedCost == cost:
		prepared.basis = Unmeasured
		prepared.note = "Its requests have a cost but no known rate, so nothing says what their tokens cost. Add a price or an alias."
	default:
		prepared.exclusionNote = s.scope.Config.Currency.FormatRounded(
			unratedCost,
		) + " of requests with no known rate stay as they are. Add a price or an alias."
		prepared.note += " " + prepared.exclusionNote
	}
}

// restrictToLoggedModel returns a copy of lever whose Model is cleared if no logged request used it, as when only
// earlier levers route to it.
func (s *Stack) restrictToLoggedModel(lever Lever) *Lever {
	if !s.scope.UsesModel(lever.Model) {
		lever.Model = ""
	}
	return &lever
}

// hasPricedUsage is false if the lever's traffic has a cost of 0 because it is unpriced.
func (s *Stack) hasPricedUsage(lever *Lever) bool {
	var totals ledger.Totals
	s.narrowToLeverPlan(lever).ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		if lever.matchesFeature(dimensions.Feature) && lever.matchesModel(dimensions) {
			s.scope.AddDailyUsage(&totals, dailyUsage)
		}
	})
	return totals.Cost.IsKnown()
}

// Step is one change in request cost.
type Step struct {
	Name string `json:"name" label:"Step"`
	// Kind is a lever's Kind or, if IsRealized is set, the key of a realized step.
	Kind       string `json:"kind"`
	IsRealized bool   `json:"in_use"`
	Basis      Basis  `json:"basis"`
	// Change is negative for a saving, and unknown if Basis is Unmeasured.
	Change    money.Optional `json:"change"`
	CostAfter money.Optional `json:"cost_after"`
	Note      string         `json:"note" label:"Rests on"`
}

// BuildSteps returns each lever's change to the scope's request cost.
func (s *Stack) BuildSteps() []Step {
	changes := sumAffectedUsage(s, len(s.levers), func(_ string, applied *appliedUsage, changes []money.Amount) {
		costBefore := applied.computeCostAfter(0)
		for i := range changes {
			costAfter := applied.computeCostAfter(i + 1)
			changes[i] = changes[i].Add(costAfter.Sub(costBefore))
			costBefore = costAfter
		}
	})
	total := s.scope.ComputeTotals()
	cost := total.Cost.Priced
	steps := []Step{}
	for i, lever := range s.levers {
		changes[i] = changes[i].Round(12) // Digits after the 12th decimal are truncation error from division.
		cost = cost.Add(changes[i])
		steps = append(steps, Step{
			Name:       lever.FormatName(),
			Kind:       string(lever.Kind),
			IsRealized: false,
			Basis:      lever.basis,
			Change:     money.NewOptionalIf(lever.basis != Unmeasured, changes[i]),
			CostAfter:  total.Cost.Derive(cost),
			Note:       lever.note,
		})
	}
	return steps
}

// SumSavings returns the total cost reduction of steps.
func SumSavings(steps []Step) (saving money.Amount) {
	for _, step := range steps {
		saving = saving.Sub(step.Change.Amount)
	}
	return saving
}

// BuildNotices returns a notice for each lever that is unmeasured or covers only part of its traffic.
func (s *Stack) BuildNotices() (notices []report.Notice) {
	for i, lever := range s.levers {
		if lever.basis == Unmeasured {
			notices = append(notices, report.Notice{
				Code: "lever_unmeasured",
				Text: fmt.Sprintf("Lever %d (%s) is left out. %s", i+1, lever.FormatName(), lever.note),
			})
		} else if lever.exclusionNote != "" {
			notices = append(notices, report.Notice{
				Code: "lever_partial",
				Text: fmt.Sprintf(
					"Lever %d (%s) covers only a part of its traffic. %s",
					i+1,
					lever.FormatName(),
					lever.exclusionNote,
				),
			})
		}
	}
	return notices
}

// sumAffectedUsage accumulates sumCount amounts over the daily usage that the stack changes. It reads per-plan totals,
// except for logged costs, which it reads per customer to match scenario results.
func sumAffectedUsage(
	stack *Stack,
	sumCount int,
	visit func(plan string, applied *appliedUsage, sums []money.Amount),
) []money.Amount {
	type sumWorker struct {
		*Applier
		sums         []money.Amount
		currentUsage appliedUsage
	}
	scope := stack.scope
	workers := make([]sumWorker, ledger.GetWorkerCount())
	for i := range workers {
		workers[i] = sumWorker{Applier: stack.NewApplier(), sums: make([]money.Amount, sumCount)}
	}
	processUsage := func(worker *sumWorker, plan string, dailyUsage ledger.DailyUsageList, selectLoggedCosts bool) (hasSkipped bool) {
		for i := range dailyUsage {
			dimensions := scope.Dimensions[dailyUsage[i].DimensionsIndex]
			rate := dimensions.GetRate(dailyUsage[i].Day)
			if dimensions.GetCostSource(rate).
				IsLogged() !=
				selectLoggedCosts {
				hasSkipped = true
			} else if plan != pricing.InternalPlan &&
				worker.prepareUsage(plan, &dailyUsage[i], dimensions, rate, &worker.currentUsage) {
				visit(plan, &worker.currentUsage, worker.sums)
			}
		}
		return hasSkipped
	}
	hasLoggedCosts := false
	if sumCount > 0 {
		forEachPlan(scope, func(plan string, dailyUsage ledger.DailyUsageList) {
			hasLoggedCosts = processUsage(&workers[0], plan, dailyUsage, false) || hasLoggedCosts
		})
	}
	if hasLoggedCosts {
		ledger.ForEachAccountBatch(scope.Accounts, func(worker, _ int, batch []*ledger.Account) {
			for _, account := range batch {
				forEachInterval(scope, account, func(plan string, dailyUsage ledger.DailyUsageList) {
					processUsage(&workers[worker], plan, dailyUsage, true)
				})
			}
		})
	}
	for _, worker := range workers[1:] {
		for i, sum := range worker.sums {
			workers[0].sums[i] = workers[0].sums[i].Add(sum)
		}
	}
	return workers[0].sums
}

// forEachPlan calls visit with the scope's daily usage for each plan.
func forEachPlan(scope *analytics.Scope, visit func(plan string, dailyUsage ledger.DailyUsageList)) {
	if scope.Customer != "" {
		forEachInterval(scope, scope.Accounts[0], visit)
		return
	}
	for plan, planUsage := range scope.UsageByPlan {
		if scope.Plan == "" || scope.Plan == plan {
			visit(plan, planUsage.Daily.SelectRange(scope.From, scope.Until))
		}
	}
}

func forEachInterval(
	scope *analytics.Scope,
	account *ledger.Account,
	visit func(plan string, dailyUsage ledger.DailyUsageList),
) {
	for i := range account.Intervals {
		if interval := &account.Intervals[i]; scope.Plan == "" || scope.Plan == interval.Plan.GetName() {
			visit(
				interval.Plan.GetName(),
				account.DailyUsage.SelectRange(max(scope.From, interval.From), min(scope.Until, interval.Until)),
			)
		}
	}
}

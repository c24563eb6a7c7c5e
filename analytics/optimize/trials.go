package optimize

import (
	"context"
	"slices"
	"sync"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// accountSample holds a plan's customers over a range of months.
type accountSample struct {
	scope            *analytics.Scope
	accounts         []*ledger.Account
	baselineRevenues []money.Amount
	baselineTotals   analytics.MarginTotals
}

func newAccountSample(
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	months []calendar.Month,
) (*accountSample, error) {
	scope, err := analytics.NewMonthlyScope(snapshot, filter.WithMonths(months[0], months[len(months)-1]))
	if err != nil {
		return nil, err
	}
	sample := &accountSample{scope: scope}
	scope.IsRestated = true // Scenarios replay current data, including in closed months.
	for _, account := range scope.Accounts {
		if accountTotals := scope.SumAccountEntries(account); !accountTotals.IsEmpty() && !account.IsSystemAccount() {
			sample.accounts = append(sample.accounts, account)
			sample.baselineRevenues = append(sample.baselineRevenues, accountTotals.Revenue.Amount)
			sample.baselineTotals.MergeTotals(&accountTotals)
		}
	}
	return sample, nil
}

// trialBills holds each customer's bill under one set of pricing parameters.
type trialBills []simulate.CustomerBill

func (t trialBills) sumBills() (revenue, cogs money.Amount) {
	for i := range t {
		revenue = revenue.Add(t[i].Revenue)
		cogs = cogs.Add(t[i].COGS)
	}
	return revenue, cogs
}

// billLookup returns a bill that has already been computed, or nil.
type billLookup func(scenarioIndex, customerIndex int) *simulate.CustomerBill

// billScenarios bills the sample under each scenario. If getCachedBill is not nil, its non-nil results are reused. The
// inner loop is over scenarios, so that a customer's entries stay in the CPU cache.
func (s *accountSample) billScenarios(
	ctx context.Context,
	scenarios []*simulate.Scenario,
	getCachedBill billLookup,
) ([]trialBills, error) {
	billsByTrial := make([]trialBills, len(scenarios))
	billersByWorker := make([][]*simulate.Biller, ledger.GetWorkerCount())
	for trialIndex, scenario := range scenarios {
		trial, err := simulate.NewTrial(s.scope, scenario, nil)
		if err != nil {
			return nil, err
		}
		billsByTrial[trialIndex] = make(trialBills, len(s.accounts))
		for workerIndex := range billersByWorker {
			billersByWorker[workerIndex] = append(billersByWorker[workerIndex], trial.NewBiller())
		}
	}
	billBatch := func(workerIndex, batchStart int, batch []*ledger.Account) {
		for i := batchStart; i < batchStart+len(batch) && ctx.Err() == nil; i++ {
			for trialIndex, bills := range billsByTrial {
				if getCachedBill != nil && getCachedBill(trialIndex, i) != nil {
					bills[i] = *getCachedBill(trialIndex, i)
				} else {
					bills[i] = billersByWorker[workerIndex][trialIndex].BillAccount(s.accounts[i])
				}
			}
		}
	}
	err := simulate.CatchOverflow(s.scope.Config.Currency, func() error {
		ledger.ForEachAccountBatch(s.accounts, billBatch)
		return ctx.Err()
	})
	return billsByTrial, err
}

// evaluateTrial returns a trial's margin rate and affected customer count, after adding feeChange, if not nil, to each
// bill.
func (s *accountSample) evaluateTrial(
	bills trialBills,
	feeChange trialBills,
) (marginRate report.Share, affectedCount int) {
	var revenue, cogs money.Amount
	for i := range bills {
		billAmount := bills[i].Revenue
		if feeChange != nil {
			billAmount = billAmount.Add(feeChange[i].Revenue)
			cogs = cogs.Add(feeChange[i].COGS) // Payment fees change with the fee.
		}
		revenue = revenue.Add(billAmount)
		cogs = cogs.Add(bills[i].COGS)
		if bills[i].IsLimited || simulate.IsBillIncrease(billAmount.Sub(s.baselineRevenues[i])) {
			affectedCount++
		}
	}
	return report.ComputeShare(revenue.Sub(cogs), revenue), affectedCount
}

// evaluateGrid evaluates every grid combination without billing each one. A fee change shifts a bill by the same
// amount under any usage charge. A limit changes only the bills of the customers that reach it, and that set does not
// depend on the charges.
func (s *pricingSearch) evaluateGrid(ctx context.Context) ([]Candidate, error) {
	grid := s.grid
	billCandidates := func(paramsList []PricingParams, getCachedBill billLookup) ([]trialBills, error) {
		scenarios := make([]*simulate.Scenario, len(paramsList))
		for index, pricingParams := range paramsList {
			scenarios[index] = &simulate.Scenario{Plans: []pricing.Plan{grid.buildPlan(pricingParams)}}
		}
		return s.trainingSample.billScenarios(ctx, scenarios, getCachedBill)
	}
	charges := grid.listChargeCandidates()
	singleChangeParams := slices.Clone(charges) // Each entry varies only the charge, the fee or the limit.
	for _, fee := range grid.fees {
		singleChangeParams = append(singleChangeParams, PricingParams{
			Fee:       fee,
			Allowance: grid.baselineParams.Allowance,
			Overage:   grid.baselineParams.Overage,
			Limit:     grid.baselineParams.Limit,
		})
	}
	for _, limit := range grid.limits {
		singleChangeParams = append(singleChangeParams, PricingParams{
			Fee:       grid.baselineParams.Fee,
			Allowance: grid.baselineParams.Allowance,
			Overage:   grid.baselineParams.Overage,
			Limit:     limit,
		})
	}
	trials, err := billCandidates(singleChangeParams, nil)
	if err != nil {
		return nil, err
	}
	unlimitedTrials := trials[:len(charges)]
	feeChanges := trials[len(charges):][:len(grid.fees)]
	limitTrials := trials[len(charges)+len(grid.fees):]
	feeTotals := make([]money.Amount, len(grid.fees))
	for i, bills := range feeChanges {
		for index := range bills {
			baselineBill := &unlimitedTrials[0][index]
			bills[index].Revenue = bills[index].Revenue.Sub(baselineBill.Revenue)
			bills[index].COGS = bills[index].COGS.Sub(baselineBill.COGS)
		}
		feeTotals[i], _ = bills.sumBills()
	}
	candidates := make([]Candidate, len(grid.limits)*len(charges)*len(grid.fees))
	for limit := range grid.limits {
		for chargeIndex := range charges {
			charges[chargeIndex].Limit = grid.limits[limit]
		}
		trials, err := billCandidates(charges, func(chargeIndex, customerIndex int) *simulate.CustomerBill {
			if limitTrials[limit][customerIndex].IsLimited || unlimitedTrials[chargeIndex][customerIndex].IsLimited {
				return nil
			}
			return &unlimitedTrials[chargeIndex][customerIndex]
		})
		if err != nil {
			return nil, err
		}
		var waitGroup sync.WaitGroup
		for chargeIndex, bills := range trials {
			waitGroup.Go(func() {
				revenue, cogs := bills.sumBills()
				usageChange := revenue.Sub(s.trainingSample.baselineTotals.Revenue.Amount).
					Abs().
					Add(cogs.Sub(s.trainingSample.baselineTotals.COGS).Abs())
				for index, fee := range grid.fees {
					candidate := &candidates[(limit*len(charges)+chargeIndex)*len(grid.fees)+index]
					candidate.PricingParams = charges[chargeIndex]
					candidate.Fee = fee
					candidate.totalChange = usageChange.Add(feeTotals[index].Abs())
					candidate.MarginRate, candidate.affectedCount = s.trainingSample.evaluateTrial(
						bills,
						feeChanges[index],
					)
				}
			})
		}
		waitGroup.Wait()
	}
	// The baseline uses actual results, because the plan may have several versions in the period.
	candidates[0] = Candidate{
		PricingParams: grid.baselineParams,
		MarginRate:    s.trainingSample.baselineTotals.GetMarginFigures().MarginRate,
	}
	return candidates, nil
}

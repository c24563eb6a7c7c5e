package analytics

import (
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// GroupAccumulator accumulates the ledger entries of one group key. Each worker has its own.
type GroupAccumulator struct {
	MarginTotals
	CustomerCount, PayingCount, UnprofitableCount int
	Loss                                          money.Amount
	MarginRates                                   []float64
	// accountTotals accumulates the current account until flushAccount is called.
	accountTotals MarginTotals
}

func (g *GroupAccumulator) flushAccount(account *ledger.Account, shouldCollectRates bool) {
	if sum := &g.accountTotals; account.IsCustomer() {
		g.CustomerCount++
		if sum.Revenue.Amount.IsPositive() {
			g.PayingCount++
			if shouldCollectRates && sum.Cost.IsKnown() && !sum.Revenue.Has(money.RevenueUnknown) {
				g.MarginRates = append(g.MarginRates, float64(report.ComputeShare(sum.GetMargin(), sum.Revenue.Amount)))
			}
		}
		if sum.IsUnprofitable() {
			g.UnprofitableCount++
			g.Loss = g.Loss.Sub(sum.GetMargin())
		}
	}
	g.MergeTotals(&g.accountTotals)
	g.accountTotals = MarginTotals{}
}

// GroupEntries sums the scope's entries by getGroupIndex, which must return a value in [0, groupCount). It also
// returns the overall total.
func (s *Scope) GroupEntries(
	groupCount int,
	shouldCollectRates bool,
	getGroupIndex func(*ledger.Entry) int,
) (groups []GroupAccumulator, total GroupAccumulator) {
	groupsByWorker := make([][]GroupAccumulator, ledger.GetWorkerCount())
	ledger.ForEachAccountBatch(s.Accounts, func(workerIndex, _ int, accountBatch []*ledger.Account) {
		if groupsByWorker[workerIndex] == nil {
			groupsByWorker[workerIndex] = make([]GroupAccumulator, groupCount+1)
		}
		workerGroups := groupsByWorker[workerIndex]
		workerTotal := &groupsByWorker[workerIndex][groupCount]
		var modifiedKeys []int
		for _, account := range accountBatch {
			entries := s.GetEntries(account)
			for i := range entries {
				if entry := &entries[i]; s.CoversEntry(entry) {
					key := getGroupIndex(entry)
					if workerGroups[key].accountTotals.IsEmpty() {
						modifiedKeys = append(modifiedKeys, key)
					}
					workerGroups[key].accountTotals.AddEntry(entry)
				}
			}
			for _, key := range modifiedKeys {
				workerTotal.accountTotals.MergeTotals(&workerGroups[key].accountTotals)
				workerGroups[key].flushAccount(account, shouldCollectRates)
			}
			if len(modifiedKeys) > 0 {
				workerTotal.flushAccount(account, false)
			}
			modifiedKeys = modifiedKeys[:0]
		}
	})
	groups = make([]GroupAccumulator, groupCount+1)
	for _, workerGroups := range groupsByWorker {
		for key := range workerGroups {
			group := &groups[key]
			workerGroup := &workerGroups[key]
			group.MergeTotals(&workerGroup.MarginTotals)
			group.CustomerCount += workerGroup.CustomerCount
			group.PayingCount += workerGroup.PayingCount
			group.UnprofitableCount += workerGroup.UnprofitableCount
			group.Loss = group.Loss.Add(workerGroup.Loss)
			group.MarginRates = append(group.MarginRates, workerGroup.MarginRates...)
		}
	}
	return groups[:groupCount], groups[groupCount]
}

// NewPlanIndexer returns a function that maps an entry to its index in planNames. A linear search of up to 16 names is
// fast, because the names of one plan share their string data.
func NewPlanIndexer(planNames []string) func(*ledger.Entry) int {
	if len(planNames) <= 16 {
		return func(entry *ledger.Entry) int { return slices.Index(planNames, entry.Plan.Name) }
	}
	indexByName := map[string]int{}
	for i, name := range planNames {
		indexByName[name] = i
	}
	return func(entry *ledger.Entry) int { return indexByName[entry.Plan.Name] }
}

// NewMonthIndexer returns the scope's months and a function that maps an entry to its index in months.
func (s *Scope) NewMonthIndexer() (months []calendar.Month, getMonthIndex func(*ledger.Entry) int) {
	months = s.ListCoveredMonths()
	var indexByOffset []int
	for i, month := range months {
		indexByOffset = append(indexByOffset, make([]int, int(month-months[0])+1-len(indexByOffset))...)
		indexByOffset[month-months[0]] = i
	}
	return months, func(entry *ledger.Entry) int { return indexByOffset[entry.Month-months[0]] }
}

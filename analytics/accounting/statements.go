package accounting

import (
	"cmp"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/usererror"
)

// StatementGroupings lists the values of Filter.GroupBy for the revenue and cogs reports.
var StatementGroupings = []string{"month", "plan", "customer"}

// entryAccumulator is the constraint for a pointer to a type that accumulates ledger entries.
type entryAccumulator[T any] interface {
	*T
	addEntry(account *ledger.Account, entry *ledger.Entry)
	mergeTotals(other *T)
}

// aggregateByGroup sums the scope's entries by Filter.GroupBy, and returns the keys, the groups and their total.
func aggregateByGroup[T any, P entryAccumulator[T]](
	scope *analytics.Scope,
) (keys []string, groups []T, total T, err error) {
	var getGroupIndex func(*ledger.Entry) int
	switch groupBy := cmp.Or(scope.GroupBy, StatementGroupings[0]); groupBy {
	case "month":
		months, getMonthIndex := scope.NewMonthIndexer()
		for _, month := range months {
			keys = append(keys, month.String())
		}
		getGroupIndex = getMonthIndex
	case "plan":
		keys = analytics.ListPlanNames(scope.Snapshot)
		getGroupIndex = analytics.NewPlanIndexer(keys)
	case "customer":
		for _, account := range scope.Accounts {
			keys = append(keys, account.GetKey())
		}
	default:
		return nil, nil, total, usererror.Newf(
			"by is %q; use one of %s",
			groupBy,
			strings.Join(StatementGroupings, ", "),
		)
	}
	type groupState struct {
		accumulator T
		hasEntries  bool
	}
	// Each account is processed by one worker, so all workers can share one slice when grouping by customer.
	groupsByWorker := slices.Repeat([][]groupState{make([]groupState, len(keys))}, ledger.GetWorkerCount())
	for i := 1; i < len(groupsByWorker) && getGroupIndex != nil; i++ {
		groupsByWorker[i] = make([]groupState, len(keys))
	}
	ledger.ForEachAccountBatch(scope.Accounts, func(workerIndex, startIndex int, accountBatch []*ledger.Account) {
		for n, account := range accountBatch {
			for i, entries := 0, scope.GetEntries(account); i < len(entries); i++ {
				if groupIndex := startIndex + n; scope.CoversEntry(&entries[i]) {
					if getGroupIndex != nil {
						groupIndex = getGroupIndex(&entries[i])
					}
					P(&groupsByWorker[workerIndex][groupIndex].accumulator).addEntry(account, &entries[i])
					groupsByWorker[workerIndex][groupIndex].hasEntries = true
				}
			}
		}
	})
	retainedKeys := keys[:0]
	for i, group := range groupsByWorker[0] {
		for n := 1; n < len(groupsByWorker) && getGroupIndex != nil; n++ {
			P(&group.accumulator).mergeTotals(&groupsByWorker[n][i].accumulator)
			group.hasEntries = group.hasEntries || groupsByWorker[n][i].hasEntries
		}
		if group.hasEntries {
			P(&total).mergeTotals(&group.accumulator)
			retainedKeys = append(retainedKeys, keys[i])
			groups = append(groups, group.accumulator)
		}
	}
	return retainedKeys, groups, total, nil
}

// applyStatementPaging applies paging. defaultSort is used only when grouping by customer; months and plans keep their
// order.
func applyStatementPaging[S, R any](result *report.Report[S, R], filter analytics.Filter, defaultSort string) error {
	if filter.GroupBy != "customer" {
		defaultSort = ""
	}
	return result.ApplyPaging(filter.Paging, defaultSort)
}

package ledger

import (
	"cmp"
	"slices"

	"tokenmargin/internal/billing"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// ProrateMonthlyCost returns cost for the month in the reporting currency. A partial month is prorated by its days
// with data, as revenue is.
func (s *Snapshot) ProrateMonthlyCost(
	cost *billing.MonthlyCost,
	month calendar.Month,
) (_ money.Amount, isConverted bool) {
	from, until := s.GetCoveredDays(month)
	amount, isConverted := s.Config.ExchangeTable.ConvertAmount(cost.Amount, cost.Currency, from)
	return amount.MulRatio(int64(until-from), int64(month.CountDays())), isConverted
}

// allocationTarget is an entry to which monthly costs can be allocated.
type allocationTarget struct {
	account *Account
	*Entry
}

// isBefore orders targets by customer ID and first day.
func (t allocationTarget) isBefore(other allocationTarget) bool {
	return cmp.Or(cmp.Compare(t.account.ID, other.account.ID), cmp.Compare(t.From, other.From)) < 0
}

// allocateMonthlyCosts allocates the monthly costs of firstMonth and all later months.
func (b *snapshotBuilder) allocateMonthlyCosts(firstMonth calendar.Month) {
	snapshot := b.snapshot
	for _, month := range snapshot.months {
		costs := snapshot.Config.Costs.ListMonthlyCosts(month)
		if month < firstMonth || len(costs) == 0 {
			continue
		}
		b.resetAllocationTargets(month)
		delete(b.unallocatedCostByMonth, month)
		for _, cost := range costs {
			amount, _ := snapshot.ProrateMonthlyCost(cost, month)
			fallback := billing.MonthlyCost{Basis: billing.AllocateByRequests}
			if !b.allocateByWeight(cost, amount) && !b.allocateByWeight(&fallback, amount) {
				b.unallocatedCostByMonth[month] = b.unallocatedCostByMonth[month].Add(amount)
			}
		}
	}
}

// resetAllocationTargets sets allocationTargets to the entries of month, and removes their shared costs.
func (b *snapshotBuilder) resetAllocationTargets(month calendar.Month) {
	b.allocationTargets = b.allocationTargets[:0]
	for _, account := range b.snapshot.Accounts {
		if account.IsSystemAccount() {
			continue
		}
		for i := len(account.RestatedEntries) - 1; i >= 0 && account.RestatedEntries[i].Month >= month; i-- {
			if account.RestatedEntries[i].Month != month {
				continue
			}
			account = b.getAccountWithMutableEntries(account.index)
			entry := &account.RestatedEntries[i]
			entry.allocateSharedCost(entry.SharedCost.Neg())
			b.allocationTargets = append(b.allocationTargets, allocationTarget{account: account, Entry: entry})
		}
	}
}

// allocateByWeight allocates amount across allocationTargets. It returns false and allocates nothing if the total
// weight is 0. The truncation remainder goes to the target with the highest weight, so the result is independent of
// account order.
func (b *snapshotBuilder) allocateByWeight(cost *billing.MonthlyCost, amount money.Amount) bool {
	weights := b.computeWeights(cost)
	totalWeight := int64(0)
	maxWeightIndex := 0
	for i, weight := range weights {
		totalWeight += weight
		isTied := weight == weights[maxWeightIndex]
		if weight > weights[maxWeightIndex] ||
			isTied && b.allocationTargets[i].isBefore(b.allocationTargets[maxWeightIndex]) {
			maxWeightIndex = i
		}
	}
	if totalWeight == 0 {
		return false
	}
	remainder := amount
	cumulativeWeight := int64(0)
	allocatedAmount := money.Zero
	for i, weight := range weights {
		if i > 0 && b.allocationTargets[i].account != b.allocationTargets[i-1].account {
			cumulativeWeight = 0
			allocatedAmount = money.Zero
		}
		cumulativeWeight += weight
		allocation := amount.MulRatio(cumulativeWeight, totalWeight).Sub(allocatedAmount)
		b.allocationTargets[i].allocateSharedCost(allocation)
		remainder = remainder.Sub(allocation)
		allocatedAmount = allocatedAmount.Add(allocation)
	}
	b.allocationTargets[maxWeightIndex].allocateSharedCost(remainder)
	return true
}

func (e *Entry) allocateSharedCost(allocation money.Amount) {
	e.SharedCost = e.SharedCost.Add(allocation)
	e.COGS = e.COGS.Add(allocation)
}

func (b *snapshotBuilder) computeWeights(cost *billing.MonthlyCost) []int64 {
	snapshot := b.snapshot
	weights := slices.Grow(b.weights[:0], len(b.allocationTargets))[:len(b.allocationTargets)]
	b.weights = weights
	var totalCost money.Amount
	for i := 0; cost.Basis == billing.AllocateByCost && i < len(b.allocationTargets); i++ {
		totalCost = totalCost.Add(b.allocationTargets[i].Cost.Priced.Abs())
	}
	scaleFactor := computeScaleFactor(totalCost)
	isSelectedByDimensions := make([]bool, len(snapshot.Dimensions))
	for i, dimensions := range snapshot.Dimensions {
		isSelectedByDimensions[i] = cost.HasTrafficFilter() && cost.AppliesToFeature(dimensions.Feature) &&
			dimensions.MatchesModels(pricing.ModelSelector{Names: cost.Models})
	}
	for i, target := range b.allocationTargets {
		usageTotals := &target.Totals
		if cost.HasTrafficFilter() {
			usageTotals = &Totals{}
			for _, dailyUsage := range target.account.DailyUsage.SelectRange(target.From, target.Until) {
				if isSelectedByDimensions[dailyUsage.DimensionsIndex] {
					snapshot.AddDailyUsage(usageTotals, &dailyUsage)
				}
			}
		}
		switch cost.Basis {
		case billing.AllocateByRequests:
			weights[i] = usageTotals.GetRequestCount()
		case billing.AllocateByTokens:
			weights[i] = usageTotals.GetTotalTokens()
		case billing.AllocateByCost:
			weights[i] = max(0, usageTotals.Cost.Priced.MulInt(scaleFactor).ToInt64())
		case billing.AllocateEvenly:
			weights[i] = 0
			if target.account.IsCustomer() && (!cost.HasTrafficFilter() || usageTotals.GetRequestCount() > 0) {
				weights[i] = target.CountDays()
			}
		}
	}
	if cost.Basis == billing.AllocateEvenly {
		normalizeWeightsPerCustomer(b.allocationTargets, weights)
	}
	return weights
}

// normalizeWeightsPerCustomer converts days in place to weights that sum to weightPerCustomer for each customer.
func normalizeWeightsPerCustomer(targets []allocationTarget, days []int64) {
	const weightPerCustomer = 1 << 36
	for start := 0; start < len(days); {
		end := start
		totalDays := int64(0)
		cumulativeDays := int64(0)
		for ; end < len(days) && targets[end].account == targets[start].account; end++ {
			totalDays += days[end]
		}
		for i := start; i < end && totalDays > 0; i++ {
			previousWeight := weightPerCustomer * cumulativeDays / totalDays
			cumulativeDays += days[i]
			days[i] = weightPerCustomer*cumulativeDays/totalDays - previousWeight
		}
		start = end
	}
}

package variance

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// Volume is counted per class, so that longer outputs count as a usage change instead of a mix change.
const (
	promptClass = iota
	outputClass
	requestClass
	toolClass
	classCount
)

var classByField = [usage.QuantityCount]int{
	usage.OutputTokens:      outputClass,
	usage.ReasoningTokens:   outputClass,
	usage.OutputAudioTokens: outputClass,
	usage.OutputImageTokens: outputClass,
	usage.Requests:          requestClass, usage.WebSearches: toolClass, usage.FileSearches: toolClass,
}

func getVolumeByClass(counts *usage.Counts) [classCount]int64 {
	return [...]int64{
		counts.GetPromptTokens(),
		counts[usage.OutputTokens],
		counts[usage.Requests],
		counts[usage.WebSearches] + counts[usage.FileSearches],
	}
}

// usageWithCost holds usage counts and their cost at the reference exchange rate.
type usageWithCost struct {
	counts usage.Counts
	cost   money.Amount
}

// costByClass is a cost at the reference rates, indexed by volume class.
type costByClass [classCount]money.Amount

func (c *costByClass) getTotal() (sum money.Amount) {
	for _, cost := range c {
		sum = sum.Add(cost)
	}
	return sum
}

// computeListCost prices counts at the group's reference rate. If there is no rate or the cost is 0, it weights all
// tokens equally, or all requests if there are no tokens, and hasRate is false.
func (g *rateGroup) computeListCost(counts *usage.Counts) (cost costByClass, hasRate bool) {
	if g.rate != nil {
		var countsByClass [classCount]usage.Counts
		for field, count := range counts {
			countsByClass[classByField[field]][field] = count
		}
		for classIndex := range cost {
			cost[classIndex] = g.rate.ComputeCost(&countsByClass[classIndex]).GetTotal()
		}
		if cost.getTotal().IsPositive() {
			return cost, true
		}
	}
	weight := money.One.MulRatio(1, 1e6)
	if counts.GetTotalTokens() == 0 {
		return costByClass{requestClass: weight.MulInt(max(counts[usage.Requests], 1))}, false
	}
	return costByClass{
		promptClass: weight.MulInt(counts.GetPromptTokens()),
		outputClass: weight.MulInt(counts[usage.OutputTokens]),
	}, false
}

// costStages holds an account's request cost after each substitution, at the reference exchange rate.
type costStages struct {
	previousCost money.Amount
	// costAfterVolume is the current token volume at the previous cost per token.
	costAfterVolume money.Amount
	// costAfterMix also applies the current model mix, at the previous rates and cache shares.
	costAfterMix money.Amount
	// costAfterRates also applies the current provider rates.
	costAfterRates money.Amount
	currentCost    money.Amount
}

// costDecomposer holds reusable buffers for one account's usage per rate group in both periods.
type costDecomposer struct {
	usageByGroup       []rateGroupUsage
	activeGroupIndexes []int
}

type rateGroupUsage struct {
	usageByPeriod [2]usageWithCost
	isActive      bool
}

func (c *costDecomposer) aggregateUsage(
	reference *referenceRates,
	account *ledger.Account,
	entriesByPeriod ...[]*ledger.Entry,
) (totalsByPeriod [2]usageWithCost) {
	if c.usageByGroup == nil {
		c.usageByGroup = make([]rateGroupUsage, len(reference.rateGroups))
	}
	for _, groupIndex := range c.activeGroupIndexes {
		c.usageByGroup[groupIndex] = rateGroupUsage{}
	}
	c.activeGroupIndexes = c.activeGroupIndexes[:0]
	for periodIndex, entries := range entriesByPeriod {
		for _, entry := range entries {
			usageRows := account.DailyUsage.SelectRange(entry.From, entry.Until)
			for i := range usageRows {
				groupIndex := reference.groupIndexByDimensions[usageRows[i].DimensionsIndex]
				if !c.usageByGroup[groupIndex].isActive {
					c.usageByGroup[groupIndex].isActive, c.activeGroupIndexes = true, append(
						c.activeGroupIndexes,
						groupIndex,
					)
				}
				periodUsage := &c.usageByGroup[groupIndex].usageByPeriod[periodIndex]
				counts := usageRows[i].GetCounts()
				periodUsage.counts.AddCounts(&counts)
				periodUsage.cost = periodUsage.cost.Add(reference.computeRevaluedCost(&usageRows[i]))
			}
		}
		for _, groupIndex := range c.activeGroupIndexes {
			totalsByPeriod[periodIndex].counts.AddCounts(&c.usageByGroup[groupIndex].usageByPeriod[periodIndex].counts)
			totalsByPeriod[periodIndex].cost = totalsByPeriod[periodIndex].cost.Add(
				c.usageByGroup[groupIndex].usageByPeriod[periodIndex].cost,
			)
		}
	}
	return totalsByPeriod
}

func (c *costDecomposer) computeCostStages(
	reference *referenceRates,
	account *ledger.Account,
	previousEntries, currentEntries []*ledger.Entry,
) costStages {
	totalsByPeriod := c.aggregateUsage(reference, account, previousEntries, currentEntries)
	stages := costStages{previousCost: totalsByPeriod[0].cost, currentCost: totalsByPeriod[1].cost}
	var previousCostByClass, mixedCostByClass costByClass
	shareShift := c.computeCacheShareShift(&totalsByPeriod[0].counts, &totalsByPeriod[1].counts)
	for _, groupIndex := range c.activeGroupIndexes {
		group := &reference.rateGroups[groupIndex]
		previous := &c.usageByGroup[groupIndex].usageByPeriod[0]
		current := &c.usageByGroup[groupIndex].usageByPeriod[1]
		// actualCost / totalListCost is the account's actual cost per unit of list cost in the previous period.
		actualCost := money.One
		totalListCost := money.One
		hasPreviousUsage := *previous != usageWithCost{}
		if hasPreviousUsage {
			listCosts, _ := group.computeListCost(&previous.counts)
			actualCost = previous.cost
			totalListCost = listCosts.getTotal()
			for classIndex := range listCosts {
				previousCostByClass[classIndex] = previousCostByClass[classIndex].Add(
					listCosts[classIndex].MulDiv(actualCost, totalListCost),
				)
			}
		}
		if *current == (usageWithCost{}) {
			continue
		}
		listCosts, hasRate := group.computeListCost(&current.counts)
		currentListCost := listCosts.getTotal()
		if !hasPreviousUsage && (group.isBilled || !hasRate) { // There is no previous price to compare with.
			actualCost = current.cost
			totalListCost = currentListCost
		}
		if hasRate {
			listCosts[promptClass] = listCosts[promptClass].Add(
				group.computeCacheGain(
					&current.counts,
					c.usageByGroup[groupIndex].getBaselineCounts(&totalsByPeriod[0].counts),
					&shareShift,
				),
			)
		}
		for classIndex := range listCosts {
			mixedCostByClass[classIndex] = mixedCostByClass[classIndex].Add(
				listCosts[classIndex].MulDiv(actualCost, totalListCost),
			)
		}
		stages.costAfterRates = stages.costAfterRates.Add(listCosts.getTotal().MulDiv(current.cost, currentListCost))
	}
	previous := getVolumeByClass(&totalsByPeriod[0].counts)
	current := getVolumeByClass(&totalsByPeriod[1].counts)
	for classIndex := range classCount {
		if previous[classIndex] > 0 {
			stages.costAfterVolume = stages.costAfterVolume.Add(
				previousCostByClass[classIndex].MulRatio(current[classIndex], previous[classIndex]),
			)
		} else {
			stages.costAfterVolume = stages.costAfterVolume.Add(mixedCostByClass[classIndex])
		}
	}
	stages.costAfterMix = mixedCostByClass.getTotal()
	return stages
}

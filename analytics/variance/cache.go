package variance

import (
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

var cacheFields = [...]usage.Field{usage.CacheReadTokens, usage.CacheWriteTokens, usage.CacheWriteLongTokens}

// cacheShares holds the share of prompt tokens for each of cacheFields.
type cacheShares [len(cacheFields)]money.Amount

// getBaselineCounts returns the group's counts in the previous period, or accountCounts if the group had no prompt
// tokens.
func (u *rateGroupUsage) getBaselineCounts(accountCounts *usage.Counts) *usage.Counts {
	if previousCounts := &u.usageByPeriod[0].counts; previousCounts.GetPromptTokens() > 0 {
		return previousCounts
	}
	return accountCounts
}

// computeCacheShareShift returns the change in an account's cache shares caused only by traffic moving between rate
// groups with different cache usage. A move to an equally priced, uncached model is thereby attributed to cacheStep
// instead of modelMixStep.
func (c *costDecomposer) computeCacheShareShift(previousCounts, currentCounts *usage.Counts) (shareShift cacheShares) {
	if len(c.activeGroupIndexes) < 2 || previousCounts.GetPromptTokens() <= 0 || currentCounts.GetPromptTokens() <= 0 {
		return shareShift
	}
	for i, field := range cacheFields {
		if previousCounts[field] == 0 {
			continue
		}
		var tokens money.Amount
		for _, groupIndex := range c.activeGroupIndexes {
			baselineCounts := c.usageByGroup[groupIndex].getBaselineCounts(previousCounts)
			tokens = tokens.Add(
				money.NewFromInt(baselineCounts[field]).
					MulRatio(c.usageByGroup[groupIndex].usageByPeriod[1].counts.GetPromptTokens(), baselineCounts.GetPromptTokens()),
			)
		}
		shareShift[i] = tokens.MulRatio(1, currentCounts.GetPromptTokens()).
			Sub(money.NewFromInt(previousCounts[field]).MulRatio(1, previousCounts.GetPromptTokens()))
	}
	return shareShift
}

// computeCacheGain returns the net cache savings of counts minus the savings at the previous period's cache shares.
func (g *rateGroup) computeCacheGain(counts, baselineCounts *usage.Counts, shareShift *cacheShares) money.Amount {
	if baselineCounts.GetPromptTokens() <= 0 {
		return money.Zero
	}
	computeNetSavings := func(tokenCounts *usage.Counts) money.Amount {
		cost := g.rate.ComputeCost(tokenCounts)
		return cost.ReadSavings.Sub(cost.WritePremium)
	}
	gain := computeNetSavings(
		counts,
	).Sub(computeNetSavings(baselineCounts).MulRatio(counts.GetPromptTokens(), baselineCounts.GetPromptTokens()))
	for i, field := range cacheFields {
		if !shareShift[i].IsZero() {
			var fieldCounts usage.Counts
			fieldCounts[field] = counts.GetPromptTokens()
			gain = gain.Add(shareShift[i].Mul(computeNetSavings(&fieldCounts)))
		}
	}
	return gain
}

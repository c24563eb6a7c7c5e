package abuse

import (
	"fmt"
	"slices"
	"strings"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// costCategory is the reason that a request is costly. A request gets only the first matching category, so category
// costs are additive.
type costCategory int

const (
	categoryLongPrompts costCategory = iota
	categoryReasoning
	categoryAgents
	categoryCount
)

const (
	minLongPromptTokens = 100_000
	minReasoningTokens  = 2000
	minAgentSteps       = 4
	// An account is flagged after minCostlyUseCount costly requests or tasks on minCostlyDayCount days, so one long
	// conversation is not enough.
	minCostlyUseCount, minCostlyDayCount = 6, 3
)

var categoryLabels = [categoryCount]struct{ key, unit, thresholdText string }{
	{
		key:           "long_prompts",
		unit:          "prompt",
		thresholdText: "of " + report.FormatCount(minLongPromptTokens) + " tokens or more",
	},
	{
		key:           "reasoning",
		unit:          "answer",
		thresholdText: "with " + report.FormatCount(minReasoningTokens) + " reasoning tokens or more",
	},
	{key: "agents", unit: "agent task", thresholdText: "of " + report.FormatCount(minAgentSteps) + " steps or more"},
}

// costTotals holds request counts and cost. An agent task adds 1 to useCount and all its requests to requestCount.
type costTotals struct {
	cost                                  money.Amount
	useCount, requestCount, unpricedCount int64
}

func (t *costTotals) addTotals(other costTotals) {
	*t = costTotals{
		cost:          t.cost.Add(other.cost),
		useCount:      t.useCount + other.useCount,
		requestCount:  t.requestCount + other.requestCount,
		unpricedCount: t.unpricedCount + other.unpricedCount,
	}
}

func (t costTotals) getKnownCost() money.Optional {
	return money.Cost{Priced: t.cost, UnpricedCount: t.unpricedCount}.ToOptional()
}

type costlyUsage struct {
	totalsByCategory [categoryCount]costTotals
	// pendingTask accumulates the latest task's steps until stepCount reaches minAgentSteps.
	pendingTask costTotals
	stepCount   int
	// dayCount is the number of days with a costly request; lastDay is the latest of them.
	dayCount int32
	lastDay  calendar.Day
	// agentFeature is the feature of the latest agent task.
	agentFeature string
}

func (a *requestActivity) recordCostlyRequest(request *ledger.Request, isSameTask bool) {
	category := categoryAgents
	switch {
	case request.GetPromptTokens() >= minLongPromptTokens:
		category = categoryLongPrompts
	case request.ReasoningTokens >= minReasoningTokens:
		category = categoryReasoning
	case request.TaskHash == 0:
		return
	}
	if a.costly == nil {
		a.costly = new(costlyUsage)
	}
	costly := a.costly
	requestTotals := costTotals{cost: request.GetCost(), requestCount: 1}
	if request.IsUnpriced() {
		requestTotals.unpricedCount = 1
	}
	if !isSameTask {
		costly.pendingTask = costTotals{}
		costly.stepCount = 0
	}
	if category == categoryAgents {
		costly.pendingTask.addTotals(requestTotals)
	} else {
		requestTotals.useCount = 1
		costly.totalsByCategory[category].addTotals(requestTotals)
	}
	costly.stepCount++
	if costly.stepCount == minAgentSteps {
		costly.pendingTask.useCount = 1
		costly.agentFeature = request.Kind.Feature
	}
	if (category != categoryAgents || costly.stepCount >= minAgentSteps) && request.Day != costly.lastDay {
		costly.dayCount++
		costly.lastDay = request.Day
	}
	if costly.stepCount >= minAgentSteps {
		costly.totalsByCategory[categoryAgents].addTotals(costly.pendingTask)
		costly.pendingTask = costTotals{}
	}
}

func (c costCategory) formatUseCount(useCount int64) string {
	return report.FormatPlural(useCount, categoryLabels[c].unit) + " " + categoryLabels[c].thresholdText
}

// findCostlyUsage flags accounts with frequent costly requests that make up at least half of their cost.
func (d *abuseDetector) findCostlyUsage() {
	for _, account := range d.accounts {
		if account.costly == nil {
			continue
		}
		var combinedTotals costTotals
		var topCategory costCategory
		for category, categoryTotals := range account.costly.totalsByCategory {
			combinedTotals.addTotals(categoryTotals)
			if account.costly.totalsByCategory[topCategory].cost.Less(categoryTotals.cost) {
				topCategory = costCategory(category)
			}
		}
		if combinedTotals.useCount < minCostlyUseCount || account.costly.dayCount < minCostlyDayCount ||
			!combinedTotals.cost.IsPositive() ||
			combinedTotals.cost.MulInt(2).Less(account.cost) {
			continue
		}
		var descriptions []string
		for category, categoryTotals := range account.costly.totalsByCategory {
			if categoryTotals.useCount > 0 {
				descriptions = append(descriptions, costCategory(category).formatUseCount(categoryTotals.useCount))
			}
		}
		finding := d.addFinding(CostlyFeature, fmt.Sprintf(
			"%s of its free cost went on %s.",
			report.FormatPercent(report.ComputeShare(combinedTotals.cost, account.cost)),
			strings.Join(descriptions, " and "),
		), account)
		finding.members[0].costTotals = combinedTotals
		finding.category = topCategory
	}
}

// summarizeCostlyFeatures returns one finding per plan and costCategory, over suspected and unsuspected accounts.
func (d *abuseDetector) summarizeCostlyFeatures() (featureFindings []*abuseFinding) {
	type planCategoryKey struct {
		plan string
		costCategory
	}
	findingsByKey := map[planCategoryKey]*abuseFinding{}
	for _, account := range d.accounts {
		for category := range categoryCount {
			if account.costly == nil || account.costly.totalsByCategory[category].requestCount == 0 {
				continue
			}
			key := planCategoryKey{plan: account.plan.Name, costCategory: category}
			if findingsByKey[key] == nil {
				findingsByKey[key] = &abuseFinding{
					id:               categoryLabels[category].key + ":" + key.plan,
					kind:             CostlyFeature,
					plan:             key.plan,
					category:         category,
					isFeatureSummary: true,
				}
				featureFindings = append(featureFindings, findingsByKey[key])
			}
			findingsByKey[key].accounts = append(findingsByKey[key].accounts, account)
			findingsByKey[key].members = append(findingsByKey[key].members, findingMember{
				id:         account.ID,
				plan:       key.plan,
				costTotals: account.costly.totalsByCategory[category],
			})
		}
	}
	return featureFindings
}

// listAgentFeatures returns the sorted, distinct agentFeature values of accounts.
func listAgentFeatures(accounts []*freeAccount) (names []string) {
	for _, account := range accounts {
		if account.costly != nil && account.costly.agentFeature != "" &&
			!slices.Contains(names, account.costly.agentFeature) {
			names = append(names, account.costly.agentFeature)
		}
	}
	slices.Sort(names)
	return names
}

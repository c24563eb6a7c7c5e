package tasks

import (
	"cmp"

	"tokenmargin/analytics"
	"tokenmargin/analytics/latency"
	"tokenmargin/internal/money"
)

// taskCosts holds the request cost and review time of a set of tasks.
type taskCosts struct {
	cost          money.Cost
	reviewMinutes money.Amount
}

func (c *taskCosts) addCosts(other taskCosts) {
	c.cost = c.cost.Add(other.cost)
	c.reviewMinutes = c.reviewMinutes.Add(other.reviewMinutes)
}

func (c taskCosts) computeReviewCost(hourlyReviewRate money.Optional) money.Amount {
	return c.reviewMinutes.MulDiv(hourlyReviewRate.Amount, money.NewFromInt(60))
}

// computeTotalCost excludes review time if hourlyReviewRate is unknown.
func (c taskCosts) computeTotalCost(hourlyReviewRate money.Optional) money.Amount {
	return c.cost.Priced.Add(c.computeReviewCost(hourlyReviewRate))
}

// computeCostPerTask returns an unknown amount if any call is unpriced. The fully priced tasks are a biased sample: in
// a cascade they may be only those that did not escalate.
func (c taskCosts) computeCostPerTask(hourlyReviewRate money.Optional, taskCount int64) money.Optional {
	if c.cost.UnpricedCount > 0 {
		return money.Optional{}
	}
	return money.DivideOptional(c.computeTotalCost(hourlyReviewRate), taskCount)
}

// taskTotals accumulates task counts, costs and latencies.
type taskTotals struct {
	taskCount, outcomeCount, passedCount, retriedCount, escalatedCount, requestCount int64
	allCosts, costsWithOutcome, passedCosts                                          taskCosts
	escalationCost                                                                   money.Amount
	// Sums over the tasks with an outcome, from which the variance is computed for any review rate.
	costSumOfSquares, minuteSumOfSquares, costMinuteProductSum float64
	latencies                                                  latency.Distribution
}

func (t *taskTotals) addTask(task *taskState, extras *taskExtras) {
	costs := taskCosts{
		cost:          money.Cost{Priced: task.cost, UnpricedCount: extras.unpricedCount},
		reviewMinutes: extras.reviewMinutes,
	}
	t.taskCount++
	t.requestCount += task.requestCount
	t.allCosts.addCosts(costs)
	if task.hasFlag(flagRetried) {
		t.retriedCount++
	}
	if task.hasFlag(flagEscalated) {
		t.escalatedCount++
		t.escalationCost = t.escalationCost.Add(extras.escalationCost)
	}
	if task.hasFlag(flagPassed) {
		t.passedCount++
		t.passedCosts.addCosts(costs)
	}
	if task.hasFlag(flagHasOutcome) {
		t.outcomeCount++
		t.costsWithOutcome.addCosts(costs)
		cost := costs.cost.Priced.ToFloat64()
		minutes := costs.reviewMinutes.ToFloat64()
		t.costSumOfSquares += cost * cost
		t.minuteSumOfSquares += minutes * minutes
		t.costMinuteProductSum += cost * minutes
	}
}

func (t *taskTotals) mergeTotals(other *taskTotals) {
	t.taskCount += other.taskCount
	t.outcomeCount += other.outcomeCount
	t.passedCount += other.passedCount
	t.retriedCount += other.retriedCount
	t.escalatedCount += other.escalatedCount
	t.requestCount += other.requestCount
	t.escalationCost = t.escalationCost.Add(other.escalationCost)
	t.allCosts.addCosts(other.allCosts)
	t.costsWithOutcome.addCosts(other.costsWithOutcome)
	t.passedCosts.addCosts(other.passedCosts)
	t.costSumOfSquares += other.costSumOfSquares
	t.minuteSumOfSquares += other.minuteSumOfSquares
	t.costMinuteProductSum += other.costMinuteProductSum
	t.latencies = append(t.latencies, other.latencies...)
}

// taskGroup holds the tasks with the same labels, isCacheHit and isAfterSplit.
type taskGroup struct {
	taskLabels
	isCacheHit, isAfterSplit bool
	taskTotals
}

type groupList []*taskGroup

func (s *taskScanner) buildGroups() (groups groupList) {
	type groupBuilder struct {
		taskGroup
		histogram latency.Histogram
	}
	builders := make([]*groupBuilder, 4*len(s.labelSets))
	for i := range s.tasks {
		state := &s.tasks[i]
		if !state.hasFlag(flagInScope) {
			continue
		}
		slotIndex := 4 * state.labelIndex
		if state.hasFlag(flagCacheHit) {
			slotIndex++
		}
		if state.hasFlag(flagAfterSplit) {
			slotIndex += 2
		}
		if builders[slotIndex] == nil {
			labels := s.labelSets[state.labelIndex]
			labels.feature = cmp.Or(labels.feature, analytics.NoneKey)
			labels.variant = cmp.Or(labels.variant, analytics.NoneKey)
			builders[slotIndex] = &groupBuilder{
				taskLabels:   labels,
				isCacheHit:   state.hasFlag(flagCacheHit),
				isAfterSplit: state.hasFlag(flagAfterSplit),
			}
		}
		builders[slotIndex].addTask(state, &s.extras[state.extrasIndex])
		if state.latencyMillis >= 0 {
			builders[slotIndex].histogram.AddValue(state.latencyMillis)
		}
	}
	for _, builder := range builders {
		if builder != nil {
			builder.latencies = builder.histogram.BuildDistribution()
			groups = append(groups, new(builder.taskGroup))
		}
	}
	return groups
}

func (groups groupList) filterGroups(predicate func(*taskGroup) bool) (matchingGroups groupList) {
	for _, group := range groups {
		if predicate(group) {
			matchingGroups = append(matchingGroups, group)
		}
	}
	return matchingGroups
}

func (groups groupList) sumTotals() *taskTotals {
	var total taskTotals
	for _, group := range groups {
		total.mergeTotals(&group.taskTotals)
	}
	return &total
}

func sumByKey[K comparable](groups groupList, getKey func(*taskGroup) K) map[K]*taskTotals {
	totalsByKey := map[K]*taskTotals{}
	for _, group := range groups {
		key := getKey(group)
		totalsByKey[key] = cmp.Or(totalsByKey[key], &taskTotals{})
		totalsByKey[key].mergeTotals(&group.taskTotals)
	}
	return totalsByKey
}

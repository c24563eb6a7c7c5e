// Package cache replays requests under each prompt cache TTL and recommends one per feature and model. docs/cache.md
// describes the method.
package cache

import (
	"cmp"
	"context"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// ReplayResult is a scope's usage under each policy. It is shared between callers and must not be modified.
type ReplayResult struct {
	// Groups covers all of the scope's usage, in descending order of cost.
	Groups []Group
	// DayCount is the number of observed days in the scope.
	DayCount int64
}

// Outcome is usage counts and their cost, including output tokens and tool fees.
type Outcome struct {
	Counts usage.Counts
	Cost   money.Amount
}

func (o *Outcome) addOutcome(other *Outcome) {
	o.Counts.AddCounts(&other.Counts)
	o.Cost = o.Cost.Add(other.Cost)
}

// Group is the usage of one feature and model, identified by their logged names.
type Group struct {
	Feature, Model string
	Rules          CacheRules
	LoggedOutcome  Outcome
	// OutcomeByPolicy is indexed by Policy. Requests that cannot be replayed are included in every entry as logged.
	// For a model with one TTL, the ShortTTL and LongTTL entries are equal.
	OutcomeByPolicy [policyCount]Outcome
	// ReplayedCount is the number of replayed requests. If it is 0, there is no estimate and Advice gives the reason.
	ReplayedCount int64
	// UnlabelledCount is the number of requests skipped only because they have neither prefix_id nor conversation_id.
	UnlabelledCount int64
	// UnpricedCount is the number of requests with no known cost.
	UnpricedCount int64
	// CurrentPolicy is the policy inferred from the logs.
	CurrentPolicy Policy
	Recommendation
}

// GetRecommendedOutcome returns the outcome under the recommended policy, or LoggedOutcome if ShouldChange is false.
func (g *Group) GetRecommendedOutcome() Outcome {
	if g.ShouldChange {
		return g.OutcomeByPolicy[g.Policy]
	}
	return g.LoggedOutcome
}

// ScaleToMonth scales amount from DayCount days to 30 days.
func (r *ReplayResult) ScaleToMonth(amount money.Amount) money.Amount {
	return amount.MulRatio(daysPerMonth, max(r.DayCount, 1))
}

const daysPerMonth = 30

// NarrowToRecentDays restricts scope to the 30 days ending on its last observed day, which represent the current cost.
func NarrowToRecentDays(scope *analytics.Scope) *analytics.Scope {
	recentScope := *scope
	for _, month := range scope.ListMonths() {
		if month.GetFirstDay() < scope.Until {
			recentScope.From = max(scope.From, min(scope.Until, scope.LastDay+1, (month+1).GetFirstDay())-daysPerMonth)
		}
	}
	return &recentScope
}

// ReplayRequests replays the scope's whole period. Requests outside the scope's filter, and those of the preceding
// day, update the simulated cache but are not counted.
func ReplayRequests(ctx context.Context, scope *analytics.Scope) (*ReplayResult, error) {
	groups, err := analytics.ComputeCached(ctx, scope, "cache replay", 1, func() (groups []Group, err error) {
		simulator := newCacheSimulator()
		err = scope.ScanRequests(
			ctx,
			scope.From-1,
			scope.Until,
			1<<usage.PrefixID|1<<usage.ConversationID,
			func(request *ledger.Request) { simulator.processRequest(request, scope.ContainsRequest(request)) },
		)
		if err != nil {
			return nil, err
		}
		for key, traffic := range simulator.trafficByGroup {
			if group := traffic.summarizeGroup(key); group.LoggedOutcome != (Outcome{}) {
				groups = append(groups, group)
			}
		}
		slices.SortFunc(groups, func(a, b Group) int {
			return cmp.Or(
				b.LoggedOutcome.Cost.Cmp(a.LoggedOutcome.Cost),
				cmp.Compare(a.Feature, b.Feature),
				cmp.Compare(a.Model, b.Model),
			)
		})
		return groups, nil
	})
	// DayCount is not cached, because usage outside the period can make a month observed.
	return &ReplayResult{Groups: groups, DayCount: scope.CountObservedDays()}, err
}

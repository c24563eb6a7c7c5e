package drivers

import (
	"cmp"
	"context"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cost"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/usage"
)

// peerComparison holds the inputs of one report row, before decomposition into factors.
type peerComparison struct {
	key string
	PlanProfile
	// peerGroup is nil for system accounts, which have no peers.
	peerGroup *PeerGroup
}

// comparisonBuilder builds the rows of a scope and the peer group of each row.
type comparisonBuilder struct {
	scope *analytics.Scope
	// peerScope is scope extended to the customers used for comparison.
	peerScope         *analytics.Scope
	loggedFields      usage.FieldSet
	countersBySubject map[subjectKey]*callCounter
}

func buildComparisons(
	ctx context.Context,
	scope *analytics.Scope,
	groupBy string,
	loggedFields usage.FieldSet,
) (rows []peerComparison, err error) {
	builder := comparisonBuilder{scope: scope, peerScope: scope, loggedFields: loggedFields}
	if groupBy != "feature" { // Without a plan or customer filter, one cached scan serves all customers and plans.
		builder.peerScope = &analytics.Scope{
			Snapshot: scope.Snapshot,
			Filter:   scope.Filter,
			Accounts: scope.Snapshot.Accounts,
		}
		builder.peerScope.Plan = ""
		builder.peerScope.Customer = ""
	}
	if loggedFields&callFields != 0 {
		builder.countersBySubject, err = countCalls(ctx, builder.peerScope, groupBy == "feature")
		if err != nil {
			return nil, err
		}
	}
	switch groupBy {
	case "feature":
		return builder.compareFeatures(), nil
	case "plan":
		return builder.comparePlans(), nil
	}
	return builder.compareCustomers(), nil
}

func (c *comparisonBuilder) newPeerGroup(breakdown *cost.Breakdown) *PeerGroup {
	return &PeerGroup{Breakdown: breakdown, HasAttemptField: c.loggedFields.HasField(usage.Attempt)}
}

// setCallCounts sets the profile's call counts to the subject's priced counts, or to its unpriced counts if the
// profile is unpriced.
func (c *comparisonBuilder) setCallCounts(usageProfile *UsageProfile, subject subjectKey) {
	if counter := c.countersBySubject[subject]; counter != nil && usageProfile.Cost.IsKnown() {
		usageProfile.CallCounts = counter.pricedCalls
	} else if counter != nil {
		usageProfile.CallCounts = counter.unpricedCalls
	}
}

// compareFeatures compares each feature with the average of all features.
func (c *comparisonBuilder) compareFeatures() (rows []peerComparison) {
	scope := c.scope
	type featureTotals struct{ total, unpricedTotal ledger.Totals }
	totalsByFeature := map[string]*featureTotals{}
	dayCount := scope.CountObservedDays()
	scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
		feature := cmp.Or(dimensions.Feature, analytics.NoneKey)
		if totalsByFeature[feature] == nil {
			totalsByFeature[feature] = &featureTotals{}
		}
		scope.AddDailyUsage(&totalsByFeature[feature].total, dailyUsage)
		AddUnpricedUsage(scope, &totalsByFeature[feature].unpricedTotal, dailyUsage)
	})
	peerGroup := c.newPeerGroup(cost.ComputeBreakdown(scope))
	for feature, totals := range totalsByFeature {
		if totals.total != (ledger.Totals{}) {
			profile := UsageProfile{Totals: totals.total, DayCount: dayCount}
			profile.ExcludeUnpriced(&totals.unpricedTotal)
			c.setCallCounts(&profile, subjectKey{key: feature})
			peerGroup.AddProfile(&profile)
			rows = append(rows, peerComparison{
				key:          feature,
				UsageProfile: profile,
				peerGroup:    peerGroup,
			})
		}
	}
	return rows
}

// forEachPlanProfile calls visit for each account and plan in peerScope. isInScope is true if they also match scope.
func (c *comparisonBuilder) forEachPlanProfile(
	visit func(account *ledger.Account, planProfile *PlanProfile, isInScope bool),
) {
	var planProfiles []PlanProfile
	for _, account := range c.peerScope.Accounts {
		planProfiles = BuildPlanProfiles(c.peerScope, account, planProfiles)
		for i := range planProfiles {
			planProfile := &planProfiles[i]
			c.setCallCounts(&planProfile.UsageProfile, subjectKey{key: account.GetKey(), plan: planProfile.Plan})
			visit(
				account,
				planProfile,
				(c.scope.Plan == "" || c.scope.Plan == planProfile.Plan) &&
					(c.scope.Customer == "" || account == c.scope.Accounts[0]),
			)
		}
	}
}

// computePlanCostBreakdown returns the combined cost breakdown of planNames.
func (c *comparisonBuilder) computePlanCostBreakdown(planNames ...string) *cost.Breakdown {
	breakdown := &cost.Breakdown{}
	planScope := *c.peerScope
	for _, planScope.Plan = range planNames {
		planScope.ForEachUsage(breakdown.AddUsage)
	}
	return breakdown
}

// compareCustomers compares each customer's usage on a plan with the plan's average customer.
func (c *comparisonBuilder) compareCustomers() (rows []peerComparison) {
	peerGroupByPlan := map[string]*PeerGroup{}
	c.forEachPlanProfile(func(account *ledger.Account, planProfile *PlanProfile, isInScope bool) {
		var peerGroup *PeerGroup
		if account.IsCustomer() {
			if peerGroupByPlan[planProfile.Plan] == nil {
				peerGroupByPlan[planProfile.Plan] = c.newPeerGroup(c.computePlanCostBreakdown(planProfile.Plan))
			}
			peerGroup = peerGroupByPlan[planProfile.Plan]
			peerGroup.AddProfile(&planProfile.UsageProfile)
		}
		if isInScope {
			rows = append(rows, peerComparison{key: account.GetKey(), PlanProfile: *planProfile, peerGroup: peerGroup})
		}
	})
	return rows
}

// comparePlans compares each plan's average customer with the average of all customers.
func (c *comparisonBuilder) comparePlans() (rows []peerComparison) {
	peerGroup := c.newPeerGroup(
		c.computePlanCostBreakdown(
			slices.DeleteFunc(analytics.ListPlanNames(c.peerScope.Snapshot), func(plan string) bool {
				return plan == pricing.UnattributedPlan || plan == pricing.InternalPlan
			})...),
	)
	var accumulators []ProfileAccumulator
	c.forEachPlanProfile(func(account *ledger.Account, planProfile *PlanProfile, isInScope bool) {
		var rowPeerGroup *PeerGroup
		if account.IsCustomer() {
			rowPeerGroup = peerGroup
			peerGroup.AddProfile(&planProfile.UsageProfile)
		}
		if !isInScope {
			return
		}
		i := slices.IndexFunc(rows, func(row peerComparison) bool { return row.key == planProfile.Plan })
		if i < 0 {
			i = len(rows)
			rows = append(rows, peerComparison{key: planProfile.Plan, peerGroup: rowPeerGroup})
			accumulators = append(accumulators, ProfileAccumulator{})
		}
		accumulators[i].AddProfile(&planProfile.UsageProfile)
	})
	for i := range rows {
		rows[i].UsageProfile = accumulators[i].GetTotalProfile()
	}
	return rows
}

package simulate

import (
	"slices"
	"strings"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/pricing"
)

// buildNotices reports the limitations of the replay and the parts of the scenario that have no effect.
func (r *scenarioReplay) buildNotices() []report.Notice {
	scenario := r.scenario
	notices := r.scope.BuildMarginNotices()
	addNotice := func(code, text string) { notices = append(notices, report.Notice{Code: code, Text: text}) }
	if !r.scope.IsEmpty() && len(r.scope.ListCompleteMonths()) == 0 {
		addNotice(
			"no_complete_month",
			"The period has no complete month. Cycles seen only in part understate caps and overage.",
		)
	}
	for _, plan := range scenario.Plans {
		isMoveTarget := slices.ContainsFunc(
			scenario.Moves,
			func(move Move) bool { return pricing.IsSameName(move.To, plan.Name) },
		)
		switch baselineVersions := r.scope.Config.PlanSet.FindPlan(plan.Name); {
		case baselineVersions == nil && !plan.Default && !isMoveTarget:
			addNotice("empty_plan", "Nobody is on the new plan "+plan.Name+"; add a move to it.")
		case baselineVersions != nil && baselineVersions.GetLatest().Cycle != plan.NormalizeDefaults().Cycle:
			addNotice(
				"cycles_kept",
				"The customers of "+plan.Name+" keep their billing dates, so its other cycle changes nothing here.",
			)
		}
	}
	if r.leverStack != nil {
		notices = append(notices, r.leverStack.BuildNotices()...)
	}
	if names := r.listUnusedNames(); len(names) > 0 {
		nameList := strings.Join(names, ", ")
		addNotice(
			"unused_name",
			"No request matches "+nameList+", so that part changes nothing. Check the spelling against the usage report.",
		)
	}
	if r.needsRequests() {
		notices = append(notices, r.scope.BuildAggregateOnlyNotices()...)
	}
	if r.relaxesRestrictions {
		addNotice(
			"looser_limit",
			"The logs do not hold what today's limits and guards refused, so raising or removing one shows none of the cost that it would add.",
		)
	}
	hasRestrictions := func(plan pricing.Plan) bool { return plan.HasRestrictions() }
	if (scenario.UsageGrowthPercent.IsPositive() || r.changesCosts) &&
		slices.ContainsFunc(r.scope.Config.PlanSet.Source.Plans, hasRestrictions) {
		addNotice(
			"limits_not_replayed",
			"Today's limits and guards are not replayed, so grown or dearer usage may pass them. Change one slightly to replay it.",
		)
	}
	if scenario.Assumptions == (Assumptions{}) {
		addNotice("no_reaction", "Nobody is assumed to leave or to use less.")
	}
	return notices
}

// listUnusedNames returns the models, features and providers that the scenario references and no request matches.
func (r *scenarioReplay) listUnusedNames() (names []string) {
	var features []string
	for _, added := range r.addedRestrictions {
		if added.guards != nil {
			blockedModels := subtractNames(added.guards.BlockedModels, r.listTargetModels())
			names = append(names, slices.DeleteFunc(blockedModels, r.scope.UsesModel)...)
			features = append(features, added.guards.BlockedFeatures...)
		}
	}
	for _, swap := range r.scenario.Swaps {
		features = append(features, swap.Feature)
	}
	for _, feature := range features {
		if feature != "" &&
			!slices.ContainsFunc(r.scope.Dimensions, func(usageDimensions *ledger.UsageDimensions) bool {
				return pricing.IsSameName(usageDimensions.Feature, feature)
			}) {
			names = append(names, feature)
		}
	}
	for _, priceChange := range r.scenario.ProviderPrices {
		if priceChange.Provider == "" || len(r.listTargetModels()) > 0 {
			continue
		}
		isUsed := false
		r.scope.ForEachUsage(func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
			isUsed = isUsed || priceChange.matchesUsage(dimensions, dimensions.GetRate(dailyUsage.Day))
		})
		if !isUsed {
			names = append(names, strings.TrimSpace(priceChange.Provider+" "+priceChange.Model))
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

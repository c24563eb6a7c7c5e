package tasks

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/latency"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// comparisonPair holds the names and groups of sides A and B.
type comparisonPair struct {
	feature string
	names   [2]string
	groups  [2]groupList
}

func (p comparisonPair) hasBothSides() bool { return len(p.groups[0]) > 0 && len(p.groups[1]) > 0 }

// buildRequestGroups groups individual requests, for comparing latency when there are no tasks to compare.
func buildRequestGroups(ctx context.Context, scope *analytics.Scope, options Options) (groups groupList, err error) {
	if loggedFields, err := scope.GetLoggedFields(ctx); err != nil || !loggedFields.HasField(usage.LatencyMillis) ||
		!options.hasSplitDay() && !loggedFields.HasField(usage.Variant) {
		return nil, err
	}
	timingGroups, err := latency.MeasureTimings(ctx, scope, options.SplitDay)
	for i := range timingGroups {
		timings := &timingGroups[i]
		groups = append(groups, &taskGroup{
			feature: timings.Feature, model: timings.Model, variant: timings.Variant,
			isCacheHit:   timings.IsCacheHit,
			isAfterSplit: timings.IsAfterSplit,
			requestCount: timings.GetRequestCount(), latencies: timings.TotalTime,
		})
	}
	return groups, err
}

func getFeature(group *taskGroup) string { return group.feature }
func getVariant(group *taskGroup) string { return group.variant }

// listLabelsByUsage returns the values of getLabel in descending order of usage, with analytics.None last.
func (groups groupList) listLabelsByUsage(getLabel func(*taskGroup) string) []string {
	countByLabel := map[string]int64{}
	for _, group := range groups {
		countByLabel[getLabel(group)] += cmp.Or(group.taskCount, group.requestCount)
		if getLabel(group) == analytics.NoneKey {
			countByLabel[analytics.NoneKey] = -1
		}
	}
	return slices.SortedFunc(maps.Keys(countByLabel), func(a, b string) int {
		return cmp.Or(cmp.Compare(countByLabel[b], countByLabel[a]), cmp.Compare(a, b))
	})
}

// validateNames rejects an unknown feature or variant, so that a misspelling does not produce an empty report.
func (groups groupList) validateNames(options Options) error {
	var validationErrors usererror.List
	validateName := func(kind, name string, validNames []string) {
		const maxListedNames = 20
		if name != "" && len(validNames) > 0 && !slices.Contains(validNames, name) {
			validationErrors.AddErrorf(
				"there is no %s %q to compare in this period; use one of: %s",
				kind,
				name,
				strings.Join(validNames[:min(len(validNames), maxListedNames)], ", "),
			)
		}
	}
	validateName("feature", options.Feature, groups.listLabelsByUsage(getFeature))
	variants := groups.filterGroups(func(group *taskGroup) bool {
		return options.Feature == "" || group.feature == options.Feature
	}).listLabelsByUsage(getVariant)
	validateName("variant", options.VariantA, variants)
	validateName("variant", options.VariantB, variants)
	return validationErrors.ToError()
}

// selectPair selects sides A and B. Tasks of different features are not comparable, so it prefers a single feature
// that has both variants: by default, the costliest.
func (groups groupList) selectPair(options Options) comparisonPair {
	groups = groups.filterGroups(func(group *taskGroup) bool {
		return options.Feature == "" || group.feature == options.Feature
	})
	if options.hasSplitDay() {
		return comparisonPair{feature: options.Feature, names: [2]string{
			"before " + options.SplitDay.String(),
			"from " + options.SplitDay.String(),
		}, groups: [2]groupList{
			groups.filterGroups(func(group *taskGroup) bool { return !group.isAfterSplit }),
			groups.filterGroups(func(group *taskGroup) bool { return group.isAfterSplit }),
		}}
	}
	features := groups.listLabelsByUsage(getFeature)
	totalsByFeature := sumByKey(groups, getFeature)
	slices.SortStableFunc(features, func(a, b string) int {
		return totalsByFeature[b].allCosts.cost.Priced.Cmp(totalsByFeature[a].allCosts.cost.Priced)
	})
	for _, feature := range features {
		pair := groups.filterGroups(func(group *taskGroup) bool { return group.feature == feature }).
			selectVariants(feature, options)
		if pair.hasBothSides() {
			return pair
		}
	}
	if options.VariantA == "" || options.VariantB == "" {
		return comparisonPair{}
	}
	return groups.selectVariants(options.Feature, options)
}

func (groups groupList) selectVariants(feature string, options Options) comparisonPair {
	pair := comparisonPair{feature: feature, names: [2]string{options.VariantA, options.VariantB}}
	remainingVariants := slices.DeleteFunc(groups.listLabelsByUsage(getVariant), func(name string) bool {
		return name == options.VariantA || name == options.VariantB
	})
	for i := range pair.names {
		if pair.names[i] == "" && len(remainingVariants) > 0 {
			pair.names[i] = remainingVariants[0]
			remainingVariants = remainingVariants[1:]
		}
		pair.groups[i] = groups.filterGroups(func(group *taskGroup) bool { return group.variant == pair.names[i] })
	}
	return pair
}

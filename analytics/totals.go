package analytics

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/usererror"
)

// UsageGroupings lists the values of Filter.GroupBy for the usage and cache reports.
var UsageGroupings = []string{"model", "customer", "feature", "tier", "day", "month", "provider", "plan", "source"}

// NoneKey is the group key of usage that has no value for the grouping dimension.
const NoneKey = "(none)"

// BuildGroupedReport builds a report of the scope's totals grouped by Filter.GroupBy.
func BuildGroupedReport[S, R any](
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter Filter,
	defaultSort string,
	buildSummary func(*ledger.Totals) S,
	buildRow func(string, *ledger.Totals) R,
) (*report.Report[S, R], error) {
	scope, err := NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	result := &report.Report[S, R]{Notices: scope.BuildCostNotices()}
	groupBy := cmp.Or(filter.GroupBy, UsageGroupings[0])
	var total ledger.Totals
	var totalsByKey map[string]*ledger.Totals
	switch tagName, isGroupedByTag := strings.CutPrefix(groupBy, TagPrefix); {
	case isGroupedByTag:
		totalsByKey, err = scope.groupTotalsByTag(ctx, tagName)
		if err != nil {
			return nil, err
		}
		if len(totalsByKey) == 1 && totalsByKey[NoneKey] != nil {
			unusedTagNotices, err := scope.buildUnusedTagNotices(ctx, tagName)
			result.Notices = append(result.Notices, unusedTagNotices...)
			if err != nil {
				return nil, err
			}
		}
	case groupBy == "customer":
		total = scope.ComputeTotals()
		result.Rows = MapAccounts(scope, func(_ int, account *ledger.Account, result *R) bool {
			totals := scope.ComputeAccountTotals(account)
			*result = buildRow(account.GetKey(), &totals)
			return totals != ledger.Totals{}
		})
	case slices.Contains(UsageGroupings, groupBy):
		totalsByKey = scope.GroupTotals(groupBy)
	default:
		return nil, usererror.Newf(
			"by is %q; use one of %s, or %sNAME",
			groupBy,
			strings.Join(UsageGroupings, ", "),
			TagPrefix,
		)
	}
	for key, totals := range totalsByKey {
		total.AddTotals(totals)
		result.Rows = append(result.Rows, buildRow(key, totals))
	}
	result.Summary = buildSummary(&total)
	if groupBy == "day" || groupBy == "month" {
		defaultSort = "key"
	}
	return result, result.ApplyPaging(filter.Paging, defaultSort)
}

// ComputeTotals returns the total usage of the scope.
func (s *Scope) ComputeTotals() (totals ledger.Totals) {
	s.ForEachUsage(func(dailyUsage *ledger.DailyUsage, _ *ledger.UsageDimensions) {
		s.AddDailyUsage(&totals, dailyUsage)
	})
	return totals
}

// IsPriced returns false if the scope's cost is 0 and it has unpriced requests.
func (s *Scope) IsPriced() bool { return new(s.ComputeTotals()).Cost.IsKnown() }

func (s *Scope) ComputeAccountTotals(account *ledger.Account) (totals ledger.Totals) {
	for i := range account.RestatedEntries {
		switch entry := &account.RestatedEntries[i]; {
		case !s.CoversPlan(entry.Plan.Name) || entry.Until <= s.From || entry.From >= s.Until:
		case entry.From >= s.From && entry.Until <= s.Until:
			totals.AddTotals(&entry.Totals)
		default:
			totals.AddTotals(
				new(s.SumUsage(account.DailyUsage.SelectRange(max(s.From, entry.From), min(s.Until, entry.Until)))),
			)
		}
	}
	return totals
}

func (s *Scope) GroupTotals(groupBy string) map[string]*ledger.Totals {
	totalsByKey := map[string]*ledger.Totals{}
	if groupBy == "plan" {
		for _, plan := range ListPlanNames(s.Snapshot) {
			planScope := *s
			planScope.Plan = plan
			if s.CoversPlan(plan) {
				if totals := planScope.ComputeTotals(); totals != (ledger.Totals{}) {
					totalsByKey[plan] = &totals
				}
			}
		}
		return totalsByKey
	}
	// getGroupKey is slow relative to the addition, so its result is cached per day or dimensions index.
	totalsByID := map[int32]*ledger.Totals{}
	s.ForEachUsageAtGranularity(
		groupBy != "day" && s.HasWholeMonths(),
		func(dailyUsage *ledger.DailyUsage, dimensions *ledger.UsageDimensions) {
			id := dailyUsage.DimensionsIndex
			if groupBy == "day" || groupBy == "month" {
				id = int32(dailyUsage.Day)
			}
			if totalsByID[id] == nil {
				key := getGroupKey(groupBy, dailyUsage.Day, dimensions)
				totalsByKey[key] = cmp.Or(totalsByKey[key], &ledger.Totals{})
				totalsByID[id] = totalsByKey[key]
			}
			s.AddDailyUsage(totalsByID[id], dailyUsage)
		},
	)
	return totalsByKey
}

func getGroupKey(groupBy string, day calendar.Day, dimensions *ledger.UsageDimensions) string {
	switch groupBy {
	case "day":
		return day.String()
	case "month":
		return day.GetMonth().String()
	case "feature":
		return cmp.Or(dimensions.Feature, NoneKey)
	case "tier":
		return cmp.Or(dimensions.Tier, "standard")
	case "source":
		return cmp.Or(dimensions.Source, NoneKey)
	case "provider":
		if rate := dimensions.GetRate(day); rate != nil && rate.Provider != "" {
			return rate.Provider
		}
		return cmp.Or(dimensions.Provider, NoneKey)
	}
	return dimensions.Model
}

func FormatFeatureName(feature string) string {
	if feature == NoneKey {
		return "requests"
	}
	return feature
}

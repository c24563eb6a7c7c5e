package conversation

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/usererror"
)

// Groupings lists the values of Filter.By. The first is the default.
var Groupings = []string{"length", "turn", "feature", "threshold"}

// Analysis is the result of one scan of a scope's conversations.
type Analysis struct {
	Summary Summary
	// Compactions has one entry per policy, sorted by threshold.
	Compactions []Compaction
	Notices     []report.Notice

	stats *conversationStats
}

// AnalyseConversations analyses scope under the policy in options and, if includeDefaults is set, under the policies
// for defaultThresholds.
func AnalyseConversations(
	ctx context.Context,
	scope *analytics.Scope,
	options Options,
	includeDefaults bool,
) (*Analysis, error) {
	policies := options.listPolicies(includeDefaults)
	stats, err := scanConversations(ctx, scope, policies)
	if err != nil {
		return nil, err
	}
	var conversationTotals conversationGroup
	for _, group := range stats.byLength {
		conversationTotals.mergeGroup(&group)
	}
	scopeTotals := scope.ComputeTotals()
	otherCost := scopeTotals.Cost.Sub(conversationTotals.cost).ToOptional()
	analysis := &Analysis{
		Summary: Summary{
			Metrics:           conversationTotals.computeMetrics(),
			ContinuedCount:    stats.continuedCount,
			OtherRequestCount: scopeTotals.GetRequestCount() - conversationTotals.requestCount,
			OtherCost:         otherCost,
		},
		stats: stats,
	}
	for i, policy := range policies {
		analysis.Compactions = append(analysis.Compactions, Compaction{
			ThresholdTokens: policy.ThresholdTokens,
			SummaryTokens:   policy.SummaryTokens,
			Saving: computeSaving(
				stats.effectsByPolicy[i],
				analysis.Summary.Metrics,
				func(string) bool { return true },
			),
		})
	}
	analysis.Notices = append(
		scope.BuildCostNotices(),
		analysis.buildNotices(scope, conversationTotals.unratedTokens)...)
	return analysis, nil
}

func (a *Analysis) buildNotices(scope *analytics.Scope, unratedTokens int64) (notices []report.Notice) {
	addNotice := func(code, format string, args ...any) {
		notices = append(notices, report.Notice{Code: code, Text: fmt.Sprintf(format, args...)})
	}
	switch summary := a.Summary; {
	case summary.OtherRequestCount == 0:
	case summary.ConversationCount == 0:
		addNotice(
			"no_conversation_id",
			"No single request names a conversation. Send conversation_id, with the same value on every turn.",
		)
	case !summary.OtherCost.Known:
		addNotice(
			"outside_conversations",
			"Left out: %s without a conversation_id or logged only as sums.",
			report.FormatPlural(summary.OtherRequestCount, "request"),
		)
	default:
		addNotice(
			"outside_conversations",
			"Left out: %s, costing %s, without a conversation_id or logged only as sums.",
			report.FormatPlural(summary.OtherRequestCount, "request"),
			scope.Config.Currency.FormatRounded(summary.OtherCost.Amount),
		)
	}
	if a.Summary.ContinuedCount > 0 {
		addNotice(
			"continued_conversations",
			"%s began before the period. Their earlier turns count towards length and history, and not towards cost.",
			report.FormatPlural(a.Summary.ContinuedCount, "conversation"),
		)
	}
	if unratedTokens > 0 {
		addNotice(
			"resent_without_rate",
			"The cost of history and any saving from compaction leave out %s of models with no known rate. Add a price or an alias.",
			report.FormatPlural(unratedTokens, "resent token"),
		)
	}
	if len(a.Compactions) > 0 {
		addNotice(
			"compaction_assumed",
			"Compaction assumes that the conversation's own model writes the summary, and that answers and the number of turns stay the same.",
		)
	}
	return notices
}

// BuildRows returns the rows for grouping, which is "length", "turn" or "feature".
func (a *Analysis) BuildRows(grouping string) (rows []Row) {
	if grouping == "feature" {
		for feature, group := range a.stats.byFeature {
			rows = append(rows, Row{Key: feature, Metrics: group.computeMetrics()})
		}
		slices.SortFunc(rows, func(a, b Row) int {
			return cmp.Or(b.Cost.Amount.Cmp(a.Cost.Amount), cmp.Compare(a.Key, b.Key))
		})
		return rows
	}
	if grouping == "turn" {
		return buildBucketRows(&a.stats.byTurn, bucketUpperBounds[:])
	}
	return buildBucketRows(&a.stats.byLength, bucketUpperBounds[:])
}

// BuildCoarseLengthRows returns rows by conversation length, bucketed by coarseUpperBounds.
func (a *Analysis) BuildCoarseLengthRows() []Row {
	return buildBucketRows(&a.stats.byLength, coarseUpperBounds)
}

// BuildFeatureRows returns one row per feature, with its saving under Compactions[policyIndex].
func (a *Analysis) BuildFeatureRows(policyIndex int) (rows []CompactedRow) {
	for _, row := range a.BuildRows("feature") {
		matchesFeature := func(feature string) bool { return cmp.Or(feature, analytics.NoneKey) == row.Key }
		rows = append(rows, CompactedRow{
			Row:    row,
			Saving: computeSaving(a.stats.effectsByPolicy[policyIndex], row.Metrics, matchesFeature),
		})
	}
	return rows
}

// BuildReport returns the conversations report. Its type depends on the by and compact_at parameters.
func BuildReport(
	ctx context.Context,
	snapshot *ledger.Snapshot,
	filter analytics.Filter,
	query url.Values,
) (report.AnyReport, error) {
	options, err := ParseOptions(query)
	if err != nil {
		return nil, err
	}
	if options.SummaryTokens > 0 && options.CompactAt == 0 && filter.GroupBy != "threshold" {
		return nil, usererror.Newf(
			"summary_tokens is the size of a compacted history; give compact_at too, or go by threshold",
		)
	}
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	analysis, err := AnalyseConversations(ctx, scope, options, filter.GroupBy == "threshold")
	switch {
	case err != nil:
		return nil, err
	case filter.GroupBy == "threshold":
		return buildPagedReport(analysis, filter, analysis.Summary, analysis.Compactions)
	case options.CompactAt == 0:
		return buildPagedReport(analysis, filter, analysis.Summary, analysis.BuildRows(filter.GroupBy))
	case filter.GroupBy == "feature":
		return buildPagedReport(analysis, filter, CompactedSummary{
			Summary:    analysis.Summary,
			Compaction: analysis.Compactions[0],
		}, analysis.BuildFeatureRows(0))
	}
	return buildPagedReport(analysis, filter, CompactedSummary{
		Summary:    analysis.Summary,
		Compaction: analysis.Compactions[0],
	}, analysis.BuildRows(filter.GroupBy))
}

func buildPagedReport[S, R any](
	analysis *Analysis,
	filter analytics.Filter,
	summary S,
	rows []R,
) (report.AnyReport, error) {
	report := &report.Report[S, R]{Summary: summary, Rows: rows, Notices: analysis.Notices}
	return report, report.ApplyPaging(filter.Paging, "")
}

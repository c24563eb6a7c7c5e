package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usage"
)

// AdviceSummary totals the recommendations. Amounts are scaled to 30 days.
type AdviceSummary struct {
	Cost   money.Optional `json:"monthly_cost_today" label:"Today"`
	Saving money.Optional `json:"monthly_cache_saving"`
	// ChangeCount is the number of rows that recommend a change.
	ChangeCount   int          `json:"cache_changes"`
	ReplayedShare report.Share `json:"replayed_share"`
	DayCount      int64        `json:"replayed_days"`
}

// AdviceRow is the recommendation for one feature and model. Amounts are scaled to 30 days.
type AdviceRow struct {
	Feature string `json:"feature"`
	Model   string `json:"model"`
	// CurrentPolicy and RecommendedPolicy are "none", "short" or "long", or empty if no request was replayed.
	CurrentPolicy     string         `json:"policy_today"`
	RecommendedPolicy string         `json:"recommended_policy"`
	Cost              money.Optional `json:"monthly_cost_today" label:"Today"`
	NoCacheCost       money.Optional `json:"monthly_no_cache"`
	ShortTTLCost      money.Optional `json:"monthly_short_cache"`
	LongTTLCost       money.Optional `json:"monthly_long_cache"`
	Saving            money.Optional `json:"monthly_cache_saving"`
	ErrorBound        money.Optional `json:"replay_error"`
	IsUpperBound      bool           `json:"saving_is_upper_bound"`
	ReplayedShare     report.Share   `json:"replayed_share"`
	Advice            string         `json:"cache_advice"`
}

// AdviceReport is the cache-advice report.
type AdviceReport = report.Report[AdviceSummary, AdviceRow]

// BuildAdviceReport recommends a policy for each feature and model, based on the last 30 days of the period.
func BuildAdviceReport(ctx context.Context, snapshot *ledger.Snapshot, filter analytics.Filter) (*AdviceReport, error) {
	scope, err := analytics.NewScope(snapshot, filter)
	if err != nil {
		return nil, err
	}
	scope = NarrowToRecentDays(scope)
	replayResult, err := ReplayRequests(ctx, scope)
	if err != nil {
		return nil, err
	}
	r := &AdviceReport{Summary: AdviceSummary{DayCount: replayResult.DayCount}}
	var requestCount, replayedCount int64
	for i := range replayResult.Groups {
		group := &replayResult.Groups[i]
		row := replayResult.buildRow(group)
		r.Rows = append(r.Rows, row)
		r.Summary.Cost.Amount = r.Summary.Cost.Amount.Add(row.Cost.Amount)
		r.Summary.Saving.Amount = r.Summary.Saving.Amount.Add(row.Saving.Amount)
		if group.ShouldChange {
			r.Summary.ChangeCount++
		}
		requestCount += group.LoggedOutcome.Counts[usage.Requests]
		replayedCount += group.ReplayedCount
	}
	r.Summary.Cost.Known = scope.IsPriced()
	r.Summary.Saving.Known = replayedCount > 0
	r.Summary.ReplayedShare = report.ComputeCountShare(replayedCount, requestCount)
	r.Notices = append(replayResult.buildNotices(), scope.BuildCostNotices()...)
	// Use a stable sort so that rows without a saving remain ordered by cost.
	slices.SortStableFunc(r.Rows, func(a, b AdviceRow) int { return b.Saving.Amount.Cmp(a.Saving.Amount) })
	return r, r.ApplyPaging(filter.Paging, "")
}

func (r *ReplayResult) buildRow(group *Group) AdviceRow {
	isReplayed := group.ReplayedCount > 0
	scaleToMonth := func(amount money.Amount) money.Optional {
		return money.NewOptionalIf(isReplayed, r.ScaleToMonth(amount))
	}
	loggedCost := money.Cost{Priced: group.LoggedOutcome.Cost, UnpricedCount: group.UnpricedCount}
	row := AdviceRow{
		Feature:       cmp.Or(group.Feature, analytics.NoneKey),
		Model:         group.Model,
		Cost:          loggedCost.Derive(r.ScaleToMonth(loggedCost.Priced)),
		NoCacheCost:   scaleToMonth(group.OutcomeByPolicy[NoCache].Cost),
		ShortTTLCost:  scaleToMonth(group.OutcomeByPolicy[ShortTTL].Cost),
		Saving:        scaleToMonth(group.Saving),
		ErrorBound:    scaleToMonth(group.ErrorBound),
		IsUpperBound:  group.IsUpperBound,
		ReplayedShare: report.ComputeCountShare(group.ReplayedCount, group.LoggedOutcome.Counts[usage.Requests]),
		Advice:        group.Advice,
	}
	if group.Rules.LongTTL > 0 {
		row.LongTTLCost = scaleToMonth(group.OutcomeByPolicy[LongTTL].Cost)
	}
	if isReplayed {
		row.CurrentPolicy = group.CurrentPolicy.String()
		row.RecommendedPolicy = group.Policy.String()
	}
	if group.IsUpperBound {
		row.Advice += " The saving is an upper bound: the prefix is taken to be as long as its shortest prompt."
	}
	return row
}

func (r *ReplayResult) buildNotices() (notices []report.Notice) {
	addNotice := func(code, format string, args ...any) {
		notice := (report.Notice{
			Code: code,
			Text: fmt.Sprintf(format, args...),
		})
		if !slices.Contains(notices, notice) {
			notices = append(notices, notice)
		}
	}
	for i := range r.Groups {
		group := &r.Groups[i]
		if group.UnlabelledCount > 0 {
			addNotice(
				"cache_fields_missing",
				"Requests with neither prefix_id nor conversation_id cannot be replayed. Send prefix_id, a name or hash of the text that prompts open with, and conversation_id for chats and agents.",
			)
		}
		if group.Rules.Assumption != "" {
			addNotice("cache_rules_assumed", "For %s, the replay assumes %s.", group.Model, group.Rules.Assumption)
		}
	}
	if len(r.Groups) > 0 && r.DayCount < daysPerMonth {
		addNotice(
			"cache_short_period",
			"The monthly amounts are scaled up from %s.",
			report.FormatPlural(r.DayCount, "day"),
		)
	}
	return notices
}

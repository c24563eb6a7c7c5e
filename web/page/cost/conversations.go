package cost

import (
	"fmt"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics/conversation"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

// conversationsPageData is the view model of the conversations page.
type conversationsPageData struct {
	*conversation.Analysis
	groupBy string
	// selectedIndex is the index of the requested compaction, or else of the one with the highest net saving. It is -1
	// if no history reaches any threshold.
	selectedIndex int
	// optionsError is the form's validation error. If it is non-nil, the default options are used.
	optionsError error
}

var conversationGroupings = []string{"length", "turn", "feature"}

func buildConversationsPage(context *page.Context) (_ templ.Component, err error) {
	data := conversationsPageData{
		groupBy:       conversationGroupings[max(0, slices.Index(conversationGroupings, context.GroupBy))],
		selectedIndex: -1,
	}
	var options conversation.Options
	options, data.optionsError = conversation.ParseOptions(context.Layout.CurrentURL.Query())
	if data.optionsError != nil {
		options = conversation.Options{}
	}
	data.Analysis, err = conversation.AnalyseConversations(context.Ctx, context.Scope, options, true)
	if err != nil {
		return nil, err
	}
	for i, compaction := range data.Compactions {
		if compaction.ThresholdTokens == options.CompactAt {
			data.selectedIndex = i
			break
		}
		if compaction.CompactionCount > 0 &&
			(data.selectedIndex < 0 || data.Compactions[data.selectedIndex].NetSaving.Amount.Less(compaction.NetSaving.Amount)) {
			data.selectedIndex = i
		}
	}
	return conversationsView(context.SetTitle("Conversations", ""), data), nil
}

func (d conversationsPageData) buildFigures(currency money.Currency) []ui.Figure {
	summary := d.Summary
	return []ui.Figure{
		{
			Key:   "conversations",
			Value: report.FormatCount(summary.ConversationCount),
			Note: report.FormatRounded(
				report.Number(report.ComputeCountShare(summary.RequestCount, summary.ConversationCount)),
			) + " requests each",
		},
		{
			Key:   "cost",
			Value: page.FormatRoundedMoney(currency, summary.Cost),
			Note:  page.FormatAmountNote(currency, "%s a conversation", summary.CostPerConversation),
		},
		{Key: "resent_share", Value: report.FormatPercent(summary.ResentShare), Note: "of prompt tokens are history"},
		{
			Key:   "resent_cost",
			Value: page.FormatRoundedMoney(currency, summary.ResentCost),
			Note:  formatHistoryCostNote(summary.Metrics),
		},
	}
}

func formatHistoryCostNote(metrics conversation.Metrics) string {
	if !metrics.ResentCost.Known {
		return "the models have no known rate"
	}
	return report.FormatPercent(
		report.ComputeShare(metrics.ResentCost.Amount, metrics.Cost.Amount),
	) + " of what conversations cost"
}

// buildLengthChart charts each conversation length's share of the conversation count and of the cost.
func (d conversationsPageData) buildLengthChart() ui.Chart {
	chart := ui.Chart{
		Description: "Shares of conversations and of their cost, by length",
		X:           ui.Axis{Title: "Turns in the conversation"},
		Y:           ui.Axis{Title: "Share", Unit: ui.UnitShare},
	}
	countSeries := ui.Series{Name: "Conversations", Type: ui.SeriesBar, Color: ui.ColorNeutral}
	costSeries := ui.Series{Name: "Cost", Type: ui.SeriesBar, Color: ui.ColorCost}
	for _, row := range d.BuildCoarseLengthRows() {
		chart.Categories = append(chart.Categories, row.Key)
		countSeries.AddShare(report.ComputeCountShare(row.ConversationCount, d.Summary.ConversationCount))
		costSeries.AddShare(report.ComputeShare(row.Cost.Amount, d.Summary.Cost.Amount))
	}
	chart.Series = []ui.Series{countSeries, costSeries}
	return chart
}

func (d conversationsPageData) buildTurnChart(currency money.Currency) ui.Chart {
	chart := ui.Chart{
		Description: "Average cost of a request by its turn",
		X:           ui.Axis{Title: "Turn"},
		Y:           ui.Axis{Title: "Cost a request", Unit: ui.UnitMoney},
	}
	otherCostSeries := ui.Series{Name: "The rest", Type: ui.SeriesBar, Color: ui.ColorNeutral, IsStacked: true}
	historySeries := ui.Series{Name: "Resent history", Type: ui.SeriesBar, Color: ui.ColorCost, IsStacked: true}
	rows := d.BuildRows("turn")
	// Omit the multi-turn buckets, which would dominate the scale.
	for _, row := range rows[:min(len(rows), conversation.SingleTurnBucketCount)] {
		chart.Categories = append(chart.Categories, row.Key)
		otherCostSeries.AddMoney(currency, row.ComputePerRequestCost(money.NewOptionalIf(row.Cost.Known, row.Cost.Amount.Sub(row.ResentCost.Amount)))).Title = "Turn " + row.Key
		historySeries.AddMoney(currency, row.ComputePerRequestCost(row.ResentCost))
	}
	chart.Series = []ui.Series{otherCostSeries, historySeries}
	return chart
}

func (d conversationsPageData) describeCompaction(currency money.Currency) string {
	if d.selectedIndex < 0 {
		return "No conversation's history reaches the usual thresholds, or has a known rate. Try a lower one."
	}
	selectedCompaction := d.Compactions[d.selectedIndex]
	policy := fmt.Sprintf(
		"Replacing history with a summary of %s whenever it reaches %s",
		report.FormatPlural(selectedCompaction.SummaryTokens, "token"),
		report.FormatCount(selectedCompaction.ThresholdTokens),
	)
	switch {
	case !selectedCompaction.NetSaving.Known:
		return page.UnpricedMessage
	case selectedCompaction.CompactionCount == 0:
		return policy + " would have changed nothing."
	case selectedCompaction.NetSaving.Amount.IsPositive():
		return fmt.Sprintf(
			"%s would have saved %s, or %s of what conversations cost.",
			policy,
			currency.FormatRounded(selectedCompaction.NetSaving.Amount),
			report.FormatPercent(selectedCompaction.SavingRate),
		)
	}
	return fmt.Sprintf(
		"%s would have cost %s more: the summaries cost more than the shorter prompts save.",
		policy,
		currency.FormatRounded(selectedCompaction.NetSaving.Amount.Neg()),
	)
}

func (d conversationsPageData) buildCompactionTable(context *page.Context) ui.Table {
	type row struct {
		Threshold string `json:"threshold"`
		conversation.Compaction
	}
	var rows []row
	for i, compaction := range d.Compactions {
		if compaction.CompactionCount > 0 || i == d.selectedIndex {
			rows = append(rows, row{
				Threshold:  report.FormatPlural(compaction.ThresholdTokens, "token"),
				Compaction: compaction,
			})
		}
	}
	columnKeys := []string{
		"threshold=Compact at",
		"summary_tokens",
		"compactions",
		"shorter_prompts",
		"summarising_cost",
		"broken_cache_cost",
		"compaction_saving",
		"compaction_saving_rate",
	}
	return ui.Table{
		Caption:    "Compaction",
		Report:     report.NewRowsReport(rows),
		ColumnKeys: columnKeys,
		GetRowHeader: func(i int) (string, string) {
			return rows[i].Threshold, ui.SetQueryParameters(
				context.Layout.CurrentURL,
				"compact_at",
				fmt.Sprint(rows[i].ThresholdTokens),
				"by",
				"feature",
			) + "#rows"
		},
	}
}

func (d conversationsPageData) buildTable() ui.Table {
	table := ui.Table{
		Caption:   "By " + d.groupBy,
		Report:    &conversation.Report{Summary: d.Summary, Rows: d.BuildRows(d.groupBy)},
		HasTotals: true,
	}
	switch d.groupBy {
	case "length":
		table.ColumnKeys = []string{
			"key=Turns",
			"conversations",
			"requests",
			"prompt_tokens",
			"resent_share",
			"resent_cost",
			"cost",
			"cost_per_conversation",
		}
	case "turn":
		table.ColumnKeys = []string{
			"key=Turn",
			"requests",
			"prompt_tokens",
			"resent_share",
			"resent_cost",
			"cost",
			"cost_per_request",
		}
	default:
		table.ColumnKeys = []string{
			"key=Feature",
			"conversations",
			"requests",
			"resent_share",
			"resent_cost",
			"cost",
			"cost_per_conversation",
		}
		if d.selectedIndex >= 0 {
			selectedCompaction := d.Compactions[d.selectedIndex]
			table.Report = &conversation.CompactedFeaturesReport{
				Summary: conversation.CompactedSummary{Summary: d.Summary, Compaction: selectedCompaction},
				Rows:    d.BuildFeatureRows(d.selectedIndex),
			}
			table.ColumnKeys = append(
				table.ColumnKeys,
				"compaction_saving=Saving at "+report.FormatCount(selectedCompaction.ThresholdTokens),
			)
		}
	}
	return table
}

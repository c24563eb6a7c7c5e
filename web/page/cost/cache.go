package cost

import (
	"fmt"
	"slices"

	"github.com/a-h/templ"

	"tokenmargin/analytics"
	"tokenmargin/analytics/cache"
	"tokenmargin/analytics/registry"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
	"tokenmargin/web/page"
	"tokenmargin/web/ui"
)

func buildCachePage(context *page.Context) (templ.Component, error) {
	result, err := context.RunReport[*cache.CacheReport](registry.Cache, context.Filter)
	if err != nil {
		return nil, err
	}
	features, err := context.RunReport[*cache.CacheReport](registry.Cache, context.WithGrouping("feature"))
	if err != nil {
		return nil, err
	}
	advice, err := cacheAdvisorSection.BuildComponent(context)
	if err != nil {
		return nil, err
	}
	drops := cache.FindAllCacheDrops(context.Scope)
	return cacheView(
		context.SetTitle("Prompt cache", ""),
		result,
		buildHitRateChart(context, features.Rows, drops),
		drops,
		advice,
	), nil
}

const cacheAdvisorTitle = "Which lifetime to use"

var cacheAdvisorSection = page.LazySection{
	Name:        "advisor",
	Title:       cacheAdvisorTitle,
	LoadingText: "Replaying the requests under each lifetime…",
	BuildContent: func(context *page.Context) (templ.Component, error) {
		unpagedFilter := context.Filter
		// The URL's paging parameters apply to the last table on the page, not to this one.
		unpagedFilter.Paging = report.Paging{}
		result, err := context.RunReport[*cache.AdviceReport](registry.CacheAdvice, unpagedFilter)
		return cacheAdviceCard(context, result), err
	},
}

func describeCacheAdvice(currency money.Currency, result *cache.AdviceReport) string {
	summary := result.Summary
	if !summary.Saving.Known {
		return "No request of the period's last 30 days can be replayed."
	}
	recommendation := "No change is worth making."
	if summary.ChangeCount > 0 {
		recommendation = fmt.Sprintf(
			"%s would save %s a month. Start with %s on %s. %s",
			report.FormatPlural(summary.ChangeCount, "change"),
			currency.FormatRounded(summary.Saving.Amount),
			result.Rows[0].Feature,
			result.Rows[0].Model,
			result.Rows[0].Advice,
		)
	}
	return fmt.Sprintf(
		"%s The table replays %s of the requests of the period's last %s at their real times. Amounts are request cost a month.",
		recommendation,
		report.FormatPercent(summary.ReplayedShare),
		report.FormatPlural(summary.DayCount, "day"),
	)
}

func buildCacheFigures(currency money.Currency, summary cache.CacheSummary) []ui.Figure {
	return []ui.Figure{
		{
			Key:   "net_savings",
			Value: page.FormatRoundedMoney(currency, summary.NetSavings),
			Note:  page.FormatAmountNote(currency, "after %s of write premium", summary.WritePremium),
		},
		{Key: "hit_rate", Value: report.FormatPercent(summary.HitRate), Note: "of prompt tokens"},
		{
			Key:   "input_saving_rate",
			Value: report.FormatPercent(summary.InputSavingRate),
			Note:  "of what prompts would cost",
		},
		{
			Key:   "total_saving_rate",
			Value: report.FormatPercent(summary.TotalSavingRate),
			Note:  "output is never cached",
		},
	}
}

func buildCacheWaterfall(currency money.Currency, summary cache.CacheSummary) ui.Chart {
	steps := []ui.WaterfallStep{
		{Name: "Without cache", Amount: summary.UncachedCost.Amount, Color: ui.ColorNeutral, IsTotal: true},
		{Name: "Read savings", Amount: summary.ReadSavings.Amount.Neg(), Color: ui.ColorPositive},
		{Name: "Write premium", Amount: summary.WritePremium.Amount, Color: ui.ColorNegative},
		{Name: "Request cost", Amount: summary.Cost.Priced, Color: ui.ColorCost, IsTotal: true},
	}
	if !summary.BilledDifference.Amount.IsZero() {
		steps = slices.Insert(steps, 3, ui.WaterfallStep{
			Name:   "Billed difference",
			Amount: summary.BilledDifference.Amount,
			Color:  ui.GetGainColor(summary.BilledDifference.Amount.Neg()),
		})
	}
	return ui.BuildWaterfallChart(currency, "From the cost without a cache to the real cost", "Request cost", steps...)
}

func buildHitRateChart(context *page.Context, features []cache.CacheRow, drops []cache.CacheDrop) ui.Chart {
	const maxSeriesCount = 5
	var names []string
	for _, row := range features {
		if len(names) < maxSeriesCount && (row.HitRate > 0 || len(features) == 1) {
			names = append(names, row.Key)
		}
	}
	days, rates := cache.ComputeHitRates(context.Scope, names)
	chart := ui.Chart{
		Description: "Cache hit rate of each feature by day",
		X:           ui.Axis{Title: "Day"},
		Y:           ui.Axis{Title: "Hit rate", Unit: ui.UnitShare, Max: new(1.0)},
	}
	for _, day := range days {
		chart.Categories = append(chart.Categories, page.FormatDayLabel(day))
	}
	for i, name := range names {
		series := ui.Series{Name: name, Type: ui.SeriesLine, Color: ui.GetPaletteColor(i)}
		if name == analytics.NoneKey {
			series.Name = "No feature"
		}
		for dayIndex, rate := range rates[i] {
			series.AddShare(rate).Title = days[dayIndex].ToTime().Format("Mon 2 Jan 2006")
		}
		chart.Series = append(chart.Series, series)
	}
	for _, drop := range drops[:min(2, len(drops))] {
		chart.Markers = append(chart.Markers, ui.Marker{
			X:     new(float64(drop.StartDay - days[0])),
			Label: page.FormatDayLabel(drop.StartDay),
		})
	}
	return chart
}

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/sample-data/generator"
)

// formatDailyCacheUsage returns an aggregate record for a day in April 2025 with promptTokenMillions million prompt
// tokens, of which hitPercent percent are cache reads.
func formatDailyCacheUsage(day int, customer, feature, model string, promptTokenMillions, hitPercent int64) string {
	if promptTokenMillions == 0 {
		return ""
	}
	cacheReadTokens := promptTokenMillions * hitPercent * 10_000
	return formatRequest(
		fmt.Sprintf("2025-04-%02d", day),
		customer,
		model,
		promptTokenMillions*1e6-cacheReadTokens,
		0,
		fmt.Sprintf(
			`"requests":%d,"feature":%q,"cache_read_tokens":%d`,
			promptTokenMillions*100,
			feature,
			cacheReadTokens,
		),
	)
}

// A hit rate that falls from 80% to 30% adds 500,000 × (3 − 0.30) = $1.35 per million tokens.
func TestCacheDropDetectionIgnoresMixShifts(t *testing.T) {
	t.Parallel()
	const largeModel, sonnetModel = "acme-large", "claude-sonnet-4-6" // Both models have the same rates.
	var usageLog []string
	for day := 1; day <= 30; day++ {
		selectByDayRange := func(from, until int, valueInRange, defaultValue int64) int64 {
			if day >= from && day < until {
				return valueInRange
			}
			return defaultValue
		}
		selectFromDay21 := func(valueAfter, valueBefore int64) int64 {
			return selectByDayRange(21, 31, valueAfter, valueBefore)
		}
		usageLog = append(
			usageLog,
			formatDailyCacheUsage(day, "a", "recovered", largeModel, 1, selectByDayRange(11, 18, 30, 80)),
			formatDailyCacheUsage(
				day,
				"a",
				"twice",
				largeModel,
				1,
				selectByDayRange(7, 13, 30, selectFromDay21(30, 80)),
			),
			formatDailyCacheUsage(day, "a", "one model", largeModel, 1, selectFromDay21(30, 80)),
			formatDailyCacheUsage(day, "a", "one model", sonnetModel, 9, 80),
			formatDailyCacheUsage(day, "a", "replaced", largeModel, selectFromDay21(0, 1), 80),
			formatDailyCacheUsage(day, "a", "replaced", sonnetModel, selectFromDay21(1, 0), 30),
			formatDailyCacheUsage(day, "a", "rolled back", largeModel, selectByDayRange(11, 18, 0, 1), 80),
			formatDailyCacheUsage(day, "a", "rolled back", sonnetModel, selectByDayRange(11, 18, 1, 0), 30),
			formatDailyCacheUsage(day, "a", "plan mix", largeModel, selectFromDay21(1, 9), 80),
			formatDailyCacheUsage(day, "b", "plan mix", largeModel, selectFromDay21(9, 1), 10),
			formatDailyCacheUsage(day, "a", "model mix", largeModel, selectFromDay21(1, 9), 80),
			formatDailyCacheUsage(day, "a", "model mix", sonnetModel, selectFromDay21(9, 1), 10),
			formatDailyCacheUsage(day, "a", "model added", largeModel, 1, 80),
			formatDailyCacheUsage(day, "a", "model added", sonnetModel, selectFromDay21(9, 0), 0),
			formatDailyCacheUsage(day, "a", "weekend", largeModel, 1, selectByDayRange(19, 21, 10, 80)),
			formatDailyCacheUsage(day, "a", "rise", largeModel, 1, selectFromDay21(80, 30)),
		)
	}
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30}, {name: free, default: true}]",
		"a,pro,2025-04-01,,",
		usageLog...)
	result := fixture.runReport("cache-drops")
	const expectedOngoingDrop = "fell_on=2025-04-21 recovered_on= hit_rate_before=0.8 hit_rate_after=0.3 drop_cost=13.5 monthly_drop_cost=40.5"
	const expectedRecoveredDrop = "fell_on=2025-04-11 recovered_on=2025-04-18 drop_cost=9.45 monthly_drop_cost=0"
	result.findRow("feature", "recovered").assertFields(expectedRecoveredDrop)
	result.findRow("feature", "rolled back").assertFields(expectedRecoveredDrop + " model=" + sonnetModel)
	result.findRow("feature", "one model").assertFields(expectedOngoingDrop + " model=" + largeModel)
	result.findRow("feature", "replaced").assertFields(expectedOngoingDrop + " model=" + sonnetModel)
	result.findRow("fell_on", "2025-04-07").assertFields("feature=twice recovered_on=2025-04-13 drop_cost=8.1")
	result.getSummary().assertFields("drops=6 drop_cost=67.5 monthly_drop_cost=121.5")
	fixture.runReport("cache-drops?customer=a").getSummary().assertFields("drops=6 drop_cost=67.5")
	fixture.runReport("cache-drops?plan=free").getSummary().assertFields("drops=0")
	fixture.runReport("cache-drops?to=2025-04-03").getSummary().assertFields("drops=null drop_cost=null")
}

// The sample company's release on 9 November causes the only cache regression in its six months of data.
func TestCacheDropsDetectsOnlyInjectedRegression(t *testing.T) {
	t.Parallel()
	for seed, customerCount := range []int{40, 80, 120, 200, 300} {
		config := generator.NewDemoConfig(calendar.NewDay(2025, time.December, 1).GetMonth())
		config.Seed = uint64(seed + 1)
		config.CustomerCount = customerCount
		fixture := openFixture(t, t.TempDir())
		fixture.requireNoError(fixture.Importer.ImportCompany(t.Context(), generator.New(config)))
		preReleaseReport := fixture.runReport("cache-drops?to=2025-11-08")
		if len(preReleaseReport.getList("rows")) > 0 {
			t.Errorf("seed %d, before the release: %s", config.Seed, preReleaseReport.getPath("rows").getText())
		}
		result := fixture.runReport("cache-drops")
		result.getSummary().assertFields("drops=1")
		if len(result.getList("rows")) == 0 {
			continue
		}
		// A small company may have no affected request on the release day.
		releaseDayUsage := fixture.runReport("usage?by=model&from=2025-11-09&to=2025-11-09").getText()
		result.getPath("rows.0").
			assertFields("feature=document-qa model=claude-sonnet-4-6 hit_rate_after=0 recovered_on=")
		if strings.Contains(releaseDayUsage, "claude-sonnet-4-6") {
			result.getPath("rows.0").assertFields("fell_on=2025-11-09")
		}
		advice := fixture.runReport("cache-advice")
		advice.findRow("model", "claude-sonnet-4-6").assertFields("recommended_policy=none")
		advice.getPath("summary.monthly_cost_today").
			assertNear(fixture.runReport("usage?from=2025-12-02").getPath("summary.cost").getNumber())
	}
}

func TestMonthlyDropCostExcludesMonthsWithoutData(t *testing.T) {
	t.Parallel()
	var usageLog []string
	for day := 1; day <= 30; day++ {
		hitPercent := int64(80)
		if day > 20 {
			hitPercent = 30
		}
		usageLog = append(usageLog, formatDailyCacheUsage(day, "a", "chat", "acme-large", 1, hitPercent),
			strings.Replace(formatDailyCacheUsage(day, "a", "chat", "acme-large", 1, 30), "2025-04", "2025-06", 1))
	}
	// 40 days at $1.35.
	newFixture(t, "", "", usageLog...).runReport("cache-drops").
		getSummary().
		assertFields("drop_cost=54 monthly_drop_cost=40.5")
}

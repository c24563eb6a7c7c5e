package integration

import (
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"
)

var adviceStartTime = time.Date(2025, time.April, 10, 0, 0, 0, 0, time.UTC)

// formatAdviceRequest returns an acme-large request for feature at adviceStartTime + offset.
func formatAdviceRequest(
	offset time.Duration,
	customer, feature string,
	uncachedTokens int64,
	extraFields ...string,
) string {
	return formatRequest(
		adviceStartTime.Add(offset).Format(time.RFC3339),
		customer,
		"acme-large",
		uncachedTokens,
		0,
		append(extraFields, fmt.Sprintf(`"feature":%q`, feature))...)
}

// formatPrefixRequests returns requestCount uncached requests, interval apart, whose entire prompt is a shared prefix.
func formatPrefixRequests(
	feature string,
	requestCount int,
	interval time.Duration,
	tokens int64,
	extraFields ...string,
) (lines string) {
	for i := range requestCount {
		lines += formatAdviceRequest(
			time.Duration(i)*interval,
			"a",
			feature,
			tokens,
			append(extraFields, fmt.Sprintf(`"prefix_id":%q`, feature))...)
	}
	return lines
}

// newAdviceFixture creates a fixture with 30 days of data, so monthly amounts equal the sum over the requests.
func newAdviceFixture(t *testing.T, usageLog ...string) *workspaceFixture {
	return newFixture(t, "", "", append(usageLog, formatZeroCostRequests("2025-04-01", "2025-04-30"))...)
}

func assertAdviceContains(t *testing.T, row jsonResult, substring string) {
	t.Helper()
	if actual := row.getPath("cache_advice").getText(); !strings.Contains(actual, substring) {
		t.Errorf("%s: advice %q lacks %q", row.location, actual, substring)
	}
}

// 100,000 tokens cost $0.30 uncached, $0.03 to read, and $0.375 or $0.60 to write.
func TestCacheAdviceBreakEvenByPolicy(t *testing.T) {
	t.Parallel()
	testCases := []struct{ feature, usageLog, expected string }{
		{
			"one use",
			formatPrefixRequests("one use", 1, 0, 1e5),
			"monthly_no_cache=0.3 monthly_short_cache=0.375 monthly_long_cache=0.6 recommended_policy=none monthly_cache_saving=0",
		},
		{
			"short pays from the 2nd",
			formatPrefixRequests("short pays from the 2nd", 2, time.Minute, 1e5),
			"monthly_no_cache=0.6 monthly_short_cache=0.405 monthly_long_cache=0.63 recommended_policy=short monthly_cache_saving=0.195 saving_is_upper_bound=true",
		},
		{
			"long loses at the 2nd",
			formatPrefixRequests("long loses at the 2nd", 2, 20*time.Minute, 1e5),
			"monthly_no_cache=0.6 monthly_long_cache=0.63 recommended_policy=none",
		},
		{
			"long pays from the 3rd",
			formatPrefixRequests("long pays from the 3rd", 3, 20*time.Minute, 1e5),
			"monthly_no_cache=0.9 monthly_short_cache=1.125 monthly_long_cache=0.66 recommended_policy=long monthly_cache_saving=0.24",
		},
		{
			"25% and 100% more",
			formatPrefixRequests("25% and 100% more", 10, time.Hour+time.Second, 1e5),
			"monthly_no_cache=3 monthly_short_cache=3.75 monthly_long_cache=6 recommended_policy=none",
		},
		{"a read renews", formatPrefixRequests("a read renews", 10, 5*time.Minute, 1e5), "monthly_short_cache=0.645"},
		// The requests start 301 seconds apart. The cache lifetime runs from the start of a request, so the 181
		// seconds between end and next start do not apply.
		{
			"from the start",
			formatPrefixRequests("from the start", 2, 301*time.Second, 1e5, `"latency_ms":120000`),
			"monthly_short_cache=0.75",
		},
		{
			"at the minimum",
			formatPrefixRequests("at the minimum", 2, time.Minute, 1024),
			"monthly_no_cache=0.006144 monthly_short_cache=0.0041472",
		},
		{
			"below it",
			formatPrefixRequests("below it", 2, time.Minute, 1023),
			"monthly_no_cache=0.006138 monthly_short_cache=0.006138 monthly_long_cache=0.006138 monthly_cache_saving=0",
		},
		{
			"together",
			formatPrefixRequests("together", 1, 0, 1e5, `"id":"x"`) + formatPrefixRequests(
				"together",
				1,
				0,
				1e5,
				`"id":"y"`,
			),
			"monthly_short_cache=0.75",
		},
		// A billed cost of half the list price halves the saving.
		{
			"billed",
			formatPrefixRequests("billed", 2, time.Minute, 1e5, `"billed_cost":0.15`),
			"monthly_cost_today=0.3 monthly_cache_saving=0.0975",
		},
		// The cache saves $0.045 of $1.20, which is below the error margin: 15% of the saving of its one read, or
		// $0.05175.
		{
			"within the error",
			formatPrefixRequests("within the error", 3, 2*time.Hour, 1e5) + formatAdviceRequest(
				time.Minute,
				"a",
				"within the error",
				1e5,
				`"prefix_id":"within the error"`,
			),
			"monthly_no_cache=1.2 monthly_short_cache=1.155 recommended_policy=none monthly_cache_saving=0",
		},
	}
	var usageLog []string
	for _, testCase := range testCases {
		usageLog = append(usageLog, testCase.usageLog)
	}
	result := newAdviceFixture(t, usageLog...).runReport("cache-advice")
	for _, testCase := range testCases {
		result.findRow("feature", testCase.feature).assertFields(testCase.expected)
	}
	result.assertRowsSumToSummary("monthly_cost_today", "monthly_cache_saving")
	result.assertNotice("cache_rules_assumed", true)
	assertAdviceContains(t, result.findRow("feature", "below it"), "minimum of 1,024")
	assertAdviceContains(t, result.findRow("feature", "within the error"), "replay's error")
}

func TestCacheAdviceUsesLoggedCacheTokens(t *testing.T) {
	t.Parallel()
	var usageLog []string
	for i := range 100 {
		offset := time.Duration(i) * time.Minute
		cacheTokenField := `"cache_read_tokens":10000`
		if i == 0 {
			cacheTokenField = `"cache_write_tokens":10000`
		}
		usageLog = append(
			usageLog,
			formatAdviceRequest(offset, "a", "working", 200, cacheTokenField, `"prefix_id":"w"`),
			formatAdviceRequest(offset, "a", "changing", 200, `"cache_write_tokens":10000,"prefix_id":"c"`),
			formatAdviceRequest(
				offset,
				"a",
				"hashed",
				10_000,
				fmt.Sprintf(`"prefix_id":"h%d","conversation_id":"h"`, i),
			),
			formatAdviceRequest(offset*10, "a", "expiring", 200, `"cache_write_tokens":10000,"prefix_id":"e"`),
			formatAdviceRequest(offset, "a", "unlabelled", 10_000),
			formatAdviceRequest(offset, "a", "sums", 10_000, `"requests":5,"prefix_id":"s"`),
			formatAdviceRequest(offset, "a", "batch", 10_000, `"service_tier":"batch","prefix_id":"b"`),
		)
	}
	fixture := newAdviceFixture(t, usageLog...)
	result := fixture.runReport("cache-advice")
	// 20,000 × 3 + 10,000 × 3.75 + 990,000 × 0.30: the logged counts show that the prefix is 200 tokens shorter than
	// the prompt.
	result.findRow("feature", "working").
		assertFields("monthly_cost_today=0.3945 monthly_short_cache=0.3945 monthly_no_cache=3.06 policy_today=short recommended_policy=short monthly_cache_saving=0")
	result.findRow("feature", "changing").
		assertFields("monthly_cost_today=3.81 monthly_short_cache=3.81 monthly_long_cache=6.06 recommended_policy=none monthly_cache_saving=0.75")
	assertAdviceContains(t, result.findRow("feature", "changing"), "keeps changing")
	result.findRow("feature", "hashed").assertFields("monthly_short_cache=3.75 monthly_cache_saving=0")
	result.findRow("feature", "expiring").
		assertFields("monthly_cost_today=3.81 monthly_long_cache=0.417 recommended_policy=long monthly_cache_saving=3.393")
	for feature, advice := range map[string]string{"unlabelled": "Send prefix_id", "sums": "sums", "batch": "Batch"} {
		result.findRow("feature", feature).
			assertFields("monthly_no_cache=null monthly_short_cache=null monthly_cache_saving=null replayed_share=0")
		assertAdviceContains(t, result.findRow("feature", feature), advice)
	}
	result.assertNotice("cache_fields_missing", true)
	result.getPath("summary.monthly_cost_today").
		assertEqual(fixture.runReport("usage").getPath("summary.cost").getNumber())
	fixture.runReport("cache-advice?to=2025-04-09").getSummary().assertFields("monthly_cache_saving=null")
	singleDayReport := fixture.runReport("cache-advice?from=2025-04-10&to=2025-04-10")
	singleDayReport.findRow("feature", "changing").
		getPath("monthly_cache_saving").
		assertEqual(multiplyRat(mustParseRat("0.75"), big.NewRat(30, 1)))
	singleDayReport.assertNotice("cache_short_period", true)
}

func TestCacheAdviceExcludesMonthsWithoutUsage(t *testing.T) {
	t.Parallel()
	// Each day costs 2 × $0.30, or $0.375 + $0.03 with a cache.
	formatDailyRequests := func(month string, dayCount int) (lines string) {
		for day := 1; day <= dayCount; day++ {
			for minute := range 2 {
				lines += formatRequest(
					fmt.Sprintf("2025-%s-%02dT12:%02d:00Z", month, day, minute),
					"a",
					"acme-large",
					1e5,
					0,
					`"prefix_id":"p"`,
				)
			}
		}
		return lines
	}
	const expectedMonthlyFields = "monthly_cost_today=18 monthly_cache_saving=5.85 "
	fixture := newFixture(t, "", "", formatDailyRequests("01", 31), formatDailyRequests("03", 10))
	result := fixture.runReport("cache-advice")
	result.getSummary().assertFields(expectedMonthlyFields + "replayed_days=10")
	result.assertNotice("cache_short_period", true)
	fixture.runReport("cache-advice?to=2025-02").getSummary().assertFields(expectedMonthlyFields + "replayed_days=30")
	// February has a record, so it counts as a month with data and no cost.
	fixture.sendUsage(formatZeroCostRequests("2025-02-01"))
	fixture.runReport("cache-advice").getSummary().assertFields("monthly_cost_today=6 replayed_days=30")
}

func TestCacheIsSharedAcrossCustomersButNotModels(t *testing.T) {
	t.Parallel()
	const prefixField, firstConversationField, secondConversationField = `"prefix_id":"p"`, `"conversation_id":"1"`, `"conversation_id":"2"`
	formatOtherModelRequest := func(offset time.Duration, model string) string {
		return formatRequest(adviceStartTime.Add(offset).Format(time.RFC3339), "c", model, 10_000, 0, prefixField)
	}
	fixture := newAdviceFixture(
		t,
		// On the previous day.
		formatAdviceRequest(-time.Minute, "a", "chat", 10_000, prefixField, firstConversationField),
		// Reads the 10,000 tokens that customer a wrote.
		formatAdviceRequest(0, "b", "chat", 12_000, prefixField, firstConversationField),
		// Reads the 12,000 tokens of its previous turn.
		formatAdviceRequest(time.Minute, "b", "chat", 20_000, prefixField, firstConversationField),
		formatAdviceRequest(9*time.Minute, "a", "chat", 11_000, prefixField, secondConversationField),
		// Reads the prefix, or 20,000 tokens with the long lifetime.
		formatAdviceRequest(10*time.Minute, "b", "chat", 30_000, prefixField, firstConversationField),
		// The prompt shrank, so only the prefix is read.
		formatAdviceRequest(11*time.Minute, "b", "chat", 15_000, prefixField, firstConversationField),
		// Reads 15,000 tokens.
		formatAdviceRequest(12*time.Minute, "b", "chat", 100_000, prefixField, firstConversationField),
		// Reads the entire prompt.
		formatAdviceRequest(13*time.Minute, "b", "chat", 100_000, prefixField, firstConversationField),
		formatAdviceRequest(14*time.Minute, "b", "chat", 100_000, prefixField, firstConversationField),
		formatOtherModelRequest(15*time.Minute, "claude-haiku-4-5"),
		formatOtherModelRequest(0, "gpt-5.2"),
		formatOtherModelRequest(3*time.Hour, "gpt-5.2"),
	)
	// Of 377,000 tokens, 257,000 are cache reads with the short lifetime and 267,000 with the long lifetime.
	fixture.runReport("cache-advice?customer=b").
		findRow("feature", "chat").
		assertFields("monthly_no_cache=1.131 monthly_short_cache=0.5271 monthly_long_cache=0.7401")
	fixture.runReport("cache-advice?customer=b&from=2025-04-10&to=2025-04-10").
		findRow("feature", "chat").
		assertFields("monthly_short_cache=15.813")
	result := fixture.runReport("cache-advice?customer=c")
	// Each model has a separate cache, so this is a miss.
	result.findRow("model", "claude-haiku-4-5").assertFields("monthly_short_cache=0.0125")
	// Writes cost the input rate of $1.75 with no premium, reads cost $0.175, and the long lifetime is 24 hours.
	result.findRow("model", "gpt-5.2").
		assertFields("monthly_short_cache=0.035 monthly_long_cache=0.01925 recommended_policy=long")
}

func TestCacheAdviceOnPartlyCachedTraffic(t *testing.T) {
	t.Parallel()
	var usageLog []string
	for day := range 20 {
		offset := time.Duration(day) * 24 * time.Hour
		conversationField := fmt.Sprintf(`"conversation_id":"%d"`, day)
		for turn := range int64(4) {
			offset := offset + time.Duration(turn)*time.Minute
			cacheTokenField := `"cache_read_tokens":10000`
			if turn == 0 {
				cacheTokenField = `"cache_write_tokens":10000`
			}
			usageLog = append(
				usageLog,
				formatAdviceRequest(
					offset,
					"a",
					"history",
					100_000,
					cacheTokenField,
					conversationField,
					`"prefix_id":"h"`,
				),
			)
			if day < 10 {
				usageLog = append(usageLog, formatAdviceRequest(offset, "a", "switched on", 10_000, `"prefix_id":"s"`))
			} else {
				usageLog = append(
					usageLog,
					formatAdviceRequest(offset, "a", "switched on", 0, cacheTokenField, `"prefix_id":"s"`),
				)
			}
		}
	}
	result := newAdviceFixture(t, usageLog...).runReport("cache-advice")
	// Each day, 400,000 uncached tokens ($1.20) become a write of 100,000 and three reads ($0.465).
	result.findRow("feature", "history").
		assertFields("policy_today=short recommended_policy=short monthly_cache_saving=14.7 saving_is_upper_bound=false")
	assertAdviceContains(t, result.findRow("feature", "history"), "whole prompt")
	result.findRow("feature", "switched on").assertFields("monthly_cache_saving=0")
	assertAdviceContains(t, result.findRow("feature", "switched on"), "last week")
}

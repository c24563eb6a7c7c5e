package integration

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"
)

const abusePlans = "plans: [{name: free, default: true}, {name: pro, monthly_fee: 20, trial_days: 7}]"

// runWhatIfURL simulates the scenario encoded in whatIfURL for customer, or for all customers if customer is empty,
// and returns the summary.
func (f *workspaceFixture) runWhatIfURL(whatIfURL, customer string) jsonResult {
	f.t.Helper()
	parsedURL, err := url.Parse(whatIfURL)
	f.requireNoError(err)
	values := parsedURL.Query()
	values.Set("customer", customer)
	return f.runScenario(values.Encode(), values.Get("scenario")).getSummary()
}

// formatPacedRequests returns requestCount requests of $0.10 each. startTime is DDThh:mm:ss in March 2026, and the
// gaps between requests cycle through intervals.
func formatPacedRequests(
	customer, startTime string,
	requestCount int,
	intervals []time.Duration,
	extraFields ...string,
) (lines string) {
	timestamp, _ := time.Parse(time.RFC3339, "2026-03-"+startTime+"Z")
	for i := range requestCount {
		lines += formatRequest(timestamp.Format(time.RFC3339Nano), customer, "dime", 1000, 0, extraFields...)
		timestamp = timestamp.Add(intervals[i%len(intervals)])
	}
	return lines
}

var irregularIntervals = []time.Duration{20 * time.Second, 3 * time.Minute, 47 * time.Second, 11 * time.Minute}

// formatBaselineFreeUsage returns the usage of ten accounts with 1 to 10 requests each.
func formatBaselineFreeUsage() (lines string) {
	for i := 1; i <= 10; i++ {
		lines += formatPacedRequests(fmt.Sprint("plain", i), "02T10:00:01", i, irregularIntervals)
	}
	return lines
}

func TestAbuseCountsHeavyUsageBotOnce(t *testing.T) {
	t.Parallel()
	regularIntervals := []time.Duration{50 * time.Second, 70 * time.Second}
	fixture := newFixture(
		t,
		abusePlans,
		"payer,pro,2026-01-01,,1 convert,pro,2026-03-04,,1",
		formatBaselineFreeUsage(),
		formatPacedRequests("bot", "03T09:00:01", 200, regularIntervals),
		formatPacedRequests("payer", "03T09:00:01", 200, regularIntervals),
		formatPacedRequests("", "03T09:00:01", 200, regularIntervals),
		formatPacedRequests("convert", "03T09:00:01", 4, regularIntervals),
		formatPacedRequests("convert", "20T09:00:01", 200, regularIntervals),
	)
	result := fixture.runReport("abuse")
	result.getSummary().
		assertFields("suspected_cost=20 suspected_accounts=1 findings=2 free_request_cost=25.9 free_accounts=12 suspected_share=200/259")
	result.findRow("kind", "bot").assertFields("customer_id=bot requests=200 cost=20 suspected_cost=20")
	result.findRow("kind", "heavy").assertFields("customer_id=bot cost=20 suspected_cost=0")
	result.assertNotice("no_client_id", true)
	result.assertNotice("summed_rows", false)
	actual := result.findRow("kind", "bot").
		getPath("evidence").
		getText()
	if !strings.Contains(actual, "every 60 seconds: 198 of 198") {
		t.Error(actual)
	}
	// The highest baseline account made 10 requests in a day and cost $1, so the limit leaves the bot $1 of cost.
	fixture.runWhatIfURL(result.findRow("kind", "bot").getPath("what_if").getText(), "").
		assertFields("margin_change=19 customers_limited=1")
	fixture.runWhatIfURL(result.findRow("kind", "heavy").getPath("what_if").getText(), "").
		assertFields("margin_change=19 customers_limited=1")
	fixture.runReport("abuse?customer=bot").
		getSummary().
		assertFields("suspected_cost=20 free_request_cost=20 findings=2")
	fixture.runReport("abuse?customer=plain3").
		getSummary().
		assertFields("suspected_cost=0 free_request_cost=0.3 findings=0")
	fixture.runReport("abuse?to=2026-03-02").getSummary().assertFields("findings=0 free_accounts=10")
}

func TestMitigationLimitUsesScenarioReplayPeriod(t *testing.T) {
	t.Parallel()
	regularIntervals := []time.Duration{50 * time.Second, 70 * time.Second}
	fixture := newFixture(
		t,
		abusePlans,
		"",
		formatBaselineFreeUsage(),
		formatPacedRequests("plain10", "25T10:00:01", 2, irregularIntervals),
		formatPacedRequests("early bot", "03T09:00:01", 200, regularIntervals),
		formatRequestWithCost("2026-03-25", "heavy", 50),
	)
	// plain10 costs $0.20 in the last week and $1.20 in March. The $1.20 limit saves (20 − 1.20) + (50 − 1.20).
	heavyUsageRow := fixture.runReport("abuse?from=2026-03-24&to=2026-03-30").findRow("kind", "heavy")
	actual := heavyUsageRow.getPath("remedy").
		getText()
	if !strings.HasPrefix(actual, "Limit use to $1.20 a cycle. That touches 0 of 10 ") {
		t.Error(actual)
	}
	fixture.runWhatIfURL(heavyUsageRow.getPath("what_if").getText(), "").
		assertFields("margin_change=67.6 customers_limited=2")

	// The cycle that starts on 15 February costs $2 in February and $0.10 in March.
	fixture.importFile("subscriptions.csv", "customer_id,plan,start\nplain1,free,2026-02-15\n")
	fixture.sendUsage(formatRequestWithCost("2026-02-20", "plain1", 2))
	heavyUsageRow = fixture.runReport("abuse?from=2026-03").findRow("finding", "heavy:heavy")
	fixture.runWhatIfURL(heavyUsageRow.getPath("what_if").getText(), "").
		assertFields("margin_change=65.8 customers_limited=2")
}

func TestBotDetectionCriteria(t *testing.T) {
	t.Parallel()
	shortIdleIntervals := []time.Duration{10 * time.Minute, 170 * time.Minute}
	fixture := newFixture(
		t,
		abusePlans,
		"",
		formatPacedRequests("sleepless", "03T09:00:01", 34, shortIdleIntervals),
		formatPacedRequests("sleeper", "03T09:00:01", 34, []time.Duration{10 * time.Minute, 3 * time.Hour}),
		formatPacedRequests("colleagues", "03T09:00:01", 34, shortIdleIntervals, `"user_id":"a"`),
		formatPacedRequests("colleagues", "03T09:00:31", 1, shortIdleIntervals, `"user_id":"b"`),
		formatPacedRequests("rounded", "03T09:00:00", 60, []time.Duration{time.Minute}),
		formatPacedRequests("cron", "03T09:00:00", 120, []time.Duration{time.Minute}),
		formatPacedRequests("agent", "03T09:00:01", 60, []time.Duration{9 * time.Second}, `"task_id":"t"`),
	)
	fixture.runReport("abuse").
		assertFields("total_rows=2 rows.0.finding=bot:cron rows.1.finding=bot:sleepless rows.1.cost=3.4")
}

func TestAbuseDetectsAccountsSharingClientID(t *testing.T) {
	t.Parallel()
	usageLog := formatBaselineFreeUsage()
	for i, requestCount := range []int{5, 9, 6, 8} {
		usageLog += formatPacedRequests(
			fmt.Sprint("alias", i),
			fmt.Sprintf("1%dT09:00:01", i),
			requestCount,
			irregularIntervals,
			`"client_id":"laptop"`,
		)
		usageLog += formatPacedRequests(
			fmt.Sprint("colleague", i),
			"10T09:00:01",
			requestCount,
			irregularIntervals,
			`"client_id":"office"`,
		)
	}
	fixture := newFixture(t, abusePlans, "", usageLog)
	result := fixture.runReport("abuse")
	result.findRow("kind", "shared_client").
		assertFields("finding=shared_client:alias0 accounts=4 requests=28 cost=2.8 what_if=")
	result.assertNotice("shared_like_offices", true)
	result.assertNotice("no_client_id", false)
	actual := result.getPath("rows.0.remedy").
		getText()
	if !strings.Contains(actual, "No limit or guard") ||
		!strings.Contains(actual, "for each client id") {
		t.Error(actual)
	}
	accountsReport := fixture.runReport("abuse?finding=shared_client:alias0")
	accountsReport.assertFields("total_rows=4 rows.0.customer_id=alias1 rows.0.cost=0.9")
	accountsReport.assertRowsSumToSummary("suspected_cost")
}

func TestSignupBurstRequiresSimilarAccounts(t *testing.T) {
	t.Parallel()
	usageLog := formatZeroCostRequests("2026-03-01")
	subscriptions := ""
	addSignup := func(customer string, day, minute, requestCount int, promptTokens int64) {
		subscriptions += fmt.Sprintf("%s,free,2026-03-%02d,,1 ", customer, day)
		for i := range requestCount {
			usageLog += formatRequest(
				fmt.Sprintf("2026-03-%02dT09:%02d:%02dZ", day, minute, i),
				customer,
				"dime",
				promptTokens,
				0,
			)
		}
	}
	for i := range 40 {
		addSignup(fmt.Sprint("steady", i), 1+i%15, i, 2+i%11, int64(100+i*37))
		addSignup(fmt.Sprint("launch", i), 20, i, 2+i%11, int64(100+i*37))
	}
	for i := range 8 {
		addSignup(fmt.Sprint("farm", i), 25, i, 20, 500)
	}
	result := newFixture(t, abusePlans, subscriptions, usageLog).runReport("abuse")
	result.assertFields("total_rows=1 rows.0.finding=signup_burst:farm0 rows.0.accounts=8 rows.0.cost=8")
}

func TestAbuseDetectsCostlyFeaturesOnFreePlan(t *testing.T) {
	t.Parallel()
	usageLog := formatBaselineFreeUsage() + formatPacedRequests(
		"brief",
		"05T09:00:01",
		3,
		irregularIntervals,
		`"task_id":"t"`,
	) +
		formatPacedRequests("agent", "05T09:00:01", 5, irregularIntervals, `"task_id":"t"`, `"feature":"research"`) +
		formatRequest("2026-03-05", "reader", "acme-large", 100_000, 0) + formatRequest(
		"2026-03-06",
		"reader",
		"acme-large",
		99_999,
		0,
	) + formatRequestWithCost("2026-03-01", "thinker", 1)
	for day := 11; day <= 18; day++ {
		usageLog += formatRequest(fmt.Sprint("2026-03-", day), "thinker", "dime", 0, 3000, `"reasoning_tokens":2000`)
	}
	fixture := newFixture(t, abusePlans, "", usageLog)
	fixture.runReport("abuse").
		assertFields("total_rows=1 rows.0.finding=costly_feature:thinker rows.0.requests=8 summary.suspected_cost=2.4")
	featureReport := fixture.runReport("abuse?by=feature")
	featureReport.findRow("finding", "long_prompts:free").assertFields("requests=1 cost=0.3")
	featureReport.findRow("finding", "agents:free").assertFields("requests=5 cost=0.5 customer_id=agent")
	fixture.runWhatIfURL(featureReport.findRow("finding", "agents:free").getPath("what_if").getText(), "").
		assertFields("margin_change=0.5 customers_limited=1")
}

func TestAbuseReportsAggregateRecordsAndPreservesCurrentLimits(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true, limit: {meter: tokens, at: 5M}, guards: {max_output_tokens: 900}}]",
		"",
		formatBaselineFreeUsage(),
		formatPacedRequests("hog", "03T09:00:01", 200, irregularIntervals),
		formatRequestWithCost("2026-03-09", "summed", 2, `"requests":40`),
	)
	result := fixture.runReport("abuse")
	result.assertNotice("summed_rows", true)
	result.assertFields("total_rows=1 rows.0.finding=heavy:hog")
	parsedURL, _ := url.Parse(result.getPath("rows.0.what_if").getText())
	plan := fixture.parseScenario(parsedURL.Query().Get("scenario")).Plans[0]
	if plan.Limit.Meter != "tokens" || plan.Guards.MaxOutputTokens != 900 || plan.Guards.CostPerDay.String() != "2" ||
		!plan.Default {
		t.Errorf("today's terms are not kept: %s", parsedURL.Query().Get("scenario"))
	}
}

func TestAbuseProposesNoLimitForTrialOfPaidPlan(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		abusePlans,
		"bot,pro,2026-03-01,,1 plain1,pro,2026-03-01,,1",
		formatBaselineFreeUsage(),
		formatPacedRequests("bot", "03T09:00:01", 50, []time.Duration{time.Minute}),
	)
	fixture.runReport("abuse").findRow("kind", "bot").assertFields("plan=pro cost=5 what_if=")
}

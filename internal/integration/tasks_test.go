package integration

import (
	"fmt"
	"math/big"
	"net/url"
	"strings"
	"testing"
)

// formatJSONFields converts pairs such as "task_id=t1 task_passed=true" to JSON members for formatRequest.
func formatJSONFields(pairs string) (fields []string) {
	for pair := range strings.FieldsSeq(pairs) {
		key, value, _ := strings.Cut(pair, "=")
		if value[0] > '9' && value != "true" && value != "false" {
			value = `"` + value + `"`
		}
		fields = append(fields, fmt.Sprintf("%q:%s", key, value))
	}
	return fields
}

// formatTaskRequest returns a request of tokenThousands × 1,000 input tokens, which cost $1 per 1,000 on model
// "dollar" and $0.10 on "dime".
func formatTaskRequest(timestamp, customer, model string, tokenThousands int64, pairs string) string {
	return formatRequest(timestamp, customer, model, tokenThousands*1000, 0, formatJSONFields(pairs)...)
}

func TestCostPerPassedTask(t *testing.T) {
	t.Parallel()
	const day = "2026-03-10"
	fixture := newFixture(
		t,
		"",
		"",
		formatTaskRequest(day, "a", "dollar", 2, "task_id=t1 feature=fix variant=large task_passed=true"),
		// The same task_id for a different customer is a separate task.
		formatTaskRequest(day, "b", "dollar", 2, "task_id=t1 feature=fix variant=large task_passed=true"),
		formatTaskRequest(day, "a", "dime", 10, "task_id=t2 feature=fix variant=small task_passed=false"),
		formatTaskRequest(day, "a", "dime", 9, "task_id=t2 feature=fix variant=small attempt=retry"),
		formatTaskRequest(day, "a", "dollar", 3, "task_id=t2 attempt=escalation task_passed=true review_minutes=1"),
		formatTaskRequest(
			day,
			"a",
			"dime",
			11,
			"task_id=t3 feature=fix variant=small task_passed=false review_minutes=4",
		),
		formatTaskRequest(day, "a", "dollar", 5, "task_id=t4 feature=write review_minutes=2"),
		formatRequestWithCost(day, "a", 100),
	)
	result := fixture.runReport("tasks")
	result.getSummary().
		assertFields("tasks=5 passed=3 failed=1 no_outcome=1 pass_rate=0.75 cost=15 cost_per_passed_task=10/3 cost_per_passed_task_at_most=5")
	result.getSummary().assertFields("retry_rate=0.2 escalation_rate=0.2 requests=7 review_minutes=7 review_cost=null")
	result.findRow("key", "write").assertFields("pass_rate=null cost_per_passed_task=null")
	result.assertNotice("review_left_out", true)
	result.assertNotice("missing_outcomes", true)

	// The small model costs less per call but more per passed task. Five review minutes at $30 an hour cost $2.50.
	result = fixture.runReport("tasks?by=variant&review_rate=30")
	result.findRow("key", "large").assertFields("cost_per_call=2 cost_per_passed_task=2")
	result.findRow("key", "small").
		assertFields("cost_per_call=1.5 review_cost=2.5 cost_per_passed_task=8.5 retry_rate=0.5")
	result.assertNotice("review_left_out", false)
	fixture.runReport("tasks?by=model").findRow("key", "dime").assertFields("tasks=2 cost=6")
	fixture.runReport("tasks?by=variant&review_rate=1").assertRowsSumToSummary("tasks", "cost", "review_cost")
	fixture.runReport("tasks?customer=b").getSummary().assertFields("tasks=1 cost=2")

	// The first stage costs $3 for two tasks and an escalation costs $3, so the break-even escalation rate is 1 − 1.5
	// ÷ 3.
	fixture.runReport("cascades").
		findRow("variant", "small").
		assertFields("model=dime first_stage_cost=1.5 escalation_cost=3 escalation_rate=0.5 break_even_escalation_rate=0.5 cascade_saving=0")
}

func TestTaskIsAttributedToItsStartPeriod(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "",
		formatTaskRequest("2026-03-31", "a", "dollar", 2, "task_id=t1 task_passed=false"),
		formatTaskRequest("2026-04-01", "a", "dollar", 3, "task_id=t1 attempt=retry task_passed=true"),
		formatTaskRequest("2026-04-01", "a", "dollar", 7, "task_id=t2 task_passed=true"))
	fixture.runReport("tasks?to=2026-03").getSummary().assertFields("tasks=1 passed=1 cost_per_passed_task=5")
	fixture.runReport("tasks?from=2026-04").getSummary().assertFields("tasks=1 cost_per_passed_task=7")
	fixture.sendUsage(formatTaskRequest("2026-04-02", "a", "dollar", 1, "task_id=t1 attempt=retry"))
	fixture.runReport("tasks?to=2026-03").getSummary().assertFields("cost_per_passed_task=6")
}

func TestCascadeBreakEven(t *testing.T) {
	t.Parallel()
	var usageLog []string
	for i := range 10 {
		usageLog = append(
			usageLog,
			formatTaskRequest("2026-03-10", "a", "dime", 2, fmt.Sprint("feature=sort task_id=t", i)),
		)
		if i < 3 {
			usageLog = append(
				usageLog,
				formatTaskRequest(
					"2026-03-10",
					"a",
					"dollar",
					2,
					fmt.Sprint("feature=sort attempt=escalation task_id=t", i),
				),
			)
		}
	}
	usageLog = append(
		usageLog,
		formatTaskRequest("2026-03-10", "a", "mystery", 2, "feature=guess task_id=u task_passed=true"),
		formatTaskRequest("2026-03-10", "a", "mystery", 3, "feature=guess task_id=u attempt=escalation"),
	)
	fixture := newFixture(t, "", "", usageLog...)
	result := fixture.runReport("cascades") // Using only the large model costs $20; the cascade costs $2 + $6.
	result.findRow("feature", "sort").
		assertFields("escalation_rate=0.3 break_even_escalation_rate=0.9 cascade_saving=12")
	result.findRow("feature", "guess").assertFields("break_even_escalation_rate=null cascade_saving=null")
	fixture.runReport("tasks").findRow("key", "guess").assertFields("cost_per_passed_task=null unpriced_requests=2")
}

// formatVariantTasks returns taskCount single-request tasks, of which the first passCount pass. Task i has a latency
// of baseLatencyMillis + i.
func formatVariantTasks(
	day, variant string,
	taskCount, passCount int,
	dollars int64,
	baseLatencyMillis int,
	extraFields string,
) (usageLog string) {
	for i := 1; i <= taskCount; i++ {
		usageLog += formatTaskRequest(
			day,
			"a",
			"dollar",
			dollars,
			fmt.Sprintf(
				"feature=fix variant=%s task_id=%s%s%d task_passed=%t latency_ms=%d %s",
				variant,
				variant,
				day,
				i,
				i <= passCount,
				baseLatencyMillis+i,
				extraFields,
			),
		)
	}
	return usageLog
}

func TestCompareVariantsAndDates(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatVariantTasks("2026-03-01", "large", 100, 90, 3, 0, ""),
		formatVariantTasks("2026-03-02", "small", 80, 20, 2, 1000, ""),
		formatVariantTasks("2026-03-03", "twin", 75, 66, 3, 20, ""),
	)
	result := fixture.runReport("compare")
	result.getSummary().
		assertFields("feature=fix a=large b=small unit=task cost_finding=higher pass_rate_finding=lower p95_finding=higher")
	result.getPath("rows.0").
		assertFields("cache=all side=a count=100 cost_per_passed_task=10/3 pass_rate=0.9 p95_ms=95")
	result.getPath("rows.1").assertFields("cost_per_passed_task=8 pass_rate=0.25 p95_ms=1076")
	result.getPath("rows.2").assertFields("side=difference cost_per_passed_task=14/3 pass_rate=-0.65 p95_ms=981")
	// For Binomial(100, 0.95), P(X ≤ 89) = 0.011, P(X ≤ 90) = 0.028, P(X ≤ 98) = 0.963 and P(X ≤ 99) = 0.994.
	result.getPath("rows.0").assertFields("p95_ms_low=90 p95_ms_high=100")
	result.getPath("rows.6").assertFields("cache=warm count=0 cost_per_passed_task=null p95_ms=null")

	similarVariantSummary := fixture.runReport("compare?variant_b=twin").getSummary()
	similarVariantSummary.assertFields(
		"cost_finding=within_noise pass_rate_finding=within_noise p95_finding=within_noise",
	)
	actual := similarVariantSummary.getPath("verdict").
		getText()
	if actual != "The difference in cost per passed task, pass rate and p95 time is within noise." {
		t.Errorf("the verdict is %q", actual)
	}
	splitDateReport := fixture.runReport("compare?split_date=2026-03-03")
	splitDateReport.getPath("rows.0").assertFields("count=180 cost_per_passed_task=460/110")
	splitDateReport.getPath("rows.1").assertFields("count=75 pass_rate=0.88")
	fixture.runReport("compare?split_date=2027-01-01").assertNotice("nothing_to_compare", true)

	for query, expected := range map[string]string{
		"variant_a=huge":                        "use one of: large, small, twin",
		"feature=fox":                           "use one of: fix",
		"review_rate=-1":                        "review_rate is",
		"split_date=soon":                       "split_date is",
		"split_date=2026-03-02&variant_a=large": "leave out", "variant_a=twin&variant_b=twin": "name two",
	} {
		values, _ := url.ParseQuery(query)
		_, err := fixture.Reports.RunReport(t.Context(), "compare", values)
		if err == nil ||
			!strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %q", query, err, expected)
		}
	}
}

// Newcombe's example of 56/70 against 48/80, whose difference has the interval 0.0524 to 0.3339.
func TestPassRateDifferenceUsesNewcombeInterval(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatVariantTasks("2026-03-01", "old", 80, 48, 1, 0, ""),
		formatVariantTasks("2026-03-01", "new", 70, 56, 1, 0, ""),
	)
	result := fixture.runReport("compare")
	result.getPath("rows.2.pass_rate_low").assertWithin(mustParseRat("0.0524"), big.NewRat(1, 10_000))
	result.getPath("rows.2.pass_rate_high").assertWithin(mustParseRat("0.3339"), big.NewRat(1, 10_000))
	result.getSummary().assertFields("p95_finding=unknown")
}

func TestCompareStratifiesByCacheState(t *testing.T) {
	t.Parallel()
	const cacheReadField = "cache_read_tokens=1000" // The cache reads add $1 per request.
	fixture := newFixture(
		t,
		"",
		"",
		formatVariantTasks("2026-03-01", "old", 90, 90, 9, 0, ""),
		formatVariantTasks("2026-03-02", "old", 30, 30, 1, 0, cacheReadField),
		formatVariantTasks("2026-03-01", "new", 30, 30, 9, 0, ""),
		formatVariantTasks("2026-03-02", "new", 80, 80, 1, 0, cacheReadField),
	)
	result := fixture.runReport("compare")
	result.getSummary().assertFields("cost_finding=lower")
	result.getPath("rows.3").assertFields("cache=cold count=90 cost_per_passed_task=9")
	result.getPath("rows.7").assertFields("cache=warm count=80 cost_per_passed_task=2")
	actual := result.getPath("summary.verdict").
		getText()
	if !strings.Contains(actual, "how often the cache was warm") {
		t.Errorf("the verdict is %q", actual)
	}
}

func TestDemoDataContainsExperiments(t *testing.T) {
	t.Parallel()
	fixture := newDemoFixture(t, 200)
	fixture.runReport("compare").
		getSummary().
		assertFields("feature=research-agent a=opus b=sonnet cost_finding=higher pass_rate_finding=lower")
	variantReport := fixture.runReport("tasks?by=variant")
	cascadeRow := fixture.runReport("cascades").findRow("variant", "cascade")
	tiersReport := fixture.runReport("tiers")
	if variantReport.findRow("key", "sonnet").
		getPath("cost_per_call").
		getNumber().
		Cmp(variantReport.findRow("key", "opus").getPath("cost_per_call").getNumber()) >=
		0 {
		t.Error("the cheaper model is not cheaper a call")
	}
	variantReport.assertNotice("review_left_out", true)
	for _, metric := range []jsonResult{
		cascadeRow.getPath("cascade_saving"), tiersReport.getPath("summary.batch_saving"), tiersReport.getPath("summary.priority_premium"),
		tiersReport.getPath("summary.served_lower_share"), tiersReport.getPath("summary.error_cost"), tiersReport.getPath("summary.cancelled_cost"),
	} {
		if metric.getNumber().Sign() <= 0 {
			t.Errorf("%s is %s", metric.location, metric.getText())
		}
	}
	cost := fixture.runReport("usage").getPath("summary.cost").getNumber()
	tiersReport.getPath("summary.cost").assertEqual(cost)
	fixture.runReport("latency").getPath("summary.cost").assertEqual(cost)
}

func TestTaskCostIsUnknownWithUnpricedRequest(t *testing.T) {
	t.Parallel()
	const day = "2026-03-10"
	fixture := newFixture(t, "", "",
		formatTaskRequest(day, "a", "dollar", 3, "task_id=t1 feature=fix task_passed=true"),
		formatTaskRequest(day, "a", "mystery", 3, "task_id=t2 feature=fix task_passed=true"),
		formatTaskRequest(day, "a", "dollar", 5, "task_id=t3 feature=write task_passed=true"),
		formatTaskRequest(day, "a", "mystery", 5, "task_id=t4 feature=write"))
	result := fixture.runReport("tasks")
	result.getSummary().
		assertFields("cost=8 cost_per_call=4 cost_per_passed_task=null cost_per_passed_task_at_most=null unpriced_requests=2")
	result.findRow("key", "fix").
		assertFields("cost=3 cost_per_call=3 cost_per_passed_task=null cost_per_passed_task_at_most=null")
	// Only the upper bound includes t4.
	result.findRow("key", "write").assertFields("cost_per_passed_task=5 cost_per_passed_task_at_most=null")
	result.assertNotice("unpriced_tasks", true)
	fixture.runReport("tasks?by=model").
		findRow("key", "dollar").
		assertFields("cost_per_passed_task=4 cost_per_passed_task_at_most=4")
}

func TestPartlyUnpricedVariantsAreNotRanked(t *testing.T) {
	t.Parallel()
	const day = "2026-03-10"
	for _, models := range [][2]string{{"mystery", "dollar"}, {"dime", "mystery"}} {
		usageLog := formatVariantTasks(day, "direct", 50, 50, 3, 0, "")
		for i := range 40 {
			taskFields := fmt.Sprint("feature=fix variant=cascade task_passed=true task_id=t", i)
			usageLog += formatTaskRequest(day, "a", models[0], 3, taskFields)
			if i < 12 {
				usageLog += formatTaskRequest(day, "a", models[1], 3, taskFields+" attempt=escalation")
			}
		}
		fixture := newFixture(t, "", "", usageLog)
		fixture.runReport("tasks?by=variant").findRow("key", "cascade").assertFields("cost_per_passed_task=null")
		result := fixture.runReport("compare")
		result.assertFields(
			"summary.cost_finding=unknown rows.0.cost_per_passed_task=3 rows.1.cost_per_passed_task=null rows.2.cost_per_passed_task=null",
		)
		actual := result.getPath("summary.verdict").
			getText()
		if !strings.Contains(actual, "Add a price") ||
			strings.Contains(actual, "too little data to judge cost") {
			t.Errorf("the verdict is %q", actual)
		}
	}
}

func TestRetriesAreUnknownUnlessAttemptsAreLogged(t *testing.T) {
	t.Parallel()
	const day = "2026-03-10"
	fixture := newFixture(
		t,
		"",
		"",
		formatTaskRequest(day, "a", "dollar", 1, "task_id=t1 feature=once attempt=first task_passed=true"),
	)
	result := fixture.runReport("tasks")
	result.getSummary().assertFields("retry_rate=0 escalation_rate=0")
	result.assertNotice("no_attempts", false)

	fixture.sendUsage(
		formatTaskRequest(day, "a", "dollar", 1, "task_id=t2 feature=twice task_passed=false") + formatTaskRequest(
			day,
			"a",
			"dollar",
			2,
			"task_id=t2 feature=twice task_passed=true",
		),
	)
	result = fixture.runReport("tasks")
	result.getSummary().assertFields("retry_rate=null escalation_rate=null")
	result.findRow("key", "once").assertFields("retry_rate=0")
	result.findRow("key", "twice").assertFields("retry_rate=null")
	result.assertNotice("no_attempts", true)

	// Once repeats are marked, a call without the mark is a step.
	fixture.sendUsage(formatTaskRequest("2026-03-11", "a", "dollar", 1, "task_id=t1 attempt=retry"))
	result = fixture.runReport("tasks")
	result.getSummary().assertFields("retry_rate=0.5 escalation_rate=0")
	result.findRow("key", "twice").assertFields("retry_rate=0")
	result.assertNotice("no_attempts", false)
}

package integration

import (
	"fmt"
	"testing"
)

func TestLatencyPercentiles(t *testing.T) {
	t.Parallel()
	const day = "2026-03-10"
	var usageLog []string
	for i := int64(1); i <= 20; i++ { // Request i generates 100 × i output tokens in two seconds.
		usageLog = append(
			usageLog,
			formatRequest(
				day,
				"a",
				"dime",
				0,
				100*i,
				formatJSONFields(
					fmt.Sprintf("feature=chat variant=v%d ttft_ms=%d latency_ms=%d", i%2, 10*i, 2000+10*i),
				)...),
		)
	}
	fixture := newFixture(t, "", "", append(usageLog,
		formatTaskRequest(day, "a", "dollar", 1, "feature=chat status=error latency_ms=1"),
		formatTaskRequest(day, "a", "dollar", 2, "feature=chat requests=50 latency_ms=99999"),
		formatTaskRequest(day, "a", "dollar", 4, "feature=sum latency_ms=700 billed_cost=3"))...)
	result := fixture.runReport("latency")
	chatRow := result.findRow("key", "chat")
	chatRow.assertFields(
		"requests=71 timed_requests=20 cost=5.1 ttft_p50_ms=100 ttft_p95_ms=190 latency_p50_ms=2100 latency_p95_ms=2190",
	)
	chatRow.assertFields("tokens_per_second_p5=50 tokens_per_second_p50=500 tokens_per_second_p95=950")
	result.findRow("key", "sum").assertFields("cost=3 latency_p95_ms=700 ttft_p50_ms=null tokens_per_second_p50=null")
	result.getSummary().assertFields("latency_p50_ms=2100 timed_requests=21")
	result.assertRowsSumToSummary("requests", "cost")
	result.assertNotice("untimed_requests", true)
	fixture.runReport("latency?by=variant").findRow("key", "v1").assertFields("ttft_p50_ms=90 ttft_p95_ms=190")

	comparisonReport := fixture.runReport("compare")
	comparisonReport.getSummary().assertFields("unit=request a=v0 b=v1 cost_finding=unknown")
	comparisonReport.getPath("rows.2").assertFields("p95_ms=-10 p95_ms_low=null")
}

func TestServiceTiersAreComparedWithStandardRate(t *testing.T) {
	t.Parallel()
	const day = "2026-03-10"
	fixture := newFixture(t, "", "",
		formatTaskRequest(day, "a", "tiered", 10, "service_tier=batch"), // Half of $10.
		formatTaskRequest(day, "a", "tiered", 10, "service_tier=flex"),
		// The standard rate has doubled, and flex has not.
		formatTaskRequest("2026-03-20", "a", "tiered", 10, "service_tier=flex"),
		formatTaskRequest(day, "a", "tiered", 4, "service_tier=priority requested_tier=priority"),
		formatTaskRequest(day, "a", "tiered", 2, "service_tier=priority requested_tier=priority status=cancelled"),
		formatTaskRequest(day, "a", "tiered", 1, "service_tier=default requested_tier=priority"),
		formatTaskRequest(day, "a", "tiered", 3, "requested_tier=priority status=error"),
		formatTaskRequest(day, "a", "tiered", 5, "requested_tier=auto"),
		formatTaskRequest(day, "a", "dollar", 7, "service_tier=scale"))
	fixture.importFile(
		"tiers.csv",
		"model,effective_from,service_tier,input,output\ntiered,2026-01-01,standard,1000,1000\ntiered,2026-03-15,standard,2000,2000\n"+
			"tiered,2026-01-01,flex,600,600\ntiered,2026-01-01,priority,1500,1500\n",
	)
	result := fixture.runReport("tiers")
	result.getSummary().assertFields("batch_saving=5 flex_saving=18 priority_premium=3 tier_saving=20 cost=42")
	result.getSummary().
		assertFields("fast_requests=3 served_lower=1 served_lower_share=1/3 error_requests=1 error_cost=3 cancelled_requests=1 cancelled_cost=3")
	result.findRow("key", "flex").assertFields("cost=12 standard_cost=30")
	result.findRow("key", "scale").assertFields("cost=7 standard_cost=null tier_saving=null uncompared_requests=1")
	result.assertRowsSumToSummary("cost", "requests", "tier_saving")
	result.assertNotice("uncompared_tiers", true)
}

func TestMissingOptionalFieldsProduceNoticesAndNulls(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequestWithCost("2026-03-10", "a", 1))
	for name, expected := range map[string][2]string{
		"tasks":    {"no_tasks", "cost_per_passed_task=null"},
		"compare":  {"nothing_to_compare", "cost_finding=unknown"},
		"cascades": {"no_tasks", "cascade_saving=null"},
		"latency":  {"no_latency", "cost=1 latency_p95_ms=null"},
		"tiers":    {"no_status", "error_cost=null served_lower_share=null batch_saving=null"},
	} {
		fixture.runReport(name).assertNotice(expected[0], true)
		fixture.runReport(name).getSummary().assertFields(expected[1])
		fixture.runReport(name+"?from=2027-01").assertNotice("empty_period", true)
		openFixture(t, t.TempDir()).runReport(name).assertNotice(expected[0], true)
	}
	fixture.sendUsage(formatTaskRequest("2026-03-10", "a", "dollar", 1, "requested_tier=priority"))
	fixture.runReport("tiers").getSummary().assertFields("fast_requests=1 served_lower_share=null")
}

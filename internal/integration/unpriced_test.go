package integration

import (
	"net/url"
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/report"
)

// newUnpricedFixture creates a fixture with unpriced agent usage in April and May from paying customer a and free
// signup f.
func newUnpricedFixture(t *testing.T, extraUsage ...string) *workspaceFixture {
	agentFields := `"feature":"agent","cache_read_tokens":1000,"conversation_id":"c"`
	return newFixture(
		t,
		"plans: [{name: free}, {name: pro, monthly_fee: 20}, {name: team, monthly_fee: 50}]",
		"a,pro,2025-04-01,, f,free,2025-04-02,, b,team,2025-04-01,,",
		formatRequest("2025-04-01", "a", "mystery", 1000, 100, agentFields),
		formatRequest("2025-04-02", "f", "mystery", 1000, 100, `"feature":"agent"`),
		formatRequest("2025-05-31", "a", "mystery", 3000, 100, agentFields),
		strings.Join(extraUsage, ""),
	)
}

func TestDerivedMetricsAreNullWhenAllUsageIsUnpriced(t *testing.T) {
	t.Parallel()
	fixture := newUnpricedFixture(t)
	// Two months of $20 and $50.
	expectedMarginFields := "revenue=140 cost=0 cogs=null margin=null margin_rate=null"
	for reportURL, expected := range map[string]string{
		"usage":                        "cost=0 unpriced_requests=3",
		"overview":                     expectedMarginFields + " unpriced_requests=3",
		"plans":                        expectedMarginFields + " unprofitable=null unpriced_requests=3",
		"cohorts":                      expectedMarginFields + " margin_per_customer=null",
		"customers":                    "mean=null p50=null p99=null unprofitable=null loss=null paying.p90=null unpriced_requests=3",
		"cache":                        "cost=0 uncached_cost=null read_savings=null write_premium=null net_savings=null hit_rate=2/7 unpriced_requests=3",
		"cogs":                         "cost=null overhead=null payment_fees=0 cogs=null",
		"free-tier":                    "signups=1 free_cogs=null payback=null lifetime_free_cogs=null",
		"bridge":                       "revenue_effect=0 cogs_effect=null margin_effect=null margin_points=null",
		"drivers":                      "cost=null input_cost=null output_cost=null fee_cost=null explained.main_driver=",
		"cache-advice":                 "monthly_cost_today=null monthly_cache_saving=null",
		"cache-drops":                  "drop_cost=null monthly_drop_cost=null",
		"conversations?compact_at=500": "cost=null cost_outside_conversations=null compaction_saving=null",
		"tiers":                        "cost=null tier_saving=null",
		"findings":                     "monthly_saving=null",
		"levers":                       "list_cost=null saving_in_use=null measured_saving=null assumed_saving=null cost_with_levers=null",
		"self-host":                    "api_only_cost=null split.hosting_total=null split.hosting_saving=null",
		"abuse":                        "suspected_cost=null",
	} {
		result := fixture.runReport(reportURL)
		result.getSummary().assertFields(expected)
		result.assertNotice("unpriced", true)
	}
	fixture.runReport("levers").assertFields("rows.0.change=null rows.6.cost_after=null")

	feeIncreaseResult := fixture.runScenarioWithoutBridgeCheck("plans: [{name: pro, monthly_fee: 25}]")
	feeIncreaseResult.getSummary().
		assertFields("revenue=150 baseline_cogs=null margin=null margin_rate=null margin_change=null break_even_churn=null unprofitable=null baseline_unprofitable=null")
	feeIncreaseResult.findRow("customer_id", "a").assertFields("bill_change=10 cogs=null margin_change=null")
	// 5,000 input, 2,000 cache read and 300 output tokens at $1 per 1,000.
	fixture.runScenarioWithoutBridgeCheck("swaps: [{from: mystery, to: dollar}]").
		getSummary().
		assertFields("baseline_cogs=null cogs=7.3 margin=132.7 margin_change=null")

	_, err := optimize.FindPricing(t.Context(), fixture.Ledger,
		fixture.parseFilter("plan=pro"),
		optimize.Goal{TargetMarginRate: 0.7},
	)
	if err == nil ||
		!strings.Contains(err.Error(), "has a price") {
		t.Errorf("a margin was optimized with no cost: %v", err)
	}
}

func TestMarkupOnUnpricedUsageIsUnknown(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: api, usage: [{meter: cost, price: 1.5}]}]",
		"a,api,2025-04-01,, b,api,2025-04-01,,",
		formatRequest("2025-04-01", "a", "mystery", 1000, 0),
		formatRequest("2025-04-30", "b", "dollar", 2000, 0),
	)
	result := fixture.runReport("customers")
	result.findRow("customer_id", "a").assertFields("revenue=null margin=null")
	result.findRow("customer_id", "b").assertFields("revenue=3 margin=1")
	result.getSummary().assertFields("customers=2 paying.customers=1 free.customers=0 unprofitable=0")
	fixture.runReport("plans?customer=a").getSummary().assertFields("revenue=null unprofitable=null")
}

func (f *workspaceFixture) runScenarioWithoutBridgeCheck(text string) jsonResult {
	f.t.Helper()
	result, err := f.Simulator.RunScenario(f.t.Context(), analytics.UnrestrictedFilter, f.parseScenario(text))
	return f.decodeResult(text, result, err)
}

func TestUnpricedFeatureDoesNotAffectPricedFeatures(t *testing.T) {
	t.Parallel()
	fixture := newUnpricedFixture(t, formatRequestWithCost("2025-04-03", "b", 8, `"feature":"chat"`))
	fixture.runReport("cache?by=feature").
		findRow("key", "agent").
		assertFields("cost=0 uncached_cost=null net_savings=null")
	fixture.runReport("cache?by=feature").findRow("key", "chat").assertFields("cost=8 uncached_cost=8 net_savings=0")
	fixture.runReport("drivers").findRow("key", "agent").assertFields("cost=null main_driver=")
	fixture.runReport("conversations?by=feature&compact_at=500").
		findRow("key", "agent").
		assertFields("cost=null compaction_saving=null")
	fixture.runReport("cache-advice").findRow("feature", "agent").assertFields("monthly_cost_today=null")
	fixture.runLeversReport("", "{kind: batch, feature: agent, percent: 50}").
		assertFields("rows.7.basis=unmeasured rows.7.change=null summary.cost_with_levers=8")

	plansReport := fixture.runReport("plans")
	plansReport.getSummary().assertFields("revenue=140 cost=8 cogs=8 margin=132 unpriced_requests=3")
	plansReport.findRow("plan", "pro").
		assertFields("revenue=40 cost=0 cogs=null margin=null loss=null loss_share=null margin_rate_p50=null")
	plansReport.findRow("plan", "team").assertFields("cogs=8 margin=92 loss=0")
	fixture.runReport("customers").
		findRow("customer_id", "a").
		assertFields("revenue=40 cost=0 margin=null unpriced_requests=2")

	// The formatted cell shows report.Unknown, and the plain value is the sum of the priced requests.
	usageReport, err := fixture.Reports.RunReport(t.Context(), "usage", map[string][]string{"by": {"feature"}})
	fixture.requireNoError(err)
	costColumn := report.SelectColumns(usageReport, "cost").GetColumns()[0]
	for i, expected := range []string{"$8.00 8", report.UnknownPlaceholder + " 0"} {
		cell := costColumn.GetCell(usageReport.GetRow(i))
		if cell.FormatForDisplay("USD")+" "+cell.FormatRaw() != expected {
			t.Errorf("row %d reads %s and %s, expected %s", i, cell.FormatForDisplay("USD"), cell.FormatRaw(), expected)
		}
	}
}

func TestAssumedRateBannerRequiresMaterialCost(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequestWithCost("2025-04-01", "a", 999))
	fixture.importFile("prices.csv", "model,input,output\nplain,1000,1000\n")
	// Cache reads are assumed to cost the input rate. $0.999 is below 0.1% of $999.999, and $1 is exactly 0.1% of
	// $1,000.
	for _, step := range []struct {
		cacheReadTokens string
		hasBanner       bool
	}{{"999", false}, {"1", true}} {
		fixture.sendUsage(formatRequest("2025-04-02", "a", "plain", 0, 0, `"cache_read_tokens":`+step.cacheReadTokens))
		notice := fixture.runReport("usage").
			findElement("notices", "code", "assumed_rates").
			getText()
		if strings.Contains(notice, `"link"`) != step.hasBanner {
			t.Errorf("after %s more reads: %s", step.cacheReadTokens, notice)
		}
	}
}

// formatBilledChat returns ten turns on model, each with billed_cost=1.
func formatBilledChat(model string) string {
	return strings.ReplaceAll(
		formatExampleChat(0, model, 10, `"feature":"billed","billed_cost":1`),
		"acme-large",
		model,
	)
}

func TestCacheSavingIsUnknownWithoutRate(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatBilledChat("mystery"))
	const expectedNullFields = "uncached_cost=null read_savings=null write_premium=null net_savings=null billed_difference=10 cost=10"
	result := fixture.runReport("cache")
	result.getSummary().assertFields(expectedNullFields + " total_saving_rate=null")
	result.assertNotice("unrated", true)
	fixture.runReport("cache-drops").getSummary().assertFields("drop_cost=null")

	// 1,000,000 cache read tokens cost $0.30 instead of $3.
	fixture.sendUsage(formatRequest("2025-04-10", "a", "acme-large", 0, 0, `"cache_read_tokens":1000000`))
	result = fixture.runReport("cache")
	result.getSummary().assertFields("uncached_cost=3 read_savings=2.7 write_premium=0 billed_difference=10 cost=10.3")
	result.findRow("key", "mystery").assertFields(expectedNullFields)
	result.assertNotice("unrated", true)

	fixture.importFile("more-prices.csv", "model,input,output\nmystery,100,100\n") // The rate applies to 27,000 tokens.
	result = fixture.runReport("cache")
	result.findRow("key", "mystery").assertFields("uncached_cost=2.7 read_savings=0 billed_difference=7.3")
	result.assertNotice("unrated", false)
}

func TestCompactionSavingIsUnknownWithoutRate(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatBilledChat("mystery"))
	const expectedNullFields = "cost=10 resent_cost=null compactions=null shorter_prompts=null compaction_saving=null compaction_saving_rate=null"
	fixture.runReport("conversations?compact_at=2000").getSummary().assertFields(expectedNullFields)

	// The same conversation as in TestCompactionComputesSaving.
	fixture.sendUsage(formatExampleChat(0, "x", 10, `"feature":"chat"`))
	result := fixture.runReport("conversations?compact_at=2000&by=feature")
	result.findRow("key", "billed").assertFields(expectedNullFields)
	result.getSummary().assertFields("compactions=1 compaction_saving=0.0135")
	result.assertNotice("resent_without_rate", true)
}

func TestLeversOnBilledCostWithoutRate(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "plans: [{name: free, default: true}]", "", formatBilledChat("mystery"))
	runLevers := func(leversYAML string) jsonResult {
		return fixture.runReport("levers?scenario=" + url.QueryEscape("levers: ["+leversYAML+"]"))
	}
	result := runLevers("{kind: response_cache, percent: 10}, {kind: batch}")
	result.getSummary().assertFields("list_cost=null saving_in_use=null cost=10 cost_with_levers=4.5")
	result.findRow("kind", "cache_reads").assertFields("change=null")
	result.assertNotice("unrated", true)
	for _, lever := range []string{
		"compaction, tokens: 2000",
		"prompt_cache, percent: 80",
		"prompt_cache",
		"output_cap, tokens: 100",
		"output_cap, percent: 50",
		"compression, percent: 50",
	} {
		result := runLevers("{kind: " + lever + "}")
		result.assertFields(
			"rows.7.basis=unmeasured rows.7.change=null summary.measured_saving=null summary.assumed_saving=null summary.cost_with_levers=10",
		)
		if !strings.Contains(result.findElement("notices", "code", "lever_unmeasured").getText(), "a price") {
			t.Errorf("%s: %s", lever, result.getPath("notices").getText())
		}
	}
	// On dime, 27,000 tokens cost $2.70, and the 2,000 tokens above the cap cost $0.20.
	runLevers("{kind: routing, to: dime}, {kind: output_cap, tokens: 100}, {kind: compaction, tokens: 2000}").
		assertFields("rows.7.change=-7.3 rows.8.basis=measured rows.8.change=-0.2 rows.9.basis=unmeasured")

	// Add a priced request: $2 at list price and $1 in the batch tier. The cap removes 900 of its output tokens.
	fixture.sendUsage(formatRequest("2025-04-10", "a", "dollar", 1000, 1000, `"feature":"chat","service_tier":"batch"`))
	result = fixture.assertLeverChanges("{kind: output_cap, tokens: 100}", "-0.45")
	result.getSummary().assertFields("list_cost=12 saving_in_use=1 cost=11")
	result.findRow("kind", "billed_difference").assertFields("change=0")
	result.assertNotice("lever_partial", true)
	fixture.assertLeverChanges("{kind: output_cap, tokens: 100, feature: chat}", "-0.45").
		assertNotice("lever_partial", false)
	fixture.assertLeverChanges("{kind: output_cap, tokens: 100, feature: billed}", "null")
}

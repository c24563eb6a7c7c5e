package integration

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"tokenmargin/internal/configfile"
)

// runLeversReport runs the levers report and checks that each row's cost_after is the previous total plus its change.
func (f *workspaceFixture) runLeversReport(query, leversYAML string) jsonResult {
	f.t.Helper()
	result := f.runReport("levers?" + query + "&scenario=" + url.QueryEscape("levers: ["+leversYAML+"]"))
	cost := result.getPath("summary.list_cost").getNumber()
	for i, row := range result.getList("rows") {
		if row.getPath("change").value != nil {
			cost = addRat(cost, row.getPath("change").getNumber())
		}
		row.getPath("cost_after").assertEqual(cost)
		if i == appliedStepCount-1 {
			result.getPath("summary.cost").assertEqual(cost)
		}
	}
	result.getPath("summary.cost_with_levers").assertEqual(cost)
	return result
}

const appliedStepCount = 7

// assertLeverChanges checks each lever's change against expectedChanges, and that a scenario yields the same steps and
// final cost. The fixture must have no overhead.
func (f *workspaceFixture) assertLeverChanges(leversYAML, expectedChanges string) jsonResult {
	f.t.Helper()
	result := f.runLeversReport("", leversYAML)
	simulation := f.runScenario("", "levers: ["+leversYAML+"]")
	for i, change := range strings.Fields(expectedChanges) {
		result.assertFields(fmt.Sprintf("rows.%d.change=%s", appliedStepCount+i, change))
		simulation.assertFields(fmt.Sprintf("summary.levers.steps.%d.change=%s", i, change))
	}
	simulation.getPath("summary.cogs").assertNear(result.getPath("summary.cost_with_levers").getNumber())
	return result
}

// newLeverFixture creates a fixture with $30 of chat cost for a customer on plan pro and $20 of search cost for a
// customer on plan api.
func newLeverFixture(t *testing.T) *workspaceFixture {
	return newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 100}, {name: api, usage: [{meter: cost, price: 2}]}]",
		"a,pro,2025-04-01,, b,api,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequest("2025-04-02", "a", "dollar", 10_000, 1000, `"feature":"chat"`),
		formatRequest("2025-04-03", "a", "dollar", 14_000, 5000, `"feature":"chat"`),
		formatRequest("2025-04-04", "b", "dollar", 16_000, 0, `"feature":"search"`),
		formatRequest("2025-04-05", "b", "dollar", 8000, 0, `"feature":"search","service_tier":"batch"`),
	)
}

func TestEachLeverMatchesHandCalculation(t *testing.T) {
	t.Parallel()
	fixture := newLeverFixture(t)
	for leversYAML, expectedChanges := range map[string]string{
		"{kind: response_cache, percent: 10}":                   "-5",
		"{kind: routing, to: dime, percent: 50, feature: chat}": "-13.5", // 15 × 0.9
		// Batch requests retain their discount: 20 × 0.9.
		"{kind: routing, to: dime, plan: api}":                            "-18",
		"{kind: routing, to: dollar}":                                     "0",
		"{kind: cascade, to: dime, escalate_percent: 20, feature: chat}":  "-21", // The cost falls from 30 to 3 + 6.
		"{kind: cascade, to: dime, escalate_percent: 100, feature: chat}": "3",
		"{kind: compression, percent: 25}":                                "-11", // 25% of 24 + 20.
		"{kind: compaction, percent: 50, plan: pro}":                      "-12",
		"{kind: output_cap, tokens: 2000}":                                "-3",
		"{kind: output_cap, percent: 50}":                                 "-3",
		// 50% of 16. The other $4 already uses the batch tier.
		"{kind: batch, feature: search}": "-8",

		// Lever order changes the individual steps, and no saving is counted twice.
		"{kind: batch, plan: pro}, {kind: routing, to: dime, plan: pro}":                               "-15 -13.5",
		"{kind: routing, to: dime, plan: pro}, {kind: batch, plan: pro}":                               "-27 -1.5",
		"{kind: batch}, {kind: batch}":                                                                 "-23 0",
		"{kind: batch, percent: 50}, {kind: batch, percent: 50}":                                       "-11.5 -5.75",
		"{kind: response_cache, percent: 100}, {kind: batch}":                                          "-50 0",
		"{kind: routing, to: dime, percent: 50, plan: pro}, {kind: batch, model: dime}":                "-13.5 -0.75",
		"{kind: output_cap, tokens: 2000}, {kind: output_cap, tokens: 500}":                            "-3 -2",
		"{kind: output_cap, tokens: 500}, {kind: output_cap, tokens: 2000}":                            "-5 0",
		"{kind: response_cache, percent: 50}, {kind: output_cap, tokens: 2000}":                        "-25 -1.5",
		"{kind: cascade, to: dime, escalate_percent: 20, plan: pro}, {kind: output_cap, tokens: 2000}": "-21 -0.9",
	} {
		t.Run(leversYAML, func(t *testing.T) { fixture.withSubtest(t).assertLeverChanges(leversYAML, expectedChanges) })
	}
	fixture.runLeversReport("", "{kind: output_cap, tokens: 2000}, {kind: batch, plan: pro}").
		assertFields("rows.7.basis=measured rows.8.basis=assumed summary.measured_saving=3 summary.assumed_saving=13.5")
	simulation := fixture.runScenario("", "levers: []")
	if simulation.getText() != fixture.runScenario("", "{}").
		getText() {
		t.Errorf("an empty list changes the result: %s", simulation.getText())
	}
}

func TestLeversApplyInScenarios(t *testing.T) {
	t.Parallel()
	fixture := newLeverFixture(t)
	const halfCostScenario = "levers: [{kind: response_cache, percent: 50}]\n"
	// Cost-plus revenue halves with the cost, so the margin of plan api falls from 20 to 10.
	summary := fixture.runScenario("", halfCostScenario).getSummary()
	summary.findElement("plans", "plan", "pro").assertFields("margin_change=15")
	summary.findElement("plans", "plan", "api").assertFields("revenue=20 cogs=10 margin_change=-10")
	summary.findElement("bridge", "name", "Levers").assertFields("amount=25")
	summary.findElement("bridge", "name", "Provider cost").assertFields("amount=0")

	// A response cache hit counts as a request with 0 tokens. An escalated request counts once.
	const meteredPlan = "plans: [{name: pro, usage: [{meter: requests, price: 1000}, {meter: tokens, price: 1, per: 1000}]}]"
	fixture.runScenario("", halfCostScenario+meteredPlan).
		findRow("customer_id", "a").
		assertFields("revenue=2015 cogs=15")
	fixture.runScenario("", "levers: [{kind: cascade, to: dime, escalate_percent: 20}]\n"+meteredPlan).
		findRow("customer_id", "a").
		assertFields("revenue=2030 cogs=9")
	fixture.runScenario("", "levers: [{kind: routing, to: dime, percent: 40}]\nplans: [{name: pro, usage: [{meter: tokens, price: 1, per: 1000, models: [dime]}]}]").
		findRow("customer_id", "a").
		assertFields("revenue=12")

	// Other scenario settings apply to the cost after levers: 15 of the original 30.
	for extraScenario, expected := range map[string]string{
		"plans: [{name: pro, monthly_fee: 100, limit: {meter: cost, at: 12}}]":                             "12",
		"plans: [{name: pro, monthly_fee: 100, limit: {meter: cost, at: 20}}]":                             "15",
		"plans: [{name: pro, monthly_fee: 100, limit: {meter: cost, at: 5, action: downshift, to: dime}}]": "6",
		"exact: true\nplans: [{name: pro, monthly_fee: 100, limit: {meter: cost, at: 5}}]":                 "5.5",
		"exact: true\nplans: [{name: pro, monthly_fee: 100, limit: {meter: cost, at: 6}}]":                 "15",
		"plans: [{name: pro, monthly_fee: 100, guards: {blocked_features: [chat]}}]":                       "0",
		"swaps: [{from: dollar, to: dime}]":                                                                "1.5",
		"provider_prices: [{change_percent: -20}]":                                                         "12",
		"provider_prices: [{model: dollar, input: 500, output: 500}]":                                      "7.5",
		"usage_growth_percent: 100":                                                                        "30",
	} {
		t.Run(extraScenario, func(t *testing.T) {
			fixture.withSubtest(t).
				runScenario("", halfCostScenario+extraScenario).
				findRow("customer_id", "a").
				assertFields("cogs=" + expected)
		})
	}
	fixture.runScenario("", halfCostScenario+"plans: [{name: pro, monthly_fee: 100, limit: {meter: cost, at: 12}}]").
		assertFields("summary.levers.margin_change=5 summary.levers.further_change=3")
}

func TestLeversReportExistingSavings(t *testing.T) {
	t.Parallel()
	const cacheTokenFields = `"cache_read_tokens":2000000,"cache_write_tokens":1000000`
	fixture := openFixture(t, t.TempDir())
	// The list prices of Claude Haiku 4.5 are $1 per million input tokens and $5 per million output tokens.
	fixture.importFile(
		"prices.csv",
		"model,service_tier,input,output,cache_read,cache_write\nclaude-haiku-4-5,,0.8,4,0.08,1\nclaude-haiku-4-5,priority,2,10,0.2,2.5\n",
	)
	fixture.importFile(
		"usage.jsonl",
		formatRequest("2026-03-02", "a", "claude-haiku-4-5", 1e6, 1e6, cacheTokenFields, `"requests":100`)+
			formatRequest("2026-03-03", "a", "claude-haiku-4-5", 1e6, 0, `"requests":100,"service_tier":"batch"`)+
			formatRequest(
				"2026-03-04",
				"a",
				"claude-haiku-4-5",
				1e6,
				0,
				`"requests":100,"service_tier":"priority","billed_cost":2.5`,
			),
	)
	result := fixture.runLeversReport("", "")
	result.getSummary().assertFields("list_cost=11 cost=8.86 saving_in_use=2.14")
	for kind, change := range map[string]string{
		"own_prices":        "-2.2",
		"discounts":         "0",
		"batch_and_flex":    "-0.4",
		"priority":          "1.2",
		"cache_reads":       "-1.44",
		"write_premium":     "0.2",
		"billed_difference": "0.5",
	} {
		result.findRow("kind", kind).assertFields("change=" + change)
	}
}

func TestLeversApplyToLoggedCosts(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}]",
		"",
		formatRequestWithCost("2025-04-01", "a", 10, `"billed_cost":12`),
		formatRequestWithCost("2025-04-01", "failed", 10, `"billed_cost":0`),
		formatRequest("2025-04-02", "a", "mystery", 1000, 1000, `"estimated_cost":4`),
		formatRequest("2025-04-02", "a", "unpriced", 1000, 1000),
	)
	// 12 → 6 → 3, and 4 → 4 → 2: without a rate, the prompt's share of the estimated cost is unknown.
	fixture.assertLeverChanges("{kind: compression, percent: 50}, {kind: batch}", "-6 -5")
	fixture.assertLeverChanges("{kind: routing, to: dime}", "-14.8").assertFields("summary.unpriced_requests=1")
}

func TestPromptCacheLever(t *testing.T) {
	t.Parallel()
	// 100 requests, each consisting of the same 10,000-token prefix.
	var usageLog strings.Builder
	for i := range 100 {
		usageLog.WriteString(
			formatRequest(
				fmt.Sprintf("2025-04-01T10:%02d:%02dZ", i/60, i%60),
				"a",
				"acme-large",
				10_000,
				0,
				`"prefix_id":"p"`,
			),
		)
	}
	fixture := newFixture(t, "plans: [{name: free, default: true}]", "", usageLog.String())
	// One write at $0.0375 and 99 reads at $0.003 replace $3 of uncached input.
	fixture.assertLeverChanges("{kind: prompt_cache, lifetime: short}, {kind: prompt_cache, lifetime: short}", "-2.6655 0").
		assertFields("rows.7.basis=measured")
	fixture.assertLeverChanges(
		"{kind: prompt_cache, lifetime: short}, {kind: prompt_cache, lifetime: none}",
		"-2.6655 2.6655",
	)
	fixture.assertLeverChanges("{kind: compression, percent: 50}, {kind: prompt_cache}", "-1.5 -1.33275")
	// 80% cache reads at $0.30 and 20% cache writes at $3.75 cost $0.99.
	fixture.assertLeverChanges("{kind: prompt_cache, percent: 80}, {kind: prompt_cache, lifetime: short}, {kind: prompt_cache, percent: 80}", "-2.01 -0.6555 0").
		assertFields("rows.7.basis=assumed")
}

// formatLongConversation returns turnCount turns. The first prompt has 1,000 tokens, and each turn appends a
// 1,000-token response.
func formatLongConversation(day, customer string, turnCount int64) (lines string) {
	for turn := range turnCount {
		lines += formatRequest(
			fmt.Sprintf("%sT10:%02d:00Z", day, turn),
			customer,
			"dollar",
			1000*(turn+1),
			1000,
			`"feature":"chat","conversation_id":"c"`,
		)
	}
	return lines
}

func TestCompactionLever(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}, {name: pro, monthly_fee: 30}]",
		"a,pro,2025-04-01,,",
		formatLongConversation("2025-04-01", "a", 8),
		formatLongConversation("2025-04-01", "b", 2),
	)
	// Turn 5 summarises 4,000 tokens into 500, using 5,000 input and 500 output tokens. The prompts of turns 5 to 8
	// are 3,500 tokens shorter.
	const lever = "{kind: compaction, tokens: 4000, summary_tokens: 500}"
	fixture.assertLeverChanges(lever+", "+lever, "-8.5 0").assertFields("rows.7.basis=measured")
	fixture.runScenario("", "levers: ["+lever+"]").
		getSummary().
		findElement("plans", "plan", "free").
		assertFields("margin_change=0")
	fixture.runScenario("", "levers: ["+lever+"]").
		getSummary().
		findElement("plans", "plan", "pro").
		assertFields("margin_change=8.5")
	fixture.assertLeverChanges("{kind: compaction, tokens: 4000, plan: free}", "0")

	unpricedFixture := newFixture(
		t,
		"",
		"",
		strings.ReplaceAll(formatLongConversation("2025-04-01", "a", 8), "dollar", "mystery"),
	)
	unpricedFixture.runReport("levers?scenario=" + url.QueryEscape("levers: ["+lever+"]")).
		assertFields("rows.7.basis=unmeasured rows.7.change=null")
	unpricedFixture.runReport("conversations").
		getSummary().
		assertFields("cost_per_conversation=null cost_per_request=null")
	unpricedFixture.runReport("levers?scenario=" + url.QueryEscape("levers: [{kind: routing, to: dime}, {kind: compaction, tokens: 4000, model: dime}]")).
		assertFields("rows.8.basis=unmeasured")

	zeroCostReport := newFixture(
		t,
		"",
		"",
		strings.ReplaceAll(formatLongConversation("2025-04-01", "a", 8), `"feature"`, `"billed_cost":0,"feature"`),
	).runLeversReport("", lever)
	zeroCostReport.assertFields("rows.7.basis=measured rows.7.change=0")
	zeroCostReport.assertNotice("lever_unmeasured", false)
}

func TestSelfHostingLever(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}]",
		"",
		formatRequestWithCost("2025-04-01T10:00:00Z", "a", 100),
		formatRequestWithCost("2025-04-01T11:00:00Z", "a", 300),
	)
	// One GPU costs $24 a day and serves $100 of API cost per hour.
	const selfHostingLever = "{kind: self_hosting, gpu_price: 1, tokens_per_hour: 100000%s}"
	fixture.assertLeverChanges(fmt.Sprintf(selfHostingLever, ""), "-328")
	fixture.assertLeverChanges(fmt.Sprintf(selfHostingLever, ", gpus: 1")+", {kind: batch}", "-176 -100")
	// Half the tokens require two GPUs. At a tenth of the API price, no GPU is cost-effective.
	fixture.assertLeverChanges("{kind: compression, percent: 50}, "+fmt.Sprintf(selfHostingLever, ""), "-200 -152")
	fixture.assertLeverChanges("{kind: routing, to: dime}, "+fmt.Sprintf(selfHostingLever, ""), "-360 0")
}

func TestUnmeasuredLeverNoticeNamesRequiredField(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}]",
		"",
		formatRequest("2025-04-01", "a", "acme-large", 1e6, 1e6, `"requests":50`),
	)
	for lever, expectedHint := range map[string]string{
		"prompt_cache":                                    "prefix_id",
		"compaction, tokens: 8000":                        "conversation_id",
		"output_cap, tokens: 10":                          "single requests",
		"self_hosting, gpu_price: 1, tokens_per_hour: 1M": "single requests",
		"prompt_cache, as_before: 2025-04-01":             "later day",
	} {
		result := fixture.assertLeverChanges("{kind: "+lever+"}", "null")
		result.assertFields("rows.7.basis=unmeasured summary.cost_with_levers=18")
		if !strings.Contains(result.findElement("notices", "code", "lever_unmeasured").getText(), expectedHint) {
			t.Errorf("%s: %s", lever, result.getPath("notices").getText())
		}
	}
}

func TestInvalidLeversAreRejected(t *testing.T) {
	t.Parallel()
	fixture := newLeverFixture(t)
	for leversYAML, expected := range map[string]string{
		"{kind: cache}":                      "use one of prompt_cache, response_cache",
		"{kind: batch}, {kind: routing}":     "lever 2: routing needs `to`",
		"{kind: batch, to: dime}":            "batch takes no `to`",
		"{kind: batch, percent: 101}":        "from 0 to 100",
		"{kind: output_cap}":                 "give either `tokens`",
		"{kind: batch, feature: caht}":       `no request has the feature "caht"`,
		"{kind: batch, plan: gold}":          `no plan "gold"`,
		"{kind: batch, model: dime}":         `no request used the model "dime"`,
		"{kind: routing, to: nickel}":        `"nickel" has no known price`,
		strings.Repeat("{kind: batch},", 13): "up to 12",
		"{kind: output_cap, tokens: 500, plan: pro}]\nplans: [{name: pro, guards: {max_output_tokens: 900}}": "the same tokens twice",
	} {
		scenario := fixture.parseScenario("{}")
		err := configfile.Decode([]byte("levers: ["+leversYAML+"]"), scenario)
		if err == nil {
			_, err = fixture.Simulator.RunScenario(t.Context(), fixture.parseFilter(""), scenario)
		}
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: actual %v, expected %s", leversYAML, err, expected)
		}
	}
}

func TestLeverStepsSumToTotalSaving(t *testing.T) {
	leverFormats := []string{
		"response_cache, percent: %d",
		"routing, to: acme-small, percent: %d",
		"cascade, to: acme-small, escalate_percent: %d",
		"compression, percent: %d",
		"output_cap, tokens: %d1",
		"batch, percent: %d",
		"prompt_cache, percent: %d",
		"compaction, tokens: %d01",
		"self_hosting, gpu_price: 0.001, tokens_per_hour: 1%d000",
	}
	forEachDataset(t, max(1, *datasetCount/3), func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := dataset.importDataset(openFixture(t, t.TempDir()))
		for _, periodQuery := range []string{"", "from=2024-02&to=2024-04", "from=2024-04&plan=pro"} {
			var selectedLevers []string
			for range 1 + random.IntN(6) {
				selectedLevers = append(
					selectedLevers,
					"{kind: "+fmt.Sprintf(
						leverFormats[random.IntN(len(leverFormats))],
						1+random.IntN(99),
					)+[]string{"", "", ", plan: pro"}[random.IntN(3)]+"}",
				)
			}
			leversYAML := strings.Join(selectedLevers, ", ")
			waterfall := fixture.runLeversReport(periodQuery, leversYAML).getSummary()
			simulation := fixture.runScenario(periodQuery, "levers: ["+leversYAML+"]").getSummary()
			waterfall.getPath("cost").
				assertEqual(fixture.runReport("usage?" + periodQuery).getPath("summary.cost").getNumber())
			saving := subtractRat(
				waterfall.getPath("cost").getNumber(),
				waterfall.getPath("cost_with_levers").getNumber(),
			)
			savingWithOverhead := multiplyRat(saving, big.NewRat(100+dataset.overheadPercent, 100))
			// Each step is rounded by up to half of the 12th decimal. One half more is for the lab's finer rounding.
			tolerance := multiplyRat(
				big.NewRat(int64(len(selectedLevers)+1), 2e12),
				big.NewRat(100+dataset.overheadPercent, 100),
			)
			simulation.getPath("cogs").
				assertWithin(subtractRat(simulation.getPath("baseline_cogs").getNumber(), savingWithOverhead), tolerance)
		}
	})
}

func TestSelfHostingScenarioChargesFixedGPUCost(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 500}]",
		"a,pro,2025-04-01,,",
		formatRequestWithCost("2025-04-01", "a", 100),
		formatRequestWithCost("2025-04-01", "qa", 300),
	)
	fixture.importFile("costs.yaml", "internal: {customers: [qa]}\n")
	// One GPU serves customer a's 100,000 tokens within one hour and is billed for 24 hours.
	const selfHostingLever = "levers: [{kind: self_hosting, gpu_price: 1, tokens_per_hour: 100000}]\n"
	fixture.runScenario("", selfHostingLever).getSummary().assertFields("baseline_cogs=100 cogs=24")
	for _, extraScenario := range []string{
		"usage_growth_percent: 50",
		"plans: [{name: pro, monthly_fee: 500, limit: {meter: cost, at: 5, action: block}}]",
	} {
		_, err := fixture.Simulator.RunScenario(
			t.Context(),
			fixture.parseFilter(""),
			fixture.parseScenario(selfHostingLever+extraScenario),
		)
		if err == nil ||
			!strings.Contains(err.Error(), "rents GPUs") {
			t.Errorf("with %s: %v", extraScenario, err)
		}
	}
}

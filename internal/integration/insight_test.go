package integration

import (
	"fmt"
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/margin"
)

// newFreeTierFixture creates a fixture with data from January to April. Four February signups cost 16, 8 and 4 in
// total over three months. Two convert, and one of those churns.
func newFreeTierFixture(t *testing.T) *workspaceFixture {
	return newFixture(
		t,
		"plans: [{name: free, default: true}, {name: pro, monthly_fee: 20}]",
		"stays,pro,2025-03-01,, leaves,pro,2025-03-01,2025-03-31, veteran,free,2024-06-01,, direct,pro,2025-02-01,,",
		formatZeroCostRequests("2025-01-01", "2025-04-30"),
		formatRequestWithCost("2025-01-30", "early", 100),
		formatRequestWithCost("2025-03-03", "veteran", 200),
		formatRequestWithCost("2025-02-02", "direct", 1),
		formatRequestWithCost("2025-02-20", "stays", 6),
		formatRequestWithCost("2025-03-10", "stays", 5),
		formatRequestWithCost("2025-04-10", "stays", 5),
		formatRequestWithCost("2025-02-01", "leaves", 7),
		formatRequestWithCost("2025-03-10", "leaves", 5),
		formatRequestWithCost("2025-02-01", "fades", 2),
		formatRequestWithCost("2025-03-10", "fades", 8),
		formatRequestWithCost("2025-04-10", "fades", 4),
		formatRequestWithCost("2025-02-01", "once", 1),
	)
}

func TestFreeTierCountsSignupInvoicedBeforeFirstRequest(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}]",
		"",
		formatZeroCostRequests("2025-01-01", "2025-02-10", "2025-03-31"),
		formatRequestWithCost("2025-03-10", "new", 3),
	)
	fixture.importFile("invoices.csv", "id,customer_id,amount,issued,kind\nset-up,new,50,2025-02-12,one_off\n")
	fixture.runReport("free-tier").
		assertFields("total_rows=1 rows.0.cohort=2025-03 summary.signups=1 summary.free_cogs=3")
}

func TestFreeTierConversionAndLifetimeValue(t *testing.T) {
	t.Parallel()
	fixture := newFreeTierFixture(t)
	// A margin of 45 over 3 paid months with 1 churned customer gives 15 per month for 3 expected months. A signup
	// costs 4 + 2 + 1 + ½ + …, which over 36 months is 8 − 2⁻³³.
	result := fixture.runReport("free-tier")
	result.getSummary().
		assertFields(`signups=4 converted=2 conversion_rate=0.5 free_cogs=28 cost_per_conversion=14 earlier_free_cogs=300
		conversion_30d=0.5 conversion_60d=0.5 conversion_90d=null converted_margin=45 payback=17
		margin_per_paid_month=15 expected_paid_months=3 ltv=45 ltv_customers=2
		lifetime_free_cogs=7.999999999884 net_per_signup=14.500000000116 break_even_rate=7999999999884/45000000000000`)
	result.assertFields("total_rows=1 rows.0.cohort=2025-02")
	fixture.runReport("free-tier?to=2025-02").
		getSummary().
		assertFields("signups=4 converted=0 free_cogs=16 cost_per_conversion=null ltv=null")

	fixture.requireNoError(fixture.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
		scope, err := analytics.NewScope(snapshot, analytics.UnrestrictedFilter)
		// Cost per day over 14 days, or over the 9 days before customer "stays" converted.
		fixture.decodeResult("deciles", margin.ComputeConversionByCost(scope), err).assertFields(
			"0.from=1/14 0.converted=0 1.from=2/14 1.converted=0 2.from=7/14 2.converted=1 3.from=6/9 3.converted=1")
		return nil
	}))
}

func TestFreeTierClassifiesSignupsAndConversions(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: enterprise}, {name: taster}, {name: pro, monthly_fee: 31, trial_days: 10}, {name: metered, default: true, usage: [{meter: cost, price: 2}]}]",
		"",
		formatZeroCostRequests("2025-03-01", "2025-04-30"),
		formatRequestWithCost("2025-03-05", "big", 500),
		formatRequestWithCost("2025-03-05", "tries", 3),
		formatRequestWithCost("2025-04-25", "goes-on", 1),
	)
	fixture.importFile(
		"subscriptions.csv",
		"customer_id,plan,start,end,custom_fee\nbig,enterprise,2025-03-01,,900\ntries,pro,2025-03-01,,\n"+
			"goes-on,taster,2025-03-01,2025-03-07,\nstops,taster,2025-03-01,2025-03-07,\n",
	)
	fixture.runReport("free-tier?plan=enterprise").
		getSummary().
		assertFields("signups=0 free_cogs=0 earlier_free_cogs=0")
	fixture.runReport("free-tier?plan=pro").getSummary().assertFields("signups=1 converted=1 free_cogs=3")
	fixture.runReport("free-tier?plan=taster").
		getSummary().
		assertFields("signups=2 converted=1 conversion_30d=0 conversion_60d=0.5 expected_paid_months=36")
	matches := fixture.runReport("overview").
		getSummary().
		findElements("findings", "kind", "free_tier")
	if len(matches) > 0 {
		t.Errorf("custom fees taken for a free tier: %s", matches[0].getText())
	}
}

func TestOverviewComparisonAndFindings(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}, {name: pro, monthly_fee: 10}]",
		"a,pro,2025-01-01,,",
		formatRequestWithCost("2025-01-01", "a", 1),
		formatRequestWithCost("2025-02-10", "a", 2),
		formatRequestWithCost("2025-03-10", "a", 4),
		formatRequestWithCost("2025-04-10", "a", 80),
		formatRequestWithCost("2025-04-11", "b", 30),
		formatRequestWithCost("2025-05-10", "", 5),
	)
	fixture.runReport("overview").
		getPath("summary.comparison").
		assertFields("current.from=2025-04 current.cogs=110 previous.from=2025-03 previous.to=2025-03 previous.margin=6")
	result := fixture.runReport("overview?from=2025-03&to=2025-04")
	result.getPath("summary.comparison").
		assertFields("current.from=2025-03 current.margin=-94 previous.from=2025-01 previous.to=2025-02 previous.margin=17")
	result.getPath("summary.findings").
		assertFields("0.kind=losses 0.amount=64 1.kind=free_tier 1.amount=30 2.kind=top_model 2.amount=114")
	fixture.runReport("overview?to=2025-01").assertFields("summary.comparison=null")
	fixture.runReport("overview?from=2025-05").
		assertFields("summary.comparison=null summary.revenue=100/31 summary.findings.0.kind=unattributed summary.findings.0.amount=5")
}

func TestOverviewReportsCacheDrop(t *testing.T) {
	t.Parallel()
	var usageLog string
	for day := 1; day <= 30; day++ {
		formatFeatureUsage := func(feature string, cacheReadTokens int64) string {
			return formatRequest(
				fmt.Sprintf("2025-04-%02d", day),
				"a",
				"acme-large",
				1e6-cacheReadTokens,
				0,
				`"requests":100`,
				fmt.Sprintf(`"feature":%q,"cache_read_tokens":%d`, feature, cacheReadTokens),
			)
		}
		usageLog += formatFeatureUsage("steady", 600_000+int64(day%2)*300_000) + formatFeatureUsage(
			"broken",
			800_000-int64(day/21)*500_000,
		)
	}
	fixture := newFixture(t, "", "", usageLog)
	finding := fixture.runReport("overview").getSummary().findElement("findings", "kind", "cache_drop")
	finding.assertFields("amount=13.5") // 10 days × 500,000 tokens × (3 − 0.30)
	text := finding.getPath("text").
		getText()
	if !strings.Contains(text, "broken fell from 80.0% to 30.0% on 21 April 2025") {
		t.Error(text)
	}
}

func TestHealthReportsDataQualityChecks(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30}]",
		"a,pro,2025-04-01,,",
		formatRequestWithCost("2025-04-01", "a", 1, `"estimated_cost":1.01`),
		formatRequestWithCost("2025-04-02", "a", 1),
	)
	fixture.runReport("health").getSummary().assertFields("problems=0 priced_share=1 attributed_share=1")

	fixture.importFile("subscriptions.csv", "customer_id,plan,start\nidle,pro,2025-04-01\nb,gold,2025-04-01\n")
	fixture.sendUsage(
		formatRequest("2025-04-02", "a", "mystery", 1, 1) + formatRequestWithCost(
			"2025-04-02",
			"",
			2,
		) + formatRequestWithCost("2025-04-02", "b", 4) + formatRequestWithCost("2025-04-06", "stray", 8) +
			formatRequestWithCost("2025-04-06", "a", 16, `"service_tier":"priority"`) + formatRequest(
			"2025-04-06",
			"a",
			"dime",
			10_000,
			0,
			`"estimated_cost":3`,
		),
	)
	result := fixture.runReport("health")
	result.getSummary().assertFields("problems=8 priced_share=7/8 attributed_share=7/8")
	for check, expected := range map[string]string{
		"unpriced_model":     "subject=mystery count=1 amount=null",
		"undefined_plan":     "subject=gold count=1 amount=4",
		"no_customer":        "count=1 amount=2",
		"usage_without_plan": "subject=stray amount=8",
		"plan_without_usage": "subject=idle amount=6",
		"days_without_data":  "count=3",
		"assumed_rate":       "count=1 amount=16",
		"estimate_differs":   "subject=dime amount=2",
	} {
		result.findRow("check", check).assertFields(expected)
	}
}

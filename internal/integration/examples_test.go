package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"tokenmargin/internal/app"
	"tokenmargin/internal/pricing/catalog"
)

// These tests cover the worked examples in docs/metrics.md and common defects of cost trackers.

func TestRequestCost(t *testing.T) {
	t.Parallel()
	fixture := newFixture(t, "", "", formatRequest("2025-04-01", "a", "acme-large", 1000, 500))
	fixture.runReport("usage").getSummary().assertFields("cost=0.0105")
	fixture.runReport("charges").findRow("component", "output").assertFields("amount=0.0075")
}

func TestCycleAcrossTwoMonths(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"plans: [{name: pro, monthly_fee: 30, usage: [{meter: tokens, included: 2000000, price: 8, per: 1000000}]}]",
		"a,pro,2025-04-16,,",
		formatRequest("2025-04-16", "a", "acme-large", 1_500_000, 0),
		formatRequest("2025-05-15", "a", "acme-large", 1_500_000, 0),
	)
	result := fixture.runReport("overview")
	result.findRow("month", "2025-04").assertFields("revenue=15 partial=true")
	result.findRow("month", "2025-05").assertFields("revenue=23 partial=true")
}

func TestMarginWithOverhead(t *testing.T) {
	t.Parallel()
	formatConversation := func(customer string) string {
		return formatRequest("2025-04-10", customer, "acme-large", 24_000, 3000)
	}
	fixture := newFixture(
		t,
		"overhead_percent: 20\nplans: [{name: pro, monthly_fee: 20}]",
		"light,pro,2025-04-01,, heavy,pro,2025-04-01,,",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		strings.Repeat(formatConversation("light"), 30),
		strings.Repeat(formatConversation("heavy"), 300),
	)
	result := fixture.runReport("customers")
	result.findRow("customer_id", "light").assertFields("cost=3.51 cogs=4.212 margin_rate=0.7894")
	result.findRow("customer_id", "heavy").assertFields("cogs=42.12 margin=-22.12")
	result.getSummary().assertFields("unprofitable=1 loss=22.12")
}

func TestCustomerCostPercentiles(t *testing.T) {
	t.Parallel()
	// Customer n costs $n in April, and the last 50 customers pay $190. May is partial, so its $9,000 is excluded from
	// the percentiles.
	usageLog := formatZeroCostRequests("2025-04-01") + formatRequestWithCost(
		"2025-05-01",
		"c1",
		9000,
	) + formatRequestWithCost("2025-04-02", "", 7)
	subscriptions := ""
	for n := int64(1); n <= 200; n++ {
		usageLog += formatRequestWithCost("2025-04-10", fmt.Sprint("c", n), n)
		if n > 150 {
			subscriptions += fmt.Sprintf("c%d,pro,2025-04-01,2025-04-30, ", n)
		}
	}
	fixture := newFixture(
		t,
		"plans: [{name: free, default: true}, {name: pro, monthly_fee: 190}]",
		subscriptions,
		usageLog,
	)
	fixture.runReport("customers").
		getSummary().
		assertFields("customers=200 mean=100.5 p50=100 p90=180 p99=198 unattributed_cost=7")
	fixture.runReport("customers?to=2025-04").
		getSummary().
		assertFields(`top_1pct_share=399/20100 top_5pct_share=1955/20100 top_10pct_share=3810/20100
		unprofitable=10 loss=55 paying.customers=50 paying.p50=175 paying.p99=200 free.customers=150 free.mean=75.5 free.unprofitable=0`)
	fixture.sendUsage(formatRequestWithCost("2025-05-01", "late", 3))
	fixture.runReport("customers?customer=late").getSummary().assertFields("p50=3")
}

func TestPromptCacheSavings(t *testing.T) {
	t.Parallel()
	formatSharedPrefixRequests := func(customer string, outputTokens int64) string {
		return formatRequest("2025-04-01", customer, "acme-large", 200, outputTokens, `"cache_write_tokens":10000`) +
			strings.Repeat(
				formatRequest("2025-04-01", customer, "acme-large", 200, outputTokens, `"cache_read_tokens":10000`),
				99,
			)
	}
	formatWriteAndReads := func(customer, writeField string, readCount int) string {
		return formatRequest("2025-04-01", customer, "acme-large", 0, 0, `"`+writeField+`":1000000`) +
			strings.Repeat(
				formatRequest("2025-04-01", customer, "acme-large", 0, 0, `"cache_read_tokens":1000000`),
				readCount,
			)
	}
	fixture := newFixture(
		t,
		"",
		"",
		formatSharedPrefixRequests("short", 500),
		formatSharedPrefixRequests("long", 5000),
		formatRequest(
			"2025-04-01",
			"wasteful",
			"acme-large",
			0,
			0,
			`"cache_read_tokens":1000`,
			`"cache_write_tokens":20000`,
		),
		formatWriteAndReads("5m-once", "cache_write_tokens", 0),
		formatWriteAndReads("5m-twice", "cache_write_tokens", 1),
		formatWriteAndReads("1h-once", "cache_write_long_tokens", 0),
		formatWriteAndReads("1h-twice", "cache_write_long_tokens", 1),
		formatWriteAndReads("1h-thrice", "cache_write_long_tokens", 2),
	)
	for customer, expected := range map[string]string{
		"short":     "uncached_cost=3.81 read_savings=2.673 write_premium=0.0075 cost=1.1445 hit_rate=990/1020 input_saving_rate=26655/30600 total_saving_rate=26655/38100",
		"long":      "total_saving_rate=26655/105600",
		"wasteful":  "net_savings=-0.0123",
		"5m-once":   "total_saving_rate=-0.25",
		"5m-twice":  "net_savings=1.95",
		"1h-once":   "total_saving_rate=-1",
		"1h-twice":  "net_savings=-0.3",
		"1h-thrice": "net_savings=2.4",
	} {
		fixture.runReport("cache?customer=" + customer).getSummary().assertFields(expected)
	}
}

func TestNewPricesApplyRetroactively(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatRequest("2025-01-10", "a", "acme-next", 1000, 0),
		formatRequest("2025-01-10", "a", "acme-large-mini", 1000, 0),
		formatRequest("2024-06-01", "a", "our-deployment", 1000, 0),
		formatRequest("2025-04-01", "a", "our-deployment", 1000, 0),
	)
	unpricedReport := fixture.runReport("usage")
	unpricedReport.getSummary().assertFields("cost=0 unpriced_requests=4")
	unpricedReport.assertNotice("unpriced", true)
	fixture.importFile("prices.csv", "model,effective_from,input,output\nacme-next,2025-01-01,3.60,10\n")
	fixture.requireNoError(
		fixture.ConfigEditor.EditPrices(t.Context(), app.ChangeInfo{}, func(overrides *catalog.Overrides) error {
			overrides.AddAlias(catalog.Alias{Name: "our-deployment", Model: "acme-large"})
			return nil
		}),
	)
	pricedReport := fixture.runReport("usage")
	pricedReport.findRow("key", "acme-next").assertFields("cost=0.0036 unpriced_requests=0")
	pricedReport.findRow("key", "our-deployment").assertFields("cost=0.006 unpriced_requests=0")
	pricedReport.findRow("key", "acme-large-mini").assertFields("cost=0 unpriced_requests=1")
}

func TestLocalDaysDoNotOverlap(t *testing.T) {
	t.Parallel()
	var usageLog string
	// Midnight in India is 18:30 UTC.
	for _, day := range []string{"03-31", "04-01", "04-02", "04-03", "04-04", "04-05"} {
		usageLog += formatRequestWithCost("2025-"+day+"T18:29:59Z", "a", 1) + formatRequestWithCost(
			"2025-"+day+"T18:30:00Z",
			"a",
			10,
		)
	}
	fixture := newFixture(t, "", "", usageLog)
	fixture.runReport("usage?to=2025-03").getSummary().assertFields("cost=11")
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "test", "Asia/Kolkata"))
	for day := 1; day <= 5; day++ {
		fixture.runReport(fmt.Sprintf("usage?from=2025-04-%02d&to=2025-04-%02[1]d", day)).
			getSummary().
			assertFields("cost=11")
	}
	fixture.runReport("usage?from=2025-04-01&to=2025-04-05").getSummary().assertFields("cost=55")
	fixture.runReport("usage?to=2025-03").getSummary().assertFields("cost=1")
}

func TestSubCentCostsAreNotRounded(t *testing.T) {
	t.Parallel()
	fixture := openFixture(t, t.TempDir())
	fixture.importFile("prices.csv", "model,input,output\ntiny,0.50,1\n")
	usageLog := []byte("timestamp,model,uncached_input_tokens,output_tokens\n")
	for second := range 1_000_000 {
		usageLog = fmt.Appendf(usageLog, "%d,tiny,1,0\n", 1743465600+second)
	}
	fixture.importFile("usage.csv", string(usageLog))
	fixture.runReport("usage").getSummary().assertFields("requests=1000000 cost=0.5")
}

func TestUnknownRevenue(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatZeroCostRequests("2025-04-01", "2025-04-30"),
		formatRequestWithCost("2025-04-02", "", 1),
	)
	result := fixture.runReport("plans")
	result.getSummary().assertFields("revenue=null margin=null cost=1")
	result.assertNotice("no_revenue", true)

	fixture.sendUsage(formatRequestWithCost("2025-04-02", "a", 2) + formatRequestWithCost("2025-04-02", "b", 4))
	fixture.importFile("plans.yaml", "plans: [{name: pro, monthly_fee: 20}]")
	fixture.importFile("subscriptions.csv", "customer_id,plan,start\na,pro,2025-04-01\nb,gold,2025-04-01\n")
	result = fixture.runReport("plans")
	result.getSummary().assertFields("revenue=20 cost=7 margin=13")
	result.findRow("plan", "gold").assertFields("revenue=null margin=null cost=4")
	result.findRow("plan", "(unattributed)").assertFields("revenue=0 margin=-1")
	result.assertNotice("undefined_plans", true)
}

func TestCustomerMappings(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatRequestWithCost("2025-04-01", "old-id", 1),
		formatRequestWithCost("2025-04-01", "", 2, `"user_id":"ann"`, `"team_id":"red"`),
		formatRequestWithCost("2025-04-01", "", 4, `"api_key_id":"k1"`, `"team_id":"red"`),
		formatRequestWithCost("2025-04-01", "", 8, `"user_id":"bob"`, `"team_id":"red"`),
		formatRequestWithCost("2025-04-01", "own", 16, `"user_id":"ann"`),
		formatRequestWithCost("2025-04-01", "", 32, `"user_id":"cat"`),
		formatRequestWithCost("2025-04-01", "", 64, `"team_id":"blue"`),
	)
	fixture.runReport("customers").findRow("customer_id", "ann").assertFields("cost=2")
	fixture.importFile(
		"customers.csv",
		"customer_id,name,alias,user_id,team_id,api_key_id\nacme,Acme,old-id,ann,,\nkeyed,,,,,k1\nteamed,,,,red,\n",
	)
	result := fixture.runReport("customers?sort=cost")
	var actual []string
	for _, row := range result.getList("rows") {
		actual = append(actual, row.getPath("customer_id").getText()+" "+row.getPath("cost").getText())
	}
	if expected := []string{"acme 3", "keyed 4", "teamed 8", "own 16", "cat 32"}; !slices.Equal(actual, expected) {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
	result.assertFields("summary.unattributed_cost=64 rows.0.name=Acme")
}

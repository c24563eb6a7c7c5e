package integration

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"

	"tokenmargin/analytics"
	"tokenmargin/analytics/hosting"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/usererror"
)

// formatHourlyLoad returns one request per hour from 1 April 2026, with the input token counts in tokensByHour. An
// hour with 0 tokens has no request.
func formatHourlyLoad(model string, tokensByHour ...int64) (lines string) {
	for hour, tokenCount := range tokensByHour {
		if tokenCount > 0 {
			lines += formatRequest(
				fmt.Sprintf("2026-04-%02dT%02d:30:00Z", 1+hour/24, hour%24),
				"a",
				model,
				tokenCount,
				0,
			)
		}
	}
	return lines
}

func buildConstantLoad(hourCount int, tokens int64) (tokensByHour []int64) {
	for range hourCount {
		tokensByHour = append(tokensByHour, tokens)
	}
	return tokensByHour
}

// assertReportRejected checks that the report fails with a user error that contains expectedMessage.
func assertReportRejected(fixture *workspaceFixture, reportName, query, expectedMessage string) {
	fixture.t.Helper()
	values, err := url.ParseQuery(query)
	fixture.requireNoError(err)
	if _, err := fixture.Reports.RunReport(fixture.t.Context(), reportName, values); !usererror.IsUserError(err) ||
		!strings.Contains(err.Error(), expectedMessage) {
		fixture.t.Errorf("%s?%s: actual %v, expected a problem with %q", reportName, query, err, expectedMessage)
	}
}

func TestSelfHostedRateDependsOnUtilisation(t *testing.T) {
	saturatedFixture := newFixture(t, "", "", formatHourlyLoad("acme-large", buildConstantLoad(24, 7_200_000)...))
	saturatedFixture.runReport("self-host?gpu_price=2&tokens_per_hour=7.2M").
		getSummary().
		assertFields("peak.gpus=1 peak.utilisation=1 own_rate=20/72 own_rate_when_full=20/72 api_rate=3")
	saturatedFixture.runReport("self-host?headroom=20%25").getSummary().assertFields("peak.gpus=2 peak.utilisation=0.5")

	// The load equals 4.8 GPU-hours in one day.
	underusedFixture := newFixture(
		t,
		"",
		"",
		formatHourlyLoad("acme-large", append(buildConstantLoad(4, 7_200_000), 5_760_000)...),
	)
	underusedFixture.runReport("self-host").
		getSummary().
		assertFields("period_hours=24 idle_hours=19 peak.gpus=1 peak.utilisation=0.2 own_rate=100/72 own_rate_when_full=20/72")
}

func TestSelfHostingBreakEvenVolume(t *testing.T) {
	fixture := newFixture(t, "", "", formatHourlyLoad("six", buildConstantLoad(24, 4_000_000)...))
	fixture.importFile("more.csv", "model,input,output\nsix,6,6\n")
	summary := fixture.runReport("self-host?tokens_per_hour=4,000,000&fixed_monthly=40k").getSummary()
	// $48 + $40,000 / 30.
	summary.assertFields(
		"api_rate=6 own_rate=0.5 monthly_tokens=2880000000 best_gpus=0 split.hosting_saving=0 peak.own_cost=4144/3",
	)
	summary.getPath("break_even_volume").assertWithin(big.NewRat(40_000*1_000_000*10, 55), big.NewRat(1, 100))
	fixture.runReport("self-host?tokens_per_hour=4M&fixed_monthly=40k&gpu_price=24").
		getSummary().
		assertFields("own_rate=6 break_even_volume=null")
}

func TestSelfHostingSplitsBaseLoadFromAPIPeaks(t *testing.T) {
	// One GPU serves 1M tokens ($3 of API cost) per hour and costs $24 a day. The second GPU is used for 10 hours and
	// the third for 2.
	tokensByHour := append(
		append(buildConstantLoad(14, 1_000_000), buildConstantLoad(8, 2_000_000)...),
		4_000_000,
		3_500_000,
	)
	fixture := newFixture(t, "", "", formatHourlyLoad("acme-large", tokensByHour...))
	const baseURL = "self-host?gpu_price=1&tokens_per_hour=1M&fixed_monthly=0"
	result := fixture.runReport(baseURL)
	result.getSummary().
		assertFields("api_only_cost=112.5 peak.gpus=4 best_gpus=2 split.own_share=340/375 split.hosting_total=58.5 hosting_saving_a_month=1620/1")
	for gpuCount, saving := range []string{"0", "48", "54", "36", "16.5"} {
		result.findRow("gpus", fmt.Sprint(gpuCount)).getPath("hosting_saving").assertNear(mustParseRat(saving))
	}
	fixture.runReport(baseURL + "&gpus=5").
		getSummary().
		assertFields("split.gpus=5 split.hosting_saving=-7.5 best_gpus=2")
	fixture.runReport(baseURL+"&by=hour").
		findRow("hour", "2026-04-01T23:00:00Z").
		assertFields("tokens=3500000 gpu_load=3.5 api_only_cost=10.5")

	fixture.requireNoError(fixture.Ledger.ReadSnapshot(t.Context(), func(snapshot *ledger.Snapshot) error {
		scope, err := analytics.NewScope(snapshot, analytics.UnrestrictedFilter)
		fixture.requireNoError(err)
		sizing, err := hosting.ComputeSizing(t.Context(), scope, hosting.Setup{
			GPUPrice:      money.One,
			TokensPerHour: money.NewFromInt(1_000_000),
			GPUCount:      1,
		})
		if sizing.SelfHostedCost != money.NewFromInt(24) || sizing.TokenShare.Round(12) != money.MustParse("0.64") ||
			sizing.CostShare.Round(12) != money.MustParse("0.64") {
			t.Errorf("one GPU: %+v", sizing)
		}
		return err
	}))

	fixture.sendUsage(formatRequest("2026-04-01T23:45:00Z", "a", "acme-large", 2_500_000, 0))
	fixture.runReport(baseURL).getSummary().assertFields("peak.gpus=6")
}

func TestBestGPUCountMatchesExhaustiveSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 8))
	tokensByHour := make([]int64, 72)
	for hour := range tokensByHour {
		tokensByHour[hour] = random.Int64N(3) * random.Int64N(9_000_000)
	}
	fixture := newFixture(
		t,
		"",
		"",
		formatZeroCostRequests("2026-04-01", "2026-04-03"),
		formatHourlyLoad("acme-large", tokensByHour...),
	)
	for cents := int64(10); cents < 300; cents += 37 {
		var bestGPUCount, bestSaving int64 // bestSaving is in microdollars.
		for gpuCount := int64(1); gpuCount <= 20; gpuCount++ {
			saving := -gpuCount * 72 * cents * 10_000
			for _, tokens := range tokensByHour {
				saving += 3 * min(tokens, gpuCount*1_000_000)
			}
			if saving > bestSaving {
				bestGPUCount = gpuCount
				bestSaving = saving
			}
		}
		fixture.runReport(fmt.Sprintf("self-host?model=acme-large&fixed_monthly=0&tokens_per_hour=1M&gpu_price=%de-2", cents)).
			getSummary().
			assertFields(fmt.Sprintf("best_gpus=%d split.hosting_saving=%d/1000000", bestGPUCount, bestSaving))
	}
}

func TestSelfHostingLoadSelection(t *testing.T) {
	fixture := newFixture(
		t,
		"",
		"",
		formatRequest(
			"2026-04-01",
			"a",
			"acme-large",
			4_000_000,
			1_000_000,
			`"feature":"chat"`,
			`"cache_read_tokens":10000000`,
		),
		formatRequest("2026-04-01", "b", "acme-large", 1_000_000, 0, `"feature":"search"`, `"billed_cost":7`),
		formatRequest("2026-04-01", "b", "nobody-knows", 9_000_000, 0, `"feature":"search"`),
		formatRequest(
			"2026-04-01",
			"b",
			"acme-large",
			50_000_000,
			0,
			`"feature":"nightly"`,
			`"requests":900`,
			`"sum_prompt_tokens":0`,
		),
	)
	const baseURL = "self-host?tokens_per_hour=1M&"
	fixture.runReport(baseURL + "feature=chat").getSummary().assertFields("peak.gpus=15 api_only_cost=30 api_rate=2")
	fixture.runReport(baseURL + "feature=chat&prompt_speedup=2").getSummary().assertFields("peak.gpus=8")
	fixture.runReport(baseURL + "feature=chat&prompt_speedup=4&cache_speedup=10").
		getSummary().
		assertFields("peak.gpus=3 own_rate_when_full=0.4")
	searchReport := fixture.runReport(baseURL + "feature=search")
	searchReport.getSummary().assertFields("peak.gpus=1 api_rate=7 peak.own_share=0.1")
	searchReport.assertNotice("unpriced_load", true)
	searchReport.assertNotice("no_hours", false)
	aggregateReport := fixture.runReport(baseURL + "feature=nightly")
	aggregateReport.getSummary().
		assertFields("api_only_cost=150 own_rate=null peak.utilisation=null break_even_volume=null hosting_saving_a_month=null")
	aggregateReport.assertNotice("no_hours", true)
	fixture.runReport(baseURL + "customer=b").
		getSummary().
		assertFields("peak.gpus=1 api_only_cost=157 peak.remaining_api_cost=150")

	assertReportRejected(fixture, "self-host", "feature=caht", "chat, nightly, search")
	assertReportRejected(fixture, "self-host", "model=other", "no request used")
	assertReportRejected(fixture, "self-host", "gpu_price=two", "gpu_price")
	assertReportRejected(fixture, "self-host", "headroom=20", "0.2 or 20%")
	assertReportRejected(fixture, "self-host", "tokens_per_hour=0&gpus=-1", "gpus is -1")
}

func TestHourlyLoadAcrossMonths(t *testing.T) {
	fixture := newFixture(
		t,
		"",
		"",
		formatRequest("2026-02-28T23:59:00Z", "a", "acme-large", 2_000_000, 0),
		formatRequest("2026-04-01T00:00:00Z", "a", "acme-large", 1_000_000, 0),
	)
	const baseURL = "self-host?tokens_per_hour=1M&fixed_monthly=840"
	// March has no usage, so the period is two days: 2 GPUs for 48 hours, plus 1/28 and 1/30 of fixed_monthly.
	fixture.runReport(baseURL).
		getSummary().
		assertFields("period_hours=48 idle_hours=46 api_only_cost=9 peak.gpus=2 peak.own_cost=250")
	fixture.sendUsage(formatRequest("2026-04-01T00:59:00Z", "a", "acme-large", 2_000_000, 0))
	fixture.runReport(baseURL).getSummary().assertFields("api_only_cost=15 peak.gpus=3")
	fixture.sendUsage(formatRequest("2026-02-28T23:00:00Z", "a", "acme-large", 2_000_000, 0))
	fixture.runReport(baseURL).getSummary().assertFields("api_only_cost=21 peak.gpus=4")
	fixture.runReport(baseURL + "&from=2026-04").getSummary().assertFields("period_hours=24 api_only_cost=9")
	fixture.runReport(baseURL + "&to=2026-02").getSummary().assertFields("period_hours=24 api_only_cost=12")
}

func TestSelfHostingRetainsToolFeesAsAPICost(t *testing.T) {
	fixture := newFixture(t, "", "", formatRequest("2026-04-01", "a", "searcher", 1_000_000, 0, `"web_searches":1000`))
	fixture.importFile("more.csv", "model,input,output,web_search\nsearcher,3,15,10\n")
	fixture.runReport("self-host").getSummary().assertFields("api_only_cost=13 api_rate=3 peak.remaining_api_cost=10")
}

func TestSelfHostingWithoutUsage(t *testing.T) {
	openFixture(t, t.TempDir()).runReport("self-host").
		getSummary().
		assertFields("period_hours=0 own_rate=null api_rate=null")
}

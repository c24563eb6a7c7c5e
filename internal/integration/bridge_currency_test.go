package integration

import "testing"

// A dollar is €0.80 in July and €0.50 in August.
const julyAugustExchangeRates = "date,from,to,rate\n2026-01-01,EUR,USD,1.25\n2026-08-01,EUR,USD,2\n"

func TestBridgeReportsExchangeRatesAsSeparateStep(t *testing.T) {
	t.Parallel()
	openEuroFixture := func(setup bridgeSetup) *workspaceFixture {
		fixture := setup.createFixture(t)
		fixture.importFile("rates.csv", julyAugustExchangeRates)
		fixture.requireNoError(fixture.ConfigEditor.SetCurrency(t.Context(), "", "EUR"))
		return fixture
	}
	// Revenue of $100 + 22 + 45 and COGS of $52.80 each fall by €0.30 per dollar.
	assertSingleBridgeStep(
		openEuroFixture(bridgeSetup{}).runReport("bridge"),
		"exchange_rates",
		"revenue_effect=-50.1 cogs_effect=-15.84",
	)

	// The other steps are converted at July's rate: the fee rises by $25, and COGS falls by $24, including $10 of
	// resold cost.
	fixture := openEuroFixture(bridgeSetup{
		plans:  "  - {name: pro, effective_from: 2026-08-01, monthly_fee: 125}\n",
		prices: "dollar,2026-08-01,500,500,500,500,500",
	})
	actual := fixture.runReport("bridge")
	actual.findRow("step", "price").assertFields("revenue_effect=20 cogs_effect=0")
	actual.findRow("step", "provider_rates").assertFields("revenue_effect=-8 cogs_effect=-19.2")
	actual.findRow("step", "exchange_rates").assertFields("revenue_effect=-54.6 cogs_effect=-8.64")
	fixture.sendUsage(formatRequest("2026-07-10", "", "mystery", 1, 0, `"billed_cost":10`, `"tags":{"env":"x"}`))
	fixture.runReport("usage?by=tag:env").findRow("key", "x").assertFields("cost=8")

	// With USD as the reporting currency, a plan of €10 and an invoice of €80 each rise by $0.75 per euro.
	fixture = bridgeSetup{
		plans:         "  - {name: euro, currency: EUR, monthly_fee: 10}\n",
		subscriptions: "c,euro,2026-01-01,,",
		filesByName: map[string]string{
			"rates.csv": julyAugustExchangeRates,
			"invoices.csv": "id,customer_id,amount,currency,period_start,period_end\n" +
				"i1,pro,80,EUR,2026-07-01,2026-07-31\ni2,pro,80,EUR,2026-08-01,2026-08-31\n",
		},
	}.createFixture(t)
	assertSingleBridgeStep(fixture.runReport("bridge"), "exchange_rates", "revenue_effect=67.5 cogs_effect=0")
}

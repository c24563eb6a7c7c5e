package simulate_test

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/app"
)

const proSubscription = "customer_id,plan,start\na,pro,2025-04-01\n"

func TestAllowanceAndReplaysApplyTheSameDownshiftRule(t *testing.T) {
	for _, testCase := range []struct{ targetModel, expectedModel, expectedCOGS string }{
		// The target's output rate is lower and its input rate higher, so all requests keep their model.
		{targetModel: "mixed", expectedModel: "current", expectedCOGS: "3.1"}, // 0.30 + 0.30 + 2.50
		{targetModel: "small", expectedModel: "small", expectedCOGS: "0.8"},   // 0.30 + 0.10 + 0.40
	} {
		t.Run(testCase.targetModel, func(t *testing.T) {
			workspace := openWorkspace(t, map[string]string{
				"prices.csv":        "model,input,output\ncurrent,0.30,2.50\nmixed,0.40,1.60\nsmall,0.10,0.40\n",
				"plans.yaml":        "plans: [{name: pro, monthly_fee: 20}]",
				"subscriptions.csv": "customer_id,plan,start\na,pro,2025-03-02\n",
				"usage.csv": usageHeader + "2025-03-31,a,current,1000000,0\n" +
					"2025-04-01T01:00:00Z,a,current,1000000,0\n2025-04-01T02:00:00Z,a,current,0,1000000\n",
			})
			plansYAML := fmt.Sprintf(
				"plans: [{name: pro, monthly_fee: 20, limit: {meter: requests, at: 1, action: downshift, to: %s}}]\n",
				testCase.targetModel,
			)
			assertAmount(t, "pro rata COGS", runScenario(t, workspace, plansYAML).Summary.COGS, testCase.expectedCOGS)
			exactResult := runScenario(t, workspace, plansYAML+"exact: true")
			assertAmount(t, "exact COGS", exactResult.Summary.COGS, testCase.expectedCOGS)

			_, err := workspace.Importer.ImportFiles(
				t.Context(),
				"limit.yaml",
				strings.NewReader(plansYAML),
				app.ImportOptions{},
			)
			if err != nil {
				t.Fatal(err)
			}
			workspace.Now = func() time.Time { return time.Date(2025, time.April, 1, 12, 0, 0, 0, time.UTC) }
			response, err := workspace.Allowances.GetAllowance(t.Context(), "a", url.Values{"model": {"current"}})
			if err != nil {
				t.Fatal(err)
			}
			if response.Model != testCase.expectedModel {
				t.Errorf("allowance model = %q, expected %q", response.Model, testCase.expectedModel)
			}
		})
	}
}

func TestBlockedModelsMatchCanonicalNameOfSwapTarget(t *testing.T) {
	workspace := openWorkspace(t, map[string]string{
		"prices.csv":        "model,input,output\nlarge,3,15\nsmall,1,5\n",
		"plans.yaml":        "plans: [{name: pro, monthly_fee: 20}]",
		"subscriptions.csv": proSubscription,
		"usage.csv":         usageHeader + "2025-04-10,a,large,1000000,0\n",
	})
	result := runScenario(t, workspace, `
swaps: [{from: large, to: openai/gpt-4o}]
plans: [{name: pro, monthly_fee: 20, guards: {blocked_models: [gpt-4o], fallback_model: small}}]`)
	assertAmount(t, "COGS", result.Summary.COGS, "1")
}

func TestCachedReplayIsNotReusedForAnotherPlanCurrency(t *testing.T) {
	workspace := openWorkspace(t, map[string]string{
		"prices.csv":        "model,input,output\nlarge,1,1\n",
		"rates.csv":         "date,from,to,rate\n2025-01-01,EUR,USD,2\n",
		"plans.yaml":        "plans: [{name: pro, monthly_fee: 20}]",
		"subscriptions.csv": proSubscription,
		"usage.csv": usageHeader + "2025-04-10T01:00:00Z,a,large,1000000,0\n" +
			"2025-04-10T02:00:00Z,a,large,1000000,0\n2025-04-10T03:00:00Z,a,large,1000000,0\n",
	})
	const scenarioFormat = "plans: [{name: pro, currency: %s, monthly_fee: 20, guards: {cost_per_day: 1}}]"
	// Each request costs $1, and the quota is $1 or €1 = $2.
	assertAmount(t, "COGS in USD", runScenario(t, workspace, fmt.Sprintf(scenarioFormat, "USD")).Summary.COGS, "1")
	assertAmount(t, "COGS in EUR", runScenario(t, workspace, fmt.Sprintf(scenarioFormat, "EUR")).Summary.COGS, "2")
}

func TestAllowanceKeepsModelWithoutPrice(t *testing.T) {
	workspace := openWorkspace(t, map[string]string{
		"prices.csv":        "model,input,output\nsmall,1,5\n",
		"plans.yaml":        "plans: [{name: pro, limit: {meter: requests, at: 1, action: downshift, to: small}}]",
		"subscriptions.csv": proSubscription,
		"usage.csv":         usageHeader + "2025-04-10,a,small,1,1\n",
	})
	workspace.Now = func() time.Time { return time.Date(2025, time.April, 11, 0, 0, 0, 0, time.UTC) }
	for model, expectedModel := range map[string]string{"unpriced": "unpriced", "": "small"} {
		response, err := workspace.Allowances.GetAllowance(t.Context(), "a", url.Values{"model": {model}})
		if err != nil {
			t.Fatal(err)
		}
		if response.Model != expectedModel {
			t.Errorf("model=%q: allowance model = %q, expected %q", model, response.Model, expectedModel)
		}
	}
}

func TestDefaultPlanChargesNoFeeIfAllRequestsAreBlocked(t *testing.T) {
	workspace := openWorkspace(t, map[string]string{
		"prices.csv": "model,input,output\nlarge,3,15\nsmall,1,5\n",
		"plans.yaml": "plans: [{name: starter, default: true, monthly_fee: 2}]",
		"usage.csv":  usageHeader + "2025-04-01,a,large,1,1\n2025-04-30,b,small,1,1\n",
	})
	result := runScenario(t, workspace,
		"plans: [{name: starter, default: true, monthly_fee: 2, guards: {blocked_models: [large]}}]")
	// Customer a loses its only request, and with it the fee.
	assertAmount(t, "margin change", result.Summary.MarginChange, "-1.999982")
}

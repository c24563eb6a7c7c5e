package simulate_test

import (
	"testing"

	"tokenmargin/internal/money"
)

func TestConversionCountIsSetWhenFreePlansAreUnchanged(t *testing.T) {
	workspace := openWorkspace(t, map[string]string{
		"prices.csv":        "model,input,output\nlarge,3,15\n",
		"plans.yaml":        "plans: [{name: pro, monthly_fee: 20}, {name: free}]",
		"subscriptions.csv": "customer_id,plan,start\na,free,2025-01-10\na,pro,2025-02-15\n",
		"usage.csv":         usageHeader + "2025-01-01,b,large,1,1\n2025-02-01,a,large,1,1\n2025-03-31,a,large,1,1\n",
	})
	if actual := runScenario(t, workspace, "{}").Summary.ConversionCount; actual != 1 {
		t.Errorf("ConversionCount = %d, expected 1", actual)
	}
}

func TestRevenueAndMarginAreUnknownForPlanWithoutTerms(t *testing.T) {
	workspace := openWorkspace(t, map[string]string{
		"prices.csv":        "model,input,output\nlarge,3,15\nsmall,1,5\n",
		"subscriptions.csv": proSubscription,
		"usage.csv":         usageHeader + "2025-04-10,a,large,1000000,0\n",
	})
	for scenarioYAML, expectedChange := range map[string]string{"{}": "0", "swaps: [{from: large, to: small}]": "2"} {
		result := runScenario(t, workspace, scenarioYAML)
		summary := result.Summary
		for name, actual := range map[string]money.Optional{
			"baseline revenue": summary.BaselineRevenue,
			"baseline margin":  summary.BaselineMargin,
			"revenue":          summary.Revenue,
			"margin":           summary.Margin,
			"plan revenue":     summary.Plans[0].Revenue,
			"customer revenue": result.Rows[0].Revenue,
		} {
			if actual.Known {
				t.Errorf("scenario %s: %s = %s, expected unknown", scenarioYAML, name, actual.Amount)
			}
		}
		assertAmount(t, "margin change", summary.MarginChange, expectedChange)
	}
}

package simulate_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func BenchmarkRunScenario(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	var subscriptionsCSV, usageCSV strings.Builder
	subscriptionsCSV.WriteString("customer_id,plan,start\n")
	usageCSV.WriteString(usageHeader)
	for customer := range 3000 {
		plan := []string{"pro", "team"}[customer%2]
		fmt.Fprintf(&subscriptionsCSV, "c%d,%s,2024-12-%02d\n", customer, plan, 1+random.IntN(28))
		for range 30 {
			day := fmt.Sprintf("2025-%02d-%02d", 1+random.IntN(3), 1+random.IntN(28))
			fmt.Fprintf(&usageCSV, "%s,c%d,large,%d,%d\n", day, customer, random.IntN(500_000), random.IntN(50_000))
		}
	}
	workspace := openWorkspace(b, map[string]string{
		"prices.csv":        "model,input,output\nlarge,3,15\nsmall,1,5\n",
		"plans.yaml":        "plans: [{name: pro, monthly_fee: 20}, {name: team, monthly_fee: 50}]",
		"subscriptions.csv": subscriptionsCSV.String(),
		"usage.csv":         usageCSV.String(),
	})
	for _, benchmark := range []struct{ name, scenarioYAML string }{
		{"overage", "plans: [{name: pro, monthly_fee: 25, usage: [{meter: tokens, included: 1000, price: 0.000001}]}]"},
		{"block", "plans: [{name: pro, monthly_fee: 20, limit: {meter: cost, at: 15}}]"},
		{
			"downshift",
			"plans: [{name: pro, monthly_fee: 20, limit: {meter: cost, at: 15, action: downshift, to: small}}]",
		},
		{"swap", "swaps: [{from: large, to: small}]"},
		{"price", "provider_prices: [{change_percent: 10}]"},
	} {
		b.Run(benchmark.name, func(b *testing.B) {
			runScenario(b, workspace, benchmark.scenarioYAML)
			for b.Loop() {
				runScenario(b, workspace, benchmark.scenarioYAML)
			}
		})
	}
}

package optimize_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/optimize"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/app"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/store"
)

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newWorkspaceFixture creates a workspace with 12 customers on one plan and heavy-tailed usage from January to March.
func newWorkspaceFixture(t *testing.T, planYAML string, random *rand.Rand) *app.Workspace {
	subscriptionsCSV := "customer_id,plan,start,seats,discount_percent\n"
	usageCSV := "timestamp,customer_id,model,uncached_input_tokens,output_tokens\n"
	for i := range 12 {
		subscriptionsCSV += fmt.Sprintf(
			"c%d,pro,2024-12-%02d,%d,%d\n",
			i,
			1+random.IntN(31),
			1+random.IntN(3),
			10*random.IntN(2),
		)
		for _, day := range []int{1, 90, 1 + random.IntN(90), 1 + random.IntN(90), 1 + random.IntN(90)} {
			usageCSV += fmt.Sprintf(
				"%s,c%d,large,%d,%d\n",
				calendar.NewDay(2025, time.January, day),
				i,
				(1+i*i)*random.IntN(100_000),
				random.IntN(50_000),
			)
		}
	}
	workspace := mustSucceed(app.Open(t.Context(), t.TempDir(), store.Options{}))
	t.Cleanup(func() { workspace.Close() })
	for fileName, content := range map[string]string{
		"prices.csv":        "model,input,output\nlarge,3,15\nsmall,1,5\n",
		"plans.yaml":        "overhead_percent: 20\nplans: [{name: pro, " + planYAML + "}]",
		"subscriptions.csv": subscriptionsCSV, "usage.csv": usageCSV,
	} {
		results := mustSucceed(
			workspace.Importer.ImportFiles(t.Context(), fileName, strings.NewReader(content), app.ImportOptions{}),
		)
		if importErrors := results[0].Problems; importErrors != nil {
			t.Fatal(importErrors)
		}
	}
	return workspace
}

// The search bills each fee and each usage charge once; the brute-force reference simulates every combination.
func TestOptimizerMatchesBruteForce(t *testing.T) {
	type marginOutcome struct{ marginRate, affectedShare float64 }
	isApproxEqual := func(a, b float64) bool { return math.Abs(a-b) < 1e-9 }
	for seed, testCase := range []struct{ planYAML, downshiftModel string }{
		{"monthly_fee: 20", ""},
		{
			"seat_fee: 9, minimum: 2, usage: [{meter: tokens, included_per_seat: 2000000, price: 2, per: 1000000}]",
			"small",
		},
	} {
		t.Run(testCase.planYAML, func(t *testing.T) {
			t.Parallel()
			workspace := newWorkspaceFixture(t, testCase.planYAML, rand.New(rand.NewPCG(uint64(seed), 0)))
			planFilter := analytics.Filter{Until: calendar.MaxDay, Plan: "pro"}
			january := calendar.NewDay(2025, time.January, 1).GetMonth()
			trainingFilter := planFilter.WithMonths(january, january+1)
			holdoutFilter := planFilter.WithMonths(january+2, january+2)
			runScenario := func(filter analytics.Filter, scenario *simulate.Scenario) marginOutcome {
				summary := mustSucceed(workspace.Simulator.RunScenario(t.Context(), filter, scenario)).Summary
				return marginOutcome{
					float64(summary.MarginRate),
					float64(summary.AffectedCount) / float64(summary.CustomerCount),
				}
			}
			var outcomes []marginOutcome
			gridGoal := optimize.Goal{DownshiftModel: testCase.downshiftModel}
			scenarios := mustSucceed(optimize.ListGridScenarios(t.Context(), workspace.Ledger, planFilter, gridGoal))
			for _, scenario := range scenarios {
				outcomes = append(outcomes, runScenario(trainingFilter, scenario))
			}
			for _, goal := range []marginOutcome{{-1, 0}, {0.3, 0.5}, {0.5, 0.5}, {0.7, 1}, {0.99, 0.25}} {
				optimization := mustSucceed(
					optimize.FindPricing(t.Context(), workspace.Ledger, planFilter, optimize.Goal{
						TargetMarginRate: goal.marginRate,
						MaxAffectedShare: goal.affectedShare,
						DownshiftModel:   testCase.downshiftModel,
					}),
				)
				minAffectedShare := math.Inf(1)
				maxMarginRate := math.Inf(-1)
				for _, candidate := range outcomes {
					if candidate.affectedShare <= goal.affectedShare {
						maxMarginRate = max(maxMarginRate, candidate.marginRate)
						if candidate.marginRate >= goal.marginRate {
							minAffectedShare = min(minAffectedShare, candidate.affectedShare)
						}
					}
				}
				optimizationSummary := optimization.Summary
				isReachable := maxMarginRate >= goal.marginRate
				actual := runScenario(trainingFilter, optimizationSummary.Scenario)
				if optimizationSummary.CandidateCount != len(outcomes) ||
					optimizationSummary.IsGoalReached != isReachable ||
					isReachable && (actual.affectedShare != minAffectedShare || actual.marginRate < goal.marginRate) ||
					!isReachable && !isApproxEqual(actual.marginRate, maxMarginRate) {
					t.Errorf(
						"goal %v: actual %v, reached %t; brute force affects %v and reaches %v",
						goal,
						actual,
						optimizationSummary.IsGoalReached,
						minAffectedShare,
						maxMarginRate,
					)
				}
				for _, candidate := range append(optimization.Rows, optimizationSummary.Candidate) {
					actual := runScenario(trainingFilter, candidate.Scenario)
					holdoutOutcome := runScenario(holdoutFilter, candidate.Scenario)
					if !isApproxEqual(actual.marginRate, float64(candidate.MarginRate)) ||
						!isApproxEqual(actual.affectedShare, float64(candidate.AffectedShare)) ||
						!isApproxEqual(holdoutOutcome.marginRate, float64(candidate.HoldoutMarginRate)) ||
						!isApproxEqual(holdoutOutcome.affectedShare, float64(candidate.HoldoutAffectedShare)) {
						t.Errorf(
							"%s gives %v and then %v as a scenario, but is listed as %+v",
							candidate.Description,
							actual,
							holdoutOutcome,
							candidate,
						)
					}
				}
				for _, candidate := range outcomes {
					if !slices.ContainsFunc(optimization.Rows, func(row optimize.Candidate) bool {
						return float64(row.AffectedShare) <= candidate.affectedShare &&
							float64(row.MarginRate) > candidate.marginRate-1e-9
					}) {
						t.Fatalf("%v beats the frontier", candidate)
					}
				}
			}
		})
	}
}

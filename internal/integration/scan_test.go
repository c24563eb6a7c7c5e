package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/usage"
)

// withScope calls checkScope with the analytics.Scope for a filter query such as "from=2026-04".
func (f *workspaceFixture) withScope(query string, checkScope func(*analytics.Scope)) {
	f.t.Helper()
	f.requireNoError(f.Ledger.ReadSnapshot(f.t.Context(), func(snapshot *ledger.Snapshot) error {
		scope, err := analytics.NewScope(snapshot, f.parseFilter(query))
		if err == nil {
			checkScope(scope)
		}
		return err
	}))
}

func TestRequestScanSumsToLedgerTotals(t *testing.T) {
	forEachDataset(t, *datasetCount, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := dataset.importDataset(openFixture(t, t.TempDir()))
		fixture.requireNoError(
			fixture.ConfigEditor.SetTimeZone(
				t.Context(),
				"",
				pickRandom(random, "UTC", "America/Santiago", "Asia/Kolkata"),
			),
		)
		from := datasetStart.AddDate(0, 0, random.IntN(90))
		for _, query := range []string{
			"",
			"plan=pro",
			"from=" + formatDate(from) + "&to=" + formatDate(from.AddDate(0, 0, 40)),
		} {
			fixture.withScope(query, func(scope *analytics.Scope) {
				var scannedTotals, costTotals ledger.Totals
				fixture.requireNoError(scope.ForEachRequest(t.Context(), 0, func(request *ledger.Request) {
					request.AddToTotals(&scannedTotals)
					costTotals.Cost.Priced = costTotals.Cost.Priced.Add(request.GetCost())
				}))
				expected := scope.ComputeTotals()
				if scannedTotals != expected ||
					costTotals.Cost.Priced != expected.Cost.Priced {
					t.Errorf("%s: the walk has %+v, and the ledger %+v", query, scannedTotals, expected)
				}
			})
		}
	})
}

func TestRequestScanIsTimeOrderedForAnyInputOrder(t *testing.T) {
	const requestCount = 40_000
	// The timestamp and every field are derived from i, so they identify the request.
	formatIndexedRequest := func(i int, outputTokens int64) string {
		timestamp := newDate(2026, 3, 20).Add(time.Duration(i/2) * time.Minute).Format(time.RFC3339)
		extraFields := []string{fmt.Sprintf(`"id":"request-%016d"`, i)}
		if i%3 > 0 {
			extraFields = append(
				extraFields,
				fmt.Sprintf(
					`"conversation_id":"c%d","latency_ms":%d,"task_passed":%t,"variant":"v%d"`,
					i/10,
					i,
					i%2 == 0,
					i%5,
				),
			)
		}
		return formatRequest(
			timestamp,
			fmt.Sprint("customer", i/10%700),
			"dime",
			int64(i+1),
			outputTokens,
			extraFields...)
	}
	for name, permutation := range map[string][]int{
		"in order": nil,
		"shuffled": rand.New(rand.NewPCG(1, 2)).Perm(requestCount),
	} {
		t.Run(name, func(t *testing.T) {
			var usageLog strings.Builder
			for i := range requestCount {
				if permutation != nil {
					i = permutation[i]
				}
				usageLog.WriteString(formatIndexedRequest(i, 1))
			}
			fixture := newFixture(t, "", "", usageLog.String())
			fixture.sendUsage(formatIndexedRequest(20_000, 2) + formatIndexedRequest(requestCount, 1))
			nextIndex := 0
			countsByConversation := map[uint64]int{}
			fixture.withScope("", func(scope *analytics.Scope) {
				fixture.requireNoError(
					scope.ForEachRequest(
						t.Context(),
						1<<usage.ConversationID|1<<usage.LatencyMillis|1<<usage.TaskPassed|1<<usage.Variant,
						func(request *ledger.Request) {
							actual := fmt.Sprint(
								request.GetPromptTokens(),
								request.Account.ID,
								request.LatencyMillis,
								request.TaskPassed,
								request.Kind.Variant,
								request.ConversationHash != 0,
							)
							expected := fmt.Sprint(
								nextIndex+1,
								fmt.Sprint("customer", nextIndex/10%700),
								-1,
								-1,
								"",
								false,
							)
							if nextIndex%3 > 0 {
								expected = fmt.Sprint(
									nextIndex+1,
									fmt.Sprint("customer", nextIndex/10%700),
									nextIndex,
									1-nextIndex%2,
									fmt.Sprint("v", nextIndex%5),
									true,
								)
								countsByConversation[request.ConversationHash]++
							}
							if actual != expected && !t.Failed() {
								t.Errorf("request %d is %s, expected %s", nextIndex, actual, expected)
							}
							nextIndex++
						},
					),
				)
			})
			if nextIndex != requestCount+1 || len(countsByConversation) != requestCount/10+1 {
				t.Errorf(
					"%d requests in %d conversations, expected %d in %d",
					nextIndex,
					len(countsByConversation),
					requestCount+1,
					requestCount/10+1,
				)
			}
		})
	}
}

func TestCachedAnalysisRecomputesOnlyWhenItsRangeChanges(t *testing.T) {
	fixture := newFixture(
		t,
		"",
		"",
		formatRequestWithCost("2026-03-01", "a", 1),
		formatRequestWithCost("2026-04-30", "a", 1),
	)
	runCount := 0
	runAnalysis := func() int {
		fixture.withScope("to=2026-03", func(scope *analytics.Scope) {
			_, err := analytics.ComputeCached(t.Context(), scope, "count", 0, func() (int, error) {
				runCount++
				return runCount, nil
			})
			fixture.requireNoError(err)
		})
		return runCount
	}
	initialRunCount := runAnalysis()
	fixture.sendUsage(formatRequestWithCost("2026-04-29", "b", 1))
	countAfterOutOfRangeWrite := runAnalysis()
	fixture.sendUsage(formatRequestWithCost("2026-03-15", "b", 1))
	countAfterInRangeWrite := runAnalysis()
	if initialRunCount != 1 || countAfterOutOfRangeWrite != 1 ||
		countAfterInRangeWrite != 2 {
		t.Errorf(
			"it had run %d, %d and %d times, expected 1, 1 and 2",
			initialRunCount,
			countAfterOutOfRangeWrite,
			countAfterInRangeWrite,
		)
	}
}

func TestIncrementalAnalysesMatchAfterRestart(t *testing.T) {
	formatTaskStep := func(day, task string, dollars int64, extraFields ...string) string {
		return formatRequestWithCost(
			day,
			"acme",
			dollars,
			append(
				extraFields,
				`"task_id":"`+task+`"`,
				`"conversation_id":"`+task+`"`,
				`"latency_ms":100`,
				`"ttft_ms":10`,
			)...)
	}
	fixture := newFixture(
		t,
		"",
		"",
		formatTaskStep("2026-03-01", "quiet", 1),
		formatTaskStep("2026-03-25", "running", 2, `"review_minutes":3`),
		formatTaskStep("2026-03-30", "last", 4, `"task_passed":true`),
	)
	formatReports := func() (text string) {
		for _, name := range []string{
			"tasks",
			"latency",
			"tiers",
			"drivers",
			"conversations",
			"conversations?by=turn&compact_at=2000",
			"self-host?by=hour",
		} {
			text += fixture.runReport(name).getText() + "\n"
		}
		return text
	}
	formatReports()
	for _, testCase := range []struct{ request, expected string }{
		{
			formatTaskStep("2026-03-30", "running", 8, `"task_passed":true`, `"status":"cancelled"`),
			"tasks=3 passed=2 cost=15 cost_per_passed_task=7 review_minutes=3",
		},
		{formatTaskStep("2026-03-30", "running", 16, `"attempt":"retry"`), "tasks=3 passed=2 cost=31 retry_rate=1/3"},
		{formatTaskStep("2026-03-30", "quiet", 32, `"task_passed":true`), "tasks=3 passed=3 cost_per_passed_task=21"},
		{formatTaskStep("2026-03-10", "late", 64), "tasks=4 cost=127"},
	} {
		fixture.sendUsage(testCase.request)
		fixture.runReport("tasks").getSummary().assertFields(testCase.expected)
		liveReports := formatReports()
		fixture.reopenWorkspace()
		if formatReports() != liveReports {
			t.Errorf(
				"after %s the reports are\n%s\nand after a restart\n%s",
				testCase.request,
				liveReports,
				formatReports(),
			)
		}
	}
}

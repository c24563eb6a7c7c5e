package integration

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"strings"
	"testing"
)

var driverFactors = []string{"requests", "steps", "retries", "context", "output", "cache", "model"}

// usageProfile describes the requests of one customer.
type usageProfile struct {
	taskCount, stepCount, retryCount           int
	inputTokens, cacheReadTokens, outputTokens int64
	model                                      string
}

// formatRequests returns taskCount tasks of stepCount steps each, with retryCount retries per step.
func (p usageProfile) formatRequests(customer string) (lines string) {
	for task := range p.taskCount {
		for n := range p.stepCount * (1 + p.retryCount) {
			extraFields := []string{
				fmt.Sprintf(`"feature":%q,"task_id":"t%d","cache_read_tokens":%d`, customer, task, p.cacheReadTokens),
			}
			if n >= p.stepCount {
				extraFields = append(extraFields, `"attempt":"retry"`)
			}
			lines += formatRequest("2025-04-10", customer, p.model, p.inputTokens, p.outputTokens, extraFields...)
		}
	}
	return lines
}

func TestSingleChangeAffectsSingleDriver(t *testing.T) {
	t.Parallel()
	// A baseline request costs $0.0033 for input and $0.0075 for output. Multiples are relative to the mean of the two
	// customers.
	baselineProfile := usageProfile{
		taskCount:       2,
		stepCount:       2,
		retryCount:      1,
		inputTokens:     1000,
		cacheReadTokens: 1000,
		outputTokens:    500,
		model:           "acme-large",
	}
	for factor, testCase := range map[string]struct {
		applyChange func(*usageProfile)
		multiple    string
	}{
		"requests": {func(profile *usageProfile) { profile.taskCount = 6 }, "3/2"},
		"steps":    {func(profile *usageProfile) { profile.stepCount = 8 }, "8/5"},
		"retries":  {func(profile *usageProfile) { profile.retryCount = 2 }, "6/5"},
		"context": {func(profile *usageProfile) {
			profile.inputTokens = 3000
			profile.cacheReadTokens = 3000
		}, "174/141"},
		"output": {func(profile *usageProfile) { profile.outputTokens = 1500 }, "258/183"},
		"cache": {func(profile *usageProfile) {
			profile.inputTokens = 2000
			profile.cacheReadTokens = 0
		}, "1350/1215"},
		"model": {func(profile *usageProfile) { profile.model = "acme-huge" }, "10/6"},
	} {
		t.Run(factor, func(t *testing.T) {
			modifiedProfile := baselineProfile
			testCase.applyChange(&modifiedProfile)
			fixture := newFixture(
				t,
				"plans: [{name: basic}, {name: pro}]",
				"",
				baselineProfile.formatRequests("a"),
				modifiedProfile.formatRequests("b"),
			)
			fixture.importFile("huge.csv", "model,input,output,cache_read\nacme-huge,15,75,1.5\n")
			assertMultiples := func(row jsonResult) {
				row.assertFields("cost_multiple=" + testCase.multiple)
				for _, otherFactor := range driverFactors {
					if otherFactor == factor {
						row.assertFields(otherFactor + "_multiple=" + testCase.multiple)
					} else {
						row.assertFields(otherFactor + "_multiple=1/1")
					}
				}
			}
			assertMultiples(fixture.runReport("drivers?by=feature").findRow("key", "b"))
			assertMultiples(fixture.runReport("drivers?customer=b").findRow("key", "b"))
			fixture.runReport("customer?customer=b").getSummary().assertFields("cost_multiple=" + testCase.multiple)
			fixture.importFile("subscriptions.csv", "customer_id,plan,start\na,basic,2025-04-01\nb,pro,2025-04-01\n")
			assertMultiples(fixture.runReport("drivers?by=plan&plan=pro").findRow("key", "pro"))
			fixture.runReport("drivers?by=customer").
				findRow("key", "b").
				assertFields("plan=pro cost_multiple=1/1 main_driver=")
		})
	}
}

func TestDriversWithoutLoggedFieldsAreUnknown(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatRequestWithCost("2025-04-10", "a", 1),
		strings.Repeat(formatRequestWithCost("2025-04-10", "b", 1), 3),
		formatRequestWithCost("2025-04-10", "", 9),
		formatRequest("2025-04-11", "", "unheard-of", 1, 1, `"feature":"new"`),
	)
	result := fixture.runReport("drivers?by=customer")
	result.findRow("key", "b").
		assertFields("cost_multiple=1.5 requests_multiple=1.5 steps_multiple=null retries_multiple=null cache_multiple=null main_driver=Requests")
	result.findRow("key", "(unattributed)").assertFields("cost=9 cost_multiple=null requests_multiple=null")
	result.getSummary().
		assertFields("reasoning_cost=null reasoning_token_share=null median_multiple=0.5 explained.key=b explained.drivers.1.needs=task_id explained.drivers.2.needs=attempt")
	result.assertNotice("no_task_id", true)
	fixture.runReport("drivers").findRow("key", "new").assertFields("cost_multiple=null model_multiple=null")

	fixture.sendUsage(strings.Repeat(formatRequestWithCost("2025-04-10", "c", 1, `"task_id":"t"`), 2))
	result = fixture.runReport("drivers?by=customer")
	result.findRow("key", "b").assertFields("requests_multiple=1.5 steps_multiple=null")
	// Five user requests produce six model calls.
	result.findRow("key", "c").assertFields("requests_multiple=3/5 steps_multiple=5/3 retries_multiple=null")
	result.assertNotice("no_task_id", false)
}

func TestUnpricedRequestsDoNotAffectDrivers(t *testing.T) {
	t.Parallel()
	// Calls of $6 and $1 average $3.50, and differ only in their prompts.
	fixture := newFixture(
		t,
		"plans: [{name: basic, default: true}, {name: pro}]",
		"",
		formatRequestWithCost("2025-04-10", "long", 6, `"feature":"long","task_id":"t"`),
		formatRequestWithCost("2025-04-10", "short", 1, `"feature":"short","task_id":"t"`),
	)
	formatUnpricedRequests := func(customer string) string {
		extraFields := fmt.Sprintf(`"feature":%q,"task_id":"t"`, customer)
		return formatRequest("2025-04-10", customer, "mystery", 8000, 0, extraFields) + formatRequest(
			"2025-04-10",
			customer,
			"mystery",
			9000,
			0,
			extraFields,
		) +
			formatRequest("2025-04-10", customer, "mystery", 8000, 0, extraFields, `"attempt":"retry"`)
	}
	fixture.sendUsage(formatUnpricedRequests("embed") + formatUnpricedRequests("long"))
	const expectedLongFields = "requests=4 cost=6 cost_multiple=12/7 context_multiple=12/7 requests_multiple=1/1 steps_multiple=1/1 retries_multiple=1/1 model_multiple=1/1 main_driver=Context"
	for _, groupBy := range []string{"feature", "customer"} {
		result := fixture.runReport("drivers?by=" + groupBy)
		result.findRow("key", "long").assertFields(expectedLongFields)
		result.findRow("key", "short").assertFields("cost_multiple=2/7 model_multiple=1/1")
		result.findRow("key", "embed").
			assertFields("requests=3 cost=null cost_multiple=null model_multiple=null steps_multiple=2/1 retries_multiple=3/2")
		result.assertRowsSumToSummary("requests", "cost")
	}
	fixture.runReport("customer?customer=long").getSummary().assertFields("cost_multiple=12/7")
	fixture.importFile(
		"subscriptions.csv",
		"customer_id,plan,start\nlong,pro,2025-04-01\nshort,basic,2025-04-01\nembed,basic,2025-04-01\n",
	)
	result := fixture.runReport("drivers?by=plan")
	result.findRow("key", "pro").assertFields(expectedLongFields)
	result.findRow("key", "basic").
		assertFields("requests=4 cost=1 cost_multiple=2/7 requests_multiple=1/1 model_multiple=1/1")
}

func TestDriversComputeTokenAndCostShares(t *testing.T) {
	t.Parallel()
	fixture := newFixture(
		t,
		"",
		"",
		formatRequest("2025-04-10", "a", "acme-large", 1000, 500, `"reasoning_tokens":200,"cache_read_tokens":500`),
	)
	fixture.runReport("drivers").
		getSummary().
		assertFields("input_token_share=0.75 output_token_share=0.25 reasoning_token_share=0.1 " +
			"input_cost=0.00315 output_cost=0.0075 reasoning_cost=0.003 input_cost_share=315/1065 reasoning_cost_share=300/1065")
	fixture.sendUsage(
		formatRequest("2025-04-11", "a", "acme-large", 1000, 500, `"billed_cost":0.021`) + formatRequest(
			"2025-04-11",
			"a",
			"unheard-of",
			1,
			1,
			`"billed_cost":2`,
		),
	)
	result := fixture.runReport("drivers")
	result.getSummary().
		assertFields("input_cost=0.00915 output_cost=0.0225 undivided_cost=2 cost=2.03165 input_cost_share=915/3165")
	result.assertNotice("undivided_cost", true)
}

func assertFactorProduct(t *testing.T, costMultiple jsonResult, factors []jsonResult) {
	t.Helper()
	product := big.NewRat(1, 1)
	for _, factor := range factors {
		if factor.value != nil {
			product.Mul(product, factor.getNumber())
		}
	}
	if costMultiple.value != nil {
		actual, _ := product.Float64()
		expected, _ := costMultiple.getNumber().Float64()
		if math.Abs(actual-expected) > 1e-11*expected {
			t.Errorf("%s is %v, and its factors multiply to %v", costMultiple.location, expected, actual)
		}
	}
}

func TestDriverFactorsMultiplyToCostMultiple(t *testing.T) {
	forEachDataset(t, *datasetCount, func(t *testing.T, dataset *datasetFixture, random *rand.Rand) {
		fixture := dataset.importDataset(openFixture(t, t.TempDir()))
		customers := fixture.runReport("customers").getList("rows")
		var usageLog string
		for range 60 {
			usageLog += formatRequest(
				formatDate(datasetStart.AddDate(0, 0, random.IntN(60))),
				pickRandom(random, customers...).getPath("customer_id").getText(),
				"dime",
				random.Int64N(900),
				random.Int64N(90),
				fmt.Sprintf(
					`"task_id":%q,"attempt":%q,"feature":%q`,
					pickRandom(random, "", "x", "y"),
					pickRandom(random, "first", "first", "retry", "escalation"),
					pickRandom(random, "", "chat", "agent"),
				),
			)
		}
		fixture.sendUsage(usageLog)
		for _, query := range []string{
			"by=feature",
			"by=plan",
			"by=customer",
			"by=customer&plan=pro",
			"by=feature&to=" + formatDate(datasetStart)[:7],
		} {
			actual := fixture.runReport("drivers?" + query)
			actual.assertRowsSumToSummary("cost", "requests")
			for _, row := range actual.getList("rows") {
				var factors []jsonResult
				for _, name := range driverFactors {
					factors = append(factors, row.getPath(name+"_multiple"))
				}
				assertFactorProduct(t, row.getPath("cost_multiple"), factors)
			}
		}
		id := pickRandom(random, customers...).getPath("customer_id").getText()
		customerSummary := fixture.runReport("customer?customer=" + id).getSummary()
		var factors []jsonResult
		for _, driver := range customerSummary.getList("drivers") {
			factors = append(factors, driver.getPath("multiple"))
		}
		assertFactorProduct(t, customerSummary.getPath("cost_multiple"), factors)
		if customerSummary.getPath("cost_multiple").value != nil {
			fixture.runReport("drivers?customer=" + id).
				getPath("summary.explained.cost_multiple").
				assertNear(customerSummary.getPath("cost_multiple").getNumber())
		}
	})
}

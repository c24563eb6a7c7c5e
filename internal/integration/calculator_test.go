package integration

import "testing"

const calculatorBaseURL = "calculator?system_tokens=500&message_tokens=100&answer_tokens=300&input_rate=3&output_rate=15&"

func TestCalculatorExamples(t *testing.T) {
	fixture := openFixture(t, t.TempDir())
	result := fixture.runReport(
		calculatorBaseURL + "turns=10&conversations=30&heavy_conversations=300&price=20&overhead=0.2&users=100",
	)
	result.getSummary().
		assertFields("prompt_tokens=24000 output_tokens=3000 resent_tokens=18000 resent_share=0.75 cost_per_conversation=0.117 cost_per_request=0.0117")
	result.getSummary().assertFields("revenue=2000 cogs=421.2 margin=1578.8")
	result.getSummary().
		getPath("break_even_conversations").
		assertWithin(divideRat(newRat(20), mustParseRat("0.1404")), mustParseRat("1e-10"))
	result.findRow("user", "average").assertFields("cost=3.51 cogs=4.212 margin_rate=0.7894")
	result.findRow("user", "heavy").assertFields("cogs=42.12 margin=-22.12")

	fixture.runReport(calculatorBaseURL + "turns=20").getSummary().assertFields("cost_per_conversation=0.354")
	fixture.runReport(calculatorBaseURL + "overhead=0,5%25&price=$19,99&users=2,000").
		getSummary().
		assertFields("cost_per_user=3.52755 revenue=39980")
	fixture.runReport(calculatorBaseURL + "retries=1.3&overhead=20%25").
		getSummary().
		assertFields("cost_per_user=5.4756")
	fixture.runReport(calculatorBaseURL+"retry_rate=0.2&overhead=0").
		findRow("user", "average").
		assertFields("cost_of_retries=0.8775 cogs=4.3875")
	fixture.runReport(calculatorBaseURL+"by=turn").
		findRow("turn", "10").
		assertFields("prompt_tokens=4200 resent_tokens=3600 cost=0.0171 cost_so_far=0.117")
	fixture.runReport("calculator?system_tokens=0&message_tokens=1000&answer_tokens=500&turns=1&price=0").
		getSummary().
		assertFields("cost_per_request=0.0105 margin_rate=null")
}

func TestCalculatorCache(t *testing.T) {
	fixture := newFixture(t, "", "")
	const longPromptURL = "calculator?model=acme-large&system_tokens=10000&message_tokens=200&answer_tokens=500&"
	// 10,000 tokens are read at $0.30 or written at $3.75 per million. The message and the output cost $0.0081.
	fixture.runReport(longPromptURL + "turns=1&cache=system&cache_hits=1").
		getSummary().
		assertFields("cost_per_request=0.0111 net_savings=0.027")
	fixture.runReport(longPromptURL + "turns=1&cache=system&cache_hits=0").
		getSummary().
		assertFields("cost_per_request=0.0456 net_savings=-0.0075")
	fixture.runReport(longPromptURL + "turns=1&cache=system&cache_hits=99%25").
		getSummary().
		assertFields("cost_per_request=0.011445")
	// The two turns read 10,000 and 10,200 tokens and write 200 and 700.
	fixture.runReport(longPromptURL + "turns=2&cache=history&cache_hits=1").
		getSummary().
		assertFields("cost_per_conversation=0.024435")

	shortPromptReport := fixture.runReport("calculator?cache=system")
	shortPromptReport.getSummary().assertFields("cost_per_conversation=0.117 net_savings=0")
	shortPromptReport.assertNotice("below_minimum", true)
	// Prompts of 600 and 1,000 tokens are below the cache minimum. Turn 3 writes 1,400 tokens; turn 4 reads them and
	// writes 400.
	fixture.runReport("calculator?cache=history&cache_hits=1&turns=4").
		getSummary().
		assertFields("cost_per_conversation=0.02997")
	fixture.runReport(calculatorBaseURL+"cache=history").assertNotice("assumed_rates", true)
}

func TestCalculatorAppliesModelCacheMinimum(t *testing.T) {
	fixture := openFixture(t, t.TempDir())
	// The cache minimum of Haiku 4.5 is 4,096 tokens. Ten turns have 39,000 input tokens at $1 per million and 3,000
	// output tokens at $5.
	const haikuURL = "calculator?model=claude-haiku-4-5&cache=system&cache_hits=1&system_tokens="
	shortPromptReport := fixture.runReport(haikuURL + "2000")
	shortPromptReport.getSummary().assertFields("net_savings=0 cost_per_conversation=0.054 cost_per_user=1.944")
	shortPromptReport.assertNotice("below_minimum", true)
	// Each of the ten reads saves $0.90 per million tokens.
	fixture.runReport(haikuURL + "4096").getSummary().assertFields("net_savings=0.036864")
	fixture.runReport(haikuURL + "2000&cache_minimum=1,024").getSummary().assertFields("net_savings=0.018")
	fixture.runReport(haikuURL + "500&cache_minimum=0").getSummary().assertFields("net_savings=0.0045")
}

func TestCalculatorPricesLongPrompts(t *testing.T) {
	fixture := openFixture(t, t.TempDir())
	fixture.importFile("prices.csv", "model,above_prompt_tokens,input,output\nbanded,,1,1\nbanded,200000,2,2\n")
	result := fixture.runReport("calculator?model=banded&system_tokens=0&message_tokens=150k&answer_tokens=0&turns=2")
	result.getSummary().assertFields("cost_per_conversation=0.75")
	result.assertNotice("long_prompts", true)
}

func TestCalculatorRejectsInvalidParameters(t *testing.T) {
	fixture := openFixture(t, t.TempDir())
	for query, expectedMessage := range map[string]string{
		"turns=0":                            "turns is 0",
		"turns=2.5":                          "turns",
		"price=twenty":                       "price",
		"overhead=20":                        "0.2 or 20%",
		"retries=1.3&retry_rate=0.1":         "give one of them",
		"retry_rate=1":                       "retry_rate is 1",
		"cache=all":                          "none, system or history",
		"model=no-such-thing":                "no price for the model",
		"model=gpt-5&input_rate=1":           "leave one out",
		"input_rate=1":                       "both input_rate and output_rate",
		"turns=1000&answer_tokens=1M":        "past any model's context",
		"message_tokens=9000000000000000000": "message_tokens",
		"input_rate=100k&output_rate=100k&conversations=1M&users=9000M": "too large",
	} {
		assertReportRejected(fixture, "calculator", query, expectedMessage)
	}
}

package ingest_test

import (
	"testing"

	"tokenmargin/ingest"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// Each case reproduces a bug that users have reported in other cost trackers.
func TestCostCalculationEdgeCases(t *testing.T) {
	const header = "model,input,output,cache_read,cache_write,cache_write_long,above_prompt_tokens,service_tier,web_search\n"
	for _, testCase := range []struct{ name, prices, input, expectedCost string }{
		{name: "writes come out of an inclusive total too", prices: "x,3,0,,3.75",
			input:        `{"model":"x","usage":{"prompt_tokens":1000,"prompt_tokens_details":{"cache_write_tokens":900}}}`,
			expectedCost: "0.003675"},
		{name: "a user's price has its cache rate", prices: "x,2.50,15,0.25",
			input:        `{"model":"x","usage":{"prompt_tokens":6074,"completion_tokens":285,"prompt_tokens_details":{"cached_tokens":3456}}}`,
			expectedCost: "0.011684"},
		{name: "long-lived writes have the long rate", prices: "x,5,0,,6.25,10",
			input:        `{"model":"x","usage":{"input_tokens":0,"cache_creation_input_tokens":1000000,"cache_creation":{"ephemeral_5m_input_tokens":600000,"ephemeral_1h_input_tokens":400000}}}`,
			expectedCost: "7.75"},
		{
			name:         "a long prompt is repriced whole",
			prices:       "x,5,0\nx,10,0,,,,272000",
			input:        `{"model":"x","usage":{"prompt_tokens":300000}}`,
			expectedCost: "3",
		},
		{
			name:         "a sum of requests is no long prompt",
			prices:       "x,5,0\nx,10,0,,,,272000",
			input:        `{"model":"x","requests":100,"prompt_tokens":300000}`,
			expectedCost: "1.5",
		},
		{name: "cache reads follow the band", prices: "x,0,0,0.30\nx,0,0,0.60,,,200000",
			input:        `{"model":"x","usage":{"prompt_tokens":250000,"prompt_tokens_details":{"cached_tokens":240000}}}`,
			expectedCost: "0.144"},
		{
			name:         "Gemini's thinking is priced",
			prices:       "x,0,2.50",
			input:        `{"modelVersion":"x","usageMetadata":{"candidatesTokenCount":100,"thoughtsTokenCount":900}}`,
			expectedCost: "0.0025",
		},
		{name: "OpenAI's reasoning is priced once", prices: "x,30,180",
			input:        `{"model":"x","usage":{"input_tokens":14746,"input_tokens_details":{"cached_tokens":0},"output_tokens":1944,"output_tokens_details":{"reasoning_tokens":1360},"total_tokens":16690}}`,
			expectedCost: "0.7923"},
		{name: "the tier served is priced", prices: "x,1,0\nx,2,0,,,,,priority",
			input:        `{"model":"x","requested_tier":"priority","service_tier":"default","usage":{"prompt_tokens":1000}}`,
			expectedCost: "0.001"},
		// 8 × $3 + 13 × $15 per million tokens = $0.000219, before the 10% regional surcharge.
		{name: "a region has its uplift", prices: "x,0,0",
			input:        `{"model":"claude-sonnet-4-6","type":"message","usage":{"input_tokens":8,"output_tokens":13,"inference_geo":"us"}}`,
			expectedCost: "0.0002409"},
		{name: "a search has its fee", prices: "x,2.9,0,,,,,,35",
			input:        `{"model":"x","type":"message","usage":{"input_tokens":1000,"server_tool_use":{"web_search_requests":1}}}`,
			expectedCost: "0.0379"},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			overrides, err := readAsKind(
				t,
				ingest.KindPrices,
				header+testCase.prices,
				ingest.Options{},
				(*ingest.Input).ReadPrices,
			)
			if err != nil {
				t.Fatal(err)
			}
			actual := computeCost(
				t,
				catalog.New(overrides),
				importText(t, testCase.input, defaultTimestampOptions).requireAccepted(t)...)
			if actual != money.MustParse(testCase.expectedCost) {
				t.Errorf("actual %s, expected %s", actual, testCase.expectedCost)
			}
		})
	}
}

func TestStreamDeduplicationKeepsHighestTokenCount(t *testing.T) {
	formatLine := func(outputTokens string) string {
		return `{"isSidechain":false,"type":"assistant","message":{"id":"msg_0123456789abcdef","type":"message","model":"m","usage":{"input_tokens":1,"output_tokens":` + outputTokens + "}}}\n"
	}
	for _, input := range []string{
		formatLine("9") + formatLine("9") + formatLine("159"),
		formatLine("159") + formatLine("9") + formatLine("9"),
	} {
		totals := sumCounts(deduplicateRecords(importText(t, input, defaultTimestampOptions).requireAccepted(t)))
		if totals[usage.Requests] != 1 ||
			totals[usage.OutputTokens] != 159 {
			t.Errorf("actual %v", totals)
		}
	}
}

func TestNullIDsAreTreatedAsAbsent(t *testing.T) {
	records := importText(
		t,
		"id,model,input_tokens\nNone,m,1\nNone,m,1\nnull,m,1\n",
		defaultTimestampOptions,
	).requireAccepted(t)
	assertRecords(
		t,
		deduplicateRecords(records),
		expandExpectedLines("in=1 @ model=m\nin=1 @ model=m\nin=1 @ model=m")...)
}

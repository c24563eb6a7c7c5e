package ingest_test

import (
	"strings"
	"testing"

	"tokenmargin/ingest"
)

// defaultTimestampField is Unix time 1793700000, the timestamp assigned to records that have none.
const defaultTimestampField = "at=2026-11-03T10:00:00Z"

var defaultTimestampOptions = ingest.Options{DefaultByField: flagValues{"timestamp": "2026-11-03T10:00:00Z"}}

var formatCases = []struct{ name, input, expected string }{
	{
		"anthropic: the lifetimes split the writes",
		`{"id":"msg_1","type":"message","model":"m","customer_id":"acme","usage":{"input_tokens":40,"cache_read_input_tokens":9000,"cache_creation_input_tokens":700,
		"cache_creation":{"ephemeral_5m_input_tokens":500,"ephemeral_1h_input_tokens":200},"output_tokens":310,"output_tokens_details":{"thinking_tokens":10},
		"server_tool_use":{"web_search_requests":2},"service_tier":"standard","speed":"fast","inference_geo":"US"}}`,
		"in=40 read=9000 write=500 long=200 out=310 reasoning=10 web_searches=2 @ id=msg_1 customer_id=acme model=m service_tier=fast region=us source=anthropic",
	},
	{
		"anthropic: iterations are parts with their own models",
		`{"id":"msg_1","model":"m","usage":{"input_tokens":30,"output_tokens":12,"iterations":[{"type":"compaction","input_tokens":1000,"output_tokens":100},
		{"type":"message","input_tokens":10,"output_tokens":2},{"type":"advisor_message","model":"big","input_tokens":50,"output_tokens":5},{"type":"message","model":null,"input_tokens":20,"output_tokens":10}]}}`,
		`in=20 out=10 @ other_parts=1167 id=msg_1 model=m source=anthropic
		in=1000 out=100 @ response_part=1 id=msg_1 model=m source=anthropic
		in=10 out=2 @ response_part=2 id=msg_1 model=m source=anthropic
		in=50 out=5 @ response_part=3 id=msg_1 model=big source=anthropic`,
	},
	{
		"anthropic: a stream's running totals overwrite",
		"event: message_start\n" + `data: {"type":"message_start","message":{"id":"msg_1","type":"message","model":"m","usage":{"input_tokens":9,"cache_read_input_tokens":1,"output_tokens":1,"service_tier":"priority"}}}

data: {"type":"content_block_delta","delta":{"text":"hi"}}
data: {"type":"message_delta","delta":{},"usage":{"input_tokens":9,"cache_read_input_tokens":1,"cache_creation_input_tokens":null,"output_tokens":159}}
data: {"type":"message_stop"}
data: {"type":"message_start","message":{"id":"msg_2","type":"message","model":"m","usage":{"input_tokens":5,"output_tokens":1}}}
data: {"type":"message_delta","delta":{},"usage":{"output_tokens":7}}
`,
		`in=9 read=1 out=159 @ id=msg_1 model=m service_tier=priority source=anthropic
		in=5 out=7 @ id=msg_2 model=m source=anthropic`,
	},
	{
		"anthropic: only succeeded batch items are billed",
		`{"custom_id":"a","result":{"type":"succeeded","message":{"id":"msg_1","type":"message","model":"m","usage":{"input_tokens":4,"output_tokens":2}}}}
{"custom_id":"b","result":{"type":"expired"}}`,
		"in=4 out=2 @ id=msg_1 model=m service_tier=batch source=anthropic",
	},
	{
		"chat: cached tokens are inside the prompt",
		`{"id":"c1","created":1793700060,"model":"m","service_tier":"default","requested_tier":"priority","usage":{"prompt_tokens":17903,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":17817}}}`,
		"in=86 read=17817 out=5 at=2026-11-03T10:01:00Z id=c1 model=m source=openai requested_tier=priority",
	},
	{
		"chat: audio that the uncached tokens cannot hold was cached",
		`{"model":"m","usage":{"prompt_tokens":100,"completion_tokens":9,"prompt_tokens_details":{"cached_tokens":60,"audio_tokens":70},"completion_tokens_details":{"audio_tokens":4}}}`,
		"in=40 read=60 out=9 input_audio=40 cache_read_audio=30 output_audio=4 @ model=m source=openai",
	},
	{"chat: only a stream's last chunk counts",
		`data: {"id":"c1","object":"chat.completion.chunk","model":"m","choices":[{"delta":{}}],"usage":null}
data: {"id":"c1","object":"chat.completion.chunk","model":"m","choices":[],"usage":{"prompt_tokens":3,"completion_tokens":4}}
data: [DONE]`, "in=3 out=4 @ id=c1 model=m source=openai"},
	{
		"deepseek: its own cache fields",
		`{"model":"m","usage":{"prompt_tokens":1000,"prompt_cache_hit_tokens":800,"prompt_cache_miss_tokens":200,"completion_tokens":1}}`,
		"in=200 read=800 out=1 @ model=m source=openai",
	},
	{
		"xai: the total shows reasoning outside the completion",
		`{"model":"m","usage":{"prompt_tokens":10,"completion_tokens":20,"total_tokens":130,"completion_tokens_details":{"reasoning_tokens":100}}}`,
		"in=10 out=120 reasoning=100 @ model=m source=openai",
	},
	{
		"gemini's copy of chat: thinking is in the total alone",
		`{"model":"gemini-x","usage":{"prompt_tokens":10,"completion_tokens":20,"total_tokens":130}}`,
		"in=10 out=120 reasoning=100 @ model=gemini-x source=openai",
	},
	{
		"embeddings",
		`{"object":"list","data":[{"embedding":[0.1]}],"model":"m","usage":{"prompt_tokens":8,"total_tokens":8}}`,
		"in=8 @ model=m source=openai",
	},
	{
		"responses: Anthropic's names with the opposite meaning",
		`{"type":"response.created","response":{"id":"r1","object":"response","model":"m","usage":null}}
{"type":"response.completed","response":{"id":"r1","object":"response","created_at":1793700000,"model":"m","service_tier":"flex","safety_identifier":"u","metadata":{"customer_id":"acme"},` +
			`"output":[{"type":"web_search_call","action":{"type":"search"}},{"type":"web_search_call","action":{"type":"open_page"}},{"type":"file_search_call"}],` +
			`"usage":{"input_tokens":5000,"input_tokens_details":{"cached_tokens":3000,"cache_write_tokens":1500,"cache_write_tokens_details":{"ttl_12h_tokens":400}},"output_tokens":420}}}`,
		"in=500 read=3000 write=1100 long=400 out=420 web_searches=1 file_searches=1 @ id=r1 customer_id=acme user_id=u model=m service_tier=flex source=openai",
	},
	{
		"openai batch: the wrapper shows the discount",
		`{"id":"b1","custom_id":"j","response":{"status_code":200,"body":{"id":"c3","model":"m","service_tier":"default","usage":{"prompt_tokens":900,"completion_tokens":80}}},"error":null}
{"id":"b2","custom_id":"k","response":null,"error":{"code":"batch_expired"}}`,
		"in=900 out=80 @ id=c3 model=m service_tier=batch source=openai",
	},
	{
		"gemini: thoughts and tool use are extra",
		`{"responseId":"g4","modelVersion":"gemini-2.5-pro","candidates":[{"groundingMetadata":{"webSearchQueries":["a","b"]}}],"usageMetadata":{"promptTokenCount":6000,"toolUsePromptTokenCount":10,
		"cachedContentTokenCount":4000,"candidatesTokenCount":150,"thoughtsTokenCount":850,"trafficType":"ON_DEMAND_PRIORITY",
		"promptTokensDetails":[{"modality":"AUDIO","tokenCount":500}],"cacheTokensDetails":[{"modality":"AUDIO","tokenCount":300}]}}`,
		"in=2010 read=4000 out=1000 reasoning=850 input_audio=200 cache_read_audio=300 web_searches=1 @ id=g4 model=gemini-2.5-pro service_tier=priority source=gemini",
	},
	{
		"gemini: as its Python SDK dumps it",
		`{"model_version":"m","usage_metadata":{"prompt_token_count":7,"candidates_token_count":3,"thoughts_token_count":null}}`,
		"in=7 out=3 @ model=m source=gemini",
	},
	{
		"gemini batch",
		`{"key":"a","response":{"modelVersion":"m","usageMetadata":{"promptTokenCount":7}}}`,
		"in=7 @ model=m service_tier=batch source=gemini",
	},
	{
		"gemini interactions",
		`{"id":"i1","agent":"m","usage":{"total_input_tokens":100,"total_cached_tokens":40,"total_output_tokens":5,"total_thought_tokens":6,"grounding_tool_count":[{"type":"google_search","count":3}]}}`,
		"in=60 read=40 out=11 reasoning=6 web_searches=3 @ id=i1 model=m source=gemini",
	},
	{
		"converse",
		`{"modelId":"m","serviceTier":{"type":"flex"},"metrics":{"latencyMs":12},"usage":{"inputTokens":60,"outputTokens":9,"cacheReadInputTokens":20,"cacheWriteInputTokens":30,"cacheDetails":[{"ttl":"1h","inputTokens":10}]}}`,
		"in=60 read=20 write=20 long=10 out=9 @ latency_ms=12 provider=bedrock model=m service_tier=flex source=bedrock",
	},
	{
		"bedrock log",
		`{"schemaType":"ModelInvocationLog","timestamp":"2026-11-03T10:00:00Z","region":"eu-west-1","requestId":"e5","modelId":"eu.m","requestMetadata":{"tenant":"acme"},
		"input":{"inputTokenCount":60,"cacheReadInputTokenCount":2000},"output":{"outputTokenCount":95}}`,
		`in=60 read=2000 out=95 @ id=e5 provider=bedrock model=eu.m source=bedrock tags={"tenant":"acme"}`,
	},
	{"bedrock log: the body is preferred, the model id kept",
		`{"schemaType":"ModelInvocationLog","requestId":"e5","modelId":"eu.m","input":{"inputTokenCount":2060},
		"output":{"outputBodyJson":{"id":"msg_1","type":"message","model":"m","usage":{"input_tokens":60,"cache_read_input_tokens":2000,"output_tokens":95}}}}`,
		`in=60 read=2000 out=95 @ id=msg_1 provider=bedrock model=eu.m source=bedrock`},
	{
		"openrouter activity",
		"generation_id,created_at,cost_total,byok_usage_inference,tokens_prompt,tokens_completion,tokens_cached,model_permaslug,user,variant\ngen-1,2026-11-03 10:00:00,0.001,0.02,1000,100,300,a/m,acme,nitro\n",
		"in=700 read=300 out=100 @ billed_cost=0.021 id=gen-1 user_id=acme provider=openrouter model=a/m source=openrouter",
	},
	{
		"openrouter response",
		`{"id":"gen-1","provider":"Novita","model":"a/m","usage":{"prompt_tokens":10,"completion_tokens":2,"cost":1e-4,"is_byok":false,"cost_details":{"upstream_inference_cost":1e-4}}}`,
		"in=10 out=2 @ billed_cost=0.0001 id=gen-1 provider=openrouter model=a/m source=openrouter",
	},
	{
		"litellm: Anthropic's names are copies, and its cache hits are free",
		`[{"id":"c7","call_type":"acompletion","status":"success","startTime":1793700000,"endTime":1793700001.5,"model":"m","end_user":"acme","prompt_tokens":2100,"completion_tokens":70,"response_cost":0.00195,
		"request_tags":["env:prod"],"metadata":{"usage_object":{"cache_read_input_tokens":2000,"prompt_tokens_details":{"cached_tokens":2000}}}},
		{"id":"c7","call_type":"acompletion","startTime":1793700000,"model":"m","cache_hit":true,"prompt_tokens":5,"completion_tokens":1,"response_cost":0.0},
		{"id":"c8","call_type":"","status":"failure","startTime":1793700000,"model":"","response_cost":0,"prompt_tokens":0}]`,
		`in=100 read=2000 out=70 @ latency_ms=1500 estimated_cost=0.00195 id=c7 customer_id=acme model=m source=litellm tags={"env":"prod"}
		in=5 out=1 @ billed_cost=0 id=c7_cache_hit1793700000 model=m source=litellm`,
	},
	{
		"litellm table: JSON in a cell, and the key's owner is no customer",
		"request_id,call_type,startTime,model,user,end_user,prompt_tokens,completion_tokens,cache_hit,api_key,metadata\n" +
			`c7,completion,2026-11-03 10:00:00,m,ops,,10,2,None,sk-raw,"{""additional_usage_values"": {""prompt_tokens_details"": {""cached_tokens"": 4}}}"`,
		`in=6 read=4 out=2 @ id=c7 model=m source=litellm tags={"key_owner":"ops"}`,
	},
	{
		"langfuse: its keys add up",
		`{"id":"o8","traceId":"t8","type":"GENERATION","startTime":"2026-11-03T10:00:00.000Z","model":"m","userId":"acme","usageDetails":{"input":200,"input_cached_tokens":800,"output":50,"output_reasoning_tokens":150,"total":1200}}
{"id":"o9","traceId":"t8","type":"AGENT","startTime":"2026-11-03T10:00:00.000Z","usageDetails":{"input":1000}}`,
		"in=200 read=800 out=200 reasoning=150 @ id=o8 user_id=acme model=m source=langfuse",
	},
	{
		"langfuse: a later trace names the user",
		`{"id":"o8","trace_id":"t8","type":"GENERATION","start_time":"2026-11-03 10:00:00","model_id":"x","provided_model_name":"m","usage_details":{"input":"2","input_cache_creation_1h":"7","output":"5","total":"14"}}
{"id":"t8","timestamp":"2026-11-03 10:00:00","user_id":"acme","bookmarked":false}`,
		"in=2 long=7 out=5 @ id=o8 user_id=acme model=m source=langfuse",
	},
	{
		"helicone",
		`{"data":[{"request_id":"h9","request_created_at":"2026-11-03T10:00:00Z","request_user_id":"acme","provider":"OPENAI","response_model":"m","response_status":200,"prompt_tokens":300,"prompt_cache_read_tokens":1024,"completion_tokens":45},
		{"request_id":"h10","request_created_at":"2026-11-03T10:00:00Z","response_model":"m","prompt_tokens":1,"response_body":{"id":"c1","usage":{"prompt_tokens":9,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":8}}}}]}`,
		`in=300 read=1024 out=45 @ id=h9 user_id=acme provider=openai model=m source=helicone
		in=1 read=8 out=1 @ id=c1 model=m source=helicone`,
	},
	{
		"vercel",
		`{"model":"m","usage":{"inputTokens":1300,"inputTokenDetails":{"noCacheTokens":100,"cacheReadTokens":1200,"cacheWriteTokens":0},"outputTokens":90,"outputTokenDetails":{"reasoningTokens":30}}}`,
		"in=100 read=1200 out=90 reasoning=30 @ model=m source=vercel",
	},
	{
		"vercel before v6: the total settles the input",
		`{"model":"m","usage":{"inputTokens":1300,"cachedInputTokens":1200,"outputTokens":90,"totalTokens":1390}}`,
		"in=100 read=1200 out=90 @ model=m",
	},
	{"claude code",
		`{"parentUuid":null,"type":"user","message":{"content":"hi"}}
{"parentUuid":"a","type":"assistant","message":{"id":"x","model":"<synthetic>","usage":{"input_tokens":0}}}
{"parentUuid":"a","type":"assistant","sessionId":"s","requestId":"req_1","message":{"id":"msg_1","model":"m","usage":{"input_tokens":4,"cache_read_input_tokens":31000,"output_tokens":220}}}`,
		"in=4 read=31000 out=220 @ id=msg_1 model=m source=claude-code conversation_id=s"},
	{
		"cloudevents",
		`{"specversion":"1.0","id":"m2","source":"api","type":"llm.call","subject":"acme","time":"2026-11-03T10:00:00Z","data":{"model":"m","input_tokens":70,"output_tokens":"5"}}`,
		"in=70 out=5 @ id=api/m2 customer_id=acme model=m source=cloudevents",
	},
	{"a span as the Python SDK prints it",
		`{"name":"llm","context":{"trace_id":"0xa","span_id":"0xb"},"start_time":"2026-11-03T10:00:00Z",
		"attributes":{"openinference.span.kind":"LLM","llm.model_name":"m","llm.token_count.prompt":10,"llm.token_count.prompt_details.cache_read":4,"llm.token_count.completion":3,"metadata":"{\"customer_id\":\"acme\"}"}}`,
		"in=6 read=4 out=3 @ id=0xa-0xb customer_id=acme model=m source=otel"},
}

func expandExpectedLines(expected string) []string {
	return strings.Split(strings.NewReplacer("@", defaultTimestampField, "\t", "").Replace(expected), "\n")
}

func TestReadUsageParsesVendorFormats(t *testing.T) {
	for _, testCase := range formatCases {
		t.Run(testCase.name, func(t *testing.T) {
			assertRecords(
				t,
				importText(t, testCase.input, defaultTimestampOptions).requireAccepted(t),
				expandExpectedLines(testCase.expected)...)
		})
	}
}

func TestDailyAggregatesRequireExplicitKind(t *testing.T) {
	for input, expected := range map[string]string{
		`{"object":"page","data":[{"start_time":1793700000,"results":[{"input_tokens":900,"input_cached_tokens":100,"output_tokens":5,"num_model_requests":3,"model":"m","batch":true,"project_id":"p"}]}]}`: "requests=3 in=800 read=100 out=5 @ sum_prompt=0 team_id=p provider=openai model=m service_tier=batch source=openai-usage",

		"start_time,end_time,num_model_requests,model,input_tokens,output_tokens\n1793600000,1793700000,,,,\n1793700000,1793800000,2.0,m,820.0,4.0\n": "requests=2 in=820 out=4 @ sum_prompt=0 provider=openai model=m source=openai-usage",

		`{"data":[{"starting_at":"2026-11-03T10:00:00Z","results":[{"uncached_input_tokens":9,"cache_creation":{"ephemeral_1h_input_tokens":2},"output_tokens":5,"model":"m","context_window":"200k-1M"}]}]}`: "in=9 long=2 out=5 @ sum_prompt=200001 provider=anthropic model=m source=anthropic-usage",
	} {
		assertUserError(t, importText(t, input, ingest.Options{}).err, "daily sums", "--kind usage")
		assertRecords(
			t,
			importText(t, input, ingest.Options{Kind: ingest.KindUsage}).requireAccepted(t),
			expandExpectedLines(expected)...)
	}
}

func TestLangfuseZipJoinsTraces(t *testing.T) {
	archive := buildZip(
		t,
		"observations/1.csv",
		"id,trace_id,type,start_time,provided_model_name,usage_details\n"+`o1,t1,GENERATION,2026-11-03 10:00:00,m,"{""input"":2,""output"":5}"`,
		"traces/1.csv",
		"id,timestamp,user_id,session_id,bookmarked\nt1,2026-11-03 10:00:00,acme,s,false\n",
	)
	assertRecords(
		t,
		importText(t, archive, ingest.Options{}).requireAccepted(t),
		"in=2 out=5 "+defaultTimestampField+" id=o1 user_id=acme model=m source=langfuse conversation_id=s",
	)
}

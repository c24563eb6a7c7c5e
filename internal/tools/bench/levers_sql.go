//go:build linux

package main

import (
	"fmt"

	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/sample-data/generator"
)

// buildDetailedTableSQL favours ClickHouse: costs and id hashes are materialized on insert, and the sort key matches
// the queries' grouping.
func buildDetailedTableSQL(dataset *benchmarkDataset) (string, error) {
	priceCatalog := catalog.New(catalog.Overrides{})
	var keyLiterals []string
	var servedRates, standardRates []*catalog.Rate
	for _, m := range dataset.Models {
		findRate := func(tier string) *catalog.Rate {
			return priceCatalog.GetRate(catalog.RateQuery{
				Provider:  m.Provider,
				Model:     m.Model,
				Tier:      tier,
				Timestamp: dataset.Example.Timestamp,
			})
		}
		if findRate(m.Tier) == nil || findRate("") == nil {
			return "", fmt.Errorf("%s has no rate", m.Model)
		}
		keyLiterals, servedRates, standardRates = append(keyLiterals, quoteLiteral(m.Model+" "+m.Tier)), append(
			servedRates,
			findRate(m.Tier),
		), append(standardRates, findRate(""))
	}
	const keyExpression = "concat(model, ' ', service_tier)"
	return fmt.Sprintf(
		`create table requests (
	timestamp DateTime64(3, 'UTC'),
	customer_id String, conversation_id String, task_id String, prefix_id LowCardinality(String),
	model LowCardinality(String), service_tier LowCardinality(String), requested_tier LowCardinality(String),
	feature LowCardinality(String), variant LowCardinality(String), status LowCardinality(String), attempt LowCardinality(String),
	uncached_input_tokens UInt32, cache_read_tokens UInt32, cache_write_tokens UInt32, output_tokens UInt32,
	reasoning_tokens UInt32, web_searches UInt16, task_passed Bool, review_minutes UInt16,
	latency_ms Int32 default -1, ttft_ms Int32 default -1,
	prompt UInt32 materialized uncached_input_tokens + cache_read_tokens + cache_write_tokens,
	conversation UInt64 materialized if(conversation_id = '', 0, cityHash64(customer_id, conversation_id)),
	task UInt64 materialized if(task_id = '', 0, cityHash64(customer_id, task_id)),
	paid UInt64 materialized %s,
	paid_uncached UInt64 materialized %s,
	paid_standard UInt64 materialized %s,
	paid_list UInt64 materialized %s
) engine = MergeTree partition by toYYYYMM(timestamp) order by (feature, model, timestamp)
settings old_parts_lifetime = 0`,
		buildCostExpression(keyExpression, keyLiterals, servedRates, false),
		buildCostExpression(keyExpression, keyLiterals, servedRates, true),
		buildCostExpression(keyExpression, keyLiterals, standardRates, false),
		buildCostExpression(keyExpression, keyLiterals, standardRates, true),
	), nil
}

// reportComparison pairs a report with its ClickHouse query. README.md lists the cases where the query computes less.
type reportComparison struct {
	reportName, parameters string
	peerLabel, query       string
	// keyColumns match rows between the engines; if nil, only totals are compared. comparedColumns must be equal in
	// both.
	keyColumns, comparedColumns []string
	// hasMoreRows is true if the report has rows that the query omits.
	hasMoreRows bool
}

// nearestRankLevels are slightly below 0.5 and 0.95, so that quantilesExact selects the nearest rank, as tokenmargin
// does.
const nearestRankLevels = "0.499999999, 0.949999999"

func listReportComparisons(dataset *benchmarkDataset) []reportComparison {
	_, until := generator.New(dataset.config).GetPeriod()
	costExpression := buildDollarsExpression("sum(paid)")
	return []reportComparison{
		{
			reportName:      "cache-advice",
			peerLabel:       "ClickHouse gaps between uses of a prefix",
			keyColumns:      []string{"feature", "model"},
			comparedColumns: []string{"monthly_cost_today"},
			query: `select feature, model, ` + costExpression + ` as monthly_cost_today, sum(paid_uncached) as without_cache,
			sumIf(shared, gap <= 300) as short_reads, sumIf(shared, gap <= 3600) as long_reads, sum(prompt) as prompts
		from (
			select feature, model, paid, paid_uncached, prompt, least(prompt, lagInFrame(prompt) over uses) as shared,
				dateDiff('second', lagInFrame(timestamp) over uses, timestamp) as gap
			from requests where timestamp >= ` + quoteLiteral(
				(until - 30).String(),
			) + `
			window uses as (partition by conversation, prefix_id, model order by timestamp rows 1 preceding)
		) group by feature, model`,
		},
		{
			reportName: "cache-drops", peerLabel: "ClickHouse steepest fall in daily hit rate",
			keyColumns: []string{"feature"}, comparedColumns: []string{"fell_on"},
			query: `select feature, argMax(day, fall) as fell_on from (
			select feature, day, sum(reads) over earlier / sum(prompts) over earlier - sum(reads) over later / sum(prompts) over later
				+ if(count() over earlier < 5 or count() over later < 5, -1, 0) as fall
			from (select feature, toDate(timestamp) as day, sum(cache_read_tokens) as reads, sum(prompt) as prompts from requests group by feature, day)
			window earlier as (partition by feature order by day rows between 14 preceding and 1 preceding),
				later as (partition by feature order by day rows between current row and 13 following)
		) where fall >= 0.2 group by feature`,
		},
		{
			reportName:      "conversations",
			peerLabel:       "ClickHouse resent tokens by length",
			comparedColumns: []string{"conversations", "requests", "prompt_tokens", "resent_tokens", "cost"},
			query: `select turns, grouping(turns) as is_total, count() as conversations, sum(turns) as requests, sum(arraySum(prompts)) as prompt_tokens,
			sum(resent) as resent_tokens, ` + buildDollarsExpression(
				"sum(spent)",
			) + ` as cost
		from (
			select count() as turns, sum(paid) as spent, arraySort(groupArray((timestamp, prompt, output_tokens))) as ordered, ordered.2 as prompts,
				arraySum((now, before, answer) -> greatest(0, least(now, before + answer) - prompts[1]),
					arrayPopFront(prompts), arrayPopBack(prompts), arrayPopBack(ordered.3)) as resent
			from requests where conversation != 0 group by conversation
		) group by rollup(turns)`,
		},
		{
			reportName:      "drivers",
			peerLabel:       "ClickHouse tasks, steps and tokens by feature",
			keyColumns:      []string{"key"},
			comparedColumns: []string{"requests", "cost"},
			query: `select feature as key, count() as requests, ` + costExpression + ` as cost, sum(paid_uncached) as without_cache,
			uniqExactIf(task, task != 0 and attempt = '') as tasks, countIf(task != 0 and attempt = '') as steps, countIf(attempt != '') as repeats,
			sum(prompt) as prompts, sum(output_tokens) as outputs, sum(reasoning_tokens) as reasoning
		from requests group by feature`,
		},
		{
			reportName:      "tasks",
			peerLabel:       "ClickHouse cost per passed task",
			keyColumns:      []string{"key"},
			comparedColumns: []string{"tasks", "passed", "requests", "cost", "review_minutes"},
			query: `select key, grouping(key) as is_total, count() as tasks, countIf(ok) as passed, sum(calls) as requests, ` + buildDollarsExpression(
				"sum(spent)",
			) + ` as cost,
			sum(spent) / passed as per_passed, avg(retried) as retry_rate, avg(escalated) as escalation_rate, sum(minutes) as review_minutes
		from (
			select any(feature) as key, count() as calls, sum(paid) as spent, max(task_passed) as ok, sum(review_minutes) as minutes,
				max(attempt = 'retry') as retried, max(attempt = 'escalation') as escalated
			from requests where task != 0 group by task
		) group by rollup(key)`,
		},
		{
			reportName:      "compare",
			parameters:      "feature=research-agent&variant_a=opus&variant_b=sonnet",
			peerLabel:       "ClickHouse two variants' tasks",
			keyColumns:      []string{"cache", "name"},
			comparedColumns: []string{"count", "p95_ms"},
			hasMoreRows:     true,
			query: `select name, if(grouping(warm) = 1, 'all', if(warm, 'warm', 'cold')) as cache, count() as count, sum(spent) / countIf(ok) as per_passed,
			stddevSamp(spent) as spread, avg(ok) as pass_rate, quantilesExact(` + nearestRankLevels + `)(millis)[2] as p95_ms
		from (
			select any(variant) as name, argMin(cache_read_tokens, timestamp) > 0 as warm, sum(paid) as spent, max(task_passed) as ok, sum(latency_ms) as millis
			from requests where feature = 'research-agent' and variant in ('opus', 'sonnet') and task != 0 group by task
		) group by grouping sets ((name, warm), (name))`,
		},
		{
			reportName: "latency",
			peerLabel:  "ClickHouse exact percentiles by feature",
			comparedColumns: []string{
				"requests",
				"cost",
				"ttft_p50_ms",
				"ttft_p95_ms",
				"latency_p50_ms",
				"latency_p95_ms",
			},
			query: `with status = '' and latency_ms >= 0 as timed,
			quantilesExactIf(` + nearestRankLevels + `)(ttft_ms, timed) as first_token, quantilesExactIf(` + nearestRankLevels + `)(latency_ms, timed) as whole
		select feature, grouping(feature) as is_total, count() as requests, ` + costExpression + ` as cost,
			first_token[1] as ttft_p50_ms, first_token[2] as ttft_p95_ms, whole[1] as latency_p50_ms, whole[2] as latency_p95_ms,
			quantilesExactIf(0.05, 0.5, 0.95)(toFloat32(output_tokens * 1000 / (latency_ms - ttft_ms)), timed and latency_ms > ttft_ms) as speeds
		from requests group by rollup(feature)`,
		},
		{
			reportName: "tiers", peerLabel: "ClickHouse sums by tier",
			keyColumns: []string{"key"},
			comparedColumns: []string{
				"requests",
				"cost",
				"standard_cost",
				"fast_requests",
				"served_lower",
				"error_cost",
				"cancelled_cost",
			},
			query: `with requested_tier = 'priority' and status != 'error' as fast
		select if(service_tier = '', 'standard', service_tier) as key, grouping(service_tier) as is_total, count() as requests, ` + costExpression + ` as cost,
			` + buildDollarsExpression("sum(paid_standard)") + ` as standard_cost, countIf(fast) as fast_requests, countIf(fast and service_tier != 'priority') as served_lower,
			` + buildDollarsExpression("sumIf(paid, status = 'error')") + ` as error_cost, ` + buildDollarsExpression("sumIf(paid, status = 'cancelled')") + ` as cancelled_cost
		from requests group by rollup(service_tier)`,
		},
		{
			reportName:      "levers",
			peerLabel:       "ClickHouse list, tier and cache sums",
			comparedColumns: []string{"list_cost", "cost"},
			query: `select 1 as is_total, ` + buildDollarsExpression(
				"sum(paid_list)",
			) + ` as list_cost, sum(paid_uncached) as without_cache, ` + costExpression + ` as cost from requests`,
		},
		{
			reportName:      "self-host",
			parameters:      "gpu_price=2&tokens_per_hour=7200000",
			peerLabel:       "ClickHouse hourly load and cost by GPUs",
			comparedColumns: []string{"hourly_tokens", "peak_hour_tokens", "api_only_cost"},
			query: `select 1 as is_total, sum(tokens) as hourly_tokens, max(tokens) as peak_hour_tokens, ` + buildDollarsExpression(
				"sum(spent)",
			) + ` as api_only_cost,
			sumForEach(arrayMap(gpus -> spent * least(1, gpus * 7200000 / tokens), range(41))) as taken_over
		from (select sum(prompt + output_tokens) as tokens, sum(paid) as spent from requests group by toStartOfHour(timestamp))`,
		},
	}
}

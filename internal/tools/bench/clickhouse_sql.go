//go:build linux

package main

import (
	"fmt"
	"runtime"
	"slices"
	"strings"

	"tokenmargin/internal/pricing/catalog"
)

// clickHouseSettings sets max_insert_threads to the core count, which is about 25% faster than the default of 1.
var clickHouseSettings = fmt.Sprintf(`set date_time_input_format = 'best_effort', max_insert_threads = %d,
	output_format_json_quote_64bit_integers = 0, output_format_json_quote_decimals = 1`, runtime.NumCPU())

// createRequestsSQL enables fsync of every part and its directory, because tokenmargin imports are also durable.
// LowCardinality on customer_id slows inserts and does not speed up the query.
const createRequestsSQL = `create table requests (
	id String,
	timestamp DateTime64(3, 'UTC'),
	customer_id String,
	user_id String,
	provider LowCardinality(String),
	model LowCardinality(String),
	service_tier LowCardinality(String),
	feature LowCardinality(String),
	uncached_input_tokens UInt32,
	cache_read_tokens UInt32,
	cache_write_tokens UInt32,
	output_tokens UInt32,
	web_searches UInt16
) engine = ReplacingMergeTree order by (toDate(timestamp), id)
settings fsync_after_insert = 1, fsync_part_directory = 1`

// createMonthlySQL stores quantities rather than costs, as tokenmargin does, so that price changes still apply.
const createMonthlySQL = `create table monthly engine = SummingMergeTree order by (customer_id, timestamp, model) as
select customer_id, toStartOfMonth(requests.timestamp) as timestamp, model,
	sum(uncached_input_tokens) as uncached_input_tokens, sum(cache_read_tokens) as cache_read_tokens,
	sum(cache_write_tokens) as cache_write_tokens, sum(output_tokens) as output_tokens, sum(web_searches) as web_searches
from requests group by customer_id, timestamp, model`

// picodollarsPerDollar scales every rate to an integer, so that sums are exact and fast.
const picodollarsPerDollar = 1_000_000_000_000

// costQueryBuilder builds the queries that depend on the rates of a dataset's models.
type costQueryBuilder struct {
	// costExpression is the SQL expression for a row's cost in picodollars.
	costExpression string
}

// newCostQueryBuilder uses one rate per model, so ClickHouse need not match dates, tiers or prompt sizes. If the
// dataset needed more rates, the cost comparison would fail.
func newCostQueryBuilder(dataset *benchmarkDataset) (costQueryBuilder, error) {
	priceCatalog := catalog.New(catalog.Overrides{})
	var modelLiterals []string
	var rates []*catalog.Rate
	for _, tier := range dataset.Models {
		rate := priceCatalog.GetRate(catalog.RateQuery{
			Provider:  tier.Provider,
			Model:     tier.Model,
			Tier:      tier.Tier,
			Timestamp: dataset.Example.Timestamp,
		})
		if rate == nil || slices.Contains(modelLiterals, quoteLiteral(tier.Model)) {
			return costQueryBuilder{}, fmt.Errorf("%s does not have exactly one rate", tier.Model)
		}
		modelLiterals = append(modelLiterals, quoteLiteral(tier.Model))
		rates = append(rates, rate)
	}
	return costQueryBuilder{costExpression: buildCostExpression("model", modelLiterals, rates, false)}, nil
}

// buildCostExpression returns SQL for a row's cost in picodollars, using the rate whose entry in keyLiterals equals
// keyExpression. If shouldIgnoreCache is true, all prompt tokens use the input rate.
func buildCostExpression(
	keyExpression string,
	keyLiterals []string,
	rates []*catalog.Rate,
	shouldIgnoreCache bool,
) string {
	readComponent := catalog.ComponentCacheRead
	writeComponent := catalog.ComponentCacheWrite
	if shouldIgnoreCache {
		readComponent = catalog.ComponentInput
		writeComponent = catalog.ComponentInput
	}
	var terms []string
	for _, billedColumn := range []struct {
		column    string
		component catalog.Component
	}{
		{column: "uncached_input_tokens", component: catalog.ComponentInput}, {column: "cache_read_tokens", component: readComponent}, {column: "cache_write_tokens", component: writeComponent},
		{column: "output_tokens", component: catalog.ComponentOutput}, {
			column:    "web_searches",
			component: catalog.ComponentWebSearch,
		},
	} {
		var unitPrices []string
		for _, rate := range rates {
			unitPrices = append(
				unitPrices,
				rate.GetComponentRate(billedColumn.component).
					MulInt(picodollarsPerDollar/billedColumn.component.GetUnitSize()).
					String(),
			)
		}
		terms = append(
			terms,
			fmt.Sprintf(
				"%s * transform(%s, [%s], [%s]::Array(UInt64), 0::UInt64)",
				billedColumn.column,
				keyExpression,
				strings.Join(keyLiterals, ", "),
				strings.Join(unitPrices, ", "),
			),
		)
	}
	return strings.Join(terms, " + ")
}

func (b costQueryBuilder) buildCustomerMonthsQuery(table string) string {
	return `select customer_id, toStartOfMonth(timestamp) as month, sum(` + b.costExpression + `) as cost
		from ` + table + ` where customer_id != '' group by customer_id, month`
}

// buildPercentilesQuery returns the timed query. It omits revenue, plans and subscribers without usage.
func (b costQueryBuilder) buildPercentilesQuery(table string) string {
	return `select quantilesExact(0.5, 0.9, 0.99)(cost) as percentiles from (` + b.buildCustomerMonthsQuery(table) + `)`
}

// percentilesRow is the result of buildPercentilesQuery, in picodollars.
type percentilesRow struct{ Percentiles [3]uint64 }

func (b costQueryBuilder) buildTotalsQuery(table string) string {
	return `select count() as requests, sum(uncached_input_tokens) as uncached_input_tokens,
		sum(cache_read_tokens) as cache_read_tokens, sum(cache_write_tokens) as cache_write_tokens,
		sum(output_tokens) as output_tokens, ` + buildDollarsExpression("sum(toUInt128(row_cost))") + ` as cost
	from (select *, ` + b.costExpression + ` as row_cost from ` + table + `)`
}

// buildNearestRankQuery computes percentiles as the customers report does: by nearest rank, counting subscribed months
// without usage as cost 0.
func (b costQueryBuilder) buildNearestRankQuery(
	table string,
	dataset *benchmarkDataset,
	subscriptionsPath string,
) string {
	buildRankExpression := func(percent int) string {
		return fmt.Sprintf(
			"%s as p%d",
			buildDollarsExpression(fmt.Sprintf("costs[intDiv(%d * length(costs) + 99, 100)]", percent)),
			percent,
		)
	}
	return fmt.Sprintf(
		`with subscribed as (
		select customer_id, month, 0::UInt64 as cost
		from file(%s, CSVWithNames, 'customer_id String, start Date, end Nullable(Date)')
		array join arrayMap(n -> subtractMonths(toDate('%s'), n), range(%d)) as month
		where start <= toLastDayOfMonth(month) and (end is null or end >= month)
	), customer_months as (
		select sum(cost) as total from (%s union all select * from subscribed) group by customer_id, month
	)
	select %s, %s, %s from (select arraySort(groupArray(total)) as costs from customer_months)`,
		quoteLiteral(subscriptionsPath),
		dataset.config.EndMonth.GetFirstDay(),
		dataset.config.MonthCount,
		b.buildCustomerMonthsQuery(table),
		buildRankExpression(50),
		buildRankExpression(90),
		buildRankExpression(99),
	)
}

func buildDollarsExpression(picodollarExpression string) string {
	return fmt.Sprintf("toDecimal128(%s, 12) / %d", picodollarExpression, picodollarsPerDollar)
}

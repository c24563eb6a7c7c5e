package generator

import (
	"cmp"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// billedMonthCount is the number of most recent months that the provider bill covers.
const billedMonthCount = 2

type billingKey struct {
	provider, model string
	rate            *catalog.Rate
}

// WriteBill writes Anthropic's and OpenAI's cost and usage reports for the last two months as one API page of buckets.
// The last month differs from the logs in two ways: Opus usage is doubled on four days to model an unlogged job, and
// GPT-5.2 is billed 10% above its list price.
func (c *Company) WriteBill(w io.Writer) error {
	var page struct {
		Data []reportBucket `json:"data"`
	}
	priceCatalog := catalog.New(catalog.Overrides{})
	unloggedFrom := c.config.EndMonth.GetNthDay(12)
	for day := max(c.firstDay, (c.config.EndMonth - billedMonthCount + 1).GetFirstDay()); day < c.untilDay; day++ {
		countsByKey := c.aggregateDailyUsage(day, priceCatalog)
		keys := slices.SortedFunc(maps.Keys(countsByKey), func(a, b billingKey) int {
			return cmp.Or(
				cmp.Compare(a.model, b.model),
				cmp.Compare(a.rate.Tier, b.rate.Tier),
				cmp.Compare(a.rate.AbovePromptTokens, b.rate.AbovePromptTokens),
			)
		})
		var anthropicReports, openAIReports providerReports
		for _, key := range keys {
			counts := *countsByKey[key]
			if key.model == opusModel.name && day >= unloggedFrom && day < unloggedFrom+4 {
				for field := range counts {
					counts[field] *= 2
				}
			}
			searchCost := key.rate.ComputeCost(&usage.Counts{usage.WebSearches: counts[usage.WebSearches]}).GetTotal()
			cost := key.rate.ComputeCost(&counts).GetTotal()
			if key.model == gptModel.name && day.GetMonth() == c.config.EndMonth {
				cost = cost.MulRatio(11, 10)
			}
			switch key.provider {
			case "anthropic":
				anthropicReports.addAnthropicRows(key, &counts, cost.Sub(searchCost), searchCost)
			case "openai":
				openAIReports.addOpenAIRows(key, &counts, cost)
			}
		}
		from := day.ToTime()
		until := (day + 1).ToTime()
		for _, bucket := range []reportBucket{
			{StartingAt: from, EndingAt: until, Results: anthropicReports.costRows}, {
				StartingAt: from,
				EndingAt:   until,
				Results:    anthropicReports.usageRows,
			},
			{StartTime: from.Unix(), EndTime: until.Unix(), Results: openAIReports.costRows}, {
				StartTime: from.Unix(),
				EndTime:   until.Unix(),
				Results:   openAIReports.usageRows,
			},
		} {
			// A day without usage must encode as [], not null.
			bucket.Results = append([]reportRow{}, bucket.Results...)
			page.Data = append(page.Data, bucket)
		}
	}
	return json.NewEncoder(w).Encode(page)
}

// aggregateDailyUsage regenerates the requests of day, unsorted, and sums their counts by billingKey. This is much
// faster than serialising them.
func (c *Company) aggregateDailyUsage(day calendar.Day, priceCatalog *catalog.Catalog) map[billingKey]*usage.Counts {
	countsByKey := map[billingKey]*usage.Counts{}
	dayStart := day.ToTime()
	generator := newRequestGenerator(c, func(record *usage.Record) bool {
		counts := usage.Counts{usage.Requests: 1}
		for field := usage.UncachedInputTokens; field < usage.QuantityCount; field++ {
			counts[field] = record.GetInt(field)
		}
		key := billingKey{provider: record.GetText(usage.Provider), model: record.GetText(usage.Model)}
		key.rate = priceCatalog.GetRate(catalog.RateQuery{
			Provider:     key.provider,
			Model:        key.model,
			Tier:         record.GetText(usage.ServiceTier),
			Timestamp:    dayStart,
			PromptTokens: counts.GetPromptTokens(),
		})
		if key.rate == nil {
			return true
		}
		keyCounts := countsByKey[key]
		if keyCounts == nil {
			keyCounts = new(usage.Counts)
			countsByKey[key] = keyCounts
		}
		for field, count := range counts {
			keyCounts[field] += count
		}
		return true
	})
	for shard := range shardCount {
		generator.generateSessions(c.appendSessions(nil, day, shard))
	}
	return countsByKey
}

type reportBucket struct {
	StartingAt time.Time   `json:"starting_at,omitzero"`
	EndingAt   time.Time   `json:"ending_at,omitzero"`
	StartTime  int64       `json:"start_time,omitzero"`
	EndTime    int64       `json:"end_time,omitzero"`
	Results    []reportRow `json:"results"`
}

// reportRow is a row of any of the four provider reports. Its keys depend on the report.
type reportRow map[string]any

type providerReports struct{ costRows, usageRows []reportRow }

func (r *providerReports) addAnthropicRows(key billingKey, counts *usage.Counts, tokenCost, searchCost money.Amount) {
	r.costRows = append(r.costRows, reportRow{
		"amount":    tokenCost.MulInt(100),
		"currency":  "USD",
		"cost_type": "tokens",
		"model":     key.model,
	})
	if !searchCost.IsZero() {
		r.costRows = append(r.costRows, reportRow{
			"amount":    searchCost.MulInt(100),
			"currency":  "USD",
			"cost_type": "web_search",
		})
	}
	r.usageRows = append(r.usageRows, reportRow{
		"model":                   key.model,
		"service_tier":            cmp.Or(key.rate.Tier, "standard"),
		"uncached_input_tokens":   counts[usage.UncachedInputTokens],
		"cache_read_input_tokens": counts[usage.CacheReadTokens],
		"cache_creation":          reportRow{"ephemeral_5m_input_tokens": counts[usage.CacheWriteTokens]},
		"output_tokens":           counts[usage.OutputTokens],
		"server_tool_use":         reportRow{"web_search_requests": counts[usage.WebSearches]},
	})
}

func (r *providerReports) addOpenAIRows(key billingKey, counts *usage.Counts, cost money.Amount) {
	r.costRows = append(r.costRows, reportRow{
		"amount":    reportRow{"value": json.Number(cost.String()), "currency": "usd"},
		"line_item": key.model,
	})
	usageRow := reportRow{
		"model": key.model, "batch": key.rate.Tier == "batch", "num_model_requests": counts[usage.Requests],
		"input_tokens":        counts.GetPromptTokens(),
		"input_cached_tokens": counts[usage.CacheReadTokens],
		"output_tokens":       counts[usage.OutputTokens],
	}
	if key.rate.Tier == "priority" {
		usageRow["service_tier"] = key.rate.Tier
	}
	r.usageRows = append(r.usageRows, usageRow)
}

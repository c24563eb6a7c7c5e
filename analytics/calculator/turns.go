package calculator

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"tokenmargin/analytics/cache"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
	"tokenmargin/internal/usererror"
)

// Turn is one request of the conversation.
type Turn struct {
	TurnNumber   int64        `json:"turn"`
	PromptTokens int64        `json:"prompt_tokens"`
	ResentTokens int64        `json:"resent_tokens"`
	OutputTokens int64        `json:"output_tokens"`
	Cost         money.Amount `json:"cost"`
	// UncachedCost is the cost of the turn without caching.
	UncachedCost   money.Amount `json:"uncached_cost"`
	CumulativeCost money.Amount `json:"cost_so_far"`
}

// countPromptTokens returns the prompt size of turnNumber, which starts at 1.
func (i Inputs) countPromptTokens(turnNumber int64) int64 {
	return i.SystemTokens + i.MessageTokens + (turnNumber-1)*(i.MessageTokens+i.AnswerTokens)
}

// countCachedTokens returns the number of prompt tokens of a turn that are cacheable, and how many of those an earlier
// request has already cached. The system prompt is shared across conversations.
func (i Inputs) countCachedTokens(turnNumber, minCacheTokens int64) (cacheableTokens, cachedTokens int64) {
	applyCacheMinimum := func(tokens int64) int64 {
		if tokens < minCacheTokens || i.CacheMode == CacheModeNone {
			return 0
		}
		return tokens
	}
	systemTokens := applyCacheMinimum(i.SystemTokens)
	switch {
	case i.CacheMode != CacheModeHistory:
		return systemTokens, systemTokens
	case turnNumber == 1:
		return applyCacheMinimum(i.countPromptTokens(turnNumber)), systemTokens
	}
	return applyCacheMinimum(i.countPromptTokens(turnNumber)), applyCacheMinimum(i.countPromptTokens(turnNumber - 1))
}

// buildUsageCounts returns the usage of a turn that reads cacheReadTokens from the cache and writes the remaining
// cacheableTokens.
func (i Inputs) buildUsageCounts(turnNumber, cacheableTokens, cacheReadTokens int64) *usage.Counts {
	return &usage.Counts{
		usage.Requests: 1, usage.UncachedInputTokens: i.countPromptTokens(turnNumber) - cacheableTokens,
		usage.CacheReadTokens:  cacheReadTokens,
		usage.CacheWriteTokens: cacheableTokens - cacheReadTokens,
		usage.OutputTokens:     i.AnswerTokens,
	}
}

// pricedConversation holds the priced turns of a conversation.
type pricedConversation struct {
	turns []Turn
	// firstRate and lastRate differ if the prompt grows past a long-prompt rate threshold.
	firstRate, lastRate *catalog.Rate
	assumptions         []string
	minCacheTokens      int64
}

// customRatesModel is the model name used when Inputs.Model is empty.
const customRatesModel = "your own rates"

// resolveCatalog returns the catalog and the model name to use for rate lookups.
func (i Inputs) resolveCatalog(defaultCatalog *catalog.Catalog) (*catalog.Catalog, string) {
	if i.Model != "" {
		return defaultCatalog, i.Model
	}
	rates := catalog.BuildTokenRates(i.InputRate, i.OutputRate, i.CacheReadRate, i.CacheWriteRate, nil)
	if len(rates) == 0 {
		rates = catalog.BuildTokenRates(
			new(money.NewFromInt(3)),
			new(money.NewFromInt(15)),
			new(money.MustParse("0.30")),
			new(money.MustParse("3.75")),
			nil,
		)
	}
	return catalog.New(catalog.Overrides{
		Prices: []catalog.Price{{Model: customRatesModel, Rates: rates}},
	}), customRatesModel
}

func (i Inputs) priceConversation(
	defaultCatalog *catalog.Catalog,
	now time.Time,
) (conversation pricedConversation, err error) {
	priceCatalog, model := i.resolveCatalog(defaultCatalog)
	var totalCost money.Amount
	for turnNumber := int64(1); turnNumber <= i.TurnCount; turnNumber++ {
		query := catalog.RateQuery{
			Provider:     i.Provider,
			Model:        model,
			Timestamp:    now,
			PromptTokens: i.countPromptTokens(turnNumber),
		}
		conversation.lastRate = priceCatalog.GetRate(query)
		if conversation.lastRate == nil {
			return conversation, newMissingRateError(priceCatalog, query)
		} else if turnNumber == 1 {
			conversation.firstRate = conversation.lastRate
			conversation.minCacheTokens = *cmp.Or(i.MinCacheTokens, new(cache.GetCacheRules(conversation.firstRate).MinTokens))
		}
		cacheableTokens, cachedTokens := i.countCachedTokens(turnNumber, conversation.minCacheTokens)
		hitCounts := i.buildUsageCounts(turnNumber, cacheableTokens, cachedTokens)
		hitCost := conversation.lastRate.ComputeCost(hitCounts)
		missCost := conversation.lastRate.ComputeCost(i.buildUsageCounts(turnNumber, cacheableTokens, 0))
		cost := missCost.GetTotal().Add(hitCost.GetTotal().Sub(missCost.GetTotal()).Mul(i.CacheHitRate))
		totalCost = totalCost.Add(cost)
		conversation.assumptions = append(conversation.assumptions, conversation.lastRate.ListAssumptions(hitCounts)...)
		conversation.turns = append(conversation.turns, Turn{
			TurnNumber:     turnNumber,
			PromptTokens:   i.countPromptTokens(turnNumber),
			ResentTokens:   i.countPromptTokens(turnNumber) - i.countPromptTokens(1),
			OutputTokens:   i.AnswerTokens,
			Cost:           cost,
			UncachedCost:   hitCost.Uncached,
			CumulativeCost: totalCost,
		})
	}
	slices.Sort(conversation.assumptions)
	conversation.assumptions = slices.Compact(conversation.assumptions)
	return conversation, nil
}

func newMissingRateError(priceCatalog *catalog.Catalog, rateQuery catalog.RateQuery) error {
	if priceCatalog.GetUSDRate(rateQuery) != nil {
		return usererror.Newf(
			"%s is priced in USD, and there is no exchange rate for today; add one, or give input_rate and output_rate",
			rateQuery.Model,
		)
	}
	var suggestions []string
	for _, modelEntry := range priceCatalog.SuggestModels(rateQuery.Model) {
		suggestions = append(suggestions, modelEntry.Model+", ")
	}
	if len(suggestions) == 0 {
		return usererror.Newf(
			"there is no price for the model %q; choose one of the catalog, or give input_rate and output_rate",
			rateQuery.Model,
		)
	}
	return usererror.Newf(
		"there is no price for the model %q; try %sor give input_rate and output_rate",
		rateQuery.Model,
		strings.Join(suggestions, ""),
	)
}

package catalog

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"tokenmargin/internal/calendar"
)

// Catalog resolves the rates of requests. It is safe for concurrent use.
type Catalog struct {
	overrides       Overrides
	userPricesByKey map[string][]PriceRow // Keyed by normalized model name.
	aliasByKey      map[string]Alias
	// getImportedIndexes returns the indexes of imported catalogs with and without price history.
	getImportedIndexes func() (datedIndex, undatedIndex *listingIndex)
	getSuggestionIndex func() *suggestionIndex

	converter *currencyConverter // Nil for USD.

	mu               sync.RWMutex
	rateCacheByNames map[rateNames]*rateCache
	internedRates    map[rateKey]*Rate
}

// New returns the bundled catalog with overrides applied. overrides should have passed Validate.
func New(overrides Overrides) *Catalog {
	catalog := &Catalog{
		overrides:        overrides,
		userPricesByKey:  map[string][]PriceRow{},
		aliasByKey:       map[string]Alias{},
		rateCacheByNames: map[rateNames]*rateCache{},
		internedRates:    map[rateKey]*Rate{},
	}
	for _, price := range overrides.Prices {
		if key, row := normalizeName(price.Model), (PriceRow{Price: price.normalizePrice()}); row.isUsable() {
			catalog.userPricesByKey[key] = append(catalog.userPricesByKey[key], row)
		}
	}
	for _, alias := range overrides.Aliases {
		catalog.aliasByKey[normalizeName(alias.Name)] = alias
	}
	catalog.getSuggestionIndex = sync.OnceValue(func() *suggestionIndex {
		return newSuggestionIndex(catalog.SearchModels(""))
	})
	catalog.getImportedIndexes = sync.OnceValues(func() (datedIndex, undatedIndex *listingIndex) {
		datedIndex = newListingIndex(0)
		undatedIndex = newListingIndex(0)
		for _, model := range overrides.ImportedModels {
			if model.IsUndated {
				undatedIndex.addListing(&modelListing{Model: model, origin: OriginImported})
			} else {
				datedIndex.addListing(&modelListing{Model: model, origin: OriginImported})
			}
		}
		return datedIndex, undatedIndex
	})
	return catalog
}

// RateQuery describes a request, with names as logged.
type RateQuery struct {
	Provider, Model, Tier, Region string
	Timestamp                     time.Time
	// PromptTokens is the sum of uncached input, cache read and cache write tokens.
	PromptTokens int64
	// ExchangeDay selects the exchange rate. If it is 0, the day of Timestamp is used.
	ExchangeDay calendar.Day
}

type rateNames struct{ provider, model, tier, region string }

// GetUSDRate is like GetRate but always returns the rate in USD.
func (c *Catalog) GetUSDRate(rateQuery RateQuery) *Rate {
	cache := c.getRateCache(rateNames{
		provider: rateQuery.Provider,
		model:    rateQuery.Model,
		tier:     rateQuery.Tier,
		region:   rateQuery.Region,
	})
	conditions := newRateConditions(rateQuery.Timestamp, rateQuery.PromptTokens)
	slot := cache.getSlot(conditions)
	rate := slot.Load()
	if rate == nil {
		rate = c.internRate(cache.computeRate(cache.tier, cache.region, conditions))
		slot.Store(rate)
	}
	if rate == unpricedSentinel {
		return nil
	}
	return rate
}

// unpricedSentinel marks a cache slot whose lookup found no rate.
var unpricedSentinel = new(Rate)

// rateCache caches the rates for one rateNames. It has a slot per combination of effective day, prompt size band, time
// window and weekend flag.
type rateCache struct {
	*priceCandidates
	tier, region  string
	effectiveDays []calendar.Day
	boundaries    RateBoundaries
	slots         []atomic.Pointer[Rate]
}

func (c *Catalog) getRateCache(key rateNames) *rateCache {
	c.mu.RLock()
	cache := c.rateCacheByNames[key]
	c.mu.RUnlock()
	if cache != nil {
		return cache
	}
	// Clone the strings, which may reference a buffer that the caller reuses.
	key = rateNames{
		provider: strings.Clone(key.provider),
		model:    strings.Clone(key.model),
		tier:     strings.Clone(key.tier),
		region:   strings.Clone(key.region),
	}
	cache = &rateCache{
		priceCandidates: c.resolveCandidates(key.provider, key.model),
		tier:            normalizeTier(key.tier),
		region:          key.region,
	}
	for _, priceRow := range cache.listAllRows() {
		cache.effectiveDays = append(cache.effectiveDays, priceRow.EffectiveFrom)
		cache.boundaries.addRow(priceRow)
	}
	for _, discount := range cache.discounts {
		cache.effectiveDays = append(cache.effectiveDays, discount.EffectiveFrom)
	}
	cache.effectiveDays = sortUnique(cache.effectiveDays)
	cache.boundaries.sortUnique()
	cache.slots = make(
		[]atomic.Pointer[Rate],
		(len(cache.effectiveDays)+1)*(len(cache.boundaries.PromptSizes)+1)*(len(cache.boundaries.Minutes)+1)*2,
	)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.rateCacheByNames[key] = cache
	return cache
}

func (c *rateCache) getSlot(conditions rateConditions) *atomic.Pointer[Rate] {
	dayIndex, _ := slices.BinarySearch(c.effectiveDays, conditions.day+1)
	bandIndex, _ := slices.BinarySearch(c.boundaries.PromptSizes, conditions.promptTokens)
	windowIndex, _ := slices.BinarySearch(c.boundaries.Minutes, conditions.minute+1)
	i := ((dayIndex*(len(c.boundaries.PromptSizes)+1)+bandIndex)*(len(c.boundaries.Minutes)+1) + windowIndex) * 2
	if conditions.isWeekend {
		i++
	}
	return &c.slots[i]
}

// rateKey is a comparable representation of a Rate.
type rateKey struct {
	rateNames
	source            RateSource
	effectiveFrom     calendar.Day
	abovePromptTokens int64
	hours             TimeWindow
	assumptions       string
	items             [len(quantitySpecs)]quantityRate
}

func (c *Catalog) internRate(rate *Rate) *Rate {
	if rate == nil {
		return unpricedSentinel
	}
	id := rateKey{
		provider: rate.Provider, model: rate.Model, tier: rate.Tier, region: rate.Region,
		source:            rate.Source,
		effectiveFrom:     rate.EffectiveFrom,
		abovePromptTokens: rate.AbovePromptTokens,
		hours:             rate.TimeWindow,
		assumptions:       strings.Join(rate.assumptions, "\n"),
		items:             rate.quantityRates,
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if existingRate := c.internedRates[id]; existingRate != nil {
		return existingRate
	}
	c.internedRates[id] = rate
	return rate
}

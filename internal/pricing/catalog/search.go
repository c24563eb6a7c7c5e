package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
)

// ModelEntry identifies a priced model. Provider is empty for a user-defined price that applies to any provider.
type ModelEntry struct {
	Provider string `json:"provider"`
	Model    string `json:"model"`
	Origin   Origin `json:"origin"`
}

// SearchModels returns the models whose provider and name contain every term of query, or all models if query is
// empty. User-defined prices sort first, then models sold by their vendors.
func (c *Catalog) SearchModels(query string) []ModelEntry {
	terms := strings.Fields(query)
	var entries []ModelEntry
	seenIDs := map[string]bool{}
	addEntry := func(modelEntry ModelEntry) {
		id := modelEntry.Provider + "/" + normalizeName(modelEntry.Model)
		if !seenIDs[id] && !slices.ContainsFunc(terms, func(term string) bool {
			return !strings.Contains(id, normalizeName(term))
		}) {
			seenIDs[id] = true
			entries = append(entries, modelEntry)
		}
	}
	for _, price := range c.overrides.Prices {
		addEntry(ModelEntry{Provider: NormalizeProvider(price.Provider), Model: price.Model, Origin: OriginUser})
	}
	datedIndex, undatedIndex := c.getImportedIndexes()
	for _, listing := range slices.Concat(getBundledIndex().listings, datedIndex.listings, undatedIndex.listings) {
		addEntry(ModelEntry{Provider: listing.Provider, Model: listing.Name, Origin: listing.origin})
	}
	slices.SortFunc(entries, func(a, b ModelEntry) int {
		return cmp.Or(
			cmp.Compare(a.getSortRank(), b.getSortRank()),
			cmp.Compare(a.Provider, b.Provider),
			cmp.Compare(a.Model, b.Model),
		)
	})
	return entries
}

func (e ModelEntry) getSortRank() int {
	if e.Origin == OriginUser {
		return -1
	}
	if i := slices.Index(modelVendors, e.Provider); i >= 0 {
		return i
	}
	return len(modelVendors)
}

// suggestionIndex finds the models that share trigrams with a name. It has one model for each base name.
type suggestionIndex struct {
	models                []ModelEntry
	trigramCounts         []int
	modelIndexesByTrigram map[string][]int
}

func newSuggestionIndex(models []ModelEntry) *suggestionIndex {
	index := &suggestionIndex{modelIndexesByTrigram: map[string][]int{}}
	seenBaseNames := map[string]bool{}
	for _, model := range models {
		baseName := getBaseName(model.Model)
		if seenBaseNames[baseName] {
			continue
		}
		seenBaseNames[baseName] = true
		trigrams := computeTrigrams(model.Model)
		for trigram := range trigrams {
			index.modelIndexesByTrigram[trigram] = append(index.modelIndexesByTrigram[trigram], len(index.models))
		}
		index.models = append(index.models, model)
		index.trigramCounts = append(index.trigramCounts, len(trigrams))
	}
	return index
}

// SuggestModels returns up to 5 priced models with names similar to name, most similar first. They are alias
// suggestions and are never applied automatically.
func (c *Catalog) SuggestModels(name string) []ModelEntry {
	const maxSuggestions, minSimilarity = 5, 0.4
	index := c.getSuggestionIndex()
	queryTrigrams := computeTrigrams(name)
	sharedCounts := make([]int, len(index.models))
	for trigram := range queryTrigrams {
		for _, modelIndex := range index.modelIndexesByTrigram[trigram] {
			sharedCounts[modelIndex]++
		}
	}
	getSimilarity := func(modelIndex int) float64 {
		return 2 * float64(sharedCounts[modelIndex]) / float64(len(queryTrigrams)+index.trigramCounts[modelIndex]+1)
	}
	var candidateIndexes []int
	for modelIndex := range index.models {
		if getSimilarity(modelIndex) >= minSimilarity {
			candidateIndexes = append(candidateIndexes, modelIndex)
		}
	}
	slices.SortStableFunc(
		candidateIndexes,
		func(a, b int) int { return cmp.Compare(getSimilarity(b), getSimilarity(a)) },
	)
	var suggestions []ModelEntry
	for _, modelIndex := range candidateIndexes[:min(len(candidateIndexes), maxSuggestions)] {
		suggestions = append(suggestions, index.models[modelIndex])
	}
	return suggestions
}

func getBaseName(name string) string {
	return dateSuffixPattern.ReplaceAllString(normalizeName(name[strings.LastIndexByte(name, '/')+1:]), "")
}

// computeTrigrams returns the trigrams of name, ignoring separators because deployment names such as gpt4o-prod omit
// them.
func computeTrigrams(name string) map[string]bool {
	query := "^" + strings.ReplaceAll(getBaseName(name), "-", "") + "$"
	trigrams := map[string]bool{}
	for i := range len(query) - 2 {
		trigrams[query[i:i+3]] = true
	}
	return trigrams
}

// PricePeriod is a price row effective on the days [EffectiveFrom, Until). Its rates are before discounts.
type PricePeriod struct {
	PriceRow
	// Until is the exclusive end day, or calendar.MaxDay.
	Until  calendar.Day `json:"until"`
	Source RateSource   `json:"source"`
}

// GetPriceHistory returns the model's price periods, oldest first, or nil if it is unpriced. Names are resolved as in
// GetRate.
func (c *Catalog) GetPriceHistory(provider, model string) []PricePeriod {
	candidates := c.resolveCandidates(provider, model)
	type tierRegion struct{ tier, region string }
	var days []calendar.Day
	tierRegions := map[tierRegion]bool{}
	for _, row := range candidates.listAllRows() {
		days = append(days, 0, row.EffectiveFrom)
		tierRegions[tierRegion{tier: row.Tier, region: row.Region}] = true
	}
	days = sortUnique(days)

	var history []PricePeriod
	for region := range tierRegions {
		var currentPeriods []PricePeriod
		closePeriods := func(day calendar.Day) {
			for _, pricePeriod := range currentPeriods {
				pricePeriod.Until = day
				history = append(history, pricePeriod)
			}
		}
		for _, day := range days {
			priceList := candidates.listPeriods(region.tier, region.region, day)
			if !slices.EqualFunc(currentPeriods, priceList, func(a, b PricePeriod) bool {
				return a.Source == b.Source && hasSameRates(a.PriceRow, b.PriceRow)
			}) {
				closePeriods(day)
				currentPeriods = priceList
			}
		}
		closePeriods(calendar.MaxDay)
	}
	slices.SortFunc(history, func(a, b PricePeriod) int { return compareRows(a.PriceRow, b.PriceRow) })
	return history
}

// listPeriods returns the price list in effect on day for exactly this tier and region, or nil.
func (c *priceCandidates) listPeriods(tier, region string, day calendar.Day) (periods []PricePeriod) {
	var priceList []PriceRow
	rate := Rate{Provider: c.provider, Source: RateSource{Origin: OriginUser, Alias: c.alias}}
	i := slices.IndexFunc(c.userPriceLists, func(rows []PriceRow) bool {
		_, ok := selectRow(rows, tier, region, rateConditions{day: day})
		return ok
	})
	if i >= 0 {
		priceList = findPriceList(c.userPriceLists[i], tier, region, day)
	} else if listing, rows := c.selectListing(tier, day); listing != nil {
		priceList = findPriceList(rows, tier, region, day)
		rate.setListing(listing)
	}
	for _, row := range priceList {
		row.Model = cmp.Or(row.Model, rate.Model)
		row.Provider = cmp.Or(row.Provider, rate.Provider)
		row.EffectiveFrom = day
		row.Rates = maps.Clone(row.Rates)
		periods = append(periods, PricePeriod{PriceRow: row, Source: rate.Source})
	}
	return periods
}

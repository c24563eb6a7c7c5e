package catalog

import (
	"cmp"
	"slices"
)

// priceCandidates holds every price that could apply to one provider and model name.
type priceCandidates struct {
	provider string // The billing provider, or "" if unknown.
	alias    string
	// geography is the region implied by a Bedrock ID, or "".
	geography      string
	userPriceLists [][]PriceRow // Most specific name first.
	// bundledListing and datedListing have price history; undatedListing is a series of snapshots.
	bundledListing, datedListing, undatedListing *modelListing
	discounts                                    []Discount // Most specific first, then latest.
}

func (c *Catalog) resolveCandidates(provider, model string) *priceCandidates {
	candidates := &priceCandidates{provider: NormalizeProvider(provider)}
	parsedName := parseModelName(model)
	var keys []string
	for _, key := range parsedName.keys[:parsedName.exactKeyCount] {
		if alias, ok := c.aliasByKey[key]; ok {
			alias = c.resolveAliasChain(alias)
			// A user price for the alias name takes precedence.
			keys = slices.Clone(parsedName.keys[:parsedName.exactKeyCount])
			candidates.alias = alias.Name
			candidates.provider = cmp.Or(NormalizeProvider(alias.Provider), candidates.provider)
			parsedName = parseModelName(alias.Model)
			break
		}
	}
	keys = append(keys, parsedName.keys...)
	candidates.geography = parsedName.geography

	// Instrumentation often logs the SDK's name instead of the hosting provider.
	isSDKName := candidates.provider == providerOpenAI || candidates.provider == providerAnthropic
	if parsedName.impliedProvider != "" && (candidates.provider == "" || isSDKName) {
		candidates.provider = parsedName.impliedProvider
		isSDKName = false
	}
	preferredProviders := slices.Concat(
		[]string{candidates.provider},
		parsedName.providerPrefixes,
		[]string{parsedName.impliedProvider},
	)
	if candidates.provider == "" && len(parsedName.providerPrefixes) > 0 &&
		getBundledIndex().providers[parsedName.providerPrefixes[0]] {
		candidates.provider = parsedName.providerPrefixes[0]
	}
	primaryListing := candidates.findListings(c, preferredProviders, parsedName.buildCatalogKeys())
	if primaryListing != nil {
		keys = append(keys, normalizeName(primaryListing.Name))
		isSeller := slices.Contains(modelVendors, primaryListing.Provider) ||
			slices.Contains(preferredProviders[1:], primaryListing.Provider)
		if isSeller && (candidates.provider == "" || isSDKName) {
			candidates.provider = primaryListing.Provider
		}
	}

	// A user price may be named openai/gpt-5 while the logs use gpt-5.
	var userKeys parsedModelName
	for _, key := range keys {
		userKeys.addKeys(key, candidates.provider+"/"+key)
	}
	for _, key := range userKeys.keys {
		candidates.addUserPrices(c.userPricesByKey[key])
	}
	candidates.addDiscounts(c.overrides.Discounts, userKeys.keys)
	return candidates
}

// resolveAliasChain returns the alias with Model set to the final target of its chain.
func (c *Catalog) resolveAliasChain(alias Alias) Alias {
	for range c.aliasByKey { // The iteration limit terminates an alias cycle in unvalidated overrides.
		nextAlias, ok := c.aliasByKey[normalizeName(alias.Model)]
		if !ok {
			break
		}
		alias.Model = nextAlias.Model
		alias.Provider = cmp.Or(alias.Provider, nextAlias.Provider)
	}
	return alias
}

// findListings sets each catalog's listing unless another catalog has one with a better-matching provider, and returns
// the primary listing.
func (c *priceCandidates) findListings(catalog *Catalog, preferredProviders, keys []string) *modelListing {
	datedIndex, undatedIndex := catalog.getImportedIndexes()
	matches := []listingMatch{
		getBundledIndex().findNearestListing(preferredProviders, keys),
		datedIndex.findNearestListing(preferredProviders, keys),
		undatedIndex.findNearestListing(preferredProviders, keys),
	}
	var nearestMatch listingMatch
	for _, match := range matches {
		if match.modelListing != nil && (nearestMatch.modelListing == nil || match.distance < nearestMatch.distance) {
			nearestMatch = match
		}
	}
	for i, target := range []**modelListing{&c.bundledListing, &c.datedListing, &c.undatedListing} {
		// A vendor's price history also applies to a reseller that has only a snapshot.
		match := matches[i]
		if match.modelListing != nil &&
			(match.distance == nearestMatch.distance || nearestMatch.IsUndated && usesListPricesOf(nearestMatch.Provider, match.Provider)) {
			*target = match.modelListing
		}
	}
	if c.datedListing != nil && c.bundledListing != nil &&
		(c.datedListing.AsOf <= c.bundledListing.AsOf || isOutdated(c.datedListing, c.bundledListing)) {
		c.datedListing = nil
	}
	return cmp.Or(c.bundledListing, c.datedListing, c.undatedListing)
}

// usesListPricesOf reports whether provider is known to charge the list prices of listedBy.
func usesListPricesOf(provider, listedBy string) bool {
	return provider == listedBy || slices.Contains(resellers, provider) && slices.Contains(modelVendors, listedBy)
}

// addUserPrices adds the user's rows for this provider, then those for any provider. If the provider is unknown, it
// falls back to the provider of the first row.
func (c *priceCandidates) addUserPrices(rows []PriceRow) {
	providers := []string{c.provider, ""}
	if c.provider == "" && len(rows) > 0 {
		providers[1] = rows[0].Provider
	}
	for _, provider := range slices.Compact(providers) {
		providerRows, _ := removeMatching(rows, func(row PriceRow) bool {
			return row.Provider != provider
		})
		if len(providerRows) > 0 {
			c.userPriceLists = append(c.userPriceLists, providerRows)
		}
	}
}

func (c *priceCandidates) addDiscounts(discounts []Discount, keys []string) {
	provider := c.provider
	if provider == "" && len(c.userPriceLists) > 0 {
		provider = c.userPriceLists[0][0].Provider
	}
	// getMatchRank returns 0 for an exact model and provider match, higher values for less specific matches, and -1
	// for no match.
	getMatchRank := func(discount Discount) int {
		id := discount.getKey()
		keyIndex := slices.Index(keys, id.model)
		if id.model == "" {
			keyIndex = len(keys)
		}
		switch {
		case keyIndex < 0 || id.provider != "" && id.provider != provider:
			return -1
		case id.provider == "":
			return 2*keyIndex + 1
		}
		return 2 * keyIndex
	}
	c.discounts, _ = removeMatching(discounts, func(discount Discount) bool { return getMatchRank(discount) < 0 })
	slices.SortFunc(c.discounts, func(a, b Discount) int {
		return cmp.Or(cmp.Compare(getMatchRank(a), getMatchRank(b)), cmp.Compare(b.EffectiveFrom, a.EffectiveFrom))
	})
}

func (c *priceCandidates) listAllRows() []PriceRow {
	rows := slices.Concat(c.userPriceLists...)
	for _, listing := range []*modelListing{c.bundledListing, c.datedListing, c.undatedListing} {
		if listing != nil {
			rows = append(rows, listing.getRows()...)
		}
	}
	return rows
}

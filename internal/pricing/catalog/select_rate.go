package catalog

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

const batchTier = "batch"

var batchDiscountFactor = money.MustParse("0.5")

// computeRate computes a rate without the cache. It returns nil if there is no price.
func (c *priceCandidates) computeRate(tier, region string, conditions rateConditions) *Rate {
	priceRegion := normalizeRegion(region)
	// A Bedrock ID's geography prefix determines the price, regardless of the calling region.
	if c.geography != "" && (c.geography != anyRegion || region == "") {
		priceRegion = normalizeRegion(c.geography)
	}
	rate := &Rate{Provider: c.provider, Tier: tier, Source: RateSource{Alias: c.alias}}

	var catalogRow PriceRow
	listing, rows := c.selectListing(tier, conditions.day)
	if listing != nil {
		listRegion := priceRegion
		// A reseller's data center region does not imply the vendor's regional surcharge.
		if listing.Provider != c.provider && len(listRegion) > len("us") {
			listRegion = ""
		}
		catalogRow, _ = selectRow(rows, tier, listRegion, conditions)
	}
	row, isUserPrice := c.findUserRow(tier, priceRegion, conditions)
	switch {
	case isUserPrice:
		rate.Provider = cmp.Or(rate.Provider, row.Provider)
		rate.Model = row.Model
		rate.Source.Origin = OriginUser
	case catalogRow.Rates != nil:
		row = catalogRow
		rate.setListing(listing)
	default:
		return nil
	}

	if row.Tier != tier && tier == batchTier {
		row = row.scaleTokenRates(batchDiscountFactor)
		rate.Source.IsBatchHalfRate = true
	} else if row.Tier != tier {
		rate.assumptions = append(rate.assumptions, tier+" tier at the standard rate")
	}
	if priceRegion != "" && row.Region == "" && c.geography == "" &&
		(isUserPrice || !c.hasUniformRegionalPrice(listing)) {
		rate.assumptions = append(rate.assumptions, "region "+priceRegion+" has no known rate")
	}
	i := slices.IndexFunc(c.discounts, func(discount Discount) bool {
		return discount.EffectiveFrom <= conditions.day
	})
	if i >= 0 {
		rate.Source.DiscountPercent = c.discounts[i].Percent
	}
	rate.Region = row.Region
	rate.EffectiveFrom = row.EffectiveFrom
	rate.AbovePromptTokens = row.AbovePromptTokens
	rate.TimeWindow = row.TimeWindow
	rate.setRates(row.Rates, catalogRow.Rates)
	return rate
}

func (r *Rate) setListing(listing *modelListing) {
	r.Model = listing.Name
	r.Source.Origin = listing.origin
	r.Source.AsOf = listing.AsOf
	if r.Provider != listing.Provider {
		r.Source.ListedBy = listing.Provider
	}
	if !usesListPricesOf(r.Provider, listing.Provider) {
		r.assumptions = append(r.assumptions, "the rates that "+listing.Provider+" lists")
	}
}

func (c *priceCandidates) findUserRow(tier, region string, conditions rateConditions) (PriceRow, bool) {
	for _, rows := range c.userPriceLists {
		if row, ok := selectRow(rows, tier, region, conditions); ok {
			return row, true
		}
	}
	return PriceRow{}, false
}

// selectRow prefers a matching tier to a matching region, since prices vary more by tier.
func selectRow(rows []PriceRow, tier, region string, conditions rateConditions) (PriceRow, bool) {
	for _, candidateTier := range []string{tier, ""} {
		for _, candidateRegion := range listFallbackRegions(region) {
			priceList := findPriceList(rows, candidateTier, candidateRegion, conditions.day)
			row, ok := findPriceRow(priceList, conditions)
			if !ok {
				continue
			}
			// Tool fees are the same in every prompt size band.
			baseRow, _ := findPriceRow(priceList, rateConditions{})
			row.Rates = maps.Clone(row.Rates)
			for component, fee := range baseRow.Rates {
				if _, exists := row.Rates[component]; !exists && component.isFee() {
					row.Rates[component] = fee
				}
			}
			return row, true
		}
	}
	return PriceRow{}, false
}

// hasUniformRegionalPrice reports whether a model is known to have no regional surcharge.
func (c *priceCandidates) hasUniformRegionalPrice(listing *modelListing) bool {
	isDocumented := listing.Provider == providerAnthropic || listing.Provider == providerOpenAI ||
		listing.Provider == providerAWS ||
		strings.HasPrefix(listing.Name, "claude-")
	return isDocumented && listing.Provider == c.provider &&
		!slices.ContainsFunc(listing.getRows(), func(row PriceRow) bool { return row.Region != "" })
}

// selectListing returns the listing with the most up-to-date price for day, and its rows.
func (c *priceCandidates) selectListing(tier string, day calendar.Day) (*modelListing, []PriceRow) {
	listing := cmp.Or(c.datedListing, c.bundledListing)
	if listing == nil && c.undatedListing == nil {
		return nil, nil
	}
	if listing == nil {
		return c.undatedListing, getSnapshotRows(c.undatedListing, day, true)
	}
	currentRow := findBaseRow(listing.getRows(), day)
	// Some catalog versions omit service tiers.
	if listing == c.datedListing && c.bundledListing != nil && findPriceList(listing.getRows(), tier, "", day) == nil &&
		hasSameBaseRates(currentRow, findBaseRow(c.bundledListing.getRows(), day)) {
		listing = c.bundledListing
	}
	if c.undatedListing != nil {
		rows := getSnapshotRows(c.undatedListing, day, false)
		snapshotRow := findBaseRow(rows, day)
		isNewPrice := snapshotRow.EffectiveFrom > listing.AsOf &&
			snapshotRow.EffectiveFrom >= currentRow.EffectiveFrom &&
			!hasHistoricalRates(listing, snapshotRow, snapshotRow.EffectiveFrom)
		if isNewPrice {
			return c.undatedListing, rows
		}
	}
	return listing, listing.getRows()
}

// getSnapshotRows returns the rows of the latest snapshot on or before day. If shouldBackdate is true, the first
// snapshot also applies to earlier days.
func getSnapshotRows(listing *modelListing, day calendar.Day, shouldBackdate bool) []PriceRow {
	firstSnapshotDay := calendar.MaxDay
	selectedDay := calendar.Day(-1)
	for _, row := range listing.getRows() {
		firstSnapshotDay = min(firstSnapshotDay, row.EffectiveFrom)
		if row.EffectiveFrom <= day {
			selectedDay = max(selectedDay, row.EffectiveFrom)
		}
	}
	if shouldBackdate {
		selectedDay = max(selectedDay, firstSnapshotDay)
	}
	rows, _ := removeMatching(listing.getRows(), func(row PriceRow) bool { return row.EffectiveFrom != selectedDay })
	if shouldBackdate && selectedDay == firstSnapshotDay {
		for i := range rows {
			rows[i].EffectiveFrom = 0
		}
	}
	return rows
}

// findBaseRow returns the row in effect on day with no tier, region, prompt size band or time window, or the zero
// PriceRow.
func findBaseRow(rows []PriceRow, day calendar.Day) PriceRow {
	for _, row := range findPriceList(rows, "", "", day) {
		if row.AbovePromptTokens == 0 && row.TimeWindow.IsZero() {
			return row
		}
	}
	return PriceRow{}
}

func hasSameBaseRates(a, b PriceRow) bool {
	return a.Rates[ComponentInput] == b.Rates[ComponentInput] && a.Rates[ComponentOutput] == b.Rates[ComponentOutput]
}

// hasHistoricalRates reports whether the listing had row's input and output rates on any day up to until. A snapshot
// with such rates is redundant or outdated.
func hasHistoricalRates(listing *modelListing, row PriceRow, until calendar.Day) bool {
	return slices.ContainsFunc(listing.getRows(), func(priceRow PriceRow) bool {
		return priceRow.Tier == "" && priceRow.AbovePromptTokens == 0 && priceRow.EffectiveFrom <= until &&
			hasSameBaseRates(priceRow, row)
	})
}

// isOutdated reports whether the latest price in listing a has been superseded in listing b.
func isOutdated(a, b *modelListing) bool {
	latestRowA := findBaseRow(a.getRows(), calendar.MaxDay)
	latestRowB := findBaseRow(b.getRows(), calendar.MaxDay)
	return latestRowA.EffectiveFrom < latestRowB.EffectiveFrom && !hasSameBaseRates(latestRowA, latestRowB) &&
		hasHistoricalRates(b, latestRowA, latestRowB.EffectiveFrom)
}

package catalog

import (
	"slices"
	"strings"
)

// RateBoundaries are the prompt sizes and times of day at which some rate changes. Requests with the same model,
// provider, tier, region and UTC day have the same rate if they fall between the same boundaries.
type RateBoundaries struct {
	// PromptSizes are thresholds in tokens. A request belongs to the greatest threshold that its prompt exceeds.
	PromptSizes []int64 `json:"prompt_sizes"`
	// Minutes are offsets from midnight UTC, starting at 0. A request belongs to the latest offset at or before its
	// time.
	Minutes []int `json:"minutes"`
	// TimeDependentNames are substrings. Minutes apply only to models whose lowercase name contains one of them.
	TimeDependentNames []string `json:"timed_names"`
}

// GetRateBoundaries returns the catalog's boundaries, with each list sorted.
func (c *Catalog) GetRateBoundaries() RateBoundaries {
	bundledBoundaries := getBundledHeader().Boundaries
	boundaries := RateBoundaries{
		PromptSizes:        slices.Clone(bundledBoundaries.PromptSizes),
		Minutes:            slices.Clone(bundledBoundaries.Minutes),
		TimeDependentNames: slices.Clone(bundledBoundaries.TimeDependentNames),
	}
	for _, price := range c.overrides.Prices {
		boundaries.addRow(PriceRow{Price: price})
	}
	for _, model := range c.overrides.ImportedModels {
		boundaries.addModel(model)
	}
	for _, alias := range c.overrides.Aliases {
		target := strings.ToLower(c.resolveAliasChain(alias).Model)
		if slices.ContainsFunc(boundaries.TimeDependentNames, func(substring string) bool {
			return strings.Contains(target, substring)
		}) {
			boundaries.TimeDependentNames = append(
				boundaries.TimeDependentNames,
				findLongestWord(normalizeName(alias.Name)),
			)
		}
	}
	boundaries.sortUnique()
	return boundaries
}

func (b *RateBoundaries) addModel(model Model) {
	isTimeDependent := false
	for _, priceRow := range model.Rows {
		b.addRow(priceRow)
		isTimeDependent = isTimeDependent || !priceRow.TimeWindow.IsZero()
	}
	if isTimeDependent {
		for _, key := range append([]string{normalizeName(model.Name)}, model.AlternateNames...) {
			b.TimeDependentNames = append(b.TimeDependentNames, findLongestWord(key))
		}
	}
}

func (b *RateBoundaries) addRow(priceRow PriceRow) {
	if priceRow.AbovePromptTokens > 0 {
		b.PromptSizes = append(b.PromptSizes, priceRow.AbovePromptTokens)
	}
	if !priceRow.TimeWindow.IsZero() {
		b.Minutes = append(b.Minutes, 0, priceRow.TimeWindow.From, priceRow.TimeWindow.Until)
	}
}

func (b *RateBoundaries) sortUnique() {
	b.PromptSizes = sortUnique(b.PromptSizes)
	b.Minutes = sortUnique(b.Minutes)
	b.TimeDependentNames = sortUnique(b.TimeDependentNames)
}

// findLongestWord returns the longest word of key, which every variant of the name contains regardless of its
// separators.
func findLongestWord(key string) (longestWord string) {
	for word := range strings.SplitSeq(strings.TrimSuffix(key, "*"), "-") {
		if len(word) > len(longestWord) {
			longestWord = word
		}
	}
	return longestWord
}

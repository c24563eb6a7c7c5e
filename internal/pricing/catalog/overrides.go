package catalog

import (
	"maps"
	"slices"
	"strings"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Alias maps a logged model name, such as an Azure deployment or a Bedrock profile, to a priced model.
type Alias struct {
	Name  string `json:"name"`
	Model string `json:"model"`
	// Provider, if set, overrides the logged provider.
	Provider string `json:"provider,omitempty"`
}

// Discount reduces every rate that matches Provider and Model; an empty field matches all. Only the most specific
// discount in effect applies.
type Discount struct {
	Provider      string       `json:"provider,omitempty"`
	Model         string       `json:"model,omitempty"`
	Percent       money.Amount `json:"percent"`
	EffectiveFrom calendar.Day `json:"effective_from,omitzero"`
}

// Overrides holds a workspace's overrides of the bundled catalog. Its methods are copy-on-write, so existing copies
// are unaffected.
type Overrides struct {
	Prices         []Price    `json:"prices,omitempty"`
	Aliases        []Alias    `json:"aliases,omitempty"`
	Discounts      []Discount `json:"discounts,omitempty"`
	ImportedModels []Model    `json:"imported,omitempty"`
}

type priceListKey struct {
	model, provider, tier, region string
	effectiveFrom                 calendar.Day
}

func (p Price) getPriceListKey() priceListKey {
	return priceListKey{
		model:         normalizeName(p.Model),
		provider:      NormalizeProvider(p.Provider),
		tier:          normalizeTier(p.Tier),
		region:        normalizeRegion(p.Region),
		effectiveFrom: p.EffectiveFrom,
	}
}

// normalizePrice returns p with canonical names and floating-point error removed from its rates.
func (p Price) normalizePrice() Price {
	id := p.getPriceListKey()
	p.Model = strings.TrimSpace(p.Model)
	p.Provider = id.provider
	p.Tier = id.tier
	p.Region = id.region
	p.Rates = maps.Clone(p.Rates)
	for component, rate := range p.Rates {
		// Spreadsheets may write 0.3 as 0.30000000000000004. Round relative errors up to 1e-15.
		if roundedRate := rate.Round(rateDecimals); !rate.Abs().MulRatio(1, 1e15).Less(rate.Sub(roundedRate).Abs()) {
			p.Rates[component] = roundedRate
		}
	}
	return p
}

// removeMatching returns a copy of items without those for which isMatch is true, and the number removed.
func removeMatching[T any](items []T, isMatch func(T) bool) ([]T, int) {
	remainingItems := slices.DeleteFunc(slices.Clone(items), isMatch)
	return remainingItems, len(items) - len(remainingItems)
}

// AddPrices adds prices, replacing each stored price list that they belong to. It returns the number of stored rows
// removed.
func (o *Overrides) AddPrices(prices []Price) (replacedCount int) {
	replacedLists := map[priceListKey]bool{}
	for _, price := range prices {
		replacedLists[price.getPriceListKey()] = true
	}
	o.Prices, replacedCount = removeMatching(o.Prices, func(price Price) bool {
		return replacedLists[price.getPriceListKey()]
	})
	for _, price := range prices {
		o.Prices = append(o.Prices, price.normalizePrice())
	}
	return replacedCount
}

// RemovePrices removes the price list that contains the given price, and returns the number of rows removed.
func (o *Overrides) RemovePrices(price Price) (removedCount int) {
	o.Prices, removedCount = removeMatching(o.Prices, func(stored Price) bool {
		return stored.getPriceListKey() == price.getPriceListKey()
	})
	return removedCount
}

// AddAlias adds an alias, and reports whether it replaced one with the same name.
func (o *Overrides) AddAlias(alias Alias) (isReplaced bool) {
	isReplaced = o.RemoveAlias(alias.Name)
	o.Aliases = append(o.Aliases, Alias{
		Name:     strings.TrimSpace(alias.Name),
		Model:    strings.TrimSpace(alias.Model),
		Provider: NormalizeProvider(alias.Provider),
	})
	return isReplaced
}

// RemoveAlias removes the named alias, and reports whether it existed.
func (o *Overrides) RemoveAlias(name string) bool {
	var removedCount int
	o.Aliases, removedCount = removeMatching(o.Aliases, func(alias Alias) bool {
		return normalizeName(alias.Name) == normalizeName(name)
	})
	return removedCount > 0
}

// AddDiscount adds a discount, and reports whether it replaced one with the same Provider, Model and EffectiveFrom.
func (o *Overrides) AddDiscount(discount Discount) (isReplaced bool) {
	isReplaced = o.RemoveDiscount(discount)
	discount.Provider = NormalizeProvider(discount.Provider)
	discount.Model = strings.TrimSpace(discount.Model)
	o.Discounts = append(o.Discounts, discount)
	return isReplaced
}

// RemoveDiscount removes the discount with the same Provider, Model and EffectiveFrom, and reports whether it existed.
func (o *Overrides) RemoveDiscount(discount Discount) bool {
	var removedCount int
	o.Discounts, removedCount = removeMatching(o.Discounts, func(stored Discount) bool {
		return stored.getKey() == discount.getKey()
	})
	return removedCount > 0
}

func (d Discount) getKey() priceListKey {
	return priceListKey{
		model:         normalizeName(d.Model),
		provider:      NormalizeProvider(d.Provider),
		effectiveFrom: d.EffectiveFrom,
	}
}

// AddImportedModels adds models from ParsePublicCatalog, and returns the number of new or changed models. An older
// catalog never replaces a newer one. Each undated catalog is appended to the history as a snapshot.
func (o *Overrides) AddImportedModels(models []Model) (changedCount int) {
	type modelKey struct {
		provider, name string
		isUndated      bool
	}
	o.ImportedModels = slices.Clone(o.ImportedModels)
	indexByKey := map[modelKey]int{}
	for i, model := range o.ImportedModels {
		indexByKey[modelKey{provider: model.Provider, name: normalizeName(model.Name), isUndated: model.IsUndated}] = i
	}
	for _, model := range models {
		key := modelKey{provider: model.Provider, name: normalizeName(model.Name), isUndated: model.IsUndated}
		i, exists := indexByKey[key]
		if !exists {
			indexByKey[key] = len(o.ImportedModels)
			o.ImportedModels = append(o.ImportedModels, model)
			changedCount++
			continue
		}
		storedModel := o.ImportedModels[i]
		if model.AsOf < storedModel.AsOf {
			continue
		}
		if model.IsUndated {
			model.Rows = appendSnapshot(storedModel.Rows, model.Rows, model.AsOf)
		}
		if !slices.EqualFunc(storedModel.Rows, model.Rows, isSameRow) {
			changedCount++
		}
		o.ImportedModels[i] = model
	}
	return changedCount
}

// appendSnapshot appends snapshotRows, dated day, to history unless they equal the latest snapshot.
func appendSnapshot(history, snapshotRows []PriceRow, day calendar.Day) []PriceRow {
	var latestDay calendar.Day
	for _, priceRow := range history {
		latestDay = max(latestDay, priceRow.EffectiveFrom)
	}
	latestRows, _ := removeMatching(history, func(priceRow PriceRow) bool {
		return priceRow.EffectiveFrom != latestDay
	})
	if slices.EqualFunc(latestRows, snapshotRows, hasSameRates) {
		return history
	}
	earlierRows, _ := removeMatching(history, func(priceRow PriceRow) bool { return priceRow.EffectiveFrom >= day })
	return append(earlierRows, snapshotRows...)
}

func isSameRow(a, b PriceRow) bool { return a.EffectiveFrom == b.EffectiveFrom && hasSameRates(a, b) }

func hasSameRates(a, b PriceRow) bool {
	return a.Tier == b.Tier && a.Region == b.Region && a.AbovePromptTokens == b.AbovePromptTokens &&
		a.TimeWindow == b.TimeWindow && maps.Equal(a.Rates, b.Rates)
}

// RemoveImportedModels removes all imported models and returns their count.
func (o *Overrides) RemoveImportedModels() (removedCount int) {
	removedCount = len(o.ImportedModels)
	o.ImportedModels = nil
	return removedCount
}

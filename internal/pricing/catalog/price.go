// Package catalog resolves provider rates from bundled, dated list prices and the user's prices, aliases and
// discounts.
package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// rateDecimals keeps the price of a single token exact in a money.Amount.
const rateDecimals = money.Decimals - 6

// Component is a separately priced quantity. Its value is the column name in a prices file.
type Component string

// Tokens are priced per million; searches and requests per thousand.
const (
	ComponentInput          Component = "input"
	ComponentOutput         Component = "output"
	ComponentCacheRead      Component = "cache_read"
	ComponentCacheWrite     Component = "cache_write"
	ComponentCacheWriteLong Component = "cache_write_long"
	ComponentReasoning      Component = "reasoning"
	ComponentInputAudio     Component = "input_audio"
	ComponentInputImage     Component = "input_image"
	ComponentInputVideo     Component = "input_video"
	ComponentCacheReadAudio Component = "cache_read_audio"
	ComponentCacheReadImage Component = "cache_read_image"
	ComponentOutputAudio    Component = "output_audio"
	ComponentOutputImage    Component = "output_image"
	ComponentWebSearch      Component = "web_search"
	ComponentFileSearch     Component = "file_search"
	ComponentRequest        Component = "request"
)

// Components lists every component in display order.
var Components = []Component{
	ComponentInput,
	ComponentOutput,
	ComponentCacheRead,
	ComponentCacheWrite,
	ComponentCacheWriteLong,
	ComponentReasoning,
	ComponentInputAudio,
	ComponentInputImage,
	ComponentInputVideo,
	ComponentCacheReadAudio,
	ComponentCacheReadImage,
	ComponentOutputAudio,
	ComponentOutputImage,
	ComponentWebSearch,
	ComponentFileSearch,
	ComponentRequest,
}

// GetUnitSize returns the quantity that the component's rate applies to.
func (c Component) GetUnitSize() int64 {
	if c.isFee() {
		return 1000
	}
	return 1_000_000
}

func (c Component) isFee() bool {
	return c == ComponentWebSearch || c == ComponentFileSearch || c == ComponentRequest
}

// Price is one row of a price list. Rows with the same Model, Provider, Tier, Region and EffectiveFrom form one list,
// which a later list replaces entirely.
type Price struct {
	Model    string `json:"model,omitempty"`
	Provider string `json:"provider,omitempty"` // Empty matches any provider.
	Tier     string `json:"service_tier,omitempty"`
	Region   string `json:"region,omitempty"`
	// EffectiveFrom is a UTC day. 0 means no start date.
	EffectiveFrom calendar.Day `json:"effective_from,omitzero"`
	// AbovePromptTokens restricts the row to requests with a longer prompt. The row then prices the entire request.
	AbovePromptTokens int64 `json:"above_prompt_tokens,omitzero"`
	// Rates are in USD per Component.GetUnitSize units. A missing key means that the rate is unspecified.
	Rates map[Component]money.Amount `json:"rates"`
}

// PriceRow is a Price with an optional daily time window.
type PriceRow struct {
	Price
	TimeWindow TimeWindow `json:"hours,omitzero"`
}

// TimeWindow is a daily window in minutes after midnight UTC, which may wrap past midnight. The zero value matches any
// time that no other row in the list matches.
type TimeWindow struct {
	From           int  `json:"from"`
	Until          int  `json:"until"`
	IsWeekdaysOnly bool `json:"weekdays_only,omitzero"`
}

// IsZero reports whether the window is unset.
func (w TimeWindow) IsZero() bool { return w == TimeWindow{} }

func (w TimeWindow) String() string {
	if w.IsZero() {
		return ""
	}
	text := fmt.Sprintf("%02d:%02d–%02d:%02d UTC", w.From/60, w.From%60, w.Until/60, w.Until%60)
	if w.IsWeekdaysOnly {
		text += ", Monday to Friday"
	}
	return text
}

func (w TimeWindow) containsTime(conditions rateConditions) bool {
	switch {
	case w.IsWeekdaysOnly && conditions.isWeekend:
		return false
	case w.From <= w.Until:
		return w.From <= conditions.minute && conditions.minute < w.Until
	}
	return w.From <= conditions.minute || conditions.minute < w.Until
}

// rateConditions holds the request attributes, other than names, that a rate depends on.
type rateConditions struct {
	day          calendar.Day
	minute       int
	isWeekend    bool
	promptTokens int64
}

func newRateConditions(timestamp time.Time, promptTokens int64) rateConditions {
	seconds := max(timestamp.Unix(), 0)
	day := seconds / 86400
	// Day 0 was a Thursday.
	return rateConditions{
		day:          calendar.Day(day),
		minute:       int(seconds % 86400 / 60),
		isWeekend:    (day+3)%7 >= 5,
		promptTokens: promptTokens,
	}
}

// Model is one public catalog's pricing of one model at one provider.
type Model struct {
	Provider string `json:"provider"`
	Name     string `json:"name"`
	// AlternateNames are other names of the model. A name that ends in * also matches release suffixes such as
	// -preview-05-06 and -002.
	AlternateNames []string `json:"names,omitempty"`
	// AsOf is the date of the catalog.
	AsOf calendar.Day `json:"as_of"`
	// IsUndated is true if the catalog has no price history. EffectiveFrom of each row is then the day it was first
	// observed.
	IsUndated bool       `json:"undated,omitzero"`
	Rows      []PriceRow `json:"rows"`
}

// findPriceList returns the rows of the price list in effect on day for tier and region, or nil.
func findPriceList(rows []PriceRow, tier, region string, day calendar.Day) (priceList []PriceRow) {
	for _, priceRow := range rows {
		switch {
		case priceRow.Tier != tier || priceRow.Region != region || priceRow.EffectiveFrom > day:
		case priceList == nil || priceRow.EffectiveFrom > priceList[0].EffectiveFrom:
			priceList = []PriceRow{priceRow}
		case priceRow.EffectiveFrom == priceList[0].EffectiveFrom:
			priceList = append(priceList, priceRow)
		}
	}
	return priceList
}

// findPriceRow returns the row of priceList with the highest AbovePromptTokens that the prompt exceeds. Rows with a
// matching time window take precedence.
func findPriceRow(priceList []PriceRow, conditions rateConditions) (bestRow PriceRow, found bool) {
	for _, useTimeWindow := range []bool{true, false} {
		for _, priceRow := range priceList {
			matchesTime := !useTimeWindow && priceRow.TimeWindow.IsZero() ||
				useTimeWindow && priceRow.TimeWindow.containsTime(conditions)
			matchesBand := priceRow.AbovePromptTokens == 0 || conditions.promptTokens > priceRow.AbovePromptTokens
			if matchesTime && matchesBand && (!found || priceRow.AbovePromptTokens > bestRow.AbovePromptTokens) {
				bestRow = priceRow
				found = true
			}
		}
		if found {
			break
		}
	}
	return bestRow, found
}

// scaleTokenRates returns a copy with token rates multiplied by factor. Tool fees do not vary by tier or region and
// are unchanged.
func (r PriceRow) scaleTokenRates(factor money.Amount) PriceRow {
	rates := make(map[Component]money.Amount, len(r.Rates))
	for component, rate := range r.Rates {
		if !component.isFee() {
			rate = rate.Mul(factor).Round(rateDecimals)
		}
		rates[component] = rate
	}
	r.Rates = rates
	return r
}

func compareRows(a, b PriceRow) int {
	return cmp.Or(
		cmp.Compare(a.EffectiveFrom, b.EffectiveFrom),
		cmp.Compare(a.Region, b.Region),
		cmp.Compare(a.Tier, b.Tier),
		cmp.Compare(a.TimeWindow.From, b.TimeWindow.From),
		cmp.Compare(a.AbovePromptTokens, b.AbovePromptTokens),
	)
}

// sortUnique sorts values in place and removes duplicates.
func sortUnique[T cmp.Ordered](values []T) []T {
	slices.Sort(values)
	return slices.Compact(values)
}

// BuildTokenRates returns a rate map of the non-nil token rates from a form or scenario.
func BuildTokenRates(input, output, cacheRead, cacheWrite, cacheWriteLong *money.Amount) map[Component]money.Amount {
	rates := map[Component]money.Amount{}
	for component, rate := range map[Component]*money.Amount{
		ComponentInput:          input,
		ComponentOutput:         output,
		ComponentCacheRead:      cacheRead,
		ComponentCacheWrite:     cacheWrite,
		ComponentCacheWriteLong: cacheWriteLong,
	} {
		if rate != nil {
			rates[component] = *rate
		}
	}
	return rates
}

// Package fx converts amounts to the reporting currency using user-supplied dated exchange rates.
package fx

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
)

// Table converts amounts to one target currency. It is safe for concurrent use.
type Table struct {
	targetCurrency money.Currency
	// ratesByPair indexes each rate in both directions.
	ratesByPair map[money.Currency]map[money.Currency][]*Rate
	// historyByCurrency is computed lazily, since central bank files list dozens of currencies.
	historyByCurrency map[money.Currency]func() QuoteHistory
}

// NewTable indexes rates. The caller must not modify rates afterwards.
func NewTable(targetCurrency money.Currency, rates []Rate) *Table {
	table := &Table{
		targetCurrency:    targetCurrency.NormalizeCode(),
		ratesByPair:       map[money.Currency]map[money.Currency][]*Rate{},
		historyByCurrency: map[money.Currency]func() QuoteHistory{},
	}
	addRate := func(from, targetCurrency money.Currency, rate *Rate) {
		if table.ratesByPair[from] == nil {
			table.ratesByPair[from] = map[money.Currency][]*Rate{}
			table.historyByCurrency[from] = sync.OnceValue(func() QuoteHistory { return table.buildHistory(from) })
		}
		table.ratesByPair[from][targetCurrency] = append(table.ratesByPair[from][targetCurrency], rate)
	}
	for i := range rates {
		rate := &rates[i]
		addRate(rate.From, rate.To, rate)
		addRate(rate.To, rate.From, rate)
	}
	return table
}

// GetTargetCurrency returns the currency that the table converts to.
func (t *Table) GetTargetCurrency() money.Currency { return t.targetCurrency }

// ListSourceCurrencies returns the sorted currencies in the rates, excluding the target currency.
func (t *Table) ListSourceCurrencies() []money.Currency {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(t.ratesByPair)), func(currency money.Currency) bool {
		return currency == t.targetCurrency
	})
}

// GetHistory returns the quotes from a currency to the target currency. It is empty if there is no direct or cross
// rate.
func (t *Table) GetHistory(from money.Currency) QuoteHistory {
	getHistory := t.historyByCurrency[from.NormalizeCode()]
	if getHistory != nil &&
		from.NormalizeCode() != t.targetCurrency {
		return getHistory()
	}
	return nil
}

// CanConvert reports whether a currency has a rate on day, and therefore on all later days.
func (t *Table) CanConvert(from money.Currency, day calendar.Day) bool {
	if from.NormalizeCode() == t.targetCurrency {
		return true
	}
	history := t.GetHistory(from)
	return len(history) > 0 && history[0].EffectiveFrom <= day
}

// ConvertAmount converts an amount at the rate in effect on day. It returns false if there is no rate.
func (t *Table) ConvertAmount(amount money.Amount, from money.Currency, day calendar.Day) (money.Amount, bool) {
	if amount.IsZero() || from.NormalizeCode() == t.targetCurrency {
		return amount, true
	}
	quote, hasQuote := t.GetHistory(from).FindQuote(day)
	if !hasQuote {
		return money.Zero, false
	}
	return quote.ConvertAmount(amount), true
}

// buildDirectHistory returns the quotes of a currency pair from its rates in either direction.
func (t *Table) buildDirectHistory(from, to money.Currency) (quoteHistory QuoteHistory) {
	for _, rate := range t.ratesByPair[from][to] {
		ratio := Ratio{numerator: rate.Rate, denominator: money.One}
		if rate.From != from {
			ratio = ratio.GetInverse()
		}
		quoteHistory = append(quoteHistory, Quote{Ratio: ratio, EffectiveFrom: rate.Day, RateDay: rate.Day})
	}
	// If a day has rates in both directions, the one that needs no division sorts last and takes precedence.
	getDivisionRank := func(quote Quote) int {
		return quote.denominator.Cmp(money.One) * quote.denominator.Cmp(money.One)
	}
	slices.SortStableFunc(quoteHistory, func(a, b Quote) int {
		return cmp.Or(cmp.Compare(a.EffectiveFrom, b.EffectiveFrom), getDivisionRank(b)-getDivisionRank(a))
	})
	return quoteHistory
}

// buildHistory uses the direct rate until it is stale, and then the most recent direct or cross rate.
func (t *Table) buildHistory(from money.Currency) (quoteHistory QuoteHistory) {
	type crossPath struct {
		intermediateCurrency money.Currency
		firstLeg, secondLeg  QuoteHistory
	}
	directHistory := t.buildDirectHistory(from, t.targetCurrency)
	paths := []crossPath{}
	var days []calendar.Day
	for _, quote := range directHistory {
		days = append(days, quote.EffectiveFrom, quote.EffectiveFrom+MaxRateAgeDays+1)
	}
	for _, intermediateCurrency := range slices.Sorted(maps.Keys(t.ratesByPair[from])) {
		if len(t.ratesByPair[intermediateCurrency][t.targetCurrency]) > 0 {
			path := crossPath{
				intermediateCurrency: intermediateCurrency,
				firstLeg:             t.buildDirectHistory(from, intermediateCurrency),
				secondLeg:            t.buildDirectHistory(intermediateCurrency, t.targetCurrency),
			}
			for _, quote := range slices.Concat(path.firstLeg, path.secondLeg) {
				days = append(days, quote.EffectiveFrom)
			}
			paths = append(paths, path)
		}
	}
	slices.Sort(days)
	for _, day := range slices.Compact(days) {
		bestQuote, hasQuote := directHistory.FindQuote(day)
		if !hasQuote || bestQuote.IsStale(day) {
			for _, path := range paths {
				quote, found := computeCrossQuote(path.firstLeg, path.secondLeg, day)
				if found &&
					(!hasQuote || quote.RateDay > bestQuote.RateDay) {
					bestQuote, bestQuote.IntermediateCurrency, hasQuote = quote, path.intermediateCurrency, true
				}
			}
		}
		bestQuote.EffectiveFrom = day
		if hasQuote {
			quoteHistory = append(quoteHistory, bestQuote)
		}
	}
	return quoteHistory
}

func computeCrossQuote(firstLeg, secondLeg QuoteHistory, day calendar.Day) (Quote, bool) {
	firstQuote, hasFirst := firstLeg.FindQuote(day)
	secondQuote, hasSecond := secondLeg.FindQuote(day)
	if !hasFirst || !hasSecond || !IsRateInRange(firstQuote.ToFloat()*secondQuote.ToFloat()) {
		return Quote{}, false
	}
	return Quote{
		numerator:   firstQuote.numerator.Mul(secondQuote.numerator),
		denominator: firstQuote.denominator.Mul(secondQuote.denominator),
		RateDay:     min(firstQuote.RateDay, secondQuote.RateDay),
	}, true
}

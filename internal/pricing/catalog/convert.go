package catalog

import (
	"fmt"
	"sync"
	"time"

	"tokenmargin/internal/calendar"
	"tokenmargin/internal/fx"
	"tokenmargin/internal/money"
)

// currencyConverter converts USD rates to targetCurrency.
type currencyConverter struct {
	targetCurrency money.Currency
	usdHistory     fx.QuoteHistory
	zone           *time.Location

	mu             sync.RWMutex
	convertedRates map[conversionKey]*Rate
}

type conversionKey struct {
	usdRate *Rate
	ratio   fx.Ratio
}

// SetExchangeTable configures a newly created catalog to return rates in table's target currency, at the exchange rate
// of each day in zone. It returns the receiver. GetPriceHistory and SearchModels remain in USD.
func (c *Catalog) SetExchangeTable(table *fx.Table, zone *time.Location) *Catalog {
	if table.GetTargetCurrency() != money.USD {
		c.converter = &currencyConverter{
			targetCurrency: table.GetTargetCurrency(),
			usdHistory:     table.GetHistory(money.USD),
			zone:           zone,
			convertedRates: map[conversionKey]*Rate{},
		}
	}
	return c
}

// GetRate returns the rate for a request, or nil if it is unpriced or its day has no exchange rate. Queries that
// resolve to the same rate return the same pointer.
func (c *Catalog) GetRate(rateQuery RateQuery) *Rate {
	usdRate := c.GetUSDRate(rateQuery)
	if c.converter == nil || usdRate == nil {
		return usdRate
	}
	if quote, hasQuote := c.converter.findQuote(rateQuery); hasQuote {
		return c.converter.convertRate(conversionKey{usdRate: usdRate, ratio: quote.Ratio})
	}
	return nil
}

// ConvertCost converts usdCost to the catalog's currency. It returns false if the query's day has no exchange rate.
func (c *Catalog) ConvertCost(usdCost money.Amount, rateQuery RateQuery) (money.Amount, bool) {
	if c.converter == nil {
		return usdCost, true
	}
	if quote, hasQuote := c.converter.findQuote(rateQuery); hasQuote {
		return quote.ConvertAmount(usdCost), true
	}
	return money.Zero, false
}

func (c *currencyConverter) findQuote(rateQuery RateQuery) (fx.Quote, bool) {
	if rateQuery.ExchangeDay == 0 {
		rateQuery.ExchangeDay = calendar.GetDay(rateQuery.Timestamp.In(c.zone))
	}
	return c.usdHistory.FindQuote(rateQuery.ExchangeDay)
}

// convertRate converts unit prices instead of costs, so that cost remains linear in the counts.
func (c *currencyConverter) convertRate(key conversionKey) *Rate {
	c.mu.RLock()
	cachedRate := c.convertedRates[key]
	c.mu.RUnlock()
	if cachedRate != nil {
		return cachedRate
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.convertedRates[key] == nil {
		convertedRate := *key.usdRate
		convertedRate.Source.ExchangeRate = fmt.Sprintf("%s %s a dollar", key.ratio.RoundForDisplay(), c.targetCurrency)
		for field := range convertedRate.quantityRates {
			convertedRate.quantityRates[field].rate = key.ratio.ConvertAmount(convertedRate.quantityRates[field].rate).
				Round(rateDecimals)
		}
		convertedRate.computeUnitCosts()
		c.convertedRates[key] = &convertedRate
	}
	return c.convertedRates[key]
}

package conversation

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// unitPrices holds a rate as one price per usage field. It gives the same total as catalog.Rate with a third of the
// arithmetic.
type unitPrices struct {
	rate         *catalog.Rate
	priceByField [usage.QuantityCount]money.Amount
	// lowerTier holds the prices of the next lower prompt-size tier. It is loaded lazily.
	lowerTier *unitPrices
}

func newUnitPrices(rate *catalog.Rate) *unitPrices {
	if rate == nil {
		return nil
	}
	prices := &unitPrices{rate: rate}
	for field := range prices.priceByField {
		var unitCounts usage.Counts
		unitCounts[field] = 1
		prices.priceByField[field] = rate.ComputeCost(&unitCounts).GetTotal()
	}
	return prices
}

// computeCost prices counts, which is a prefix of a usage.Counts.
func (p *unitPrices) computeCost(counts []int64) (cost money.Amount) {
	for field, count := range counts {
		if count != 0 {
			cost = cost.Add(p.priceByField[field].MulInt(count))
		}
	}
	return cost
}

// getForPromptSize returns the prices that would apply to request if its prompt were shortened to promptTokens.
func (p *unitPrices) getForPromptSize(
	promptTokens int64,
	priceCatalog *catalog.Catalog,
	request *ledger.Request,
) *unitPrices {
	for p.rate.AbovePromptTokens > 0 && promptTokens <= p.rate.AbovePromptTokens {
		if p.lowerTier == nil {
			rateQuery := request.Dimensions.BuildRateQuery(request.Day)
			rateQuery.PromptTokens = p.rate.AbovePromptTokens
			p.lowerTier = newUnitPrices(priceCatalog.GetRate(rateQuery))
		}
		if p.lowerTier == nil || p.lowerTier.rate.AbovePromptTokens >= p.rate.AbovePromptTokens {
			break
		}
		p = p.lowerTier
	}
	return p
}

// pricedRequest is a request with its cost.
type pricedRequest struct {
	*ledger.Request
	counts usage.Counts
	// prices is nil if the model has no rate. cost is then the logged cost, or 0.
	prices               *unitPrices
	cost, calculatedCost money.Amount
}

func (p *pricedRequest) setRequest(request *ledger.Request, prices *unitPrices) {
	p.Request = request
	p.counts = request.GetCounts()
	p.prices = prices
	p.calculatedCost = money.Zero
	if prices != nil {
		p.calculatedCost = prices.computeCost(p.counts[:])
	}
	p.cost = p.calculatedCost
	if prices == nil || request.GetCostSource() != ledger.CostFromRate {
		p.cost = request.GetCost()
	}
}

// hasTokenPrices reports whether the request's cost can be attributed to individual tokens.
func (p *pricedRequest) hasTokenPrices() bool {
	return p.prices != nil && (p.cost.IsZero() || p.calculatedCost.IsPositive())
}

// scaleToBilledCost multiplies amount by cost/calculatedCost.
func (p *pricedRequest) scaleToBilledCost(amount money.Amount) money.Amount {
	if p.cost == p.calculatedCost {
		return amount
	}
	return amount.MulDiv(p.cost, p.calculatedCost)
}

package simulate

import (
	"cmp"

	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/levers"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// simulatedUsage is usage as served and priced under the scenario.
type simulatedUsage struct {
	day calendar.Day
	// ModelUsage has the dimensions of the model that serves the usage.
	ledger.ModelUsage
	// rate is that model's rate in the scenario's catalog, or nil.
	rate *catalog.Rate
	// downshiftedCost is the cost above a limit that downshifts. It equals Cost if the model is kept.
	downshiftedCost money.Amount
	// isRestricted is true if a guard rejected the usage or routed it to another model.
	isRestricted bool
}

func (u *simulatedUsage) canDownshift() bool { return u.downshiftedCost.Less(u.Cost.Priced) }

// loggedUsage is usage as logged, with the catalog query for its rate.
type loggedUsage struct {
	dailyUsage *ledger.DailyUsage
	dimensions *ledger.UsageDimensions
	query      catalog.RateQuery
	// rate is the baseline rate.
	rate *catalog.Rate
	// part, if not nil, selects one part of dailyUsage. dimensions, query and rate then describe that part.
	part *levers.UsagePart
}

func (u *loggedUsage) getCounts() *usage.Counts {
	if u.part != nil {
		return &u.part.Counts
	}
	return new(u.dailyUsage.GetCounts())
}

// usagePricer prices usage under a scenario. It holds caches, so each worker has its own.
type usagePricer struct {
	*scenarioReplay
	applier            *levers.Applier
	dimensionsByTarget map[string]*ledger.UsageDimensions
	tokenRatesByRate   map[*catalog.Rate]*pricing.TokenRates
	// Buffers that avoid an allocation per row or request.
	currentLogged loggedUsage
	currentUsage  simulatedUsage
}

// getTargetDimensions returns the dimensions, with the canonical name, of a model that the scenario routes requests to.
func (p *usagePricer) getTargetDimensions(model string) *ledger.UsageDimensions {
	if dimensions := p.dimensionsByTarget[model]; dimensions != nil {
		return dimensions
	}
	rate := p.priceCatalog.GetUSDRate(catalog.RateQuery{Model: model, Timestamp: p.scope.LastDay.ToTime()})
	dimensions := &ledger.UsageDimensions{Model: model, CanonicalModel: pricing.NewModelName(model, rate).CanonicalName}
	if p.dimensionsByTarget == nil {
		p.dimensionsByTarget = map[string]*ledger.UsageDimensions{}
	}
	p.dimensionsByTarget[model] = dimensions
	return dimensions
}

// priceUsage sets simulated to the usage as priced on plan under the scenario's swaps and provider prices, and the
// blocked models and features in guards.
func (p *usagePricer) priceUsage(
	simulated *simulatedUsage,
	logged *loggedUsage,
	plan *pricing.Plan,
	guards *pricing.Guards,
) {
	targetModel := p.findSwapTarget(logged.dimensions, plan)
	var decision pricing.Decision
	if guards != nil {
		requested := logged.dimensions
		if targetModel != "" {
			requested = p.getTargetDimensions(targetModel)
		}
		model := pricing.ModelName{Name: requested.Model, CanonicalName: requested.CanonicalModel}
		decision = guards.CheckAccess(model, logged.dimensions.Feature)
	}
	if decision.Action == pricing.ActionBlock {
		*simulated = newRejectedUsage(logged)
		return
	}
	p.priceWithModel(simulated, logged, cmp.Or(decision.Model, targetModel))
	simulated.isRestricted = !decision.IsAllowed()
}

func newRejectedUsage(logged *loggedUsage) simulatedUsage {
	return simulatedUsage{day: logged.dailyUsage.Day, Dimensions: logged.dimensions, isRestricted: true}
}

// findSwapTarget returns the target model of the first matching swap, or "".
func (r *scenarioReplay) findSwapTarget(dimensions *ledger.UsageDimensions, plan *pricing.Plan) string {
	for i := range r.scenario.Swaps {
		swap := &r.scenario.Swaps[i]
		if dimensions.MatchesModels(pricing.ModelSelector{Names: []string{swap.From}}) &&
			(swap.Plan == "" || pricing.IsSameName(swap.Plan, plan.Name)) &&
			(swap.Feature == "" || pricing.IsSameName(swap.Feature, dimensions.Feature)) {
			return swap.To
		}
	}
	return ""
}

// priceWithModel sets simulated to the usage as priced on model or, if model is empty, on the logged model.
func (p *usagePricer) priceWithModel(simulated *simulatedUsage, logged *loggedUsage, model string) {
	*simulated = simulatedUsage{}
	simulated.day = logged.dailyUsage.Day
	simulated.Dimensions = logged.dimensions
	simulated.rate = logged.rate
	switch {
	case logged.part != nil && (model == "" || logged.part.IsFixedCost):
		p.priceUsagePart(simulated, logged)
	case model != "":
		p.priceOnOtherModel(simulated, logged, model)
	default:
		simulated.AddDailyUsage(logged.dailyUsage, logged.dimensions, logged.rate)
		if p.priceCatalog != p.scope.Config.Catalog {
			p.applyNewRates(simulated, logged)
		}
		simulated.Cost.Priced = p.applyPriceChange(simulated.Cost.Priced, logged.dimensions, logged.rate)
	}
	simulated.downshiftedCost = simulated.Cost.Priced
}

// priceOnOtherModel prices usage on model, in the same tier and region.
func (p *usagePricer) priceOnOtherModel(simulated *simulatedUsage, logged *loggedUsage, model string) {
	query := logged.query
	query.Provider = ""
	query.Model = model
	simulated.Dimensions = p.getTargetDimensions(model)
	simulated.rate = p.priceCatalog.GetRate(query)
	// The model's price starts after this day. Use the latest price, because a cost of 0 would be a false saving.
	if simulated.rate == nil {
		query.Timestamp = p.scope.LastDay.ToTime()
		simulated.rate = p.priceCatalog.GetRate(query)
	}
	dailyUsage := logged.dailyUsage
	if logged.part != nil {
		dailyUsage = new(ledger.NewDailyUsage(dailyUsage.Day, 0, &logged.part.Counts, money.Zero, money.Zero))
	}
	simulated.AddDailyUsage(dailyUsage, simulated.Dimensions, simulated.rate)
	if logged.part != nil && logged.part.IsDiscarded {
		clear(simulated.CoreCounts[:])
	}
	// A failed or gateway-cached request costs 0 on any model.
	billedCost, _ := dailyUsage.GetReportedCosts()
	if logged.dimensions.HasBilledCost && billedCost.IsZero() && logged.rate != nil {
		simulated.Cost.Priced = money.Zero
	}
	simulated.Cost.Priced = p.applyPriceChange(simulated.Cost.Priced, simulated.Dimensions, simulated.rate)
}

// applyNewRates reprices simulated at the scenario's rates. A cost that does not come from a rate alone is scaled by
// scenarioCost/baselineCost, which preserves its ratio to the calculated cost.
func (r *scenarioReplay) applyNewRates(simulated *simulatedUsage, logged *loggedUsage) {
	rate := r.priceCatalog.GetRate(logged.query)
	if rate == nil {
		return
	}
	simulated.rate = rate
	baselineCost := simulated.CatalogCost.GetTotal()
	scenarioCost := rate.ComputeCost(logged.getCounts()).GetTotal()
	switch {
	case !logged.dimensions.HasBilledCost && logged.part == nil:
		simulated.Cost = money.Cost{Priced: scenarioCost}
	case baselineCost.IsPositive():
		simulated.Cost.Priced = simulated.Cost.Priced.MulDiv(scenarioCost, baselineCost)
	}
}

// applyPriceChange applies the ChangePercent of the most specific matching PriceChange, with the same precedence as
// catalog discounts.
func (r *scenarioReplay) applyPriceChange(
	cost money.Amount,
	dimensions *ledger.UsageDimensions,
	rate *catalog.Rate,
) money.Amount {
	var bestMatch *PriceChange
	for i := range r.scenario.ProviderPrices {
		priceChange := &r.scenario.ProviderPrices[i]
		if *priceChange != (PriceChange{}) &&
			priceChange.matchesUsage(dimensions, rate) &&
			(bestMatch == nil || priceChange.getSpecificity() > bestMatch.getSpecificity()) {
			bestMatch = priceChange
		}
	}
	if bestMatch == nil {
		return cost
	}
	return cost.Add(cost.Mul(convertPercentToFraction(bestMatch.ChangePercent)))
}

func (c *PriceChange) matchesUsage(dimensions *ledger.UsageDimensions, rate *catalog.Rate) bool {
	provider := dimensions.Provider
	if rate != nil && rate.Provider != "" {
		provider = rate.Provider
	}
	return (c.Model == "" || dimensions.MatchesModels(pricing.ModelSelector{Names: []string{c.Model}})) &&
		(c.Provider == "" || catalog.NormalizeProvider(c.Provider) == catalog.NormalizeProvider(provider))
}

func (c *PriceChange) getSpecificity() int { return 2*min(len(c.Model), 1) + min(len(c.Provider), 1) }

// downshiftUsage returns simulated as served above a limit that downshifts to model. The model is kept unless
// pricing.CanDownshift allows the change, and also if the cost would not fall, as with a discounted billed cost.
func (p *usagePricer) downshiftUsage(simulated *simulatedUsage, logged *loggedUsage, model string) simulatedUsage {
	if !simulated.Cost.Priced.IsPositive() {
		return *simulated
	}
	var target simulatedUsage
	p.priceWithModel(&target, logged, model)
	isCheaper := target.Cost.UnpricedCount == 0 && target.Cost.Priced.Less(simulated.Cost.Priced)
	if isCheaper && pricing.CanDownshift(p.getTokenRates(simulated), p.getTokenRates(&target)) {
		return target
	}
	return *simulated
}

// getTokenRates returns the rates of the model that serves simulated, after the scenario's price changes.
func (p *usagePricer) getTokenRates(simulated *simulatedUsage) *pricing.TokenRates {
	tokenRates, isCached := p.tokenRatesByRate[simulated.rate]
	if !isCached {
		if p.tokenRatesByRate == nil {
			p.tokenRatesByRate = map[*catalog.Rate]*pricing.TokenRates{}
		}
		tokenRates = pricing.NewTokenRates(simulated.rate)
		p.tokenRatesByRate[simulated.rate] = tokenRates
	}
	if tokenRates == nil || len(p.scenario.ProviderPrices) == 0 {
		return tokenRates
	}
	var changedRates pricing.TokenRates
	for i, tokenRate := range tokenRates {
		changedRates[i] = p.applyPriceChange(tokenRate, simulated.Dimensions, simulated.rate)
	}
	return &changedRates
}

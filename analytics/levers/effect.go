package levers

import (
	"slices"
	"strings"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// stackEffect is the effect of a Stack on one set of usage dimensions, for one plan and one set of rates. Every lever
// is linear in the counts, so the effect is computed once per field for sampleSize units. Applying it is then a dot
// product, and plan totals give the same result as per-customer usage.
type stackEffect struct {
	dimensions *ledger.UsageDimensions
	rate       *catalog.Rate
	// alternativeOffers holds the other models and tiers whose rates were used.
	alternativeOffers []*modelOffer
	// costsByStep holds the unit costs before the first lever and after each lever.
	costsByStep []unitCosts
	outputs     []flowOutput
	// isAffected is true if at least one lever matches this traffic.
	isAffected bool
}

// unitCosts holds the cost of sampleSize units of each logged field. loggedModel is separate from otherModels because
// a billed cost is scaled in proportion to it.
type unitCosts struct{ loggedModel, otherModels amountVector }

// flowOutput is one flow that remains after the last lever.
type flowOutput struct {
	servingConfig
	*modelOffer
	// coefficients[field][loggedField] is the amount of field produced per unit of loggedField.
	coefficients [usage.QuantityCount]amountVector
	// fields lists the fields that can be non-zero.
	fields []usage.Field
	cost   amountVector
}

// modelOffer is a model and tier with its unit prices.
type modelOffer struct {
	model      string
	isBatch    bool
	dimensions *ledger.UsageDimensions
	rate       *catalog.Rate
	unitPrices amountVector
}

func (s *Stack) getOfferRate(offer *modelOffer, dimensions *ledger.UsageDimensions, day calendar.Day) *catalog.Rate {
	rateQuery := dimensions.BuildRateQuery(day)
	rateQuery.Provider = offer.dimensions.Provider
	rateQuery.Model = offer.dimensions.Model
	rateQuery.Tier = offer.dimensions.Tier
	rate := s.scope.Config.Catalog.GetRate(rateQuery)
	// The model's price starts after day. Use the latest price, because a cost of 0 would be a false saving.
	if rate == nil && offer.model != "" {
		rateQuery.Timestamp = s.scope.LastDay.ToTime()
		rate = s.scope.Config.Catalog.GetRate(rateQuery)
	}
	return rate
}

func (s *Stack) newOffer(effect *stackEffect, day calendar.Day, model string, isBatch bool) *modelOffer {
	loggedDimensions := effect.dimensions
	offer := &modelOffer{model: model, isBatch: isBatch, rate: effect.rate,
		dimensions: &ledger.UsageDimensions{
			Provider:       loggedDimensions.Provider,
			Model:          loggedDimensions.Model,
			CanonicalModel: loggedDimensions.CanonicalModel,
			Tier:           loggedDimensions.Tier,
			Region:         loggedDimensions.Region,
			Feature:        loggedDimensions.Feature,
		}}
	if isBatch {
		offer.dimensions.Tier = batchTier
	}
	if model != "" {
		offer.dimensions.Provider = ""
		offer.dimensions.Model = model
		offer.dimensions.CanonicalModel = ""
	}
	if model != "" || isBatch {
		offer.rate, effect.alternativeOffers = s.getOfferRate(offer, loggedDimensions, day), append(
			effect.alternativeOffers,
			offer,
		)
	}
	// Without a rate, weight all tokens equally, so a logged cost scales with the share of requests. Batch halves it.
	if offer.rate == nil {
		for _, field := range tokenFields {
			offer.unitPrices[field] = money.One
			if isBatch {
				offer.unitPrices[field] = money.One.MulRatio(1, 2)
			}
		}
		return offer
	}
	offer.dimensions.CanonicalModel = offer.rate.Model
	for field := range offer.unitPrices {
		var unitCounts usage.Counts
		unitCounts[field] = 1
		offer.unitPrices[field] = offer.rate.ComputeCost(&unitCounts).GetTotal()
	}
	return offer
}

// sampleSize is the number of units of each field passed through the levers. One token's share of a measured saving
// would exceed the precision of money.Amount.
const sampleSize = 1_000_000

func divideBySampleSize(sampleAmount money.Amount) money.Amount {
	return sampleAmount.MulRatio(1, sampleSize)
}

func (o *modelOffer) priceFlow(flow *trafficFlow) (cost money.Amount) {
	if flow.isFixedCost {
		return flow.counts.sumTokens().Mul(flow.costPerToken)
	}
	for field := range flow.counts {
		if !flow.counts[field].IsZero() {
			cost = cost.Add(flow.counts[field].Mul(o.unitPrices[field]))
		}
	}
	return cost
}

func (s *servingConfig) usesLoggedModel() bool { return s.model == "" && !s.isFixedCost }

// isDiscountedTier reports whether the usage is in the batch or flex tier.
func isDiscountedTier(dimensions *ledger.UsageDimensions, rate *catalog.Rate) bool {
	tier := strings.ToLower(dimensions.Tier)
	if rate != nil {
		tier = rate.Tier
	}
	return tier == batchTier || tier == "flex"
}

func (s *Stack) newEffect(
	plan string,
	dimensions *ledger.UsageDimensions,
	day calendar.Day,
	rate *catalog.Rate,
) *stackEffect {
	effect := &stackEffect{dimensions: dimensions, rate: rate, costsByStep: make([]unitCosts, len(s.levers)+1)}
	var offers []*modelOffer
	getOffer := func(model string, isBatch bool) *modelOffer {
		i := slices.IndexFunc(offers, func(offer *modelOffer) bool {
			return offer.model == model && offer.isBatch == isBatch
		})
		if i < 0 {
			i = len(offers)
			offers = append(offers, s.newOffer(effect, day, model, isBatch))
		}
		return offers[i]
	}
	for loggedField := range usage.QuantityCount {
		flows := make([]trafficFlow, 1)
		flows[0].counts[loggedField] = money.NewFromInt(sampleSize)
		for stepIndex := range effect.costsByStep {
			if stepIndex > 0 {
				flows = effect.applyLever(&s.levers[stepIndex-1], plan, flows, getOffer)
			}
			for i := range flows {
				flow := &flows[i]
				stepCost := &effect.costsByStep[stepIndex].otherModels[loggedField]
				if flow.usesLoggedModel() {
					stepCost = &effect.costsByStep[stepIndex].loggedModel[loggedField]
				}
				offer := getOffer(flow.model, flow.isBatch)
				*stepCost = stepCost.Add(offer.priceFlow(flow))
				if stepIndex == len(s.levers) {
					effect.recordOutput(flow, offer, loggedField)
				}
			}
		}
	}
	return effect
}

// applyLever returns the flows that result from applying one lever to flows.
func (e *stackEffect) applyLever(
	lever *preparedLever,
	plan string,
	flows []trafficFlow,
	getOffer func(string, bool) *modelOffer,
) (resultFlows []trafficFlow) {
	if lever.basis == Unmeasured || !lever.matchesPlan(plan) || !lever.matchesFeature(e.dimensions.Feature) {
		return flows
	}
	for _, flow := range flows {
		currentOffer := getOffer(flow.model, flow.isBatch)
		if flow.isFixedCost || !lever.matchesModel(currentOffer.dimensions) ||
			lever.TargetModel != "" &&
				(hasModel(currentOffer.dimensions, lever.TargetModel) || getOffer(lever.TargetModel, flow.isBatch).rate == nil) {
			resultFlows = mergeFlows(resultFlows, flow)
			continue
		}
		e.isAffected = true
		if currentOffer.rate == nil && lever.changesTokenMix() {
			resultFlows = mergeFlows(resultFlows, flow)
			continue
		}
		resultFlows = mergeFlows(
			resultFlows,
			lever.applyToFlow(
				flow,
				trafficGroup{plan: plan, feature: e.dimensions.Feature, model: e.dimensions.Model},
				isDiscountedTier(e.dimensions, e.rate),
			)...)
	}
	return resultFlows
}

// recordOutput stores the counts and cost that sampleSize units of loggedField produce in a flow.
func (e *stackEffect) recordOutput(flow *trafficFlow, offer *modelOffer, loggedField usage.Field) {
	i := slices.IndexFunc(e.outputs, func(output flowOutput) bool { return output.servingConfig == flow.servingConfig })
	if i < 0 {
		i = len(e.outputs)
		e.outputs = append(e.outputs, flowOutput{servingConfig: flow.servingConfig, modelOffer: offer})
	}
	output := &e.outputs[i]
	output.cost[loggedField] = offer.priceFlow(flow)
	for field := range usage.QuantityCount {
		if flow.counts[field].IsZero() {
			continue
		}
		output.coefficients[field][loggedField] = divideBySampleSize(flow.counts[field].Round(12))
		if !slices.Contains(output.fields, field) {
			output.fields = append(output.fields, field)
		}
	}
}

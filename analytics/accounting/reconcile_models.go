package accounting

import (
	"cmp"
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/billing"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing/catalog"
	"tokenmargin/internal/usage"
)

// notItemisedLabel is the row name for billed amounts without a model, and for logged models that the bill does not
// list.
const notItemisedLabel = "(not itemised)"

// modelNameResolver maps the model names in bills and logs to one normalized key and display name.
type modelNameResolver struct {
	snapshot         *ledger.Snapshot
	displayNameByKey map[string]string
	keyByDimensions  map[*ledger.UsageDimensions]string
	keyByBilledModel map[[2]string]string
	loggedKeys       map[string]bool
}

func newModelNameResolver(snapshot *ledger.Snapshot) *modelNameResolver {
	return &modelNameResolver{
		snapshot:         snapshot,
		displayNameByKey: map[string]string{"": notItemisedLabel},
		keyByDimensions:  map[*ledger.UsageDimensions]string{},
		keyByBilledModel: map[[2]string]string{},
		loggedKeys:       map[string]bool{},
	}
}

func (n *modelNameResolver) registerName(name ledger.ModelName) string {
	n.displayNameByKey[name.Key] = cmp.Or(n.displayNameByKey[name.Key], name.Name)
	return name.Key
}

func (n *modelNameResolver) resolveLoggedModel(dimensions *ledger.UsageDimensions) string {
	if _, exists := n.keyByDimensions[dimensions]; !exists {
		n.keyByDimensions[dimensions] = n.registerName(
			ledger.NormalizeModelName(dimensions.CanonicalModel, dimensions.Model),
		)
		n.loggedKeys[n.keyByDimensions[dimensions]] = true
	}
	return n.keyByDimensions[dimensions]
}

func (n *modelNameResolver) resolveBilledModel(providerBillDay *ledger.ProviderBillDay, model string) string {
	providerAndModel := [2]string{providerBillDay.Provider, model}
	if _, exists := n.keyByBilledModel[providerAndModel]; !exists && model != "" {
		n.keyByBilledModel[providerAndModel] = n.registerName(
			n.snapshot.ResolveBilledModel(providerBillDay.Provider, model, providerBillDay.Day),
		)
	}
	return n.keyByBilledModel[providerAndModel]
}

var webSearchKey = ledger.NormalizeModelName("", billing.WebSearchModel).Key

// dailyModelUsage holds the billed and logged usage of one model on one day.
type dailyModelUsage struct {
	// hasBilledAmount and hasTokenCounts are true if the bill lists the model with an amount or token counts,
	// respectively.
	hasBilledAmount, hasTokenCounts bool
	billedCost, loggedCost          money.Amount
	unpricedRequestCount            int64
	rateUsages                      []usageAtRate
	// isTierUnspecified is true if the bill's token counts have no tier. The rates of the logged usage are then used
	// instead.
	isTierUnspecified bool
	// isLoggedOnOtherDays is true if the day's amount is prorated from a longer period and the model appears in the
	// logs of any day.
	isLoggedOnOtherDays bool
}

// usageAtRate holds the billed and logged counts at one catalog rate. rate is nil for unpriced usage.
type usageAtRate struct {
	rate                       *catalog.Rate
	billedCounts, loggedCounts usage.Counts
}

func (m *dailyModelUsage) getOrCreateRateUsage(rate *catalog.Rate) *usageAtRate {
	i := slices.IndexFunc(m.rateUsages, func(rateUsage usageAtRate) bool { return rateUsage.rate == rate })
	if i < 0 {
		i = len(m.rateUsages)
		m.rateUsages = append(m.rateUsages, usageAtRate{rate: rate})
	}
	return &m.rateUsages[i]
}

func (d *ReconciledDay) getOrCreateModelUsage(key string) *dailyModelUsage {
	if d.usageByModel[key] == nil {
		d.usageByModel[key] = &dailyModelUsage{}
	}
	return d.usageByModel[key]
}

func newReconciledDay(
	snapshot *ledger.Snapshot,
	billedDay *ledger.ProviderBillDay,
	nameResolver *modelNameResolver,
) *ReconciledDay {
	reconciledDay := &ReconciledDay{
		ProviderBillDay: billedDay,
		usageByModel:    map[string]*dailyModelUsage{},
		totalsByModel:   map[string]*reconciliationTotals{},
	}
	for _, billPart := range reconciledDay.Parts {
		for _, item := range billPart.Items {
			if billPart.Measure == billing.MeasureMoney && reconciledDay.HasAmount {
				amount, _ := snapshot.Config.ExchangeTable.ConvertAmount(item.Amount, item.Currency, reconciledDay.Day)
				modelUsage := reconciledDay.getOrCreateModelUsage(
					nameResolver.resolveBilledModel(billedDay, item.Model),
				)
				modelUsage.hasBilledAmount = true
				modelUsage.billedCost = modelUsage.billedCost.Add(amount)
			}
		}
	}
	for _, billPart := range reconciledDay.Parts {
		for _, item := range billPart.Items {
			if billPart.Measure == billing.MeasureMoney || reconciledDay.ExcludesTier(item.Tier) {
				continue
			}
			rate := snapshot.Config.Catalog.GetRate(catalog.RateQuery{
				Provider:     reconciledDay.Provider,
				Model:        item.Model,
				Tier:         item.Tier,
				Region:       item.Region,
				Timestamp:    reconciledDay.Day.ToTime(),
				PromptTokens: item.MinPromptTokens,
				ExchangeDay:  reconciledDay.Day,
			})
			modelUsage := reconciledDay.getOrCreateModelUsage(nameResolver.resolveBilledModel(billedDay, item.Model))
			counts := item.Tokens.ToUsageCounts()
			modelUsage.hasTokenCounts = true
			modelUsage.isTierUnspecified = modelUsage.isTierUnspecified || item.Tier == ""
			searchUsage := reconciledDay.usageByModel[webSearchKey]
			if searchUsage != nil &&
				counts[usage.WebSearches] > 0 {
				searchUsage.hasTokenCounts = true
				searchUsage.getOrCreateRateUsage(rate).billedCounts[usage.WebSearches] += counts[usage.WebSearches]
				counts[usage.WebSearches] = 0
			}
			rateUsage := modelUsage.getOrCreateRateUsage(rate)
			for _, field := range billedFields {
				rateUsage.billedCounts[field] += counts[field]
			}
		}
	}
	return reconciledDay
}

var billedFields = [...]usage.Field{
	usage.UncachedInputTokens,
	usage.CacheReadTokens,
	usage.CacheWriteTokens,
	usage.CacheWriteLongTokens,
	usage.OutputTokens,
	usage.WebSearches,
}

func computeFieldCost(rate *catalog.Rate, field usage.Field, count int64) money.Amount {
	var counts usage.Counts
	counts[field] = count
	return rate.ComputeCost(&counts).GetTotal()
}

// addLoggedUsage adds logged usage to modelKey. Web search fees are recorded separately if the bill itemises them.
func (d *ReconciledDay) addLoggedUsage(
	snapshot *ledger.Snapshot,
	dailyUsage *ledger.DailyUsage,
	dimensions *ledger.UsageDimensions,
	modelKey string,
) {
	var totals ledger.Totals
	snapshot.AddDailyUsage(&totals, dailyUsage)
	if d.ExcludesTier(dimensions.Tier) {
		d.priorityTierCost = d.priorityTierCost.Add(totals.Cost.Priced)
		return
	}
	rate := dimensions.GetRate(dailyUsage.Day)
	counts := dailyUsage.GetCounts()
	if searchUsage := d.usageByModel[webSearchKey]; searchUsage != nil && rate != nil && counts[usage.WebSearches] > 0 {
		fee := computeFieldCost(rate, usage.WebSearches, counts[usage.WebSearches])
		searchUsage.loggedCost = searchUsage.loggedCost.Add(fee)
		totals.Cost.Priced = totals.Cost.Priced.Sub(fee)
		searchUsage.getOrCreateRateUsage(rate).loggedCounts[usage.WebSearches] += counts[usage.WebSearches]
		counts[usage.WebSearches] = 0
	}
	modelUsage := d.getOrCreateModelUsage(modelKey)
	modelUsage.loggedCost = modelUsage.loggedCost.Add(totals.Cost.Priced)
	modelUsage.unpricedRequestCount += totals.Cost.UnpricedCount
	rateUsage := modelUsage.getOrCreateRateUsage(rate)
	for _, field := range billedFields {
		rateUsage.loggedCounts[field] += counts[field]
	}
}

// computeModelTotals fills totalsByModel. Models billed in one combined amount share a row, and models with combined
// token counts are compared together.
func (d *ReconciledDay) computeModelTotals(nameResolver *modelNameResolver) {
	unitemisedUsage := d.getOrCreateModelUsage("")
	if unitemisedUsage.hasTokenCounts {
		for key, modelUsage := range d.usageByModel {
			if !modelUsage.hasTokenCounts && key != webSearchKey {
				unitemisedUsage.hasBilledAmount = unitemisedUsage.hasBilledAmount || modelUsage.hasBilledAmount
				unitemisedUsage.billedCost = unitemisedUsage.billedCost.Add(modelUsage.billedCost)
				unitemisedUsage.loggedCost = unitemisedUsage.loggedCost.Add(modelUsage.loggedCost)
				unitemisedUsage.unpricedRequestCount += modelUsage.unpricedRequestCount
				unitemisedUsage.rateUsages = append(unitemisedUsage.rateUsages, modelUsage.rateUsages...)
				delete(d.usageByModel, key)
			}
		}
	}
	isSpread := slices.ContainsFunc(d.Parts, func(billPart billing.BillDay) bool { return billPart.IsSpread })
	usagesByRowKey := map[string][]*dailyModelUsage{}
	for key, modelUsage := range d.usageByModel {
		modelUsage.isLoggedOnOtherDays = isSpread &&
			(nameResolver.loggedKeys[key] || key == "" && len(nameResolver.loggedKeys) > 0)
		if unitemisedUsage.hasBilledAmount && !modelUsage.hasBilledAmount {
			key = ""
		}
		usagesByRowKey[key] = append(usagesByRowKey[key], modelUsage)
	}
	for key, modelUsages := range usagesByRowKey {
		d.totalsByModel[nameResolver.displayNameByKey[key]] = d.compareModelUsages(modelUsages)
	}
	d.usageByModel = nil
}

func (d *ReconciledDay) compareModelUsages(modelUsages []*dailyModelUsage) *reconciliationTotals {
	totals := &reconciliationTotals{hasBilledAmount: d.HasAmount, hasTokenCounts: d.HasTokenCounts}
	var missingTrafficCost money.Amount
	var hasTokenCounts, hasLoggedUsage bool
	isPriced := true
	for _, modelUsage := range modelUsages {
		totals.billedCost = totals.billedCost.Add(modelUsage.billedCost)
		totals.loggedCost = totals.loggedCost.Add(modelUsage.loggedCost)
		totals.unpricedRequestCount += modelUsage.unpricedRequestCount
		trafficCost, isKnown := modelUsage.computeMissingTrafficCost()
		missingTrafficCost = missingTrafficCost.Add(trafficCost)
		isPriced = isPriced && isKnown
		hasTokenCounts = hasTokenCounts || modelUsage.hasTokenCounts
		hasLoggedUsage = hasLoggedUsage || modelUsage.isLoggedOnOtherDays
		for i := range modelUsage.rateUsages {
			rateUsage := &modelUsage.rateUsages[i]
			hasLoggedUsage = hasLoggedUsage || rateUsage.loggedCounts != (usage.Counts{})
			if d.HasTokenCounts {
				totals.billedTokens[0], totals.billedTokens[1] = totals.billedTokens[0]+rateUsage.billedCounts.GetPromptTokens(), totals.billedTokens[1]+rateUsage.billedCounts[usage.OutputTokens]
				totals.loggedTokens[0], totals.loggedTokens[1] = totals.loggedTokens[0]+rateUsage.loggedCounts.GetPromptTokens(), totals.loggedTokens[1]+rateUsage.loggedCounts[usage.OutputTokens]
			}
		}
	}
	difference := totals.billedCost.Sub(totals.loggedCost)
	switch {
	case !d.HasAmount:
		totals.uncomparedCost = totals.loggedCost
		totals.loggedCost = money.Zero
		d.unloggedCost = d.unloggedCost.Add(missingTrafficCost)
		return totals
	case hasTokenCounts && isPriced:
		totals.missingTrafficCost = missingTrafficCost
		totals.rateDifference = difference.Sub(missingTrafficCost)
	case hasTokenCounts && !hasLoggedUsage, d.HasTokenCounts && !hasTokenCounts && totals.billedCost.IsZero():
		// Either the bill or the logs have no usage for the model, so no rate is needed.
		totals.missingTrafficCost = difference
	}
	if d.IsIncludedInCOGS() {
		totals.differenceInCOGS = difference
	}
	return totals
}

// computeMissingTrafficCost returns the cost of billed minus logged tokens at catalog rates. Tokens that differ only
// in tier or prompt-size band cancel out, and appear as a rate difference. isKnown is false if the counts of unpriced
// tokens differ.
func (m *dailyModelUsage) computeMissingTrafficCost() (trafficCost money.Amount, isKnown bool) {
	for _, field := range billedFields {
		var billedCount, loggedCount int64
		for i := range m.rateUsages {
			billedCount += m.rateUsages[i].billedCounts[field]
			loggedCount += m.rateUsages[i].loggedCounts[field]
		}
		// Not all exports include web search counts.
		if billedCount == loggedCount || field == usage.WebSearches && billedCount == 0 {
			continue
		}
		sign := int64(cmp.Compare(billedCount, loggedCount))
		var cost money.Amount
		var totalWeight int64
		for i := range m.rateUsages {
			rateUsage := &m.rateUsages[i]
			weight := max(0, sign*(rateUsage.billedCounts[field]-rateUsage.loggedCounts[field]))
			if m.isTierUnspecified && loggedCount > 0 {
				weight = rateUsage.loggedCounts[field]
			}
			if weight > 0 && rateUsage.rate == nil {
				return money.Zero, false
			} else if weight > 0 {
				cost = cost.Add(computeFieldCost(rateUsage.rate, field, weight))
				totalWeight += weight
			}
		}
		trafficCost = trafficCost.Add(cost.MulRatio(sign*(billedCount-loggedCount), totalWeight).MulInt(sign))
	}
	return trafficCost, true
}

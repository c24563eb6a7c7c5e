package integration

import (
	"maps"
	"math/big"
	"slices"
	"time"
)

// This file is the reference implementation of docs/metrics.md. It processes one request and one day at a time in
// exact rational arithmetic, and shares no code with the product.

func (d *datasetFixture) getLocalDay(request fixtureRequest) time.Time {
	return newDate(request.timestamp.In(d.timeZone).Date())
}

// metricTotals maps a report key to its sum. A missing key means 0.
type metricTotals map[string]*big.Rat

func (m metricTotals) getValue(key string) *big.Rat {
	if m[key] == nil {
		return new(big.Rat)
	}
	return m[key]
}

func (m metricTotals) addValue(key string, value *big.Rat) { m[key] = addRat(m.getValue(key), value) }

func (m metricTotals) addTotals(other metricTotals) {
	for key, value := range other {
		m.addValue(key, value)
	}
}

// groupedTotals maps a row key to its metricTotals.
type groupedTotals map[string]metricTotals

func (g groupedTotals) addToGroup(key string, totals metricTotals) {
	if g[key] == nil {
		g[key] = metricTotals{}
	}
	g[key].addTotals(totals)
}

func (d *datasetFixture) findRate(request fixtureRequest, promptTokens int64) (bestRate *modelRate) {
	for i, rate := range d.rates {
		if rate.model != request.model || rate.from.After(request.timestamp) ||
			rate.abovePromptTokens > 0 && promptTokens <= rate.abovePromptTokens {
			continue
		}
		if bestRate == nil || rate.from.After(bestRate.from) ||
			rate.from.Equal(bestRate.from) && rate.abovePromptTokens > bestRate.abovePromptTokens {
			bestRate = &d.rates[i]
		}
	}
	return bestRate
}

// computeRequestTotals returns the meters, cost and cache metrics of one request.
func (d *datasetFixture) computeRequestTotals(request fixtureRequest) metricTotals {
	promptTokens := request.tokens[0] + request.tokens[1] + request.tokens[2] + request.tokens[3]
	totals := metricTotals{
		"requests":     newRat(1),
		"input_tokens": newRat(promptTokens),
		"tokens":       newRat(promptTokens + request.tokens[4]),
	}
	for i, tokenCount := range request.tokens {
		totals[tokenKeys[i]] = newRat(tokenCount)
	}
	rate := d.findRate(request, promptTokens)
	calculatedCost := new(big.Rat)
	if rate != nil {
		computeTokenCost := func(tokens int64, tokenIndex int) *big.Rat {
			if request.isBatch {
				return multiplyRat(big.NewRat(tokens, 2e6), mustParseRat(rate.prices[tokenIndex]))
			}
			return multiplyRat(big.NewRat(tokens, 1e6), mustParseRat(rate.prices[tokenIndex]))
		}
		for i, tokenCount := range request.tokens {
			calculatedCost = addRat(calculatedCost, computeTokenCost(tokenCount, i))
		}
		totals["uncached_cost"] = addRat(computeTokenCost(promptTokens, 0), computeTokenCost(request.tokens[4], 4))
		totals["read_savings"] = subtractRat(
			computeTokenCost(request.tokens[1], 0),
			computeTokenCost(request.tokens[1], 1),
		)
		totals["write_premium"] = subtractRat(
			addRat(computeTokenCost(request.tokens[2], 2), computeTokenCost(request.tokens[3], 3)),
			computeTokenCost(request.tokens[2]+request.tokens[3], 0),
		)
		totals["net_savings"] = subtractRat(totals["read_savings"], totals["write_premium"])
	}
	switch {
	case request.billedCost != "":
		totals["cost"] = mustParseRat(request.billedCost)
	case rate != nil:
		totals["cost"] = calculatedCost
	case request.estimatedCost != "":
		totals["cost"] = mustParseRat(request.estimatedCost)
	default:
		totals["unpriced_requests"] = newRat(1)
	}
	totals["billed_difference"] = subtractRat(totals.getValue("cost"), calculatedCost)
	totals["cogs"] = multiplyRat(totals.getValue("cost"), big.NewRat(100+d.overheadPercent, 100))
	return totals
}

// planStatus is a customer's plan, subscription state and seat count on one day.
type planStatus struct {
	plan          string
	activeVersion *planVersion // nil if the customer has no plan.
	isSubscribed  bool
	seats         int64
	// startDay is the first day of the continuous subscription to plan, or the end day of the last subscription if
	// isSubscribed is false.
	startDay time.Time
}

func (d *datasetFixture) getPlanStatus(subscriptions []fixtureSubscription, day time.Time) planStatus {
	status := planStatus{plan: "(no plan)", seats: 1}
	var previousSubscription fixtureSubscription
	for _, subscriptionEntry := range subscriptions {
		if subscriptionEntry.start.After(day) {
			break
		}
		if subscriptionEntry.plan != previousSubscription.plan ||
			!previousSubscription.end.IsZero() &&
				subscriptionEntry.start.After(previousSubscription.end.AddDate(0, 0, 1)) {
			status.startDay = subscriptionEntry.start
		}
		previousSubscription = subscriptionEntry
	}
	status.isSubscribed = previousSubscription.plan != "" &&
		(previousSubscription.end.IsZero() || !day.After(previousSubscription.end))
	if status.isSubscribed {
		status.plan = previousSubscription.plan
		status.seats = previousSubscription.seatCount
	} else {
		status.startDay = previousSubscription.end
	}
	for i, version := range d.planVersions {
		if (status.isSubscribed && version.name == status.plan || !status.isSubscribed && version.isDefault) &&
			!version.from.After(day) {
			status.plan = version.name
			status.activeVersion = &d.planVersions[i]
		}
	}
	return status
}

// listCycleDays returns the days of the billing cycle that contains day.
func (s planStatus) listCycleDays(day time.Time) (cycleDays []time.Time) {
	anchorDay := s.startDay.Day()
	if !s.isSubscribed || s.activeVersion.hasCalendarCycle {
		anchorDay = 1
	}
	isCycleStart := func(candidateDay time.Time) bool {
		return candidateDay.Day() == anchorDay ||
			candidateDay.Day() < anchorDay && candidateDay.AddDate(0, 0, 1).Day() == 1
	}
	for !isCycleStart(day) {
		day = day.AddDate(0, 0, -1)
	}
	for ; len(cycleDays) == 0 || !isCycleStart(day); day = day.AddDate(0, 0, 1) {
		cycleDays = append(cycleDays, day)
	}
	return cycleDays
}

// customerDay holds the plan status and totals of one customer on one day.
type customerDay struct {
	customer string
	day      time.Time
	planStatus
	metricTotals
}

// referenceLedger holds the expected daily totals computed from a datasetFixture.
type referenceLedger struct {
	*datasetFixture
	firstDay, lastDay time.Time
	customerDays      []customerDay // Sorted by customer, then day.
}

func formatMonth(day time.Time) string { return day.Format("2006-01") }

func (d *datasetFixture) findSubscriptions(customer string) []fixtureSubscription {
	return slices.DeleteFunc(slices.Clone(d.subscriptions), func(subscription fixtureSubscription) bool {
		return subscription.customer != customer
	})
}

func (d *datasetFixture) buildReferenceLedger() *referenceLedger {
	reference := &referenceLedger{datasetFixture: d, firstDay: newDate(9999, 1, 1)}
	dailyUsageByCustomer := map[string]groupedTotals{}
	activeMonths := map[string]bool{}
	for _, subscriptionEntry := range d.subscriptions {
		dailyUsageByCustomer[subscriptionEntry.customer] = groupedTotals{}
	}
	for _, request := range d.requests {
		day := d.getLocalDay(request)
		if dailyUsageByCustomer[request.customer] == nil {
			dailyUsageByCustomer[request.customer] = groupedTotals{}
		}
		dailyUsageByCustomer[request.customer].addToGroup(formatDate(day), d.computeRequestTotals(request))
		activeMonths[formatMonth(day)] = true
		if day.Before(reference.firstDay) {
			reference.firstDay = day
		}
		if day.After(reference.lastDay) {
			reference.lastDay = day
		}
	}
	for _, customer := range slices.Sorted(maps.Keys(dailyUsageByCustomer)) {
		subscriptions := d.findSubscriptions(customer)
		for day := reference.firstDay; !day.After(reference.lastDay); day = day.AddDate(0, 0, 1) {
			entry := customerDay{
				customer:     customer,
				day:          day,
				planStatus:   d.getPlanStatus(subscriptions, day),
				metricTotals: metricTotals{},
			}
			entry.addTotals(dailyUsageByCustomer[customer][formatDate(day)])
			if !activeMonths[formatMonth(day)] || !entry.isSubscribed && len(entry.metricTotals) == 0 {
				continue
			}
			if customer == "" {
				entry.planStatus = planStatus{plan: "(unattributed)"}
			}
			if entry.activeVersion != nil {
				entry.addValue("revenue", d.computeDailyRevenue(entry, subscriptions, dailyUsageByCustomer[customer]))
			}
			if entry.plan == "api" {
				entry.addValue("unpriced_markup", entry.getValue("unpriced_requests"))
			}
			entry.addValue("margin", subtractRat(entry.getValue("revenue"), entry.getValue("cogs")))
			reference.customerDays = append(reference.customerDays, entry)
		}
	}
	return reference
}

// computeDailyRevenue returns the day's prorated fees plus the day's increase in the cycle's usage charges.
func (d *datasetFixture) computeDailyRevenue(
	entry customerDay,
	subscriptions []fixtureSubscription,
	usageByDay groupedTotals,
) *big.Rat {
	cycleDays := entry.listCycleDays(entry.day)
	total := big.NewRat(entry.activeVersion.monthlyFee+entry.seats*entry.activeVersion.seatFee, int64(len(cycleDays)))
	if len(entry.metricTotals) == 0 {
		return total
	}
	for _, charge := range entry.activeVersion.charges {
		overage := new(big.Rat)
		for _, day := range cycleDays {
			status := d.getPlanStatus(subscriptions, day)
			if status.startDay.Equal(entry.startDay) &&
				status.isSubscribed == entry.isSubscribed {
				overage = subtractRat(
					overage,
					big.NewRat(charge.includedUnits+status.seats*charge.includedPerSeat, int64(len(cycleDays))),
				)
				if day.Before(entry.day) {
					overage = addRat(overage, usageByDay[formatDate(day)].getValue(charge.meter))
				}
			}
		}
		overageIncrease := subtractRat(clampAtZero(addRat(overage, entry.getValue(charge.meter))), clampAtZero(overage))
		total = addRat(
			total,
			multiplyRat(overageIncrease, divideRat(mustParseRat(charge.price), newRat(charge.unitsPerPrice))),
		)
	}
	return total
}

func clampAtZero(value *big.Rat) *big.Rat {
	if value.Sign() < 0 {
		return new(big.Rat)
	}
	return value
}

func (l *referenceLedger) isPartialMonth(month string) bool {
	return month == formatMonth(l.firstDay) && l.firstDay.Day() != 1 ||
		month == formatMonth(l.lastDay) && l.lastDay.AddDate(0, 0, 1).Day() != 1
}

func (v *planVersion) isFree() bool {
	return v != nil && v.monthlyFee == 0 && v.seatFee == 0 && len(v.charges) == 0
}

// computeCohorts returns totals by signup month for the signups that match the filter, up to its last day.
func (l *referenceLedger) computeCohorts(filter reportFilter) groupedTotals {
	firstDayByCustomer := map[string]time.Time{}
	cohorts := groupedTotals{}
	recordFirstDay := func(customer string, day time.Time) {
		if recordedDay, ok := firstDayByCustomer[customer]; customer != "" && (!ok || day.Before(recordedDay)) {
			firstDayByCustomer[customer] = day
		}
	}
	for _, subscriptionEntry := range l.subscriptions {
		recordFirstDay(subscriptionEntry.customer, subscriptionEntry.start)
	}
	for _, day := range l.customerDays {
		recordFirstDay(day.customer, day.day)
	}
	for customer, day := range firstDayByCustomer {
		subscriptions := l.findSubscriptions(customer)
		status := l.getPlanStatus(subscriptions, day)
		if !status.activeVersion.isFree() || day.Before(l.firstDay) || day.After(l.lastDay) ||
			!status.isSubscribed && day.Before(l.firstDay.AddDate(0, 0, 30)) ||
			!filter.matchesUsage(customer, status.plan, day) {
			continue
		}
		totals := metricTotals{"signups": newRat(1)}
		for timestamp := day; formatMonth(timestamp) <= formatMonth(l.lastDay) && !timestamp.After(filter.to); timestamp = timestamp.AddDate(0, 0, 1) {
			status := l.getPlanStatus(subscriptions, timestamp)
			if status.isSubscribed &&
				!status.activeVersion.isFree() {
				totals["converted"] = newRat(1)
			}
		}
		for _, day := range l.customerDays {
			switch {
			case day.customer != customer || day.day.After(filter.to):
			case day.activeVersion.isFree():
				totals.addTotals(metricTotals{
					"free_cogs":         day.getValue("cogs"),
					"cost":              day.getValue("cost"),
					"unpriced_requests": day.getValue("unpriced_requests"),
				})
			case day.activeVersion != nil: // A paid default plan also counts as a conversion.
				totals["converted"] = newRat(1)
			}
		}
		cohorts.addToGroup(formatMonth(day), totals)
	}
	return cohorts
}

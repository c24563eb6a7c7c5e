package simulate

import (
	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// setRequestedUsage sets an entry's Totals, requested usage and unrestrictedCost.
func (s *accountStatement) setRequestedUsage(entryIndex int) {
	entry := &s.entries[entryIndex]
	entry.unrestrictedCost = entry.Cost.Priced
	if s.changesCosts || entry.guards != nil || s.guarded != nil {
		s.repriceEntry(entry)
		entry.requested = &entry.repriced
	} else {
		entry.logged = ledger.LoggedUsage{Statement: &s.billing, EntryIndex: entryIndex}
		entry.requested = &entry.logged
	}
	if s.growthFactor != money.One {
		entry.grown = s.applyGrowth(entry.requested)
		entry.requested = &entry.grown
		entry.unrestrictedCost = entry.unrestrictedCost.Mul(s.growthFactor)
	}
}

func (s *accountStatement) applyGrowth(usage pricing.Usage) pricing.ScaledUsage {
	return pricing.ScaledUsage{Base: usage, Numerator: s.growthFactor, Denominator: money.One}
}

// repriceEntry recomputes an entry whose requests the scenario serves or prices differently.
func (s *accountStatement) repriceEntry(entry *simulatedEntry) {
	loggedCost := entry.Cost.Priced
	entry.Totals = ledger.Totals{}
	entry.repriced.Total = entry.Entry
	s.forEachSimulatedUsage(entry, false, func(simulated *simulatedUsage) {
		entry.AddTotals(&simulated.Totals)
		entry.isLimited = entry.isLimited || simulated.isRestricted
		if s.hasModelMeters {
			entry.repriced.ByModel = append(entry.repriced.ByModel, simulated.ModelUsage)
		}
	})
	// As in the ledger, days without a subscription accrue fees only if they have usage or an invoice.
	isFullyBlocked := entry.isLimited && entry.Totals == ledger.Totals{}
	if isFullyBlocked && entry.Interval.Subscription == nil && entry.Invoiced == nil {
		entry.Plan = new(entry.Plan.RemoveFees())
	}
	if s.leverStack != nil {
		// Lever shares are truncated at 18 decimals, which would turn a saving of 13.5 into 13.499999999999999999.
		entry.Cost.Priced = loggedCost.Add(entry.Cost.Priced.Sub(loggedCost).Round(14))
	}
	switch {
	case entry.guards == nil && s.guarded == nil:
		entry.unrestrictedCost = entry.Cost.Priced
	case s.changesCosts:
		entry.unrestrictedCost = money.Zero
		s.forEachUsage(entry, func(logged *loggedUsage) {
			var unrestricted simulatedUsage
			s.priceUsage(&unrestricted, logged, entry.Plan, nil)
			entry.unrestrictedCost = entry.unrestrictedCost.Add(unrestricted.Cost.Priced)
		})
	}
}

func (s *accountStatement) forEachUsage(entry *simulatedEntry, visit func(*loggedUsage)) {
	dailyUsage := s.account.DailyUsage.SelectRange(entry.From, entry.Until)
	for i := range dailyUsage {
		dimensions := s.scope.Dimensions[dailyUsage[i].DimensionsIndex]
		s.currentLogged = loggedUsage{
			dailyUsage: &dailyUsage[i],
			dimensions: dimensions,
			query:      dimensions.BuildRateQuery(dailyUsage[i].Day),
			rate:       dimensions.GetRate(dailyUsage[i].Day),
		}
		s.forEachUsagePart(entry.baselinePlan.Name, &s.currentLogged, visit)
	}
}

// forEachSimulatedUsage visits the entry's usage after guards. If needsDownshift is true, downshiftedCost is that of the
// entry's limit.
func (s *accountStatement) forEachSimulatedUsage(
	entry *simulatedEntry,
	needsDownshift bool,
	visit func(*simulatedUsage),
) {
	if s.guarded != nil {
		usageRecords := s.guarded.getUsageBetween(entry.From, entry.Until)
		for i := range usageRecords {
			visit(&usageRecords[i])
		}
		return
	}
	simulated := &s.currentUsage
	s.forEachUsage(entry, func(logged *loggedUsage) {
		s.priceUsage(simulated, logged, entry.Plan, entry.guards)
		if needsDownshift {
			simulated.downshiftedCost = s.downshiftUsage(simulated, logged, entry.limit.To).Cost.Priced
		}
		visit(simulated)
	})
}

// applyLimit returns the entry's usage after a limit that applies pro rata. It must be called in entry order.
func (s *accountStatement) applyLimit(entryIndex int) pricing.Usage {
	entry := &s.entries[entryIndex]
	if entry.limit == nil || s.guarded != nil && s.isLimitPerRequest(entry.limit) {
		return entry.requested
	}
	remaining := entry.limit.GetRemaining(s.measureEarlierUsage(entryIndex), entry.Interval.GetSeatCount())
	requested := entry.Plan.MeasureLimitUsage(&entry.Period, entry.requested)
	if !remaining.Less(requested) {
		return entry.requested
	}
	entry.isLimited = true
	entry.limited = &pricing.LimitedUsage{Base: entry.requested, Remaining: remaining, Requested: requested}
	if entry.limit.Action == pricing.ActionDownshift {
		entry.limited.Downshifted = new(s.applyGrowth(s.buildDownshiftedUsage(entry)))
	}
	return entry.limited
}

// measureEarlierUsage returns what the preceding entries of the same cycle count toward the entry's limit.
func (s *accountStatement) measureEarlierUsage(entryIndex int) (total money.Amount) {
	entry := &s.entries[entryIndex]
	for i := entryIndex - 1; i >= 0 && s.entries[i].IsSameCycle(&entry.Period); i-- {
		earlierEntry := &s.entries[i]
		usedAmount := entry.Plan.MeasureLimitUsage(&earlierEntry.Period, earlierEntry.requested)
		// Usage above the earlier limit does not count against a limit raised by added seats.
		if limited := earlierEntry.limited; limited != nil {
			usedAmount = usedAmount.MulDiv(limited.Remaining, limited.Requested)
		}
		total = total.Add(usedAmount)
	}
	return total
}

// buildDownshiftedUsage returns the entry's usage as if all of it were above the limit.
func (s *accountStatement) buildDownshiftedUsage(entry *simulatedEntry) *ledger.ItemizedUsage {
	downshifted := &ledger.ItemizedUsage{
		Total: &ledger.Entry{ConversationCount: entry.ConversationCount, TaskCount: entry.TaskCount},
	}
	targetDimensions := s.getTargetDimensions(entry.limit.To)
	s.forEachSimulatedUsage(entry, true, func(simulated *simulatedUsage) {
		modelUsage := simulated.ModelUsage
		if simulated.canDownshift() {
			modelUsage.Dimensions = targetDimensions
			modelUsage.Cost.Priced = simulated.downshiftedCost
		}
		downshifted.Total.AddTotals(&modelUsage.Totals)
		if s.hasModelMeters {
			downshifted.ByModel = append(downshifted.ByModel, modelUsage)
		}
	})
	return downshifted
}

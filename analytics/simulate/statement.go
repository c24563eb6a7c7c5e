package simulate

import (
	"slices"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
)

// simulatedEntry is a ledger entry under the scenario. Its Totals are before growth and limits.
type simulatedEntry struct {
	*ledger.Entry
	// baselinePlan is the actual plan of the entry's days.
	baselinePlan   *pricing.Plan
	isBaselineFree bool
	planRestrictions
	isLimited bool
	// unrestrictedCost is the request cost without blocking or downshifting.
	unrestrictedCost money.Amount
	// requested is the entry's usage after guards and growth. The next three fields are buffers that it points into.
	requested pricing.Usage
	logged    ledger.LoggedUsage
	repriced  ledger.ItemizedUsage
	grown     pricing.ScaledUsage
	// limited is nil unless requested exceeds a limit that applies pro rata.
	limited *pricing.LimitedUsage
}

// accountStatement prepares one account's entries and usage under the scenario, and bills them. It is reused across
// accounts.
type accountStatement struct {
	usagePricer
	account      *ledger.Account
	guarded      *guardedAccount
	growthFactor money.Amount
	intervals    []pricing.SubscriptionInterval
	// Each element of entries points to the element of billing.Entries with the same index.
	entries []simulatedEntry
	billing ledger.Statement
	// hasModelMeters is true if the plan of any entry needs the usage of each model.
	hasModelMeters bool
	// splitEntries is a buffer for buildEntries.
	splitEntries []ledger.Entry
}

// billAccount computes the account's entries in the scope's period and the earlier entries of the same cycles.
func (s *accountStatement) billAccount(account *ledger.Account, variant int, growthFactor money.Amount) {
	s.account = account
	s.growthFactor = growthFactor
	s.guarded = nil
	if s.guardedByVariant != nil {
		s.guarded = s.guardedByVariant[variant][account]
	}
	s.intervals = pricing.ReassignPlans(
		s.intervals[:0],
		account.Intervals,
		func(interval *pricing.SubscriptionInterval) pricing.PlanVersions {
			return s.resolvePlan(account, interval, variant)
		},
	)
	s.billing = ledger.Statement{
		Snapshot:      s.scope.Snapshot,
		PlanSet:       s.planSet,
		Entries:       s.billing.Entries[:0],
		DailyUsage:    account.DailyUsage,
		AssumedUsage:  s.billing.AssumedUsage[:0],
		ActualEntries: account.RestatedEntries,
	}
	s.buildEntries()
	for i := range s.entries {
		s.setRequestedUsage(i)
		s.billing.AssumedUsage = append(s.billing.AssumedUsage, s.applyLimit(i))
	}
	isCapped := s.billing.BillEntries()
	for i := range s.entries {
		isCapped = isCapped || pricing.MaxCharge.Less(s.entries[i].COGS)
	}
	if isCapped {
		panic(money.ErrRange)
	}
}

// hasBaselineBoundaries reports whether the scenario's periods are those of the ledger, which is the usual case.
func (s *accountStatement) hasBaselineBoundaries() bool {
	if len(s.intervals) != len(s.account.Intervals) {
		return false
	}
	for i := range s.intervals {
		interval := &s.intervals[i]
		baseline := &s.account.Intervals[i]
		hasSameVersionDays := interval.Plan[0] == baseline.Plan[0] ||
			len(interval.Plan) == 1 && (len(baseline.Plan) == 1 || baseline.Subscription != nil)
		if interval.Until != baseline.Until || interval.IsTrial != baseline.IsTrial || !hasSameVersionDays {
			return false
		}
	}
	return true
}

func (s *accountStatement) buildEntries() {
	account := s.account
	scope := s.scope
	sourceEntries := account.RestatedEntries
	if !s.hasBaselineBoundaries() {
		s.splitEntries = scope.SplitIntoEntries(
			s.splitEntries[:0],
			account,
			s.intervals,
			account.DailyUsage,
			account.RestatedEntries,
		)
		sourceEntries = s.splitEntries
	}
	s.entries = s.entries[:0]
	s.hasModelMeters = false
	// Reserve the capacity first, because entries points into this slice.
	s.billing.Entries = slices.Grow(s.billing.Entries, len(sourceEntries))
	scenarioCursor := 0
	baselineCursor := 0
	for i := range sourceEntries {
		sourceEntry := &sourceEntries[i]
		if sourceEntry.From >= scope.Until || sourceEntry.CycleFrom+calendar.Day(sourceEntry.CycleDays) <= scope.From {
			continue
		}
		for s.intervals[scenarioCursor].Until <= sourceEntry.From {
			scenarioCursor++
		}
		for account.Intervals[baselineCursor].Until <= sourceEntry.From {
			baselineCursor++
		}
		s.billing.Entries = append(s.billing.Entries, *sourceEntry)
		s.entries = append(s.entries, simulatedEntry{Entry: &s.billing.Entries[len(s.entries)]})
		entry := &s.entries[len(s.entries)-1]
		entry.Interval = &s.intervals[scenarioCursor]
		entry.Plan, _ = entry.Interval.Plan.FindVersion(entry.From)
		entry.baselinePlan, _ = account.Intervals[baselineCursor].Plan.FindVersion(entry.From)
		if len(s.addedRestrictions) > 0 && entry.baselinePlan != entry.Plan {
			entry.planRestrictions = s.addedRestrictions[[2]*pricing.Plan{entry.baselinePlan, entry.Plan}]
		}
		s.hasModelMeters = s.hasModelMeters || entry.Plan.HasModelMeters()
		entry.isBaselineFree = account.Intervals[baselineCursor].IsFree(entry.baselinePlan)
	}
}

// isInScope reports whether entry is in the scope. The scope's plan filter is matched against baselinePlan.
func (s *accountStatement) isInScope(entry *simulatedEntry) bool {
	return entry.From >= s.scope.From && (s.scope.Plan == "" || entry.baselinePlan.Name == s.scope.Plan)
}

func (s *accountStatement) sumRevenue() (revenue money.Amount) {
	for i := range s.entries {
		if s.isInScope(&s.entries[i]) {
			revenue = revenue.Add(s.entries[i].Revenue)
		}
	}
	return revenue
}

func (s *accountStatement) hasLimitedEntry() bool {
	for i := range s.entries {
		if entry := &s.entries[i]; entry.isLimited && s.isInScope(entry) {
			return true
		}
	}
	return false
}

// billCheapestVariant bills account under the variant with the lowest revenue, then applies UsageDropPercent. It
// returns false if the scenario does not affect the account; the statement must then not be read.
func (s *accountStatement) billCheapestVariant(account *ledger.Account, baselineRevenue money.Amount) bool {
	if account.IsSystemAccount() {
		return false
	}
	bestVariant := 0
	isAffected := s.affectsAccount(account)
	minRevenue := baselineRevenue
	for variant := range len(s.conditionalMoves) + 1 {
		if len(s.conditionalMoves) == 0 || variant == 0 && !isAffected ||
			variant > 0 && !s.changesPlans(account, variant) {
			continue
		}
		s.billAccount(account, variant, s.scenarioReplay.growthFactor)
		if variant == 0 || s.sumRevenue().Add(roundingTolerance).Less(minRevenue) {
			bestVariant = variant
			minRevenue = s.sumRevenue()
		}
	}
	if bestVariant == 0 && !isAffected {
		return false
	}
	s.billAccount(account, bestVariant, s.scenarioReplay.growthFactor)
	dropPercent := s.scenario.Assumptions.UsageDropPercent
	if dropPercent.IsPositive() && baselineRevenue.IsPositive() && baselineRevenue.Less(s.sumRevenue()) {
		elasticity := convertPercentToFraction(dropPercent).MulInt(10)
		billIncrease := s.sumRevenue().Sub(baselineRevenue)
		usageReduction := money.Min(baselineRevenue, billIncrease.Mul(elasticity)).Div(baselineRevenue)
		s.billAccount(account, bestVariant, s.scenarioReplay.growthFactor.Mul(money.One.Sub(usageReduction)))
	}
	return true
}

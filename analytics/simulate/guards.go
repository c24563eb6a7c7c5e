package simulate

import (
	"context"
	"slices"
	"sort"
	"strings"
	"time"

	"tokenmargin/analytics/ledger"
	"tokenmargin/internal/calendar"
	"tokenmargin/internal/money"
	"tokenmargin/internal/pricing"
	"tokenmargin/internal/store/query"
	"tokenmargin/internal/usage"
)

// guardedAccount is an account whose requests are replayed individually.
type guardedAccount struct {
	account   *ledger.Account
	intervals []pricing.SubscriptionInterval
	// simulatedUsage is sorted by day.
	simulatedUsage []simulatedUsage

	// State of the current day, minute and cycle.
	day                     calendar.Day
	period                  pricing.Period
	activeRestrictions      planRestrictions
	dayTotals, minuteTotals ledger.Totals
	currentMinute           int64
	cycleUsage              money.Amount
}

func (g *guardedAccount) getUsageBetween(from, until calendar.Day) []simulatedUsage {
	findDayIndex := func(day calendar.Day) int {
		return sort.Search(len(g.simulatedUsage), func(i int) bool { return g.simulatedUsage[i].day >= day })
	}
	return g.simulatedUsage[findDayIndex(from):findDayIndex(until)]
}

// isLimitPerRequest reports whether limit is applied to individual requests instead of pro rata.
func (r *scenarioReplay) isLimitPerRequest(limit *pricing.Limit) bool {
	return r.scenario.IsExact && limit.Meter != pricing.MeterConversations && limit.Meter != pricing.MeterTasks
}

// needsRequests reports whether the scenario requires individual requests instead of daily totals.
func (r *scenarioReplay) needsRequests() bool {
	for _, added := range r.addedRestrictions {
		if added.guards != nil && added.guards.NeedsRequestData() ||
			added.limit != nil && r.isLimitPerRequest(added.limit) {
			return true
		}
	}
	return r.hasTimeOfDayTarget()
}

// hasTimeOfDayTarget reports whether requests may be routed to a model with time-of-day rates. The daily totals of
// other models do not record the hour.
func (r *scenarioReplay) hasTimeOfDayTarget() bool {
	timeOfDayModels := r.priceCatalog.GetRateBoundaries().TimeDependentNames
	return slices.ContainsFunc(r.listTargetModels(), func(model string) bool {
		return slices.ContainsFunc(timeOfDayModels, func(name string) bool {
			return strings.Contains(strings.ToLower(model), name)
		})
	})
}

// requestReplay applies guards to individual requests.
type requestReplay struct {
	usagePricer
	accountsByVariant  []map[*ledger.Account]*guardedAccount
	replaysAllAccounts bool
	// currentRequest is a buffer that avoids an allocation per request.
	currentRequest ledger.DailyUsage
}

// replayRequests scans the period's requests and the preceding 31 days, which cover the start of its earliest cycle.
func (r *scenarioReplay) replayRequests(ctx context.Context) ([]map[*ledger.Account]*guardedAccount, error) {
	replay := &requestReplay{scenarioReplay: r, replaysAllAccounts: r.hasTimeOfDayTarget()}
	for range len(r.conditionalMoves) + 1 {
		replay.accountsByVariant = append(replay.accountsByVariant, map[*ledger.Account]*guardedAccount{})
	}
	type payerState struct {
		isInitialized bool
		variants      []*guardedAccount
	}
	var payers []payerState
	err := r.scope.ScanRequests(ctx, r.scope.From-31, r.scope.Until, 0, func(request *ledger.Request) {
		if request.Account.IsSystemAccount() {
			return
		}
		payers = append(payers, make([]payerState, max(0, request.Payer.Index+1-len(payers)))...)
		payer := &payers[request.Payer.Index]
		if !payer.isInitialized {
			*payer = payerState{isInitialized: true, variants: replay.getGuardedVariants(request.Account)}
		}
		for _, guarded := range payer.variants {
			replay.evaluateRequest(guarded, request)
		}
	})
	return replay.accountsByVariant, err
}

// getGuardedVariants returns the account's state in each variant that requires a per-request replay.
func (r *requestReplay) getGuardedVariants(account *ledger.Account) (variants []*guardedAccount) {
	for variant, guardedAccounts := range r.accountsByVariant {
		if guardedAccounts[account] == nil {
			intervals := pricing.ReassignPlans(
				nil,
				account.Intervals,
				func(interval *pricing.SubscriptionInterval) pricing.PlanVersions {
					return r.resolvePlan(account, interval, variant)
				},
			)
			isRestricted := slices.ContainsFunc(intervals, func(interval pricing.SubscriptionInterval) bool {
				return slices.ContainsFunc(interval.Plan, (*pricing.Plan).HasRestrictions)
			})
			if !r.replaysAllAccounts && (!isRestricted || !r.changesPlans(account, variant)) {
				continue
			}
			guardedAccounts[account] = &guardedAccount{account: account, intervals: intervals, day: -1}
		}
		variants = append(variants, guardedAccounts[account])
	}
	return variants
}

// getBaselinePlan returns the account's actual plan on the current day.
func (g *guardedAccount) getBaselinePlan() pricing.PlanVersions {
	intervals := g.account.Intervals
	return intervals[pricing.FindIntervalIndex(intervals, g.day)].Plan
}

func (r *requestReplay) startDay(guarded *guardedAccount, day calendar.Day) {
	guarded.day = day
	guarded.dayTotals = ledger.Totals{}
	if day < guarded.period.Until {
		return
	}
	previousPeriod := guarded.period
	pricing.ForEachPeriod(guarded.intervals, day, day+31, func(period pricing.Period) {
		if period.From == day {
			guarded.period = period
		}
	})
	if previousPeriod.Interval == nil || !previousPeriod.IsSameCycle(&guarded.period) {
		guarded.cycleUsage = money.Zero
	}
	previousLimit := guarded.activeRestrictions.limit
	baselinePlan, versionUntil := guarded.getBaselinePlan().FindVersion(day)
	guarded.period.Until = min(guarded.period.Until, versionUntil)
	guarded.activeRestrictions = r.addedRestrictions[[2]*pricing.Plan{baselinePlan, guarded.period.Plan}]
	// A new limit starts from the usage accumulated so far in the cycle.
	if limit := guarded.activeRestrictions.limit; limit != nil && limit != previousLimit {
		guarded.cycleUsage = money.Zero
		cycleStart := max(guarded.period.CycleFrom, guarded.period.Interval.PlanStart)
		earlierUsage := guarded.getUsageBetween(cycleStart, day)
		for i := range earlierUsage {
			guarded.addCycleUsage(&earlierUsage[i].ModelUsage)
		}
	}
}

func (g *guardedAccount) addCycleUsage(modelUsage *ledger.ModelUsage) {
	g.cycleUsage = g.cycleUsage.Add(g.period.Plan.MeasureLimitUsage(&g.period, modelUsage))
}

// evaluateRequest applies guards and the limit to one request.
func (r *requestReplay) evaluateRequest(guarded *guardedAccount, request *ledger.Request) {
	bucket := request.ToBucket()
	dimensions := request.Dimensions
	if bucket.Day > guarded.day {
		r.startDay(guarded, bucket.Day)
	}
	if minute := bucket.Micros / 60e6; minute != guarded.currentMinute {
		guarded.currentMinute = minute
		guarded.minuteTotals = ledger.Totals{}
	}
	guards := guarded.activeRestrictions.guards
	limit := guarded.activeRestrictions.limit
	logged := &r.currentLogged
	*logged = loggedUsage{dimensions: dimensions, query: dimensions.BuildRateQuery(bucket.Day)}
	logged.query.Timestamp = time.UnixMicro(bucket.Micros).UTC()
	// An aggregate record has no per-request size or minute.
	isSingleRequest := !bucket.IsAggregate && bucket.Counts[usage.Requests] <= 1
	isCapped := guards != nil && isSingleRequest && r.capRequest(&bucket, logged, guards)
	r.currentRequest = ledger.NewDailyUsage(guarded.day, 0, &bucket.Counts, bucket.BilledCost, bucket.EstimatedCost)
	logged.dailyUsage = &r.currentRequest
	logged.rate = request.Rate
	if isCapped {
		logged.rate = r.scope.Config.Catalog.GetRate(logged.query)
	}

	checks := requestChecks{isCapped: isCapped}
	if guards != nil && isSingleRequest {
		checks.quota = guarded.checkQuotas(guards)
	}
	if limit != nil && r.isLimitPerRequest(limit) {
		checks.limit = limit.CheckUsage(guarded.cycleUsage.Mul(r.growthFactor), guarded.period.Interval.GetSeatCount())
	}
	if r.leverStack == nil { // Avoids looking up the baseline plan for each request.
		r.serveUsage(guarded, logged, &checks)
		return
	}
	r.forEachUsagePart(guarded.getBaselinePlan().GetName(), logged, func(part *loggedUsage) {
		r.serveUsage(guarded, part, &checks)
	})
}

// requestChecks holds the results of the checks that apply to every part that levers split a request into.
type requestChecks struct {
	isCapped     bool
	quota, limit pricing.Decision
}

func (r *requestReplay) serveUsage(guarded *guardedAccount, logged *loggedUsage, checks *requestChecks) {
	if !checks.quota.IsAllowed() || checks.limit.Action == pricing.ActionBlock {
		guarded.addUsage(new(newRejectedUsage(logged)))
		return
	}
	simulated := &r.currentUsage
	r.priceUsage(simulated, logged, guarded.period.Plan, guarded.activeRestrictions.guards)
	simulated.isRestricted = simulated.isRestricted || checks.isCapped
	switch limit := guarded.activeRestrictions.limit; {
	case limit == nil:
	case checks.limit.Action == pricing.ActionDownshift:
		*simulated = r.downshiftUsage(simulated, logged, checks.limit.Model)
		simulated.isRestricted = true
	case r.isLimitPerRequest(limit):
		guarded.addCycleUsage(&simulated.ModelUsage)
	case limit.Action == pricing.ActionDownshift:
		simulated.downshiftedCost = r.downshiftUsage(simulated, logged, limit.To).Cost.Priced
	}
	guarded.dayTotals.AddTotals(&simulated.Totals)
	guarded.minuteTotals.AddTotals(&simulated.Totals)
	guarded.addUsage(simulated)
}

// checkQuotas returns the decision of the first quota that the account has reached.
func (g *guardedAccount) checkQuotas(guards *pricing.Guards) pricing.Decision {
	for _, quota := range guards.ListQuotas() {
		if quota.Threshold.IsZero() {
			continue
		}
		decision := quota.CheckUsage(quota.GetUsage(&g.period, &g.dayTotals, &g.minuteTotals))
		if !decision.IsAllowed() {
			return decision
		}
	}
	return pricing.Decision{}
}

// capRequest truncates output to MaxOutputTokens and the prompt to MaxContextTokens, scaling each token type
// proportionally. It reports whether any count changed.
func (r *requestReplay) capRequest(bucket *query.Bucket, logged *loggedUsage, guards *pricing.Guards) bool {
	originalCounts := bucket.Counts
	scaleToLimit := func(tokenCount, maxTokens int64, fields ...usage.Field) {
		for _, field := range fields {
			if maxTokens > 0 && tokenCount > maxTokens {
				bucket.Counts[field] = money.NewFromInt(originalCounts[field]).MulRatio(maxTokens, tokenCount).ToInt64()
			}
		}
	}
	scaleToLimit(
		originalCounts[usage.OutputTokens],
		guards.MaxOutputTokens,
		usage.OutputTokens,
		usage.ReasoningTokens,
		usage.OutputAudioTokens,
		usage.OutputImageTokens,
	)
	scaleToLimit(
		originalCounts.GetPromptTokens(),
		guards.MaxContextTokens,
		usage.UncachedInputTokens,
		usage.CacheReadTokens,
		usage.CacheWriteTokens,
		usage.CacheWriteLongTokens,
		usage.InputAudioTokens,
		usage.InputImageTokens,
		usage.InputVideoTokens,
		usage.CacheReadAudioTokens,
		usage.CacheReadImageTokens,
	)
	if bucket.Counts == originalCounts {
		return false
	}
	// Add the rounding remainder.
	if guards.MaxContextTokens > 0 && originalCounts.GetPromptTokens() > guards.MaxContextTokens {
		bucket.Counts[usage.UncachedInputTokens] += guards.MaxContextTokens - bucket.Counts.GetPromptTokens()
	}
	// Scale a logged cost by the ratio of calculated costs or, without a rate, of token counts.
	originalAmount := money.NewFromInt(originalCounts.GetTotalTokens())
	cappedAmount := money.NewFromInt(bucket.Counts.GetTotalTokens())
	originalRate := r.scope.Config.Catalog.GetRate(logged.query)
	logged.query.PromptTokens = bucket.Counts.GetPromptTokens()
	cappedRate := r.scope.Config.Catalog.GetRate(logged.query)
	if originalRate != nil && cappedRate != nil && originalRate.ComputeCost(&originalCounts).GetTotal().IsPositive() {
		originalAmount = originalRate.ComputeCost(&originalCounts).GetTotal()
		cappedAmount = cappedRate.ComputeCost(&bucket.Counts).GetTotal()
	}
	bucket.BilledCost = bucket.BilledCost.MulDiv(cappedAmount, originalAmount)
	bucket.EstimatedCost = bucket.EstimatedCost.MulDiv(cappedAmount, originalAmount)
	return true
}

// addUsage merges simulated into the entry with the same day, model and downshift state, or appends it.
func (g *guardedAccount) addUsage(simulated *simulatedUsage) {
	for i := len(g.simulatedUsage) - 1; i >= 0 && g.simulatedUsage[i].day == simulated.day; i-- {
		existing := &g.simulatedUsage[i]
		if existing.Dimensions.Model == simulated.Dimensions.Model &&
			existing.canDownshift() == simulated.canDownshift() {
			existing.AddTotals(&simulated.Totals)
			existing.downshiftedCost = existing.downshiftedCost.Add(simulated.downshiftedCost)
			existing.isRestricted = existing.isRestricted || simulated.isRestricted
			return
		}
	}
	g.simulatedUsage = append(g.simulatedUsage, *simulated)
}

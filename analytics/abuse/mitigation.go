package abuse

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/ledger"
	"tokenmargin/analytics/report"
	"tokenmargin/analytics/simulate"
	"tokenmargin/internal/pricing"
)

// thresholdPercentile is the percentage of unsuspected accounts that must stay within a proposed threshold.
const thresholdPercentile = 99

// mitigation is a proposed limit or guard on the current version of a plan.
type mitigation struct {
	// The mitigation affects the accounts whose metric exceeds threshold.
	metricFunc
	threshold                float64
	description, scenarioURL string
}

func (m *mitigation) countAffected(accounts []*freeAccount) (affectedCount int) {
	for _, account := range accounts {
		if float32(m.metricFunc(account)) > float32(m.threshold) { // usagePeak stores float32.
			affectedCount++
		}
	}
	return affectedCount
}

// mitigationPlanner holds the candidate mitigations of one plan. A candidate is nil if it would relax currentPlan.
type mitigationPlanner struct {
	*abuseDetector
	currentPlan         pricing.Plan
	unsuspectedAccounts []*freeAccount

	cycleCostLimit, dailyCostGuard, cycleRequestLimit, dailyRequestGuard *mitigation
	guardsByCategory                                                     [categoryCount]*mitigation
}

// widenToWholeMonths extends scope to whole months, because the simulator replays whole months.
func widenToWholeMonths(scope *analytics.Scope) *analytics.Scope {
	return &analytics.Scope{Snapshot: scope.Snapshot, Filter: scope.ExpandToWholeMonths(), Accounts: scope.Accounts}
}

// assignMitigations sets the mitigation of each finding. Thresholds are computed on the same days that its scenario
// replays.
func (d *abuseDetector) assignMitigations(findings []*abuseFinding) (err error) {
	monthlyDetector := d
	if !d.HasWholeMonths() && len(findings) > 0 {
		monthlyDetector, err = runDetectors(d.ctx, widenToWholeMonths(d.Scope))
		if err != nil {
			return err
		}
		monthlyDetector.isWidened = true
		monthlyAccounts := make(map[*ledger.Account]*freeAccount, len(monthlyDetector.accounts))
		for _, account := range monthlyDetector.accounts {
			monthlyAccounts[account.Account] = account
		}
		for _, finding := range findings {
			finding.accounts = slices.Clone(finding.accounts)
			for i, account := range finding.accounts {
				finding.accounts[i] = monthlyAccounts[account.Account]
				finding.accounts[i].isSuspect = finding.accounts[i].isSuspect || account.isSuspect
			}
		}
	}
	getPlanner := monthlyDetector.newPlannerCache()
	for _, finding := range findings {
		getPlanner(finding.plan).selectMitigation(finding)
		finding.accounts = nil
	}
	return nil
}

// newPlannerCache returns a function that lazily creates and caches one mitigationPlanner per plan.
func (d *abuseDetector) newPlannerCache() func(plan string) *mitigationPlanner {
	unsuspectedByPlan := groupUnsuspectedByPlan(d.accounts)
	plannersByPlan := map[string]*mitigationPlanner{}
	return func(plan string) *mitigationPlanner {
		if plannersByPlan[plan] == nil {
			plannersByPlan[plan] = &mitigationPlanner{abuseDetector: d, unsuspectedAccounts: unsuspectedByPlan[plan]}
			if versions := d.Config.PlanSet.FindPlan(plan); versions != nil && versions.GetLatest().IsFree() {
				plannersByPlan[plan].buildMitigations(*versions.GetLatest())
			}
		}
		return plannersByPlan[plan]
	}
}

func (p *mitigationPlanner) buildMitigations(currentPlan pricing.Plan) {
	// A free plan's currency applies only to its limit and cost guard, so without them it can be changed.
	currentPlan.EffectiveFrom = 0
	if currentPlan.Limit == nil && currentPlan.Guards.CostPerDay.IsZero() {
		currentPlan.Currency = p.Config.Currency.NormalizeCode()
	}
	p.currentPlan = currentPlan
	if currentPlan.Currency.NormalizeCode() == p.Config.Currency.NormalizeCode() {
		p.cycleCostLimit = p.proposeLimit(
			pricing.MeterCost,
			getPeakMeteredCost,
			func(threshold float64) string { return p.Config.Currency.FormatExact(convertToAmount(threshold)) },
		)
		threshold := p.computeThreshold(getPeakDailyCost)
		if threshold > 0 &&
			(currentPlan.Guards.CostPerDay.IsZero() || convertToAmount(threshold).Less(currentPlan.Guards.CostPerDay)) {
			p.dailyCostGuard = p.newMitigation(
				"Cap cost at "+p.Config.Currency.FormatExact(convertToAmount(threshold))+" a day",
				getPeakDailyCost,
				threshold,
				func(plan *pricing.Plan) { plan.Guards.CostPerDay = convertToAmount(threshold) },
			)
		}
	}
	p.cycleRequestLimit = p.proposeLimit(
		pricing.MeterRequests,
		getPeakMeteredRequests,
		func(threshold float64) string { return report.FormatPlural(int64(threshold), "request") },
	)
	p.dailyRequestGuard = p.proposeGuard(
		"Allow %s requests a day",
		getPeakDailyRequests,
		func(guards *pricing.Guards) *int64 { return &guards.RequestsPerDay },
	)
	p.guardsByCategory[categoryLongPrompts] = p.proposeGuard(
		"Cap prompts at %s tokens",
		func(account *freeAccount) float64 { return float64(account.maxPromptTokens) },
		func(guards *pricing.Guards) *int64 { return &guards.MaxContextTokens },
	)
	p.guardsByCategory[categoryReasoning] = p.proposeGuard(
		"Cap answers at %s tokens",
		func(account *freeAccount) float64 { return float64(account.maxOutputTokens) },
		func(guards *pricing.Guards) *int64 { return &guards.MaxOutputTokens },
	)
	p.guardsByCategory[categoryAgents] = p.proposeAgentBlock()
}

// computeThreshold returns the thresholdPercentile of the metric over unsuspectedAccounts, rounded up to two
// significant digits, or 0 if there is no positive value.
func (p *mitigationPlanner) computeThreshold(getMetric metricFunc) float64 {
	values := sortMetricValues(p.unsuspectedAccounts, getMetric)
	if len(values) == 0 {
		return 0
	}
	value := values[(len(values)*thresholdPercentile+99)/100-1]
	if value <= 0 {
		return 0
	}
	roundingUnit := math.Pow10(int(math.Floor(math.Log10(value))) - 1)
	return math.Ceil(value/roundingUnit-1e-4) * roundingUnit
}

func (p *mitigationPlanner) proposeLimit(
	meter pricing.Meter,
	getMetric metricFunc,
	formatThreshold func(float64) string,
) *mitigation {
	threshold := p.computeThreshold(getMetric)
	currentLimit := p.currentPlan.Limit
	if meter == pricing.MeterRequests {
		threshold = math.Ceil(threshold - 1e-6)
	}
	limit := pricing.Limit{Meter: meter, At: convertToAmount(threshold)}
	unitSuffix := ""
	if slices.ContainsFunc(p.unsuspectedAccounts, func(account *freeAccount) bool { return account.hasSeats }) {
		limit = pricing.Limit{Meter: meter, PerSeat: convertToAmount(threshold)}
		unitSuffix = " a seat"
	}
	// A plan has only one limit, so an existing limit on another meter must not be replaced.
	if !convertToAmount(threshold).IsPositive() ||
		currentLimit != nil &&
			(currentLimit.Meter != meter || !limit.GetThreshold(1).Less(currentLimit.GetThreshold(1))) {
		return nil
	}
	return p.newMitigation(
		"Limit use to "+formatThreshold(threshold)+unitSuffix+" a cycle",
		getMetric,
		threshold,
		func(plan *pricing.Plan) { plan.Limit = &limit },
	)
}

func (p *mitigationPlanner) proposeGuard(
	titleFormat string,
	getMetric metricFunc,
	getGuardField func(*pricing.Guards) *int64,
) *mitigation {
	threshold := int64(math.Round(p.computeThreshold(getMetric)))
	currentThreshold := *getGuardField(&p.currentPlan.Guards)
	if threshold == 0 ||
		currentThreshold > 0 && currentThreshold <= threshold {
		return nil
	}
	return p.newMitigation(
		fmt.Sprintf(titleFormat, report.FormatCount(threshold)),
		getMetric,
		float64(threshold),
		func(plan *pricing.Plan) { *getGuardField(&plan.Guards) = threshold },
	)
}

// proposeAgentBlock blocks the features that run agents, except those used by more than maxUserShare of
// unsuspectedAccounts.
func (p *mitigationPlanner) proposeAgentBlock() *mitigation {
	const maxUserShare = 0.1
	planAccounts := slices.DeleteFunc(slices.Clone(p.accounts), func(account *freeAccount) bool {
		return account.plan.Name != p.currentPlan.Name
	})
	var blockedFeatures []string
	for _, feature := range listAgentFeatures(planAccounts) {
		featureProbe := mitigation{metricFunc: p.newFeatureUsageMetric(feature)}
		if !slices.Contains(p.currentPlan.Guards.BlockedFeatures, feature) &&
			float64(featureProbe.countAffected(p.unsuspectedAccounts)) <= maxUserShare*float64(
				len(p.unsuspectedAccounts),
			) {
			blockedFeatures = append(blockedFeatures, feature)
		}
	}
	if blockedFeatures == nil {
		return nil
	}
	return p.newMitigation(
		"Keep "+strings.Join(blockedFeatures, " and ")+" for paid plans",
		p.newFeatureUsageMetric(blockedFeatures...),
		0,
		func(plan *pricing.Plan) {
			plan.Guards.BlockedFeatures = slices.Concat(plan.Guards.BlockedFeatures, blockedFeatures)
		},
	)
}

// newFeatureUsageMetric returns a metric that is 1 if an account used one of features on a free day, and 0 otherwise.
func (p *mitigationPlanner) newFeatureUsageMetric(features ...string) metricFunc {
	return func(account *freeAccount) float64 {
		for _, dailyUsage := range account.DailyUsage.SelectRange(p.From, p.Until) {
			if slices.Contains(features, p.Dimensions[dailyUsage.DimensionsIndex].Feature) &&
				p.isFreeOnDay(account, dailyUsage.Day) {
				return 1
			}
		}
		return 0
	}
}

func (p *mitigationPlanner) newMitigation(
	title string,
	getMetric metricFunc,
	threshold float64,
	modifyPlan func(*pricing.Plan),
) *mitigation {
	plan := p.currentPlan
	proposal := &mitigation{metricFunc: getMetric, threshold: threshold}
	modifyPlan(&plan)
	// Marshalling a Scenario cannot fail.
	scenarioJSON, _ := json.Marshal(simulate.Scenario{Name: title + ": " + plan.Name, Plans: []pricing.Plan{plan}})
	// The simulator replays whole months and skips partial ones unless the filter names them.
	monthFilter := p.WithMonths(max(p.From, p.FirstDay).GetMonth(), min(p.Until-1, p.LastDay).GetMonth())
	proposal.scenarioURL = monthFilter.BuildLink("/lab", "plan", plan.Name, "scenario", string(scenarioJSON))
	populationText := report.FormatPlural(len(p.unsuspectedAccounts), "unsuspected account")
	if p.isWidened {
		populationText += " over whole months"
	}
	proposal.description = fmt.Sprintf(
		"%s. That touches %s of %s.",
		title,
		report.FormatCount(proposal.countAffected(p.unsuspectedAccounts)),
		populationText,
	)
	return proposal
}

// selectMitigation selects the first candidate that affects at least half of the finding's accounts, or falls back to
// fallbackAdvice.
func (p *mitigationPlanner) selectMitigation(finding *abuseFinding) {
	candidates := []*mitigation{p.cycleCostLimit, p.dailyCostGuard, p.cycleRequestLimit, p.dailyRequestGuard}
	fallbackAdvice := "Ask it to move to a paid plan."
	minAffectedCount := (len(finding.accounts) + 1) / 2
	switch finding.kind {
	case Bot:
		candidates = []*mitigation{p.dailyRequestGuard, p.cycleRequestLimit, p.cycleCostLimit}
		fallbackAdvice = "Put a human check, such as a CAPTCHA, before its requests."
	case SharedClient:
		fallbackAdvice = "Count the free allowance for each client id, or verify a phone number at signup."
	case SignupBurst:
		fallbackAdvice = "Verify a phone number or a card at signup, and limit the rate of signups."
	case CostlyFeature:
		if finding.isFeatureSummary {
			candidates = []*mitigation{p.guardsByCategory[finding.category]}
			fallbackAdvice = "Serve it with a cheaper model, or keep it for paid plans."
			minAffectedCount = 1
		} else {
			candidates = slices.Insert(candidates, 1, p.guardsByCategory[finding.category])
		}
	case Heavy:
	}
	for _, candidate := range candidates {
		// Daily quotas do not apply to aggregate records, so the simulation would show no saving.
		if candidate == nil || candidate.countAffected(finding.accounts) < minAffectedCount ||
			finding.accounts[0].firstRequestMicros == 0 &&
				(candidate == p.dailyCostGuard || candidate == p.dailyRequestGuard) {
			continue
		}
		finding.mitigationText = candidate.description
		finding.scenarioURL = candidate.scenarioURL
		if finding.kind == SharedClient || finding.kind == SignupBurst {
			finding.mitigationText += " New accounts get round it. " + fallbackAdvice
		}
		return
	}
	switch {
	case p.currentPlan.Name == "":
		finding.mitigationText = "A limit on this plan would bind its paying customers too, so give trials a plan of their own. " + fallbackAdvice
	case len(p.unsuspectedAccounts) == 0:
		finding.mitigationText = "The plan has no unsuspected account to size a limit on. " + fallbackAdvice
	default:
		finding.mitigationText = "No limit or guard would stop this and spare ordinary accounts. " + fallbackAdvice
	}
}

// Package abuse detects free accounts that appear to be bots, multiple accounts of one person, or cost outliers.
// docs/abuse.md describes the rules.
package abuse

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"tokenmargin/analytics"
	"tokenmargin/analytics/report"
	"tokenmargin/internal/money"
)

// Kind is the category of an abuse finding.
type Kind string

// Values of Kind.
const (
	Bot           Kind = "bot"
	SharedClient  Kind = "shared_client"
	SignupBurst   Kind = "signup_burst"
	Heavy         Kind = "heavy"
	CostlyFeature Kind = "costly_feature"
)

// Kinds lists the kinds by precedence: an account's cost counts in the total under the first kind that flags it.
var Kinds = []Kind{Bot, SharedClient, SignupBurst, Heavy, CostlyFeature}

// The thresholds were tuned on seeds 1 to 5 of the sample data generator.
const (
	minIntervalCount = 40
	minRegularShare  = 0.6
	// minContinuousActivityMicros is the minimum activity without a gap of minIdleMicros that indicates a bot.
	minContinuousActivityMicros = 48 * hourMicros
	// A heavy account costs at least heavyMultiple times the heavyPercentile cycle cost of its plan.
	heavyPercentile, heavyMultiple = 75, 20
)

// abuseFinding is one detection result for an account or a group of accounts.
type abuseFinding struct {
	id, plan, evidence          string
	kind                        Kind
	members                     []findingMember
	mitigationText, scenarioURL string
	category                    costCategory
	// isFeatureSummary marks a plan-wide total for one costCategory, which flags no account.
	isFeatureSummary bool
	// accounts is set to nil before the finding is cached.
	accounts []*freeAccount
}

type findingMember struct {
	id, plan string
	costTotals
	// isAlreadyCounted is true if an earlier finding includes the account's cost.
	isAlreadyCounted bool
}

// abuseAnalysis is the cached result for a period.
type abuseAnalysis struct {
	findings, featureFindings []*abuseFinding
	freeTotals                costTotals
	freeAccountCount          int
	notices                   []report.Notice
}

type abuseDetector struct {
	*analytics.Scope
	ctx      context.Context
	accounts []*freeAccount
	findings []*abuseFinding
	// aggregatedRequestCount is the number of free requests in aggregate records.
	aggregatedRequestCount int64
	hasClientID, hasTaskID bool
	skippedClientCount     int
	// isWidened is true if the scope was extended from the requested period to whole months.
	isWidened bool
}

func analyzeAbuse(ctx context.Context, scope *analytics.Scope) (*abuseAnalysis, error) {
	detector, err := runDetectors(ctx, scope)
	if err != nil || len(detector.accounts) == 0 {
		return &abuseAnalysis{}, err
	}
	result := &abuseAnalysis{
		findings:         detector.findings,
		featureFindings:  detector.summarizeCostlyFeatures(),
		freeAccountCount: len(detector.accounts),
	}
	for _, account := range detector.accounts {
		result.freeTotals.addTotals(account.getTotals())
	}
	if err := detector.assignMitigations(slices.Concat(result.findings, result.featureFindings)); err != nil {
		return nil, err
	}
	result.notices, err = detector.buildNotices(result.freeTotals.requestCount)
	return result, err
}

// runDetectors collects the scope's free accounts and runs every detection rule on them.
func runDetectors(ctx context.Context, scope *analytics.Scope) (*abuseDetector, error) {
	detector := &abuseDetector{Scope: scope, ctx: ctx}
	accounts := collectFreeAccounts(scope)
	for i := range accounts {
		detector.accounts = append(detector.accounts, &accounts[i])
	}
	if len(accounts) == 0 {
		return detector, nil
	}
	if err := detector.scanRequests(); err != nil {
		return nil, err
	}
	detector.findBots()
	detector.findSharedClients()
	detector.findBursts()
	detector.findHeavyAccounts()
	detector.findCostlyUsage()
	return detector, nil
}

func (a *freeAccount) getTotals() costTotals {
	return costTotals{cost: a.cost, requestCount: a.requestCount, unpricedCount: a.unpricedCount}
}

// addFinding records a finding and marks accounts as suspect. The finding's ID is derived from kind and accounts[0].
func (d *abuseDetector) addFinding(kind Kind, evidence string, accounts ...*freeAccount) *abuseFinding {
	finding := &abuseFinding{
		id:       string(kind) + ":" + accounts[0].ID,
		plan:     accounts[0].plan.Name,
		kind:     kind,
		evidence: evidence,
		accounts: accounts,
	}
	for _, account := range accounts {
		finding.members = append(finding.members, findingMember{
			id:               account.ID,
			plan:             account.plan.Name,
			costTotals:       account.getTotals(),
			isAlreadyCounted: account.isSuspect,
		})
		account.isSuspect = true
	}
	d.findings = append(d.findings, finding)
	return finding
}

func (d *abuseDetector) findBots() {
	for _, account := range d.accounts {
		var indicators []string
		if account.intervalCount >= minIntervalCount &&
			float64(account.regularIntervalCount) >= minRegularShare*float64(account.intervalCount) {
			indicators = append(
				indicators,
				fmt.Sprintf(
					"A request about every %s: %s of %s pauses were close to the one before.",
					formatDuration(
						int64(
							account.regularIntervalSeconds/float32(account.regularIntervalCount)*float32(secondMicros),
						),
					),
					report.FormatCount(int(account.regularIntervalCount)),
					report.FormatCount(int(account.intervalCount)),
				),
			)
		}
		// A team in several time zones can be active continuously, so skip accounts with multiple users or seats.
		if account.maxActiveMicros >= minContinuousActivityMicros && !account.hasMultipleUsers && !account.hasSeats {
			indicators = append(
				indicators,
				fmt.Sprintf(
					"Active for %s without a break of %s.",
					formatDuration(account.maxActiveMicros),
					formatDuration(minIdleMicros),
				),
			)
		}
		if indicators != nil {
			d.addFinding(Bot, strings.Join(indicators, " "), account)
		}
	}
}

func (d *abuseDetector) findHeavyAccounts() {
	baselineCostByPlan := map[string]float64{}
	for plan, unsuspectedAccounts := range groupUnsuspectedByPlan(d.accounts) {
		baselineCostByPlan[plan] = sortMetricValues(
			unsuspectedAccounts,
			getPeakCycleCost,
		).getPercentile(heavyPercentile)
	}
	minCost := 100 / math.Pow10(int(d.Config.Currency.GetDecimals())) // 100 minor units: 1 USD or 100 JPY.
	for _, account := range d.accounts {
		baselineCost := baselineCostByPlan[account.plan.Name]
		if baselineCost > 0 &&
			getPeakCycleCost(account) >= max(minCost, heavyMultiple*baselineCost) {
			unitSuffix := ""
			if account.hasSeats {
				unitSuffix = " a seat"
			}
			d.addFinding(
				Heavy,
				fmt.Sprintf(
					"Cost %s%s in one billing cycle, %s times the %s that three in four ordinary accounts on its plan stay within.",
					d.Config.Currency.FormatAmount(convertToAmount(getPeakCycleCost(account))),
					unitSuffix,
					report.FormatCount(int(getPeakCycleCost(account)/baselineCost)),
					d.Config.Currency.FormatAmount(convertToAmount(baselineCost)),
				),
				account,
			)
		}
	}
}

// convertToAmount rounds value to 6 decimals. Use it for thresholds and messages, never for totals.
func convertToAmount(value float64) money.Amount {
	return money.NewFromInt(int64(math.Round(min(value, 1e12)*1e6))).MulRatio(1, 1e6)
}

// formatDuration formats micros in the largest unit that gives a value of at least 2.
func formatDuration(micros int64) string {
	for _, unit := range []struct {
		lengthMicros int64
		name         string
	}{
		{lengthMicros: 24 * hourMicros, name: "day"},
		{lengthMicros: hourMicros, name: "hour"},
		{lengthMicros: minuteMicros, name: "minute"},
	} {
		if micros >= 2*unit.lengthMicros {
			return report.FormatPlural((micros+unit.lengthMicros/2)/unit.lengthMicros, unit.name)
		}
	}
	return report.FormatPlural((micros+secondMicros/2)/secondMicros, "second")
}

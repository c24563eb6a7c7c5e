package generator

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"tokenmargin/internal/calendar"
)

// LabeledAccount is an injected free account with its ground-truth label.
type LabeledAccount struct {
	ID string
	// Role names the account's behaviour, such as "jittered bot" or "office".
	Role string
	// AbuseKind is the kind that the abuse report should assign. It is empty for a legitimate account that resembles
	// abuse.
	AbuseKind string
}

// ListLabeledAccounts returns the accounts that Config.AbuseCasesPerThousand adds. All other accounts are legitimate.
func (c *Company) ListLabeledAccounts() (accounts []LabeledAccount) {
	for _, account := range c.injectedAccounts {
		accounts = append(accounts, account.LabeledAccount)
	}
	return accounts
}

// injectedAccount is an account added for an abuse case. Its sessions are precomputed separately, so it does not
// change the other customers' requests.
type injectedAccount struct {
	LabeledAccount
	customer
}

// sessionOverride replaces a session's random feature and adds extraPromptTokens to its prompt.
type sessionOverride struct {
	feature           *productFeature
	extraPromptTokens int64
}

// abuseGenerator generates the accounts and sessions of one case of a role.
type abuseGenerator struct {
	*Company
	random *rand.Rand
	role   accountRole
	// startTime is midnight on the first day of the case.
	startTime time.Time
}

func (c *Company) injectAbuseCases() {
	if c.config.OmitDetails || c.config.AbuseCasesPerThousand <= 0 {
		return
	}
	c.injectedSessionsByDay = map[calendar.Day][]session{}
	generator := abuseGenerator{Company: c, random: rand.New(rand.NewPCG(c.config.Seed, math.MaxUint64))}
	for range (c.config.AbuseCasesPerThousand*c.config.CustomerCount + 500) / 1000 {
		for _, generator.role = range accountRoles {
			generator.startTime = (c.firstDay + calendar.Day(generator.random.IntN(int(c.untilDay-c.firstDay)-7))).ToTime()
			generator.role.generateCase(&generator)
		}
	}
}

// createAccount adds a free account. If clientID is empty, the account's requests use a unique client ID.
func (g *abuseGenerator) createAccount(timestamp time.Time, clientID string) *injectedAccount {
	account := &injectedAccount{}
	account.id = fmt.Sprintf("cus_%05d", len(g.customers)+len(g.injectedAccounts)+1)
	account.clientID = clientID
	account.LabeledAccount = LabeledAccount{ID: account.id, Role: g.role.name, AbuseKind: g.role.abuseKind}
	account.appendPhase(planPhase{plan: freePlan, start: calendar.GetDay(timestamp), seatCount: 1})
	if account.phases[0].start < g.untilDay {
		g.injectedAccounts = append(g.injectedAccounts, account)
	}
	return account
}

func (g *abuseGenerator) generateClientID() string {
	return fmt.Sprintf("dev_%012x", g.random.Uint64()>>16)
}

func (g *abuseGenerator) addSession(account *injectedAccount, timestamp time.Time, override sessionOverride) {
	if day := calendar.GetDay(timestamp); day >= account.phases[0].start && day < g.untilDay {
		g.injectedSessionsByDay[day] = append(g.injectedSessionsByDay[day], session{
			startMicros:     timestamp.Truncate(time.Millisecond).UnixMicro(),
			seed:            g.random.Uint64(),
			customer:        &account.customer,
			phase:           &account.phases[0],
			sessionOverride: override,
		})
	}
}

// sampleLogUniform returns a log-uniform sample between minValue and maxValue, so low values are more frequent.
func (g *abuseGenerator) sampleLogUniform(minValue, maxValue float64) float64 {
	return minValue * math.Pow(maxValue/minValue, g.random.Float64())
}

func (g *abuseGenerator) sampleCount(minValue, maxValue int) int {
	return int(g.sampleLogUniform(float64(minValue), float64(maxValue+1)))
}

func convertHoursToDuration(hourCount float64) time.Duration {
	return time.Duration(hourCount * float64(time.Hour))
}

// activityPattern describes sessions at random times within a daily window of activeHours from startHour.
type activityPattern struct {
	dayCount               int
	sessionsPerDay         float64
	startHour, activeHours float64 // In hours.
	// hasDecay applies the usage decay of a regular free customer.
	hasDecay bool
	sessionOverride
	// overrideShare is the fraction of sessions that use sessionOverride.
	overrideShare float64
}

func (g *abuseGenerator) addRandomSessions(account *injectedAccount, from time.Time, pattern activityPattern) {
	for day := range pattern.dayCount {
		expectedSessions := pattern.sessionsPerDay
		if pattern.hasDecay {
			expectedSessions *= g.freeUsageDecay[day]
		}
		for arrival := g.random.ExpFloat64(); arrival < expectedSessions; arrival += g.random.ExpFloat64() {
			var override sessionOverride
			if g.random.Float64() < pattern.overrideShare {
				override = pattern.sessionOverride
			}
			g.addSession(
				account,
				from.AddDate(0, 0, day).
					Add(convertHoursToDuration(pattern.startHour+pattern.activeHours*arrival/expectedSessions)),
				override,
			)
		}
	}
}

// addPeriodicSessions adds sessions in [from, until). Each gap is interval, varied by up to the fraction jitter.
func (g *abuseGenerator) addPeriodicSessions(
	account *injectedAccount,
	from, until time.Time,
	interval time.Duration,
	jitter float64,
	override sessionOverride,
) {
	for timestamp := from; timestamp.Before(until); timestamp = timestamp.Add(time.Duration(float64(interval) * (1 + jitter*(2*g.random.Float64()-1)))) {
		g.addSession(account, timestamp, override)
	}
}

// newSingleRequestOverride returns an override for a single-turn chat, as sent by an automated client.
func (g *abuseGenerator) newSingleRequestOverride() sessionOverride {
	chatFeature := features[0]
	chatFeature.meanTurnCount = 1
	chatFeature.documentTokens = 0
	chatFeature.messageTokens = g.sampleLogUniform(50, 600)
	return sessionOverride{feature: &chatFeature, extraPromptTokens: int64(g.sampleLogUniform(300, 12_000))}
}

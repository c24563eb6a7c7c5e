package generator

import "time"

type accountRole struct {
	name, abuseKind string
	generateCase    func(*abuseGenerator)
}

// accountRoles lists the abusive roles, of varying intensity, followed by legitimate roles with similar traffic.
var accountRoles = []accountRole{
	{
		name:         "clockwork bot",
		abuseKind:    "bot",
		generateCase: func(generator *abuseGenerator) { generator.addPeriodicBot(0.02, 24) },
	},
	{
		name:      "jittered bot",
		abuseKind: "bot",
		generateCase: func(generator *abuseGenerator) {
			generator.addPeriodicBot(generator.sampleLogUniform(0.15, 0.9), 24)
		},
	},
	{name: "daytime bot", abuseKind: "bot", generateCase: func(generator *abuseGenerator) {
		generator.addPeriodicBot(generator.sampleLogUniform(0.05, 0.8), generator.sampleLogUniform(2, 10))
	}},
	{name: "random bot", abuseKind: "bot", generateCase: func(generator *abuseGenerator) {
		generator.addRandomSessions(
			generator.createAccount(generator.startTime, ""),
			generator.startTime,
			activityPattern{
				dayCount:        generator.sampleCount(4, 20),
				sessionsPerDay:  generator.sampleLogUniform(15, 200),
				activeHours:     24,
				sessionOverride: generator.newSingleRequestOverride(),
				overrideShare:   1,
			},
		)
	}},
	{
		name:         "one account after another",
		abuseKind:    "shared_client",
		generateCase: (*abuseGenerator).addSequentialAccounts,
	},
	{name: "accounts side by side", abuseKind: "shared_client", generateCase: func(generator *abuseGenerator) {
		clientID := generator.generateClientID()
		dayCount := generator.sampleCount(5, 20)
		sessionsPerDay := generator.sampleLogUniform(1.5, 8)
		for range generator.sampleCount(3, 12) {
			generator.addRandomSessions(
				generator.createAccount(generator.startTime, clientID),
				generator.startTime,
				activityPattern{
					dayCount:       dayCount,
					sessionsPerDay: sessionsPerDay * generator.sampleLogUniform(0.7, 1.4),
					startHour:      8,
					activeHours:    14,
				},
			)
		}
	}},
	{
		name:      "signup farm",
		abuseKind: "signup_burst",
		generateCase: func(generator *abuseGenerator) {
			generator.addSignupBurst(generator.sampleLogUniform(0.1, 2), 0.05)
		},
	},
	{name: "careful signup farm", abuseKind: "signup_burst", generateCase: func(generator *abuseGenerator) {
		generator.addSignupBurst(generator.sampleLogUniform(1, 12), generator.sampleLogUniform(0.1, 0.5))
	}},
	{name: "heavy user", abuseKind: "heavy", generateCase: func(generator *abuseGenerator) {
		generator.addRandomSessions(
			generator.createAccount(generator.startTime, ""),
			generator.startTime,
			activityPattern{
				dayCount:       generator.sampleCount(20, 70),
				sessionsPerDay: generator.sampleLogUniform(8, 50),
				startHour:      7,
				activeHours:    15,
			},
		)
	}},
	{name: "agent user", abuseKind: "costly_feature", generateCase: func(generator *abuseGenerator) {
		generator.addCostlyFeatureAccount(sessionOverride{feature: &features[2]})
	}},
	{name: "reasoning user", abuseKind: "costly_feature", generateCase: func(generator *abuseGenerator) {
		chatFeature := features[0]
		chatFeature.freeModel = gptModel
		chatFeature.meanTurnCount = 2
		chatFeature.outputTokens = generator.sampleLogUniform(4000, 16_000)
		generator.addCostlyFeatureAccount(sessionOverride{feature: &chatFeature})
	}},
	{name: "long-prompt user", abuseKind: "costly_feature", generateCase: func(generator *abuseGenerator) {
		generator.addCostlyFeatureAccount(sessionOverride{
			feature:           &features[0],
			extraPromptTokens: int64(generator.sampleLogUniform(85_000, 150_000)),
		})
	}},

	{name: "office", abuseKind: "", generateCase: func(generator *abuseGenerator) {
		generator.addSharedClientAccounts(generator.sampleCount(5, 25), generator.sampleCount(1, 40), 9, 9)
	}},
	{name: "household", abuseKind: "", generateCase: func(generator *abuseGenerator) {
		generator.addSharedClientAccounts(generator.sampleCount(2, 4), generator.sampleCount(1, 40), 17, 6)
	}},
	{name: "launch day", abuseKind: "", generateCase: func(generator *abuseGenerator) {
		for range generator.sampleCount(25, 60) {
			account := generator.createAccount(generator.startTime, "")
			sessionsPerDay := sampleLognormal(generator.random, 0.8) * freePlan.getSessionsPerDay()
			generator.addSession(
				account,
				generator.startTime.Add(convertHoursToDuration(14+2*generator.random.Float64())),
				sessionOverride{},
			)
			generator.addRandomSessions(account, generator.startTime, activityPattern{
				dayCount:       60,
				sessionsPerDay: sessionsPerDay,
				startHour:      16,
				activeHours:    8,
				hasDecay:       true,
			})
		}
	}},
	{name: "keen person", abuseKind: "", generateCase: func(generator *abuseGenerator) {
		generator.addRandomSessions(
			generator.createAccount(generator.startTime, ""),
			generator.startTime,
			activityPattern{
				dayCount:       generator.sampleCount(5, 30),
				sessionsPerDay: generator.sampleLogUniform(3, 8),
				startHour:      6,
				activeHours:    18,
			},
		)
	}},
	{name: "night worker", abuseKind: "", generateCase: func(generator *abuseGenerator) {
		generator.addRandomSessions(
			generator.createAccount(generator.startTime, ""),
			generator.startTime,
			activityPattern{
				dayCount:       generator.sampleCount(10, 40),
				sessionsPerDay: generator.sampleLogUniform(1, 6),
				startHour:      20,
				activeHours:    11,
			},
		)
	}},
}

// addPeriodicBot adds an account that sends requests at a fixed interval, with jitter, for hoursPerDay hours a day.
func (g *abuseGenerator) addPeriodicBot(jitter, hoursPerDay float64) {
	account := g.createAccount(g.startTime, "")
	override := g.newSingleRequestOverride()
	interval := convertHoursToDuration(hoursPerDay / g.sampleLogUniform(15, 300))
	for day := range g.sampleCount(4, 30) {
		from := g.startTime.AddDate(0, 0, day).Add(convertHoursToDuration((24 - hoursPerDay) / 2))
		g.addPeriodicSessions(account, from, from.Add(convertHoursToDuration(hoursPerDay)), interval, jitter, override)
	}
}

// addSequentialAccounts adds accounts that one client creates a few days apart. Their activity occasionally overlaps
// by one day.
func (g *abuseGenerator) addSequentialAccounts() {
	clientID := g.generateClientID()
	from := g.startTime
	sessionsPerDay := g.sampleLogUniform(1.5, 8)
	for range g.sampleCount(3, 15) {
		dayCount := g.sampleCount(1, 5)
		g.addRandomSessions(g.createAccount(from, clientID), from, activityPattern{
			dayCount:       dayCount + g.random.IntN(5)/4,
			sessionsPerDay: sessionsPerDay,
			startHour:      8,
			activeHours:    14,
		})
		from = from.AddDate(0, 0, dayCount)
	}
}

// addSignupBurst adds accounts created within windowHours, each with a distinct client ID and the same request
// pattern. sigma is the lognormal spread of their request counts and prompt sizes.
func (g *abuseGenerator) addSignupBurst(windowHours, sigma float64) {
	override := g.newSingleRequestOverride()
	requestsPerHour := g.sampleLogUniform(8, 35)
	dayCount := g.sampleCount(1, 3)
	for range g.sampleCount(6, 40) {
		timestamp := g.startTime.Add(convertHoursToDuration(2 + windowHours*g.random.Float64()))
		accountOverride := override
		accountOverride.extraPromptTokens = int64(
			float64(override.extraPromptTokens) * sampleLognormal(g.random, sigma),
		)
		account := g.createAccount(timestamp, "")
		interval := convertHoursToDuration(1 / (requestsPerHour * sampleLognormal(g.random, sigma)))
		for day := range dayCount {
			g.addPeriodicSessions(
				account,
				timestamp.AddDate(0, 0, day),
				timestamp.AddDate(0, 0, day).Add(time.Hour),
				interval,
				0.95,
				accountOverride,
			)
		}
	}
}

func (g *abuseGenerator) addCostlyFeatureAccount(override sessionOverride) {
	g.addRandomSessions(g.createAccount(g.startTime, ""), g.startTime, activityPattern{
		dayCount:        g.sampleCount(8, 40),
		sessionsPerDay:  g.sampleLogUniform(0.8, 4),
		startHour:       8,
		activeHours:     12,
		sessionOverride: override,
		overrideShare:   g.sampleLogUniform(0.4, 1),
	})
}

// addSharedClientAccounts adds accountCount legitimate accounts that share one client ID and sign up within
// signupWindowDays.
func (g *abuseGenerator) addSharedClientAccounts(accountCount, signupWindowDays int, startHour, activeHours float64) {
	clientID := g.generateClientID()
	for range accountCount {
		from := g.startTime.AddDate(0, 0, g.random.IntN(signupWindowDays))
		g.addRandomSessions(g.createAccount(from, clientID), from, activityPattern{
			dayCount:       90,
			sessionsPerDay: sampleLognormal(g.random, 0.8) * freePlan.getSessionsPerDay(),
			startHour:      startHour,
			activeHours:    activeHours,
			hasDecay:       true,
		})
	}
}

package generator

import (
	"math/rand/v2"
	"time"

	"tokenmargin/internal/pricing/catalog"
)

const plansYAML = `overhead_percent: 15
plans:
  - name: free
    default: true
  - name: pro
    monthly_fee: 29
  - name: team
    seat_fee: 35
    cycle: calendar
    usage:
      - {meter: requests, included_per_seat: 300, price: 0.08}
  - name: api
    usage:
      - {meter: cost, price: 2.4}
`

type planID uint8

const (
	freePlan planID = iota
	proPlan
	teamPlan
	apiPlan
)

var planProfiles = [...]struct {
	name             string
	sessionsPerDay   float64 // For an average customer or seat.
	monthlyChurnRate float64
	featureShares    [len(features)]float64
}{
	freePlan: {
		name:             "free",
		sessionsPerDay:   0.95,
		monthlyChurnRate: 0,
		featureShares:    [...]float64{0.80, 0.19, 0.01, 0, 0},
	},
	proPlan: {
		name:             "pro",
		sessionsPerDay:   1.35,
		monthlyChurnRate: 0.04,
		featureShares:    [...]float64{0.42, 0.27, 0.19, 0.08, 0.04},
	},
	teamPlan: {
		name:             "team",
		sessionsPerDay:   1.9,
		monthlyChurnRate: 0.015,
		featureShares:    [...]float64{0.34, 0.30, 0.16, 0.12, 0.08},
	},
	apiPlan: {
		name:             "api",
		sessionsPerDay:   28,
		monthlyChurnRate: 0.015,
		featureShares:    [...]float64{0, 0.10, 0.06, 0.34, 0.50},
	},
}

func (p planID) String() string             { return planProfiles[p].name }
func (p planID) getSessionsPerDay() float64 { return planProfiles[p].sessionsPerDay }
func (p planID) getMonthlyChurn() float64   { return planProfiles[p].monthlyChurnRate }

func (p planID) computeRequestsPerSession() (mean float64) {
	for i, share := range planProfiles[p].featureShares {
		mean += share * features[i].meanTurnCount
	}
	return mean
}

func (p planID) pickFeature(random *rand.Rand) *productFeature {
	sample := random.Float64()
	for i, share := range planProfiles[p].featureShares {
		sample -= share
		if sample < 0 {
			return &features[i]
		}
	}
	return &features[1] // Reached only through rounding error. Every plan includes this feature.
}

// cacheMode is the prompt caching mechanism of a model.
type cacheMode uint8

const (
	cacheModeNone      cacheMode = iota
	cacheModeAutomatic           // Reads complete blocks of a repeated prefix. Writes have no premium.
	cacheModeExplicit            // Each new part of the prompt is billed as a cache write.
)

type modelProfile struct {
	provider, name  string
	cacheMode       cacheMode
	tokensPerSecond float64
	hasReasoning    bool
}

var (
	haikuModel = modelProfile{
		provider:        "anthropic",
		name:            "claude-haiku-4-5-20251001",
		cacheMode:       cacheModeExplicit,
		tokensPerSecond: 130,
		hasReasoning:    false,
	}
	sonnetModel = modelProfile{
		provider:        "anthropic",
		name:            "claude-sonnet-4-5-20250929",
		cacheMode:       cacheModeExplicit,
		tokensPerSecond: 65,
		hasReasoning:    false,
	}
	upgradedSonnetModel = modelProfile{
		provider:        "anthropic",
		name:            "claude-sonnet-4-6",
		cacheMode:       cacheModeExplicit,
		tokensPerSecond: 70,
		hasReasoning:    false,
	}
	opusModel = modelProfile{
		provider:        "anthropic",
		name:            "claude-opus-4-5-20251101",
		cacheMode:       cacheModeExplicit,
		tokensPerSecond: 50,
		hasReasoning:    true,
	}
	gptModel = modelProfile{
		provider:        "openai",
		name:            "gpt-5.2-2025-12-11",
		cacheMode:       cacheModeAutomatic,
		tokensPerSecond: 80,
		hasReasoning:    true,
	}
	gptMiniModel = modelProfile{
		provider:        "openai",
		name:            "gpt-5-mini-2025-08-07",
		cacheMode:       cacheModeAutomatic,
		tokensPerSecond: 110,
		hasReasoning:    true,
	}
	geminiModel = modelProfile{
		provider:        "google",
		name:            "gemini-2.5-pro",
		cacheMode:       cacheModeNone,
		tokensPerSecond: 120,
		hasReasoning:    true,
	}
)

// productFeature describes the traffic of one feature. Token counts are means.
type productFeature struct {
	name                        string
	paidModel, freeModel        modelProfile
	meanTurnCount               float64 // Mean requests per session.
	systemTokens                int64   // The prefix shared by all sessions of the feature.
	documentTokens              float64 // The tokens that each session appends to that prefix.
	messageTokens, outputTokens float64
	meanTurnInterval            time.Duration
	passRate                    float64 // Positive if a session is a task.
	isBatch                     bool
	usesWebSearch               bool
	hasCacheRegression          bool
}

var features = [...]productFeature{
	{
		name:             "chat",
		paidModel:        sonnetModel,
		freeModel:        haikuModel,
		meanTurnCount:    4,
		systemTokens:     4200,
		documentTokens:   2500,
		messageTokens:    450,
		outputTokens:     900,
		meanTurnInterval: 80 * time.Second,
	},
	{
		name:               "document-qa",
		paidModel:          sonnetModel,
		freeModel:          gptMiniModel,
		meanTurnCount:      3,
		systemTokens:       1800,
		documentTokens:     24000,
		messageTokens:      120,
		outputTokens:       650,
		meanTurnInterval:   70 * time.Second,
		hasCacheRegression: true,
	},
	{
		name:             "research-agent",
		paidModel:        opusModel,
		freeModel:        sonnetModel,
		meanTurnCount:    7,
		systemTokens:     9000,
		documentTokens:   1500,
		messageTokens:    4600,
		outputTokens:     1150,
		meanTurnInterval: 3 * time.Second,
		passRate:         0.86,
		usesWebSearch:    true,
	},
	{
		name:           "summaries",
		paidModel:      geminiModel,
		freeModel:      geminiModel,
		meanTurnCount:  1,
		systemTokens:   900,
		documentTokens: 48000,
		messageTokens:  60,
		outputTokens:   2600,
		isBatch:        true,
	},
	{
		name:             "extraction",
		paidModel:        gptModel,
		freeModel:        gptMiniModel,
		meanTurnCount:    1.12,
		systemTokens:     3100,
		documentTokens:   14000,
		messageTokens:    200,
		outputTokens:     1700,
		meanTurnInterval: time.Second,
		passRate:         0.96,
	},
}

// listCatalogModels returns up to n distinct models that cost something.
func listCatalogModels(maxCount int) (models []modelProfile) {
	if maxCount <= 0 {
		return nil
	}
	priceCatalog := catalog.New(catalog.Overrides{})
	seenModels := map[string]bool{}
	for _, modelEntry := range priceCatalog.SearchModels("") {
		rate := priceCatalog.GetRate(catalog.RateQuery{Provider: modelEntry.Provider, Model: modelEntry.Model})
		if len(models) < maxCount && !seenModels[modelEntry.Model] && rate != nil &&
			rate.GetComponentRate(catalog.ComponentOutput).IsPositive() {
			seenModels[modelEntry.Model] = true
			models = append(models, modelProfile{
				provider:        modelEntry.Provider,
				name:            modelEntry.Model,
				cacheMode:       cacheModeAutomatic,
				tokensPerSecond: 80,
				hasReasoning:    false,
			})
		}
	}
	return models
}

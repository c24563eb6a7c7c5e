// Package generator generates a fictional company that sells an AI assistant for documents: its customers,
// subscriptions and requests. It produces both the demo data and benchmark data of any size.
package generator

import (
	"math"
	"math/rand/v2"
	"time"

	"tokenmargin/internal/calendar"
)

// Config holds the generator's parameters. Equal configs produce identical data.
type Config struct {
	Seed          uint64
	CustomerCount int
	// RequestCount is the approximate total number of requests. If it is 0, the customers' activity is not scaled.
	RequestCount int64
	MonthCount   int
	// EndMonth is the last month of data, which is complete.
	EndMonth calendar.Month

	// OmitDetails omits conversation, task, prefix and timing fields, which gives about 290 bytes of JSON per request.
	OmitDetails bool
	// AbuseCasesPerThousand is the number of cases of each abusive and each similar legitimate role to inject per
	// 1,000 customers, in addition to CustomerCount and RequestCount. It is ignored if OmitDetails is set.
	AbuseCasesPerThousand int
	// ModelCount, if positive, distributes the traffic over that many catalog models.
	ModelCount int
	// HasDominantCustomer assigns half of the traffic to one customer.
	HasDominantCustomer bool
	// ShouldShuffle yields the same requests out of time order.
	ShouldShuffle bool
	// PromptBytes is the size of the prompt text added to each written record.
	PromptBytes int
}

// NewDemoConfig returns the demo's configuration: six months of data ending with endMonth.
func NewDemoConfig(endMonth calendar.Month) Config {
	return Config{Seed: 1, CustomerCount: 4000, MonthCount: 6, EndMonth: endMonth, AbuseCasesPerThousand: 1}
}

// Company generates its requests on demand. It is safe for concurrent use.
type Company struct {
	config             Config
	firstDay, untilDay calendar.Day
	// releaseDay is the first day of the document-qa feature's cache regression.
	releaseDay calendar.Day
	customers  []customer
	// activityScale multiplies every customer's session rate to reach Config.RequestCount.
	activityScale  float64
	freeUsageDecay []float64 // Usage relative to the first day, indexed by days on the free plan.
	models         []modelProfile
	// injectedAccounts and injectedSessionsByDay hold the data of the abuse cases.
	injectedAccounts      []*injectedAccount
	injectedSessionsByDay map[calendar.Day][]session
}

// New generates the customers. If CustomerCount or MonthCount is not positive, the value from NewDemoConfig is used.
func New(config Config) *Company {
	demoConfig := NewDemoConfig(config.EndMonth)
	if config.CustomerCount <= 0 {
		config.CustomerCount = demoConfig.CustomerCount
	}
	if config.MonthCount <= 0 {
		config.MonthCount = demoConfig.MonthCount
	}
	company := &Company{
		config:        config,
		firstDay:      (config.EndMonth - calendar.Month(config.MonthCount-1)).GetFirstDay(),
		untilDay:      (config.EndMonth + 1).GetFirstDay(),
		releaseDay:    (config.EndMonth - 1).GetNthDay(9),
		activityScale: 1,
		models:        listCatalogModels(config.ModelCount),
	}
	company.freeUsageDecay = make([]float64, company.untilDay-company.firstDay+maxTenureDays+1)
	for ageDays := range company.freeUsageDecay {
		company.freeUsageDecay[ageDays] = 0.025 + 0.975*math.Exp(-float64(ageDays)/9)
	}
	random := rand.New(rand.NewPCG(config.Seed, 0))
	company.customers = make([]customer, config.CustomerCount)
	for i := range company.customers {
		company.customers[i] = company.newCustomer(i, random)
	}
	if config.HasDominantCustomer {
		company.configureDominantCustomer()
	}
	if config.RequestCount > 0 {
		company.activityScale = float64(config.RequestCount) / company.estimateRequestCount(company.customers)
	}
	company.injectAbuseCases()
	return company
}

// GetPeriod returns the first day with usage and the day after the last.
func (c *Company) GetPeriod() (firstDay, untilDay calendar.Day) { return c.firstDay, c.untilDay }

// configureDominantCustomer gives the first customer as many expected requests as all others combined.
func (c *Company) configureDominantCustomer() {
	c.customers[0].phases = []planPhase{
		{plan: apiPlan, start: c.firstDay, until: calendar.MaxDay, seatCount: 1, sessionsPerDay: 1},
	}
	if otherRequestCount := c.estimateRequestCount(c.customers[1:]); otherRequestCount > 0 {
		c.customers[0].phases[0].sessionsPerDay = otherRequestCount / c.estimateRequestCount(c.customers[:1])
	}
}

func (c *Company) estimateRequestCount(customers []customer) (requestCount float64) {
	weekdayFactors := make([]float64, c.untilDay-c.firstDay)
	for i := range weekdayFactors {
		weekdayFactors[i] = getWeekdayFactor(c.firstDay + calendar.Day(i))
	}
	for i := range customers {
		for j := range customers[i].phases {
			phase := &customers[i].phases[j]
			sessionCount := 0.0
			for day := max(phase.start, c.firstDay); day < min(phase.until, c.untilDay); day++ {
				sessionCount += c.estimateDailySessions(phase, day) * weekdayFactors[day-c.firstDay]
			}
			requestCount += sessionCount * phase.plan.computeRequestsPerSession()
		}
	}
	return requestCount
}

// estimateDailySessions returns the expected session count on day, before the weekday factor is applied.
func (c *Company) estimateDailySessions(phase *planPhase, day calendar.Day) float64 {
	if phase.plan == freePlan {
		return phase.sessionsPerDay * c.freeUsageDecay[day-phase.start]
	}
	return phase.sessionsPerDay
}

// getWeekdayFactor returns the activity multiplier for day. Its mean over a week is 1.
func getWeekdayFactor(day calendar.Day) float64 {
	if weekday := day.ToTime().Weekday(); weekday == time.Saturday || weekday == time.Sunday {
		return 0.45
	}
	return 1.22
}

// sampleLognormal returns a lognormal sample with mean 1.
func sampleLognormal(random *rand.Rand, sigma float64) float64 {
	return math.Exp(sigma*random.NormFloat64() - sigma*sigma/2)
}

// sampleGeometric returns the number of trials up to and including the first success, with the given mean.
func sampleGeometric(random *rand.Rand, mean float64) int {
	if mean <= 1 {
		return 1
	}
	return 1 + int(random.ExpFloat64()/-math.Log(1-1/mean))
}

package generator

import (
	"fmt"
	"math"
	"math/rand/v2"

	"tokenmargin/internal/calendar"
)

// maxTenureDays is the maximum number of days between a signup and the first day of data.
const maxTenureDays = 400

type customer struct {
	id       string
	name     string      // Set only for business customers.
	clientID string      // Set only if the client ID is shared with other accounts.
	phases   []planPhase // Chronological and contiguous.
}

// planPhase is a range of days with one plan and one usage level.
type planPhase struct {
	plan           planID
	start, until   calendar.Day
	seatCount      int
	sessionsPerDay float64 // On the free plan, the rate on the first day.
	// isChurned marks free usage after a cancellation, which has no subscription row.
	isChurned bool
}

func (c *customer) findPhase(day calendar.Day) *planPhase {
	for i := len(c.phases) - 1; i >= 0; i-- {
		if c.phases[i].start <= day {
			return &c.phases[i]
		}
	}
	return nil
}

func (c *customer) appendPhase(phase planPhase) {
	if phaseCount := len(c.phases); phaseCount > 0 {
		c.phases[phaseCount-1].until = phase.start
	}
	phase.until = calendar.MaxDay
	c.phases = append(c.phases, phase)
}

// newCustomer generates one customer's plan history. customerIndex increases with the signup date.
func (c *Company) newCustomer(customerIndex int, random *rand.Rand) customer {
	const preexistingShare, preexistingPayingShare = 0.26, 0.47
	account := customer{id: fmt.Sprintf("cus_%05d", customerIndex+1)}
	signupQuantile := (float64(customerIndex) + random.Float64()) / float64(c.config.CustomerCount)

	// usageFactor is lognormal with a Pareto tail, which produces a few very heavy users.
	usageFactor := sampleLognormal(random, 0.8)
	if random.Float64() < 0.03 {
		usageFactor *= min(2/math.Pow(1-random.Float64(), 1/1.6), 12)
	}

	if signupQuantile < preexistingShare {
		start := c.firstDay - 1 - calendar.Day((1-signupQuantile/preexistingShare)*(maxTenureDays-1))
		if random.Float64() < preexistingPayingShare {
			c.simulateSubscription(&account, start, usageFactor, random)
		} else {
			account.appendPhase(planPhase{
				plan:           freePlan,
				start:          start,
				seatCount:      1,
				sessionsPerDay: usageFactor * freePlan.getSessionsPerDay(),
			})
		}
	} else {
		// The signup rate grows linearly to 1.7 times that of the first day.
		const growth = 0.7
		newSignupQuantile := (signupQuantile - preexistingShare) / (1 - preexistingShare)
		elapsedFraction := (math.Sqrt(1+growth*(2+growth)*newSignupQuantile) - 1) / growth
		start := c.firstDay + calendar.Day(elapsedFraction*float64(c.untilDay-c.firstDay))
		account.appendPhase(planPhase{
			plan:           freePlan,
			start:          start,
			seatCount:      1,
			sessionsPerDay: usageFactor * freePlan.getSessionsPerDay(),
		})
		willConvert := random.Float64() < min(0.07*usageFactor, 0.3)
		if day := start + 2 + calendar.Day(random.ExpFloat64()*20); willConvert && day < c.untilDay {
			// Heavy free users convert more often, but their usage then regresses towards the mean.
			c.simulateSubscription(&account, day, math.Sqrt(usageFactor)*sampleLognormal(random, 0.6)*0.9, random)
		}
	}

	for _, phase := range account.phases {
		if phase.plan == teamPlan || phase.plan == apiPlan {
			account.name = generateCompanyName(customerIndex)
		}
	}
	return account
}

// simulateSubscription starts a paid plan on start and simulates churn, upgrades and seat changes at each renewal.
func (c *Company) simulateSubscription(account *customer, start calendar.Day, usageFactor float64, random *rand.Rand) {
	currentPhase := planPhase{plan: proPlan, start: start, seatCount: 1}
	switch sample := random.Float64(); {
	case sample < 0.035:
		currentPhase.plan = apiPlan
	case sample < 0.12:
		currentPhase.plan = teamPlan
		currentPhase.seatCount = 2 + int(5*sampleLognormal(random, 0.7))
	case sample < 0.17:
		usageFactor = 0 // A paying customer with no usage.
	}
	startPhase := func() {
		usageLevel := usageFactor
		if currentPhase.plan == teamPlan { // Averaging over seats reduces the variance.
			usageLevel = math.Pow(usageFactor, 0.6) * float64(currentPhase.seatCount)
		}
		currentPhase.sessionsPerDay = usageLevel * currentPhase.plan.getSessionsPerDay()
		account.appendPhase(currentPhase)
	}
	startPhase()

	anchorDay := start.GetDayOfMonth()
	for month := start.GetMonth() + 1; month.GetNthDay(anchorDay) < c.untilDay; month++ {
		renewalDay := month.GetNthDay(anchorDay)
		if renewalDay <= c.firstDay {
			continue // Customers who churned before firstDay are not in the data.
		}
		midCycleDay := min(renewalDay+calendar.Day(random.IntN(27)), c.untilDay-1)
		switch sample := random.Float64(); {
		case sample < currentPhase.plan.getMonthlyChurn():
			account.appendPhase(planPhase{
				plan:           freePlan,
				start:          renewalDay,
				seatCount:      1,
				sessionsPerDay: 0.1 * min(usageFactor, 1),
				isChurned:      true,
			})
			return
		case currentPhase.plan == proPlan && sample > 1-0.005*min(usageFactor, 4):
			currentPhase = planPhase{plan: teamPlan, start: midCycleDay, seatCount: 3 + random.IntN(4)}
			anchorDay = 1
			month = midCycleDay.GetMonth()
			startPhase()
		case currentPhase.plan == teamPlan && sample > 0.84 && midCycleDay > currentPhase.start:
			currentPhase.start = midCycleDay
			currentPhase.seatCount = max(2, currentPhase.seatCount+[]int{-1, 1, 1, 2, 3}[random.IntN(5)])
			if currentPhase.seatCount != account.phases[len(account.phases)-1].seatCount {
				startPhase()
			}
		}
	}
}

var (
	namePrefixes = []string{
		"Alder",
		"Bright",
		"Cinder",
		"Dun",
		"Ember",
		"Fen",
		"Gorse",
		"Harrow",
		"Isling",
		"Juniper",
		"Kestrel",
		"Lark",
		"Marl",
		"Nettle",
		"Oster",
		"Pember",
		"Quill",
		"Rowan",
		"Sorrel",
		"Thistle",
		"Umber",
		"Vesper",
		"Wren",
	}
	nameSuffixes = []string{
		"brook",
		"combe",
		"croft",
		"dale",
		"field",
		"gate",
		"haven",
		"holt",
		"mere",
		"moor",
		"ridge",
		"stead",
		"wick",
	}
	industryNames = []string{
		"Legal",
		"Capital",
		"Insurance",
		"Logistics",
		"Health",
		"Advisory",
		"Energy",
		"Realty",
		"Labs",
		"Partners",
		"Media",
		"Freight",
		"Audit",
		"Robotics",
		"Foods",
		"Systems",
		"Research",
	}
)

// generateCompanyName returns a unique name per customerIndex, because the list lengths are pairwise coprime.
func generateCompanyName(customerIndex int) string {
	name := namePrefixes[customerIndex%len(namePrefixes)] + nameSuffixes[customerIndex%len(nameSuffixes)] + " " + industryNames[customerIndex%len(industryNames)]
	if repeatCount := customerIndex / (len(namePrefixes) * len(nameSuffixes) * len(industryNames)); repeatCount > 0 {
		name += fmt.Sprintf(" %d", repeatCount+1)
	}
	return name
}

package integration

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"tokenmargin/internal/calendar"
)

var (
	companyCount    = flag.Uint64("companies", 4, "the number of random companies in each cross-feature test")
	enabledFeatures = flag.String("features", "",
		"comma-separated names of companyFeatures to enable in place of a random subset, to minimize a failure")
)

// companyPrices has one model that is more expensive than "medium" on every rate, one that is cheaper on every rate,
// and one, "verbose", whose input is cheaper and whose output is more expensive.
const companyPrices = `model,input,output,cache_read,cache_write,cache_write_long
large,300,1500,30,375,600
medium,100,500,10,125,200
small,25,125,2.5,31.25,50
verbose,50,900,5,62.5,100
`

var (
	companyModels = []string{"large", "large", "medium", "small"}
	// companyMonths includes 29 February and the start of daylight saving time.
	companyMonths = []string{"2024-01", "2024-02", "2024-03", "2024-04"}
	companyStart  = newDate(2024, time.January, 1)
)

// randomCompany holds the inputs of a workspace. Each of companyFeatures adds to it.
type randomCompany struct {
	// random is the generator of the feature that is being applied.
	random       *rand.Rand
	featureNames []string

	timeZone, currency string
	overheadPercent    int
	dayCount           int
	customers          []string
	plans              []*companyPlan
	subscriptions      []*companySubscription
	requests           []*companyRequest

	// configFiles are imported before usage. They may affect limits.
	configFiles []inputFile
	// financeFiles are imported before usage. They affect revenue and COGS, but no limit.
	financeFiles []inputFile
	closedMonths []string
	// lateFiles are imported after closedMonths are closed, so they may restate those months or make revenue unknown.
	lateFiles []inputFile
}

type inputFile struct{ name, text string }

// companyPlan is one version of a plan. terms and controls are members of a YAML flow mapping.
type companyPlan struct {
	name  string
	terms []string
	// controls holds the limit and the guards.
	controls []string
}

// hasTerm reports whether any of the plan's terms contains text.
func (p *companyPlan) hasTerm(text string) bool {
	return slices.ContainsFunc(p.terms, func(term string) bool { return strings.Contains(term, text) })
}

type companySubscription struct {
	customer, plan                     string
	start, end                         time.Time
	seatCount                          int
	anchor, discountPercent, customFee string
}

type companyRequest struct {
	id                        string
	timestamp                 time.Time
	customer, model, feature  string
	inputTokens, outputTokens int64
	// extraFields holds additional JSON members.
	extraFields []string
	billedCost  string
}

func (r *companyRequest) formatJSON() string {
	fields := append(slices.Clip(r.extraFields), fmt.Sprintf(`"id":%q,"feature":%q`, r.id, r.feature))
	if r.billedCost != "" {
		fields = append(fields, `"billed_cost":`+r.billedCost)
	}
	return formatRequest(
		r.timestamp.Format(time.RFC3339),
		r.customer,
		r.model,
		r.inputTokens,
		r.outputTokens,
		fields...)
}

func formatCompanyRequests(requests []*companyRequest) string {
	var lines strings.Builder
	for _, request := range requests {
		lines.WriteString(request.formatJSON())
	}
	return lines.String()
}

// forEachCompany runs runTest in parallel on each random company.
func forEachCompany(t *testing.T, runTest func(*testing.T, *randomCompany)) {
	t.Parallel()
	for seed := range *companyCount {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			company := generateCompany(seed)
			t.Logf("-features %s", strings.Join(company.featureNames, ","))
			runTest(t, company)
		})
	}
}

// newNamedRandom returns a generator that depends only on seed and name, so that a new feature does not change the
// random choices of the others.
func newNamedRandom(seed uint64, name string) *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return rand.New(rand.NewPCG(seed, hash.Sum64()))
}

// isFeatureEnabled enables every feature for seed 0. Each later group of three seeds enables a feature exactly twice.
func isFeatureEnabled(seed uint64, name string) bool {
	if *enabledFeatures != "" {
		return slices.Contains(strings.Split(*enabledFeatures, ","), name)
	}
	return seed == 0 || newNamedRandom((seed-1)/3, name).Uint64N(3) != seed%3
}

func generateCompany(seed uint64) *randomCompany {
	company := &randomCompany{random: newNamedRandom(seed, "base"), timeZone: "UTC"}
	company.dayCount = pickRandom(company.random, 121, 109) // April is complete or partial.
	company.addPlan("flat", "monthly_fee: 20")
	company.addCustomer("unsubscribed")
	// Unattributed requests on the first and last day fix the date range, whichever other requests are blocked.
	company.addRequest("", companyStart.Add(12*time.Hour))
	company.addRequest("", companyStart.AddDate(0, 0, company.dayCount-1).Add(12*time.Hour))
	for _, feature := range companyFeatures {
		if isFeatureEnabled(seed, feature.name) {
			company.random = newNamedRandom(seed, feature.name)
			company.featureNames = append(company.featureNames, feature.name)
			feature.addToCompany(company)
		}
	}
	slices.SortStableFunc(company.requests, func(a, b *companyRequest) int { return a.timestamp.Compare(b.timestamp) })
	company.random = newNamedRandom(seed, "test")
	return company
}

// pickDay returns a day of the data other than the first and the last.
func (c *randomCompany) pickDay() time.Time {
	if c.random.IntN(4) == 0 { // Month boundaries are the edge cases of billing cycles.
		return newDate(2024, pickRandom(c.random, time.February, time.March, time.April), 1-c.random.IntN(3))
	}
	return companyStart.AddDate(0, 0, 1+c.random.IntN(c.dayCount-2))
}

// pickSubset returns a random third of items, rounded up.
func pickSubset[T any](random *rand.Rand, items []T) []T {
	shuffled := slices.Clone(items)
	random.Shuffle(len(shuffled), func(i, j int) { shuffled[i], shuffled[j] = shuffled[j], shuffled[i] })
	return shuffled[:(len(items)+2)/3]
}

func (c *randomCompany) addRequest(customer string, timestamp time.Time) *companyRequest {
	request := &companyRequest{
		id:           fmt.Sprintf("request-%016d", len(c.requests)),
		timestamp:    timestamp,
		customer:     customer,
		model:        pickRandom(c.random, companyModels...),
		feature:      pickRandom(c.random, "chat", "chat", "search", "agent"),
		inputTokens:  1 + c.random.Int64N(4000),
		outputTokens: 1 + c.random.Int64N(1200),
	}
	request.extraFields = []string{fmt.Sprintf(
		`"provider":"acme","cache_read_tokens":%d,"cache_write_tokens":%d,"latency_ms":%d,"variant":%q`,
		pickRandom(c.random, 0, 2000), pickRandom(c.random, 0, 0, 1500), 200+c.random.IntN(5000),
		pickRandom(c.random, "a", "b"))}
	c.requests = append(c.requests, request)
	return request
}

// addCustomer adds a customer with a few conversations, each of which is also a task.
func (c *randomCompany) addCustomer(customer string) {
	c.customers = append(c.customers, customer)
	for conversationIndex := range 2 + c.random.IntN(6) {
		timestamp := c.pickDay().Add(time.Duration(c.random.IntN(24*3600)) * time.Second)
		for turn := range 1 + c.random.IntN(4) {
			request := c.addRequest(customer, timestamp.Add(time.Duration(turn)*17*time.Second))
			request.extraFields = append(request.extraFields, fmt.Sprintf(
				`"conversation_id":"%[1]s-%[2]d","task_id":"%[1]s-%[2]d","task_passed":%[3]t,"attempt":%[4]q`,
				customer, conversationIndex, c.random.IntN(2) == 0,
				pickRandom(c.random, "first", "first", "retry", "escalation")))
		}
	}
}

func (c *randomCompany) addSubscription(customer, plan string, start time.Time) *companySubscription {
	subscription := &companySubscription{customer: customer, plan: plan, start: start, seatCount: 1 + c.random.IntN(3)}
	c.subscriptions = append(c.subscriptions, subscription)
	return subscription
}

// addPlan adds a plan with two subscribers: one from before the data begins, and one from a day within it.
func (c *randomCompany) addPlan(name string, terms ...string) {
	c.plans = append(c.plans, &companyPlan{name: name, terms: terms})
	c.addCustomer(name + "-old")
	c.addSubscription(name+"-old", name, companyStart.AddDate(0, 0, -c.random.IntN(60)))
	c.addCustomer(name + "-new")
	c.addSubscription(name+"-new", name, c.pickDay())
}

// addTermToPlans adds term to a random subset of the plans.
func (c *randomCompany) addTermToPlans(term string) {
	for _, plan := range pickSubset(c.random, c.plans) {
		plan.terms = append(plan.terms, term)
	}
}

// formatPlans returns the plans key of a plans file or a scenario.
func (c *randomCompany) formatPlans(includeControls bool) string {
	text := "plans:\n"
	for _, plan := range c.plans {
		members := plan.terms
		if includeControls {
			members = slices.Concat(members, plan.controls)
		}
		text += fmt.Sprintf("  - {name: %s, %s}\n", plan.name, strings.Join(members, ", "))
	}
	return text
}

func (c *randomCompany) formatSubscriptions() string {
	text := "customer_id,plan,start,end,seats,anchor,discount_percent,custom_fee\n"
	for _, row := range c.subscriptions {
		text += fmt.Sprintf("%s,%s,%s,%s,%d,%s,%s,%s\n", row.customer, row.plan, formatDate(row.start),
			formatDate(row.end), row.seatCount, row.anchor, row.discountPercent, row.customFee)
	}
	return text
}

func (f *workspaceFixture) importInputFiles(files []inputFile) {
	f.t.Helper()
	for _, file := range files {
		f.importFile(file.name, file.text)
	}
}

// openConfiguredWorkspace returns a workspace with the company's prices, plans, subscriptions and configFiles.
func (c *randomCompany) openConfiguredWorkspace(t *testing.T, includeControls bool) *workspaceFixture {
	t.Helper()
	fixture := openFixture(t, t.TempDir())
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(t.Context(), "test", c.timeZone))
	fixture.importInputFiles([]inputFile{
		{name: "prices.csv", text: companyPrices},
		{name: "rates.csv", text: companyExchangeRates},
		{
			name: "plans.yaml",
			text: fmt.Sprintf("overhead_percent: %d\n%s", c.overheadPercent, c.formatPlans(includeControls)),
		},
		{name: "subscriptions.csv", text: c.formatSubscriptions()},
	})
	if c.currency != "" {
		fixture.requireNoError(fixture.ConfigEditor.SetCurrency(t.Context(), "test", c.currency))
	}
	fixture.importInputFiles(c.configFiles)
	return fixture
}

// openLiveWorkspace returns a workspace with all of the company's data. It runs reports between the writes, so that
// the final state results from incremental updates.
func (c *randomCompany) openLiveWorkspace(t *testing.T) *workspaceFixture {
	t.Helper()
	fixture := c.openConfiguredWorkspace(t, true)
	fixture.importInputFiles(c.financeFiles)
	// The earliest requests arrive last, which moves the start of the data and the first day of conversations.
	earlyCount := len(c.requests) / 10
	fixture.importFile("usage.jsonl", formatCompanyRequests(c.requests[earlyCount:4*earlyCount]))
	for batch := range slices.Chunk(slices.Concat(c.requests[4*earlyCount:], c.requests[:earlyCount]), 2*earlyCount) {
		fixture.runReport("overview")
		fixture.sendUsage(formatCompanyRequests(batch))
	}
	for _, text := range c.closedMonths {
		month, err := calendar.ParseMonth(text)
		fixture.requireNoError(err)
		fixture.mustCloseMonth(month)
	}
	for _, file := range c.lateFiles {
		fixture.runReport("overview")
		fixture.importFile(file.name, file.text)
	}
	return fixture
}

package integration

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// datasetFixture is a randomly generated company, described without any of the product's types.
type datasetFixture struct {
	timeZone        *time.Location
	overheadPercent int64
	planVersions    []planVersion
	subscriptions   []fixtureSubscription
	rates           []modelRate
	requests        []fixtureRequest
}

// planVersion is a plan's pricing from a start day. Days are UTC midnights, and a zero from means no start date.
type planVersion struct {
	name                        string
	from                        time.Time
	monthlyFee, seatFee         int64
	hasCalendarCycle, isDefault bool
	charges                     []usageCharge
}

type usageCharge struct {
	meter                                         string
	includedUnits, includedPerSeat, unitsPerPrice int64
	price                                         string
}

type fixtureSubscription struct {
	customer, plan string
	start, end     time.Time // end is the last day covered, or zero.
	seatCount      int64
}

// modelRate has one price per element of fixtureRequest.tokens.
type modelRate struct {
	model             string
	from              time.Time
	abovePromptTokens int64
	prices            [5]string
}

type fixtureRequest struct {
	id                       int
	timestamp                time.Time
	customer, model, feature string
	isBatch                  bool
	// tokens holds the uncached input, cache read, cache write, long cache write and output counts.
	tokens                    [5]int64
	billedCost, estimatedCost string
}

var tokenKeys = [5]string{
	"uncached_input_tokens",
	"cache_read_tokens",
	"cache_write_tokens",
	"cache_write_long_tokens",
	"output_tokens",
}

func newDate(year int, month time.Month, day int) time.Time {
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
}

func formatDate(day time.Time) string {
	if day.IsZero() {
		return ""
	}
	return day.Format(time.DateOnly)
}

func pickRandom[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// datasetStart is chosen so that the range includes 29 February and the start of daylight saving time.
var datasetStart = newDate(2023, time.December, 1)

const datasetDayCount = 183

func pickRandomDay(random *rand.Rand) time.Time {
	day := datasetStart.AddDate(0, 0, random.IntN(datasetDayCount))
	if random.IntN(2) == 0 { // Bias towards month boundaries, which are the edge cases of billing cycles.
		day = newDate(day.Year(), day.Month(), pickRandom(random, 1, 29, 30, 31))
	}
	return day
}

func generateDataset(seed uint64) *datasetFixture {
	random := rand.New(rand.NewPCG(seed, 1))
	dataset := &datasetFixture{
		overheadPercent: pickRandom[int64](random, 0, 7, 20),
		planVersions:    generatePlans(random),
	}
	dataset.timeZone, _ = time.LoadLocation([]string{"UTC", "Asia/Kolkata", "America/Los_Angeles"}[seed%3])
	dataset.rates = []modelRate{
		{
			model:             "acme-large",
			from:              time.Time{},
			abovePromptTokens: 0,
			prices:            [5]string{"3", "0.30", "3.75", "6", "15"},
		},
		{
			model:             "acme-large",
			from:              time.Time{},
			abovePromptTokens: 200_000,
			prices:            [5]string{"6", "0.60", "7.50", "12", "22.50"},
		},
		{
			model:             "acme-large",
			from:              pickRandomDay(random),
			abovePromptTokens: 0,
			prices:            [5]string{"2.5", "0.25", "3.125", "5", "10"},
		},
		{
			model:             "acme-small",
			from:              time.Time{},
			abovePromptTokens: 0,
			prices:            [5]string{"0.0825", "0.0103125", "0.1", "0.17", "0.4"},
		},
	}
	dataset.rates = append(dataset.rates, modelRate{
		model:             "acme-large",
		from:              dataset.rates[2].from,
		abovePromptTokens: 128_000,
		prices:            [5]string{"5", "0.5", "6.25", "10", "20"},
	})
	firstDay := datasetStart.AddDate(0, 0, pickRandom(random, 0, 0, 11))
	untilDay := datasetStart.AddDate(0, 0, datasetDayCount-pickRandom(random, 0, 0, 17))
	emptyMonth := pickRandom(random, 0, 0, time.February, time.March)
	addRequests := func(customer string, from time.Time, requestCount int) {
		for range requestCount {
			request := generateRequest(
				random,
				len(dataset.requests),
				customer,
				from.Add(time.Duration(random.Int64N(datasetDayCount*24*60))*time.Minute),
			)
			day := dataset.getLocalDay(request)
			if !day.Before(firstDay) && day.Before(untilDay) &&
				day.Month() != emptyMonth {
				dataset.requests = append(dataset.requests, request)
			}
		}
	}
	addRequests("", datasetStart, 150)
	for i := range 30 {
		customer := fmt.Sprintf("c%02d", i)
		addRequests(
			customer,
			pickRandom(random, datasetStart, pickRandomDay(random)),
			pickRandom(random, 0, 3, 20, 40, 90),
		)
		start := pickRandomDay(random).AddDate(0, -random.IntN(3), 0)
		plan := "free"
		for range random.IntN(7) {
			plan = pickRandom(random, plan, plan, plan, "free", "pro", "pro", "team", "api")
			row := fixtureSubscription{
				customer:  customer,
				plan:      plan,
				start:     start,
				seatCount: pickRandom[int64](random, 1, 1, 3, 12),
			}
			start = start.AddDate(0, 0, 1+random.IntN(45))
			if random.IntN(3) == 0 {
				row.end = row.start.AddDate(0, 0, random.IntN(60))
				start = pickRandom(random, start, row.end.AddDate(0, 0, 1))
			}
			dataset.subscriptions = append(dataset.subscriptions, row)
		}
	}
	return dataset
}

func generateRequest(random *rand.Rand, id int, customer string, timestamp time.Time) fixtureRequest {
	request := fixtureRequest{
		id:        id,
		timestamp: timestamp,
		customer:  customer,
		isBatch:   random.IntN(9) == 0,
		feature:   pickRandom(random, "chat", "search"),
		model:     pickRandom(random, "acme-large", "acme-large", "acme-large", "acme-small", "acme-small", "mystery"),
	}
	for i := range request.tokens {
		request.tokens[i] = pickRandom(random, 0, random.Int64N(2000), random.Int64N(150_000))
	}
	request.tokens[4]++
	if random.IntN(10) == 0 { // A prompt size at the boundary of a price band.
		request.tokens = [5]int64{1000, pickRandom[int64](random, 127_000, 199_000), random.Int64N(2), 0, 50}
	}
	request.billedCost = pickRandom(random, "", "", "", "", "", "0", "0.731")
	request.estimatedCost = pickRandom(random, "", "", "0.0417")
	return request
}

func generatePlans(random *rand.Rand) []planVersion {
	generateCharges := func() (selectedCharges []usageCharge) {
		for _, charge := range []usageCharge{
			{meter: "tokens", includedUnits: 300_000, includedPerSeat: 20_000, unitsPerPrice: 1_000_000, price: "8"}, {meter: "input_tokens", includedUnits: 100_000, includedPerSeat: 0, unitsPerPrice: 1000, price: "0.003"},
			{meter: "output_tokens", includedUnits: 0, includedPerSeat: 9000, unitsPerPrice: 7000, price: "0.11"}, {meter: "requests", includedUnits: 2, includedPerSeat: 1, unitsPerPrice: 1, price: "0.02"}, {meter: "cost", includedUnits: 1, includedPerSeat: 0, unitsPerPrice: 1, price: "1.4"},
		} {
			if random.IntN(2) == 0 {
				charge.includedUnits *= random.Int64N(3)
				selectedCharges = append(selectedCharges, charge)
			}
		}
		return selectedCharges
	}
	defaultPlanChoice := random.IntN(4)
	planVersions := []planVersion{
		{name: "free", isDefault: defaultPlanChoice > 1},
		{
			name:      "api",
			isDefault: defaultPlanChoice == 1,
			charges: []usageCharge{
				{meter: "cost", includedUnits: random.Int64N(2), includedPerSeat: 0, unitsPerPrice: 1, price: "1.4"},
			},
		},
	}
	for _, from := range []time.Time{{}, pickRandomDay(random)} {
		planVersions = append(planVersions,
			planVersion{name: "pro", from: from, monthlyFee: 1 + random.Int64N(20), charges: generateCharges()},
			planVersion{
				name:             "team",
				from:             from,
				monthlyFee:       random.Int64N(3),
				seatFee:          1 + random.Int64N(4),
				hasCalendarCycle: true,
				charges:          generateCharges(),
			})
	}
	return planVersions
}

func formatPlansYAML(planVersions []planVersion) string {
	var builder strings.Builder
	builder.WriteString("plans:\n")
	for _, version := range planVersions {
		fmt.Fprintf(
			&builder,
			"  - name: %s\n    monthly_fee: %d\n    seat_fee: %d\n    default: %t\n",
			version.name,
			version.monthlyFee,
			version.seatFee,
			version.isDefault,
		)
		if !version.from.IsZero() {
			fmt.Fprintf(&builder, "    effective_from: %s\n", formatDate(version.from))
		}
		if version.hasCalendarCycle {
			builder.WriteString("    cycle: calendar\n")
		}
		if len(version.charges) > 0 {
			builder.WriteString("    usage:\n")
		}
		for _, charge := range version.charges {
			fmt.Fprintf(
				&builder,
				"      - {meter: %s, included: %d, included_per_seat: %d, price: %s, per: %d}\n",
				charge.meter,
				charge.includedUnits,
				charge.includedPerSeat,
				charge.price,
				charge.unitsPerPrice,
			)
		}
	}
	return builder.String()
}

func formatJSONLines(requests []fixtureRequest) string {
	var builder strings.Builder
	for _, request := range requests {
		fmt.Fprintf(
			&builder,
			`{"id":"request-%012d","timestamp":%q,"customer_id":%q,"model":%q,"feature":%q`,
			request.id,
			request.timestamp.Format(time.RFC3339),
			request.customer,
			request.model,
			request.feature,
		)
		for i, tokenCount := range request.tokens {
			fmt.Fprintf(&builder, `,%q:%d`, tokenKeys[i], tokenCount)
		}
		if request.isBatch {
			builder.WriteString(`,"service_tier":"batch"`)
		}
		if request.billedCost != "" {
			builder.WriteString(`,"billed_cost":` + request.billedCost)
		}
		if request.estimatedCost != "" {
			builder.WriteString(`,"estimated_cost":` + request.estimatedCost)
		}
		builder.WriteString("}\n")
	}
	return builder.String()
}

// importConfig imports the prices, plans, subscriptions and time zone.
func (d *datasetFixture) importConfig(fixture *workspaceFixture) {
	fixture.t.Helper()
	var pricesCSV, subscriptionsCSV strings.Builder
	pricesCSV.WriteString(
		"model,effective_from,above_prompt_tokens,input,cache_read,cache_write,cache_write_long,output\n",
	)
	for _, rate := range d.rates {
		fmt.Fprintf(
			&pricesCSV,
			"%s,%s,%d,%s\n",
			rate.model,
			formatDate(rate.from),
			rate.abovePromptTokens,
			strings.Join(rate.prices[:], ","),
		)
	}
	subscriptionsCSV.WriteString("customer_id,plan,start,end,seats\n")
	for _, subscription := range d.subscriptions {
		fmt.Fprintf(
			&subscriptionsCSV,
			"%s,%s,%s,%s,%d\n",
			subscription.customer,
			subscription.plan,
			formatDate(subscription.start),
			formatDate(subscription.end),
			subscription.seatCount,
		)
	}
	fixture.importFile("prices.csv", pricesCSV.String())
	fixture.importFile(
		"plans.yaml",
		fmt.Sprintf("overhead_percent: %d\n%s", d.overheadPercent, formatPlansYAML(d.planVersions)),
	)
	fixture.importFile("subscriptions.csv", subscriptionsCSV.String())
	fixture.requireNoError(fixture.ConfigEditor.SetTimeZone(fixture.t.Context(), "test", d.timeZone.String()))
}

// importDataset imports the configuration and all requests. 10% of the requests are duplicated.
func (d *datasetFixture) importDataset(fixture *workspaceFixture) *workspaceFixture {
	fixture.t.Helper()
	d.importConfig(fixture)
	fixture.importFile("usage.jsonl", formatJSONLines(d.requests)+formatJSONLines(d.requests[:len(d.requests)/10]))
	return fixture
}

package integration

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// companyExchangeRates changes within a month and has non-terminating inverses. CHF has no rate before 20 March.
const companyExchangeRates = `date,from,to,rate
2023-01-01,EUR,USD,1.25
2024-02-10,EUR,USD,1.1
2023-01-01,JPY,USD,0.007
2024-03-20,CHF,USD,1.13
`

// companyFeature adds one product feature to a random company.
type companyFeature struct {
	name         string
	addToCompany func(*randomCompany)
}

func definePlanFeature(name string, terms ...string) companyFeature {
	return companyFeature{name, func(company *randomCompany) { company.addPlan(name, terms...) }}
}

func defineTermFeature(name, term string) companyFeature {
	return companyFeature{name, func(company *randomCompany) { company.addTermToPlans(term) }}
}

// defineSubscriptionFeature returns a feature that calls update on a random subset of the subscriptions.
func defineSubscriptionFeature(name string, update func(*randomCompany, *companySubscription)) companyFeature {
	return companyFeature{name, func(company *randomCompany) {
		for _, subscription := range pickSubset(company.random, company.subscriptions) {
			update(company, subscription)
		}
	}}
}

// defineRequestFeature returns a feature that calls update on about one request in 12.
func defineRequestFeature(name string, update func(*randomCompany, *companyRequest)) companyFeature {
	return companyFeature{name, func(company *randomCompany) {
		for _, request := range company.requests {
			if company.random.IntN(12) == 0 {
				update(company, request)
			}
		}
	}}
}

func defineLateFileFeature(name, fileName, text string) companyFeature {
	return companyFeature{
		name,
		func(company *randomCompany) { company.lateFiles = append(company.lateFiles, inputFile{fileName, text}) },
	}
}

// companyFeatures lists the features that the cross-feature tests combine. A new product feature adds an entry. The
// entries are applied in order, so each modifies the plans, subscriptions and requests of the entries before it.
var companyFeatures = []companyFeature{
	// Plans.
	definePlanFeature("seats", "seat_fee: 9", "usage: [{meter: requests, included_per_seat: 1, price: 0.7}]"),
	definePlanFeature("annual", "annual_fee: 100", "annual_seat_fee: 35"),
	definePlanFeature("overage", "monthly_fee: 3", "usage: [{meter: tokens, included: 9k, price: 310, per: 1M}]"),
	definePlanFeature("markup", "usage: [{meter: cost, price: 1.4}]"),
	definePlanFeature("model-charges", `usage: [{meter: input_tokens, price: 0.2, per: 1k},
		{meter: output_tokens, price: 0.7, per: 1k}, {meter: output_tokens, models: [large], price: 2, per: 1k}]`),
	definePlanFeature("graduated-tiers",
		"usage: [{meter: requests, included: 1, tiers: [{up_to: 2, price: 3}, {up_to: 4, price: 2}, {price: 0.5}]}]"),
	definePlanFeature("volume-tiers",
		"usage: [{meter: requests, tier_mode: volume, tiers: [{up_to: 3, price: 3}, {price: 0.5}]}]"),
	definePlanFeature("credit-packs", "monthly_fee: 5",
		"credits: [{meter: tokens, credits: 1, per: 1k}, {meter: tokens, models: [large], credits: 5, per: 1k}]",
		"usage: [{meter: credits, included: 15, price: 4, per: 20, packs: true}]"),
	definePlanFeature(
		"outcomes",
		"usage: [{meter: conversations, included: 1, price: 2}, {meter: tasks, price: 0.99}]",
	),

	// Terms of any plan.
	defineTermFeature("minimum", "minimum: 7"),
	defineTermFeature("trial", "trial_days: 14"),
	defineTermFeature("calendar-cycle", "cycle: calendar"),
	{"plan-currencies", func(company *randomCompany) {
		for _, plan := range pickSubset(company.random, company.plans) {
			plan.terms = append(plan.terms, "currency: "+pickRandom(company.random, "EUR", "EUR", "JPY"))
		}
	}},
	{"default-plan", func(company *randomCompany) {
		company.addPlan("starter", "default: true", "monthly_fee: "+pickRandom(company.random, "0", "0", "2"))
	}},
	{"plan-versions", addPlanVersions},
	{"limits", addLimits},
	{"guards", addGuards},
	{"overhead", func(company *randomCompany) { company.overheadPercent = 1 + company.random.IntN(30) }},

	// Subscriptions.
	{"idle-subscriber", func(company *randomCompany) {
		company.customers = append(company.customers, "idle")
		company.addSubscription("idle", pickRandom(company.random, company.plans...).name, company.pickDay())
	}},
	defineSubscriptionFeature("plan-changes", func(company *randomCompany, row *companySubscription) {
		company.addSubscription(
			row.customer,
			pickRandom(company.random, company.plans...).name,
			row.start.AddDate(0, 0, 41+company.random.IntN(40)),
		)
	}),
	{"seat-changes", func(company *randomCompany) {
		for _, row := range pickSubset(company.random, company.subscriptions) {
			company.addSubscription(row.customer, row.plan, row.start.AddDate(0, 0, 1+company.random.IntN(40))).seatCount = 4
		}
	}},
	defineSubscriptionFeature("cancellations", func(company *randomCompany, row *companySubscription) {
		row.end = row.start.AddDate(0, 0, company.random.IntN(90))
	}),
	defineSubscriptionFeature("anchors", func(company *randomCompany, row *companySubscription) {
		row.anchor = pickRandom(company.random, "1", "15", "30", "31")
	}),
	defineSubscriptionFeature("discounts", func(company *randomCompany, row *companySubscription) {
		row.discountPercent = pickRandom(company.random, "15", "33", "100")
	}),
	defineSubscriptionFeature("custom-fees", func(company *randomCompany, row *companySubscription) {
		row.customFee = pickRandom(company.random, "0", "13.37")
	}),

	// Requests.
	{"unpriced-customers", addUnpricedCustomers},
	defineRequestFeature("unpriced-requests", func(_ *randomCompany, request *companyRequest) {
		request.model = "unlisted"
	}),
	defineRequestFeature("mixed-rate-model", func(_ *randomCompany, request *companyRequest) {
		request.model = "verbose"
	}),
	defineRequestFeature("unattributed-requests", func(_ *randomCompany, request *companyRequest) {
		request.customer = ""
	}),
	defineRequestFeature("billed-costs", func(company *randomCompany, request *companyRequest) {
		request.billedCost = pickRandom(company.random, "0.37", "1.9")
	}),
	defineRequestFeature("batch-tier", func(_ *randomCompany, request *companyRequest) {
		request.extraFields = append(request.extraFields, `"service_tier":"batch"`)
	}),
	defineRequestFeature("tags", func(_ *randomCompany, request *companyRequest) {
		request.extraFields = append(request.extraFields, `"tags":{"region":"eu"}`)
	}),
	{"internal-traffic", addInternalTraffic},

	// Workspace settings and finance.
	{"time-zone", func(company *randomCompany) {
		company.timeZone = pickRandom(company.random, "America/New_York", "Asia/Kolkata")
	}},
	{"reporting-currency", func(company *randomCompany) { company.currency = "EUR" }},
	{"invoices", addInvoices},
	{"payment-fees", func(company *randomCompany) {
		company.financeFiles = append(company.financeFiles, inputFile{
			"costs.yaml",
			"payment_fees: {percent: 2.9, fixed: 0.30}\n",
		})
	}},
	{"shared-costs", func(company *randomCompany) {
		company.financeFiles = append(company.financeFiles, inputFile{"costs.yaml", `monthly_costs:
  - {name: Vectors, amount: 10, by: requests, features: [search]}
  - {name: GPUs, amount: 7.77, currency: EUR, from: 2024-02, by: tokens, models: [small]}
  - {name: Gateway, amount: 5, by: cost}
  - {name: Support, amount: 3.1, by: evenly, from: 2024-02, to: 2024-03}
`})
	}},
	{"provider-bill", addProviderBill},

	// Closed months, and the changes that restate them. A month with unknown revenue cannot be closed, so the causes
	// of unknown revenue are late files too.
	{"closed-months", func(company *randomCompany) {
		company.closedMonths = []string{"2024-01", pickRandom(company.random, "2024-02", "2024-03")}
	}},
	{"missing-terms", func(company *randomCompany) { company.addLateSubscribers("legacy") }},
	{"missing-plan-rate", func(company *randomCompany) {
		company.lateFiles = append(
			company.lateFiles,
			inputFile{"plans.yaml", "plans: [{name: swiss, currency: CHF, monthly_fee: 30}]"},
		)
		company.addLateSubscribers("swiss")
	}},
	defineLateFileFeature("missing-invoice-rate", "invoices.csv",
		"id,customer_id,amount,currency,period_start,period_end\nswiss,flat-old,40,CHF,2024-02-05,2024-02-25\n"),
	defineLateFileFeature(
		"late-usage",
		"late.jsonl",
		formatRequest("2024-01-09", "latecomer", "large", 9000, 900)+formatRequest(
			"2024-01-20",
			"flat-old",
			"small",
			700,
			70,
		),
	),
	defineLateFileFeature("late-invoice", "invoices.csv",
		"id,customer_id,amount,currency,period_start,period_end\nlate,flat-new,50,EUR,2024-01-10,2024-02-09\n"),
	defineLateFileFeature(
		"backdated-price",
		"prices.csv",
		"model,effective_from,input,output\nsmall,2024-01-15,30,140\n",
	),
}

// addPlanVersions adds a second version, with another fee, to a subset of the plans.
func addPlanVersions(company *randomCompany) {
	for _, plan := range pickSubset(company.random, company.plans) {
		terms := slices.DeleteFunc(slices.Clone(plan.terms), func(term string) bool {
			return strings.HasPrefix(term, "monthly_fee") || strings.HasPrefix(term, "annual")
		})
		terms = append(terms, "effective_from: "+formatDate(company.pickDay()), "monthly_fee: 11")
		company.plans = append(company.plans, &companyPlan{name: plan.name, terms: terms})
	}
}

// addLimits assigns every combination of threshold and action in turn. It omits the conversations and tasks meters,
// which even an exact replay limits pro rata.
func addLimits(company *randomCompany) {
	thresholds := []string{
		"meter: cost, at: 2",
		"meter: requests, at: 1, per_seat: 1",
		"meter: tokens, at: 12k",
		"meter: input_tokens, per_seat: 5k",
		"meter: output_tokens, at: 1500",
	}
	actions := []string{"action: block", "action: downshift, to: medium"}
	offset := company.random.IntN(len(thresholds) * len(actions))
	for i, plan := range company.plans {
		threshold := thresholds[(offset+i)%len(thresholds)]
		if plan.hasTerm("credits:") {
			threshold = "meter: credits, at: 30"
		}
		plan.controls = append(
			plan.controls,
			fmt.Sprintf("limit: {%s, %s}", threshold, actions[(offset+i)%len(actions)]),
		)
	}
}

const guardMaxOutputTokens = 600

func addGuards(company *randomCompany) {
	guards := []string{
		"requests_per_day: 2", "tokens_per_day: 7k", "cost_per_day: 1.5", "requests_per_minute: 2",
		"tokens_per_minute: 6k", fmt.Sprint("max_output_tokens: ", guardMaxOutputTokens), "blocked_features: [agent]",
		"blocked_models: [large]" + pickRandom(company.random, "", ", fallback_model: small"),
	}
	for _, plan := range company.plans {
		if company.random.IntN(2) == 0 {
			plan.controls = append(
				plan.controls,
				"guards: {"+strings.Join(pickSubset(company.random, guards), ", ")+"}",
			)
		}
	}
}

// addUnpricedCustomers removes the price from all requests of some customers, including the subscribers of the markup
// plan, whose revenue then depends on an unknown cost.
func addUnpricedCustomers(company *randomCompany) {
	customers := []string{pickRandom(company.random, company.customers...), "flat-new", "markup-old"}
	customers = append(customers, pickRandom(company.random, "markup-new", "flat-old"))
	for _, request := range company.requests {
		if slices.Contains(customers, request.customer) {
			request.model = "unlisted"
		}
	}
}

const internalFeature = "evals"

func addInternalTraffic(company *randomCompany) {
	company.addCustomer("staff")
	company.addSubscription("staff", "flat", companyStart)
	for _, request := range company.requests {
		if company.random.IntN(15) == 0 {
			request.feature = internalFeature
		}
	}
	company.configFiles = append(company.configFiles,
		inputFile{"costs.yaml", "internal: {customers: [staff], features: [" + internalFeature + "]}\n"})
}

func addInvoices(company *randomCompany) {
	text := "id,customer_id,amount,currency,period_start,period_end,issued,kind,status\n"
	for i := range len(company.customers) {
		issueDate := company.pickDay().AddDate(0, 0, -company.random.IntN(20))
		periodEnd := issueDate.AddDate(0, pickRandom(company.random, 1, 1, 1, 12), -1)
		period := pickRandom(company.random, ",", formatDate(issueDate)+","+formatDate(periodEnd))
		text += fmt.Sprintf(
			"invoice-%d,%s,%d,%s,%s,%s,%s,%s\n",
			i,
			pickRandom(company.random, company.customers...),
			company.random.IntN(60)-5,
			pickRandom(company.random, "USD", "USD", "EUR", "JPY"),
			period,
			formatDate(issueDate),
			pickRandom(company.random, "", "fee", "usage", "one_off"),
			pickRandom(company.random, "paid", "paid", "paid", "open", "void", "draft", "uncollectible"),
		)
	}
	company.financeFiles = append(company.financeFiles, inputFile{"invoices.csv", text})
}

func addProviderBill(company *randomCompany) {
	text := "date,provider,amount,currency\n"
	for day := 20; day < company.dayCount+5; day += 1 + company.random.IntN(2) {
		text += fmt.Sprintf("%s,acme,%d.%02d,%s\n", formatDate(companyStart.AddDate(0, 0, day)),
			company.random.IntN(5), company.random.IntN(100), pickRandom(company.random, "USD", "EUR"))
	}
	company.financeFiles = append(company.financeFiles, inputFile{"bill.csv", text})
}

// addLateSubscribers adds two subscribers of plan in a late file: one who is always on it, and one who changes to it
// from the flat plan.
func (c *randomCompany) addLateSubscribers(plan string) {
	c.addCustomer(plan + "-only")
	c.addCustomer(plan + "-later")
	changeDay := newDate(2024, time.February, 1+c.random.IntN(40))
	c.lateFiles = append(c.lateFiles, inputFile{"subscriptions.csv", fmt.Sprintf(
		"customer_id,plan,start\n%[1]s-only,%[1]s,2024-01-01\n%[1]s-later,flat,2024-01-01\n%[1]s-later,%[1]s,%[2]s\n",
		plan, formatDate(changeDay))})
}
